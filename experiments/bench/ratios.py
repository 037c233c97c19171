"""Time prediction on a CPU against other runtimes, and against an earlier release, side by side in one run.

    python experiments/bench/ratios.py DATA_DIR [--release SRC] [-o FILE]

DATA_DIR holds sts/sts-train.csv and banking77/{train,test}.csv. The contenders take turns, each on rows that
it has not seen, and each figure is the median of its turns. Needs the `bench` extra. Run nothing else
meanwhile.
"""

import argparse
import csv
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import predictors
from predictors import Rows, read_table

CURRENT = "sloth"
RELEASE = "release"
RUNTIMES = ("onnxruntime", "openvino")

SINGLE_ROWS = 60  # in each turn
BULK_ROWS = 500
LONG_TEXT_WORDS = 50_000


class Ratio(NamedTuple):
    """One line of the result: each contender's median, and what each version of sloth is compared with."""

    work: str
    medians: dict[str, float]
    unit: str
    reference: str | None  # the contender whose figure is divided by sloth's


class Worker:
    """A process that runs functions of predictors.py, with sloth taken from `source` if that is given."""

    def __init__(self, source: Path | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._executor = ProcessPoolExecutor(1, context, predictors.use_source, (source,))

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._executor.submit(function, *arguments).result()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()


class Benchmark:
    """The data, the models and the measurements.

    Args:
        data: The folder of the data sets.
        folder: Where models are saved and converted. Those that are there already are used again.
        release: The `src` folder of an earlier release, to time beside the installed sloth.
        turns: How many times each contender is timed on a work.
    """

    def __init__(self, data: Path, folder: Path, release: Path | None, turns: int) -> None:
        self.folder = folder
        self.turns = turns
        self.sources: dict[str, Path | None] = {CURRENT: None}
        if release is not None:
            self.sources[RELEASE] = release.resolve()

        sts = read_table(data / "sts" / "sts-train.csv", delimiter="\t")
        self.pairs = list(dict.fromkeys((row["sentence1"], row["sentence2"]) for row in sts))
        self.intents = read_table(data / "banking77" / "train.csv")
        self.queries = [row["text"] for row in read_table(data / "banking77" / "test.csv")]
        random.Random(0).shuffle(self.pairs)
        random.Random(0).shuffle(self.intents)

    def train(self) -> None:
        """Let each version of sloth train its own models, in a process that is not timed afterwards."""
        for version, source in self.sources.items():
            with Worker(source) as worker:
                worker(predictors.train_models, self.folder / version, self.pairs, self.intents)

    def runtimes(self) -> Iterator[Ratio]:
        """Time a MiniLM cross-encoder on single rows and in bulk, against ONNX Runtime and OpenVINO."""
        with ExitStack() as stack:
            workers = self._start_workers(stack)
            workers |= dict.fromkeys(RUNTIMES, stack.enter_context(Worker()))
            for precision in ("fp32", "int8"):
                int8 = precision == "int8"
                for version in self.sources:
                    workers[version](predictors.load_sloth, version, self.folder / version / "pairs", int8)
                for name in RUNTIMES:
                    workers[name](predictors.load_runtime, name, self.folder, int8, self.pairs)

                # The machine's speed drifts, so short turns compare better than long ones.
                single_turns = 3 * self.turns
                seconds = self._take_turns(workers, self.pairs, single_turns, SINGLE_ROWS, rows_in_call=1)
                milliseconds = {name: 1000 * value / SINGLE_ROWS for name, value in seconds.items()}
                best = min(RUNTIMES, key=seconds.__getitem__)
                yield Ratio(f"one row in {precision}", milliseconds, "ms", best)

                seconds = self._take_turns(workers, self.pairs[::-1], self.turns, BULK_ROWS, BULK_ROWS)
                yield Ratio(f"{BULK_ROWS} rows in {precision}", seconds, "s", "openvino")

    def static(self) -> Iterator[Ratio]:
        """Time a static table against model2vec. sloth is loaded anew for each turn, to empty its caches."""
        with ExitStack() as stack:
            workers = self._start_workers(stack)
            workers["model2vec"] = stack.enter_context(Worker())
            workers["model2vec"](predictors.load_model2vec, "model2vec", self.intents)
            times = defaultdict(list)
            for _ in range(3 * self.turns):
                for name, worker in workers.items():
                    if name in self.sources:
                        worker(predictors.load_sloth, name, self.folder / name / "static")
                    times[name].append(1000 * worker(predictors.time_calls, name, ["hello"], [self.queries]))
        yield Ratio(f"{len(self.queries):,} rows with a static table", _medians(times), "ms", "model2vec")

    def process(self) -> Iterator[Ratio]:
        """Measure the time and the peak memory of `sloth predict` on ten rows, as a whole process."""
        table = self.folder / "ten-rows.csv"
        with table.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("a", "b"), *self.pairs[:10]])

        def predict(version: str) -> tuple[float, float]:
            arguments = ("predict", self.folder / version / "pairs", table)
            return _run_sloth(self.sources[version], self.folder / "bytecode", *arguments)

        for version in self.sources:
            predict(version)  # compiles the bytecode, as installing a package does

        times = defaultdict(list)
        peaks = defaultdict(list)
        for _ in range(self.turns):
            for version in self.sources:
                seconds, peak = predict(version)
                times[version].append(seconds)
                peaks[version].append(peak)
        reference = RELEASE if RELEASE in self.sources else None
        yield Ratio("`sloth predict` on ten rows", _medians(times), "s", reference)
        yield Ratio("its peak memory", _medians(peaks), "MB", reference)

    def explain(self) -> Iterator[Ratio]:
        """Time explaining a long text in windows, against predicting it. A release may take minutes."""
        words = " ".join(row["text"] for row in self.intents).split()
        text = " ".join(words[:LONG_TEXT_WORDS])
        seconds = {}
        with Worker() as worker:
            for name, method in (("predicting", "predict"), (CURRENT, "explain")):
                worker(predictors.load_sloth, name, self.folder / CURRENT / "windows", False, method)
                seconds[name] = worker(predictors.time_calls, name, ["hello"], [[text]])
        yield Ratio(f"explaining {LONG_TEXT_WORDS:,} words", seconds, "s", "predicting")

    def _start_workers(self, stack: ExitStack) -> dict[str, Worker]:
        return {version: stack.enter_context(Worker(source)) for version, source in self.sources.items()}

    def _take_turns(
        self, workers: dict[str, Worker], rows: Rows, turns: int, rows_in_turn: int, rows_in_call: int
    ) -> dict[str, float]:
        """Give every contender the same new rows in each turn, and return each one's median seconds."""
        times = defaultdict(list)
        for turn in range(turns):
            turn_rows = rows[turn * rows_in_turn : (turn + 1) * rows_in_turn]
            calls = [
                turn_rows[start : start + rows_in_call] for start in range(0, rows_in_turn, rows_in_call)
            ]
            warm_up = [(f"{a} again", b) for a, b in calls[0][:32]]
            for name, worker in workers.items():
                times[name].append(worker(predictors.time_calls, name, warm_up, calls))
        return _medians(times)


def _medians(trials: dict[str, list[float]]) -> dict[str, float]:
    return {name: median(values) for name, values in trials.items()}


def _run_sloth(source: Path | None, bytecode: Path, *arguments: str | Path) -> tuple[float, float]:
    """Run a sloth command, and return its seconds and its peak memory in MB."""
    environment = dict(os.environ, PYTHONPYCACHEPREFIX=str(bytecode))
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    if source is not None:
        environment["PYTHONPATH"] = str(source)
    command = [sys.executable, "-m", "sloth", *map(str, arguments)]
    started = time.perf_counter()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    bytes_in_unit = 1 if sys.platform == "darwin" else 1024
    return seconds, usage.ru_maxrss * bytes_in_unit / 1e6


def describe(ratio: Ratio, versions: Sequence[str]) -> dict[str, str]:
    """Format a ratio as a row of the result. A ratio above 1 means that sloth needs less than the other."""
    row = {"work": ratio.work, "against": "", "its figure": ""}
    if ratio.reference:
        row["against"] = ratio.reference
        row["its figure"] = f"{ratio.medians[ratio.reference]:.3g} {ratio.unit}"
    for version in versions:
        row[version] = ""
        if version in ratio.medians:
            row[version] = f"{ratio.medians[version]:.3g} {ratio.unit}"
            if ratio.reference not in (None, version):
                row[version] += f" ({ratio.medians[ratio.reference] / ratio.medians[version]:.2f}x)"
    return row


def main() -> None:
    works = ["runtimes", "static", "process", "explain"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the data sets")
    parser.add_argument("--only", nargs="+", choices=works, default=works, help="the works to time")
    parser.add_argument("--release", type=Path, help="the src folder of an earlier release, to time as well")
    parser.add_argument("--turns", type=int, choices=range(1, 9), default=3, help="trials of each contender")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the models for another run")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the table")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        benchmark = Benchmark(arguments.data, folder, arguments.release, arguments.turns)
        benchmark.train()
        ratios = []
        for work in arguments.only:
            for ratio in getattr(benchmark, work)():
                print(ratio, file=sys.stderr)
                ratios.append(ratio)

    rows = [describe(ratio, list(benchmark.sources)) for ratio in ratios]
    if arguments.output:
        medians = {ratio.work: ratio.medians for ratio in ratios}
        results = json.dumps({"rows": rows, "medians": medians}, indent=1)
        arguments.output.write_text(results + "\n", encoding="utf-8")
    for cells in [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
