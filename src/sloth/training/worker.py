"""Running a job in this process, or in fresh ones: `python -m sloth.training.worker JOB_FILE`.

Lightning starts a distributed run's other processes by repeating the command line. With this command, they
all read one resolved job, and none replays a whole sweep. Each job of a sweep also gets a process of its own,
so that nothing which one job leaks or breaks reaches the next.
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
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from sloth.console import shell_word, speak_as_a_command, stderr
from sloth.errors import Interrupted, SlothError
from sloth.models.sharing import sharing_results
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.replacing import latest_run
from sloth.training.ledger import Ledger
from sloth.training.parallel import SharedMachine
from sloth.training.process import (
    MEMORY_ADVICE,
    handling_stop_signals,
    is_running,
    raise_interrupted,
    reuse_freed_memory,
)
from sloth.training.run import Job, run


def launch(job: Job, environment: Mapping[str, str] | None = None) -> bool:
    """Run a job to its end, in a worker process if it is distributed or part of a sweep.

    Args:
        job: What to train.
        environment: Further environment variables for the worker.

    Returns:
        Whether this is the run's first process, which has the results. It is not if torchrun or SLURM
        started it as a further rank.

    Raises:
        SlothError: If the job fails.
        Interrupted: If a signal stops it. The message says how to continue.
    """
    try:
        if job.in_sweep or job.settings.trainer.is_distributed:
            return _run_in_worker(job, {**os.environ, **(environment or {})})
        with handling_stop_signals(raise_interrupted):
            run(job)
        return True
    except Interrupted as stop:
        if signal.Signals(stop.number).name == "SIGUSR2" and callable(signal.getsignal(stop.number)):
            signal.raise_signal(stop.number)  # now that the run is saved, submitit puts it back in the queue
        overrides = _overrides_to_continue(job)
        if overrides is None:
            raise
        advice = f"{stop.advice} To continue, repeat the command with {overrides}".strip()
        raise Interrupted(stop.number, advice) from None


def _overrides_to_continue(job: Job) -> str | None:
    """Return what to add to an interrupted command to continue it, or None if it had not begun to train."""
    folder = Path(job.settings.output_dir)
    if job.in_sweep:
        return f"hydra.sweep.dir={shell_word(folder.parent)}"
    if latest_run(RunFolder(folder)).status != "interrupted":
        return None
    overrides = f"output_dir={shell_word(folder)} resume=true"
    if job.settings.overwrite:
        overrides += " overwrite=false"
    return overrides


def _run_in_worker(job: Job, environment: dict[str, str]) -> bool:
    """Start a worker, wait for it, and raise whatever ended it. Return whether it was the first process."""
    received_signals = []

    def forward_signal(number: int) -> None:
        received_signals.append(number)
        if os.name == "nt":  # where os.kill ends a process at once, and the console sends Ctrl-C to it anyway
            return
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    with tempfile.TemporaryDirectory(prefix="sloth-") as scratch:
        job_file = Path(scratch) / "job.pickle"
        job_file.write_bytes(pickle.dumps((job, environment, os.getpid())))
        pid, wait = _start_worker(job, job_file, environment)
        with handling_stop_signals(forward_signal):
            status = wait()
        error = _read_error(job_file)
        is_first_process = not _follower_marker(job_file, pid).exists()

    if isinstance(error, Interrupted):
        raise error
    if received_signals:
        raise Interrupted(received_signals[0])
    if error is None and status == 0:
        return is_first_process

    error = error or _error_for_status(status)
    folder = latest_run(RunFolder(job.settings.output_dir, is_first_process))
    # A killed worker recorded nothing. If another rank failed, the first saw only a broken connection.
    has_better_cause = folder.status == "failed" and hasattr(error, "__notes__")
    if folder.status == "running" or has_better_cause:
        folder.record_end(error)
    raise error


def _start_worker(job: Job, job_file: Path, environment: dict[str, str]) -> tuple[int, Callable[[], int]]:
    """Start a worker, and return its process id and a function that waits for its exit status."""
    if job.settings.trainer.is_distributed or sys.platform != "linux":
        process = subprocess.Popen([sys.executable, "-m", __name__, str(job_file)], env=environment)
        return process.pid, process.wait

    # A job starts at once if it is forked from a server that has done the imports, and nothing else.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sloth.training.preloading"])
    fork = context.Process(target=_work, args=(job_file,))
    fork.start()

    def wait() -> int:
        fork.join()
        return fork.exitcode or 0

    return fork.pid or 0, wait


def _error_for_status(status: int) -> SlothError:
    if status > 0:
        return SlothError(f"The run ended with status {status}.")
    name = signal.Signals(-status).name
    return SlothError(f"The run was killed by {name}. If memory ran out: {MEMORY_ADVICE}")


def _work(job_file: Path) -> None:
    """Run the job in a file, as a worker process, and tell the launching process of any error."""
    job, environment, parent_pid = pickle.loads(job_file.read_bytes())
    os.environ.update(environment)  # a fork has the server's, which is that of the sweep's first job
    speak_as_a_command()
    reuse_freed_memory()
    ledger = Ledger.current()
    shared_folder = None
    if job.in_sweep and ledger:
        shared_folder = ledger.shared_results
    try:
        with handling_stop_signals(raise_interrupted), sharing_results(shared_folder):
            threading.Thread(target=_stop_when_unwanted, args=(parent_pid,), daemon=True).start()
            if job.settings.trainer.is_distributed and not _is_first_process(job):
                stderr.quiet = True
                _follower_marker(job_file, os.getpid()).touch()
                run(job, is_writer=False)
            else:
                run(job)
    except Interrupted as stop:
        # The status stays 0, because at any other Lightning kills the ranks that are still saving.
        _write_error(job_file, stop)
    except SlothError as error:
        _write_error(job_file, error)
        sys.exit(1)
    except Exception as error:
        failure = SlothError(f"{type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        _write_error(job_file, failure)
        raise


def _is_first_process(job: Job) -> bool:
    from sloth.training.hardware import is_first_process
    from sloth.training.trainer import quietly

    with quietly():
        return is_first_process(job.settings.trainer)


def _follower_marker(job_file: Path, pid: int) -> Path:
    """Return the file by which a worker says that it is not its run's first process."""
    return job_file.with_suffix(f".{pid}-follows")


def _write_error(job_file: Path, error: BaseException) -> None:
    """Pass an error to the launching process. Of several ranks' errors only the first, the cause, is kept."""
    with suppress(OSError), job_file.with_suffix(".error").open("xb") as file:
        file.write(pickle.dumps(error))


def _read_error(job_file: Path) -> BaseException | None:
    error_file = job_file.with_suffix(".error")
    if not error_file.exists():
        return None
    return pickle.loads(error_file.read_bytes())


def _stop_when_unwanted(parent_pid: int) -> None:
    """Make this worker save and stop if its parent is killed outright, or its parallel sweep stops."""
    machine = SharedMachine.current()
    stop_signal = None
    while stop_signal is None:
        time.sleep(1)
        if not is_running(parent_pid):
            stop_signal = int(signal.SIGTERM)
        elif machine:
            stop_signal = machine.stop_signal()
    os.kill(os.getpid(), stop_signal)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
