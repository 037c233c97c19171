import sys

from helpers import run


def imported_by(*words, ok=True):
    said = run(sys.executable, "-X", "importtime", "-m", "sloth", *words, ok=ok).stderr
    return said, {line.split("|")[-1].strip() for line in said.splitlines()}


def test_help_imports_nothing_heavy():
    _, modules = imported_by("search", "--help")
    assert "typer" in modules and not modules & {"torch", "scipy", "matplotlib", "pyarrow", "fastapi"}


def test_a_mistaken_path_is_refused_before_torch_is_imported(tmp_path):
    words = "search", tmp_path / "absent", "corpus.csv", "--query", "why", "--index", tmp_path / "index"
    said, modules = imported_by(*words, ok=False)
    assert "is not a folder" in said and "torch" not in modules
