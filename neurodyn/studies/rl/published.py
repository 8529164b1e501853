"""The means of the paper's Tables 2, 3 and 17."""

from typing import NamedTuple

from neurodyn.studies.rl import agents
from neurodyn.studies.rl.measures import Agent, Scores
from neurodyn.studies.rl.protocols import FIRST_SUCCESS, FIXED, SUFFICIENT


class Entry(NamedTuple):
    """`gap` is None where training failed. `episodes` is the median at which training stopped."""

    easy: float | None = None
    very_hard: float | None = None
    gap: float | None = None
    episodes: int | None = None


TABLES = {
    ("cartpole", FIXED): {
        Agent(agents.RAW_MLP): Entry(189.8, 37.3, 120.6),
        Agent(agents.ENCODED_MLP, -1.5): Entry(179.5, 62.4, 89.3),
        Agent(agents.ENCODED_MLP, 2.0): Entry(192.8, 74.5, 79.8),
        Agent(agents.ENCODED_MLP, 10.0): Entry(178.6, 78.0, 56.5),
        Agent(agents.ENCODED_SNN, -1.5): Entry(183.9, 67.0, 86.8),
        Agent(agents.ENCODED_SNN, 2.0): Entry(169.4, 106.1, 38.6),
        Agent(agents.ENCODED_SNN, 10.0): Entry(165.0, 87.1, 56.1),
    },
    ("cartpole", SUFFICIENT): {
        Agent(agents.RAW_MLP): Entry(199.2, 34.6, 112.9, 510),
        Agent(agents.ENCODED_MLP, -1.5): Entry(198.7, 67.0, 105.4, 970),
        Agent(agents.ENCODED_MLP, 2.0): Entry(198.0, 80.6, 72.2, 1360),
        Agent(agents.ENCODED_MLP, 10.0): Entry(198.9, 67.2, 81.9, 840),
        Agent(agents.ENCODED_SNN, -1.5): Entry(198.3, 70.3, 87.6, 2870),
        Agent(agents.ENCODED_SNN, 2.0): Entry(194.7, 126.3, 42.4, 2060),
        Agent(agents.ENCODED_SNN, 10.0): Entry(193.6, 107.6, 53.1, 2270),
    },
    ("cartpole", FIRST_SUCCESS): {
        Agent(agents.MLP): Entry(199.0, 60.3, 138.7, 100),
        Agent(agents.LSTM): Entry(169.0, 127.0, 42.0, 50),
        Agent(agents.LEAKY, 0.1): Entry(8.4, 15.4, None, 1050),
        Agent(agents.LEAKY, 0.3): Entry(10.9, 20.0, None, 1050),
        Agent(agents.LEAKY, 0.5): Entry(195.5, 182.1, 13.4, 2500),
        Agent(agents.LEAKY, 0.7): Entry(198.2, 179.0, 19.2, 1150),
        Agent(agents.LEAKY, 0.9): Entry(196.9, 176.7, 20.2, 950),
        Agent(agents.LEAKY, 1.0): Entry(199.9, 186.4, 13.5, 850),
        Agent(agents.RLEAKY, 0.1): Entry(8.3, 15.3, None, 1050),
        Agent(agents.RLEAKY, 0.3): Entry(196.3, 171.7, 24.6, 2250),
        Agent(agents.RLEAKY, 0.5): Entry(198.1, 183.8, 14.3, 1100),
        Agent(agents.RLEAKY, 0.7): Entry(199.4, 182.9, 16.5, 750),
        Agent(agents.RLEAKY, 0.9): Entry(65.5, 68.8, None, 2050),
        Agent(agents.RLEAKY, 1.0): Entry(23.3, 29.2, None, 1350),
    },
    ("lunarlander", FIRST_SUCCESS): {
        Agent(agents.MLP): Entry(238.9, 58.6, 180.3, 400),
        Agent(agents.LSTM): Entry(220.0, 26.9, 193.1, 200),
        Agent(agents.LEAKY, 0.1): Entry(-79.3, -209.8, None, 3600),
        Agent(agents.LEAKY, 0.3): Entry(153.6, 28.5, 125.1, 3600),
        Agent(agents.LEAKY, 0.5): Entry(217.9, 121.4, 96.5, 2400),
        Agent(agents.LEAKY, 0.7): Entry(234.8, 122.4, 112.4, 2000),
        Agent(agents.LEAKY, 0.9): Entry(224.8, 96.4, 128.4, 2000),
        Agent(agents.LEAKY, 1.0): Entry(229.1, 125.0, 104.1, 1600),
        Agent(agents.RLEAKY, 0.1): Entry(21.7, -17.1, None, 2400),
        Agent(agents.RLEAKY, 0.3): Entry(241.0, 86.0, 155.0, 1600),
        Agent(agents.RLEAKY, 0.5): Entry(222.8, 110.2, 112.6, 1600),
        Agent(agents.RLEAKY, 0.7): Entry(240.6, 89.6, 151.0, 1000),
        Agent(agents.RLEAKY, 0.9): Entry(179.6, 13.1, 166.5, 800),
        Agent(agents.RLEAKY, 1.0): Entry(-80.5, -169.5, None, 3200),
    },
}


def table(scores: Scores) -> dict[Agent, Entry]:
    return TABLES.get((scores.environment, scores.protocol), {})


def entry(scores: Scores, agent: Agent) -> Entry:
    return table(scores).get(agent, Entry())


def best_very_hard(environment: str) -> float:
    tables = (rows for (name, _), rows in TABLES.items() if name == environment)
    return max(row.very_hard for rows in tables for row in rows.values() if row.very_hard is not None)
