import json
import shutil

import pytest
import yaml
from markdown_it import MarkdownIt

from sloth.reports.model_card import write_card


def card_of(run):
    write_card(run)
    return (run / "model" / "README.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def sample_run(train):
    return train("max_length=48")


def test_a_card_has_data_scores_and_limits(sample_run):
    card, metrics = card_of(sample_run), json.loads((sample_run / "metrics.json").read_text())
    scores = metrics["dev"]["sentiment"]
    low, high = scores["intervals"]["accuracy"]
    assert f"| accuracy | {scores['accuracy']:.3f} | {low:.3f} to {high:.3f} |" in card
    for fact in ("`similarity-train.csv`", "at most 48 tokens", "model-labelled", "select", "calibrate"):
        assert fact in card
    assert "Quora" not in card


@pytest.mark.parametrize(
    ("backbone", "warns"),
    [("sentence-transformers/all-MiniLM-L6-v2", True), ("google-bert/bert-base-uncased", False)],
)
def test_minilm_is_flagged_beside_a_quora_score(sample_run, tmp_path, backbone, warns):
    run = shutil.copytree(sample_run, tmp_path / "run")
    for file in (run / "metrics.json", run / "model" / "model.json"):
        content = json.loads(file.read_text().replace('"paraphrase"', '"quora"'))
        file.write_text(json.dumps(content | {"backbone": backbone}))
    (section,) = (part for part in card_of(run).split("## ") if part.startswith("Task `quora`"))
    assert ("pre-trained on Quora duplicates" in section) == warns


def test_users_names_stay_text_and_paths_stay_home(train, tmp_path, tmp_path_factory):
    labels = ["<img src=x>", "[a](https://example.com)", "`*b*`` | c"]
    rows = [{"# text_": f"ticket number {row}", "**label**": labels[row % 3]} for row in range(30)]
    (file := tmp_path / "__rows__.json").write_text(json.dumps(rows))
    card = card_of(train("dataset=file", f"dataset.train={file}"))
    _, front, body = card.split("---\n", 2)
    assert yaml.safe_load(front)["pipeline_tag"] == "text-classification"
    spans = [span for block in MarkdownIt().enable("table").parse(body) for span in block.children or []]
    assert {span.type for span in spans} == {"text", "code_inline"}
    assert {*labels, *rows[0], file.name} <= {span.content for span in spans if span.type == "code_inline"}
    assert str(tmp_path_factory.getbasetemp()) not in card
    assert "model-labelled" not in card


def test_a_masked_language_run_has_a_card(train):
    card = card_of(train("objective=mlm"))
    assert "init_from=" in card and "| loss |" in card
    assert "sloth predict" not in card and "calibrate" not in card
