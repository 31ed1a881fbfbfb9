"""Compute a long row again in each pass over it, where keeping it would take more memory traffic.

    add (%j) { %e = exp(load %x[...]); store %e, %row[%j] }        add (%j) { exp(load %x[...]) }
    (%j) { load %row[%j] / %sum }                             =>   (%j) { exp(load %x[...]) / %sum }

A row that neither registers nor shared memory can hold is stored to the GPU's memory and loaded
back, where its inputs would only be loaded.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import AccessOp, Address, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.target.gpu import SHARED_BYTES
from tenfold.dialect.tensor.references import AllocOp, layout_of, root_of
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.aliasing import Aliasing, roots_written_by
from tenfold.lowering.analysis.products import ops_behind
from tenfold.lowering.cuda.fusion.hold_rows import fits_registers
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms.loops import cost_of, is_arithmetic

# A GPU does about this many instructions in the time that it stores a float.
MAX_COST = 48


@dataclass(frozen=True)
class RecomputeRowsPass(SizedPass):
    name = "tenfold-cuda-recompute-rows"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for kernel in host_ops(function):
            if not isinstance(kernel, KernelOp) or fits_registers(kernel):
                continue
            for op in list(kernel.body.block.ops):
                if isinstance(op, AllocOp) and not op.sizes and _bytes(op) > SHARED_BYTES:
                    formula = formula_of(op, kernel, aliasing)
                    if formula is not None and _saves_traffic(formula, op, kernel):
                        recompute(op, formula)


def _bytes(row: AllocOp) -> int:
    return layout_of(row.result).size * dtype_of(row.result.type).itemsize


def _saves_traffic(formula: list[Operation], row: AllocOp, kernel: KernelOp) -> bool:
    loads = (op for op in formula if isinstance(op, LoadOp))
    streamed = (op for op in loads if any(op.address.stride_of(axis) for axis in kernel.axes))
    loaded = sum(dtype_of(op.buffer.type).itemsize for op in streamed)
    return loaded <= dtype_of(row.result.type).itemsize


def _axis_of(access: Operation, kernel: KernelOp) -> SSAValue | None:
    """That of the pass in which this is an access to the iteration's own element."""
    inner = access.parent_op()
    if not (isinstance(access, AccessOp) and isinstance(inner, KernelOp)):
        return None
    is_pass = inner.parent_op() is kernel and len(inner.axes) == 1
    return inner.axes[0] if is_pass and access.address == Address.along(inner.axes[0]) else None


def formula_of(row: AllocOp, kernel: KernelOp, aliasing: Aliasing) -> list[Operation] | None:
    """The ops behind an element, if they are few and give the same again in any later pass."""
    users = [use.operation for use in row.result.uses]
    stores = [op for op in users if isinstance(op, StoreOp)]
    if len(stores) != 1 or any(_axis_of(op, kernel) is None for op in users):
        return None
    assert stores[0].parent is not None
    formula = ops_behind(stores[0].value, list(stores[0].parent.ops))
    changing = {near for root in roots_written_by(kernel) for near in aliasing.roots_near(root)}
    is_repeatable = all(
        root_of(op.buffer) not in changing if isinstance(op, LoadOp) else is_arithmetic(op)
        for op in formula
    )
    return formula if is_repeatable and sum(map(cost_of, formula)) <= MAX_COST else None


def recompute(row: AllocOp, formula: list[Operation]) -> None:
    users = [use.operation for use in row.result.uses]
    (store,) = (op for op in users if isinstance(op, StoreOp))
    for load in users:
        if isinstance(load, LoadOp):
            cursor = Cursor.before(load)
            values = {store.address.terms[0][1]: load.address.terms[0][1]}
            for step in formula:
                cursor.location = step.location
                cursor.insert(step.clone(values))
            load.result.replace_all_uses_with(values.get(store.value, store.value))
    for op in (*users, row):
        erase(op)
