"""Supervised training by backpropagation through time."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurodyn.baselines import Baseline
from neurodyn.data.samples import Batch, Samples
from neurodyn.progress import progress
from neurodyn.readouts import sum_over_time
from neurodyn.tasks.classification import Classification
from neurodyn.training.adam import Adam
from neurodyn.training.batches import Batches
from neurodyn.training.sequence import over_time
from neurodyn.training.session import neuron_limits, session
from neurodyn.training.settings import ClassifierSettings, History
from neurodyn_exporters.errors import InputError

DEFAULT_EPOCHS = 10
DEFAULT_UPDATES = 1000
LOGIT_PER_UNIT_RATE = 8.0
VALIDATION_FRACTION = 0.15


def train_classifier(
    model: nn.Module, task: Classification, settings: ClassifierSettings | None = None, validation: Any = None
) -> History:
    """Train `model` in place, from its current weights, on the task's training data.

    Returns each epoch's mean loss and accuracy on the noisy training batches, and its `validation_accuracy`
    if there is validation data.
    """
    settings = settings or ClassifierSettings()
    training, held = _parts(task, settings, validation)
    epochs = settings.epochs or max(DEFAULT_EPOCHS, math.ceil(DEFAULT_UPDATES / len(training)))
    history: History = []
    with (
        session(model, settings.device, settings.seed) as device,
        progress(task.name, epochs * len(training)) as tick,
    ):
        trainer, stopping = Trainer(model, task, settings, device), _EarlyStopping(model, settings)
        for epoch in range(epochs):
            history.append(trainer.epoch(training, epoch, epochs, tick))
            if held is not None:
                history[-1]["validation_accuracy"] = accuracy = trainer.accuracy(held)
                if stopping.is_due(accuracy):
                    break
        stopping.finish()
    return history


def _parts(
    task: Classification, settings: ClassifierSettings, validation: Any
) -> tuple[Batches, Batches | None]:
    if task.training is None or not task.training.labelled:
        raise InputError(f"{task.name} has no labelled training data; use Classification.split or training=")
    training, held = task.training, None if validation is None else Samples.of(validation)
    if held is None and settings.patience is not None:
        training, held = training.split(VALIDATION_FRACTION, settings.seed)
    if held is not None and not held.labelled:
        raise InputError(f"{task.name}: the validation data has no labels; give it as (x, y)")
    return Batches(task, training, settings), None if held is None else Batches(task, held, settings)


class Trainer:
    """A model with its optimiser and its stream of random numbers."""

    def __init__(
        self, model: nn.Module, task: Classification, settings: ClassifierSettings, device: torch.device
    ) -> None:
        self._model, self._task, self._settings, self._device = model, task, settings, device
        self._forward = over_time(model)
        self._logit_per_unit = 1.0 if isinstance(model, Baseline) else LOGIT_PER_UNIT_RATE
        self._limit_neurons = neuron_limits(model)
        self._rng = np.random.default_rng(settings.seed)
        self._optimiser = Adam(
            model.parameters(), settings.learning_rate, settings.weight_decay, settings.max_gradient_norm
        )

    def epoch(
        self, batches: Batches, epoch: int, epochs: int, tick: Callable[[str], None]
    ) -> dict[str, float]:
        total_loss, right = 0.0, 0
        for i, batch in enumerate(batches.shuffled(self._rng)):
            if self._settings.cosine_decay:
                decay = math.cos(math.pi / 2 * (epoch + i / len(batches)) / epochs) ** 2
                self._optimiser.learning_rate = self._settings.learning_rate * decay
            logits = self._logits(batch)
            loss = nn.functional.cross_entropy(logits, torch.as_tensor(batch.y, device=self._device))
            self._optimiser.descend(loss)
            self._limit_neurons()
            total_loss, right = total_loss + loss.item() * len(logits), right + _right(logits, batch)
            tick(f"epoch {epoch + 1}, loss {loss.item():.3f}")
        count = len(batches.samples)
        return {"epoch": epoch + 1, "loss": total_loss / count, "accuracy": right / count}

    def accuracy(self, batches: Batches) -> float:
        self._model.eval()
        with torch.no_grad():
            right = sum(_right(self._logits(batch), batch) for batch in batches.in_order())
        self._model.train()
        return right / len(batches.samples)

    def _logits(self, batch: Batch) -> Tensor:
        output = self._forward(torch.as_tensor(batch.x, device=self._device))
        scores: Tensor = self._task.class_scores(output, batch, torch.cat)
        summed = self._task.readout is sum_over_time
        scale = self._settings.logit_scale or (self._logit_per_unit / len(output) if summed else 1)
        return scores if scale == 1 else scale * scores


def _right(logits: Tensor, batch: Batch) -> int:
    return int(np.count_nonzero(logits.argmax(1).cpu().numpy() == batch.y))


class _EarlyStopping:
    """Does nothing without `patience`."""

    def __init__(self, model: nn.Module, settings: ClassifierSettings) -> None:
        self._model, self._patience = model, settings.patience or math.inf
        self._keeps = settings.keep_best and settings.patience is not None
        self._best, self._epochs_since = -math.inf, 0
        self._weights: dict[str, Any] | None = None

    def is_due(self, accuracy: float) -> bool:
        self._epochs_since += 1
        if accuracy > self._best:
            self._best, self._epochs_since = accuracy, 0
            self._weights = copy.deepcopy(self._model.state_dict()) if self._keeps else None
        return self._epochs_since >= self._patience

    def finish(self) -> None:
        if self._weights is not None:
            self._model.load_state_dict(self._weights)
