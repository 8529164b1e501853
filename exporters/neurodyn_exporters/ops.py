"""What a node of a network computes. Shapes never include time or batch."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Shape = tuple[int, ...]

Reset = Literal[
    "none", "zero", "zero-next-step", "zero-discard", "subtract", "subtract-same-step", "subtract-eager"
]
RESETS: tuple[Reset, ...] = get_args(Reset)


def frozen(value: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> Array:
    """A read-only copy."""
    array = np.array(value, dtype=dtype, order="C")
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False)
class _Op:
    """Fields annotated `Array` accept anything array-like and are kept as read-only float32."""

    def __post_init__(self) -> None:
        for name, value in self.arrays().items():
            with np.errstate(over="ignore"):
                object.__setattr__(self, name, frozen(value))

    def arrays(self) -> dict[str, Array]:
        """The parameters, by name."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.type == Array}

    def _require_broadcast(self, shape: Shape, *names: str) -> None:
        for name in names:
            own = getattr(self, name).shape
            if len(own) > len(shape) or any(
                a not in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False)
            ):
                raise ValueError(f"{name} has shape {own}, which does not fit {shape}")


@dataclass(frozen=True, eq=False)
class Dense(_Op):
    """y = weight @ x + bias along the last axis. `weight` is (..., out, in); its leading axes broadcast."""

    weight: Array
    bias: Array = field(default_factory=lambda: frozen(0))

    def output_shape(self, shape: Shape) -> Shape:
        if self.weight.ndim < 2 or self.weight.shape[-1:] != shape[-1:]:
            raise ValueError(f"a weight of shape {self.weight.shape} cannot take input of shape {shape}")
        result = (*shape[:-1], self.weight.shape[-2])
        self._require_broadcast((*result, shape[-1]), "weight")
        self._require_broadcast(result, "bias")
        return result


def _window_counts(
    sides: Shape, kernel: Shape, stride: Shape, padding: tuple[tuple[int, int], ...], dilation: Shape
) -> Shape:
    if not len(sides) == len(kernel) == len(stride) == len(padding) == len(dilation):
        raise ValueError(f"a window of shape {kernel} and stride {stride} cannot slide over sides {sides}")
    if min(*kernel, *stride, *dilation, 1) < 1 or min(min(pair) for pair in (*padding, (0,))) < 0:
        raise ValueError("kernel, stride and dilation must be positive, and padding not negative")
    return tuple(
        (side + sum(pad) - gap * (width - 1) - 1) // hop + 1
        for side, width, hop, pad, gap in zip(sides, kernel, stride, padding, dilation, strict=True)
    )


@dataclass(frozen=True, eq=False)
class Conv(_Op):
    """Torch's cross-correlation over (channels, *sides), with zero `padding` (before, after) per side.

    `weight` is (out channels, in channels / groups, *kernel), and `bias` is per output channel.
    """

    weight: Array
    stride: Shape
    padding: tuple[tuple[int, int], ...]
    dilation: Shape
    groups: int = 1
    bias: Array = field(default_factory=lambda: frozen(0))

    def output_shape(self, shape: Shape) -> Shape:
        if (
            self.weight.ndim < 3
            or shape[0] != self.weight.shape[1] * self.groups
            or len(self.weight) % self.groups
        ):
            raise ValueError(
                f"a kernel of shape {self.weight.shape} in {self.groups} groups cannot take {shape}"
            )
        self._require_broadcast(self.weight.shape[:1], "bias")
        sides = _window_counts(shape[1:], self.weight.shape[2:], self.stride, self.padding, self.dilation)
        return (len(self.weight), *sides)


@dataclass(frozen=True, eq=False)
class Pool(_Op):
    """The sum over each window of (channels, *sides); with `average`, over the window's full size."""

    kernel: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]
    average: bool = False

    def output_shape(self, shape: Shape) -> Shape:
        dilation = (1,) * len(self.kernel)
        return (shape[0], *_window_counts(shape[1:], self.kernel, self.stride, self.padding, dilation))


@dataclass(frozen=True, eq=False)
class Scale(_Op):
    """y = scale * x + offset, broadcast. With the defaults, a node that only sums its inputs."""

    scale: Array = field(default_factory=lambda: frozen(1))
    offset: Array = field(default_factory=lambda: frozen(0))

    def output_shape(self, shape: Shape) -> Shape:
        self._require_broadcast(shape, "scale", "offset")
        return shape


@dataclass(frozen=True, eq=False)
class Reshape(_Op):
    """The same values in C order, under another shape."""

    shape: Shape

    def output_shape(self, shape: Shape) -> Shape:
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"cannot reshape {shape} to {self.shape}")
        return self.shape


@dataclass(frozen=True, eq=False)
class Neuron(_Op):
    """Every neuron model, as one description. Parameters broadcast to the layer, and states start at zero.

    With r = v > threshold taken before the step:

        i = alpha * i + gain * x
        v = beta * v + i + drift
        s = v > threshold

    | reset              | before s is taken                       | after                    |
    |--------------------|-----------------------------------------|--------------------------|
    | none               |                                         |                          |
    | zero               |                                         | v = v_reset where s      |
    | zero-next-step     | where r, the old v counts as 0          |                          |
    | zero-discard       | where r, the new v is 0 (input is lost) |                          |
    | subtract           | v -= r * threshold                      |                          |
    | subtract-same-step |                                         | v -= s * threshold       |
    | subtract-eager     | v -= r * threshold                      | v -= (s - r) * threshold |

    The node's output is s, or v at the end of the step if `emits` is "voltage". A neuron that never
    fires has an infinite threshold and the reset "none". "zero-next-step" has the spikes of "zero" and
    shows the voltage before its reset; "subtract-eager" is snnTorch's `reset_delay=False`.
    """

    beta: Array
    threshold: Array = field(default_factory=lambda: frozen(np.inf))
    reset: Reset = "none"
    alpha: Array = field(default_factory=lambda: frozen(0))
    gain: Array = field(default_factory=lambda: frozen(1))
    drift: Array = field(default_factory=lambda: frozen(0))
    v_reset: Array = field(default_factory=lambda: frozen(0))
    emits: Literal["spikes", "voltage"] = "spikes"

    def output_shape(self, shape: Shape) -> Shape:
        self._require_broadcast(shape, *self.arrays())
        if self.reset not in RESETS or self.emits not in ("spikes", "voltage"):
            raise ValueError(f"unknown reset {self.reset!r} or output {self.emits!r}")
        for name, decay in (("alpha", self.alpha), ("beta", self.beta)):
            if decay.min() < 0 or decay.max() > 1:
                raise ValueError(f"{name} spans {decay.min():g} to {decay.max():g}, outside 0 to 1")
        never_fires = self.reset == "none" and self.emits == "voltage" and np.isposinf(self.threshold).all()
        if not never_fires and not np.isfinite(self.threshold).all():
            raise ValueError("threshold holds NaN or infinity")
        if self.reset != "zero" and self.v_reset.any():
            raise ValueError(f"v_reset is not 0, which the reset {self.reset!r} cannot honour")
        return shape


Op = Dense | Conv | Pool | Scale | Reshape | Neuron
