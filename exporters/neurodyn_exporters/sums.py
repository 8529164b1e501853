"""Kernel parts that scale and add vectors of synaptic input, in float and integer alike."""

from typing import Any

from numba import types
from numba.extending import overload

from neurodyn_exporters.lanes import (
    LANES,
    inlined,
    load,
    store,
)
from neurodyn_exporters.ops import Array


def _shifted(total: Any, exponent: int) -> Any:
    """Integer sums times 2**exponent, floored; float sums as they are."""


def payload(value: Any, bit: int) -> Any:
    """An event's value, or one bit of an integer's."""


@overload(_shifted, jit_options={"forceinline": True})
def _shifted_overload(total: Any, exponent: Any) -> Any:
    def on_floats(total: Any, exponent: Any) -> Any:
        return total

    def on_ints(total: Any, exponent: Any) -> Any:
        return (total << max(exponent, 0)) >> max(-exponent, 0)

    return on_floats if isinstance(total.dtype, types.Float) else on_ints


@overload(payload, jit_options={"forceinline": True})
def _payload_overload(value: Any, bit: Any) -> Any:
    def on_floats(value: Any, bit: Any) -> Any:
        return value

    def on_ints(value: Any, bit: Any) -> Any:
        return (value >> max(bit, 0)) & (-1 if bit < 0 else 1)

    return on_floats if isinstance(value, types.Float) else on_ints


@inlined
def add_to(sums: Array, slot: int, total: Any, exponent: int) -> None:
    store(sums, slot, load(sums, slot) + _shifted(total, exponent))


@inlined
def add_four_to(sums: Array, slot: int, totals: Any, exponent: int) -> None:
    add_to(sums, slot, totals[0], exponent)
    add_to(sums, slot + LANES, totals[1], exponent)
    add_to(sums, slot + 2 * LANES, totals[2], exponent)
    add_to(sums, slot + 3 * LANES, totals[3], exponent)


@inlined
def move(partial: Array, at: int, sums: Array, slot: int, factor: int, exponent: int) -> None:
    add_to(sums, slot, load(partial, at) * factor, exponent)
    store(partial, at, 0)
