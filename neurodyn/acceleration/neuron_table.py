"""A layer's parameters as the kernels' table, with one column per neuron, and their gradients back."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from neurodyn.acceleration.addresses import LANES
from neurodyn.acceleration.chain import Tensors
from neurodyn.acceleration.neuron_kernels import ALPHA, BETA, TABLE_ROWS

_DECAYS = (BETA, ALPHA)
_REGROUPED_WIDTH = 256


def make_table(parameters: Tensors, sequence: torch.Size, clamps: bool, regroups: bool) -> Tensor:
    """(TABLE_ROWS, ...) for one sample of a sequence of that shape, not to be written to.

    With `clamps`, decays are held to 0..1 as in snnTorch. With `regroups`, neurons that are all alike get a
    table of a few whole vectors, and the kernels take that many of a step's neurons as a sample.
    """
    shape: tuple[int, ...] = sequence[2:]
    if any(p is not None and p.numel() > 1 for p in parameters):
        return _fill([0.0 if p is None else p for p in parameters], shape, clamps)
    if regroups and (width := math.gcd(math.prod(sequence[1:]), _REGROUPED_WIDTH)) >= LANES:
        shape = (width,)
    return _uniform_table(tuple([0.0 if p is None else p.item() for p in parameters]), shape, clamps)


def _fill(values: Sequence[Tensor | float], shape: tuple[int, ...], clamps: bool) -> Tensor:
    table = torch.empty(TABLE_ROWS, *shape, dtype=torch.float32, device="cpu")
    for row, value in enumerate(values):
        table[row] = value
        if clamps and row in _DECAYS:
            table[row].clamp_(0, 1)
    return table


@lru_cache(maxsize=16)
def _uniform_table(values: tuple[float, ...], shape: tuple[int, ...], clamps: bool) -> Tensor:
    with torch.inference_mode(False):  # a later call may save it for a backward pass
        return _fill(values, shape, clamps)


def table_gradients(
    d_table: Tensor, parameters: Tensors, wanted: Sequence[bool], clamps: bool
) -> list[Tensor | None]:
    """Each wanted parameter's gradient, summed over the parts' tables and the neurons that share it."""
    gradients: list[Tensor | None] = [None] * TABLE_ROWS
    for row, parameter in enumerate(parameters):
        if wanted[row] and parameter is not None:
            terms, shape = d_table[:, row], parameter.shape
            gradient = terms.sum().view(shape) if parameter.numel() == 1 else terms.sum_to_size(shape)
            if clamps and row in _DECAYS:
                gradient = gradient * (parameter.clamp(0, 1) == parameter)
            gradients[row] = gradient
    return gradients
