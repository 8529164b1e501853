import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn
from torch.nn.utils import parametrize

from neurodyn.encoders import Static
from neurodyn.models import Architecture
from neurodyn.progress import progress
from neurodyn.tasks.builtin import cartpole
from neurodyn.tasks.classification import Classification
from neurodyn.tasks.delayed import Delayed
from neurodyn.training.policy import Policy, chip_latency_steps
from neurodyn.training.recipes import train, train_model
from neurodyn.training.sequence import over_time
from neurodyn.training.session import seeded
from neurodyn.training.settings import ClassifierSettings, ReinforceSettings
from neurodyn_exporters.capture import export
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.reference import Reference
from neurodyn_hw_targets.compiler import compile
from neurodyn_hw_targets.emulator import Emulator

CPU = torch.device("cpu")


def float_and_fixed(run):
    reference = Reference(run.network)
    program = compile(run.network, calibration=run.task.calibration(reference))
    late = Delayed(reference, program.latency_steps)
    return run.task.evaluate(late), run.task.evaluate(Emulator(program))


def weights(model):
    return torch.cat([parameter.detach().ravel() for parameter in model.parameters()])


@pytest.mark.parametrize("seed", range(2))
def test_digits_are_learned_with_wide_margins(seed):
    exact, fixed = float_and_fixed(train("digits", seed=seed))
    assert exact.scores.mean() >= 0.96
    assert (exact.decisions == fixed.decisions).mean() >= 0.99


@pytest.mark.parametrize(("seed", "encoder"), [*((seed, None) for seed in range(5)), (0, Static(4))])
def test_cartpole_is_solved_in_float_and_fixed_point(seed, encoder):
    for outcome in float_and_fixed(train("cartpole", seed=seed, encoder=encoder)):
        assert len(outcome.scores) == 100
        assert outcome.scores.mean() >= 195


def test_mnist_trains_by_default(reference_data):
    exact, fixed = float_and_fixed(train(reference_data / "mnist_5k.csv.gz"))
    assert min(exact.scores.mean(), fixed.scores.mean()) >= 0.93


@pytest.mark.parametrize(("task", "short"), [("digits", {"epochs": 1}), ("cartpole", {"updates": 2})])
def test_the_seed_decides_the_run_and_global_randomness_is_untouched(task, short):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (train(task, seed=seed, hidden=16, **short) for seed in (1, 1, 2))
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_array_equal(before[1], np.random.get_state()[1])  # noqa: NPY002
    assert torch.equal(weights(first.model), weights(again.model))
    assert first.history == again.history != other.history


class Explicit(nn.Module):
    """The tutorials' style: the caller holds the state."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.hidden, self.lif, self.head = nn.Linear(inputs, 32), snn.Leaky(beta=0.5), nn.Linear(32, outputs)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x, mem):
        spikes, mem = self.lif(self.hidden(x), mem)
        return self.head(self.dropout(spikes)), mem


class Coarse(nn.Module):
    def forward(self, weight):
        return weight + ((8 * weight).round() / 8 - weight).detach()


def test_a_users_model_trains_on_sequences_of_any_length():
    rng = np.random.default_rng(0)
    data = [(rng.poisson(np.roll([1.5, 0.2, 0.2], i), (rng.integers(4, 9), 3)), i % 3) for i in range(120)]
    task = Classification.split(data)
    with seeded(0):
        model = Explicit(3, 3).eval()
    history = train_model(model, task, ClassifierSettings(epochs=15, batch_size=16, learning_rate=0.02))
    assert history[-1]["loss"] < 0.3 * history[0]["loss"]
    assert not model.training
    assert task.evaluate(Policy(model, over_time(model), task.sample(), CPU)).scores.mean() > 0.9


def test_a_users_policy_trains_as_its_sequential_twin_does(monkeypatch):
    # The fused actor would draw the twin's exploration in another order.
    monkeypatch.setattr("neurodyn.rl.learner.read_stages", lambda model: None)
    with seeded(0):
        model = Explicit(4, 2)
    twin, settings = Architecture((4,), (32,), 2, 0.5, spiking_output=False).build(0), ReinforceSettings(30)
    history = train_model(model, cartpole(), settings)
    assert history[-1]["return"] > 2 * history[0]["return"]
    assert history == train_model(twin, cartpole(), settings)


@pytest.mark.parametrize("task", ["digits", "cartpole"])
def test_training_continues_from_the_current_weights_through_a_parametrisation(task):
    digits = task == "digits"
    run = train(task, hidden=32, **({"epochs": 5} if digits else {}))
    parametrize.register_parametrization(run.model[0], "weight", Coarse())
    before = weights(run.model)
    settings = (
        ClassifierSettings(1, learning_rate=1e-4) if digits else ReinforceSettings(2, learning_rate=1e-4)
    )
    history = train_model(run.model, run.task, settings)
    assert history[0]["accuracy"] > 0.7 if digits else history[0]["return"] > 150
    assert (weights(run.model) - before).abs().max() < 0.01
    assert not digits or not torch.equal(weights(run.model), before)


def test_each_synapse_layer_costs_a_step():
    model = Architecture((4,), (8, 8), 2, spiking_output=False).build()
    sample = cartpole().sample()
    assert chip_latency_steps(model, sample) == compile(export(model, sample[0])).latency_steps == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train("digit"), "choose digits, cartpole"),
        (lambda: train("absent.csv"), "no such data file"),
        (lambda: train("digits", epoch=3), "no setting 'epoch'"),
        (lambda: train("digits", epochs=0), "epochs must be"),
        (lambda: train("digits", seed=-1), "seed must be"),
        (lambda: train("digits", beta=1.5), "beta must be"),
        (lambda: train("digits", hidden=(0,)), "positive widths"),
        (lambda: train("digits", hidden=(10**5, 10**5)), "the limit is"),
        (lambda: train("digits", label="y"), "no label column"),
        (lambda: train("digits", device="abacus"), "'abacus' cannot be used"),
        (
            lambda: train_model(nn.Linear(1, 1), Classification(np.ones((5, 1, 1)))),
            "no labelled training data",
        ),
        (lambda: train_model(nn.Linear(4, 2), cartpole(), ClassifierSettings()), "takes ReinforceSettings"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_goes_to_stderr_and_only_to_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with progress("[bold]digits", 2) as tick:
        tick("loss 1")
    out, err = capsys.readouterr()
    assert (out, "[bold]digits" in err, bool(err)) == ("", terminal, terminal)
