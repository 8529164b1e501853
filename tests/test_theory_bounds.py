"""The bounds against published vectors, quadrature, exact arithmetic and SciPy."""

import math
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import neurodyn as nd
from neurodyn.theory import (
    GeneralisationBound,
    GrowthRates,
    HeldOutBound,
    Magnitude,
    OutputBound,
    RademacherBound,
)

# T, N_w, n, N_f; then the printed, Dudley and capped bounds.
VECTORS = [
    ((500, 2, 400, 1), (10.2062738, 4, 1)),
    ((2000, 4, 160, 1), (818.650988, 4, 1)),
    ((500, 4, 10**6, 1), (-0.738542177, 3.45790508, 1)),
    ((10, 4, 10**7, 2), (-0.0692745782, 0.445737404, 0.445737404)),
]


@pytest.mark.parametrize(("sizes", "expected"), VECTORS)
def test_the_rademacher_vectors(sizes, expected):
    bound = RademacherBound(*sizes)
    assert [float(v) for v in (bound.printed, bound.dudley, bound.corrected)] == pytest.approx(expected, 1e-8)


@pytest.mark.parametrize("sizes", [*(sizes for sizes, _ in VECTORS), (30, 128, 10**10, 7.5)])
def test_the_closed_form_is_lemma_3_8_integrated_and_minimised(sizes):
    steps, width, samples, top = sizes

    def log_covering(radius):
        return width * math.log(2) * 16 * steps * top * math.sqrt(width) / radius

    def lemma(cutoff):
        area = integrate.quad(lambda radius: math.sqrt(log_covering(radius)), cutoff, top)[0]
        return 4 * cutoff + 12 / math.sqrt(samples) * area

    best = optimize.minimize_scalar(lemma, bounds=(0, top), method="bounded", options={"xatol": 1e-10}).fun
    bound = RademacherBound(*sizes)
    assert float(bound.dudley) == pytest.approx(min(best, lemma(top)), 1e-7)
    assert float(bound.log_covering(0.3)) == pytest.approx(log_covering(0.3))


def test_the_printed_covering_numbers_are_lemma_3_6():
    bound, exponent = RademacherBound(2, 3, 100, 1.5), 2 * 1.5 * math.sqrt(3) / 0.7
    monotone, varying = (
        (2 ** (4 * exponent) / (6 * math.pi)) ** 3,
        (2 ** (16 * exponent) / (6 * math.pi) ** 2) ** 3,
    )
    assert float(bound.log_covering(0.7, printed=True, monotone=True)) == pytest.approx(math.log(monotone))
    assert float(bound.log_covering(0.7, printed=True)) == pytest.approx(math.log(varying))
    assert bound.log_covering(100, printed=True) < 0 < bound.log_covering(100)


def test_the_printed_theorem_goes_negative_and_the_corrected_one_falls_as_a_square_root():
    edge = 0.58836 * 500 * 4**1.5
    assert (
        RademacherBound(500, 4, math.floor(edge)).printed
        > 0
        > RademacherBound(500, 4, math.ceil(edge)).printed
    )
    values = [float(RademacherBound(500, 4, 10**power).corrected) for power in range(20)]
    assert values == sorted(values, reverse=True)
    assert 0 < values[-1] == pytest.approx(values[-3] / 10, 1e-5)


@pytest.mark.parametrize(("steps", "width"), [(1, 1), (500, 4), (30, 128)])
def test_vacuity_ends_at_the_stated_sample_size(steps, width):
    needed = RademacherBound(steps, width, 1).samples_needed
    before, at = (RademacherBound(steps, width, samples, 3) for samples in (needed - 1, needed))
    assert (before.vacuous, at.vacuous) == (True, False)
    assert at.dudley < 3 < before.dudley
    assert needed == pytest.approx(5561 * steps * width**1.5, 1e-4)


def test_lemma_3_6_fails_for_one_neuron_with_many_inputs():
    """On one-hot inputs the weights pick any spikes, so the mean of sigma f(x) reaches 1/2 at every n."""
    import snntorch as snn
    import torch

    signs = torch.tensor(nd.theory.random_signs(1, 100_000)[0], dtype=torch.float32)
    spikes, _ = snn.Leaky(0.9)(2 * signs)  # sample i's current is weight i
    assert (signs * spikes).mean() == pytest.approx(0.5, abs=0.01)
    assert RademacherBound(1, 1, len(signs)).corrected < 0.25
    assert RademacherBound(1, 1, 23_929).corrected < 0.5 < RademacherBound(1, 1, 23_928).corrected


@pytest.mark.parametrize(
    ("steps", "depth", "tau_m", "initial", "printed", "claimed"),
    [
        (1, 2, 1, 0.5, 2.224428615, -2),
        (500, 2, 1, 0, 1012.429216, -987.570784),
        (3000, 16, 20, 0, 2480.170165, -47871.898119),
    ],
)
def test_the_output_bound_vectors(steps, depth, tau_m, initial, printed, claimed):
    bound = OutputBound(steps, depth, tau_m=tau_m, initial=initial)
    assert (bound.printed.log, bound.claimed().log) == pytest.approx((printed, claimed), 1e-9)
    assert bound.claimed("SRM").log == pytest.approx(claimed * (depth - 1) / depth)
    assert float(OutputBound(1, 2, initial=0.5).corrected) == pytest.approx(12.442725)


@pytest.mark.parametrize("gain", ["0.001", "0.7", "0.999999999999", "1", "1.000000000001", "40", "1e25"])
def test_the_output_bound_is_lemma_a_11s_recurrence(gain):
    growth = (Decimal(6) / 3).exp() / Decimal("0.5")
    weight_norm = Decimal(gain) * 3 / (6 * 2 * growth)
    offset, value = (Decimal("0.2") + 6 * Decimal("0.4") / 3) * growth, Decimal("1.5")
    for _ in range(16):
        value = Decimal(gain) * value + offset
    bound = OutputBound(6, 16, float(weight_norm), 3, 2, 0.5, input_norm=1.5, initial=0.2, rest=-0.4)
    assert bound.corrected.log == pytest.approx(float(value.ln()), 1e-12)


def test_the_output_bound_holds_where_the_claimed_rate_does_not():
    solution = integrate.solve_ivp(lambda _, u: (1 - u[0], u[0] - u[1]), (0, 10), [0, 0])
    bound = OutputBound(10, 2)
    assert bound.claimed() * 1000 < solution.y[1].max() < bound.corrected


def test_the_generalisation_bound_by_hand():
    bound = GeneralisationBound(RademacherBound(10, 4, 10**7, 2), 0.1, 4, 0.5, confidence=0.99)
    rest = 0.1 + 3 * 4 * math.sqrt(math.log(200) / 2e7)
    assert float(bound.corrected) == pytest.approx(0.445737404 + rest)
    assert float(bound.printed) == pytest.approx(-0.0692745782 + rest)
    assert float(bound.gap) == pytest.approx(0.445737404 + rest - 0.1)
    assert not bound.vacuous


def test_the_generalisation_bound_says_when_it_stops_being_vacuous():
    def at(samples, output_bound=2.0, training_loss=0.3):
        return GeneralisationBound(RademacherBound(10, 4, samples, output_bound), training_loss)

    needed = math.ceil(float(at(5).samples_needed))
    assert (at(needed - 1).vacuous, at(needed).vacuous) == (True, False)
    assert at(5, training_loss=1).samples_needed is None
    # Far out, 2 * 24 N_f sqrt(16 ln2 T N_w^1.5 / n) = 0.7.
    huge = 2 * (2480 + math.log(48 / 0.7)) + math.log(16 * math.log(2) * 80)
    assert at(5, Magnitude(2480)).samples_needed.log == pytest.approx(huge, 1e-12)


def test_the_rows_of_table_1():
    rows = GrowthRates(5, 2, 100, 3, weight_norm=1.5, tau_m=10, firing_probability=0.2).rows
    assert [float(row.value) for row in rows] == pytest.approx(
        [
            100 * math.log(100),
            6 * math.log(6),
            (32 * 2**2.5 + 48 * 3 * 2 * 1.5**2) * 100 * math.exp(12),
            1.5**3 * 0.2**2,
            1.5**3 * 2**1.5 * 5**4 * math.exp(-15) / 100,
            7.5**3 * math.exp(1.5) * math.sqrt(5 * 2**1.5 / 100),
        ]
    )
    assert GrowthRates(3000, 1000, 100, 16).rows[2].value.log == pytest.approx(3e6, 1e-4)


def test_magnitudes_do_the_arithmetic_of_fractions():
    rng = np.random.default_rng(0)
    numbers = [0, *(int(rng.integers(-99, 99)) * 10 ** int(rng.choice([0, 2, 400, 401])) for _ in range(20))]
    for a in numbers:
        for b in numbers:
            x, y = Magnitude.of(a), Magnitude.of(b)
            assert (x < y, x <= y, x > y, x >= y) == (a < b, a <= b, a > b, a >= b)
            for ours, exact in ((x + y, a + b), (x - y, a - b), (x * y, a * b)):
                assert abs(Fraction(Decimal(f"{ours:.12g}")) - exact) <= Fraction(abs(exact), 10**9)
    assert float(Magnitude(1000, -1)) == -math.inf
    assert str(Magnitude(1e30 * math.log(10))) == "10^(1e+30)"


@pytest.mark.parametrize(("errors", "samples"), [(0, 1), (0, 400), (3, 359), (99, 100), (7, 7), (500, 10**6)])
def test_the_held_out_bound_is_scipys_exact_interval(errors, samples):
    interval = stats.binomtest(errors, samples, alternative="less").proportion_ci(0.99, "exact")
    assert HeldOutBound(errors, samples, 0.99).upper == pytest.approx(interval.high, 1e-7)


def test_the_held_out_bound_covers_every_error_rate_and_no_more():
    uppers = np.array([HeldOutBound(errors, 40).upper for errors in range(41)])
    rates = np.concatenate([np.linspace(0, 1, 101), uppers[:-1] + 1e-9])
    missed = [stats.binom.pmf(np.arange(41), 40, rate)[uppers < rate].sum() for rate in rates]
    assert 0.04999 < max(missed) <= 0.05


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: HeldOutBound(5, 4), "at most 4"),
        (lambda: HeldOutBound(0, 0), "samples must be"),
        (lambda: HeldOutBound(0.5, 4), "whole number"),
        (lambda: HeldOutBound(0, 4, 95), "between 0 and 1"),
        (lambda: RademacherBound(0, 4, 10), "steps must be"),
        (lambda: RademacherBound(10**400, 4, 10), "at most 1e"),
        (lambda: RademacherBound(5, 4, 10, math.nan), "output_bound must be"),
        (lambda: RademacherBound(5, 4, 10, Magnitude(1, -1)), "output_bound must be"),
        (lambda: RademacherBound(5, 4, 10).log_covering(0), "radius"),
        (lambda: GeneralisationBound(RademacherBound(5, 4, 10), 2), "training_loss must be"),
        (lambda: OutputBound(5, 0), "depth must be"),
        (lambda: OutputBound(5, 2).claimed("LIF"), "no form"),
        (lambda: GrowthRates(5, 2, 10, 2, firing_probability=2), "firing_probability must be"),
    ],
)
def test_bad_numbers_are_refused(make, message):
    with pytest.raises(nd.InputError, match=message):
        make()


def test_the_bounds_load_neither_torch_nor_numba():
    code = "import sys, neurodyn; neurodyn.theory.SRM(5); assert not {'torch', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
