import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from neurodyn import encoders
from neurodyn.encoders import Duffing, Rate, Static
from neurodyn.readouts import last_step, read, sum_over_time
from neurodyn_exporters.errors import InputError


def scipy_trajectory(v, delta, duration=4.0, steps=30):
    def field(_, state):
        x, y, z = state
        return y, -2 * x - 0.1 * x**3 - delta * y + 0.1 * z, -x - delta * z + 0.1 * x * y

    times = np.linspace(0, duration, steps)
    return solve_ivp(field, (0, duration), (v, 0.2 * v, -v), "DOP853", times, rtol=1e-10, atol=1e-14).y.T


@pytest.mark.parametrize(
    ("options", "step", "expected"),
    [
        ({}, 0, (1, 0.2, -1)),
        ({}, 1, (1.004895, -0.114289, -0.879872)),
        ({}, 29, (-0.029523, 0.035292, 0.017076)),
        ({"delta": -1.5}, 29, (-7.899202, -54.832457, -402.894677)),
        ({"delta": 10}, 29, (0.448459, -0.093027, -0.046232)),
        ({"alpha": 1, "beta": 0.2, "duration": 8, "steps": 5}, 1, (0.363042, -0.293802, -0.286662)),
        (
            {"alpha": 1, "beta": 0.2, "duration": 8, "steps": 5, "delta": 10},
            4,
            (0.420815, -0.044503, -0.042723),
        ),
    ],
)
def test_duffing_matches_the_test_vectors(options, step, expected):
    np.testing.assert_allclose(Duffing(**options)([[1.0]])[step, 0], expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("delta", [-1.5, -0.3, 0, 2, 10, 400])
def test_duffing_matches_scipy_inside_and_beyond_the_fitted_range(delta):
    values = np.array([[-0.83, 1e-4, 0.37, 1.9, -2.0, 2.6, 9.0 if delta >= 0 else 3.0]])
    encoded = Duffing(delta).fit([[-5.0, 1.0]])(5 * values)
    for i, v in enumerate(values[0]):
        exact = scipy_trajectory(v, delta)
        assert np.abs(encoded[:, 0, 3 * i : 3 * i + 3] - exact).max() < 1e-3 * np.abs(exact).max()


def test_duffing_stays_accurate_on_unscaled_pixels():
    exact = scipy_trajectory(255.0, 2.0)
    assert np.abs(Duffing()([[255]])[:, 0] - exact).max() < 5e-3 * np.abs(exact).max()


@pytest.mark.parametrize(("delta", "duration"), [(2.0, 4.0), (-1.5, 4.0), (-1.0, 8.0)])
def test_the_table_is_used_only_where_it_equals_rk4(delta, duration):
    encoder = Duffing(delta, duration=duration)
    values = np.random.default_rng(0).uniform(-2, 2, 300).astype(np.float32)
    problem = encoder.problem(encoder.times)
    exact = problem.solve(problem.starts(values))
    error = np.abs(encoder(values[:, None]) - exact).max(axis=(0, 2))
    assert (error < 1e-5 * np.abs(exact).max(axis=(0, 2))).all()


@pytest.mark.parametrize("encoder", [Duffing(), Duffing(-1.5), Static(3), Rate(20, signed=True)])
def test_a_sample_is_encoded_the_same_in_any_batch(encoder):
    x = np.random.default_rng(0).normal(size=(6, 5))
    together = encoder(x)
    assert together.dtype == np.float32
    for i in range(len(x)):
        np.testing.assert_array_equal(encoder(torch.tensor(x[[i]]))[:, 0], together[:, i])


def test_static_repeats():
    np.testing.assert_array_equal(Static(2)([[1, 2]]), [[[1, 2]], [[1, 2]]])


def test_rate_spikes_count_the_magnitude_and_split_the_sign():
    spikes = Rate(40).fit([[-2.0, 1.0]])([[1.0, -0.5, 0.0, 7.0]])
    assert set(np.unique(spikes)) == {0, 1}
    np.testing.assert_array_equal(spikes.sum(axis=0), [[20, 0, 0, 40, 0, 10, 0, 0]])


def test_rate_depends_on_its_seed():
    x = np.full((1, 50), 0.3)
    assert not np.array_equal(Rate(seed=0)(x), Rate(seed=1)(x))


@pytest.mark.parametrize("encoder", [Duffing(1.0, scale=3.0), Static(3), Rate(seed=4, signed=True)])
def test_settings_round_trip(encoder):
    assert encoders.from_settings(encoders.to_settings(encoder)) == encoder


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Duffing(-1.5, duration=40)([[1.0]]), r"delta=-1.5.* diverges"),
        (lambda: Duffing()([[1e9]]), r"fit\(\) the encoder"),
        (lambda: Duffing()([[np.nan]]), "NaN"),
        (lambda: Duffing()([1.0, 2.0]), r"\(batch, features\)"),
        (lambda: Duffing(steps=0), "steps must be"),
        (lambda: Duffing(delta=np.nan), "delta must be"),
        (lambda: Rate()([[-1.0]]), "signed=True"),
        (lambda: encoders.encode(lambda x: x, np.ones((2, 3))), r"must give \(time, 2"),
        (lambda: encoders.encode(lambda x: x[None] * np.inf, np.ones((2, 3))), "divergence"),
        (lambda: read(lambda output: output.sum(), np.ones((4, 2, 3))), r"must give \(2, classes"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_readouts_take_arrays_and_tensors(convert):
    output = convert([[[1.0, 0.0]], [[1.0, 0.0]], [[0.0, 1.0]]])
    assert sum_over_time(output).tolist() == [[2, 1]]
    assert last_step(output).tolist() == [[0, 1]]
