"""Overwriting and resuming: what is kept, and what is refused."""

import json
import shutil
import signal
import zipfile

import pytest
import pytorch_lightning as pl
import torch
import yaml
from helpers import checkpoint, identical, metrics, rows

from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import Interrupted, SlothError
from sloth.reports.runs.folder import RunFolder

EPOCHS = ["trainer.max_steps=-1", "trainer.max_epochs=3"]


@pytest.fixture(scope="module")
def finished(train):
    return train(*EPOCHS, "optim.lr=3e-3")


def test_a_run_folder_is_never_overwritten_unasked(train, finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(SlothError, match="already exists"):
        train(f"output_dir={folder}")
    with pytest.raises(SlothError, match="max_length"):
        train(f"output_dir={folder}", "overwrite=true", "max_length=9999")
    assert metrics(folder) == metrics(finished)
    train(f"output_dir={folder}", "overwrite=true")
    assert metrics(folder)["steps"] == 4 and (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("mode", ["overwrite=true", "resume=true"])
def test_a_folder_of_other_files_is_never_taken_for_a_run(train, tmp_path, mode):
    (tmp_path / "model").mkdir()
    with pytest.raises(SlothError, match="has a model that is no run's"):
        train(f"output_dir={tmp_path}", mode)


def test_resuming_names_what_has_changed(train, tmp_path):
    data = shutil.copy(SAMPLE_DIR / "sentiment-train.csv", tmp_path / "reviews.csv")
    command = ["dataset=file", f"dataset.train={data}", f"output_dir={tmp_path}/run", "resume=true"]
    before = metrics(train(*command))
    assert metrics(train(*command, "checkpoint.every_n_steps=3")) == before
    with pytest.raises(SlothError, match="batch_size: was 8, is now 4"):
        train(*command, "batch_size=4")
    data.write_text(data.read_text(encoding="utf-8") + "new,One more row.,neutral\n", encoding="utf-8")
    with pytest.raises(SlothError, match=r"reviews\.csv: was \w+, is now"):
        train(*command)
    assert metrics(tmp_path / "run") == before


def test_checkpoints_that_cannot_be_used_say_why(train, finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    (folder / "metrics.json").write_text(json.dumps(metrics(folder) | {"status": "running"}))
    last, resume = (
        folder / "checkpoints" / "last.ckpt",
        [*EPOCHS, "optim.lr=3e-3", f"output_dir={folder}", "resume=true"],
    )
    intact = last.read_bytes()

    torch.save(checkpoint(folder) | {"format": 3}, last)
    with pytest.raises(SlothError, match="from a newer sloth"):
        train(*resume)
    largest = max(
        zipfile.ZipFile(finished / "checkpoints" / "last.ckpt").infolist(), key=lambda each: each.file_size
    )
    at = largest.header_offset + 1000
    last.write_bytes(intact[:at] + bytes([intact[at] ^ 1]) + intact[at + 1 :])
    with pytest.raises(SlothError, match=r"Every checkpoint .* is damaged"):
        train(*resume)
    last.write_bytes(intact)
    assert metrics(train(*resume))["dev"] == metrics(finished)["dev"]


def test_a_run_resumes_with_the_defaults_that_it_began_with(train, capsys):
    run = train("reg=smart", "reg.siar.epsilon=0.03", "reg.bregman.weight=1")
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "metrics.json").write_text(json.dumps(metrics(run) | {"status": "interrupted"}))
    resume = ["reg=smart", f"output_dir={run}", "resume=true"]
    assert metrics(train(*resume))["status"] == "finished"
    assert yaml.safe_load((run / "config.yaml").read_text())["reg"] == config["reg"]
    assert "Keeping reg.bregman.weight=1.0" in capsys.readouterr().err
    with pytest.raises(SlothError, match=r"reg\.bregman\.weight: was 1\.0, is now 0\.5"):
        train(*resume, "reg.bregman.weight=0.5")


def test_a_run_that_weighed_losses_resumes_so(train):
    run = train("dataset.weights.sentiment=3", "dataset.weigh_by=loss")
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["dataset"]["weigh_by"]  # as format 1 has it
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    (run / "metrics.json").write_text(json.dumps(metrics(run) | {"status": "interrupted"}))
    train("dataset.weights.sentiment=3", f"output_dir={run}", "resume=true")
    assert yaml.safe_load((run / "config.yaml").read_text())["dataset"]["weigh_by"] == "loss"


@pytest.mark.parametrize(
    "keys",
    [
        "dataset=file dataset.train=RUN/predictions/sentiment-dev.csv",
        "dataset=file dataset.train=SAMPLE dataset.dev=LINK",
        "dataset=file dataset.train=SAMPLE dataset.unlabelled=LINK",
        "init_from=RUN/../run",
        "aux=distill aux.distill.teacher=[RUN/model]",
    ],
)
def test_overwriting_never_deletes_an_input(train, finished, tmp_path, keys):
    folder = shutil.copytree(finished, tmp_path / "run")
    (tmp_path / "link.csv").symlink_to(folder / "predictions" / "sentiment-dev.csv")
    places = {"RUN": folder, "LINK": tmp_path / "link.csv", "SAMPLE": SAMPLE_DIR / "sentiment-train.csv"}
    for name, place in places.items():
        keys = keys.replace(name, str(place))
    with pytest.raises(SlothError, match=r"the input .* would destroy data"):
        train(*keys.split(), f"output_dir={folder}", "overwrite=true")
    assert metrics(folder) == metrics(finished) and (tmp_path / "link.csv").is_file()


def test_a_file_beside_a_runs_own_is_trained_on_and_kept(train, finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    data = shutil.copy(SAMPLE_DIR / "sentiment-train.csv", folder / "reviews.csv")
    train("dataset=file", f"dataset.train={data}", f"output_dir={folder}", "overwrite=true")
    assert data.is_file() and list(metrics(folder)["dev"]) == ["file"]


@pytest.mark.parametrize("again", ["resume=true", "resume=false", "overwrite=true"])
def test_a_run_whose_first_write_failed_starts_again(train, tmp_path, again):
    RunFolder(tmp_path).record_end(SlothError("Could not write config.yaml: No space left on device."))
    assert metrics(train(f"output_dir={tmp_path}", again))["status"] == "finished"


@pytest.mark.parametrize("status", ["finished", "interrupted"])
def test_a_run_without_its_model_is_not_called_finished(train, finished, tmp_path, status):
    folder = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    (folder / "metrics.json").write_text(json.dumps(metrics(folder) | {"status": status}))
    with pytest.raises(SlothError, match=r"model\.json is gone.*overwrite=true"):
        train(*EPOCHS, "optim.lr=3e-3", f"output_dir={folder}", "resume=true")


class Cut(pl.Callback):
    """Sends SIGTERM during an update."""

    at = None

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == Cut.at:
            signal.raise_signal(signal.SIGTERM)


def test_a_run_stopped_after_every_update_equals_an_undisturbed_one(train, tmp_path, monkeypatch):
    keys = ["reg=smart", "dataset.limit=8", "batch_size=4", "trainer.accumulate_grad_batches=2"]
    keys += ["trainer.max_steps=8", "trainer.val_check_interval=4", "trainer.log_every_n_steps=3"]
    keys += ["optim.lr=1e-2", "optim.halve_after=1", f"+callbacks.cut._target_={__name__}.Cut"]
    whole = train(*keys)
    for step in range(1, 9):
        monkeypatch.setattr(Cut, "at", step)
        with pytest.raises(Interrupted, match=f"Saved step {step}"):
            train(*keys, f"output_dir={tmp_path}", "resume=true")
    train(*keys, f"output_dir={tmp_path}", "resume=true")
    assert identical(checkpoint(tmp_path)["state_dict"], checkpoint(whole)["state_dict"])
    curves = [
        [row | {"tokens_per_second": ""} for row in rows(run / "history.csv")] for run in (tmp_path, whole)
    ]
    assert curves[0] == curves[1]


@pytest.mark.parametrize("mode", ["overwrite=true", "resume=true"])
@pytest.mark.parametrize("scores", [{"loss": 0.3}, {"format": 1, "status": "finished"}])
def test_another_programs_run_is_left_alone(train, tmp_path, mode, scores):
    files = {"config.yaml": "model: resnet", "metrics.json": json.dumps(scores), "model/weights.pt": "theirs"}
    files |= {"checkpoints/last.ckpt": "theirs", ".lock": "theirs"}
    plant(tmp_path, files)
    with pytest.raises(SlothError, match="is no run's"):
        train(f"output_dir={tmp_path}", mode)
    assert {name: (tmp_path / name).read_text() for name in files} == files


def plant(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def test_overwriting_deletes_only_what_the_run_wrote(train, finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    names = ["predictions/mine.csv", "predictions/old-dev.csv", "predictions/sentiment-test.csv"]
    names += ["model/onnx/model.onnx", "checkpoints/keep.ckpt", "wandb/run-1-theirs/log", "data/.a.1.partial"]
    plant(folder, files := dict.fromkeys(names, "text,prediction"))
    keys = ["dataset=file", f"dataset.train={SAMPLE_DIR}/sentiment-train.csv", f"output_dir={folder}"]
    train(*keys, "overwrite=true")
    (folder / "metrics.json").write_text(json.dumps(metrics(folder) | {"status": "interrupted"}))
    train(*keys, "resume=true")
    assert {name: (folder / name).read_text() for name in files} == files
    assert not (folder / "predictions" / "sentiment-dev.csv").exists()


def test_a_users_file_in_the_place_of_new_predictions_stops_the_run(train, finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    plant(folder, {"predictions/file-dev.csv": "mine"})
    keys = ["dataset=file", f"dataset.train={SAMPLE_DIR}/sentiment-train.csv", f"output_dir={folder}"]
    with pytest.raises(SlothError, match=r"would replace .*file-dev\.csv"):
        train(*keys, "overwrite=true")
    assert metrics(folder) == metrics(finished)


def as_the_second_release_left_it(run):
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["dataset"]["dev_fraction"] = 0.1
    for key in ("plan", "code", "models"):
        config["provenance"].pop(key, None)
    (run / "config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize(
    ("keys", "then"),
    [
        ("backbone.freeze=true", "optim.lr=1e-3 trainer.max_epochs=4"),
        ("few_shot=true dataset.dev_fraction=0.1", "dataset.dev_fraction=null"),
    ],
)
def test_a_run_resumes_with_the_choices_of_its_release(train, keys, then):
    keys = [
        "dataset=file",
        f"dataset.train={SAMPLE_DIR}/sentiment-dev.csv",
        "dataset.limit=null",
        *keys.split(),
    ]
    keys += ["trainer.max_steps=-1", "batch_size=32"]
    before = metrics(run := train(*keys, *then.split()))
    as_the_second_release_left_it(run)
    for _ in range(2):  # the first writes the config anew
        (run / "metrics.json").write_text(json.dumps(before | {"status": "interrupted"}))
        after = metrics(train(*keys, f"output_dir={run}", "resume=true"))
        assert (after["steps"], after["dev"]) == (before["steps"], before["dev"])


def test_a_run_whose_encoding_was_guessed_resumes_once_it_is_named(train, tmp_path):
    text = (SAMPLE_DIR / "sentiment-dev.csv").read_text(encoding="utf-8").replace("the", "thé")
    (tmp_path / "old.csv").write_text(text, encoding="cp1252")
    keys = ["dataset=file", f"dataset.train={tmp_path}/old.csv", "dataset.encoding=cp1252"]
    as_the_second_release_left_it(run := train(*keys))
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("cp1252", "null"))
    (run / "metrics.json").write_text(json.dumps(metrics(run) | {"status": "interrupted"}))
    assert metrics(train(*keys, f"output_dir={run}", "resume=true"))["status"] == "finished"
