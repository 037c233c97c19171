"""Whole runs in this process: what they write, and what they refuse."""

import shutil
from collections import Counter

import pytest
import torch
import yaml
from helpers import best_weights, checkpoint, identical, metrics, rows
from torch.optim.optimizer import register_optimizer_step_post_hook

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR, load_named
from sloth.data.splits.subsets import sample_rows
from sloth.errors import SlothError
from sloth.losses import Term
from sloth.models.store.saved import SavedModel


class Spy(Term):
    """Keeps each step's batch, and fails on cue."""

    batches: list = []  # noqa: RUF012

    def __init__(self, fail_at=None, how=None):
        super().__init__()
        Spy.batches = []
        self.fail_at, self.how = fail_at, how

    def forward(self, step):
        assert step.encoder.backbone.training, "dropout must be on in training, and after each evaluation"
        Spy.batches.append(step.batch)
        if len(Spy.batches) == self.fail_at and self.how == "memory":
            torch.empty(2**46)
        return step.outputs.sum() * (torch.nan if len(Spy.batches) == self.fail_at else 0)


SPY = [f"+reg.spy._target_={__name__}.Spy", "+reg.spy.weight=1"]
EPOCHS = ["trainer.max_steps=-1", "trainer.max_epochs=3"]


@pytest.fixture(scope="module")
def finished(train):
    return train(*EPOCHS, "optim.lr=3e-3")


def test_the_run_folder(finished):
    written = {str(path.relative_to(finished)) for path in finished.rglob("[!.]*") if path.is_file()}
    assert written == {
        *("config.yaml", "metrics.json", "history.csv", "checkpoints/last.ckpt"),
        *(f"model/{name}" for name in ("model.json", "model.safetensors", "tokenizer.json", "README.md")),
        "model/lineage.json",
        "trained_on.npy",
        *(f"predictions/{task}-dev.csv" for task in ("sentiment", "paraphrase", "similarity")),
    }
    record, config = metrics(finished), yaml.safe_load((finished / "config.yaml").read_text())
    dev = record["dev"]
    assert (record["format"], record["status"], record["steps"], dev["similarity"]["rows"]) == (
        1,
        "finished",
        27,
        24,
    )
    parts = (
        dev["sentiment"]["accuracy"],
        dev["paraphrase"]["accuracy"],
        (dev["similarity"]["pearson"] + 1) / 2,
    )
    assert record["overall"] == pytest.approx(sum(parts) / 3)
    assert record["train_seconds"] > 0
    assert config["optim"]["lr"] == 3e-3 and len(config["provenance"]["data"]) == 6


def test_the_saved_model_is_the_best_on_dev_and_gives_the_recorded_scores(finished):
    evaluations = [row for row in rows(finished / "history.csv") if row["dev/overall"]]
    assert [float(row["epoch"]) for row in evaluations] == [1, 2, 3]
    assert all(row["train/similarity/pearson"] for row in evaluations)
    best = max(evaluations, key=lambda row: float(row["dev/overall"]))
    assert metrics(finished)["best_step"] == int(best["step"])
    assert metrics(finished)["overall"] == pytest.approx(float(best["dev/overall"]), abs=1e-6)
    dev = sample_rows(load_named("similarity").dev, 24)
    saved = [float(row["prediction"]) for row in rows(finished / "predictions" / "similarity-dev.csv")]
    assert sloth.load(finished).predict(dev.texts, "similarity") == pytest.approx(saved, abs=1e-5)


def test_each_epoch_shows_every_row_once_in_new_batches_and_counts_real_tokens(train):
    run = train(*EPOCHS, *SPY)
    epochs = [Spy.batches[start : start + 9] for start in (0, 9, 18)]
    for batches in epochs:
        seen = sorted((batch.dataset, example) for batch in batches for example in batch.examples)
        assert seen == [
            (name, row) for name in ("paraphrase", "sentiment", "similarity") for row in range(24)
        ]
    assert len({(batch.dataset, frozenset(batch.examples)) for batch in Spy.batches}) == 27
    assert metrics(run)["train_tokens"] == sum(len(batch.tokens.ids) for batch in Spy.batches)


def test_the_seed_decides_the_weights_and_zero_is_a_seed(train):
    first, again, other = (best_weights(train(f"seed={seed}")) for seed in (0, 0, 1))
    assert identical(first, again) and not identical(first, other)


def test_accumulation_equals_a_larger_batch(train):
    common = [
        "backbone.dropout=0",
        "head.dropout=0",
        "dataset.limit=20",
        "trainer.max_steps=1",
        "trainer.gradient_clip_val=0",
    ]
    moments = [
        [
            each["exp_avg"]
            for each in checkpoint(train(*common, *split))["optimizer_states"][0]["state"].values()
        ]
        for split in (["batch_size=24"], ["batch_size=8", "trainer.accumulate_grad_batches=3"])
    ]
    torch.testing.assert_close(*moments, atol=1e-6, rtol=1e-4)


def test_gradients_are_clipped_and_loss_weights_scale_them(train):
    def gradient_norm(*overrides):
        run = train(
            "trainer.max_steps=1", "dataset.sampling=round_robin", "dataset.weigh_by=loss", *overrides
        )
        state = checkpoint(run)["optimizer_states"][0]["state"]
        return 10 * torch.cat([each["exp_avg"].flatten() for each in state.values()]).norm().item()

    unclipped = gradient_norm("trainer.gradient_clip_val=0")
    assert gradient_norm("trainer.gradient_clip_val=0", "dataset.weights.sentiment=100") == pytest.approx(
        100 * unclipped, rel=1e-3
    )
    assert unclipped > 1 and gradient_norm() == pytest.approx(1, rel=1e-3)
    assert gradient_norm("dataset.weights.sentiment=100") == pytest.approx(100, rel=1e-3)


@pytest.mark.parametrize("sampling", ["proportional", "round_robin"])
def test_a_weight_is_how_often_a_data_set_is_drawn(train, sampling):
    weights = ["dataset.weights.sentiment=4", "dataset.weights.similarity=1", "dataset.weights.paraphrase=1"]
    train(*EPOCHS, *SPY, *weights, "trainer.max_epochs=2", f"dataset.sampling={sampling}")
    drawn = Counter(batch.dataset for batch in Spy.batches)
    assert drawn["sentiment"] == 12 and drawn.total() == 18
    assert {batch.weight for batch in Spy.batches} == {1}


def learning_rates(run):
    return [float(row["lr"]) for row in rows(run / "history.csv") if row["lr"]]


def test_the_rate_warms_up_for_a_tenth_and_then_falls_linearly(train):
    run = train("trainer.max_steps=20", "optim.lr=0.0018", "trainer.log_every_n_steps=1")
    assert learning_rates(run) == pytest.approx([0.0009, 0.0018, *(step / 1e4 for step in range(18, 0, -1))])


def test_rates_for_each_task_and_each_layer(train, request):
    used = []

    def note_rates(optimizer, *_):
        used.append([group["lr"] for group in optimizer.param_groups if group["weight_decay"]])

    request.addfinalizer(register_optimizer_step_post_hook(note_rates).remove)
    rates = ["optim.lr=1e-3", "optim.head_lr=5e-3", "optim.task_lr.paraphrase=2e-3", "optim.layer_decay=0.5"]
    run = train(
        *rates,
        "optim.schedule=constant",
        "dataset.sampling=round_robin",
        "trainer.log_every_n_steps=1",
        "trainer.max_steps=5",
    )
    assert learning_rates(run) == pytest.approx([1e-3, 2e-3, 1e-3, 1e-3, 2e-3])
    assert used[-2] == pytest.approx([2.5e-4, 5e-4, 1e-3, 5e-3])
    assert used[-1] == pytest.approx([5e-4, 1e-3, 2e-3, 1e-2])


def test_a_plateau_halves_the_rate_and_then_stops_the_run(train):
    plateau = ["optim.schedule=constant", "optim.warmup=0", "optim.halve_after=2", "optim.stop_after=5"]
    run = train(*plateau, "optim.lr=1e-30", "trainer.max_steps=50", "trainer.val_check_interval=1")
    assert [rate / 1e-30 for rate in learning_rates(run)] == pytest.approx([1, 1, 1, 0.5, 0.5, 0.25])
    assert (metrics(run)["status"], metrics(run)["best_step"]) == ("finished", 1)


def test_swapping_reverses_about_half_of_the_symmetric_pairs(train):
    def first_texts(*overrides):
        train(*SPY, *EPOCHS, *overrides)
        return [row[0].tolist() for batch in Spy.batches if batch.task != "sentiment" for row in batch.rows]

    kept = [a == b for a, b in zip(first_texts(), first_texts("pairs.swap=true"), strict=True)]
    assert 0.35 < sum(kept) / len(kept) < 0.65


@pytest.mark.parametrize(
    ("override", "steps", "evaluations"),
    [
        ("trainer.fast_dev_run=true", 1, [1]),
        ("+trainer.max_steps=11", 11, [9, 11]),
        ("trainer.limit_train_batches=2", 6, [2, 4, 6]),
        ("trainer.check_val_every_n_epoch=2", 27, [18, 27]),
        ("trainer.num_sanity_val_steps=2", 27, [9, 18, 27]),
    ],
)
def test_lightnings_limits_mean_what_they_do_there(train, override, steps, evaluations):
    run = train(*EPOCHS, override)
    assert metrics(run)["steps"] == steps
    assert [int(row["step"]) for row in rows(run / "history.csv") if row["dev/overall"]] == evaluations


def test_running_out_of_time_evaluates_and_finishes(train):
    record = metrics(
        train(
            "trainer.max_steps=1000000", "trainer.val_check_interval=1000000", "trainer.max_time=00:00:00:01"
        )
    )
    assert record["status"] == "finished" and record["best_step"] == record["steps"] < 1000000


def test_a_non_finite_loss_stops_the_run_and_keeps_the_best_model(train, tmp_path):
    with pytest.raises(SlothError, match=r"non-finite loss by step 18.*best model, from step 9"):
        train(*EPOCHS, *SPY, "+reg.spy.fail_at=12", f"output_dir={tmp_path}")
    assert (metrics(tmp_path)["status"], metrics(tmp_path)["best_step"]) == ("failed", 9)
    assert 0 <= sloth.load(tmp_path).predict([("a", "b")], "similarity")[0] <= 5
    assert checkpoint(tmp_path)["run"]["step"] == 9


def test_running_out_of_memory_gives_advice(train, tmp_path):
    with pytest.raises(SlothError, match=r"Out of memory. Halve batch_size"):
        train(*SPY, "+reg.spy.fail_at=2", "+reg.spy.how=memory", f"output_dir={tmp_path}")
    assert "Out of memory" in metrics(tmp_path)["error"]


def test_fit_takes_lists_and_returns_a_model_that_has_learnt(tiny_bert, tmp_path):
    data = [
        {"review": f"{word} {noun} {number}", "stars": label}
        for number in range(12)
        for noun in ("film", "food")
        for word, label in (("good", "up"), ("bad", "down"))
    ]
    keys = {
        "backbone": {"name": tiny_bert},
        "optim.lr": 3e-3,
        "trainer": {"max_steps": 40},
        "wandb.mode": "disabled",
    }
    model = sloth.fit(data, data[:8], output_dir=tmp_path / "it's [a] #1, é", **keys)
    assert model.predict(["good room", "bad room"]) == ["up", "down"]
    assert model.folder == tmp_path / "it's [a] #1, é" / "model"
    assert (model.folder.parent / "report.html").is_file()


def test_a_labelled_test_file_is_predicted_and_scored(train):
    files = [
        f"dataset.{split}={SAMPLE_DIR}/sentiment-{name}.csv"
        for split, name in (("train", "train"), ("test", "dev"))
    ]
    run = train("dataset=file", *files, "dataset.limit=null")
    assert len(rows(run / "predictions" / "file-test.csv")) == 84
    assert metrics(run)["test"]["file"] == sloth.load(run).evaluate(SAMPLE_DIR / "sentiment-dev.csv")


def test_weights_are_as_readable_as_the_models_other_files(finished):
    assert len({path.stat().st_mode for path in (finished / "model").iterdir()}) == 1


def test_weights_that_do_not_fit_the_disk_are_named_and_the_earlier_ones_stay(finished, tmp_path):
    resource = pytest.importorskip("resource")
    saved = SavedModel.load(shutil.copytree(finished / "model", tmp_path / "model"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(SlothError, match=r"model\.safetensors.*too large.*earlier version is untouched"):
            saved.write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert identical(best_weights(tmp_path), best_weights(finished))
    assert not list(saved.folder.glob(".*"))
