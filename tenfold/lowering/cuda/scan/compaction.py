"""Stream compaction: a scan ranks the true elements of a mask, and each then stores its index.

                                    kernel sequential (i) { counts[i] = running add mask[i] }
tenfold.nonzero mask, indices  ->   kernel (i) { if mask[i]: indices[counts[i] - 1] = i }
"""

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.expr import Expr
from tenfold.dialect.kernel.accesses import Address, ClampOp, LoadOp, PositionOp, StoreOp
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.kernel.kernels import KernelOp, ScanStepOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.library import Array, NonzeroOp
from tenfold.dialect.tensor.references import root_of
from tenfold.dialect.types import INT64
from tenfold.lowering.function_pass import SizedPass


class CompactionPass(SizedPass):
    """Stream compaction: lower `tenfold.nonzero` to a scan and a kernel of predicated stores."""

    name = "tenfold-cuda-compact"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, NonzeroOp):
                if all(array.shape != (0,) for array in op.arrays):
                    _compact(op)
                erase(op)


def _compact(op: NonzeroOp) -> None:
    (mask, indices), host = op.arrays, OpBuilder.before(op)
    (length,), (room,) = mask.shape, indices.shape
    dtype = np.dtype(np.int32) if isinstance(length, int) and length < 2**31 else INT64
    counts = root_of(host.allocate(dtype, Layout.dense((Size.of(length),)), "counts"))
    limit = Expr.of_size(host, Size.of(room))

    def new_kernel(*, sequential: bool) -> tuple[OpBuilder, Address, Expr]:
        kernel = host.insert(KernelOp.of([length], sequential=sequential))
        body, (axis,) = OpBuilder(kernel.body.block, location=op.location), kernel.axes
        is_true = body.value(LoadOp.of(mask.buffer, _address(mask, axis)))
        return body, Address.along(axis), Expr(body, is_true)

    body, own, is_true = new_kernel(sequential=True)
    body.insert(
        StoreOp.of(body.value(ScanStepOp.of("add", is_true.astype(dtype).value)), counts, own)
    )

    body, own, is_true = new_kernel(sequential=False)
    rank = is_true.emit(LoadOp.of(counts, own)).astype(INT64) - 1
    target = _address(indices, body.value(ClampOp.of(rank.value, room)))
    is_kept, index = is_true & (rank < limit), body.value(PositionOp.of(own))
    body.insert(AtomicOp.of(None, index, indices.buffer, target, is_kept.value))


def _address(array: Array, index: SSAValue) -> Address:
    if isinstance(array.offset, int):
        return Address(((1, index),), array.offset)
    return Address(((1, index), (1, array.offset)))
