"""Load a body's machine code, and bind it to the sizes and constants in a wrapper."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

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
from tenfold.jit.cpu.emitter import BODY, emit_host
from tenfold.jit.cpu.entry import Input, Memory, Output, Overlap, Plan, read_failure
from tenfold.jit.cpu.runtime import runtime
from tenfold.jit.machine import Library, Machine

Sample = np.ndarray | np.generic | float

# With fewer elements a call keeps the GIL, as NumPy does: getting it back can take milliseconds.
MIN_ELEMENTS_WITHOUT_GIL = 512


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


class Code:
    """One body as machine code. It serves every wrapper that calls the same text."""

    def __init__(self, body: FuncOp, machine: Machine) -> None:
        services = runtime().services
        emitted = emit_host(body, machine)
        self._failures = emitted.failures
        self._library = Library(machine.object_code(str(emitted.module)), [BODY], services)
        self.address = self._library[BODY]

    def raise_failure(self, address: int) -> NoReturn:
        status, details = read_failure(address)
        failure = self._failures[status - 1]
        message = failure.message
        for detail in details[: failure.detail_count]:
            message = message.replace("{}", str(detail), 1)
        raise getattr(builtins, failure.error)(message)


@dataclass(frozen=True)
class Executable:
    call: Callable[..., Any]
    """Takes the arguments. Gives a tuple, or NotImplemented if they are unlike the samples."""
    positions: Sequence[int]
    """Where each of the function's results is in that tuple."""


def bind(
    code: Code,
    wrapper: FuncOp,
    samples: Sequence[Sample],
    written: Sequence[int] = (),
    result_dtypes: Sequence[np.dtype] | None = None,
) -> Executable:
    """`written` numbers the arguments that the function writes to.

    A result's dtype may be given where the IR only knows the array's raw bytes or real parts.
    """
    call = call_in(wrapper)
    roots = [root_of(operand) for operand in call.operands]
    slots = [0 if isinstance(root, BlockArgument) else _constant_word(root) for root in roots]
    inputs = []
    for argument, sample in zip(wrapper.args, samples, strict=True):
        if roots.count(argument) > 1:
            raise TenfoldError(f"@{wrapper.sym_name.data} passes argument {argument.index} twice")
        if argument not in roots:
            slots.append(0)
        slot = roots.index(argument) if argument in roots else len(slots) - 1
        inputs.append(Input(sample, slot, _buffer_start(argument), argument.index in written))

    returned = wrapper.body.block.last_op
    assert isinstance(returned, ReturnOp)
    outputs, positions = _outputs(returned.operands, result_dtypes)
    references = [v for v in (*wrapper.args, *returned.operands) if isinstance(v.type, MemRefType)]
    elements = sum(layout_of(reference).size for reference in references)
    plan = Plan(
        body=code.address,
        slots=slots,
        inputs=inputs,
        overlaps=_overlaps(wrapper, inputs),
        releases_gil=elements >= MIN_ELEMENTS_WITHOUT_GIL,
        result_count=len(call.results),
        memory_handler=runtime().memory_handler,
        outputs=outputs,
    )
    # The plan holds bare addresses, so the function must keep their objects alive.
    data = [root.owner.content.data for root in roots if isinstance(root.owner, DataOp)]
    alive = (data, [type(sample) for sample in samples], [output.dtype for output in outputs])
    return Executable(runtime().new_entry((plan.pack(), code.raise_failure, alive)), positions)


def _constant_word(value: SSAValue) -> int:
    op = value.owner
    if isinstance(op, DataOp):
        return np.frombuffer(op.content.data, np.uint8).ctypes.data
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return op.value.value.data
    if isinstance(op, ConstantOp | arith.ConstantOp):
        return int.from_bytes(attribute_number(op.value).tobytes(), "little", signed=True)
    raise TenfoldError("a wrapper may pass only its arguments, constants and data to its body")


def _buffer_start(argument: SSAValue) -> int:
    if not isinstance(argument.type, MemRefType):
        return 0
    return -layout_of(argument).offset * dtype_of(argument.type).itemsize


def _overlaps(wrapper: FuncOp, inputs: Sequence[Input]) -> list[Overlap]:
    sizes = {
        number: high - low
        for number, input in enumerate(inputs)
        if isinstance(input.sample, np.ndarray) and input.sample.size
        for low, high in [np.lib.array_utils.byte_bounds(input.sample)]
    }
    declared = overlaps_of(wrapper)
    return [
        Overlap(
            (inputs[a].slot, inputs[b].slot),
            (sizes[a], sizes[b]),
            wrapper.args[b] in declared.get(wrapper.args[a], ()),
        )
        for a in sizes
        if inputs[a].is_written
        for b in sizes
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
