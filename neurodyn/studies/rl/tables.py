"""The tables of both reports."""

from collections.abc import Sequence

from neurodyn.studies.effects import estimate
from neurodyn.studies.rl import published
from neurodyn.studies.rl.measures import CHECKED, DIFFICULTIES, LINEAR_RULE, Agent, Scores
from neurodyn.studies.rl.questions import ENDS
from neurodyn.studies.rl.scoring import VERY_HARD
from neurodyn.studies.statistics import Estimate
from neurodyn.studies.summary import Table

LEGEND = (
    "In the tables, the paper's means are in parentheses. Every mean keeps the failed runs. Success is the "
    "percentage of test episodes that reach the threshold. A run is solved if its progress checks stopped "
    "it, or under a budget if its mean on Easy reaches the threshold. Episodes are those at which training "
    "stopped, solved or not: the median, and then the range. A dagger marks the gap of an agent that did "
    "not learn Easy."
)


def outcomes(title: str, scores: Scores) -> Table:
    """Every agent's returns, gap, success and convergence under one protocol."""
    header = ["Agent", "Easy", "Very Hard", "Gap", "Success, Easy", "Success, Very Hard", "Solved"]
    header += ["Episodes"] * (scores.protocol in CHECKED)
    rows = [_outcome(scores, agent)[: len(header)] for agent in scores.runs]
    return Table(title, header, rows, _agreement(scores))


def _outcome(scores: Scores, agent: Agent) -> list[str]:
    paper = published.entry(scores, agent)
    easy, very_hard = (estimate(scores.returns(agent, end)) for end in ENDS)
    dagger = " †" * (easy.count > 0 and not scores.learns(agent))
    return [
        str(agent),
        _beside(f"{easy:z.0f}", paper.easy),
        _beside(f"{very_hard:z.0f}", paper.very_hard),
        _beside(f"{estimate(scores.gap(agent)):z.0f}{dagger}", paper.gap),
        *(f"{percentage(scores, agent, end):z.0f}" for end in ENDS),
        _solved(scores, agent),
        _beside(_episodes(scores, agent), paper.episodes),
    ]


def percentage(scores: Scores, agent: Agent, difficulty: str) -> Estimate:
    """The success rate, with its interval cut to what a rate can be."""
    rate = estimate(100 * scores.column(agent, "success", difficulty))
    return Estimate(rate.mean, max(rate.low, 0), min(rate.high, 100), rate.count)


def _beside(ours: str, theirs: float | None) -> str:
    return ours if theirs is None else f"{ours} ({theirs})"


def _solved(scores: Scores, agent: Agent) -> str:
    solved = scores.solved(agent)
    causes = scores.stops(agent)[~solved].value_counts().items() if scores.protocol in CHECKED else []
    return ", ".join([f"{solved.sum()} of {len(solved)}", *(f"{n} {cause}" for cause, n in causes)])


def _episodes(scores: Scores, agent: Agent) -> str:
    counts = scores.column(agent, "episodes")
    if counts.empty:
        return "" if agent == LINEAR_RULE else "no result"
    return f"{counts.median():z.0f}; {counts.min():z.0f} to {counts.max():z.0f}"


def _agreement(scores: Scores) -> str:
    inside = [
        ours.low <= paper.very_hard <= ours.high
        for agent, paper in published.table(scores).items()
        if paper.very_hard is not None and (ours := estimate(scores.returns(agent, VERY_HARD))).count > 1
    ]
    text = f"The paper's Very Hard mean is inside our interval for {sum(inside)} of {len(inside)} agents."
    return text if inside else ""


def solved_alone(environments: Sequence[Scores]) -> list[Table]:
    """One table, or none if no agent has both solved and failed runs."""
    rows = [
        [
            scores.title,
            str(agent),
            f"{solved.sum()} of {len(solved)}",
            *(f"{estimate(scores.returns(agent, end)[solved]):z.0f}" for end in ENDS),
            f"{estimate(scores.gap(agent)[solved]):z.0f}",
            f"{scores.column(agent, 'episodes')[solved].median():z.0f}",
        ]
        for scores in environments
        for agent in scores.runs
        if agent != LINEAR_RULE and (solved := scores.solved(agent)).any() and not solved.all()
    ]
    header = ("Environment", "Agent", "Solved", "Easy", "Very Hard", "Gap", "Median episodes")
    caption = "For the agents that solved Easy in only some runs. No verdict rests on these means."
    return [Table("The solved runs alone", header, rows, caption)] if rows else []


def on_the_chip(title: str, protocols: Sequence[Scores], simulators: Sequence[str]) -> Table:
    def cell(scores: Scores, agent: Agent, difficulty: str) -> str:
        returns = (scores.on(simulator).returns(agent, difficulty) for simulator in simulators)
        return " / ".join(f"{each.mean():z.0f}" if len(each) else "none" for each in returns)

    columns = [(scores, end) for scores in protocols for end in ENDS]
    header = ["Agent", *(f"{DIFFICULTIES[end]}, {scores.protocol}" for scores, end in columns)]
    rows = [[str(agent), *(cell(s, agent, end) for s, end in columns)] for agent in protocols[0].spiking]
    caption = f"Mean returns: {' / '.join(simulators)}. A refused network counts in float alone."
    return Table(title, header, rows, caption)


def greedy_gaps(protocols: Sequence[Scores]) -> Table:
    rows = [
        [str(agent), *(f"{estimate(scores.greedy().gap(agent)):z.0f}" for scores in protocols)]
        for agent in protocols[0].runs
    ]
    return Table(
        "The gap with greedy actions", ["Agent", *(s.protocol.capitalize() for s in protocols)], rows
    )
