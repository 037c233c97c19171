"""What a table's columns say of its labels, by models that did not see the rows that they answer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.roles import Column
from sloth.data.datasets.few_rows import as_words
from sloth.data.examples import plain
from sloth.data.tables import Row, cell_text
from sloth.models.tasks import Task, make_task
from sloth.runtime.cells import as_number
from sloth.runtime.labels import Label, classes_in
from sloth.training.baselines import Baseline, Ngrams
from sloth.training.baselines.baseline import target_columns
from sloth.training.baselines.trees import are_numbers

FEWEST_ROWS, SAMPLE_ROWS = 40, 2000
# What a column alone must explain of the labels' variance to give them away.
GIVES_CLASS_AWAY, GIVES_SCORE_AWAY = 0.9, 0.98
BEYOND_LUCK = 2.5  # standard errors of a correlation


class Judge:
    def __init__(self, task: Task, rows: Sequence[Row], labels: Sequence[Label]) -> None:
        self.task, self.rows, self.labels = task, rows, labels
        self.targets = target_columns(task, labels).T.astype(np.float32)

    @classmethod
    def of(cls, loaded: ExampleTable, task: Task) -> Self | None:
        """On a sample of the labelled rows. None if they are too few."""
        labels = task.read_column(loaded.label_column) if Baseline.suits(task) else []
        labelled = [
            (row, label) for row, label in zip(loaded.rows, labels, strict=False) if label is not None
        ]
        sample = [labelled[at] for at in np.random.default_rng(0).permutation(len(labelled))[:SAMPLE_ROWS]]
        return cls(task, *zip(*sample, strict=True)) if len(sample) >= FEWEST_ROWS else None

    def cells(self, column: Column) -> list[str]:
        return [cell_text(row[column.position]) for row in self.rows]

    def gives_label_away(self, cells: list[str], is_free_text: bool) -> bool:
        """A free text may fairly tell the label; but not by quoting it, or by being there at all."""
        if is_free_text and self._quoted_share(cells) >= GIVES_CLASS_AWAY:
            return True
        values = [str(bool(cell)) for cell in cells] if is_free_text else cells
        unexplained = ((self._out_of_bag([values], 1) - self.targets) ** 2).mean(0).sum()
        limit = GIVES_CLASS_AWAY if self.task.has_classes else GIVES_SCORE_AWAY
        return unexplained < (1 - limit) * self.targets.var(0).sum()

    def cells_help(self, columns: list[list[str]]) -> bool:
        return self._follows(self._out_of_bag(columns, 5))

    def text_helps(self, cells: list[str]) -> bool:
        task = make_task(replace(self.task.spec, text_columns=("text",)))
        rows, outputs = [(cell[:2000],) for cell in cells], np.zeros_like(self.targets)
        for half in (0, 1):
            found = Ngrams.fit(task, rows[half::2], self.labels[half::2]).outputs(rows[1 - half :: 2])
            outputs[1 - half :: 2] = found - found.mean(0)
        return self._follows(outputs)

    def _follows(self, outputs: np.ndarray) -> bool:
        products = ((outputs - outputs.mean(0)) * (self.targets - self.targets.mean(0))).sum(1)
        return bool(products.sum() > BEYOND_LUCK * np.linalg.norm(products))

    def _out_of_bag(self, columns: list[list[str]], leaf_rows: int) -> np.ndarray:
        from sklearn.ensemble import RandomForestRegressor

        features = [
            np.clip(list(map(as_number, cells)), -1e30, 1e30)
            if are_numbers(cells)
            else np.unique(list(map(plain, cells)), return_inverse=True)[1]
            for cells in columns
        ]
        forest = RandomForestRegressor(32, min_samples_leaf=leaf_rows, oob_score=True, random_state=0)
        forest.fit(np.column_stack(features), self.targets.squeeze())
        return forest.oob_prediction_.reshape(self.targets.shape)

    def _quoted_share(self, cells: list[str]) -> float:
        """Of the rows whose cell has the names of just their own classes."""
        spelled = {each: f" {plain(as_words(each))} " for each in self.task.spec.classes}
        texts = (f" {plain(as_words(cell[:2000]))} " for cell in cells)

        def quotes(text: str, label: Label) -> bool:
            own = "".join(spelled.get(each, "") for each in classes_in(label))
            found = [name for name in spelled.values() if name in text]
            return bool(found) and all(name in own for name in found)

        return sum(map(quotes, texts, self.labels)) / len(cells)
