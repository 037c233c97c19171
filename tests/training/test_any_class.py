"""The optimiser, scheduler, loss, pooling, metrics and module, named in the config."""

import json
import math

import numpy as np
import own_parts
import pandas as pd
import pytest
import torch
from helpers import best_weights, checkpoint, command, identical, metrics, rows, stock_trainer
from search_data import FAQ, save
from sklearn.metrics import cohen_kappa_score, mean_absolute_error
from wandb_files import read_offline_run

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError
from sloth.lightning import CrossEncoderModule, build
from sloth.metrics import WithinTolerance

SENTIMENT, SIMILARITY = (
    [
        "dataset=file",
        f"dataset.train={SAMPLE_DIR}/{task}-train.csv",
        f"dataset.dev={SAMPLE_DIR}/{task}-dev.csv",
    ]
    for task in ("sentiment", "similarity")
)
KAPPA = "+metrics.kappa._target_=torchmetrics.CohenKappa"
MAE = "+metrics.mae._target_=torchmetrics.MeanAbsoluteError"
EVERY_PART = [
    *SENTIMENT,
    *("+optimizer._target_=torch.optim.SGD", "+optimizer.momentum=0.9", "+optimizer.lr=0.05"),
    "+scheduler._target_=torch.optim.lr_scheduler.OneCycleLR",
    "+loss._target_=own_parts.ScaledLoss",
    "+pooling._target_=own_parts.AttentionPooling",
    *("+module._target_=own_parts.Doubling", "+module.factor=2"),
    *(KAPPA, "metric=kappa", "trainer.max_steps=6", "trainer.log_every_n_steps=1"),
]


def curve(run, name):
    return [float(row[name]) for row in rows(run / "history.csv") if row[name]]


@pytest.fixture(scope="module")
def own_run(train):
    return train(*EVERY_PART)


def test_every_part_is_used(own_run):
    stored = checkpoint(own_run)
    assert all("momentum_buffer" in each for each in stored["optimizer_states"][0]["state"].values())
    assert stored["lr_schedulers"][0]["total_steps"] == 6 and 0.02 < max(curve(own_run, "lr")) <= 0.05
    assert stored["state_dict"]["criteria.0.scale"] != 1 and set(curve(own_run, "factor")) == {2}
    weights = best_weights(own_run)
    assert (
        weights["heads.file.output.weight"].shape == (3, 64)
        and weights["pooling.own.norm.running_mean"].any()
    )


def test_the_metric_picks_the_model_and_has_scikit_learns_value(own_run):
    record, found = metrics(own_run), pd.read_csv(own_run / "predictions" / "file-dev.csv")
    dev = record["dev"]["file"]
    assert dev["kappa"] == pytest.approx(cohen_kappa_score(found["label"], found["prediction"]), abs=1e-6)
    assert (dev["metric"], record["overall"]) == ("kappa", dev["kappa"])
    assert dev["kappa"] == pytest.approx(max(curve(own_run, "dev/file/kappa")), abs=1e-6)
    assert "kappa" in record["baselines"]["ngrams"]["file"]
    assert sloth.load(own_run).predict(list(found["text1"])) == list(found["prediction"])


def test_they_resume_bit_for_bit_and_wandb_gets_the_whole_history(train, own_run, tmp_path):
    keys = [*EVERY_PART, "+callbacks.stop._target_=own_parts.StopsOnce", "+callbacks.stop.step=5"]
    keys += [f"output_dir={tmp_path}/run", "checkpoint.every_n_steps=2", "wandb.mode=offline"]
    with pytest.raises(RuntimeError, match="planted"):
        train(*keys)
    resumed = train(*keys, "resume=true")
    assert identical(checkpoint(resumed)["state_dict"], checkpoint(own_run)["state_dict"])
    logged = [row for row in read_offline_run(resumed).history if "loss/total" in row]
    assert [row["step"] for row in logged] == [1, 2, 3, 4, 5, 6]
    assert [row["loss/total"] for row in logged] == pytest.approx(curve(own_run, "loss/total"))


def test_a_checkpoint_opens_as_its_module(own_run):
    module = own_parts.Doubling.load_from_checkpoint(own_run / "checkpoints" / "last.ckpt")
    assert module.factor == 2 and identical(module.state_dict(), checkpoint(own_run)["state_dict"])


def test_a_folders_pooling_is_not_imported_untrusted(own_run, tmp_path):
    spec = json.loads((own_run / "model" / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(spec | {"pooling": {"_target_": "os.abort"}}))
    with pytest.raises(SlothError, match="trust_code=True"):
        sloth.load(tmp_path)


def test_an_error_is_better_the_lower(train, tmp_path):
    keys = [*SIMILARITY, MAE, "metric=mae", "trainer.max_steps=9", "baselines=none"]
    for seed in (0, 1):
        for lr in (1e-9, 3e-3):
            run = train(*keys, f"seed={seed}", f"optim.lr={lr}", f"output_dir={tmp_path}/{lr}-{seed}")
    found, error = pd.read_csv(run / "predictions" / "file-dev.csv"), metrics(run)["dev"]["file"]["mae"]
    assert error == pytest.approx(mean_absolute_error(found["label"], found["prediction"]), abs=1e-4)
    assert error == pytest.approx(min(curve(run, "dev/file/mae")), abs=1e-4)
    (table,) = json.loads(command("compare", tmp_path, "--json"))["tables"]
    best, worst = table["settings"]
    assert table["metric"] == "mae" and best["mean"] < worst["mean"]
    assert "mae" in command("report", run, "-o", tmp_path / "r.html") + (tmp_path / "r.html").read_text()


def test_a_metric_goes_to_the_tasks_that_it_fits(train):
    dev = metrics(train(KAPPA, MAE, "+metrics.mae.tasks=[similarity]"))["dev"]
    assert {task: [*own.get("added")] for task, own in dev.items()} == {
        "sentiment": ["kappa"],
        "paraphrase": ["kappa"],
        "similarity": ["mae"],
    }


def test_a_ranking_takes_retrieval_metrics(train, tmp_path):
    save(tmp_path / "faq.csv", ["question", "answer"], FAQ[:24])
    keys = [
        "dataset=file",
        f"dataset.train={tmp_path}/faq.csv",
        "dataset.kind=ranking",
        "dataset.dev_fraction=0.3",
    ]
    dev = metrics(train(*keys, "+metrics.rr._target_=torchmetrics.retrieval.RetrievalMRR"))["dev"]["file"]
    assert dev["rr"] == pytest.approx(dev["mrr"])


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (["+pooling._target_=own_parts.CarelessPooling"], "reads padding"),
        (
            ["+pooling._target_=own_parts.AttentionPooling", "head.pooling=cls"],
            "takes the place of head.pooling",
        ),
        (["+loss._target_=torch.nn.CrossEntropyLoss"], r"\+loss.tasks"),
        ([*SENTIMENT, "+loss._target_=torch.nn.BCELoss"], "fails on a logit for each class"),
        ([*SENTIMENT, "+metrics.m._target_=torchmetrics.ConfusionMatrix"], "one number"),
        ([*SENTIMENT, "+metrics.f1._target_=torchmetrics.F1Score"], "of that name already"),
        (["+optimizer._target_=torch.nn.Linear"], "not a subclass of torch.optim.Optimizer"),
        (["+optimizer._target_=torch.optim.SGD", "+optimizer.lr=1", "optim.lr=2"], "the same rate"),
        (
            ["+module._target_=own_parts.Doubling", "model=sbert"],
            "not a subclass of sloth.lightning.SbertModule",
        ),
        ([*SIMILARITY, "label_smoothing=0.1"], "has no classes"),
        ([*SIMILARITY, "+metrics.m._target_=own_parts.Undecided", "metric=m"], "which way is better"),
        (["+optimizer=sgd"], "_target_"),
    ],
)
def test_a_part_that_does_not_fit_is_refused(train, keys, said):
    with pytest.raises(SlothError, match=said):
        train(*keys)


def test_cosine_decay_betas_and_smoothing_are_plain_keys(train):
    keys = ["optim.schedule=cosine", "optim.warmup=0", "optim.lr=0.01", "optim.betas=[0.8,0.9]"]
    run = train(*keys, "trainer.log_every_n_steps=1")
    assert curve(run, "lr") == pytest.approx(
        [0.005 * (1 + math.cos(math.pi * step / 4)) for step in range(4)]
    )
    assert tuple(checkpoint(run)["optimizer_states"][0]["param_groups"][0]["betas"]) == (0.8, 0.9)


def test_smoothing_is_torchs(small):
    module, _ = build(**small, label_smoothing=0.2)
    task, logits, targets = (
        module.encoder.tasks["sentiment"],
        torch.randn(5, 3),
        torch.tensor([0, 1, 2, 0, 1]),
    )
    expected = torch.nn.functional.cross_entropy(logits, targets, label_smoothing=0.2)
    assert task.training_loss(logits, targets).item() == pytest.approx(expected.item())


@pytest.mark.parametrize(
    "scheduler",
    [
        {"_target_": "transformers.get_cosine_schedule_with_warmup", "num_warmup_steps": 1},
        {"_target_": torch.optim.lr_scheduler.ReduceLROnPlateau, "patience": 0, "threshold": 10},
    ],
)
def test_a_module_takes_classes_under_any_trainer(small, tiny_bert, scheduler):
    _, data = build(**small)
    keys = {"optimizer": {"_target_": torch.optim.RAdam}, "scheduler": scheduler, "optim": {"lr": 0.01}}
    module = CrossEncoderModule(data.tasks, backbone=tiny_bert, metric="macro_f1", **keys)
    (trainer := stock_trainer(max_epochs=2)).fit(module, datamodule=data)
    assert (
        isinstance(trainer.optimizers[0], torch.optim.RAdam)
        and module.scores["dev"]["sentiment"]["metric"] == "macro_f1"
    )
    assert trainer.optimizers[0].param_groups[0]["lr"] < 0.002


def test_python_reads_a_config_folder_whose_data_set_has_a_name(small, tmp_path):
    (tmp_path / "dataset").mkdir()
    text = f"defaults: [file, _self_]\nname: reviews\ntrain: {SAMPLE_DIR}/sentiment-train.csv\n"
    (tmp_path / "dataset" / "reviews.yaml").write_text(text)
    _, data = build(**small, dataset="reviews", config_dir=tmp_path)
    assert [task["name"] for task in data.tasks] == ["reviews"]
    with pytest.raises(SlothError, match="not a folder"):
        sloth.fit(config_dir=tmp_path / "absent")


def test_own_files_mix_with_named_data_sets_and_stay_out_of_wandb(train):
    own = [f"dataset.files.mine.train={SAMPLE_DIR}/sentiment-train.csv", "dataset.weights.mine=2"]
    run = train(*own, "wandb.mode=offline")
    assert list(metrics(run)["dev"]) == ["mine", "sentiment", "paraphrase", "similarity"]
    assert not any(name.startswith("mistakes") for name in read_offline_run(run).tables)
    assert sloth.load(run).predict(["fine"], "mine")[0] in ("negative", "neutral", "positive")


def test_a_near_miss_is_forgiven():
    labels, guesses = torch.tensor([3.0, 2.0, 4.0, 0.0, 1.0]), torch.tensor([2.2, 2.9, 1.0, 3.0, 5.0])
    found = [WithinTolerance(name, 0, 5)(guesses, labels).item() for name in ("precision", "recall", "f1")]
    assert found == pytest.approx([1 / 3, 1 / 2, 0.4])


@pytest.mark.slow
def test_a_pooling_goes_into_onnx(own_run, tmp_path):
    assert "differ from the original's" in command("export", own_run, "-o", tmp_path / "onnx")


def test_encode_takes_sentence_transformers_arguments(train):
    model, texts = sloth.load(train(*SIMILARITY, "model=sbert")), ["one text", "another", "a third one"]
    found = model.encode(
        texts, batch_size=2, normalize_embeddings=True, convert_to_tensor=True, truncate_dim=8
    )
    np.testing.assert_allclose(found, model.encode(texts, normalize=True, width=8), atol=1e-6)
    np.testing.assert_allclose(
        model.encode("text", prompt="one ", show_progress_bar=False), model.encode(texts)[0], atol=1e-6
    )
    cut = model.encode(texts, truncate_dim=8)
    np.testing.assert_allclose(cut, model.encode(texts)[:, :8], atol=1e-6)
    first, _ = model.internals([texts[:2]])
    assert model.internals(texts)[0]["tokens"] == first["tokens"]
    assert first["tokens"][0] == "[CLS]" and first["attentions"].shape[:2] == (2, 2)
    np.testing.assert_allclose(first["hidden_states"][-1].mean(0), model.encode(texts[0]), atol=1e-5)


def test_a_loss_takes_a_tensor(train):
    weight = "+loss.weight={_target_:torch.tensor,data:[1.0,0.0,0.0]}"
    runs = (train(*SENTIMENT, "+loss._target_=torch.nn.CrossEntropyLoss", *more) for more in ([], [weight]))
    plain, weighed = (sloth.load(run).predict_proba(["a film"])[0, 0] for run in runs)
    assert weighed > plain
