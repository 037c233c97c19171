"""The workspace, as far as the request that would save it. W&B's client is replaced by a stand-in."""

import json
import re
import socket
import sys

import pytest
import wandb
from fake_runs import Task, similarity, write_sweep

from sloth.cli.dashboard import dashboard
from sloth.config.keys import flatten
from sloth.errors import SlothError
from sloth.reports.runs.reading import find_runs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:wandb_workspaces")


class Service:
    app_url = "https://wandb.invalid/"

    def __init__(self):
        self.requests = []

    def execute_graphql(self, query, variables):
        self.requests.append(variables)
        return {"upsertView": {"view": {"id": "1", "name": variables["name"]}}}

    def panels(self) -> dict[str, list[dict]]:
        (request,) = self.requests
        sections = json.loads(request["spec"])["section"]["panelBankConfig"]["sections"]
        return {section["name"]: [panel["config"] for panel in section["panels"]] for section in sections}


@pytest.fixture(autouse=True)
def service(monkeypatch):
    service = Service()

    class Api:
        default_entity = "ada"

        def __init__(self):
            self._service_api = service

    monkeypatch.setattr(wandb, "Api", Api)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))
    return service


def test_the_default_workspace_has_the_papers_tasks_the_loss_terms_and_the_head_grid(service, capsys):
    dashboard()
    panels = service.panels()
    assert list(panels) == ["Overview", "sst", "quora", "sts", "Loss", "Sweeps", "Training"]
    assert panels["sts"][0]["metrics"] == ["dev/sts/pearson", "train/sts/pearson"]
    assert panels["Loss"][1]["metricRegex"] == "^loss/"
    assert [column["accessor"] for column in panels["Sweeps"][0]["columns"]] == [
        *(f"config:head.{key}.value" for key in ("layers", "dropout", "layernorm", "pooling")),
        "summary:best/overall",
    ]
    assert capsys.readouterr().out.startswith("https://wandb.invalid/ada/sloth?nw=")


def test_panels_name_only_what_the_given_runs_log(service, tmp_path):
    tasks = Task("reviews"), similarity()
    write_sweep(tmp_path, ({"reg": "none"}, *tasks), ({"reg": "smart", "optim.lr": 0.1}, *tasks), seeds=[0])
    dashboard([tmp_path], entity="lab", project="paper")
    panels, run = service.panels(), find_runs([tmp_path])[0]
    assert (service.requests[0]["entityName"], service.requests[0]["projectName"]) == ("lab", "paper")
    plotted = {name for task in tasks for panel in panels[task.name] for name in panel["metrics"]}
    assert {"dev/reviews/accuracy", "dev/sts/pearson"} <= plotted <= set(run.history)
    keys = [column["displayName"] for column in panels["Sweeps"][1]["columns"][:-1]]
    assert keys == ["presets.reg", "optim.lr"]
    assert set(keys) <= set(flatten(run.config))


def test_a_dry_run_sends_nothing(service, capsys):
    dashboard(dry_run=True)
    assert "Sweeps: Head grid" in capsys.readouterr().out
    assert not service.requests


def test_a_refusal_gives_its_cause_and_a_cure(service, monkeypatch):
    def refuse(query, variables):
        raise wandb.errors.CommError("permission denied")

    monkeypatch.setattr(service, "execute_graphql", refuse)
    with pytest.raises(SlothError, match=r"permission denied\nRun wandb login"):
        dashboard()


def test_a_name_that_wandb_would_refuse_is_caught_first():
    with pytest.raises(SlothError, match="without emoji"):
        dashboard(name="🦥")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb_workspaces.workspaces", None)
    with pytest.raises(SlothError, match="'dashboard' extra"):
        dashboard()


def test_test_and_evaluation_scores_the_dev_loss_and_the_gradient_norm_have_panels(service, tmp_path):
    write_sweep(tmp_path, ({}, similarity(), similarity(eval_name="onwn", checksum="onwn")), seeds=[0])
    file = tmp_path / "0/metrics.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"test": {"sts": {"pearson": 0.5}}}))
    dashboard([tmp_path])
    panels = service.panels()
    bars = [
        name.removeprefix("summary_metrics.") for panel in panels["Overview"][2:] for name in panel["metrics"]
    ]
    assert bars == ["test/sts/pearson", "eval/onwn/pearson"]
    assert set(bars) <= find_runs([tmp_path])[0].final_scores().keys()
    assert re.search(panels["Loss"][2]["metricRegex"], "dev/sts/loss")
    assert panels["Training"][2]["metrics"] == ["grad_norm"]
