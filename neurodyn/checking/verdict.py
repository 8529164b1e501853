"""Turning measurements into failures that say what to try."""

from typing import cast

from neurodyn.checking.diagnosis import Attributor, damage
from neurodyn.checking.findings import Comparison, Failure
from neurodyn_hw_targets.isolation import Cause
from neurodyn_hw_targets.program import Program
from neurodyn_hw_targets.target import ACTIVATION_SHIFT

_REGISTERS = {
    "accumulator": "its summed synaptic input exceeds {target.accumulator_bits} bits",
    "current": "its current exceeds {target.state_bits} bits and wraps round",
    "voltage": "its voltage exceeds {target.state_bits} bits and saturates",
    "payload": "the voltage that it sends exceeds its payload and saturates",
}
_SMALL_OUTPUT_ERROR = 0.02
_OVERFLOW_ADVICE = (
    "Calibrate on data as large and as long as this (--calibration), give the layer more leak, or scale its "
    "input down"
)


def overflow_failures(condition: str, comparison: Comparison, program: Program) -> list[Failure]:
    failures = []
    for layer, counts in comparison.overflows.items():
        what = "; ".join(
            f"{_REGISTERS[register].format(target=program.target)} in {count:,} updates"
            for register, count in counts.items()
        )
        message = f"layer {layer!r}: overflow in {condition!r}: {what}. {_OVERFLOW_ADVICE}."
        failures.append(Failure("overflow", message, layer, next(iter(counts))))
    return failures


def fit_failures(program: Program) -> list[Failure]:
    fit = program.fit
    return [
        Failure(
            "fit",
            f"{problem}.",
            next((x.name for x in fit.layers if repr(x.name) in problem), None),
            fit.binding,
        )
        for problem in fit.problems
    ]


def drops(comparison: Comparison) -> bool:
    # Means of whole counts carry float rounding, and a drop of exactly the allowance passes.
    return -comparison.difference.estimate > comparison.allowed_drop + 1e-12


def drop_failure(
    condition: str, metric: str, comparison: Comparison, program: Program, attributor: Attributor
) -> Failure:
    difference = comparison.difference
    head = (
        f"{metric} drops by {-difference.estimate:.4g} against {difference.baseline} in {condition!r}, "
        f"where {comparison.allowed_drop:.4g} is allowed"
    )
    if comparison.output_error < _SMALL_OUTPUT_ERROR and difference.high > 0:
        head += (
            f". That may be chance: the outputs differ by only {comparison.output_error:.1%} and the "
            "interval includes zero, so first score more data"
        )
    worst = max(attributor.by_cause, key=damage)
    if comparison.overflows and worst.cause == "threshold":  # integer arithmetic is where overflow shows
        layer = next(iter(comparison.overflows))
        return Failure(
            "drop",
            f"{head}. The main cause is overflow in layer {layer!r}. {_OVERFLOW_ADVICE}.",
            layer,
            "overflow",
        )
    cause = cast(Cause, worst.cause)
    layer = attributor.worst_layer(cause)
    message = (
        f"{head}. The main cause is the {cause} of layer {layer!r}: quantising only the {cause} changes "
        f"{worst.changed_decisions:.1%} of decisions and "
        f"{worst.output_error:.1%} of the output. {_advice(cause, layer, comparison, program)}."
    )
    return Failure("drop", message, layer, cause)


def _advice(cause: Cause, layer: str, comparison: Comparison, program: Program) -> str:
    target = program.target
    match cause:
        case "weights":
            return (
                f"Fine-tune the snnTorch model for {target.weight_bits}-bit weights (`neurodyn "
                "finetune`), or train for "
                "wider margins"
            )
        case "leak":
            changes = ", ".join(x.detail for x in program.losses if x.layer == layer and x.kind == "leak")
            return (
                f"With {target.decay_bits}-bit decays, {changes}. Train with a decay that the "
                "target can hold, "
                "or fine-tune (`neurodyn finetune`), which adopts it"
            )
        case "threshold":
            unit = 2**ACTIVATION_SHIFT / float(program.population(layer).scale.min())
            return (
                f"Its input is counted in steps of {unit:.3g}. Give the longest run "
                "(--max-steps), narrow its "
                "range with more leak or by removing extreme neurons, or use a target with more bits"
            )
    if comparison.clipped_inputs:
        return (
            f"The host clips {comparison.clipped_inputs:.2%} of input values. Calibrate on data like this "
            "(--calibration), or raise --headroom"
        )
    return (
        f"The input is rounded to steps of {1 / program.input.scale:.3g}. Centre and standardise the "
        "features, so that what tells samples apart is not small beside the largest value"
    )
