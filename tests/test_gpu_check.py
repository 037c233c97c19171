"""As much of the GPU check as a CPU can run."""

import json
import sys
import tarfile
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


def test_a_pack_that_does_not_suit_the_machine_says_how_to_make_one(tmp_path, monkeypatch):
    def pack_for(python):
        with tarfile.open(gpu.PACK, "w:xz") as archive:
            archive.add(__file__, f"python{python}/packed.py")

    monkeypatch.setattr(gpu, "PACK", tmp_path / "pack.tar.xz")
    pack_for("2.7")
    with pytest.raises(SystemExit, match=f"--pack --python {gpu.THIS_PYTHON}"):
        gpu.unpack(tmp_path / "first")

    pack_for(gpu.THIS_PYTHON)
    assert Path(gpu.unpack(tmp_path / "second")["PYTHONPATH"], "packed.py").is_file()

    monkeypatch.setattr(gpu, "EXPECTED", gpu.EXPECTED | {"absent-package"})
    with pytest.raises(SystemExit, match=r"--pack --add absent-package\.$"):
        gpu.unpack(tmp_path / "third")
