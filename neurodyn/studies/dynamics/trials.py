"""The settings and the measurements. Only the controls draw anything at random, so the rest run once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurodyn.dynamics import active_information_storage, histogram_entropy, lyapunov_spectrum, spectrum
from neurodyn.dynamics.signals import PROBE, WINDOW
from neurodyn.encoders import Duffing
from neurodyn.studies.dynamics.published import TABLE_4
from neurodyn.studies.study import Data, Outcome, Row, Trial, grid
from neurodyn.validation import require_count, require_number

WINDOWS = {"2 to 12": WINDOW, "0 to 8": np.linspace(0, 8, 801), "0 to 4": np.linspace(0, 4, 401)}
PAPER_WINDOW = "2 to 12"
PAPER_START = (0.1, 0.1, 0.1)


@dataclass(frozen=True)
class Settings:
    """`deltas` are Table 4's. Figure 5a is `durations` x `steps` x `scale_deltas`, and 5b is the profile.

    The controls use `horizon` for the long Lyapunov run, and spectra of `control_steps` samples, for which
    each seed draws `control_values` inputs.
    """

    seeds: int = 5
    deltas: tuple[float, ...] = tuple(TABLE_4)
    horizon: float = 200.0
    durations: tuple[float, ...] = (4.0, 8.0, 12.0, 16.0)
    steps: tuple[int, ...] = tuple(round(10 ** (1 + i / 19)) for i in range(20))
    scale_deltas: tuple[float, ...] = tuple(i / 4 for i in range(-4, 25))
    profile_duration: float = 8.0
    profile_steps: tuple[int, ...] = (5, 10, 20, 30, 50, 100)
    profile_deltas: tuple[float, ...] = tuple(i / 4 for i in range(-8, 33))
    control_steps: int = 30
    control_values: int = 8

    def __post_init__(self) -> None:
        require_number(self, "horizon", "profile_duration", above=0)
        require_count(self, "control_values")
        require_count(self, "control_steps", least=2)


QUICK = Settings(
    seeds=2,
    deltas=(-1.5, 0.0, 1.0, 2.0, 5.0, 10.0),
    horizon=40.0,
    durations=(4.0, 8.0),
    steps=(10, 30, 100),
    scale_deltas=(-1.0, 0.0, 1.0, 2.0, 4.0, 6.0),
    profile_steps=(10, 30),
    profile_deltas=(-1.5, 0.0, 1.0, 2.0, 4.0, 8.0),
    control_values=2,
)


def trials(settings: Settings) -> list[Trial]:
    controlled: dict[str, Any] = {"duration": settings.durations, "steps": [settings.control_steps]}
    return [
        *grid(1, part=["table"], delta=settings.deltas),
        *grid(settings.seeds, part=["random start"], delta=settings.deltas),
        *grid(1, part=["scales"], duration=settings.durations, steps=settings.steps),
        *grid(1, part=["profile"], duration=[settings.profile_duration], steps=settings.profile_steps),
        *grid(1, part=["paper value", "linear"], **controlled),
        *grid(settings.seeds, part=["random values"], cost=settings.control_values, **controlled),
    ]


def run(settings: Settings, trial: Trial, _: Data) -> Outcome:
    return Outcome(list(_PARTS.get(trial["part"], _spectra)(settings, trial)))


def _table(settings: Settings, trial: Trial) -> Iterator[Row]:
    encoder = Duffing(trial["delta"])
    exponents = lyapunov_spectrum(encoder, start=PAPER_START)
    # Without damping the state grows for ever, so there is no limit to approach.
    long_run = None
    if encoder.delta > 0:
        long_run = lyapunov_spectrum(encoder, duration=settings.horizon, start=PAPER_START)[0]
    yield {"lambda_max": exponents[0], "lambda_sum": exponents.sum(), "lambda_max_long": long_run}
    for window, times in WINDOWS.items():
        signal = encoder.trajectory(PAPER_START, times)
        storage, entropy = active_information_storage(signal), histogram_entropy(signal)
        yield {"window": window, "storage": storage, "histogram_entropy": entropy}


def _random_start(_: Settings, trial: Trial) -> Iterator[Row]:
    encoder, start = Duffing(trial["delta"]), np.random.default_rng(trial.seed).uniform(-1, 1, 3)
    yield {
        "lambda_max": lyapunov_spectrum(encoder, start=start)[0],
        "storage": active_information_storage(encoder.trajectory(start, WINDOW)),
    }


def _spectra(settings: Settings, trial: Trial) -> Iterator[Row]:
    encoder, values = Duffing(steps=trial["steps"], duration=trial["duration"]), [PROBE]
    if trial["part"] == "linear":
        encoder = replace(encoder, beta=0.0, gamma=0.0)
    if trial["part"] == "random values":
        values = np.random.default_rng(trial.seed).uniform(-1, 1, settings.control_values).tolist()
    rate = encoder.steps / encoder.duration
    for delta in settings.profile_deltas if trial["part"] == "profile" else settings.scale_deltas:
        spectra = [spectrum(replace(encoder, delta=delta), value=v, sample_rate=rate) for v in values]
        centroid, entropy = np.mean([(found.centroid, found.entropy) for found in spectra], axis=0)
        yield {"delta": delta, "centroid": centroid, "entropy": entropy}


_PARTS: dict[str, Callable[[Settings, Trial], Iterator[Row]]] = {
    "table": _table,
    "random start": _random_start,
}
