"""The timer that the benchmarks share."""

import math
import time


def fastest_seconds(*jobs, rounds=5, round_seconds=0.2):
    """Each job's shortest wall time, after one call to warm up.

    Other work on the machine only ever adds time, so the minimum is the steadiest figure. The jobs take
    turns, each for at least one call and `round_seconds`, so that a busy spell falls on all of them.
    """
    for job in jobs:
        job()
    best = [math.inf] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            best[index] = min(best[index], _fastest_within(job, round_seconds))
    return best


def _fastest_within(job, seconds):
    best, deadline = math.inf, time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        job()
        end = time.perf_counter()
        best = min(best, end - start)
        if end >= deadline:
            return best
