"""From a model to a report: `python tests/benchmarks/deployment.py [PART ...]`.

The parts are compiling, scaling, reports and commands.
"""

import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from parts import run_parts
from simulators import HEADLINE, awake, fastest, large, max_pooled, prepared, wall_seconds, wide
from timing import Row, peak_megabytes, print_table, print_timings
from training_cases import dense, recurrent

import neurodyn as nd
from neurodyn_exporters.network import INPUT, Edge, Node
from neurodyn_exporters.ops import Conv, Neuron

MAX_GROWTH = 12


def timed(work, job, **options):
    return Row(work, *fastest(job, rounds=2), peak_mb=peak_megabytes(job), **options)


def timed_once(work, job):
    """For work that takes seconds, once the kernels are warm."""
    peaks = []
    seconds = wall_seconds(lambda: peaks.append(peak_megabytes(job)))
    return Row(work, seconds, peak_mb=peaks[0])


def million_neurons():
    """Four 3 x 3 convolutions of 16 channels over 128 x 128 pixels."""
    rng, nodes, source, channels = np.random.default_rng(0), [], INPUT, 2
    for k in range(4):
        weight = rng.normal(0.02, 1 / np.sqrt(9 * channels), (16, channels, 3, 3))
        conv = Conv(weight, (1, 1), ((1, 1), (1, 1)), (1, 1), bias=rng.normal(0, 0.02, 16))
        nodes += [
            Node(f"conv{k}", conv, (Edge(source),)),
            Node(f"lif{k}", Neuron(0.9, 1, "subtract"), (Edge(f"conv{k}"),)),
        ]
        source, channels = f"lif{k}", 16
    return nd.Network((2, 128, 128), tuple(nodes), source), rng.random((20, 4, 2, 128, 128)) < 0.05


def compiling():
    exports, compiles = [], []
    for case, timer in (
        (HEADLINE, timed),
        (large(steps=100, batch=64, density=0.05), timed),
        (dense((192, 128, 10), recurrent, steps=30, batch=256), timed),
        (max_pooled(steps=25, batch=32, density=0.2), timed),
        (dense((784, 2000, 2000, 10), steps=25, batch=256, density=0.1), timed_once),
    ):
        model, x = awake(case)
        exports.append(timer(case.network, partial(nd.export, model, x[0])))
        compiles.append(timer(case.name, partial(nd.compile, nd.export(model, x[0]), calibration=x)))
    network, x = million_neurons()
    compiles.append(
        timed_once(
            "4 x 16C3, 1,048,576 neurons, 20 steps, batch 4", partial(nd.compile, network, calibration=x)
        )
    )
    print_timings("`nd.export`, with its replay:", exports)
    print_timings("`nd.compile`, with calibration and the fit to cores:", compiles)


def stages(case):
    _, x, network, program = prepared(case)
    return {
        "`nd.Emulator`": partial(nd.Emulator(program).run, x),
        "`nd.Reference`": partial(nd.Reference(network).run, x),
        "`nd.Onnx`": partial(nd.Onnx(network, threads=1).run, x),
        "`nd.compile`": partial(nd.compile, network, calibration=x),
    }


def scaling():
    base = wide(steps=30, batch=64)
    smaller = stages(base)
    rows = {name: {"Work": name} for name in smaller}
    for what, case in {
        "Samples": replace(base, batch=640),
        "Steps": replace(base, steps=300),
        "Synapses": dense((608, 405, 405, 32), steps=30, batch=64),
    }.items():
        for name, job in stages(case).items():
            before, after = fastest(smaller[name], job)
            rows[name][what] = f"{after / before:.1f}x" + " (**misses**)" * (after > MAX_GROWTH * before)
    title = (
        f"Growth in time at ten times the samples, steps or synapses of {base.name} (target {MAX_GROWTH}x):"
    )
    print_table(title, rows.values())


def labelled(samples):
    """A network, and samples-first spikes with the classes that it gives them."""
    model, x = awake(wide(steps=30, batch=samples, density=0.05))
    network = nd.export(model, x[0])
    return network, x.swapaxes(0, 1), nd.Reference(network).run(x).output.sum(axis=0).argmax(axis=1)


def reports():
    network, x, y = labelled(10_000)
    rows = []
    for samples in 1000, 10_000:
        task = nd.Classification(x[:samples], y[:samples], calibration=x[:64])
        check = partial(nd.check, network, task, on="float,fixed")
        rows.append(timed(f"`nd.check` in float and fixed point, {samples:,} samples", check))
    rows.append(timed("The report's page", check().to_html))
    print_timings("Reports on 192-128-128-10, 30 steps:", rows)


def commands():
    def command(work, *arguments, limit_seconds):
        def run():  # a failed check exits with 1, and takes as long
            done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
            assert done.returncode in (0, 1), done.stderr
            assert "Traceback" not in done.stderr, done.stderr

        return Row(work, wall_seconds(run, repeat=3), limit_seconds=limit_seconds)

    program, (network, x, y) = Path(sys.executable).with_name("neurodyn"), labelled(100)
    with tempfile.TemporaryDirectory() as folder:
        with warnings.catch_warnings(action="ignore"):  # of how other tools would read it
            network.save(Path(folder, "net.nir"))
        np.savez(Path(folder, "data.npz"), x=x, y=y)
        check = "check", "net.nir", "--data", "data.npz"
        rows = [
            command("`neurodyn --help`", "--help", limit_seconds=0.3),
            command("`neurodyn check`, on float and fixed", *check, "--on", "float,fixed", limit_seconds=3),
            command("`neurodyn check`, on Lava too", *check, limit_seconds=3),
        ]
    print_timings("From the shell, with kernels cached. The check is of 192-128-128-10 on 100 samples:", rows)


if __name__ == "__main__":
    run_parts(compiling, scaling, reports, commands)
