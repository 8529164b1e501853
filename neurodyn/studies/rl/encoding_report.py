"""The report of `rl-encoding`."""

from collections.abc import Sequence

from neurodyn.studies.results import Results
from neurodyn.studies.rl import agents, method, protocols, questions, tables
from neurodyn.studies.rl.claims import generalises_better, learns_slower
from neurodyn.studies.rl.encoding_trials import Settings, trials
from neurodyn.studies.rl.figures import encoding_figures
from neurodyn.studies.rl.measures import DIFFICULTIES, Agent, Scores, by_agent
from neurodyn.studies.rl.scoring import FIXED, FLOAT, SAMPLED
from neurodyn.studies.summary import Claim, Section, Summary

TRANSITION, RAW = Agent(agents.ENCODED_SNN, 2.0), Agent(agents.RAW_MLP)
INTRODUCTION = (
    '"Constraint Breeds Generalization" trains agents on an easy CartPole, and tests them on longer and '
    "heavier poles. It reports that a spiking network loses least if it sees the state through a Duffing "
    "encoder in the transition regime, at delta 2. This study repeats its Table 2 with controls, and then "
    "runs the spiking agents in fixed point."
)
DEPARTURES = (
    "The gap is Easy less the mean of the three harder difficulties, and test actions are sampled. The "
    "released code does both for Table 2. The paper's appendix describes Very Hard alone and no exploration.",
    "The encoder is the released code's, with alpha 1, beta 0.2, five frames, and each observation divided "
    "by its largest entry.",
    *method.DEPARTURES,
)
NOTES = (
    "At delta -1.5 the encoder's output grows about 200,000-fold within its five frames. A chip has to hold "
    "the first frame and the last in the same integers.",
    "The SNN is reset at each step of the environment, which waits for its answer. The chip's latency "
    "therefore changes no action, and the study rl-leak asks about it instead.",
    "The SNN's scores are counts of 0 to 5 spikes. Sampling from them always leaves some chance of the other "
    "action, and a greedy tie pushes left.",
)


def summarise(settings: Settings, results: Results) -> Summary:
    runs = by_agent(trials(settings), results)
    sufficient = Scores(runs, "cartpole", protocols.SUFFICIENT, tuple(DIFFICULTIES)[1:], SAMPLED)
    every = budget, _, equal = (
        sufficient.under(protocols.FIXED),
        sufficient,
        sufficient.under(protocols.EQUAL),
    )
    return Summary(
        introduction=INTRODUCTION,
        claims=[
            *_claims([budget, sufficient]),
            learns_slower("It is slower to solve Easy than the raw MLP", sufficient, TRANSITION, [RAW]),
            questions.beats_the_rule(sufficient, TRANSITION),
            questions.compiles([sufficient]),
            questions.survives(
                "The mean returns of those that compile survive fixed point", every, FLOAT, FIXED
            ),
            questions.lava_agrees(results),
            questions.deployed(every),
        ],
        sections=[_method(settings), method.VERDICTS],
        tables=[
            tables.outcomes("Table 2, fixed budget", budget),
            tables.outcomes("Table 2, sufficient training", sufficient),
            *tables.solved_alone([sufficient]),
            tables.outcomes("Equal steps", equal),
            tables.greedy_gaps(every),
            tables.on_the_chip("Fixed point", every, (FLOAT, FIXED)),
        ],
        figures=encoding_figures(every) if results.finished else [],
        departures=DEPARTURES,
        notes=NOTES,
    )


def _claims(both: Sequence[Scores]) -> list[Claim]:
    others = [
        a for a in both[0].of_kind(agents.RAW_MLP, agents.ENCODED_MLP, agents.ENCODED_SNN) if a != TRANSITION
    ]
    rivals = {
        "It generalises better than the expansive SNN, at delta -1.5": Agent(agents.ENCODED_SNN, -1.5),
        "It generalises better than the dissipative SNN, at delta 10": Agent(agents.ENCODED_SNN, 10.0),
        "It generalises better than an MLP on the same encoding": Agent(agents.ENCODED_MLP, 2.0),
    }
    first = "The SNN at delta 2 generalises better than the raw MLP"
    return [
        generalises_better(first, both, TRANSITION, [RAW], stand_in=Agent(agents.DIRECTION)),
        *(generalises_better(statement, both, TRANSITION, [rival]) for statement, rival in rivals.items()),
        generalises_better("It generalises best of Table 2's agents", both, TRANSITION, others),
    ]


def _method(settings: Settings) -> Section:
    return Section(
        "Method",
        [
            f"Each agent has two hidden layers of {settings.hidden} and learns by REINFORCE on Easy alone. "
            f"The fixed budget is {settings.fixed_episodes:,} episodes. Sufficient training stops when five "
            f"checks in a row average 195, or after {settings.max_episodes:,} episodes. Equal steps is "
            f"{settings.equal_steps:,} steps. Each is then scored on {settings.test_episodes} episodes at "
            "each difficulty. The gap is the return on Easy less the mean on Medium, Hard and Very Hard.",
            f"{method.CONTROLS} Greedy actions take the exploration out of the test. The encoder hides the "
            "size of the state, which the raw MLP sees, so the direction MLP gets the encoder's first frame "
            "and none of its dynamics. A control's figure is the lead that it leaves, averaged over the "
            "paper's two protocols.",
            tables.LEGEND,
        ],
    )
