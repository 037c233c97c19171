"""What every module must pass, whatever its model, task, head and loss terms. Each takes a `Case`."""

import copy
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from helpers import batch_of, identical, stock_trainer
from pytorch_lightning.callbacks import ModelCheckpoint

import sloth
from sloth.lightning import build


@dataclass
class Case:
    """A module after a fit under a stock Trainer, with a way to build it again."""

    keys: dict
    folder: Path

    def __post_init__(self):
        self.module, self.data = self.build()
        self.trainer = stock_trainer(max_epochs=4)
        self.trainer.fit(self.module, datamodule=self.data)
        self.logged = dict(self.trainer.callback_metrics)
        self.module.eval()

    def build(self):
        return build(**self.keys)

    def dev_batches(self):
        return [batch for loader in self.data.predict_dataloader() for batch in loader]


@torch.no_grad()
def check_the_loss_falls(case):
    untrained, data = case.build()
    for batch in (batch_of(untrained.encoder, data.datasets, each.name, range(16)) for each in data.datasets):
        before, after = (module.eval().losses(batch)[batch.task] for module in (untrained, case.module))
        assert after < before, batch.task


def check_it_logs_every_loss_and_score(case):
    logged, settings = case.logged, case.module.settings
    names = ["total", *case.module.encoder.tasks, *settings.reg, *settings.aux]
    assert {name for name in logged if name.startswith("loss/")} == {f"loss/{name}" for name in names}
    assert {"dev/overall", "lr", "tokens_per_second"} < logged.keys()
    assert ("train/overall" in logged) != (case.data.datasets[0].task.kind == "ranking")
    assert all(value.isfinite() for value in logged.values())


def check_each_term_changes_the_gradients_of_its_tasks(case):
    module = copy.deepcopy(case.module).train()

    def gradient(batch):
        module.zero_grad()
        module.losses(batch)["total"].backward()
        return torch.cat([each.grad.flatten() for each in module.parameters() if each.grad is not None])

    for name, task in module.encoder.tasks.items():
        batch = batch_of(module.encoder, case.data.datasets, name)
        whole = gradient(batch)
        assert whole.isfinite().all() and whole.any() and torch.equal(whole, gradient(batch))
        for term in module.terms.values():
            weight, term.weight = term.weight, 0.0
            assert torch.equal(whole, gradient(batch)) != term.applies_to(task)
            term.weight = weight


@torch.no_grad()
def check_a_row_does_not_depend_on_its_batch(case):
    module = case.module
    for batch in case.dev_batches():
        if batch.task != "mlm":  # whose masks are drawn for the whole batch
            alone = torch.cat([module(module.encoder.pack(batch.task, [row])) for row in batch.rows])
            torch.testing.assert_close(alone, module(batch), atol=1e-5, rtol=1e-4)


def check_the_saved_model_predicts_what_the_module_does(case):
    case.module.save(case.folder / "model")
    if "mlm" in case.module.encoder.tasks:  # which predicts nothing, and is there to be continued
        continued, _ = build(**case.keys, init_from=case.folder / "model")
        assert identical(continued.encoder.state_dict(), case.module.encoder.state_dict())
        return
    model, datasets = sloth.load(case.folder / "model"), case.data.datasets
    for dataset, loader in zip(datasets, case.data.predict_dataloader(), strict=True):
        ours = [label for batch in case.trainer.predict(case.module, loader) for label in batch]
        texts = [row if len(row) > 1 else row[0] for row in dataset.dev.texts]
        expected = ours if dataset.task.classes else pytest.approx(ours, abs=1e-4)
        assert model.predict(texts, dataset.task.name) == expected


def check_a_checkpoint_gives_the_same_scores(case):
    case.trainer.save_checkpoint(case.folder / "whole.ckpt", weights_only=False)
    loaded = type(case.module).load_from_checkpoint(case.folder / "whole.ckpt", weights_only=True)
    scores = [
        stock_trainer().validate(module, datamodule=case.data, verbose=False)[0]
        for module in (loaded, case.module)
    ]
    assert scores[0] == scores[1] and "dev/overall" in scores[0]


def check_a_resumed_fit_ends_bit_for_bit_the_same(case):
    module, data = case.build()
    trainer = stock_trainer(
        max_epochs=4, callbacks=[ModelCheckpoint(case.folder / "fit", "half", every_n_epochs=3)]
    )
    trainer.fit(module, datamodule=data)
    assert identical(module.state_dict(), case.module.state_dict())
    half = case.folder / "fit" / "half.ckpt"
    assert torch.load(half)["global_step"] < trainer.global_step
    module, data = case.build()
    stock_trainer(max_epochs=4).fit(module, datamodule=data, ckpt_path=half)
    assert identical(module.state_dict(), case.module.state_dict())


CHECKS = {
    name.removeprefix("check_"): check for name, check in globals().items() if name.startswith("check_")
}
