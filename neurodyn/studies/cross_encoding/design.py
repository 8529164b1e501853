"""The study's settings, grid and data."""

from dataclasses import dataclass
from typing import Literal

from neurodyn.models import Architecture, Surrogate
from neurodyn.studies.study import Data, Trial, grid
from neurodyn.studies.targets import target_data
from neurodyn.training.settings import ClassifierSettings
from neurodyn.validation import require_between, require_count
from neurodyn_exporters.errors import InputError

Model = Literal["snn", "average-pool", "last-frame", "lstm", "rnn"]
TITLES = {
    "snn": "SNN",
    "average-pool": "Average-pool MLP",
    "last-frame": "Last-frame MLP",
    "lstm": "LSTM",
    "rnn": "RNN",
}
DELTAS = (-1.5, -1.0, -0.3, 0.0, 0.3, 1.0, 1.5, 2.0, 2.5, 5.0, 7.0, 10.0)
LAVA = "snn in Lava"
CHANNELS, CLASSES = 3 * 64, 10


@dataclass(frozen=True)
class Settings:
    """The defaults are those of the paper's released code.

    Attributes:
        deltas: The encoder's dampings. Each model is trained on one, and tested on all.
        target, headroom: For `compile`.
        lava_deltas: The first seed's SNNs for these dampings also run in Lava.
        lava_samples: The test samples of each encoding that Lava runs.
    """

    seeds: int = 10
    models: tuple[Model, ...] = ("snn", "average-pool", "last-frame", "lstm", "rnn")
    deltas: tuple[float, ...] = DELTAS
    hidden: tuple[int, ...] = (32, 32)
    beta: float = 0.95
    learn_threshold: bool = False
    learn_beta: bool = False
    surrogate: Surrogate = "fast_sigmoid"
    epochs: int = 200
    patience: int | None = 10
    batch_size: int = 32
    learning_rate: float = 1e-4
    target: str = "loihi2"
    headroom: float = 4.0
    lava_deltas: tuple[float, ...] = (-1.5, 2.0, 10.0)
    lava_samples: int = 3

    def architecture(self) -> Architecture:
        return Architecture(
            (CHANNELS,),
            self.hidden,
            CLASSES,
            self.beta,
            learn_threshold=self.learn_threshold,
            learn_beta=self.learn_beta,
            surrogate=self.surrogate,
        )

    def training(self, seed: int) -> ClassifierSettings:
        """Plain Adam on the unscaled readout, ending with the last weights."""
        return ClassifierSettings(
            self.epochs,
            self.batch_size,
            self.learning_rate,
            weight_decay=0,
            noise=0,
            logit_scale=1,
            seed=seed,
            cosine_decay=False,
            max_gradient_norm=None,
            patience=self.patience,
            keep_best=False,
            encode_once=True,
        )


QUICK = Settings(seeds=2, deltas=(-1.5, 0.0, 2.0, 10.0), epochs=6, learning_rate=1e-3, lava_deltas=())
GRID_SETTINGS = ("models", "lava_deltas", "lava_samples")
OPEN_SETTINGS = ("target", "headroom", *GRID_SETTINGS)


def trials(settings: Settings) -> list[Trial]:
    """The SNNs, then Lava's sample, then the baselines seed by seed, so that a part of a run is useful."""
    _require_usable(settings)
    baselines = [model for model in dict.fromkeys(settings.models) if model != "snn"]
    chosen = grid(settings.seeds, model=baselines, train_delta=settings.deltas)
    if "snn" in settings.models:
        in_lava = [delta for delta in settings.deltas if delta in settings.lava_deltas]
        chosen += grid(settings.seeds, cost=3, model=["snn"], train_delta=settings.deltas)
        chosen += grid(1, cost=2, model=[LAVA], train_delta=in_lava, samples=[settings.lava_samples])
    return chosen


def _require_usable(settings: Settings) -> None:
    """Refuse once, here, what would otherwise fail every trial."""
    if len(set(settings.deltas)) < max(2, len(settings.deltas)):
        raise InputError(f"deltas must be two or more different dampings, not {settings.deltas}")
    require_count(settings, "lava_samples")
    require_between(settings, "headroom", low=1)
    settings.architecture()
    settings.training(0)


def prepare(settings: Settings) -> Data:
    return {**digits(settings), **target_data(settings.target)}


def digits(settings: Settings) -> Data:
    from sklearn.datasets import load_digits

    return dict(zip(("pixels", "labels"), load_digits(return_X_y=True), strict=True))
