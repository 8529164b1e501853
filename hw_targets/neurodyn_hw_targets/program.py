"""The compiled network: integers for one target, in the terms of Lava's processes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from neurodyn_exporters.circuit import BIAS as BIAS
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.ops import Array, Reset, Shape
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.target import UNITY, Target

if TYPE_CHECKING:
    from neurodyn_hw_targets.fit import Fit


def kept_per_step(du: Array, dv: Array) -> tuple[Array, Array]:
    """The fractions of u and of v that these decays keep."""
    return 1 - (du + 1) / UNITY, 1 - dv / UNITY


@dataclass(frozen=True, eq=False)
class Population:
    """One neuron process. With D(x, d) = x * (4096 - d) / 4096, truncated toward zero:

        u = wrap24(D(u, du + 1) + (a_in << 6))
        v = clip(D(v, dv) + u + (bias_mant << bias_exp), +-(2**23 - 1))
        s = v > (vth << 6)

    The reset "zero" (v = 0 where s) with spikes as output is Lava's stock LIF. Anything else needs a
    custom process, which applies the rule as `Neuron` describes it and clips v once, before s is taken.

    Attributes:
        du, dv, bias_mant, bias_exp: int32, one per neuron.
        fires: False for a layer that only integrates. Its `vth` is the largest there is.
        payload_shift: If set, the process sends clip(v >> payload_shift, +-payload_limit), not s.
        depth_steps: How many steps this layer runs behind the float network.
        scale: Per neuron, the state that stands for 1.0 in the float network.
        membrane: The register that holds the float network's voltage.
    """

    name: str
    shape: Shape
    du: Array
    dv: Array
    vth: int
    bias_mant: Array
    bias_exp: Array
    scale: Array
    reset: Reset = "zero"
    fires: bool = True
    payload_shift: int | None = None
    payload_limit: int = 1
    depth_steps: int = 1
    membrane: Literal["current", "voltage"] = "voltage"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def decays(self) -> dict[str, Array]:
        """The float neuron's `beta`, and its `alpha` if u stands for a current, as the chip rounds them."""
        keep_u, keep_v = kept_per_step(self.du, self.dv)
        return {"beta": keep_u} if self.membrane == "current" else {"beta": keep_v, "alpha": keep_u}

    @property
    def stock(self) -> bool:
        return self.reset == "zero" and self.payload_shift is None


@dataclass(frozen=True, eq=False)
class SynapseGroup:
    """One synapse process: a_in[t + 1 + delay_steps] += (wiring @ source[t]) << exponent.

    Sums wrap at 32 bits, as Lava's do, and a negative exponent floors.

    Attributes:
        source: `INPUT`, `BIAS` or a population.
        wiring: int16 mantissas that Lava keeps as they are: within +-255, and even if of mixed sign.
        fine: Marks a second group, which refines the one before it at a lower exponent.
        bit: If set, the source is this bit of the input's two's complement, sent as binary spikes.
    """

    source: str
    target: str
    wiring: Wiring
    exponent: int = 0
    delay_steps: int = 0
    role: Literal["weights", "bias", "reset"] = "weights"
    fine: bool = False
    bit: int | None = None


@dataclass(frozen=True, eq=False)
class InputFormat:
    """The host sends clip(rint(float32(x) * float32(scale) * boosts), low, high).

    Attributes:
        boosts: If set, a further power of two for each input, as float32.
        whole_numbers: Whether only spikes or counts survive the rounding, so that anything else is refused.
    """

    shape: Shape
    scale: float
    low: int
    high: int
    boosts: Array | None = None
    whole_numbers: bool = False

    @property
    def scales(self) -> Array:
        """The whole factor for each input."""
        return np.full(math.prod(self.shape), self.scale, np.float32) * (
            1 if self.boosts is None else self.boosts
        )

    def require_sendable(self, x: Array) -> None:
        if self.whole_numbers and (np.abs(np.rint(x) - x) > 0).any():
            raise InputError(
                "the program takes spikes or counts, but the input holds fractions; compile it with "
                "calibration data like this input"
            )


@dataclass(frozen=True, eq=False)
class OutputFormat:
    """The host returns float32(signal of `population`) * gain, reshaped; `gain` is float32 per neuron."""

    population: str
    signal: Literal["spikes", "current", "voltage"]
    gain: Array
    shape: Shape


@dataclass(frozen=True)
class Loss:
    """One lossy step of the compiler.

    Attributes:
        error: For a leak, the largest change of a decay factor. Otherwise the largest rounding error, in
            the float network's units.
        zeroed: Weights that were not zero and now are.
    """

    layer: str
    kind: Literal["weights", "bias", "reset", "leak", "input"]
    detail: str
    error: float
    zeroed: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Frozen integer parameters for one target, with their scales and a record of every lossy step."""

    target: Target
    input: InputFormat
    populations: tuple[Population, ...]
    groups: tuple[SynapseGroup, ...]
    output: OutputFormat
    calibrated: bool = True
    losses: tuple[Loss, ...] = ()
    notes: tuple[str, ...] = ()

    def population(self, name: str) -> Population:
        return next(population for population in self.populations if population.name == name)

    @property
    def latency_steps(self) -> int:
        """Steps from an input to its effect on the output."""
        return self.population(self.output.population).depth_steps

    @property
    def drain_steps(self) -> int:
        """Steps of zero input that an open-loop run adds, so that every layer sees the last input."""
        return max(population.depth_steps for population in self.populations)

    @property
    def stock_only(self) -> bool:
        """Whether Lava's own processes suffice. A custom one would need microcode on a chip."""
        return all(population.stock for population in self.populations)

    @property
    def host_work(self) -> tuple[str, ...]:
        """What runs off the chip."""
        work = ["input scaling and saturation"]
        if any(group.bit for group in self.groups):
            work.append("splitting the input into binary spikes")
        if any(group.source == BIAS for group in self.groups):
            work.append("the constant spikes that carry biases")
        if self.output.signal != "spikes":
            work.append(f"analog readout of {self.output.population!r}")
        elif np.any(self.output.gain != 1):
            work.append("output scaling")
        return tuple(work)

    @cached_property
    def fit(self) -> "Fit":
        """The partition onto the target's cores, or the limit that prevents one."""
        from neurodyn_hw_targets.fit import fit

        return fit(self)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an `.npz` archive with no pickle, which `load_program` reads."""
        from neurodyn_hw_targets.program_file import save_program

        save_program(self, path, overwrite=overwrite)

    def __repr__(self) -> str:
        layers = ", ".join(f"{population.name}{list(population.shape)}" for population in self.populations)
        return f"Program({self.target.name}: {layers}; latency {self.latency_steps} steps)"


def require_program(value: object) -> None:
    if not isinstance(value, Program):
        raise InputError(f"expected a Program, not a {type(value).__name__}; call compile first")
