"""A float simulator with the chip's latency."""

from collections import deque

import numpy as np
import numpy.typing as npt

from neurodyn.validation import require_count
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, Simulator


class Delayed(Simulator):
    """Makes `step` answer `latency_steps` later, with zeros until then. `run` stays aligned.

    Closing it leaves the wrapped simulator open.
    """

    def __init__(self, simulator: Simulator, latency_steps: int) -> None:
        self.simulator, self.latency_steps = simulator, latency_steps
        require_count(self, "latency_steps", least=0)
        self._added_steps = latency_steps
        self.latency_steps += simulator.latency_steps
        self._waiting: deque[Array] = deque()

    def reset(self) -> None:
        self._waiting.clear()
        self.simulator.reset()

    def step(self, x: npt.ArrayLike) -> Array:
        self._waiting.append(np.array(self.simulator.step(x)))
        if len(self._waiting) > self._added_steps:
            return self._waiting.popleft()
        return np.zeros_like(self._waiting[0])

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        self._waiting.clear()
        return self.simulator.run(x, record=record)
