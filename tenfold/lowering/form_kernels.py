"""Turn each sink, with the expression that feeds it, into one kernel.

This moves reads down to their sinks, which is only right after `tenfold-store-values`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.accesses import Address, ClampOp, LoadOp, StoreOp
from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.indexed import ScatterOp
from tenfold.dialect.kernels import KernelOp, RunningOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.library import LibraryOp
from tenfold.dialect.references import CheckOp, ViewOp, WriteOp, root_of
from tenfold.dialect.structure import ScanOp
from tenfold.dialect.types import shape_of
from tenfold.lowering.elements import Body, address_in, new_space
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.loops import dependents
from tenfold.lowering.nesting import with_outer_axes
from tenfold.lowering.tensors import is_tensor

Sink = WriteOp | ScatterOp | CheckOp


@dataclass(frozen=True)
class FormKernelsPass(FunctionPass):
    """Replace tensor ops with kernels. Views become addresses, and reductions inner kernels."""

    name = "tenfold-form-kernels"

    def rewrite(self, function: FuncOp) -> None:
        block = function.body.block
        ops = list(block.ops)
        if not any(isinstance(op, Sink) or any(map(is_tensor, op.results)) for op in ops):
            return
        if any(op.regions and not isinstance(op, KernelOp) for op in ops):
            raise VerifyException("tensor ops cannot be mixed with control flow")
        # Kernels gather at the end, below all scalars and allocations, so that they can merge.
        start, end = Cursor(block, ops[0]), Cursor(block, ops[-1])
        for op in ops:
            end.location = op.location
            if isinstance(op, Sink):
                _form(op, start, end)
            elif isinstance(op, KernelOp | LibraryOp):
                op.detach()
                end.insert(op)
        for op in reversed(ops):
            if isinstance(op, Sink | ViewOp) or any(map(is_tensor, op.results)):
                if all(result.first_use is None for result in op.results):
                    erase(op)
                elif not isinstance(op, ViewOp):
                    raise VerifyException(f"the tensor from {op.name} is never written")


def _form(sink: Sink, constants: Cursor, end: Cursor) -> None:
    tensor = sink.operands[0]
    scan = tensor.owner if isinstance(tensor.owner, ScanOp) and isinstance(sink, WriteOp) else None
    shape = shape_of(tensor.type)
    # A lone element keeps an axis, and so shares its machine code with longer arrays.
    keep = scan.axes.get_values()[0] if scan else len(shape) - 1 if math.prod(shape) == 1 else None
    extents, block, point = new_space(shape, keep)
    in_order = scan is not None or isinstance(sink, ScatterOp)
    kernel = end.insert(KernelOp.of(extents, block, sequential=in_order))
    body = Body(block, constants)

    def emit(op: Operation) -> Operation:
        body.cursor.location = sink.location
        return body.cursor.insert(op)

    if isinstance(sink, CheckOp):
        operands = [body.element(operand, point) for operand in sink.operands]
        emit(sink.create(operands=operands, properties=sink.properties))
    elif isinstance(sink, ScatterOp):
        value, buffer = body.element(tensor, point), root_of(sink.reference)
        address = body.place(sink, point)
        if sink.combiner is not None:
            (old,) = emit(LoadOp.of(buffer, address)).results
            (value,) = emit(ELEMENTWISE_OPS[sink.combiner.data].of(old, value)).results
        emit(StoreOp.of(value, buffer, address))
        _free_axes(kernel, _axes_that_never_collide(kernel, address))
    else:
        value = body.element(scan.input if scan else tensor, point)
        if scan is not None and keep is not None:
            (value,) = emit(RunningOp.of(scan.combiner.data, value)).results
        emit(StoreOp.of(value, root_of(sink.reference), address_in(sink.reference, point)))
        if scan is not None and keep is not None:
            _free_axes(kernel, [axis for axis in kernel.axes if not point[keep].stride_of(axis)])


def _free_axes(kernel: KernelOp, axes: list[SSAValue]) -> None:
    """Take out of a sequential kernel the axes that may run in any order."""
    if len(axes) == len(kernel.axes):
        kernel.sequential = None
    elif axes:
        with_outer_axes(kernel, axes)


def _axes_that_never_collide(kernel: KernelOp, address: Address) -> list[SSAValue]:
    """Those that step through the target themselves, and that no data index depends on."""
    ops = list(kernel.body.walk())
    clamped = {op.result for op in ops if isinstance(op, ClampOp)}
    stepping = {
        a: n for a, n in zip(kernel.axes, kernel.extents, strict=True) if address.stride_of(a)
    }
    shape = tuple(extent for extent in stepping.values() if isinstance(extent, int))
    if Layout(shape, tuple(map(address.stride_of, stepping))).may_repeat_elements():
        return []
    return [axis for axis in stepping if clamped.isdisjoint(dependents(ops, axis))]
