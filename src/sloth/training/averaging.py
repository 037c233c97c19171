"""Making Lightning's `StochasticWeightAveraging` end in a saved model, and resume exactly."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import StochasticWeightAveraging

from sloth.console import log
from sloth.errors import SlothError
from sloth.lightning import internals
from sloth.training.callbacks import BestModel


class FinalWeights(pl.Callback):
    """A callback that saves the final weights, in runs where dev scores do not pick the best step.

    That is so without a dev set, and with `StochasticWeightAveraging`, whose average exists only at the end.
    It must come after the user's callbacks, since they put their averages into the module in the same hook.

    Args:
        best_model: The callback that writes the run's model.
    """

    def __init__(self, best_model: BestModel) -> None:
        self.best_model = best_model

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Restore the state of stochastic weight averaging in a resumed run."""
        for swa in internals.callbacks_of(trainer, StochasticWeightAveraging):
            internals.resume_averaging(swa, trainer, module)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Score and save the average, or save the last weights if nothing has been scored."""
        is_averaged = False
        for swa in internals.callbacks_of(trainer, StochasticWeightAveraging):
            is_averaged = internals.load_average(swa, module)
            if not is_averaged:
                log.info("The fit ended before StochasticWeightAveraging had any trained weights to average.")

        if is_averaged and self.best_model.scores:
            log.info("Scoring the averaged weights, which are the ones that model/ holds.")
            self.best_model.keeps_latest = True
            internals.evaluate_now(trainer)
        elif not self.best_model.scores:
            self.best_model.save(trainer, module)
        elif self.best_model.step == 0:
            log.info(
                "No evaluation beat the starting point on dev, so model/ holds that. Try a lower optim.lr."
            )


def check_has_epochs_to_average(trainer: pl.Trainer) -> None:
    """Raise `SlothError` if `StochasticWeightAveraging` would see only the untrained weights."""
    if internals.callbacks_of(trainer, StochasticWeightAveraging) and trainer.max_epochs == 1:
        raise SlothError(
            "StochasticWeightAveraging averages the weights at the start of each epoch, so after one epoch "
            "it would give the untrained model. Raise trainer.max_epochs, or use EMAWeightAveraging."
        )
