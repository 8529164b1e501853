"""A float32 vector type for Numba, so that kernels vectorise by construction and on every CPU.

LLVM's own vectoriser gives up on loops that touch a dozen arrays, and never keeps a tile of a matrix
product in registers. `Lanes` has +, -, *, /, `abs`, and a > that gives 1.0 or 0.0; a number on either side
is broadcast. Operations are never reordered or contracted, so they round as torch's do.

Kernels take the addresses of contiguous float32 tensors, with 0 for an absent one. Each kernel then has one
signature and compiles once, and a call costs no conversions. Nothing checks bounds: callers size the tensors.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numba
import torch
from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.core.datamodel import models
from numba.core.typing.templates import infer_global, make_concrete_template
from numba.extending import lower_builtin, register_model

_FEATURES = vars(config)["CPU_FEATURES"]
# Two registers a vector. Numba keys its cache on the same features.
LANES = 32 if "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES) else 16
FLOAT_BYTES = 4
PANEL_ROWS = 256  # vectors that stay in the first-level cache

Lanes = Any
Address = int

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_ZEROS, _ONES = _VECTOR([0.0] * LANES), _VECTOR([1.0] * LANES)


def address(tensor: torch.Tensor | None) -> Address:
    """Where a kernel finds `tensor`, which the caller keeps alive."""
    return 0 if tensor is None else tensor.data_ptr()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache on disk."""
    return cast(Callable[..., Any], numba.njit(cache=True, nogil=True, error_model="numpy")(function))


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _repeat(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, LANES)(None))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _pointer(builder: Any, base: Any, offset: Any, pointee: Any = _VECTOR) -> Any:
    element = builder.gep(builder.inttoptr(base, _FLOAT.as_pointer()), [offset])
    return builder.bitcast(element, pointee.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    indices = ir.VectorType(_INT, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", indices, _repeat(builder, builder.trunc(count, _INT)))


def _declare(function: Any, signatures: list[Any]) -> None:
    infer_global(function, types.Function(make_concrete_template(function.__name__, function, signatures)))


def _instruction(signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(builder, *args)` into a function of `args` that kernels can call."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
            result = emit(builder, *args)
            return context.get_dummy_value() if signature.return_type is types.void else result

        _declare(emit, [signature])
        lower_builtin(emit, *signature.args)(lower)
        return emit

    return define


_int = types.int64


@_instruction(_lanes(types.float32))
def splat(builder: Any, value: Any) -> Any:
    """One number in every lane."""
    return _repeat(builder, value)


@_instruction(types.float32(_int, _int))
def peek(builder: Any, base: Any, offset: Any) -> Any:
    """The number `offset` floats past `base`."""
    return builder.load(_pointer(builder, base, offset, _FLOAT))


@_instruction(types.void(_int, _int, types.float32))
def poke(builder: Any, base: Any, offset: Any, value: Any) -> None:
    """Write one number `offset` floats past `base`."""
    builder.store(value, _pointer(builder, base, offset, _FLOAT))


@_instruction(_lanes(_int, _int, _int))
def load(builder: Any, base: Any, offset: Any, count: Any) -> Any:
    """At most `count` numbers from `offset` floats past `base`. The other lanes are 0, and are not read."""
    name = f"llvm.masked.load.v{LANES}f32.p0"
    pointer = _pointer(builder, base, offset)
    return _call(builder, name, _VECTOR, pointer, _INT(FLOAT_BYTES), _first(builder, count), _ZEROS)


@_instruction(types.void(_int, _int, _int, _lanes))
def store(builder: Any, base: Any, offset: Any, count: Any, value: Any) -> None:
    """Write at most the first `count` lanes `offset` floats past `base`."""
    name = f"llvm.masked.store.v{LANES}f32.p0"
    pointer = _pointer(builder, base, offset)
    _call(builder, name, ir.VoidType(), value, pointer, _INT(FLOAT_BYTES), _first(builder, count))


@_instruction(_lanes(_lanes, _lanes, _lanes))
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the CPU has it."""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, a, b, c)


@_instruction(_int(_lanes))
def nonzero_bits(builder: Any, value: Any) -> Any:
    """An integer whose bit k is set where lane k is not 0."""
    bits = builder.bitcast(builder.fcmp_unordered("!=", value, _ZEROS), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


@_instruction(_int(_int))
def lowest_bit(builder: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return builder.cttz(bits, cgutils.true_bit)


@_instruction(_int())
def stack_panel(builder: Any) -> Any:
    """The address of `PANEL_ROWS` aligned vectors, which last until the kernel returns."""
    panel = cgutils.alloca_once(builder, _VECTOR, size=PANEL_ROWS)
    return builder.ptrtoint(panel, ir.IntType(64))


def _define_operator(function: Any, emit: Callable[..., Any], *operand_types: tuple[Any, ...]) -> None:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [
            arg if kind == _lanes else _repeat(builder, context.cast(builder, arg, kind, types.float32))
            for arg, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *operands)

    _declare(function, [_lanes(*kinds) for kinds in operand_types])
    for kinds in operand_types:
        lower_builtin(function, *kinds)(lower)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), _ONES, _ZEROS)


for _function, _emit in {
    operator.add: ir.IRBuilder.fadd,
    operator.iadd: ir.IRBuilder.fadd,
    operator.sub: ir.IRBuilder.fsub,
    operator.isub: ir.IRBuilder.fsub,
    operator.mul: ir.IRBuilder.fmul,
    operator.imul: ir.IRBuilder.fmul,
    operator.truediv: ir.IRBuilder.fdiv,
    operator.gt: _greater,
}.items():
    _define_operator(_function, _emit, (_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes))
_define_operator(abs, lambda builder, a: _call(builder, f"llvm.fabs.v{LANES}f32", _VECTOR, a), (_lanes,))
