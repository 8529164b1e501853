"""Runs a kernel's parts on torch's own threads, and so follows `torch.set_num_threads`.

Those threads spin for a while after each of torch's operations. They take up work within microseconds, where
a second pool would have to be woken and would then compete with them for the cores.

A task is a function `task(first, end, words)` that Numba can compile. It does the parts from `first` to
`end`. `words` points at 64-bit integers: the number of parts, and then its arguments.
"""

import ctypes
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import torch
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Words = Any
Task = Callable[[int, int, Words], None]

# From torch's stable C interface, torch/csrc/stable/c/shim.h, since torch 2.10.
_parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
_parallel_for.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
_SIGNATURE = types.void(types.int64, types.int64, types.CPointer(types.int64))
_CYCLES_PER_PART = 100_000  # less work than this does not repay moving its data to another core


def count_parts(items: int, cycles: float) -> int:
    """Into how many parts to divide `items`, which together take a core about `cycles`."""
    return max(1, min(torch.get_num_threads(), items, int(cycles / _CYCLES_PER_PART)))


def run_parts(task: Task, parts: int, *arguments: int) -> int:
    """Returns the last argument as the task left it."""
    words = array("q", (parts, *arguments))
    if _parallel_for(0, parts, 1, _compiled(task).address, words.buffer_info()[0]):
        raise RuntimeError(f"torch could not run {task.__name__} on its threads")
    return words[-1]


def _take(typing: Any, words: Any, first: Any, end: Any) -> Any:
    """words[first:end] as a tuple, in a task. The limits are constants."""
    places = range(first.literal_value, end.literal_value)
    result = types.UniTuple(types.int64, len(places))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.load(cgutils.gep(builder, args[0], place)) for place in places]
        return context.make_tuple(builder, result, values)

    return result(words, first, end), emit


take: Any = intrinsic(prefer_literal=True)(_take)


@cache
def _compiled(task: Task) -> Any:
    compiler: Any = numba.cfunc
    return compiler(_SIGNATURE, cache=True, _nrt=False, error_model="numpy")(task)
