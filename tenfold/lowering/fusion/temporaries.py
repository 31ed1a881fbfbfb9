"""Two passes that make temporaries cheaper: array contraction, and hoisting out of loops."""

from itertools import takewhile

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tenfold.dialect.attributes import Independent
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import blocks_of, escapes, host_ops, loops_around
from tenfold.dialect.kernel.accesses import AccessOp, Address
from tenfold.dialect.kernel.kernels import KernelOp, kernels_around
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.dataflow import users
from tenfold.lowering.analysis.tensors import bytes_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.rewriting import hoist_invariants, replace_op

# Larger ones stay with the pool. It costs them next to nothing, and lets them share memory.
MAX_HOISTED_BYTES = 1 << 20


class ContractBuffersPass(FunctionPass):
    """Array contraction: shrink a temporary of one kernel to the part that an iteration needs.

        %t = alloc[4 * 8]                    kernel (i) {
        kernel (i) { ... t[8 * i + j] }  ->    %row = alloc[8]; ... row[j]
                                             }

    A matrix becomes one row, which stays in cache. No iteration reads what another one stores, so
    none needs another's part.
    """

    name = "tenfold-contract-buffers"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, AllocOp) and not op.sizes:
                _contract(op)


def _contract(alloc: AllocOp) -> None:
    all_users = users(alloc.result)
    accesses = [op for op in all_users if isinstance(op, AccessOp) and kernels_around(op)]
    kernels = {kernels_around(access)[-1] for access in accesses}
    if len(accesses) != len(all_users) or len(kernels) != 1:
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

    builder = OpBuilder(kernel.body.block, kernel.body.block.first_op)
    part = AllocOp.of(dtype_of(alloc.result.type), Layout.dense((stop - start,)))
    replace_op(alloc, builder.value(part, "row"))
    for access, row in zip(accesses, rows, strict=True):
        access.address = Address(row.terms, row.constant - start)


class HoistBuffersPass(FunctionPass):
    """Buffer hoisting: allocate a loop's temporaries once, before it.

        scf.for ... { %t = alloc[100]; ... }   ->   %t = alloc[100]; scf.for ... { ... }

    Only those of a static size move, and only if the loop does not carry them.
    """

    name = "tenfold-hoist-buffers"

    def rewrite(self, function: FuncOp) -> None:
        for block in blocks_of(function):
            # The iterations of an independent loop must not share a buffer.
            around = takewhile(lambda op: not Independent.is_on(op), loops_around(block))
            if loops := list(around):
                hoist_invariants(loops[-1], filter(_may_hoist, block.ops))


def _may_hoist(alloc: Operation) -> bool:
    if not isinstance(alloc, AllocOp) or alloc.sizes:
        return False
    return bytes_of(alloc.result) <= MAX_HOISTED_BYTES and not escapes(alloc.result)
