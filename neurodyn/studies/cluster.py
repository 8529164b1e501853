"""Trials on a Dask cluster.

A Dask task hands its trial to the same kind of process that a local run uses. Results then cannot depend on
a worker's threads or on what else it runs, and a trial that crashes does not take the worker with it.
Data goes out and records come back through Dask, so no folder need be shared.
"""

import sys
import threading
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import islice
from typing import Any

from neurodyn.studies.pool import Finish, Job, Pool
from neurodyn.studies.record import Failure
from neurodyn_exporters.errors import InputError, NeurodynError

CONNECT_SECONDS = 10.0
_IDLE_SECONDS = 60.0

# On a Dask worker: each run's processes, and the timer that ends them if the client vanishes.
_pools: dict[str, Pool] = {}
_timers: dict[str, threading.Timer] = {}


def run_on_cluster(jobs: Sequence[Job], address: str, limit: int | None, finish: Finish) -> None:
    """Run the jobs in order, at most `limit` at a time. Dask repeats those whose worker is lost."""
    run = uuid.uuid4().hex
    with _connect(address) as client:
        try:
            for key, result in _results(client, run, jobs, limit):
                finish(key, result)
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.run(_stop, run, on_error="ignore", callback_timeout=CONNECT_SECONDS)


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask; install it with: pip install 'neurodyn[cluster]'") from None
    connect: Any = distributed.Client
    try:
        client = connect(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address!r}: {' '.join(str(error).split())}; "
            "give the address that `dask scheduler` prints, such as tcp://HOST:8786"
        ) from error
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker; start one with: dask worker {address}", file=sys.stderr)
        yield client


def _results(client: Any, run: str, jobs: Sequence[Job], limit: int | None) -> Iterator[tuple[str, Any]]:
    data = _send_data(client, jobs)
    waiting, release = enumerate(jobs), version("neurodyn")
    running: dict[str, Any] = {}
    while True:
        for place, job in islice(waiting, (limit or len(jobs)) - len(running)):
            inputs = {name: data[name] for name in job.data}
            name = f"trial-{job.key}{run}"
            running[job.key] = client.submit(_run, run, release, job.task, inputs, key=name, priority=-place)
        if not running:
            return
        done = [key for key, future in running.items() if future.done()]
        for key in done:
            yield key, _result_of(client, running.pop(key))
        if not done:
            _require_connection(client)
            time.sleep(0.05)


def _send_data(client: Any, jobs: Sequence[Job]) -> dict[str, Any]:
    """Data as tasks, which the scheduler can repeat. Scattered data would be lost with its worker."""
    entries = {name: value for job in jobs for name, value in job.data.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return {name: client.submit(bytes, value, pure=False) for name, value in entries.items()}


def _result_of(client: Any, future: Any) -> Any:
    try:
        return future.result()
    except Exception as error:
        _require_connection(client, lost=future.cancelled())
        return Failure(" ".join(f"Dask could not run it: {type(error).__name__}: {error}".split()))


def _require_connection(client: Any, lost: bool = False) -> None:
    if lost or client.status != "running":
        raise NeurodynError("lost the Dask scheduler; finished trials are stored, so run again to resume")


def _run(run: str, release: str, task: bytes, data: dict[str, bytes]) -> bytes | Failure:
    if (own := version("neurodyn")) != release:
        return Failure(f"the worker has neurodyn {own} and the client {release}; install the same on both")
    pool = _pools.setdefault(run, Pool())
    try:
        return pool.run(task, data)
    finally:
        _cancel_timer(run)
        timer = _timers[run] = threading.Timer(_IDLE_SECONDS, pool.close_idle)
        timer.daemon = True
        timer.start()


def _stop(run: str) -> None:
    """The closed pool stays, to turn away any task of this run that is still on its way."""
    _cancel_timer(run)
    _pools.setdefault(run, Pool()).close()


def _cancel_timer(run: str) -> None:
    if timer := _timers.pop(run, None):
        timer.cancel()
