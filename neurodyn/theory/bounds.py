"""The bounds of "Generalization Bounds of Spiking Neural Networks via Rademacher Complexity".

`corrected` is what the paper's lemmas give, and `printed` is what its theorems say, for comparison only.
docs/studies/xor.md has the derivation. Logarithms are natural.
"""

import math
from dataclasses import dataclass
from numbers import Real

from neurodyn.theory.held_out import CONFIDENCE, require_confidence
from neurodyn.theory.magnitude import Magnitude
from neurodyn.validation import require_between, require_count, require_number
from neurodyn_exporters.errors import InputError

MAX_SIZE = 1e30
ASSUMPTION = (
    "The Rademacher bounds assume the paper's Lemma 3.6, which is argued for functions of time and not of "
    "the input, and fails for some networks. They are not guarantees."
)
_ENTROPY = 16 * math.log(2)
# The smaller root of 24 sqrt(r) - 36 r = 1.
_USEFUL_RATIO = ((2 - math.sqrt(3)) / 6) ** 2


def require_size(owner: object, *names: str) -> None:
    for name in names:
        if isinstance(value := getattr(owner, name), int | float) and value > MAX_SIZE:
            raise InputError(f"{type(owner).__name__}: {name} must be at most {MAX_SIZE:.0e}")


@dataclass(frozen=True)
class OutputBound:
    """N_f, the paper's bound on the output of `depth` layers whose "spike" is the linear u / threshold.

        A = T resistance weight_norm exp(T / tau_m) / (tau_m threshold)
        B = (initial + T rest / tau_m) exp(T / tau_m) / threshold

    It serves all five forms. Where the output is a real spike or a firing rate, N_f is simply 1.

    Attributes:
        steps: T, the duration, in the units of `tau_m`.
        weight_norm: M_w, the largest Frobenius norm of a layer's weights.
        input_norm: M_x, the largest 2-norm of the input at any step.
        initial: The norm of the membranes at the start.
        rest: The norm of the resting potentials.
    """

    steps: float
    depth: int
    weight_norm: float = 1.0
    tau_m: float = 1.0
    resistance: float = 1.0
    threshold: float = 1.0
    input_norm: float = 1.0
    initial: float = 0.0
    rest: float = 0.0

    def __post_init__(self) -> None:
        require_size(self, *vars(self))
        require_count(self, "depth")
        require_number(self, "steps", "weight_norm", "resistance", "threshold", "input_norm", above=0)
        require_number(self, "tau_m", above=1 / MAX_SIZE)
        require_number(self, "initial", "rest")

    @property
    def corrected(self) -> Magnitude:
        """A^L M_x + B (A^L - 1) / (A - 1), which Lemma A.11 gives."""
        return self._from_input + self._from_rest

    @property
    def printed(self) -> Magnitude:
        """A^L M_x + B (A^L - 1) / (A (A - 1))."""
        return self._from_input + self._from_rest * Magnitude(-self._log_gain)

    def claimed(self, form: str = "DEF") -> Magnitude:
        """The false rate (T M_w exp(-T))^L that the paper states for N_f, with L - 1 for SRM and DTA."""
        fewer = {"DEF": 0, "SRM": 1, "EID": 0, "DTA": 1, "GsF": 0}
        if form not in fewer:
            raise InputError(f"there is no form {form!r}; choose {', '.join(fewer)}")
        per_layer = math.log(self.steps) + math.log(self.weight_norm) - self.steps
        return Magnitude((self.depth - fewer[form]) * per_layer)

    @property
    def _log_growth(self) -> float:
        return self.steps / self.tau_m - math.log(self.threshold)

    @property
    def _log_gain(self) -> float:
        logs = map(math.log, (self.steps, self.resistance, self.weight_norm, 1 / self.tau_m))
        return sum(logs) + self._log_growth

    @property
    def _from_input(self) -> Magnitude:
        return Magnitude(self.depth * self._log_gain) * self.input_norm

    @property
    def _from_rest(self) -> Magnitude:
        offset = abs(self.initial) + self.steps * abs(self.rest) / self.tau_m
        return Magnitude(self._log_growth) * offset * _geometric_sum(self._log_gain, self.depth)


def _geometric_sum(log_ratio: float, terms: int) -> Magnitude:
    """1 + A + ... + A^(terms - 1), with its largest term taken out."""
    fall = -abs(log_ratio)
    rest = math.expm1(terms * fall) / math.expm1(fall) if fall else terms
    return Magnitude((terms - 1) * max(log_ratio, 0)) * rest


@dataclass(frozen=True)
class RademacherBound:
    """Bounds on the empirical Rademacher complexity of networks whose outputs stay within `output_bound`.

    With q = steps width^1.5 / samples, each is N_f times a function of q. All rest on `ASSUMPTION`.

    Attributes:
        steps: T, the duration of a sample.
        width: N_w, the neurons in the widest layer.
        samples: n, the number of training samples.
        output_bound: N_f: 1 for spikes or firing rates, or `OutputBound(...).corrected`.
    """

    steps: float
    width: int
    samples: int
    output_bound: float | Magnitude = 1.0

    def __post_init__(self) -> None:
        require_size(self, "steps", "width", "samples")
        require_count(self, "width", "samples")
        require_number(self, "steps", above=1 / MAX_SIZE)
        given = Magnitude.of(self.output_bound) if isinstance(self.output_bound, int) else self.output_bound
        if not (isinstance(given, Magnitude) and given.sign > 0 and math.isfinite(given.log)):
            require_number(self, "output_bound", above=0)

    @property
    def corrected(self) -> Magnitude:
        """`dudley`, or N_f where that is smaller, since no class has a complexity above its outputs."""
        return self.at(math.log(self.samples))

    @property
    def dudley(self) -> Magnitude:
        """Lemma 3.8 at its best cut-off: N_f (24 sqrt(r) - 36 r) with r = min(16 ln2 q, 1/9)."""
        return self._dudley_factor(math.log(self.samples)) * self.output_bound

    @property
    def printed(self) -> Magnitude:
        """Theorem 1 as printed: N_f (64 s^2 - 32 s) with s^2 = 2 ln2 q / (3 pi). Negative for q < 1.6996."""
        s = math.sqrt(2 * math.log(2) * self._size / (3 * math.pi * self.samples))
        return Magnitude.of(self.output_bound) * (32 * s * (2 * s - 1))

    @property
    def vacuous(self) -> bool:
        """Whether the bound says no more than N_f does."""
        return self.samples < self.samples_needed

    @property
    def samples_needed(self) -> int:
        """The fewest samples at which the bound is below N_f: about 5561 steps width^1.5."""
        return math.floor(_ENTROPY * self._size / _USEFUL_RATIO) + 1

    def at(self, log_samples: float) -> Magnitude:
        """The corrected bound for exp(`log_samples`) samples."""
        return min(self._dudley_factor(log_samples), Magnitude(0)) * self.output_bound

    def log_covering(self, radius: float, *, monotone: bool = False, printed: bool = False) -> Magnitude:
        """ln of the number of balls of `radius` that cover the class: 16 ln2 T N_f N_w^1.5 / radius.

        Args:
            monotone: For the monotone functions, in place of all those of bounded variation: 4 for 16.
            printed: Lemma 3.6 as printed takes off 2 N_w ln(6 pi), or half that if monotone. It then falls
                below ln 1 at a large radius, which no covering number does.
        """
        if not isinstance(radius, Real) or not 0 < radius < math.inf:
            raise InputError(f"the covering radius must be a finite number above 0, not {radius!r}")
        entropy, powers = (_ENTROPY / 4, 1) if monotone else (_ENTROPY, 2)
        leading = Magnitude(-math.log(radius)) * (entropy * self._size) * self.output_bound
        return leading - printed * powers * self.width * math.log(6 * math.pi)

    @property
    def _size(self) -> float:
        return float(self.steps * self.width**1.5)

    def _dudley_factor(self, log_samples: float) -> Magnitude:
        root = min(Magnitude((math.log(_ENTROPY * self._size) - log_samples) / 2), Magnitude.of(1 / 3))
        return root * (24 - 36 * float(root))


@dataclass(frozen=True)
class GeneralisationBound:
    """Theorems 1 and 4.10, which differ only in N_f. With probability `confidence` = 1 - delta,

        expected loss <= training_loss + 2 lipschitz R + 3 loss_bound sqrt(ln(2 / delta) / (2 n))

    for a loss from 0 to `loss_bound` that is `lipschitz`-Lipschitz in the network's one output.
    """

    rademacher: RademacherBound
    training_loss: float = 0.0
    loss_bound: float = 1.0
    lipschitz: float = 1.0
    confidence: float = CONFIDENCE

    def __post_init__(self) -> None:
        if not isinstance(self.rademacher, RademacherBound):
            raise InputError(
                f"GeneralisationBound takes a RademacherBound, not a {type(self.rademacher).__name__}"
            )
        require_size(self, "training_loss", "loss_bound", "lipschitz")
        require_number(self, "loss_bound", "lipschitz", above=0)
        require_between(self, "training_loss", high=self.loss_bound)
        require_confidence(self)

    @property
    def corrected(self) -> Magnitude:
        """The bound on the expected loss. It is not capped, so a vacuous one shows by how much."""
        return self.gap + self.training_loss

    @property
    def gap(self) -> Magnitude:
        """The bound on the expected loss less the training loss."""
        return self._gap(self.rademacher.corrected, math.log(self.rademacher.samples))

    @property
    def printed(self) -> Magnitude:
        return self._gap(self.rademacher.printed, math.log(self.rademacher.samples)) + self.training_loss

    @property
    def vacuous(self) -> bool:
        """Whether the bound says no more than `loss_bound` does."""
        return self.corrected >= self.loss_bound

    @property
    def samples_needed(self) -> Magnitude | None:
        """The sample size past which the bound is below `loss_bound` at this training loss, if any."""
        room = self.loss_bound - self.training_loss
        if room <= 0:
            return None
        low, high = 0.0, 1.0
        while self._gap(self.rademacher.at(high), high) >= room:
            low, high = high, 2 * high
        while low < (middle := (low + high) / 2) < high:
            too_few = self._gap(self.rademacher.at(middle), middle) >= room
            low, high = (middle, high) if too_few else (low, middle)
        return Magnitude(high)

    def _gap(self, complexity: Magnitude, log_samples: float) -> Magnitude:
        spread = 3 * self.loss_bound * math.sqrt(math.log(2 / (1 - self.confidence)) / 2)
        return complexity * (2 * self.lipschitz) + Magnitude(-log_samples / 2) * spread
