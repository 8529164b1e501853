"""Splitting a batch over threads, for kernels that release the GIL."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numba

T = TypeVar("T")
_UPDATES_PER_THREAD = 100_000  # less work than this does not repay waking a thread


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="neurodyn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_threads(work: Callable[[int, int], T], batch: int, updates: int, threads: int | None) -> list[T]:
    """Call `work(first, end)` on consecutive parts of a batch that needs `updates` neuron updates.

    `threads` defaults to NUMBA_NUM_THREADS, which defaults to the cores that the process may use.
    """
    config: Any = numba.config
    parts = min(threads or config.NUMBA_NUM_THREADS, batch, updates // _UPDATES_PER_THREAD)
    if parts <= 1:
        return [work(0, batch)]
    own, *others = itertools.pairwise(batch * part // parts for part in range(parts + 1))
    futures = [_pool().submit(work, *part) for part in others]
    return [work(*own), *(future.result() for future in futures)]
