"""The growth rates in the paper's Table 1."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from neurodyn.theory.bounds import OutputBound, RademacherBound, require_size
from neurodyn.theory.magnitude import Magnitude
from neurodyn.validation import require_between, require_number


class Rate(NamedTuple):
    """The expression inside one row's O or Omega. Its constant is unknown, so only its growth has meaning."""

    study: str
    quantity: str
    formula: str
    value: Magnitude


@dataclass(frozen=True)
class GrowthRates:
    """Each row of Table 1 at one size of network, with every hidden constant set to 1.

    Attributes:
        weight_norm: M_w, which also stands for the C_w of Zhang et al.
        firing_probability: Their p_max, the highest probability that a stochastic neuron fires.
    """

    steps: float
    width: int
    samples: int
    depth: int
    weight_norm: float = 1.0
    tau_m: float = 1.0
    firing_probability: float = 1.0

    def __post_init__(self) -> None:
        require_size(self, *vars(self))
        require_number(self, "firing_probability", above=0)
        require_between(self, "firing_probability", high=1)
        RademacherBound(self.steps, self.width, self.samples)
        OutputBound(self.steps, self.depth, self.weight_norm, self.tau_m)

    @property
    def rows(self) -> tuple[Rate, ...]:
        n, neurons = int(self.samples), int(self.depth) * int(self.width)
        return (
            Rate("Maass and Schmitt 1997", "VC dimension", "Omega(n ln n)", Magnitude.of(n * math.log(n))),
            Rate(
                "Schmitt 1999",
                "VC dimension",
                "Omega(L N_w ln(L N_w))",
                Magnitude.of(neurons * math.log(neurons)),
            ),
            self._affine(),
            self._stochastic(),
            *self._theorem(),
        )

    def _affine(self) -> Rate:
        factor = 32 * self.width**2.5 + 48.0 * self.depth * self.width * self.weight_norm**2
        value = Magnitude(3 * float(self.width) ** 2) * factor * self.samples
        formula = "O((32 N_w^2.5 + 48 L N_w M_w^2) n exp(3 N_w^2))"
        return Rate("Neuman et al. 2025", "covering number", formula, value)

    def _stochastic(self) -> Rate:
        log = self.depth * math.log(self.weight_norm) + (self.depth + 1) / 2 * math.log(
            self.firing_probability
        )
        return Rate("Zhang et al. 2024", "Rademacher", "O(M_w^L p^((L+1)/2))", Magnitude(log))

    def _theorem(self) -> tuple[Rate, Rate]:
        log_q = math.log(self.steps * self.width**1.5 / self.samples)
        log_weights = self.depth * (math.log(self.steps) + math.log(self.weight_norm))
        duration = self.steps * float(self.depth)
        return (
            Rate(
                "Theorem 1, as printed",
                "Rademacher",
                "O((T M_w)^L exp(-T L) T N_w^1.5 / n)",
                Magnitude(log_weights - duration + log_q),
            ),
            Rate(
                "Theorem 1, corrected",
                "Rademacher",
                "O((T M_w)^L exp(T L / tau_m) sqrt(T N_w^1.5 / n))",
                Magnitude(log_weights + duration / self.tau_m + log_q / 2),
            ),
        )
