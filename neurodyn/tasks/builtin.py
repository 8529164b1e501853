"""The tasks that come with neurodyn."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from neurodyn.data.normalisation import Normalisation, Scaler, fit_normalisation
from neurodyn.data.samples import Samples
from neurodyn.encoders import Duffing, Encoder
from neurodyn.environments.cartpole import DIFFICULTIES as CARTPOLES
from neurodyn.environments.lockstep import Environment
from neurodyn.environments.lunarlander import DIFFICULTIES as LANDERS
from neurodyn.tasks.classification import MAX_TEST_SAMPLES, Classification
from neurodyn.tasks.control import Control

TEST_FRACTION = 0.2
SHIFTED_DELTAS = (-1.5, 0.0, 1.0, 5.0, 10.0)

# About the largest position, velocity, angle and angular velocity of a pole that is being balanced.
CARTPOLE_NORMALISATION = Normalisation(np.zeros(4), np.array([1.0, 1.0, 0.1, 1.0]))
# About the spread of position, height, their velocities, angle, spin and the legs' contacts on a descent.
LANDER_NORMALISATION = Normalisation(np.zeros(8), np.array([0.25, 0.5, 0.25, 0.25, 0.2, 0.25, 1.0, 1.0]))


def digits(seed: int = 0, encoder: Encoder | None = None) -> Classification:
    """scikit-learn's 8 x 8 digits through the Duffing encoder. Shifted conditions change its damping."""
    from sklearn.datasets import load_digits

    samples = Samples(*load_digits(return_X_y=True))
    return fitted(samples, Duffing() if encoder is None else encoder, "digits", seed)


def cartpole(
    seed: int = 0, encoder: Encoder | None = None, normalisation: Scaler | None = CARTPOLE_NORMALISATION
) -> Control:
    """100 episodes at each of four difficulties. Without an encoder, the policy keeps its state."""
    return _graded("cartpole", CARTPOLES, seed, encoder, normalisation)


def lunarlander(
    seed: int = 0, encoder: Encoder | None = None, normalisation: Scaler | None = LANDER_NORMALISATION
) -> Control:
    """Box2D's lander, with the same episodes, difficulties and kinds of policy as `cartpole`."""
    return _graded("lunarlander", LANDERS, seed, encoder, normalisation)


CONTROL_TASKS = {"cartpole": cartpole, "lunarlander": lunarlander}


def _graded(
    name: str,
    difficulties: Mapping[str, Environment],
    seed: int,
    encoder: Encoder | None,
    normalisation: Scaler | None,
) -> Control:
    (condition, easy), *shifted = difficulties.items()
    return Control(
        easy,
        shifted=dict(shifted),
        encoder=encoder,
        normalisation=normalisation,
        name=name,
        condition=condition,
        seed=seed,
    )


def fitted(samples: Samples, encoder: Encoder | None, name: str, seed: int) -> Classification:
    """Split the samples, and fit a normalisation and a copy of the encoder on the training part."""
    training, test = samples.split(TEST_FRACTION, seed, MAX_TEST_SAMPLES)
    normalisation = fit_normalisation(training, sequences=encoder is None)
    if normalisation is not None and hasattr(encoder := copy.deepcopy(encoder), "fit"):
        encoder.fit(normalisation(next(training.batches()).x))  # type: ignore[union-attr]
    return prepared(test, training, encoder, normalisation, name, seed)


def prepared(
    test: Samples,
    training: Samples,
    encoder: Encoder | None,
    normalisation: Scaler | None,
    name: str,
    seed: int,
    calibration: Samples | None = None,
) -> Classification:
    """The task for a fitted encoder. A Duffing encoder brings other dampings as shifted conditions."""
    condition, shifted = "original", {}
    if isinstance(encoder, Duffing):
        condition = f"delta={encoder.delta:g}"
        shifted = {f"delta={d:g}": replace(encoder, delta=d) for d in SHIFTED_DELTAS if d != encoder.delta}
    return Classification(
        test,
        encoder=encoder,
        normalisation=normalisation,
        shifted=shifted,
        training=training,
        calibration=calibration,
        name=name,
        condition=condition,
        seed=seed,
    )
