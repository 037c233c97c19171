"""Every module, and prediction, on a device that refuses to mix its tensors with the CPU's."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_everything_runs_on_a_simulated_gpu(tmp_path):
    checks = Path(__file__).with_name("on_simulated_gpu.py")
    command = [sys.executable, "-m", "pytest", checks, "-q", "--tb=short", f"--basetemp={tmp_path / 'files'}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
