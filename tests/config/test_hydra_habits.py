"""What people who know Hydra expect of `sloth train`."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml
from command_line import settings_of_command
from helpers import best_weights, identical, metrics, run
from test_formats import restore

from sloth.config.composing import compose_settings
from sloth.config.overrides import protect
from sloth.config.presets import preset_files
from sloth.config.quoting import quote
from sloth.config.settings import parse_settings
from sloth.reports.runs.reading import Run
from sloth.train import main
from sloth.training.run import Job
from sloth.training.worker import launch

AWKWARD = "Customer no. (new), it's #1"


@pytest.mark.parametrize("key", ["group", "time", "split"])
def test_the_columns_that_split_the_data_stay_text(key):
    dataset = compose_settings(["dataset=file", f"dataset.{key}={AWKWARD}"]).dataset
    assert getattr(dataset, key) == AWKWARD


@pytest.mark.parametrize("plus", ["", "+"])
def test_the_file_of_an_evaluation_set_stays_text(plus):
    assert protect([f"{plus}dataset.eval.sts-12={AWKWARD}"]) == [f"++dataset.eval.sts-12={quote(AWKWARD)}"]


@pytest.mark.parametrize("preset", ["experiment=bert_sts", "trainer=cpu", "debug=fdr"])
def test_an_optional_group_is_chosen_with_or_without_a_plus(preset):
    settings = compose_settings([f"+{preset}"])
    group, name = preset.split("=")
    assert settings.presets[group] == name
    assert settings.recipe() == compose_settings([preset]).recipe() != compose_settings([]).recipe()


@pytest.mark.parametrize("name", preset_files("debug"))
def test_debugging_beats_an_experiment_and_yields_to_typed_keys(name):
    settings = compose_settings(
        ["experiment=bert_sts", "trainer=ddp", f"debug={name}", "trainer.max_epochs=7"]
    )
    assert (settings.trainer.accelerator, settings.wandb.mode) == ("cpu", "disabled")
    assert settings.trainer.max_epochs == 7 and not settings.trainer.is_distributed


@pytest.mark.parametrize("name", preset_files("trainer"))
def test_a_trainer_preset_is_valid(name):
    assert compose_settings([f"trainer={name}"]).trainer.is_distributed == name.startswith("ddp")


def test_a_run_records_the_option_of_a_users_own_group(tmp_path):
    (tmp_path / "method").mkdir()
    (tmp_path / "method" / "big.yaml").write_text("# @package _global_\nbatch_size: 64\n")
    settings = settings_of_command("--config-dir", tmp_path, "+method=big")
    assert (settings.presets["method"], settings.batch_size) == ("big", 64)


@pytest.fixture(scope="module")
def project(tiny_bert, tmp_path_factory):
    """A folder with a data file and a run, `runs/first`, that was started there with relative paths."""
    folder = tmp_path_factory.mktemp("project")
    rows = [f"word {row} is {label},{label}" for row, label in enumerate(["good", "bad"] * 20)]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("data.csv").write_text("\n".join(["${text},label", *rows]))
        keys = ["dataset=file", "dataset.train=data.csv", "dataset.text=${text}", "reg=rdrop", "seed=3"]
        keys += [f"backbone.name={tiny_bert}", "trainer.max_steps=2", "wandb.mode=disabled", "baselines=none"]
        launch(Job(settings_of_command(*keys, "output_dir=runs/first", "overwrite=true")))
    return folder


def test_a_saved_config_trains_the_same_model_in_a_new_folder(project, tmp_path, monkeypatch):
    first = project / "runs" / "first"
    before = {file: file.read_bytes() for file in first.rglob("*") if file.is_file()}
    monkeypatch.chdir(project / "runs")  # from where the stored path of the data leads nowhere
    settings = settings_of_command("--config-path", "first", "--config-name", "config")
    monkeypatch.chdir(tmp_path)
    launch(Job(settings))

    (second,) = (tmp_path / "runs").iterdir()
    assert identical(best_weights(first), best_weights(second))
    assert metrics(first)["dev"] == metrics(second)["dev"]
    assert before == {file: file.read_bytes() for file in first.rglob("*") if file.is_file()}


@pytest.mark.parametrize("stored", ["cross", "sbert"])
def test_the_first_releases_config_gives_the_same_recipe_and_plan(stored, tmp_path, monkeypatch):
    folder = restore(Path(__file__).parents[1] / "formats" / "1" / stored, tmp_path)
    shutil.copytree(folder / "model", tmp_path / "start")  # which these runs name as init_from
    monkeypatch.chdir(tmp_path)
    launch(Job(settings_of_command("--config-path", "run", "output_dir=again")))

    before = Run.read(folder).config
    again = Run.read(tmp_path / "again").config
    del before["provenance"]
    assert again.pop("provenance")["plan"] == 1
    assert parse_settings(again).recipe() == parse_settings(before).recipe()


def test_keys_and_presets_change_a_saved_config(project, monkeypatch):
    monkeypatch.chdir(project)
    same = settings_of_command("--config-path", "runs/first")
    assert (list(same.reg), same.presets["reg"], same.seed) == (["rdrop"], "rdrop", 3)

    changed = settings_of_command("seed=4", "-cp", "runs/first", "reg=l2", "dataset.group=id", "debug=fdr")
    assert (list(changed.reg), changed.presets["reg"], changed.seed) == (["l2"], "l2", 4)
    assert (changed.dataset.train, changed.dataset.group) == ("data.csv", "id")
    assert changed.trainer.fast_dev_run


def test_a_saved_config_resumes_its_own_run_when_asked_to(project, monkeypatch, capsys):
    monkeypatch.chdir(project)
    launch(Job(settings_of_command("--config-path", "runs/first", "resume=true")))
    assert "runs/first is finished already" in capsys.readouterr().err


def test_a_saved_configs_loggers_write_to_the_new_folder(project, tmp_path):
    config = yaml.safe_load((project / "runs/first/config.yaml").read_text())
    config["loggers"] = {
        "csv": {"_target_": "pytorch_lightning.loggers.CSVLogger", "save_dir": "runs/first/logs"}
    }
    (tmp_path / "copy.yaml").write_text(yaml.safe_dump(config))
    settings = settings_of_command("--config-path", tmp_path, "--config-name", "copy")
    assert settings.output_dir != "runs/first"
    assert settings.loggers["csv"].arguments["save_dir"] == f"{settings.output_dir}/logs"


@pytest.mark.parametrize("option", ["+method=plain", "experiment=sloth_sts"])
def test_a_saved_run_cannot_pass_for_another_method(project, tmp_path, option):
    config = yaml.safe_load((project / "runs/first/config.yaml").read_text())
    config["presets"] |= {"method": "sam", "experiment": "sloth_sst"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert settings_of_command("--config-path", tmp_path, "reg=rdrop").presets["method"] == "sam"
    with pytest.raises(SystemExit, match="cannot take them back"):
        settings_of_command("--config-path", tmp_path, option)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "There is no"), ("lr: 1", "not the config of a training")]
)
def test_a_config_path_without_a_run_is_refused(tmp_path, content, cause):
    if content:
        (tmp_path / "config.yaml").write_text(content)
    with pytest.raises(SystemExit, match=cause):
        settings_of_command("--config-path", tmp_path)


@pytest.mark.parametrize(
    ("line", "completions"),
    [
        ("sloth train model=s", ["model=sbert"]),
        ("sloth train optim.warm", ["optim.warmup="]),
        ("sloth train -m dataset=file dataset.train=données(1).csv dataset.lab", ["dataset.label="]),
        ("sloth train model=nonsense --conf", []),
        ("sloth predict mod", []),
    ],
)
def test_tab_completion(line, completions, monkeypatch, capsys):
    monkeypatch.setenv("COMP_LINE", line)
    monkeypatch.setattr(sys, "argv", ["sloth"])
    main(["-sc", "query=bash"])
    printed = capsys.readouterr()
    assert (printed.out.split(), printed.err) == (completions, "")


@pytest.mark.slow
def test_tab_completion_in_bash(tmp_path):
    program = tmp_path / "sloth"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m sloth "$@"\n')
    program.chmod(0o755)
    script = f"""
        PATH="{tmp_path}:$PATH"
        eval "$(sloth train -sc install=bash)"
        complete -p sloth
        COMP_LINE="sloth train reg=rd" COMP_CWORD=2 hydra_bash_completion
        echo "${{COMPREPLY[@]}}"
    """
    rule, completion = run("bash", "-c", script).stdout.splitlines()
    assert "hydra_bash_completion" in rule and completion == "reg=rdrop"
