"""Rewrites the docs' tables from the files in results/. A page marks each with `<!-- table: NAME -->`."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import headline
import yaml

HERE = Path(__file__).parent
RESULTS = HERE / "results"
PAGES = sorted((HERE.parent / "docs").glob("*.md"))
MARKED_TABLE = re.compile(r"(<!-- table: (\S+) -->\n)(?:\|.*\n)*")
TASK_NAMES = {"sts": "STS", "sst": "SST", "quora": "Quora"}
CLAIM_HEADER = ["task", "setting", "paper", "ours", "difference (95% interval)", "verdict"]


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    """Without the columns that are empty or repeat an earlier one."""
    columns: dict[tuple[str, ...], str] = {}
    for name, *cells in zip(header, *rows, strict=True):
        if any(cells):
            columns.setdefault(tuple(cells), name)
    lines = [list(columns.values()), ["---"] * len(columns), *zip(*columns, strict=True)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def bench_table(results: dict[str, Any]) -> str:
    header = ["work", "contender", "seconds", "matrix rate", "peak MiB", "sloth's speed"]
    rate = results["machine"]["matrix_gflops"]
    return markdown(
        header, (row for item in results["workloads"].items() for row in _bench_rows(*item, rate))
    )


def _bench_rows(name: str, workload: dict[str, Any], rate: float) -> Iterator[list[str]]:
    ours: dict[bool, float] = {}  # the seconds of sloth's first contender in each precision
    for contender, trials in workload["trials"].items():
        times = [trial["seconds"] for trial in trials]
        seconds, memory = median(times), median(trial["peak_mib"] for trial in trials)
        ratio = f"{seconds / own:.2f}x" if (own := ours.get("int8" in contender)) else ""
        ours.setdefault("int8" in contender, seconds)
        label = contender.rsplit("_", 1)[0].replace("_", " ")
        share = workload["gflop"] / seconds / rate
        yield [name, label, _seconds(times), f"{share:.0%}", f"{memory:,.0f}", ratio]


def claim_table(comparison: dict[str, Any], labels: list[dict[str, Any]], with_scores: bool) -> str:
    """Every setting of the comparison, in the order of `labels`: none can be left out."""
    rows = []
    # A table of one setting is a shared sweep's task that this claim is not about.
    tables = [table for table in comparison["tables"] if len(table["settings"]) > 1]
    for table in tables:
        placed = {_place(setting, labels): setting for setting in table["settings"]}
        if len(placed) < len(table["settings"]):
            raise ValueError(f"Two {table['task']} settings fit one row of claims-rows.yaml.")
        for place, setting in sorted(placed.items()):
            label, task = labels[place], table["task"]
            paper = str(label.get("paper", {}).get(task, ""))
            name = TASK_NAMES[task] if len(tables) > 1 else ""
            rows.append([name, label["label"], paper, *_outcome(setting)])
    if not with_scores:
        differences = [[*row[:2], *row[4:]] for row in rows if row[-1] != "baseline"]
        return markdown([*CLAIM_HEADER[:2], *CLAIM_HEADER[4:]], differences)
    return markdown(CLAIM_HEADER, rows)


def _place(setting: dict[str, Any], labels: list[dict[str, Any]]) -> int:
    """Of the label that names the most of the setting's keys, and none that it lacks."""
    keys = {re.sub(r"stage-\w+", "stage", word) for word in setting["name"].split()}
    wanted = [set(label["keys"].split()) for label in labels]
    fitting = [place for place, own in enumerate(wanted) if own <= keys]
    if not fitting:
        raise ValueError(f"claims-rows.yaml has no row for {setting['name']}.")
    return max(fitting, key=lambda place: len(wanted[place]))


def signed(gain: float) -> str:
    return f"{100 * gain:+z.2f}".replace("-", "−")


def _outcome(setting: dict[str, Any]) -> list[str]:
    score = f"{100 * setting['mean']:.2f}" + (
        "" if setting["sd"] is None else f" ± {100 * setting['sd']:.2f}"
    )
    if setting["baseline"] is None:
        return [score, "", "baseline"]
    gain, low, high = (signed(setting[key]) for key in ("difference", "low", "high"))
    return [score, f"{gain} ({low} to {high})", setting["verdict"]]


def student_table(speed: dict[str, Any]) -> str:
    teacher, student = (speed["seconds"][role] for role in ("teacher", "student"))
    row = [_seconds(teacher), _seconds(student), f"{median(teacher) / median(student):.1f}x"]
    return markdown([f"teacher's seconds for {speed['timed_rows']} rows", "student's", "speed"], [row])


def few_shot_table(results: dict[str, Any]) -> str:
    rows = []
    for name, trials in results["trials"].items():
        scores, times = ([trial[key] for trial in trials] for key in ("accuracy", "seconds"))
        listed = ", ".join(f"{100 * score:.2f}" for score in scores)
        rows.append([name, listed, _seconds(times)])
    return markdown(["contender", "accuracy, by seed", "seconds"], rows)


def scaling_table(results: dict[str, Any]) -> str:
    largest = {run["step"]: run for run in sorted(results["results"], key=lambda run: run["rows"])}
    rows = (
        [step, f"{run['rows']:,}", f"{run['seconds']:.1f}", f"{run['peak_mib']:,}"]
        for step, run in largest.items()
    )
    return markdown(["step", "rows", "seconds", "peak MiB"], rows)


def _seconds(times: list[float]) -> str:
    spread = f" ({min(times):.1f} to {max(times):.1f})" if len(times) > 1 else ""
    return f"{median(times):.1f}{spread}"


def table(name: str) -> str:
    if name.startswith("headline/"):
        return markdown(headline.HEADER, headline.rows(name.removeprefix("headline/")))
    results = json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))
    if name.startswith("bench-"):
        return bench_table(results)
    if "rows" in results:  # a table as its script measured it
        return markdown(list(results["rows"][0]), (list(map(str, row.values())) for row in results["rows"]))
    if name.startswith("few-shot"):
        return few_shot_table(results)
    if name.startswith("student-speed-"):
        return student_table(results)
    if name == "scaling":
        return scaling_table(results)
    labels = yaml.safe_load((HERE / "claims-rows.yaml").read_text(encoding="utf-8"))
    # `frozen` compares the runs of `pairs` again, whose table has their scores.
    return claim_table(results, labels[name.removeprefix("claims/")], with_scores=name != "claims/frozen")


def with_current_tables(page: str) -> str:
    return MARKED_TABLE.sub(lambda marked: marked[1] + table(marked[2]), page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
