"""Vectors of floats, and pointers, for Numba kernels.

LLVM's automatic vectoriser will not keep a tile of sums in registers or shuffle lanes, and a small change to a loop
can silently switch it off. These vectors are LLVM's portable ones, so they compile to AVX, SSE or NEON alike.
Nothing is bounds-checked: a kernel's Python wrapper vouches for the shapes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from nystrom.ops.cpu.runtime import inlined

LANES = 8
#: Code that shuffles no lanes takes the widest vectors that the processor has.
WIDE = 16 if binding.get_host_cpu_features().get("avx512f") else LANES

# Inside a kernel these are Numba's values, which Python's type checkers cannot describe.
Vector = Any
Pointer = Any
#: Four rows are worked on together, so that each load serves four sums.
TILE = 4
Tile = tuple[Vector, Vector, Vector, Vector]

_INDEX = ir.IntType(32)


def _indices(lanes: Any) -> Any:
    return ir.VectorType(_INDEX, len(lanes))(list(lanes))


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, _indices([0] * lanes))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: _VectorType) -> Any:
    if given == wanted:
        return value
    return repeat(builder, context.cast(builder, value, given, wanted.dtype), wanted.lanes)


def _read(builder: Any, kind: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer()), align=1, typ=kind)


def call(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit one of LLVM's functions of vectors."""
    kind = vectors[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(vectors)), name)
    return builder.call(function, vectors)


@intrinsic
def at(_: Any, base: Any, offset: Any) -> Any:
    """Return the address ``offset`` numbers into a contiguous array, or past a pointer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = values[0]
        if isinstance(base, types.Array):
            start = context.make_array(base)(context, builder, start).data
        return builder.gep(start, [values[1]])

    return types.CPointer(base.dtype)(base, types.intp), emit


def _loader(lanes: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _read(builder, context.get_value_type(signature.return_type), *values)

    return intrinsic(lambda _, pointer, offset: (_VectorType(pointer.dtype, lanes)(pointer, types.intp), emit))


#: The vector that starts at ``pointer[offset]``.
load, load_wide = _loader(LANES), _loader(WIDE)


@intrinsic
def load_half_twice(_: Any, pointer: Any, offset: Any) -> Any:
    """Return four numbers in both halves of a vector, which is cheaper than moving lanes between the halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        half = _read(builder, ir.VectorType(context.get_value_type(pointer.dtype), LANES // 2), *values)
        return builder.shuffle_vector(half, half, _indices([0, 1, 2, 3] * 2))

    return _VectorType(pointer.dtype)(pointer, types.intp), emit


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    """Write the vector from ``pointer[offset]`` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), values[2].type.as_pointer())
        builder.store(values[2], address, align=1)

    return types.void(pointer, types.intp, _VectorType(pointer.dtype, vector.lanes)), emit


@intrinsic
def prefetch(_: Any, pointer: Any, offset: Any) -> Any:
    """Ask for the cache line of ``pointer[offset]``. An address outside the array does no harm."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        address = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
        reading, into_second_level, data = _INDEX(0), _INDEX(2), _INDEX(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, reading, into_second_level, data])

    return types.void(pointer, types.intp), emit


def _splatter(lanes: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[0], signature.args[0], signature.return_type)

    return intrinsic(lambda _, value, like: (_VectorType(like.dtype, lanes)(types.unliteral(value), like), emit))


#: ``value`` in every lane, in the precision of the vector, pointer or array ``like``.
splat, splat_wide = _splatter(LANES), _splatter(WIDE)


@intrinsic
def narrowed(_: Any, vector: Any) -> Any:
    """Return a vector of ``LANES`` with the same sum as a wide one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts = range(0, vector.lanes, LANES)
        parts = [builder.shuffle_vector(*values, *values, _indices(range(start, start + LANES))) for start in starts]
        return builder.fadd(*parts) if parts[1:] else parts[0]

    return _VectorType(vector.dtype)(vector), emit


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    """Return one lane."""
    return vector.dtype(vector, types.intp), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def all_positive(_: Any, vector: Any) -> Any:
    """Return whether every lane is above zero. NaN is not."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", values[0], values[0].type(0.0)), ir.IntType(LANES))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(vector), emit


def shuffle(*lanes: int) -> Any:
    """Make a function of two vectors that picks these of their sixteen lanes."""

    def typed(_: Any, first: Any, second: Any) -> Any:
        return first(first, second), lambda _, builder, __, values: builder.shuffle_vector(*values, _indices(lanes))

    return intrinsic(typed)


def _lanewise(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Emit ``operation``. A scalar operand takes the vector's precision, so constants never widen it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(values, signature.args, strict=True)
        return operation(builder, *(_as_vector(context, builder, *pair, signature.return_type) for pair in operands))

    return emit


def unary(operation: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda _, vector: (vector(vector), _lanewise(operation)))


def _binary(operation: Callable[[Any, Any, Any], Any]) -> Any:
    return intrinsic(lambda _, vector, other: (vector(vector, types.unliteral(other)), _lanewise(operation)))


class _Arithmetic(AbstractTemplate):
    """Types ``a + b`` and its kin. An ``@overload`` would do, but compiles a function for each pair of types."""

    def generic(self, operands: Any, _: Any) -> Any:
        vectors = [operand for operand in operands if isinstance(operand, _VectorType)]
        return vectors[0](*map(types.unliteral, operands)) if vectors else None


def _define_operator(instruction: str, *symbols: Any) -> None:
    # "contract" allows fused multiply-adds, and none of the fast-math licences that would lose NaN.
    emit = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"]))
    for symbol in symbols:
        infer_global(symbol)(type(instruction, (_Arithmetic,), {"key": symbol}))
        for operands in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
            lower_builtin(symbol, *operands)(emit)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def raised(builder: Any, vector: Any, least: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", vector, least), least, vector)


def lowered(builder: Any, vector: Any, most: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", vector, most), most, vector)


def _sign(builder: Any, vector: Any) -> Any:
    above, below = (builder.fcmp_ordered(order, vector, vector.type(0.0)) for order in "><")
    return builder.select(above, vector.type(1.0), builder.select(below, vector.type(-1.0), vector.type(0.0)))


absolute = unary(lambda builder, vector: call(builder, "fabs", vector))
sign = unary(_sign)
# A NaN in the first operand comes through.
at_least = _binary(raised)
at_most = _binary(lowered)

_evens = shuffle(0, 2, 8, 10, 4, 6, 12, 14)
_odds = shuffle(1, 3, 9, 11, 5, 7, 13, 15)
_upper_half = shuffle(4, 5, 6, 7, 4, 5, 6, 7)


@inlined
def totals(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    """Return a vector whose first four lanes are the sums of the four."""
    ab, cd = _evens(a, b) + _odds(a, b), _evens(c, d) + _odds(c, d)
    halves = _evens(ab, cd) + _odds(ab, cd)
    return halves + _upper_half(halves, halves)
