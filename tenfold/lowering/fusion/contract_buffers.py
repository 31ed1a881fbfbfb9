"""Shrink a temporary that only one kernel uses to the part that one iteration needs."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import AccessOp, Address
from tenfold.dialect.kernel.kernels import KernelOp, kernels_around
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class ContractBuffersPass(FunctionPass):
    """Allocate such a temporary inside its kernel: a matrix becomes one row, which stays in cache.

    No iteration reads what another one stores, so none needs another's part.
    """

    name = "tenfold-contract-buffers"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, AllocOp) and not op.sizes:
                _contract(op)


def _contract(alloc: AllocOp) -> None:
    users = [use.operation for use in alloc.result.uses]
    accesses = [op for op in users if isinstance(op, AccessOp) and kernels_around(op)]
    kernels = {kernels_around(access)[-1] for access in accesses}
    if len(accesses) != len(users) or len(kernels) != 1:
        return
    kernel: KernelOp = kernels.pop()
    strides = {tuple(map(access.address.stride_of, kernel.axes)) for access in accesses}
    if kernel.sequential or not kernel.axes or len(strides) != 1:
        return

    rows = [
        Address(tuple(t for t in a.terms if t[1] not in kernel.axes), a.constant)
        for a in (access.address for access in accesses)
    ]
    spans = [layout.span for row in rows if (layout := row.layout) is not None]
    if len(spans) != len(rows):
        return
    start, stop = min(span.start for span in spans), max(span.stop for span in spans)
    if stop - start > min(abs(stride) for stride in strides.pop()):
        return  # the parts are interleaved, so one would be as wide as the whole

    cursor = Cursor(kernel.body.block, kernel.body.block.first_op)
    part = AllocOp.of(dtype_of(alloc.result.type), Layout.dense((stop - start,)))
    alloc.result.replace_all_uses_with(cursor.value(part, "row"))
    erase(alloc)
    for access, row in zip(accesses, rows, strict=True):
        access.address = Address(row.terms, row.constant - start)
