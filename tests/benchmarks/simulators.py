"""The simulators beside snnTorch and Lava: `python tests/benchmarks/simulators.py`."""

import time
from itertools import pairwise

import numpy as np
import snntorch as snn
import torch
from timing import fastest_seconds
from torch import nn

import neurodyn as nd


def model_of(*widths):
    torch.manual_seed(0)
    layers = []
    for fan_in, fan_out in pairwise(widths):
        linear = nn.Linear(fan_in, fan_out)
        linear.weight.data *= 2.5
        layers += [linear, snn.Leaky(beta=0.9, init_hidden=True)]
    return nn.Sequential(*layers)


def plain_loop(model, x):
    x = torch.from_numpy(x)

    @torch.no_grad()
    def run():
        for neuron in model[1::2]:
            neuron.reset_mem()
        return torch.stack([model(frame) for frame in x])

    return run


def show(work, ours, peer, theirs):
    print(f"{work:58}{ours * 1e3:9.3f} ms  {peer:9}{theirs * 1e3:9.2f} ms {theirs / ours:7.1f}x", flush=True)


def beside_snntorch(name, model, x):
    network = nd.export(model, x[0])
    reference, emulator = nd.Reference(network), nd.Emulator(nd.compile(network, calibration=x))
    theirs, in_float, in_fixed = fastest_seconds(
        plain_loop(model, x), lambda: reference.run(x), lambda: emulator.run(x)
    )
    show(f"float, {name}", in_float, "snnTorch", theirs)
    show(f"emulator, {name}", in_fixed, "snnTorch", theirs)
    return emulator


def beside_lava(emulator, x):
    """Lava is timed once it is running, so its start-up and compilation are left out."""
    with nd.Lava(emulator.program) as lava:
        assert np.array_equal(lava.run(x).output, emulator.run(x).output)
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            lava.run(x)
            seconds.append(time.perf_counter() - start)
    show(
        "emulator, 192-128-128-10, 270 x 30, analog",
        fastest_seconds(lambda: emulator.run(x))[0],
        "Lava",
        min(seconds),
    )


def main():
    rng, model = np.random.default_rng(0), model_of(192, 128, 128, 10)
    analog = rng.normal(0, 0.4, (30, 270, 192)).astype(np.float32)
    emulator = beside_snntorch("192-128-128-10, 270 x 30, analog", model, analog)
    beside_snntorch("192-128-128-10, 270 x 30, 5% spikes", model, np.float32(rng.random(analog.shape) < 0.05))
    beside_snntorch(
        "700-256-256-20, 64 x 100, 5% spikes",
        model_of(700, 256, 256, 20),
        np.float32(rng.random((100, 64, 700)) < 0.05),
    )
    one = analog[:, :1].copy()
    beside_snntorch("192-128-128-10, 1 x 30, analog", model, one)
    theirs, ours = fastest_seconds(plain_loop(model, one), lambda: [emulator.step(frame) for frame in one])
    show("emulator, 192-128-128-10, 30 closed-loop steps", ours, "snnTorch", theirs)
    beside_lava(emulator, analog)


if __name__ == "__main__":
    main()
