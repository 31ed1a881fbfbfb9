"""Turn each sink, with the expression that feeds it, into one kernel.

This moves reads down to their sinks, which is only right after `tenfold-store-values`.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.kernels import Address, KernelOp, LoadOp, StoreOp
from tenfold.dialect.references import CheckOp, ReadOp, ViewOp, WriteOp, layout_of, root_of
from tenfold.dialect.types import element_of, shape_of
from tenfold.dialect.values import BroadcastOp, CastOp
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.store_values import is_tensor


@dataclass(frozen=True)
class FormKernelsPass(FunctionPass):
    """Replace tensor ops with kernels. Broadcasts and views become addresses."""

    name = "tenfold-form-kernels"

    def rewrite(self, function: FuncOp) -> None:
        block = function.body.block
        ops = list(block.ops)
        sinks = [op for op in ops if _is_sink(op)]
        if not sinks and not any(is_tensor(result) for op in ops for result in op.results):
            return
        position = {op: number for number, op in enumerate(ops)}
        # Kernels gather at the end, below all scalars and allocations, so that they can merge.
        end = Cursor(block, block.last_op)
        for op in ops:
            if _is_sink(op):
                end.location = op.location
                end.insert(_kernel_for(op, position))
                erase(op)
            elif isinstance(op, KernelOp):
                op.detach()
                block.insert_op_before(op, ops[-1])
        for op in reversed(ops):
            if op.results and (is_tensor(op.results[0]) or isinstance(op, ViewOp)):
                if op.results[0].first_use is None:
                    erase(op)
                elif not isinstance(op, ViewOp):
                    raise VerifyException(f"the tensor from {op.name} is never written")


def _is_sink(op: Operation) -> bool:
    return isinstance(op, WriteOp | CheckOp)


def _expression_of(value: SSAValue) -> set[Operation]:
    found: set[Operation] = set()
    pending = [value] if is_tensor(value) else []
    while pending:
        op = pending.pop().owner
        if not isinstance(op, ReadOp | BroadcastOp | CastOp | ElementwiseOp):
            source = op.name if isinstance(op, Operation) else "an argument"
            raise VerifyException(f"a tensor cannot come from {source}; read it from a memref")
        if op not in found:
            found.add(op)
            pending += filter(is_tensor, op.operands)
    return found


def _kernel_for(sink: Operation, position: dict[Operation, int]) -> KernelOp:
    tensor = sink.operands[0]
    kernel = KernelOp.of(shape_of(tensor.type))
    body = Cursor(kernel.body.block)
    scalars: dict[SSAValue, SSAValue] = {}
    for op in sorted(_expression_of(tensor), key=position.__getitem__):
        body.location = op.location
        operands = [scalars.get(operand, operand) for operand in op.operands]
        if isinstance(op, ReadOp):
            scalar = body.value(LoadOp.of(root_of(op.reference), _address(op.reference, kernel)))
        elif isinstance(op, BroadcastOp):
            (scalar,) = operands
        else:
            element = element_of(op.results[0].type)
            scalar = body.value(op.create(operands=operands, result_types=[element]))
        scalars[op.results[0]] = scalar

    body.location = sink.location
    if isinstance(sink, WriteOp):
        address = _address(sink.reference, kernel)
        body.insert(StoreOp.of(scalars[tensor], root_of(sink.reference), address))
    else:
        body.insert(sink.create(operands=[scalars.get(tensor, tensor)], properties=sink.properties))
    return kernel


def _address(reference: SSAValue, kernel: KernelOp) -> Address:
    """Align the reference with the kernel's last axes, as broadcasting does."""
    layout = layout_of(reference)
    axes = zip(layout.shape[::-1], layout.strides[::-1], kernel.extents[::-1], kernel.axes[::-1])  # noqa: B905
    terms = [
        (1 if extent == 1 else stride, axis)
        for extent, stride, full, axis in axes
        if extent == full and (stride or extent == 1)
    ]
    return Address(tuple(reversed(terms)), layout.offset)
