"""Pure ops whose result does not line up with their operands element for element."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseArrayBase,
    IndexType,
    IntAttr,
    StringAttr,
    TensorType,
    UnitAttr,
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
    opt_prop_def,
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
from tenfold.dialect.layout import Index, Layout, join_indices, split_indices
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.sizes import Size, filled, is_static, marked, operands_for
from tenfold.dialect.types import (
    INDEX,
    Shape,
    dtype_of,
    element_type,
    extents_of,
    kind_of,
    shape_of,
    tensor_type,
    with_dtype,
)
from tenfold.dialect.values import BroadcastOp

if TYPE_CHECKING:
    from tenfold.dialect.formula import Formula, Masked
    from tenfold.dialect.tape import Tape

INT64 = np.dtype(np.int64)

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


@irdl_op_definition
class ReindexOp(IRDLOperation, HasFolderInterface):
    """A view of a value: `tenfold.reindex %a [d1, 2 * d0 + 1] : A -> B`.

    The result at `(d0, d1)` is the input at the listed indices. This is every slice, transpose,
    flip, diagonal and window, and it moves no data. Any number may be a run-time index, and the
    result's run-time extents follow in parentheses.
    """

    name = "tenfold.reindex"
    input = operand_def(TensorType)
    sizes = var_operand_def(IndexType)
    matrix = prop_def(DenseArrayBase.constr(i64))
    result = result_def(TensorType)
    traits = traits_def(Pure())

    @classmethod
    def of(cls, input: SSAValue, shape: Shape, rows: Sequence[Sequence[int]]) -> Self:
        """A row for each input axis: a factor for each result axis, and then a constant."""
        numbers = [n for row in rows for n in row]
        return cls.create(
            operands=[input, *operands_for(numbers), *operands_for(shape)],
            properties={"matrix": syntax.numbers(marked(numbers))},
            result_types=[tensor_type(dtype_of(input.type), shape)],
        )

    @property
    def _sizes(self) -> tuple[Sequence[SSAValue], Sequence[SSAValue]]:
        """Those of the matrix, and those of the shape."""
        sizes, count = self.operands[1:], self.matrix.get_values().count(DYNAMIC_INDEX)
        return sizes[:count], sizes[count:]

    def _as_rows(self, numbers: Sequence[Any]) -> list[Sequence[Any]]:
        width = len(shape_of(self.result.type)) + 1
        return [numbers[start : start + width] for start in range(0, len(numbers), width)]

    @property
    def rows(self) -> list[Sequence[int]]:
        return self._as_rows(filled(self.matrix.get_values(), self._sizes[0]))

    @property
    def shape(self) -> Shape:
        return filled(shape_of(self.result.type), self._sizes[1])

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
        return [self.input] if same and list(map(list, self.rows)) == same_place(rank) else None

    @property
    def layout(self) -> Layout:
        """Of the result, as a view of an input that lies in memory in C order."""
        source, shape = Layout.dense(extents_of(self.input)), self.shape
        *strides, offset = (
            sum(row[column] * stride for row, stride in zip(self.rows, source.strides, strict=True))
            for column in range(len(shape) + 1)
        )
        return Layout(shape, tuple(strides), offset)

    def pull_back(self, cotangent: Masked, tape: Tape) -> None:
        tape.add(self.input, cotangent, through=self.layout)

    def print(self, printer: Printer) -> None:
        def print_term(term: tuple[Index, str]) -> None:
            factor, axis = term
            if factor != 1 or not axis:
                syntax.print_index(printer, factor)
                printer.print_string(" * " * bool(axis))
            printer.print_string(axis)

        def print_row(row: Sequence[Index]) -> None:
            names = [*(f"d{axis}" for axis in range(len(row) - 1)), ""]
            terms = [term for term in zip(row, names, strict=True) if term[0] != 0]
            printer.print_list(terms or [(0, "")], print_term, " + ")

        in_matrix, in_shape = self._sizes
        syntax.print_operands(printer, [self.input])
        printer.print_string(" ")
        with printer.in_square_brackets():
            rows = self._as_rows(join_indices(self.matrix.get_values(), in_matrix))
            printer.print_list(rows, print_row)
        syntax.print_sizes(printer, in_shape)
        syntax.print_types(printer, self.input.type, self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        sums = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: _parse_sum(parser)
        )
        sizes, input = syntax.parse_sizes(parser), syntax.parse_type_of(parser, name)
        shape = shape_of(syntax.parse_result_type(parser))
        if any(axis is not None and axis >= len(shape) for terms in sums for axis in terms):
            parser.raise_error(f"the result has only {len(shape)} axes")
        keys = [*range(len(shape)), None]
        numbers, operands = split_indices(terms.get(key, 0) for terms in sums for key in keys)
        return cls.create(
            operands=[input, *operands, *sizes],
            properties={"matrix": syntax.numbers(numbers)},
            result_types=[tensor_type(dtype_of(input.type), shape)],
        )


def _parse_sum(parser: Parser) -> dict[int | None, Index]:
    """`2 * d0 + d1 + 3`, as a factor for each axis, and the constant under None."""
    terms: dict[int | None, Index] = {}
    while True:
        factor: Index | None = parser.parse_optional_operand(INDEX)
        factor, axis = factor or parser.parse_optional_integer(allow_boolean=False), None
        if factor is None or parser.parse_optional_punctuation("*"):
            if not re.fullmatch(r"d\d+", name := parser.parse_identifier()):
                parser.raise_error(f"expected an axis such as d0, but got {name}")
            axis = int(name[1:])
        factor, earlier = 1 if factor is None else factor, terms.get(axis, 0)
        if isinstance(factor, int) and isinstance(earlier, int):
            factor += earlier
        elif earlier != 0:
            parser.raise_error("a run-time factor must be the only one of its axis")
        terms[axis] = factor
        if not parser.parse_optional_punctuation("+"):
            return terms


def same_place(rank: int) -> list[list[int]]:
    """The `ReindexOp` rows that move nothing."""
    return [[int(row == column) for column in range(rank + 1)] for row in range(rank)]


def stays_inside(rows: Sequence[Sequence[int]], shape: Shape, source: Shape) -> bool:
    """Whether `ReindexOp` rows map every index of `shape` to one of `source`."""
    for (*factors, constant), extent in zip(rows, source, strict=True):
        reach = [factor * (n - 1) for factor, n in zip(factors, shape, strict=True)]
        low, high = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
        if 0 not in shape and not (constant + low >= 0 and constant + high < extent):
            return False
    return True


def rows_between(whole: Layout, view: Layout) -> list[list[int]] | None:
    """The `ReindexOp` rows that give what `view` reads from a buffer in the dense layout `whole`.

    None if its indices are not linear in those of `whole`, as after a reshape that joins two axes.
    """
    if not (whole.is_static and view.is_static):
        return _whole_axes_between(whole, view)

    def index_at(position: int) -> list[int]:
        axes = zip(whole.shape, whole.strides, strict=True)
        return [position // stride % extent if extent > 1 else 0 for extent, stride in axes]

    start = index_at(view.offset)
    nexts = [index_at(view.offset + stride) for stride in view.canonical.strides]
    rows = [[*(step[axis] - first for step in nexts), first] for axis, first in enumerate(start)]
    return rows if stays_inside(rows, view.shape, whole.shape) else None


def _whole_axes_between(whole: Layout, view: Layout) -> list[list[int]] | None:
    """With run-time sizes, only a view that permutes, adds or repeats axes is recognised."""
    axes = list(zip(whole.shape, whole.canonical.strides, strict=True))
    steps = list(zip(view.shape, view.canonical.strides, strict=True))
    if view.offset != whole.offset or any(step[1] != 0 and step not in axes for step in steps):
        return None
    if any(isinstance(axis[0], Size) and axis not in steps for axis in axes):
        return None  # it may be empty
    return [[*(int(step == axis and axis[1] != 0) for step in steps), 0] for axis in axes]


@irdl_op_definition
class IotaOp(IRDLOperation):
    """Each element's index along one axis: `tenfold.iota 0 : tensor<8xi64>`, or of a vector."""

    name = "tenfold.iota"
    sizes = var_operand_def(IndexType)
    axis = prop_def(IntAttr)
    result = result_def(base(TensorType) | base(VectorType))
    traits = traits_def(Pure())

    @classmethod
    def of(cls, type: Attribute, axis: int, sizes: Sequence[SSAValue] = ()) -> Self:
        return cls.create(operands=sizes, properties={"axis": IntAttr(axis)}, result_types=[type])

    @classmethod
    def over(cls, shape: Shape, axis: int) -> Self:
        return cls.of(tensor_type(INT64, shape), axis, operands_for(shape))

    @property
    def shape(self) -> Shape:
        return filled(shape_of(self.result.type), self.operands)

    def verify_(self) -> None:
        syntax.expect_type("the result", self.result, with_dtype(self.result.type, INT64))
        if not 0 <= self.axis.data < len(self.shape):
            raise VerifyException(f"{self.result.type} has no axis {self.axis.data}")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.axis.data}")
        syntax.print_sizes(printer, self.operands)
        syntax.print_types(printer, self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        axis, sizes = parser.parse_integer(allow_boolean=False), syntax.parse_sizes(parser)
        parser.parse_punctuation(":")
        return cls.of(parser.parse_type(), axis, sizes)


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


@irdl_op_definition
class MatmulOp(IRDLOperation):
    """`...xMxK` times `...xKxN`, with equal batch axes: `tenfold.matmul %a, %b : A, B -> C`."""

    name = "tenfold.matmul"
    left = operand_def(TensorType)
    right = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    assembly_format = (
        "$left `,` $right attr-dict `:` type($left) `,` type($right) `->` type($result)"
    )

    @classmethod
    def of(cls, left: SSAValue, right: SSAValue) -> Self:
        shape = (*shape_of(left.type)[:-1], shape_of(right.type)[-1])
        type = tensor_type(dtype_of(left.type), shape)
        return cls.create(operands=[left, right], result_types=[type])

    @property
    def shape(self) -> Shape:
        return (*extents_of(self.left)[:-1], extents_of(self.right)[-1])

    def verify_(self) -> None:
        left, right = shape_of(self.left.type), shape_of(self.right.type)
        verify_combiner("add", self.left.type)
        if len(left) < 2 or not right:
            raise VerifyException("the operands must have two axes at least")
        wanted = tensor_type(dtype_of(self.left.type), (*left[:-2], left[-1], right[-1]))
        syntax.expect_type("the right operand", self.right, wanted)
        shape = (*left[:-1], right[-1])
        syntax.expect_type("the result", self.result, tensor_type(dtype_of(wanted), shape))

    def pull_back(self, cotangent: Masked, tape: Tape) -> None:
        g, rank = cotangent.filled().broadcast(self.shape), len(self.shape)
        left, right = (tape.forward(operand, as_tensor=True) for operand in self.operands)
        rows = columns = cotangent.mask
        if cotangent.mask is not None and cotangent.mask.is_tensor:
            rows = columns = None
            if cotangent.is_strict:  # a left row or a right column counts if any product does
                rows, columns = (
                    cotangent.mask.reduce("bitwise_or", [axis]).repeated(operand.shape, [axis])
                    for operand, axis in ((left, rank - 1), (right, rank - 2))
                )
                left, right = rows.select(left, 0), columns.select(right, 0)
        if tape.wants(self.left):
            _add_product(tape, self.left, g.transposed(), right.transposed(), rows)
        if tape.wants(self.right):
            _add_product(tape, self.right, left, g, columns)


def _add_product(
    tape: Tape, operand: SSAValue, first: Formula, second: Formula, mask: Formula | None
) -> None:
    """Add `first.T @ second`. Where a batch repeats one matrix, that is one deep product."""
    view, rank = operand.owner, len(first.shape)
    is_strict = mask is not None and mask.is_tensor
    if (
        isinstance(view, BroadcastOp | ReindexOp)
        and math.prod(first.shape[:-2]) not in (0, 1)
        and all(stride == 0 for stride in view.layout.canonical.strides[:-2])
    ):
        product = first.stacked().transposed() @ second.stacked()
        if mask is not None and is_strict:
            mask = mask.reduce("bitwise_or", range(rank - 2))
        through = view.layout.keeping([rank - 2, rank - 1])
        tape.add(view.input, product.only_where(mask, is_strict=is_strict), through=through)
    else:
        tape.add(operand, (first.transposed() @ second).only_where(mask, is_strict=is_strict))
