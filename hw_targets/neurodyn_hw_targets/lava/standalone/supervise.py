"""Runs a command, and leaves nothing of it behind:  supervise.py OWNER_PID SCRATCH_PARENT COMMAND...

Start it as the leader of a new process group. When the command ends, the owner dies or SIGTERM arrives,
it ends the group, removes the command's temporary folder, prints the end of the command's output and
exits with its status. SIGTERM comes first because Python's resource tracker survives it, and then frees
the shared memory of the processes that did not.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

POLL_S = 0.2
GRACE_S = 5.0
TAIL_BYTES = 8192
PR_SET_CHILD_SUBREAPER = 36


class Output:
    """A pipe that every descendant holds, so that it closes when the last one has gone."""

    def __init__(self) -> None:
        self._source, self.sink = os.pipe()
        self._wakeup, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm)
        self.tail = b""
        self.closed = False

    def read_until(self, done: Callable[[], bool]) -> None:
        while not done():
            watched = [self._wakeup] if self.closed else [self._wakeup, self._source]
            for ready in select.select(watched, [], [], POLL_S)[0]:
                data = os.read(ready, TAIL_BYTES)
                if ready == self._source:
                    self.tail, self.closed = (self.tail + data)[-TAIL_BYTES:], not data


def supervise(owner: int, scratch_parent: str, command: list[str]) -> tuple[int, Output]:
    output, stop = Output(), []
    signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
    signal.signal(signal.SIGCHLD, lambda *_: None)
    with tempfile.TemporaryDirectory(prefix="nd-", dir=scratch_parent, ignore_cleanup_errors=True) as scratch:
        environment = os.environ | {"TMPDIR": scratch}
        child = subprocess.Popen(command, stdout=output.sink, stderr=output.sink, env=environment)
        os.close(output.sink)
        output.read_until(lambda: bool(stop) or os.getppid() != owner or child.poll() is not None)
        os.killpg(0, signal.SIGTERM)
        os.killpg(0, signal.SIGCONT)
        deadline = time.monotonic() + GRACE_S
        output.read_until(lambda: output.closed or time.monotonic() > deadline)
        child.kill()
        for segment in Path("/dev/shm").glob(f"*{Path(scratch).name}*"):  # see serve.py
            segment.unlink(missing_ok=True)
        return child.wait(), output


def main() -> None:
    if sys.platform == "linux":  # adopt orphans, since a container's first process may never reap them
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        status, output = supervise(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
    except OSError as error:
        sys.exit(f"cannot start {Path(sys.argv[3])}: {error}")
    with contextlib.suppress(OSError):
        os.write(1, output.tail)
    if not output.closed:
        os.killpg(0, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    if status < 0:
        sys.exit(f"\nerror: it was killed by {signal.Signals(-status).name}")
    sys.exit(status)


if __name__ == "__main__":
    main()
