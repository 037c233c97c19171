"""A run that withholds a fold, scores it, and trains on it in its last steps."""

import random
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from families import write_sentence_model
from helpers import best_weights, checkpoint, identical, metrics, rows

import sloth
from sloth.config.composing import compose_settings
from sloth.config.legacy.plans import LINKED_ROWS
from sloth.data.datasets.from_settings import read_datasets
from sloth.data.tables import write_table
from sloth.data.withheld import WithheldRows, WithholdingPlan
from sloth.lightning.module import SlothModule
from sloth.models.planning.plan import plan
from sloth.models.planning.start import choose_start
from sloth.training.baselines.blending import ScoredBlend
from sloth.training.baselines.selection import _is_better
from sloth.training.calibrating import calibrate_classifier
from sloth.training.final_stretch import FinalStretch

WORDS = "film movie actor story food soup bread coffee train bus hotel city"


def noise(count):
    draw = random.Random(0)
    return [(" ".join(draw.choices(WORDS.split(), k=8)), "abc"[row % 3]) for row in range(count)]


@pytest.fixture(scope="module")
def embedder(tiny_bert, tmp_path_factory):
    return write_sentence_model(tmp_path_factory.mktemp("embedder"), tiny_bert, "mean")


@pytest.fixture(scope="module")
def fit(train, embedder, tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "train.csv"
    write_table(file, ["text", "label"], noise(48))
    keys = ["dataset=file", f"dataset.train={file}", "dataset.limit=null", f"backbone.name={embedder}"]
    keys += ["one_fit=true", "trainer.max_steps=12", "baselines=none"]
    return lambda *overrides: train(*keys, *overrides)


@pytest.fixture(scope="module")
def whole(fit):
    return fit()


def scored_logits(run):
    return checkpoint(run)["callbacks"]["FinalStretch"]["logits"]


def dev_rows(run):
    (file,) = (run / "predictions").glob("*dev*.csv")
    return rows(file)


def test_the_scored_answers_do_not_depend_on_the_withheld_labels(fit, whole, monkeypatch):
    def plan_with_other_labels(*arguments, **keys):
        made = plan(*arguments, **keys)
        (dataset,) = made.datasets
        labels = list(dataset.train.labels)
        for row in made.withheld:
            labels[row] = {"a": "b", "b": "a", "c": "a"}[labels[row]]
        return replace(made, datasets=[replace(dataset, train=replace(dataset.train, labels=labels))])

    monkeypatch.setattr("sloth.models.planning.plan.plan", plan_with_other_labels)
    other = fit()
    assert scored_logits(other).equal(scored_logits(whole))
    assert not identical(best_weights(other), best_weights(whole))  # the last steps did learn from them


def test_the_calibration_is_fitted_to_the_leaning_of_the_model_that_is_saved(fit, monkeypatch):
    def lean_towards_the_first_class(stretch, *arguments):
        predict_and_release(stretch, *arguments)
        stretch._predictions.reading.outputs[:, 0] += 5

    predict_and_release = FinalStretch._predict_and_release
    monkeypatch.setattr(FinalStretch, "_predict_and_release", lean_towards_the_first_class)
    with patch("sloth.training.results.calibrate_classifier", wraps=calibrate_classifier) as calibrate:
        run = fit()

    model, task, held_out, outputs = calibrate.call_args.args
    saved_outputs = model.read(task, held_out.texts).outputs
    assert outputs.mean(axis=0) == pytest.approx(saved_outputs.mean(axis=0), abs=1e-4)
    shifts = outputs - scored_logits(run).numpy()
    assert np.ptp(shifts, axis=0).max() < 1e-4  # the same for every row, whatever its label


def test_the_run_says_what_it_scored_and_records_every_row(whole, capsys):
    record = metrics(whole)
    assert (record["dev"]["file"]["rows"], record["scored_at_step"], record["steps"]) == (16, 8, 12)
    assert "step 8 of 12" in (whole / "model" / "README.md").read_text()
    sloth.load(whole).evaluate(noise(48))
    assert "trained on 48 of these 48 rows" in capsys.readouterr().err


@pytest.mark.parametrize("step", [5, 10])
def test_it_resumes_exactly_before_and_after_the_scoring(fit, whole, tmp_path, step):
    keys = [f"output_dir={tmp_path}", "checkpoint.every_n_steps=5", "resume=true"]
    losses = SlothModule.losses

    def fail_at_the_step(module, batch):
        if module.global_step == step:
            raise RuntimeError("planted failure")
        return losses(module, batch)

    with pytest.MonkeyPatch.context() as patched, pytest.raises(RuntimeError, match="planted"):
        patched.setattr(SlothModule, "losses", fail_at_the_step)
        fit(*keys)
    resumed = fit(*keys)
    assert identical(best_weights(resumed), best_weights(whole))
    assert dev_rows(resumed) == dev_rows(whole)


def test_a_time_limit_brings_the_final_stretch_forward(fit, monkeypatch):
    monkeypatch.setattr("sloth.training.clock.OnTime._steps_that_fit", lambda *_: 6)
    record = metrics(fit("trainer.max_time='00:01:00:00'"))
    assert (record["scored_at_step"], record["steps"]) == (4, 6)


def test_a_time_limit_does_not_cut_the_final_stretch_short(fit, whole, monkeypatch):
    def runs_out_after_scoring(_, step):
        return 12 if step <= 8 else step

    monkeypatch.setattr("sloth.training.clock.OnTime._steps_that_fit", runs_out_after_scoring)
    assert identical(best_weights(fit("trainer.max_time='00:01:00:00'")), best_weights(whole))


@pytest.mark.parametrize(
    ("frozen_shortfall", "part", "was_scored_early", "frozen_wins"),
    [
        (0.1, "encoder", False, True),
        (0.1, "encoder", True, False),
        (0.0, "encoder", True, True),
        (0.1, "ngrams", True, True),
    ],
)
def test_an_encoder_that_was_scored_early_wins_a_tie(frozen_shortfall, part, was_scored_early, frozen_wins):
    frozen = {"file": ScoredBlend(None, {"encoder": 1}, loss=0.4, shortfall=frozen_shortfall)}
    tuned = {"file": ScoredBlend(None, {part: 1}, loss=0.5, shortfall=0.1)}
    assert _is_better(frozen, tuned, was_scored_early) == frozen_wins


@pytest.mark.parametrize(
    ("total_steps", "may_repeat", "passes"), [(63, True, 1), (126, True, 2), (189, True, 2), (189, False, 1)]
)
def test_every_row_is_drawn_and_a_withheld_one_only_after_its_release(total_steps, may_repeat, passes):
    withheld = WithheldRows(range(0, 1000, 5), may_repeat=may_repeat)
    schedule = WithholdingPlan(withheld, range(1003), rows_per_step=16, seed=0)
    withheld.stretch = range(total_steps - withheld.steps_needed(total_steps, 1003, 16), total_steps)
    batches = [set(schedule.draws_at(step)[0][1]) for step in range(total_steps)]
    assert set().union(*batches[: withheld.stretch.start]).isdisjoint(withheld.rows)
    assert set().union(*batches) == set(range(1003))
    draws = np.concatenate([schedule.draws_at(step)[0][1] for step in withheld.stretch])
    assert set(np.bincount(draws)[withheld.rows]) == {passes}


def test_only_a_new_run_that_leaves_its_recipe_to_sloth_is_shortened(embedder):
    def planned(row_count, *keys, earlier=None):
        settings = compose_settings(["dataset=file", *keys])
        datasets = read_datasets(settings.dataset, {"train": noise(row_count)}, True)
        named = compose_settings(
            ["dataset=file", f"backbone.name={embedder}", "backbone.check_language=false"]
        )
        return plan(settings, datasets, choose_start(named, datasets, None, 1e11), earlier=earlier)

    def folds(*arguments, **keys):
        made = planned(*arguments, **keys)
        return made.folds, len(made.withheld)

    assert [folds(1000), folds(600), folds(300)] == [(0, 200), (0, 150), (3, 0)]
    assert folds(1000, "dataset.folds=2") == (2, 0)
    assert folds(1000, "one_fit=false") == folds(1000, f"backbone.name={embedder}") == (1, 0)
    assert folds(1000, "trainer.devices=2") == (0, 0)
    began_earlier = {"provenance": {"plan": LINKED_ROWS}}
    assert folds(1000, earlier=began_earlier) == (1, 0)

    recipes = [planned(1200).settings, planned(1200, earlier=began_earlier).settings]
    recipes.append(planned(1200, "few_shot=false").settings)
    assert [(recipe.trainer.max_epochs, recipe.batch_size) for recipe in recipes] == [
        (2, 16),
        (4, 32),
        (4, 32),
    ]
