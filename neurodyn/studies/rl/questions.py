"""What the paper does not ask: how its agents fare on the chip, and beside a rule with no memory."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from neurodyn.studies.effects import estimate, judge
from neurodyn.studies.results import Results
from neurodyn.studies.rl import agents, published
from neurodyn.studies.rl.claims import MARGIN, capped
from neurodyn.studies.rl.measures import DIFFICULTIES, LINEAR_RULE, Agent, Scores
from neurodyn.studies.rl.protocols import EQUAL
from neurodyn.studies.rl.scoring import DELAYED, EASY, FIXED, FLOAT, LAVA, VERY_HARD
from neurodyn.studies.summary import Claim, Verdict

ENDS = (EASY, VERY_HARD)
LEAST_SEEDS = 3
NOT_ASKED = "not asked"
RULE = (
    f"A return survives a change if the whole interval of its loss is under {MARGIN:g}, on Easy and on Very "
    "Hard, and does not if either is wholly over that. Each seed's loss is the mean over the protocols and "
    "the spiking agents that had learned Easy before the change. The deployed agent is the spiking agent and "
    "protocol with the highest mean return on Easy, in fixed point with greedy actions, among those that "
    f"compiled on all their seeds, and on at least {LEAST_SEEDS}. A tie goes to the fewest training steps."
)
_ANSWERS = {
    Verdict.REPRODUCED: Verdict.HOLDS,
    Verdict.PARTLY: Verdict.FAILS,
    Verdict.NOT_REPRODUCED: Verdict.FAILS,
}


def _answer(effects: Sequence[pd.Series]) -> Verdict:
    verdict = judge(effects)
    return _ANSWERS.get(verdict, verdict)


def _if_tested(tested: int, holds: bool) -> Verdict:
    return (Verdict.HOLDS if holds else Verdict.FAILS) if tested else Verdict.NOT_TESTED


def _at_ends(changes: Sequence[pd.Series]) -> str:
    pairs = zip(ENDS, changes, strict=True)
    return ", ".join(f"{DIFFICULTIES[end]} {estimate(change):+.1f}" for end, change in pairs)


def survives(statement: str, protocols: Sequence[Scores], before: str, after: str) -> Claim:
    """That returns on the simulator `after` are no more than `MARGIN` below those on `before`."""
    cases = [
        (scores, agent)
        for scores in protocols
        for agent in scores.spiking
        if scores.on(before).learns(agent) and len(scores.on(after).returns(agent))
        # That agent is made for the latency, so it has no claim to a return without it.
        if (agent.kind, after) != (agents.LATE, DELAYED)
    ]
    easy, very_hard = (
        pd.DataFrame(
            [s.on(after).returns(a, end) - s.on(before).returns(a, end) for s, a in cases], dtype=float
        )
        for end in ENDS
    )
    changes, worst = [easy.mean(), very_hard.mean()], ""
    if cases:
        scores, agent = cases[row := very_hard.mean(axis=1).idxmin()]
        worst = f"the worst on Very Hard is {agent}, {scores.protocol}: {estimate(very_hard.loc[row]):+.1f}"
    return Claim(
        statement=statement,
        published=NOT_ASKED,
        ours=f"{_at_ends(changes)}, over {len(cases)} pairs of agent and protocol",
        control=worst,
        verdict=_answer([change + MARGIN for change in changes]),
    )


def repairs(statement: str, scores: Scores, beta: float) -> Claim:
    """That the latency-trained agent in fixed point is within `MARGIN` of the plain one without latency."""
    late, plain = Agent(agents.LATE, beta), Agent(agents.LEAKY, beta)

    def against(view: Scores, simulator: str) -> list[pd.Series]:
        return [view.on(FIXED).returns(late, end) - view.on(simulator).returns(plain, end) for end in ENDS]

    changes = against(scores, FLOAT)
    ours = f"in fixed point, against {plain} in float with no latency: {_at_ends(changes)}"
    nothing = len(scores.returns(plain)) and not scores.learns(plain)
    reason = f"{plain} did not learn Easy, so there is nothing to repair." if nothing else ""
    return Claim(
        statement=statement,
        published=NOT_ASKED,
        ours=ours,
        control=f"{EQUAL}: {_at_ends(against(scores.under(EQUAL), FLOAT))}; "
        f"against it in fixed point: {_at_ends(against(scores, FIXED))}",
        verdict=Verdict.NOT_TESTED if nothing else _answer([change + MARGIN for change in changes]),
        reason=f"{reason} {capped(scores, [late, plain])}".strip(),
    )


def learned_leaks_help(statement: str, scores: Scores, beta: float) -> Claim:
    """It holds for any sure gain on Very Hard, and fails if a gain of `MARGIN` is ruled out."""
    learned, plain = Agent(agents.LEARNED, beta), Agent(agents.LEAKY, beta)
    gain, equal = (
        estimate(view.shifted(learned) - view.shifted(plain)) for view in (scores, scores.under(EQUAL))
    )
    centre, spread = (scores.column(learned, name).mean() for name in ("leak_mean", "leak_std"))
    leaks = f"; the leaks end at {centre:.3f}, with a deviation of {spread:.3f}" * bool(gain.count)
    settled = gain.above(0) or gain.below(MARGIN) or not gain.count
    return Claim(
        statement=statement,
        published=NOT_ASKED,
        ours=f"Very Hard, against {plain}: {gain:+.1f}{leaks}",
        control=f"{EQUAL} {equal:+.1f}",
        verdict=_if_tested(gain.count, gain.above(0)) if settled else Verdict.INCONCLUSIVE,
        reason=capped(scores, [learned, plain]),
    )


def beats_the_rule(scores: Scores, agent: Agent) -> Claim:
    own, rule = (scores.greedy().returns(each, VERY_HARD) for each in (agent, LINEAR_RULE))
    return Claim(
        statement=f"On CartPole's Very Hard, {agent} beats a linear rule with no memory and no training",
        published=NOT_ASKED,
        ours=f"{estimate(own):.1f} against {estimate(rule):.1f}, a difference of {estimate(own - rule):+.1f}",
        verdict=_answer([own - rule]),
    )


def choose(protocols: Sequence[Scores]) -> tuple[Scores, Agent] | None:
    """The agent to deploy, with its scores in fixed point. The choice sees Easy alone."""
    candidates = [
        (chip, agent)
        for scores in protocols
        for chip in [scores.greedy().on(FIXED)]
        for agent in scores.spiking
        if len(chip.returns(agent)) >= max(len(scores.returns(agent)), LEAST_SEEDS)
    ]
    return max(
        candidates,
        key=lambda pair: (pair[0].returns(pair[1]).mean(), -pair[0].column(pair[1], "steps").mean()),
        default=None,
    )


def deployed(protocols: Sequence[Scores]) -> Claim:
    best = published.best_very_hard(protocols[0].environment)
    statement = f"{protocols[0].title}: a deployed agent, chosen on Easy, beats the best Very Hard return"
    if not (chosen := choose(protocols)):
        reason = f"No agent compiled on all of at least {LEAST_SEEDS} seeds."
        return Claim(
            statement=statement,
            published=f"{best}",
            ours="no result",
            verdict=Verdict.NOT_TESTED,
            reason=reason,
        )
    chip, agent = chosen
    score = estimate(chip.returns(agent, VERY_HARD))
    side = "above" if score.mean > best else "below"
    clear = score.above(best) or score.below(best)
    interval = "and so is its whole interval" if clear else "but the interval allows either answer"
    return Claim(
        statement=statement,
        published=f"{best}, in float",
        ours=f"{agent}, {chip.protocol}: {score:.1f} in fixed point, over {score.count} seeds",
        control=f"Easy {estimate(chip.returns(agent)):.1f}",
        verdict=_if_tested(score.count, score.mean > best),
        reason=f"The mean is {abs(score.mean - best):.1f} {side} it, {interval}.",
    )


def compiles(environments: Sequence[Scores]) -> Claim:
    """Each run is compiled once for each protocol."""
    tried, refusals, causes = 0, [], Counter[str]()
    for scores in environments:
        for agent in scores.spiking:
            results = scores.results(agent)
            count = len({(row["seed"], row["protocol"]) for row in results.rows(simulator=FIXED)})
            messages = results.values("refused").tolist()
            tried += count
            causes.update(messages)
            if messages:
                refusals.append(f"{len(messages)} of {count} for {agent} on {scores.title}")
    return Claim(
        statement="The compiler accepts every spiking agent",
        published=NOT_ASKED,
        ours="; ".join([f"{causes.total()} of {tried} networks refused", *refusals]),
        verdict=_if_tested(tried, not causes),
        reason=" ".join(f'For {count}, it says "{cause}".' for cause, count in causes.most_common()),
    )


def lava_agrees(results: Results) -> Claim:
    moves, differences = (results.values(name, simulator=LAVA) for name in ("moves", "differences"))
    return Claim(
        statement="In closed loop, Lava takes the emulator's actions",
        published=NOT_ASKED,
        ours=f"{int(differences.sum())} of {int(moves.sum()):,} actions differ, in {len(moves)} networks",
        verdict=_if_tested(moves.sum(), not differences.any()),
    )
