import pytest
import wandb
from helpers import TRAIN, metrics, rows, run
from wandb_files import read_offline_run

from sloth.config.composing import compose_settings
from sloth.data.datasets.catalog import SAMPLE_DIR


def test_online_without_a_key_logs_offline_and_never_prompts(train, tmp_path, monkeypatch, capsys):
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("prompted"))
    folder = train("wandb.mode=online", "wandb.log_model=true", "wandb.log_tables=false")
    assert "logged offline" in capsys.readouterr().err
    logged = read_offline_run(folder)
    assert logged.summary["best/overall"] == metrics(folder)["overall"]
    assert not logged.tables
    (model,) = logged.artifacts
    assert "model.safetensors" in [entry.path for entry in model.manifest.contents]


@pytest.mark.parametrize(("owner", "name"), [(wandb, "init"), (wandb.Run, "log")])
def test_a_wandb_failure_never_ends_a_run(train, monkeypatch, capsys, owner, name):
    def fail(*_, **__):
        raise ConnectionError("planted")

    monkeypatch.setattr(owner, name, fail)
    assert metrics(train("wandb.mode=offline"))["status"] == "finished"
    assert capsys.readouterr().err.count("W&B failed (ConnectionError: planted)") == 1


def test_wandbs_own_variables_count_unless_a_key_is_given(tiny_bert, monkeypatch):
    def chosen(*overrides):
        wandb = compose_settings([f"backbone.name={tiny_bert}", *overrides]).wandb
        return wandb.mode, wandb.project

    assert chosen() == ("offline", "sloth")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("WANDB_PROJECT", "2024")
    assert chosen() == ("disabled", "2024")
    assert chosen("wandb.mode=offline", "wandb.project=mine") == ("offline", "mine")


@pytest.mark.slow
def test_wandb_keeps_texts_and_weights_in_the_run_folder(quick, tmp_path):
    (home := tmp_path / "home").mkdir()
    env = {"HOME": str(home), "XDG_DATA_HOME": str(home), "XDG_CACHE_HOME": str(home)}
    run(*TRAIN, *quick, "wandb.mode=offline", "wandb.log_model=true", f"output_dir={tmp_path}/run", env=env)

    def holders(folder, content):
        return [file for file in folder.rglob("*") if file.is_file() and content in file.read_bytes()]

    mistake = next(
        cell
        for cell in read_offline_run(tmp_path / "run").tables["mistakes/sentiment"]["data"][0]
        if " " in str(cell)
    )
    for content in (mistake.encode(), (tmp_path / "run" / "model" / "model.safetensors").read_bytes()):
        assert holders(tmp_path / "run" / "wandb", content) and not holders(home, content)


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_users_own_rows_are_logged_only_on_request(train, is_asked):
    keys = ["dataset=file", f"dataset.train={SAMPLE_DIR}/sentiment-train.csv", "wandb.mode=offline"]
    folder = train(*keys, *["wandb.log_tables=true"] * is_asked)
    stored = b"".join(file.read_bytes() for file in (folder / "wandb").rglob("*") if file.is_file())
    texts = [row["text1"] for row in rows(folder / "predictions" / "file-dev.csv")]
    assert any(text.encode() in stored for text in texts) == is_asked
    assert "confusion/file" in read_offline_run(folder).tables


def test_overwriting_takes_the_earlier_wandb_run_too(train):
    folder = train("wandb.mode=offline")
    train("wandb.mode=offline", f"output_dir={folder}", "overwrite=true")
    assert len(list(folder.glob("wandb/offline-run-*"))) == 1
