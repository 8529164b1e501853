"""Encoders turn features, (batch, ...), into a network's input, (time, batch, ...).

Any callable with those shapes is an encoder. In the ones here, a sample's code is the same at every call, and
depends on its batch only under `normalise="batch"`.
"""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from neurodyn.encoders.flows import Duffing, Flow, Lorenz, Thomas, VectorField
from neurodyn.encoders.frames import Jitter, Linear, Poisson, Rate, Static
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import as_array

__all__ = [
    "Duffing",
    "Encoder",
    "Flow",
    "Jitter",
    "Linear",
    "Lorenz",
    "Poisson",
    "Rate",
    "Static",
    "Thomas",
    "VectorField",
]

Encoder = Callable[[Array], Any]

KINDS: dict[str, type[Flow | Static | Jitter | Linear | Poisson | Rate]] = {
    kind.__name__.lower(): kind for kind in (Duffing, Lorenz, Thomas, Static, Jitter, Linear, Poisson, Rate)
}


def encode(encoder: Encoder, features: Array) -> Array:
    """Call any encoder, and check what it gives."""
    if isinstance(encoder, type):
        raise InputError(f"the encoder is a class; give an instance, such as {encoder.__name__}()")
    x = as_array(encoder(features))
    if x.ndim < 3 or x.shape[1] != len(features) or not x.size:
        raise InputError(
            f"the encoder turned {features.shape} into {x.shape}; it must give (time, {len(features)}, ...)"
        )
    if not isinstance(encoder, tuple(KINDS.values())) and not np.isfinite(x).all():
        raise InputError("the encoder gave NaN or infinity for finite features; check it for divergence")
    return x


def repeatedly(encoder: Encoder) -> Callable[[Array], Array]:
    """`encode`, for many calls on small float32 batches while the encoder stays as it is."""
    return encoder.bound() if isinstance(encoder, Flow) else partial(encode, encoder)


def to_settings(encoder: Encoder) -> dict[str, Any]:
    """An encoder as JSON values."""
    for kind, cls in KINDS.items():
        if type(encoder) is cls:
            return {"kind": kind, **asdict(encoder)}
    raise InputError(
        f"the encoder {name_of(encoder)} is code, which a run folder cannot hold; use a built-in encoder, "
        "or save the network alone with run.network.save()"
    )


def from_settings(settings: dict[str, Any]) -> Encoder:
    return KINDS[settings["kind"]](**{name: value for name, value in settings.items() if name != "kind"})


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
