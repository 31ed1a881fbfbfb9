"""Reads a program's `Signature` from its wrapper function, which is never compiled.

func.func @f(%x: memref<4x8xf32>) {                 inputs:   float32[4, 8], in word 0
  %n = arith.constant 32 : index                    words:    0, 32
  %r = func.call @body(%x, %n)                      outputs:  result 0, as float32[4, 8]
  return (a view of %r, as memref<4x8xf32>)
}
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerAttr, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import BlockArgument, OpResult, SSAValue

from tenfold.codegen.emitter import is_memref
from tenfold.dialect.arguments import Flag, argument_dtypes, overlaps_of, result_dtypes
from tenfold.dialect.layout import Layout
from tenfold.dialect.module import entry_of, functions_of
from tenfold.dialect.sizes import static_shape
from tenfold.dialect.tensor.references import DataOp, ViewOp, layout_of, root_of
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.dialect.types import attribute_number, dtype_of
from tenfold.errors import TenfoldError
from tenfold.lowering.analysis.tensors import likely_size
from tenfold.runtime.addresses import array_layout
from tenfold.runtime.dtypes import bits_of
from tenfold.runtime.program import (
    DynamicOutput,
    Input,
    Output,
    OutputKind,
    Overlap,
    Signature,
    Word,
    conflicting_pairs,
)


def signature_of(wrapper: FuncOp) -> Signature:
    """The calling convention of a wrapper, for a caller that has ndarrays and NumPy scalars."""
    call, returned = call_in(wrapper), wrapper.body.block.last_op
    assert isinstance(returned, ReturnOp)
    roots = [root_of(operand) for operand in call.operands]
    words, positions = list(map(_constant_word, roots)), _positions_in_block(wrapper, roots)
    written, aligned = Flag.WRITTEN.of(wrapper), Flag.ALIGNED.of(wrapper)
    known = zip(wrapper.args, positions, argument_dtypes(wrapper), strict=True)
    inputs = tuple(
        _input(*facts, is_written=number in written, is_aligned=number in aligned)
        for number, facts in enumerate(known)
    )
    declared, arguments = overlaps_of(wrapper), wrapper.args
    outputs = _Outputs(returned.operands, result_dtypes(wrapper))
    return Signature(
        inputs,
        overlaps=tuple(
            Overlap(a, b, expected=False)
            for a, b in conflicting_pairs(inputs)
            if arguments[b] not in declared.get(arguments[a], ())
        ),
        words=(*words, *[0 for position in positions if position >= len(words)]),
        parameter_count=len(words),
        result_count=len(call.results),
        outputs=tuple(outputs.static),
        dynamic_outputs=tuple(outputs.dynamic),
        positions=outputs.positions,
        elements=sum(map(likely_size, filter(is_memref, (*arguments, *returned.operands)))),
    )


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


def _positions_in_block(wrapper: FuncOp, passed: Sequence[SSAValue]) -> list[int]:
    """Each argument's word. One that the body ignores gets a word after the body's own."""
    counts, positions = Counter(passed), {value: word for word, value in enumerate(passed)}
    spare = itertools.count(len(passed))
    for argument in wrapper.args:
        if counts[argument] > 1:
            raise TenfoldError(f"@{wrapper.sym_name.data} passes argument {argument.index} twice")
    return [positions[a] if a in positions else next(spare) for a in wrapper.args]


def _constant_word(value: SSAValue) -> Word:
    if isinstance(value, BlockArgument):
        return 0
    if isinstance(op := value.owner, DataOp):
        return op.content.data
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return op.value.value.data
    if isinstance(op, ConstantOp | arith.ConstantOp):
        return bits_of(attribute_number(op.value))
    raise TenfoldError("a wrapper may pass only its arguments, constants and data to its body")


def _buffer_start(argument: SSAValue) -> int:
    return -layout_of(argument).offset * dtype_of(argument.type).itemsize


def _input(argument: SSAValue, word: int, dtype: np.dtype, **flags: Any) -> Input:
    if not is_memref(argument):
        return Input(dtype.type, word, dtype)
    layout, unit = layout_of(argument), dtype_of(argument.type).itemsize
    buffer = _buffer_start(argument), layout.span.stop * unit, unit
    array = array_layout(layout.shape, layout.strides, unit, dtype)
    return Input(np.ndarray, word, dtype, *array, *buffer, **flags)


class _Outputs:
    """The outputs that give a wrapper's results, and the position of each result among them."""

    def __init__(self, results: Sequence[SSAValue], dtypes: Sequence[np.dtype]) -> None:
        self.static: list[Output] = []
        self.dynamic: list[DynamicOutput] = []
        self._owners: dict[SSAValue, int] = {}
        self._layouts: dict[SSAValue, list[Layout]] = defaultdict(list)
        for result in results:
            self._layouts[root_of(result)].append(layout_of(result))
        added = [self._add(*pair) for pair in zip(results, dtypes, strict=True)]
        self.positions = tuple(n + len(self.static) * is_dynamic for n, is_dynamic in added)

    def _append(self, output: Output) -> int:
        self.static.append(output)
        return len(self.static) - 1

    def _add(self, result: SSAValue, dtype: np.dtype) -> tuple[int, bool]:
        root, layout, unit = root_of(result), layout_of(result), dtype_of(result.type)
        if isinstance(root, BlockArgument):
            kind, source = OutputKind.ARGUMENT_VIEW, root.index
        elif not (isinstance(root, OpResult) and isinstance(root.op, CallOp)):
            raise TenfoldError("a result must be an argument, an allocation or a view of one")
        elif len(self._layouts[root]) == 1 and layout.is_static and _fills_buffer(layout):
            kind, source = OutputKind.BUFFER, root.index
        else:
            kind, source = OutputKind.OUTPUT_VIEW, self._owner(root, unit)
        if not layout.is_static:
            assert isinstance(result.owner, ViewOp)
            sizes = tuple(map(self._scalar, result.owner.sizes))
            numbers = tuple(None if n == DYNAMIC_INDEX else n for n in static_shape(layout.numbers))
            self.dynamic.append(DynamicOutput(kind, source, dtype, unit.itemsize, numbers, sizes))
            return len(self.dynamic) - 1, True
        start = _buffer_start(root) if isinstance(root, BlockArgument) and is_memref(root) else 0
        offset = start + layout.offset * unit.itemsize
        shape, strides = array_layout(layout.shape, layout.strides, unit.itemsize, dtype)
        return self._append(Output(kind, source, dtype, shape, strides, offset)), False

    def _owner(self, root: OpResult, unit: np.dtype) -> int:
        if root not in self._owners:
            size = max((v.span.stop for v in self._layouts[root] if v.is_static), default=0)
            owner = Output(OutputKind.BUFFER, root.index, unit, (size,), (unit.itemsize,))
            self._owners[root] = self._append(owner)
        return self._owners[root]

    def _scalar(self, size: SSAValue) -> int:
        if not (isinstance(size, OpResult) and isinstance(size.op, CallOp)):
            raise TenfoldError("the run-time sizes of a result must come from the body")
        return self._append(Output(OutputKind.SCALAR, size.index, np.dtype(np.int64), (), ()))


def _fills_buffer(layout: Layout) -> bool:
    return layout.offset == 0 and layout.span == range(layout.size)
