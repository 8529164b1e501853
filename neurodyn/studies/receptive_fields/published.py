"""The figures of the paper's Tables 12 and 13. Its Table 1 is Table 12's block for lambda = 1."""

from typing import NamedTuple


class Published(NamedTuple):
    rf_std: float
    reconstruction_loss: float
    sparsity_loss: float


# On CIFAR-10, by lambda and encoding.
TABLE_12 = {
    0.0: {
        "Baseline": Published(0.049821, 0.003512, 0.002510),
        "Random": Published(0.042503, 0.003621, 0.001905),
        "Linear": Published(0.054112, 0.003498, 0.002285),
        "Poisson": Published(0.041550, 0.003905, 0.000008),
        "Dissipative": Published(0.047015, 0.003840, 0.000812),
        "Critical": Published(0.036880, 0.003865, 0.001055),
        "Transition": Published(0.176904, 0.003710, 0.000920),
        "Expansive": Published(0.046233, 0.001275, 1.850210),
    },
    0.1: {
        "Baseline": Published(0.048941, 0.002277, 0.001549),
        "Random": Published(0.042101, 0.002528, 0.001410),
        "Linear": Published(0.071794, 0.002119, 0.001752),
        "Poisson": Published(0.043657, 0.003882, 0.000069),
        "Dissipative": Published(0.063901, 0.002914, 0.000763),
        "Critical": Published(0.041037, 0.003009, 0.001006),
        "Transition": Published(0.292495, 0.002719, 0.001107),
        "Expansive": Published(0.040490, 0.001279, 0.184287),
    },
    0.5: {
        "Baseline": Published(0.043694, 0.003216, 0.002427),
        "Random": Published(0.035226, 0.003396, 0.001973),
        "Linear": Published(0.057604, 0.003072, 0.002518),
        "Poisson": Published(0.046205, 0.003908, 0.000006),
        "Dissipative": Published(0.053488, 0.003751, 0.000578),
        "Critical": Published(0.037390, 0.003769, 0.000664),
        "Transition": Published(0.236729, 0.003429, 0.001379),
        "Expansive": Published(0.042407, 0.001278, 0.860399),
    },
    1.0: {
        "Baseline": Published(0.041741, 0.003534, 0.002529),
        "Random": Published(0.034058, 0.003656, 0.001896),
        "Linear": Published(0.054055, 0.003506, 0.002270),
        "Poisson": Published(0.049168, 0.003908, 0.000008),
        "Dissipative": Published(0.050199, 0.003858, 0.000804),
        "Critical": Published(0.036652, 0.003872, 0.001046),
        "Transition": Published(0.205833, 0.003722, 0.000868),
        "Expansive": Published(0.043464, 0.001276, 1.716117),
    },
    3.0: {
        "Baseline": Published(0.039928, 0.003777, 0.002443),
        "Random": Published(0.034596, 0.003790, 0.002142),
        "Linear": Published(0.050401, 0.003767, 0.002183),
        "Poisson": Published(0.044609, 0.003907, 0.000019),
        "Dissipative": Published(0.047220, 0.003895, 0.000209),
        "Critical": Published(0.036943, 0.003923, 0.001738),
        "Transition": Published(0.202009, 0.003870, 0.000640),
        "Expansive": Published(0.043081, 0.001255, 5.003095),
    },
}
# On STL-10, at lambda = 0.1.
TABLE_13 = {
    "Transition": Published(0.1892, 0.0051, 0.0011),
    "Dissipative": Published(0.0433, 0.0055, 0.0010),
    "Baseline": Published(0.0381, 0.0049, 0.0031),
    "Expansive": Published(0.0390, 0.0024, 1.8920),
    "Poisson": Published(0.0415, 0.0058, 0.0001),
}
