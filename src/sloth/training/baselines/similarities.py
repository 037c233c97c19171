"""Fitting boosted trees on the similarities of a pair of records."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sloth.models.tasks import Task
from sloth.runtime.baselines import Arrays, SimilarityTrees
from sloth.runtime.baselines.similarities import word_hash
from sloth.runtime.labels import Label
from sloth.runtime.record_similarity import describe_record
from sloth.runtime.rows import RowWithFeatures, Texts, cells_of
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines.boosting import Forest
from sloth.training.baselines.learner import Learner, constant_outputs, rows_by_output, targets_by_output

MAX_ROWS = 40_000  # of a larger training set, a sample is taken
MAX_WORDS = 100_000
# A model number is in the two records that match. It must count as much in training as a new one will.
MIN_RECORDS_OF_WORD = 3
ROWS_PER_COPY = 4  # one row in so many is given again with some cells blanked, so that the trees expect gaps
RECIPE = {"max_iter": 80, "max_depth": 4, "learning_rate": 0.06, "l2_regularization": 3}


class SimilarityLearner(Learner):
    """Fits gradient-boosted trees on how alike two records are, for a task that reads records."""

    def suits(self, task: Task) -> bool:
        return super().suits(task) and task.spec.reads_records

    def fit(
        self, task: Task, rows: Sequence[Texts], labels: Sequence[Label], weights: np.ndarray | None = None
    ) -> SimilarityTrees:
        random = np.random.default_rng(0)
        sampled = random.permutation(len(rows))[:MAX_ROWS]
        copied = sampled[::ROWS_PER_COPY]
        whole_rows = [rows[index] for index in sampled]
        rows_with_gaps = [_with_gaps(rows[index], random) for index in copied]
        indices = np.concatenate([sampled, copied])
        if weights is not None:
            weights = weights[indices]

        arrays = _word_weights(task.spec, whole_rows)
        arrays["is_symmetric"] = np.array([task.spec.symmetric])
        trees = SimilarityTrees(task.spec, arrays)
        features = trees.features([*whole_rows, *rows_with_gaps])
        targets = targets_by_output(task, labels)[:, indices]
        forest = Forest(task, constant_outputs(task, targets, weights), RECIPE)
        for output, fitted in enumerate(rows_by_output(task, targets, weights)):
            forest.grow(output, features[fitted.rows], fitted.targets, fitted.weights)
        trees.arrays |= forest.arrays()
        return trees


def _word_weights(spec: TaskSpec, rows: Sequence[Texts]) -> Arrays:
    """Compute each word's inverse document frequency among the distinct records."""
    records = dict.fromkeys(tuple(record) for row in rows for record in spec.records(row))
    counts = Counter(word_hash(word) for record in records for word in sorted(describe_record(record).words))
    common = {word: count for word, count in counts.most_common(MAX_WORDS) if count >= MIN_RECORDS_OF_WORD}
    record_count = len(records) + MIN_RECORDS_OF_WORD
    return {
        "words": np.array(list(common), dtype=np.int64),
        "idf": np.log(record_count / np.array(list(common.values()), dtype=np.float64)),
        "rare_idf": np.log([record_count / (MIN_RECORDS_OF_WORD - 1)]),
    }


def _with_gaps(row: Texts, random: np.random.Generator) -> Texts:
    """Blank a random share of a row's further cells, from none to all of them."""
    kept_share = random.random()
    cells = {name: cell for name, cell in cells_of(row).items() if random.random() < kept_share}
    return RowWithFeatures.of(row, cells)
