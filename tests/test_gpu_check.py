"""As much of the GPU check as a CPU can run."""

import json
import sys
from pathlib import Path

import gpu
import pytest
from helpers import run


@pytest.mark.slow
def test_the_checks_that_need_no_gpu_pass(tmp_path):
    run(sys.executable, Path(gpu.HERE, "gpu_check.py"), "--cpu", "-o", tmp_path / "found.json")
    assert [row["result"] for row in json.loads((tmp_path / "found.json").read_text())["rows"]] == ["ok"] * 7


def test_what_is_packed_leaves_out_what_the_machine_has():
    found = gpu.needed(["hydra-core"], {gpu.canonical("PyYAML==6.0")})
    assert "omegaconf" in found and "pyyaml" not in found
