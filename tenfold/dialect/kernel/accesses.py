"""How scalar code reaches memory: `tenfold.load %x[8 * %i + %j + 1]`.

An address counts elements from the start of the buffer, so it expresses any strides, view or
broadcast. An index that comes from data goes through `tenfold.clamp`, which keeps it inside.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import DenseArrayBase, IndexType, MemRefType, StringAttr, VectorType, i64
from xdsl.ir import BlockArgument, SSAValue
from xdsl.irdl import (
    IRDLOperation,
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
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.kernel.kernels import KernelOp, kernels_around
from tenfold.dialect.layout import Index, Layout, join_indices, split_indices
from tenfold.dialect.sizes import Dim, Size, constant_part, parse_sum, print_sum
from tenfold.dialect.tensor.reductions import verify_combiner
from tenfold.dialect.tensor.references import verify_inside, verify_writable
from tenfold.dialect.types import INDEX, INT64, element_of, with_dtype


@dataclass(frozen=True)
class Address:
    """A linear address, `constant + sum(stride * index)`. An index need not be an axis."""

    terms: tuple[tuple[Index, SSAValue], ...] = ()
    constant: int = 0

    @staticmethod
    def along(index: SSAValue) -> Address:
        return Address(((1, index),))

    @staticmethod
    def sum(parts: Iterable[tuple[Dim, Address]], constant: int = 0) -> Address:
        """`constant + sum(factor * address)`, of addresses whose strides are numbers or sizes."""
        strides: dict[SSAValue, Any] = {}
        for factor, part in parts:
            constant += factor * part.constant  # type: ignore[assignment]
            for stride, index in part.terms:
                strides[index] = strides.get(index, 0) + factor * stride  # type: ignore[operator]
        return Address(tuple((s, index) for index, s in strides.items() if s != 0), constant)

    def with_size_ops(self, index_for: Callable[[Any], Any]) -> Address:
        """The address with an index for each `Size`. Those a fixed distance apart share one."""
        terms = [(index_for(stride), index) for stride, index in self.terms]
        fixed = constant_part(self.constant)
        if isinstance(self.constant, Size):
            terms.append((1, index_for(self.constant - fixed)))
        return Address(tuple(terms), fixed)

    def stride_of(self, index: SSAValue) -> int:
        return sum(s for s, used in self.terms if used is index and isinstance(s, int))

    @property
    def layout(self) -> Layout | None:
        """The elements that the address reaches, an axis for each term; None if not static."""
        pairs = [(extent_of(index), stride) for stride, index in self.terms]
        known = [(n, s) for n, s in pairs if isinstance(n, int) and isinstance(s, int)]
        if len(known) != len(pairs):
            return None
        return Layout(tuple(n for n, _ in known), tuple(s for _, s in known), self.constant)

    def print(self, printer: Printer) -> None:
        with printer.in_square_brackets():
            print_sum(printer, [*self.terms, (self.constant,)] if self.constant else self.terms)

    @staticmethod
    def parse(parser: Parser) -> Address:
        terms: list[tuple[Index, SSAValue]] = []
        constant, position = 0, parser.pos
        with parser.in_square_brackets():
            for *stride, last in parse_sum(parser, lambda: syntax.parse_index(parser)):
                if isinstance(last, int) and not stride:
                    constant += last
                elif isinstance(last, int) or len(stride) > 1:
                    parser.raise_error("expected terms such as `8 * %i`, `%j` and `1`", position)
                else:
                    terms.append((stride[0] if stride else 1, last))
        return Address(tuple(terms), constant)


@irdl_op_definition
class ClampOp(IRDLOperation):
    """An i64 as an index below an extent.

        %k = tenfold.clamp %a below 100 : i64

    One that is negative or too large gives the last index. A vector stays a vector of i64.
    """

    name = "tenfold.clamp"
    input = operand_def()
    dynamic_extent = var_operand_def(IndexType)
    static_extent = prop_def(DenseArrayBase.constr(i64))
    result = result_def()
    traits = traits_def(Pure())

    @classmethod
    def of(cls, input: SSAValue, extent: Index) -> Self:
        type = input.type if isinstance(input.type, VectorType) else INDEX
        clamp = cls.create(operands=[input], result_types=[type])
        clamp.extent = extent
        return clamp

    @property
    def extent(self) -> Index:
        return join_indices(self.static_extent.get_values(), self.operands[1:])[0]

    @extent.setter
    def extent(self, extent: Index) -> None:
        numbers, operands = split_indices([extent])
        self.operands = [self.operands[0], *operands]
        self.properties["static_extent"] = syntax.numbers(numbers)

    def verify_(self) -> None:
        if len(self.static_extent) != 1:
            raise VerifyException("expected one extent")
        syntax.expect_type("the input", self.input, with_dtype(self.input.type, INT64))
        is_vector = isinstance(self.input.type, VectorType)
        syntax.expect_type("the result", self.result, self.input.type if is_vector else INDEX)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, [self.input])
        printer.print_string(" below ")
        syntax.print_index(printer, self.extent)
        syntax.print_types(printer, self.input.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        parser.parse_keyword("below")
        extent = syntax.parse_index(parser)
        return cls.of(syntax.parse_type_of(parser, name), extent)


def extent_of(index: SSAValue) -> Index | None:
    """How many values an axis or a clamped index can take; None for any other value."""
    if isinstance(index.owner, ClampOp):
        return index.owner.extent
    if isinstance(index, BlockArgument) and isinstance(kernel := index.block.parent_op(), KernelOp):
        return kernel.extents[index.index]
    return None


class AddressedOp(IRDLOperation):
    """The base of the ops whose last operands are an address: indices, then run-time strides."""

    coefficients = prop_def(DenseArrayBase.constr(i64))
    """The constant of the address, and then a stride for each index."""

    FIXED_OPERANDS: ClassVar[int] = 0

    @property
    def address(self) -> Address:
        constant, *numbers = self.coefficients.get_values()
        operands = self.operands[self.FIXED_OPERANDS :]
        strides = join_indices(numbers, operands[len(numbers) :])
        return Address(tuple(zip(strides, operands, strict=False)), constant)

    @address.setter
    def address(self, address: Address) -> None:
        numbers, strides = split_indices(stride for stride, _ in address.terms)
        indices = [index for _, index in address.terms]
        self.operands = [*self.operands[: self.FIXED_OPERANDS], *indices, *strides]
        self.properties["coefficients"] = syntax.numbers([address.constant, *numbers])

    def verify_(self) -> None:
        if not self.coefficients or len(self.address.terms) != len(self.coefficients) - 1:
            raise VerifyException("the address needs a constant, and an index for each stride")

    def verify_access(self, buffer: SSAValue, element: SSAValue) -> None:
        AddressedOp.verify_(self)
        syntax.expect_type("the element", element, element_of(buffer.type))
        runs = all(0 not in kernel.extents for kernel in kernels_around(self))
        if runs and (layout := self.address.layout) is not None:
            verify_inside(buffer, layout.span)


@irdl_op_definition
class PositionOp(AddressedOp):
    """The value of an address itself, as an i64.

    %p = tenfold.position [2 * %i + 1]
    """

    name = "tenfold.position"
    terms = var_operand_def(IndexType)
    result = result_def(i64)
    traits = traits_def(Pure())

    @classmethod
    def of(cls, address: Address) -> Self:
        position = cls.create(result_types=[i64])
        position.address = address
        return position

    def verify_(self) -> None:
        super().verify_()
        if not kernels_around(self):
            raise VerifyException(f"{self.name} must be inside a tenfold.kernel")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.address.print(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.of(Address.parse(parser))


class AccessOp(AddressedOp):
    """The base of loads and stores. Outside a kernel, one reaches one element, in program order."""

    FIXED_OPERANDS: ClassVar[int] = 1

    @property
    def buffer(self) -> SSAValue:
        return self.operands[self.FIXED_OPERANDS - 1]

    @property
    def element_layout(self) -> Layout:
        """The layout of the one element that the op reaches, outside a kernel."""
        address = self.address
        steps = (Size.of(stride) * Size.of(index) for stride, index in address.terms)
        return Layout((), (), sum(steps, address.constant))

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands[: self.FIXED_OPERANDS])
        self.address.print(printer)
        syntax.print_types(printer, self.buffer.type)


@irdl_op_definition
class LoadOp(AccessOp):
    """Load the element at an address of a buffer.

    %a = tenfold.load %x[8 * %i + %j] : memref<4x8xf32>
    """

    name = "tenfold.load"
    source = operand_def(MemRefType)
    terms = var_operand_def(IndexType)
    result = result_def()
    traits = traits_def(MemoryReadEffect())

    @classmethod
    def of(cls, buffer: SSAValue, address: Address) -> Self:
        load = cls.create(operands=[buffer], result_types=[element_of(buffer.type)])
        load.address = address
        return load

    def verify_(self) -> None:
        self.verify_access(self.buffer, self.result)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, address = parser.parse_unresolved_operand(), Address.parse(parser)
        return cls.of(syntax.parse_type_of(parser, name), address)


@irdl_op_definition
class StoreOp(AccessOp):
    """Store a scalar at an address of a buffer, or combine it with the element there.

        tenfold.store add %a, %x[8 * %i + %j] : memref<4x8xf32>

    Only a scatter's update has a combiner, such as this `add`. Its kernel is sequential.
    """

    name = "tenfold.store"
    value = operand_def()
    target = operand_def(MemRefType)
    terms = var_operand_def(IndexType)
    combiner_name = opt_prop_def(StringAttr)
    traits = traits_def(MemoryWriteEffect())

    FIXED_OPERANDS: ClassVar[int] = 2

    @classmethod
    def of(
        cls, value: SSAValue, buffer: SSAValue, address: Address, combiner: str | None = None
    ) -> Self:
        store = cls.create(operands=[value, buffer])
        store.address = address
        if combiner is not None:
            store.combiner_name = StringAttr(combiner)
        return store

    @property
    def combiner(self) -> str | None:
        return None if self.combiner_name is None else self.combiner_name.data

    def verify_(self) -> None:
        self.verify_access(self.buffer, self.value)
        verify_writable(self.buffer)
        if self.combiner is not None:
            verify_combiner(self.combiner, self.value.type)
            if not (isinstance(scatter := self.parent_op(), KernelOp) and scatter.sequential):
                raise VerifyException("a store with a combiner must be in a sequential kernel")
        address = self.address
        for kernel in kernels_around(self):
            if kernel.sequential or kernel.is_ancestor(self.buffer.owner):
                continue
            shape = tuple(extent for extent in kernel.extents if isinstance(extent, int))
            if address.layout is not None and len(shape) == len(kernel.axes):
                strides = tuple(map(address.stride_of, kernel.axes))
                if Layout(shape, strides).may_repeat_elements():
                    raise VerifyException("two iterations store to the same element")

    def print(self, printer: Printer) -> None:
        printer.print_string("" if self.combiner is None else f" {self.combiner}")
        super().print(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        combiner, value = parser.parse_optional_identifier(), parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        name, address = parser.parse_unresolved_operand(), Address.parse(parser)
        buffer = syntax.parse_type_of(parser, name)
        element = parser.resolve_operand(value, element_of(buffer.type))
        return cls.of(element, buffer, address, combiner)
