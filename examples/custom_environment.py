"""Your own Gymnasium environment, encoder and shifted condition, with a policy that is reset at each step."""

import gymnasium as gym
import numpy as np
import snntorch as snn
import torch
from torch import nn

import neurodyn as nd


class Drift(gym.Env):
    """Keep a drifting point near zero for 30 steps by pushing it left or right."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, wind=0.02):
        self.wind = wind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.uniform(-1, 1, 1).astype(np.float32), 0
        return self.position.copy(), {}

    def step(self, action):
        self.position += (0.1 if action else -0.1) + self.np_random.normal(0, self.wind)
        self.steps += 1
        return self.position.copy(), float(1 - abs(self.position[0])), False, self.steps == 30, {}


def left_and_right(observations):
    """(batch, 1) to (time, batch, 2): each direction on its own line, held for five steps."""
    lines = np.maximum(np.c_[-observations, observations], 0)
    return np.repeat(4 * lines[None], 5, axis=0)


task = nd.Control(Drift, encoder=left_and_right, shifted={"windy": lambda: Drift(wind=0.1)}, episodes=30)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 16), snn.Leaky(beta=0.8, init_hidden=True), nn.Linear(16, 2))
nd.train_model(model, task, nd.ReinforceSettings(updates=30, episodes=16))

report = nd.check(model, task, require=["windy"])
print(report)
raise SystemExit(not report.passed)
