"""Scoring a simulator while keeping what the report needs, so that no episode is played twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from neurodyn.environments.lockstep import Environment
from neurodyn.tasks.control import Control, Move, Purpose
from neurodyn.tasks.task import Outcome, Task
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Simulator


@dataclass(frozen=True, eq=False)
class Episode:
    """Enough to play a scored episode again, and to tell whether it went the same way.

    `actions` and `rewards` have one value a step, and `end` is the last observation.
    """

    environment: Environment
    seed: int
    actions: Array = field(repr=False)
    rewards: Array = field(repr=False)
    end: Array = field(repr=False)


def evaluate(
    task: Task,
    simulator: Simulator,
    condition: str,
    limit: int | None,
    take_input: Callable[[Array], None] | None = None,
) -> tuple[Outcome, Episode | None]:
    """`task.evaluate`, and an environment's first episode. `take_input` gets each of `task.inputs`."""
    if type(task) is not Control:  # a subclass may score in its own way
        outcome = task.evaluate(simulator, condition, limit)
        if take_input is not None:
            for x in task.inputs(simulator, condition, limit):
                take_input(x)
        return outcome, None
    returns, first = [], None
    for moves in task.rollouts(simulator, condition, limit):
        first = first or _first_episode(task, condition, moves)
        returns.append(sum((move.rewards for move in moves), np.zeros(len(moves[0].live))))
        if take_input is not None:
            for x in task.replay_batches(moves):
                take_input(x)
    return Outcome(np.concatenate(returns)), first


def _first_episode(task: Control, condition: str, moves: Sequence[Move]) -> Episode:
    made = [move for move in moves if move.live[0]]
    (seed,) = Purpose.EVALUATION.seeds(task.seed, 1)
    actions, rewards = np.array([m.actions[0] for m in made]), np.array([m.rewards[0] for m in made])
    return Episode(task.environment(condition), seed, actions, rewards, made[-1].after[0].copy())
