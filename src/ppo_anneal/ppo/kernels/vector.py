"""A vector of 16 floats that stays in registers. LLVM lowers it to whatever the CPU has.

Arithmetic works between vectors, and between a vector and a number. A comparison gives 1 or 0 in
each lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from ppo_anneal.ppo.kernels.decorators import has_avx512

LANES = 16
SQUARE = 16 if has_avx512() else 8  # the side of a square that is transposed in registers
FLOATS, INT = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
INTS = ir.VectorType(INT, LANES)

Vector = Any  # in annotations; such a value exists only inside compiled code


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


vector = VectorType()


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, FLOATS)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(INTS, lanes))


def _as_vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == vector:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first_lane = builder.insert_element(ir.Constant(FLOATS, ir.Undefined), number, INT(0))
    return _shuffle(builder, first_lane, first_lane, [0] * LANES)


def _llvm(builder: Any, name: str, *arguments: Any, result: Any = FLOATS) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments)


def _define(function: Any, arity: int, emit: Callable[..., Any], result: Any = vector) -> Any:
    """Teach Numba `function`. `emit` gets a builder, and every argument as a vector."""
    is_operator = function.__module__ in ("_operator", "builtins")

    def typed(*kinds: Any) -> Any:
        fitting = all(
            kind == vector or isinstance(kind, types.Number | types.Boolean) for kind in kinds
        )
        return result if fitting and (vector in kinds or not is_operator) else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(signature.args, arguments, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    typers = [lambda a: typed(a), lambda a, b: typed(a, b), lambda a, b, c: typed(a, b, c)]
    type_callable(function)(lambda _: typers[arity - 1])
    if not is_operator:
        lower_builtin(function, *[types.Any] * arity)(lower)
    elif arity == 1:
        lower_builtin(function, vector)(lower)
    else:
        for kinds in ((vector, vector), (vector, types.Number), (types.Number, vector)):
            lower_builtin(function, *kinds)(lower)
    return function


def lanewise(emit: Callable[..., Any], result: Any = vector) -> Callable[..., Any]:
    """Make a function of vectors out of one that emits its LLVM instructions."""
    return _define(emit, emit.__code__.co_argcount - 1, emit, result)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_function, 2, lambda builder, a, b, op=_instruction: getattr(builder, op)(a, b))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(
        getattr(operator, _name),
        2,
        lambda builder, a, b, op=_symbol: builder.uitofp(builder.fcmp_ordered(op, a, b), FLOATS),
    )
_define(operator.neg, 1, lambda builder, a: builder.fneg(a))
_define(abs, 1, lambda builder, a: _llvm(builder, "fabs", a))

splat = lanewise(lambda builder, number: number)
fma = lanewise(lambda builder, a, b, c: _llvm(builder, "fmuladd", a, b, c))  # a × b + c
sqrt = lanewise(lambda builder, a: _llvm(builder, "sqrt", a))
rint = lanewise(lambda builder, a: _llvm(builder, "rint", a))
# Where the first argument is NaN, so is the result.
maximum = lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
minimum = lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))


@lanewise
def where(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("!=", condition, ir.Constant(FLOATS, None)), a, b)


@lanewise
def power_of_two(builder: Any, exponent: Any) -> Any:
    """Return 2 to a whole exponent from −126 to 127."""
    biased = builder.add(builder.fptosi(exponent, INTS), ir.Constant(INTS, [127] * LANES))
    return builder.bitcast(builder.shl(biased, ir.Constant(INTS, [23] * LANES)), FLOATS)


@lanewise
def nearest_exponent(builder: Any, a: Any) -> Any:
    """log₂ of a positive number, rounded."""
    scaled = builder.fmul(a, ir.Constant(FLOATS, [2**0.5] * LANES))
    biased = builder.lshr(builder.bitcast(scaled, INTS), ir.Constant(INTS, [23] * LANES))
    return builder.sitofp(builder.sub(biased, ir.Constant(INTS, [127] * LANES)), FLOATS)


def _total(builder: Any, a: Any) -> Any:
    """The sum of the lanes, in an order that is the same on every CPU."""
    for half in (8, 4, 2, 1):
        a = builder.fadd(a, _shuffle(builder, a, a, [lane ^ half for lane in range(LANES)]))
    return builder.extract_element(a, INT(0))


total = lanewise(_total, types.float32)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: bool = True) -> Any:
    kind, (array, row, column) = signature.args[0], arguments[:3]
    array = context.make_array(kind)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
    return builder.bitcast(pointer, FLOATS.as_pointer()) if lanes else pointer


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + 16]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return vector(array, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """array[row, column : column + 16] = value"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def broadcast(_: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column] in every lane. Plain indexing would test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = builder.load(_address(context, builder, signature, arguments, lanes=False))
        return _as_vector(context, builder, types.float32, number)

    return vector(array, types.intp, types.intp), emit


@intrinsic
def transpose_square(_: Any, source: Any, row: Any, column: Any, out: Any) -> Any:
    """out[column:, row:] = source[row:, column:].T for SQUARE rows and columns."""
    side, lanes = ir.VectorType(ir.FloatType(), SQUARE), range(SQUARE)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(array: Any, i: Any, j: Any, down: int) -> Any:
            place = [array, builder.add(i, i.type(down)), j]
            pointer = _address(context, builder, signature, place, lanes=False)
            return builder.bitcast(pointer, side.as_pointer())

        source, row, column, out = arguments
        rows = [builder.load(address(source, row, column, i), align=4) for i in lanes]
        for size in (8, 4, 2, 1):  # swap the blocks of this size across the diagonal
            upper = [lane + SQUARE - size if lane & size else lane for lane in lanes]
            for i in (i for i in lanes[: SQUARE - size] if not i & size):
                rows[i], rows[i + size] = [
                    builder.shuffle_vector(rows[i], rows[i + size], ir.VectorType(INT, SQUARE)(new))
                    for new in (upper, [lane + size for lane in upper])
                ]
        for i, values in enumerate(rows):
            builder.store(values, address(out, column, row, i), align=4)

    return types.void(source, types.intp, types.intp, out), emit


@intrinsic
def matrix(_: Any, buffer: Any, offset: Any, rows: Any, columns: Any) -> Any:
    """A [rows, columns] view of the flat `buffer`, from `offset` on."""
    kind = types.Array(types.float32, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flat, offset, rows, columns = arguments
        data = context.make_array(signature.args[0])(context, builder, flat).data
        view, four = context.make_array(kind)(context, builder), rows.type(4)
        strides = [builder.mul(columns, four), four]
        populate_array(view, builder.gep(data, [offset]), [rows, columns], strides, four, None)
        return view._getvalue()

    return kind(buffer, types.intp, types.intp, types.intp), emit
