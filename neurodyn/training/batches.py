"""The encoded batches of an epoch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from neurodyn.data.samples import Batch, Samples
from neurodyn.tasks.classification import Classification
from neurodyn.training.settings import ClassifierSettings
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

MAX_DEFAULT_NOISE = 0.8
NOISE_PER_ROOT_FEATURE = 0.05
MAX_ENCODED_VALUES = 1 << 30
SCORING_BATCH = 512


@dataclass(frozen=True)
class Batches:
    """Labelled samples as the network takes them, (time, batch, ...). The length is that of an epoch."""

    task: Classification
    samples: Samples
    settings: ClassifierSettings

    def __len__(self) -> int:
        return math.ceil(len(self.samples) / self.settings.batch_size)

    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        """For training, with noise. The batches are even, since a last one of one sample upsets BatchNorm."""
        quiet = self.task.encoder is None or self.settings.noise == 0
        jitter = None if quiet else partial(_jitter, self.settings.noise, rng)
        for chosen in np.array_split(rng.permutation(len(self.samples)), len(self)):
            if self.settings.encode_once:
                yield _columns(self._encoded, chosen)
            else:
                yield self.task.encoded(self.samples.read(chosen), self.task.encoder, jitter)

    def in_order(self) -> Iterator[Batch]:
        """For scoring, without noise."""
        if self.settings.encode_once and len(self.samples) <= SCORING_BATCH:
            return iter([self._encoded])
        batches = self.samples.batches(self.settings.batch_size)
        return (self.task.encoded(batch, self.task.encoder) for batch in batches)

    @cached_property
    def _encoded(self) -> Batch:
        if (values := self.task.sample()[:, 0].size * len(self.samples)) > MAX_ENCODED_VALUES:
            raise InputError(
                f"{self.task.name} encodes to {values:,} values, but encode_once holds at most "
                f"{MAX_ENCODED_VALUES:,}; leave it off"
            )
        return self.task.encoded(self.samples.read(), self.task.encoder)


def _columns(batch: Batch, chosen: Array) -> Batch:
    labels = None if batch.y is None else batch.y[chosen]
    if batch.lengths is None:
        return Batch(batch.x.take(chosen, axis=1), labels, None)
    lengths = batch.lengths[chosen]
    return Batch(batch.x[: lengths.max()].take(chosen, axis=1), labels, lengths)


def _jitter(noise: float | None, rng: np.random.Generator, x: Array) -> Array:
    """Add noise in proportion to each feature's spread, staying in the range that the encoder is given."""
    if noise is None:
        noise = min(MAX_DEFAULT_NOISE, NOISE_PER_ROOT_FEATURE * math.sqrt(x[0].size))
    return np.asarray(
        np.clip(x + noise * x.std(axis=0) * rng.standard_normal(x.shape, np.float32), x.min(), x.max())
    )
