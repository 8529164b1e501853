"""The study's settings, and the autoencoders that they call for."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from neurodyn.autoencoder import AutoencoderSettings
from neurodyn.studies.study import Trial
from neurodyn.studies.targets import target_data
from neurodyn.validation import require_count
from neurodyn_exporters.errors import InputError

MAIN_SPARSITY = 0.1
TABLE_1_SPARSITY = 1.0


class Run(NamedTuple):
    """One autoencoder. Tables and figures that need the same one share its trial.

    Attributes:
        parameter: The delta, rho or b of a dynamical encoding.
        amplitude: The encoding to whose RMS the input is scaled, as a control.
        model: The released code's autoencoder, or the recurrent one that the paper's text describes.
    """

    encoding: str
    parameter: float | None = None
    sparsity: float = MAIN_SPARSITY
    amplitude: Literal["own", "transition", "baseline"] = "own"
    model: Literal["released", "described"] = "released"

    def at(self, sparsity: float) -> "Run":
        return self._replace(sparsity=sparsity)

    @property
    def matched(self) -> "Run":
        return self._replace(amplitude="transition")


BASELINE, TRANSITION, EXPANSIVE = Run("static"), Run("duffing", 2.0), Run("duffing", -1.5)
POISSON = Run("poisson")
ENCODINGS = {
    "Baseline": BASELINE,
    "Random": Run("jitter"),
    "Linear": Run("linear"),
    "Poisson": POISSON,
    "Expansive": EXPANSIVE,
    "Critical": Run("duffing", 0.0),
    "Transition": TRANSITION,
    "Dissipative": Run("duffing", 10.0),
}
AMPLIFIED = TRANSITION._replace(amplitude="baseline")
DESCRIBED = [run._replace(model="described") for run in (TRANSITION, BASELINE, BASELINE.matched)]
DIP, DIP_SIDES = Run("duffing", 2.6), (Run("duffing", 2.0), Run("duffing", 3.0))
# A setting that the paper calls structured, then one that it calls chaotic.
CONTRASTS = {
    "Lorenz": (Run("lorenz", 0.5), Run("lorenz", 28.0)),
    "Thomas": (Run("thomas", 1.0), Run("thomas", 0.1)),
}


@dataclass(frozen=True)
class Settings:
    """The defaults are the protocol of the paper's released code, apart from the images.

    Attributes:
        images: "photographs", "cifar10", "stl10" or a path, as for `load_images`.
        attractor_patches: How many of the patches the Lorenz and Thomas autoencoders train on.
        held_out: Further patches, on which float and fixed point are scored.
        sparsities: The values of lambda for the eight encodings.
        sweep_deltas, sweep_sparsities: The axes of the fine sweep.
    """

    seeds: int = 3
    images: str = "photographs"
    patch_size: int = 16
    patches: int = 5000
    attractor_patches: int = 2000
    held_out: int = 1000
    hidden: int = 128
    epochs: int = 30
    batch_size: int = 64
    learning_rate: float = 1e-3
    target: str = "loihi2"
    sparsities: tuple[float, ...] = (0.0, 0.1, 0.5, 1.0, 3.0)
    sweep_deltas: tuple[float, ...] = tuple(step / 5 for step in range(-4, 26))
    sweep_sparsities: tuple[float, ...] = (0.0, 0.1, 1.0)
    lorenz_rhos: tuple[float, ...] = (0.1, 0.5, 1.0, 1.2, 1.5, 3.0, 5.0, 28.0)
    thomas_bs: tuple[float, ...] = (0.0, 0.05, 0.1, 0.18, 0.2, 0.3, 0.5, 1.0)

    def __post_init__(self) -> None:
        require_count(self, "patches", "attractor_patches", "held_out", "hidden")
        self.training(MAIN_SPARSITY, seed=0)
        if (lowest := min((0.0, *self.sparsities, *self.sweep_sparsities))) < 0:
            raise InputError(f"a sparsity weight of {lowest:g} would reward spikes; give 0 or more")

    def training(self, sparsity: float, seed: int) -> AutoencoderSettings:
        return AutoencoderSettings(self.epochs, self.batch_size, self.learning_rate, sparsity, seed)

    @property
    def attractors(self) -> dict[str, list[Run]]:
        return {
            "Lorenz": [Run("lorenz", rho) for rho in sorted(set(self.lorenz_rhos))],
            "Thomas": [Run("thomas", b) for b in sorted(set(self.thomas_bs))],
        }

    def sweep(self, sparsity: float) -> list[Run]:
        return [Run("duffing", delta, sparsity) for delta in sorted(set(self.sweep_deltas))]


GRID_SETTINGS = ("images", "sparsities", "sweep_deltas", "sweep_sparsities", "lorenz_rhos", "thomas_bs")
QUICK = Settings(
    seeds=2,
    patch_size=8,
    patches=640,
    attractor_patches=640,
    held_out=128,
    hidden=32,
    epochs=20,
    learning_rate=1e-2,
    sparsities=(0.1, 1.0),
    sweep_deltas=(0.0, 2.0, 2.6, 3.0),
    sweep_sparsities=(0.1,),
    lorenz_rhos=(0.5, 28.0),
    thomas_bs=(0.1, 1.0),
)


def trials(settings: Settings) -> list[Trial]:
    measured = [run.at(sparsity) for sparsity in settings.sparsities for run in ENCODINGS.values()]
    measured += [run for runs in settings.attractors.values() for run in runs]
    measured += [run for sparsity in settings.sweep_sparsities for run in settings.sweep(sparsity)]
    runs = dict.fromkeys([*measured, *_controls(measured)])
    target = target_data(settings.target)
    return [
        Trial(seed, run._asdict(), data=("images", f"patches-{seed}", *target))
        for seed in range(settings.seeds)
        for run in runs
    ]


def _controls(measured: list[Run]) -> list[Run]:
    """The controls of those runs that are made."""
    compared = [*ENCODINGS.values(), BASELINE.at(0.0), BASELINE.at(TABLE_1_SPARSITY), DIP]
    compared += [run for pair in CONTRASTS.values() for run in pair]
    matched = [run.matched for run in compared if run in measured and run != TRANSITION]
    return matched + [AMPLIFIED, *DESCRIBED] * (TRANSITION in measured)
