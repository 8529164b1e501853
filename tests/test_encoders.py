import json
import math

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from neurodyn import encoders
from neurodyn.encoders import Duffing, Jitter, Linear, Lorenz, Poisson, Rate, Static, Thomas, VectorField
from neurodyn.readouts import last_step, read, sum_over_time
from neurodyn_exporters.errors import InputError


def duffing(delta, alpha=2.0, beta=0.1):
    return lambda x, y, z: (y, -alpha * x - beta * x**3 - delta * y + 0.1 * z, -x - delta * z + 0.1 * x * y)


def lorenz(rho):
    return lambda x, y, z: (10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z)


def thomas(b):
    return lambda x, y, z: (np.sin(y) - b * x, np.sin(z) - b * y, np.sin(x) - b * z)


def scipy_solution(field, v, times, method="DOP853"):
    start = (v, 0.2 * v, -v)
    return solve_ivp(lambda _, s: field(*s), (0, times[-1]), start, method, times, rtol=1e-10, atol=1e-14).y.T


def scipy_trajectory(v, delta):
    return scipy_solution(duffing(delta), v, np.linspace(0, 4, 30), "LSODA" if delta > 99 else "DOP853")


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


@pytest.mark.parametrize("delta", [-1.5, -0.3, 0, 2, 10, 400, 5000])
def test_duffing_matches_scipy_inside_and_beyond_the_fitted_range(delta):
    values = np.array([[-0.83, 1e-4, 0.37, 1.9, -2.0, 2.6, 9.0 if delta >= 0 else 3.0]])
    encoded = Duffing(delta).fit([[-5.0, 1.0]])(5 * values)
    for i, v in enumerate(values[0]):
        exact = scipy_trajectory(v, delta)
        assert np.abs(encoded[:, 0, 3 * i : 3 * i + 3] - exact).max() < 1e-3 * np.abs(exact).max()


def test_duffing_stays_accurate_on_unscaled_pixels():
    exact = scipy_trajectory(255.0, 2.0)
    assert np.abs(Duffing()([[255]])[:, 0] - exact).max() < 5e-3 * np.abs(exact).max()


@pytest.mark.parametrize(
    ("encoder", "field"),
    [
        (Duffing(-1.5, 30, 8.0), duffing(-1.5)),
        (Duffing(-1.5, 30, 12.0), duffing(-1.5)),
        (Lorenz(0.5, 30, 8.0), lorenz(0.5)),
        (Lorenz(1.5, 30, 8.0), lorenz(1.5)),
        (Lorenz(28, 30, 8.0), lorenz(28)),
        (Thomas(0, 30, 20.0, max_step=0.05), thomas(0)),
        (Thomas(0.2), thomas(0.2)),
        (Thomas(20, 30, 1.0, max_step=0.2), thomas(20)),
        (VectorField(duffing(60), duration=1.0), duffing(60)),
    ],
)
def test_flows_match_scipy(encoder, field):
    values = np.float32([-0.9, 0.004, 0.55])
    for v, code in zip(values, encoder(values[:, None]).swapaxes(0, 1), strict=True):
        exact = scipy_solution(field, float(v), np.linspace(0, encoder.duration, 30))
        assert np.abs(code - exact).max() < 2e-3 * np.abs(exact).max()


@pytest.mark.parametrize(
    "encoder",
    [
        Duffing(),
        Duffing(-1.5),
        Duffing(-1.5, 30, 8.0),
        Lorenz(28, 30, 8.0),
        Lorenz(28, 5, 20.0),
        Thomas(0, 5, 20.0),
    ],
)
def test_the_table_is_used_only_where_it_equals_rk4(encoder):
    values = np.random.default_rng(0).uniform(-2, 2, 300).astype(np.float32)
    problem = encoder.problem(encoder.times)
    exact = problem.solve(problem.starts(values))
    error = np.abs(encoder(values[:, None]) - exact).max(axis=(0, 2))
    assert (error < 1e-5 * np.abs(exact).max(axis=(0, 2))).all()


def test_a_long_code_needs_no_table():
    np.testing.assert_allclose(Duffing(steps=2901)([[0.3]])[::100], Duffing()([[0.3]]), atol=1e-6)


FEATURES = np.array([[2.0, -4.0], [0.5, 1.0], [0.0, 0.0]])
BY_SAMPLE = [[0.5, -1.0], [0.5, 1.0], [0.0, 0.0]]


@pytest.mark.parametrize(
    ("encoder", "field", "times", "values"),
    [
        (Duffing.preset("classification", 1.0), duffing(1.0), np.arange(30) * 4 / 29, BY_SAMPLE),
        (
            Duffing.preset("classification", normalise="batch"),
            duffing(2),
            np.arange(30) * 4 / 29,
            FEATURES / 4,
        ),
        (Duffing.preset("control", 0.0), duffing(0, 1, 0.2), [0, 2, 4, 6, 8], BY_SAMPLE),
    ],
)
def test_presets_that_keep_the_coordinates(encoder, field, times, values):
    expected = [np.hstack([scipy_solution(field, v, times) for v in sample]) for sample in values]
    np.testing.assert_allclose(encoder(FEATURES), np.stack(expected, axis=1), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "parameter", "field", "times"),
    [
        (Duffing, 2.0, duffing(2, 1, 0.2), [1.6, 3.2, 4.8, 6.4, 8]),
        (Lorenz, 1.2, lorenz(1.2), [1.6, 3.2, 4.8, 6.4, 8]),
        (Thomas, 0.3, thomas(0.3), [4, 8, 12, 16, 20]),
    ],
)
def test_receptive_field_presets_average_the_coordinates(kind, parameter, field, times):
    expected = [[scipy_solution(field, v, times).mean(axis=1) for v in sample] for sample in FEATURES / 4]
    code = kind.preset("receptive-fields", parameter)(FEATURES)
    np.testing.assert_allclose(code, np.transpose(expected, (2, 0, 1)), atol=1e-5)


def test_an_own_field_of_any_dimension_follows_its_exact_solution():
    encoder = VectorField(lambda x, y: (y, -x), direction=(1, 0), steps=9, duration=8.0)
    t = np.arange(9.0)
    expected = np.stack([0.5 * np.cos(t), -0.5 * np.sin(t), 3 * np.cos(t), -3 * np.sin(t)], axis=1)
    np.testing.assert_allclose(encoder([[0.5, 3.0]])[:, 0], expected, atol=1e-6)


def test_an_own_field_is_followed_when_what_it_reads_changes():
    constants = {"rate": 1.0}
    encoder = VectorField(lambda x, y: (-constants["rate"] * x, 1), (1, 0), steps=2, duration=1.0)
    for rate in (1.0, 2.0):
        constants["rate"] = rate
        np.testing.assert_allclose(encoder([[1.0]])[1, 0], [np.exp(-rate), 1], rtol=1e-6)


def test_an_own_field_is_refused_only_for_inputs_that_blow_up():
    encoder = VectorField(lambda x: (x * x,), (1,), steps=2, duration=1.0)
    assert encoder([[0.5]])[1, 0, 0] == pytest.approx(1.0, rel=1e-6)
    with pytest.raises(InputError, match=r"from \(1.5\) diverges"):
        encoder([[-3.0, 0.5, 1.5]])


def test_linear_ramps_from_nothing_to_the_features():
    np.testing.assert_array_equal(Linear()([[4.0]]).ravel(), [0, 1, 2, 3, 4])


def test_jitter_is_independent_over_steps_and_samples():
    x = np.repeat([[0.0], [1.0]], 4000, axis=1)
    noise = (Jitter()(x) - x).reshape(10, -1)
    np.testing.assert_allclose(np.cov(noise) / 0.1**2, np.eye(10), atol=0.1)
    assert abs(noise.mean()) < 0.002


def test_poisson_spikes_with_the_papers_probability():
    spikes = Poisson(20_000)([[-2.0, -1.0, 0.0, 1.0, 5.0]])
    assert set(np.unique(spikes)) == {0, 1}
    np.testing.assert_allclose(spikes.mean(axis=0), [[0, 0, 0.25, 0.5, 1]], atol=0.015)


ENCODERS = [
    Duffing(1.0, scale=3.0),
    Duffing(-1.5),
    Duffing.preset("control"),
    Lorenz(28, 30, 8.0),
    Thomas(0.2, average=True),
    Static(3),
    Linear(),
    Jitter(seed=3),
    Poisson(seed=3),
    Rate(20, seed=4, signed=True),
]


@pytest.mark.parametrize("encoder", ENCODERS)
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


@pytest.mark.parametrize("kind", [Rate, Jitter, Poisson])
def test_a_random_code_depends_on_its_seed(kind):
    x = np.full((1, 50), 0.3)
    assert not np.array_equal(kind(seed=0)(x), kind(seed=1)(x))


@pytest.mark.parametrize("encoder", ENCODERS)
def test_settings_round_trip(encoder):
    assert encoders.from_settings(json.loads(json.dumps(encoders.to_settings(encoder)))) == encoder


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Duffing(-1.5, duration=40)([[1.0]]), r"delta=-1.5.* diverges"),
        (lambda: Duffing()([[1e9]]), r"fit\(\) the encoder"),
        (lambda: Duffing()([[np.nan]]), "NaN"),
        (lambda: Duffing()([1.0, 2.0]), r"\(batch, features\)"),
        (lambda: Duffing(steps=0), "steps must be"),
        (lambda: Duffing(delta=np.nan), "delta must be"),
        (lambda: Lorenz(rho="28"), "rho must be"),
        (lambda: Duffing(normalise="peak"), "normalise must be one of"),
        (lambda: Duffing(duration=1e9)([[1.0]]), "RK4 steps"),
        (lambda: Lorenz.preset("control"), r"presets are \['receptive-fields'\]"),
        (lambda: Duffing().trajectory([1, 2]), "start must be"),
        (lambda: Duffing().trajectory(1, [2, 1]), "times must be"),
        (lambda: VectorField(lambda x, y: (y, -x)), "each entry of direction"),
        (lambda: VectorField(lambda x, y, z: (y, z)), "2 rates for 3"),
        (lambda: VectorField(lambda x: (math.sin(x),), (1,)), "NumPy array"),
        (lambda: VectorField(lambda x: (x,), (0,)), "not all 0"),
        (lambda: encoders.to_settings(VectorField(lorenz(1))), "is code"),
        (lambda: Linear(1), "at least 2"),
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
