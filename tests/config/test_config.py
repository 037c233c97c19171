import sys

import pytest
import pytorch_lightning as pl
from command_line import settings_of_command
from helpers import TRAIN, planned, run

import sloth
from sloth.config.composing import compose_settings
from sloth.config.instantiating import instantiate
from sloth.config.keywords import as_overrides
from sloth.errors import SlothError
from sloth.models.planning.plan import read_and_plan
from sloth.train import main


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("optim.lrr=1", "There is no key optim.lrr. Did you mean optim.lr?"),
        ("trainer.max_epoch=1", "trainer.max_epoch.*Did you mean trainer.max_epochs?"),
        ("optim.learning_rate=1", "Did you mean optim.lr?"),
        ("epochs=1", "Did you mean trainer.max_epochs?"),
        ("+head.depth=1", "head.depth=1: there is no such key"),
        ("model=sbrt", "There is no model named sbrt. Did you mean sbert?"),
        ("reg.siar.epsilon=1", "Add reg=siar"),
        ("dataset.train=a.csv", "Add dataset=file"),
        ("head.dropout=1.5", "head.dropout=1.5: should be less than 1"),
        ("head.pooling=sum", "should be 'mean', 'cls', 'max', 'pooler' or 'own'"),
        ("optim.lr=fast", "optim.lr=fast: should be a valid number"),
        ("optim.lr=0", "optim.lr=0: should be greater than 0"),
        (f"seed={2**64}", "seed=18446744073709551616: should be less than"),
        ("head.width=99999999999", "head.width=99999999999: should be less than or equal to 16384"),
        ("batch_size=0", "batch_size=0: should be greater than 0"),
        ("trainer.devices=two", "trainer.devices=two: .*'auto'"),
        ("trainer.max_epochs=-1", "set max_epochs or max_steps"),
        ("seed=1,2", "multirun"),
        ("batch_size", "Bad override"),
        ("resume=true", "needs the run's folder"),
        ("init_from=nowhere", "nowhere is not a folder"),
        ("backbone.name=/no/such/folder", "/no/such/folder is not a folder"),
    ],
)
def test_a_mistake_is_named(tiny_bert, override, said):
    with pytest.raises(SlothError, match=said):
        planned([f"backbone.name={tiny_bert}", override])


@pytest.mark.parametrize(
    "name", ["données #1", "a=b", "it's [x], (y)", 'say "hi"', "123", "back\\slash\\", "a\\'b", "x~"]
)
def test_paths_and_column_names_stay_text(tiny_bert, name):
    overrides = ["dataset=file", f"dataset.train={name}", f"dataset.label={name}", "dataset.separator=,"]
    dataset = planned([f"backbone.name={tiny_bert}", *overrides, "dataset.text=[Frage é,2]"]).dataset
    assert (dataset.train, dataset.label, dataset.text, dataset.separator) == (
        name,
        name,
        ["Frage é", "2"],
        ",",
    )


def test_a_file_or_column_of_the_exact_name_wins_over_interpolation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in${seed}.csv").write_text("${seed} text,${nothing}\na b c,yes\nd e f,no\n")
    keys = ["dataset.train=in${seed}.csv", "dataset.text=[${seed} text]", "dataset.label=${nothing}"]
    keys += ["dataset.dev=dev${seed}.csv", "output_dir=o${seed}", "dataset.group=${nothing}"]
    settings = settings_of_command("dataset=file", *keys)
    dataset = settings.dataset
    assert (dataset.train, dataset.text, dataset.label) == ("in${seed}.csv", ["${seed} text"], "${nothing}")
    assert (dataset.group, dataset.dev, settings.output_dir) == ("${nothing}", "dev0.csv", "o0")


@pytest.mark.parametrize("name", ["o${seed}", "${oc.env:HOME}", "a\\${b}", "${", "???", "yes, it's [so]"])
def test_values_given_to_fit_are_literal(small, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    table = [{name: f"text {row}", "label": ["a", "b"][row % 2]} for row in range(20)]
    keys = {"dataset.text": [name], "trainer.max_steps": 1, "wandb.mode": "disabled", "output_dir": name}
    for _ in range(2):  # the second reads the stored config
        model = sloth.fit(table, **small, **keys, resume=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert model.predict([{name: "text"}]) in (["a"], ["b"])


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("--epochs 3", "trainer.max_epochs=3"),
        ("model=sbert --learning-rate=1e-4", "optim.lr=1e-4"),
        ("-m --batch-size 8 seed=0,1", "batch_size=8"),
        ("--model sbert", "model=sbert"),
        ("--resume", "resume=true"),
    ],
)
def test_a_flag_of_other_programs_is_answered_with_its_key(words, meant):
    with pytest.raises(SystemExit, match=rf"has no flag --.*Did you mean {meant}\?"):
        main(words.split())


def test_the_recipe_goes_by_width_and_yields_to_the_user(tiny_bert):
    def recipe(*overrides):
        settings = planned([f"backbone.name={tiny_bert}", *overrides])
        return settings.optim.lr, settings.optim.head_lr, settings.trainer.max_epochs

    assert recipe() == (3e-4, 3e-3, 4)
    assert recipe("dataset=sst") == (3e-4, 3e-3, 2)
    assert recipe("backbone.freeze=true") == (1e-2, 1e-2, 4)
    assert recipe("optim.lr=1e-5", "trainer.max_steps=7") == (1e-5, 1e-4, None)


@pytest.mark.parametrize(
    "mistake",
    ["optim.lrr=1", "head.layers=-1", "dataset=file dataset.train=absent.csv", "backbone.name=./absent"],
)
def test_the_command_refuses_before_importing_torch(tiny_bert, tmp_path, mistake):
    command = [sys.executable, "-X", "importtime", *TRAIN[1:], f"backbone.name={tiny_bert}", *mistake.split()]
    lines = run(*command, ok=False, cwd=tmp_path).stderr.splitlines()
    (message,) = (line for line in lines if not line.startswith("import time:"))
    assert message.startswith("error: ")
    assert not any(line.endswith("| torch") or " torch." in line for line in lines)
    assert not list(tmp_path.iterdir())


def test_an_experiment_that_overrules_a_typed_preset_says_so(tiny_bert, capsys):
    planned([f"backbone.name={tiny_bert}", "experiment=sbert_sentiment", "head=linear", "head.dropout=0.2"])
    assert "The experiment sets head.layers=1 over head=linear." in capsys.readouterr().err


def test_init_from_records_the_backbone_that_is_really_trained(train, tiny_bert, capsys):
    settings = read_and_plan(compose_settings(["backbone=bert-base", f"init_from={train()}"]), {}).settings
    assert (settings.backbone.name, settings.presets["backbone"]) == (str(tiny_bert), None)
    assert "bert-base-uncased is not used" in capsys.readouterr().err


def test_the_papers_presets_use_bert_base(hub):
    hub("google-bert/bert-base-uncased")
    for name in ("sloth_sts", "sbert_pairs"):
        assert planned([f"experiment={name}"]).presets["backbone"] == "bert-base"


def test_an_argument_may_name_a_class_and_its_text_stays_text():
    keys = {"_target_": "own_parts.Holder", "held._target_": "torch.nn.Dropout", "held.p": 0.3}
    settings = compose_settings(as_overrides({"callbacks": {"own": keys | {"note": "${seed}"}}}))
    holder = instantiate(settings.callbacks["own"], "callbacks.own", pl.Callback)
    assert (holder.held.p, holder.note) == (0.3, "${seed}")
