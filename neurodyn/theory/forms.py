"""The five expressions of a leaky integrate-and-fire neuron, as snnTorch layers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, Self

from scipy.special import exprel

from neurodyn.validation import require_number
from neurodyn_exporters.errors import InputError

if TYPE_CHECKING:
    from torch import nn

Method = Literal["exact", "euler", "backward-euler", "trapezoid", "rk4"]
# The share of its distance to equilibrium that a membrane covers in a step of h time constants.
_LEAKS: dict[Method, Callable[[float], float]] = {
    "exact": lambda h: -math.expm1(-h),
    "euler": lambda h: h,
    "backward-euler": lambda h: h / (1 + h),
    "trapezoid": lambda h: h / (1 + h / 2),
    "rk4": lambda h: h * (1 - h / 2 * (1 - h / 3 * (1 - h / 4))),
}
_SCALE_RANGE = 1e30  # within float32, with room for weights


@dataclass(frozen=True)
class Form(ABC):
    """What the expressions share. A neuron starts at `rest`, and between spikes each step is

        u[t] - rest = beta (u[t - 1] - rest) + gain I[t]

    for the weighted input I. It fires when u > threshold, and is then set to `reset`. Any consistent units
    serve: `tau_m` is in those of `dt`, and resistance times I in those of the potentials.

    Attributes:
        reset: By default the resting potential.
    """

    tau_m: float
    _: KW_ONLY
    resistance: float = 1.0
    rest: float = 0.0
    reset: float | None = None
    threshold: float = 1.0
    dt: float = 1.0

    def __post_init__(self) -> None:
        require_number(self, "tau_m", "resistance", "dt", above=0)
        require_number(self, "rest", "threshold", *["reset"] * (self.reset is not None))
        if max(self.rest, self._reset) >= self.threshold:
            self._refuse(f"rest and reset must be below the threshold {self.threshold:g}; use a bias to fire")
        if not 0 <= self.beta <= 1:
            self._refuse(f"dt = {self.dt:g} makes the decay {self.beta:.3g}; shorten it to at most tau_m")
        if not 1 / _SCALE_RANGE < self.scale < _SCALE_RANGE:
            self._refuse(f"a unit input moves the membrane by {self.scale:.3g} thresholds; check the units")

    @property
    def beta(self) -> float:
        """The decay per step."""
        return math.exp(-self.dt / self.tau_m)

    @property
    @abstractmethod
    def gain(self) -> float:
        """The potential that a unit of input adds in its own step."""

    @property
    def scale(self) -> float:
        """`gain` in the units of snnTorch's membrane, which is 0 at rest and 1 at the threshold."""
        return self.gain / (self.threshold - self.rest)

    def neurons(self, spike_grad: Any = None, *, output: bool = False) -> "nn.Module":
        """A module that takes I for one step, of any shape, keeps its own state and gives spikes.

        Args:
            spike_grad: An snnTorch surrogate, which sees the membrane in thresholds whatever the units.
            output: Give the membrane too, as the last result, for `potential`.
        """
        from neurodyn.theory import layers

        return layers.scaled(self.scale, *self._cells(spike_grad=spike_grad, output=output))

    def layer(
        self, inputs: int, outputs: int, spike_grad: Any = None, *, bias: bool = True, output: bool = False
    ) -> "nn.Sequential":
        """A Linear, whose weights are the equation's w, and then `neurons`.

        The weights start at torch's usual values over `scale`, so that the layer fires in any units. Divide
        a usual learning rate by `scale` too.
        """
        from neurodyn.theory import layers

        if not all(isinstance(size, Integral) and size > 0 for size in (inputs, outputs)):
            self._refuse(f"a layer's sizes must be positive whole numbers, not {inputs!r} and {outputs!r}")
        return layers.weighted(inputs, outputs, bias, self.scale, self.neurons(spike_grad, output=output))

    def potential(self, spikes: Any, membrane: Any) -> Any:
        """u at the end of each step, after any reset, from the arrays or tensors of `output=True`."""
        return self._in_units(membrane) * (1 - spikes) + self._reset * spikes

    def _cells(self, **options: Any) -> "list[nn.Module]":
        from neurodyn.theory import layers

        return [layers.resetting(self.beta, self._reset_level, **options)]

    @property
    def _reset(self) -> float:
        return self.rest if self.reset is None else self.reset

    @property
    def _reset_level(self) -> float:
        return (self._reset - self.rest) / (self.threshold - self.rest)

    def _in_units(self, membrane: Any) -> Any:
        return self.rest + (self.threshold - self.rest) * membrane

    def _held_gain(self, method: Method = "exact") -> float:
        return self.resistance * _LEAKS[method](self.dt / self.tau_m)

    def _refuse(self, reason: str) -> None:
        raise InputError(f"{type(self).__name__}: {reason}")


@dataclass(frozen=True, kw_only=True)
class DEF(Form):
    """The differential equation tau_m du/dt = -(u - rest) + resistance I, with I held over each step.

    Attributes:
        method: "exact", which is `EID`; "euler", which is `DTA`, or "backward-euler", both of order 1;
            "trapezoid", of order 2; or "rk4", of order 4.
    """

    method: Method = "exact"

    def __post_init__(self) -> None:
        if self.method not in tuple(_LEAKS):
            self._refuse(f"there is no method {self.method!r}; choose {', '.join(_LEAKS)}")
        super().__post_init__()

    @property
    def beta(self) -> float:
        return 1 - _LEAKS[self.method](self.dt / self.tau_m)

    @property
    def gain(self) -> float:
        return self._held_gain(self.method)


@dataclass(frozen=True)
class DTA(Form):
    """The discrete-time approximation u[t + 1] = u[t] + dt / tau_m (rest - u[t] + resistance I[t]).

    The step that takes I[t] gives u[t + 1]. It needs dt <= tau_m.
    """

    @property
    def beta(self) -> float:
        return 1 - self.dt / self.tau_m

    @property
    def gain(self) -> float:
        return self._held_gain("euler")


@dataclass(frozen=True)
class EID(Form):
    """The exponential-integral decomposition, which is exact for I held over each step:

    u(t + dt) = rest + (u(t) - rest) exp(-dt / tau_m) + resistance I (1 - exp(-dt / tau_m))
    """

    @property
    def gain(self) -> float:
        return self._held_gain()


@dataclass(frozen=True, kw_only=True)
class GsF(Form):
    """The Green's function: u = rest + the convolution of I with resistance / tau_m exp(-t / tau_m).

    After a spike the integral starts again, from `reset`.

    Attributes:
        impulses: Whether a step's input is the area of an impulse at its end, rather than a held current.
    """

    impulses: bool = False

    @property
    def gain(self) -> float:
        return self.resistance / self.tau_m if self.impulses else self._held_gain()


@dataclass(frozen=True, kw_only=True)
class SRM(Form):
    """The spike response model: u = rest + the sum of eta over own spikes + that of w epsilon over inputs.

        eta(t) = -(threshold - reset) exp(-t / tau_m)
        epsilon(t) = resistance / tau_m exp(-t / tau_m)                              without tau_s
                   = resistance (exp(-t / tau_m) - exp(-t / tau_s)) / (tau_m - tau_s)    with it

    So a spike subtracts, and keeps its overshoot. An input arrives at the end of its step, or with `tau_s`,
    whose kernel starts from zero, at the beginning.

    Attributes:
        tau_s: The synapse's time constant. Equal to `tau_m`, it gives the alpha function.
        reset_delay: Whether eta starts a step after the spike, as in snnTorch, rather than at the spike.
    """

    tau_s: float | None = None
    reset_delay: bool = True

    def __post_init__(self) -> None:
        require_number(self, *["tau_s"] * (self.tau_s is not None), above=0)
        super().__post_init__()

    @classmethod
    def of_decay(cls, beta: float) -> Self:
        """The form with a gain of 1 whose neurons are `snntorch.Leaky(beta)`."""
        if not (isinstance(beta, Real) and 0 < beta < 1):
            raise InputError(f"SRM: beta must be between 0 and 1, not {beta!r}")
        tau_m = -1 / math.log(beta)
        return cls(tau_m, resistance=tau_m)

    @property
    def gain(self) -> float:
        if self.tau_s is None:
            return self.resistance / self.tau_m
        slow, fast = sorted((self.dt / self.tau_m, self.dt / self.tau_s))
        return self.resistance * slow * fast / self.dt * math.exp(-slow) * float(exprel(slow - fast))

    def potential(self, spikes: Any, membrane: Any) -> Any:
        """u at each step, with the eta of every earlier spike."""
        return self._in_units(membrane)

    def _cells(self, **options: Any) -> "list[nn.Module]":
        from neurodyn.theory import layers

        drop = (1 - self._reset_level) * (1 if self.reset_delay else self.beta)
        alpha = None if self.tau_s is None else math.exp(-self.dt / self.tau_s)
        return layers.subtracting(alpha, self.beta, drop, **options)
