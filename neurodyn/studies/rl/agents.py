"""The agents of both studies, each with the task through which it sees its environment."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import numpy.typing as npt
from torch import nn

from neurodyn.baselines import LayerNormLSTM, LayerNormMLP
from neurodyn.encoders import Duffing, Encoder
from neurodyn.models import Architecture
from neurodyn.rl.initial import orthogonal
from neurodyn.tasks.builtin import CONTROL_TASKS
from neurodyn.tasks.control import Control
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, Simulator, as_array

ENCODING_BETA = 0.95
# Encoding level. DIRECTION is an MLP on the encoder's first frame, which is the state without its size.
RAW_MLP, ENCODED_MLP, ENCODED_SNN, DIRECTION = "raw mlp", "mlp", "snn", "direction mlp"
# Architecture level. LEARNED trains a leak for each neuron, and LATE trains with the chip's latency.
MLP, LSTM, LEAKY, RLEAKY, LEARNED, LATE = "mlp", "lstm", "leaky", "rleaky", "learned leak", "latency-trained"
LINEAR_RULE = "linear rule"


class _TimeAveraged(Duffing):
    """One frame: the mean of the trajectory."""

    def bound(self) -> Callable[[Array], Array]:
        code, weights = super().bound(), np.full((1, self.steps), 1 / self.steps, np.float32)
        return lambda x: (weights @ code(x).reshape(self.steps, -1)).reshape(1, len(x), -1)


class LinearRule(Simulator):
    """CartPole's memoryless rule: push right if angle + 0.5 * angular velocity is positive."""

    def reset(self) -> None:
        pass

    def step(self, x: npt.ArrayLike) -> Array:
        lean = as_array(x) @ np.array([0, 0, 1, 0.5], np.float32)
        return np.stack([-lean, lean], axis=-1)

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        return Result(self.step(x))


def raw_task(environment: str, seed: int, encoder: Encoder | None = None) -> Control:
    """The paper's agents see observations as they are."""
    return CONTROL_TASKS[environment](seed, encoder, None)


def encoding_agent(agent: str, delta: float | None, hidden: int, seed: int) -> tuple[nn.Module, Control]:
    encoders: dict[str, Encoder | None] = {
        RAW_MLP: None,
        DIRECTION: Duffing.preset("control", steps=1),
        ENCODED_MLP: _TimeAveraged.preset("control", delta),
        ENCODED_SNN: Duffing.preset("control", delta),
    }
    task = raw_task("cartpole", seed, encoders[agent])
    sizes = _sizes(task, hidden, ENCODING_BETA)
    return sizes.build(seed) if agent == ENCODED_SNN else LayerNormMLP(sizes, seed), task


def leak_agent(
    agent: str, environment: str, beta: float | None, hidden: int, seed: int
) -> tuple[nn.Module, Control]:
    task = raw_task(environment, seed)
    sizes = _sizes(task, hidden, beta or 0.0)
    if agent in (MLP, LSTM):
        return orthogonal((LayerNormMLP if agent == MLP else LayerNormLSTM)(sizes, seed), seed), task
    spiking = replace(sizes, spiking_output=False, recurrent=agent == RLEAKY, learn_beta=agent == LEARNED)
    return orthogonal(spiking.build(seed), seed), task


def _sizes(task: Control, hidden: int, beta: float) -> Architecture:
    return Architecture(
        task.sample().shape[2:], (hidden, hidden), task.action_count, beta, surrogate="fast_sigmoid"
    )
