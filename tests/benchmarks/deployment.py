"""What fixed point costs, and compiling at scale: `python tests/benchmarks/deployment.py [PART ...]`.

The parts are digits, cartpole, mnist, braille and million. mnist and braille need NEURODYN_REFERENCE_DATA.
"""

import os
import resource
import sys
import time
from pathlib import Path

import numpy as np

import neurodyn as nd
from neurodyn_exporters.network import INPUT, Edge, Node
from neurodyn_exporters.ops import Conv, Neuron

SEEDS = range(5)
FOUR_BITS = nd.get_target("loihi2").with_bits(weight=4)
DATA = Path(os.environ.get("NEURODYN_REFERENCE_DATA", "no reference data"))


def trained(source, on):
    """A row per seed: each target's score, then with 4-bit weights before and after fine-tuning."""
    rows = []
    for seed in SEEDS:
        run = nd.train(source, seed=seed)
        report = nd.check(run, on=on)
        assert report.passed, report
        row = {name: report.scores[name] for name in report.scores}
        row["equal decisions"] = report.details[0].comparison.equal_decisions
        row["loihi1"] = nd.check(run, on="fixed", target="loihi1").scores["fixed"]
        row["4 bits"] = nd.check(run, on="fixed", target=FOUR_BITS).scores["fixed"]
        nd.finetune(run, target=FOUR_BITS)
        row["fine-tuned"] = nd.check(run, on="fixed", target=FOUR_BITS).scores["fixed"]
        rows.append(row)
    for name in rows[0]:
        values = [row[name] for row in rows]
        print(
            f"  {name:16} mean {np.mean(values):.4f}  by seed",
            *(f"{value:.4f}" for value in values),
            flush=True,
        )


def braille():
    network = nd.load(DATA / "nir/braille_noDelay_bias_zero.nir")
    calibration, x = (
        np.random.default_rng(seed).random((256, n, 12)) < 0.1 for seed, n in enumerate((64, 2000))
    )
    expected = nd.Reference(network).run(x).output.sum(axis=0)
    for name, program in {
        "calibrated": nd.compile(network, calibration=calibration),
        "one group": nd.compile(network, nd.get_target("loihi2").with_bits(weight=8), calibration),
        "uncalibrated": nd.compile(network),
    }.items():
        found = nd.Emulator(program).run(x).output.sum(axis=0)
        error, equal = (
            np.abs(found - expected).sum() / expected.sum(),
            (found.argmax(1) == expected.argmax(1)).mean(),
        )
        print(f"  {name:16} spike-count error {error:.2%}, equal decisions {equal:.1%}")


def million():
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
    network = nd.Network((2, 128, 128), tuple(nodes), source)
    for name, calibration in {
        "calibrated": rng.random((20, 4, 2, 128, 128)) < 0.05,
        "uncalibrated": None,
    }.items():
        start = time.perf_counter()
        program = nd.compile(network, calibration=calibration)
        neurons, cores = sum(p.size for p in program.populations), program.fit.cores
        seconds, peak_gb = (
            time.perf_counter() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        )
        print(
            f"  {name:16} {neurons:,} neurons on {cores:,} cores: {seconds:.1f} s, {peak_gb:.2f} "
            "GB at the peak"
        )


PARTS = {
    "million": million,
    "digits": lambda: trained("digits", "float,fixed"),
    "cartpole": lambda: trained("cartpole", "float,fixed,lava"),
    "mnist": lambda: trained(DATA / "mnist_5k.csv.gz", "float,fixed"),
    "braille": braille,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(part, flush=True)
        if part in ("mnist", "braille") and not DATA.is_dir():
            print("  skipped: NEURODYN_REFERENCE_DATA is not set")
        else:
            PARTS[part]()
