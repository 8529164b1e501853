import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from fake_simulators import Memoryless, lean
from neurodyn.encoders import Static
from neurodyn.environments.cartpole import DIFFICULTIES
from neurodyn.environments.gym import CartPole
from neurodyn.tasks.builtin import cartpole
from neurodyn.tasks.control import Control, Purpose
from neurodyn.tasks.delayed import Delayed
from neurodyn_exporters.errors import InputError


def push_left(observations):
    return np.zeros((len(observations), 2))


class Clock(gymnasium.Env):
    """Shows the step's parity and pays for naming it. Its actions are 5 and 6, and its length is seeded."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now, self.length = 0, 2 * self.np_random.integers(2, 6)
        return np.float32([1, 0]), {}

    def step(self, action):
        assert self.now < self.length, "stepped after the end"
        reward, self.now = float(action == 5 + self.now % 2), self.now + 1
        return np.eye(2, dtype=np.float32)[self.now % 2], reward, self.now == self.length, False, {}


def clock_lengths(count):
    return np.array([2 * np.random.default_rng(s).integers(2, 6) for s in Purpose.EVALUATION.seeds(0, count)])


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_cartpole_is_a_gymnasium_environment(difficulty):
    env = gymnasium.make("neurodyn/CartPole-v0", difficulty=difficulty).unwrapped
    check_env(env, skip_render_check=True)
    assert env.difficulty == DIFFICULTIES[difficulty]


@pytest.mark.parametrize(("name", "length", "mass"), [("easy", 0.5, 0.1), ("very-hard", 1.5, 0.7)])
def test_the_physics_is_gymnasiums(name, length, mass):
    ours, theirs = CartPole(name), gymnasium.make("CartPole-v1").unwrapped
    theirs.length, theirs.masspole, theirs.total_mass, theirs.polemass_length = (
        length,
        mass,
        1 + mass,
        length * mass,
    )
    state, _ = ours.reset(seed=0)
    theirs.reset(seed=0)
    for _ in range(100):
        theirs.state, action = state.astype(float), int(lean(state[None]).argmax())
        state = ours.step(action)[0]
        # The force noise moves a velocity by about 0.015 N * 0.02 s / 1 kg.
        np.testing.assert_allclose(state, theirs.step(action)[0], atol=1e-6 if name == "easy" else 2e-3)


def test_baseline_policies_score_as_published():
    task = Control(DIFFICULTIES["easy"], shifted=DIFFICULTIES, episodes=400)
    rule, constant = (
        [task.evaluate(Memoryless(policy), name).scores.mean() for name in DIFFICULTIES]
        for policy in (lean, push_left)
    )
    np.testing.assert_allclose(rule, [200, 200, 199.7, 196.6], atol=3)
    np.testing.assert_allclose(constant, [8.3, 10.7, 13.3, 14.9], atol=1)


def test_vectorised_episodes_equal_separate_environments():
    task = Control(DIFFICULTIES["very-hard"], shifted={"gym": lambda: CartPole("very-hard")}, episodes=12)
    fast, slow = (next(task.inputs(Delayed(Memoryless(lean), 6), name)) for name in task.conditions)
    np.testing.assert_array_equal(fast, slow)
    assert 0 < (fast[-1] == 0).all(axis=1).sum() < 12


def test_a_stateful_policy_acts_late_with_zeros_at_first():
    task, lengths = Control(Clock, episodes=9), clock_lengths(9)
    returns = [task.evaluate(Delayed(Memoryless(), latency)).scores for latency in (0, 1, 2)]
    # Zeros choose the first action, which is right at step 0 and wrong at step 1.
    np.testing.assert_array_equal(returns, [lengths, np.ones(9), lengths - 1])


def test_a_reset_policy_waits_for_its_answer():
    task = Control(Clock, encoder=Static(3), episodes=9)
    np.testing.assert_array_equal(task.evaluate(Delayed(Memoryless(), 1)).scores, clock_lengths(9))
    (x,) = task.inputs(Memoryless())
    assert x.shape == (3, clock_lengths(9).sum(), 2)
    assert task.decide(x).shape == (x.shape[1],)


def test_a_stateful_policy_can_take_several_steps_per_move():
    task = Control(Clock, encoder=Static(3), stateful=True, episodes=9)
    np.testing.assert_array_equal(task.evaluate(Delayed(Memoryless(), 1)).scores, clock_lengths(9))
    assert task.decide(next(task.inputs(Memoryless())))[:4, 0].tolist() == [0, 1, 0, 1]


def test_the_batch_size_is_constant_and_play_stops_with_the_last_episode():
    simulator, task = Memoryless(), Control(Clock, episodes=131)
    np.testing.assert_array_equal(task.evaluate(simulator).scores, clock_lengths(131))
    assert (simulator.batches, simulator.steps) == ({66}, 20)
    assert sum(x.shape[1] for x in task.inputs(simulator)) == 131
    np.testing.assert_array_equal(task.evaluate(simulator, limit=5).scores, clock_lengths(5))


def test_purposes_never_share_an_episode():
    seeds = [{s for seed in range(3) for s in purpose.seeds(seed, 500)} for purpose in Purpose]
    assert len(set.union(*seeds)) == sum(map(len, seeds))


def test_calibration_covers_whole_episodes_that_are_not_scored():
    task = cartpole(normalisation=None)
    held, scored = task.calibration(Memoryless(lean)), next(task.inputs(Memoryless(lean)))
    assert (held.shape, scored.shape) == ((200, 32, 4), (200, 100, 4))
    assert not set(held[0, :, 0]) & set(scored[0, :, 0])


def test_any_gymnasium_id_plays_as_a_plain_loop_does():
    expected = []
    for seed in Purpose.EVALUATION.seeds(0, 3):
        env = gymnasium.make("CartPole-v1")
        env.reset(seed=seed)
        expected.append(next(steps for steps in range(1, 500) if env.step(0)[2]))
    assert Control("CartPole-v1", episodes=3).evaluate(Memoryless(push_left)).scores.tolist() == expected


def test_max_steps_ends_an_episode():
    assert Control(Clock, episodes=2, max_steps=3).evaluate(Memoryless()).scores.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ("Nowhere-v0", "Nowhere"),
        ("Pendulum-v1", "Box actions"),
        ("FrozenLake-v1", "Discrete observations"),
        (Clock(), "a function that makes"),
        (lambda one=Clock(): one, "same object"),  # noqa: B008
        (list, "not a Gymnasium environment"),
        ("CartPole-v1", "4 outputs but the environment has 2 actions"),
    ],
)
def test_unusable_environments_are_named(environment, message):
    with pytest.raises(InputError, match=message):
        Control(environment, episodes=2).evaluate(Memoryless())
