"""This side of the worker process in which Lava runs."""

import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from neurodyn_exporters.errors import LavaError
from neurodyn_exporters.ops import Array
from neurodyn_hw_targets.lava.install import OWN_PYTHON, ensure_lava, lava_folder, own_python
from neurodyn_hw_targets.lava.standalone.messages import receive, send
from neurodyn_hw_targets.lava.supervised import SCRIPTS, Supervised

# Lava puts a socket two folders below the temporary folder, and a socket's path has about 100 bytes.
_LONGEST_TEMP_PATH = 55


class Worker:
    """Runs standalone/serve.py. Any failure or interruption ends it, and everything that it started.

    It starts up in the background. Call `await_start` once, before the first `ask`.
    """

    def __init__(self) -> None:
        python, environment = _interpreter()
        temp = tempfile.gettempdir()
        self._socket, far_end = socket.socketpair()
        self._stream = self._socket.makefile("rwb")
        self.closed = False
        with far_end:
            scratch = temp if len(os.fsencode(temp)) <= _LONGEST_TEMP_PATH else "/tmp"
            self._process = Supervised([python, SCRIPTS / "serve.py"], scratch, environment, far_end.fileno())
        self.pid = self._process.pid

    def await_start(self, timeout_s: float) -> dict[str, str]:
        """The versions of the worker's python, lava-nc, numpy and scipy."""
        advice = f"check {OWN_PYTHON}" if own_python() else f"delete {lava_folder()} to fetch it again"
        with self._watchdog(timeout_s, "did not start", advice):
            return self._reply()[0]

    def ask(self, request: str, arrays: Sequence[Array], timeout_s: float, **options: Any) -> list[Array]:
        """Call a method of serve.py's `Server`. `timeout_s` limits the wait for each sign of progress."""
        with self._watchdog(timeout_s, "crashed", "the emulator gives the same bits without it"):
            send(self._stream, {"request": request, **options}, arrays)
            return self._reply()[1]

    def close(self) -> str:
        """End the worker, and say in one line how it had fared."""
        self.closed = True
        outcome = self._process.stop()
        with contextlib.suppress(OSError):  # it flushes what a dead worker can no longer take
            self._stream.close()
        self._socket.close()
        return outcome

    def _reply(self) -> tuple[dict[str, Any], list[Array]]:
        header, arrays = receive(self._stream)
        while "working" in header:
            header, arrays = receive(self._stream)
        if "error" in header:
            raise EOFError(" ".join(header["error"].split()))
        return header, arrays

    @contextlib.contextmanager
    def _watchdog(self, timeout_s: float, failed: str, advice: str) -> Iterator[None]:
        try:
            self._socket.settimeout(timeout_s)
            yield
        except TimeoutError:
            self.close()
            raise LavaError(
                f"Lava made no progress for {timeout_s:g} s and was stopped; if the network is large or the "
                "machine busy, raise timeout_s"
            ) from None
        except (EOFError, ConnectionError) as error:
            outcome = self.close()
            cause = str(error) if isinstance(error, EOFError) and error.args else outcome
            raise LavaError(f"Lava {failed}: {cause}; {advice}") from None
        except BaseException:
            self.close()
            raise


def _interpreter() -> tuple[str, dict[str, str]]:
    if os.name != "posix":
        raise LavaError("the Lava worker needs Linux or macOS; on Windows use WSL")
    # Lava forks a process per layer, and each would start its own pool of threads.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("PYTHONSAFEPATH", None)
    if python := own_python():
        return python, environment
    paths = filter(None, [str(ensure_lava()), environment.get("PYTHONPATH")])
    return sys.executable, environment | {"PYTHONPATH": os.pathsep.join(paths)}
