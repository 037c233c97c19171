"""overwrite=true keeps the earlier run and its model until the new run has finished."""

import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytorch_lightning as pl
from helpers import TRAIN, best_weights, identical, metrics, run

import sloth
from sloth.errors import Interrupted, SlothError

TEXTS = ["A lovely film.", "The soup was cold."]
NEW_RUN = ["seed=1", f"+callbacks.stop._target_={__name__}.Stop"]
STOP = SimpleNamespace(action=None)


class Stop(pl.Callback):
    """Calls `STOP.action` after the third update, when the run has saved a model and a checkpoint."""

    def on_train_batch_end(self, trainer, *_):
        if STOP.action and trainer.global_step == 3:
            STOP.action()


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def fail():
    raise SlothError("The disk is full.")


def contents(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def answers(folder):
    return sloth.load(folder).predict_proba(TEXTS, "sentiment").tolist()


@pytest.fixture(scope="module")
def train_new(train):
    return lambda *keys: train(*NEW_RUN, "trainer.val_check_interval=2", *keys)


@pytest.fixture(scope="module")
def old(train):
    folder = train()
    (folder / "notes.txt").write_text("mine")
    (folder / "model" / "LICENSE").write_text("mine")
    return folder


@pytest.fixture(scope="module")
def new(train_new):
    return train_new()


@pytest.fixture
def folder(old, tmp_path):
    return shutil.copytree(old, tmp_path / "run")


@pytest.fixture
def interrupt(train_new, folder, monkeypatch):
    def overwrite_and_stop(*keys):
        with monkeypatch.context() as patch, pytest.raises(Interrupted) as stop:
            patch.setattr(STOP, "action", press_ctrl_c)
            train_new(f"output_dir={folder}", "overwrite=true", *keys)
        return stop.value

    return overwrite_and_stop


def assert_is_replaced(folder, new):
    assert identical(best_weights(folder), best_weights(new))
    assert metrics(folder)["dev"] == metrics(new)["dev"]
    files = contents(folder).keys() - {"checkpoints/previous.ckpt"}  # which a kill may leave
    assert files == contents(new).keys() | {"notes.txt", "model/LICENSE"}


@pytest.mark.parametrize(("action", "error"), [(press_ctrl_c, Interrupted), (fail, SlothError)])
def test_the_old_run_outlives_a_stopped_one_which_then_resumes(
    train_new, folder, old, new, monkeypatch, action, error
):
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(STOP, "action", action)
        train_new(f"output_dir={folder}", "overwrite=true")
    assert contents(old).items() <= contents(folder).items()
    assert answers(folder) == answers(old) != answers(new)

    train_new(f"output_dir={folder}", "resume=true")
    assert_is_replaced(folder, new)


def test_the_advice_after_an_interruption_works(train_new, folder, new, interrupt):
    advice = interrupt().advice.partition("repeat the command with ")[2]
    train_new("overwrite=true", *advice.split())
    assert_is_replaced(folder, new)


def test_overwriting_again_drops_the_unfinished_run(train_new, folder, new, interrupt):
    interrupt("optim.lr=1e-2")
    with pytest.raises(SlothError, match=r"(?s)optim\.lr: was 0\.01.*delete .*\.replacement"):
        train_new(f"output_dir={folder}", "resume=true")
    train_new(f"output_dir={folder}", "overwrite=true")
    assert_is_replaced(folder, new)


@pytest.mark.slow
def test_a_kill_while_the_files_change_places_always_leaves_a_whole_model(
    train_new, folder, old, new, tmp_path, monkeypatch
):
    snapshots = []

    def taking_a_snapshot(function):
        def wrapped(*arguments, **options):
            pending = folder / ".replacement"
            if (pending / "metrics.json").exists() and metrics(pending)["status"] == "finished":
                snapshots.append(shutil.copytree(folder, tmp_path / f"killed-{len(snapshots)}"))
            return function(*arguments, **options)

        return wrapped

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", taking_a_snapshot(Path.unlink))
        patch.setattr(shutil, "move", taking_a_snapshot(shutil.move))
        patch.setattr(shutil, "rmtree", taking_a_snapshot(shutil.rmtree))
        train_new(f"output_dir={folder}", "overwrite=true")

    assert len(snapshots) > 20
    whole_models = [answers(old), answers(new)]
    for snapshot in snapshots:
        assert answers(snapshot) in whole_models
        train_new(f"output_dir={snapshot}", "resume=true")
        assert_is_replaced(snapshot, new)


@pytest.mark.slow
def test_several_processes_replace_a_run(quick, folder, old):
    run(*TRAIN, *quick, "trainer.devices=2", "seed=1", f"output_dir={folder}", "overwrite=true")
    assert answers(folder) != answers(old)
    assert contents(folder).keys() == contents(old).keys() | {"report.html"}
    assert ".replacement" not in (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_sweep_lists_a_failed_replacement_as_failed_and_later_finishes_it(quick, tmp_path):
    (tmp_path / "fails.py").write_text(
        "import os, pytorch_lightning as pl\n"
        "class OnRequest(pl.Callback):\n"
        "    def on_train_end(self, *_):\n"
        "        assert 'FAIL' not in os.environ, 'as requested'\n"
    )
    keys = ["+callbacks.fail._target_=fails.OnRequest", "wandb.mode=offline", "hydra.sweep.dir=sweep"]
    keys.append("checkpoint.every_n_steps=2")  # so that the failed job resumes its own W&B run
    sweep = [*TRAIN, "-m", *quick, *keys]
    run(*sweep, cwd=tmp_path)
    (job,) = [file.parent for file in tmp_path.glob("sweep/*/metrics.json")]
    before = contents(job / "model")
    (old_log,) = job.glob("wandb/offline-run-*")

    failed = run(*sweep, "overwrite=true", ok=False, env={"FAIL": "1"}, cwd=tmp_path)
    assert "failed" in failed.stdout
    assert contents(job / "model") == before and old_log.exists()

    run(*sweep, cwd=tmp_path)
    assert not (job / ".replacement").exists()
    (new_log,) = job.glob("wandb/offline-run-*")
    assert new_log != old_log and new_log.name.endswith(metrics(job)["wandb_id"])
