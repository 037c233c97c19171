"""A job in fresh processes: `python -m sloth.training.worker JOB_FILE`.

Lightning starts a run's other processes by repeating this command, so all read one resolved job and none
replays a sweep. A sweep's jobs run here too: nothing that one leaks or breaks reaches the next.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from sloth.console import stderr
from sloth.errors import Interrupted, SlothError
from sloth.signals import handling_stop_signals, raise_interrupted
from sloth.training.folder import RunFolder, is_first_process
from sloth.training.job import MEMORY_ADVICE, Job, record_failed_start


def launch(job: Job) -> None:
    if job.in_sweep or job.settings.trainer.is_distributed:
        _run_in_worker(job)
    else:
        with handling_stop_signals(raise_interrupted):
            job.run()


def _run_in_worker(job: Job) -> None:
    received = []

    def pass_on(number: int) -> None:
        received.append(number)
        worker.send_signal(number)

    with tempfile.TemporaryDirectory(prefix="sloth-") as scratch:
        job_file = Path(scratch) / "job.pickle"
        job_file.write_bytes(pickle.dumps(job))
        worker = subprocess.Popen([sys.executable, "-m", __name__, str(job_file)])
        with handling_stop_signals(pass_on):
            status = worker.wait()
        error_file = job_file.with_suffix(".error")
        message = error_file.read_text(encoding="utf-8") if error_file.exists() else None

    folder = RunFolder(job.settings.output_dir)
    if received or status > 128:
        raise Interrupted(
            received[0] if received else status - 128,
            "Run the same command to continue." if job.in_sweep else message,
        )
    if message:
        raise SlothError(message)
    if status:
        cause = (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        )
        advice = f" If memory ran out: {MEMORY_ADVICE}" if status < 0 else " Its traceback is above."
        error = SlothError(f"A process of the run {cause}.{advice}")
        if folder.status == "running":
            folder.record_end(error)
        elif job.in_sweep:
            record_failed_start(folder, job.settings.as_dict(), error)
        raise error


def _stop_when_orphaned() -> None:
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)


def _main(job_file: Path) -> None:
    job: Job = pickle.loads(job_file.read_bytes())
    stderr.quiet = not is_first_process()
    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    try:
        with handling_stop_signals(raise_interrupted):
            job.run()
    except (SlothError, Interrupted) as error:
        # The launching process reports it, once for all ranks.
        if job_file.exists():
            job_file.with_suffix(".error").write_text(str(error), encoding="utf-8")
        sys.exit(error.status)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
