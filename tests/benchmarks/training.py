"""Time a training step through `nd.accelerate` beside its peers.

    python tests/benchmarks/training.py [TEXT ...]

TEXT picks the cases whose names hold it, and `tenfold` the table of scaling. A step is forward and backward,
with a cross-entropy on spike counts. Weights are scaled until every layer fires on about a tenth of its
steps, because a silent network would flatter the sparse products.

`torch.compile` takes minutes over these networks the first time, and then finds them in torch's own cache.
"""

import sys
from dataclasses import replace
from functools import partial

import snntorch as snn
import torch
import training_peers as peers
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
from training_cases import CASES, SCALED

import neurodyn as nd

FIRING_RATE = 0.1
CHECKED_STEPS = 100
MOST_GROWTH = 12
PLAIN, COMPILED, SPIKINGJELLY = "snnTorch", "`torch.compile`", "SpikingJelly"

shortest = partial(fastest_seconds, rounds=3, round_seconds=0.1)


@torch.no_grad()
def wake(model, x):
    """Scale the synapses before each layer of neurons until it fires at about FIRING_RATE."""
    for index, layer in enumerate(model):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            weight = layer.weight
            layer.bias.zero_()
        elif isinstance(layer, snn.SpikingNeuron):
            for _ in range(12):
                rate = peers.plain(model[: index + 1])(x[:30, :4]).mean().item()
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
    print(case.name, file=sys.stderr)
    model, x = prepared(case)
    fast, compiled = nd.accelerate(model), peers.compiled(model, x, case.unrolled_steps)
    require_same(model, x[:CHECKED_STEPS], {"neurodyn": fast, COMPILED: compiled})
    check_spikingjelly(case, model, x[:CHECKED_STEPS])
    assert fast.fused, fast.reason
    runs = {PLAIN: peers.plain(model), COMPILED: compiled, SPIKINGJELLY: peers.spikingjelly(model)}
    own_job, *jobs = (partial(train, model, run, x) for run in (fast, *runs.values()))
    own, floor, *theirs = shortest(own_job, peers.products_alone(model, x), *jobs)
    peaks = [peak_megabytes(job) for job in (own_job, jobs[0])]
    notes = {"Steps per graph": str(case.unrolled_steps), "Products alone (ms)": milliseconds(floor)}
    if None not in peaks:
        notes["Peak MB; snnTorch's"] = "; ".join(f"{peak:,.0f}" for peak in peaks)
    targets = {PLAIN: case.times_plain, FASTEST_PEER: case.times_fastest}
    return Row(case.name, own, dict(zip(runs, theirs, strict=True)), targets, notes=notes)


def growth(case, wider):
    model, x = prepared(case)
    larger = {
        "Samples": (model, replace(case, batch=10 * case.batch).input()),
        "Steps": (model, replace(case, steps=10 * case.steps).input()),
    } | ({"Synapses": prepared(wider)} if wider else {})
    jobs = [partial(train, net, nd.accelerate(net), own) for net, own in [(model, x), *larger.values()]]
    base, *grown = shortest(*jobs)
    cells = {"Work": case.name, "neurodyn (ms)": milliseconds(base)}
    for name, seconds in zip(larger, grown, strict=True):
        cells[name] = f"{seconds / base:.1f}x" + f" (**over** {MOST_GROWTH}x)" * (
            seconds > MOST_GROWTH * base
        )
    return cells


def main(texts):
    if chosen := [case for case in CASES if all(text in case.name for text in texts)]:
        title = (
            "A forward and a backward pass. `torch.compile` gets the whole loop as one graph, or, where that "
            "would take too long to compile, a few steps. The products alone are torch's dense ones:"
        )
        print_timings(title, map(measure, chosen))
    if texts in ([], ["tenfold"]):
        print_table("How that time grows with ten times as many:", (growth(*pair) for pair in SCALED))
    elif not chosen:
        sys.exit("\n".join(["no case matches; they are:", *(case.name for case in CASES)]))


if __name__ == "__main__":
    main(sys.argv[1:])
