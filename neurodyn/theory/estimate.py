"""A Monte Carlo estimate of empirical Rademacher complexity, from fitting random signs."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from neurodyn.readouts import Readout, sum_over_time
from neurodyn.studies.statistics import Estimate, mean_interval
from neurodyn.training.settings import ClassifierSettings
from neurodyn.validation import require_between, require_count
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.ops import Array

if TYPE_CHECKING:
    from torch import nn

    from neurodyn.models import Architecture
    from neurodyn.tasks.classification import Classification
    from neurodyn_hw_targets.target import Target

DRAWS, EPOCHS = 10, 200
MAX_DRAWS = 10_000
MAX_VALUES = 1 << 28


@dataclass(frozen=True)
class RademacherEstimate:
    """E max mean(sigma f(x)) for f = +1 where the network chooses class 1, and -1 elsewhere. So N_f is 1.

    Training may miss the maximum, so this is a lower estimate. It cannot show that a network generalises.

    Attributes:
        correlations: For "float" and "fixed", the mean of sigma f(x) that each draw of signs reached.
    """

    samples: int
    correlations: dict[str, tuple[float, ...]]

    @property
    def scores(self) -> dict[str, Estimate]:
        """The mean over draws, with Student's 95% interval, kept within -1 to 1."""
        means = {name: mean_interval(values) for name, values in self.correlations.items()}
        return {name: replace(m, low=max(m.low, -1.0), high=min(m.high, 1.0)) for name, m in means.items()}

    def as_dict(self) -> dict[str, Any]:
        return {"samples": self.samples, **{name: asdict(score) for name, score in self.scores.items()}}

    def __str__(self) -> str:
        scores = ", ".join(f"{name} {score:.3f}" for name, score in self.scores.items())
        draws = len(self.correlations["float"])
        return f"{scores} (a lower estimate, from {draws} draws of signs for {self.samples:,} samples)"


@dataclass(frozen=True)
class Sampling:
    draws: int
    samples: int | None
    seed: int

    def __post_init__(self) -> None:
        require_count(self, "draws", *["samples"] * (self.samples is not None), least=2)
        require_between(self, "draws", low=2, high=MAX_DRAWS)
        require_count(self, "seed", least=0)


def random_signs(draws: int, samples: int, seed: int = 0) -> Array:
    """Fair, independent -1 and +1, as (draws, samples)."""
    return 2 * np.random.default_rng(seed).integers(2, size=(draws, samples), dtype=np.int8) - 1


def sign_correlation(signs: Array, decisions: Array) -> Array:
    """mean(sigma f) along the last axis, where f is +1 for a decision of class 1 and -1 for any other."""
    return np.asarray(np.where(decisions == 1, signs, -signs).mean(axis=-1))


def rademacher_estimate(
    build: "Architecture | Callable[[int], nn.Module]",
    x: Any,
    *,
    readout: Readout | None = None,
    draws: int = DRAWS,
    epochs: int = EPOCHS,
    learning_rate: float = 0.01,
    fit: "Callable[[nn.Module, Classification], object] | None" = None,
    target: "Target | PathLike | None" = "loihi2",
    samples: int | None = None,
    seed: int = 0,
) -> RademacherEstimate:
    """Train a new model on each draw of random signs, and measure how well it fits them.

    Args:
        build: An `Architecture`, or a function from a seed to an untrained snnTorch model.
        x: Inputs as (time, samples, ...), or a `Classification`, whose training data is encoded once.
        readout: By default the task's, or `sum_over_time`.
        fit: Trains a model in place on a task whose classes 0 and 1 are the signs -1 and +1. By default
            `train_model`, for `epochs` at `learning_rate`, without noise or weight decay.
        target: What the fitted model is compiled for, calibrated on the same inputs. None for float alone.
        samples: Use a seeded choice of at most this many. Fewer samples have a higher complexity.
    """
    from neurodyn.tasks.classification import Classification
    from neurodyn.training.recipes import train_model
    from neurodyn.training.session import seeded

    sampling, make = Sampling(draws, samples, seed), _builder(build)
    settings = ClassifierSettings(epochs, learning_rate=learning_rate, weight_decay=0, seed=seed)
    inputs, readout = _inputs(x, sampling), readout or getattr(x, "readout", sum_over_time)
    rows = []
    for draw, signs in enumerate(random_signs(draws, len(inputs), seed)):
        data, title = (inputs, signs > 0), f"random signs, draw {draw + 1} of {draws}"
        task = Classification(*data, training=data, readout=readout, name=title)
        with seeded(seed + draw):
            model = _model(make(seed + draw))
            (fit or partial(train_model, settings=settings))(model, task)
        rows.append(_correlations(model, task, signs, target))
    return RademacherEstimate(len(inputs), {name: tuple(row[name] for row in rows) for name in rows[0]})


def _builder(build: Any) -> "Callable[[int], nn.Module]":
    make: Callable[[int], nn.Module] = getattr(build, "build", build)
    if not callable(make) or hasattr(build, "named_modules"):
        raise InputError(
            "each draw needs a new model: give an Architecture or a function from a seed to a model, not a "
            f"{type(build).__name__}"
        )
    return make


def _model(built: Any) -> "nn.Module":
    from torch import nn

    if not isinstance(built, nn.Module):
        raise InputError(f"build must return an snnTorch model, not a {type(built).__name__}")
    return built


def _inputs(x: Any, sampling: Sampling) -> Any:
    """Encoded and samples-first: an array, or a list of sequences of different lengths."""
    task = _as_task(x)
    if task.training is None:
        raise InputError(f"{task.name} has no training data; use Classification.split or training=")
    chosen = np.random.default_rng(sampling.seed).permutation(len(task.training))[: sampling.samples]
    if len(chosen) > (most := MAX_VALUES // task.sample()[:, 0].size):
        raise InputError(
            f"{task.name}: {len(chosen):,} encoded samples pass the limit of {MAX_VALUES:,} values; "
            f"use at most {most:,} samples"
        )
    batch = task.encoded(task.training.read(np.sort(chosen)), task.encoder)
    inputs = np.ascontiguousarray(batch.x.swapaxes(0, 1))
    return (
        inputs if batch.lengths is None else [row[:n] for row, n in zip(inputs, batch.lengths, strict=True)]
    )


def _as_task(x: Any) -> "Classification":
    from neurodyn.tasks.classification import Classification

    if isinstance(x, Classification):
        return x
    if len(getattr(x, "shape", ())) < 3:
        raise InputError(
            "the estimate takes a Classification or an array of (time, samples, ...), not "
            f"{getattr(x, 'shape', f'a {type(x).__name__}')}"
        )
    return Classification(x.swapaxes(0, 1), training=x.swapaxes(0, 1), name="the input")


def _correlations(
    model: "nn.Module", task: "Classification", signs: Array, target: "Target | PathLike | None"
) -> dict[str, float]:
    from neurodyn.subject import Subject
    from neurodyn_hw_targets.compiler import compile
    from neurodyn_hw_targets.emulator import Emulator

    subject = Subject.of(model.eval(), task)
    simulators = {"float": subject.baseline()}
    if target is not None:
        simulators["fixed"] = Emulator(compile(subject.network, target, subject.calibration()))
    decisions: dict[str, Any] = {
        name: subject.task.evaluate(simulator, task.conditions[0]).decisions
        for name, simulator in simulators.items()
    }
    return {name: float(sign_correlation(signs, chosen)) for name, chosen in decisions.items()}
