"""A child process that cannot outlive this one, and leaves no process, file or shared memory behind."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from neurodyn_exporters.errors import LavaError
from neurodyn_hw_targets.lava.standalone.supervise import GRACE_S

SCRIPTS = Path(__file__).with_name("standalone")


class Supervised:
    """Runs `command` under standalone/supervise.py, with a temporary folder in `scratch_parent`."""

    def __init__(
        self,
        command: Sequence[str | Path],
        scratch_parent: str | Path,
        environment: Mapping[str, str] | None = None,
        stdin: int = subprocess.DEVNULL,
    ) -> None:
        supervisor = [sys.executable, "-I", "-S", str(SCRIPTS / "supervise.py"), str(os.getpid())]
        try:
            self._process = subprocess.Popen(
                [*supervisor, scratch_parent, *command],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise LavaError(f"cannot start a process for Lava: {error}") from None
        self.pid = self._process.pid
        self._finish = weakref.finalize(self, _finish, self._process, os.getpid())

    def wait(self, timeout_s: float) -> bool:
        """Whether the command ended by itself in time."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)
        return self._process.returncode is not None

    def stop(self) -> str:
        """End it, and say in one line how it had fared."""
        lines = [line.strip() for line in (self._finish() or "").splitlines() if line.strip()]
        errors = [line for line in lines if re.match(r"error:|\w+Error\b", line, re.IGNORECASE)]
        if last := (errors or lines)[-1:]:
            return re.sub(r"^error: ", "", last[0], flags=re.IGNORECASE)
        return f"it ended with status {self._process.returncode}"


def _finish(process: subprocess.Popen[bytes], owner: int) -> str:
    if os.getpid() != owner:  # a forked copy of the owner is exiting
        return ""
    # The whole group, in case the supervisor itself was killed.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        os.killpg(process.pid, signal.SIGCONT)
    try:
        output = process.communicate(timeout=3 * GRACE_S)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        output = process.communicate()[0]
    return output.decode(errors="replace")
