"""What every simulator offers, and the checks on its input."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np
import numpy.typing as npt

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array, Shape


@dataclass(frozen=True)
class Trace:
    """One layer's state at the end of each step, as (time, batch, neurons), aligned with the input.

    The integer simulators give the chip's registers: `current` is Lava's u and `voltage` its v.
    """

    spikes: Array
    current: Array
    voltage: Array


@dataclass(frozen=True)
class Result:
    """The outcome of a run.

    Attributes:
        output: (time, batch, ...), float32, in the model's units.
        traces: By layer, if the run was recorded and the simulator can see inside.
        spike_counts: By layer, each neuron's spikes over all steps and samples.
        clipped_inputs: Input values that the host saturated.
        overflows: By layer, then by "accumulator", "current", "voltage" or "payload": the neuron updates
            that exceeded the target's width. Only counts above zero appear, and only the emulator counts.
    """

    output: Array
    traces: dict[str, Trace] = field(default_factory=dict)
    spike_counts: dict[str, Array] = field(default_factory=dict)
    clipped_inputs: int = 0
    overflows: dict[str, dict[str, int]] = field(default_factory=dict)


class Simulator(Protocol):
    """Runs a network on a batch. Subclass it to get `close` and the `with` statement."""

    latency_steps: int = 0

    @abstractmethod
    def reset(self) -> None:
        """Return to rest. The next `step` sets the batch size."""

    @abstractmethod
    def step(self, x: npt.ArrayLike) -> Array:
        """Take (batch, ...) and return what is out by then: `latency_steps` late, and zero until then."""

    @abstractmethod
    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        """Run (time, batch, ...) from rest, with the output aligned to the input. Ends at rest."""

    def close(self) -> None:
        """Release processes and memory."""
        return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def as_array(x: Any) -> Array:
    """Any array or tensor of real numbers as contiguous float32."""
    if hasattr(x, "detach"):
        x = x.detach().cpu().float()
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise InputError(f"input is not a rectangular array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"input must hold real numbers, not {array.dtype}")
    return np.ascontiguousarray(array, dtype=np.float32)


def as_input(x: Any, shape: Shape, axes: tuple[str, ...], *, check_finite: bool = True) -> Array:
    """Check `x` against (*axes, *shape), where `axes` is ("time", "batch") or ("batch",)."""
    array = as_array(x)
    if array.shape[len(axes) :] != shape or not array.size:
        wanted = ", ".join(map(str, (*axes, *shape)))
        raise InputError(
            f"input has shape {array.shape}, but the network takes ({wanted}) with no empty axis"
        )
    if check_finite:
        require_finite(array)
    return array


def require_finite(x: Array) -> None:
    if not np.isfinite(x).all():
        where = tuple(np.argwhere(~np.isfinite(x))[0].tolist())
        raise InputError(f"input holds NaN or infinity, first at index {where}")


def require_same_batch(batch: int, running: int) -> None:
    if batch != running:
        raise InputError(
            f"the batch size changed from {running} to {batch} between steps; call reset() first"
        )
