import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import neurodyn as nd
from neurodyn.environments.box2d import LunarLander, lunar_lander
from neurodyn.environments.lunarlander import DIFFICULTIES, Difficulty


def play(env, seed, policy=lunar_lander.heuristic):
    observation, _ = env.reset(seed=seed)
    observations, rewards, over = [observation], [], False
    while not over:
        observation, reward, terminated, truncated, _ = env.step(policy(env, observation))
        observations.append(observation)
        rewards.append(reward)
        over = terminated or truncated
    return np.array(observations), np.array(rewards), terminated


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
@pytest.mark.parametrize("name", ["LunarLander", "CartPole"])
def test_gymnasiums_checker_passes(name, difficulty, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gymnasium.make(f"neurodyn/{name}-v0", difficulty=difficulty).unwrapped)


def test_without_changes_it_is_gymnasiums_lander():
    ours, theirs = play(Difficulty(1, 0, 0, 1, 10)(), 0), play(gymnasium.make("LunarLander-v3"), 0)
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_array_equal(ours[1], theirs[1])


def test_an_episode_depends_on_its_seed_alone():
    used = LunarLander("very-hard")
    other = play(used, 1)[0]
    copy = pickle.loads(pickle.dumps(used))
    np.testing.assert_array_equal(play(used, 2)[0], play(copy, 2)[0])
    assert not np.array_equal(other[0], play(used, 2)[0][0])


def test_the_first_observation_has_the_scaled_velocity_and_the_first_reward_its_effect():
    plain, slow = Difficulty(1, 0, 0, 1, 2)(), Difficulty(1, 0, 0, 0.3, 2)()
    (before, _), (after, info) = plain.reset(seed=0), slow.reset(seed=0)
    np.testing.assert_allclose(after[2:4], 0.3 * before[2:4], rtol=1e-6)
    assert after[2] == pytest.approx(slow.lander.linearVelocity.x * 10 / 50)
    assert info["launch_reward"] > 30
    assert slow.step(0)[1] == pytest.approx(info["launch_reward"], rel=0.15)


@pytest.mark.parametrize("name", DIFFICULTIES)
def test_free_fall_follows_newton(name):
    env, accelerations = LunarLander(name), []
    for seed in range(20):
        env.reset(seed=seed)
        mass = sum(body.mass for body in env.drawlist)
        momenta = []
        for _ in range(30):
            momenta.append(sum(body.mass * np.array(body.linearVelocity.tuple) for body in env.drawlist))
            env.step(0)
        accelerations += list(np.diff(momenta, axis=0) * 50 / mass)
    level = DIFFICULTIES[name]
    spread_n = np.array([np.sqrt(level.wind_n**2 / 3 + level.turbulence_n**2), level.turbulence_n])
    standard_error = spread_n / mass / np.sqrt(len(accelerations))
    assert all(abs(np.mean(accelerations, 0) - [0, -10 * level.gravity_scale]) < 4 * standard_error + 1e-3)
    np.testing.assert_allclose(mass * np.std(accelerations, 0), spread_n, rtol=0.1, atol=0.01)


def test_ending_outside_the_zone_costs_50():
    ends = [play(Difficulty(1, 0, 0, 1, 0.9)(), seed, lambda *_: 0) for seed in range(12)]
    outside = [abs(observations[-1, 0]) > 0.27 for observations, _, _ in ends]
    assert 0 < sum(outside) < len(ends)
    assert [rewards[-1] for _, rewards, _ in ends] == [-150 if far else -100 for far in outside]


def test_hovering_is_cut_short_at_1000_steps():
    def hover(env, observation):
        return lunar_lander.heuristic(env, observation - np.eye(8)[1] * 0.7)

    _, rewards, terminated = play(LunarLander(), 0, hover)
    assert (len(rewards), terminated) == (1000, False)


def test_an_unknown_difficulty_is_named():
    with pytest.raises(nd.InputError, match="no difficulty 'brutal'; it has easy, medium"):
        LunarLander("brutal")
