"""Reads and writes of a reference at indices that are themselves tensors.

There is an index tensor for each axis of the reference, and all have one shape. An index out of
range is moved into range, so these ops are always safe; a `tenfold.check` before them raises.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from xdsl.dialects.builtin import MemRefType, StringAttr, TensorType, VectorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.tensor.reductions import verify_combiner
from tenfold.dialect.tensor.references import layout_of, verify_writable
from tenfold.dialect.types import INT64, Shape, dtype_of, extents_of, shape_of, with_dtype

if TYPE_CHECKING:
    from tenfold.dialect.expr import Formula, Masked
    from tenfold.lowering.autodiff.tape import Tape


def _verify(reference: SSAValue, indices: Sequence[SSAValue], elements: SSAValue) -> None:
    shape, source = shape_of(elements.type), shape_of(reference.type)
    syntax.expect_type("the tensor", elements, with_dtype(elements.type, dtype_of(reference.type)))
    if len(indices) != len(source):
        raise VerifyException(f"expected an index for each axis of {reference.type}")
    if 0 in source and 0 not in shape:
        raise VerifyException(f"{reference.type} has no element to index")
    for number, index in enumerate(indices):
        syntax.expect_type(f"index {number}", index, with_dtype(elements.type, INT64))


def _print_place(
    printer: Printer, reference: SSAValue, indices: Sequence[SSAValue], elements: Attribute
) -> None:
    syntax.print_operands(printer, [reference])
    with printer.in_square_brackets():
        printer.print_list(indices, printer.print_ssa_value)
    syntax.print_types(printer, reference.type, elements)


def _parse_place(parser: Parser) -> tuple[SSAValue, list[SSAValue], Attribute]:
    name = parser.parse_unresolved_operand()
    names: list[UnresolvedOperand] = parser.parse_comma_separated_list(
        parser.Delimiter.SQUARE, parser.parse_unresolved_operand
    )
    reference, elements = syntax.parse_type_of(parser, name), syntax.parse_result_type(parser)
    index_type = with_dtype(elements, INT64)
    return reference, [parser.resolve_operand(index, index_type) for index in names], elements


@irdl_op_definition
class GatherOp(IRDLOperation):
    """`%a = tenfold.gather %x[%rows, %columns] : memref<4x8xf32> -> tensor<100xf32>`

    It also loads the lanes of a vector, whose indices must already be in range.
    """

    name = "tenfold.gather"
    reference = operand_def(MemRefType)
    indices = var_operand_def(base(TensorType) | base(VectorType))
    result = result_def(base(TensorType) | base(VectorType))
    traits = traits_def(MemoryReadEffect())

    @classmethod
    def of(cls, reference: SSAValue, indices: Sequence[SSAValue]) -> Self:
        type = with_dtype(indices[0].type, dtype_of(reference.type))
        return cls.create(operands=[reference, *indices], result_types=[type])

    @property
    def shape(self) -> Shape:
        return extents_of(self.indices[0])

    def verify_(self) -> None:
        _verify(self.reference, self.indices, self.result)

    def pull_back(self, cotangent: Masked, tape: Tape) -> None:
        shadow, layout = tape.shadow(self.reference), layout_of(self.reference)
        g = replace(cotangent, value=cotangent.value.widened()).packed()
        if g.dtype == dtype_of(self.result.type) and not layout.may_repeat_elements():
            g.scatter(shadow.in_memory(layout), self.indices, "add")
        else:
            shadow.add(layout, g.read(g.scattered(layout.shape, self.indices, "add")).unpacked())

    def print(self, printer: Printer) -> None:
        _print_place(printer, self.reference, self.indices, self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        reference, indices, type = _parse_place(parser)
        return cls.create(operands=[reference, *indices], result_types=[type])


@irdl_op_definition
class ScatterOp(IRDLOperation):
    """`tenfold.scatter add %a, %x[%rows] : memref<4xf32> -> tensor<100xf32>`

    Elements go in C order. Each replaces the one in memory or, given a combiner, is combined
    with it.
    """

    name = "tenfold.scatter"
    value = operand_def(TensorType)
    reference = operand_def(MemRefType)
    indices = var_operand_def(TensorType)
    combiner = opt_prop_def(StringAttr)
    traits = traits_def(MemoryWriteEffect())

    @classmethod
    def of(
        cls, value: SSAValue, reference: SSAValue, indices: Sequence[SSAValue], combiner: str | None
    ) -> Self:
        properties = {} if combiner is None else {"combiner": StringAttr(combiner)}
        return cls.create(operands=[value, reference, *indices], properties=properties)

    def verify_(self) -> None:
        _verify(self.reference, self.indices, self.value)
        verify_writable(self.reference)
        if self.combiner is not None:
            verify_combiner(self.combiner.data, self.value.type)

    def pull_back_effect(self, tape: Tape) -> None:
        layout, at = layout_of(self.reference), self.indices
        memory, x = tape.shadow(self.reference).in_memory(layout), tape.forward(self.value)
        cotangent = tape.gather(memory, at).unpacked()
        g, combiner = cotangent.value, None if self.combiner is None else self.combiner.data

        def at_own_target(terms: Formula, combiner: str | None) -> Formula:
            return tape.gather(terms.scattered(layout.shape, at, combiner), at)

        if combiner == "add":
            tape.add(self.value, cotangent)
            return
        if combiner is None:  # of the elements that go to one place, only the last stays
            order = tape.positions(g.shape)
            tape.add(self.value, cotangent.only_where(order == at_own_target(order, None)))
            g.like(-0.0).scatter(memory, at)  # which is `UNREACHED`
            return
        old, x = tape.gather(self.reference, at, before=self), x.broadcast(g.shape)
        if combiner == "multiply":
            product = at_own_target(x, "multiply")
            rest = x.product_of_others(product, at_own_target, tape.request.order)
            tape.add(self.value, cotangent.restrict(g * old * rest))
            cotangent.restrict(g * product).packed().scatter(memory, at)
            return
        new = tape.gather(self.reference, at, before=self.next_op)
        wins, stays = ((value == new) | (value != value) for value in (x, old))
        wide = g.widened()
        share = wide / (at_own_target(wins.astype(wide.dtype), "add") + stays.astype(wide.dtype))
        tape.add(self.value, cotangent.restrict(share).only_where(wins))
        cotangent.restrict(share.astype(g.dtype)).only_where(stays).packed().scatter(memory, at)

    def print(self, printer: Printer) -> None:
        printer.print_string("" if self.combiner is None else f" {self.combiner.data}")
        syntax.print_operands(printer, [self.value])
        printer.print_string(",")
        _print_place(printer, self.reference, self.indices, self.value.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        combiner, value = parser.parse_optional_identifier(), parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        reference, indices, type = _parse_place(parser)
        return cls.of(parser.resolve_operand(value, type), reference, indices, combiner)
