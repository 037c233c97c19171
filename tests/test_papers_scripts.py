"""The papers' scripts ask for as many different models as their tables have rows."""

import itertools
import os
from pathlib import Path

import pytest
from helpers import planned, run

from sloth.config.settings import fingerprint

SCRIPTS = Path(__file__).parents[1] / "experiments" / "papers"


@pytest.mark.parametrize(
    ("script", "rows"),
    [
        ("sloth.sh table2", 14),
        ("sloth.sh table3", 3),
        ("sloth.sh table4", 12),
        ("sloth.sh table5", 6),
        ("sloth.sh table6", 12),
        ("sloth.sh preconcatenation", 2),
        ("sloth.sh mnrl", 4),
        ("sbert.sh table2", 5),
        ("sbert.sh table3", 4),
    ],
)
def test_each_row_is_a_valid_model_of_its_own(tiny_bert, train, tmp_path, script, rows):
    (tmp_path / "sloth").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "sloth").chmod(0o755)
    name, *part = script.split()
    commands = run(SCRIPTS / name, *part, env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}).stdout
    recipes = set()
    for words in (line.split() for line in commands.splitlines() if line.startswith("train")):
        keys = dict(word.split("=") for word in words if "=" in word) | {"backbone.name": str(tiny_bert)}
        if "init_from" in keys:
            keys["init_from"] = str(train())
        for values in itertools.product(*(choices.split(",") for choices in keys.values())):
            settings = planned([f"{key}={value}" for key, value in zip(keys, values, strict=True)])
            recipes.add(fingerprint(settings.recipe()))
    assert len(recipes) == rows
