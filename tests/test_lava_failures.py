"""Installing Lava, and what is left after it crashes, hangs or loses its owner."""

import gc
import hashlib
import os
import signal
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from generated_programs import dense_group, population, program_of
from neurodyn_exporters.errors import LavaError
from neurodyn_exporters.network import INPUT
from neurodyn_hw_targets.lava import Lava, install, lava_status

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shared memory is found through /proc")

X = np.full((3, 2, 1), 200)


def small_program(delay_steps=0):
    return program_of(1, [population("a", 1)], [dense_group(INPUT, "a", [[1]], delay_steps=delay_steps)])


class Holdings:
    """The processes, shared memory and temporary folder of a running worker."""

    def __init__(self, supervisor):
        (self.worker,) = supervisor.children()
        self.supervisor, self.processes = supervisor, [supervisor, *supervisor.children(recursive=True)]
        segments = [m.path for m in self.worker.memory_maps() if m.path.startswith("/dev/shm/nd-")]
        self.paths = [Path(path) for path in (*segments, self.worker.environ()["TMPDIR"])]
        self.model = sorted(self.worker.children(), key=lambda p: (p.create_time(), p.pid))[-2]
        assert len(segments) > 5
        assert all(path.exists() for path in self.paths)

    @classmethod
    def of(cls, lava):
        assert lava.run(X).output.all()
        return cls(psutil.Process(lava.pid))

    def left(self):
        return [p for p in self.processes if alive(p)] + [path for path in self.paths if path.exists()]

    def left_after_a_while(self):
        deadline = time.monotonic() + 30
        while self.left() and time.monotonic() < deadline:
            time.sleep(0.05)
        return self.left()


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_closing_leaves_nothing_here_either():
    Lava(small_program()).close()
    descriptors = psutil.Process().num_fds()
    for _ in range(3):
        with Lava(small_program()) as lava:
            holdings = Holdings.of(lava)
        assert not holdings.left()
    assert psutil.Process().num_fds() <= descriptors


def test_going_back_to_rest_and_smaller_batches_keep_the_runtime():
    with Lava(small_program()) as lava:
        holdings = Holdings.of(lava)
        for _ in range(200):
            assert lava.run(X[:, :1] * [[[0]], [[1]], [[1]]]).output.ravel().tolist() == [0, 1, 1]
        assert all(map(alive, holdings.processes))


def test_a_forgotten_simulator_leaves_nothing():
    holdings = Holdings.of(lava := Lava(small_program()))
    del lava
    gc.collect()
    assert not holdings.left()


def test_an_exception_in_a_process_model_is_reported():
    with Lava(small_program()) as lava:
        holdings = Holdings.of(lava)
        lava.load(small_program(delay_steps=64))
        with pytest.raises(LavaError, match=r"raised ValueError: DelaySparse .* between 0 and 63") as caught:
            lava.run(X)
        assert "\n" not in str(caught.value)
        assert not holdings.left()


@pytest.mark.parametrize(
    ("victim", "signal_number", "message"),
    [
        ("model", signal.SIGKILL, "crashed: one of its processes ended with status -9"),
        ("worker", signal.SIGKILL, "crashed: it was killed by SIGKILL"),
        ("model", signal.SIGSTOP, "no progress for 1 s"),
        ("worker", signal.SIGSTOP, "no progress for 1 s"),
    ],
)
def test_a_crash_or_hang_is_reported_leaves_nothing_and_is_survived(victim, signal_number, message):
    with Lava(small_program()) as lava:
        holdings = Holdings.of(lava)
        lava.timeout_s = 1 if signal_number == signal.SIGSTOP else 60
        getattr(holdings, victim).send_signal(signal_number)
        with pytest.raises(LavaError, match=message):
            lava.run(X)
        assert not holdings.left()
        lava.timeout_s = 60
        assert lava.run(X).output.all()


def test_ctrl_c_leaves_nothing():
    with Lava(small_program()) as lava:
        holdings = Holdings.of(lava)
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            lava.run(np.zeros((1_000_000, 1, 1)))
        signal.signal(signal.SIGINT, previous)
        assert not holdings.left()


OWNER = """
import numpy as np
from generated_programs import generated_input, generated_program
from neurodyn_hw_targets.lava import Lava
lava = Lava(generated_program(0))
lava.run(generated_input(lava.program, 0))
print("running", flush=True)
if input() == "go on":
    lava.run(generated_input(lava.program, 0, steps=100_000))
"""


@pytest.mark.parametrize("killed", [False, True])
def test_an_owner_that_exits_or_is_killed_leaves_nothing(killed):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER], cwd=Path(__file__).parent, **pipes) as owner:
        assert owner.stdout.readline() == "running\n"
        holdings = Holdings(*psutil.Process(owner.pid).children())
        print("go on" if killed else "exit", file=owner.stdin, flush=True)
        if killed:
            time.sleep(0.3)
            owner.kill()
    assert not holdings.left_after_a_while()


def test_an_interpreter_that_is_missing_lacks_lava_or_hangs_is_named(tmp_path, monkeypatch):
    python = tmp_path / "python"
    monkeypatch.setenv("NEURODYN_LAVA_PYTHON", str(python))
    with pytest.raises(LavaError, match=r"cannot start .*python: .*check NEURODYN_LAVA_PYTHON"):
        Lava(small_program())
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -E -S "$@"\n')
    python.chmod(0o755)
    status = lava_status()
    assert status.state == "broken"
    assert "cannot import Lava (No module named 'lava')" in status.detail
    python.write_text("#!/bin/sh\nsleep 600\n")
    with pytest.raises(LavaError, match=r"no progress for 0\.5 s"):
        Lava(small_program(), timeout_s=0.5)


def test_the_status_names_the_versions():
    status = lava_status(fetch=True)
    assert (status.state, status.versions["lava-nc"]) == ("ready", "0.10.0")


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """A stand-in for Lava's wheel, in the only place where pip may look, and an empty cache."""
    path = tmp_path / "wheels" / "lava_nc-0.10.0-py3-none-any.whl"
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("lava/marker.py", "")
        archive.writestr("tests/__init__.py", "")
        metadata = "Metadata-Version: 2.1\nName: lava-nc\nVersion: 0.10.0\nRequires-Python: <3.11\n"
        archive.writestr("lava_nc-0.10.0.dist-info/METADATA", metadata)
        archive.writestr("lava_nc-0.10.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": path.parent}
    for name, value in (settings | {"NEURODYN_CACHE": tmp_path / "cache"}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("NEURODYN_LAVA_PYTHON", raising=False)
    return path


def test_racing_first_uses_share_one_whole_copy(wheel, monkeypatch, capsys):
    monkeypatch.setattr(install, "WHEEL_SHA256", hashlib.sha256(wheel.read_bytes()).hexdigest())
    assert lava_status().state == "not fetched"
    with ThreadPoolExecutor() as pool:
        (folder,) = set(pool.map(lambda _: install.ensure_lava(), range(3)))
    assert list(folder.parent.iterdir()) == [folder]
    assert sorted(entry.name for entry in folder.iterdir()) == ["lava", "lava_nc-0.10.0.dist-info"]
    assert "Fetching lava-nc 0.10.0" in capsys.readouterr().err
    assert install.ensure_lava() == folder
    assert not capsys.readouterr().err


@pytest.mark.parametrize("cause", ["pinned SHA-256", "No matching distribution", "did not finish"])
def test_a_failed_install_says_why_and_leaves_nothing(wheel, monkeypatch, cause):
    if cause == "No matching distribution":
        wheel.unlink()
    if cause == "did not finish":
        monkeypatch.setattr(install, "FETCH_TIMEOUT_S", 0.001)
    with pytest.raises(LavaError, match=f"cannot install lava-nc 0.10.0: .*{cause}.*NEURODYN_LAVA_PYTHON"):
        Lava(small_program())
    assert not list(install.lava_folder().parent.iterdir())


def test_a_cache_that_cannot_be_made_is_named(wheel, monkeypatch):
    monkeypatch.setenv("NEURODYN_CACHE", str(wheel / "cache"))
    with pytest.raises(LavaError, match="set NEURODYN_CACHE"):
        Lava(small_program())
