"""`train`: a task, a default model and tuned settings, from one name or file."""

import math
from dataclasses import fields, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from neurodyn.data.files import read_data
from neurodyn.data.table import Columns, Label
from neurodyn.encoders import Encoder, Static
from neurodyn.models import Architecture
from neurodyn.runs import Kind, Run, RunSettings
from neurodyn.tasks import xor
from neurodyn.tasks.builtin import cartpole, digits, fitted, lunarlander
from neurodyn.tasks.classification import Classification
from neurodyn.tasks.control import Control
from neurodyn.training.settings import (
    ClassifierSettings,
    History,
    PolicySettings,
    PPOSettings,
    ReinforceSettings,
)
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike

if TYPE_CHECKING:
    from torch import nn

TrainerSettings = ClassifierSettings | PolicySettings
MODEL_OPTIONS = (
    "hidden",
    "beta",
    "spiking_output",
    "learn_threshold",
    "learn_beta",
    "surrogate",
    "slope",
    "recurrent",
)


class _Recipe(NamedTuple):
    kind: Kind
    task: Classification | Control
    architecture: Architecture
    settings: TrainerSettings
    classes: tuple[str, ...] | None = None
    columns: Columns | None = None


def train(
    task: PathLike,
    *,
    seed: int = 0,
    label: Label = None,
    encoder: Encoder | None = None,
    checkpoint: PathLike | None = None,
    **overrides: Any,
) -> Run:
    """Train a default model on "digits", "cartpole", "lunarlander", "xor" or a data file.

    Args:
        label: A table's label column, by name or position.
        encoder: Replaces the task's own.
        checkpoint: For a policy, a file in which progress is kept, and from which it resumes.
        overrides: Any field of the trainer's settings, or of `Architecture` but its input and outputs.
    """
    if not isinstance(seed, Integral) or not 0 <= seed < 1 << 32:
        raise InputError(f"seed must be a whole number from 0 to {(1 << 32) - 1}, not {seed!r}")
    recipe = _recipe(task, seed, label, encoder)
    architecture, settings = _overridden(recipe, {"seed": seed, **overrides})
    model = architecture.build(seed)
    history = train_model(model, recipe.task, settings, checkpoint=checkpoint)
    record = RunSettings(
        recipe.kind, recipe.task.name, seed, architecture, settings, recipe.classes, recipe.columns
    )
    return Run(record, recipe.task, model, history)


def train_model(
    model: "nn.Module",
    task: Classification | Control,
    settings: TrainerSettings | None = None,
    *,
    validation: Any = None,
    checkpoint: PathLike | None = None,
) -> History:
    """Train any snnTorch model in place, from its current weights, with the trainer that suits the task.

    The model may also be a baseline. A `Classification` takes `validation` data as (x, y) or a dataset.
    A `Control` keeps its progress in `checkpoint`, and resumes from it if it exists.
    """
    if isinstance(task, Control) and validation is not None:
        raise InputError(f"{task.name} is validated in its environment; leave out the validation data")
    if isinstance(task, Control) and not isinstance(settings, ClassifierSettings):
        from neurodyn.rl.loop import train_policy

        return train_policy(model, task, settings or ReinforceSettings(), checkpoint)
    if checkpoint is not None:
        raise InputError(f"checkpoints are for policies, and {task.name} trains a classifier; leave it out")
    if isinstance(task, Classification) and not isinstance(settings, PolicySettings):
        from neurodyn.training.classifier import train_classifier

        return train_classifier(model, task, settings, validation)
    raise InputError(
        f"cannot train a {type(task).__name__} with {type(settings).__name__}; a Classification takes "
        "ClassifierSettings and a Control takes ReinforceSettings or PPOSettings"
    )


def _recipe(source: PathLike, seed: int, label: Label, encoder: Encoder | None) -> _Recipe:
    if not (isinstance(source, str) and source in BUILT_IN):
        return _from_file(source, seed, label, encoder)
    if label is not None:
        raise InputError(f"{source} has no label column to choose; leave it out")
    return BUILT_IN[source](seed, encoder)


def _digits(seed: int, encoder: Encoder | None) -> _Recipe:
    task = digits(seed, encoder)
    architecture = Architecture(task.sample().shape[2:], (128,), 10)
    return _Recipe("classification", task, architecture, ClassifierSettings(), tuple("0123456789"))


def _cartpole(seed: int, encoder: Encoder | None) -> _Recipe:
    task = cartpole(seed, encoder)
    architecture = Architecture(task.sample().shape[2:], (64,), task.action_count, 0.5, spiking_output=False)
    return _Recipe("cartpole", task, architecture, ReinforceSettings(target_return=199))


def _lunarlander(seed: int, encoder: Encoder | None) -> _Recipe:
    task = lunarlander(seed, encoder)
    architecture = Architecture(task.sample().shape[2:], (128,), task.action_count, 0.5, spiking_output=False)
    return _Recipe("lunarlander", task, architecture, PPOSettings())


def _xor(seed: int, encoder: Encoder | None) -> _Recipe:
    if encoder is not None:
        raise InputError("xor's pulses reach the network as they are; leave out the encoder or --steps")
    # The answer rests on one step's spikes. One layer of 64 leaves margins that rounding crosses.
    architecture = Architecture((len(xor.CHANNELS),), (64, 64), len(xor.CLASSES), spiking_output=False)
    settings = ClassifierSettings(learning_rate=0.01, weight_decay=0)
    return _Recipe("xor", xor.xor(seed), architecture, settings, tuple("012"))


BUILT_IN = {"digits": _digits, "cartpole": _cartpole, "lunarlander": _lunarlander, "xor": _xor}


def _from_file(path: PathLike, seed: int, label: Label, encoder: Encoder | None) -> _Recipe:
    if isinstance(path, str) and path.isidentifier():
        raise InputError(f"there is no task {path!r}; choose {', '.join(BUILT_IN)}, or a .csv or .npz file")
    file = read_data(path, label)
    classes = file.classes()
    if encoder is None and len(file.x.shape) == 2:
        encoder = Static()
    task = fitted(file.samples(classes), encoder, file.path.name, seed)
    architecture = Architecture(task.sample().shape[2:], (128,), len(classes))
    # Adam moves every weight by about the rate, so a wide input needs a lower one.
    rate = min(ClassifierSettings.learning_rate, 0.06 / math.sqrt(architecture.widths[0]))
    settings = ClassifierSettings(learning_rate=rate)
    return _Recipe("classification", task, architecture, settings, classes, file.columns)


def _overridden(recipe: _Recipe, overrides: dict[str, Any]) -> tuple[Architecture, TrainerSettings]:
    known = (*MODEL_OPTIONS, *(field.name for field in fields(recipe.settings)))
    if unknown := [name for name in overrides if name not in known]:
        raise InputError(f"{recipe.task.name} has no setting {unknown[0]!r}; it has {', '.join(known)}")
    model = {name: overrides.pop(name) for name in MODEL_OPTIONS if name in overrides}
    if "hidden" in model:
        model["hidden"] = (model["hidden"],) if isinstance(model["hidden"], int) else tuple(model["hidden"])
    return replace(recipe.architecture, **model), replace(recipe.settings, **overrides)
