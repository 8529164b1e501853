"""The task for a network that came without one."""

import math

from neurodyn.data.files import DataFile, read_data
from neurodyn.data.samples import Samples
from neurodyn.data.table import Columns, Label
from neurodyn.encoders import Static
from neurodyn.readouts import last_step, sum_over_time
from neurodyn.tasks.classification import Classification
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.network import Network


def task_for(
    network: Network,
    data: PathLike,
    *,
    calibration: PathLike | None = None,
    label: Label = None,
    steps: int | None = None,
    labelled: bool = True,
) -> Classification:
    """Classify a data file with `network`, feeding it the values as they are.

    Samples with no time axis are repeated for `steps`, by default the network's own. To calibrate on the
    whole file and score all of it too, name it as `calibration` as well. Unless `labelled`, its labels
    are ignored.
    """
    scored, static = _read(network, data, label)
    if static and (steps := network.steps if steps is None else steps) is None:
        raise InputError(
            f"{data} has no time axis; say for how many steps to repeat each sample with --steps"
        )
    if not static and steps not in (None, scored.x.shape[1]):
        raise InputError(f"{data} holds sequences of {scored.x.shape[1]} steps; leave out --steps")
    held = None
    if calibration is not None:
        file, also_static = _read(network, calibration, label, scored.columns)
        if also_static != static:
            raise InputError(f"{data} and {calibration} must both have a time axis, or neither")
        held = _shaped(network, file, static, None)
    return Classification(
        _shaped(network, scored, static, scored.indices(None) if labelled else None),
        encoder=Static(steps) if static and steps is not None else None,
        readout=last_step if network.readout == "last" else sum_over_time,
        calibration=held,
        name=scored.path.name,
    )


def _read(
    network: Network, path: PathLike, label: Label, like: Columns | None = None
) -> tuple[DataFile, bool]:
    """The file, and whether its samples lack a time axis."""
    wanted, size = network.input_shape, math.prod(network.input_shape)
    is_archive = str(path).lower().endswith(".npz")
    file = read_data(path, None if is_archive else label, like or Columns(size))
    shape = file.x.shape[1:]
    if shape[1:] == wanted or (math.prod(shape) != size and len(shape) > 1 and math.prod(shape[1:]) == size):
        static = False
    elif math.prod(shape) == size:
        static = True
    else:
        sides = ", ".join(map(str, wanted))
        raise InputError(
            f"{path}: x has shape {file.x.shape}, but the network takes (samples, time, {sides}) "
            f"or (samples, {sides})"
        )
    frame = shape if static else shape[1:]
    if len(frame) > 1 and len(wanted) > 1 and [n for n in frame if n > 1] != [n for n in wanted if n > 1]:
        raise InputError(f"{path}: its frames are {frame} but the network's are {wanted}; reorder the axes")
    return file, static


def _shaped(network: Network, file: DataFile, static: bool, labels: object) -> Samples:
    time = () if static else file.x.shape[1:2]
    return Samples(file.x.reshape((len(file.x), *time, *network.input_shape)), labels)
