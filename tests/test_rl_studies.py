"""The reinforcement-learning studies: when training stops, the verdict rules, and a tiny run of each."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from neurodyn.pages import png
from neurodyn.studies.plan import make_plan
from neurodyn.studies.record import decode, encode
from neurodyn.studies.results import Results
from neurodyn.studies.rl import encoding, leak, published, questions
from neurodyn.studies.rl.measures import Agent
from neurodyn.studies.rl.protocols import Protocol, train
from neurodyn.studies.study import Outcome
from neurodyn.studies.summary import Verdict

DIFFICULTIES = ("easy", "medium", "hard", "very-hard")
SNN, RAW = Agent("snn", 2.0), Agent("raw mlp")
BEST, MLP, LATE = Agent("leaky", 0.5), Agent("mlp"), Agent("latency-trained", 0.5)
CARTPOLE = replace(leak.STUDY.settings, environments=("cartpole",))


class ScriptedLearner:
    """Each update is `batch` episodes of 7 steps, and its one weight counts the episodes."""

    def __init__(self, checks=(), batch=1):
        self.script, self.batch, self.explored = iter(checks), batch, []
        self.episodes = self.steps = 0
        self.settings, self.model = SimpleNamespace(seed=0), torch.nn.Linear(1, 1)

    def collect(self):
        class Episode(list):
            rewards = np.full(7, 2.0)

        return [Episode(range(7))] * self.batch

    def learn(self, episodes):
        self.episodes += len(episodes)
        self.steps += 7 * len(episodes)
        self.model.weight.data.fill_(self.episodes)

    def validate(self, episodes, explore):
        self.explored.append(explore is not None)
        return next(self.script)


@pytest.mark.parametrize(
    ("protocol", "checks", "stop", "episodes"),
    [
        ({"episodes": 12}, [], "episode limit", 12),
        ({"steps": 50}, [], "step limit", 8),
        ({"threshold": 195, "check_every": 50}, [194.9, 195], "solved", 100),
        ({"threshold": 195, "check_every": 20, "streak": 3}, [200, 200, 9, 200, 200, 200], "solved", 120),
        ({"threshold": 195, "check_every": 20, "streak": 3, "episodes": 40}, [200] * 2, "episode limit", 40),
        ({"threshold": 195, "check_every": 50, "patience": 1000}, [9] * 21, "stalled", 1050),
        ({"threshold": 195, "check_every": 10, "patience": 20}, [5, 4, 6, 6, 1], "stalled", 50),
        ({"threshold": 195, "check_every": 10, "episodes": 10}, [200], "solved", 10),
    ],
)
def test_a_protocol_stops_when_and_why_it_should(protocol, checks, stop, episodes):
    (snapshot,), arrays = train(ScriptedLearner(checks), {"own": Protocol(**protocol)})
    assert snapshot.columns == {"protocol": "own", "stop": stop, "episodes": episodes, "steps": 7 * episodes}
    np.testing.assert_allclose(arrays["checks"][:, 1], checks)


@pytest.mark.parametrize("sampled", [False, True])
def test_a_check_comes_at_the_end_of_the_rollout_that_passes_its_turn(sampled):
    learner = ScriptedLearner([0, 0, 200], batch=7)
    _, arrays = train(learner, {"own": Protocol(threshold=200, check_every=10, sampled=sampled)})
    assert arrays["checks"][:, 0].tolist() == [14, 21, 35]
    assert learner.explored == [sampled] * 3


def test_one_run_keeps_each_protocols_own_weights():
    snapshots, arrays = train(ScriptedLearner(), {"long": Protocol(steps=70), "short": Protocol(episodes=3)})
    assert {s.columns["protocol"]: s.weights["weight"].item() for s in snapshots} == {"short": 3, "long": 10}
    assert (arrays["returns"].tolist(), arrays["lengths"].tolist()) == ([14] * 10, [7] * 10)


def test_the_published_figures_agree_with_each_other_and_with_the_line_for_failure():
    for environment, half in (("cartpole", 97.5), ("lunarlander", 100)):
        for row in published.TABLES[environment, "first success"].values():
            assert (row.gap is None) == (row.easy < half)
            assert row.gap is None or row.gap == pytest.approx(row.easy - row.very_hard, abs=0.11)
    assert [published.best_very_hard(name) for name in ("cartpole", "lunarlander")] == [186.4, 125.0]


def made_up(study, settings, *changes):
    """Agents that all score 198 on Easy and 100 beyond, but for each (match, new values) of `changes`."""
    rng, finished = np.random.default_rng(0), []
    if study is leak.STUDY:
        protocols, actions, simulators = ["first success"], ["greedy"], ["float", "delayed", "fixed"]
    else:
        protocols, actions, simulators = (
            ["fixed budget", "sufficient"],
            ["sampled", "greedy"],
            ["float", "fixed"],
        )
    for trial in study.trials(settings):
        agent, rows = Agent.of(trial), []
        spiking = agent.kind not in ("mlp", "lstm", "raw mlp", "direction mlp", "linear rule")
        cases = [
            {"protocol": protocol, "actions": how, "simulator": simulator}
            for protocol in (*protocols, "equal steps")
            for how in actions
            for simulator in (simulators if spiking else ["float"])
        ]
        for case in [{"actions": "greedy", "simulator": "float"}] if agent.kind == "linear rule" else cases:
            where = {**case, "agent": agent, "kind": agent.kind, "seed": trial.seed}
            own = {"easy": 198, "harder": 100, "stop": "solved", "episodes": 1000, "steps": 100_000}
            own |= {"leak_mean": 0.6, "leak_std": 0.1} if agent.kind == "learned leak" else {}
            for match, values in changes:
                own |= values if match.items() <= where.items() else {}
            easy, harder, wobble = (
                own.pop("easy"),
                own.pop("harder"),
                (-1) ** trial.seed * rng.uniform(0.1, 0.2),
            )
            if "refused" in own:
                rows.append({"protocol": case["protocol"], "simulator": "fixed", "refused": own["refused"]})
                continue
            for difficulty, score in zip(DIFFICULTIES, (easy, *[harder + wobble] * 3), strict=True):
                rows.append(
                    {**case, **own, "difficulty": difficulty, "return": score, "success": score / 200}
                )
        finished.append((trial, Outcome(rows, {"returns": np.linspace(10, 200, 50)})))
    return Results(finished, [], {})


@pytest.fixture
def claim(monkeypatch):
    """The one claim with these words, from made-up results."""
    for slow in (
        "leak_report.leak_figures",
        "encoding_report.encoding_figures",
        "tables.outcomes",
        "tables.on_the_chip",
    ):
        monkeypatch.setattr(f"neurodyn.studies.rl.{slow}", lambda *_: [])

    def find(words, *changes, study=leak.STUDY):
        settings = replace(CARTPOLE, seeds=4, betas=(0.3, 0.5, 1.0))
        if study is encoding.STUDY:
            settings = replace(study.settings, seeds=4, deltas=(2.0, 10.0))
        summary = study.summarise(settings, made_up(study, settings, *changes))
        (found,) = (each for each in summary.claims if words in each.statement)
        return found

    return find


def of(agent, **match):
    return {"agent": agent, **match}


ROBUST, FAILED = {"harder": 180}, {"easy": 9, "harder": 15, "stop": "stalled"}
CUT_SHORT = FAILED | {"stop": "step limit"}
SLOW = {"episodes": 4000, "steps": 400_000}


@pytest.mark.parametrize(
    ("words", "changes", "verdict"),
    [
        ("better than the MLP", [(of(BEST), ROBUST)], Verdict.REPRODUCED),
        ("better than the MLP", [(of(MLP), ROBUST)], Verdict.NOT_REPRODUCED),
        ("better than the MLP", [], Verdict.INCONCLUSIVE),
        ("better than the MLP", [(of(BEST, protocol="first success"), ROBUST)], Verdict.CONFOUNDED),
        # A small gap counts for nothing if it comes from a poor return on Easy.
        ("better than the MLP", [(of(BEST), {"easy": 120})], Verdict.CONFOUNDED),
        ("better than the MLP", [(of(BEST), FAILED)], Verdict.NOT_REPRODUCED),
        ("better than the MLP", [(of(MLP), FAILED)], Verdict.REPRODUCED),
        ("better than the MLP", [(of(BEST), CUT_SHORT)], Verdict.INCONCLUSIVE),
        ("better than the MLP", [(of(MLP), CUT_SHORT)], Verdict.INCONCLUSIVE),
        ("best of the Leaky", [(of(BEST), ROBUST)], Verdict.REPRODUCED),
        (
            "best of the Leaky",
            [(of(BEST), ROBUST), (of(("leaky", 1.0)), {"harder": 190})],
            Verdict.NOT_REPRODUCED,
        ),
        ("Leaky trains worse up to beta 0.3 than", [(of(("leaky", 0.3)), FAILED)], Verdict.REPRODUCED),
        (
            "Leaky trains worse up to beta 0.3 than",
            [(of(("leaky", 0.3)), {"easy": 196})],
            Verdict.NOT_REPRODUCED,
        ),
        (
            "Leaky trains worse up to beta 0.3 than",
            [(of(("leaky", 0.3), protocol="first success"), FAILED)],
            Verdict.CONFOUNDED,
        ),
        ("worse than Leaky", [(of(("rleaky", 1.0)), FAILED)], Verdict.REPRODUCED),
        ("worse than Leaky", [(of(("leaky", 1.0)), FAILED)], Verdict.NOT_REPRODUCED),
        ("worse than Leaky", [(of(("rleaky", 1.0)), CUT_SHORT)], Verdict.INCONCLUSIVE),
        ("no leak", [(of(BEST), ROBUST)], Verdict.REPRODUCED),
        ("no leak", [(of(("leaky", 1.0)), ROBUST)], Verdict.NOT_REPRODUCED),
        ("and from 0.9", [(of(("rleaky", 0.3)), FAILED)], Verdict.REPRODUCED),
        ("and from 0.9", [(of(("rleaky", 0.5)), FAILED)], Verdict.NOT_REPRODUCED),
        ("reliably", [(of(("leaky", 0.3)), FAILED)], Verdict.REPRODUCED),
        ("reliably", [(of(BEST, seed=0), FAILED)], Verdict.PARTLY),
        ("reliably", [(of(BEST), CUT_SHORT)], Verdict.INCONCLUSIVE),
        ("reliably", [(of(BEST), FAILED)], Verdict.NOT_REPRODUCED),
        # A run that stalls early is not a quick one.
        (
            "sooner",
            [({}, SLOW), (of(("leaky", 0.3)), FAILED), (of(("leaky", 1.0)), {"episodes": 9, "steps": 90})],
            Verdict.REPRODUCED,
        ),
        ("sooner", [(of(MLP), SLOW), (of(("leaky", 1.0)), FAILED | {"episodes": 9})], Verdict.NOT_REPRODUCED),
        ("slower", [(of(BEST), SLOW)], Verdict.REPRODUCED),
        ("slower", [(of(BEST), {"episodes": 4000})], Verdict.CONFOUNDED),
        ("slower", [(of(BEST), {"episodes": 100})], Verdict.NOT_REPRODUCED),
        ("survive fixed point", [({}, ROBUST), ({"simulator": "float"}, {"harder": 199})], Verdict.HOLDS),
        ("survive fixed point", [({"simulator": "fixed"}, {"harder": 80})], Verdict.FAILS),
        ("survive fixed point", [({"simulator": "fixed", "seed": 0}, {"harder": 70})], Verdict.INCONCLUSIVE),
        (
            "survive fixed point",
            [({"simulator": name}, FAILED) for name in ("delayed", "fixed")],
            Verdict.NOT_TESTED,
        ),
        ("survive the chip's latency", [({"simulator": "delayed"}, {"harder": 95})], Verdict.HOLDS),
        ("survive the chip's latency", [({"simulator": "delayed"}, FAILED)], Verdict.FAILS),
        ("makes up for it", [(of(BEST, simulator="fixed"), FAILED)], Verdict.HOLDS),
        ("makes up for it", [({"simulator": "fixed"}, FAILED), (of(LATE), {"easy": 150})], Verdict.FAILS),
        ("makes up for it", [(of(BEST), FAILED)], Verdict.NOT_TESTED),
        ("each neuron helps", [({"kind": "learned leak"}, ROBUST)], Verdict.HOLDS),
        ("each neuron helps", [], Verdict.FAILS),
        ("each neuron helps", [({"kind": "learned leak", "seed": 0}, ROBUST)], Verdict.INCONCLUSIVE),
        ("linear rule", [(of(BEST), ROBUST)], Verdict.HOLDS),
        ("linear rule", [({"kind": "linear rule"}, ROBUST)], Verdict.FAILS),
        ("compiler accepts", [], Verdict.HOLDS),
    ],
)
def test_each_rule_of_the_leak_study_goes_both_ways(claim, words, changes, verdict):
    assert claim(words, *changes).verdict == verdict


@pytest.mark.parametrize(
    ("changes", "verdict", "reason"),
    [
        ([(of(SNN), ROBUST)], Verdict.REPRODUCED, ""),
        ([(of(SNN), ROBUST), ({"kind": "direction mlp"}, ROBUST)], Verdict.CONFOUNDED, "Direction MLP"),
        ([(of(SNN), ROBUST), (of(RAW, actions="greedy"), ROBUST)], Verdict.CONFOUNDED, "greedy actions"),
        ([(of(SNN), ROBUST), (of(RAW, protocol="sufficient"), {"harder": 195})], Verdict.PARTLY, ""),
        ([(of(RAW), ROBUST)], Verdict.NOT_REPRODUCED, ""),
    ],
)
def test_the_encoding_claim_must_survive_each_control_and_protocol(claim, changes, verdict, reason):
    found = claim("better than the raw MLP", *changes, study=encoding.STUDY)
    assert found.verdict == verdict
    assert reason in found.reason


def test_a_claim_to_be_best_names_the_rival_that_leads(claim):
    found = claim(
        "best of Table 2", (of(SNN), ROBUST), (of(("mlp", 10.0)), {"harder": 190}), study=encoding.STUDY
    )
    assert (found.verdict, found.reason) == (Verdict.NOT_REPRODUCED, "It is behind MLP (delta 10).")


def test_the_deployed_agent_is_chosen_on_easy_in_fixed_point_alone(claim):
    tempting = (of(BEST), {"harder": 199}), (of(BEST, simulator="float"), {"easy": 200})
    found = claim("deployed", *tempting, (of(LATE, protocol="equal steps"), {"easy": 199, "harder": 186}))
    assert found.verdict == Verdict.FAILS
    assert found.ours.startswith("Latency-trained (beta 0.5), equal steps: 186.0")
    assert "0.4 below" in found.reason
    tied = claim("deployed", (of(BEST), {"harder": 199}), (of(LATE), {"steps": 10, "harder": 190}))
    assert (tied.verdict, tied.ours[:15]) == (Verdict.HOLDS, "Latency-trained")


def test_a_refusal_is_counted_with_its_cause_and_bars_the_agent(claim):
    changes = (of(LATE), {"easy": 200}), (of(LATE, simulator="fixed", seed=1), {"refused": "too large"})
    found = claim("compiler accepts", *changes)
    assert found.verdict == Verdict.FAILS
    assert found.ours == "2 of 64 networks refused; 2 of 8 for Latency-trained (beta 0.5) on CartPole"
    assert "too large" in found.reason
    assert "Latency-trained" not in claim("deployed", *changes).ours


@pytest.mark.parametrize(("differences", "verdict"), [(0, Verdict.HOLDS), (1, Verdict.FAILS)])
def test_one_action_of_lavas_that_differs_is_a_disagreement(differences, verdict):
    row = {"simulator": "lava", "moves": 800, "differences": differences}
    results = Results([(leak.STUDY.trials(CARTPOLE)[0], Outcome([row]))], [], {})
    assert questions.lava_agrees(results).verdict == verdict


def test_a_failed_run_stays_in_the_means_and_is_counted():
    settings = replace(CARTPOLE, seeds=4, betas=(0.5,))
    results = made_up(leak.STUDY, settings, (of(BEST, seed=0), FAILED | {"easy": 6, "harder": 20}))
    tables = {table.title: table for table in leak.STUDY.summarise(settings, results).tables}
    (row,) = (row for row in tables["CartPole: Tables 3 and 17"].rows if row[0] == "Leaky (beta 0.5)")
    assert row[1] == "150 [-3, 303] (195.5)"  # 150 +- 3.182 * 96 / 2
    assert row[3].startswith("70 [")
    assert row[6] == "3 of 4, 1 stalled"
    (alone,) = tables["The solved runs alone"].rows
    assert alone[1:4] == ["Leaky (beta 0.5)", "3 of 4", "198 [198, 198]"]


@pytest.mark.parametrize("study", [encoding.STUDY, leak.STUDY], ids=lambda study: study.name)
def test_a_summary_copes_with_missing_trials(study):
    trials = list(study.trials(study.quick))
    assert {c.verdict for c in study.summarise(study.quick, Results([], trials, {})).claims} == {
        Verdict.NOT_TESTED
    }
    some = made_up(study, study.quick).finished[::3]
    summary = study.summarise(study.quick, Results(some, [], {}))
    assert "no result" in {cell for row in summary.tables[0].rows for cell in row}
    assert "nan" not in repr([summary.claims, summary.tables])


TINY = {"seeds": 1, "hidden": 8, "test_episodes": 2, "lava": False}
BUDGETS = dict.fromkeys(("cartpole_steps", "cartpole_max_steps", "lander_steps", "lander_max_steps"), 100)


@pytest.mark.parametrize(
    ("study", "changes", "agents"),
    [
        (encoding.STUDY, {"deltas": (2.0,), "fixed_episodes": 5, "max_episodes": 20, "equal_steps": 50}, 5),
        (leak.STUDY, {"betas": (0.9,), "extra_beta": 0.9, **BUDGETS}, 7),
    ],
    ids=["rl-encoding", "rl-leak"],
)
def test_a_tiny_study_runs_from_its_trials_to_its_figures(study, changes, agents):
    plan = make_plan(study, replace(study.settings, **TINY, **changes))
    finished = [
        (trial, decode(encode(trial, study.run(plan.trial_settings, trial, plan.data), 0)).outcome)
        for trial in plan.trials.values()
    ]
    summary = study.summarise(plan.settings, Results(finished, [], plan.data))
    table = summary.tables[0].rows
    assert len(table) == agents
    assert table[-1][:2] == ["Linear rule", "200 (n = 1)"]
    assert not any(
        "no result" in cell or "none" in cell for t in summary.tables for row in t.rows for cell in row
    )
    assert Verdict.REPRODUCED not in {claim.verdict for claim in summary.claims}  # one seed has no interval
    assert {png(plot.figure)[:4] for plot in summary.figures} == {b"\x89PNG"}
