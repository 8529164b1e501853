"""Which Python runs Lava, and where its Lava comes from."""

import os
import sys
from pathlib import Path

from neurodyn_exporters.errors import LavaError
from neurodyn_exporters.files import cache_folder
from neurodyn_hw_targets.lava.supervised import SCRIPTS, Supervised

# Lava is archived, so this release is final. It declares Python 3.10 and NumPy 1, which keeps pip from
# installing it beside a current torch, though it runs there.
VERSION = "0.10.0"
WHEEL_SHA256 = "d646723e888a72868dac77d31beee3eef1f540366a8c1a8578a2dc3302470926"
FETCH_TIMEOUT_S = 180.0
OWN_PYTHON = "NEURODYN_LAVA_PYTHON"


def own_python() -> str | None:
    """The interpreter with its own Lava that the user chose, if any."""
    return os.path.expanduser(os.environ.get(OWN_PYTHON, "")) or None  # noqa: PTH111


def lava_folder() -> Path:
    return cache_folder() / f"lava-nc-{VERSION}"


def ensure_lava() -> Path:
    """The private copy of Lava, which is fetched if this is its first use."""
    folder = lava_folder()
    if not folder.is_dir():
        _fetch(folder)
    return folder


def _fetch(folder: Path) -> None:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LavaError(
            f"cannot make the cache {folder.parent}: {error.strerror}; set NEURODYN_CACHE to another folder"
        ) from None
    print(f"Fetching lava-nc {VERSION} (15 MB, once) into {folder}", file=sys.stderr, flush=True)
    command = [sys.executable, "-P", SCRIPTS / "fetch.py", f"lava-nc=={VERSION}", WHEEL_SHA256, folder]
    fetch = Supervised([str(part) for part in command], folder.parent)
    try:
        finished = fetch.wait(FETCH_TIMEOUT_S)
    finally:
        outcome = fetch.stop()
    if not folder.is_dir():
        cause = outcome if finished else f"pip did not finish in {FETCH_TIMEOUT_S:g} s"
        raise LavaError(
            f"cannot install lava-nc {VERSION}: {cause}; check that pip reaches an index, point "
            f"PIP_FIND_LINKS at a folder with the wheel, or set {OWN_PYTHON} to a Python that has Lava"
        )
