"""How much does `prune` save, and how good is the winner that it leaves?

    python experiments/pruning_rules.py      a second; it trains nothing

It replays the rule on the full grids that pruning_curves.py has recorded. Use it to try another rule before
you change `sloth.training.pruning`.
"""

import json
from statistics import fmean
from typing import Any, NamedTuple

from pruning_curves import CURVES_FILE
from sweep_speed import RESULTS, print_table

from sloth.training.pruning import MILESTONES, score_to_go_on

Curve = dict[str, list[float]]  # the `overall` score and its `standard_error`, after each tenth of the steps


class Outcome(NamedTuple):
    """What pruning does to a grid: the share of its steps that are taken, and what its winner loses."""

    share_of_steps: float
    loss: float
    standard_error: float


def score_at(curve: Curve, percent: int, epochs: int) -> float:
    """Return a job's score as `prune` sees it: the best of now and of the ends of earlier epochs."""
    tenths = percent // 10
    evaluated = [tenth for tenth in range(1, tenths) if tenth * epochs % 10 == 0]
    return max(curve["overall"][tenth - 1] for tenth in [*evaluated, tenths])


def replay(grid: dict[str, Any]) -> Outcome:
    epochs = grid["epochs"]
    curves = list(grid["jobs"].values())
    going = curves
    percents_trained = []
    for milestone in MILESTONES:
        scores = [score_at(curve, milestone, epochs) for curve in going]
        kept = []
        for curve, score in zip(going, scores, strict=True):
            noise = curve["standard_error"][milestone // 10 - 1]
            if score >= score_to_go_on(scores, noise, milestone):
                kept.append(curve)
            else:
                percents_trained.append(milestone)
        going = kept
    percents_trained += [100] * len(going)

    def final_score(curve: Curve) -> float:
        return score_at(curve, 100, epochs)

    winner = max(curves, key=final_score)
    loss = final_score(winner) - max(map(final_score, going))
    return Outcome(fmean(percents_trained) / 100, loss, winner["standard_error"][-1])


def main() -> None:
    rows = []
    for name, grid in json.loads(CURVES_FILE.read_text()).items():
        outcome = replay(grid)
        rows.append(
            {
                "grid": f"`{name}`",
                "share of the steps": f"{outcome.share_of_steps:.0%}",
                "points that the winner loses": f"{100 * outcome.loss:.1f}",
                "standard error": f"{100 * outcome.standard_error:.1f}",
            }
        )
    print_table(rows)
    (RESULTS / "pruning-rules.json").write_text(json.dumps({"rows": rows}, indent=2) + "\n")


if __name__ == "__main__":
    main()
