"""Every preset composes, parts work together in whole runs, and meaningless combinations are refused."""

import pytest
import torch
import yaml
from helpers import assemble, best_weights, checkpoint, identical, metrics, planned, rows

import sloth
from sloth.errors import SlothError
from sloth.files import conf_dir
from sloth.lightning.assembly import make_terms

PRESETS = [f"{file.parent.name}={file.stem}" for file in sorted(conf_dir().glob("*/*.yaml"))]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_yaml_file_composes(tiny_bert, preset):
    group, name = preset.split("=")
    settings = planned([preset, f"backbone.name={tiny_bert}"])
    assert settings.presets.get(group, name) == (
        None if group == "backbone" else name
    )  # its name is replaced
    assert set(make_terms(settings.model_copy(update={"aux": {}}))) == set(settings.reg)


def test_the_papers_presets_have_the_papers_settings(tiny_bert):
    def preset(name):
        return planned([f"experiment={name}", f"backbone.name={tiny_bert}"])

    sst, quora, pairs = preset("sloth_sst"), preset("sloth_quora"), preset("sbert_pairs")
    assert (sst.dataset.name, sst.batch_size, sst.head.dropout) == (
        "sst",
        64,
        0.4,
    )
    assert (sst.optim.lr, sst.optim.head_lr, sst.trainer.max_epochs) == (1e-5, 1e-5, 20)
    assert sst.reg["siar"].model_extra == {
        "epsilon": 1e-5,
        "sigma": 1e-5,
        "eta": 1e-3,
        "steps": 1,
        "same_dropout": False,
    }
    assert (quora.batch_size, quora.head.layers, quora.head.layernorm, list(quora.aux)) == (
        16,
        2,
        True,
        ["mnrl"],
    )
    assert pairs.dataset.weights == {"quora": 1.0, "sts": 1.0, "sick_as_sts": 0.3}
    assert (pairs.model.name, pairs.head.width, pairs.head.dropout, pairs.optim.halve_after) == (
        "sbert",
        256,
        0.3,
        5,
    )
    assert {name: term.weight for name, term in pairs.reg.items()} == {"noise": 0.01, "l2": 0.01}


@pytest.mark.parametrize(
    "overrides",
    [
        "reg=smart aux=mnrl backbone.activation_checkpointing=true head.pooling=cls",
        "model=sbert reg=smart_paper reg.bregman.perturbed=true aux=mnrl head=mlp",
        "model=sbert reg=[noise,l2,rdrop] head.pair=concat head.pooling=pooler",
        "reg=smart trainer.precision=bf16 head.pooling=max dataset.class_weights=true",
    ],
)
def test_whole_runs_log_each_term_by_name(train, quick, overrides):
    run = train(*overrides.split(), "trainer.max_steps=9")
    config = yaml.safe_load((run / "config.yaml").read_text())
    losses = {
        name.removeprefix("loss/"): float(value)
        for row in rows(run / "history.csv")
        for name, value in row.items()
        if name.startswith("loss/") and value
    }
    assert set(losses) == {"total", "sentiment", "paraphrase", "similarity", *config["reg"], *config["aux"]}
    assert min(losses.values()) > 0 and metrics(run)["status"] == "finished"


@pytest.mark.parametrize("model", ["cross", "sbert"])
def test_a_frozen_backbone_stays_as_it_was(train, quick, model):
    before = dict(assemble(*quick, f"model={model}")[2].named_parameters())
    after = best_weights(train(f"model={model}", "backbone.freeze=true", "reg=smart", "trainer.max_steps=9"))
    assert {name for name in after if not torch.equal(after[name], before[name])} == {
        name for name in after if name.startswith("heads.")
    }


def test_distilling_with_mined_pairs_and_no_labels(train):
    run = train(
        "model=sbert",
        "aux=distill",
        f"aux.distill.teacher={train()}",
        "aux.distill.mined_pairs=8",
        "task_weight=0",
        "trainer.max_steps=-1",
        "trainer.max_epochs=1",
    )
    assert metrics(run)["steps"] == 11
    assert all(
        float(row["loss/total"]) == pytest.approx(float(row["loss/distill"]))
        for row in rows(run / "history.csv")
        if row["loss/total"]
    )


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("aux=mnrl ~dataset.weights.paraphrase", "needs a task with pairs and two classes"),
        ("aux=mnrl objective=mlm", "needs a task with pairs and two classes"),
        ("head.pair=cosine", "a cross-encoder makes only one vector"),
        ("aux=mnrl aux.mnrl.positives_only=true model=sbert", "head.pair=cosine"),
        ("aux=mnrl task_weight=0", "nothing would teach the task sentiment"),
        ("aux=distill", "needs a teacher"),
        ("reg=rdrop backbone.dropout=0 head.dropout=0", "no active dropout"),
        ("reg=bregman reg.bregman.perturbed=true", "needs the adversarial term"),
        ("reg=smart reg.siar.epsilon=-1", "reg.siar.epsilon=-1: should be greater than 0"),
        ("pairs.swap=true objective=mlm", "order does not matter"),
        ("optim.task_lr.similarty=1e-3", "Did you mean similarity"),
    ],
)
def test_a_meaningless_combination_is_refused_at_start_up(train, tmp_path, overrides, reason):
    with pytest.raises(SlothError, match=reason):
        train(*overrides.split(), f"output_dir={tmp_path}/run")
    assert not (tmp_path / "run").exists()


def test_pre_training_then_fine_tuning(train, tiny_roberta, capsys):
    first = train("objective=mlm", f"backbone.name={tiny_roberta}", "trainer.max_steps=30", "optim.lr=3e-3")
    losses = [float(row["dev/mlm/loss"]) for row in rows(first / "history.csv") if row["dev/mlm/loss"]]
    assert losses[-1] < losses[0]
    second = train(f"init_from={first}", "backbone.freeze=true")
    assert "sentiment: a new head" in capsys.readouterr().err
    backbones = [
        {name: each for name, each in best_weights(run).items() if name.startswith("backbone")}
        for run in (first, second)
    ]
    assert identical(*backbones)

    third = train(f"init_from={second}", "aux=mnrl", "optim.lr=1e-9")
    assert "paraphrase: continuing with the head" in capsys.readouterr().err
    torch.testing.assert_close(best_weights(third), best_weights(second))


def test_a_checkpoint_without_a_masked_language_head_gets_a_tied_one(train, tiny_bert, tmp_path, capsys):
    from transformers import BertModel

    BertModel.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text((tiny_bert / "vocab.txt").read_text())
    state = checkpoint(train("objective=mlm", f"backbone.name={tmp_path}"))["state_dict"]
    assert "training a new one, tied to the embeddings" in capsys.readouterr().err
    assert torch.equal(
        state["encoder.heads.mlm.words.weight"], state["encoder.backbone.embeddings.words.weight"]
    )


def test_fit_returns_a_pre_trained_model_to_go_on_from(small, tmp_path):
    keys = small | {"trainer.max_steps": 1, "wandb.mode": "disabled"}
    stage = sloth.fit(**keys, objective="mlm", output_dir=tmp_path / "first")
    with pytest.raises(SlothError, match="only pre-trained"):
        stage.predict(["A film."])
    assert sloth.fit(**keys, init_from=stage.folder, output_dir=tmp_path / "second").tasks[0] == "sentiment"
