"""Compute values of an attention's nest elsewhere: on vectors, and with fewer roundings.

A 16-bit float that is not rounded stays a float32, but must still become infinite where NumPy's
does. So a float16 is kept *magnified*: multiplied by the number that takes float16's overflow to
float32's. Sums and choices of magnified numbers are magnified, and so cost nothing more.
"""

from collections.abc import Collection, Mapping

import numpy as np
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.attributes import Attention
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.target.fragments import FLOAT32
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of, shape_of
from tenfold.lowering.analysis.dataflow import defining_op, primitive_name
from tenfold.lowering.transforms.loops import compute, converted
from tenfold.lowering.transforms.vectors import is_vector, widen
from tenfold.runtime.dtypes import is_half, kind_of

# Float16 overflows from 65520, which this takes just past the largest float32.
MAGNIFICATION = 2.0**112 * (1 + 2.0**-12 + 2.0**-23)

# f(c a, c b) = c f(a, b), for a positive c.
_HOMOGENEOUS = ("add", "subtract", "negative", "absolute", "minimum", "maximum", "select")
_CONTINUOUS = (*_HOMOGENEOUS, "multiply", "divide", "tanh")


def is_continuous(value: SSAValue) -> bool:
    """Whether a rounding that is skipped in an operand changes it little. A comparison is not."""
    primitive = primitive_of(op := defining_op(value))
    is_known = isinstance(op, ConvertOp) if primitive is None else primitive.name in _CONTINUOUS
    return is_known and kind_of(dtype_of(value.type)) == "f"


def _wide_dtype(value: SSAValue) -> np.dtype:
    return FLOAT32 if is_half(dtype := dtype_of(value.type)) else dtype


class Evaluation:
    """Computes values exactly, by copying what each needs of the nest's ops to the builder."""

    def __init__(
        self, builder: OpBuilder, nest: Operation, given: Mapping[SSAValue, SSAValue]
    ) -> None:
        self.builder, self._nest, self.values = builder, nest, dict(given)

    def exact(self, value: SSAValue) -> SSAValue:
        op = value.owner
        if value in self.values or not self._nest.is_ancestor(op):
            return self.values.get(value, value)
        assert isinstance(op, Operation)
        operands = [self.exact(operand) for operand in op.operands]
        if wide := next(filter(is_vector, operands), None):
            copy = widen(self.builder, op, operands, shape_of(wide.type))
        else:
            copy = op.clone(dict(self.values))
            Attention.take_from(copy)
        self.values[value] = self.builder.value(copy)
        copy.location = op.location
        return self.values[value]


class Unrounded(Evaluation):
    """An evaluation that skips the rounding of `unrounded` values to 16 bits. `given` are wide."""

    def __init__(
        self,
        builder: OpBuilder,
        nest: Operation,
        given: Mapping[SSAValue, SSAValue],
        unrounded: Collection[SSAValue],
        *,
        uses_reciprocals: bool = False,
    ) -> None:
        super().__init__(builder, nest, given)
        self._unrounded, self._uses_reciprocals = unrounded, uses_reciprocals
        self._plain = {value: given[value] for value in unrounded if value in given}
        self._magnified: dict[SSAValue, SSAValue] = {}

    def is_magnified(self, value: SSAValue) -> bool:
        return value in self._unrounded and dtype_of(value.type) == np.float16

    def wide(self, value: SSAValue) -> SSAValue:
        if self.is_magnified(value):
            return compute(self.builder, "multiply", self.magnified(value), 1 / MAGNIFICATION)
        return self._without_overflow(value)

    def magnified(self, value: SSAValue) -> SSAValue:
        if value not in self._magnified:
            self._magnified[value] = self._magnify(value)
        return self._magnified[value]

    def _magnify(self, value: SSAValue) -> SSAValue:
        op, is_computed = value.owner, value in self._unrounded and value not in self._plain
        if is_computed and isinstance(op, Operation) and (primitive := primitive_of(op)):
            if primitive.name in _HOMOGENEOUS:
                pairs = zip(op.operands, primitive.operand_codes, strict=True)
                operands = (self.magnified(v) if code == "T" else self.wide(v) for v, code in pairs)
                return self._apply(primitive.name, *operands)
            if primitive.name in ("multiply", "divide"):
                first, second = op.operands
                if primitive.name == "multiply" and first not in self._unrounded:
                    first, second = second, first
                return self._apply(primitive.name, self.magnified(first), self.wide(second))
        return compute(self.builder, "multiply", self._without_overflow(value), MAGNIFICATION)

    def _without_overflow(self, value: SSAValue) -> SSAValue:
        if value not in self._plain:
            op = value.owner
            if value not in self._unrounded:
                result = self.exact(value)
            elif isinstance(op, ConvertOp):
                result = self.wide(op.input)
            else:
                op = defining_op(value)
                result = self._apply(primitive_name(op), *map(self.wide, op.operands))
            self._plain[value] = converted(self.builder, result, _wide_dtype(value))
        return self._plain[value]

    def _apply(self, name: str, *operands: SSAValue) -> SSAValue:
        if name == "divide" and self._uses_reciprocals and not is_vector(operands[1]):
            name, operands = "multiply", (operands[0], compute(self.builder, name, 1, operands[1]))
        return compute(self.builder, name, *operands)
