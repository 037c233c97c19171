"""No library reports to its maker unless the user says so."""

import inspect
import json
import os
import subprocess
import sys

import pytest

from sloth.inference.export.recipes import onnx_graph

pytestmark = pytest.mark.slow
NEEDED = ("PATH", "PYTHONPATH", "SYSTEMROOT")  # no more: several libraries keep quiet in CI, and under pytest
REPORTING = """
from datasets import config
from huggingface_hub import constants
from mlflow.telemetry.utils import is_telemetry_disabled
from wandb.env import error_reporting_enabled

print([not constants.HF_HUB_DISABLE_TELEMETRY, config.HF_UPDATE_DOWNLOAD_COUNTS,
       not is_telemetry_disabled(), error_reporting_enabled()])
"""


def in_new_home(home, program, *arguments, **variables):
    env = {name: os.environ[name] for name in NEEDED if name in os.environ} | {"HOME": str(home)} | variables
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@pytest.mark.parametrize(
    "program",
    ["import sloth, sys; sloth.load(sys.argv[1]).encode(['a text'])", inspect.getsource(onnx_graph)],
    ids=["prediction", "an export's recipe"],
)
def test_onnx_runtime_makes_no_device_id(tiny_bert, tmp_path, program):
    loaded = in_new_home(tmp_path, f"{program}\nimport sys; print('onnxruntime' in sys.modules)", tiny_bert)
    assert loaded == "True" and not list(tmp_path.rglob("*"))


@pytest.mark.parametrize("first", ["sloth", "datasets, huggingface_hub.constants, sloth"])
def test_the_other_libraries_report_nothing(tmp_path, first):
    assert in_new_home(tmp_path, f"import {first}{REPORTING}") == str([False] * 4)


def test_the_users_own_setting_holds(tmp_path):
    own = {"ORT_DISABLE_TELEMETRY": "0", "HF_HUB_DISABLE_TELEMETRY": "0", "WANDB_ERROR_REPORTING": "true"}
    program = "import json, os, sloth; print(json.dumps(dict(os.environ)))"
    assert json.loads(in_new_home(tmp_path, program, **own)).items() >= own.items()
