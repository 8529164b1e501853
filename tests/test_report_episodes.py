"""What a report shows of environments and of training."""

import base64
import io
import json
from collections import Counter

import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageSequence

import neurodyn as nd
from neurodyn.checking.animation import MAX_FRAMES, animate
from neurodyn.checking.figures import learning_figure, score_figure
from neurodyn.checking.learning import learning_curves
from neurodyn.checking.playing import Episode
from neurodyn.environments import lunarlander
from neurodyn.tasks.control import Purpose
from neurodyn.tasks.delayed import Delayed
from small_networks import mlp

NETWORK = mlp(4, 8, 2)
QUICK = {"on": "float,fixed"}


class Counting(gymnasium.Env):
    """Earns its action at each step, and draws what it has earned as a shade of grey."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Discrete(2, start=1)

    def __init__(self, steps=6, calls=None):
        self.steps, self.calls = steps, Counter() if calls is None else calls

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.calls["reset", seed] += 1
        self.left, self.earned = self.steps, 0
        return self.np_random.random(4, np.float32), {}

    def step(self, action):
        self.left, self.earned = self.left - 1, self.earned + action
        return self.np_random.random(4, np.float32), float(action), not self.left, False, {}

    def render(self):
        self.calls["render"] += 1
        return np.full((20, 30, 3), self.earned % 256, np.uint8) if self.render_mode else None


def played(environment, policy, seed=0):
    env, actions, rewards = environment(), [], []
    observation, ended = env.reset(seed=seed)[0], ()
    while not any(ended):
        actions.append(policy(env, observation))
        observation, reward, *ended, _ = env.step(int(env.action_space.start) + actions[-1])
        rewards.append(reward)
    return Episode(environment, seed, np.array(actions), np.array(rewards), observation)


def frames(url):
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    return [frame.convert("RGB") for frame in ImageSequence.Iterator(image)]


def test_scores_and_first_episodes_are_those_of_playing_by_hand():
    task = nd.cartpole(seed=3)
    task.episodes = 131  # two batches, with a spare seed
    program = nd.compile(NETWORK)
    report = nd.check(NETWORK, task, program=program, **QUICK)
    simulators = {"float-delayed": Delayed(nd.Reference(NETWORK), 2), "fixed": nd.Emulator(program)}
    for row in report.details:
        episodes = report.deployment.first_episodes[row.name]
        assert list(episodes) == list(simulators)
        for name, simulator in simulators.items():
            returns = task.evaluate(simulator, row.name).scores
            assert (row.samples, row.scores[name]) == (131, returns.mean())
            assert task.returns(simulator, [episodes[name].seed], row.name) == returns[0]
            assert episodes[name].rewards.sum() == returns[0]
    bars = score_figure(report).axes[0].collections[-1].get_segments()
    assert [tuple(bar[:, 1]) for bar in bars] == [row.intervals["fixed"] for row in report.details]
    assert report.to_html().count("<picture>") == 2


def test_each_simulator_plays_an_episode_once_and_only_a_page_draws():
    calls = Counter()
    report = nd.check(NETWORK, nd.Control(lambda: Counting(calls=calls), episodes=3), **QUICK)
    assert json.loads(report.to_json())["error_bound"] is None
    assert [calls["reset", seed] for seed in Purpose.EVALUATION.seeds(0, 3)] == [len(report.scores)] * 3
    assert str(report)
    assert calls["render"] == 0
    assert "<picture>" in report.to_html()
    assert calls["render"] == 2 * 7


def test_each_side_shows_its_own_episode_and_the_shorter_waits():
    left, right = played(Counting, lambda *_: 0), played(lambda: Counting(steps=3), lambda *_: 1)
    animation = animate({"float": left, "fixed": right})
    shades = [[frame.getpixel((x, 100))[0] for frame in frames(animation.moving)] for x in (100, 600)]
    assert shades == [[0, 1, 2, 3, 4, 5, 6], [0, 2, 4, 6, 6, 6, 6]]
    assert (animation.steps_per_frame, animation.speed) == (1, 1)
    assert frames(animation.still)[0].tobytes() == frames(animation.moving)[-1].tobytes()


def test_a_long_episode_skips_steps_and_still_shows_its_end():
    episode = played(lambda: Counting(steps=10_001), lambda *_: 0)
    animation = animate({"float": episode, "fixed": episode})
    shown = frames(animation.moving)
    assert len(shown) <= MAX_FRAMES + 1
    assert shown[-1].getpixel((100, 100))[0] == 10_001 % 256
    assert animation.speed == animation.steps_per_frame == 126


def test_drawing_does_not_change_a_landing():
    """The exhaust's particles are bodies in the same world, and exist only when it is drawn."""
    pytest.importorskip("Box2D")
    from gymnasium.envs.box2d.lunar_lander import heuristic

    episode = played(lunarlander.DIFFICULTIES["easy"], heuristic)
    assert episode.rewards[-1] == 100
    animation = animate({"float": episode, "fixed": episode})
    assert len(frames(animation.moving)) > 30
    assert len(animation.moving) < 500_000


@pytest.mark.parametrize(
    "environment",
    [
        "CartPole-v1",
        lambda: gymnasium.make("CartPole-v1"),
        lambda render_mode=None: gymnasium.make("CartPole-v1", render_mode=render_mode),
        lambda: gymnasium.make("CartPole-v1", render_mode="rgb_array"),
    ],
    ids=["id", "factory", "factory with a mode", "factory that draws"],
)
def test_a_users_environment_is_drawn(environment):
    report = nd.check(NETWORK, nd.Control(environment, episodes=1), **QUICK)
    assert len(frames(animate(report.deployment.first_episodes["original"]).moving)) > 3


def test_a_policy_that_is_waited_for_is_not_said_to_be_late():
    task = nd.Control(Counting, encoder=nd.encoders.Static(3), episodes=1)
    report = nd.check(NETWORK, task, **QUICK)
    assert list(report.deployment.first_episodes["original"]) == ["float", "fixed"]
    assert "neither acts late" in report.to_html()


class Blind(Counting):
    metadata = {}  # noqa: RUF012


class Broken(Counting):
    def render(self):
        raise ImportError("no <module>\nnamed sdl")


class Disturbed(Counting):
    def render(self):
        self.np_random.random()
        return super().render()


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        (Blind, "the environment has no render mode"),
        (Broken, "the environment failed to draw (ImportError: no &lt;module&gt; named sdl)."),
        (Disturbed, "the same seed and actions gave another episode"),
    ],
)
def test_one_sentence_stands_for_what_cannot_be_shown(environment, reason):
    page = nd.check(
        NETWORK, nd.Control(environment, shifted={"b": environment}, episodes=2), **QUICK
    ).to_html()
    assert f"There is no animation of original, because {reason}" in page
    assert (page.count("no animation"), page.count("<picture>")) == (1, 0)


def test_returns_are_drawn_against_steps_and_carried_over_fine_tuning():
    history = [
        {"update": 1, "steps": 10, "return": np.nan},
        {"update": 2, "steps": 30, "return": 5.0, "validation": 7.0},
        {"update": 1, "steps": 40, "return": 6.0},
    ]
    (axes,) = learning_figure(learning_curves(history)).axes
    training, validation, restart = (line.get_xydata().tolist() for line in axes.lines)
    assert (training, validation, restart[0][0]) == ([[30, 5], [70, 6]], [[30, 7]], 30)
    assert axes.get_xlabel() == "environment steps"
    del history[0]["steps"]
    curves = learning_curves(history)
    assert (curves.counter, curves.restarts) == ("updates", (2,))


def test_a_classifier_run_brings_its_own_curves():
    run = nd.train("digits", epochs=2, hidden=8)
    curves = nd.check(run, on="float", limit=5).curves
    assert curves.counter == "epochs"
    for quantity in ("accuracy", "loss"):
        (points,) = curves.panels[quantity].values()
        assert points.tolist() == [[1, 2], [epoch[quantity] for epoch in run.history]]


def test_a_history_that_says_nothing_is_left_out_and_a_wrong_one_is_refused():
    assert learning_curves([]) is learning_curves([{"epoch": 1, "loss": "low"}]) is None
    with pytest.raises(nd.InputError, match="list of dicts"):
        nd.check(NETWORK, nd.cartpole(), history=[0.5, 0.4])
