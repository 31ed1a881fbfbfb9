"""Reductions and scans: ops that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from xdsl.dialects.builtin import (
    DenseArrayBase,
    StringAttr,
    TensorType,
    UnitAttr,
    VectorType,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.sizes import is_static
from tenfold.dialect.types import (
    Shape,
    dtype_of,
    element_type,
    extents_of,
    kind_of,
    shape_of,
    tensor_type,
)

if TYPE_CHECKING:
    from tenfold.dialect.expr import Formula, Masked
    from tenfold.lowering.autodiff.tape import Tape


# The primitives that may combine many elements, in any order.
COMBINERS = ("add", "multiply", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor")


def identity_of(combiner: str, dtype: np.dtype) -> Any:
    """What combining no elements gives."""
    if combiner in ("minimum", "maximum"):
        is_float = kind_of(dtype) == "f"
        low, high = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return dtype.type(high if combiner == "minimum" else low)
    return ~dtype.type(0) if combiner == "bitwise_and" else dtype.type(combiner == "multiply")


def verify_combiner(name: str, type: Attribute) -> None:
    if name not in COMBINERS:
        raise VerifyException(f"elements combine by {', '.join(COMBINERS)}, but not by {name}")
    if kind_of(dtype_of(type)) not in PRIMITIVES[name].kinds:
        raise VerifyException(f"{name} is not defined on {dtype_of(type)}")


class CombiningOp(IRDLOperation):
    """`%b = tenfold.<name> add %a [1] : tensor<4x8xf32>`"""

    input = operand_def(TensorType | VectorType)
    combiner = prop_def(StringAttr)
    axes = prop_def(DenseArrayBase.constr(i64))
    sequential = opt_prop_def(UnitAttr)
    result = result_def()
    traits = traits_def(Pure())

    @staticmethod
    def result_type(input: Attribute, axes: Sequence[int]) -> Attribute:
        return input

    @classmethod
    def of(
        cls, combiner: str, input: SSAValue, axes: Sequence[int], *, sequential: bool = False
    ) -> Self:
        op = cls.create(
            operands=[input],
            properties={"combiner": StringAttr(combiner), "axes": syntax.numbers(axes)},
            result_types=[cls.result_type(input.type, axes)],
        )
        if sequential:
            op.sequential = UnitAttr()
        return op

    def verify_(self) -> None:
        verify_combiner(self.combiner.data, self.input.type)
        axes = list(self.axes.get_values())
        if not axes or axes != [a for a in range(len(shape_of(self.input.type))) if a in axes]:
            raise VerifyException(f"{axes} are not axes of {self.input.type} in increasing order")
        if self.sequential and (len(axes) != 1 or self.combiner.data != "multiply"):
            raise VerifyException("only a product along one axis can be sequential")
        syntax.expect_type("the result", self.result, self.result_type(self.input.type, axes))

    def print(self, printer: Printer) -> None:
        printer.print_string(f"{' sequential' if self.sequential else ''} {self.combiner.data}")
        syntax.print_operands(printer, self.operands)
        printer.print_string(f" {list(self.axes.get_values())}")
        syntax.print_types(printer, self.input.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sequential = parser.parse_optional_keyword("sequential") is not None
        combiner, name = parser.parse_identifier(), parser.parse_unresolved_operand()
        axes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        return cls.of(combiner, syntax.parse_type_of(parser, name), axes, sequential=sequential)


@irdl_op_definition
class ReduceOp(CombiningOp):
    """Combine the elements along some axes, which the result drops. A vector gives a scalar.

    Unless it is `sequential`, the order is not specified. A sum is as accurate as a pairwise one.
    """

    name = "tenfold.reduce"

    @staticmethod
    def result_type(input: Attribute, axes: Sequence[int]) -> Attribute:
        if isinstance(input, VectorType):
            return element_type(dtype_of(input))
        kept = (extent for axis, extent in enumerate(shape_of(input)) if axis not in axes)
        return tensor_type(dtype_of(input), tuple(kept))

    @property
    def shape(self) -> Shape:
        axes = self.axes.get_values()
        return tuple(n for axis, n in enumerate(extents_of(self.input)) if axis not in axes)

    def pull_back(self, cotangent: Masked, tape: Tape) -> None:
        x, axes = tape.forward(self.input, as_tensor=True), self.axes.get_values()
        spread = cotangent.map(lambda formula: formula.repeated(x.shape, axes))
        g = spread.value
        is_fixed = is_static([x.shape[axis] for axis in axes])
        if self.combiner.data == "multiply" and tape.request.order > 1 and not is_fixed:
            # The next gradient could not pass a scan of run-time length.
            def combined(terms: Formula, combiner: str) -> Formula:
                return terms.reduce(combiner, axes).repeated(x.shape, axes)

            g = g * x.product_of_others(combined(x, "multiply"), combined, tape.request.order)
        elif self.combiner.data == "multiply":
            # Each element meets the product of all others. A division would fail at a zero.
            part = x
            for done, axis in enumerate(axes):
                before = part.shifted(axis, 1, fill=1).scan("multiply", axis)
                after = part.shifted(axis, -1, fill=1).scan("multiply", axis, backwards=True)
                g = g * before * after
                if done + 1 < len(axes):
                    part = part.reduce("multiply", [axis]).repeated(x.shape, [axis])
        elif self.combiner.data != "add":  # the elements that tie for the extreme share evenly
            wins = (x == tape.forward(self.result).repeated(x.shape, axes)) | (x != x)
            share = cotangent.value.widened() / wins.astype(g.widened().dtype).reduce("add", axes)
            tape.add(self.input, spread.restrict(share.repeated(x.shape, axes).only_where(wins)))
            return
        tape.add(self.input, spread.restrict(g))


@irdl_op_definition
class ScanOp(CombiningOp):
    """The running combination along one axis, taken in order, as `np.cumsum` does."""

    name = "tenfold.scan"

    def verify_(self) -> None:
        super().verify_()
        if len(self.axes) != 1:
            raise VerifyException("a scan runs along one axis")

    def pull_back(self, cotangent: Masked, tape: Tape) -> None:
        (axis,), x = self.axes.get_values(), tape.forward(self.input, as_tensor=True)
        g, y = cotangent.filled().broadcast(x.shape).widened(), tape.forward(self.result)
        mask = cotangent.mask
        if self.combiner.data in ("add", "multiply"):
            if mask is not None and mask.is_tensor:
                mask = mask.scan("bitwise_or", axis, backwards=True)
            if self.combiner.data == "add":
                part = g.scan("add", axis, backwards=True)
            else:
                part = _times(_handed_back(g, x.widened(), axis), y.shifted(axis, 1, 1).widened())
        else:
            is_new = (x == y) | (x != x)
            kept = (~is_new).astype(g.dtype)
            part = _handed_back(g, kept, axis)
            if mask is not None and mask.is_tensor:
                mask = _handed_back(mask.astype(g.dtype), kept, axis) > 0
            mask = is_new if mask is None else is_new & mask
        tape.add(self.input, part.only_where(mask, is_strict=cotangent.is_strict))


def _handed_back(g: Formula, kept: Formula, axis: int) -> Formula:
    """The cotangents of running totals, each of which takes `kept` parts of the one before it.

    So `g[i]` gains `kept[i + 1] * g[i + 1]`, from the end back: in steps that double.
    """
    kept, distance = kept.shifted(axis, -1, fill=0), 1
    while distance < g.shape[axis]:
        g = g + _times(kept, g.shifted(axis, -distance, fill=0))
        kept, distance = _times(kept, kept.shifted(axis, -distance, fill=0)), 2 * distance
    return g


def _times(a: Formula, b: Formula) -> Formula:
    """Zero times infinity is zero here: the product of a window may overflow, and not be used."""
    product = a * b
    return ((product != product) & ((a == 0) | (b == 0))).select(0, product)
