"""The worker: answers neurodyn's requests, on the socket that is its standard input, with run.py's code."""

import os
import platform
import socket
import sys
import time
from importlib import metadata
from multiprocessing import current_process, shared_memory
from pathlib import Path
from typing import Any

import import_lava  # type: ignore[import-not-found]  # noqa: F401
from driver import Driver, LavaFailure  # type: ignore[import-not-found]
from messages import receive, send  # type: ignore[import-not-found]
from run import assemble, build  # type: ignore[import-not-found]

HEARTBEAT_S = 0.1


class Server:
    """Each public method is a request. It takes arrays and options, and returns arrays."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._driver: Any = None
        self._last_heartbeat = 0.0

    def load(self, arrays: list[Any], description: str, names: list[str]) -> list[Any]:
        if self._driver:
            self._driver.close()
        program = assemble(description, dict(zip(names, arrays, strict=True)))
        self._driver = Driver(program, build, self._heartbeat)
        return []

    def run(self, arrays: list[Any], signals: list[list[str]]) -> list[Any]:
        traces, counts = self._driver.run(arrays[0], [tuple(signal) for signal in signals])
        return [*traces, *counts]

    def step(self, arrays: list[Any], signal: list[str], from_rest: bool) -> list[Any]:
        if from_rest:
            self._driver.rest()
        return [self._driver.step(arrays[0], tuple(signal))]

    def _heartbeat(self) -> None:
        if time.monotonic() - self._last_heartbeat > HEARTBEAT_S:
            self._last_heartbeat = time.monotonic()
            send(self._stream, {"working": True})


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("lava-nc", "numpy", "scipy"):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "unknown"
    return found


def label_shared_memory() -> None:
    """Name it after the temporary folder, so that the supervisor finds what the resource tracker missed."""
    if sys.platform == "linux":
        label = "/" + Path(os.environ["TMPDIR"]).name
        vars(shared_memory).update(_SHM_NAME_PREFIX=label, _SHM_SAFE_NAME_LENGTH=len(label) + 8)
        vars(current_process())["_config"]["semprefix"] = label


def main() -> None:
    label_shared_memory()
    stream = socket.socket(fileno=os.dup(0)).makefile("rwb")
    server = Server(stream)
    try:
        send(stream, versions())
        while True:
            options, arrays = receive(stream)
            send(stream, {}, getattr(server, options.pop("request"))(arrays, **options))
    except LavaFailure as error:
        send(stream, {"error": str(error)})
    except Exception as error:
        send(stream, {"error": f"{type(error).__name__}: {error}"})
    finally:
        os._exit(1)  # an ordinary exit waits for Lava's processes, which the supervisor is about to end


if __name__ == "__main__":
    main()
