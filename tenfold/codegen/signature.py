"""Reads a wrapper: what it passes to its body, and what it makes of the body's buffers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerAttr, MemRefType, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import BlockArgument, OpResult, SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.module import aligned_arguments, entry_of, functions_of, overlaps_of
from tenfold.dialect.sizes import marked
from tenfold.dialect.tensor.references import DataOp, ViewOp, layout_of, root_of
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.dialect.types import attribute_number, dtype_of
from tenfold.errors import TenfoldError
from tenfold.lowering.analysis.tensors import likely_size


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
    is_aligned: bool
    """Whether the code takes the buffer to start at a multiple of 16 bytes."""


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
    WORD = 3
    """No array: one of the body's results, as an int."""


@dataclass(frozen=True)
class Output:
    """An array that owns a buffer from the body, or a view of an argument or earlier output."""

    memory: Memory
    number: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0


@dataclass(frozen=True)
class LateOutput:
    """A view of an argument or an output, with a layout that the body computes."""

    memory: Memory
    number: int
    dtype: np.dtype
    unit: int
    numbers: tuple[int, ...]
    """The shape, the strides and the offset, with a marker for each run-time one."""
    words: tuple[int, ...]
    """The outputs that fill the markers."""

    def layout(self, outputs: Sequence[Any]) -> tuple[tuple[int, ...], tuple[int, ...], int]:
        """The shape; and the strides and the offset, in bytes from the start of the buffer."""
        words = iter(self.words)
        layout = Layout.from_numbers(
            [outputs[next(words)] if n == DYNAMIC_INDEX else n for n in self.numbers]
        )
        rank = len(layout.shape) - (self.dtype.kind == "c")
        strides = tuple(stride * self.unit for stride in layout.strides[:rank])
        return layout.shape[:rank], strides, layout.offset * self.unit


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
        self.inputs, aligned = [], aligned_arguments(wrapper)
        counts, slot_of = Counter(roots), {root: slot for slot, root in enumerate(roots)}
        for argument, sample in zip(wrapper.args, samples, strict=True):
            if counts[argument] > 1:
                name = wrapper.sym_name.data
                raise TenfoldError(f"@{name} passes argument {argument.index} twice")
            if argument not in slot_of:
                self.slots.append(0)
            slot = slot_of.get(argument, len(self.slots) - 1)
            extent = _buffer_start(argument), _buffer_size(argument)
            unit = dtype_of(argument.type).itemsize
            flags = argument.index in written, argument.index in aligned
            self.inputs.append(Input(sample, slot, *extent, unit, *flags))
        self.overlaps = _overlaps(wrapper, self.inputs)
        outputs = _Outputs(returned.operands, result_dtypes)
        self.outputs, self.late_outputs = outputs.made, outputs.late
        self.positions = outputs.positions
        values = (*wrapper.args, *returned.operands)
        self.elements = sum(likely_size(v) for v in values if isinstance(v.type, MemRefType))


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

    def is_expected(a: int, b: int) -> bool:
        """Two maps of one file are declared to overlap, at different addresses."""
        if wrapper.args[b] not in declared.get(wrapper.args[a], ()):
            return False
        samples = inputs[a].sample, inputs[b].sample
        return not all(type(s) is np.ndarray for s in samples) or np.may_share_memory(*samples)

    return [
        Overlap(inputs[a], inputs[b], is_expected(a, b))
        for a in arrays
        if inputs[a].is_written
        for b in arrays
        if b > a or not inputs[b].is_written
    ]


class _Outputs:
    """The call gives the outputs that are `made`, and after them the `late` ones."""

    def __init__(self, results: Sequence[SSAValue], dtypes: Sequence[np.dtype] | None) -> None:
        self.made: list[Output] = []
        self.late: list[LateOutput] = []
        self._owners: dict[SSAValue, int] = {}
        self._layouts: dict[SSAValue, list[Layout]] = defaultdict(list)
        for result in results:
            self._layouts[root_of(result)].append(layout_of(result))
        dtypes = [dtype_of(result.type) for result in results] if dtypes is None else dtypes
        places = [self._add(*pair) for pair in zip(results, dtypes, strict=True)]
        self.positions = [place + len(self.made) * is_late for place, is_late in places]

    def _append(self, output: Output) -> int:
        self.made.append(output)
        return len(self.made) - 1

    def _add(self, result: SSAValue, dtype: np.dtype) -> tuple[int, bool]:
        root, layout, unit = root_of(result), layout_of(result), dtype_of(result.type)
        if isinstance(root, BlockArgument):
            memory, source = Memory.ARGUMENT, root.index
        elif not (isinstance(root, OpResult) and isinstance(root.op, CallOp)):
            raise TenfoldError("a result must be an argument, an allocation or a view of one")
        elif len(self._layouts[root]) == 1 and layout.is_static and _fills_buffer(layout):
            memory, source = Memory.RESULT, root.index
        else:
            memory, source = Memory.OUTPUT, self._owner(root, unit)
        if not layout.is_static:
            assert isinstance(result.owner, ViewOp)
            words = tuple(map(self._word, result.owner.sizes))
            numbers = marked(layout.numbers)
            self.late.append(LateOutput(memory, source, dtype, unit.itemsize, numbers, words))
            return len(self.late) - 1, True
        offset = layout.offset * unit.itemsize + (memory == Memory.ARGUMENT and _buffer_start(root))
        strides = tuple(stride * unit.itemsize for stride in layout.strides)
        rank = len(strides) - (dtype.kind == "c")  # the last axis holds the two parts
        shape, strides = layout.shape[:rank], strides[:rank]
        return self._append(Output(memory, source, dtype, shape, strides, offset)), False

    def _owner(self, root: OpResult, unit: np.dtype) -> int:
        if root not in self._owners:
            size = max(
                layout.span.stop if layout.is_static else 0 for layout in self._layouts[root]
            )
            owner = Output(Memory.RESULT, root.index, unit, (size,), (unit.itemsize,))
            self._owners[root] = self._append(owner)
        return self._owners[root]

    def _word(self, size: SSAValue) -> int:
        if not (isinstance(size, OpResult) and isinstance(size.op, CallOp)):
            raise TenfoldError("the run-time sizes of a result must come from the body")
        return self._append(Output(Memory.WORD, size.index, np.dtype(np.int64), (), ()))


def _fills_buffer(layout: Layout) -> bool:
    return layout.offset == 0 and layout.span == range(layout.size)
