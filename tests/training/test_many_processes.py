"""Data-parallel training with real processes on the CPU: gloo, over loopback."""

import json
import socket
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import TRAIN, checkpoint, identical, metrics, rows, run, start
from made_up import keyword_rows
from search_data import FAQ, save

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR, load_named
from sloth.data.splits.subsets import sample_rows

pytestmark = pytest.mark.slow
PATH = {"PYTHONPATH": str(Path(__file__).parent)}
PROBE = ["+reg.probe._target_=probes.Probe", "+reg.probe.weight=0"]
# What sbatch leaves in the environment of a job whose one task starts torchrun.
IN_SLURM = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "job", "SLURM_NTASKS": "1", "SLURM_PROCID": "0"}
IN_SLURM |= {"SLURM_LOCALID": "0", "SLURM_NODEID": "0", "SLURM_NODELIST": "127.0.0.1"}
NO_DROPOUT = ["backbone.dropout=0", "head.dropout=0"]


def train_and_dump(folder, *overrides):
    run(*TRAIN, *overrides, *PROBE, f"output_dir={folder}", env=PATH | {"PROBE_DUMP": f"{folder}-dump"})
    return Path(f"{folder}-dump")


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def outputs_of(processes):
    outputs = [each.communicate(timeout=300)[0] for each in processes]
    assert [each.returncode for each in processes] == [0, 0], "\n".join(outputs)
    return outputs


def assert_ranks_agree(dump):
    first, second = (torch.load(dump / f"{rank}-1.00.pt") for rank in (0, 1))
    assert all(torch.equal(first[name][0], second[name][0]) for name in first)


def test_two_processes_equal_one_at_twice_the_batch(quick, tmp_path):
    lines = (SAMPLE_DIR / "paraphrase-train.csv").read_text(encoding="utf-8").splitlines(keepends=True)
    # 33 rows leave the last step one row, so that a process has none.
    (tmp_path / "train.csv").write_text("".join(lines[:34]), encoding="utf-8")
    (tmp_path / "dev.csv").write_text("".join([lines[0], *lines[100:201]]), encoding="utf-8")
    data = ["dataset=file", f"dataset.train={tmp_path}/train.csv", f"dataset.dev={tmp_path}/dev.csv"]
    common = [*quick, *data, "dataset.limit=null", "trainer.max_steps=4", *NO_DROPOUT]
    one = train_and_dump(tmp_path / "one", *common, "batch_size=16", "trainer.gradient_clip_val=0")
    two = train_and_dump(
        tmp_path / "two", *common, "batch_size=8", "trainer.gradient_clip_val=0", "trainer.devices=2"
    )

    for file in sorted(one.iterdir()):
        ours, theirs = torch.load(file), torch.load(two / file.name)
        gradients = [(ours[name][1], theirs[name][1]) for name in ours if ours[name][1] is not None]
        assert max(a.abs().max() for a, _ in gradients) > 1e-3
        assert max((a - b).abs().max() for a, b in gradients) < 1e-5
    assert len(list(one.iterdir())) == 4

    predictions = [rows(tmp_path / name / "predictions" / "file-dev.csv") for name in ("one", "two")]
    assert len(predictions[0]) == len({row["id"] for row in predictions[1]}) == 101
    assert metrics(tmp_path / "one")["dev"] == metrics(tmp_path / "two")["dev"]
    in_training = [
        [row["dev/file/f1"] for row in rows(tmp_path / name / "history.csv")] for name in ("one", "two")
    ]
    assert in_training[0] == in_training[1]
    assert checkpoint(tmp_path / "two")["callbacks"]["BestModel"]["scores"]["dev"]["file"]["rows"] == 101
    assert metrics(tmp_path / "two")["hardware"]["processes"] == 2


def weighted_row(number, row):
    return row | {"weight": 1 + number % 5}


def voted_row(number, row):
    return row | {"label": json.dumps([row["label"], row["label"], ("up", "down")[number % 3 == 0]])}


def record_pair(number, row):
    left = {"left_name": row["text"], "left_price": number}
    right = {"right_name": row["text"][: 10 + number], "right_price": number + number % 2}
    return left | right | {"label": number % 2}


@pytest.mark.parametrize(
    ("make_row", "keys"),
    [
        (lambda _, row: row, ["backbone.top_layers=1"]),
        (lambda _, row: row, ["backbone.freeze=true"]),
        (weighted_row, ["dataset.row_weights=weight"]),
        (voted_row, []),
        (record_pair, []),
    ],
    ids=["cached-layers", "cached-vectors", "row-weights", "votes", "records"],
)
def test_two_processes_equal_one_with_caches_weights_votes_and_records(quick, tmp_path, make_row, keys):
    table = pd.DataFrame(make_row(number, row) for number, row in enumerate(keyword_rows(72)))
    table[:32].to_csv(tmp_path / "train.csv", index=False)
    table[32:].to_csv(tmp_path / "dev.csv", index=False)
    data = ["dataset=file", f"dataset.train={tmp_path}/train.csv", f"dataset.dev={tmp_path}/dev.csv"]
    common = [*TRAIN, *quick, *data, "dataset.limit=null", "trainer.max_steps=6", *NO_DROPOUT, *keys]
    run(*common, "batch_size=16", f"output_dir={tmp_path}/one")
    run(*common, "batch_size=8", "trainer.devices=2", f"output_dir={tmp_path}/two")

    one, two = (rows(tmp_path / name / "history.csv") for name in ("one", "two"))
    for name in ("loss/total", "grad_norm", "dev/overall"):
        expected = [float(row[name]) for row in one if row[name]]
        assert expected
        assert [float(row[name]) for row in two if row[name]] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("model", ["cross", "sbert"])
def test_ranks_stay_equal_with_smart_mnrl_three_tasks_and_accumulation(quick, tmp_path, model):
    terms = [
        "reg=smart",
        "aux=mnrl",
        "trainer.accumulate_grad_batches=2",
        "batch_size=6",
        "trainer.max_steps=6",
    ]
    assert_ranks_agree(
        train_and_dump(tmp_path / "run", *quick, *terms, f"model={model}", "trainer.devices=2")
    )
    assert max(float(row["loss/mnrl"] or 0) for row in rows(tmp_path / "run" / "history.csv")) > 0


def test_ranks_stop_at_the_same_step_when_the_time_is_up(quick, tmp_path):
    limits = ["trainer.max_steps=100000", "trainer.val_check_interval=25", "trainer.max_time=00:00:00:03"]
    run(*TRAIN, *quick, *limits, "trainer.devices=2", f"output_dir={tmp_path}/run")
    record = metrics(tmp_path / "run")
    evaluated = [int(row["step"]) for row in rows(tmp_path / "run" / "history.csv") if row["dev/overall"]]
    assert record["status"] == "finished" and evaluated[-1] == record["steps"] < 100000
    assert "Timer" in checkpoint(tmp_path / "run")["callbacks"]  # as in earlier releases' checkpoints


def test_a_signal_to_one_rank_stops_both_and_the_run_resumes_exactly(quick, tmp_path):
    command = [*TRAIN, *quick, *PROBE, "reg=smart", "trainer.devices=2", "trainer.max_steps=10"]
    run(*command, f"output_dir={tmp_path}/whole", env=PATH)
    signal = {"PROBE_SIGNAL": "SIGTERM@0.4", "PROBE_RANK": "1"}
    assert run(*command, f"output_dir={tmp_path}/cut", ok=False, env=PATH | signal).returncode == 143
    assert checkpoint(tmp_path / "cut")["run"]["step"] == 4
    run(*command, f"output_dir={tmp_path}/cut", "resume=true", env=PATH)
    assert identical(*(checkpoint(tmp_path / name)["state_dict"] for name in ("whole", "cut")))


@pytest.mark.parametrize("cluster", [{}, IN_SLURM], ids=["alone", "in-a-slurm-job"])
def test_two_torchrun_nodes_train_together(quick, tmp_path, cluster):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = ["-m", "sloth.train", *quick, *PROBE, "trainer.num_nodes=2", f"output_dir={tmp_path}/run"]
    env = PATH | cluster | {"PROBE_DUMP": str(tmp_path / "dump"), "GLOO_SOCKET_IFNAME": "lo"}
    nodes = [start(*launcher, f"--node-rank={rank}", *job, env=env) for rank in (0, 1)]
    assert ["sloth predict" in output for output in outputs_of(nodes)] == [True, False]
    assert_ranks_agree(tmp_path / "dump")
    assert metrics(tmp_path / "run")["status"] == "finished"
    assert metrics(tmp_path / "run")["hardware"]["processes"] == 2


def test_two_srun_tasks_train_together_and_the_teacher_labels_once(quick, train, tmp_path):
    keys = [
        "aux=distill",
        f"aux.distill.teacher={train()}",
        "trainer.devices=2",
        f"output_dir={tmp_path}/run",
    ]
    env = (
        PATH
        | IN_SLURM
        | {
            "SLURM_NTASKS": "2",
            "SLURM_NTASKS_PER_NODE": "2",
            "MASTER_PORT": str(free_port()),
            "GLOO_SOCKET_IFNAME": "lo",
        }
    )
    env |= {"PROBE_DUMP": str(tmp_path / "dump"), "SLOTH_CACHE_DIR": str(tmp_path / "cache")}
    places = [{"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]
    outputs = outputs_of([start(*TRAIN, *quick, *PROBE, *keys, env=env | place) for place in places])
    assert ["sloth predict" in output for output in outputs] == [True, False]
    assert_ranks_agree(tmp_path / "dump")
    assert metrics(tmp_path / "run")["hardware"]["processes"] == 2
    assert len(list(tmp_path.glob("cache/distill/*.safetensors"))) == 3


@pytest.mark.parametrize(("model", "strategy"), [("cross", "ddp"), ("sbert", "ddp_spawn")])
def test_a_stock_trainer_on_two_processes_equals_one(tiny_bert, tmp_path, model, strategy):
    script = Path(__file__).with_name("stock_script.py")
    for devices, how in ((1, "auto"), (2, strategy)):
        run(sys.executable, script, tiny_bert, model, devices, how, tmp_path / str(devices))
    one, two = (json.loads((tmp_path / name / "results.json").read_text()) for name in "12")
    assert two["validate"] == pytest.approx(one["validate"], abs=1e-3)
    logged = [row for row in rows(tmp_path / "2" / "metrics.csv") if row["loss/siar"]]
    assert len(logged) == 2 and two["test"] == two["validate"]
    assert two["validate"]["dev/overall"] == pytest.approx(max(float(row["dev/overall"]) for row in logged))
    dev = sample_rows(load_named("similarity").dev, 24)
    saved = sloth.load(tmp_path / "2" / "model").predict(dev.texts, "similarity")
    assert two["predict"] == pytest.approx(saved[:12], abs=1e-4)  # the first process's half


def test_a_two_process_sweep_goes_on_after_one_rank_fails(quick, tmp_path):
    common = [*TRAIN, *quick, *PROBE, "trainer.devices=2"]
    sweep = ["-m", "+reg.probe.fails=true,false", "optim.lr=1e-3", f"hydra.sweep.dir={tmp_path}/sweep"]
    result = run(*common, *sweep, ok=False, env=PATH)
    assert "1 of 2 jobs did not finish" in result.stderr
    jobs = {metrics(path.parent)["status"]: path.parent for path in tmp_path.glob("sweep/*/metrics.json")}
    assert "planted failure" in (jobs["failed"] / "error.txt").read_text()

    run(*common, "optim.lr=1e-3", f"output_dir={tmp_path}/alone", env=PATH)
    assert identical(checkpoint(jobs["finished"])["state_dict"], checkpoint(tmp_path / "alone")["state_dict"])


def test_a_frozen_siamese_ranker(quick, tmp_path):
    faq = save(tmp_path / "faq.csv", ["query", "positive"], FAQ)
    keys = [
        "dataset=file",
        f"dataset.train={faq}",
        "backbone.freeze=true",
        "head.layers=1",
        "trainer.devices=2",
    ]
    run(*TRAIN, *quick, *keys, f"output_dir={tmp_path}/run")
    assert metrics(tmp_path / "run")["steps"] == 4
