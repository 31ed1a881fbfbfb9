"""Reads a wrapper: what it passes to its body, and what it makes of the body's buffers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr, MemRefType, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import BlockArgument, OpResult, SSAValue

from tenfold.dialect.program import entry_of, functions_of, overlaps_of
from tenfold.dialect.references import DataOp, layout_of, root_of
from tenfold.dialect.types import attribute_number, dtype_of
from tenfold.dialect.values import ConstantOp
from tenfold.errors import TenfoldError


@dataclass(frozen=True)
class Input:
    """An argument must be like `sample`: the same type and, for an array, dtype and layout."""

    sample: Any
    slot: int
    buffer_start: int
    """Bytes from an array's first element to its lowest."""
    buffer_size: int
    """Bytes from there to the end of its highest; 0 for a scalar."""
    unit: int
    """Bytes in the IR's element, which may be a piece of the array's."""
    is_written: bool


@dataclass(frozen=True)
class Overlap:
    """Whether the memory of two arrays, one of them written, must overlap or must not."""

    first: Input
    second: Input
    expected: bool


class Memory(IntEnum):
    """Where an output's elements are."""

    RESULT = 0
    ARGUMENT = 1
    OUTPUT = 2


@dataclass(frozen=True)
class Output:
    """An array that owns a buffer from the body, or a view of an argument or earlier output."""

    memory: Memory
    number: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0


class Wiring:
    """The body takes a block of 64-bit slots: addresses, indices, and the bits of scalars."""

    def __init__(
        self,
        wrapper: FuncOp,
        samples: Sequence[Any],
        written: Sequence[int] = (),
        result_dtypes: Sequence[np.dtype] | None = None,
    ) -> None:
        """`written` numbers the arguments that the function writes to.

        A result's dtype may be given where the IR only knows the array's raw bytes or real parts.
        """
        call, returned = call_in(wrapper), wrapper.body.block.last_op
        assert isinstance(returned, ReturnOp)
        roots = [root_of(operand) for operand in call.operands]
        self.slots = [_constant_word(root) for root in roots]
        self.parameter_count, self.result_count = len(roots), len(call.results)
        # The contents of the constant arrays, by the slot that takes the address of each.
        self.data = {
            slot: root.owner.content.data
            for slot, root in enumerate(roots)
            if isinstance(root.owner, DataOp)
        }
        self.inputs = []
        for argument, sample in zip(wrapper.args, samples, strict=True):
            if roots.count(argument) > 1:
                name = wrapper.sym_name.data
                raise TenfoldError(f"@{name} passes argument {argument.index} twice")
            if argument not in roots:
                self.slots.append(0)
            slot = roots.index(argument) if argument in roots else len(self.slots) - 1
            extent = _buffer_start(argument), _buffer_size(argument)
            unit = dtype_of(argument.type).itemsize
            self.inputs.append(Input(sample, slot, *extent, unit, argument.index in written))
        self.overlaps = _overlaps(wrapper, self.inputs)
        self.outputs, self.positions = _outputs(returned.operands, result_dtypes)
        values = (*wrapper.args, *returned.operands)
        self.elements = sum(layout_of(v).size for v in values if isinstance(v.type, MemRefType))


def call_in(wrapper: FuncOp) -> CallOp:
    calls = [op for op in wrapper.body.block.ops if isinstance(op, CallOp)]
    if len(calls) != 1:
        raise TenfoldError(f"@{wrapper.sym_name.data} must call its body exactly once")
    return calls[0]


def body_of(module: ModuleOp) -> FuncOp:
    name = call_in(entry_of(module)).callee.string_value()
    for function in functions_of(module):
        if function.sym_name.data == name:
            return function
    raise TenfoldError(f"@{name} has no body")


def _constant_word(value: SSAValue) -> int:
    """0 for what is only known later."""
    op = value.owner
    if isinstance(value, BlockArgument) or isinstance(op, DataOp):
        return 0
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return op.value.value.data
    if isinstance(op, ConstantOp | arith.ConstantOp):
        return int.from_bytes(attribute_number(op.value).tobytes(), "little", signed=True)
    raise TenfoldError("a wrapper may pass only its arguments, constants and data to its body")


def _buffer_start(argument: SSAValue) -> int:
    if not isinstance(argument.type, MemRefType):
        return 0
    return -layout_of(argument).offset * dtype_of(argument.type).itemsize


def _buffer_size(argument: SSAValue) -> int:
    if not isinstance(argument.type, MemRefType):
        return 0
    return layout_of(argument).span.stop * dtype_of(argument.type).itemsize


def _overlaps(wrapper: FuncOp, inputs: Sequence[Input]) -> list[Overlap]:
    arrays = [number for number, input in enumerate(inputs) if input.buffer_size]
    declared = overlaps_of(wrapper)
    return [
        Overlap(inputs[a], inputs[b], wrapper.args[b] in declared.get(wrapper.args[a], ()))
        for a in arrays
        if inputs[a].is_written
        for b in arrays
        if b > a or not inputs[b].is_written
    ]


def _outputs(
    results: Sequence[SSAValue], dtypes: Sequence[np.dtype] | None
) -> tuple[list[Output], list[int]]:
    outputs: list[Output] = []
    positions = []
    owners: dict[SSAValue, int] = {}
    roots = [root_of(result) for result in results]
    for number, (result, root) in enumerate(zip(results, roots, strict=True)):
        layout, unit = layout_of(result), dtype_of(result.type)
        offset = layout.offset * unit.itemsize
        if isinstance(root, BlockArgument):
            memory, source, offset = Memory.ARGUMENT, root.index, offset + _buffer_start(root)
        elif not (isinstance(root, OpResult) and isinstance(root.op, CallOp)):
            raise TenfoldError("a result must be an argument, an allocation or a view of one")
        elif roots.count(root) == 1 and offset == 0 and layout.span == range(layout.size):
            memory, source = Memory.RESULT, root.index
        else:
            if root not in owners:
                owners[root] = len(outputs)
                views = (v for v, other in zip(results, roots, strict=True) if other is root)
                size = max(layout_of(view).span.stop for view in views)
                outputs.append(Output(Memory.RESULT, root.index, unit, (size,), (unit.itemsize,)))
            memory, source = Memory.OUTPUT, owners[root]
        strides = tuple(stride * unit.itemsize for stride in layout.strides)
        dtype = unit if dtypes is None else dtypes[number]
        rank = len(strides) - (dtype.kind == "c")  # the last axis holds the two parts
        positions.append(len(outputs))
        outputs.append(Output(memory, source, dtype, layout.shape[:rank], strides[:rank], offset))
    return outputs, positions
