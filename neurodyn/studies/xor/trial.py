"""Train one network on the labels and one on random signs, and score both in float and fixed point."""

import numpy as np
import torch
from torch import nn

from neurodyn.studies.study import Data, Outcome, Row, Trial
from neurodyn.studies.targets import prepared_target
from neurodyn.studies.xor.design import Settings
from neurodyn.studies.xor.network import build, fit, trace, weight_matrices
from neurodyn.tasks.xor import CLASSES, Stream
from neurodyn.theory.estimate import random_signs, sign_correlation
from neurodyn_exporters.capture import export
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Simulator
from neurodyn_hw_targets.compiler import compile
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.target import Target

SHOWN_TRIALS = 8
# The fresh trials and the signs must be independent of every seed's stream.
FRESH_SEED_OFFSET, SIGN_SEED_OFFSET = 1 << 32, 2 << 32

Labelled = tuple[Array, Array]
"""Inputs, (time, trials, 3), and labels."""


def run_trial(settings: Settings, trial: Trial, data: Data) -> Outcome:
    training, test, fresh = parts(Stream(trial["duration"], trial["cues"], trial.seed), settings.fresh_trials)
    x, target = training[0], prepared_target(settings.target, data)
    model = build(trial["width"], trial["depth"], len(CLASSES), trial.seed)
    fit(model, *training, settings.epochs, settings.learning_rate)
    signs = random_signs(1, x.shape[1], trial.seed + SIGN_SEED_OFFSET)
    guesser = build(trial["width"], trial["depth"], 2, trial.seed)
    fit(guesser, x, (signs[0] > 0).astype(np.int64), settings.sign_epochs, settings.learning_rate)
    simulators, guessers = _simulators(model, x, target), _simulators(guesser, x, target)
    shared = {
        "ceiling": best_correlation(x, signs[0]),
        "weight_norm": max(float(np.linalg.norm(weights)) for weights in weight_matrices(model)),
    }
    rows = [
        {
            "arithmetic": name,
            **_errors(simulator, training, test, fresh),
            "rademacher": float(sign_correlation(signs, _decide(guessers[name], x)[None])[0]),
            **shared,
        }
        for name, simulator in simulators.items()
    ]
    return Outcome(rows, _example(simulators, test))


def parts(stream: Stream, fresh_trials: int) -> tuple[Labelled, Labelled, Labelled]:
    """The stream's training and test trials, and fresh ones of the same length."""
    (x, y), split = stream.draw(), stream.training_trials
    fresh = Stream(fresh_trials * stream.trial_steps, fresh_trials, stream.seed + FRESH_SEED_OFFSET)
    return _by_time(x[:split], y[:split]), _by_time(x[split:], y[split:]), _by_time(*fresh.draw())


def _by_time(x: Array, y: Array) -> Labelled:
    return np.ascontiguousarray(x.swapaxes(0, 1)), y


def best_correlation(x: Array, signs: Array) -> float:
    """The most that any function of the input can reach: equal inputs get their majority's sign."""
    _, groups = np.unique(x, axis=1, return_inverse=True)
    return float(np.abs(np.bincount(groups.ravel(), signs)).sum() / len(signs))


def _simulators(model: nn.Module, calibration: Array, target: Target) -> dict[str, Simulator]:
    network = export(model, torch.as_tensor(calibration[0]))
    return {"float": Reference(network), "fixed": Emulator(compile(network, target, calibration))}


def _decide(simulator: Simulator, x: Array) -> Array:
    return np.asarray(trace(simulator.run(x).output).argmax(axis=1))


def _errors(simulator: Simulator, *sets: Labelled) -> Row:
    training, test, fresh = (float(np.mean(_decide(simulator, x) != y)) for x, y in sets)
    return {
        "train_error": training,
        "test_error": test,
        "fresh_error": fresh,
        "test_gap": test - training,
        "gap": fresh - training,
    }


def _example(simulators: dict[str, Simulator], test: Labelled) -> Data:
    """The first test trials, with each simulator's class scores at every step, (time, trials, classes)."""
    x, y = test[0][:, :SHOWN_TRIALS], test[1][:SHOWN_TRIALS]
    outputs = {name: simulator.run(x).output for name, simulator in simulators.items()}
    scores = {
        name: np.stack([trace(output[: step + 1]) for step in range(len(x))])
        for name, output in outputs.items()
    }
    return {"input": x.astype(np.uint8), "labels": y, **scores}
