"""`rl-leak`: its settings, its grid and one trial."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from neurodyn.rl.loop import make_learner
from neurodyn.studies.rl import agents
from neurodyn.studies.rl.protocols import EQUAL, FIRST_SUCCESS, Protocol, train
from neurodyn.studies.rl.scoring import FLOAT, SUCCESS, Scorer
from neurodyn.studies.study import Data, Outcome, Trial, grid
from neurodyn.studies.targets import prepared_target, target_data
from neurodyn.training.settings import PolicySettings, PPOSettings, ReinforceSettings
from neurodyn.validation import require_between, require_count

CARTPOLE, LANDER = "cartpole", "lunarlander"
BEST_BETA = 0.5  # in the paper, where it is also slow to solve LunarLander
LSTM_GRADIENT_MOVES = 64  # under PPO. Every other gradient is cut at each step


@dataclass(frozen=True)
class Settings:
    """The defaults are the protocol of the paper's released code, but for the caps on steps.

    Attributes:
        seeds: On CartPole. LunarLander takes the first `lander_seeds` of them.
        extra_beta: The leak of the two agents beyond the paper. The learned leaks start there.
        cartpole_steps, lander_steps: The control's equal budgets of environment steps.
        cartpole_max_steps, lander_max_steps: Where the paper's protocol is cut short. Landers at
            `BEST_BETA` get twice as many.
        lander_lstm_steps: Caps both protocols for LunarLander's LSTM, whose steps take nine times as long.
        test_episodes: Scored at each difficulty.
        lava: Whether the first seed's spiking agents also play in Lava.
    """

    seeds: int = 5
    lander_seeds: int = 3
    environments: tuple[Literal["cartpole", "lunarlander"], ...] = ("cartpole", "lunarlander")
    betas: tuple[float, ...] = (0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    extra_beta: float = 0.5
    hidden: int = 256
    cartpole_steps: int = 400_000
    cartpole_max_steps: int = 1_200_000
    lander_steps: int = 600_000
    lander_max_steps: int = 600_000
    lander_lstm_steps: int = 150_000
    test_episodes: int = 100
    target: str = "loihi2"
    lava: bool = True

    def __post_init__(self) -> None:
        require_count(self, "lander_seeds", "hidden", "lander_lstm_steps", "test_episodes")
        require_count(self, "cartpole_steps", "cartpole_max_steps", "lander_steps", "lander_max_steps")
        require_between(self, "extra_beta", high=1)


QUICK = Settings(
    seeds=2,
    lander_seeds=1,
    betas=(0.5, 0.9),
    hidden=64,
    cartpole_steps=20_000,
    cartpole_max_steps=20_000,
    lander_steps=10_000,
    lander_max_steps=10_000,
    test_episodes=5,
    lava=False,
)
GRID_SETTINGS = ("lander_seeds", "environments", "betas", "extra_beta", "lander_lstm_steps")


def prepare(settings: Settings) -> Data:
    return target_data(settings.target)


def trials(settings: Settings) -> list[Trial]:
    chosen = []
    for environment in settings.environments:
        seeds = settings.seeds if environment == CARTPOLE else min(settings.seeds, settings.lander_seeds)
        rule = [agents.LINEAR_RULE] * (environment == CARTPOLE)
        for names, betas, cost in (
            ([agents.LSTM], [None], 3),
            ([agents.LEAKY, agents.RLEAKY], settings.betas, 1),
            ([agents.LEARNED, agents.LATE], [settings.extra_beta], 1),
            ([agents.MLP, *rule], [None], 1),
        ):
            scale = 1 if environment == CARTPOLE else 8
            axes: dict[str, Any] = {"environment": [environment], "agent": names, "beta": betas}
            if (environment, names) == (LANDER, [agents.LSTM]):
                axes["cap"] = [settings.lander_lstm_steps]
            chosen += grid(seeds, cost=scale * cost, **axes)
    return chosen


def training_settings(environment: str, agent: str, hidden: int, seed: int) -> PolicySettings:
    shared: dict[str, Any] = {"seed": seed, "latency_steps": None if agent == agents.LATE else 0}
    if environment == CARTPOLE:
        return ReinforceSettings(episodes=1, learning_rate=5e-4, gradient_moves=1, **shared)
    return PPOSettings(
        rollout_steps=1024 if agent in (agents.LSTM, agents.RLEAKY) else 2048,
        learning_rate=3e-4,
        critic_learning_rate=1e-3,
        linear_decay=False,
        discount=0.99,
        reward_scale=1.0,
        critic_hidden=(hidden, hidden),
        gradient_moves=LSTM_GRADIENT_MOVES if agent == agents.LSTM else 1,
        **shared,
    )


def _protocols(settings: Settings, trial: Trial) -> dict[str, Protocol]:
    environment, agent = trial["environment"], trial["agent"]
    if environment == CARTPOLE:
        episodes = 3000 if agent in (agents.MLP, agents.LSTM) else 6000
        own = Protocol(episodes=episodes, steps=settings.cartpole_max_steps, check_every=50, patience=1000)
        equal = Protocol(steps=settings.cartpole_steps)
    else:
        cap = settings.lander_max_steps * (2 if trial["beta"] == BEST_BETA else 1)
        own = Protocol(episodes=15_000, steps=cap, check_every=200, patience=2000)
        equal = Protocol(steps=settings.lander_steps)
    own.threshold = SUCCESS[environment]
    for protocol in (own, equal):
        protocol.steps = min(protocol.steps, trial.parameters.get("cap", math.inf))
    return {FIRST_SUCCESS: own, EQUAL: equal}


def run_trial(settings: Settings, trial: Trial, data: Data) -> Outcome:
    environment, agent = trial["environment"], trial["agent"]
    if agent == agents.LINEAR_RULE:
        scorer = Scorer(agents.raw_task(environment, trial.seed), settings.test_episodes)
        return Outcome(scorer.rows(agents.LinearRule(), FLOAT))
    model, task = agents.leak_agent(agent, environment, trial["beta"], settings.hidden, trial.seed)
    with make_learner(
        model, task, training_settings(environment, agent, settings.hidden, trial.seed)
    ) as learner:
        snapshots, curves = train(learner, _protocols(settings, trial))
    scorer, target = Scorer(task, settings.test_episodes), prepared_target(settings.target, data)
    for snapshot in snapshots if agent == agents.LEARNED else ():
        leaks = np.concatenate([value for name, value in snapshot.weights.items() if name.endswith("beta")])
        snapshot.columns.update(leak_mean=float(leaks.mean()), leak_std=float(leaks.std()))
    in_lava = FIRST_SUCCESS if settings.lava and trial.seed == 0 else None
    return Outcome(scorer.snapshots(model, snapshots, target, in_lava), curves)
