"""Vector instructions on torch's own memory, which is not padded to whole vectors.

Kernels take the addresses of contiguous float32 tensors, with 0 for an absent one. Each kernel then has one
signature and compiles once, and a call costs no conversions. Nothing checks bounds: callers size the tensors.
"""

from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import infer_global, make_concrete_template
from numba.extending import lower_builtin

from neurodyn_exporters.lanes import HAS_AVX512, WIDE_FLOATS, WIDE_LANES, coerce

LANES = WIDE_LANES
FLOAT_BYTES = 4
PANEL_ROWS = 256  # vectors that stay in the first-level cache
SQUARE = 4

Lanes = Any
Address = int

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = _VECTOR([0.0] * LANES)
_lanes, _int, _float = WIDE_FLOATS, types.int64, types.float32
_INTS, _FLOATS = types.Array(types.int32, 1, "C"), types.Array(_float, 1, "C")


def address(tensor: torch.Tensor | None) -> Address:
    """Where a kernel finds `tensor`, which the caller keeps alive."""
    return 0 if tensor is None else tensor.data_ptr()


def _instruction(signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(context, builder, *args)` into a function of `args` that kernels can call."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        infer_global(emit, types.Function(make_concrete_template(emit.__name__, emit, [signature])))
        lower_builtin(emit, *signature.args)(lambda context, builder, _, args: emit(context, builder, *args))
        return emit

    return define


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _pointer(builder: Any, base: Any, offset: Any, kind: Any = _VECTOR.element) -> Any:
    place = builder.gep(builder.inttoptr(base, _VECTOR.element.as_pointer()), [offset])
    return builder.bitcast(place, kind.as_pointer())


def _access(context: Any, builder: Any, base: Any, offset: Any, count: Any, whole: Any, masked: Any) -> Any:
    """Emit `whole(pointer)` where `count` fills the vector, and otherwise `masked(pointer, alignment, mask)`.

    Only AVX-512 masks for free. AMD's AVX2 takes many times as long over a masked store as a plain one.
    """
    pointer = _pointer(builder, base, offset, _VECTOR)
    fills = cgutils.false_bit if HAS_AVX512 else builder.icmp_signed(">=", count, count.type(LANES))
    has_any = cgutils.true_bit if HAS_AVX512 else builder.icmp_signed(">", count, count.type(0))
    with builder.if_else(fills, likely=True) as (then, otherwise):
        with then:
            whole(pointer)
        with otherwise, builder.if_then(has_any):
            limit = coerce(context, builder, count, _int, _lanes)
            mask = builder.fcmp_ordered("<", _VECTOR([*map(float, range(LANES))]), limit)
            masked(pointer, cgutils.int32_t(FLOAT_BYTES), mask)


@_instruction(_lanes(_float))
def splat(context: Any, builder: Any, value: Any) -> Any:
    """One number in every lane."""
    return coerce(context, builder, value, _float, _lanes)


@_instruction(_float(_int, _int))
def peek(context: Any, builder: Any, base: Any, offset: Any) -> Any:
    """The number `offset` floats past `base`."""
    return builder.load(_pointer(builder, base, offset))


@_instruction(types.void(_int, _int, _float))
def poke(context: Any, builder: Any, base: Any, offset: Any, value: Any) -> None:
    """Write one number `offset` floats past `base`."""
    builder.store(value, _pointer(builder, base, offset))


@_instruction(_lanes(_int, _int, _int))
def load(context: Any, builder: Any, base: Any, offset: Any, count: Any) -> Any:
    """At most `count` numbers from `offset` floats past `base`. The other lanes are 0, and are not read."""
    name, loaded = f"llvm.masked.load.v{LANES}f32.p0", cgutils.alloca_once_value(builder, _ZEROS)
    _access(
        context, builder, base, offset, count,
        lambda pointer: builder.store(builder.load(pointer, align=FLOAT_BYTES, typ=_VECTOR), loaded),
        lambda *place: builder.store(_call(builder, name, _VECTOR, *place, _ZEROS), loaded),
    )  # fmt: skip
    return builder.load(loaded)


@_instruction(types.void(_int, _int, _int, _lanes))
def store(context: Any, builder: Any, base: Any, offset: Any, count: Any, value: Any) -> None:
    """Write at most the first `count` lanes `offset` floats past `base`."""
    _access(
        context, builder, base, offset, count,
        lambda pointer: builder.store(value, pointer, align=FLOAT_BYTES),
        lambda *place: _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), value, *place),
    )  # fmt: skip


@_instruction(types.void(_int, _int, _int, _int))
def transpose_square(
    context: Any, builder: Any, source: Any, stride: Any, target: Any, new_stride: Any
) -> None:
    """Transpose `SQUARE` rows of as many numbers. Strides are those of the rows, in floats."""
    kind, half = ir.VectorType(ir.FloatType(), SQUARE), SQUARE // 2

    def row(base: Any, step: Any, index: int) -> Any:
        return _pointer(builder, base, builder.mul(step, step.type(index)), kind)

    def interleaved(a: Any, b: Any, first: int) -> Any:
        picks = [first + lane // 2 + lane % 2 * SQUARE for lane in range(SQUARE)]
        return builder.shuffle_vector(a, b, ir.VectorType(cgutils.int32_t, SQUARE)(picks))

    rows = [builder.load(row(source, stride, n), align=FLOAT_BYTES, typ=kind) for n in range(SQUARE)]
    for _ in range(half.bit_length()):
        rows = [interleaved(rows[n], rows[n + half], first) for n in range(half) for first in (0, half)]
    for n, value in enumerate(rows):
        builder.store(value, row(target, new_stride, n), align=FLOAT_BYTES)


def _array(context: Any, builder: Any, kind: Any, base: Any, length: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    data, size = builder.inttoptr(base, array.data.type), length.type(kind.dtype.bitwidth // 8)
    context.populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


@_instruction(_INTS(_int, _int))
def int_array(context: Any, builder: Any, base: Any, length: Any) -> Any:
    """A view of int32 memory. `numba.carray` needs the reference counting that kernels go without."""
    return _array(context, builder, _INTS, base, length)


@_instruction(_FLOATS(_int, _int))
def float_array(context: Any, builder: Any, base: Any, length: Any) -> Any:
    return _array(context, builder, _FLOATS, base, length)


@_instruction(_int())
def stack_panel(context: Any, builder: Any) -> Any:
    """The address of `PANEL_ROWS` aligned vectors, which last until the kernel returns."""
    return builder.ptrtoint(cgutils.alloca_once(builder, _VECTOR, size=PANEL_ROWS), ir.IntType(64))


@_instruction(_lanes(_lanes, _lanes, _lanes))
def multiply_add(context: Any, builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the CPU has it. The operators are never contracted."""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, a, b, c)


@_instruction(_lanes(_lanes))
def magnitude(context: Any, builder: Any, value: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{LANES}f32", _VECTOR, value)


@_instruction(_lanes(_lanes, _lanes))
def above(context: Any, builder: Any, value: Any, limit: Any) -> Any:
    """1 where `value` is greater, and 0 elsewhere and for NaN, as snnTorch's spikes are."""
    return builder.select(builder.fcmp_ordered(">", value, limit), _VECTOR([1.0] * LANES), _ZEROS)


@_instruction(_int(_lanes))
def nonzero_bits(context: Any, builder: Any, value: Any) -> Any:
    """An integer whose bit k is set where lane k is not 0."""
    bits = builder.bitcast(builder.fcmp_unordered("!=", value, _ZEROS), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))
