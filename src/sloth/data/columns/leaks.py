"""Detecting label leakage: columns that were derived from the label, or from which it was derived.

A model that reads such a column gets a fine dev score, and fails in use, where the column is unknown.
Each column is put to three tests:

1. Its cells spell out the label, as a copy or a note does.
2. It determines the label, as a finer class or a rescaled score does.
3. The label determines it, as it does a parent class, a class weight or a band of scores.

Two more tests look at columns together: for one column of votes per class, and for numbers from
which the label was computed. A strong feature, such as a rating beside "recommended", fails none of these.
A further text is a suspect if its words settle a label that the main text leaves open.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np

from sloth.data.columns.screening import (
    MAX_TEXT_CHARS,
    LabelledSample,
    category_codes,
    out_of_bag_predictions,
    parse_numbers,
)
from sloth.data.tables.names import LONG_WORD, folded, words
from sloth.runtime.labels import Class, classes_in


class Verdict(IntEnum):
    """How sure the data is that a column leaks the label."""

    CLEAN = 0
    SUSPECT = 1  # it may be a leak or a very strong feature, and only the user can know
    LEAK = 2


# Each pair has the lowest value that makes a column a suspect, and the lowest that makes it a leak.
SPELLED_SHARE_LIMITS = (0.6, 0.85)  # of the rows whose cell spells the label, beyond chance
CLASS_R2_LIMITS = (0.82, 0.9)  # of the classes' variance that a column explains
NUMBER_R2_LIMITS = (0.9, 0.98)  # the same for scores, and for a column of numbers that the label explains
KAPPA_LIMITS = (0.84, 0.9)  # between a column's categories and those that the label predicts

JOINT_CLASS_R2 = 0.9
JOINT_SCORE_R2 = 0.95
# A copy of the label with a tenth of mistakes has a lower kappa, above all if one value is rare.
HIGH_AGREEMENT = 0.88  # after taking off a standard error, as few rows can agree by luck
HIGH_AGREEMENT_KAPPA = 0.6

TEXT_R2 = 0.6  # of the label's variance that a further text explains, from which it is a suspect
TEXT_R2_MARGIN = 0.2  # by which it must beat the main text. In an easy task, any text predicts the label

MIN_TESTED_ROWS = 20
MIN_MINORITY_ROWS = 4  # rows without the commonest value. Fewer can match by luck
MIN_CLASS_ROWS = 15  # to test one class on its own
MIN_ROWS_PER_VALUE = 5  # numbers that repeat this often are treated as categories
MIN_IMPORTANCE = 0.02
MAX_VOTES = 1000
PLACEHOLDERS = {"", "-", "?", "n/a", "na", "nan", "none", "null", "unknown", "missing", "tbd"}
GENERIC_CLASS_NAMES = {"yes", "true", "false", "low", "medium", "high"}  # which unrelated columns use too


def judge_column(sample: LabelledSample, cells: Sequence[str], is_free_text: bool) -> Verdict:
    """Test whether one column leaks the label.

    Args:
        sample: The rows to test on.
        cells: The column's cell in each of them.
        is_free_text: Whether the cells are prose. Prose may fairly predict the label, so it leaks only by
            quoting the label, or by being filled in for certain labels alone.

    Returns:
        The worst verdict of all the tests.
    """
    is_filled = np.array([folded(cell) not in PLACEHOLDERS for cell in cells])
    verdicts = [
        _judge_spelling(sample, cells, is_filled, is_free_text),
        _judge_dependence(sample, is_filled.astype(float), is_numeric=False),
    ]
    if not is_free_text:
        # Blank cells are skipped, because they would hide how well the others match.
        filled_cells = [cell for cell, filled in zip(cells, is_filled, strict=True) if filled]
        numbers = parse_numbers(filled_cells)
        values = np.full(len(cells), np.nan)
        if numbers is None:
            values[is_filled] = category_codes(filled_cells)
        else:
            values[is_filled] = numbers
        verdicts.append(_judge_dependence(sample, values, is_numeric=numbers is not None))
    return max(verdicts)


def text_settles_label(sample: LabelledSample, cells: Sequence[str], main_cells: Sequence[str]) -> bool:
    """Test whether a further text all but determines the label, as a note that was written afterwards does.

    Args:
        sample: The rows to test on.
        cells: The further text of each of them.
        main_cells: Their main text.

    Returns:
        Whether it predicts the label very well, and much better than the main text does.
    """
    explained = sample.variance_explained_by_text(cells)
    if explained < TEXT_R2:
        return False
    return explained - sample.variance_explained_by_text(main_cells) >= TEXT_R2_MARGIN


def find_vote_columns(sample: LabelledSample, columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Find a column of votes or probabilities for each class, of which the largest is the row's label.

    Args:
        sample: The rows to test on.
        columns: The cells of each candidate column, by its name.

    Returns:
        The names of those columns, and of any that holds their total. Empty if there are none.
    """
    from scipy.optimize import linear_sum_assignment

    tallies = {}
    for name, cells in columns.items():
        numbers = parse_numbers(cells)
        if numbers is not None and _are_counts_or_shares(np.nan_to_num(numbers)):
            tallies[name] = np.nan_to_num(numbers)
    targets = sample.targets[:, sample.targets.any(0)]
    if not 2 <= targets.shape[1] <= len(tallies):
        return []

    # Give each class the column that correlates best with it.
    matrix = np.column_stack(list(tallies.values()))
    correlations = _standardized(targets).T @ _standardized(matrix)
    _, chosen = linear_sum_assignment(correlations, maximize=True)
    votes = matrix[:, chosen]

    has_winner = (votes == votes.max(1, keepdims=True)).sum(1) == 1
    if has_winner.mean() < 0.5:
        return []
    _, kappa = _agreement(targets[has_winner].argmax(1), votes[has_winner].argmax(1))
    if kappa < KAPPA_LIMITS[0]:
        return []
    return [
        name
        for index, name in enumerate(tallies)
        if index in chosen or np.allclose(tallies[name], votes.sum(1))
    ]


def find_joint_suspects(sample: LabelledSample, columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Find numbers from which the label may have been computed, such as raters' marks or votes.

    A label that follows from a rule on unlike columns, such as a plan and an amount, is no sign of a leak.

    Args:
        sample: The rows to test on.
        columns: The cells of each column of categories or numbers, by its name.

    Returns:
        The names of the columns that take part. Empty if the columns leave the label open.
    """
    numeric = {}
    tallies = {}
    for name, cells in columns.items():
        numbers = parse_numbers(cells)
        if numbers is None:
            continue
        numeric[name] = cells
        if _are_counts_or_shares(np.nan_to_num(numbers)):
            tallies[name] = cells

    limit = JOINT_CLASS_R2 if sample.classes else JOINT_SCORE_R2
    if _linear_r_squared(sample, numeric) >= limit:
        _, important = _fit_forest(sample, numeric)
        return important
    if len(tallies) > 1:
        explained, important = _fit_forest(sample, tallies)
        if explained >= limit:
            return important
    return []


def _fit_forest(sample: LabelledSample, columns: Mapping[str, Sequence[str]]) -> tuple[float, list[str]]:
    """Return a random forest's out-of-bag R², and the names of the columns that it relies on."""
    predictions, importances = out_of_bag_predictions(list(columns.values()), sample.targets, min_leaf_rows=1)
    important = [name for name, share in zip(columns, importances, strict=True) if share >= MIN_IMPORTANCE]
    return _r_squared(sample.targets, predictions), important or list(columns)


def _grade(value: float, limits: tuple[float, float]) -> Verdict:
    suspect_limit, leak_limit = limits
    if value >= leak_limit:
        return Verdict.LEAK
    if value >= suspect_limit:
        return Verdict.SUSPECT
    return Verdict.CLEAN


def _judge_spelling(
    sample: LabelledSample, cells: Sequence[str], is_filled: np.ndarray, is_free_text: bool
) -> Verdict:
    """Judge whether a column leaks the label by spelling out its row's score or class names."""
    rows = np.flatnonzero(is_filled)
    if len(rows) < MIN_TESTED_ROWS:
        return Verdict.CLEAN
    # Pairing each cell with the label of another row shows how many would match by chance.
    other_rows = np.roll(rows, 1)
    filled_cells = [cells[row] for row in rows.tolist()]

    if sample.classes:
        named = _named_classes(filled_cells, sample.classes)
        matches = _names_own_classes(sample, named, rows)
        chance_matches = _names_own_classes(sample, named, other_rows)
    else:
        numbers = parse_numbers(filled_cells)
        if numbers is None:
            return Verdict.CLEAN
        matches = numbers == sample.targets[rows, 0]
        chance_matches = numbers == sample.targets[other_rows, 0]
    chance_misses = np.count_nonzero(~chance_matches)
    if chance_misses < 2 * MIN_MINORITY_ROWS:
        return Verdict.CLEAN

    verdict = _grade(1 - np.count_nonzero(~matches) / chance_misses, SPELLED_SHARE_LIMITS)
    # A title often names its topic, and a flag shares 0 and 1 with the label by coincidence.
    may_be_innocent = is_free_text or _has_generic_names(sample.classes)
    if verdict == Verdict.SUSPECT and may_be_innocent:
        return Verdict.CLEAN
    return verdict


def _named_classes(cells: Sequence[str], classes: Sequence[Class]) -> list[set[Class]]:
    """Find the classes that each cell names. "not spam" names that class, and not "spam" too."""
    phrases = {name: _as_phrase(str(name)) for name in classes if words(str(name))}
    named_by_cell = {}
    for cell in set(cells):
        text = _as_phrase(cell[:MAX_TEXT_CHARS])
        found = {name: phrase for name, phrase in phrases.items() if phrase in text}
        named_by_cell[cell] = {
            name
            for name, phrase in found.items()
            if not any(phrase != other and phrase in other for other in found.values())
        }
    return [named_by_cell[cell] for cell in cells]


def _as_phrase(text: str) -> str:
    return f" {' '.join(words(text))} "


def _names_own_classes(sample: LabelledSample, named: Sequence[set[Class]], rows: np.ndarray) -> np.ndarray:
    matches = []
    for classes, row in zip(named, rows, strict=True):
        matches.append(bool(classes) and classes.issubset(classes_in(sample.labels[row])))
    return np.array(matches)


def _has_generic_names(classes: Sequence[Class]) -> bool:
    """Whether the labels are numbers, or words such as yes and no."""
    class_words = {word for name in classes for word in LONG_WORD.findall(folded(str(name)))}
    return class_words <= GENERIC_CLASS_NAMES


def _judge_dependence(sample: LabelledSample, values: np.ndarray, is_numeric: bool) -> Verdict:
    """Judge how far a column and the label determine each other. Rows whose value is NaN are skipped."""
    from scipy.stats import rankdata

    is_known = np.isfinite(values)
    values = values[is_known]
    targets = sample.targets[is_known]
    if len(values) < MIN_TESTED_ROWS or not (_varies(values) and _varies(targets)):
        return Verdict.CLEAN
    is_continuous = is_numeric and _is_continuous(values)

    if sample.classes:
        _, label_values = np.unique(targets, axis=0, return_inverse=True)
        label_values = label_values.ravel()
        is_label_continuous = False
        forward = _judge_predicted_classes(targets, _leave_one_out_means(values, targets, is_continuous))
    else:
        label_values = targets[:, 0]
        is_label_continuous = _is_continuous(label_values)
        ranks = rankdata(targets, axis=0)  # so that a few huge scores do not decide the matter
        predicted_ranks = _leave_one_out_means(values, ranks, is_continuous)
        forward = _grade(_r_squared(ranks, predicted_ranks), NUMBER_R2_LIMITS)

    if is_continuous:
        predicted = _leave_one_out_means(label_values, values[:, None], is_label_continuous)
        backward = _grade(_r_squared(values[:, None], predicted), NUMBER_R2_LIMITS)
    else:
        _, codes = np.unique(values, return_inverse=True)
        one_hot = np.eye(codes.max() + 1)[codes]
        shares = _leave_one_out_means(label_values, one_hot, is_label_continuous)
        backward = _judge_predicted_categories(codes, shares)
    return max(forward, backward)


def _judge_predicted_classes(targets: np.ndarray, predictions: np.ndarray) -> Verdict:
    """Judge how well a column predicts all the classes, or any one of them."""
    verdict = _grade(_r_squared(targets, predictions), CLASS_R2_LIMITS)
    class_rows = targets.sum(0)
    is_testable = np.minimum(class_rows, len(targets) - class_rows) >= MIN_CLASS_ROWS
    for index in np.flatnonzero(is_testable):
        if _r_squared(targets[:, [index]], predictions[:, [index]]) >= CLASS_R2_LIMITS[1]:
            return max(verdict, Verdict.SUSPECT)
    return verdict


def _judge_predicted_categories(codes: np.ndarray, shares: np.ndarray) -> Verdict:
    """Judge how well the label predicts a column's categories."""
    is_predicted = _predicted_rows(shares)
    if not _varies(codes[is_predicted]):
        return Verdict.CLEAN
    agreement, kappa = _agreement(codes[is_predicted], shares[is_predicted].argmax(1))
    verdict = _grade(kappa, KAPPA_LIMITS)
    standard_error = np.sqrt(agreement * (1 - agreement) / is_predicted.sum())
    if agreement - standard_error >= HIGH_AGREEMENT and kappa >= HIGH_AGREEMENT_KAPPA:
        return max(verdict, Verdict.SUSPECT)
    return verdict


def _leave_one_out_means(values: np.ndarray, targets: np.ndarray, is_continuous: bool) -> np.ndarray:
    """Predict each row's targets as the mean of other rows with the same value, or with the nearest ones.

    A row whose category no other row has gets NaN.
    """
    from sklearn.neighbors import NearestNeighbors

    if is_continuous:
        neighbour_count = int(np.clip(len(values) // 30, 3, 15))
        search = NearestNeighbors(n_neighbors=neighbour_count).fit(values[:, None])
        return search.kneighbors_graph() @ targets / neighbour_count

    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), targets.shape[1]))
    np.add.at(sums, groups, targets)
    other_rows = np.where(sizes > 1, sizes - 1, np.nan)
    return (sums[groups] - targets) / other_rows[groups, None]


def _predicted_rows(predictions: np.ndarray) -> np.ndarray:
    """Mark the rows that have a finite prediction, or no rows if too few have one."""
    is_predicted = np.isfinite(predictions).all(1)
    if is_predicted.sum() < max(MIN_TESTED_ROWS, len(predictions) / 2):
        return np.zeros_like(is_predicted)
    return is_predicted


def _r_squared(targets: np.ndarray, predictions: np.ndarray) -> float:
    """Compute the share of the targets' variance that is explained, in the rows that have a prediction."""
    is_predicted = _predicted_rows(predictions)
    targets = targets[is_predicted]
    if not _varies(targets):
        return 0.0
    residual = ((targets - predictions[is_predicted]) ** 2).sum()
    total = ((targets - targets.mean(0)) ** 2).sum()
    return float(1 - residual / total)


def _linear_r_squared(sample: LabelledSample, columns: Mapping[str, Sequence[str]]) -> float:
    """Compute the cross-validated R² of a linear model on the numeric columns, for scores or two classes."""
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.model_selection import cross_val_predict

    parsed = [parse_numbers(cells) for cells in columns.values()]
    numeric = [numbers for numbers in parsed if numbers is not None]
    if len(numeric) < 2 or len(sample.classes) > 2:
        return 0.0
    features = _standardized(SimpleImputer(keep_empty_features=True).fit_transform(np.column_stack(numeric)))
    target = sample.targets[:, -1]
    if not sample.classes:
        predictions = cross_val_predict(LinearRegression(), features, target)
    elif min(target.sum(), len(target) - target.sum()) >= MIN_CLASS_ROWS:
        model = LogisticRegression(C=1000, solver="liblinear", random_state=0)
        predictions = cross_val_predict(model, features, target, method="predict_proba")[:, 1]
    else:
        return 0.0
    return _r_squared(target[:, None], predictions[:, None])


def _agreement(actual: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    """Compute the share of rows in which two lists of categories agree, and their Cohen's kappa."""
    from sklearn.metrics import cohen_kappa_score

    agreement = float(np.mean(actual == predicted))
    if not _varies(actual):
        return agreement, 0.0
    return agreement, float(cohen_kappa_score(actual, predicted))


def _varies(values: np.ndarray) -> bool:
    """Whether enough rows differ from the commonest value for agreement with the label not to be luck."""
    _, counts = np.unique(values, axis=0, return_counts=True)
    return bool(len(values) - counts.max(initial=0) >= MIN_MINORITY_ROWS)


def _is_continuous(numbers: np.ndarray) -> bool:
    return len(np.unique(numbers)) * MIN_ROWS_PER_VALUE > len(numbers)


def _are_counts_or_shares(numbers: np.ndarray) -> bool:
    if numbers.min() < 0 or numbers.min() == numbers.max():
        return False
    are_counts = numbers.max() <= MAX_VOTES and np.all(numbers == numbers.round())
    return bool(are_counts or numbers.max() <= 1)


def _standardized(matrix: np.ndarray) -> np.ndarray:
    from sklearn.preprocessing import StandardScaler

    return StandardScaler().fit_transform(matrix)
