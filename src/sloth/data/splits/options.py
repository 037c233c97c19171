"""The choices that every way of splitting shares."""

from dataclasses import dataclass

from sloth.config.legacy.plans import BALANCED_DRAWS, LINKED_ROWS

DEV_FRACTION = 0.1


@dataclass(frozen=True)
class SplitOptions:
    """The options for holding rows out of the training data as a dev set.

    Attributes:
        dev_fraction: The share of the rows that dev should get.
        seed: The seed of the draw.
        requires_groups: Whether the user named the group column. A column that was only found gives way to a
            time column where the two cannot both be followed.
        plan_version: The version of the plan that the run began with.
    """

    dev_fraction: float = DEV_FRACTION
    seed: int = 0
    requires_groups: bool = False
    plan_version: int = LINKED_ROWS

    @property
    def balances_draws(self) -> bool:
        """Whether a dev set is drawn again if its labels are distributed unlike those of the data."""
        return self.plan_version >= BALANCED_DRAWS

    @property
    def links_rows(self) -> bool:
        """Whether near-duplicates and groups stay in one split. In early releases, only copies did."""
        return self.plan_version >= LINKED_ROWS
