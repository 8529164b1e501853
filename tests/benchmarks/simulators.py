"""The simulators beside snnTorch and Lava: `python tests/benchmarks/simulators.py [PART ...]`.

The parts are batched, single, nmnist and lava. single is for one thread, and nmnist needs
NEURODYN_REFERENCE_DATA. Input and output are float arrays, snnTorch runs without gradients, and every layer
fires on about a tenth of its steps.
"""

import os
import timeit
from functools import partial

import numpy as np
import torch
from parts import DATA, needs_data, run_parts
from timing import (
    FASTEST_PEER,
    Row,
    fastest_seconds,
    milliseconds,
    peak_megabytes,
    print_table,
    print_timings,
)
from torch import nn
from training import wake
from training_cases import Case, dense, leaky, pooled_spikes, recurrent, synaptic
from training_peers import plain

import neurodyn as nd

THREADS = torch.get_num_threads()
STREAMED_SAMPLES = 10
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


def beside(work, peer_name, peer, jobs, rounds=3):
    """A table's row. `jobs` maps each heading to a job and its target. Memory is the first job's."""
    theirs, *ours = fastest(peer, *(job for job, _ in jobs.values()), rounds=rounds)
    cells = {"Work": work, f"{peer_name} (ms)": milliseconds(theirs)}
    for (heading, (_, target)), seconds in zip(jobs.items(), ours, strict=True):
        ratio = Row(work, seconds, {peer_name: theirs}, {FASTEST_PEER: target}).cells()[FASTEST_PEER]
        cells[f"{heading} (ms)"] = f"{milliseconds(seconds)}, {ratio}"
    peak_mb = peak_megabytes(next(iter(jobs.values()))[0])
    return cells if peak_mb is None else cells | {"Emulator's peak (MB)": f"{peak_mb:.1f}"}


def batched():
    def row(case):
        peer, x, network, program = prepared(case)
        jobs = {
            "`Emulator`": (partial(nd.Emulator(program, threads=THREADS).run, x), 5 if case.density else 3),
            "`Reference`": (partial(nd.Reference(network, threads=THREADS).run, x), 2),
            "`Onnx`": (partial(nd.Onnx(network, threads=THREADS).run, x), None),
        }
        return beside(case.name, "snnTorch", peer, jobs)

    print_table("A batch at once:", map(row, BATCHED))


def single():
    def row(case):
        peer, x, network, program = prepared(case)
        jobs = {
            "`Emulator.run`": (partial(nd.Emulator(program).run, x), 50),
            "`Emulator.step`": (partial(stepped, nd.Emulator(program), x), 20),
            "`Reference.step`": (partial(stepped, nd.Reference(network), x), None),
        }
        return beside(case.name, "snnTorch", peer, jobs)

    print_table("One sample, at once and step by step:", map(row, SINGLE))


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
    emulator = nd.Emulator(nd.compile(network, calibration=x[:, ::10]), threads=THREADS)
    jobs = {
        "`Emulator`": (partial(emulator.run, x), 5),
        "`Reference`": (partial(nd.Reference(network, threads=THREADS).run, x), 2),
    }
    equal = np.mean(emulator.run(x).output.sum(0).argmax(1) == peer().sum(0).argmax(1).numpy())
    row = beside("100 N-MNIST recordings of 300 steps", "torch", peer, jobs, rounds=2)
    print_table(f"`cnn_sinabs.nir`, where {equal:.0%} of the emulator's decisions are torch's:", [row])


def wall_seconds(job, repeat=1):
    """Lava works in other processes, which CPU time would miss."""
    return min(timeit.repeat(job, number=1, repeat=repeat))


def on_lava(program, x, closed_loop=False):
    """The seconds to start Lava and run `x`, and then those to run it again."""
    job = stepped if closed_loop else lambda simulator, x: simulator.run(x).output
    start = timeit.default_timer()
    with nd.Lava(program) as simulator:
        output = job(simulator, x)
        cold = timeit.default_timer() - start
        assert np.array_equal(output, job(nd.Emulator(program), x))
        return cold, wall_seconds(partial(job, simulator, x), repeat=2)


def lava():
    if hasattr(os, "sched_setaffinity"):  # Lava has a process for each layer, and would take every core
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    _, x, _, program = prepared(HEADLINE)
    with nd.Lava(program):  # the first use fetches it
        pass
    cold, warm = on_lava(program, x)
    # Samples follow each other with no reset or gap, which no correct streaming could beat.
    first, again = on_lava(
        program, np.concatenate(np.split(x[:, :STREAMED_SAMPLES], STREAMED_SAMPLES, axis=1))
    )
    streaming = again * HEADLINE.batch / STREAMED_SAMPLES
    (emulated,) = fastest_seconds(partial(nd.Emulator(program, threads=THREADS).run, x))
    blocks, streamed = "Lava in blocks", "Lava, one by one"
    print_timings(
        f"{HEADLINE.name}. One by one is timed on {STREAMED_SAMPLES} samples and scaled up:",
        [
            Row("`Emulator`, with Lava running", emulated, {blocks: warm}, {blocks: 300}),
            Row("`Lava`, running", warm, {streamed: streaming}, {streamed: 8}),
            Row("`Lava`, with start-up", cold, {streamed: first - again + streaming}, {streamed: 8}),
            Row("One `Lava.step`, batch 1", on_lava(program, x[:, :1], closed_loop=True)[1] / len(x)),
        ],
    )


if __name__ == "__main__":
    run_parts(batched, *[single] * (THREADS == 1), nmnist, lava)
