"""Real processes that are killed, signalled and starved of disk, then resumed."""

import signal
from pathlib import Path

import pytest
from helpers import TRAIN, best_weights, checkpoint, identical, metrics, rows, run, start, wait_for

import sloth

pytestmark = pytest.mark.slow
PATH = {"PYTHONPATH": str(Path(__file__).parent)}
PROBE = ["+reg.probe._target_=probes.Probe", "+reg.probe.weight=0"]


@pytest.fixture(scope="module")
def command(quick):
    # Three tasks of three steps each: an epoch is nine steps, and the run is twenty.
    ours = ["reg=smart", "trainer.max_steps=20", "checkpoint.every_n_steps=2", "pairs.swap=true", *PROBE]
    return [*TRAIN, *quick, *ours, "batch_size=4", "trainer.accumulate_grad_batches=2"]


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    run(*command, f"output_dir={folder}", env=PATH)
    return folder


def strike(command, folder, how):
    return run(*command, f"output_dir={folder}", ok=False, env=PATH | {"PROBE_SIGNAL": how})


def resume_and_compare(command, folder, undisturbed):
    result = run(*command, f"output_dir={folder}", "resume=true", env=PATH)
    assert identical(checkpoint(folder)["state_dict"], checkpoint(undisturbed)["state_dict"])
    assert identical(best_weights(folder), best_weights(undisturbed))
    for key in ("status", "dev", "steps", "best_step", "train_tokens"):
        assert metrics(folder)[key] == metrics(undisturbed)[key]
    curves = [
        [(row["step"], row["dev/overall"]) for row in rows(each / "history.csv") if row["dev/overall"]]
        for each in (folder, undisturbed)
    ]
    assert curves[0] == curves[1]
    return result.stderr


def test_the_same_seed_gives_the_same_weights_in_another_process(command, undisturbed, tmp_path):
    run(*command, f"output_dir={tmp_path}", env=PATH)
    assert identical(checkpoint(tmp_path)["state_dict"], checkpoint(undisturbed)["state_dict"])


def test_sigkill_mid_epoch_resumes_bit_for_bit(command, undisturbed, tmp_path):
    assert strike(command, tmp_path, "SIGKILL@0.65").returncode == -signal.SIGKILL
    assert "at step 12" in resume_and_compare(command, tmp_path, undisturbed)


@pytest.mark.parametrize(("name", "at", "step"), [("SIGTERM", 0.65, 13), ("SIGINT", 0.45, 9)])
def test_a_stop_signal_saves_first(command, undisturbed, tmp_path, name, at, step):
    result = strike(command, tmp_path, f"{name}@{at}")
    assert result.returncode == 128 + signal.Signals[name]
    assert "resume=true" in result.stderr and "Traceback" not in result.stderr
    assert metrics(tmp_path)["status"] == "interrupted"
    assert f"at step {step}" in resume_and_compare(command, tmp_path, undisturbed)


def test_a_kill_during_a_save_leaves_the_last_checkpoint(command, undisturbed, tmp_path):
    assert strike(command, tmp_path, "SIGKILL-in-save@0.7").returncode == -signal.SIGKILL
    assert sloth.load(tmp_path).predict(["fine"], "sentiment")[0] in ("negative", "neutral", "positive")
    said = resume_and_compare(command, tmp_path, undisturbed)
    assert "killed while it wrote" in said and "at step 12" in said
    assert not list(tmp_path.rglob("*.partial"))


def test_a_full_disk_is_named_and_loses_nothing(command, undisturbed, tmp_path):
    result = strike(command, tmp_path, "full-disk@0.7")
    assert "Could not write" in result.stderr and "last.ckpt" in result.stderr
    assert "Traceback" not in result.stderr
    assert metrics(tmp_path)["status"] == "failed"
    assert "at step 12" in resume_and_compare(command, tmp_path, undisturbed)
    assert "error" not in metrics(tmp_path) and not (tmp_path / "error.txt").exists()


def test_a_truncated_checkpoint_falls_back_to_the_one_before(command, undisturbed, tmp_path):
    strike(command, tmp_path, "SIGKILL@0.65")
    last = tmp_path / "checkpoints" / "last.ckpt"
    last.write_bytes(last.read_bytes()[:50_000])
    said = resume_and_compare(command, tmp_path, undisturbed)
    assert "last.ckpt is damaged" in said and "previous.ckpt, at step 10" in said


def test_two_runs_cannot_share_a_folder(quick, tmp_path):
    long = [*TRAIN, *quick, "trainer.max_steps=100000", f"output_dir={tmp_path}", "resume=true"]
    first = start(*long)
    try:
        wait_for((tmp_path / "history.csv").exists, first)
        assert "Another run is using" in run(*long, ok=False).stderr
    finally:
        first.terminate()
        first.communicate()
    assert first.returncode == 143
