"""The report of `rl-leak`."""

from neurodyn.studies.results import Results
from neurodyn.studies.rl import agents, method, questions, tables
from neurodyn.studies.rl.claims import (
    MARGIN,
    generalises_better,
    learns_slower,
    speeds_up,
    trains_reliably,
    trains_worse,
)
from neurodyn.studies.rl.figures import SIMULATORS, leak_figures
from neurodyn.studies.rl.leak_trials import BEST_BETA, CARTPOLE, LANDER, LSTM_GRADIENT_MOVES, Settings, trials
from neurodyn.studies.rl.measures import Agent, Scores, by_agent
from neurodyn.studies.rl.protocols import EQUAL, FIRST_SUCCESS
from neurodyn.studies.rl.scoring import DELAYED, FIXED, FLOAT
from neurodyn.studies.summary import Claim, Section, Summary, Table

BEST, BEST_RECURRENT = Agent(agents.LEAKY, BEST_BETA), Agent(agents.RLEAKY, BEST_BETA)
MLP, LSTM = Agent(agents.MLP), Agent(agents.LSTM)
INTRODUCTION = (
    '"Constraint Breeds Generalization" trains spiking agents on an easy CartPole and LunarLander, and tests '
    "them on harder physics. It reports that they lose less than an MLP or an LSTM, and least when the "
    "membrane keeps half of its voltage at each step: beta 0.5. This study repeats its Tables 3 and 17 and "
    "Figures 6 and 7 with controls, and then runs the spiking agents with the chip's latency and in fixed "
    "point."
)
LANDER_NOTE = (
    "Part of LunarLander's gap is no failure to generalise. Scaling the launch speed changes the first "
    "reward whatever the agent does, by about +36 on Easy and -10 on Very Hard. Ending outside the landing "
    "zone costs 50, and the zone narrows with the difficulty. The paper's returns include both, and so do "
    "ours."
)


def summarise(settings: Settings, results: Results) -> Summary:
    grid = trials(settings)
    environments = [
        Scores(by_agent(grid, results, name), name, FIRST_SUCCESS)
        for name in dict.fromkeys(settings.environments)
    ]
    return Summary(
        introduction=INTRODUCTION,
        claims=[
            *(claim for scores in environments for claim in _claims(scores)),
            *(claim for scores in environments for claim in _questions(scores, settings.extra_beta)),
            *(questions.beats_the_rule(each, BEST) for each in environments if each.environment == CARTPOLE),
            questions.compiles(environments),
            questions.lava_agrees(results),
        ],
        sections=[_method(settings), method.VERDICTS],
        tables=[*(t for scores in environments for t in _tables(scores)), *tables.solved_alone(environments)],
        figures=leak_figures(environments, BEST) if results.finished else [],
        departures=_departures(settings),
        notes=[LANDER_NOTE] * (LANDER in settings.environments),
    )


def _claims(scores: Scores) -> list[Claim]:
    def between(kind: str, low: float, high: float) -> list[Agent]:
        return [agent for agent in scores.of_kind(kind) if low <= (agent.value or 0) <= high]

    def better(text: str, agent: Agent, *rivals: Agent) -> Claim:
        return generalises_better(
            f"{name}: {agent} {text}", [scores], agent, [r for r in rivals if r != agent]
        )

    name, leaky = scores.title, scores.of_kind(agents.LEAKY)
    low, middling = between(agents.LEAKY, 0, 0.3), between(agents.LEAKY, 0.5, 1)
    extreme = between(agents.RLEAKY, 0, 0.3) + between(agents.RLEAKY, 0.9, 1)
    inner = [agent for agent in scores.of_kind(agents.RLEAKY) if agent not in extreme]
    high = between(agents.RLEAKY, 0.9, 1), between(agents.LEAKY, 0.9, 1)
    return [
        better("generalises better than the MLP", BEST, MLP),
        better("generalises better than the LSTM", BEST, LSTM),
        better("generalises better than with no leak, at beta 1", BEST, Agent(agents.LEAKY, 1.0)),
        better("generalises best of the Leaky agents", BEST, *leaky),
        better("generalises best of the RLeaky agents", BEST_RECURRENT, *scores.of_kind(agents.RLEAKY)),
        better("generalises better than RLeaky, which has more memory", BEST, BEST_RECURRENT),
        trains_worse(f"{name}: Leaky trains worse up to beta 0.3 than from 0.5", scores, low, middling),
        trains_reliably(f"{name}: Leaky trains reliably from beta 0.5", scores, middling),
        trains_worse(f"{name}: RLeaky trains worse up to beta 0.3 and from 0.9", scores, extreme, inner),
        trains_worse(f"{name}: from beta 0.9, RLeaky trains worse than Leaky", scores, *high),
        speeds_up(f"{name}: Leaky solves Easy sooner at a higher beta", scores, leaky),
        learns_slower(
            f"{name}: {BEST} is slower to solve Easy than the MLP and the LSTM", scores, BEST, [MLP, LSTM]
        ),
    ]


def _questions(scores: Scores, beta: float) -> list[Claim]:
    name, both = scores.title, [scores, scores.under(EQUAL)]
    return [
        questions.survives(
            f"{name}: mean returns survive fixed point, at the same latency", both, DELAYED, FIXED
        ),
        questions.survives(
            f"{name}: mean returns survive the chip's latency, in float", both, FLOAT, DELAYED
        ),
        questions.repairs(f"{name}: training with the latency makes up for it", scores, beta),
        questions.learned_leaks_help(f"{name}: learning a leak for each neuron helps", scores, beta),
        questions.deployed(both),
    ]


def _tables(scores: Scores) -> list[Table]:
    equal = scores.under(EQUAL)
    return [
        tables.outcomes(f"{scores.title}: Tables 3 and 17", scores),
        tables.outcomes(f"{scores.title}: equal steps", equal),
        tables.on_the_chip(f"{scores.title}: latency and fixed point", [scores, equal], list(SIMULATORS)),
    ]


def _method(settings: Settings) -> Section:
    return Section(
        "Method",
        [
            f"Each agent has two hidden layers of {settings.hidden} and learns on Easy alone, by REINFORCE "
            "on CartPole and PPO on LunarLander. The paper's protocol stops at the first success, a check "
            "that averages 195 or 200. It gives up as stalled after 1,000 or 2,000 episodes without a "
            f"better check. Equal steps is {settings.cartpole_steps:,} or {settings.lander_steps:,} steps. "
            f"Each agent is then scored on {settings.test_episodes} episodes at each difficulty, with "
            "greedy actions. The gap is the return on Easy less that on Very Hard. A group of agents trains "
            f"worse if its mean on Easy is lower by more than {MARGIN:g}. It trains reliably if every run "
            "is solved, or partly if most are.",
            method.CONTROLS,
            "These agents keep their state, so on the chip they act late. Delayed is float with that "
            "latency, and fixed has the latency too. Two Leaky agents are ours. One trains with the "
            "latency, and makes up for it if its fixed-point returns survive the comparison with the plain "
            "agent's in float. The other learns its leaks. That helps if the gain on Very Hard is above "
            f"zero, and does not if a gain of {MARGIN:g} is ruled out.",
            tables.LEGEND,
        ],
    )


def _departures(settings: Settings) -> list[str]:
    return [
        f"The paper's protocol is capped at {settings.cartpole_max_steps:,} steps on CartPole and "
        f"{settings.lander_max_steps:,} on LunarLander, or twice that for landers at beta {BEST_BETA}, on "
        "which most claims rest. The tables count the runs that reach this step limit, which might have "
        "solved Easy later. A claim about returns is therefore inconclusive if its losing side has such "
        "runs, and one about reliability if they could change it. Where the cap is the equal budget, such a "
        "run is the same under both protocols.",
        f"LunarLander's LSTM, the slowest agent to train, gets at most {settings.lander_lstm_steps:,} steps "
        "under either protocol. Where that is less than the equal budget, the control favours its rivals. "
        "The setting lander_lstm_steps raises it, and reruns those trials alone.",
        "PPO's rollouts are whole episodes, so they run past 2,048 steps, and checks come at their ends. An "
        "episode that runs out of time is bootstrapped. The released code cuts rollouts within an episode, "
        "takes both kinds of cut for a true end, and replays the rest of a cut episode from a zero state.",
        "LunarLander's observations are never stale. In the released code, the first one shows the launch "
        "speed from before it was scaled.",
        "Where the released code differs from the paper, we follow the code. Agents see the current "
        "observation only. RLeaky's feedback starts with a gain of 0.5, not 0.9. It and the LSTM have "
        "rollouts of 1,024 steps. No gradient crosses a step of the environment, except the LSTM's under "
        f"PPO, for {LSTM_GRADIENT_MOVES} steps.",
        *method.DEPARTURES,
        "Delayed is scored on Easy and Very Hard only. The latency-trained agent is checked with its "
        "latency, but its float scores have none.",
    ]
