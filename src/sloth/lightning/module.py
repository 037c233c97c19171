"""The training step that both models share, for every task and loss term."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import BaseFinetuning, EarlyStopping
from torch import Tensor, nn

from sloth.config.settings import trusting_code
from sloth.data.batch import Batch
from sloth.data.examples import Dataset
from sloth.data.labels.kinds import with_metric
from sloth.data.splits.trained_on import TrainedOn
from sloth.errors import SlothError, as_argument, options_spelled
from sloth.lightning import assembly, internals
from sloth.lightning.arguments import Plain, module_settings, task_specs
from sloth.lightning.base import BaseModule
from sloth.lightning.callbacks import StepSeeder, TrainedRowsRecorder, TrainingMonitor
from sloth.lightning.collating import Collator, batches_in
from sloth.lightning.manual_optimization import ManualOptimization
from sloth.lightning.modes import eval_mode
from sloth.lightning.optim import Plateau, make_optimizer, make_scheduler, scaled_to, total_steps
from sloth.lightning.own_parts import add_losses, add_metrics
from sloth.lightning.preparation import DataConnector
from sloth.lightning.unfreezing import UnfreezingGuard
from sloth.losses.ranking import RankingLoss
from sloth.losses.term import Step, Term
from sloth.models.encoders import Encoder
from sloth.models.randomness import seeded
from sloth.models.store.lineage import inherited_rows
from sloth.models.store.starting import build_encoder

# In a state dict: the ids of the word embeddings that `backbone.rows_in_use` trains.
ROWS_IN_USE = re.compile(r"encoder\.backbone\..*\.ids")
# These run before a user's callbacks, which may copy or freeze the module, or read its step count.
FIRST_CALLBACKS = (ManualOptimization, DataConnector)
REQUIRED_CALLBACKS = (TrainingMonitor, TrainedRowsRecorder, StepSeeder, UnfreezingGuard)


class SlothModule(BaseModule):
    """The LightningModule that trains an encoder, and the base of `CrossEncoderModule` and `SbertModule`.

    Those two add only their `forward_pass`.

    A training step minimises the task's loss plus each weighted loss term, such as SMART's two.

    Attributes:
        encoder: The network: a backbone, and a head for each task.
        terms: The loss terms of `reg` and `aux`, by name.
        collator: Turns rows into batches for this module.
        settings: The constructor's arguments, checked and with every default filled in.
        scores: The last evaluation's metrics, by split and then by task.
    """

    model_name: ClassVar[str]  # its preset in conf/model/

    def __init__(
        self,
        tasks: Plain | Sequence[Plain],
        *,
        backbone: str | os.PathLike[str] | Plain | None = None,
        head: str | Plain | None = None,
        reg: str | Sequence[str] | Plain | None = None,
        aux: str | Sequence[str] | Plain | None = None,
        optim: Plain | None = None,
        gradient_clip_val: float = 1.0,
        gradient_clip_algorithm: Literal["norm", "value"] = "norm",
        trust_code: bool = False,
        rename: Mapping[str, str] | None = None,
        blueprint: Plain | None = None,
        _is_stored: bool = False,
        _inherited: TrainedOn | None = None,
        **keys: Any,
    ) -> None:
        """Build the network and the loss terms. What is left out has its default from conf/.

        Args:
            tasks: A DataModule's `tasks`, or a dict for each task, such as `{"classes": ["bad", "good"]}`.
            backbone: A preset such as "bert-base", a Hugging Face id, a folder, or a dict of `backbone` keys.
            head: "linear", "mlp", or a dict of `head` keys.
            reg: The regularisers: a preset such as "smart", a list of presets, or a dict of terms.
            aux: The auxiliary losses, such as "mnrl", in the same forms as `reg`.
            optim: A dict of `optim` keys, such as `{"lr": 3e-5}`.
            gradient_clip_val: The limit for gradients, or 0 for none. A Trainer's own value replaces it.
            gradient_clip_algorithm: Whether the limit is on the gradients' "norm" or on each "value".
            trust_code: Whether to import the classes that `init_from` or a teacher names.
            rename: For classes of `init_from` that have another name in `tasks`, the old and new names.
            blueprint: The architecture and tokenizer that a checkpoint stores. `load_from_checkpoint`
                passes it, so that the backbone's files are not needed.
            _is_stored: Internal. Whether a checkpoint gave these arguments, whose classes then need trust.
            _inherited: Internal. The rows that earlier models trained on, if a plan has read them already.
            **keys: Any other key of a run that concerns the model or its losses: `pairs`, `ranking`,
                `task_weight`, `label_smoothing`, `max_length`, `long_texts`, `train_windows`, `compile`,
                `seed`, `init_from`, `metric`, `metrics`, `loss`, `pooling`, `optimizer` or `scheduler`.

        Raises:
            SlothError: If an argument is unknown or invalid, or if two of them do not go together.
        """
        super().__init__()
        keys = {"backbone": backbone, "head": head, "reg": reg, "aux": aux, "optim": optim} | keys
        specs = task_specs(tasks)
        settings = module_settings(type(self).__name__, self.model_name, keys)
        if settings.metric not in settings.metrics:
            specs = with_metric(specs, settings.metric)

        with trusting_code(trust_code):
            assembly.check_classes(settings, is_stored=_is_stored)
            with seeded(settings.seed):
                self._terms = assembly.make_terms(settings)
            with seeded(settings.seed):
                self.encoder = build_encoder(settings, specs, blueprint, rename)
                self.criteria = add_losses(self.encoder.tasks, settings)
            add_metrics(self.encoder.tasks, settings)
        assembly.check_tasks(settings, self.encoder, self._terms)

        self.settings = settings
        self.terms = nn.ModuleDict(self._terms)
        self.collator = Collator(self.encoder, settings)
        if not blueprint:  # a checkpoint brings its own record
            # A copy, because a fit adds to it and the folds of a cross-validation share one plan.
            self.trained_on.hashes.update((_inherited or inherited_rows(settings)).hashes)
        self.new_heads = [name for name in self.encoder.tasks if name not in self.encoder.kept]

        self._trusts_code = trust_code
        self._ranking_loss = RankingLoss(settings.ranking.scale, [])
        self._are_terms_set_up = False
        self._pending_term_state: dict[str, Any] = {}

        # Every key is saved, so that a checkpoint means the same after a default has changed.
        self.save_hyperparameters(
            {
                "tasks": [asdict(task.spec) for task in self.encoder.tasks.values()],
                **settings.model_dump(exclude={"model"}),
                "gradient_clip_val": gradient_clip_val,
                "gradient_clip_algorithm": gradient_clip_algorithm,
            }
        )

    # The training step

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Compute and log the losses of a batch.

        Args:
            batch: A batch of one task, or a list or dict of them from several loaders or joint sampling.
            batch_idx: Its position in the epoch.

        Returns:
            The loss to minimise.
        """
        return torch.stack([self.training_loss(task_batch) for task_batch in batches_in(batch)]).sum()

    def training_loss(self, batch: Batch) -> Tensor:
        """Compute and log the losses of one task's batch.

        Args:
            batch: Rows of one task.

        Returns:
            Their total, multiplied by the weights of the batch and its data set.
        """
        losses = self.losses(batch)
        self.log_losses(losses)
        return batch.weight * batch.loss_weight * losses["total"]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Run the forward pass, and compute the task's loss and each loss term.

        The batch decides the dropout masks, so a second call on it draws the same ones.

        Args:
            batch: Rows of one task. They need no labels if `task_weight` is 0 and the terms read none.

        Returns:
            The weighted sum under "total", and each unweighted loss under its task's or term's name.
            In evaluation mode the terms are left out.

        Raises:
            SlothError: If the rows have no labels, or if there are terms that no fit has set up yet.
        """
        terms = self._active_terms()
        self.collator.check_batch(batch)
        if batch.labels or self.settings.task_weight or not terms:
            batch = self.collator.with_targets(batch)
        batch = batch._replace(seed=self.seed_of(batch))

        with seeded(batch.seed, self.device):
            step = self._clean_pass(batch)
            losses = {}
            if batch.targets is None:
                total = 0 * step.outputs.sum()  # DDP expects a gradient for the head too
            else:
                losses[batch.task] = step.loss()
                total = self.settings.task_weight * losses[batch.task]
            for name, term in terms.items():
                if term.applies_to(step.task):
                    losses[name] = term(step)  # may run the model again, as SMART does on perturbed inputs
                    total = total + term.weight * losses[name]
        return {"total": total, **losses}

    def log_losses(self, losses: Mapping[str, Tensor]) -> None:
        """Log losses as `loss/NAME`, averaged over the steps between two logging steps.

        `self.log` would record only the logging step's own batch, and so only one task of several.

        Args:
            losses: Scalars by name, as `losses` returns them.
        """
        self.meter.add_losses(losses)

    def _clean_pass(self, batch: Batch) -> Step:
        """Run the model on the unperturbed batch, and keep what the loss terms need of that pass."""
        embeddings = None
        if not batch.chunks and self.encoder.frozen_cache is None:
            embeddings = self.encoder.embed(batch)  # [tokens, hidden]
        if self.runs_own_forward:
            # A user's subclass overrides `forward` to compute the outputs, so training must go through it.
            outputs = self._outputs(batch, embeddings)
            vectors = outputs.new_empty(0)
            if self._terms:  # `forward` does not return the vectors, so they cost a pass of their own
                vectors = self.forward_pass(batch, embeddings).vectors
        else:
            vectors, outputs = self.forward_pass(batch, embeddings)
        return Step(
            self.encoder,
            batch,
            embeddings,
            vectors,
            outputs,
            ranking_loss=self._ranking_loss,
            forward=self._outputs,
            forward_with=self._outputs_with,
        )

    def _outputs(self, batch: Batch, embeddings: Tensor | None) -> Tensor:
        """Compute a batch's outputs by a subclass's own `forward` if it gives them, or by `forward_pass`."""
        if self.runs_own_forward:
            return self(batch._replace(embeddings=embeddings))
        return self.forward_pass(batch, embeddings).outputs

    def _outputs_with(self, encoder: Encoder, batch: Batch) -> Tensor:
        """Compute a batch's outputs in evaluation mode, with another encoder in place of the module's."""
        student = self.encoder
        self.encoder = encoder
        try:
            with eval_mode(self):
                return self._outputs(batch, None)
        finally:
            self.encoder = student

    def _active_terms(self) -> Mapping[str, Term]:
        if not self.training:
            return {}
        if self._terms and not self._are_terms_set_up:
            raise SlothError(
                "A fit sets the loss terms up. Before one, module.eval() gives the task's loss alone."
            )
        return self._terms

    def seed_of(self, batch: Batch) -> int:
        """Return the seed of a step's dropout and noise. It makes a resumed fit repeat the original."""
        trainer = internals.running_trainer(self)
        if batch.dataset or trainer is None:
            return batch.seed
        # A user's own loader may yield the same batch in every epoch, so its position in the fit decides.
        position = [self.settings.seed, trainer.fit_loop.total_batch_idx + 1, self.global_rank]
        return int(np.random.default_rng(position).integers(2**62))

    # Before a fit

    def configure_callbacks(self) -> list[pl.Callback]:
        """Return the callbacks that the module needs under any Trainer. An override must keep them."""
        for first_kind in FIRST_CALLBACKS:
            if not internals.has_callback(self.trainer, first_kind):
                internals.add_first(self.trainer, first_kind())
        callbacks: list[pl.Callback] = [
            kind() for kind in REQUIRED_CALLBACKS if not internals.has_callback(self.trainer, kind)
        ]
        optim = self.settings.optim
        if optim.halve_after or optim.stop_after:
            # Lightning would drop the Trainer's own EarlyStopping in favour of our subclass of it.
            stoppers = self.trainer.early_stopping_callbacks
            callbacks += [stopper for stopper in stoppers if type(stopper) is EarlyStopping]
            callbacks.append(Plateau(optim))
        return callbacks

    def setup(self, stage: str) -> None:
        """Refuse a Trainer that lacks the module's callbacks, since it would train without being set up."""
        if not all(internals.has_callback(self.trainer, kind) for kind in REQUIRED_CALLBACKS):
            raise SlothError(
                f"{type(self).__name__}.configure_callbacks drops sloth's own callbacks. "
                "Return [*super().configure_callbacks(), ...] from it."
            )

    def setup_losses(self, trainer: pl.Trainer, datasets: list[Dataset]) -> list[Dataset]:
        """Set the loss terms up for a fit, on its device and in its precision.

        Args:
            trainer: The Trainer that is about to fit.
            datasets: The data to train on. It is empty if the rows come from a user's own DataLoader.

        Returns:
            The data to train on, which a term may have changed. A teacher labels extra rows, for example.
        """
        with (
            seeded(self.settings.seed, trainer.strategy.root_device),
            trainer.precision_plugin.forward_context(),
            trusting_code(self._trusts_code),
        ):
            for term in self._terms.values():
                datasets = term.setup(self.encoder, datasets)
        assembly.check_all_are_taught(self.settings, self.encoder, self._terms)
        if self._pending_term_state:
            super().load_state_dict(self._pending_term_state, strict=False)
        self._pending_term_state = {}
        self._are_terms_set_up = True

        gather: Any = None
        if trainer.world_size > 1:  # the documents of other processes are negatives too
            gather = partial(self.all_gather, sync_grads=True)
        self._ranking_loss = RankingLoss(self.settings.ranking.scale, datasets, gather)
        return datasets

    # Optimisation

    @property
    def lr(self) -> float:
        """The backbone's peak learning rate. Setting it, as Lightning's Tuner does, scales the others too."""
        return self.settings.optim.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        optim = scaled_to(self.settings.optim, lr)
        self.hparams["optim"] = optim.model_dump()
        self.settings = self.settings.model_copy(update={"optim": optim})

    def configure_optimizers(self) -> Any:
        """Return AdamW with warm-up and decay, or the optimiser and scheduler that the settings name."""
        optimizer = make_optimizer(self._parameters_to_optimize(), self.encoder, self.settings)
        scheduler = make_scheduler(optimizer, self.settings, self.trainer)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def _parameters_to_optimize(self) -> list[nn.Parameter]:
        """List the trainable weights, with those that a callback has frozen and may unfreeze later."""
        for guard in internals.callbacks_of(self.trainer, UnfreezingGuard):
            guard.freeze_again()
        may_unfreeze = self.trainable_names
        if internals.has_callback(self.trainer, BaseFinetuning):  # it adds them to the optimiser by itself
            may_unfreeze = set()
        return [
            parameter
            for name, parameter in self.named_parameters()
            if parameter.requires_grad or name.removeprefix("encoder.") in may_unfreeze
        ]

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """Note what the optimiser's hooks must know of the batch, since Lightning does not pass it on."""
        first = batches_in(batch)[0]
        self._current_task = first.task
        self._current_seed = self.seed_of(first)
        self._current_loss_weight = max(task_batch.loss_weight for task_batch in batches_in(batch))

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        """Update the weights at the current task's learning rate, then tell the loss terms."""
        optim = self.settings.optim
        task_factor = optim.task_lr.get(self._current_task, optim.lr) / optim.lr
        scheduled_rates = [group["lr"] for group in optimizer.param_groups]

        def closure() -> Any:
            loss = optimizer_closure()  # training_step and the backward pass, which see the scheduled rates
            for group, lr in zip(optimizer.param_groups, scheduled_rates, strict=True):
                group["lr"] = lr * task_factor
            return loss

        optimizer.step(closure=closure)
        for group, lr in zip(optimizer.param_groups, scheduled_rates, strict=True):
            group["lr"] = lr
        # Here, because Lightning's later hooks run after a checkpoint may have been written.
        self.update_terms(steps_done=self.global_step + 1)

    def on_validation_model_zero_grad(self) -> None:
        """Free the gradients before an evaluation, unless a manual update may still need them."""
        if self.automatic_optimization:
            super().on_validation_model_zero_grad()

    def update_terms(self, steps_done: int) -> None:
        """Tell the loss terms that the weights have been updated. This is when SMART's teacher moves.

        Args:
            steps_done: The number of optimiser updates so far, including the one just made.
        """
        progress = steps_done / total_steps(self.trainer)
        with seeded(self._current_seed + 1, self.device):
            for term in self._terms.values():
                term.after_update(self.encoder, progress)

    def configure_gradient_clipping(
        self,
        optimizer: Any,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Log the gradient's norm, and clip it. Lightning's clipping refuses a fused optimiser in fp16."""
        limit = gradient_clip_val
        if limit is None:
            limit = self.hparams["gradient_clip_val"] or 0.0
        limit *= self._current_loss_weight  # or clipping would undo the data set's weight

        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if scaler and optimizer.defaults.get("fused"):
            scaler.unscale_(optimizer)
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        parameters = [parameter for parameter in parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        self.meter.add_gradient_norm(norm.to(self.device))

        if not (limit and parameters):
            return
        if (gradient_clip_algorithm or self.hparams["gradient_clip_algorithm"]) == "norm":
            nn.utils.clip_grads_with_norm_(parameters, limit, norm)
        else:
            nn.utils.clip_grad_value_(parameters, limit)

    # On a CPU, allocating a gradient for the whole table of word embeddings costs up to a tenth of MiniLM's
    # step. So the table keeps one gradient, to which each batch adds its few rows as a sparse update.

    def on_train_start(self) -> None:
        """Make the word embeddings' gradient sparse on a CPU, unless a ranking's batches touch many rows."""
        has_ranking = any(task.has_queries for task in self.encoder.tasks.values())
        is_cpu = self.device.type == "cpu"
        # A module that optimises manually zeroes its gradients without the hook below.
        self.encoder.backbone.words.sparse = is_cpu and self.automatic_optimization and not has_ranking

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        """Drop all gradients, except that the word embeddings' is zeroed in place."""
        words = self.encoder.backbone.words
        kept_gradient = words.weight.grad
        optimizer.zero_grad()
        if not (words.sparse and words.weight.requires_grad):
            return
        if kept_gradient is None:
            words.weight.grad = torch.zeros_like(words.weight)
        else:
            words.weight.grad = kept_gradient.zero_()

    def on_train_end(self) -> None:
        """Make the word embeddings' gradient dense again, and free what only training needs."""
        self.encoder.backbone.words.sparse = False
        self.encoder.backbone.forget_recordings()

    # Loading

    @classmethod
    def load_from_checkpoint(cls, *arguments: Any, trust_code: bool = False, **keys: Any) -> Self:
        """Load a module from a Lightning checkpoint, without running code that the file names.

        Args:
            *arguments: The checkpoint's path, and Lightning's other positional arguments.
            trust_code: Whether to import classes from outside sloth that the checkpoint names.
            **keys: Lightning's keyword arguments, and constructor arguments that replace the stored ones.

        Returns:
            The module, with the checkpoint's weights and calibration.

        Raises:
            SlothError: If the checkpoint holds the other model, or names a class that is not trusted.
        """
        keys.setdefault("weights_only", not trust_code)
        with options_spelled(as_argument):
            return super().load_from_checkpoint(*arguments, trust_code=trust_code, _is_stored=True, **keys)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Load weights as torch does. State that a term creates in `setup` is held back until the next fit.

        Args:
            state_dict: The weights, which may include such state as SMART's teacher.
            strict: Whether missing and unexpected keys are errors.
            assign: Whether to use the given tensors themselves, instead of copying their values.

        Returns:
            torch's lists of missing and unexpected keys.
        """
        self.new_heads = []
        for name in filter(ROWS_IN_USE.fullmatch, state_dict):
            self.encoder.backbone.train_only_rows(state_dict[name])
        if not self._are_terms_set_up:
            pending = {name for name in state_dict if name.startswith("terms.")} - self.state_dict().keys()
            self._pending_term_state = {name: state_dict[name] for name in pending}
            state_dict = {name: value for name, value in state_dict.items() if name not in pending}
        return super().load_state_dict(state_dict, strict, assign)
