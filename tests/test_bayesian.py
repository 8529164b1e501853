import copy
import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import Bernoulli, Normal, kl_divergence

import neurodyn as nd
from neurodyn.bayesian import (
    BayesianSettings,
    BayesianSNN,
    PacBayesBound,
    gaussian_kl,
    posterior_errors,
    train_bayesian,
)


def clusters(samples=60):
    rng = np.random.default_rng(0)
    labels = np.arange(samples) % 3
    return nd.encoders.Static(5)(3 * np.eye(6)[labels] + 0.3 * rng.normal(size=(samples, 6))), labels


def torch_kl(mean, log_variance, prior):
    return kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, math.exp(prior / 2))).sum()


def plain_counts(model, x):
    for neurons in model.layers[1::2]:
        neurons.reset_mem()
    return sum(model(frame) for frame in torch.as_tensor(x))


def test_kl_by_hand():
    assert gaussian_kl(torch.zeros(3), torch.full((3,), -2.0), -2).item() == 0
    assert gaussian_kl(torch.tensor([3.0]), torch.zeros(1), 0).item() == 4.5
    # N(1, 1) from N(0, 4): ln 2 + (1 + 1) / 8 - 1 / 2.
    assert gaussian_kl(torch.ones(1), torch.zeros(1), math.log(4)).item() == pytest.approx(math.log(2) - 0.25)


@pytest.mark.parametrize("prior", [-5.0, 0.0, 5.0])
def test_kl_and_its_gradient_match_torch_distributions(prior):
    model = BayesianSNN((6, 5, 4, 3), prior_log_variance=prior)
    ours, theirs = model.kl(), sum(torch_kl(*layer, prior) for layer in model.posterior())
    torch.testing.assert_close(ours, theirs)
    parameters = list(model.parameters())
    assert sum(parameter.numel() for parameter in parameters) == 2 * (30 + 20 + 12)
    torch.testing.assert_close(torch.autograd.grad(ours, parameters), torch.autograd.grad(theirs, parameters))


def test_draws_follow_the_posterior_and_last_until_the_next():
    model = BayesianSNN((60, 50, 3))
    (mean, log_variance), layer = model.posterior()[0], model.layers[0]
    assert layer.weight.equal(mean)
    assert (mean.std().item(), log_variance.mean().item()) == pytest.approx((0.1, -5), abs=0.01)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model.draw()
    standard = ((layer.weight - mean) / (log_variance / 2).exp()).detach().ravel()
    assert stats.kstest(standard, "norm").pvalue > 0.001
    assert abs(np.corrcoef(standard, mean.detach().ravel())[0, 1]) < 0.1
    assert layer.weight.equal(layer.weight)
    model.use_mean()
    assert layer.weight.equal(mean)


def test_training_equals_a_plain_snntorch_loop():
    (x, labels), model = clusters(), BayesianSNN((6, 16, 3))
    x, twin = 4 * x, copy.deepcopy(model)
    history = train_bayesian(model, x, labels, BayesianSettings(2, 40, kl_weight=0.5, seed=3))

    optimiser = torch.optim.Adam(twin.parameters(), 1e-3)
    with torch.random.fork_rng():
        torch.manual_seed(3)
        for _ in range(2):
            for batch in torch.randperm(60).split(40):
                twin.draw()
                loss = torch.nn.functional.cross_entropy(
                    plain_counts(twin, x[:, batch]), torch.tensor(labels[batch])
                )
                optimiser.zero_grad()
                (loss + 0.5 * sum(torch_kl(*layer, -5) for layer in twin.posterior()) / 60).backward()
                optimiser.step()
    torch.testing.assert_close(list(model.parameters()), list(twin.parameters()), rtol=0, atol=2e-5)
    assert history[-1]["kl"] == pytest.approx(twin.kl().item(), rel=1e-4)
    assert model.layers[0].weight.equal(model.posterior()[0][0])


@pytest.mark.parametrize("seed", range(3))
def test_it_learns_and_a_draw_exports(seed):
    (x, labels), model = clusters(), BayesianSNN((6, 64, 3), prior_log_variance=-2, seed=seed)
    train_bayesian(model, x, labels, BayesianSettings(30, learning_rate=2e-2))
    assert posterior_errors(model, x, labels, draws=10).gibbs < 0.05
    mean = nd.Reference(nd.export(model, x[0])).run(x).output.sum(0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model.draw()
    drawn = nd.Reference(nd.export(model, x[0])).run(x).output.sum(0)
    np.testing.assert_array_equal(drawn, plain_counts(model, x).detach())
    assert not np.array_equal(drawn, mean)


def test_errors_are_those_of_single_draws_and_of_their_sum():
    (x, labels), model = clusters(), BayesianSNN((6, 16, 3))
    x = 4 * x
    errors = posterior_errors(model, x, labels, draws=6, seed=2)
    counts = []
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(2)
        for _ in range(6):
            model.draw()
            counts.append(plain_counts(model, x).numpy())
    assert errors.gibbs == pytest.approx(np.mean(np.argmax(counts, 2) != labels))
    assert errors.ensemble == pytest.approx(np.mean(sum(counts).argmax(1) != labels))
    assert errors.gibbs != errors.ensemble


def test_mcallesters_bound_by_hand():
    # ln(2 * 100 / 0.05) = 8.29405, and sqrt(108.29405 / 19998) = 0.073588.
    assert PacBayesBound(0.1, 100, 10_000).mcallester == pytest.approx(0.173588, abs=1e-6)


@pytest.mark.parametrize(("error", "kl", "samples"), [(0.1, 100, 10_000), (0.13, 2300, 1257), (0.9, 0, 50)])
def test_seegers_bound_inverts_the_kl_of_two_coins(error, kl, samples):
    bound = PacBayesBound(error, kl, samples)
    coins = (Bernoulli(torch.tensor(p, dtype=torch.float64)) for p in (error, bound.seeger))
    assert kl_divergence(*coins).item() == pytest.approx((kl + math.log(40 * samples**0.5)) / samples)
    assert error < bound.seeger < min(1, bound.mcallester)


def test_seegers_bound_at_its_ends():
    assert PacBayesBound(0, 5, 100, 0.2).seeger == pytest.approx(1 - math.exp(-(5 + math.log(100)) / 100))
    assert PacBayesBound(1, 5, 100).seeger == PacBayesBound(0.1, 1e9, 100).seeger == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x, y: train_bayesian(m, x, y[:5]), "labels must be 60"),
        (lambda m, x, y: train_bayesian(m, x, y + 1), "from 0 to 2"),
        (lambda m, x, y: train_bayesian(m, x, y / 2), "whole numbers"),
        (lambda m, x, y: posterior_errors(m, x[0], y), "time, samples, 6"),
        (lambda m, x, y: posterior_errors(m, x, y, draws=0), "at least 1"),
        (lambda m, x, y: BayesianSNN((6, 3)), "input, hidden and output"),
        (lambda m, x, y: BayesianSNN((6, 4, 3), prior_log_variance=-200), "from -50 to 50"),
        (lambda m, x, y: PacBayesBound(1.5, 1, 10), "error must be from 0 to 1"),
        (lambda m, x, y: PacBayesBound(0.1, math.nan, 10), "kl must be"),
        (lambda m, x, y: PacBayesBound(0.1, 1, 1), "samples must be"),
        (lambda m, x, y: PacBayesBound(0.1, 1, 10, 0), "failure_probability must be"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(nd.InputError, match=message):
        call(BayesianSNN((6, 4, 3)), *clusters())
