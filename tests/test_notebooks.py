"""The notebooks in examples/ run from top to bottom, and show what their text says."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"


def outputs_of(name, folder, monkeypatch):
    """Run a notebook in a folder, and return all that it shows, as text and HTML."""
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = nbformat.read(EXAMPLES / name, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(folder)}}).execute()
    nbformat.write(notebook, folder / name)  # to look at after a failure

    shown = []
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            shown.append(output.get("text") or output.get("data", {}).get("text/html", ""))
    return "\n".join(shown)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_is_stored_without_outputs_and_its_links_resolve(path):
    for cell in nbformat.read(path, as_version=4).cells:
        assert not cell.get("outputs")
        for link in re.findall(r"\]\((\.\./[^)]+)\)", cell.source):
            assert (EXAMPLES / link).is_file(), link


@pytest.mark.slow
def test_from_a_csv_to_a_deployed_model(hub, tmp_path, monkeypatch):
    hub("sentence-transformers/all-MiniLM-L6-v2")
    shown = outputs_of("from-a-csv.ipynb", tmp_path, monkeypatch)  # whose last cell compares the export
    assert "sloth model" in shown and "<svg" in shown
    assert float(re.search(r"accuracy ([\d.]+)%, with", shown)[1]) > 55  # chance is 33


@pytest.mark.slow
def test_from_an_idea_to_a_table(hub, tmp_path, monkeypatch):
    hub("google/bert_uncased_L-2_H-128_A-2")
    shown = outputs_of("from-an-idea.ipynb", tmp_path, monkeypatch)
    assert "loss/penalty" in shown
    assert re.search(r"SBERT \+ penalty +3 ", shown) and r"\begin{tabular}" in shown
