"""The simulators beside snnTorch and Lava: `python tests/benchmarks/simulators.py [PART ...]`.

The parts are batched, single, nmnist and lava. nmnist needs NEURODYN_REFERENCE_DATA. Input and output are
float arrays, snnTorch runs without gradients, and every layer fires on about a tenth of its steps.
"""

import os
import timeit
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from parts import DATA, needs_data, run_parts
from timing import Row, fastest_seconds, peak_megabytes, print_timings
from torch import nn
from training import wake
from training_cases import Case, dense, leaky, pooled_spikes, recurrent, synaptic
from training_peers import plain

import neurodyn as nd

THREADS = torch.get_num_threads()
SNNTORCH = "snnTorch"
STREAMED_SAMPLES = 27
fastest = partial(fastest_seconds, rounds=3, round_seconds=0.1)


def max_pooled_spikes():
    return nn.Sequential(
        *(nn.Conv2d(1, 12, 5), leaky(), nn.MaxPool2d(2)),
        *(nn.Conv2d(12, 32, 5), leaky(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(512, 10), leaky()),
    )


wide = partial(dense, (192, 128, 128, 10))
large = partial(dense, (700, 256, 256, 20))
max_pooled = partial(Case, "12C5-MP2-32C5-MP2-10", max_pooled_spikes, (1, 28, 28))
mean_pooled = partial(Case, "16C3-AP2-32C3-AP2-10", pooled_spikes, (2, 32, 32))

HEADLINE = wide(steps=30, batch=270)
BATCHED = (
    HEADLINE,
    wide(steps=30, batch=270, density=0.05),
    wide(steps=5, batch=256),
    wide(steps=2000, batch=8, density=0.05),
    large(steps=100, batch=64),
    large(steps=100, batch=64, density=0.05),
    dense((192, 128, 10), synaptic, steps=30, batch=256),
    dense((700, 256, 20), recurrent, steps=100, batch=64, density=0.05),
    max_pooled(steps=25, batch=32),
    max_pooled(steps=25, batch=32, density=0.2),
    mean_pooled(steps=20, batch=16, density=0.05),
)
SINGLE = (
    wide(steps=30, batch=1),
    wide(steps=5, batch=1),
    wide(steps=2000, batch=1),
    dense((4, 64, 2), steps=200, batch=1),
    large(steps=100, batch=1, density=0.05),
    dense((192, 128, 10), synaptic, steps=30, batch=1),
    dense((192, 128, 10), recurrent, steps=30, batch=1),
    max_pooled(steps=25, batch=1, density=0.2),
)


def awake(case):
    """The case's model, and its input as an array."""
    torch.manual_seed(0)
    model, x = case.build(), case.input()
    wake(model, x)
    return model, x.numpy()


def prepared(case):
    """A job that runs the case in snnTorch, then its input, network and program."""
    model, x = awake(case)
    network = nd.export(model, x[0])
    peer = partial(torch.no_grad()(plain(model)), torch.from_numpy(x))
    return peer, x, network, nd.compile(network, calibration=x)


def beside_snntorch(cases, jobs_for):
    """`jobs_for(case, x, network, program)` maps the title of each table to a job and its target."""
    tables = {}
    for case in cases:
        peer, *made = prepared(case)
        jobs = jobs_for(case, *made)
        theirs, *ours = fastest(peer, *(job for job, _ in jobs.values()))
        for (title, (job, target)), seconds in zip(jobs.items(), ours, strict=True):
            row = Row(case.name, seconds, {SNNTORCH: theirs}, {SNNTORCH: target}, peak_mb=peak_megabytes(job))
            tables.setdefault(title, []).append(row)
    for title, rows in tables.items():
        print_timings(title, rows)


def batched():
    def jobs_for(case, x, network, program):
        return {
            "`nd.Emulator`:": (
                partial(nd.Emulator(program, threads=THREADS).run, x),
                5 if case.density else 3,
            ),
            "`nd.Reference`:": (partial(nd.Reference(network, threads=THREADS).run, x), 2),
            "`nd.Onnx`:": (partial(nd.Onnx(network, threads=THREADS).run, x), None),
        }

    beside_snntorch(BATCHED, jobs_for)


def single():
    def jobs_for(_case, x, network, program):
        return {
            "`nd.Emulator`, one sample:": (partial(nd.Emulator(program).run, x), 50),
            "`nd.Emulator`, by `step`:": (partial(stepped, nd.Emulator(program), x), 20),
            "`nd.Reference`, by `step`:": (partial(stepped, nd.Reference(network), x), None),
        }

    beside_snntorch(SINGLE, jobs_for)


def stepped(simulator, x):
    simulator.reset()
    return [simulator.step(frame) for frame in x]


@torch.no_grad()
def sinabs_cnn(weights, x):
    """The graph as a lean torch loop: its neurons do not leak, fire above 1 and reset to 0."""
    voltages, outputs = [0.0] * len(weights), []

    def fire(layer, drive):
        voltage = drive.add_(voltages[layer])
        fired = voltage > 1
        voltages[layer] = voltage.masked_fill_(fired, 0)
        return fired.float()

    pool = partial(nn.functional.avg_pool2d, kernel_size=2, divisor_override=1)
    for frame in x:
        spikes = fire(0, torch.conv2d(frame, weights[0], stride=2, padding=1))
        spikes = fire(1, torch.conv2d(spikes, weights[1], padding=1))
        spikes = fire(2, torch.conv2d(pool(spikes), weights[2], padding=1))
        spikes = fire(3, nn.functional.linear(pool(spikes).flatten(1), weights[3]))
        outputs.append(fire(4, nn.functional.linear(spikes, weights[4])))
    return torch.stack(outputs)


@needs_data
def nmnist():
    network = nd.load(DATA / "nir/cnn_sinabs.nir", dt=1)
    x = np.ascontiguousarray(np.load(DATA / "nmnist_test100.npz")["x"].swapaxes(0, 1), np.float32)
    weights = [
        torch.tensor(n.op.weight, dtype=torch.float32) for n in network.nodes if hasattr(n.op, "weight")
    ]
    peer = partial(sinabs_cnn, weights, torch.from_numpy(x))
    jobs = {
        "`nd.Emulator`": (
            partial(nd.Emulator(nd.compile(network, calibration=x[:, ::10]), threads=THREADS).run, x),
            5,
        ),
        "`nd.Reference`": (partial(nd.Reference(network, threads=THREADS).run, x), 2),
    }
    decisions = peer().sum(0).argmax(1).numpy()
    theirs, *ours = fastest(peer, *(job for job, _ in jobs.values()), rounds=2)
    rows = []
    for (name, (job, target)), seconds in zip(jobs.items(), ours, strict=True):
        equal = f"{np.mean(job().output.sum(0).argmax(1) == decisions):.0%}"
        row = Row(name, seconds, {"torch": theirs}, {"torch": target}, peak_mb=peak_megabytes(job))
        rows.append(replace(row, notes={"Equal decisions": equal}))
    print_timings("`cnn_sinabs.nir` on 100 N-MNIST recordings of 300 steps:", rows)


def wall_seconds(job, repeat=1):
    """Lava works in other processes, which CPU time would miss."""
    return min(timeit.repeat(job, number=1, repeat=repeat))


def on_lava(program, x, batch):
    """The seconds to start Lava and run one batch, and then those of each further batch."""
    start = timeit.default_timer()
    with nd.Lava(program) as simulator:
        output = simulator.run(x[:, :batch]).output
        first = timeit.default_timer() - start
        assert np.array_equal(output, nd.Emulator(program).run(x[:, :batch]).output)
        parts = np.split(x, x.shape[1] // batch, axis=1)
        return first, wall_seconds(lambda: [simulator.run(part) for part in parts], repeat=3) / len(parts)


def lava():
    if hasattr(os, "sched_setaffinity"):  # Lava has a process for each layer, and would take every core
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    _, x, _, program = prepared(HEADLINE)
    with nd.Lava(program):  # the first use fetches it
        pass
    (cold, warm), (first, each) = (
        on_lava(program, x, HEADLINE.batch),
        on_lava(program, x[:, :STREAMED_SAMPLES], 1),
    )
    (emulated,) = fastest_seconds(partial(nd.Emulator(program, threads=THREADS).run, x))
    blocks, streamed = "Lava in blocks", "Lava, one by one"
    print_timings(
        f"{HEADLINE.name}. One by one is timed on {STREAMED_SAMPLES} samples and scaled up:",
        [
            Row("`nd.Emulator`, with Lava running", emulated, {blocks: warm}, {blocks: 300}),
            Row("`nd.Lava`, running", warm, {streamed: each * HEADLINE.batch}, {streamed: 8}),
            Row(
                "`nd.Lava`, with start-up",
                cold,
                {streamed: first + each * (HEADLINE.batch - 1)},
                {streamed: 8},
            ),
        ],
    )


if __name__ == "__main__":
    run_parts(batched, single, nmnist, lava)
