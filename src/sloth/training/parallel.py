"""Running a sweep's jobs side by side on one machine, under `hydra/launcher=joblib`.

The machine is divided into slots, one for each job that runs at a time. A job holds its slot with a file
lock, and the slot's number decides which GPUs it sees. Joblib itself divides the cores among its workers.
"""

import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sloth.console import log, shell_word, speak_as_a_command
from sloth.errors import Interrupted
from sloth.files import write_json
from sloth.runtime.threads import THREAD_VARIABLES, usable_cpus
from sloth.training.ledger import Ledger
from sloth.training.process import STOP_SIGNALS, is_running

MACHINE_FILE = "machine.json"  # in the ledger


@dataclass(frozen=True)
class SharedMachine:
    """How a parallel sweep shares its machine. The jobs read it from the sweep's ledger.

    Attributes:
        folder: The sweep's ledger, which also holds the locks and any request to stop.
        slots: How many jobs run at a time.
        gpus: The ids of the GPUs to share out, as CUDA_VISIBLE_DEVICES takes them.
        launcher_pid: The process that the user started.
    """

    folder: str
    slots: int
    gpus: list[str]
    launcher_pid: int

    @classmethod
    def current(cls) -> "SharedMachine | None":
        """Return the machine of the parallel sweep that this process belongs to, if it belongs to one."""
        ledger = Ledger.current()
        if ledger is None or not (ledger.path / MACHINE_FILE).is_file():
            return None
        return cls(**json.loads((ledger.path / MACHINE_FILE).read_text(encoding="utf-8")))

    def gpus_of(self, slot: int, devices: int) -> list[str]:
        """Return the GPUs for one of the slots that jobs run in. Slots share GPUs if there are too few.

        Args:
            slot: The slot's number, from 0.
            devices: How many GPUs the job uses.
        """
        count = min(devices, len(self.gpus))
        return [self.gpus[(slot * count + offset) % len(self.gpus)] for offset in range(count)]

    @contextmanager
    def turn(self, job: str, devices: Any) -> Iterator[dict[str, str]]:
        """Wait for a free share of the machine, hold it for one job, and yield the job's environment.

        Args:
            job: The name of the job's run folder. Jobs that share a folder take turns.
            devices: The job's `trainer.devices`. GPUs that it names itself are left to it.

        Yields:
            The environment variables that give the job its share of the machine.

        Raises:
            Interrupted: If the sweep is being stopped. That waits until every job has saved its state,
                because joblib kills all its workers as soon as one raises.
        """
        speak_as_a_command()
        self.listen_for_stop_signals()
        try:
            with self._lock(job), self._free_slot() as slot:
                stop_signal = self.stop_signal()
                if stop_signal:
                    raise Interrupted(stop_signal)
                yield self._environment(slot, devices)
        except Interrupted as stop:
            self.request_stop(stop.number)
            self._wait_for_all_slots()
            sweep_dir = shell_word(Path(self.folder).parent)
            advice = f"To continue, repeat the command with hydra.sweep.dir={sweep_dir}"
            raise Interrupted(stop.number, advice) from None

    def listen_for_stop_signals(self) -> None:
        """From now on, let a stop signal ask all jobs to save and stop, rather than end this process."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, _: self.request_stop(number))

    def request_stop(self, number: int) -> None:
        """Ask the running jobs to save and stop, and the waiting ones not to start.

        Args:
            number: The signal that asked for it.
        """
        with suppress(FileNotFoundError):  # the sweep has just ended
            Path(self.folder, f"stop-{int(number)}").touch()

    def stop_signal(self) -> int | None:
        """Return the signal that is stopping the sweep, or None if the sweep goes on."""
        requests = [int(file.name.removeprefix("stop-")) for file in Path(self.folder).glob("stop-*")]
        if requests:
            return min(requests)
        if not is_running(self.launcher_pid):  # it was killed outright
            return signal.SIGTERM
        return None

    def _environment(self, slot: int, devices: Any) -> dict[str, str]:
        if not isinstance(devices, int) or devices < 1:
            return {}
        environment = {}
        if self.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus_of(slot, devices))
        if devices > 1:  # the job's processes divide the threads that joblib gave this worker
            threads = max(1, int(os.environ.get("OMP_NUM_THREADS", "1").partition(",")[0]) // devices)
            environment |= dict.fromkeys(THREAD_VARIABLES, str(threads))
        return environment

    def _lock(self, name: str) -> FileLock:
        return FileLock(Path(self.folder, "locks", name))

    @contextmanager
    def _free_slot(self) -> Iterator[int]:
        while True:
            for slot in range(self.slots):
                lock = self._lock(f"slot-{slot}")
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    continue
                try:
                    yield slot
                finally:
                    lock.release()
                return
            time.sleep(0.1)

    def _wait_for_all_slots(self) -> None:
        for slot in range(self.slots):
            with self._lock(f"slot-{slot}"):
                pass


def share_machine(
    ledger: Ledger, *, requested_jobs: int, waiting_jobs: int | None, accelerator: str, devices: Any
) -> int:
    """Decide how many jobs run at a time, and prepare this process to launch them.

    Args:
        ledger: The sweep's ledger.
        requested_jobs: Joblib's `n_jobs`. -1 means as many as the GPUs allow, or without any, the cores.
        waiting_jobs: How many jobs there are to run, if that is known.
        accelerator: The jobs' `trainer.accelerator`.
        devices: The jobs' `trainer.devices`.

    Returns:
        The number of jobs to run at a time.
    """
    gpus = []
    if accelerator != "cpu":
        gpus = _visible_gpus()

    slots = requested_jobs
    if requested_jobs < 0:
        capacity = 1  # for jobs that take all the devices, or name their own
        if isinstance(devices, int) and devices > 0:
            capacity = (len(gpus) or usable_cpus()) // devices
        slots = capacity + 1 + requested_jobs  # as in joblib, -2 leaves one free
    slots = max(1, min(slots, waiting_jobs or slots))
    if slots == 1:  # joblib then runs the jobs in this process, as Hydra's own launcher does
        return 1

    log.info(f"Running {slots} jobs at a time. Cores to share: {usable_cpus()}. GPUs to share: {len(gpus)}.")
    # Joblib sets each of these that is unset, and torch prefers MKL's. A count of the user's must win.
    for name in THREAD_VARIABLES:
        if os.environ.get(name):
            os.environ.update(dict.fromkeys(THREAD_VARIABLES, os.environ[name]))
    machine = SharedMachine(str(ledger.path), slots, gpus, os.getpid())
    write_json(ledger.path / MACHINE_FILE, asdict(machine))
    machine.listen_for_stop_signals()
    return slots


def _visible_gpus() -> list[str]:
    import torch  # slow to import, and only a parallel sweep needs it in the launching process

    count = torch.cuda.device_count()
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return os.environ["CUDA_VISIBLE_DEVICES"].split(",")[:count]
    return [str(index) for index in range(count)]
