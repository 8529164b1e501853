"""The kinds of claim that the paper makes about its agents, each with the rule that decides it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from neurodyn.studies.effects import estimate, judge, side_by_side, survival
from neurodyn.studies.rl import published
from neurodyn.studies.rl.measures import Agent, Scores, mean_of
from neurodyn.studies.rl.protocols import EQUAL, STEP_LIMIT
from neurodyn.studies.rl.scoring import SAMPLED
from neurodyn.studies.statistics import Estimate
from neurodyn.studies.summary import Claim, Verdict

MARGIN = 10.0  # of return: about 5% of either environment's threshold
RULE = (
    "An agent's lead over another is how much smaller its gap is, paired by seed. An agent that never learns "
    "has a small gap too, so where either averages under half of the threshold on Easy, the lead is the "
    "difference in their returns on the harder physics. A claim is reproduced if each interval lies on its "
    "side of zero, and more than half of the effect survives each control, again over the whole interval. "
    "A control explains it if less than half does. It is not reproduced if an interval lies on the other "
    "side, or partly if another supports it. A claim to be best is not reproduced if any rival leads. "
    "Anything else is inconclusive. In comparing speeds, a run that never solved Easy counts as the longest "
    "run of any agent."
)
_SHORTFALLS = {
    Verdict.CONFOUNDED: "Less than half of the effect survives",
    Verdict.PARTLY: "Against some rivals, less than half of the effect survives",
    Verdict.INCONCLUSIVE: "The effect is there, but over half of it is not shown to survive",
}


def decide(effects: Sequence[pd.Series], controls: Mapping[str, Sequence[pd.Series]]) -> tuple[Verdict, str]:
    """The verdict under the harshest of the named controls, each positive where the claim survives it."""
    if (verdict := judge(effects)) != Verdict.REPRODUCED:
        return verdict, ""
    for verdict, reason in _SHORTFALLS.items():
        if names := [name for name, left in controls.items() if judge(effects, left) == verdict]:
            return verdict, f"{reason}: {', '.join(names)}."
    return Verdict.REPRODUCED, ""


def lead(scores: Scores, agent: Agent, rival: Agent) -> pd.Series:
    if scores.learns(agent) and scores.learns(rival):
        return scores.gap(rival) - scores.gap(agent)
    return scores.shifted(agent) - scores.shifted(rival)


def generalises_better(
    statement: str,
    protocols: Sequence[Scores],
    agent: Agent,
    rivals: Sequence[Agent],
    stand_in: Agent | None = None,
) -> Claim:
    """That `agent` leads every rival under every protocol. As a control, `stand_in` takes a rival's place."""
    leads = {rival: [lead(scores, agent, rival) for scores in protocols] for rival in rivals}
    if not leads:
        return Claim(statement=statement, published="", ours="no result", verdict=Verdict.NOT_TESTED)
    left = {rival: _controls(protocols, agent, rival, stand_in) for rival in rivals}
    nearest = min(rivals, key=lambda rival: np.nan_to_num(mean_of(leads[rival]).mean(), nan=math.inf))
    verdict, reason = decide(
        [effect for effects in leads.values() for effect in effects],
        {name: [survival(mean_of(leads[r]), left[r][name]) for r in rivals] for name in left[nearest]},
    )
    if len(rivals) > 1:
        verdicts = {str(rival): judge(effects) for rival, effects in leads.items()}
        if ahead := [name for name, each in verdicts.items() if each == Verdict.NOT_REPRODUCED]:
            verdict, reason = Verdict.NOT_REPRODUCED, f"It is behind {', '.join(ahead)}."
        elif (beaten := list(verdicts.values()).count(Verdict.REPRODUCED)) < len(rivals):
            reason = f"It is shown to lead {beaten} of {len(rivals)} rivals."
    verdict, reason = _unless_cut_short(verdict, reason, protocols[-1], [agent], rivals)
    ours = _listed(protocols, (f"{estimate(effect):+.1f}" for effect in leads[nearest]))
    return Claim(
        statement=statement,
        published="gap " + _listed(protocols, (_published_gaps(each, agent, rivals) for each in protocols)),
        ours=f"lead {ours}" if len(rivals) == 1 else f"lead over the nearest, {nearest}: {ours}",
        control="; ".join(f"{name} {estimate(each):+.1f}" for name, each in left[nearest].items()),
        verdict=verdict,
        reason=f"{reason} {_failures(protocols, [agent, nearest])}".strip(),
    )


def _controls(
    protocols: Sequence[Scores], agent: Agent, rival: Agent, stand_in: Agent | None
) -> dict[str, pd.Series]:
    """What each control leaves of the lead, averaged over the protocols."""
    left = {
        "harder return": mean_of(each.shifted(agent) - each.shifted(rival) for each in protocols),
        EQUAL: lead(protocols[0].under(EQUAL), agent, rival),
    }
    if protocols[0].actions == SAMPLED:
        left["greedy actions"] = mean_of(lead(each.greedy(), agent, rival) for each in protocols)
    if stand_in:
        left[str(stand_in)] = mean_of(lead(each, agent, stand_in) for each in protocols)
    return left


def _listed(protocols: Sequence[Scores], texts: Iterable[str]) -> str:
    named = len(protocols) > 1
    return "; ".join(
        text + f" ({each.protocol})" * named for each, text in zip(protocols, texts, strict=True)
    )


def _published_gaps(scores: Scores, agent: Agent, rivals: Sequence[Agent]) -> str:
    gaps = [gap for rival in rivals if (gap := published.entry(scores, rival).gap) is not None]
    own = published.entry(scores, agent).gap
    return f"{own} against {min(gaps)}" + " or more" * (len(gaps) > 1) if gaps else str(own)


def _failures(protocols: Sequence[Scores], pair: Sequence[Agent]) -> str:
    failed = [a for a in pair if any(len(each.returns(a)) and not each.learns(a) for each in protocols)]
    return f"{' and '.join(map(str, failed))} did not learn Easy." if failed else ""


def learns_slower(statement: str, scores: Scores, agent: Agent, rivals: Sequence[Agent]) -> Claim:
    """That `agent` needs more episodes than each rival. Poor ones are short, so steps are the control."""
    episodes, steps = (
        [np.log(scores.effort(agent, unit) / scores.effort(rival, unit)) for rival in rivals]
        for unit in ("episodes", "steps")
    )
    verdict, reason = decide(episodes, {"counting steps": list(map(survival, episodes, steps))})
    theirs = [published.entry(scores, each).episodes for each in (agent, *rivals)]
    return Claim(
        statement=statement,
        published=f"{theirs[0]} episodes against {' and '.join(map(str, theirs[1:]))}",
        ours=f"ratio of episodes {_ratios(episodes)}",
        control=f"ratio of steps {_ratios(steps)}",
        verdict=verdict,
        reason=f"{reason} {capped(scores, [agent, *rivals])}".strip(),
    )


def _ratios(logarithms: Sequence[pd.Series]) -> str:
    means = map(estimate, logarithms)
    ratios = (Estimate(math.exp(e.mean), math.exp(e.low), math.exp(e.high), e.count) for e in means)
    return " and ".join(f"{ratio:.1f}" for ratio in ratios)


def speeds_up(statement: str, scores: Scores, sweep: Sequence[Agent]) -> Claim:
    """That the later of two agents in `sweep` solves Easy sooner, in more pairs than not."""

    def net_share(unit: str) -> pd.Series:
        efforts = side_by_side(scores.effort(agent, unit) for agent in sweep)
        return mean_of(np.sign(efforts[a] - efforts[b]) for a, b in combinations(efforts.columns, 2))

    episodes, steps = net_share("episodes"), net_share("steps")
    verdict, reason = decide([episodes], {"counting steps": [survival(episodes, steps)]})
    theirs = [row for agent in sweep if (row := published.entry(scores, agent)).gap is not None]
    return Claim(
        statement=statement,
        published=f"from {theirs[0].episodes} episodes to {theirs[-1].episodes}" if theirs else "",
        ours=f"the share of pairs in that order, less the share against it, is {estimate(episodes):+.2f}",
        control=f"counting steps {estimate(steps):+.2f}",
        verdict=verdict,
        reason=f"{reason} {capped(scores, sweep)}".strip(),
    )


def trains_worse(statement: str, scores: Scores, weak: Sequence[Agent], strong: Sequence[Agent]) -> Claim:
    """That the mean return of `weak` on Easy is more than `MARGIN` below that of `strong`."""

    def deficit(view: Scores) -> pd.Series:
        return mean_of(map(view.returns, strong)) - mean_of(map(view.returns, weak))

    own, left = deficit(scores), deficit(scores.under(EQUAL))
    verdict, reason = decide([own - MARGIN], {EQUAL: [survival(own, left)]})
    verdict, reason = _unless_cut_short(verdict, reason, scores, strong, weak)
    theirs = (
        pd.Series([published.entry(scores, agent).easy for agent in group], dtype=float).mean()
        for group in (weak, strong)
    )
    counts = " against ".join(_solved(scores, group) for group in (weak, strong))
    return Claim(
        statement=statement,
        published="Easy return " + " against ".join(f"{mean:.1f}" for mean in theirs)
        if weak and strong
        else "",
        ours=f"Easy return {estimate(-own):+.1f}; {counts} runs solved",
        control=f"{EQUAL} {estimate(-left):+.1f}",
        verdict=verdict,
        reason=reason,
    )


def trains_reliably(statement: str, scores: Scores, group: Sequence[Agent]) -> Claim:
    """Reproduced if every run solves Easy, and partly if most do. One cut short could go either way."""
    runs = [solved for agent in group for solved in scores.solved(agent)]
    least, most = (
        Verdict.REPRODUCED
        if count == len(runs)
        else Verdict.PARTLY
        if 2 * count > len(runs)
        else Verdict.NOT_REPRODUCED
        for count in (sum(runs), sum(runs) + _cut_short(scores, group))
    )
    verdict = least if least == most else Verdict.INCONCLUSIVE
    return Claim(
        statement=statement,
        published="none is marked as failed",
        ours=f"{_solved(scores, group)} runs solved",
        verdict=verdict if runs else Verdict.NOT_TESTED,
        reason=capped(scores, group),
    )


def _solved(scores: Scores, group: Sequence[Agent]) -> str:
    runs = [solved for agent in group for solved in scores.solved(agent)]
    return f"{sum(runs)} of {len(runs)}"


def _unless_cut_short(
    verdict: Verdict, reason: str, scores: Scores, ahead: Sequence[Agent], behind: Sequence[Agent]
) -> tuple[Verdict, str]:
    """For a claim that `ahead` beats `behind`. A side does not lose on runs that our own cap ended."""
    losers = {Verdict.REPRODUCED: behind, Verdict.NOT_REPRODUCED: ahead}.get(verdict, [])
    if _cut_short(scores, losers):
        verdict, reason = Verdict.INCONCLUSIVE, f"It would be {verdict}, but the losing side was cut short."
    return verdict, f"{reason} {capped(scores, [*ahead, *behind])}".strip()


def _cut_short(scores: Scores, group: Sequence[Agent]) -> int:
    return sum(int((scores.stops(agent) == STEP_LIMIT).sum()) for agent in group)


def capped(scores: Scores, group: Sequence[Agent]) -> str:
    count = _cut_short(scores, group)
    return f"Our cap on steps ended {count} of these runs." if count else ""
