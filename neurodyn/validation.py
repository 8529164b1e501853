"""Range checks on the fields of a settings object."""

import math
from numbers import Integral, Real

from neurodyn_exporters.errors import InputError


def require_count(owner: object, *names: str, least: int = 1) -> None:
    for name in names:
        value = getattr(owner, name)
        if not isinstance(value, Integral) or int(value) < least:
            _refuse(owner, name, f"a whole number of at least {least}")


def require_number(owner: object, *names: str, above: float = -math.inf) -> None:
    for name in names:
        value = getattr(owner, name)
        if not isinstance(value, Real) or not above < float(value) < math.inf:
            _refuse(owner, name, "a finite number" + (f" above {above:g}" if above > -math.inf else ""))


def require_between(owner: object, *names: str, low: float = 0, high: float = math.inf) -> None:
    require_number(owner, *names)
    for name in names:
        if not low <= getattr(owner, name) <= high:
            _refuse(owner, name, f"from {low:g} to {high:g}" if high < math.inf else f"at least {low:g}")


def _refuse(owner: object, name: str, wanted: str) -> None:
    raise InputError(f"{type(owner).__name__}: {name} must be {wanted}, not {getattr(owner, name)!r}")
