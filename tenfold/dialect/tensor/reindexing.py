"""Ops that work on indices: a view of a tensor, and each element's own index."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseArrayBase,
    IndexType,
    IntAttr,
    TensorType,
    VectorType,
    i64,
)
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    base,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.layout import Index, Layout, join_indices, mixed_sizes, split_indices
from tenfold.dialect.sizes import (
    Dim,
    Size,
    is_static,
    operands_for,
    parse_sum,
    print_sum,
    static_shape,
)
from tenfold.dialect.types import (
    INDEX,
    INT64,
    Shape,
    dtype_of,
    extents_of,
    shape_of,
    tensor_type,
    with_dtype,
)


@irdl_op_definition
class ReindexOp(IRDLOperation, HasFolderInterface):
    """A view of a value through an affine index map. It moves no data.

        %b = tenfold.reindex %a [d1, 2 * d0 + 1] : tensor<3x8xf32> -> tensor<4x3xf32>

    The result at `(d0, d1)` is the input at the listed indices. This is every slice, transpose,
    flip, diagonal and window. Any number may be a run-time index, and the result's run-time extents
    follow in parentheses.
    """

    name = "tenfold.reindex"
    input = operand_def(TensorType)
    sizes = var_operand_def(IndexType)
    matrix = prop_def(DenseArrayBase.constr(i64))
    result = result_def(TensorType)
    traits = traits_def(Pure())

    @classmethod
    def of(cls, input: SSAValue, shape: Shape, rows: Sequence[Sequence[Dim]]) -> Self:
        """A row for each input axis: a factor for each result axis, and then a constant."""
        numbers = [n for row in rows for n in row]
        return cls.create(
            operands=[input, *operands_for(numbers), *operands_for(shape)],
            properties={"matrix": syntax.numbers(static_shape(numbers))},
            result_types=[tensor_type(dtype_of(input.type), shape)],
        )

    @property
    def _sizes(self) -> tuple[Sequence[SSAValue], Sequence[SSAValue]]:
        """The size operands of the matrix, and those of the shape."""
        sizes, count = self.operands[1:], self.matrix.get_values().count(DYNAMIC_INDEX)
        return sizes[:count], sizes[count:]

    def _as_rows(self, numbers: Sequence[Any]) -> list[Sequence[Any]]:
        width = len(shape_of(self.result.type)) + 1
        return [numbers[start : start + width] for start in range(0, len(numbers), width)]

    @property
    def rows(self) -> list[Sequence[int]]:
        return self._as_rows(mixed_sizes(self.matrix.get_values(), self._sizes[0]))

    @property
    def shape(self) -> Shape:
        return mixed_sizes(shape_of(self.result.type), self._sizes[1])

    def verify_(self) -> None:
        source, shape = extents_of(self.input), self.shape
        syntax.expect_type("the result", self.result, tensor_type(dtype_of(self.input.type), shape))
        if len(self.matrix) != len(source) * (len(shape) + 1):
            raise VerifyException(f"expected an index for each axis of {self.input.type}")
        is_known = is_static(source) and len(self.operands) == 1
        if is_known and not stays_inside(self.rows, shape, source):
            raise VerifyException(f"the indices reach outside {self.input.type}")

    def fold(self) -> Sequence[SSAValue] | None:
        rank = len(shape_of(self.result.type))
        same = extents_of(self.input) == self.shape
        return [self.input] if same and list(map(list, self.rows)) == identity_rows(rank) else None

    @property
    def layout(self) -> Layout:
        """The result's layout, as a view of an input that lies in memory in C order."""
        source, shape = Layout.dense(extents_of(self.input)), self.shape
        *strides, offset = (
            sum(row[column] * stride for row, stride in zip(self.rows, source.strides, strict=True))
            for column in range(len(shape) + 1)
        )
        return Layout(shape, tuple(strides), offset)

    def print(self, printer: Printer) -> None:
        def print_row(row: Sequence[Index]) -> None:
            terms = [*((factor, f"d{axis}") for axis, factor in enumerate(row[:-1])), row[-1:]]
            print_sum(printer, [term for term in terms if term[0] != 0])

        in_matrix, in_shape = self._sizes
        syntax.print_operands(printer, [self.input])
        with printer.delimited(" [", "]"):
            rows = self._as_rows(join_indices(self.matrix.get_values(), in_matrix))
            printer.print_list(rows, print_row)
        if in_shape:
            with printer.delimited(" (", ")"):
                printer.print_list(in_shape, printer.print_ssa_value)
        syntax.print_types(printer, self.input.type, self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        square, parens = parser.Delimiter.SQUARE, parser.Delimiter.PAREN
        sums = parser.parse_comma_separated_list(square, lambda: _parse_row(parser))
        sizes = parser.parse_optional_comma_separated_list(
            parens, lambda: parser.parse_operand(INDEX)
        )
        input = syntax.parse_type_of(parser, name)
        parser.parse_punctuation("->")
        shape = shape_of(parser.parse_type())
        if any(axis is not None and axis >= len(shape) for terms in sums for axis in terms):
            parser.raise_error(f"the result has only {len(shape)} axes")
        keys = [*range(len(shape)), None]
        numbers, operands = split_indices(terms.get(key, 0) for terms in sums for key in keys)
        return cls.create(
            operands=[input, *operands, *(sizes or ())],
            properties={"matrix": syntax.numbers(numbers)},
            result_types=[tensor_type(dtype_of(input.type), shape)],
        )


def _parse_row(parser: Parser) -> dict[int | None, Index]:
    """`2 * d0 + d1 + 3`, as a factor for each axis, and the constant under None."""
    row: dict[int | None, Index] = {}
    position, word = parser.pos, parser.parse_optional_identifier
    for term in parse_sum(parser, lambda: word() or syntax.parse_index(parser)):
        axis = int(str(term.pop())[1:]) if re.fullmatch(r"d\d+", str(term[-1])) else None
        factor, earlier = term[0] if term else 1, row.get(axis, 0)
        if isinstance(factor, str) or len(term) > 1:
            parser.raise_error("expected terms such as `2 * d0`, `d1` and `3`", position)
        if isinstance(factor, int) and isinstance(earlier, int):
            factor += earlier
        elif earlier != 0:
            parser.raise_error("a run-time factor must be the only one of its axis", position)
        row[axis] = factor
    return row


def identity_rows(rank: int) -> list[list[Dim]]:
    """The `ReindexOp` rows that move nothing."""
    return [[int(row == column) for column in range(rank + 1)] for row in range(rank)]


def stays_inside(rows: Sequence[Sequence[Dim]], shape: Shape, source: Shape) -> bool:
    """Whether `ReindexOp` rows map every index of `shape` to one of `source`."""
    for (*factors, constant), extent in zip(rows, source, strict=True):
        span = Layout(shape, tuple(factors), constant).span
        if span and not (span.start >= 0 and span.stop <= extent):
            return False
    return True


def rows_between(whole: Layout, view: Layout) -> list[list[Dim]] | None:
    """The `ReindexOp` rows that give what `view` reads from a buffer in the dense layout `whole`.

    None if its indices are not linear in those of `whole`, as after a reshape that joins two axes.
    """
    if not (whole.is_static and view.is_static):
        return _whole_axes_between(whole, view)

    def index_at(position: Dim) -> list[Dim]:
        axes = zip(whole.shape, whole.strides, strict=True)
        return [position // stride % extent if extent > 1 else 0 for extent, stride in axes]

    start = index_at(view.offset)
    nexts = [index_at(view.offset + stride) for stride in view.canonical.strides]
    rows = [[*(step[axis] - first for step in nexts), first] for axis, first in enumerate(start)]
    return rows if stays_inside(rows, view.shape, whole.shape) else None


def _whole_axes_between(whole: Layout, view: Layout) -> list[list[Dim]] | None:
    """The rows with run-time sizes, where a view may only permute, add or repeat axes."""
    axes = list(zip(whole.shape, whole.canonical.strides, strict=True))
    steps = list(zip(view.shape, view.canonical.strides, strict=True))
    if view.offset != whole.offset or any(step[1] != 0 and step not in axes for step in steps):
        return None
    if any(isinstance(axis[0], Size) and axis not in steps for axis in axes):
        return None  # it may be empty
    return [[*(int(step == axis and axis[1] != 0) for step in steps), 0] for axis in axes]


@irdl_op_definition
class IotaOp(IRDLOperation):
    """Each element's index along one axis, as a tensor or a vector.

    %i = tenfold.iota 1 : tensor<4x8xi64>
    """

    name = "tenfold.iota"
    sizes = var_operand_def(IndexType)
    axis = prop_def(IntAttr)
    result = result_def(base(TensorType) | base(VectorType))
    traits = traits_def(Pure())
    custom_directives = (syntax.Bare,)
    assembly_format = "custom<Bare>($axis) (` ` `(` $sizes^ `)`)? attr-dict `:` type($result)"

    @classmethod
    def of(cls, type: Attribute, axis: int, sizes: Sequence[SSAValue] = ()) -> Self:
        return cls.create(operands=sizes, properties={"axis": IntAttr(axis)}, result_types=[type])

    @classmethod
    def over(cls, shape: Shape, axis: int) -> Self:
        return cls.of(tensor_type(INT64, shape), axis, operands_for(shape))

    @property
    def shape(self) -> Shape:
        return mixed_sizes(shape_of(self.result.type), self.operands)

    def verify_(self) -> None:
        syntax.expect_type("the result", self.result, with_dtype(self.result.type, INT64))
        if not 0 <= self.axis.data < len(self.shape):
            raise VerifyException(f"{self.result.type} has no axis {self.axis.data}")
