"""How well annotators agree with each other, which is the yardstick for a model of their labels."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from sloth.data.scores import Scores
from sloth.data.soft_label import SoftLabel
from sloth.runtime.labels import Label

Votes = Mapping[Any, float]  # how many annotators chose each class for one row


def krippendorff_alpha(rows: Sequence[Votes]) -> float | None:
    """Compute Krippendorff's alpha for unordered classes: 1 for full agreement, and 0 for that of chance.

    Args:
        rows: The votes of rows that have at least two each.

    Returns:
        Alpha, or None if all votes are for one class.
    """
    class_totals: dict[Hashable, float] = defaultdict(float)
    observed = 0.0
    for votes in rows:
        observed += _disagreement(votes)
        for label, count in votes.items():
            class_totals[label] += count
    expected = _disagreement(class_totals)
    if not expected:
        return None
    return 1 - observed / expected


def _disagreement(votes: Votes) -> float:
    """Sum, over the votes, the share of the other votes that differ from it."""
    total = sum(votes.values())
    return sum(count * (total - count) for count in votes.values()) / (total - 1)


def annotator_agreement(
    soft_labels: Sequence[SoftLabel], answers: Sequence[Label] | None = None
) -> Scores | None:
    """Measure the annotators' agreement, on the rows that have at least two votes.

    Each vote is left out in turn and compared with the majority of the row's other votes. Where those tie,
    matching one of the tied classes counts as a fraction.

    Args:
        soft_labels: Each row's label, with its votes.
        answers: A model's answer for each row, to compare with the same majorities.

    Returns:
        The number of `rows` and `votes`, Krippendorff's `alpha`, and how often one `annotator` and the
        `model` agree with the others' majority. None if no row has two votes.
    """
    rows = [row for row, label in enumerate(soft_labels) if sum(label.votes.values()) >= 2]
    if not rows:
        return None

    annotator_matches = 0.0
    model_matches = 0.0
    for row in rows:
        votes = soft_labels[row].votes
        for label, count in votes.items():
            others = {**votes, label: count - 1}
            share = count / sum(votes.values())
            annotator_matches += share * _match_with_majority(label, others)
            if answers is not None:
                model_matches += share * _match_with_majority(answers[row], others)

    all_votes = [soft_labels[row].votes for row in rows]
    agreement: Scores = {
        "rows": len(rows),
        "votes": round(sum(sum(votes.values()) for votes in all_votes)),
        "alpha": krippendorff_alpha(all_votes),
        "annotator": annotator_matches / len(rows),
    }
    if answers is not None:
        agreement["model"] = model_matches / len(rows)
    return agreement


def _match_with_majority(label: Label, votes: Votes) -> float:
    most = max(votes.values())
    leaders = [name for name, count in votes.items() if count == most]
    return leaders.count(label) / len(leaders)


def describe_agreement(agreement: Scores) -> str:
    """Put the result of `annotator_agreement` into a sentence."""
    text = (
        f"On {agreement['rows']:,} rows with {agreement['votes']:,} votes, an annotator agrees with the "
        f"majority of the others {agreement['annotator']:.1%} of the time"
    )
    if "model" in agreement:
        text += f", and the model {agreement['model']:.1%}"
    if agreement["alpha"] is None:
        return f"{text}."
    return f"{text}. Krippendorff's alpha is {agreement['alpha']:z.2f}."
