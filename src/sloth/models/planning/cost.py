"""Estimating how long a run will take on this machine, and fitting its epochs to a time budget."""

from dataclasses import dataclass, replace
from math import ceil

from sloth.config.settings import Settings
from sloth.data.splits.folds import FOLDS
from sloth.models.backbones.architecture import STATIC, Architecture
from sloth.models.planning.draft import Draft

TRAINING_FACTOR = 3  # a training step multiplies three times as much as a forward pass
FORWARD_SPEEDUP = 1.3  # without dropout and gradients, more of the time goes to the products
OPTIMIZER_TOKENS = 90  # updating a weight costs as much as training it on this many tokens
SECONDS_TO_START = 10.0
SECONDS_TO_END = 6.0  # for calibrating and the report
SECONDS_PER_STEP = 0.004  # for Lightning, and for packing the batch
SECONDS_PER_FOLD = 2.0
SECONDS_PER_STORED_WEIGHT = 3e-8  # for loading the model, or for saving it with its checkpoint
FOLD_TRAIN_SHARE = 0.8  # of the rows
MAX_EPOCHS_FACTOR = 2  # times the usual number of epochs. More would only overfit
STATIC_TABLE_WEIGHTS = 3e5  # stands for a step's fixed cost, spread over its tokens


@dataclass(frozen=True)
class Cost:
    """An estimate of a run's work, from which its duration follows.

    Attributes:
        tokens: The number of tokens in the training rows.
        dev_tokens: The number of tokens that an evaluation reads.
        weights: The number of weights that each token is multiplied by.
        speed: The operations a second that a training step achieves on this machine.
        trained_share: The tokens that an epoch trains on, as a share of `tokens`.
        tuned_share: The share of the backbone's layers that learn.
        cached_share: The share of the tokens for which the other layers' output is cached.
        table_weights: The number of weights in the word embeddings.
        tunes_table: Whether the optimiser updates all of those.
        steps: The number of updates in an epoch.
        evaluations: The number of evaluations in an epoch.
        scored_tokens: The number of tokens that the saved model reads, to be scored.
        readings: How often the training rows are read outside training, to start a head or for a baseline.
        baseline_seconds: The time that fitting the n-grams and the trees once takes.
    """

    tokens: float
    dev_tokens: float
    weights: float
    speed: float
    trained_share: float = 1.0
    tuned_share: float = 1.0
    cached_share: float = 0.0
    table_weights: float = 0.0
    tunes_table: bool = False
    steps: float = 0.0
    evaluations: float = 1.0
    scored_tokens: float = 0.0
    readings: float = 1.0
    baseline_seconds: float = 0.0

    @property
    def reading(self) -> float:
        """The seconds that one forward pass over the training rows takes, from the cache if there is one."""
        return self._forward(self.tokens, 1 - self._cached_layers)

    @property
    def finishing(self) -> float:
        """The seconds from the last training step to the end of the run."""
        last_evaluation = self._forward(self.dev_tokens, 1 - self._cached_layers)
        scoring = 2 * self.weights * self.scored_tokens / self.speed  # in fp32, and with no cache
        return last_evaluation + self._loading + scoring + SECONDS_TO_END

    def work(self, folds: int) -> float:
        """Estimate the work of one epoch as tokens times weights, including one epoch of each fold."""
        return self.tokens * self.trained_share * self.weights * (1 + FOLD_TRAIN_SHARE * folds)

    def seconds(self, epochs: float, folds: int = 0) -> float:
        """Estimate the duration of the whole run, with its evaluations, baselines and scoring."""
        if epochs < 1 and self.cached_share:  # such a short fit fills no cache
            return replace(self, cached_share=0).seconds(epochs, folds)

        filling = self._forward(self.tokens + self.dev_tokens, self._cached_layers)
        baselines = self.readings * self.reading + (1 + folds) * self.baseline_seconds
        starting = SECONDS_TO_START + self._loading + filling + baselines

        training = epochs * self._epoch * (1 + FOLD_TRAIN_SHARE * folds)
        earlier_evaluations = max(ceil(epochs * self.evaluations) - 1, 0)
        evaluating = earlier_evaluations * self._forward(self.dev_tokens, 1 - self._cached_layers)
        # Each fold loads the backbone, starts its head from its own rows, and predicts the others.
        fold_setup = folds * (SECONDS_PER_FOLD + self._loading + self.reading)
        return starting + training + evaluating + fold_setup + self.finishing

    @property
    def _epoch(self) -> float:
        """The seconds of one epoch's training steps."""
        tokens = self.tokens * self.trained_share
        tuned_weights = self.weights * self.tuned_share
        updated_weights = tuned_weights
        if self.tunes_table:
            updated_weights += self.table_weights

        work = tuned_weights * tokens + updated_weights * OPTIMIZER_TOKENS * self.steps
        frozen_layers = self._forward(tokens, 1 - self.tuned_share - self._cached_layers)
        return 2 * TRAINING_FACTOR * work / self.speed + frozen_layers + SECONDS_PER_STEP * self.steps

    @property
    def _cached_layers(self) -> float:
        """The share of a forward pass that the cache saves."""
        return self.cached_share * (1 - self.tuned_share)

    @property
    def _loading(self) -> float:
        return SECONDS_PER_STORED_WEIGHT * (self.weights + self.table_weights)

    def _forward(self, tokens: float, layer_share: float) -> float:
        """Estimate the seconds that some tokens take through a share of the layers, without gradients."""
        return 2 * self.weights * layer_share * tokens / (self.speed * FORWARD_SPEEDUP)


def multiplied_weights(architecture: Architecture) -> float:
    """Count the weights that a backbone multiplies each token by, which leaves out its embeddings."""
    if architecture.model_type == STATIC:
        return STATIC_TABLE_WEIGHTS
    return 12 * architecture.num_hidden_layers * architecture.hidden_size**2


def in_words(seconds: float) -> str:
    """Write a rough duration in seconds, minutes or hours, whichever suits it."""
    if seconds < 90:
        return f"{10 * ceil(seconds / 10)} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def fit_to_budget(asked: Settings, draft: Draft, cost: Cost, folds: int, may_add_epochs: bool = True) -> None:
    """Set the folds and the epochs of a run so that it takes about as long as its `budget`.

    Spare time goes first to running every fold, which chooses a blend better, and then to more epochs.
    This is only a plan: a fit that runs late shortens its schedule.

    Args:
        asked: The settings as the user gave them.
        draft: The config, with the epochs that the run would have without a budget.
        cost: The run's work.
        folds: The folds that it would train without a budget.
        may_add_epochs: False if the draft's epochs are already the most that help.
    """
    budget = asked.budget_seconds
    if not budget or not cost.tokens:
        return
    if draft.earlier:  # a resumed run keeps its choices, whatever this machine's speed is now
        for key in {"dataset.folds", "trainer.max_epochs"} & draft.earlier.keys():
            draft[key] = draft.earlier[key]
        return
    if asked.trainer.max_epochs or asked.trainer.max_steps:
        return

    usual_epochs = draft["trainer.max_epochs"]
    reason = f"for a budget of {asked.budget}"
    may_add_folds = folds > 0 and asked.dataset.is_users and asked.dataset.folds is None
    if may_add_folds and cost.seconds(usual_epochs, FOLDS) <= budget:
        folds = FOLDS
        draft.set("dataset.folds", folds, reason)

    most_epochs = MAX_EPOCHS_FACTOR * usual_epochs if may_add_epochs else usual_epochs
    candidates = range(1, most_epochs + 1)
    epochs = max((count for count in candidates if cost.seconds(count, folds) <= budget), default=0)
    if epochs < usual_epochs:
        epochs += 1  # the clock ends the last one at the right step
    draft.set("trainer.max_epochs", epochs, reason)
