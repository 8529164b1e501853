import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from neurodyn.dynamics import (
    active_information_storage,
    firing_rate_cv,
    histogram_entropy,
    lyapunov_spectrum,
    receptive_field_statistics,
    spectrum,
)
from neurodyn.encoders import Duffing, Jitter, Lorenz, Static, Thomas, VectorField
from neurodyn.studies.dynamics.published import TABLE_4
from neurodyn_exporters.errors import InputError


@pytest.mark.parametrize("delta", TABLE_4)
def test_lyapunov_columns_match_table_4_to_the_printed_digits(delta):
    exponents = lyapunov_spectrum(Duffing(delta), start=[0.1] * 3)
    assert round(exponents[0], 2) == TABLE_4[delta].lambda_max
    assert exponents.sum() == pytest.approx(TABLE_4[delta].lambda_sum, abs=1e-6)


@pytest.mark.parametrize("delta", [delta for delta in TABLE_4 if delta >= -0.3])
def test_information_storage_matches_table_4(delta):
    signal = Duffing(delta).trajectory([0.1] * 3, np.linspace(2, 12, 1001))
    assert active_information_storage(signal) == pytest.approx(TABLE_4[delta].storage, abs=0.03)


def test_lyapunov_spectrum_matches_the_variational_equations():
    def field(_, state):
        x, y, z = state[:3]
        jacobian = np.array([[-10, 10, 0], [28 - z, -1, -x], [y, x, -8 / 3]])
        slope = 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z
        return np.concatenate([slope, (jacobian @ state[3:].reshape(3, 3)).ravel()])

    start = [-5.0, 2.0, 20.0]
    end = solve_ivp(field, (0, 1), [*start, *np.eye(3).ravel()], "DOP853", rtol=1e-13, atol=1e-13).y[3:, -1]
    exact = np.sort(np.log(np.abs(np.linalg.qr(end.reshape(3, 3))[1].diagonal())))[::-1]
    np.testing.assert_allclose(lyapunov_spectrum(Lorenz(), duration=1, start=start), exact, atol=1e-3)


def test_the_lorenz_attractor_has_its_known_exponents():
    exponents = lyapunov_spectrum(Lorenz(), duration=300, burn_in=30)
    np.testing.assert_allclose(exponents, [0.906, 0, -14.572], atol=0.06)


def test_the_exponents_of_stiff_and_own_fields():
    stiff = VectorField(lambda x, y: (-900 * x, 0.5 * y), (1, 1))
    np.testing.assert_allclose(lyapunov_spectrum(stiff, duration=0.2), [0.5, -900], rtol=1e-6)
    assert lyapunov_spectrum(Duffing(2000), duration=0.5).sum() == pytest.approx(-4000)
    assert lyapunov_spectrum(Thomas(0.1)).sum() == pytest.approx(-0.3)


def test_burn_in_leaves_out_the_transient():
    logistic = VectorField(lambda x: (x * (1 - x),), (1,))
    assert lyapunov_spectrum(logistic, duration=1)[0] > 0
    assert lyapunov_spectrum(logistic, duration=1, burn_in=20)[0] == pytest.approx(-1)


def test_storage_of_signals_with_a_known_memory():
    cycle = np.tile([0.0, 0.0, 1.0, 1.0], 500)
    assert active_information_storage(cycle) == pytest.approx(1, abs=1e-3)
    assert active_information_storage(cycle, history=1) == pytest.approx(0, abs=1e-3)
    shuffled = np.random.default_rng(0).permutation(cycle)
    assert active_information_storage(shuffled) < 0.01
    assert histogram_entropy(shuffled) == histogram_entropy(cycle) == 1
    assert active_information_storage(torch.tensor(np.c_[cycle, 0 * cycle])) == pytest.approx(0.5, abs=1e-3)


def test_an_outlier_does_not_empty_the_histogram():
    signal = np.append(np.tile([0.0, 1.0], 50_000), 100.0)
    assert histogram_entropy(signal) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("delta", "duration", "steps", "entropy", "centroid"),
    [
        (-1.5, 4, 30, 0.364, 0.232),
        (-1.5, 8, 30, 0.948, 0.865),
        (2, 8, 30, 0.331, 0.079),
        (10, 16, 100, 0.162, 0.054),
    ],
)
def test_spectra_match_the_test_vectors(delta, duration, steps, entropy, centroid):
    found = spectrum(Duffing(delta, steps, duration), sample_rate=steps / duration)
    assert (found.entropy, found.centroid) == pytest.approx((entropy, centroid), abs=1e-3)


def test_a_flows_spectrum_is_in_cycles_per_unit_of_time():
    tone = VectorField(lambda x, y: (2 * np.pi * y, -2 * np.pi * x), (1, 0), steps=32, duration=7.75)
    found = spectrum(tone)
    assert found.centroid == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(found.power[7:10], [1 / 6, 2 / 3, 1 / 6], atol=1e-4)  # a Hann window's leakage


def test_an_averaging_flow_is_measured_on_its_code():
    encoder = Duffing(1.0, average=True)
    code = spectrum(encoder([[0.5]])[:, 0, 0])
    np.testing.assert_allclose(spectrum(encoder, value=0.5).power, code.power, atol=1e-5)


def test_any_encoder_and_any_channels_can_be_measured():
    white = spectrum(Jitter(20_000))
    assert (white.entropy, white.centroid) == pytest.approx((1, 0.25), abs=0.01)
    assert np.isnan(spectrum(Static(30)).centroid)
    assert active_information_storage(Static(30)) == 0
    tones = np.sin(2 * np.pi * np.multiply.outer(np.arange(128), [[0.125, 0.25, 0.375]]))
    np.testing.assert_allclose(spectrum(tones).centroid, [[0.125, 0.25, 0.375]], atol=1e-6)


def test_firing_rate_cv_is_per_layer_and_zero_for_silence():
    np.testing.assert_allclose(firing_rate_cv([[0.1, 0.2, 0], [0.3, 0.2, 0]]), [0.5, 0, 0], atol=1e-6)


def test_smoothness_tells_filters_apart_whatever_their_scale():
    noise = np.random.default_rng(0).normal(size=(64, 256))
    ramps = np.add.outer(np.arange(16.0), np.arange(16.0))[None]
    assert receptive_field_statistics(3 * noise) == pytest.approx((3, 0), abs=0.04)
    assert receptive_field_statistics(noise + np.arange(64)[:, None]).smoothness == pytest.approx(0, abs=0.04)
    assert receptive_field_statistics(torch.tensor(1e-4 * ramps, requires_grad=True)).smoothness > 0.99
    assert receptive_field_statistics(ramps % 2) == pytest.approx((0.5, -1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lyapunov_spectrum(Static()), "Static has no vector field"),
        (lambda: lyapunov_spectrum(Duffing(), duration=0), "duration > 0"),
        (lambda: lyapunov_spectrum(Duffing(), duration=1e9), "shorten it"),
        (lambda: lyapunov_spectrum(Duffing(-30)), "diverges"),
        (lambda: lyapunov_spectrum(Duffing(), start=[1, 2]), "start must be"),
        (lambda: active_information_storage([1, 2, 3]), "4 or more steps"),
        (lambda: active_information_storage(np.ones(9), bins=0), "bins must be"),
        (lambda: spectrum(np.array([1, np.nan, 2])), "NaN"),
        (lambda: spectrum([1, 2, 3], sample_rate=0), "sample_rate"),
        (lambda: firing_rate_cv([[0.1, 0.2]]), "2 or more conditions"),
        (lambda: firing_rate_cv([0.1, -0.2]), "negative"),
        (lambda: receptive_field_statistics(np.ones((4, 10))), "not images"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_default_start_is_off_thomass_invariant_diagonal():
    cycle = Thomas(0.25)
    assert lyapunov_spectrum(cycle, duration=300, burn_in=200)[0] == pytest.approx(0, abs=0.02)
    own = cycle.trajectory([0.1, 0.02, -0.1], np.linspace(2, 12, 1001))
    assert active_information_storage(cycle) == pytest.approx(active_information_storage(own))
