"""Answering one task with any number of saved models. A single model is an ensemble of one."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sloth.data.examples import Label, TaskSpec, Texts
from sloth.errors import SlothError, flag, suggest
from sloth.inference.predictor import Predictor
from sloth.inference.quantize import quantize
from sloth.inference.untrained import open_model

CHUNK = 4096  # rows held as tokens and vectors at a time


class Answers(NamedTuple):
    estimates: Tensor  # [rows, classes] probabilities, or [rows, 1] scores on the user's scale
    truncated: list[bool]


def open_predictors(
    paths: Sequence[str | Path], device: str | None = None, int8: bool = False, specs: Sequence[TaskSpec] = ()
) -> list[Predictor]:
    """A checkpoint has no tasks of its own names, so it takes those of `specs` that it can answer."""
    target = _choose_device(device, int8)
    predictors = {}
    for path in dict.fromkeys(paths):
        saved = open_model(path, specs)
        if any(spec.kind == "mlm" for spec in saved.manifest.tasks):
            raise SlothError(
                f"{path} is only pre-trained, so it has no answers. Train on with init_from={path}."
            )
        if int8:
            quantize(saved.encoder.backbone)
        saved.encoder.to(target)
        predictors[path] = Predictor(saved)
    return [predictors[path] for path in paths]


def task_names(predictors: Sequence[Predictor], texts: int | None = None) -> list[str]:
    """`texts` in a row, where that is known, picks the task of a model that reads a text or a pair."""
    names: list[str] = []
    for predictor in predictors:
        specs = [task.spec for task in predictor.encoder.tasks.values()]
        if predictor.saved.reads_either:
            specs = [spec for spec in specs if len(spec.text_columns) == texts] or specs[:1]
        names += [spec.name for spec in specs]
    return list(dict.fromkeys(names))


class Ensemble:
    """The models that know a task. Their calibrated estimates are averaged; one named twice counts twice."""

    def __init__(self, predictors: Sequence[Predictor], task: str | None, texts: int | None = None) -> None:
        names = task_names(predictors, texts)
        if task is None and len(names) > 1:
            raise SlothError(
                f"There are several tasks: {', '.join(names)}. Name one with {flag('task', 'NAME')}."
            )
        name = task or names[0]
        if not any(name in predictor.encoder.tasks for predictor in predictors):
            raise SlothError(f"There is no task named {name}. {suggest(str(name), names)}")
        self.members = [predictor for predictor in predictors if name in predictor.encoder.tasks]
        self.task = self.members[0].encoder.tasks[name]
        for member in self.members[1:]:
            if not member.encoder.tasks[name].spec.answers_like(self.task.spec):
                raise SlothError(
                    f"{member.saved.folder} and {self.members[0].saved.folder} cannot answer {name} "
                    "together: they differ in their labels, or in the number of texts that they read."
                )

    @property
    def threshold(self) -> float:
        # One fitted for a single model says nothing about a mean of several.
        first, *others = self.members
        return 0.5 if others else first.saved.calibration(self.task.spec.name).threshold

    def estimate(self, texts: Sequence[Texts]) -> Answers:
        name = self.task.spec.name
        estimates = torch.zeros(len(texts), len(self.task.spec.classes) or 1, dtype=torch.float64)
        truncated = [False] * len(texts)
        for member, weight in Counter(self.members).items():
            encoder, temperature = member.encoder, member.saved.calibration(name).temperature
            for start in range(0, len(texts), CHUNK):
                rows = encoder.tokenizer.tokenize(texts[start : start + CHUNK])
                own = encoder.tasks[name].estimate(member.outputs(name, rows), temperature)
                estimates[start : start + CHUNK] += weight * own
                for place, row in enumerate(rows, start):
                    truncated[place] |= encoder.longest_sequence(row) > encoder.tokenizer.max_length
        return Answers(estimates / len(self.members), truncated)

    def decode(self, estimates: Tensor) -> list[Label]:
        return self.task.decode(estimates, self.threshold)

    def columns(self, answers: Answers, threshold: float | None = None) -> dict[str, list]:
        """The columns that a prediction file adds."""
        threshold = self.threshold if threshold is None else threshold
        columns: dict[str, list] = {"prediction": self.task.decode(answers.estimates, threshold)}
        if classes := self.task.spec.classes:
            chosen = list(map(classes.index, columns["prediction"]))
            columns["confidence"] = answers.estimates[range(len(chosen)), chosen].round(decimals=6).tolist()
        return columns | {"truncated": answers.truncated}


def _choose_device(name: str | None, int8: bool) -> torch.device:
    if name is None:
        if int8 or not torch.cuda.is_available():
            return torch.device("cpu")
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise SlothError(f"The device {name} cannot be used here ({error}). Try cpu.") from error
    if int8 and device.type != "cpu":
        raise SlothError("int8 prediction runs on the CPU only. Leave the device out.")
    return device
