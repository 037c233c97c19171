"""What is meant to be shared holds no record of the training rows, and the guard still finds the record."""

import pickle
import shutil

import numpy as np
import pytest
from helpers import command, rows

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.lightning import CrossEncoderModule, build

REVIEWS = [(row["text"], row["label"]) for row in rows(SAMPLE_DIR / "sentiment-train.csv")]
OLD, NEW = REVIEWS[:150], REVIEWS[150:]
NEW_TEXTS = {text for text, _ in NEW}


@pytest.fixture(scope="module")
def run(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    keys = {"backbone": tiny_bert, "trainer.max_steps": 1, "wandb.mode": "disabled"}
    sloth.fit(OLD, NEW[:6], **keys, output_dir=folder)
    return folder


@pytest.fixture
def on_another_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("SLOTH_CACHE_DIR", str(tmp_path / "another-cache"))


def copy_model(run, folder):
    shutil.copytree(run / "model", folder)


def save_model(run, folder):
    sloth.load(run).save(folder)


def save_module(run, folder):
    CrossEncoderModule.load_from_checkpoint(run / "checkpoints" / "last.ckpt").save(folder)


def export(run, folder):
    command("export", run, "--format", "transformers", "-o", folder)


def as_the_last_release_left_it(run, folder):
    shutil.copytree(run, folder)
    (folder / "trained_on.npy").rename(folder / "model" / "trained_on.npy")
    (folder / "model" / "lineage.json").unlink()
    return folder


def leaks(run, content):
    """Whether the bytes hold any training row's hash, as an array or a pickle would write it."""
    hashes = np.load(run / "trained_on.npy")
    assert len(hashes) == len(OLD)
    return any(row_hash.tobytes() in content for row_hash in hashes)


def all_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def dev_texts(**start):
    _, data = build(REVIEWS, **start)
    return {text for (text,) in data.datasets[0].dev.texts}


@pytest.mark.parametrize("share", [copy_model, save_model, save_module, export])
def test_a_shared_folder_has_no_record_and_is_still_guarded_on_this_machine(run, tmp_path, share):
    shared = tmp_path / "shared"
    share(run, shared)
    assert not leaks(run, all_bytes(shared))
    key = "backbone" if share is export else "init_from"
    assert dev_texts(**{key: shared}) <= NEW_TEXTS


def test_a_pickle_has_no_record_and_is_still_guarded_once_its_folder_is_gone(run, tmp_path):
    model = sloth.load(shutil.copytree(run, tmp_path / "run"))
    model.save(tmp_path / "first")  # which reads the record
    pickled = pickle.dumps(model)
    assert not leaks(run, pickled)
    shutil.rmtree(tmp_path / "run")
    pickle.loads(pickled).save(tmp_path / "second")
    assert dev_texts(init_from=tmp_path / "second") <= NEW_TEXTS


@pytest.mark.usefixtures("on_another_machine")
def test_on_another_machine_a_whole_run_is_guarded_and_a_bare_model_is_warned_of(run, tmp_path):
    assert dev_texts(init_from=shutil.copytree(run, tmp_path / "run")) <= NEW_TEXTS
    copy_model(run, tmp_path / "shared")
    with pytest.warns(sloth.SlothWarning, match="no record of the rows"):
        dev_texts(init_from=tmp_path / "shared")


@pytest.mark.usefixtures("on_another_machine")
def test_the_last_releases_model_is_guarded_and_loses_its_record_when_saved(run, tmp_path):
    old = as_the_last_release_left_it(run, tmp_path / "old")
    assert leaks(run, all_bytes(old / "model"))
    assert dev_texts(init_from=old) <= NEW_TEXTS

    save_model(old, old / "model")
    assert not leaks(run, all_bytes(old / "model"))
    assert dev_texts(init_from=old) <= NEW_TEXTS
