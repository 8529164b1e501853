"""Delayed-memory XOR: remember one or two signed pulses, and answer after a cue."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from neurodyn.data.samples import Samples
from neurodyn.readouts import last_step
from neurodyn.tasks.classification import Classification
from neurodyn.validation import require_count
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

CHANNELS = ("plus", "minus", "cue")
CLASSES = ("null", "equal", "opposite")
NULL, EQUAL, OPPOSITE = range(len(CLASSES))

DEFAULT_DURATION = 20_000
DEFAULT_TRIAL_STEPS = 10
ANSWER_STEPS = 3  # the cue's own step and two more
MIN_TRIAL_STEPS = 2 + ANSWER_STEPS
MIN_CUES = 5
MAX_DURATION = 10_000_000
TRAINING_FRACTION = 0.8
EXTRA_DELAYS = (1, 2, 5, 10)


@dataclass(frozen=True)
class Stream:
    """`duration` steps, cut into equal trials with one cue each. Steps left over are not used.

    A trial ends two steps after its cue. Its pulses are on different steps of a window that closes either
    just before the cue or a step earlier. Half of the trials have one pulse and half have two, so 200 cues
    come with 300 pulses.

    Attributes:
        cues: The number of trials. By default there is one every 10 steps.
    """

    duration: int = DEFAULT_DURATION
    cues: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require_count(self, "seed", least=0)
        require_count(self, "duration")
        require_count(self, *["cues"] * (self.cues is not None), least=MIN_CUES)
        if self.duration > MAX_DURATION:
            raise InputError(f"xor: the duration is {self.duration:,} steps; the limit is {MAX_DURATION:,}")
        if self.trials < MIN_CUES:
            least = MIN_CUES * DEFAULT_TRIAL_STEPS
            raise InputError(
                f"xor: {self.duration} steps are too few to train and test; give {least} or more"
            )
        if self.trial_steps < MIN_TRIAL_STEPS:
            raise InputError(
                f"xor: {self.duration} steps leave {self.duration / self.trials:.3g} for each of {self.cues} "
                f"cues, but two pulses, the cue and the answer need {MIN_TRIAL_STEPS}; give a duration of at "
                f"least {self.trials * MIN_TRIAL_STEPS}, or fewer cues"
            )

    @property
    def trials(self) -> int:
        return self.duration // DEFAULT_TRIAL_STEPS if self.cues is None else self.cues

    @property
    def trial_steps(self) -> int:
        return DEFAULT_TRIAL_STEPS if self.cues is None else self.duration // self.cues

    @property
    def training_trials(self) -> int:
        return round(TRAINING_FRACTION * self.trials)

    def draw(self) -> tuple[Array, Array]:
        """Binary inputs, (trials, trial_steps, 3), and each trial's index in `CLASSES`."""
        rng, trials = np.random.default_rng(self.seed), np.arange(self.trials)
        paired = rng.permutation(trials % 2 == 1)
        steps, signs = self._pulse_steps(rng), rng.integers(2, size=(2, self.trials))
        x = np.zeros((self.trials, self.trial_steps, len(CHANNELS)), np.float32)
        x[trials, steps[0], signs[0]] = 1
        x[trials, steps[1], signs[1]] = paired
        x[:, -ANSWER_STEPS, CHANNELS.index("cue")] = 1
        return x, np.where(paired, np.where(signs[0] == signs[1], EQUAL, OPPOSITE), NULL)

    def _pulse_steps(self, rng: np.random.Generator) -> Array:
        """Two different steps for each trial, (2, trials)."""
        before_cue = self.trial_steps - ANSWER_STEPS
        window = max(2, before_cue - 1)
        first = rng.integers(window, size=self.trials)
        second = (first + rng.integers(1, window, size=self.trials)) % window
        window_start = rng.integers(before_cue - window + 1, size=self.trials)
        return np.stack([window_start + first, window_start + second])


def xor(seed: int = 0, duration: int = DEFAULT_DURATION, cues: int | None = None) -> Classification:
    """Delayed-memory XOR. The first 80% of the trials are for training, and the rest are scored.

    The classes are null (one pulse), equal (two of one sign) and opposite. They are read at a trial's last
    step, when the input is silent. Shifted conditions put more steps between the pulses and the cue.

    Args:
        duration: The steps of all the trials together.
        cues: The number of trials; by default one every 10 steps. 200 gives the 300 pulses and 200 cues of
            "Generalization Bounds of Spiking Neural Networks", and needs a duration of at least 1,000.
    """
    stream = Stream(duration, cues, seed)
    samples, split = Samples(*stream.draw()), stream.training_trials
    return xor_on(samples.subset(slice(split, None)), samples.subset(slice(split)), "xor", seed)


def xor_on(
    test: Samples, training: Samples, name: str, seed: int, calibration: Samples | None = None
) -> Classification:
    """The task on given trials."""
    return Classification(
        test,
        readout=last_step,
        shifted={f"delay+{steps}": partial(_delayed, steps) for steps in EXTRA_DELAYS},
        training=training,
        calibration=calibration,
        name=name,
        seed=seed,
    )


def _delayed(extra_steps: int, x: Array) -> Array:
    """(batch, time, 3) to (time + extra_steps, batch, 3), with silence just before the cue."""
    cue_step = max(0, x.shape[1] - ANSWER_STEPS)
    return np.ascontiguousarray(np.insert(x, [cue_step] * extra_steps, 0, axis=1).swapaxes(0, 1))
