"""`sloth inspect`, and its short form."""

import json
import shutil

import pytest
import typer
from helpers import load_user_dataset
from typer.testing import CliRunner

import sloth
from sloth.cli.inspect import inspect
from sloth.config.keys import flatten
from sloth.data.datasets.health import brief
from sloth.reports.runs.reading import Run

TRAIN = """id;text1;text2;same
a;How are you?;Are you well?;ja
b;how are you;ARE YOU WELL;nein
c;Where is it?;;nein
d;Who is he, and what does he want here?;What time is it?;nein
e;Not yet;Labelled;
"""
DEV = "text1;text2;same\nAre you well;How are you;ja\nWhere is it?;New text;nein\nOther;Words;nein\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    (tmp_path / "train.csv").write_text(TRAIN)
    (tmp_path / "dev.csv").write_text(DEV)
    (app := typer.Typer()).command()(inspect)
    return lambda *args, **kwargs: CliRunner().invoke(app, args, catch_exceptions=False, **kwargs)


def test_json(run):
    result = run("train.csv", "dev.csv", "--json")
    report = json.loads(result.stdout)
    expected = {
        "rows": 5,
        "labelled_rows": 4,
        "text": ["text1", "text2"],
        "label": "same",
        "kind": "binary",
        "classes": {"nein": 3, "ja": 1},
        "empty_texts": 1,
        "duplicates": 1,
        "conflicts": 1,
        "dev": {"rows": 3, "overlap": 1, "shared_texts": 2, "near_duplicates": 0, "shared_groups": 0},
    }
    assert {key: report[key] for key in expected} == expected
    assert report["examples"][0] == {"id": "a", "text": ["How are you?", "Are you well?"], "label": "ja"}
    assert (report["lengths"]["unit"], report["lengths"]["longest"]) == ("words", 13)
    assert "in words, not tokens" in result.stderr


def test_for_people(run):
    printed = run("train.csv", "dev.csv").stdout
    for part in (
        "separator semicolon",
        "5, 1 with no label",
        "nein: 3 (75%)",
        "ids a, b",
        "Overlap: 1 dev row",
    ):
        assert part in printed


def test_tokens_and_truncation(run, tiny_bert, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]))
    monkeypatch.setattr("sloth.training.inspection.report.presets", lambda: {"preset": str(folder)})
    lengths = json.loads(run("train.csv", "--json", "--backbone=preset", "--max-length=11").stdout)["lengths"]
    assert (lengths["unit"], lengths["longest"], lengths["truncated"]) == ("tokens", 19, 1)


def test_it_prints_the_plan_that_a_run_follows(run, tiny_bert, tmp_path):
    rows = (f"review number {row},{'bad' if row < 10 else 'good'}\n" for row in range(100))
    (tmp_path / "uneven.csv").write_text("text,label\n" + "".join(rows))
    words = ["uneven.csv", f"--backbone={tiny_bert}"]
    planned = {each["key"]: each["value"] for each in json.loads(run(*words, "--json").stdout)["plan"]}
    sloth.fit("uneven.csv", backbone=tiny_bert, output_dir="run", wandb={"mode": "disabled"})
    followed = Run.read(tmp_path / "run")
    assert planned.pop("dev set") == f"{followed.metrics['dev']['file']['rows']} rows held out"
    assert planned.pop("time").startswith("about ")
    assert planned.keys() == {
        "backbone.name",
        "metric",
        "head.pooling",
        "optim.lr",
        "optim.head_lr",
        "trainer.max_epochs",
    }
    assert planned.items() <= flatten(followed.config).items()
    printed = run(*words)
    assert "macro_f1 (the classes are uneven)" in printed.stdout and not printed.stderr


def test_flags_reach_the_reader(run):
    result = run("-", "--json", "--no-header", "--separator=:", "--text=2", input="x:one\ny:two\n")
    assert json.loads(result.stdout)["examples"][1] == {"id": "2", "text": ["two"], "label": "y"}


def test_files_with_nothing_to_learn_are_reported(run):
    assert json.loads(run("-", "--json", input="text\nfine\n").stdout)["kind"] is None
    assert "Nothing to learn" in run("-", input="text,label\nfine,1\ngood,1\n").stdout


def test_brief():
    rows = [{"text": f"review number {row}", "label": int(row < 10)} for row in range(100)]
    lines = brief(load_user_dataset(rows, rows[9:11]), [10] * 90 + [200] * 10, 128)
    assert lines[:3] == [
        "file: 100 train, 2 dev rows",
        "  Labels: 0: 90 (90%), 1: 10 (10%).",
        "  Lengths: median 10 tokens, 95% within 200, longest 200; 10 rows truncated at max_length=128.",
    ]
    assert [line.split(":")[0].strip() for line in lines[3:]] == ["Imbalance", "Truncation", "Overlap"]
