"""Sixteen-lane vectors for Numba kernels.

Numba's loop vectoriser keeps sums in memory and runs short layers mostly in its scalar remainder loop.
These values stay in registers. They are plain LLVM vectors, which compile for any processor. Operators take
two vectors, or a vector and then a scalar. Integer lanes are 32 bits wide, unless they are called shorts, and
wrap. Nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
# Training's float vectors fill two registers. Numba keys its cache on the same features.
_FEATURES = vars(config)["CPU_FEATURES"]
HAS_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)
WIDE_LANES = 32 if HAS_AVX512 else 16
INLINED: Any = {"forceinline": True, "_nrt": False, "error_model": "numpy"}  # for an `overload`


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point. Kernels never allocate, so reference counting is switched off."""
    return _jit(function, cache=True, nogil=True)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return _jit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"_nrt": False, "error_model": "numpy"}
    return numba.njit(**options)(function)


def _intrinsic(function: Callable[..., Any]) -> Any:
    return intrinsic(function)


class _Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


_INTS, _FLOATS, _MASK = _Vector(types.int32), _Vector(types.float32), _Vector(types.boolean)
_SHORTS, WIDE_FLOATS = _Vector(types.int16), _Vector(types.float32, WIDE_LANES)
_LLVM = {
    WIDE_FLOATS: ir.VectorType(ir.FloatType(), WIDE_LANES),
    _INTS: ir.VectorType(ir.IntType(32), LANES),
    _SHORTS: ir.VectorType(ir.IntType(16), LANES),
    _FLOATS: ir.VectorType(ir.FloatType(), LANES),
    _MASK: ir.VectorType(ir.IntType(1), LANES),
}


class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, _LLVM[vector])  # type: ignore[no-untyped-call]


register_model(_Vector)(_VectorModel)


def _vector_of(dtype: Any) -> _Vector:
    return _FLOATS if isinstance(dtype, types.Float) else _INTS


def coerce(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    """A vector as it is, or a scalar in every lane."""
    if isinstance(kind, _Vector):
        return value
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(ir.Constant(_LLVM[vector], ir.Undefined), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.lanes)(None))


def _address(context: Any, builder: Any, array: Any, data: Any, index: Any) -> tuple[Any, Any]:
    stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
    start = builder.gep(context.make_array(array)(context, builder, data).data, [index])
    return builder.bitcast(start, stored.as_pointer()), stored


@_intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The lanes from flat `index` of a contiguous float32, int32 or int16 array."""
    vector = _vector_of(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, stored = _address(context, builder, array, *args)
        value = builder.load(address, align=1, typ=stored)
        return value if stored == _LLVM[vector] else builder.sext(value, _LLVM[vector])

    return vector(array, types.intp), emit


@_intrinsic
def load_shorts(typing: Any, array: Any, index: Any) -> Any:
    """The lanes from flat `index` of an int16 array, left in 16 bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, stored = _address(context, builder, array, *args)
        return builder.load(address, align=1, typ=stored)

    return _SHORTS(array, types.intp), emit


@_intrinsic
def widened(typing: Any, shorts: Any) -> Any:
    return _INTS(shorts), lambda context, builder, _, args: builder.sext(args[0], _LLVM[_INTS])


@_intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or one scalar in every lane, from flat `index` of a float32, int32 or int16 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, stored = _address(context, builder, array, args[0], args[1])
        lanes = coerce(context, builder, args[2], value, _vector_of(array.dtype))
        builder.store(lanes if lanes.type == stored else builder.trunc(lanes, stored), address, align=1)

    return types.none(array, types.intp, value), emit


@_intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start bringing flat `index` into the second-level cache. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, *args)[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 2, 1))])

    return types.none(array, types.intp), emit


@_intrinsic
def filled(typing: Any, array: Any, scalar: Any) -> Any:
    """`scalar` in every lane, of the kind that `array` loads as."""
    vector = _vector_of(array.dtype)
    return vector(array, scalar), lambda context, builder, _, a: coerce(
        context, builder, a[1], scalar, vector
    )


@_intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], args[1], coerce(context, builder, args[2], other, chosen))

    return chosen(mask, chosen, other), emit


@_intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), emit


@_intrinsic
def mask_of(typing: Any, lane_bits: Any) -> Any:
    """The inverse of `bits`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        own = _LLVM[_INTS]([1 << lane for lane in range(LANES)])
        return builder.icmp_signed(
            "==", builder.and_(coerce(context, builder, args[0], lane_bits, _INTS), own), own
        )

    return _MASK(lane_bits), emit


@_intrinsic
def count_ones(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@_intrinsic
def lowest_one(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


def _call(builder: Any, name: str, *args: Any) -> Any:
    """One of LLVM's own functions, whose result has the type of its first argument."""
    kind, element = args[0].type, "f32" if args[0].type == _LLVM[_FLOATS] else "i32"
    signature = ir.FunctionType(kind, [arg.type for arg in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}{element}"), args
    )


@_intrinsic
def store_packed(typing: Any, array: Any, index: Any, values: Any, lane_bits: Any) -> Any:
    """Write the chosen lanes side by side from flat `index`. The rest of a vector's length is undefined."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1])[0]
        (_pack_at_once if HAS_AVX512 else _pack_by_table)(context, builder, address, *args[2:])

    return types.none(array, types.intp, values, types.int64), emit


def _pack_at_once(context: Any, builder: Any, address: Any, values: Any, lane_bits: Any) -> None:
    mask = builder.bitcast(builder.trunc(lane_bits, ir.IntType(LANES)), _LLVM[_MASK])
    lanes = _call(builder, "experimental.vector.compress", values, mask, values.type(ir.Undefined))
    builder.store(lanes, address, align=1)


def _pack_by_table(context: Any, builder: Any, address: Any, values: Any, lane_bits: Any) -> None:
    """Without AVX-512, LLVM would move each lane alone. Eight at a time is one permutation with AVX2."""
    orders = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8)
    constant = cgutils.make_bytearray(orders.tobytes())
    table = context.insert_unique_const(builder.module, "lane_orders", constant)
    table = builder.bitcast(table, ir.VectorType(cgutils.int8_t, 8).as_pointer())
    address = builder.bitcast(address, values.type.element.as_pointer())
    eight = ir.VectorType(cgutils.int32_t, 8)
    for first in 0, 8:
        chosen = builder.and_(builder.lshr(lane_bits, lane_bits.type(first)), lane_bits.type(255))
        order = builder.zext(builder.load(builder.gep(table, [chosen]), align=1), eight)
        moved = half = builder.shuffle_vector(values, values, eight(list(range(first, first + 8))))
        for lane in map(cgutils.int32_t, range(8)):
            value = builder.extract_element(half, builder.extract_element(order, lane))
            moved = builder.insert_element(moved, value, lane)
        builder.store(moved, builder.bitcast(address, half.type.as_pointer()), align=1)
        address = builder.gep(address, [builder.ctpop(chosen)])


@_intrinsic
def add_product(typing: Any, total: Any, lanes: Any, scalar: Any) -> Any:
    """total + lanes * scalar, with floats rounded once where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factor = coerce(context, builder, args[2], scalar, total)
        if total == _FLOATS:
            return _call(builder, "fmuladd", args[1], factor, args[0])
        return builder.add(args[0], builder.mul(args[1], factor))

    return total(total, lanes, scalar), emit


@_intrinsic
def add_pairs(typing: Any, total: Any, lanes: Any, word: Any) -> Any:
    """`add_product` where an integer holds two int16, which multiply pairwise: one instruction on x86."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = args[1], coerce(context, builder, args[2], word, total)
        if total == _FLOATS:
            return _call(builder, "fmuladd", *factors, args[0])
        halves, wide = (ir.VectorType(ir.IntType(width), 2 * LANES) for width in (16, 32))
        products = builder.mul(*(builder.sext(builder.bitcast(factor, halves), wide) for factor in factors))
        picks = (_LLVM[_INTS](list(range(first, 2 * LANES, 2))) for first in (0, 1))
        return builder.add(
            args[0], builder.add(*(builder.shuffle_vector(products, products, p) for p in picks))
        )

    return total(total, lanes, word), emit


@_intrinsic
def rounded(typing: Any, floats: Any) -> Any:
    """To the nearest whole number, ties to even."""
    return _FLOATS(floats), lambda context, builder, _, args: _call(builder, "rint", *args)


@_intrinsic
def to_ints(typing: Any, floats: Any) -> Any:
    return _INTS(floats), lambda context, builder, _, args: builder.fptosi(args[0], _LLVM[_INTS])


def _define(function: Any, on_ints: str, on_floats: str | None = None) -> None:
    """Give vectors an operator, from the names of llvmlite's instructions or a comparison's symbol."""

    @_intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = args[0], coerce(context, builder, args[1], right, left)
            if on_ints[0].isalpha():
                name = (on_floats or "") if left.dtype == types.float32 else on_ints
                return getattr(builder, name)(*operands)
            return (builder.fcmp_unordered if left == _FLOATS else builder.icmp_signed)(on_ints, *operands)

        return (left if on_ints[0].isalpha() else _MASK)(left, right), emit

    def select(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, _Vector) else None

    overload(function, jit_options=INLINED)(select)


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, "sdiv", "fdiv")
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.lshift, "shl")
_define(operator.rshift, "ashr")
_define(operator.gt, ">")  # float comparisons are true for NaN
_define(operator.lt, "<")
_define(operator.ne, "!=")
