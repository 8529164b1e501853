import copy

import numpy as np
import pytest
import torch
from torch import nn

import neurodyn as nd
from neurodyn.autoencoder import AutoencoderSettings, SpikingAutoencoder, reconstruct, train_autoencoder

VARIANTS = [{}, {"recurrent": True, "learn_threshold": True, "beta": 0.95}]


def patterns(samples=40, features=12):
    targets = np.random.default_rng(0).normal(size=(samples, features)).astype(np.float32)
    return nd.encoders.Static(5)(targets), targets


def plain_spikes(model, x):
    neurons = model.encoder.neurons
    neurons.reset_mem()
    return torch.stack([model.encoder(frame) for frame in x])


def by_hand(weight, currents):
    model = SpikingAutoencoder(1, 1, beta=0.95)
    with torch.no_grad():
        model.encoder.synapses.weight.fill_(1)
        model.decoder.weight.fill_(weight)
    return model, np.array(currents, np.float32).reshape(5, -1, 1)


def test_a_step_decodes_that_steps_spikes():
    model, x = by_hand(3, [0.6] * 5)  # u = 0.6, 1.17, 0.71, 1.28, 0.81
    assert [model(frame).item() for frame in torch.tensor(x)] == [0, 3, 0, 3, 0]


def test_reconstruction_scores_by_hand():
    model, x = by_hand(3, [0.6, 0.0] * 5)
    scores = reconstruct(nd.Reference(nd.export(model, x[0])), x, [[5], [2]])
    assert scores.output.tolist() == [[6], [0]]
    assert (scores.error, scores.spikes) == (2.5, 1)
    assert scores.explained == pytest.approx(1 - 5 / 29)


@pytest.mark.parametrize("options", VARIANTS)
def test_training_equals_a_plain_snntorch_loop(options):
    (x, targets), model = patterns(), SpikingAutoencoder(12, 8, **options)
    twin, start = copy.deepcopy(model), model.filters
    history = train_autoencoder(model, x, targets, AutoencoderSettings(epochs=3, sparsity=0.7))

    optimiser = torch.optim.Adam(twin.parameters(), 1e-3)
    for epoch in history:
        spikes = plain_spikes(twin, torch.tensor(x))
        error = nn.functional.mse_loss(twin.decoder(spikes).sum(0), torch.tensor(targets))
        optimiser.zero_grad()
        (error + 0.7 * spikes.sum(0).mean()).backward()
        optimiser.step()
        assert epoch["error"] == pytest.approx(error.item(), rel=1e-5)
        assert epoch["spikes"] == pytest.approx(spikes.sum(0).mean().item())
    assert len(list(model.parameters())) == (4 if options else 2)
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
    assert np.abs(model.filters - start).max() > 2e-3


@pytest.mark.parametrize("options", VARIANTS)
def test_it_learns_and_deploys(options):
    (x, targets), model = patterns(), SpikingAutoencoder(12, 32, **options)
    train_autoencoder(model, x, targets, AutoencoderSettings(40, 16, 1e-2, sparsity=0))
    network = nd.export(model, x[0])
    exact = reconstruct(nd.Reference(network), x, targets)
    fixed = reconstruct(nd.Emulator(nd.compile(network, calibration=x)), x, targets)
    expected = model.decoder(plain_spikes(model, torch.tensor(x))).sum(0).detach()
    np.testing.assert_allclose(exact.output, expected, atol=1e-4)
    assert exact.explained > 0.7
    assert fixed.explained == pytest.approx(exact.explained, abs=0.02)


def test_a_seed_fixes_the_result_and_leaves_torchs_generator_alone():
    def filters(model_seed, batch_seed):
        model = SpikingAutoencoder(12, 8, seed=model_seed)
        train_autoencoder(model, *patterns(), AutoencoderSettings(1, 16, seed=batch_seed))
        return model.filters

    state = torch.get_rng_state()
    np.testing.assert_array_equal(filters(1, 1), filters(1, 1))
    assert not np.array_equal(filters(1, 1), filters(2, 1))
    assert not np.array_equal(filters(1, 1), filters(1, 2))
    assert torch.get_rng_state().equal(state)


def test_an_epochs_error_weighs_a_short_last_batch_by_its_size():
    x, targets = patterns()
    history = train_autoencoder(SpikingAutoencoder(12, 8), 0 * x, targets, AutoencoderSettings(1, 33))
    assert history == [{"epoch": 1, "error": pytest.approx(np.mean(targets**2)), "spikes": 0}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x, y: train_autoencoder(m, x[:, :7], y), r"\(40, 12\).*\(7, 12\)"),
        (lambda m, x, y: train_autoencoder(m, x, y[:, :3]), r"targets have shape \(40, 3\)"),
        (lambda m, x, y: train_autoencoder(m, x * np.nan, y), "NaN"),
        (lambda m, x, y: train_autoencoder(m, x, y * 1e37), "diverged"),
        (lambda m, x, y: reconstruct(nd.Reference(nd.export(m, x[0])), x, y[:1]), "targets have shape"),
        (lambda m, x, y: AutoencoderSettings(sparsity=-1), "sparsity must be at least 0"),
        (lambda m, x, y: SpikingAutoencoder(0), "features must be"),
        (lambda m, x, y: SpikingAutoencoder(10**6, 10**6), "the limit is"),
        (lambda m, x, y: SpikingAutoencoder(1, 10**6, recurrent=True), "the limit is"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(nd.InputError, match=message):
        call(SpikingAutoencoder(12, 8), *patterns())
