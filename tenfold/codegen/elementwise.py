"""The code for each elementwise primitive, on scalars and vectors alike."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tenfold.codegen import integers, math
from tenfold.codegen.conversions import convert, narrow, register_type, widen
from tenfold.dialect.primitives import Primitive
from tenfold.llvm.builder import Value
from tenfold.llvm.machine import Machine
from tenfold.llvm.operations import copysign, intrinsic, larger, select, smaller, sqrt, vector_of
from tenfold.llvm.types import Type

# Math functions are inlined at up to this many calls in a module, which bounds LLVM's time.
MAX_INLINED_CALLS = 16


def _keeping_nan(choose: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """`choose` gives `b` if either is NaN. All bits set is a NaN too, and takes no blend."""
    if a.type.kind != "float":
        return choose(a, b)
    bits = choose(a, b).as_int()
    return (bits | -(a != a).to(bits.type)).as_float()


_INSTRUCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "minimum": partial(_keeping_nan, smaller),
    "maximum": partial(_keeping_nan, larger),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    **{name: partial(intrinsic, name) for name in ("floor", "ceil", "trunc", "rint")},
    "copysign": copysign,
    "sqrt": sqrt,
}


class Elementwise:
    """Emits the primitives of one module."""

    def __init__(self, machine: Machine, max_inlined_calls: int = MAX_INLINED_CALLS) -> None:
        self._machine, self._max_inlined_calls = machine, max_inlined_calls
        self._calls: Counter[str] = Counter()

    def emit(self, primitive: Primitive, dtype: np.dtype, operands: Sequence[Value]) -> Value:
        """`dtype` is that of the primitive's T operands."""
        if operands[0].type.lanes is not None and not self._machine.has_vector_arithmetic:
            lanes = zip(*(operand.each_lane() for operand in operands), strict=True)
            return vector_of([self.emit(primitive, dtype, scalars) for scalars in lanes])
        if primitive.name == "select":  # it moves bits, so 16-bit floats stay as they are
            return select(*operands)
        operands = [
            widen(operand, dtype, self._machine) if code == "T" else operand
            for operand, code in zip(operands, primitive.operand_codes, strict=True)
        ]
        result_dtype = primitive.result_dtype(dtype)
        if primitive.name in _INSTRUCTIONS:
            result = _INSTRUCTIONS[primitive.name](*operands)
        elif operands[0].type.kind != "float":
            result = getattr(integers, primitive.name)(*operands)
        else:
            own = operands[0].type if result_dtype == dtype else register_type(result_dtype)
            result = self._call(primitive.name, own.with_lanes(operands[0].type.lanes), operands)
        return narrow(result, result_dtype, self._machine)

    def convert(self, value: Value, source: np.dtype, target: np.dtype) -> Value:
        if value.type.lanes is not None and not self._machine.has_vector_arithmetic:
            return vector_of([self.convert(lane, source, target) for lane in value.each_lane()])
        return convert(value, source, target, self._machine)

    def _call(self, name: str, result: Type, operands: Sequence[Value]) -> Value:
        """Call a math function, which is defined once for each type that it is used on."""
        caller = operands[0].function
        symbol = f"tenfold.{name}.{operands[0].type.suffix}"
        if symbol not in self._calls:
            types = [operand.type for operand in operands]
            function = caller.module.define(symbol, result, types, attributes="alwaysinline")
            function.ret(math.FUNCTIONS[name](*function.parameters))
        self._calls[symbol] += 1
        caller.module.has_work_to_hoist |= len(operands) > 1
        if self._calls.total() > self._max_inlined_calls:
            for called, count in self._calls.items():
                if count > 1:
                    caller.module.functions[called].attributes = "noinline"
        return caller.call(symbol, result, *operands)
