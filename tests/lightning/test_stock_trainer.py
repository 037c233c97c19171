"""The modules under Trainers that sloth did not make."""

import copy
import pickle
import warnings

import pytest
import torch
from helpers import checkpoint, identical, rows, stock_trainer
from own_parts import Recorder
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.tuner import Tuner
from pytorch_lightning.utilities.warnings import PossibleUserWarning

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError
from sloth.lightning import CrossEncoderModule, SbertModule, SlothDataModule, build
from sloth.lightning.preparation import prepare_fit
from sloth.losses import Term


def fit(keys, **arguments):
    module, data = build(**keys)
    trainer = stock_trainer(**arguments)
    trainer.fit(module, datamodule=data)
    return module, data, trainer


def test_each_epoch_has_every_row_once_in_a_new_order_and_with_new_dropout(small):
    fit(small, max_epochs=7, callbacks=[seen := Recorder()])  # more than the config's four
    epochs = [seen.batches[start : start + 6] for start in range(0, 42, 6)]
    orders = [tuple((batch.dataset, row) for batch in each for row in batch.examples) for each in epochs]
    assert len(set(orders)) == 7 and {len(order) for order in orders} == {len(set(orders[0]))} == {48}
    assert len({frozenset(order) for order in orders}) == 1
    assert len({batch.seed for batch in seen.batches}) == 42


@pytest.mark.parametrize("keys", [{}, {"model": "sbert", "reg": "smart", "aux": "mnrl"}])
def test_a_stock_trainer_and_sloth_train_end_with_the_same_weights(small, tmp_path, keys):
    module, *_ = fit(small | keys, max_epochs=2)
    sloth.fit(**small, **keys, trainer={"max_epochs": 2}, wandb={"mode": "disabled"}, output_dir=tmp_path)
    assert identical(module.state_dict(), checkpoint(tmp_path)["state_dict"])


@pytest.mark.parametrize("limit", [{"max_steps": 20}, {"max_epochs": 10, "accumulate_grad_batches": 2}])
def test_the_schedule_fits_the_trainers_length(small, tmp_path, limit):
    logger = CSVLogger(tmp_path, "", "")
    one_task = {"train": SAMPLE_DIR / "sentiment-train.csv", "dataset.limit": 32}
    fit(small | one_task | {"optim.lr": 0.0018}, logger=logger, log_every_n_steps=1, **limit)
    rates = [float(row["lr"]) for row in rows(tmp_path / "metrics.csv") if row["lr"]]
    assert rates == pytest.approx([0.0009, 0.0018, *(step / 1e4 for step in range(18, 0, -1))])


def test_lightnings_callbacks_and_loggers_work_and_have_nothing_to_warn_of(small, tmp_path):
    best = ModelCheckpoint(tmp_path / "best", monitor="dev/overall", mode="max")
    callbacks = [best, EarlyStopping("dev/overall", mode="max", patience=2), LearningRateMonitor()]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("ignore", PossibleUserWarning)
        _, data, trainer = fit(
            small | {"optim.lr": 1e-30}, max_epochs=9, callbacks=callbacks, logger=CSVLogger(tmp_path / "log")
        )
    assert trainer.current_epoch == 3
    (log,) = tmp_path.glob("log/**/metrics.csv")
    assert len([row for row in rows(log) if row["dev/similarity/pearson"] and row["loss/total"]]) == 3
    loaded = CrossEncoderModule.load_from_checkpoint(best.best_model_path)
    scores = trainer.validate(loaded, datamodule=data, verbose=False)[0]
    assert scores["dev/overall"] == pytest.approx(best.best_model_score.item())
    with pytest.raises(SlothError, match="holds model=cross"):
        SbertModule.load_from_checkpoint(best.best_model_path)


@pytest.mark.parametrize("step", [3, 6, 8])
def test_a_fit_resumes_exactly_from_any_step(small, tmp_path, step):
    keys = small | {"reg": "smart"}
    every = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    whole, *_ = fit(keys, max_epochs=2, callbacks=[every])
    module, data = build(**keys)
    stock_trainer(max_epochs=2).fit(module, datamodule=data, ckpt_path=tmp_path / f"step={step}.ckpt")
    assert identical(module.state_dict(), whole.state_dict())


def test_test_scores_a_labelled_test_file_as_the_saved_model_does(tiny_bert, tmp_path):
    files = {"train": SAMPLE_DIR / "sentiment-train.csv", "test": SAMPLE_DIR / "sentiment-dev.csv"}
    data = SlothDataModule(**files, batch_size=16)
    module, trainer = SbertModule(data.tasks, backbone=tiny_bert), stock_trainer(max_steps=5)
    trainer.fit(module, datamodule=data)
    module.save(tmp_path)
    (scores,) = trainer.test(module, datamodule=data, verbose=False)
    expected = sloth.load(tmp_path).evaluate(files["test"])
    assert scores["test/file/f1"] == pytest.approx(expected["f1"])


class OwnSteps(SbertModule):
    def training_step(self, batch, batch_idx):
        return self.losses(batch)["total"]

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.losses(batch)["total"], batch_size=len(batch.rows))


def test_a_subclass_with_steps_of_its_own_learns_the_same(small):
    plain, data, _ = fit(small | {"model": "sbert", "reg": "smart"}, max_epochs=1)
    module, trainer = OwnSteps(**plain.hparams), stock_trainer(max_epochs=1)
    trainer.fit(module, datamodule=data)
    assert identical(module.state_dict(), plain.state_dict())
    assert trainer.callback_metrics["val_loss/dataloader_idx_0"] > 0


def test_overfit_batches_repeats_the_same_rows(small):
    fit(small, max_epochs=3, overfit_batches=1, callbacks=[seen := Recorder()])
    assert len(seen.batches) == 3 and len({(each.dataset, *each.examples) for each in seen.batches}) == 1


def test_the_tuner_sets_the_rate_of_the_next_fit(small, tmp_path):
    module, data = build(**small, optim={"schedule": "constant"})
    trainer = stock_trainer(max_epochs=5, default_root_dir=tmp_path)
    found = Tuner(trainer).lr_find(
        module, datamodule=data, num_training=25, early_stop_threshold=None, max_lr=0.1
    )
    trainer.fit(module, datamodule=data)
    assert trainer.callback_metrics["lr"] == pytest.approx(found.suggestion()) != small["optim.lr"]
    assert module.hparams["optim"]["head_lr"] == pytest.approx(10 * found.suggestion())


def test_a_trainer_that_is_given_more_epochs_ends_its_schedule(small):
    module, data, trainer = fit(small | {"optim.warmup": 0}, max_epochs=1)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(module, datamodule=data)
    assert trainer.callback_metrics["lr"] == pytest.approx(small["optim.lr"] / 12)


def first_gradient_norm(keys, **arguments):
    *_, trainer = fit(keys | {"task_weight": 1000}, max_steps=1, limit_val_batches=0, **arguments)
    moments = [each["exp_avg"].flatten() for each in trainer.optimizers[0].state.values()]
    return 10 * torch.cat(moments).norm().item()


def half_precision(**scale):
    """What a GPU without bf16 uses, on the CPU."""
    return [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", **scale))]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_the_trainers_clipping_replaces_the_modules(small, precision):
    def setup():
        is_fp16 = precision == "16-mixed"
        return {"plugins": half_precision(init_scale=0.25)} if is_fp16 else {"precision": precision}

    assert first_gradient_norm(small, **setup()) == pytest.approx(1, rel=1e-3)
    assert first_gradient_norm(small, gradient_clip_val=0.25, **setup()) == pytest.approx(0.25, rel=1e-3)
    assert first_gradient_norm(small, gradient_clip_val=0, **setup()) > 10


class Overflows(Term):
    def __init__(self, times):
        super().__init__()
        self.times = times

    def forward(self, step):
        self.times -= 1
        return step.outputs.sum() * (torch.inf if self.times >= 0 else 0)


def overflowing(times):
    return {"reg.over": {"_target_": Overflows, "weight": 1, "times": times}}


def test_the_scaler_saves_a_run_from_an_overflow_but_not_from_a_streak(small):
    module, _, trainer = fit(small | overflowing(1), max_epochs=1, plugins=half_precision(init_scale=16))
    assert trainer.precision_plugin.scaler.get_scale() == 8
    assert trainer.callback_metrics["loss/total"].isfinite()
    assert all(weights.isfinite().all() for weights in module.parameters())
    with pytest.raises(SlothError, match="diverged"):
        fit(small | overflowing(99), max_epochs=1, plugins=half_precision(init_scale=16))
    with pytest.raises(SlothError, match="diverged"):
        fit(small | overflowing(1), max_epochs=1)


def test_the_teacher_labels_once_on_the_trainers_device(small, train, capsys, monkeypatch, tmp_path):
    keys = small | {"aux": "distill", "aux.distill": {"teacher": train(), "mined_pairs": 4}}
    monkeypatch.setenv("SLOTH_CACHE_DIR", str(tmp_path))
    fits = []
    for expected in (5, 0):  # three tasks, and the pairs mined for two
        module, data = build(**keys)
        trainer = stock_trainer(max_steps=3)
        with monkeypatch.context() as patch:
            patch.setattr("torch.cuda.is_available", lambda: True)
            prepare_fit(trainer, module, data)  # a teacher that went to the GPU would fail here
        trainer.fit(module, datamodule=data)
        assert capsys.readouterr().err.count("The teacher is labelling") == expected
        fits.append(module.state_dict())
    assert identical(*fits)


def test_a_module_and_its_data_can_be_copied_for_spawned_processes(small):
    module, data = build(**small, reg="smart")
    for twin, twins_data in (pickle.loads(pickle.dumps((module, data))), copy.deepcopy((module, data))):
        assert identical(twin.state_dict(), module.state_dict()) and twins_data.collator is twin.collator


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda bert: SbertModule({"classes": ["a", "b"]}, backbone=bert, optm={}), "Did you mean optim"),
        (lambda bert: SbertModule({"clases": ["a", "b"]}, backbone=bert), "Did you mean classes"),
        (lambda bert: SbertModule("sts", backbone=bert), r"tasks is data\.tasks"),
        (lambda bert: SbertModule({"classes": 2}, backbone=bert), "a list of its labels"),
        (lambda bert: SbertModule({}, backbone=bert, head=torch.nn.Linear(2, 2)), "takes plain values"),
        (lambda bert: SbertModule({"low": 1}, backbone=bert)(["text"]), r"module\.collate\(rows\)"),
        (lambda bert: SlothDataModule(num_workers=2), "has no argument num_workers"),
        (lambda bert: SlothDataModule("stss"), "Did you mean sts"),
        (lambda bert: next(iter(SlothDataModule().train_dataloader())), r"data\.connect"),
        (lambda bert: fit({"backbone": bert}, max_epochs=-1), "needs an end"),
        (lambda bert: fit({"backbone": bert}, max_epochs=1, precision="bf16-true"), "mixed precision"),
    ],
)
def test_a_mistake_is_named(tiny_bert, make, said):
    with pytest.raises(SlothError, match=said):
        make(tiny_bert)
