"""Run folders as docs/run-folder.md describes them, written without training anything."""

import csv
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from sloth.data.tables import cell_text, escape_cell

WORDS = "the a sloth tree leaf sleeps climbs slowly green river moth eats rain night under over".split()  # noqa: SIM905
REGULARISERS = {"none": {}, "smart": {"siar": {"weight": 1.0, "epsilon": 0.01}, "bregman": {"weight": 1.0}}}


@dataclass
class Task:
    """A dev set, and how well a run does on it. Scores have no classes."""

    name: str = "sst"
    classes: tuple = (0, 1, 2, 3, 4)
    rows: int = 200
    skill: float = 0.0  # in standard deviations of the examples' difficulty
    pair: bool = False
    checksum: str = "dev-1"
    text: str = ""  # goes in front of the first text of every row
    constant: bool = False
    eval_name: str = ""  # makes it an evaluation set of the task


def similarity(**changes) -> Task:
    return Task(**{"name": "sts", "classes": (), "pair": True} | changes)


def config_with(overrides: dict) -> dict:
    presets = {"model": "cross", "dataset": "sst", "head": "linear", "reg": "none", "experiment": None}
    presets |= {key: value for key, value in overrides.items() if key in (*presets, "method")}
    config = {
        "presets": presets,
        "model": {"name": presets["model"]},
        "dataset": {"name": presets["dataset"], "limit": None},
        "head": {"layers": 0, "dropout": 0.1, "layernorm": False},
        "reg": json.loads(json.dumps(REGULARISERS[presets["reg"]])),
        "optim": {"lr": 0.001},
        "seed": 0,
        "init_from": None,
        "provenance": {},
    }
    for key, value in overrides.items():
        if key not in presets:
            *sections, leaf = key.split(".")
            section = config
            for name in sections:
                section = section.setdefault(name, {})
            section[leaf] = value
    return config


def write_run(folder: Path, overrides: dict | None = None, *tasks: Task, error: str = "") -> Path:
    """With `models` among the overrides, the folder is one from `sloth evaluate -o`."""
    overrides, tasks = overrides or {}, tasks or (Task(),)
    evaluation_sets = {task.eval_name: task for task in tasks if task.eval_name}
    tasks = [task for task in tasks if not task.eval_name]
    trained = "models" not in overrides
    config = config_with(overrides) | {"output_dir": str(folder)} if trained else overrides
    (folder / "predictions").mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    metrics = {"format": 1, "status": "failed", "error": error}
    if not error:
        random = np.random.default_rng(zlib.crc32(repr(overrides).encode()))
        dev = {task.name: _write_predictions(folder, task, random) for task in tasks}
        shares = [scores.get("accuracy", ((scores.get("pearson") or 0) + 1) / 2) for scores in dev.values()]
        metrics = {
            "format": 1,
            "status": "finished",
            "tasks": {task.name: _spec(task) for task in tasks},
            "dev": {task: scores | {"intervals": {}} for task, scores in dev.items()},
            "dev_checksums": {task.name: task.checksum for task in tasks},
            "overall": float(np.mean(shares)),
        }
        if evaluation_sets:
            metrics["eval"] = {
                name: _write_predictions(folder, task, random) for name, task in evaluation_sets.items()
            }
            metrics["eval_checksums"] = {name: task.checksum for name, task in evaluation_sets.items()}
            metrics["eval_tasks"] = {name: _spec(task) for name, task in evaluation_sets.items()}
        if trained:
            metrics |= {"train": dev, "best_step": 30, "steps": 30, "train_seconds": 12.5}
            _write_history(folder, dev, list(config["reg"]))
    (folder / "metrics.json").write_text(json.dumps(metrics))
    return folder


def write_sweep(folder: Path, *settings: tuple, seeds=(0, 1, 2)) -> Path:
    """Each setting is its overrides and then its tasks. Jobs are numbered as Hydra numbers them."""
    jobs = [(overrides | {"seed": seed}, tasks) for overrides, *tasks in settings for seed in seeds]
    for number, (overrides, tasks) in enumerate(jobs):
        write_run(folder / str(number), overrides, *tasks)
    return folder


def _spec(task: Task) -> dict:
    kind = {0: "regression", 2: "binary"}.get(len(task.classes), "multiclass")
    return {
        "name": task.name,
        "kind": kind,
        "classes": task.classes,
        "low": 0.0,
        "high": 5.0,
        "symmetric": task.pair,
    }


def _write_predictions(folder: Path, task: Task, random: np.random.Generator) -> dict:
    data = np.random.default_rng(zlib.crc32(task.checksum.encode()))
    luck = data.normal(size=task.rows) + 0.3 * random.normal(size=task.rows)
    columns = {"id": range(task.rows), "seen": data.random(task.rows) < 0.3, "truncated": [False] * task.rows}
    for name in ["text1", "text2"][: 1 + task.pair]:
        words = data.choice(WORDS, (task.rows, 14)).tolist()
        columns[name] = [" ".join(row[: 3 + index % 12]) for index, row in enumerate(words)]
    columns["text1"] = [task.text + text for text in columns["text1"]]
    if task.classes:
        labels = data.integers(len(task.classes), size=task.rows)
        predicted = (labels + (luck > task.skill)) % len(task.classes)
        columns["confidence"] = 0.5 + 0.5 * np.tanh(abs(luck - task.skill))
        columns["label"], columns["prediction"] = ([task.classes[i] for i in a] for a in (labels, predicted))
        scores = {"accuracy": float(np.mean(labels == predicted))}
    else:
        labels = data.uniform(0, 5, task.rows).round(1)
        predicted = np.full(task.rows, 2.5) if task.constant else labels + luck * np.exp(-task.skill)
        columns["label"], columns["prediction"] = labels, predicted
        pearson = None if task.constant else np.corrcoef(labels, predicted)[0, 1]
        scores = {"pearson": pearson, "mse": float(np.mean((labels - predicted) ** 2))}
    if task.pair:  # every tenth answer changes
        other = {old: task.classes[index - 1] for index, old in enumerate(task.classes)}
        columns["swapped_prediction"] = [
            answer if row % 10 else other.get(answer, None if other else answer + 1)
            for row, answer in enumerate(columns["prediction"])
        ]
    file_name = f"{task.eval_name}-eval.csv" if task.eval_name else f"{task.name}-dev.csv"
    with (folder / "predictions" / file_name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*(map(_cell, c) for c in columns.values()), strict=True)])
    return scores | {"rows": task.rows}


def _cell(value) -> str:
    return escape_cell(cell_text(value.item() if isinstance(value, np.generic) else value))


def _write_history(folder: Path, dev: dict, terms: list[str]) -> None:
    rows = []
    for step in range(1, 31):
        losses = {f"loss/{task}": 2 / step**0.5 for task in dev} | {
            f"loss/{term}": 1e-4 * step for term in terms
        }
        rows.append(
            {
                "step": step,
                "epoch": step / 10,
                "lr": 1e-3 / step,
                "loss/total": sum(losses.values()),
                **losses,
            }
        )
        if step % 10 == 0:
            scores = {
                f"{split}/{task}/{metric}": value and value * (1 - 0.002 * (30 - step)) * factor
                for split, factor in [("dev", 1), ("train", 1.05)]
                for task in dev
                for metric, value in dev[task].items()
            }
            rows.append({"step": step, "epoch": step / 10, "dev/overall": step / 50, **scores})
    with (folder / "history.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
