import pytest
import wandb
from helpers import metrics
from wandb_files import read_offline_run


def test_online_without_a_key_logs_offline_and_never_prompts(train, tmp_path, monkeypatch, capsys):
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("prompted"))
    run = train("wandb.mode=online", "wandb.log_model=true", "wandb.log_tables=false")
    assert "logged offline" in capsys.readouterr().err
    logged = read_offline_run(run)
    assert logged.summary["best/overall"] == metrics(run)["overall"]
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
