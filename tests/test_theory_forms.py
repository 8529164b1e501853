"""Each LIF expression against an independent solution of its own equation, and on the way to a chip."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
import snntorch as snn
import torch
from scipy.integrate import quad, solve_ivp
from torch import nn

import neurodyn as nd
from neurodyn.theory import DEF, DTA, EID, SRM, GsF

# Milliseconds, megohms and millivolts.
TAU, R, REST, RESET, THRESHOLD, DT = 12.0, 8.0, -65.0, -72.0, -50.0, 0.8
CELL = {"resistance": R, "rest": REST, "threshold": THRESHOLD, "dt": DT}
CURRENT = np.random.default_rng(0).uniform(-1, 8, 150)
FORMS = {
    "DEF": DEF(TAU, method="rk4", reset=RESET, **CELL),
    "DTA": DTA(TAU, **CELL),
    "EID": EID(TAU, reset=-60, **CELL),
    "GsF": GsF(TAU, impulses=True, **CELL),
    "SRM": SRM(TAU, **CELL),
    "SRM with a deeper reset": SRM(TAU, reset=RESET, reset_delay=False, **CELL),
    "SRM with a synapse": SRM(TAU, tau_s=3, **CELL),
    "SRM with both": SRM(TAU, tau_s=3, reset=RESET, **CELL),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def simulate(form, current):
    """Spikes and potentials from snnTorch's own loop."""
    neurons = form.neurons(output=True)
    results = [neurons(torch.tensor([[value]], dtype=torch.float64)) for value in current]
    spikes, membrane = (np.array([result[i].item() for result in results]) for i in (0, -1))
    return spikes, form.potential(spikes, membrane)


def assert_follows(form, advance, reset):
    """`advance(u, first, step)` is the potential after `step`, given u before the step `first`."""
    spikes, potentials, start = [], [], (REST, 0)
    for step in range(len(CURRENT)):
        u = advance(*start, step)
        spikes.append(u > THRESHOLD)
        potentials.append(reset if spikes[-1] else u)
        start = (reset, step + 1) if spikes[-1] else start
    assert sum(spikes) > 4
    ours = simulate(form, CURRENT)
    np.testing.assert_array_equal(ours[0], spikes)
    np.testing.assert_allclose(ours[1], potentials, atol=2e-5)


def stepwise(one_step):
    def advance(u, first, step):
        for current in CURRENT[first : step + 1]:
            u = one_step(u, current)
        return u

    return advance


either_reset = pytest.mark.parametrize("reset", [REST, RESET, -58])


@either_reset
def test_def_follows_an_ode_solver(reset):
    def solve(u, current):
        return solve_ivp(lambda _, u: (REST - u + R * current) / TAU, (0, DT), [u], rtol=1e-9).y[0, -1]

    assert_follows(DEF(TAU, reset=reset, **CELL), stepwise(solve), reset)


@either_reset
def test_dta_follows_its_difference_equation(reset):
    advance = stepwise(lambda u, current: u + DT / TAU * (-(u - REST) + R * current))
    assert_follows(DTA(TAU, reset=reset, **CELL), advance, reset)


@either_reset
@pytest.mark.parametrize("impulses", [False, True])
def test_gsf_follows_the_convolution_integral(impulses, reset):
    def green(t):
        return R / TAU * math.exp(-t / TAU)

    lags = np.arange(len(CURRENT)) * DT
    response = np.array([green(lag) if impulses else quad(green, lag, lag + DT)[0] for lag in lags])

    def advance(u, first, step):
        steps = step + 1 - first
        return (
            REST + (u - REST) * math.exp(-steps * DT / TAU) + response[:steps][::-1] @ CURRENT[first:][:steps]
        )

    assert_follows(GsF(TAU, impulses=impulses, reset=reset, **CELL), advance, reset)


def test_eid_follows_its_closed_form_at_any_step():
    for dt in (0.1, 5, 40):
        t = dt * np.arange(1, 21)
        _, u = simulate(EID(TAU, **CELL | {"dt": dt}), [1.5] * 20)
        np.testing.assert_allclose(u, REST + R * 1.5 * (1 - np.exp(-t / TAU)), atol=2e-5)


@either_reset
def test_eid_fires_at_the_closed_form_period(reset):
    spikes, _ = simulate(EID(TAU, reset=reset, **CELL), [3.0] * 100)
    period = TAU * math.log((REST + R * 3 - reset) / (REST + R * 3 - THRESHOLD))
    assert set(np.diff(spikes.nonzero()[0])) == {math.ceil(period / DT)}


def epsilon(t, tau_s):
    if tau_s is None:
        return R / TAU * np.exp(-t / TAU)
    if tau_s == TAU:
        return R * t / TAU**2 * np.exp(-t / TAU)
    return R * (np.exp(-t / TAU) - np.exp(-t / tau_s)) / (TAU - tau_s)


@pytest.mark.parametrize("reset", [REST, RESET])
@pytest.mark.parametrize("reset_delay", [True, False])
@pytest.mark.parametrize("tau_s", [None, 3, TAU, 30])
def test_srm_follows_its_kernels(tau_s, reset_delay, reset):
    current, lags = CURRENT.copy(), np.arange(len(CURRENT)) * DT
    current[70] = 90  # far past twice the threshold, where snnTorch's reset_delay=False is not a kernel
    u = REST + np.convolve(current, epsilon(lags + DT * bool(tau_s), tau_s))[: len(lags)]
    eta = -(THRESHOLD - reset) * np.exp(-(lags + DT * (not reset_delay)) / TAU)
    for step in range(len(u)):
        u[step + 1 :] += (u[step] > THRESHOLD) * eta[: len(u) - step - 1]
    spikes, ours = simulate(SRM(TAU, tau_s=tau_s, reset=reset, reset_delay=reset_delay, **CELL), current)
    assert spikes.sum() > 4
    np.testing.assert_array_equal(spikes, u > THRESHOLD)
    np.testing.assert_allclose(ours, u, atol=1e-4)


def order(error, steps):
    return math.log2(error(steps) / error(2 * steps))


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (DTA, {}, 1),
        (DEF, {"method": "euler"}, 1),
        (DEF, {"method": "backward-euler"}, 1),
        (DEF, {"method": "trapezoid"}, 2),
        (DEF, {"method": "rk4"}, 4),
    ],
)
def test_the_order_of_convergence_for_a_constant_current(kind, options, expected):
    def error(steps):
        _, u = simulate(kind(1, dt=2 / steps, **options), [0.9] * steps)
        return abs(u[-1] - 0.9 * (1 - math.exp(-2)))

    assert order(error, 6) == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize(
    ("kind", "options", "phase", "is_area", "expected"),
    [
        (DTA, {}, 0, False, 1),
        (EID, {}, 0, False, 1),
        (EID, {}, 0.5, False, 2),
        (DEF, {}, 0.5, False, 2),
        (GsF, {}, 0.5, False, 2),
        (GsF, {"impulses": True}, 1, True, 1),
        (SRM, {}, 1, True, 1),
        (SRM, {"tau_s": 0.4}, 0, True, 2),
    ],
)
def test_the_order_of_convergence_for_a_smooth_current(kind, options, phase, is_area, expected):
    """`phase` is where in each step the current is sampled."""

    def current(t):
        return 0.8 * np.sin(t)

    def slope(t, state):
        u, synapse = state
        tau_s = options.get("tau_s")
        return (synapse - u, (current(t) - synapse) / tau_s) if tau_s else (current(t) - u, 0)

    solution = solve_ivp(slope, (0, 2), [0, 0], rtol=1e-11, atol=1e-13, dense_output=True).sol

    def error(steps):
        dt = 2 / steps
        _, u = simulate(kind(1, dt=dt, **options), current((np.arange(steps) + phase) * dt) * dt**is_area)
        return np.abs(u - solution(np.arange(1, steps + 1) * dt)[0]).max()

    assert order(error, 20) == pytest.approx(expected, abs=0.1)


def test_the_default_architectures_cell_is_an_srm():
    ours, theirs = SRM.of_decay(0.9).neurons(), nd.Architecture((3,), (4,), 2).build()[1]
    assert type(ours) is snn.Leaky
    assert (ours.beta, ours.threshold) == (theirs.beta, theirs.threshold)
    assert (ours.reset_mechanism, ours.reset_delay) == (theirs.reset_mechanism, theirs.reset_delay)


def test_a_layers_weights_are_the_equations():
    form = FORMS["EID"]
    layer = form.layer(1, 1, bias=False)
    layer[0].weight.data.fill_(2)
    spikes = nd.accelerate(layer)(torch.tensor(CURRENT / 2, dtype=torch.float32)[:, None, None])
    np.testing.assert_array_equal(spikes.detach().ravel(), simulate(form, CURRENT)[0])


def network_of(form):
    torch.manual_seed(0)
    return nn.Sequential(form.layer(6, 16), form.layer(16, 2))


def rates(samples):
    """Spike trains whose class says which half of the channels is the busier."""
    rng = np.random.default_rng(1)
    y = rng.integers(2, size=samples)
    busy = np.repeat(np.eye(2)[y], 3, axis=1)
    return (rng.random((samples, 20, 6)) < 0.15 + 0.5 * busy[:, None]).astype(np.float32), y


@every_form
def test_the_fused_path_gives_the_loops_spikes_and_gradients(form):
    x = torch.tensor(rates(8)[0]).transpose(0, 1) * 3
    plain, fast = network_of(form), nd.accelerate(network_of(form))
    looped, fused = torch.stack([plain(frame) for frame in x]), fast(x)
    assert fast.fused, fast.reason
    assert looped.sum() > 0
    assert torch.equal(looped, fused)
    looped.sum().backward()
    fused.sum().backward()
    for theirs, ours in zip(plain.parameters(), fast.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-3, atol=1e-4 * theirs.grad.abs().max())


@every_form
def test_a_form_trains_and_deploys(form, tmp_path):
    model, task = network_of(form), nd.Classification.split(*rates(200))
    nd.train_model(model, task, nd.ClassifierSettings(epochs=15, learning_rate=0.02 / form.scale))
    x = task.calibration()[:, :3]
    network = nd.export(model, x[0])
    program = nd.compile(network, calibration=task.calibration())
    assert task.evaluate(nd.Reference(network)).scores.mean() > 0.9
    assert task.evaluate(nd.Emulator(program)).scores.mean() > 0.9
    assert program.stock_only == (getattr(form, "tau_s", None) is None)
    with nd.Lava(program) as lava:
        np.testing.assert_array_equal(lava.run(x).output, nd.Emulator(program).run(x).output)
    with pytest.warns(nd.PortabilityWarning) if nd.misread_nodes(network) else nullcontext():
        network.save(tmp_path / "net.nir")
    np.testing.assert_array_equal(
        nd.Reference(nd.load(tmp_path / "net.nir")).run(x).output, nd.Reference(network).run(x).output
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: EID(0), "tau_m must be a finite number above 0"),
        (lambda: EID(10, dt=math.nan), "dt must be"),
        (lambda: GsF(10, rest=1), "below the threshold"),
        (lambda: GsF(10, reset=2), "below the threshold"),
        (lambda: DTA(1, dt=1.5), "shorten it"),
        (lambda: DEF(1, dt=3, method="rk4"), "shorten it"),
        (lambda: DEF(1, method="heun"), "no method 'heun'"),
        (lambda: SRM(1, tau_s=-1), "tau_s must be"),
        (lambda: SRM(1, resistance=1e-40), "check the units"),
        (lambda: SRM.of_decay(1), "between 0 and 1"),
        (lambda: SRM(1).layer(0, 3), "positive whole numbers"),
    ],
)
def test_bad_forms_are_refused(make, message):
    with pytest.raises(nd.InputError, match=message):
        make()
