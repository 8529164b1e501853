"""`rl-encoding`: its settings, its grid and one trial."""

from dataclasses import dataclass

from neurodyn.rl.reinforce import Reinforce
from neurodyn.studies.rl import agents
from neurodyn.studies.rl.protocols import EQUAL, FIXED, SUFFICIENT, Protocol, train
from neurodyn.studies.rl.scoring import FLOAT, GREEDY, SAMPLED, SUCCESS, Scorer
from neurodyn.studies.study import Data, Outcome, Trial, grid
from neurodyn.studies.targets import prepared_target, target_data
from neurodyn.training.settings import ReinforceSettings
from neurodyn.validation import require_count, require_number


@dataclass(frozen=True)
class Settings:
    """The defaults are the protocol of the paper's released code.

    Attributes:
        fixed_episodes, max_episodes: The fixed budget, and the most that sufficient training gets.
        equal_steps: The control's budget of environment steps.
        test_episodes: Scored at each difficulty.
        lava: Whether the first seed's SNNs also play in Lava.
    """

    seeds: int = 10
    deltas: tuple[float, ...] = (-1.5, 2.0, 10.0)
    hidden: int = 128
    learning_rate: float = 1e-3
    fixed_episodes: int = 2000
    max_episodes: int = 5000
    equal_steps: int = 400_000
    test_episodes: int = 100
    target: str = "loihi2"
    lava: bool = True

    def __post_init__(self) -> None:
        require_count(self, "hidden", "fixed_episodes", "max_episodes", "equal_steps", "test_episodes")
        require_number(self, "learning_rate", above=0)


QUICK = Settings(
    seeds=2,
    deltas=(-1.5, 2.0),
    fixed_episodes=200,
    max_episodes=200,
    equal_steps=10_000,
    test_episodes=20,
    lava=False,
)
GRID_SETTINGS = ("deltas",)


def prepare(settings: Settings) -> Data:
    return target_data(settings.target)


def trials(settings: Settings) -> list[Trial]:
    return [
        *grid(settings.seeds, cost=2, agent=[agents.ENCODED_SNN], delta=settings.deltas),
        *grid(settings.seeds, agent=[agents.ENCODED_MLP], delta=settings.deltas),
        *grid(settings.seeds, agent=[agents.RAW_MLP, agents.DIRECTION, agents.LINEAR_RULE], delta=[None]),
    ]


def run_trial(settings: Settings, trial: Trial, data: Data) -> Outcome:
    if trial["agent"] == agents.LINEAR_RULE:
        scorer = Scorer(agents.raw_task("cartpole", trial.seed), settings.test_episodes)
        return Outcome(scorer.rows(agents.LinearRule(), FLOAT))
    model, task = agents.encoding_agent(trial["agent"], trial["delta"], settings.hidden, trial.seed)
    protocols = {
        FIXED: Protocol(episodes=settings.fixed_episodes),
        SUFFICIENT: Protocol(
            episodes=settings.max_episodes,
            threshold=SUCCESS[task.name],
            check_every=20,
            streak=5,
            sampled=True,
        ),
        EQUAL: Protocol(steps=settings.equal_steps),
    }
    training = ReinforceSettings(episodes=1, learning_rate=settings.learning_rate, seed=trial.seed)
    with Reinforce(model, task, training) as learner:
        snapshots, curves = train(learner, protocols)
    scorer = Scorer(task, settings.test_episodes, (SAMPLED, GREEDY))
    in_lava = SUFFICIENT if settings.lava and trial.seed == 0 else None
    return Outcome(
        scorer.snapshots(model, snapshots, prepared_target(settings.target, data), in_lava), curves
    )
