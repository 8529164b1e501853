"""The paper's Table 4, and the regimes that it names."""

from typing import NamedTuple


class Column(NamedTuple):
    lambda_max: float
    lambda_sum: float
    storage: float


TABLE_4 = {
    -1.5: Column(1.17, 3.0, 2.99),
    -1.0: Column(0.79, 2.0, 2.95),
    -0.6: Column(0.44, 1.2, 3.05),
    -0.3: Column(0.24, 0.6, 2.80),
    -0.15: Column(0.16, 0.3, 3.02),
    0.0: Column(0.08, 0.0, 2.97),
    0.15: Column(0.00, -0.3, 2.99),
    0.3: Column(-0.07, -0.6, 2.99),
    0.6: Column(-0.22, -1.2, 2.66),
    1.0: Column(-0.41, -2.0, 2.15),
    1.5: Column(-0.70, -3.0, 1.62),
    2.0: Column(-0.88, -4.0, 1.06),
    2.5: Column(-1.15, -5.0, 1.09),
    4.0: Column(-0.55, -8.0, 2.07),
    5.0: Column(-0.42, -10.0, 2.44),
    7.0: Column(-0.29, -14.0, 2.84),
    10.0: Column(-0.20, -20.0, 3.08),
}
TRANSITION = 2.0
TRANSITION_BAND = (1.5, 2.5)


def in_transition(delta: float) -> bool:
    return TRANSITION_BAND[0] <= delta <= TRANSITION_BAND[1]
