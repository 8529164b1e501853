"""Episodes that advance together, so that one simulator step serves them all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

Environment = str | Callable[[], Any]


class Lockstep(Protocol):
    """Started episodes. A factory may offer its own vectorised ones, as `factory.lockstep(seeds)`."""

    action_count: int

    def observe(self) -> Array:
        """(episodes, ...) observations. Those of ended episodes are ignored."""

    def step(self, actions: Array, live: Array) -> tuple[Array, Array, Array]:
        """Take action indices in the `live` episodes; return their rewards, terminations and truncations."""


@contextmanager
def start(environment: Environment, seeds: Sequence[int]) -> Iterator[Lockstep]:
    """Begin one episode per seed."""
    if hasattr(environment, "lockstep"):
        yield environment.lockstep(seeds)
        return
    with ExitStack() as stack:
        yield _Separate([stack.enter_context(make(environment)) for _ in seeds], seeds)


class _Separate:
    """One Gymnasium environment per episode. Gymnasium's own vectors would restart those that end."""

    def __init__(self, envs: list[Any], seeds: Sequence[int]) -> None:
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise InputError(
                "the environment factory returned the same object twice; make a new one each call"
            )
        self._envs = envs
        self.action_count, self._first_action = int(envs[0].action_space.n), int(envs[0].action_space.start)
        first = [np.array(env.reset(seed=seed)[0]) for env, seed in zip(envs, seeds, strict=True)]
        self._observations = np.array(first, np.float32)

    def observe(self) -> Array:
        return self._observations

    def step(self, actions: Array, live: Array) -> tuple[Array, Array, Array]:
        rewards, terminated, truncated = np.zeros(len(live)), ~live, ~live
        chosen = (actions + self._first_action).tolist()
        for i in np.flatnonzero(live).tolist():
            self._observations[i], rewards[i], terminated[i], truncated[i], _ = self._envs[i].step(chosen[i])
        return rewards, terminated, truncated


def make(environment: Environment) -> Any:
    """A new Gymnasium environment, which has Box observations and Discrete actions."""
    import gymnasium

    import neurodyn.environments.gym  # noqa: F401 (registers our ids)

    try:
        env = gymnasium.make(environment) if isinstance(environment, str) else environment()
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise InputError(f"environment {environment!r}: {' '.join(str(error).split())}") from None
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"the environment factory gave a {type(env).__name__}, not a Gymnasium environment")
    observations, actions = env.observation_space, env.action_space
    if not (
        isinstance(observations, gymnasium.spaces.Box) and isinstance(actions, gymnasium.spaces.Discrete)
    ):
        env.close()
        raise InputError(
            f"environment {type(env.unwrapped).__name__} has {type(observations).__name__} observations and "
            f"{type(actions).__name__} actions; wrap it to give Box observations and Discrete actions"
        )
    return env
