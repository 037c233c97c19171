"""The LightningModules. One step serves every model, task and loss term."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping
from torch import Tensor, nn

from sloth.config.settings import trusting_code
from sloth.data.batch import Batch
from sloth.data.datasets.trained_on import TrainedOn
from sloth.data.labels.kinds import with_metric
from sloth.errors import SlothError, SlothWarning, as_argument, options_spelled
from sloth.lightning import assembly, internals, scoring
from sloth.lightning.arguments import Plain, module_settings, task_specs
from sloth.lightning.base import BaseModule
from sloth.lightning.batches import Feed
from sloth.lightning.collating import batches_in, with_targets
from sloth.lightning.data import SlothDataModule
from sloth.lightning.meter import Meter
from sloth.lightning.optim import Plateau, make_optimizer, make_scheduler, scaled_to, total_steps
from sloth.lightning.own_parts import add_losses, add_metrics
from sloth.losses.ranking import RankingLoss
from sloth.losses.term import Step
from sloth.models.randomness import seeded
from sloth.models.store.lineage import inherited_rows
from sloth.models.store.starting import build_encoder

ROWS_IN_USE = re.compile(r"encoder\.backbone\..*\.ids")


class SlothModule(BaseModule):
    """`tasks` is `data.tasks`, or a dict for each task. The rest are `sloth.fit`'s keys of the same names.

    Gradients are clipped as given here, unless the Trainer has a `gradient_clip_val` of its own.
    """

    model_name: ClassVar[str]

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
        _is_stored: bool = False,  # whether a checkpoint gave these arguments
        _inherited: TrainedOn | None = None,  # where a plan has read those rows already
        rename: Mapping[str, str] | None = None,  # classes of `init_from`, and their names in `tasks`
        blueprint: Plain | None = None,  # from a checkpoint, in place of the backbone's files
        **keys: Any,
    ) -> None:
        super().__init__()
        keys = {"backbone": backbone, "head": head, "reg": reg, "aux": aux, "optim": optim} | keys
        specs, given = task_specs(tasks), {key: value for key, value in keys.items() if value is not None}
        self.settings = settings = module_settings(self.model_name, given)
        specs = specs if settings.metric in settings.metrics else with_metric(specs, settings.metric)
        self._trusts_code = trust_code
        with trusting_code(trust_code):
            for key, component in settings.components.items():
                if _is_stored:
                    component.check_is_trusted("The checkpoint")
                else:  # the caller named it. Once it is imported, init_from may name it too
                    component.resolve(key)
            with seeded(settings.seed):
                self._terms = assembly.make_terms(settings)
            with seeded(settings.seed):
                self.encoder = build_encoder(settings, specs, blueprint, rename)
                self.criteria = add_losses(self.encoder.tasks, settings)
            add_metrics(self.encoder.tasks, settings)
        self.terms = nn.ModuleDict(self._terms)
        assembly.check_tasks(settings, self.encoder, self._terms)
        # Complete, so that a checkpoint means the same after a default has moved.
        self.save_hyperparameters(
            {
                "tasks": [asdict(task.spec) for task in self.encoder.tasks.values()],
                **settings.model_dump(exclude={"model"}),
                "gradient_clip_val": gradient_clip_val,
                "gradient_clip_algorithm": gradient_clip_algorithm,
            }
        )
        self.meter = Meter()
        inherited = TrainedOn() if blueprint else _inherited or inherited_rows(settings)
        self.trained_on = TrainedOn(set(inherited.hashes))  # a fit adds to it, and folds share one plan
        self._ranking_loss = RankingLoss(settings.ranking.scale, [])
        self._new_heads = [name for name in self.encoder.tasks if name not in self.encoder.kept]
        self._is_prepared = False
        self._waiting_state: dict[str, Any] | None = {}  # of the terms, until they are set up

    @classmethod
    def load_from_checkpoint(cls, *arguments: Any, trust_code: bool = False, **keys: Any) -> Self:
        """Lightning's. A class outside sloth that the checkpoint names is imported only with `trust_code`."""
        keys.setdefault("weights_only", not trust_code)
        with options_spelled(as_argument):
            return super().load_from_checkpoint(*arguments, trust_code=trust_code, _is_stored=True, **keys)

    @property
    def lr(self) -> float:
        """The backbone's peak rate in the next fit. Setting it, as Lightning's Tuner does, moves all."""
        return self.settings.optim.lr

    @lr.setter
    def lr(self, rate: float) -> None:
        self.hparams["optim"] = (optim := scaled_to(self.settings.optim, rate)).model_dump()
        self.settings = self.settings.model_copy(update={"optim": optim})

    # Setting up

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        if trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
            raise SlothError(
                f"sloth keeps its weights in fp32: use a mixed precision, not {trainer.precision}."
            )
        given = getattr(internals.given_train_loader(trainer), "data", None) if stage == "fit" else None
        sources = (trainer.datamodule, given)  # type: ignore[attr-defined]
        data = next((source for source in sources if isinstance(source, SlothDataModule)), None)
        if data:
            data.attach(self)
        if stage == "fit" and not self._is_prepared:
            self.prepare_fit(trainer, data)
        self._is_prepared = False

    def prepare_fit(self, trainer: pl.Trainer, data: SlothDataModule | None) -> None:
        """Set the loss terms up, on the fit's device and in its precision. They may change the data."""
        device = trainer.strategy.root_device
        trainer.strategy.accelerator.setup_device(device)  # type: ignore[union-attr]
        self.to(device).train()
        datasets = data.to_train_on() if data else []
        if data:
            assembly.balance_classes(self.encoder, datasets, data.settings)
        if self.settings.backbone.rows_in_use and datasets:
            self.encoder.backbone.train_only_rows(assembly.tokens_in(self.encoder, datasets))
        while self._new_heads:
            assembly.start_head(self.encoder, self._new_heads.pop(), datasets)
        with (
            seeded(self.settings.seed, device),
            trainer.precision_plugin.forward_context(),
            trusting_code(self._trusts_code),
        ):
            for term in self._terms.values():
                datasets = term.setup(self.encoder, datasets)
        assembly.check_all_are_taught(self.settings, self.encoder, self._terms)
        if any(each.unlabelled for each in datasets):
            warnings.warn(
                "This fit does not use the unlabelled rows. Add aux=distill or objective=mlm.",
                SlothWarning,
                1,
            )
        self.trained_on.hashes |= TrainedOn.of(datasets).hashes
        gather: Any = partial(self.all_gather, sync_grads=True) if trainer.world_size > 1 else None
        self._ranking_loss = RankingLoss(self.settings.ranking.scale, datasets, gather)
        if self._waiting_state:
            super().load_state_dict(self._waiting_state, strict=False)
        self._waiting_state, self._is_prepared, self.meter = None, True, Meter()
        self._has_users_loader = not data
        # A step leaves the other tasks' heads out, and a ranking the scale of a cosine that may be learnt.
        if len(self.encoder.tasks) > 1 or self.encoder.frozen:
            internals.allow_unused_parameters(trainer)
        if data:
            self.meter.start()  # tokenising is part of batching
            data.feed = Feed(data, datasets, trainer.world_size, trainer.accumulate_grad_batches)
            self.meter.stop()

    def configure_optimizers(self) -> Any:
        optimizer = make_optimizer(self.parameters(), self.encoder, self.settings)
        return {
            "optimizer": optimizer,
            "lr_scheduler": make_scheduler(optimizer, self.settings, self.trainer),
        }

    def configure_callbacks(self) -> list[pl.Callback]:
        optim = self.settings.optim
        if not (optim.halve_after or optim.stop_after):
            return []
        # Lightning drops the Trainer's callbacks of a kind that the module returns.
        kept = [each for each in self.trainer.early_stopping_callbacks if type(each) is EarlyStopping]
        return [*kept, Plateau(optim)]

    # Training

    def on_train_start(self) -> None:
        # On a CPU, a new gradient for the embedding table costs up to a tenth of MiniLM's step.
        # So the table keeps its gradient, and a batch adds its rows to that. A ranking's are too many.
        ranks = any(task.has_queries for task in self.encoder.tasks.values())
        self.encoder.backbone.words.sparse = self.device.type == "cpu" and not ranks

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        first = batches_in(batch)[0]
        self._last_batch = first.task, self._seed_of(first)
        self._loss_weight = first.loss_weight
        self.meter.start()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        totals = []
        for each in batches_in(batch):
            losses = self.losses(each)
            self.meter.add(losses, len(each.tokens.ids), self._rate(self._last_batch[0]))
            totals.append(each.weight * each.loss_weight * losses["total"])
            if not each.dataset:
                self.trained_on.add(each.texts, self.encoder.tasks[each.task].spec)
        internals.forget_step_logs(self.trainer, self._logged)
        if internals.logs_this_step(self.trainer):
            self.meter.settle(self.trainer, self.global_step + 1)
            self._log(self.meter.read())
            self.meter.start()
        return sum(totals[1:], totals[0])

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted `total`, and by name the task's loss and, in training mode, each term's."""
        batch = with_targets(self.encoder, batch)._replace(seed=self._seed_of(batch))
        terms = self._terms if self.training else {}
        if terms and self._waiting_state is not None:
            raise SlothError(
                "A fit sets the loss terms up. Before one, module.eval() gives the task's loss alone."
            )
        with seeded(batch.seed, self.device):
            step = Step.run(self.encoder, batch)
            step.ranking_loss = self._ranking_loss
            losses = {batch.task: step.loss()}
            total = self.settings.task_weight * losses[batch.task]
            for name, term in terms.items():
                if term.applies_to(step.task):
                    losses[name] = term(step)
                    total = total + term.weight * losses[name]
        return {"total": total, **losses}

    def _seed_of(self, batch: Batch) -> int:
        """A user's own loader may yield the same batch in every epoch, so its place decides."""
        if batch.dataset or not (trainer := internals.running_trainer(self)):
            return batch.seed
        place = [self.settings.seed, trainer.fit_loop.total_batch_idx + 1, self.global_rank]
        return int(np.random.default_rng(place).integers(2**62))

    def _rate(self, task: str) -> float:
        """Of the backbone's top layer, in the update under way."""
        optim, group = self.settings.optim, self.trainer.optimizers[0].param_groups[0]
        return group["lr"] / group.get("peak_lr", optim.lr) * optim.task_lr.get(task, optim.lr)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        words = self.encoder.backbone.words
        table, kept = words.weight, words.weight.grad
        optimizer.zero_grad()
        if words.sparse and table.requires_grad:
            table.grad = torch.zeros_like(table) if kept is None else kept.zero_()

    def configure_gradient_clipping(
        self,
        optimizer: Any,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Lightning's own clipping refuses a fused optimiser under mixed precision."""
        limit = self.hparams["gradient_clip_val"] if gradient_clip_val is None else gradient_clip_val
        if not limit:
            return
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        if scaler and optimizer.defaults.get("fused"):
            scaler.unscale_(optimizer)
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        # The limit grows with the loss's weight, or clipping would undo that.
        by_norm = (gradient_clip_algorithm or self.hparams["gradient_clip_algorithm"]) == "norm"
        (nn.utils.clip_grad_norm_ if by_norm else nn.utils.clip_grad_value_)(
            parameters, limit * self._loss_weight
        )

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        optim, scheduled = self.settings.optim, [(group, group["lr"]) for group in optimizer.param_groups]

        def step_at_the_tasks_rate() -> Any:
            loss = optimizer_closure()  # runs training_step, before which the task is not known
            for group, rate in scheduled:
                group["lr"] = rate * (optim.task_lr.get(self._last_batch[0], optim.lr) / optim.lr)
            return loss

        optimizer.step(closure=step_at_the_tasks_rate)
        for group, rate in scheduled:
            group["lr"] = rate
        # Here, because the later hooks run after a checkpoint may have been written.
        with seeded(self._last_batch[1] + 1, self.device):
            for term in self._terms.values():
                term.after_update(self.encoder, (self.global_step + 1) / total_steps(self.trainer))

    def on_train_epoch_end(self) -> None:
        if self._has_users_loader:  # each process has met only its share
            self.trained_on.hashes.update(
                scoring.from_all_processes([*self.trained_on.hashes], self.trainer.world_size)
            )
        if not any(self.trainer.num_val_batches):  # or else an evaluation logs what is left
            self.meter.settle(self.trainer, self.global_step)
            self._log(self.meter.read())

    def on_train_end(self) -> None:
        self.encoder.backbone.words.sparse = False

    def on_validation_start(self) -> None:
        super().on_validation_start()
        self.meter.settle(self.trainer, self.global_step)

    def on_validation_epoch_end(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self._log(self.meter.read())
        super().on_validation_epoch_end()

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        self.meter.settle(self.trainer, self.global_step)
        checkpoint["meter"] = self.meter.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.meter.load_state_dict(checkpoint.get("meter", {}))

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Some of a term's state, such as SMART's teacher, has no place until a fit sets the term up."""
        self._new_heads = []
        for name in filter(ROWS_IN_USE.fullmatch, state_dict):
            self.encoder.backbone.train_only_rows(state_dict[name])
        if self._waiting_state is not None:
            early = {name for name in state_dict if name.startswith("terms.")} - self.state_dict().keys()
            self._waiting_state = {name: state_dict[name] for name in early}
            state_dict = {name: value for name, value in state_dict.items() if name not in early}
        return super().load_state_dict(state_dict, strict, assign)


class CrossEncoderModule(SlothModule):
    """Reads a pair as one sequence."""

    model_name = "cross"


class SbertModule(SlothModule):
    """Siamese: reads each text alone."""

    model_name = "sbert"


MODULES: dict[str, type[SlothModule]] = {"cross": CrossEncoderModule, "sbert": SbertModule}
