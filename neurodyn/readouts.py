"""Readouts turn a network's output, (time, batch, ...), into a score per class or action, (batch, classes).

Any callable with those shapes is a readout. To be trained through, it must accept torch tensors as well as
NumPy arrays, as these do. The decision is the highest score, and a tie goes to the lowest index.
"""

from collections.abc import Callable
from typing import Any

from neurodyn_exporters.errors import InputError

Readout = Callable[[Any], Any]


def sum_over_time(output: Any) -> Any:
    """Spike counts, or the sum of an analog output."""
    return output.sum(0).reshape(output.shape[1], -1)


def last_step(output: Any) -> Any:
    return output[-1].reshape(output.shape[1], -1)


def read(readout: Readout, output: Any) -> Any:
    """Call any readout, and check what it gives."""
    scores = readout(output)
    shape = tuple(getattr(scores, "shape", ()))
    if len(shape) != 2 or shape[0] != output.shape[1]:
        raise InputError(
            f"the readout turned {tuple(output.shape)} into {shape}; "
            f"it must give ({output.shape[1]}, classes)"
        )
    return scores
