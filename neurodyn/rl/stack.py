"""The memory behind `stack_kernels`: one vector of parameters, and rows of activity that grow on demand."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurodyn.acceleration.addresses import FLOAT_BYTES, LANES
from neurodyn.acceleration.neuron_kernels import TABLE_ROWS
from neurodyn.rl import stack_kernels
from neurodyn.rl.stack_kernels import BLOCK_ROWS, CUT, DENSE, LAYER, LSTM, NORM, REST
from neurodyn.rl.stages import Stage
from neurodyn_exporters.ops import Array


class Stack:
    """Runs a model's stages. Until `close`, the model's own parameters are views of `parameter`.

    Without `through_time`, every row must be marked as a CUT.

    Attributes:
        parameter: Every parameter in one vector, whose `grad` `backward` fills.
        marks: REST and CUT for each row, for the caller to set.
        inputs, outputs: The first layer's and the last layer's rows. `reserve` replaces them.
    """

    def __init__(self, stages: Sequence[Stage], through_time: bool = True) -> None:
        self.layers = np.zeros(len(stages), LAYER)
        size = sum(_padded(math.prod(shape)) for stage in stages for _, shape in _blocks(stage))
        self._values, self._gradients = _zeros(size), _zeros(size)
        self.parameter = nn.Parameter(torch.from_numpy(self._values))
        self.parameter.grad = torch.from_numpy(self._gradients)
        self._adopted: list[Tensor] = []
        self._fixed_gradients: list[Array] = []
        self._kept: list[Array] = []
        offset = 0
        for layer, stage in zip(self.layers, stages, strict=True):
            for name, value in (vars(stage) | stage.settings).items():
                if name in ("kind", "fan_in", "width", *stage.settings):
                    layer[name] = value
            layer["scratch"] = self._keep(4 * stage.width + LANES)
            layer["transposed"] = self._keep(0 if stage.weight is None else stage.weight.numel())
            for name, shape in _blocks(stage):
                self._adopt(layer, stage, name, shape, offset)
                offset += _padded(math.prod(shape))
        largest = max(stage.weight.numel() for stage in stages if stage.weight is not None)
        self._term, self._reaches_back = self._keep(largest), through_time
        widest = max(max(stage.fan_in, stage.width) for stage in stages)
        self.room = np.zeros((3, (BLOCK_ROWS + 1) * widest + LANES), np.int32)
        self.marks, self._rows = np.zeros(0, np.uint8), dict[tuple[str, int], Array]()
        self.reserve(BLOCK_ROWS)

    def reserve(self, rows: int) -> None:
        """Make room for this many rows, and keep those that are there."""
        if rows <= len(self.marks):
            return
        rows, known = max(rows, 2 * len(self.marks)), len(self.marks)
        self.marks = np.concatenate([self.marks, np.zeros(rows - known, np.uint8)])
        for key, width in self._row_widths():
            grown = _zeros(rows * width).reshape(rows, width)
            grown[:known] = self._rows.get(key, 0)
            self._rows[key] = grown
            self.layers[key[0]][key[1]] = grown.ctypes.data
        self.layers["x"][1:], self.layers["d_x"][1:] = self.layers["y"][:-1], self.layers["d_y"][:-1]
        last = len(self.layers) - 1
        self.inputs, self.outputs = self._rows["x", 0], self._rows["y", last]
        self._d_outputs = self._rows["d_y", last]

    def forward(self, x: Array, marks: Array | int = REST | CUT) -> Array:
        """The output for (rows, inputs). It is valid until the next call."""
        self.reserve(len(x))
        self.inputs[: len(x)], self.marks[: len(x)] = x, marks
        stack_kernels.forward(self.layers, self.marks, 0, len(x), self.room)
        return self.outputs[: len(x)]

    def backward(self, d_outputs: Array, *, add: bool = False) -> None:
        """Replace the gradient by that of the rows that ran last, or add to it under the same weights."""
        self._d_outputs[: len(d_outputs)] = d_outputs
        if not add:
            self._gradients.fill(0)
            stack_kernels.transpose_weights(self.layers, self._reaches_back)
        stack_kernels.backward(self.layers, self.marks, len(d_outputs), self.room, self._term)
        for gradient in self._fixed_gradients:
            gradient.fill(0)

    def close(self) -> None:
        """Give each of the model's parameters its own memory again."""
        for tensor in self._adopted:
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
        self._adopted = []

    def _keep(self, size: int) -> int:
        self._kept.append(_zeros(size))
        return self._kept[-1].ctypes.data

    def _adopt(self, layer: Any, stage: Stage, name: str, shape: tuple[int, ...], offset: int) -> None:
        values, gradients = (
            a[offset:][: math.prod(shape)].reshape(shape) for a in (self._values, self._gradients)
        )
        layer[name] = values.ctypes.data
        tensors = stage.table if name == "table" else (getattr(stage, name),)
        if any(tensor.requires_grad for tensor in tensors):
            layer[f"d_{name}"] = gradients.ctypes.data
            if name == "table":
                learned = {row for row, tensor in enumerate(tensors) if tensor.requires_grad}
                self._fixed_gradients += [gradients[row] for row in range(TABLE_ROWS) if row not in learned]
        for tensor, place in zip(tensors, values if name == "table" else [values.T], strict=False):
            place[...] = tensor.detach().numpy()
            if tensor.requires_grad:
                tensor.data = torch.from_numpy(place)
                self._adopted.append(tensor)

    def _row_widths(self) -> Iterator[tuple[tuple[str, int], int]]:
        yield ("x", 0), int(self.layers[0]["fan_in"])
        for index, (kind, width) in enumerate(self.layers[["kind", "width"]].tolist()):
            for name in ("y", "d_y") if kind == DENSE else ("y", "d_y", "state"):
                yield (name, index), width
            if kind in (LSTM, NORM):
                yield ("extra", index), width if kind == LSTM else 1


def _blocks(stage: Stage) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The shape in which the kernels hold each of a stage's parameters."""
    for name, tensor in (("weight", stage.weight), ("bias", stage.bias)):
        if tensor is not None:
            yield name, tuple(reversed(tensor.shape))
    if stage.table:
        yield "table", (TABLE_ROWS, stage.width)


def _padded(size: int) -> int:
    return -(-size // LANES) * LANES


def _zeros(size: int) -> Array:
    """Aligned, since a vector that straddles two cache lines takes twice as long to load."""
    spare = np.zeros(size + LANES, np.float32)
    return spare[-spare.ctypes.data // FLOAT_BYTES % LANES :][:size]
