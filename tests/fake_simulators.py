"""Simulators whose answers can be worked out by hand."""

import numpy as np

from neurodyn_exporters.simulator import Result, Simulator


class Memoryless(Simulator):
    """Applies `function` to each (batch, ...) step, and remembers the batch sizes that it was given."""

    def __init__(self, function=lambda x: x):
        self.function, self.batches, self.steps = function, set(), 0

    def reset(self):
        pass

    def step(self, x):
        self.batches.add(len(x))
        self.steps += 1
        return np.asarray(self.function(x), np.float32)

    def run(self, x, *, record=False):
        return Result(np.stack([self.step(frame) for frame in x]))


def lean(observations):
    """CartPole's linear rule: push right if angle + 0.5 * angular velocity > 0."""
    score = observations[:, 2] + 0.5 * observations[:, 3]
    return np.stack([-score, score], axis=1)
