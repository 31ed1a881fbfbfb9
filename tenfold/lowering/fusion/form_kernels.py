"""Producer-consumer fusion: each sink, with the expression that feeds it, becomes one kernel.

    %a = tenfold.read %x                   tenfold.kernel (%i) in (4) {
    %s = tenfold.reduce add exp(%a)   ->     %s = tenfold.kernel add (%j) in (8) { exp(x[i, j]) }
    tenfold.write %s, %y                     tenfold.store %s, %y[%i]
                                           }

Views become addresses, and reductions inner kernels. This moves reads down to their sinks, which
is only right after `tenfold-store-values`.
"""

import math
from collections.abc import Iterator

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import OpBuilder, erase, index_constant
from tenfold.dialect.control_flow import blocks_of, is_user_control_flow
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.accesses import Address, ClampOp, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp, ScanStepOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.indexed import ScatterOp
from tenfold.dialect.tensor.library import ArrayCallOp
from tenfold.dialect.tensor.reductions import ScanOp
from tenfold.dialect.tensor.references import CheckOp, ViewOp, WriteOp, root_of
from tenfold.dialect.types import extents_of
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.dataflow import forward_slice
from tenfold.lowering.analysis.tensors import gives_tensor, is_tensor
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.fusion.scalarize import Body, new_space
from tenfold.lowering.transforms.kernels import with_outer_axes
from tenfold.lowering.transforms.rewriting import move

Sink = WriteOp | ScatterOp | CheckOp


class FormKernelsPass(FunctionPass):
    """Producer-consumer fusion: make one kernel of each write and the expression behind it."""

    name = "tenfold-form-kernels"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for block in reversed(blocks_of(function)):
            ops = list(block.ops)
            if not any(_is_sink(op) or gives_tensor(op) for op in ops):
                continue
            if any(
                op.regions and not (isinstance(op, KernelOp) or is_user_control_flow(op))
                for op in ops
            ):
                raise VerifyException("tensor ops can only be mixed with loops that count in i64")
            scalars = OpBuilder(block)
            for sinks, barrier in _runs_of_sinks(ops, aliasing):
                _form_before(barrier, sinks, scalars)
            _remove_tensors(ops)


def _is_sink(op: Operation) -> bool:
    return isinstance(op, Sink) and is_tensor(op.operands[0])


def _runs_of_sinks(
    ops: list[Operation], aliasing: Aliasing
) -> Iterator[tuple[list[Operation], Operation]]:
    """The sinks that may run together, and the op that must wait for them."""
    sinks: list[Operation] = []
    written: set[SSAValue] = set()
    for op in ops:
        if _is_sink(op) or isinstance(op, KernelOp):
            sinks.append(op)
            written |= aliasing.roots_changed_by(op)
        elif sinks and (
            root_of(op.buffer) in written
            if isinstance(op, LoadOp)
            else op.regions or op is ops[-1] or isinstance(op, StoreOp | CheckOp | ArrayCallOp)
        ):
            yield sinks, op
            sinks, written = [], set()


def _form_before(barrier: Operation, sinks: list[Operation], scalars: OpBuilder) -> None:
    """Form the sinks' kernels below all scalars and allocations, so that they can merge."""
    end = OpBuilder.before(barrier)
    # A placeholder, above which the sizes and constants of all these kernels go.
    scalars.next_op = mark = end.insert(index_constant(0))
    for op in sinks:
        end.location = op.location
        if isinstance(op, Sink):
            _form(op, scalars, end)
        else:
            move([op], end)
    erase(mark)


def _remove_tensors(ops: list[Operation]) -> None:
    for op in reversed(ops):
        if _is_sink(op) or isinstance(op, ViewOp) or gives_tensor(op):
            if all(result.first_use is None for result in op.results):
                erase(op)
            elif not isinstance(op, ViewOp):
                raise VerifyException(f"the tensor from {op.name} is never written")


def _form(sink: Sink, constants: OpBuilder, end: OpBuilder) -> None:
    tensor = sink.operands[0]
    scan = tensor.owner if isinstance(tensor.owner, ScanOp) and isinstance(sink, WriteOp) else None
    shape = extents_of(tensor)
    # A lone element keeps an axis, and so shares its machine code with longer arrays.
    keep = scan.axes.get_values()[0] if scan else len(shape) - 1 if math.prod(shape) == 1 else None
    extents, block, point = new_space(shape, constants, keep)
    in_order = scan is not None or isinstance(sink, ScatterOp)
    kernel = end.insert(KernelOp.of(extents, block, sequential=in_order))
    body = Body(block, constants)

    def emit(op: Operation, source: Operation = sink) -> Operation:
        body.builder.location = source.location
        return body.builder.insert(op)

    if isinstance(sink, CheckOp):
        operands = [body.element(operand, point) for operand in sink.operands]
        emit(sink.create(operands=operands, properties=sink.properties))
    elif isinstance(sink, ScatterOp):
        value, buffer = body.element(tensor, point), root_of(sink.reference)
        address = body.indexed_address(sink, point)
        free, combiner = _axes_that_never_collide(kernel, address), sink.combiner
        if combiner is not None and len(free) == len(kernel.axes):  # it is no scatter after all
            (old,) = emit(LoadOp.of(buffer, address)).results
            (value,), combiner = emit(ELEMENTWISE_OPS[combiner.data].of(old, value)).results, None
        emit(StoreOp.of(value, buffer, address, combiner.data if combiner else None))
        _free_axes(kernel, free)
    else:
        value = body.element(scan.input if scan else tensor, point)
        if scan is not None and keep is not None:
            (value,) = emit(ScanStepOp.of(scan.combiner.data, value), scan).results
        emit(StoreOp.of(value, root_of(sink.reference), body.address_in(sink.reference, point)))
        if scan is not None and keep is not None:
            _free_axes(kernel, [axis for axis in kernel.axes if not point[keep].stride_of(axis)])


def _free_axes(kernel: KernelOp, axes: list[SSAValue]) -> None:
    """Take out of a sequential kernel the axes that may run in any order."""
    if len(axes) == len(kernel.axes):
        kernel.sequential = None
    elif axes:
        with_outer_axes(kernel, axes)


def _axes_that_never_collide(kernel: KernelOp, address: Address) -> list[SSAValue]:
    """The axes that step through a scatter's target, and that no data index depends on.

    Not an axis of one point: merging takes `a[0]` for `a[i]` there, which can add a dependence.
    """
    ops = list(kernel.body.walk())
    clamped = {op.result for op in ops if isinstance(op, ClampOp)}
    extents = zip(kernel.axes, kernel.extents, strict=True)
    stepping = {axis: n for axis, n in extents if n != 1 and address.stride_of(axis)}
    shape = tuple(map(Size.of, stepping.values()))
    if Layout(shape, tuple(map(address.stride_of, stepping))).may_repeat_elements():
        return []
    return [axis for axis in stepping if clamped.isdisjoint(forward_slice(ops, axis))]
