"""The examples of docs/lightning.md, as they stand."""

import os
import re
import sys
from pathlib import Path

import pytest
from helpers import best_weights, metrics, rows, run

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parents[2] / "docs" / "lightning.md").read_text(encoding="utf-8")
ON_PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def in_an_empty_folder(hub, tmp_path, monkeypatch):
    hub("google/bert_uncased_L-2_H-128_A-2")
    monkeypatch.chdir(tmp_path)


def test_the_python_examples(tmp_path):
    run(sys.executable, "-c", "\n".join(blocks("python")))
    logged = [
        row for row in rows(tmp_path / "logs/lightning_logs/version_0/metrics.csv") if row["dev/overall"]
    ]
    during, (validated,) = ([float(row["dev/overall"]) for row in part] for part in (logged[:3], logged[3:]))
    assert validated == pytest.approx(max(during))
    assert (tmp_path / "my-model" / "model.json").is_file()


def test_the_commands(tmp_path):
    (tmp_path / "gated.py").write_text(blocks("python")[-1])
    run("sh", "-ec", "\n".join(blocks("sh")), env=ON_PATH)
    assert metrics(tmp_path / "runs/logged")["status"] == "finished"
    assert list(tmp_path.glob("runs/logged/logs/**/events.out.*"))
    assert best_weights(tmp_path / "runs/gated")["heads.sentiment.own.0.weight"].shape == (64, 128)
