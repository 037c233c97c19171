import json
import re
import shutil

import numpy as np
import pytest
from fake_runs import Task, similarity, write_run, write_sweep
from helpers import absent

from sloth.cli.report import report
from sloth.errors import SlothError
from sloth.reports.html import write_report
from sloth.reports.mistakes import flip_rate, slices, worst_first
from sloth.reports.runs.reading import find_runs

SCRIPT = "<script>document.title='ran'</script><img src=x.png onerror=\"document.title='ran'\"> "


def page_of(folder) -> str:
    write_report([folder], folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def plots(page: str) -> dict[str, list[str]]:
    """Each plot's title, and the texts drawn in it."""
    found = re.findall(r'aria-label="([^"]*)"><svg(.*?)</svg>', page, re.DOTALL)
    return {title: re.findall(r">([^<]*)</text>", svg) for title, svg in found}


def test_a_run_has_every_plot_and_no_path_of_this_machine(tmp_path):
    config = {"reg": "smart", "dataset.train": str(tmp_path / "data/train.csv")}
    page = page_of(write_run(tmp_path, config, Task(), similarity()))
    drawn = plots(page)
    assert {"total", "sst", "sts", "siar", "bregman"} <= set(drawn["Training loss"])
    assert {"sst accuracy", "sts Pearson"} <= set(drawn["Scores × 100"])
    assert {"Learning rate", "Confusion matrix", "Calibration", "Predicted against true"} <= set(drawn)
    assert {"length in characters", "word overlap, %", "seen", "unseen"} <= set(drawn["Scores by slice"])
    assert "<b>10.0%</b> of pairs" in page
    assert str(tmp_path) not in page


def test_a_sweep_has_verdicts_a_forest_plot_a_heat_map_and_its_failures(tmp_path):
    grid = [({"head.layers": n, "head.dropout": p}, Task(skill=n)) for n in (0, 1) for p in (0.0, 0.3)]
    write_run(write_sweep(tmp_path, *grid) / "broken", {"seed": 7}, error="Out of memory")
    page = page_of(tmp_path)
    drawn = plots(page)
    mean = np.mean([run.main_score("sst") for run in find_runs([tmp_path])[:3]])
    assert f"{100 * mean:.2f}" in drawn["The grid"]
    assert "head.layers=1 head.dropout=0.3" in drawn["Differences, with 95% intervals"]
    assert "Better than head.layers=0 head.dropout=0, beyond noise" in page
    assert "Out of memory" in page


def test_the_error_analysis_agrees_with_the_predictions(tmp_path):
    (run,) = find_runs([write_run(tmp_path, {}, Task(classes=(False, True), pair=True))])
    predictions = run.predictions("sst")
    correct = predictions.labels == predictions.predicted
    wrong = worst_first(predictions)
    assert sorted(wrong) == list(np.flatnonzero(~correct))
    assert np.all(np.diff(predictions.confidence[wrong]) <= 0)
    assert flip_rate(predictions, scale=5) == 0.1
    parts = list(slices(predictions))
    assert sum(part.rows for part in parts if part.by.startswith("length")) == len(predictions)
    (seen,) = [part for part in parts if part.name == "seen"]
    assert seen.score == pytest.approx(correct[predictions.seen].mean())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (Task(rows=1), "no interval"),
        (similarity(rows=3), "Largest errors"),
        (similarity(constant=True), "no interval"),
        (Task(skill=99), "100.00"),
        (Task("_$x^$", classes=("$5_$", "日本語", "سلام", "नमस्ते")), ">$5_$</text>"),
        (Task(classes=tuple(range(80))), "most confused of 80 classes"),
    ],
)
def test_awkward_runs_get_a_page(tmp_path, task, expected):
    assert expected in page_of(write_run(tmp_path, {}, task))


def test_runs_without_predictions_history_or_scores_get_a_page(tmp_path):
    masked = write_run(tmp_path / "masked", {}, Task("mlm"))
    shutil.rmtree(masked / "predictions")
    metrics = json.loads((masked / "metrics.json").read_text())
    metrics["dev"]["mlm"]["loss"] = 3.25
    (masked / "metrics.json").write_text(json.dumps(metrics))
    assert ">3.25<" in page_of(masked)
    assert "Confusion matrix" in page_of(write_run(tmp_path / "ensemble", {"models": ["a"], "data": "b"}))
    assert "Status: failed. No &lt;GPU&gt;" in page_of(write_run(tmp_path / "failed", error="No <GPU>"))


@pytest.mark.slow
def test_40000_rows_stay_under_5_mb(tmp_path):
    page = page_of(write_run(tmp_path, {}, similarity(rows=40_000)))
    assert "The worst 500 are listed" in page
    assert len(page.encode()) < 5e6


def test_long_texts_on_many_tasks_stay_under_5_mb(tmp_path):
    tasks = [Task(name, rows=500, skill=-9, text="&" * 2000) for name in "abc"]
    assert len(page_of(write_run(tmp_path, {}, *tasks)).encode()) < 5e6


def test_the_command_writes_only_to_a_web_page(tmp_path):
    with pytest.raises(SlothError, match=r"FILE\.html"):
        report([write_run(tmp_path)], tmp_path / "metrics.json")
    report([tmp_path], tmp_path / "new/page.html")
    assert (tmp_path / "new/page.html").read_text(encoding="utf-8") == page_of(tmp_path)


@pytest.mark.slow
def test_in_a_browser_search_works_text_stays_text_and_nothing_is_fetched(tmp_path):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        absent("needs Chromium on PATH")
    task = Task(classes=("<script>", "</svg>"), text=SCRIPT)
    page_of(write_sweep(tmp_path, ({"note": SCRIPT}, task), ({"note": "plain"}, task)))
    address, requests, complaints = (tmp_path / "report.html").as_uri(), [], []
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))  # a blocked request shows here
        page.on("pageerror", complaints.append)
        page.goto(address)

        rows = page.locator(".mistakes tbody tr:visible")
        everything = rows.all_inner_texts()
        assert all(SCRIPT in text for text in everything)
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
        assert page.title() != "ran"

        page.get_by_role("searchbox").fill("MOTH river")
        assert rows.all_inner_texts() == [text for text in everything if "moth" in text and "river" in text]
        assert 0 < rows.count() < len(everything)
        page.get_by_role("searchbox").fill("")
        assert rows.count() == len(everything)

        for width in (360, 1400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (requests, complaints) == ([address], [])
