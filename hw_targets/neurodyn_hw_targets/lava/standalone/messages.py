"""What neurodyn and its Lava worker send each other: a line of JSON, then the bytes of some arrays.

The two may differ in their versions of Python and NumPy, so nothing is pickled.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


def send(stream: Any, header: dict[str, Any], arrays: Sequence[Array] = ()) -> None:
    layouts = [(array.dtype.str, array.shape) for array in arrays]
    stream.write(json.dumps([header, layouts]).encode() + b"\n")
    for array in arrays:
        stream.write(array.ravel().view(np.uint8).data)
    stream.flush()


def receive(stream: Any) -> tuple[dict[str, Any], list[Array]]:
    """Raises EOFError if the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header, layouts = json.loads(line)
    arrays = [np.empty(shape, dtype) for dtype, shape in layouts]
    for array in arrays:
        if stream.readinto(array.ravel().view(np.uint8).data) != array.nbytes:
            raise EOFError
    return header, arrays
