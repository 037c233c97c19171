"""Rows without labels: which are kept, and what a teacher and masked-language modelling make of them."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from helpers import assemble, batch_of, metrics, rows
from scipy.special import rel_entr, softmax

import sloth
from sloth.config.composing import compose_settings
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError
from sloth.lightning import SlothDataModule, build
from sloth.losses import Step
from sloth.losses.distill import Distill
from sloth.models.planning.plan import read_and_plan

TRAIN, DEV = (SAMPLE_DIR / f"sentiment-{split}.csv" for split in ("train", "dev"))
FILES = ["dataset=file", f"dataset.train={TRAIN}", f"dataset.dev={DEV}"]
NEW = [f"The {thing} was {how}." for thing in ("soup", "film", "café", "trip") for how in ("fine", "awful")]


def save(path, texts, header=("text",), **options):
    with path.open("w", newline="", **{"encoding": "utf-8"} | options) as file:
        csv.writer(file).writerows([header, *([each] if isinstance(each, str) else each for each in texts)])
    return path


def kept(path, **keys):
    (dataset,) = SlothDataModule(**{"train": TRAIN, "dev": DEV} | keys, unlabelled=path).datasets
    return dataset, [text for (text,) in dataset.unlabelled.texts]


@pytest.fixture
def more(tmp_path):
    return save(tmp_path / "more, [new].csv", NEW)


@pytest.fixture(scope="module")
def teacher(train):
    return train(*FILES)


def test_only_new_rows_are_kept(tmp_path, capsys):
    known = [rows(TRAIN)[0]["text"], rows(DEV)[0]["text"].upper(), NEW[0].lower(), " "]
    path = save(tmp_path / "more.csv", enumerate([*NEW, *known]), header=("id", "text"))
    assert kept(path)[1] == NEW
    assert "Leaving out 4 of 12 unlabelled rows" in capsys.readouterr().err


def test_one_file_can_hold_the_rows_with_labels_and_those_without(tmp_path):
    labelled = [(row["text"], row["label"]) for row in rows(TRAIN)]
    path = save(tmp_path / "all.csv", [*labelled, *((text, "") for text in NEW)], header=("text", "label"))
    assert kept(path, train=path, dev=None)[1] == NEW


def test_train_rows_that_were_cut_come_back_but_held_out_rows_never_do():
    dataset, texts = kept(TRAIN, dev=None, shots=2)
    others = [text for (text,) in dataset.train.texts + dataset.dev.texts]
    assert len(dataset.train) == 6 and sorted(texts + others) == sorted(row["text"] for row in rows(TRAIN))
    with pytest.raises(SlothError, match="adds nothing"):
        kept(DEV, limit=5)


def test_the_file_is_read_and_limited_as_the_other_splits_are(tmp_path, more):
    labelled = [(row["text"], row["label"]) for row in rows(TRAIN) if row["text"].isascii()]
    train = save(tmp_path / "train.csv", labelled, header=("text", "label"))
    old = save(tmp_path / "old.csv", NEW, encoding="cp850")
    assert kept(old, train=train, dev=None, encoding="cp850")[1] == NEW
    assert len(kept(more, limit=3)[1]) == 3


def test_the_student_imitates_the_teacher_on_them(quick, teacher, more):
    _, datasets, encoder = assemble(*quick, *FILES, f"dataset.unlabelled={more}")
    term, model = Distill(teacher=str(teacher)), sloth.load(teacher)
    _, added = term.setup(encoder, datasets)
    assert added.train.texts == [(text,) for text in NEW] and added.train.labels == model.predict(NEW)

    batch = batch_of(encoder, [replace(added, name="file")], "file")
    step = Step.run(encoder, batch._replace(dataset=added.name))
    student = softmax(step.outputs.detach().double().numpy(), axis=1)
    expected = np.mean(rel_entr(model.predict_proba(NEW), student).sum(axis=1))
    assert term(step).item() == pytest.approx(expected, rel=1e-3, abs=1e-6)


@pytest.mark.filterwarnings("error::sloth.SlothWarning")
def test_an_epoch_covers_them_and_a_resume_notices_a_change(train, teacher, more):
    keys = [*FILES, "few_shot=false", "trainer.max_steps=-1", "trainer.max_epochs=1"]
    assert metrics(train(*keys))["steps"] == 3

    keys += [f"dataset.unlabelled={more}", "aux=distill", f"aux.distill.teacher={teacher}"]
    run = train(*keys)
    assert metrics(run)["steps"] == 4
    save(more, NEW[1:])
    with pytest.raises(SlothError, match="unlabelled rows: was"):
        train(*keys, f"output_dir={run}", "resume=true")


def test_few_labels_do_not_multiply_the_epochs_over_many_rows(teacher, tiny_bert):
    def epochs(*keys):
        keys = f"backbone.name={tiny_bert}", *FILES, "few_shot=true", "dataset.shots=2", *keys
        return read_and_plan(compose_settings(keys), {}).settings.trainer.max_epochs

    taught = "aux=distill", f"aux.distill.teacher={teacher}", f"dataset.unlabelled={TRAIN}"
    assert (epochs(), epochs(*taught)) == (20, 4)


def test_masked_language_modelling_trains_on_them(more):
    keys = {"train": TRAIN, "dev": DEV, "objective": "mlm"}
    (plain,), (wider,) = SlothDataModule(**keys).datasets, SlothDataModule(**keys, unlabelled=more).datasets
    assert wider.train.texts == plain.train.texts + [(text,) for text in NEW]
    assert wider.dev.texts == plain.dev.texts and wider.checksums() != plain.checksums()


def test_pairs_are_not_mined_twice(quick, train, tmp_path):
    keys = ["dataset=file", f"dataset.train={SAMPLE_DIR / 'similarity-train.csv'}"]
    _, datasets, encoder = assemble(*quick, *keys)
    term = Distill(teacher=str(train(*keys)), mined_pairs=8)
    pairs = term.setup(encoder, datasets)[1].train.texts
    path = save(tmp_path / "pairs.csv", pairs, header=datasets[0].task.text_columns)

    _, datasets, encoder = assemble(*quick, *keys, f"dataset.unlabelled={path}")
    _, mined, given = term.setup(encoder, datasets)
    assert given.train.texts == pairs and len(mined.train) == 8 and not {*mined.train.texts} & {*pairs}


def test_several_tasks_and_a_missing_file_are_refused(train, more):
    with pytest.raises(SlothError, match="rows of one task, and this run has sentiment, paraphrase"):
        train(f"dataset.unlabelled={more}")
    with pytest.raises(SlothError, match=r"nowhere\.csv"):
        train(*FILES, "dataset.unlabelled=nowhere.csv")


def test_python_takes_them_as_a_list(small, teacher, tmp_path):
    assert kept(NEW)[1] == kept({"text": NEW})[1] == NEW
    keys = {"aux": "distill", "aux.distill.teacher": teacher, "trainer.max_epochs": 1, "few_shot": False}
    sloth.fit(TRAIN, DEV, unlabelled=NEW, output_dir=tmp_path / "run", **small | keys)
    assert metrics(tmp_path / "run")["steps"] == 3
    with pytest.raises(SlothError, match="should be a valid string") as refusal:
        sloth.fit(TRAIN, **{"dataset.unlabelled": NEW * 20})
    assert len(str(refusal.value)) < 300


def test_masked_language_modelling_needs_no_labels(train, tmp_path):
    texts = [row["text"] for row in rows(TRAIN)]
    (path := tmp_path / "inbox.txt").write_text("\n".join(texts), encoding="utf-8")
    (dataset,) = SlothDataModule(train=path, objective="mlm").datasets
    assert len(dataset.dev) == 22
    assert sorted(text for (text,) in dataset.train.texts + dataset.dev.texts) == sorted(texts)
    (dataset,) = SlothDataModule(train=path, dev=NEW, objective="mlm").datasets
    assert dataset.dev.texts == [(text,) for text in NEW]

    first = train("dataset=file", f"dataset.train={path}", "objective=mlm")
    assert metrics(train(*FILES, f"init_from={first}"))["status"] == "finished"
    with pytest.raises(SlothError, match="no label column"):
        train("dataset=file", f"dataset.train={path}")


def test_a_teacher_cannot_rank_them(small, tmp_path):
    triplets = [{"query": text, "positive": f"{text} Yes.", "negative": "No."} for text in NEW]
    build(triplets, triplets, **small)[0].save(tmp_path / "teacher")
    keys = {"aux": "distill", "aux.distill.teacher": tmp_path / "teacher", "output_dir": tmp_path / "run"}
    with pytest.raises(SlothError, match=r"cannot rank dataset\.unlabelled"):
        sloth.fit(triplets, triplets, unlabelled=[{"query": "Soup?", "positive": "Tea."}], **small | keys)


def test_a_loaded_teacher_is_asked_for_its_folder(small, teacher):
    with pytest.raises(SlothError, match="that of a loaded model is its `folder`"):
        build(TRAIN, DEV, aux="distill", **small | {"aux.distill.teacher": sloth.load(teacher)})


def test_a_teacher_on_another_scale_is_refused(small, tmp_path):
    def scored(top):
        return [(f"film {row}", f"food {row}", top * (row + 0.5) / 20) for row in range(20)]

    build(scored(100), scored(100), **small)[0].save(tmp_path / "teacher")
    keys = {"aux": "distill", "aux.distill.teacher": tmp_path / "teacher", "output_dir": tmp_path / "run"}
    with pytest.raises(SlothError, match="on the same scale"):
        sloth.fit(scored(1), scored(1), **small | keys)
