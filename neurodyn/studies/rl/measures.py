"""What both reports read off the trials. A measure is a series by seed, so arithmetic on two is paired."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pandas as pd

from neurodyn.studies.effects import per_seed, side_by_side
from neurodyn.studies.results import Results
from neurodyn.studies.rl import agents
from neurodyn.studies.rl.protocols import FIRST_SUCCESS, SOLVED, SUFFICIENT
from neurodyn.studies.rl.scoring import EASY, FLOAT, GREEDY, SUCCESS, VERY_HARD
from neurodyn.studies.study import Row, Trial

ENVIRONMENTS = {"cartpole": "CartPole", "lunarlander": "LunarLander"}
DIFFICULTIES = {EASY: "Easy", "medium": "Medium", "hard": "Hard", VERY_HARD: "Very Hard"}
CHECKED = (SUFFICIENT, FIRST_SUCCESS)
# In the order of the tables.
_TITLES = {
    agents.RAW_MLP: "Raw MLP",
    agents.MLP: "MLP",
    agents.LSTM: "LSTM",
    agents.ENCODED_SNN: "SNN",
    agents.LEAKY: "Leaky",
    agents.RLEAKY: "RLeaky",
    agents.LEARNED: "Learned leaks",
    agents.LATE: "Latency-trained",
    agents.DIRECTION: "Direction MLP",
    agents.LINEAR_RULE: "Linear rule",
}
_ENCODED = (agents.ENCODED_MLP, agents.ENCODED_SNN)
_SPIKING = (agents.ENCODED_SNN, agents.LEAKY, agents.RLEAKY, agents.LEARNED, agents.LATE)


class Agent(NamedTuple):
    """`value` is the encoder's delta or the neurons' beta, where the agent has one."""

    kind: str
    value: float | None = None

    @classmethod
    def of(cls, trial: Trial) -> Self:
        return cls(trial["agent"], trial.parameters.get("delta", trial.parameters.get("beta")))

    def __str__(self) -> str:
        symbol = "delta" if self.kind in _ENCODED else "beta"
        return _TITLES[self.kind] + ("" if self.value is None else f" ({symbol} {self.value:g})")


LINEAR_RULE = Agent(agents.LINEAR_RULE)


@dataclass(frozen=True)
class Scores:
    """One environment's runs, under one protocol, simulator and way of choosing actions.

    harder: the difficulties whose mean return the gap takes from Easy's.
    """

    runs: Mapping[Agent, Results]
    environment: str
    protocol: str
    harder: Sequence[str] = (VERY_HARD,)
    actions: str = GREEDY
    simulator: str = FLOAT

    @property
    def title(self) -> str:
        return ENVIRONMENTS[self.environment]

    @property
    def threshold(self) -> float:
        return SUCCESS[self.environment]

    @property
    def spiking(self) -> list[Agent]:
        return self.of_kind(*_SPIKING)

    def of_kind(self, *kinds: str) -> list[Agent]:
        return [agent for agent in self.runs if agent.kind in kinds]

    def under(self, protocol: str) -> Self:
        return replace(self, protocol=protocol)

    def on(self, simulator: str) -> Self:
        return replace(self, simulator=simulator)

    def greedy(self) -> Self:
        return replace(self, actions=GREEDY)

    def results(self, agent: Agent) -> Results:
        return self.runs.get(agent) or Results([], [], {})

    def column(self, agent: Agent, name: str, difficulty: str = EASY) -> pd.Series:
        return per_seed(self.results(agent), name, self._match(agent, difficulty))

    def returns(self, agent: Agent, difficulty: str = EASY) -> pd.Series:
        return self.column(agent, "return", difficulty)

    def shifted(self, agent: Agent) -> pd.Series:
        """The mean return on the harder difficulties."""
        return mean_of(self.returns(agent, difficulty) for difficulty in self.harder)

    def gap(self, agent: Agent) -> pd.Series:
        return self.returns(agent) - self.shifted(agent)

    def learns(self, agent: Agent) -> bool:
        """Whether its gap means anything. This line parts the agents that the paper marks as failed."""
        return bool(self.returns(agent).mean() >= self.threshold / 2)

    def stops(self, agent: Agent) -> pd.Series:
        rows = self.results(agent).rows(**self._match(agent, EASY))
        return pd.Series({row["seed"]: row.get("stop") for row in rows}, dtype=object)

    def solved(self, agent: Agent) -> pd.Series:
        """By the protocol's own checks, or without any by the return on Easy's test episodes."""
        if self.protocol in CHECKED and agent != LINEAR_RULE:
            return self.stops(agent) == SOLVED
        return self.returns(agent) >= self.threshold

    def effort(self, agent: Agent, unit: str) -> pd.Series:
        """The episodes or steps to solve Easy. A run that never did counts as the longest of any agent's."""
        longest = pd.Series([self.column(each, unit).max() for each in self.runs], dtype=float).max()
        return self.column(agent, unit).where(self.solved(agent), longest)

    def _match(self, agent: Agent, difficulty: str) -> Row:
        trained = {} if agent == LINEAR_RULE else {"protocol": self.protocol, "actions": self.actions}
        return {**trained, "simulator": self.simulator, "difficulty": difficulty}


def by_agent(grid: Iterable[Trial], results: Results, environment: str | None = None) -> dict[Agent, Results]:
    """Every agent of the grid in this environment, with those of its trials that finished."""

    def here(trial: Trial) -> bool:
        return trial.parameters.get("environment") == environment

    planned = {Agent.of(trial) for trial in grid if here(trial)}
    return {
        agent: Results([(t, o) for t, o in results.finished if here(t) and Agent.of(t) == agent], [], {})
        for agent in sorted(planned, key=lambda each: (list(_TITLES).index(each.kind), each.value or 0))
    }


def mean_of(measures: Iterable[pd.Series]) -> pd.Series:
    """For the seeds that have every measure."""
    return side_by_side(measures).mean(axis=1)
