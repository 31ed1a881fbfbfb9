"""Ops on references: memory that the program reads and writes in order.

A reference is a memref. It is an argument, an allocation or constant data, each of which owns
a buffer, or a view into one of those buffers.
"""

import builtins
from collections.abc import Sequence
from typing import Self

import numpy as np
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    BytesAttr,
    IndexType,
    MemRefType,
    NoneAttr,
    StringAttr,
)
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    EffectInstance,
    MemoryEffect,
    MemoryEffectKind,
    MemoryReadEffect,
    MemoryWriteEffect,
    Pure,
)
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.layout import Layout, buffer_type, join_indices
from tenfold.dialect.sizes import operands_for
from tenfold.dialect.types import BOOL, Shape, dtype_of, tensor_type
from tenfold.runtime.program import MAX_DETAILS


def root_of(reference: SSAValue) -> SSAValue:
    """The argument, allocation or data whose buffer a reference points into."""
    while isinstance(reference.owner, ViewOp):
        reference = reference.owner.source
    return reference


def layout_of(reference: SSAValue) -> Layout:
    op = reference.owner
    sizes = op.operands[isinstance(op, ViewOp) :] if isinstance(op, ViewOp | AllocOp) else ()
    return Layout.of(syntax.memref_of(reference), sizes)


def is_buffer(reference: SSAValue) -> bool:
    """Whether the reference is flat memory whose size is only known at run time."""
    type = syntax.memref_of(reference)
    return type.get_shape() == (DYNAMIC_INDEX,) and isinstance(type.layout, NoneAttr)


def verify_inside(reference: SSAValue, span: range) -> None:
    """Check that `span` lies in the buffer behind `reference`, where its size is known."""
    root = root_of(reference)
    if span and not is_buffer(root):
        size = layout_of(root).span.stop
        if span.start < 0 or span.stop > size:
            raise VerifyException(
                f"elements {span.start} to {span.stop - 1} are outside a buffer of {size}"
            )


def verify_writable(reference: SSAValue) -> None:
    if isinstance(root_of(reference).owner, DataOp):
        raise VerifyException("tenfold.data cannot be written")


class _AllocatesResult(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.ALLOC, op.results[0])}


@irdl_op_definition
class AllocOp(IRDLOperation):
    """Allocate uninitialised memory: dense, or flat if its size is only known at run time.

    %t = tenfold.alloc : memref<4x8xf32>
    %u = tenfold.alloc(%n) : memref<?xf32>
    """

    name = "tenfold.alloc"
    sizes = var_operand_def(IndexType)
    result = result_def(MemRefType)
    traits = traits_def(_AllocatesResult())
    assembly_format = "(`(` $sizes^ `)`)? attr-dict `:` type($result)"

    @classmethod
    def of(cls, dtype: np.dtype, layout: Layout) -> Self:
        """An allocation for a layout. With run-time sizes it is a flat buffer, and needs a view."""
        if layout.is_static:
            return cls.create(result_types=[layout.memref(dtype)])
        if layout.size == 0:
            return cls.of(dtype, Layout.dense((0,)))
        return cls.create(operands=operands_for([layout.size]), result_types=[buffer_type(dtype)])

    def verify_(self) -> None:
        dtype = dtype_of(self.result.type)
        join_indices(self.result.type.get_shape(), self.sizes)
        if self.sizes:
            syntax.expect_type("the result", self.result, buffer_type(dtype))
        elif (layout := layout_of(self.result)).span != range(layout.size):
            raise VerifyException(f"{self.result.type} is not dense")


@irdl_op_definition
class DataOp(IRDLOperation):
    """A constant array, as the hexadecimal of its little-endian bytes, so that no bit is lost.

    %d = tenfold.data "0000803f00000040" : memref<2xf32>
    """

    name = "tenfold.data"
    content = prop_def(BytesAttr)
    result = result_def(MemRefType)
    traits = traits_def(Pure())

    @classmethod
    def of(cls, flat: np.ndarray, layout: Layout) -> Self:
        properties = {"content": BytesAttr(flat.tobytes())}
        return cls.create(properties=properties, result_types=[layout.memref(flat.dtype)])

    def verify_(self) -> None:
        span = layout_of(self.result).span
        wanted = span.stop * dtype_of(self.result.type).itemsize
        if span.start < 0 or len(self.content.data) != wanted:
            raise VerifyException(
                f"{self.result.type} takes {wanted} bytes, but got {len(self.content.data)}"
            )

    def print(self, printer: Printer) -> None:
        printer.print_string(f' "{self.content.data.hex()}"')
        syntax.print_types(printer, self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        position = parser.pos
        try:
            content = BytesAttr(bytes.fromhex(parser.parse_str_literal()))
        except ValueError:
            parser.raise_error("expected two hexadecimal digits for each byte", position)
        parser.parse_punctuation(":")
        return cls.create(properties={"content": content}, result_types=[parser.parse_type()])


@irdl_op_definition
class ViewOp(IRDLOperation, HasFolderInterface):
    """A view: the same buffer under the layout of the result type. It moves no data.

        %v = tenfold.view %x : memref<8xf32> -> memref<4xf32, strided<[2], offset: 1>>

    Offsets and strides count from the start of the buffer, not from the source's first element,
    so views never compose. A view of type `memref<?xT>` is the whole buffer. Any other `?` is
    filled by an operand, as in `tenfold.view %x (%n, %at)`, and nothing checks those.
    """

    name = "tenfold.view"
    source = operand_def(MemRefType)
    sizes = var_operand_def(IndexType)
    result = result_def(MemRefType)
    traits = traits_def(Pure())
    assembly_format = (
        "$source (` ` `(` $sizes^ `)`)? attr-dict `:` type($source) `->` type($result)"
    )

    @classmethod
    def of(cls, source: SSAValue, layout: Layout) -> Self:
        type = layout.memref(dtype_of(source.type))
        return cls.create(operands=[source, *operands_for(layout.numbers)], result_types=[type])

    @classmethod
    def of_buffer(cls, source: SSAValue) -> Self:
        return cls.create(operands=[source], result_types=[buffer_type(dtype_of(source.type))])

    def verify_(self) -> None:
        source, result = dtype_of(self.source.type), dtype_of(self.result.type)
        if source != result:
            raise VerifyException(f"a view of {source} cannot hold {result}")
        if is_buffer(self.result):
            if self.sizes:
                raise VerifyException(f"{self.result.type} is a whole buffer, and takes no size")
        elif (layout := layout_of(self.result)).is_static:
            verify_inside(self.source, layout.span)

    def fold(self) -> Sequence[SSAValue] | None:
        root = root_of(self.source)
        return [root] if root.type == self.result.type else None


@irdl_op_definition
class ReadOp(IRDLOperation):
    """The values that a reference holds now, as a tensor. Later writes do not change them.

    %a = tenfold.read %x : memref<4x8xf32>
    """

    name = "tenfold.read"
    reference = operand_def(syntax.MEMREF_T)
    result = result_def(syntax.TENSOR_LIKE_T)
    traits = traits_def(MemoryReadEffect())
    assembly_format = "$reference attr-dict `:` type($reference)"

    @classmethod
    def of(cls, reference: SSAValue) -> Self:
        type = tensor_type(dtype_of(reference.type), syntax.memref_of(reference).get_shape())
        return cls.create(operands=[reference], result_types=[type])

    @property
    def shape(self) -> Shape:
        return layout_of(self.reference).shape

    def verify_(self) -> None:
        layout_of(self.reference)  # which raises for a `?` that nothing fills


@irdl_op_definition
class WriteOp(IRDLOperation):
    """Store a tensor through a reference of the same shape and dtype.

    tenfold.write %a, %x : memref<4x8xf32>
    """

    name = "tenfold.write"
    value = operand_def(syntax.TENSOR_LIKE_T)
    reference = operand_def(syntax.MEMREF_T)
    traits = traits_def(MemoryWriteEffect())
    assembly_format = "$value `,` $reference attr-dict `:` type($reference)"

    @classmethod
    def of(cls, value: SSAValue, reference: SSAValue) -> Self:
        return cls.create(operands=[value, reference])

    def verify_(self) -> None:
        layout = layout_of(self.reference)
        wanted = tensor_type(dtype_of(self.reference.type), layout.shape)
        syntax.expect_type("the value", self.value, wanted)
        verify_writable(self.reference)
        if layout.may_repeat_elements():
            raise VerifyException(f"{self.reference.type} would write an element twice")


@irdl_op_definition
class CheckOp(IRDLOperation):
    """Raise a built-in Python error unless every element of the condition is true.

        tenfold.check %ok else IndexError "index {} is out of bounds" %i : tensor<8xi1>

    Earlier writes to arguments stay, and later ones do not happen. Each `{}` in the message is
    filled from one of the i64 values after it, at an element that failed.
    """

    name = "tenfold.check"
    condition = operand_def(syntax.T)
    details = var_operand_def(syntax.INT64_LIKE_T)
    error = prop_def(StringAttr)
    message = prop_def(StringAttr)
    traits = traits_def(MemoryWriteEffect())
    custom_directives = (syntax.Bare,)
    assembly_format = (
        "$condition `else` custom<Bare>($error) $message $details attr-dict `:` type($condition)"
    )

    @classmethod
    def of(
        cls, condition: SSAValue, error: str, message: str, details: Sequence[SSAValue] = ()
    ) -> Self:
        properties = {"error": StringAttr(error), "message": StringAttr(message)}
        return cls.create(operands=[condition, *details], properties=properties)

    def verify_(self) -> None:
        if dtype_of(self.condition.type) != BOOL or isinstance(self.condition.type, MemRefType):
            raise VerifyException(f"the condition is {self.condition.type}, but must hold i1")
        if len(self.details) > MAX_DETAILS:
            raise VerifyException(f"a message takes at most {MAX_DETAILS} values")
        error = getattr(builtins, self.error.data, None)
        if not (isinstance(error, type) and issubclass(error, Exception)):
            raise VerifyException(f"{self.error.data} is not a built-in exception")
