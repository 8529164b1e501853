"""Whether Lava works here, for `neurodyn doctor`."""

from contextlib import closing
from dataclasses import dataclass, field

from neurodyn_exporters.errors import LavaError
from neurodyn_hw_targets.lava.install import OWN_PYTHON, VERSION, lava_folder, own_python
from neurodyn_hw_targets.lava.simulator import TIMEOUT_S
from neurodyn_hw_targets.lava.worker import Worker


@dataclass(frozen=True)
class LavaStatus:
    """The outcome of starting a worker.

    Attributes:
        state: "ready", "not fetched" (the first use will fetch it) or "broken".
        detail: One line: what runs where, or the cause and a way out.
        versions: Of the worker's python, lava-nc, numpy and scipy, if it started.
    """

    state: str
    detail: str
    versions: dict[str, str] = field(default_factory=dict)


def lava_status(*, fetch: bool = False) -> LavaStatus:
    """Start a worker and import Lava in it. Nothing is downloaded unless `fetch` is set."""
    if not (fetch or own_python() or lava_folder().is_dir()):
        return LavaStatus(
            "not fetched",
            f"pip will fetch lava-nc {VERSION} into {lava_folder()} on first use; or set {OWN_PYTHON} to a "
            "Python that has Lava",
        )
    try:
        with closing(Worker()) as worker:
            versions = worker.await_start(TIMEOUT_S)
    except LavaError as error:
        return LavaStatus("broken", str(error))
    detail = f"lava-nc {versions['lava-nc']} on Python {versions['python']}, NumPy {versions['numpy']}"
    return LavaStatus("ready", f"{detail}, from {own_python() or lava_folder()}", versions)
