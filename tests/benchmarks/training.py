"""Time a training step through `nd.accelerate` beside its peers.

    python tests/benchmarks/training.py [TEXT ...]

TEXT picks the cases whose names hold it. A step is forward and backward, with a cross-entropy on spike
counts. Weights are scaled until every layer fires on about a tenth of its steps, because a silent network
would flatter the sparse products.
"""

import os
import sys
from functools import partial
from pathlib import Path

# torch's own default is a temporary folder, and the graphs take minutes to compile.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path.home() / ".cache/neurodyn-benchmarks"))

import snntorch as snn
import torch
import training_peers as peers
from timing import FASTEST_PEER, Row, fastest_seconds, milliseconds, peak_megabytes, print_timings
from torch import nn
from training_cases import CASES

import neurodyn as nd

FIRING_RATE = 0.1
PLAIN, COMPILED, SPIKINGJELLY = "snnTorch", "`torch.compile`", "SpikingJelly"


@torch.no_grad()
def wake(model, x):
    """Scale the synapses before each layer of neurons until it fires at about FIRING_RATE."""
    for index, layer in enumerate(model):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            weight = layer.weight
            layer.bias.zero_()
        elif isinstance(layer, snn.SpikingNeuron):
            for _ in range(12):
                rate = peers.plain(model[: index + 1])(x[:100, :4]).mean().item()
                weight *= min(2, (FIRING_RATE / max(rate, 1e-3)) ** 0.5)


def train(model, run, x):
    model.zero_grad()
    spikes = run(x)
    nn.functional.cross_entropy(spikes.sum(0), torch.arange(x.shape[1]) % 10).backward()
    return spikes


def require_same(model, x, runs):
    """Rounding tips a few membranes over their thresholds, so close is all that can be asked."""

    def results(run):
        spikes = train(model, run, x).detach()
        return spikes, torch.cat([p.grad.flatten() for p in model.parameters()])

    wanted = results(peers.plain(model))
    for name, run in runs.items():
        for found, expected in zip(results(run), wanted, strict=True):
            error = (found - expected).square().sum() / expected.square().sum()
            assert error < 0.01, f"{name} differs from the plain loop by {error:.1%} of its squared norm"


def check_spikingjelly(case, model, x):
    twin = case.build(**peers.SNNTORCH_ZERO_RESET)
    for own, shared in zip(twin.parameters(), model.parameters(), strict=True):
        own.data = shared.data
    require_same(twin, x, {SPIKINGJELLY: peers.spikingjelly(twin, zero_reset=True)})


def prepared(case):
    torch.manual_seed(0)
    model, x = case.build(), case.input()
    wake(model, x)
    return model, x


def measure(case):
    model, x = prepared(case)
    fast, compiled = nd.accelerate(model), peers.compiled(model, x, case.unrolled_steps)
    require_same(model, x, {"neurodyn": fast, COMPILED: compiled})
    check_spikingjelly(case, model, x)
    assert fast.fused, fast.reason
    runs = {PLAIN: peers.plain(model), COMPILED: compiled, SPIKINGJELLY: peers.spikingjelly(model)}
    own_job, *jobs = (partial(train, model, run, x) for run in (fast, *runs.values()))
    own, floor, *theirs = fastest_seconds(own_job, peers.products_alone(model, x), *jobs, round_seconds=0.1)
    return Row(
        case.name,
        own,
        dict(zip(runs, theirs, strict=True)),
        {PLAIN: case.times_plain, FASTEST_PEER: case.times_fastest},
        peak_mb=peak_megabytes(own_job),
        notes={"Products alone (ms)": milliseconds(floor), "Steps per graph": str(case.unrolled_steps)},
    )


if __name__ == "__main__":
    chosen = [case for case in CASES if all(text in case.name for text in sys.argv[1:])]
    print_timings("A forward and a backward pass:", map(measure, chosen))
