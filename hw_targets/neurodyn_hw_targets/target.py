"""A chip's number formats, limits and costs, as data."""

import os
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike

# Lava's arithmetic. A target may be narrower than these, never wider.
MANTISSA_BITS = 8
DECAY_BITS = 12
UNITY = 1 << DECAY_BITS  # the decay that keeps nothing
STATE_BITS = 24
MAX_THRESHOLD = (1 << 17) - 1
MAX_BIAS_MANTISSA = (1 << 12) - 1
MAX_BIAS_EXPONENT = 7
ACTIVATION_SHIFT = 6  # synaptic input and threshold are shifted up by this much on their way to the state

_RANGES = {
    "weight_bits": (2, MANTISSA_BITS),
    "min_weight_exponent": (-16, 0),
    "max_weight_exponent": (0, 16),
    "synapse_groups": (1, 2),
    "decay_bits": (1, DECAY_BITS),
    "threshold_bits": (1, 17),
    "accumulator_bits": (4, STATE_BITS - ACTIVATION_SHIFT),
    "state_bits": (10, STATE_BITS),
    "payload_bits": (1, 24),
    "max_delay_steps": (0, 63),
}


@dataclass(frozen=True)
class Target:
    """Widths include the sign, except the unsigned decay and threshold. `None` means no known limit.

    Attributes:
        synapse_groups: How many groups, each with its own exponent, one connection may use.
        accumulator_bits: The summed synaptic input of one step, before `ACTIVATION_SHIFT`.
        payload_bits: 1 for binary spikes only.
        programmable_neurons: Whether neurons other than the stock LIF can run.
        sources: Where each number comes from, by field. Unconfirmed ones start with "unverified".
    """

    name: str
    weight_bits: int
    min_weight_exponent: int
    max_weight_exponent: int
    synapse_groups: int
    decay_bits: int
    threshold_bits: int
    accumulator_bits: int
    state_bits: int
    payload_bits: int
    max_delay_steps: int
    programmable_neurons: bool
    chips: int
    cores_per_chip: int
    neurons_per_core: int
    synapse_bytes_per_core: int
    axons_in_per_core: int | None
    axons_out_per_core: int | None
    synaptic_op_pj: tuple[float, float]
    neuron_update_pj: tuple[float, float]
    spike_pj: tuple[float, float]
    synaptic_op_ns: tuple[float, float]
    neuron_update_ns: tuple[float, float]
    barrier_ns: tuple[float, float]
    cost_basis: str
    sources: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if spec.type == tuple[float, float]:
                object.__setattr__(self, spec.name, self._cost_range(spec.name, value))
            elif spec.type is int or (spec.type == int | None and value is not None):
                low, high = _RANGES.get(spec.name, (1, 1 << 40))
                if type(value) is not int or not low <= value <= high:
                    raise self._invalid(spec.name, f"a whole number from {low} to {high}")
            elif spec.type in (str, bool) and type(value) is not spec.type:
                raise self._invalid(spec.name, "text" if spec.type is str else "true or false")

    def _invalid(self, name: str, wanted: str) -> InputError:
        return InputError(f"target {self.name!r}: {name} must be {wanted}, not {getattr(self, name)!r}")

    def _cost_range(self, name: str, value: Any) -> tuple[float, float]:
        match value:
            case [int() | float() as low, int() | float() as high] if 0 <= low <= high < float("inf"):
                return float(low), float(high)
        raise self._invalid(name, "a range [low, high]")

    @property
    def unverified(self) -> tuple[str, ...]:
        """The fields whose values no source confirms."""
        return tuple(name for name, source in self.sources.items() if source.startswith("unverified"))

    def with_bits(
        self, *, weight: int | None = None, leak: int | None = None, threshold: int | None = None
    ) -> Self:
        """A narrower copy. Narrower weights get one synapse group, since a second would win the bits back."""
        changes: dict[str, Any] = {"weight_bits": weight, "decay_bits": leak, "threshold_bits": threshold}
        changes = {name: bits for name, bits in changes.items() if bits is not None}
        if changes == {"weight_bits": self.weight_bits} and self.synapse_groups == 1:
            return self
        label = ", ".join(f"{name}={bits}" for name, bits in changes.items())
        groups = self.synapse_groups if weight is None else 1
        return (
            replace(self, name=f"{self.name} ({label})", synapse_groups=groups, **changes)
            if changes
            else self
        )


_LAVA = "Lava 0.10 source"
_NENGO = "nengo-loihi 1.1 source"
_DAVIES = "Davies et al. 2018, through third-party transcriptions"
_OPEN = "Open Neuromorphic's hardware pages"
_COSTS = (
    "synaptic_op_pj",
    "neuron_update_pj",
    "spike_pj",
    "synaptic_op_ns",
    "neuron_update_ns",
    "barrier_ns",
)
_WIDTHS = ("weight_bits", "decay_bits", "threshold_bits", "accumulator_bits", "state_bits", "max_delay_steps")
_EXPONENTS = ("min_weight_exponent", "max_weight_exponent")

LOIHI1 = Target(
    name="loihi1",
    weight_bits=8,
    min_weight_exponent=-8,
    max_weight_exponent=7,
    synapse_groups=2,
    decay_bits=12,
    threshold_bits=17,
    accumulator_bits=16,
    state_bits=24,
    payload_bits=1,
    max_delay_steps=62,
    programmable_neurons=False,
    chips=1,
    cores_per_chip=128,
    neurons_per_core=1024,
    synapse_bytes_per_core=128 * 1024,
    axons_in_per_core=4096,
    axons_out_per_core=4096,
    synaptic_op_pj=(23.6, 35.5),
    neuron_update_pj=(52, 81),
    spike_pj=(1.7, 8.7),  # within a tile, up to one more hop in each direction
    synaptic_op_ns=(3.5, 3.5),
    neuron_update_ns=(5.3, 8.4),
    barrier_ns=(113, 1800),
    cost_basis="Loihi 1 costs",
    sources={
        **dict.fromkeys(_WIDTHS, f"{_LAVA}; {_NENGO}"),
        **dict.fromkeys(_EXPONENTS, "unverified: Lava sets no range, so a signed 4-bit field is assumed"),
        **dict.fromkeys(("payload_bits", "cores_per_chip"), _DAVIES),
        **dict.fromkeys(("neurons_per_core", "synapse_bytes_per_core"), f"{_NENGO}; {_DAVIES}"),
        **dict.fromkeys(("axons_in_per_core", "axons_out_per_core"), f"{_NENGO}; {_DAVIES}"),
        **dict.fromkeys(_COSTS, f"{_DAVIES} (pre-silicon, 0.75 V); SANA-FE's Loihi preset"),
    },
)

LOIHI2 = replace(
    LOIHI1,
    name="loihi2",
    payload_bits=24,
    programmable_neurons=True,
    neurons_per_core=8192,
    synapse_bytes_per_core=192 * 1024,
    axons_in_per_core=None,
    axons_out_per_core=None,
    sources={
        **LOIHI1.sources,
        **dict.fromkeys((*_WIDTHS, "payload_bits"), _LAVA),
        "cores_per_chip": _OPEN,
        **dict.fromkeys(("neurons_per_core", "synapse_bytes_per_core"), "unverified: widely quoted"),
        **dict.fromkeys(("axons_in_per_core", "axons_out_per_core"), "unverified: no limit was found"),
        **dict.fromkeys(_COSTS, "unverified: no figure was found, so Loihi 1's is used"),
    },
)

TARGETS = {target.name: target for target in (LOIHI2, LOIHI1)}


def get_target(target: Target | PathLike) -> Target:
    """A built-in target by name, or a TOML file that changes fields of its `base` (default loihi2)."""
    if isinstance(target, Target):
        return target
    if not isinstance(target, str | os.PathLike):
        raise InputError(f"the target must be a name, a TOML file or a Target, not a {type(target).__name__}")
    if str(target).lower() in TARGETS:
        return TARGETS[str(target).lower()]
    path = Path(target)
    if not path.is_file():
        raise InputError(
            f"unknown target {str(target)!r}; use {', '.join(TARGETS)} or the path of a TOML file"
        )
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a TOML file: {error}") from None
    base = str(values.pop("base", "loihi2")).lower()
    if base not in TARGETS:
        raise InputError(f"{path}: base must be {' or '.join(TARGETS)}, not {base!r}")
    known = [spec.name for spec in fields(Target) if spec.name != "sources"]
    if unknown := sorted(values.keys() - known):
        raise InputError(f"{path}: unknown setting {unknown[0]!r}; the settings are base, {', '.join(known)}")
    own_costs = {"cost_basis": f"the costs in {path.name}"} if values.keys() & _COSTS else {}
    sources = TARGETS[base].sources | dict.fromkeys(values, path.name)
    return replace(TARGETS[base], **{"name": path.stem, **own_costs, **values}, sources=sources)
