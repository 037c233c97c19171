"""Training methods of a user's own: each must take effect, resume exactly, or be refused by name."""

import csv
import inspect
import os
from pathlib import Path
from random import Random

import pytest
import pytorch_lightning as pl
import torch
from helpers import TRAIN, best_weights, checkpoint, identical, metrics, rows, stock_trainer
from helpers import run as run_process
from pytorch_lightning.callbacks import BaseFinetuning, EMAWeightAveraging, StochasticWeightAveraging
from torch.utils.data import DataLoader

import sloth
from sloth.config.composing import compose_settings
from sloth.config.settings.trainer import UNSUPPORTED_ARGUMENTS, TrainerSettings
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError
from sloth.lightning import CrossEncoderModule, SlothDataModule, build
from sloth.losses.bregman import Bregman
from sloth.models.planning.draft import Draft

EXAMPLES = Path(__file__).parents[2] / "examples"
THREE_EPOCHS = ["trainer.max_steps=-1", "trainer.max_epochs=3", "trainer.log_every_n_steps=1"]
SWA = [
    "+callbacks.swa._target_=pytorch_lightning.callbacks.StochasticWeightAveraging",
    "+callbacks.swa.swa_lrs=0.001",
    "+callbacks.swa.swa_epoch_start=2",
]


def from_file(name):
    """Overrides for one of the sample's tasks, with three steps in an epoch."""
    files = [f"dataset.{split}={SAMPLE_DIR}/{name}-{split}.csv" for split in ("train", "dev")]
    return ["dataset=file", *files, "few_shot=false", "baselines=none", "optim.lr=1e-3"]


def own(key, name):
    return f"+{key}._target_={__name__}.{name}"


def column(run, name):
    return [float(row[name]) for row in rows(run / "history.csv") if row.get(name)]


def encoder_state(run, key="state_dict"):
    state = checkpoint(run)[key]
    return {name.removeprefix("encoder."): state[name] for name in state if name.startswith("encoder.")}


def layer_weight(weights):
    """One matrix of the backbone's first layer."""
    return next(value for name, value in sorted(weights.items()) if ".0." in name and value.ndim == 2)


class Watcher(pl.Callback):
    """Records a run in this process, and fails before step `stop_at` if that is set."""

    stop_at = None
    last = None

    def __init__(self):
        self.batches = []
        self.at_epoch_start = []
        Watcher.last = self

    def on_train_epoch_start(self, trainer, module):
        self.at_epoch_start.append(
            {name: value.clone() for name, value in module.encoder.state_dict().items()}
        )

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_step == Watcher.stop_at:
            raise RuntimeError("planted")
        self.batches.append(batch)


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.fixture
def train_and_resume(train, tmp_path, monkeypatch):
    """Train once straight through and once with a failure, and check that both end alike."""

    def run(*overrides, stop_at):
        keys = [*overrides, own("callbacks.watcher", "Watcher"), "checkpoint.every_n_steps=1"]
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="planted"):
            patch.setattr(Watcher, "stop_at", stop_at)
            train(*keys, f"output_dir={tmp_path}/resumed")
        assert 0 < checkpoint(tmp_path / "resumed")["run"]["step"] < stop_at
        resumed = train(*keys, f"output_dir={tmp_path}/resumed", "resume=true")

        whole = train(*keys)
        assert identical(checkpoint(resumed)["state_dict"], checkpoint(whole)["state_dict"])
        assert identical(best_weights(resumed), best_weights(whole))
        for name in ("epoch", "lr", "loss/total", "dev/overall"):
            assert column(resumed, name) == column(whole, name)
        return whole

    return run


# The examples


def test_the_examples_are_short_and_import_public_names_only():
    for file in EXAMPLES.glob("*.py"):
        lines = file.read_text(encoding="utf-8").splitlines()
        assert len(lines) < 60
        imported = {line.split()[1] for line in lines if line.startswith(("from sloth", "import sloth"))}
        assert imported <= {"sloth", "sloth.lightning", "sloth.losses"}


@pytest.mark.parametrize(("model", "name"), [("cross", "CrossEncoderSAM"), ("sbert", "SbertSAM")])
def test_sam_changes_the_weights_unless_it_climbs_no_distance(model, name, train, train_and_resume):
    keys = [*THREE_EPOCHS, "trainer.max_epochs=2", *from_file("paraphrase"), f"model={model}"]
    sam = f"+module._target_=sam.{name}"
    plain = layer_weight(encoder_state(train(*keys)))
    standing = layer_weight(encoder_state(train(*keys, sam, "+module.rho=0")))
    climbing = layer_weight(encoder_state(train_and_resume(*keys, sam, "+module.rho=0.5", stop_at=5)))
    assert (standing - plain).abs().max() < 1e-5
    assert (climbing - plain).abs().max() > 1e-4

    with pytest.raises(SlothError, match=f"{name} has no argument rhoo"):
        train(*keys, sam, "+module.rhoo=0")


def test_pcgrad_projects_conflicting_gradients(train, train_and_resume, monkeypatch):
    import pcgrad

    first, second = torch.tensor([1.0, 0.0]), torch.tensor([-1.0, 1.0])
    assert pcgrad.without_conflicts([first, second], 0, Random(0)).tolist() == [0.5, 0.5]

    joint = [*THREE_EPOCHS, "trainer.max_epochs=2", "dataset.sampling=joint", "optim.lr=1e-3"]
    run = train_and_resume(*joint, "+module._target_=pcgrad.PCGrad", stop_at=5)
    assert metrics(run)["steps"] == 6
    assert all(set(batch) == {"sentiment", "paraphrase", "similarity"} for batch in Watcher.last.batches)

    # Without the projection, it is the plain sum of the tasks' losses.
    summed = layer_weight(encoder_state(train(*joint)))
    monkeypatch.setattr(pcgrad, "without_conflicts", lambda gradients, task, _: gradients[task])
    unprojected = layer_weight(encoder_state(train(*joint, "+module._target_=pcgrad.PCGrad")))
    assert (unprojected - summed).abs().max() < 1e-5
    assert (layer_weight(encoder_state(run)) - summed).abs().max() > 1e-4


def test_simcse_learns_from_dropout_without_labels(train_and_resume, monkeypatch):
    import simcse

    gaps = []
    forward = simcse.SimCSE.forward

    def measuring(self, step):
        gaps.append((step.vectors[0::2] - step.vectors[1::2]).norm(dim=-1).min().item())
        return forward(self, step)

    term = ["task_weight=0", "+aux.simcse._target_=simcse.SimCSE", "+aux.simcse.weight=1"]
    monkeypatch.setattr(simcse.SimCSE, "forward", measuring)
    run = train_and_resume(*from_file("similarity"), *THREE_EPOCHS, "model=sbert", *term, stop_at=9)
    assert min(gaps) > 0
    assert all(batch.targets is None for batch in Watcher.last.batches)
    losses = column(run, "loss/simcse")
    assert sum(losses[-5:]) < sum(losses[:5])
    assert not torch.equal(layer_weight(best_weights(run)), layer_weight(Watcher.last.at_epoch_start[0]))


def test_cosent_reads_only_the_order_of_the_labels(train, train_and_resume, tmp_path):
    import cosent

    loss = cosent.CoSENT(scale=20)(torch.tensor([1.0, 0.5]), torch.tensor([0.0, 5.0]))
    assert loss.item() == pytest.approx(torch.tensor(2.0).exp().log1p().item())

    keys = [*from_file("similarity"), *THREE_EPOCHS, "model=sbert", "+loss._target_=cosent.CoSENT"]
    run = train_and_resume(*keys, stop_at=5)
    pairs = rows(SAMPLE_DIR / "similarity-train.csv")
    with (tmp_path / "squared.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, pairs[0])
        writer.writeheader()
        writer.writerows(row | {"label": float(row["label"]) ** 2 / 5} for row in pairs)
    squared = train(*keys, f"dataset.train={tmp_path}/squared.csv")
    assert column(squared, "loss/total") == column(run, "loss/total")


def test_the_curriculum_starts_with_the_shortest_rows(train_and_resume):
    keys = ["+datamodule._target_=curriculum.ShortFirst", "+datamodule.until=0.9"]
    run = train_and_resume(*from_file("sentiment"), *THREE_EPOCHS, *keys, stop_at=5)
    lengths = [sum(len(text) for (text,) in batch.rows) for batch in Watcher.last.batches]
    assert lengths[0] == min(lengths) < 0.8 * lengths[-1]
    assert "datamodule.code" in (run / "config.yaml").read_text()


# Manual optimisation


class Manual(CrossEncoderModule):
    """Steps `updates` times in every `batches` batches, and draws dropout masks outside `losses` too."""

    def __init__(self, tasks, updates=1, batches=1, steps_scheduler=False, noisy=False, **keys):
        super().__init__(tasks, **keys)
        self.automatic_optimization = False
        self.updates = updates
        self.batches = batches
        self.steps_scheduler = steps_scheduler
        self.noisy = noisy

    def training_step(self, batch, batch_idx):
        for _ in range(self.updates):
            loss = self.training_loss(batch)
            if self.noisy:
                loss = loss + self(batch).square().mean()
            self.manual_backward(loss)
            if (batch_idx + 1) % self.batches == 0:
                self.optimizers().step()
                self.optimizers().zero_grad()
                if self.steps_scheduler:
                    self.lr_schedulers().step()


@pytest.mark.parametrize("steps_scheduler", [False, True])
def test_one_manual_step_for_each_batch_is_the_automatic_fit(small, steps_scheduler):
    states = []
    for module_keys in (None, {"_target_": Manual, "steps_scheduler": steps_scheduler}):
        module, data = build(**small, reg="smart", module=module_keys)
        stock_trainer(max_epochs=1, limit_val_batches=0).fit(module, datamodule=data)
        states.append(module.state_dict())
    torch.testing.assert_close(*states, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pace", ["+module.updates=3", "+module.batches=3"])
def test_a_manual_run_keeps_its_epochs_schedule_and_teacher(train, train_and_resume, pace):
    keys = [*from_file("sentiment"), *THREE_EPOCHS, "reg=bregman", "reg.bregman.beta=0"]
    manual = [own("module", "Manual"), pace, "+module.steps_scheduler=true", "+module.noisy=true"]
    run = train_and_resume(*keys, *manual, stop_at=6)
    automatic = train(*keys)
    assert column(run, "lr") == column(automatic, "lr")
    assert column(run, "epoch") == column(automatic, "epoch")
    state = checkpoint(run)["state_dict"]
    teacher = {name: state[f"terms.bregman.teacher.{name}"] for name in encoder_state(run)}
    assert identical(teacher, encoder_state(run))


def test_an_evaluation_keeps_a_manual_modules_pending_gradients(train):
    keys = [*from_file("sentiment"), "trainer.max_steps=3", own("module", "Manual"), "+module.batches=3"]
    interrupted_by_evaluations = train(*keys, "trainer.val_check_interval=1")
    assert identical(encoder_state(interrupted_by_evaluations), encoder_state(train(*keys)))


def test_sloth_steps_a_named_scheduler_for_a_manual_module(train):
    keys = [*from_file("sentiment"), *THREE_EPOCHS]
    keys.append("+scheduler._target_=torch.optim.lr_scheduler.CosineAnnealingLR")
    assert column(train(*keys, own("module", "Manual")), "lr") == column(train(*keys), "lr")
    with pytest.raises(SlothError, match="more than once"):
        train(*keys, own("module", "Manual"), "+module.updates=2", "+module.steps_scheduler=true")


@pytest.mark.parametrize("key", ["trainer.accumulate_grad_batches=2", "optim.task_lr.sentiment=1e-3"])
def test_what_manual_optimisation_would_ignore_is_refused(train, key):
    with pytest.raises(SlothError, match=key.split(".")[1].split("=")[0]):
        train(own("module", "Manual"), key)


# Sampling


def test_joint_sampling_reads_every_row_of_every_task_in_an_epoch(small):
    _, data = build(**small, **{"dataset.sampling": "joint", "dataset.weights.similarity": 0.5})
    steps = list(data.train_dataloader())
    for task in ("sentiment", "paraphrase", "similarity"):
        assert sorted(row for step in steps for row in step[task].examples) == list(range(16))
    assert {task: batch.loss_weight for task, batch in steps[0].items() if batch.loss_weight != 1} == {
        "similarity": 0.5
    }


class OwnLoader(SlothDataModule):
    def train_dataloader(self):
        train = self.datasets[0].train
        pairs = list(zip(train.texts, train.labels, strict=True))
        return DataLoader(pairs, batch_size=6, shuffle=True, collate_fn=self.collator)


def test_a_datamodules_own_loader_sets_the_epoch_and_resumes(train_and_resume):
    run = train_and_resume(*from_file("sentiment"), *THREE_EPOCHS, own("datamodule", "OwnLoader"), stop_at=7)
    assert metrics(run)["steps"] == 12
    texts = [text for batch in Watcher.last.batches for text in batch.texts]
    assert texts[:24] != texts[24:48]
    assert sorted(texts[:24]) == sorted(texts[24:48])


def test_pairs_of_a_text_with_itself_get_two_dropout_masks_and_the_trained_model_is_saved(
    tiny_bert, tmp_path
):
    texts = [row["text"] for row in rows(SAMPLE_DIR / "sentiment-train.csv")[:60]]
    pairs = [{"query": text, "positive": text} for text in texts]
    keys = {"backbone": tiny_bert, "model": "sbert"}
    module, data = build(pairs, **keys)
    vectors = module.train().pool(next(iter(data.train_dataloader())))
    assert (vectors[0::2] - vectors[1::2]).norm(dim=-1).min() > 0

    sloth.fit(pairs, **keys, trainer={"max_epochs": 2}, wandb={"mode": "disabled"}, output_dir=tmp_path)
    assert metrics(tmp_path)["best_step"] == metrics(tmp_path)["steps"]
    assert torch.equal(layer_weight(best_weights(tmp_path)), layer_weight(encoder_state(tmp_path)))


# Weight averaging


@pytest.mark.parametrize("stop_at", [7, 9])
def test_stochastic_weight_averaging_saves_and_scores_the_average(train_and_resume, stop_at):
    keys = [*from_file("similarity"), *THREE_EPOCHS, "trainer.max_epochs=4", "reg=bregman", *SWA]
    run = train_and_resume(*keys, stop_at=stop_at)
    average = torch.stack([layer_weight(state) for state in Watcher.last.at_epoch_start[1:]]).mean(0)
    torch.testing.assert_close(layer_weight(best_weights(run)), average)
    assert metrics(run)["overall"] == pytest.approx(column(run, "dev/overall")[-1], abs=1e-5)


def test_averaging_a_single_epoch_is_refused(train):
    with pytest.raises(SlothError, match="untrained"):
        train(*SWA)


def test_a_moving_average_resumes_with_the_bregman_term(train_and_resume):
    ema = [
        "+callbacks.ema._target_=pytorch_lightning.callbacks.EMAWeightAveraging",
        "+callbacks.ema.decay=0.5",
    ]
    keys = [*from_file("sentiment"), *THREE_EPOCHS, "reg=bregman", "backbone.rows_in_use=true", *ema]
    run = train_and_resume(*keys, "trainer.check_val_every_n_epoch=3", stop_at=5)
    assert torch.equal(layer_weight(best_weights(run)), layer_weight(encoder_state(run)))


@pytest.mark.filterwarnings("ignore:SWA is currently")
@pytest.mark.parametrize("kind", [EMAWeightAveraging, lambda: StochasticWeightAveraging(1e-3, 2)])
def test_your_own_trainer_averages_and_resumes_with_the_bregman_term(small, tmp_path, kind):
    def fit(epochs, **arguments):
        module, data = build(**small, reg="bregman")
        trainer = stock_trainer(max_epochs=epochs, limit_val_batches=0, callbacks=[kind()])
        trainer.fit(module, datamodule=data, **arguments)
        return trainer

    fit(2).save_checkpoint(tmp_path / "last.ckpt")
    state = torch.load(tmp_path / "last.ckpt", weights_only=True)["state_dict"]
    assert any(name.startswith("terms.bregman.teacher") for name in state)
    assert fit(3, ckpt_path=tmp_path / "last.ckpt").global_step == 18


# Freezing


class Thaw(pl.Callback):
    def setup(self, trainer, module, stage):
        module.encoder.backbone.requires_grad_(False)

    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1:
            module.encoder.backbone.requires_grad_(True)


class Finetuning(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.encoder.backbone)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.encoder.backbone, optimizer, lr=1e-3)


@pytest.mark.parametrize("callback", ["Thaw", "Finetuning"])
def test_a_callback_can_freeze_the_backbone_and_unfreeze_it(train_and_resume, callback):
    keys = [*from_file("sentiment"), *THREE_EPOCHS, "reg=bregman", own("callbacks.thaw", callback)]
    train_and_resume(*keys, stop_at=6)
    start, after_one, after_two = map(layer_weight, Watcher.last.at_epoch_start)
    assert torch.equal(start, after_one)
    assert not torch.equal(start, after_two)


def test_with_your_own_trainer_too_and_the_teacher_lags_behind(small):
    module, data = build(**small, reg="bregman")
    start = layer_weight(module.encoder.state_dict()).clone()
    stock_trainer(max_epochs=2, limit_val_batches=0, callbacks=[Thaw()]).fit(module, datamodule=data)
    student = layer_weight(module.encoder.state_dict())
    teacher = layer_weight(module.terms["bregman"].teacher.state_dict())
    assert 0 < (teacher - start).norm() < (student - start).norm() / 10


def test_unfreezing_what_the_settings_froze_is_refused(train):
    with pytest.raises(SlothError, match=r"backbone\.top_layers"):
        train(*from_file("sentiment"), *THREE_EPOCHS, "backbone.top_layers=1", own("callbacks.thaw", "Thaw"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        ["dataset.sampling=joint", "+module._target_=pcgrad.PCGrad"],
        [*from_file("sentiment"), own("callbacks.thaw", "Thaw"), own("datamodule", "OwnLoader")],
    ],
    ids=["pcgrad", "unfreezing"],
)
def test_two_processes_end_with_the_same_weights(quick, tmp_path, method):
    tests = Path(__file__).parent
    path = os.pathsep.join(map(str, [EXAMPLES, tests, tests.parent]))
    probe = ["+reg.probe._target_=probes.Probe", "+reg.probe.weight=0"]
    keys = [*quick, *method, *probe, "trainer.devices=2", f"output_dir={tmp_path}/run"]
    run_process(*TRAIN, *keys, env={"PYTHONPATH": path, "PROBE_DUMP": f"{tmp_path}/dump"})

    def weights(name):
        return {key: weight for key, (weight, _) in torch.load(tmp_path / "dump" / name).items()}

    assert identical(weights("0-1.00.pt"), weights("1-1.00.pt"))
    assert not torch.equal(layer_weight(weights("0-0.25.pt")), layer_weight(weights("0-1.00.pt")))


class Unsynchronized(Manual):
    def training_step(self, batch, batch_idx):
        weight = self.encoder.head(batch.task).output.weight
        (weight.grad,) = torch.autograd.grad(self.training_loss(batch), weight)
        self.optimizers().step()


@pytest.mark.slow
def test_a_manual_module_whose_processes_drift_apart_is_stopped(quick, tmp_path):
    path = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    keys = [*quick, *from_file("sentiment"), own("module", "Unsynchronized"), "trainer.devices=2"]
    result = run_process(*TRAIN, *keys, f"output_dir={tmp_path}/run", env={"PYTHONPATH": path}, ok=False)
    assert "manual_backward" in result.stderr


# A forward of your own


class NoisyInTraining(CrossEncoderModule):
    def forward(self, batch):
        outputs = super().forward(batch)
        return outputs + 100 if self.training else outputs


class LearnsATemperature(CrossEncoderModule):
    def __init__(self, tasks, **keys):
        super().__init__(tasks, **keys)
        self.temperature = torch.nn.Parameter(torch.ones(()))

    def forward(self, batch):
        return super().forward(batch) / self.temperature


class GivesVectors(CrossEncoderModule):
    def forward(self, batch):
        return self.pool(batch)


def test_training_and_the_loss_terms_run_your_forward(train):
    keys = [*from_file("similarity"), "reg=smart", "trainer.log_every_n_steps=1"]
    plain = train(*keys)
    noisy = train(*keys, own("module", "NoisyInTraining"))
    assert column(noisy, "loss/file")[0] > 9000
    assert column(noisy, "loss/siar")[0] == pytest.approx(column(plain, "loss/siar")[0], rel=0.05)
    assert column(noisy, "loss/bregman")[0] > 9000  # the teacher runs it in evaluation mode


def test_a_forward_that_learns_what_no_folder_holds_is_refused_by_name(train):
    with pytest.raises(SlothError, match=r"LearnsATemperature\.forward"):
        train(*from_file("similarity"), "optim.head_lr=0.05", own("module", "LearnsATemperature"))


def test_a_forward_that_gives_something_else_is_left_to_your_code(train):
    assert identical(best_weights(train(own("module", "GivesVectors"))), best_weights(train()))


def test_the_bregman_teacher_runs_your_forward_pass(small):
    class Shifted(CrossEncoderModule):
        def forward_pass(self, batch, embeddings=None):
            result = super().forward_pass(batch, embeddings)
            return result._replace(outputs=100 * result.outputs)

    plain, data = build(**small, reg="bregman", **{"backbone.dropout": 0.0, "head.dropout": 0.0})
    module = Shifted(**plain.hparams)
    trainer = stock_trainer(max_steps=1, limit_val_batches=0, log_every_n_steps=1)
    trainer.fit(module, datamodule=data)
    assert trainer.callback_metrics["loss/bregman"] == pytest.approx(0, abs=1e-4)


# The Trainer's arguments


def test_every_trainer_argument_is_taken_or_refused_by_name():
    arguments = inspect.signature(pl.Trainer).parameters.keys()
    assert arguments == TrainerSettings.model_fields.keys() | UNSUPPORTED_ARGUMENTS.keys()
    with pytest.raises(SlothError, match=r"trainer\.barebones is not supported"):
        compose_settings(["+trainer.barebones=true"])


def test_overfit_batches_repeats_the_same_rows(train):
    keys = ["trainer.overfit_batches=2", "+trainer.inference_mode=false", own("callbacks.watcher", "Watcher")]
    train(*from_file("sentiment"), *THREE_EPOCHS, *keys)
    drawn = [batch.examples for batch in Watcher.last.batches]
    assert drawn == drawn[:2] * 3


def test_min_epochs_holds_early_stopping_back(train):
    keys = [*from_file("sentiment"), *THREE_EPOCHS, "trainer.max_epochs=9", "optim.lr=1e-30"]
    assert metrics(train(*keys, "optim.stop_after=1", "trainer.min_epochs=4"))["steps"] == 12


def test_the_profile_is_written_and_printed(train, capfd):
    run = train("trainer.profiler=simple")
    assert "run_training_batch" in (run / "logs" / "fit-profile.txt").read_text()
    assert "run_training_batch" in capfd.readouterr().err


def test_the_gradient_norm_is_logged_before_clipping(train):
    norms = [
        column(train(f"trainer.gradient_clip_val={limit}", "trainer.max_steps=1"), "grad_norm")
        for limit in (0, 1e-3)
    ]
    assert norms[0] == norms[1]
    assert norms[0][0] > 1e-3


def test_a_resume_without_a_checkpoint_replaces_the_failed_attempts_wandb_log(train, tmp_path, monkeypatch):
    keys = ["wandb.mode=offline", own("callbacks.watcher", "Watcher"), f"output_dir={tmp_path}"]
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="planted"):
        patch.setattr(Watcher, "stop_at", 1)
        train(*keys)
    train(*keys, "resume=true")
    assert len(list(tmp_path.glob("wandb/offline-run-*"))) == 1


# The papers' forms


def test_the_vanilla_bregman_teacher_is_the_previous_iterate(small):
    module, data = build(**small, reg="smart_vanilla")
    stock_trainer(max_steps=3, limit_val_batches=0).fit(module, datamodule=data)
    term = module.terms["bregman"]
    assert isinstance(term, Bregman) and term.perturbed
    assert identical(term.teacher.state_dict(), module.encoder.state_dict())


@pytest.mark.parametrize(
    ("experiment", "then", "key", "values"),
    [
        ("sloth_sts", "reg=smart_paper", "reg.bregman.beta", (0.999, 0)),
        ("sbert_pairs", "dataset.weigh_by=draws", "dataset.weigh_by", ("draws", "loss")),
    ],
)
def test_a_run_of_the_earlier_presets_resumes_as_it_began(experiment, then, key, values):
    earlier = compose_settings([f"experiment={experiment}", "output_dir=run", then])
    today = compose_settings([f"experiment={experiment}", "output_dir=run"])
    resumed = Draft(today, earlier.as_dict() | {"provenance": {"plan": 2}})
    resumed.keep_moved_defaults()
    assert resumed.config == earlier.as_dict()
    assert (resumed[key], Draft(today, None)[key]) == values
