"""The study's settings, and the three sweeps that they call for."""

from dataclasses import dataclass
from typing import NamedTuple

from neurodyn.studies.study import Data, Row, Trial
from neurodyn.studies.targets import target_data
from neurodyn.tasks.xor import MIN_CUES, MIN_TRIAL_STEPS, Stream
from neurodyn.validation import require_count, require_number
from neurodyn_exporters.errors import InputError

MAX_WIDTH, MAX_DEPTH, MAX_FRESH_TRIALS = 1024, 128, 100_000


@dataclass(frozen=True)
class Settings:
    """The sweep is the paper's. It gives no training settings, so those are ours.

    Attributes:
        width: That of the sweeps over `durations`. `duration` is that of the sweep over `widths`.
        cues: The fixed count of trials, used at each duration that has room for it.
        sign_epochs: Epochs of fitting random signs, for the estimate of the Rademacher complexity.
        fresh_trials: Further test trials from outside the stream, which measure the gap with less noise.
    """

    seeds: int = 10
    durations: tuple[int, ...] = (500, 1000, 1500, 2000, 2500, 3000)
    widths: tuple[int, ...] = (2, 4, 6, 8)
    depths: tuple[int, ...] = (2, 4, 8, 16)
    width: int = 4
    duration: int = 2000
    cues: int = 200
    epochs: int = 300
    learning_rate: float = 0.02
    sign_epochs: int = 200
    fresh_trials: int = 2000
    target: str = "loihi2"

    def __post_init__(self) -> None:
        require_count(self, "epochs", "sign_epochs")
        require_count(self, "cues", "fresh_trials", least=MIN_CUES)
        require_number(self, "learning_rate", above=0)
        _require_sizes("widths", (*self.widths, self.width), MAX_WIDTH)
        _require_sizes("depths", self.depths, MAX_DEPTH)
        _require_sizes("fresh_trials", (self.fresh_trials,), MAX_FRESH_TRIALS)
        for duration in (*self.durations, self.duration):
            Stream(duration)


def _require_sizes(name: str, sizes: tuple[int, ...], most: int) -> None:
    if wrong := [size for size in sizes if not 1 <= size <= most]:
        raise InputError(f"{name} must be from 1 to {most:,}, not {wrong[0]}")


GRID_SETTINGS = ("durations", "widths", "depths", "width", "duration", "cues")
QUICK = Settings(
    seeds=2, durations=(500, 2000, 3000), widths=(4, 8), depths=(2, 4), epochs=100, sign_epochs=50
)


class Sweep(NamedTuple):
    """`points` gives the duration, cues and width at each value of the swept quantity."""

    title: str
    axis: str
    points: dict[int, Row]


class Sweeps(NamedTuple):
    """Over the duration at a fixed count of cues and at a fixed rate, and over the width."""

    fixed_count: Sweep
    fixed_rate: Sweep
    width: Sweep

    @property
    def points(self) -> list[Row]:
        """Those of all three, once each."""
        return list(
            {tuple(point.values()): point for sweep in self for point in sweep.points.values()}.values()
        )


def sweeps(settings: Settings) -> Sweeps:
    durations, width, cues = sorted(settings.durations), settings.width, settings.cues
    counted = {steps: _point(steps, cues, width) for steps in durations if steps >= cues * MIN_TRIAL_STEPS}
    rated = {steps: _point(steps, None, width) for steps in durations}
    own_cues = cues if settings.duration >= cues * MIN_TRIAL_STEPS else None
    widened = {each: _point(settings.duration, own_cues, each) for each in sorted(settings.widths)}
    return Sweeps(
        Sweep(f"{cues} cues, width {width}", "Duration T", counted),
        Sweep(f"A cue every 10 steps, width {width}", "Duration T", rated),
        Sweep(f"Duration {settings.duration}", "Width", widened),
    )


def _point(duration: int, cues: int | None, width: int) -> Row:
    return {"duration": duration, "cues": Stream(duration, cues).trials, "width": width}


def trials(settings: Settings) -> list[Trial]:
    return [
        Trial(seed, {**point, "depth": depth}, cost=depth)
        for seed in range(settings.seeds)
        for point in sweeps(settings).points
        for depth in dict.fromkeys(settings.depths)
    ]


def prepare(settings: Settings) -> Data:
    return target_data(settings.target)
