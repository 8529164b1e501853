import gymnasium
import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import neurodyn as nd
from neurodyn.rl import loop
from neurodyn.rl.actor import Episode, choice_gradient, log_softmax
from neurodyn.rl.initial import orthogonal
from neurodyn.rl.ppo import PPO, ClippedLoss, advantages
from neurodyn.rl.reinforce import Reinforce, move_weights
from neurodyn.training.session import seeded


class Treadmill(gymnasium.Env):
    """Earns 1 at each of 5 steps, which look alike. Its actions are numbered from 3."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2, start=3)

    def __init__(self, terminates=False, observation=1.0):
        self.terminates, self.observation = terminates, np.full(1, observation, np.float32)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert action in (3, 4)
        self.steps += 1
        over = self.steps == 5
        return self.observation, 1.0, over and self.terminates, over and not self.terminates, {}


class Recall(gymnasium.Env):
    """Shows a sign, then nothing for three steps, and then rewards naming the sign."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.steps = int(self.np_random.integers(2)), 0
        return np.full(1, 2 * self.side - 1, np.float32), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == 4
        return np.zeros(1, np.float32), float(over and action == self.side), over, False, {}


def fused(inputs=1, actions=2):
    return nd.Architecture((inputs,), (32,), actions, spiking_output=False).build(0)


def general(inputs=1, actions=2):
    with seeded(0):
        neurons = snn.Synaptic(0.5, 0.8, init_hidden=True)
        return nn.Sequential(nn.Linear(inputs, 32), neurons, nn.Linear(32, actions))


def test_move_weights_by_hand():
    centred = np.array([0.5, 1, -0.5])  # the returns are [2, 2] and [1, 0]
    np.testing.assert_allclose(
        move_weights([np.array([1, 2]), np.array([1])], 0.5), centred / np.sqrt(0.5) / 3
    )
    np.testing.assert_allclose(move_weights([np.array([2, 0, 4])], 0.5), [0, -1, 1], atol=1e-7)  # [3, 2, 4]
    assert move_weights([np.array([5.0])], 0.5).tolist() == [0]


@pytest.mark.parametrize(("terminated", "expected"), [(True, [0.5, -2]), (False, [1.5, 2])])
def test_advantages_bootstrap_only_where_time_ran_out(terminated, expected):
    episode = Episode(None, None, np.zeros(2), np.array([1.0, 2.0]), terminated)
    settings = nd.PPOSettings(discount=0.5, gae_lambda=0.5, reward_scale=1)
    # The errors are 1 + 4 / 2 - 2 = 1, and 2 - 4 or 2 + 8 / 2 - 4.
    np.testing.assert_allclose(advantages(episode, np.array([2.0, 4.0, 8.0]), settings), expected)


def test_the_losses_have_the_gradients_that_torch_derives():
    rng, settings = np.random.default_rng(0), nd.PPOSettings(entropy_weight=0.3)
    old, actions, gains = rng.normal(size=(200, 3)), rng.integers(3, size=200), rng.normal(size=200)
    new = torch.tensor(old + 0.3 * rng.normal(size=old.shape), requires_grad=True)
    policy, played = (torch.distributions.Categorical(logits=torch.as_tensor(s)) for s in (new, old))
    taken, weights = policy.log_prob(torch.tensor(actions)), torch.tensor(gains)
    ratio = (taken - played.log_prob(torch.tensor(actions))).exp()
    objective = torch.minimum(ratio * weights, ratio.clamp(0.8, 1.2) * weights) + 0.3 * policy.entropy()
    loss, scores, spans = (
        ClippedLoss(actions, gains, settings),
        new.detach().numpy(),
        (slice(70), slice(70, 200)),
    )
    for span in spans:
        loss(old[span], span)
    ours = np.concatenate([loss(scores[span], span) for span in spans])
    np.testing.assert_allclose(
        ours, torch.autograd.grad(-objective.mean(), new, retain_graph=True)[0], atol=1e-12
    )
    ours = choice_gradient(np.exp(log_softmax(scores)), actions, gains)
    np.testing.assert_allclose(ours, torch.autograd.grad(-(taken * weights).sum(), new)[0], atol=1e-12)


@pytest.mark.parametrize("build", [fused, general])
@pytest.mark.parametrize(
    ("terminates", "max_steps", "value"), [(False, 99, 2), (True, 3, 2), (True, 99, 1.6125)]
)
def test_the_critic_tells_a_time_limit_from_an_end(build, terminates, max_steps, value):
    """At a discount of 1/2, an endless run is worth 2. With an end, the mean of 2 - 2^-k for k = 0 to 4."""
    task = nd.Control(lambda: Treadmill(terminates), max_steps=max_steps)
    settings = nd.PPOSettings(
        updates=40, rollout_steps=5, discount=0.5, gae_lambda=1, reward_scale=1, critic_hidden=(16,)
    )
    with PPO(build(), task, settings) as learner:
        for _ in range(settings.updates):
            learner.learn(learner.collect())
        assert learner.networks["critic"](torch.ones(1, 1, 1)).item() == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize("build", [fused, general])
@pytest.mark.parametrize(
    "settings",
    [nd.PPOSettings(updates=15, rollout_steps=256), nd.ReinforceSettings(updates=40, episodes=32)],
    ids=["ppo", "reinforce"],
)
def test_a_policy_learns_to_remember_despite_the_chips_latency(build, settings):
    model, task = build(), nd.Control(Recall)
    nd.train_model(model, task, settings)
    program = nd.compile(
        network := nd.export(model, torch.ones(1, 1)), calibration=task.calibration(nd.Reference(network))
    )
    assert task.evaluate(nd.Emulator(program), task.conditions[0]).scores.mean() == 1


def test_ppo_learns_an_environment_of_gymnasiums_own():
    settings = nd.PPOSettings(updates=30, rollout_steps=1024, validation_episodes=8)
    history = nd.train_model(fused(4), nd.Control("CartPole-v1", normalisation=lambda x: 5 * x), settings)
    assert history[0]["return"] < 30
    assert max(entry.get("validation", 0) for entry in history) > 200


def test_validation_leaves_training_as_it_was():
    def trained(validates):
        model = fused(4)
        with Reinforce(model, nd.cartpole(), nd.ReinforceSettings(episodes=1)) as learner:
            for _ in range(20):
                episodes = learner.collect()
                if validates:
                    learner.validate(2)
                learner.learn(episodes)
        return model.state_dict()

    torch.testing.assert_close(trained(True), trained(False), rtol=0, atol=0)


@pytest.mark.parametrize("build", [fused, general])
@pytest.mark.parametrize(
    "settings",
    [
        nd.PPOSettings(updates=6, rollout_steps=100, validate_every=2, validation_episodes=4),
        nd.ReinforceSettings(updates=6, episodes=4, validate_every=2),
    ],
    ids=["ppo", "reinforce"],
)
def test_an_interrupted_training_resumes_to_the_same_weights(build, settings, tmp_path, monkeypatch):
    whole, resumed, path = build(4), build(4), tmp_path / "progress"
    expected = nd.train_model(whole, nd.cartpole(), settings)
    learn, made = loop.Learner.learn, []

    def interrupted(learner, episodes):
        learn(learner, episodes)
        made.append(learner.updates)
        if len(made) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(loop.Learner, "learn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        nd.train_model(build(4), nd.cartpole(), settings, checkpoint=path)
    assert nd.train_model(resumed, nd.cartpole(), settings, checkpoint=path) == expected
    assert made == [1, 2, 3, 4, 4, 5, 6]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_is_not_resumed_or_replaced_by_another_training(tmp_path):
    path, other = tmp_path / "progress.npz", tmp_path / "results.npz"
    nd.train("cartpole", updates=1, episodes=2, checkpoint=path)
    np.savez(other, x=[1])
    before = path.read_bytes(), other.read_bytes()
    for changes, message in [
        ({"checkpoint": path, "learning_rate": 0.5}, "learning_rate differs"),
        ({"checkpoint": path, "hidden": 8}, "the initial model differs"),
        ({"checkpoint": other}, "not a neurodyn checkpoint"),
    ]:
        with pytest.raises(nd.InputError, match=message):
            nd.train("cartpole", updates=1, episodes=2, **changes)
    assert (path.read_bytes(), other.read_bytes()) == before
    assert len(nd.train("cartpole", updates=3, episodes=2, checkpoint=path).history) == 4


def test_learned_leaks_move_apart_and_stay_in_range():
    model = nd.train("cartpole", beta=0.98, learn_beta=True, recurrent=True, updates=10, episodes=8).model
    assert model[1].beta.max() == 1
    assert 0 < model[1].beta.min() < 0.97
    assert model[1].threshold == 1


def test_orthogonal_weights_have_their_gains():
    model = orthogonal(nd.Architecture((4,), (8,), 2, spiking_output=False, recurrent=True).build(), 0)
    for weight, gain in (model[0].weight, 2**0.5), (model[1].recurrent.weight, 0.5), (model[2].weight, 0.01):
        np.testing.assert_allclose(torch.linalg.svdvals(weight.detach()), gain, rtol=1e-5)


def test_a_lander_run_is_saved_and_opened(tmp_path):
    run = nd.train("lunarlander", updates=1, rollout_steps=50, validation_episodes=1, critic_hidden=(8,))
    run.save(tmp_path / "run")
    opened = nd.load_run(tmp_path / "run")
    assert (opened.settings, opened.history) == (run.settings, run.history)
    ours, theirs = (r.task.evaluate(nd.Reference(r.network), "hard", 2).scores for r in (run, opened))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nd.PPOSettings(gae_lambda=2), "gae_lambda must be"),
        (lambda: nd.PPOSettings(critic_hidden=()), "critic_hidden must be"),
        (lambda: nd.train("digits", checkpoint="x"), "checkpoints are for policies"),
        (lambda: nd.train_model(fused(1, 3), nd.Control(Treadmill)), "one output per action"),
        (
            lambda: nd.train_model(fused(), nd.Control(lambda: Treadmill(observation=np.nan))),
            "NaN or infinity",
        ),
        (
            lambda: nd.train_model(general(), nd.Control(Recall), nd.PPOSettings(gradient_moves=1)),
            "gradient_moves",
        ),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(nd.InputError, match=message):
        call()
