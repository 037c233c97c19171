"""A run of an earlier release resumes with the columns that it began with."""

import json

import pytest
from made_up import tickets

from sloth.config.composing import compose_settings
from sloth.data.tables import write_table
from sloth.models.planning.plan import read_and_plan


@pytest.mark.parametrize(("plan_version", "expected"), [(2, ("plan", "queue")), (3, ("plan", "amount"))])
def test_only_an_earlier_release_s_fields_skip_the_screening(tiny_bert, tmp_path, plan_version, expected):
    rows = tickets()
    write_table(tmp_path / "rows.csv", list(rows[0]), [list(row.values()) for row in rows])
    (tmp_path / "model").mkdir()
    task = {"text_fields": ["subject"], "table_fields": ["plan", "queue"]}
    (tmp_path / "model" / "model.json").write_text(json.dumps({"tasks": [task]}))
    settings = compose_settings(
        [
            "dataset=file",
            f"dataset.train={tmp_path}/rows.csv",
            f"backbone.name={tiny_bert}",
            f"output_dir={tmp_path}",
        ]
    )
    earlier = read_and_plan(settings, {}).settings.as_dict() | {"provenance": {"plan": plan_version}}
    (dataset,) = read_and_plan(settings, {}, earlier=earlier).datasets
    assert dataset.task.table_fields == expected
