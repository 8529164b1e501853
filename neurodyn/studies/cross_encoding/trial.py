"""One model, trained on one encoding and scored on all of them, with the controls."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from neurodyn import baselines
from neurodyn.data.normalisation import Normalisation
from neurodyn.encoders import Duffing, Encoder
from neurodyn.readouts import last_step, sum_over_time
from neurodyn.studies.cross_encoding.design import LAVA, Settings
from neurodyn.studies.study import Data, Outcome, Row, Trial
from neurodyn.studies.targets import prepared_target
from neurodyn.tasks.classification import Classification
from neurodyn.training.recipes import train_model
from neurodyn.training.settings import History
from neurodyn_exporters.capture import export
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Result, Simulator
from neurodyn_hw_targets.compiler import compile
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.host import encode
from neurodyn_hw_targets.lava import Lava
from neurodyn_hw_targets.program import Program

TRAINING_FRACTION, VALIDATION_FRACTION = 0.7, 0.15
FIRST_SPLIT_SEED = 43

# Each baseline with the part of a sequence that it reads. A perceptron answers one such frame as it does
# the whole sequence, for a thirtieth of the work.
BASELINES: dict[str, tuple[type[baselines.Baseline], Callable[[Array], Array]]] = {
    "average-pool": (baselines.AveragePoolMLP, lambda x: x.mean(axis=0, keepdims=True)),
    "last-frame": (baselines.LastFrameMLP, lambda x: x[-1:]),
    "lstm": (baselines.LSTM, lambda x: x),
    "rnn": (baselines.RNN, lambda x: x),
}


class Part(NamedTuple):
    features: Array
    labels: Array


class Inputs(NamedTuple):
    """The test set in one encoding, as (time, samples, channels), and the controls made from it."""

    delta: float
    plain: Array
    matched: Array
    shuffled: Array


def split(data: Data, seed: int) -> list[Part]:
    """Training, validation and test parts, standardised by the training part."""
    generator = torch.Generator().manual_seed(FIRST_SPLIT_SEED + seed)
    order = torch.randperm(len(data["labels"]), generator=generator).numpy()
    sizes = [int(fraction * len(order)) for fraction in (TRAINING_FRACTION, VALIDATION_FRACTION)]
    parts = np.split(order, np.cumsum(sizes))
    seen = data["pixels"][parts[0]]
    standardise = Normalisation(seen.mean(axis=0), np.where(seen.std(axis=0) > 0, seen.std(axis=0), 1))
    return [Part(standardise(data["pixels"][rows]), data["labels"][rows]) for rows in parts]


def encoder_for(delta: float) -> Encoder:
    return Duffing.preset("classification", delta)


def rms(x: Array) -> float:
    return float(np.sqrt(np.mean(np.square(x))))


def shuffle_frames(x: Array, seed: int) -> Array:
    """Each sample's frames in an order of its own."""
    steps, samples = x.shape[:2]
    orders = np.random.default_rng(seed).permuted(np.tile(np.arange(steps)[:, None], samples), axis=0)
    return np.asarray(x[orders, np.arange(samples)])


@dataclass(frozen=True)
class Trained:
    """`seen` is the encoded training data, and `reads` gives the part of a sequence that the model uses."""

    model: nn.Module
    task: Classification
    history: History
    seen: Array
    test: Part
    reads: Callable[[Array], Array]

    def accuracy(self, result: Result) -> float:
        return 100 * float(np.mean(self.task.decide(result.output) == self.test.labels))

    def inputs(self, deltas: tuple[float, ...]) -> Iterator[Inputs]:
        amplitude = rms(self.seen)
        for delta in deltas:
            x = encoder_for(delta)(self.test.features)
            yield Inputs(delta, x, x * (amplitude / rms(x)), shuffle_frames(x, self.task.seed))


def train(settings: Settings, trial: Trial, data: Data) -> Trained:
    training, validation, test = split(data, trial.seed)
    encoder = encoder_for(trial["train_delta"])
    kind, reads = BASELINES.get(trial["model"], (None, lambda x: x))
    architecture = settings.architecture()
    model = architecture.build(trial.seed) if kind is None else kind(architecture, trial.seed)
    task = Classification(
        *test,
        encoder=lambda features: reads(encoder(features)),
        readout=sum_over_time if kind is None else last_step,
        training=training,
        seed=trial.seed,
    )
    history = train_model(model, task, settings.training(trial.seed), validation=validation)
    return Trained(model, task, history, encoder(training.features), test, reads)


def run_trial(settings: Settings, trial: Trial, data: Data) -> Outcome:
    """A row for each test encoding, with accuracies in percent."""
    start = time.process_time()
    trained = train(settings, trial, data)
    if isinstance(trained.model, baselines.Baseline):
        simulator = trained.model.simulator()
        rows = [_float_scores(trained, simulator, inputs)[0] for inputs in trained.inputs(settings.deltas)]
    else:
        network = export(trained.model, torch.as_tensor(trained.seen[0, :4]))
        target = prepared_target(settings.target, data)
        program = compile(network, target, trained.seen, headroom=settings.headroom)
        if trial["model"] == LAVA:
            rows = [_in_lava(program, trained, settings.deltas, trial["samples"])]
        else:
            simulators = Reference(network), Emulator(program)
            rows = [_spiking_scores(trained, *simulators, x) for x in trained.inputs(settings.deltas)]
    curves = {name: np.array([epoch[name] for epoch in trained.history]) for name in trained.history[0]}
    shared = {
        "epochs": len(trained.history),
        "best_validation": 100 * float(curves["validation_accuracy"].max()),
        "cpu_seconds": time.process_time() - start,
    }
    return Outcome([{**row, **shared} for row in rows], curves)


def _float_scores(trained: Trained, simulator: Simulator, inputs: Inputs) -> tuple[Row, Result, Result]:
    plain, matched, shuffled = (simulator.run(trained.reads(x)) for x in inputs[1:])
    row = {
        "test_delta": inputs.delta,
        "input_rms": rms(inputs.plain),
        "accuracy": trained.accuracy(plain),
        "matched": trained.accuracy(matched),
        "shuffled": trained.accuracy(shuffled),
    }
    return row, plain, matched


def _spiking_scores(trained: Trained, reference: Reference, emulator: Emulator, inputs: Inputs) -> Row:
    """Between float and fixed point lie float on the saturated input, and float on the integers as sent."""
    row, plain, matched = _float_scores(trained, reference, inputs)
    form, fixed = emulator.program.input, emulator.run(inputs.plain)
    saturated = inputs.plain.clip(form.low / form.scales, form.high / form.scales)
    sent = encode(form, inputs.plain)[0].reshape(saturated.shape).astype(np.float32) / form.scales
    return {
        **row,
        "saturated": trained.accuracy(reference.run(saturated)),
        "input_rounded": trained.accuracy(reference.run(sent)),
        "fixed": trained.accuracy(fixed),
        "fixed_matched": trained.accuracy(emulator.run(inputs.matched)),
        "agreement": 100
        * float(np.mean(trained.task.decide(fixed.output) == trained.task.decide(plain.output))),
        "clipped_inputs": fixed.clipped_inputs,
        "input_values": saturated.size,
        "overflows": sum(sum(kinds.values()) for kinds in fixed.overflows.values()),
        "silent": 100 * float(np.mean(~plain.output.any(axis=(0, 2)))),
        **_rates("rate", plain),
        **_rates("matched_rate", matched),
    }


def _rates(name: str, result: Result) -> dict[str, float]:
    """Each layer's spikes per neuron and step, as name_1, name_2 and so on."""
    frames = len(result.output) * result.output.shape[1]
    return {f"{name}_{n}": float(c.mean()) / frames for n, c in enumerate(result.spike_counts.values(), 1)}


def _in_lava(program: Program, trained: Trained, deltas: tuple[float, ...], samples: int) -> Row:
    """Compare every spike, current and voltage, on the first test samples of each encoding."""
    x = np.concatenate([encoder_for(delta)(trained.test.features[:samples]) for delta in deltas], axis=1)
    emulated = Emulator(program).run(x, record=True)
    with Lava(program) as lava:
        real = lava.run(x, record=True)
    pairs: list[tuple[Any, Any]] = [
        (values, vars(real.traces[layer])[kind])
        for layer, trace in emulated.traces.items()
        for kind, values in vars(trace).items()
    ]
    return {
        "lava_samples": x.shape[1],
        "lava_values": sum(ours.size for ours, _ in pairs),
        "lava_differences": sum(int(np.count_nonzero(ours != theirs)) for ours, theirs in pairs),
        "lava_clipped": real.clipped_inputs,
    }
