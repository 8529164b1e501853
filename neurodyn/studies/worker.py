"""The process in which trials run, one after another, on this machine or under a Dask worker."""

import fcntl
import os
import pickle
import random
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

import numpy as np

from neurodyn.studies.record import Failure, encode
from neurodyn_exporters.errors import NeurodynError


def serve(channel: int, lifeline: int) -> None:
    """Answer each (task, data) from the parent with the trial's record or its failure."""
    for descriptor in (channel, lifeline):
        os.set_inheritable(descriptor, False)
    _die_with_parent(lifeline)
    with Connection(channel) as parent:
        try:
            while True:
                parent.send(_attempt(*parent.recv()))
        except (EOFError, ConnectionError):
            return


def _attempt(task: bytes, data: dict[str, bytes]) -> bytes | Failure:
    try:
        run, settings, trial = pickle.loads(task)
        inputs = {name: pickle.loads(value) for name, value in data.items()}
        _seed_global_generators(trial.seed)
        start = time.perf_counter()
        outcome = run(settings, trial, inputs)
        return encode(trial, outcome, time.perf_counter() - start)
    except Exception as error:
        kind = "" if isinstance(error, NeurodynError) else f"{type(error).__name__}: "
        return Failure(" ".join(f"{kind}{error}".split()), traceback.format_exc())
    finally:
        sys.stdout.flush()


def _seed_global_generators(seed: int) -> None:
    """A draw from a global generator must not depend on which trials this process ran before."""
    random.seed(int(seed))
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _die_with_parent(lifeline: int) -> None:
    """End this process group when the pipe closes, which it does however the parent ends."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    # A trial that holds the GIL starves that thread. Linux then ends the group itself, with SIGIO.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
