"""What Windows does differently, simulated on Linux."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import command
from search_data import FAQ

import sloth

MEMORY_MAPS = Path("/proc/self/maps")


@pytest.fixture
def mapped_files_are_locked(monkeypatch):
    """Refuse, as Windows does, to replace or delete a file that this process has mapped into memory."""
    if not MEMORY_MAPS.exists():
        pytest.skip("only Linux lists a process's mapped files")

    def guarded(function):
        def call(*paths, dir_fd=None):
            folder = Path(f"/proc/self/fd/{dir_fd}").readlink() if dir_fd else ""
            for path in paths:
                if f" {Path(folder, path).resolve()}\n" in MEMORY_MAPS.read_text():
                    pytest.fail(f"{path} is still mapped into memory")
            return function(*paths, **{"dir_fd": dir_fd} if dir_fd else {})

        return call

    monkeypatch.setattr(os, "replace", guarded(os.replace))
    monkeypatch.setattr(os, "unlink", guarded(os.unlink))


def test_an_index_is_updated(tiny_bert, tmp_path, mapped_files_are_locked):
    answers = [answer for _, answer in FAQ]
    model = sloth.load(tiny_bert)
    model.search(["a question"], answers[:5], index=tmp_path / "index")
    updated = model.search(["a question"], answers[:9], index=tmp_path / "index")
    assert updated == model.search(["a question"], answers[:9], index=tmp_path / "index")


@pytest.mark.slow
def test_redirected_output_is_utf8_whatever_the_code_page(tmp_path):
    lines = [f"text number {number},{'好' if number % 2 else '坏'}" for number in range(40)]
    file = tmp_path / "train.csv"
    file.write_text("\n".join(["text,label", *lines]), encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "-m", "sloth", "inspect", file],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert result.returncode == 0, result.stderr
    assert "好" in result.stdout.decode()


@pytest.mark.parametrize("format", ["transformers", "sentence-transformers"])
def test_a_sentence_model_is_exported(train, tmp_path, mapped_files_are_locked, format):
    command(
        "export", train("model=sbert"), "--task", "similarity", "--format", format, "-o", tmp_path / "out"
    )
    assert (tmp_path / "out" / "model.safetensors").is_file()
