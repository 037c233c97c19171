"""Few-shot training, learning curves, label names alone, and wrong labels."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import yaml
from families import write_sentence_model
from helpers import command, metrics, planned, rows

import sloth
from sloth.config.composing import compose_settings
from sloth.data.datasets.catalog import load_named
from sloth.data.datasets.few_rows import draw_shots, with_class_names
from sloth.data.examples import Dataset, Examples
from sloth.data.splits.folds import make_folds
from sloth.data.splits.options import SplitOptions
from sloth.data.tables import write_table
from sloth.errors import SlothError
from sloth.lightning import build
from sloth.models.planning.plan import read_and_plan
from sloth.runtime.task_spec import TaskSpec

WORDS = {"film": "film movie actor story", "food": "food soup bread coffee", "travel": "train bus hotel city"}


def topics(each, seed=0):
    draw = random.Random(seed)
    return [
        (" ".join(draw.choices(own.split(), k=8)), name) for name, own in WORDS.items() for _ in range(each)
    ]


def save(path, table):
    write_table(path, ["text", "label"], table)
    return path


@pytest.fixture(scope="module")
def embedder(tiny_bert, tmp_path_factory):
    return write_sentence_model(tmp_path_factory.mktemp("embedder"), tiny_bert, "mean")


@pytest.fixture(scope="module")
def fit(train, embedder, tmp_path_factory):
    def run(table, *overrides):
        file = save(tmp_path_factory.mktemp("data") / "train.csv", table)
        return train(
            "dataset=file",
            f"dataset.train={file}",
            "dataset.limit=null",
            f"backbone.name={embedder}",
            *overrides,
        )

    return run


@pytest.fixture(scope="module")
def few(fit):
    return fit(topics(5))


def config(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def test_few_rows_are_all_trained_on_and_each_is_scored_by_a_model_that_did_not_see_it(few):
    found = metrics(few)
    assert config(few)["few_shot"] and config(few)["head"]["prototypes"]
    assert (found["train_rows"], found["dev"]["file"]["rows"], found["dev"]["file"]["folds"]) == (15, 15, 5)
    texts, labels = zip(*topics(4, seed=1), strict=True)
    assert sloth.load(few).predict(texts) == list(labels)
    assert "cross-validated" in (few / "model" / "README.md").read_text()


@pytest.mark.slow
def test_labels_that_cannot_be_learnt_get_an_estimate_that_says_so(fit, capsys):
    noise = [(text, "abc"[row % 3]) for row, (text, _) in enumerate(topics(6))]
    run = fit(noise, "optim.lr=5e-3", "trainer.max_steps=80", "dataset.folds=2")
    assert sloth.load(run).evaluate(noise)["accuracy"] > 0.9 > 0.6 > metrics(run)["dev"]["file"]["accuracy"]
    assert "always giving the same answer" in capsys.readouterr().err


def test_a_perfect_score_on_few_rows_is_put_in_its_place(few):
    scores = sloth.load(few).evaluate(topics(4, seed=1))
    assert scores["accuracy"] == 1 and scores["intervals"]["accuracy"] == pytest.approx(
        [0.025 ** (1 / 12), 1]
    )


def test_a_classs_name_is_not_counted_as_a_row_and_trained_rows_are_pointed_out(fit, capsys):
    run = fit(topics(4), "dataset.folds=0")
    assert "file: 12 train rows" in capsys.readouterr().err
    sloth.load(run).evaluate(topics(4))
    assert "trained on 12 of these 12 rows" in capsys.readouterr().err


def test_one_row_of_each_class_trains_with_no_score(fit, tmp_path):
    run = fit(topics(1), "wandb.mode=offline")
    assert "dev" not in metrics(run) and sloth.load(run).predict(["soup and bread"]) == ["food"]
    command("report", run, "-o", tmp_path / "page.html")


def test_a_finished_run_resumes_and_a_new_one_continues_its_head(few, fit, capsys):
    keys = config(few)
    fit(topics(5), f"output_dir={few}", f"dataset.train={keys['dataset']['train']}", "resume=true")
    assert config(fit(topics(6), f"init_from={few}", "dataset.folds=0"))["few_shot"]
    said = capsys.readouterr().err
    assert "finished already" in said and "continuing with the head" in said


def test_a_model_with_prototypes_can_start_any_other_job(few):
    assert build(topics(400), init_from=few)[0].encoder.kept == ["file"]
    assert not build(init_from=few)[0].settings.head.prototypes


@pytest.mark.parametrize("keys", [{"few_shot": False}, {"head": "mlp"}, {"head.pooling": "pooler"}])
def test_the_users_keys_turn_it_off(embedder, keys):
    assert not build(topics(5), backbone=embedder, **keys)[0].settings.head.prototypes


def test_the_users_rate_wins_and_a_trainer_of_their_own_gets_a_dev_set(embedder):
    module, data = build(topics(5), backbone=embedder, optim={"lr": 0.5})
    assert module.settings.head.prototypes and module.lr == 0.5 and len(data.datasets[0].dev) == 3


def test_it_is_not_for_pairs_or_many_rows_or_a_plain_encoder(embedder, tiny_bert):
    assert not build(topics(400), backbone=embedder)[0].settings.head.prototypes
    assert not build(topics(5), backbone=tiny_bert)[0].settings.head.prototypes
    with pytest.raises(SlothError, match="single texts with classes"):
        build(backbone=embedder, few_shot=True)


def test_many_classes_get_prototypes_and_many_rows_two_epochs(embedder):
    table = [(f"row {row}", f"intent {row % 20}") for row in range(30_000)]
    keys = ["dataset=file", f"backbone.name={embedder}"]
    before_these_defaults = planned([*keys, "trainer.max_epochs=4"]).as_dict()
    for more, earlier, expected in [
        ([], None, (True, 2)),
        (["trainer.max_epochs=7", "head.prototypes=false"], None, (False, 7)),
        ([], before_these_defaults, (None, 4)),
    ]:
        splits = {"train": table, "dev": table[:40]}
        settings = read_and_plan(compose_settings(keys + more), splits, earlier=earlier).settings
        assert (settings.head.prototypes, settings.trainer.max_epochs) == expected


@pytest.mark.parametrize(
    ("classes", "added"),
    [
        (("card_arrival", "TopUp"), ["card arrival", "Top Up"]),
        (("billing", "delivery", "other"), ["billing", "delivery"]),
        *(
            (codes, [])
            for codes in [(0, 1), (False, True), ("yes", "no"), ("topic_1", "topic_2"), ("A", "B")]
        ),
    ],
)
def test_names_are_rows_only_where_they_mean_something(classes, added):
    dataset = Dataset("x", TaskSpec("x", "multiclass", ("text",), "label", classes), Examples([], [], []))
    assert [text for (text,) in with_class_names(dataset).train.texts] == added


def test_folds_keep_copies_together_and_leave_a_lone_row_in_train():
    texts = [("a",), ("A!",), ("b",), ("c",), ("d",), ("e",)]
    task = TaskSpec("x", "multiclass", ("text",), "label", tuple("xyz"))
    folds = make_folds(Dataset("x", task, Examples(list("012345"), texts, list("xxxyyz"))), 2, SplitOptions())
    assert sorted(row for fold in folds for row in fold) == [0, 1, 2, 3, 4]
    assert all((0 in fold) == (1 in fold) and (3 in fold) != (4 in fold) for fold in folds)


def test_shots_are_even_nested_and_drawn_by_the_seed():
    dataset = load_named("sentiment")
    two, five, other = (draw_shots(dataset, *each) for each in [(2, 0), (5, 0), (5, 1)])
    assert set(Counter(five.labels).values()) == {5} and set(two.ids) < set(five.ids) != set(other.ids)
    with pytest.raises(SlothError, match="has scores"):
        draw_shots(load_named("similarity"), 2, 0)


def test_a_sweep_over_shots_gives_a_learning_curve(fit, tmp_path):
    file = save(tmp_path / "train.csv", topics(20))
    runs = [fit([], f"dataset.train={file}", f"dataset.shots={shots}") for shots in (1, 4)]
    assert [metrics(run)["train_rows"] for run in runs] == [3, 12]
    command("report", *runs, "-o", tmp_path / "page.html")
    assert "from 3 to 12 rows" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_names_alone_classify_by_the_nearest(embedder, tmp_path):
    model, texts = sloth.load(embedder), [text for text, _ in topics(3)]
    names = ["soup_bread", "movie, actor", "hotel"]
    cosines = model.encode(texts) @ model.encode(["soup bread", "movie, actor", "hotel"]).T
    expected = [names[place] for place in cosines.argmax(1)]
    assert model.predict(texts, labels=names) == expected and len(set(expected)) > 1
    assert model.tasks == ["similarity"]
    file = save(tmp_path / "new.csv", topics(3))
    command(
        "predict", embedder, file, "--labels", 'soup_bread, "movie, actor",hotel', "-o", tmp_path / "out.csv"
    )
    assert [row["prediction"] for row in rows(tmp_path / "out.csv")] == expected
    for bad in ("a,b", ["a"], ["a", "a"], ["a", ""]):
        with pytest.raises(SlothError, match="two or more different names"):
            model.predict(texts, labels=bad)


def test_declining_agrees_between_predict_evaluate_and_python(few, tmp_path):
    table = [*topics(5, seed=2), ("why? 123", "film"), ("no, never", "food")]
    model, texts, file = sloth.load(few), [text for text, _ in table], save(tmp_path / "new.csv", table)
    confidence = model.predict_proba(texts).max(1).round(6)
    limit = float(np.sort(confidence)[2])
    # A short file runs in torch and not as a graph, so the same row's last digit may differ there.
    command("predict", few, file, "-o", tmp_path / "all.csv")
    written = [float(row["confidence"]) for row in rows(tmp_path / "all.csv")]
    assert written == pytest.approx(confidence, abs=1e-5)
    command("predict", few, file, "--min-confidence", sorted(written)[2], "-o", tmp_path / "out.csv")
    answers = model.predict(texts, min_confidence=limit)
    assert [row["prediction"] or None for row in rows(tmp_path / "out.csv")] == answers
    assert [answer is None for answer in answers] == list(confidence < limit) and answers.count(None) == 2
    right = sum(answer == label for answer, (_, label) in zip(answers, table, strict=True))
    asked = json.loads(command("evaluate", few, file, "--min-confidence", limit, "--json"))["coverage"][
        "asked"
    ]
    assert (asked["coverage"], asked["accuracy"]) == (15 / 17, right / 15)
    assert "for 95% accuracy" in command("evaluate", few, file)
    with pytest.raises(SlothError, match="from 0 to 1"):
        model.predict(texts, min_confidence=80)


def test_flipped_labels_head_the_list_of_suspects(embedder, tmp_path):
    table = topics(30)
    for row in (3, 40):
        table[row] = (table[row][0], "travel")
    file = save(tmp_path / "noisy.csv", table)
    found = json.loads(command("inspect", file, "--model", embedder, "--json", "-o", tmp_path / "out.csv"))
    first = found["suspects"][:2]
    assert {(each["text"][0], each["suggestion"]) for each in first} == {
        (table[3][0], "film"),
        (table[40][0], "food"),
    }
    assert [row["id"] for row in rows(tmp_path / "out.csv")] == [each["id"] for each in found["suspects"]]
    assert "travel, rather film" in command("inspect", file, "--model", embedder)
    with pytest.raises(SlothError, match=r"noisy\.csv"):
        command("inspect", file, "--model", embedder, "-o", file)
