"""Worker processes for trials.

The standard library's pools import the caller's script again, which needs a main guard, and lose every
pending job when one worker dies. These are fresh interpreters, and each answers for its own trial alone.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe

from neurodyn.studies.record import Failure

# Sums depend on how they are split between threads, so one thread also makes every machine size agree.
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "VECLIB_MAXIMUM_THREADS": "1",
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR")},
}
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; from neurodyn.studies.worker import serve; "
    "serve(int(sys.argv[1]), int(sys.argv[2]))"
)
_STDERR = 2
_DYING_SECONDS = 10.0  # On a busy machine, Python exits well after it has closed its channel.


@dataclass(frozen=True)
class Job:
    """A trial ready to send: its function, settings and parameters, and each entry of data that it reads."""

    key: str
    task: bytes
    data: dict[str, bytes]


Finish = Callable[[str, bytes | Failure], None]
"""Takes a job's key and its record or failure."""


def run_locally(jobs: Sequence[Job], processes: int, finish: Finish) -> None:
    pool, threads = Pool(), ThreadPoolExecutor(processes)

    def run(job: Job) -> None:
        result = pool.run(job.task, job.data)
        # Ctrl-C goes to the main thread, so a result that has arrived here is always stored.
        if isinstance(result, bytes) or not pool.closed:
            finish(job.key, result)

    try:
        for future in as_completed([threads.submit(run, job) for job in jobs]):
            future.result()
    finally:
        pool.close()
        threads.shutdown(cancel_futures=True)


class Pool:
    """Gives each thread that calls `run` a process, and keeps the process for later trials."""

    def __init__(self) -> None:
        self.closed = False
        self._idle: list[_Process] = []
        self._busy: set[_Process] = set()
        self._lock = threading.Lock()

    def run(self, task: bytes, data: dict[str, bytes]) -> bytes | Failure:
        with self._lock:
            if self.closed:
                return Failure("the study was stopped")
            process = self._take()
        try:
            result = process.run(task, data)
        except (EOFError, OSError):
            with self._lock:
                self._busy.remove(process)
            return Failure(_cause_of_death(process.close(_DYING_SECONDS)))
        with self._lock:
            self._busy.remove(process)
            self._idle.append(process)
        if self.closed:
            self.close_idle()
        return result

    def close_idle(self) -> None:
        with self._lock:
            for process in self._idle:
                process.hang_up()  # so that they all exit side by side
            while self._idle:
                self._idle.pop().close()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for process in self._busy:
                process.kill()
        self.close_idle()

    def _take(self) -> "_Process":
        while self._idle and not self._idle[-1].alive:
            self._idle.pop().close()
        process = self._idle.pop() if self._idle else _Process()
        self._busy.add(process)
        return process


class _Process:
    def __init__(self) -> None:
        self._channel, channel = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        with channel, lifeline:
            descriptors = (channel.fileno(), lifeline.fileno())
            self._child = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, (*descriptors, *sys.path))],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                pass_fds=descriptors,
                env=os.environ | _ENVIRONMENT,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def run(self, task: bytes, data: dict[str, bytes]) -> bytes | Failure:
        self._channel.send((task, data))
        while not self._channel.poll(1.0):
            if not self.alive:  # A process that the trial forked can keep the channel open.
                raise EOFError
        result: bytes | Failure = self._channel.recv()
        return result

    def hang_up(self) -> None:
        self._channel.close()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)

    def close(self, grace_seconds: float = 0.2) -> int:
        """End the process and all that it started, and return its exit code."""
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(grace_seconds)  # One that is exiting already should keep its own exit code.
        self.kill()
        self._lifeline.close()
        return self._child.wait()


def _cause_of_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "its process was killed, perhaps for lack of memory; try fewer --jobs"
    return f"its process died: {signal.strsignal(-code) if code < 0 else f'exit code {code}'}"
