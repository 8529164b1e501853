"""The SNN's options, the fused optimiser and early stopping."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from snntorch import utils
from torch import nn

import neurodyn as nd
from neurodyn.training import batches
from neurodyn.training.adam import Adam

TINY = nd.Architecture((4,), (12,), 2)
PLAIN = nd.ClassifierSettings(epochs=3, noise=0, learning_rate=0.02)


def blobs(count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=count)
    return (0.5 * rng.standard_normal((count, 4)) + y[:, None] - 0.5).astype(np.float32), y


def blob_task(encoder=None):
    return nd.Classification.split(*blobs(300), encoder=encoder or nd.encoders.Static(8))


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def test_the_cell_follows_the_papers_recurrence():
    model = nd.Architecture((1,), (1,), 1, beta=0.95).build()
    voltages = []
    for _ in range(5):
        model[1](torch.full((1, 1), 0.6))
        voltages.append(model[1].mem.item())
    assert voltages == pytest.approx([0.6, 1.17, 0.7115, 1.275925, 0.812129], abs=1e-6)


@pytest.mark.parametrize(
    ("surrogate", "slope", "expected"),
    [
        ("fast_sigmoid", None, 1 / (1 + 25 * 0.2) ** 2),
        ("fast_sigmoid", 5, 1 / (1 + 5 * 0.2) ** 2),
        ("atan", None, 1 / (1 + (np.pi * 0.2) ** 2)),
        ("sigmoid", 4, 4 * np.exp(0.8) / (1 + np.exp(0.8)) ** 2),
    ],
)
def test_the_surrogate_is_the_one_asked_for(surrogate, slope, expected):
    current = torch.full((1, 12), 0.8, requires_grad=True)
    replace(TINY, surrogate=surrogate, slope=slope).build()[1](current).sum().backward()
    assert current.grad[0, 0].item() == pytest.approx(expected, rel=1e-5)


def test_learned_neurons_train_save_and_deploy(tmp_path):
    np.savez(tmp_path / "blobs.npz", **dict(zip("xy", blobs(300), strict=True)))
    options = {"learn_threshold": True, "learn_beta": True, "slope": 3.0, "patience": 5}
    nd.train(tmp_path / "blobs.npz", hidden=12, epochs=10, learning_rate=0.03, **options).save(
        tmp_path / "run"
    )
    run = nd.load_run(tmp_path / "run")
    assert len(run.model[1].beta.unique()) > 6
    assert len(run.model[1].threshold.unique()) > 6
    program = nd.compile(run.network, calibration=run.task.calibration())
    simulators = nd.SnnTorch(run.model, torch.as_tensor(run.task.sample()[0])), nd.Emulator(program)
    in_torch, fixed = (run.task.evaluate(simulator) for simulator in simulators)
    assert fixed.scores.mean() > 0.9
    assert np.mean(in_torch.decisions == fixed.decisions) > 0.97


def test_a_threshold_is_never_trained_to_zero():
    x, _ = blobs(200)
    model = replace(TINY, learn_threshold=True, learn_beta=True).build()
    task = nd.Classification.split(0.01 * x, np.zeros(200), encoder=nd.encoders.Static(8))
    nd.train_model(model, task, replace(PLAIN, epochs=8, learning_rate=0.5))
    assert min(layer.threshold.min() for layer in model[1::2]) > 0
    assert all(layer.beta.min() >= 0 and layer.beta.max() <= 1 for layer in model[1::2])
    nd.compile(nd.export(model, torch.as_tensor(task.sample()[0])), calibration=task.calibration())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("decay", "limit"), [(0, None), (0.1, 0.05)])
def test_adam_makes_torchs_updates(dtype, decay, limit):
    ours = nd.baselines.LastFrameMLP(TINY).to(dtype)
    ours.extra = nn.Parameter(torch.tensor(1.0, dtype=dtype))
    theirs, x = copy.deepcopy(ours), torch.as_tensor(blobs(16)[0], dtype=dtype)[None]
    fused = Adam(ours.parameters(), 0.01, decay, limit)
    plain = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=decay)
    for step in range(20):
        fused.learning_rate = plain.param_groups[0]["lr"] = 0.01 / (1 + step)
        # The extra parameter has a gradient on some steps only.
        losses = [
            model(x).square().mean() + (model.extra**2 if step % 3 == 2 else 0) for model in (ours, theirs)
        ]
        plain.zero_grad()
        losses[1].backward()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), limit or np.inf)
        plain.step()
        assert fused.descend(losses[0]) == pytest.approx(norm.item(), rel=1e-4)
    torch.testing.assert_close(weights(ours), weights(theirs), atol=1e-6, rtol=1e-5)


def test_adam_refuses_divergence_and_stale_graphs():
    weight = nn.Parameter(torch.ones(3))
    optimiser, stale = Adam([weight]), (weight * weight).sum()
    with pytest.raises(nd.InputError, match="diverged"):
        optimiser.descend((weight * np.inf).sum())
    assert weight.tolist() == [1, 1, 1]
    optimiser.descend(weight.sum())
    with pytest.raises(RuntimeError, match="inplace"):
        stale.backward()


def test_plain_settings_give_the_textbook_loop():
    ours, theirs = (replace(TINY, surrogate="fast_sigmoid").build() for _ in range(2))
    task = blob_task()
    batch = task.encoded(task.training.read(), task.encoder)
    options = {"weight_decay": 0, "logit_scale": 1, "cosine_decay": False, "max_gradient_norm": None}
    nd.train_model(ours, task, replace(PLAIN, batch_size=240, encode_once=True, **options))
    optimiser = torch.optim.Adam(theirs.parameters(), PLAIN.learning_rate)
    for _ in range(PLAIN.epochs):
        utils.reset(theirs)
        optimiser.zero_grad()
        counts = sum(theirs(frame) for frame in torch.as_tensor(batch.x))
        nn.functional.cross_entropy(counts, torch.as_tensor(batch.y)).backward()
        optimiser.step()
    torch.testing.assert_close(weights(ours), weights(theirs), atol=1e-4, rtol=0)


def ragged_task():
    x, y = blobs(60)
    return nd.Classification.split([(np.tile(x[i], (2 + i % 5, 1)), y[i]) for i in range(60)])


@pytest.mark.parametrize("make_task", [blob_task, ragged_task])
def test_encoding_once_changes_nothing(make_task):
    models = [TINY.build(), TINY.build()]
    histories = [
        nd.train_model(model, make_task(), replace(PLAIN, batch_size=8, patience=9, encode_once=once))
        for model, once in zip(models, (False, True), strict=True)
    ]
    assert histories[0] == histories[1]
    assert torch.equal(*map(weights, models))


@pytest.mark.parametrize("keep_best", [False, True])
def test_training_stops_when_validation_does_not_improve(keep_best):
    x, y = blobs(100, seed=1)
    task, model = blob_task(), nd.baselines.AveragePoolMLP(TINY)
    settings = replace(PLAIN, epochs=50, patience=4, learning_rate=0.002, keep_best=keep_best)
    # Against the wrong labels, learning makes the validation worse.
    history = nd.train_model(model, task, settings, validation=(x, 1 - y))
    curve = [epoch["validation_accuracy"] for epoch in history]
    assert len(curve) == np.argmax(curve) + 1 + 4
    assert curve[-1] < max(curve)
    wrong = nd.Classification(x, 1 - y, encoder=task.encoder, calibration=x).evaluate(model.simulator())
    assert wrong.scores.mean() == pytest.approx(max(curve) if keep_best else curve[-1])


def test_patience_holds_its_data_out_of_training():
    sizes = []

    def counting(x):
        sizes.append(len(x))
        return x[None]

    nd.train_model(TINY.build(), blob_task(counting), replace(PLAIN, epochs=1, batch_size=999, patience=1))
    assert sizes == [204, 36]


def test_bad_options_are_refused(monkeypatch):
    monkeypatch.setattr(batches, "MAX_ENCODED_VALUES", 100)
    model, task = TINY.build(), blob_task()
    for attempt, message in [
        (lambda: replace(TINY, surrogate="relu"), "no surrogate 'relu'"),
        (lambda: replace(TINY, slope=0), "slope must be"),
        (lambda: replace(PLAIN, patience=0), "patience must be"),
        (lambda: replace(PLAIN, noise=0.1, encode_once=True), "rules out noise"),
        (lambda: nd.train_model(model, task, replace(PLAIN, encode_once=True)), "holds at most 100"),
        (lambda: nd.train_model(model, task, validation=blobs(9)[0]), "has no labels"),
        (lambda: nd.train_model(model, nd.cartpole(), validation=blobs(9)), "in its environment"),
    ]:
        with pytest.raises(nd.InputError, match=message):
            attempt()
