"""The figures of the paper's Tables 18 and 19, by delta."""

from typing import NamedTuple


class Bayesian(NamedTuple):
    kl: float
    test_error: float
    gap: float
    bound: float


class Gradients(NamedTuple):
    gradient_mean: float
    gradient_cv: float


TABLE_18 = {
    -1.5: Bayesian(4.6e4, 0.041, 0.010, 4.333),
    -1.0: Bayesian(4.6e4, 0.032, 0.007, 4.324),
    0.0: Bayesian(1.5e4, 0.035, 0.014, 2.449),
    1.0: Bayesian(2.3e3, 0.083, 0.012, 1.040),
    2.0: Bayesian(2.3e3, 0.069, 0.008, 1.019),
    5.0: Bayesian(2.3e3, 0.067, 0.001, 1.035),
    10.0: Bayesian(2.4e3, 0.054, -0.005, 1.039),
}
TABLE_19 = {
    -1.5: Gradients(0.558, 2.492),
    -1.0: Gradients(0.537, 1.957),
    0.0: Gradients(0.554, 1.093),
    1.0: Gradients(0.721, 0.916),
    2.0: Gradients(0.732, 0.822),
    10.0: Gradients(0.655, 1.132),
}
