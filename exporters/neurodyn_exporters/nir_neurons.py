"""NIR's continuous-time neurons to and from `Neuron`, by forward Euler with a step of dt.

beta = 1 - dt / tau      gain = r * dt / tau      drift = v_leak * dt / tau
alpha = 1 - dt / tau_syn, and gain is multiplied by w_in * dt / tau_syn
IF and I:  beta = 1,  gain = r * dt
"""

from collections.abc import Mapping

import numpy as np

from neurodyn_exporters.nir_file import Record, naming, numbers
from neurodyn_exporters.nir_shapes import fitted
from neurodyn_exporters.ops import Array, Neuron, Shape

SNNTORCH_DT = 1e-4
RESETTING = ("IF", "LIF", "CubaLIF")
_INTEGRATING = (*RESETTING, "I", "LI", "CubaLI")
NEURONS = (*_INTEGRATING, "Threshold")
ROUNDING = 1e-6
"""The relative error that a few float32 operations leave in a file's parameters."""

_TAU = {"LI": "tau", "LIF": "tau", "CubaLI": "tau_mem", "CubaLIF": "tau_mem"}
# Stands for an infinite time constant: the decay that it gives rounds to 1 in float32.
_LONGEST_TAU_STEPS = 2.0**30


def read_neuron(record: Record, shape: Shape, dt: float) -> Neuron:
    """With NIR's own reset rule, to `v_reset` in the step of the spike."""

    def field(name: str, default: float | None = None) -> Array:
        return fitted(numbers(record, name, default), shape, name).astype(np.float64)

    kind = record["type"]
    if kind == "Threshold":
        return Neuron(beta=np.zeros(()), threshold=field("threshold"), reset="zero")
    if kind in _TAU:
        leak = _leak(field(_TAU[kind]), _TAU[kind], dt)
        terms = {"beta": 1 - leak, "gain": field("r") * leak, "drift": field("v_leak", 0) * leak}
    else:
        terms = {"beta": np.ones(()), "gain": field("r") * dt}
    if kind.startswith("Cuba"):
        leak = _leak(field("tau_syn"), "tau_syn", dt)
        terms |= {"alpha": 1 - leak, "gain": terms["gain"] * field("w_in", 1) * leak}
    if kind not in RESETTING:
        return Neuron(**terms, reset="none", emits="voltage")
    terms |= {"threshold": field("v_threshold"), "v_reset": field("v_reset", 0)}
    return Neuron(**terms, reset="zero", emits="spikes")


def _positive(tau: Array, field: str) -> Array:
    if tau.min() <= 0:
        raise ValueError(f"{field} is {tau.min():g}, but a time constant must be positive")
    return tau


def _leak(tau: Array, field: str, dt: float) -> Array:
    """The share of the state that is lost in a step."""
    if _positive(tau, field).min() < dt * (1 - ROUNDING):
        raise ValueError(
            f"{field} = {tau.min():g} is below dt = {dt:g}, so a step would overshoot; "
            "pass a smaller --dt (dt=)"
        )
    return np.where(tau < dt * (1 + ROUNDING), 1, dt / tau)


def conventional_dt(records: Mapping[str, Record]) -> tuple[float, str] | None:
    """The step that a file's parameters were written for, and why, if they follow a known convention.

    Every file has some ratio tau / r (a capacitance, or just tau where r = 1), so only the two steps
    that tools are known to leave unwritten count as evidence.
    """
    neurons = {name: record for name, record in records.items() if record["type"] in _INTEGRATING}
    steps = [step for name, record in neurons.items() for step in _unit_gain_steps(name, record)]
    if steps and np.allclose(steps, SNNTORCH_DT, rtol=ROUNDING, atol=0):
        return SNNTORCH_DT, "the file follows snnTorch's r = tau / dt"
    if (
        steps
        and np.allclose(steps, 1, rtol=ROUNDING)
        and not any(r["type"] in _TAU for r in neurons.values())
    ):
        return 1.0, "the file's neurons have no leak and r = 1, as Sinabs writes them"
    return None


def _unit_gain_steps(name: str, record: Record) -> tuple[float, float]:
    """The least and greatest dt at which one of the node's neurons adds its input unscaled."""
    with naming(name):
        kind, r = record["type"], numbers(record, "r")
        tau = _positive(numbers(record, _TAU[kind]), _TAU[kind]) if kind in _TAU else np.ones(())
        if tau.size == r.size:
            steps = tau.ravel() / r.ravel()
            return float(steps.min()), float(steps.max())
        return float(tau.min() / r.max()), float(tau.max() / r.min())


def require_timeless(records: Mapping[str, Record]) -> None:
    """Ask for dt if any node depends on it."""
    for name, record in records.items():
        with naming(name):
            if record["type"] in _INTEGRATING or (
                record["type"] == "Delay" and numbers(record, "delay").any()
            ):
                raise ValueError(
                    "it depends on the time step, which the file does not record; "
                    "pass it in seconds with --dt (dt=)"
                )


def neuron_records(op: Neuron, shape: Shape, dt: float) -> list[Record]:
    """The plainest chain of NIR nodes with these dynamics, in snnTorch's convention."""
    if _is_threshold(op):
        return [_record("Threshold", shape, threshold=op.threshold)]
    kind, fields = _integrator(op, dt)
    if op.reset != "none":
        return [_record(f"{kind}F", shape, **fields, v_threshold=op.threshold, v_reset=op.v_reset)]
    spikes = [_record("Threshold", shape, threshold=op.threshold)] if op.emits == "spikes" else []
    return [_record(kind, shape, **fields), *spikes]


def _is_threshold(op: Neuron) -> bool:
    forgets = op.reset in ("none", "zero", "zero-next-step", "subtract-same-step")
    plain = not (op.alpha.any() or op.beta.any() or op.drift.any()) and bool((op.gain == 1).all())
    return forgets and plain and op.emits == "spikes"


def _integrator(op: Neuron, dt: float) -> tuple[str, dict[str, Array]]:
    gain, steps = op.gain.astype(np.float64), _tau_steps(op.beta)
    if op.alpha.any():
        current = {"tau_syn": _tau_steps(op.alpha) * dt, "w_in": gain * _tau_steps(op.alpha)}
        return "CubaLI", {"tau_mem": steps * dt, "r": steps, "v_leak": op.drift * steps, **current}
    if (op.beta == 1).all() and not op.drift.any():
        return "I", {"r": gain / dt}
    return "LI", {"tau": steps * dt, "r": gain * steps, "v_leak": op.drift * steps}


def _tau_steps(decay: Array) -> Array:
    return np.asarray(1 / np.maximum(1 - decay.astype(np.float64), 1 / _LONGEST_TAU_STEPS))


def _record(kind: str, shape: Shape, **fields: Array) -> Record:
    return {"type": kind, **{name: np.broadcast_to(value, shape) for name, value in fields.items()}}
