"""The ops on whole arrays in memory: `tenfold.library` and `tenfold.nonzero`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import DenseArrayBase, IntAttr, StringAttr, i64
from xdsl.ir import BlockArgument, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, prop_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.layout import Index, Layout, join_indices, split_indices
from tenfold.dialect.sizes import Size, operands_for, static_shape
from tenfold.dialect.tensor.library_functions import pure_arguments
from tenfold.dialect.tensor.references import root_of, verify_inside, verify_writable
from tenfold.dialect.types import BOOL, INDEX, INT64, dtype_of
from tenfold.runtime.call_arguments import Arguments
from tenfold.runtime.library_calls import CATCHING
from tenfold.runtime.program import HostCall, Operand

_NO_AXIS = -1


@dataclass(frozen=True)
class Array:
    """An operand of a host call: `%buffer[offset][extents][strides]`, counted in elements."""

    buffer: SSAValue
    offset: Index
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    is_complex: bool = False
    """If so, the layout is that of the real parts, and each imaginary part comes next."""
    partial_axis: int | None = None
    """Along this axis a result may be shorter than the array, and then fills its start."""

    @staticmethod
    def of(
        reference: SSAValue,
        layout: Layout,
        is_complex: bool = False,
        partial_axis: int | None = None,
    ) -> Array:
        """The operand for a view. Its run-time sizes are inserted when the call is."""
        *rest, offset = join_indices(static_shape(layout.numbers), operands_for(layout.numbers))
        shape, strides = tuple(rest[: len(layout.shape)]), tuple(rest[len(layout.shape) :])
        return Array(root_of(reference), offset, shape, strides, is_complex, partial_axis)

    @property
    def layout(self) -> Layout:
        return Layout.from_numbers([Size.of(n) for n in (*self.shape, *self.strides, self.offset)])

    @property
    def parts(self) -> Layout:
        """The layout with a last axis for the one or two reals in each element."""
        real = self.layout
        return Layout((*real.shape, 1 + self.is_complex), (*real.strides, 1), real.offset)

    @property
    def dtype(self) -> np.dtype:
        part = dtype_of(self.buffer.type)
        return np.dtype(f"c{2 * part.itemsize}") if self.is_complex else part

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.offset, *self.shape, *self.strides)

    def verify(self) -> None:
        syntax.memref_of(self.buffer)
        if self.is_complex and dtype_of(self.buffer.type) not in (np.float32, np.float64):
            raise VerifyException("the parts of a complex array are f32 or f64")
        if self.partial_axis is not None and not 0 <= self.partial_axis < len(self.shape):
            raise VerifyException(f"the array has no axis {self.partial_axis}")
        if any(isinstance(extent, int) and extent < 0 for extent in self.shape):
            raise VerifyException("an extent cannot be negative")
        if all(isinstance(index, int) for index in self.indices):
            verify_inside(self.buffer, self.parts.span)

    def print(self, printer: Printer) -> None:
        printer.print_ssa_value(self.buffer)
        for indices in ([self.offset], self.shape, self.strides):
            with printer.in_square_brackets():
                printer.print_list(indices, lambda index: syntax.print_index(printer, index))
        printer.print_string(" complex" * self.is_complex)
        if self.partial_axis is not None:
            printer.print_string(f" partial {self.partial_axis}")
        syntax.print_types(printer, self.buffer.type)

    @staticmethod
    def parse(parser: Parser) -> Array:
        name = parser.parse_unresolved_operand()
        offsets, shape, strides = (
            parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: syntax.parse_index(parser)
            )
            for _ in range(3)
        )
        if len(offsets) != 1 or len(shape) != len(strides):
            parser.raise_error("expected one offset, and a stride for each extent")
        is_complex, axis = parser.parse_optional_keyword("complex") is not None, None
        if parser.parse_optional_keyword("partial"):
            axis = parser.parse_integer(allow_boolean=False, allow_negative=False)
            if axis >= len(shape):
                parser.raise_error(f"the array has no axis {axis}")
        buffer = syntax.parse_type_of(parser, name)
        return Array(buffer, offsets[0], tuple(shape), tuple(strides), is_complex, axis)


class ArrayCallOp(IRDLOperation):
    """The base of the ops between kernels, on arrays that it reads and arrays that it writes."""

    buffers_and_indices = var_operand_def()
    input_count = prop_def(IntAttr)
    forms = prop_def(DenseArrayBase.constr(i64))
    """For each array: its rank, whether it is complex, and its partial axis."""
    static_indices = prop_def(DenseArrayBase.constr(i64))
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    IS_DENSE: ClassVar[bool] = False
    """Whether the op demands its strides, which are then built into the code."""

    @property
    def scalars(self) -> Sequence[SSAValue]:
        """The last operands, which belong to no array."""
        return ()

    @property
    def _sizes(self) -> Sequence[SSAValue]:
        return self.operands[len(self.forms) // 3 : len(self.operands) - len(self.scalars)]

    @property
    def arrays(self) -> list[Array]:
        """The ins, and then the outs."""
        kinds = self.forms.get_values()
        count = len(kinds) // 3
        indices = join_indices(self.static_indices.get_values(), self._sizes)
        arrays = []
        for number, buffer in enumerate(self.operands[:count]):
            rank, is_complex, axis = kinds[3 * number : 3 * number + 3]
            (offset, *rest), indices = indices[: 1 + 2 * rank], indices[1 + 2 * rank :]
            layout = offset, tuple(rest[:rank]), tuple(rest[rank:])
            arrays.append(
                Array(buffer, *layout, bool(is_complex), None if axis == _NO_AXIS else axis)
            )
        return arrays

    @arrays.setter
    def arrays(self, arrays: Sequence[Array]) -> None:
        numbers, indices = split_indices(index for array in arrays for index in array.indices)
        self.operands = [*(array.buffer for array in arrays), *indices, *self.scalars]
        kinds: list[int] = []
        for array in arrays:
            axis = _NO_AXIS if array.partial_axis is None else array.partial_axis
            kinds += [len(array.shape), int(array.is_complex), axis]
        self.properties["forms"] = syntax.numbers(kinds)
        self.properties["static_indices"] = syntax.numbers(numbers)

    @property
    def ins(self) -> list[Array]:
        return self.arrays[: self.input_count.data]

    @property
    def outs(self) -> list[Array]:
        return self.arrays[self.input_count.data :]

    @property
    def written(self) -> Sequence[SSAValue]:
        return self.operands[self.input_count.data : len(self.forms) // 3]

    def _host_call(self, callee: str, arguments: object = "", **rest: Any) -> HostCall:
        """The record from which the runtime makes this call."""
        operands = tuple(Operand(a.dtype, len(a.shape), a.partial_axis) for a in self.arrays)
        count = self.input_count.data
        return HostCall(callee, str(arguments), operands[:count], operands[count:], **rest)

    @classmethod
    def _create(cls, ins: Sequence[Array], outs: Sequence[Array], **parts: Any) -> Self:
        op = cls.create(**parts)
        op.properties["input_count"] = IntAttr(len(ins))
        op.arrays = [*ins, *outs]
        return op

    def lift_numbers(self, value_for: Callable[[int, str], SSAValue]) -> None:
        """Replace each number in the layouts with an operand. `value_for` also gets a name."""

        def lifted(name: str, *indices: Index) -> tuple[Index, ...]:
            return tuple(value_for(n, name) if isinstance(n, int) else n for n in indices)

        self.arrays = [
            replace(
                array,
                offset=lifted("offset", array.offset)[0],
                shape=lifted("n", *array.shape),
                strides=array.strides if self.IS_DENSE else lifted("stride", *array.strides),
            )
            for array in self.arrays
        ]

    def verify_arrays(self, least_outputs: int = 1) -> None:
        if (parent := self.parent_op()) is not None and parent.name == "tenfold.kernel":
            raise VerifyException(f"{self.name} cannot be inside a tenfold.kernel")
        ranks = self.forms.get_values()[::3]
        if (
            len(self.forms) % 3
            or not 0 <= self.input_count.data <= len(ranks) - least_outputs
            or len(ranks) > len(self.operands) - len(self.scalars)
            or min(ranks, default=0) < 0
            or len(self.static_indices) != sum(1 + 2 * rank for rank in ranks)
        ):
            raise VerifyException("expected at least one output, and a layout for each array")
        for index in self._sizes:
            syntax.expect_type("an offset, extent or stride", index, INDEX)
        for array in self.arrays:
            array.verify()

    def verify_outs_are_new(self) -> None:
        roots = [root_of(array.buffer) for array in self.arrays]
        for root in roots[self.input_count.data :]:
            verify_writable(root)
            if isinstance(root, BlockArgument) or roots.count(root) > 1:
                raise VerifyException("each output must be an allocation of its own")

    def print_arrays(self, printer: Printer) -> None:
        for keyword, arrays in ((" ins", self.ins), (" outs", self.outs)):
            printer.print_string(keyword)
            with printer.in_parens():
                printer.print_list(arrays, lambda array: array.print(printer))

    @staticmethod
    def parse_arrays(parser: Parser) -> tuple[list[Array], list[Array]]:
        def arrays(keyword: str) -> list[Array]:
            parser.parse_keyword(keyword)
            return parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, lambda: Array.parse(parser)
            )

        return arrays("ins"), arrays("outs")


@irdl_op_definition
class LibraryOp(ArrayCallOp):
    """Call a function on the `ins`, and store the arrays that it gives in the `outs`, in order.

        tenfold.library "numpy.sort" "in0, axis=0" at "model.py:7, in f"
            ins(%a[0][8][1] : memref<8xf32>) outs(%b[0][8][1] : memref<8xf32>)

    The outs are allocations that nothing else writes first. If any is partial, one more follows:
    an i64 that gets their length. What the function raises stops the program, as a check does.
    With "try " before the name it does not, and a first output, an i1, is true on success.
    """

    name = "tenfold.library"
    function = prop_def(StringAttr)
    argument_text = prop_def(StringAttr)
    place = prop_def(StringAttr)

    @classmethod
    def of(
        cls,
        function: str,
        arguments: Arguments | str,
        place: str,
        ins: Sequence[Array],
        outs: Sequence[Array],
    ) -> Self:
        texts = {"function": function, "argument_text": str(arguments), "place": place}
        return cls._create(ins, outs, properties={n: StringAttr(t) for n, t in texts.items()})

    @property
    def arguments(self) -> Arguments:
        return pure_arguments(self.function.data, self.argument_text.data)

    def host_call(self) -> HostCall:
        return self._host_call(self.function.data, self.arguments, location=self.place.data)

    def verify_(self) -> None:
        slots = self.arguments.slots
        self.verify_arrays()
        if any(slot.number >= self.input_count.data for slot in slots):
            raise VerifyException(f"the arguments name more than the {len(self.ins)} inputs")
        self.verify_outs_are_new()
        if any(array.partial_axis is not None for array in self.ins):
            raise VerifyException("only an output can be partial")
        if self.function.data.startswith(CATCHING):
            flag, *others = self.outs
            if flag.dtype != BOOL or flag.shape or not others:
                raise VerifyException("a call that catches errors needs a first output of one i1")
        *results, last = self.outs
        is_length = last.dtype == np.int64 and not last.shape and results
        if any(array.partial_axis is not None for array in self.outs) and not is_length:
            raise VerifyException("the length of partial outputs needs a last output of one i64")

    def print(self, printer: Printer) -> None:
        for before, text in ((" ", self.function), (" ", self.argument_text), (" at ", self.place)):
            printer.print_string(before)
            printer.print_attribute(text)
        self.print_arrays(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        function, arguments = parser.parse_str_literal(), parser.parse_str_literal()
        place = parser.parse_str_literal() if parser.parse_optional_keyword("at") else ""
        return cls.of(function, arguments, place, *cls.parse_arrays(parser))


@irdl_op_definition
class NonzeroOp(ArrayCallOp):
    """Store the indices of a mask's true elements, in order, as far as there is room for them.

        tenfold.nonzero ins(%mask[0][8][1] : memref<8xi1>) outs(%indices[0][3][1] : memref<3xi64>)

    Both arrays have one axis, with a stride of 1. The indices are an allocation that nothing else
    writes first.
    """

    name = "tenfold.nonzero"

    IS_DENSE: ClassVar[bool] = True

    @classmethod
    def of(cls, mask: Array, indices: Array) -> Self:
        return cls._create([mask], [indices])

    def verify_(self) -> None:
        self.verify_arrays()
        found = [(array.dtype, array.strides, array.partial_axis) for array in self.arrays]
        if found != [(BOOL, (1,), None), (INT64, (1,), None)] or len(self.ins) != 1:
            raise VerifyException(
                "expected a mask of i1 and indices of i64, each with a stride of 1"
            )
        self.verify_outs_are_new()

    def print(self, printer: Printer) -> None:
        self.print_arrays(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls._create(*cls.parse_arrays(parser))
