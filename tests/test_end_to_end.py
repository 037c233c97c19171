"""What a user types: installs, documented examples, the papers' scripts, and real data."""

import csv
import os
import sys
import sysconfig
from pathlib import Path

import pytest
import requests
from helpers import TRAIN, metrics, rows, run, start

import sloth
from sloth.data.datasets.catalog import load_named
from sloth.reports.runs.reading import find_runs

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
ON_PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_and_serves_from_any_folder(quick, tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)  # by way of the sdist
        (package,) = tmp_path.glob("dist/*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    # Borrow the dependencies. A folder added this way has its own .pth files, the editable one too, ignored.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (elsewhere := tmp_path / "elsewhere").mkdir()

    assert str(site) in run(python, "-c", "import sloth; print(sloth.__file__)", cwd=elsewhere).stdout
    printed = run(python, "-m", "sloth.train", "model=sbert", "reg=smart", *quick, cwd=elsewhere).stdout
    (finished,) = find_runs([elsewhere / "runs"])
    assert finished.status == "finished" and (finished.folder / "report.html").is_file()
    assert "pearson" in printed and "not a benchmark" in printed and "sloth predict runs/" in printed
    assert "reg: " in run(python.with_name("sloth"), "train", "--help", cwd=elsewhere).stdout

    server = start(python.with_name("sloth"), "serve", finished.folder, "--port", 0, cwd=elsewhere)
    try:
        url = server.stdout.readline().split()[-1]
        assert len(requests.post(f"{url}/embed", json={"inputs": "a text"}, timeout=60).json()[0]) == 32
    finally:
        server.kill()


def test_a_papers_script_trains_its_models_and_writes_their_leaderboard_files(tiny_bert, real_data, tmp_path):
    small = [f"backbone.name={tiny_bert}", "dataset.limit=16", "trainer.max_steps=1", "wandb.mode=disabled"]
    env = ON_PATH | {"SLOTH_DATA_DIR": str(real_data.resolve())}
    run(ROOT / "experiments" / "papers" / "sloth.sh", "table3", *small, cwd=tmp_path, env=env)
    assert sorted(task for each in find_runs([tmp_path]) for task in each.tasks) == ["quora", "sst", "sts"]
    written = list(tmp_path.glob("runs/sloth-paper/table3/leaderboard/*.csv"))
    assert {"quora-dev", "sst-dev", "sst-test", "sts-dev", "sts-test"} <= {file.stem for file in written}
    assert {len(file.read_text().splitlines()) for file in written} == {17}


def test_bert_tiny_learns_real_sts(real_data, hub, tmp_path):
    hub("google/bert_uncased_L-2_H-128_A-2")
    run(*TRAIN, "backbone=bert-tiny", "dataset=sts", f"output_dir={tmp_path}")
    assert metrics(tmp_path)["dev"]["sts"]["rows"] == 863
    assert metrics(tmp_path)["dev"]["sts"]["pearson"] >= 0.79
    assert len(rows(tmp_path / "predictions" / "sts-test.csv")) == 1725


def test_a_users_file_of_quora_pairs_trains_with_nothing_named(real_data, hub, tmp_path):
    hub("google/bert_uncased_L-2_H-128_A-2")
    quora = load_named("quora")
    for name, split, count in (("tickets", quora.train, 20_000), ("unseen", quora.dev, 5_000)):
        with (tmp_path / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            table = [
                ("yes" if label else "no", *texts)
                for label, texts in zip(split.labels, split.texts, strict=True)
            ]
            csv.writer(file).writerows([("Same issue?", "New ticket", "Old ticket"), *table[:count]])
    keys = [
        "backbone=bert-tiny",
        "dataset=file",
        "dataset.train=tickets.csv",
        "trainer.max_epochs=1",
        "output_dir=run",
    ]
    run(*TRAIN, *keys, cwd=tmp_path)
    accuracy = sloth.load(tmp_path / "run").evaluate(tmp_path / "unseen.csv")["accuracy"]
    print(f"accuracy on unseen pairs: {accuracy:.4f}")
    assert accuracy >= 0.75
