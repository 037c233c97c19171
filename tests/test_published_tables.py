"""The docs' tables say what the result files say."""

import json

import pytest
from tables import PAGES, RESULTS, with_current_tables


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert text == with_current_tables(text), "Run python experiments/tables.py"


def test_every_claim_is_published_and_no_run_of_it_is_left_out():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    files = sorted((RESULTS / "claims").glob("*.json"))
    assert files
    for file in files:
        assert manual.count(f"<!-- table: claims/{file.stem} -->") == 1
        assert json.loads(file.read_text(encoding="utf-8"))["left_out"] == []
