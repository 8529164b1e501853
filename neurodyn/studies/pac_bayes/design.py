"""The study's settings, and the networks that they call for."""

from dataclasses import dataclass

from neurodyn.bayesian import BayesianSettings
from neurodyn.encoders import Duffing
from neurodyn.studies.study import Row, Trial
from neurodyn.validation import require_count, require_number
from neurodyn_exporters.errors import InputError

TRANSITION, EXPANSIVE = 2.0, -1.5
ENCODER = Duffing.preset("classification", normalise="batch")
NARROW, WIDE = -5.0, 5.0


@dataclass(frozen=True)
class Settings:
    """The defaults are the protocol of the paper's released code.

    Attributes:
        deltas: The encodings of the Bayesian networks. `gradient_deltas` are those of the plain ones.
        matched_deltas: Plain networks that are also trained on input scaled to the RMS of delta = 2.
        frames: How many of the encoding's 30 frames a Bayesian network reads.
        ensemble_draws, gibbs_draws: Draws of the weights behind the paper's error and the Gibbs error.
    """

    seeds: int = 3
    deltas: tuple[float, ...] = (-1.5, -1.0, 0.0, 1.0, 2.0, 5.0, 10.0)
    gradient_deltas: tuple[float, ...] = (-1.5, -1.0, 0.0, 1.0, 2.0, 10.0)
    matched_deltas: tuple[float, ...] = (-1.5, 10.0)
    hidden: int = 64
    batch_size: int = 32
    frames: int = 5
    epochs: int = 100
    learning_rate: float = 1e-3
    kl_weight: float = 0.01
    ensemble_draws: int = 5
    gibbs_draws: int = 100
    gradient_epochs: int = 200
    gradient_learning_rate: float = 0.01

    def __post_init__(self) -> None:
        require_count(self, "hidden", "frames", "ensemble_draws", "gibbs_draws", "gradient_epochs")
        require_number(self, "gradient_learning_rate", above=0)
        self.training(seed=0)
        if self.frames > ENCODER.steps:
            raise InputError(f"frames is {self.frames}, but the encoding has {ENCODER.steps}; give fewer")

    def training(self, seed: int) -> BayesianSettings:
        return BayesianSettings(self.epochs, self.batch_size, self.learning_rate, self.kl_weight, seed)


GRID_SETTINGS = ("deltas", "gradient_deltas", "matched_deltas")
QUICK = Settings(
    seeds=2,
    deltas=(-1.5, 2.0, 10.0),
    gradient_deltas=(-1.5, 2.0, 10.0),
    matched_deltas=(-1.5,),
    epochs=8,
    learning_rate=5e-3,
    gibbs_draws=10,
    gradient_epochs=8,
)


def own_prior(delta: float) -> float:
    """The paper's prior log-variance: the Lyapunov sum, -2 delta, times the duration, clipped."""
    return min(max(-2 * delta * ENCODER.duration, NARROW), WIDE) + 0.0  # which turns -0.0 into 0.0


def bayesian(delta: float, prior: float | None = None) -> Row:
    """The parameters of a Bayesian network's trial."""
    return {"network": "bayesian", "delta": delta, "prior": own_prior(delta) if prior is None else prior}


def plain(delta: float, *, matched: bool = False) -> Row:
    """The parameters of a trial that records gradient norms."""
    return {"network": "plain", "delta": delta, "matched": matched and delta != TRANSITION}


def bayesian_grid(settings: Settings) -> list[tuple[float, float]]:
    """(delta, prior): each encoding under its own prior and the narrow one, and delta = 2 under all."""
    pairs = {(delta, prior) for delta in settings.deltas for prior in (own_prior(delta), NARROW)}
    return sorted(pairs | {(TRANSITION, prior) for _, prior in pairs})


def trials(settings: Settings) -> list[Trial]:
    points = [bayesian(*pair) for pair in bayesian_grid(settings)]
    points += [plain(delta) for delta in settings.gradient_deltas]
    points += [plain(delta, matched=True) for delta in settings.matched_deltas]
    return [Trial(seed, point) for seed in range(settings.seeds) for point in points]
