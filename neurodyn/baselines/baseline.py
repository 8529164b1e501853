"""What the baselines share: a whole sequence in, a prediction at every step out."""

from abc import ABC, abstractmethod
from typing import Any

import numpy.typing as npt
import torch
from torch import Tensor, nn

from neurodyn.models import Architecture
from neurodyn.training.session import seeded
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, Simulator, as_array, as_input, require_same_batch


class Baseline(nn.Module, ABC):
    """Maps (time, batch, *input_shape) to logits, (time, batch, outputs), each from the frames so far.

    Only the architecture's sizes are used. The weights start as torch's usually do, drawn from `seed` alone.
    """

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        super().__init__()
        self.input_shape = tuple(architecture.input_shape)
        with seeded(seed):
            self._build(architecture.widths)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.input_shape or not x.numel():
            wanted = ", ".join(map(str, self.input_shape))
            raise InputError(f"{type(self).__name__} takes (time, batch, {wanted}), not {tuple(x.shape)}")
        return self._from_rest(x.flatten(2))

    def simulator(self) -> Simulator:
        """What a task's `evaluate` takes. It follows the model's current weights."""
        return _Simulator(self)

    @abstractmethod
    def advance(self, x: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The logits for (time, batch, features), and the next state. A state of None is rest."""

    @abstractmethod
    def _build(self, widths: tuple[int, ...]) -> None: ...

    def _from_rest(self, x: Tensor) -> Tensor:
        return self.advance(x, None)[0]


class _Simulator(Simulator):
    def __init__(self, model: Baseline) -> None:
        self._model = model
        self.reset()

    def reset(self) -> None:
        self._state: Any = None
        self._batch = 0

    def step(self, x: npt.ArrayLike) -> Array:
        frame = self._tensor(x, ("batch",))
        self._batch = self._batch or len(frame)
        require_same_batch(len(frame), self._batch)
        with torch.no_grad():
            output, self._state = self._model.advance(frame.flatten(1)[None], self._state)
        return as_array(output[0])

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        self.reset()
        with torch.no_grad():
            return Result(as_array(self._model(self._tensor(x, ("time", "batch")))))

    def _tensor(self, x: npt.ArrayLike, axes: tuple[str, ...]) -> Tensor:
        return torch.as_tensor(as_input(x, self._model.input_shape, axes)).to(next(self._model.parameters()))
