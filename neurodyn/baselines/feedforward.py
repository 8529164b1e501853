"""Multilayer perceptrons, which reduce a sequence to one frame."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from neurodyn.baselines.baseline import Baseline


class LastFrameMLP(Baseline):
    """Linear layers with ReLU between them, on the latest frame alone."""

    def _build(self, widths: tuple[int, ...]) -> None:
        layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
        self.layers = nn.Sequential(*layers[:-1])

    def advance(self, x: Tensor, state: Any) -> tuple[Tensor, Any]:
        # Two axes take torch's shortest path.
        return self.layers(x.flatten(0, 1)).view(*x.shape[:2], -1), None


class LayerNormMLP(LastFrameMLP):
    """The same, with a LayerNorm before each ReLU."""

    def _build(self, widths: tuple[int, ...]) -> None:
        stages = [(nn.Linear(a, b), nn.LayerNorm(b), nn.ReLU()) for a, b in pairwise(widths)]
        self.layers = nn.Sequential(*[layer for stage in stages for layer in stage][:-2])


class AveragePoolMLP(LastFrameMLP):
    """`LastFrameMLP` on the mean of the frames so far."""

    def advance(self, x: Tensor, state: Any) -> tuple[Tensor, Any]:
        total, seen = state or (0, 0)
        totals = x.cumsum(0) + total
        counts = torch.arange(seen + 1, seen + len(x) + 1, device=x.device).view(-1, 1, 1)
        return super().advance(totals / counts, None)[0], (totals[-1], seen + len(x))
