"""Choosing a class for each sample."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from neurodyn.data.normalisation import Scaler
from neurodyn.data.samples import BATCH_VALUES, Batch, Samples
from neurodyn.encoders import Encoder, encode
from neurodyn.readouts import Readout, read, sum_over_time
from neurodyn.tasks.task import Outcome, describe_host_work, require_condition
from neurodyn.validation import require_count
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Simulator, as_array

MAX_BATCH = 512
SAMPLE_SIZE = 4
CALIBRATION_FRACTION = 0.2
MAX_HELD_FOR_CALIBRATION = 256
MAX_CALIBRATION_SAMPLES = 2048
MAX_CALIBRATION_VALUES = 1 << 25
MAX_TEST_SAMPLES = 10_000


class Classification:
    """Scores a network on samples, a batch at a time.

    Args:
        x: An array, (samples, time, ...) or with an encoder (samples, ...); or a dataset of x or (x, label).
        y: Class indices. Without labels the metric is agreement with float.
        normalisation: Applied to each batch before the encoder.
        shifted: By name, another encoder for the same samples, or other data as x or (x, y).
        calibration: Data to calibrate on. By default the training data, or failing that a seeded fifth of
            `x` (at most 256 samples), which is then not scored.
        training: (x, y) or a dataset, for the trainers. It is never scored.
        condition: The name of the unshifted condition.
    """

    stateful = False

    def __init__(
        self,
        x: Any,
        y: Any = None,
        *,
        encoder: Encoder | None = None,
        readout: Readout = sum_over_time,
        normalisation: Scaler | None = None,
        shifted: Mapping[str, Any] | None = None,
        calibration: Any = None,
        training: Any = None,
        name: str = "classification",
        condition: str = "original",
        batch_size: int | None = None,
        seed: int = 0,
    ) -> None:
        self.name, self.seed, self.batch_size = name, seed, batch_size
        self.encoder, self.readout, self.normalisation = encoder, readout, normalisation
        require_count(self, "seed", least=0)
        if batch_size is not None:
            require_count(self, "batch_size")
        self.training = None if training is None else Samples.of(training)
        self.scored = x if isinstance(x, Samples) else Samples(x, y)
        self._calibration = self._choose_calibration(training if calibration is None else calibration)
        self._conditions = {condition: (self.scored, encoder)}
        for title, shift in (shifted or {}).items():
            self._add_condition(title, shift)

    @classmethod
    def split(
        cls, x: Any, y: Any = None, *, test_fraction: float = 0.2, seed: int = 0, **options: Any
    ) -> Self:
        """A task to train and check: a seeded, stratified part is scored, and the rest is for training."""
        training, test = Samples(x, y).split(test_fraction, seed, MAX_TEST_SAMPLES)
        return cls(test, training=training, seed=seed, **options)

    @property
    def metric(self) -> Literal["accuracy", "agreement"]:
        return "accuracy" if self.scored.labelled else "agreement"

    @property
    def conditions(self) -> tuple[str, ...]:
        return tuple(self._conditions)

    @property
    def host_work(self) -> tuple[str, ...]:
        return describe_host_work(self.normalisation, self.encoder, self.readout)

    def sample(self) -> Array:
        return self.encoded(self._calibration.read(slice(SAMPLE_SIZE)), self.encoder).x

    def calibration(self, reference: Simulator | None = None) -> Array:
        """All the calibration data, or a seeded part if it passes 2,048 samples or 128 MiB encoded."""
        count = int(np.clip(MAX_CALIBRATION_VALUES // self._values_per_sample, 1, MAX_CALIBRATION_SAMPLES))
        chosen = np.random.default_rng(self.seed).permutation(len(self._calibration))[:count]
        return self.encoded(self._calibration.read(np.sort(chosen)), self.encoder).x

    def evaluate(
        self, simulator: Simulator, condition: str | None = None, limit: int | None = None
    ) -> Outcome:
        decisions, right = [], []
        for batch in self._batches(condition, limit):
            scores = as_array(self.class_scores(simulator.run(batch.x).output, batch, np.concatenate))
            decisions.append(scores.argmax(axis=1))
            if batch.y is not None:
                right.append(decisions[-1] == batch.y)
        return Outcome(np.concatenate(right).astype(float) if right else None, np.concatenate(decisions))

    def inputs(
        self, reference: Simulator | None = None, condition: str | None = None, limit: int | None = None
    ) -> Iterator[Array]:
        return (batch.x for batch in self._batches(condition, limit))

    def decide(self, output: Array) -> Array:
        return np.asarray(as_array(_two_sided(read(self.readout, output))).argmax(axis=1))

    def encoded(self, batch: Batch, encoder: Encoder | None, jitter: Scaler | None = None) -> Batch:
        """The batch as the network takes it, (time, batch, ...). `jitter` acts just before the encoder."""
        x = batch.x if self.normalisation is None else as_array(self.normalisation(batch.x))
        x = x if jitter is None else jitter(x)
        if encoder is not None:
            if batch.lengths is not None:
                raise InputError(f"{self.name}: samples for an encoder must all have the same shape")
            return batch._replace(x=encode(encoder, x))
        if x.ndim < 3:
            raise InputError(
                f"{self.name}: samples of shape {x.shape[1:]} have no time axis; "
                "give an encoder, such as encoders.Static(steps)"
            )
        return batch._replace(x=np.ascontiguousarray(x.swapaxes(0, 1)))

    def class_scores(self, output: Any, batch: Batch, concatenate: Callable[[list[Any]], Any]) -> Any:
        """Read out an array or tensor as (batch, classes), leaving out the padding of short sequences."""
        if batch.lengths is None:
            scores = read(self.readout, output)
        else:
            scores = concatenate([read(self.readout, output[:n, [i]]) for i, n in enumerate(batch.lengths)])
        scores = _two_sided(scores)
        if batch.y is not None and batch.y.max() >= scores.shape[1]:
            raise InputError(
                f"{self.name}: the label {batch.y.max()} is outside the network's {scores.shape[1]} outputs; "
                f"labels must be 0 to {scores.shape[1] - 1}"
            )
        return scores

    def __repr__(self) -> str:
        return f"Classification({self.name!r}, {len(self.scored)} samples, conditions={self.conditions})"

    @cached_property
    def _values_per_sample(self) -> int:
        return int(self.sample()[:, 0].size)

    def _choose_calibration(self, given: Any) -> Samples:
        if given is not None:
            return Samples.of(given)
        if len(self.scored) < 2:
            raise InputError(
                f"{self.name}: one sample cannot both calibrate and score; give calibration data"
            )
        rest, held = self.scored.split(CALIBRATION_FRACTION, self.seed, MAX_HELD_FOR_CALIBRATION)
        self.scored = rest.subset(np.argsort(rest.rows))
        return held

    def _add_condition(self, title: str, shift: Any) -> None:
        if title in self._conditions:
            raise InputError(f"{self.name}: the condition {title!r} is named twice")
        samples, encoder = (self.scored, shift) if callable(shift) else (Samples.of(shift), self.encoder)
        if samples.labelled != self.scored.labelled:
            raise InputError(f"condition {title!r}: either all conditions have labels, as (x, y), or none")
        self._conditions[title] = samples, encoder

    def _batches(self, condition: str | None, limit: int | None) -> Iterator[Batch]:
        samples, encoder = self._conditions[require_condition(self, condition, limit)]
        size = self.batch_size or int(np.clip(BATCH_VALUES // self._values_per_sample, 1, MAX_BATCH))
        if limit is not None and limit < len(samples):  # evenly spaced, since data is often sorted by label
            samples = samples.subset(np.arange(limit) * len(samples) // limit)
        return (self.encoded(batch, encoder) for batch in samples.batches(size))


def _two_sided(scores: Any) -> Any:
    """A single output is a logit: class 1 if it is above zero, and otherwise class 0."""
    if scores.shape[1] > 1:
        return scores
    both = scores[:, [0, 0]]
    both[:, 0] = 0
    return both
