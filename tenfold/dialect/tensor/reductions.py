"""Reductions and scans: ops that combine the elements along some axes."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from xdsl.dialects.builtin import (
    DenseArrayBase,
    StringAttr,
    TensorType,
    UnitAttr,
    VectorType,
    i32,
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
from tenfold.dialect.types import (
    Shape,
    dtype_of,
    element_of,
    element_type,
    extents_of,
    shape_of,
    tensor_type,
    with_dtype,
)
from tenfold.runtime.dtypes import kind_of

# The primitives that may combine many elements, in any order.
COMBINERS = ("add", "multiply", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor")
# Not a primitive: the result that tells where the one before it, a minimum or a maximum, is found.
INDEX_OF = "index"
EXTREMES = ("minimum", "maximum")


def identity_of(combiner: str, dtype: np.dtype) -> Any:
    """What combining no elements gives."""
    if combiner in EXTREMES:
        is_float = kind_of(dtype) == "f"
        low, high = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return dtype.type(high if combiner == "minimum" else low)
    return ~dtype.type(0) if combiner == "bitwise_and" else dtype.type(combiner == "multiply")


def verify_combiner(name: str, type: Attribute) -> None:
    if name not in COMBINERS:
        raise VerifyException(f"elements combine by {', '.join(COMBINERS)}, but not by {name}")
    if kind_of(dtype_of(type)) not in PRIMITIVES[name].kinds:
        raise VerifyException(f"{name} is not defined on {dtype_of(type)}")


def verify_combiners(names: Sequence[str], types: Sequence[Attribute]) -> None:
    """Check the combiners of a reduction with several totals, of which some may be indices."""
    for before, name, type in zip(["", *names], names, types, strict=False):
        if name != INDEX_OF:
            verify_combiner(name, type)
        elif before not in EXTREMES or element_of(type) not in (i32, i64):
            raise VerifyException("an index is an i32 or an i64 after a minimum or a maximum")


class CombinerOp(IRDLOperation):
    """The base of the later stages' ops that combine their first operand, and name the combiner."""

    combiner = prop_def(StringAttr)
    custom_directives = (syntax.Bare,)

    @staticmethod
    def result_types_for(*operands: SSAValue) -> Sequence[Attribute]:
        return [element_of(operands[0].type)]

    @classmethod
    def of(cls, combiner: str, *operands: SSAValue) -> Self:
        properties, types = {"combiner": StringAttr(combiner)}, cls.result_types_for(*operands)
        return cls.create(operands=operands, properties=properties, result_types=types)

    def verify_(self) -> None:
        verify_combiner(self.combiner.data, self.operands[0].type)


class AlongAxesOp(IRDLOperation):
    """The base of reductions and scans."""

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
        cls,
        combiner: str,
        input: SSAValue,
        axes: Sequence[int],
        dtype: np.dtype | None = None,
        *,
        sequential: bool = False,
    ) -> Self:
        """`dtype` is that of the result, if it is not the input's."""
        type = cls.result_type(input.type, axes)
        op = cls.create(
            operands=[input],
            properties={"combiner": StringAttr(combiner), "axes": syntax.numbers(axes)},
            result_types=[type if dtype is None else with_dtype(type, dtype)],
        )
        if sequential:
            op.sequential = UnitAttr()
        return op

    def verify_(self) -> None:
        verify_combiner(self.combiner.data, self.input.type)
        self.verify_axes(dtype_of(self.input.type))

    def verify_axes(self, dtype: np.dtype) -> None:
        axes = list(self.axes.get_values())
        if not axes or axes != [a for a in range(len(shape_of(self.input.type))) if a in axes]:
            raise VerifyException(f"{axes} are not axes of {self.input.type} in increasing order")
        if self.sequential and (len(axes) != 1 or self.combiner.data != "multiply"):
            raise VerifyException("only a product along one axis can be sequential")
        expected = with_dtype(self.result_type(self.input.type, axes), dtype)
        syntax.expect_type("the result", self.result, expected)

    def print(self, printer: Printer) -> None:
        printer.print_string(f"{' sequential' if self.sequential else ''} {self.combiner.data}")
        syntax.print_operands(printer, self.operands)
        printer.print_string(f" {list(self.axes.get_values())}")
        index = [element_of(self.result.type)] if isinstance(self, ArgReduceOp) else []
        syntax.print_types(printer, self.input.type, *index)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sequential = parser.parse_optional_keyword("sequential") is not None
        combiner, name = parser.parse_identifier(), parser.parse_unresolved_operand()
        axes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        input = syntax.parse_type_of(parser, name)
        dtype = dtype_of(parser.parse_type()) if parser.parse_optional_punctuation("->") else None
        return cls.of(combiner, input, axes, dtype, sequential=sequential)


class ReductionOp(AlongAxesOp):
    """The base of the ops whose result drops the axes."""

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


@irdl_op_definition
class ReduceOp(ReductionOp):
    """A reduction: combine the elements along some axes, which the result drops.

        %b = tenfold.reduce add %a [1] : tensor<4x8xf32>

    A vector gives a scalar. Unless the op is `sequential`, the order is not specified. A sum is as
    accurate as a pairwise one.
    """

    name = "tenfold.reduce"


@irdl_op_definition
class ArgReduceOp(ReductionOp):
    """An arg-reduction: where along some axes the first minimum or maximum lies, or the first NaN.

        %i = tenfold.arg_reduce maximum %a [1] : tensor<4x8xf32> -> i32

    It counts in C order along those axes, in i32 or i64, and gives 0 if they are empty.
    """

    name = "tenfold.arg_reduce"

    def verify_(self) -> None:
        if self.combiner.data not in EXTREMES or not isinstance(self.input.type, TensorType):
            raise VerifyException("expected the minimum or the maximum of a tensor")
        if (dtype := dtype_of(self.result.type)) not in (np.int32, np.int64):
            raise VerifyException(f"an index is an i32 or an i64, but not {dtype}")
        self.verify_axes(dtype)


@irdl_op_definition
class ScanOp(AlongAxesOp):
    """An inclusive scan along one axis, taken in order, as `np.cumsum` does.

    %b = tenfold.scan add %a [1] : tensor<4x8xf32>
    """

    name = "tenfold.scan"

    def verify_(self) -> None:
        super().verify_()
        if len(self.axes) != 1:
            raise VerifyException("a scan runs along one axis")
