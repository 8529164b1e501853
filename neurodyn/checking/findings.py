"""The parts of a report, as plain values."""

from dataclasses import dataclass, field
from typing import Literal

from neurodyn.theory.held_out import HeldOutBound
from neurodyn_exporters.ops import Array

DELAYED = "float-delayed"
"""Float with the chip's latency, against which a stateful policy's fixed point is judged."""


@dataclass(frozen=True)
class Difference:
    """The mean of fixed point minus `baseline` over paired samples or episodes, with a 95% interval."""

    baseline: str
    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """Fixed point against float in one condition. All but the difference come from replaying the same inputs.

    Attributes:
        allowed_drop: How far the difference's estimate may fall below zero.
        equal_decisions: The fraction of decisions that equal float's.
        output_error: Absolute differences of the outputs summed over time, over float's: for spikes, the
            summed spike-count error.
        clipped_inputs: The fraction of input values that the host saturated.
        overflows: By layer and register, the neuron updates that exceeded the target's width.
    """

    difference: Difference
    allowed_drop: float
    equal_decisions: float
    output_error: float
    clipped_inputs: float
    overflows: dict[str, dict[str, int]]


@dataclass(frozen=True)
class Condition:
    """`samples` counts samples or episodes. `lava_equal` is None if Lava did not run.

    Attributes:
        intervals: By simulator, the 95% interval of its accuracy or mean return.
        error_bound: On fixed point's error, if the samples have labels.
    """

    name: str
    required: bool
    samples: int
    scores: dict[str, float]
    comparison: Comparison | None = None
    lava_equal: bool | None = None
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    error_bound: HeldOutBound | None = None


@dataclass(frozen=True)
class LayerFindings:
    """One layer in the training condition.

    Attributes:
        float_rate, fixed_rate: Spikes per neuron and step.
        dead: Neurons that never fire in fixed point. `dead_in_float` counts the same in float.
        saturated: Neurons that fire in at least 95% of steps in fixed point.
        zeroed_weights: Weights that rounding made zero.
        first_difference: The first step at which a spike differs from float's, in the recorded samples.
    """

    name: str
    neurons: int
    float_rate: float
    fixed_rate: float
    dead: int
    dead_in_float: int
    saturated: int
    zeroed_weights: int
    overflows: int
    first_difference: int | None


@dataclass(frozen=True)
class Attribution:
    """What changes in float when only one thing is quantised: see `Comparison` for the two measures."""

    cause: str
    changed_decisions: float
    output_error: float


@dataclass(frozen=True)
class Failure:
    """Why a check failed. `message` names the layer, the cause and what to try."""

    kind: Literal["drop", "overflow", "fit", "lava", "export"]
    message: str
    layer: str | None = None
    cause: str | None = None


@dataclass(frozen=True, eq=False)
class Recording:
    """One sample of one layer, as (time, neurons), with the membranes in float units."""

    layer: str
    float_spikes: Array = field(repr=False)
    fixed_spikes: Array = field(repr=False)
    float_membrane: Array = field(repr=False)
    fixed_membrane: Array = field(repr=False)
    threshold: Array = field(repr=False)
