"""A run that stops before blending leaves half a model, which nothing may open."""

import json
import shutil

import pytest
from helpers import command
from made_up import accuracy, fit, keyword_rows

import sloth


def stop_before_blending(folder, backbone, **keys):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sloth.training.results.write_results", interrupt)
        fit(keyword_rows(), folder, backbone, **keys)
    return folder


def as_an_earlier_release_left_it(run):
    path = run / "model" / "model.json"
    spec = json.loads(path.read_text())
    del spec["awaits_blend"]
    path.write_text(json.dumps(spec))


@pytest.fixture(scope="module")
def stopped(tiny_bert, tmp_path_factory):
    return stop_before_blending(tmp_path_factory.mktemp("stopped") / "run", tiny_bert, baselines="blend")


@pytest.mark.parametrize("is_marked", [True, False])
def test_every_route_refuses_half_a_model(stopped, tiny_bert, tmp_path, is_marked):
    run = shutil.copytree(stopped, tmp_path / "run")
    if not is_marked:
        as_an_earlier_release_left_it(run)
    routes = [
        lambda: sloth.load(run),
        lambda: sloth.load(run / "model"),
        lambda: command("export", run, "-o", tmp_path / "export"),
        lambda: fit(keyword_rows(seed=1), tmp_path / "update", tiny_bert, init_from=run),
        lambda: fit(
            keyword_rows(seed=1),
            tmp_path / "student",
            tiny_bert,
            aux="distill",
            **{"aux.distill.teacher": run},
        ),
    ]
    for route in routes:
        with pytest.raises(sloth.SlothError, match="resume=true"):
            route()


def test_a_copy_of_the_model_folder_is_refused_too(stopped, tmp_path):
    with pytest.raises(sloth.SlothError, match="resume=true"):
        sloth.load(shutil.copytree(stopped / "model", tmp_path / "copy"))


@pytest.mark.parametrize("is_marked", [True, False])
def test_resuming_gives_the_whole_model(stopped, tiny_bert, tmp_path, is_marked):
    run = shutil.copytree(stopped, tmp_path / "run")
    if not is_marked:
        as_an_earlier_release_left_it(run)
    model = fit(keyword_rows(), run, tiny_bert, baselines="blend", resume=True)
    assert accuracy(model, keyword_rows(seed=1)) == 1


def test_a_stopped_run_that_would_not_be_blended_still_loads(tiny_bert, tmp_path):
    run = stop_before_blending(tmp_path, tiny_bert, baselines="none")
    assert sloth.load(run).classes() == ["down", "up"]
    as_an_earlier_release_left_it(run)
    assert sloth.load(run).classes() == ["down", "up"]
