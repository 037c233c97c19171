"""docs/shipping.md, run as it is written."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sloth

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_page_goes_from_a_csv_to_onnx(hub, tmp_path, monkeypatch):
    hub("sentence-transformers/all-MiniLM-L6-v2")
    (tmp_path / "src").symlink_to(ROOT / "src")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    page, names = (ROOT / "docs" / "shipping.md").read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "sh":
            subprocess.run(["bash", "-e", "-c", code], check=True)
        else:
            exec(code, names)

    model = sloth.load("runs/tickets")
    assert names["probabilities"] == pytest.approx(model.predict_proba(names["pairs"]), abs=1e-4)
    assert names["labels"] == model.predict(names["pairs"])
    with Path("duplicates.csv").open(encoding="utf-8", newline="") as file:
        assert len(list(csv.DictReader(file))) == 20
