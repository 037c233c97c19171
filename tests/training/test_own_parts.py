"""Callbacks, loggers and a head, named in the config."""

import json
import shutil

import pytest
import torch
from helpers import best_weights, identical, metrics, rows

import sloth
from sloth.errors import SlothError
from sloth.lightning import CrossEncoderModule

EPOCHS = ["trainer.max_steps=-1", "trainer.max_epochs=2"]


def named(group, name, **arguments):
    target = f"+{group}.own._target_=pytorch_lightning.{group}.{name}"
    return [target, *(f"+{group}.own.{key}={value}" for key, value in arguments.items())]


def dev_curve(run):
    return pytest.approx(
        [float(row["dev/overall"]) for row in rows(run / "history.csv") if row["dev/overall"]]
    )


def test_early_stopping_ends_a_run_that_then_finishes(train):
    stopping = named("callbacks", "EarlyStopping", monitor="dev/overall", mode="max", patience=1)
    record = metrics(train(*EPOCHS, "trainer.max_epochs=9", "optim.lr=1e-30", *stopping))
    assert (record["status"], record["steps"]) == ("finished", 18)


def test_model_checkpoint_saves_inside_the_run_and_changes_nothing(train):
    run = train(*EPOCHS, *named("callbacks", "ModelCheckpoint", save_top_k=-1))
    _, last = sorted(run.glob("checkpoints/own/*.ckpt"))
    assert identical(best_weights(run), best_weights(train(*EPOCHS)))
    loaded = [CrossEncoderModule.load_from_checkpoint(path) for path in (last, run / "checkpoints/last.ckpt")]
    assert identical(*(module.state_dict() for module in loaded))


def test_with_weight_averaging_the_model_is_the_average(train):
    keys = ["optim.schedule=constant", "optim.warmup=0"]
    first_step_for_ever = named("callbacks", "EMAWeightAveraging", decay=1.0)
    averaged = train(*keys, *first_step_for_ever)
    assert identical(best_weights(averaged), best_weights(train(*keys, "trainer.max_steps=1")))


def test_what_a_callback_logs_is_in_the_history(train):
    run = train(*EPOCHS, *named("callbacks", "LearningRateMonitor"))
    assert any(row["lr-AdamW/pg1"] for row in rows(run / "history.csv"))


def test_the_csv_logger(train):
    run = train(*EPOCHS, *named("loggers", "CSVLogger"))
    (log,) = run.glob("logs/**/metrics.csv")
    assert [float(row["dev/overall"]) for row in rows(log) if row["dev/overall"]] == dev_curve(run)


def test_the_tensorboard_logger(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train(*EPOCHS, *named("loggers", "TensorBoardLogger"))
    events = EventAccumulator(str(next(run.glob("logs/*/version_0")))).Reload()
    assert [event.value for event in events.Scalars("dev/overall")] == dev_curve(run)


def test_the_mlflow_logger_needs_no_keys_and_ends_on_the_saved_models_score(train, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    keys = [*EPOCHS, "trainer.max_epochs=4", "optim.lr=1e-2", f"output_dir={tmp_path}/a run?"]
    run = train(*keys, *named("loggers", "MLFlowLogger"))
    assert [each.name for each in tmp_path.iterdir()] == [run.name]
    client, record = MlflowClient(f"sqlite:///{shutil.copy(run / 'logs/mlflow.db', tmp_path)}"), metrics(run)
    (logged,) = client.search_runs([client.get_experiment_by_name("lightning_logs").experiment_id])
    curve = [each.value for each in client.get_metric_history(logged.info.run_id, "dev/overall")]
    assert curve[:-1] == dev_curve(run) and record["best_step"] < record["steps"]
    assert logged.data.metrics["dev/overall"] == logged.data.metrics["best/overall"] == record["overall"]
    assert (logged.data.params["optim/weight_decay"], logged.info.status) == ("0.01", "FINISHED")


@pytest.mark.parametrize("model", ["cross", "sbert"])
def test_a_head_of_ones_own_is_trained_saved_and_loaded(train, model):
    run = train(f"model={model}", "head._target_=own_parts.GatedHead", "head.hidden=5")
    assert best_weights(run)["heads.sentiment.own.layers.1.weight"].shape == torch.Size([10, 32])
    assert json.loads((run / "model" / "model.json").read_text())["format"] == 4
    written = rows(run / "predictions" / "similarity-dev.csv")
    predicted = sloth.load(run).predict([(row["text1"], row["text2"]) for row in written], "similarity")
    assert predicted == pytest.approx([float(row["prediction"]) for row in written], abs=1e-5)


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("+callbacks.a._target_=no.Such", "callbacks.a._target_: cannot import no.Such"),
        ("+callbacks.a._target_=os.system", "is not a subclass of"),
        ("+callbacks.a.patience=1", "callbacks.a._target_: Field required"),
        ("+loggers.a._target_=pytorch_lightning.loggers.CSVLogger +loggers.a.colour=red", "refuses its keys"),
        ("head._target_=own_parts.GatedHead head.hiden=3", "unexpected keyword argument 'hiden'"),
    ],
)
def test_a_bad_part_is_refused_at_start_up(train, tmp_path, overrides, said):
    with pytest.raises(SlothError, match=said):
        train(*overrides.split(), f"output_dir={tmp_path}/run")
    assert not (tmp_path / "run").exists()
