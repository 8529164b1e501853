"""The text that both reports share."""

from neurodyn.studies.rl import claims, questions
from neurodyn.studies.rl.scoring import LAVA_EPISODES, LAVA_MOVES
from neurodyn.studies.summary import Section

CONTROLS = (
    "The harder return is the part of a lead that is a better return on the harder physics, and not a worse "
    "one on Easy. Equal steps gives every agent the same experience, which a count of episodes does not. "
    "CartPole's linear rule pushes right if the angle plus half the angular velocity is positive."
)
VERDICTS = Section("Verdicts", [claims.RULE, questions.RULE])
DEPARTURES = (
    "Three faults in the seeding of the released code are not copied. Its progress checks restart training's "
    "random stream, its CartPole ignores the seed that it is given, and its test episodes at the encoding "
    "level change from one process to the next. Here training, checks and tests have episodes of their own, "
    "and all agents of one seed meet the same ones.",
    "One run serves every protocol, each of which keeps the weights from the moment that it stops. The "
    "protocols are therefore not independent trials. A budget of steps ends with the update that reaches it.",
    "Thresholds stay at 1, as in the released code. The paper calls them learnable.",
    "Fixed point is an addition, scored by the emulator. Lava plays a sample only: the first seed's spiking "
    f"agents, as their progress checks left them, for up to {LAVA_MOVES} steps of {LAVA_EPISODES} Very Hard "
    "episodes.",
)
