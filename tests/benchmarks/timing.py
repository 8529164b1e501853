"""What the benchmarks share: the timer, the memory gauge and the Markdown tables.

A section is a script in this folder that prints tables. `run.py` starts it with its thread count in
OMP_NUM_THREADS, which torch and the simulators both follow.
"""

import ctypes
import gc
import math
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

CPU_TIME_VARIABLE = "NEURODYN_BENCHMARK_CPU_TIME"
FASTEST_PEER = "Fastest peer"

_clock = time.process_time if os.environ.get(CPU_TIME_VARIABLE) else time.perf_counter


@dataclass(frozen=True)
class Row:
    """One piece of work, timed.

    Attributes:
        seconds: neurodyn's time.
        peers: Each peer's time in seconds, by its name.
        targets: The ratio to reach, by a peer's name or FASTEST_PEER.
        limit_seconds: The time to stay under, for work that has no peer.
        peak_mb: What `peak_megabytes` gives for neurodyn's job.
        notes: Further columns, as text by their heading.
    """

    work: str
    seconds: float
    peers: dict[str, float] = field(default_factory=dict)
    targets: dict[str, float] = field(default_factory=dict)
    limit_seconds: float | None = None
    peak_mb: float | None = None
    notes: dict[str, str] = field(default_factory=dict)

    def cells(self):
        """Text by heading."""
        own = milliseconds(self.seconds)
        if self.limit_seconds is not None:
            own += _verdict(milliseconds(self.limit_seconds), self.seconds <= self.limit_seconds)
        cells = {"Work": self.work, "neurodyn (ms)": own}
        for name, seconds in self.peers.items():
            cells[f"{name} (ms)"] = f"{milliseconds(seconds)}, {self._ratio(name, seconds)}"
        if FASTEST_PEER in self.targets:
            cells[FASTEST_PEER] = self._ratio(FASTEST_PEER, min(self.peers.values()))
        memory = {} if self.peak_mb is None else {"Peak (MB)": f"{self.peak_mb:,.0f}"}
        return cells | self.notes | memory

    def _ratio(self, name, seconds):
        ratio, target = seconds / self.seconds, self.targets.get(name)
        text = f"**{ratio:.1f}x**" if ratio < 100 else f"**{ratio:,.0f}x**"
        return text if target is None else text + _verdict(f"{target:g}x", ratio >= target)


def _verdict(target, met):
    return f" (target {target})" if met else f" (**misses** {target})"


def milliseconds(seconds):
    """Three significant figures, without an exponent."""
    value = 1e3 * seconds
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def print_timings(title, rows):
    print_table(title, [row.cells() for row in rows])


def print_table(title, rows):
    """Rows are dicts of text by heading. A heading that a row lacks leaves its cell empty."""
    rows, headings = list(rows), []
    for row in rows:
        place = 0
        for heading in row:
            if heading not in headings:
                headings.insert(place, heading)
            place = headings.index(heading) + 1
    lines = [headings, ["---"] * len(headings), *([row.get(name, "") for name in headings] for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def fastest_seconds(*jobs, rounds=5, round_seconds=0.2):
    """Each job's shortest time, after one call to warm up.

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
    best, deadline = math.inf, _clock() + seconds
    while True:
        start = _clock()
        job()
        end = _clock()
        best = min(best, end - start)
        if end >= deadline:
            return best


def peak_megabytes(job):
    """The most resident memory that one call of `job` adds, or None without Linux and glibc.

    Call it once the job is warm, or it counts the kernels' compilation.
    """
    gc.collect()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or the job would reuse freed pages unseen
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    before = _high_water_mb()
    job()
    return _high_water_mb() - before


def _high_water_mb():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
