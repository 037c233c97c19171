"""How numbers, config values and users' text are written for people."""

import re
from collections.abc import Mapping
from typing import Any

from sloth.data.scores import Scores, is_error, main_metric

NOTHING = "–"
METRIC_NAMES = {
    "pearson": "Pearson",
    "spearman": "Spearman",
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


PART_NAMES = {
    "majority": "a constant answer",
    "ngrams": "word and character n-grams",
    "frozen": "frozen embeddings",
    "trees": "boosted trees on the other columns",
    "earlier": "baselines from before the update",
    "encoder": "the fine-tuned encoder",
    "kept": "the earlier model",
    "extended": "the earlier model, extended to the new classes",
}


def points(score: float | None, sign: str = "") -> str:
    """A score from 0 to 1 as the papers give it, from 0 to 100."""
    return NOTHING if score is None else f"{100 * score:{sign}z.2f}"


def main_figure(scores: Scores, value: float | None = None) -> str:
    """The main score, or another `value` of that metric. An error keeps its own scale."""
    metric = main_metric(scores)
    value = scores.get(metric) if value is None else value
    return f"{value:.4g}" if value is not None and is_error(scores, metric) else points(value)


def seconds(duration: float | None) -> str:
    return NOTHING if duration is None else f"{duration:,.{0 if duration >= 100 else 1}f}"


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric)


def no_better_than_a_constant(scores: Scores) -> str | None:
    metric, constant = main_metric(scores), scores.get("constant_score")
    score = scores.get(metric) or 0.0
    low, _ = scores.get("intervals", {}).get(metric, (score, score))
    if constant is None or min(low, score) > constant + 1e-9:
        return None
    how = "no better than" if score <= constant + 1e-9 else "within noise of"
    return (
        f"Its {metric_name(metric)} of {score:.3f} is {how} always giving the same answer, "
        f"which can score {constant:.3f}. It may need more training or more rows; or check the labels."
    )


def describe_blend(shares: Mapping[str, float]) -> str:
    if "kept" in shares or "extended" in shares:
        return f"It is {PART_NAMES[next(iter(shares))]}."
    if len(shares) == 1:
        return f"It answers by {PART_NAMES[next(iter(shares))]} alone."
    *others, last = (f"{PART_NAMES[name]} ({share:.0%})" for name, share in shares.items())
    return f"It blends {', '.join(others)} and {last}, which did best on the held-out rows."


def beside_baselines(metrics: Mapping[str, Any], task: str) -> list[tuple[str, float | None]]:
    """From a run's metrics.json, the main score of each baseline, of the encoder, and of the saved model."""
    if task not in metrics.get("blend", ()):
        return []
    found = {name: own[task] for name, own in metrics["baselines"].items() if task in own}
    found["encoder"], dev = metrics["blend"][task]["encoder"], metrics["dev"][task]
    named = {PART_NAMES[name]: scores for name, scores in found.items()} | {"the saved model": dev}
    return [(name, scores[main_metric(dev)]) for name, scores in named.items()]


def against_untouched(scores: Scores, untouched: Scores) -> str:
    metric = main_metric(scores)
    before, after = (each.get(metric) or 0.0 for each in (untouched, scores))
    sentence = f"{metric_name(metric)} went from {before:.3f} untouched to {after:.3f}"
    if not (gain := scores.get("gain")):
        return f"{sentence}."
    low, high = gain["interval"]
    verdict = "beyond" if low > 0 or high < 0 else "within"
    change = f"{gain['mean']:+z.3f} ({low:+z.3f} to {high:+z.3f})"
    return f"{sentence}: {change}, {verdict} the noise of these queries."


def without_folders(message: str) -> str:
    """The message with each absolute path cut to its last part."""
    return re.sub(r"(?<![\w/:.~…])(?:/[^\s/'\"]+)+(?=/[^\s/])", "…", message)


def one_line(text: str) -> str:
    """Without line breaks, or the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def clip(text: str, length: int) -> str:
    text = one_line(text)
    return text if len(text) <= length else text[: length - 1] + "…"
