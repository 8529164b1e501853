"""Finite-time Lyapunov exponents, by repeated QR factorisation along a trajectory."""

import math
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from neurodyn.encoders import Flow, name_of
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

# A scaled value, so that the start is one that the encoder uses. The paper's 0.1 in every coordinate lies
# on a line that Thomas's system never leaves.
START = 0.1
MAX_STEPS = 500_000
MAX_CHANGE_PER_STEP = 0.5  # step * the Jacobian's spectral radius
STEPS_PER_QR = 5
NUDGE = 1e-6  # of central differences, relative to a state's size


def lyapunov_spectrum(
    encoder: Flow, *, duration: float = 8.0, start: npt.ArrayLike = START, burn_in: float = 0.0
) -> Array:
    """The mean growth rates of an orthonormal basis carried along a trajectory, largest first.

    They are in nats per unit of time, and add up to the mean divergence of the field. The default duration
    is the paper's; the asymptotic exponents need a `duration` of some hundreds.

    Args:
        start: A state or a scaled value, as for `Flow.trajectory`. The paper's is [0.1, 0.1, 0.1].
        burn_in: How long the state runs before the measurement starts.
    """
    if not isinstance(encoder, Flow):
        raise InputError(f"{name_of(encoder)} has no vector field, so no Lyapunov spectrum; use VectorField")
    if not (0 < duration < math.inf and 0 <= burn_in < math.inf):
        raise InputError(f"lyapunov_spectrum needs duration > 0 and burn_in >= 0, not {duration}, {burn_in}")
    state = encoder.trajectory(start, [burn_in])[0]
    jacobians = _jacobians_along(encoder, state, duration, encoder.max_step)
    step = MAX_CHANGE_PER_STEP / max(np.abs(np.linalg.eigvals(jacobians[::2])).max(), 1e-9)
    if step < encoder.max_step:
        jacobians = _jacobians_along(encoder, state, duration, step)
    return np.sort(_log_growth(_propagators(jacobians, duration)) / duration)[::-1]


def _jacobians_along(encoder: Flow, state: Array, duration: float, max_step: float) -> Array:
    """At the ends and the middle of each step: (2 steps + 1, coordinates, coordinates)."""
    steps = STEPS_PER_QR * math.ceil(duration / max_step / STEPS_PER_QR - 1e-9)
    if steps > MAX_STEPS:
        raise InputError(
            f"lyapunov_spectrum: a duration of {duration:g} needs over {MAX_STEPS:,} steps; shorten it"
        )
    halved = replace(encoder, max_step=duration / steps / 2)
    states = halved.trajectory(state, np.linspace(0, duration, 2 * steps + 1))
    size = NUDGE * np.maximum(np.abs(states), 1)
    nudges = (size * axis for axis in np.eye(encoder.dimension))
    changes = [encoder.slope(states + nudge) - encoder.slope(states - nudge) for nudge in nudges]
    jacobians: Array = np.stack(changes, axis=2) / (2 * size[:, None])
    if not np.isfinite(jacobians).all():
        raise InputError("lyapunov_spectrum: the field has no derivative on the trajectory; change start")
    return jacobians


def _propagators(jacobians: Array, duration: float) -> Array:
    """What each step does to a perturbation, by the fourth-order Magnus expansion."""
    from scipy.linalg import expm

    first, middle, last = jacobians[:-2:2], jacobians[1::2], jacobians[2::2]
    h = duration / len(middle)
    steps: Array = expm(h / 6 * (first + 4 * middle + last) + h * h / 12 * (last @ first - first @ last))
    return steps


def _log_growth(propagators: Array) -> Array:
    basis, growth = np.eye(propagators.shape[1]), np.zeros(propagators.shape[1])
    for group in propagators.reshape(-1, STEPS_PER_QR, *basis.shape):
        for propagator in group:
            basis = propagator @ basis
        basis, triangle = np.linalg.qr(basis)
        growth += np.log(np.abs(triangle.diagonal()))
    return growth
