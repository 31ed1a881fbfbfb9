"""The instructions that Python has no operator for: addressing, selection and intrinsics."""

from collections.abc import Sequence

from tenfold.llvm.builder import Function, LValue, Operand, Value
from tenfold.llvm.types import I8, I64, POINTER, Type


def advance(pointer: Value, count: Value | int, element: Type = I8) -> Value:
    """The address `count` elements after `pointer`."""
    offset = count if isinstance(count, Value) else f"i64 {count}"
    return pointer.function.instruction(POINTER, f"getelementptr {element}, {pointer}, {offset}")


def item(pointer: Value, index: Value | int, element: Type = I64) -> LValue:
    """`pointer[index]`, as in C."""
    return LValue(advance(pointer, index, element), element)


def table(function: Function, name: str, element: Type, numbers: Sequence[float]) -> Value:
    """The address of a constant array, which the module holds once under `name`."""
    items = ", ".join(f"{element} {element.literal(number)}" for number in numbers)
    function.module.add_global(name, f"private constant [{len(numbers)} x {element}] [{items}]")
    return function.symbol(name)


def vector_of(lanes: Sequence[Value]) -> Value:
    vector = Value(lanes[0].function, lanes[0].type.with_lanes(len(lanes)), "poison")
    for number, lane in enumerate(lanes):
        vector = vector.with_lane(number, lane)
    return vector


def _unify(*operands: Operand) -> list[Value]:
    values = [operand for operand in operands if isinstance(operand, Value)]
    widest = max(values, key=lambda value: value.type.lanes or 0)
    return [widest.like(operand) for operand in operands]


def intrinsic(name: str, *operands: Operand) -> Value:
    """Call `llvm.<name>`, whose operands and result all have one type."""
    values = _unify(*operands)
    type = values[0].type
    return values[0].function.call(f"llvm.{name}.{type.suffix}", type, *values)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """Choose lane by lane. At least one choice must be a `Value`, to give the type."""
    first, second = _unify(if_true, if_false)
    return first.function.instruction(first.type, f"select {condition}, {first}, {second}")


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return intrinsic("fma", a, b, c)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def copysign(magnitude: Operand, sign: Operand) -> Value:
    return intrinsic("copysign", magnitude, sign)


def smaller(a: Value, b: Operand) -> Value:
    """The minimum in one instruction; `b` if either is NaN."""
    return select(a < b, a, b)


def larger(a: Value, b: Operand) -> Value:
    """The maximum in one instruction; `b` if either is NaN."""
    return select(a > b, a, b)
