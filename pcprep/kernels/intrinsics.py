"""Explicit SIMD for numba: a `Vector` of 32 floats or integers, and the few operations that kernels need.

LLVM's generic vector instructions are emitted, which it splits into whatever registers the CPU has: SSE, AVX2,
AVX-512 or NEON. Only `_permute` names an instruction. None carries a fast-math flag, so only `multiply_add` is fused.

Vectors take `+`, `- *` (floats), `min` and `max`; `< <= ==` give a vector of booleans. Everything here can be
called from compiled code only.
"""

# Code generators are called by numba with its own untyped objects.
# mypy: allow-untyped-defs

import operator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function, global_constant, voidptr_t
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 32
_PART = 8  # The lanes that one AVX2 instruction permutes.

# For kernels' helpers. A real call would send vectors through memory, and wrappers cost compile time.
INLINING: dict[str, Any] = {
    "forceinline": True,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
inlined: Any = numba.njit(**INLINING)
# For helpers that allocate nothing. Numba would otherwise count references to their arrays, atomically, on each call.
_BORROWING: dict[str, Any] = INLINING | {"_nrt": False}
borrowing: Any = numba.njit(**_BORROWING)
# Numba's own annotations count the typing context among an intrinsic's arguments.
intrinsic: Any = numba.extending.intrinsic


class Vector(types.Type):
    def __init__(self, dtype):
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector):
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def _shuffle(builder, vector, lanes):
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _compare(symbol):
    def emit(builder, left, right):
        is_float = isinstance(left.type.element, ir.FloatType)
        return (builder.fcmp_ordered if is_float else builder.icmp_signed)(symbol, left, right)

    return emit


def _add(builder, left, right):
    return (builder.fadd if isinstance(left.type.element, ir.FloatType) else builder.add)(left, right)


def _choose(symbol):
    # The left operand if it wins and else the right one, even for NaN: exactly x86's minps and maxps.
    return lambda builder, left, right: builder.select(_compare(symbol)(builder, left, right), left, right)


def _define(function, emit, dtype=None):
    """Teach numba `function(vector, vector)`, whose lanes are `dtype`, or else like those of its operands."""

    def result_type(left, right):
        return Vector(dtype or left.dtype) if isinstance(left, Vector) and left == right else None

    type_callable(function)(lambda context: result_type)
    lower_builtin(function, Vector, Vector)(lambda context, builder, signature, args: emit(builder, *args))


_define(operator.add, _add)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.xor, ir.IRBuilder.xor)
_define(operator.lt, _compare("<"), types.boolean)
_define(operator.le, _compare("<="), types.boolean)
_define(operator.eq, _compare("=="), types.boolean)
_define(min, _choose("<"))
_define(max, _choose(">"))


def _row_pointer(context, builder, array_type, array, row):
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Vector(array_type.dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


@intrinsic
def load(typing, array, row):
    """`array.reshape(-1, LANES)[row]`, of a C-contiguous array, with no bounds check."""

    def generate(context, builder, signature, args):
        return builder.load(_row_pointer(context, builder, array, *args), align=4)

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(typing, array, row, vector):
    """`array.reshape(-1, LANES)[row] = vector`, the inverse of `load`."""

    def generate(context, builder, signature, args):
        builder.store(args[2], _row_pointer(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, Vector(array.dtype)), generate


@intrinsic
def prefetch(typing, items, place):
    """Start to bring `items[place]` into the nearest cache, to be written."""

    def generate(context, builder, signature, args):
        data = context.make_array(items)(context, builder, args[0]).data
        pointer, word = builder.bitcast(builder.gep(data, [args[1]]), voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(function, [pointer, word(1), word(3), word(1)])

    return types.void(items, place), generate


def _store_from(context, builder, array_type, array, place, lanes):
    data = context.make_array(array_type)(context, builder, array).data
    builder.store(lanes, builder.bitcast(builder.gep(data, [place]), lanes.type.as_pointer()), align=4)


@intrinsic
def store_from(typing, items, place, vector):
    """`items[place : place + LANES] = vector`, with no bounds check."""

    def generate(context, builder, signature, args):
        _store_from(context, builder, items, *args)

    return types.void(items, types.intp, Vector(items.dtype)), generate


def _packing_orders(module):
    """A constant table: for each mask of `_PART` bits, the set bits' places, and then zeros."""
    name = "packing_orders"
    if name not in module.globals:
        order = ir.VectorType(ir.IntType(32), _PART)
        places = ([lane for lane in range(_PART) if mask >> lane & 1] for mask in range(1 << _PART))
        table = [order(lanes + [0] * (_PART - len(lanes))) for lanes in places]
        global_constant(module, name, ir.ArrayType(order, len(table))(table))
    return module.globals[name]


def _permute(context, builder, part, order):
    """`part[order]`, for `_PART` lanes of 32 bits. LLVM has no generic instruction for an order that varies."""
    if "+avx2" in context.codegen().magic_tuple()[2].split(","):
        permd = get_or_insert_function(
            builder.module, ir.FunctionType(order.type, [order.type] * 2), "llvm.x86.avx2.permd"
        )
        return builder.bitcast(builder.call(permd, [builder.bitcast(part, order.type), order]), part.type)
    result = part
    for lane in map(ir.IntType(32), range(_PART)):
        value = builder.extract_element(part, builder.extract_element(order, lane))
        result = builder.insert_element(result, value, lane)
    return result


@intrinsic
def store_true_lanes(typing, items, place, condition, vector):
    """Write `vector[condition]` to `items[place:]`, with no branch. Up to `LANES` items are overwritten."""

    def generate(context, builder, signature, args):
        array, place, condition, vector = args
        word, table = place.type, _packing_orders(builder.module)
        bits = builder.zext(builder.bitcast(condition, ir.IntType(LANES)), word)
        for first in range(0, LANES, _PART):
            mask = builder.and_(builder.lshr(bits, word(first)), word((1 << _PART) - 1))
            order = builder.load(builder.gep(table, [word(0), mask]), align=4)
            packed = _permute(context, builder, _shuffle(builder, vector, range(first, first + _PART)), order)
            _store_from(context, builder, items, array, place, packed)
            place = builder.add(place, builder.ctpop(mask))

    return types.void(items, types.intp, condition, Vector(items.dtype)), generate


@intrinsic
def splat(typing, value):
    """`value` in every lane."""

    def generate(context, builder, signature, args):
        empty = context.get_value_type(signature.return_type)(ir.Undefined)
        return _shuffle(builder, builder.insert_element(empty, args[0], ir.IntType(32)(0)), [0] * LANES)

    return Vector(value)(value), generate


@intrinsic
def where(typing, condition, chosen, otherwise):
    """`np.where`, lane by lane."""
    return chosen(condition, chosen, chosen), lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def float_bits(typing, vector):
    """`vector.view(np.int32)`, of float32 lanes."""

    def generate(context, builder, signature, args):
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return Vector(types.int32)(vector), generate


@intrinsic
def multiply_add(typing, left, right, addend):
    """`left * right + addend`, fused where the CPU can. So it is not for anything that a digest depends on."""

    def generate(context, builder, signature, args):
        kind = ir.FunctionType(args[0].type, [args[0].type] * 3)
        return builder.call(get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32"), args)

    return left(left, left, left), generate


def _reduction(combine):
    def reduce(typing, vector):
        def generate(context, builder, signature, args):
            (lanes,) = args
            while half := lanes.type.count // 2:
                halves = (_shuffle(builder, lanes, range(first, first + half)) for first in (0, half))
                lanes = combine(builder, *halves)
            return builder.extract_element(lanes, ir.IntType(32)(0))

        return vector.dtype(vector), generate

    return intrinsic(reduce)


smallest = _reduction(_choose("<"))
largest = _reduction(_choose(">"))


@intrinsic
def _as_bits(typing, condition):
    def generate(context, builder, signature, args):
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(condition), generate


@intrinsic
def count_bits(typing, bits):
    return bits(bits), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def _lowest_bit(typing, bits):
    return bits(bits), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0))


@inlined
def count_true_lanes(condition):
    return count_bits(_as_bits(condition))


@inlined
def append_true_lanes(items, length, condition, first):
    """Append `first + lane` to `items[:length]` for each true lane, in order, and return the new length.

    `items` needs room for `LANES` more. Four are written at a time, wanted or not, since a branch on each
    lane would be mispredicted.
    """
    bits = _as_bits(condition)
    new_length = length + count_bits(bits)
    while True:
        for _ in range(4):
            items[numba.uintp(length)] = first + _lowest_bit(bits)
            bits &= bits - 1
            length += 1
        if bits == 0:
            return new_length


@inlined
def load_xyz(array, row):
    """The three vectors of `array[row]`, for an array of shape (rows, 3, LANES)."""
    return load(array, 3 * row), load(array, 3 * row + 1), load(array, 3 * row + 2)


@inlined
def splat_xyz(points, index):
    """The three coordinates of `points[index]`, each in every lane."""
    return splat(points[index, 0]), splat(points[index, 1]), splat(points[index, 2])


@inlined
def squared_distance(a, b):
    """Between two triples of vectors, with the order of operations that every back end keeps to."""
    dx, dy, dz = a[0] - b[0], a[1] - b[1], a[2] - b[2]
    return (dx * dx + dy * dy) + dz * dz
