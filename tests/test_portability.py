"""The simulators' kernels on an older processor, from an install that cannot be written to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import neurodyn_exporters
import neurodyn_hw_targets


def test_the_kernels_work_from_a_read_only_install_without_wide_vectors(tmp_path):
    """Permissions would not stop root, so a file stands wherever a __pycache__ folder would go."""
    site, home, tests = tmp_path / "site", tmp_path / "home", Path(__file__).parent
    for package in neurodyn_exporters, neurodyn_hw_targets:
        copy = site / package.__name__
        shutil.copytree(Path(package.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
        (copy / "__pycache__").touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": str(site)}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    chosen = [tests / "test_simulators.py", tests / "test_convolutions.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout
    assert {"reference", "emulator"} <= {index.name.split(".")[0] for index in home.rglob("*.nbi")}
