"""The examples of docs/search.md, as they stand."""

import csv
import re
import shlex
import sys
from pathlib import Path

import pytest
from helpers import run
from search_data import FAQ, save

import sloth

PAGE = (Path(__file__).parents[2] / "docs" / "search.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_from_a_faq_to_a_reranked_search_and_to_faiss(hub, tmp_path, monkeypatch):
    for name in ("sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"):
        hub(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    save(tmp_path / "faq.csv", ["question", "answer"], FAQ[:16])
    for line in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)[0].splitlines():
        printed = run(sys.executable, "-m", *shlex.split(line)).stdout
    assert "kettle" in next(csv.DictReader(printed.splitlines()))["document"]

    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names := {})
    exact = sloth.load("runs/faq").search("my kettle is dirty", "faq.csv", k=3)
    assert [str(row + 1) for row in names["rows"][0]] == [hit["doc_id"] for hit in exact]
