"""How numbers, names and users' text are written for people."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sloth.data.labels.agreement import describe_agreement as describe_agreement  # for the templates
from sloth.data.scores import AT_HALF, Scores, is_error, main_metric

NOTHING = "–"  # stands in for a value that is missing
METRIC_NAMES = {
    "pearson": "Pearson",
    "spearman": "Spearman",
    "matthews": "Matthews' correlation",
    "f1": "F1",
    "mse": "MSE",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "average_precision": "average precision",
    "auroc": "AUROC",
    "ndcg@10": "nDCG@10",
    "mrr": "MRR",
    "mrr@10": "MRR@10",
    "map": "MAP",
}
# The parts that a model can be blended from, by their keys in metrics.json.
PART_NAMES = {
    "majority": "a constant answer",
    "ngrams": "word and character n-grams",
    "frozen": "frozen embeddings",
    "trees": "boosted trees on the other columns",
    "similarities": "boosted trees on the records' similarities",
    "earlier": "baselines from before the update",
    "encoder": "the fine-tuned encoder",
    "kept": "the earlier model",
    "extended": "the earlier model, extended to the new classes",
}
TOLERANCE = 1e-9  # scores closer than this are equal


def points(score: float | None, sign: str = "") -> str:
    """Write a score from 0 to 1 as papers do, from 0 to 100 with two decimals.

    Args:
        score: The score, or None for a dash.
        sign: "+" to write the sign of a positive number too.
    """
    if score is None:
        return NOTHING
    return f"{100 * score:{sign}z.2f}"


def three_decimals(score: float | None) -> str:
    """Write a score on its own scale with three decimals, or "undefined" if it is None."""
    if score is None:
        return "undefined"
    return f"{score:.3f}"


def format_main_score(scores: Scores, value: float | None = None) -> str:
    """Write a task's main score: an error on its own scale, and any other metric from 0 to 100.

    Args:
        scores: The task's scores.
        value: Another value of the same metric, such as a baseline's, to write instead.
    """
    metric = main_metric(scores)
    if value is None:
        value = scores.get(metric)
    if value is not None and is_error(scores, metric):
        return f"{value:.4g}"
    return points(value)


def seconds(duration: float | None) -> str:
    """Write a duration, or another cost, with one decimal below 100 and none above. None gives a dash."""
    if duration is None:
        return NOTHING
    if duration >= 100:
        return f"{duration:,.0f}"
    return f"{duration:.1f}"


def metric_name(metric: str) -> str:
    """Return a metric's name as it is written in prose, such as "macro F1" for `macro_f1`."""
    if metric.endswith(AT_HALF):
        return f"{metric_name(metric.removesuffix(AT_HALF))} at 0.5"
    return METRIC_NAMES.get(metric, metric)


def no_better_than_a_constant(scores: Scores) -> str | None:
    """Write a warning if a model does not clearly beat always giving the same answer.

    Args:
        scores: A task's scores, with their intervals.

    Returns:
        The warning, or None if the model is clearly better or the task has no constant score.
    """
    constant = scores.get("constant_score")
    if constant is None:
        return None
    metric = main_metric(scores)
    score = scores.get(metric) or 0.0
    low, _ = scores.get("intervals", {}).get(metric, (score, score))
    if score <= constant + TOLERANCE:
        relation = "no better than"
    elif low <= constant + TOLERANCE:
        relation = "within noise of"
    else:
        return None
    return (
        f"Its {metric_name(metric)} of {score:.3f} is {relation} always giving the same answer, "
        f"which can score {constant:.3f}. It may need more training or more rows; or check the labels."
    )


def describe_blend(shares: Mapping[str, float]) -> str:
    """Write a sentence that says how a saved model mixes its encoder and its baselines.

    Args:
        shares: Each part's weight in the blend, by its key in `PART_NAMES`.
    """
    first_part = PART_NAMES[next(iter(shares))]
    if "kept" in shares or "extended" in shares:
        return f"It is {first_part}."
    if len(shares) == 1:
        return f"It answers by {first_part} alone."
    parts = [f"{PART_NAMES[name]} ({share:.0%})" for name, share in shares.items()]
    return f"It blends {join_with_and(parts)}, which did best on the held-out rows."


def scores_of_parts(metrics: Mapping[str, Any], task: str) -> list[tuple[str, float | None]]:
    """List the main dev score of each baseline, of the encoder alone, and last of the saved model.

    Args:
        metrics: A run's metrics.json.
        task: The name of a task.

    Returns:
        Each part's name in prose with its score, or nothing if the run fitted no baselines.
    """
    if task not in metrics.get("blend", ()):
        return []
    by_part = {name: by_task[task] for name, by_task in metrics["baselines"].items() if task in by_task}
    by_part["encoder"] = metrics["blend"][task]["encoder"]
    dev = metrics["dev"][task]
    metric = main_metric(dev)
    parts = [(PART_NAMES[name], scores[metric]) for name, scores in by_part.items()]
    return [*parts, ("the saved model", dev[metric])]


def describe_gain_from_training(scores: Scores, untouched: Scores) -> str:
    """Write a sentence that compares a task's main score with the model's before it was trained.

    Args:
        scores: The trained model's dev scores.
        untouched: The dev scores before training.
    """
    metric = main_metric(scores)
    before = untouched.get(metric) or 0.0
    after = scores.get(metric) or 0.0
    sentence = f"{metric_name(metric)} went from {before:.3f} untouched to {after:.3f}"
    gain = scores.get("gain")
    if not gain:
        return f"{sentence}."
    low, high = gain["interval"]
    verdict = "within" if low <= 0 <= high else "beyond"
    change = f"{gain['mean']:+z.3f} ({low:+z.3f} to {high:+z.3f})"
    return f"{sentence}: {change}, {verdict} the noise of these queries."


def join_with_and(items: Sequence[str]) -> str:
    """Join one or more items as prose does: "a, b and c"."""
    *others, last = items
    if not others:
        return last
    return f"{', '.join(others)} and {last}"


def numbered(names: Sequence[str]) -> list[str]:
    """Make names unique by numbering the repeats: "a", "a (2)", "a (3)"."""
    counts = Counter[str]()
    unique_names = []
    for name in names:
        counts[name] += 1
        if counts[name] > 1:
            name = f"{name} ({counts[name]})"
        unique_names.append(name)
    return unique_names


def without_folders(message: str) -> str:
    """Cut each absolute path in a message to its last part, so that the message can be shared."""
    return re.sub(r"(?<![\w/:.~…])(?:/[^\s/'\"]+)+(?=/[^\s/])", "…", message)


def one_line(text: str) -> str:
    """Replace line breaks, and the control characters that a terminal would obey, with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def clip(text: str, length: int) -> str:
    """Put a text on one line, and cut it with an ellipsis if it has more than `length` characters."""
    text = one_line(text)
    if len(text) <= length:
        return text
    return text[: length - 1] + "…"
