"""Both actors against a plain loop over the model itself, differentiated by torch."""

import copy

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import surrogate, utils
from torch import nn

import neurodyn as nd
from neurodyn.baselines import LSTM, Baseline, LayerNormLSTM, LayerNormMLP
from neurodyn.rl.learner import make_actor
from neurodyn.rl.stack_actor import StackActor
from neurodyn.rl.stages import read_stages
from neurodyn.rl.torch_actor import TorchActor
from neurodyn.training.session import seeded

CPU = torch.device("cpu")
SIZES = nd.Architecture((4,), (40, 9), 2)


def spiking(inputs=4, recurrent=False, **options):
    def neurons(width):
        own = {"beta": torch.rand(width), "threshold": 0.3, "spike_grad": surrogate.fast_sigmoid(3)} | options
        if recurrent:
            return snn.RLeaky(linear_features=width, init_hidden=True, **own)
        return snn.Leaky(init_hidden=True, **own)

    return nn.Sequential(nn.Linear(inputs, 70), neurons(70), nn.Linear(70, 9), neurons(9), nn.Linear(9, 2))


MODELS = {
    "leaky": spiking,
    "rare spikes": lambda: spiking(threshold=1.2, beta=0.9),
    "zero reset": lambda: spiking(reset_mechanism="zero"),
    "learned leaks": lambda: spiking(learn_beta=True),
    "rleaky": lambda: spiking(recurrent=True),
    "mlp": lambda: LayerNormMLP(SIZES),
    "lstm": lambda: LSTM(SIZES),
    "normalised lstm": lambda: LayerNormLSTM(SIZES),
}


def plain_scores(model, episode, stateful, latency, cut):
    outputs, state = [], None
    neurons = [module for module in model.modules() if isinstance(module, snn.SpikingNeuron)]
    for move, frames in enumerate(torch.as_tensor(episode.frames)):
        if not (move and stateful):
            for module in neurons:
                module.reset_mem()
        elif cut and not move % cut:
            state = state and [tuple(part.detach() for part in layer) for layer in state]
            for module in neurons:
                module.mem = module.mem.detach()
                if isinstance(module, snn.RLeaky):
                    module.spk = module.spk.detach()
        for frame in frames:
            if isinstance(model, Baseline):
                output, state = model.advance(frame[None, None], state)
            else:
                output = model(frame[None])
            outputs.append(output.reshape(-1))
    late = torch.stack([torch.zeros(2)] * latency + outputs)[: len(outputs)]
    return late.view(len(episode), -1, 2).sum(1)


def descended(model, parameters):
    """The model's weights after a unit step against the gradient, less those before."""
    before = copy.deepcopy(model.state_dict())
    for parameter in parameters:
        parameter.detach().sub_(parameter.grad)
    return {name: before[name] - value for name, value in model.state_dict().items()}


def compare(build, task, latency, cut, general=False, seeds=range(16)):
    with seeded(0):
        model = build()
    twin = copy.deepcopy(model)
    settings = nd.ReinforceSettings(latency_steps=latency, gradient_moves=cut)
    actor = TorchActor(model, task, latency, CPU) if general else make_actor(model, task, settings)
    assert general or isinstance(actor, StackActor)
    episodes = actor.play(seeds, np.random.default_rng(0))
    expected = torch.cat([plain_scores(twin, each, task.stateful, latency, cut) for each in episodes])
    d_scores, scores = np.random.default_rng(1).normal(size=expected.shape) / len(expected), []
    actor.differentiate(episodes, lambda own, span: scores.append(own.copy()) or d_scores[span])
    np.testing.assert_allclose(np.concatenate(scores), expected.detach(), atol=2e-5)
    expected.backward(torch.as_tensor(d_scores).float())
    ours, theirs = descended(model, actor.parameters), descended(twin, twin.parameters())
    for name, _ in twin.named_parameters():
        assert theirs[name].abs().max() > 1e-5
    torch.testing.assert_close(ours, theirs, atol=3e-6, rtol=1e-3)
    actor.close()
    assert all(parameter.is_contiguous() for parameter in model.parameters())
    utils.reset(twin)


def test_feedback_too_large_for_the_cache_is_multiplied_in_order():
    compare(lambda: LSTM(nd.Architecture((4,), (164,), 2)), nd.cartpole(), 0, None, seeds=range(2))


@pytest.mark.parametrize(("latency", "cut"), [(0, None), (0, 1), (3, 5)])
@pytest.mark.parametrize("name", MODELS)
def test_the_fused_actor_has_the_plain_loops_scores_and_gradients(name, latency, cut):
    compare(MODELS[name], nd.cartpole(), latency, cut)


@pytest.mark.parametrize("name", ["leaky", "rleaky", "normalised lstm"])
def test_so_has_the_general_actor(name):
    compare(MODELS[name], nd.cartpole(), 3, None, general=True)


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize(("stateful", "latency"), [(False, 0), (True, 2)])
def test_with_several_frames_per_move(stateful, latency, general):
    task = nd.Control("CartPole-v1", encoder=nd.encoders.Duffing.preset("control"), stateful=stateful)
    compare(lambda: spiking(12), task, latency, None, general, range(5))


def test_an_episode_just_played_needs_no_replay():
    compare(spiking, nd.cartpole(), 2, 1, seeds=[3])


@pytest.mark.parametrize(("encoder", "latency"), [(None, 3), (nd.encoders.Static(3), 0)])
def test_both_actors_play_the_episodes_that_the_float_simulator_does(encoder, latency):
    run = nd.train("cartpole", encoder=encoder, hidden=(32, 16), updates=6, episodes=16)
    expected = run.task.returns(nd.Delayed(nd.Reference(run.network), latency), range(8))
    assert len(set(expected)) > 2
    for actor in (
        make_actor(run.model, run.task, nd.ReinforceSettings()),
        TorchActor(run.model, run.task, latency, CPU),
    ):
        assert [episode.rewards.sum() for episode in actor.play(range(8))] == list(expected)
        actor.close()


@pytest.mark.parametrize("general", [False, True])
def test_exploration_draws_from_the_softmax(general):
    model, task = spiking(), nd.cartpole()
    model[-1].weight.data.zero_()
    model[-1].bias.data = torch.tensor([0.3, 0.7]).log()
    settings = nd.ReinforceSettings(latency_steps=0)
    actor = TorchActor(model, task, 0, CPU) if general else make_actor(model, task, settings)
    actions = np.concatenate([e.actions for e in actor.play(range(300), np.random.default_rng(0))])
    assert actions.mean() == pytest.approx(0.7, abs=0.03)


def frozen():
    model = spiking()
    model[0].weight.requires_grad = False
    return model


def hooked():
    model = spiking()
    model[0].register_forward_hook(lambda module, x, y: 2 * y)
    return model


def shared():
    twice = nn.Linear(4, 4)
    return nn.Sequential(twice, snn.Leaky(0.5, init_hidden=True), twice)


@pytest.mark.parametrize(
    "build",
    [
        frozen,
        hooked,
        shared,
        lambda: spiking(reset_delay=False),
        lambda: spiking(beta=0.5, learn_beta=True),
        lambda: spiking(beta=1.5),
        lambda: spiking().double(),
        lambda: nn.Sequential(nn.Linear(4, 8), snn.Synaptic(0.5, 0.5, init_hidden=True), nn.Linear(8, 2)),
    ],
)
def test_what_the_stack_would_compute_differently_is_left_to_the_general_actor(build):
    assert read_stages(build()) is None
