"""No run is scored on a row that its starting point, its teacher, or any model before those trained on."""

import shutil

import pytest
from helpers import command, metrics, rows, stock_trainer
from search_data import FAQ
from torch.utils.data import DataLoader

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.data.tables import write_table
from sloth.lightning import CrossEncoderModule, SlothDataModule, build

REVIEWS = [(row["text"], row["label"]) for row in rows(SAMPLE_DIR / "sentiment-train.csv")]
OLD, NEW = REVIEWS[:150], REVIEWS[150:]


@pytest.fixture(scope="module")
def fit(tiny_bert, tmp_path_factory):
    def run(*splits, **keys):
        folder = tmp_path_factory.mktemp("run")
        keys = {"backbone": tiny_bert, "trainer.max_steps": 1, "wandb.mode": "disabled"} | keys
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("sloth.training.results.write_report", lambda *_: None)
            sloth.fit(*splits, **keys, output_dir=folder)
        return folder

    return run


@pytest.fixture(scope="module")
def parent(fit):
    return fit(OLD, NEW[:6])


def scored(run):
    return {row["text1"] for row in rows(run / "predictions" / "file-dev.csv")}


def texts(table):
    return {text for text, _ in table}


def as_teacher(run):
    return {"aux": "distill", "aux.distill.teacher": run}


@pytest.mark.parametrize("few_shot", [False, True])
@pytest.mark.parametrize("role", ["init_from", "teacher"])
def test_dev_rows_and_folds_are_new_to_the_earlier_model(fit, parent, role, few_shot):
    keys = {"init_from": parent} if role == "init_from" else as_teacher(parent)
    found = scored(fit(REVIEWS, few_shot=few_shot, **keys))
    assert found <= texts(NEW) and len(found) == (len(NEW) if few_shot else 21)


def test_the_record_is_handed_down_and_travels_with_a_model_folder_without_any_text(fit, parent, tmp_path):
    child = fit(NEW[:30], NEW[30:36], init_from=fit(NEW[:30], NEW[30:36], **as_teacher(parent)))
    moved = shutil.copytree(child / "model", tmp_path / "moved")
    shouted = [(f"{text.upper()}!", label) for text, label in REVIEWS]
    assert scored(fit(shouted, init_from=moved)) <= texts(shouted[180:])
    assert not any(text.encode() in file.read_bytes() for file in moved.iterdir() for text in texts(REVIEWS))


def test_on_the_same_file_a_run_has_its_parents_dev_rows(fit):
    first = fit(REVIEWS)
    assert metrics(fit(REVIEWS, init_from=first))["dev_checksums"] == metrics(first)["dev_checksums"]


def test_given_dev_and_test_rows_are_scored_only_where_new_and_all_are_predicted(fit, parent):
    run = fit(NEW[:30], OLD[:10] + NEW[30:45], OLD[10:20] + NEW[45:], init_from=parent)
    assert scored(run) == texts(NEW[30:45])
    assert metrics(run)["test"]["file"]["rows"] == len(NEW[45:])
    assert len(rows(run / "predictions" / "file-test.csv")) == 10 + len(NEW[45:])


@pytest.mark.parametrize("splits", [[OLD], [NEW, OLD]], ids=["held out", "given"])
def test_with_no_new_row_a_run_trains_and_has_no_score(fit, parent, splits, capsys):
    record = metrics(fit(*splits, init_from=parent))
    assert record["status"] == "finished" and "dev" not in record and "overall" not in record
    assert "not scored" in capsys.readouterr().err


def test_a_ranker_is_scored_on_new_queries(fit):
    def table(pairs):
        return [{"query": query, "positive": answer} for query, answer in pairs]

    first = fit(table(FAQ[:30]), table(FAQ[30:]))
    reworded = [(query, f"{answer} Thanks.") for query, answer in FAQ]
    assert scored(fit(table(reworded), init_from=first)) <= texts(FAQ[30:])


def test_pre_training_on_a_text_does_not_bar_its_label(fit):
    stage = fit(REVIEWS, NEW[:6], objective="mlm")
    assert scored(fit(REVIEWS, init_from=stage)) == scored(fit(REVIEWS))


def test_a_stock_trainer_keeps_the_record_too(tiny_bert, tmp_path):
    module = CrossEncoderModule({"classes": ["negative", "neutral", "positive"]}, backbone=tiny_bert)
    trainer = stock_trainer(max_epochs=1)
    trainer.fit(module, DataLoader(OLD, 50, collate_fn=module.collate))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    CrossEncoderModule.load_from_checkpoint(tmp_path / "last.ckpt").save(tmp_path / "model")

    assert {
        text for (text,) in build(REVIEWS, init_from=tmp_path / "model")[1].datasets[0].dev.texts
    } <= texts(NEW)
    data = SlothDataModule(train=NEW[:30], dev=OLD[:10] + NEW[30:])
    later = CrossEncoderModule(data.tasks, init_from=str(tmp_path / "model"))
    stock_trainer().validate(later, datamodule=data, verbose=False)
    assert later.scores["dev"]["file"]["rows"] == len(NEW[30:])


def test_a_run_of_an_earlier_release_is_known_by_its_files(fit, tmp_path):
    write_table(tmp_path / "old.csv", ["text", "label"], OLD)
    first = fit(tmp_path / "old.csv")
    (first / "model" / "lineage.json").unlink()
    assert scored(fit(REVIEWS, few_shot=True, init_from=first)) == texts(NEW) | scored(first)


def test_the_stored_hashes_never_change():
    from sloth.data.splits.trained_on import TrainedOn

    assert TrainedOn({-7820602329603314910}).has([("Ça va?", "नमस्ते, World"), ("ca va", "नमस्ते world")]) == [
        True,
        False,
    ]


def test_an_export_hands_the_record_on(fit, parent, tmp_path):
    command("export", parent, "--format", "transformers", "-o", tmp_path / "export")
    assert scored(fit(REVIEWS, backbone=tmp_path / "export")) <= texts(NEW)


@pytest.mark.parametrize("few_shot", [False, True])
def test_a_handful_of_new_rows_does_not_choose_the_model(fit, parent, few_shot):
    record = metrics(fit(OLD + NEW[:4], init_from=parent, few_shot=few_shot))
    assert "dev" not in record and (record["best_step"], record["train_rows"]) == (1, 154)


def test_an_evaluation_on_trained_rows_says_so_wherever_it_is_compared(parent, tmp_path):
    write_table(tmp_path / "all.csv", ["text", "label"], REVIEWS)
    command("evaluate", parent, tmp_path / "all.csv", "-o", tmp_path / "scored")
    assert metrics(tmp_path / "scored")["dev"]["file"]["trained_rows"] == len(OLD)
    assert "trained on 150 of the rows" in " ".join(command("compare", tmp_path / "scored").split())
