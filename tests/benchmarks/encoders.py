"""Time the encoders beside the usual ways to get such a code: `python tests/benchmarks/encoders.py`."""

from functools import partial

import numpy as np
import torch
from scipy.integrate import solve_ivp
from snntorch import spikegen
from timing import Row, fastest_seconds, peak_megabytes, print_timings

import neurodyn as nd

SAMPLES, FEATURES, STEPS = 256, 64, 30


def duffing(x, y, z):
    return y, -2 * x - 0.1 * x * x * x - 2 * y + 0.1 * z, -x - 2 * z + 0.1 * x * y


def lorenz(x, y, z):
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def thomas(x, y, z):
    return np.sin(y) - 0.2 * x, np.sin(z) - 0.2 * y, np.sin(x) - 0.2 * z


def scipy_code(field, times, features):
    """The whole batch as one system, which is SciPy's quickest way."""
    start = np.multiply.outer((1, 0.2, -1), features.ravel()).ravel()
    states = solve_ivp(
        lambda _, s: np.concatenate(field(*s.reshape(3, -1))),
        times[[0, -1]],
        start,
        "DOP853",
        times,
        rtol=1e-6,
    ).y
    return states.reshape(3, -1, len(times)).T.reshape(len(times), len(features), -1)


def row(encoder, features, peers):
    own, *theirs = fastest_seconds(partial(encoder, features), *peers.values(), rounds=3, round_seconds=0.1)
    peak_mb = peak_megabytes(partial(encoder, features))
    return Row(f"`{type(encoder).__name__}`", own, dict(zip(peers, theirs, strict=True)), peak_mb=peak_mb)


def measure():
    kinds, features = nd.encoders, np.random.default_rng(0).random((SAMPLES, FEATURES), np.float32)
    for kind, field in ((kinds.Duffing, duffing), (kinds.Lorenz, lorenz), (kinds.Thomas, thomas)):
        encoder = kind(steps=STEPS)
        peer = partial(scipy_code, field, encoder.times, features)
        expected = peer()
        assert np.linalg.norm(encoder(features) - expected) < 1e-2 * np.linalg.norm(expected)
        yield row(encoder, features, {"SciPy": peer})
    rate = {"snnTorch": partial(spikegen.rate, torch.from_numpy(features), STEPS)}
    yield row(kinds.Poisson(STEPS, gain=1.0, offset=0.0), features, rate)
    yield row(kinds.Rate(STEPS), features, rate)
    for kind in (kinds.Jitter, kinds.Linear, kinds.Static):
        yield row(kind(STEPS), features, {})


if __name__ == "__main__":
    print_timings(f"{SAMPLES} samples of {FEATURES} features, as {STEPS} steps:", measure())
