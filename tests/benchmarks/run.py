"""Run the benchmarks, and print the tables of docs/performance.md as Markdown."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from timing import CPU_TIME_VARIABLE

# Each section is a script in this folder, run once for each of its thread counts.
SECTIONS = {
    "training": (1, 2),
    "cross_encoding": (1,),
    "encoders": (1,),
    "control": (1,),
    "simulators": (1, 2),
    "deployment": (1,),
    "accuracy": (1,),
}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def machine():
    processor = platform.processor() or platform.machine()
    with suppress(OSError, TypeError):
        details = Path("/proc/cpuinfo").read_text()
        processor = re.search(r"model name\s*: (.*)", details)[1] + " with AVX-512" * ("avx512f" in details)
    versions = [f"Python {platform.python_version()}"]
    for name in ("torch", "snntorch", "numba", "spikingjelly"):
        with suppress(PackageNotFoundError):
            versions.append(f"{name} {version(name)}")
    return f"{os.cpu_count()} cores of {processor}, {platform.system()}; {', '.join(versions)}."


def run_section(name, threads, cpu_time):
    """Whether it ran to its end. A process of its own gives it a fresh heap and its own peak memory."""
    print(f"\n## {name}, on {threads} thread{'s' * (threads > 1)}", flush=True)
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
    environment |= {CPU_TIME_VARIABLE: "1"} if cpu_time else {}
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, Path(__file__).with_name(f"{name}.py")], env=environment) as child:
        _, status, usage = os.wait4(child.pid, 0)
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    outcome = "**Failed** after" if status else "Took"
    print(f"\n{outcome} {time.perf_counter() - start:.0f} s, with {peak_mb:,.0f} MB at the peak.", flush=True)
    return not status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--threads", type=int, help="one thread count, in place of each section's own")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section is called {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    print(machine(), "Times are the shortest of many. Bold ratios are a peer's time over neurodyn's.")
    finished = [
        run_section(name, threads, options.cpu_time)
        for name in options.sections or SECTIONS
        for threads in ([options.threads] if options.threads else SECTIONS[name])
    ]
    return 0 if all(finished) else 1


if __name__ == "__main__":
    sys.exit(main())
