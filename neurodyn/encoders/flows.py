"""Encoders in which each feature starts a dynamical system, whose trajectory is its code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import numpy.typing as npt

from neurodyn.encoders.features import as_features, peak_of
from neurodyn.validation import require_between, require_count, require_number
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

if TYPE_CHECKING:
    from neurodyn.encoders.integrator import Field, Problem

NORMALISATIONS = ("scale", "sample", "batch")
DIRECTION = (1.0, 0.2, -1.0)
_PATCHES = {"steps": 5, "duration": 8.0, "normalise": "batch", "include_start": False, "average": True}


class _Sampled(ABC):
    """Each flow declares these two as fields itself, so that they come after its main parameter."""

    steps: int
    duration: float

    @abstractmethod
    def _system(self) -> tuple["Field", tuple[float, ...]]:
        """The vector field, and the start for v = 1."""


@dataclass(kw_only=True)
class Flow(_Sampled):
    """Each feature, scaled to v, starts a system at (v, 0.2 v, -v), which is sampled at `steps` even times.

    (batch, d) becomes (steps, batch, 3 d), with channel = 3 * feature + coordinate.

    Args:
        normalise: What divides the features: `scale`, or the largest magnitude of each sample or the batch.
        include_start: Sample from 0 to `duration`; if false, from duration / steps.
        average: Give the mean of the coordinates, (steps, batch, d).
        max_step: RK4's step. It is divided for any trajectory that needs a finer one.
        table_bits: The table that stands in for RK4 has 2 to this power intervals. More take longer to make,
            and leave fewer trajectories of a fast-growing flow to be integrated.
    """

    scale: float = 1.0
    normalise: Literal["scale", "sample", "batch"] = "scale"
    include_start: bool = True
    average: bool = False
    max_step: float = 0.01
    table_bits: int = 10

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {}

    def __post_init__(self) -> None:
        require_count(self, "steps", "table_bits")
        require_between(self, "table_bits", low=1, high=20)
        self._require_system()
        require_number(self, "duration", "scale", "max_step", above=0)
        if self.normalise not in NORMALISATIONS:
            raise InputError(
                f"{type(self).__name__}: normalise must be one of {NORMALISATIONS}, not {self.normalise!r}"
            )

    @classmethod
    def preset(cls, name: str, parameter: float | None = None, **changes: Any) -> Self:
        """The encoder of one of the paper's experiments, with its delta, rho or b, and any other changes."""
        if name not in cls.PRESETS:
            raise InputError(f"{cls.__name__} has no preset {name!r}; its presets are {list(cls.PRESETS)}")
        leading = () if parameter is None else (parameter,)
        return cls(*leading, **(cls.PRESETS[name] | changes))

    @property
    def times(self) -> Array:
        if self.include_start:
            return np.linspace(0, self.duration, self.steps)
        return np.linspace(0, self.duration, self.steps + 1)[1:]

    @property
    def dimension(self) -> int:
        return len(self._system()[1])

    def fit(self, features: npt.ArrayLike) -> Self:
        """Set `scale` to the largest magnitude in the training data. Larger values are not clipped."""
        self.scale = peak_of(as_features(features))
        return self

    def __call__(self, features: npt.ArrayLike) -> Array:
        return self.bound()(as_features(features))

    def bound(self) -> Callable[[Array], Array]:
        """The encoder as it is now, for float32 features. Making it is most of the cost of a small call."""
        from neurodyn.encoders.table import Trajectories

        trajectories = Trajectories(self.problem(self.times), 1 << self.table_bits)
        mean = np.full(self.dimension, 1 / self.dimension, np.float32) if self.average else None
        steps, normalise, scale = self.steps, self.normalise, float(self.scale)

        def code(x: Array) -> Array:
            rows = x.reshape(1 if normalise == "batch" else len(x), -1)
            states = trajectories(rows, scale if normalise == "scale" else 0.0)
            return (states if mean is None else states @ mean).reshape(steps, len(x), -1)

        return code

    def trajectory(self, start: npt.ArrayLike, times: npt.ArrayLike | None = None) -> Array:
        """One float64 trajectory, (times, coordinates), from a scaled value v or from a whole state."""
        at = self.times if times is None else np.asarray(times, np.float64)
        if at.ndim != 1 or not len(at) or not (np.diff(at, prepend=0) >= 0).all():
            raise InputError(f"{self._describe()}: times must be a list that increases from 0 or later")
        problem, state = self.problem(at), np.asarray(start, np.float64)
        if state.shape not in ((), (self.dimension,)) or not np.isfinite(state).all():
            raise InputError(f"{self._describe()}: start must be one finite number or {self.dimension}")
        return problem.solve(state[:, None] if state.ndim else problem.starts(state[None]))[:, 0]

    def slope(self, states: Array) -> Array:
        """The vector field at each of (n, coordinates) states."""
        return self._system()[0](np.ascontiguousarray(np.transpose(states), np.float64)).T

    def problem(self, times: Array) -> "Problem":
        """The system as the integrator takes it, sampled at these increasing times."""
        from neurodyn.encoders.integrator import Problem

        return Problem(*self._system(), tuple(times.tolist()), float(self.max_step), self._describe)

    def _constants(self) -> list[str]:
        shared = {"steps", "duration", *Flow.__dataclass_fields__}
        return [field.name for field in fields(self) if field.name not in shared]

    def _require_system(self) -> None:
        require_number(self, *self._constants())

    def _describe(self) -> str:
        first = self._constants()[0]
        value = getattr(self, first)
        return f"{type(self).__name__}({first}={getattr(value, '__name__', value)})"


@dataclass
class Duffing(Flow):
    """A damped oscillator, which a negative `delta` makes grow. See `Flow` for the shapes and options.

    x' = y
    y' = -alpha x - beta x^3 - delta y + gamma z
    z' = -omega x - delta z + gamma x y
    """

    delta: float = 2.0
    steps: int = 30
    duration: float = 4.0
    _: KW_ONLY
    alpha: float = 2.0
    beta: float = 0.1
    gamma: float = 0.1
    omega: float = 1.0

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "classification": {"normalise": "sample"},
        "receptive-fields": {"alpha": 1.0, "beta": 0.2, **_PATCHES},
        "control": {
            "alpha": 1.0,
            "beta": 0.2,
            "steps": 5,
            "duration": 8.0,
            "normalise": "sample",
            "table_bits": 14,
        },
    }

    def _system(self) -> tuple["Field", tuple[float, ...]]:
        return _built_in("Duffing", self.alpha, self.beta, self.gamma, self.delta, self.omega)


@dataclass
class Lorenz(Flow):
    """Convection, which is chaotic from `rho` = 24.74. See `Flow` for the shapes and options.

    x' = sigma (y - x)
    y' = x (rho - z) - y
    z' = x y - beta z
    """

    rho: float = 28.0
    steps: int = 30
    duration: float = 4.0
    _: KW_ONLY
    sigma: float = 10.0
    beta: float = 8 / 3

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {"receptive-fields": _PATCHES}

    def _system(self) -> tuple["Field", tuple[float, ...]]:
        return _built_in("Lorenz", self.sigma, self.rho, self.beta)


@dataclass
class Thomas(Flow):
    """A cyclic flow with friction `b`, chaotic below about 0.208. See `Flow` for the shapes and options.

    x' = sin y - b x
    y' = sin z - b y
    z' = sin x - b z
    """

    b: float = 0.2
    steps: int = 30
    duration: float = 4.0

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "receptive-fields": {**_PATCHES, "duration": 20.0, "max_step": 0.05}
    }

    def _system(self) -> tuple["Field", tuple[float, ...]]:
        return _built_in("Thomas", self.b)


@dataclass
class VectorField(Flow):
    """Your own system of any dimension, started at v * `direction`. See `Flow` for the other options.

    `function` is smooth, takes one NumPy array per coordinate and returns their rates of change:
    `VectorField(lambda x, y: (y, -x - 0.5 * y), direction=(1, 0))`.
    """

    function: Callable[..., Sequence[npt.ArrayLike]]
    direction: Sequence[float] = DIRECTION
    steps: int = 30
    duration: float = 4.0

    def _require_system(self) -> None:
        try:
            direction = np.asarray(self.direction, np.float64)
            if direction.ndim != 1 or not np.isfinite(direction).all() or not direction.any():
                raise ValueError("direction must be a list of finite numbers, not all 0")
            self._system()
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self._describe()}: {error}; the function takes one NumPy array for each entry of "
                f"direction={self.direction!r}, and returns as many"
            ) from error

    def _system(self) -> tuple["Field", tuple[float, ...]]:
        return _Own(self.function, len(self.direction)), tuple(map(float, self.direction))


class _Own:
    """A user's field. Its key has its values at fixed states, so that a table is dropped if they change."""

    def __init__(self, function: Callable[..., Sequence[npt.ArrayLike]], dimension: int) -> None:
        self.function = function
        probes = np.random.default_rng(0).normal(size=(dimension, 64)) * np.geomspace(0.01, 100, 64)
        with np.errstate(all="ignore"):
            self.key = id(function), self(probes).tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Own) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __call__(self, state: Array) -> Array:
        slope, rates = np.empty(state.shape), self.function(*state.copy())
        if len(rates) != len(state):
            raise InputError(f"the function gave {len(rates)} rates for {len(state)} coordinates")
        for row, rate in zip(slope, rates, strict=True):
            row[...] = rate
        return slope


def _built_in(name: str, *constants: float) -> tuple["Field", tuple[float, ...]]:
    from neurodyn.encoders.integrator import BuiltIn

    return BuiltIn(name, tuple(map(float, constants))), DIRECTION
