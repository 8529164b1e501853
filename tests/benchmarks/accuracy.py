"""What fixed point costs: `python tests/benchmarks/accuracy.py [PART ...]`.

The parts are digits, cartpole, mnist and braille. The last two need NEURODYN_REFERENCE_DATA.
"""

import numpy as np
from parts import DATA, needs_data, run_parts
from timing import print_table

import neurodyn as nd

SEEDS = range(5)
FOUR_BITS = nd.get_target("loihi2").with_bits(weight=4)


def trained(title, source, on):
    """Over the seeds: each target's score, then with 4-bit weights before and after fine-tuning."""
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
    by_score = {name: [row[name] for row in rows] for name in rows[0]}
    print_table(
        f"{title}, held out:",
        (
            {"Score": name, "Mean": f"{np.mean(values):.4f}", "By seed": " ".join(f"{v:.4f}" for v in values)}
            for name, values in by_score.items()
        ),
    )


def digits():
    trained("Digits", "digits", "float,fixed")


def cartpole():
    trained("CartPole", "cartpole", "float,fixed,lava")


@needs_data
def mnist():
    trained("MNIST, 5,000 images", DATA / "mnist_5k.csv.gz", "float,fixed")


@needs_data
def braille():
    network = nd.load(DATA / "nir/braille_noDelay_bias_zero.nir")
    calibration, x = (
        np.random.default_rng(seed).random((256, n, 12)) < 0.1 for seed, n in enumerate((64, 2000))
    )
    expected, rows = nd.Reference(network).run(x).output.sum(axis=0), []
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
        rows.append(
            {"Compiled": name, "Spike-count error": f"{error:.2%}", "Equal decisions": f"{equal:.1%}"}
        )
    print_table("The Braille graph on 2,000 samples of random spikes:", rows)


if __name__ == "__main__":
    run_parts(digits, cartpole, mnist, braille)
