"""Supervised training by backpropagation through time."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import nn

from neurodyn.data.samples import Batch, Samples
from neurodyn.progress import progress
from neurodyn.readouts import sum_over_time
from neurodyn.tasks.classification import Classification
from neurodyn.training.session import Forward, descend, over_time, session
from neurodyn.training.settings import ClassifierSettings, History
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

DEFAULT_EPOCHS = 10
DEFAULT_UPDATES = 1000
LOGIT_PER_UNIT_RATE = 8.0
MAX_DEFAULT_NOISE = 0.8
NOISE_PER_ROOT_FEATURE = 0.05


def train_classifier(
    model: nn.Module, task: Classification, settings: ClassifierSettings | None = None
) -> History:
    """Train `model` in place, from its current weights, on the task's training data.

    Returns each epoch's mean loss and accuracy on the noisy training batches.
    """
    settings = settings or ClassifierSettings()
    if task.training is None or not task.training.labelled:
        raise InputError(f"{task.name} has no labelled training data; use Classification.split or training=")
    batches = math.ceil(len(task.training) / settings.batch_size)
    epochs = settings.epochs or max(DEFAULT_EPOCHS, math.ceil(DEFAULT_UPDATES / batches))
    rng, history = np.random.default_rng(settings.seed), []
    with (
        session(model, settings.device, settings.seed) as device,
        progress(task.name, epochs * batches) as tick,
    ):
        fast = over_time(model)
        optimiser = torch.optim.AdamW(
            model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
        )
        for epoch in range(epochs):
            totals = np.zeros(2)
            for i, batch in enumerate(_epoch(task, task.training, settings, rng)):
                decay = math.cos(math.pi / 2 * (epoch + i / batches) / epochs) ** 2
                optimiser.param_groups[0]["lr"] = settings.learning_rate * decay
                loss, right = _loss(fast, task, batch, settings, device)
                descend(optimiser, loss)
                totals += loss.item() * batch.x.shape[1], right
                tick(f"epoch {epoch + 1}, loss {loss.item():.3f}")
            mean_loss, accuracy = (totals / len(task.training)).tolist()
            history.append({"epoch": epoch + 1, "loss": mean_loss, "accuracy": accuracy})
    return history


def _epoch(
    task: Classification, samples: Samples, settings: ClassifierSettings, rng: np.random.Generator
) -> Iterator[Batch]:
    jitter = None if task.encoder is None else partial(_jitter, settings.noise, rng)
    # Even batches, since a last one of a single sample would upset BatchNorm.
    for chosen in np.array_split(
        rng.permutation(len(samples)), math.ceil(len(samples) / settings.batch_size)
    ):
        yield task.encoded(samples.read(chosen), task.encoder, jitter)


def _jitter(noise: float | None, rng: np.random.Generator, x: Array) -> Array:
    """Add noise in proportion to each feature's spread, staying in the range that the encoder is given."""
    if noise is None:
        noise = min(MAX_DEFAULT_NOISE, NOISE_PER_ROOT_FEATURE * math.sqrt(x[0].size))
    return np.asarray(
        np.clip(x + noise * x.std(axis=0) * rng.standard_normal(x.shape, np.float32), x.min(), x.max())
    )


def _loss(
    fast: Forward,
    task: Classification,
    batch: Batch,
    settings: ClassifierSettings,
    device: torch.device,
) -> tuple[torch.Tensor, int]:
    """The mean cross-entropy, and the number of right answers."""
    output, labels = fast(torch.as_tensor(batch.x, device=device)), torch.as_tensor(batch.y, device=device)
    scores = task.class_scores(output, batch, torch.cat)
    scale = settings.logit_scale or (
        LOGIT_PER_UNIT_RATE / len(output) if task.readout is sum_over_time else 1
    )
    return nn.functional.cross_entropy(scale * scores, labels), int((scores.argmax(1) == labels).sum())
