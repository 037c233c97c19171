"""A job in fresh processes: `python -m sloth.training.worker JOB_FILE`.

Lightning starts a run's other processes by repeating this command, so all read one resolved job and none
replays a sweep. A sweep's jobs get a process each too: nothing that one leaks or breaks reaches the next.
"""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sloth.console import shell_word, speak_as_a_command, stderr
from sloth.errors import Interrupted, SlothError
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.replacing import latest_run
from sloth.training.process import MEMORY_ADVICE, handling_stop_signals, raise_interrupted, reuse_freed_memory
from sloth.training.run import Job, run

# What takes seconds to import. Torch's optimisers import its compiler on first use.
PRELOADED = [*(f"sloth.training.{name}" for name in ("trainer", "results", "worker")), "torch._dynamo"]


def launch(job: Job) -> bool:
    """Run it. False if torchrun or SLURM started this process to follow another, which has the results."""
    try:
        if job.in_sweep or job.settings.trainer.is_distributed:
            return _run_in_worker(job)
        with handling_stop_signals(raise_interrupted):
            run(job)
        return True
    except Interrupted as stop:
        if signal.Signals(stop.number).name == "SIGUSR2" and callable(signal.getsignal(stop.number)):
            signal.raise_signal(stop.number)  # now that the run is saved, submitit puts it back in the queue
        folder = Path(job.settings.output_dir)
        if job.in_sweep:
            keys = f"hydra.sweep.dir={shell_word(folder.parent)}"
        elif latest_run(RunFolder(folder)).status == "interrupted":
            keys = f"output_dir={shell_word(folder)} resume=true"
            if job.settings.overwrite:
                keys += " overwrite=false"
        else:
            raise
        advice = f"{stop.advice} To continue, repeat the command with {keys}".strip()
        raise Interrupted(stop.number, advice) from None


def _run_in_worker(job: Job) -> bool:
    received = []

    def pass_on(number: int) -> None:
        received.append(number)
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    with tempfile.TemporaryDirectory(prefix="sloth-") as scratch:
        job_file = Path(scratch) / "job.pickle"
        job_file.write_bytes(pickle.dumps((job, dict(os.environ), os.getpid())))
        pid, wait = _start(job, job_file)
        with handling_stop_signals(pass_on):
            status = wait()
        ending_file = job_file.with_suffix(".ending")
        ending = pickle.loads(ending_file.read_bytes()) if ending_file.exists() else None
        is_first = not job_file.with_suffix(f".{pid}-follows").exists()

    if isinstance(ending, Interrupted) or received:
        raise ending if isinstance(ending, Interrupted) else Interrupted(received[0])
    if ending or status:
        error = ending or _crash(status)
        folder = latest_run(RunFolder(job.settings.output_dir, is_first))
        # The worker could not record a kill; and of another rank's failure it saw only a broken connection.
        if folder.status == "running" or (folder.status == "failed" and hasattr(error, "__notes__")):
            folder.record_end(error)
        raise error
    return is_first


def _start(job: Job, job_file: Path) -> tuple[int, Callable[[], int]]:
    """The worker's process id, and a function that waits for its exit status."""
    if job.settings.trainer.is_distributed or sys.platform != "linux":
        command = subprocess.Popen([sys.executable, "-m", __name__, str(job_file)])
        return command.pid, command.wait
    # Forked from a server that has only imported, a sweep's job starts at once.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    fork = context.Process(target=_work, args=(job_file,))
    fork.start()

    def wait() -> int:
        fork.join()
        return fork.exitcode or 0

    return fork.pid or 0, wait


def _crash(status: int) -> SlothError:
    if status > 0:
        return SlothError(f"The run ended with status {status}.")
    name = signal.Signals(-status).name
    return SlothError(f"The run was killed by {name}. If memory ran out: {MEMORY_ADVICE}")


def _work(job_file: Path) -> None:
    job, environment, launcher = pickle.loads(job_file.read_bytes())
    os.environ.update(environment)  # a fork has the server's, which is that of the sweep's first job
    speak_as_a_command()
    reuse_freed_memory()
    if os.name == "posix":
        threading.Thread(target=_stop_when_orphaned, args=(launcher,), daemon=True).start()
    try:
        with handling_stop_signals(raise_interrupted):
            run(job, is_writer=not job.settings.trainer.is_distributed or _leads(job, job_file))
    except Interrupted as stop:
        # With status 0: at any other, Lightning kills the ranks that are still saving.
        _report(job_file, stop)
    except SlothError as error:
        _report(job_file, error)
        sys.exit(1)
    except Exception as error:
        failure = SlothError(f"{type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        _report(job_file, failure)
        raise


def _leads(job: Job, job_file: Path) -> bool:
    from sloth.training.hardware import is_first_process
    from sloth.training.trainer import quietly

    with quietly():
        stderr.quiet = not is_first_process(job.settings.trainer)
    if stderr.quiet:
        job_file.with_suffix(f".{os.getpid()}-follows").touch()
    return not stderr.quiet


def _report(job_file: Path, ending: BaseException) -> None:
    """Tell the launching process. Only the first rank to end is heard: it is the cause."""
    with suppress(OSError), job_file.with_suffix(".ending").open("xb") as file:
        file.write(pickle.dumps(ending))


def _stop_when_orphaned(launcher: int) -> None:
    """If the launching process is killed outright, save and stop rather than hold the folder unseen."""
    with suppress(ProcessLookupError):
        while True:
            os.kill(launcher, 0)
            time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
