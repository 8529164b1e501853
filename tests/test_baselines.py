"""The baselines against torch's own modules and hand calculation."""

import numpy as np
import pytest
import torch

import neurodyn as nd
from neurodyn.baselines import LSTM, RNN, AveragePoolMLP, LastFrameMLP
from neurodyn.models import Architecture

KINDS = [LastFrameMLP, AveragePoolMLP, RNN, LSTM]
SMALL = Architecture((2, 3), (8, 5), 3)


def sequence(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("kind", [RNN, LSTM])
@pytest.mark.parametrize(
    ("steps", "batch", "hidden", "gain"),
    [(30, 32, (32, 32), 1), (1, 1, (1,), 1), (7, 5, (45, 3, 70), 1), (6, 4, (16,), 400)],
)
def test_fused_recurrence_has_torchs_outputs_and_gradients(kind, steps, batch, hidden, gain):
    model = kind(Architecture((9,), hidden, 4))
    exact = kind(Architecture((9,), hidden, 4)).double()
    x, weights = (gain * sequence(steps, batch, 9)).requires_grad_(), sequence(steps, batch, 4, seed=1)
    output, expected = model(x), exact.advance(x.double(), None)[0]
    torch.testing.assert_close(output, expected.float(), atol=1e-4, rtol=1e-4)
    found = torch.autograd.grad((output * weights).sum(), [x, *model.parameters()])
    wanted = torch.autograd.grad((expected * weights).sum(), [x, *exact.parameters()])
    for ours, theirs in zip(found, wanted, strict=True):
        torch.testing.assert_close(ours, theirs.float(), atol=1e-5 * gain * steps, rtol=1e-3)


def test_the_perceptrons_see_the_last_frame_and_the_mean():
    x, last, pooled = sequence(5, 4, 2, 3), LastFrameMLP(SMALL), AveragePoolMLP(SMALL)
    w0, b0, w1, b1, w2, b2 = last.parameters()

    def by_hand(frame):
        return ((frame.flatten(1) @ w0.T + b0).relu() @ w1.T + b1).relu() @ w2.T + b2

    torch.testing.assert_close(last(x)[-1], by_hand(x[-1]))
    torch.testing.assert_close(pooled(x)[-1], by_hand(x.mean(0)))
    torch.testing.assert_close(pooled(x)[1], by_hand(x[:2].mean(0)))


@pytest.mark.parametrize("kind", KINDS)
def test_stepping_gives_the_run(kind):
    x, simulator = sequence(5, 4, 2, 3).numpy(), kind(SMALL).simulator()
    simulator.step(x[-1])
    output = simulator.run(x).output
    np.testing.assert_allclose([simulator.step(frame) for frame in x], output, atol=1e-5)
    with pytest.raises(nd.InputError, match="batch size changed"):
        simulator.step(x[0, :2])


@pytest.mark.parametrize("kind", KINDS)
def test_weights_come_from_the_seed_alone(kind):
    before = torch.get_rng_state()
    first, again, other = (next(kind(SMALL, seed).parameters()) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("shape", [(4, 2, 3), (5, 4, 6), (0, 4, 2, 3)])
def test_a_wrong_shape_is_refused(shape):
    with pytest.raises(nd.InputError, match=r"RNN takes \(time, batch, 2, 3\)"):
        RNN(SMALL)(torch.zeros(shape))


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_memory_recalls_the_first_frame(kind):
    rng = np.random.default_rng(0)
    x, y = 0.1 * rng.standard_normal((500, 4, 2)), rng.integers(2, size=500)
    x[:, 0, 0] += 2 * y - 1
    task = nd.Classification.split(x, y, readout=nd.readouts.last_step)
    model = kind(Architecture((2,), (8,), 2))
    nd.train_model(model, task, nd.ClassifierSettings(epochs=12, learning_rate=0.03))
    accuracy = task.evaluate(model.simulator()).scores.mean()
    assert accuracy < 0.7 if kind is LastFrameMLP else accuracy > 0.95


def test_a_recurrent_policy_learns_to_balance():
    task, model = nd.cartpole(), RNN(Architecture((4,), (16,), 2))
    nd.train_model(
        model, task, nd.ReinforceSettings(updates=40, episodes=16, learning_rate=0.02, target_return=80)
    )
    assert task.evaluate(model.simulator(), limit=20).scores.mean() > 60  # random actions earn about 20
