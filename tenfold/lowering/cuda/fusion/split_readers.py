"""Index-set splitting: cut the kernel that reads a concatenation where the pieces meet.

    t[i] = -x[32 + i]  for i < 32
    t[32 + i] = x[i]   for i < 32     ->      y[i] = f(-x[32 + i])  for i < 32
    y[i] = f(t[i])     for i < 64             y[32 + i] = f(x[i])   for i < 32

Each part computes its own piece, so the concatenation is never stored.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import AccessOp, Address, AddressedOp, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.tensor.references import AllocOp, CheckOp, root_of
from tenfold.lowering.analysis.aliasing import Aliasing, roots_written_by
from tenfold.lowering.function_pass import SizedPass

# Each piece takes a copy of the reader's code.
MAX_PIECES = 4
# A shorter one would not fill a vector.
LEAST_LENGTH = 8


@dataclass(frozen=True)
class SplitReadersPass(SizedPass):
    name = "tenfold-cuda-split-readers"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for alloc in [op for op in host_ops(function) if isinstance(op, AllocOp)]:
            users = [use.operation for use in alloc.result.uses]
            stores = [op for op in users if isinstance(op, StoreOp)]
            others = [op for op in users if op not in stores]
            if not (1 < len(stores) <= MAX_PIECES and len(others) == 1):
                continue
            (load,) = others
            if isinstance(load, LoadOp) and all(_is_plain(op, alloc) for op in (load, *stores)):
                stores.sort(key=lambda store: store.address.constant)
                axis = _joined_axis(load, stores)
                if axis is not None and all(_can_wait(store, load, aliasing) for store in stores):
                    _split(load, stores, axis)
                    erase(alloc)


def _kernel(access: AccessOp) -> KernelOp:
    kernel = access.parent_op()
    assert isinstance(kernel, KernelOp)
    return kernel


def _is_plain(access: AccessOp, alloc: AllocOp) -> bool:
    """Whether it is at a fixed place in an elementwise kernel that has one store."""
    kernel = access.parent_op()
    if not isinstance(kernel, KernelOp) or kernel.parent is not alloc.parent:
        return False
    ops = list(kernel.body.ops)
    strides = [s for op in ops if isinstance(op, AddressedOp) for s, _ in op.address.terms]
    return (
        not (kernel.sequential or kernel.results)
        and not any(isinstance(op, KernelOp | CheckOp) for op in ops)
        and sum(isinstance(op, StoreOp) for op in ops) == 1
        and all(isinstance(number, int) for number in (*kernel.extents, *strides))
        and all(index in kernel.axes for _, index in access.address.terms)
        and all(isinstance(use.operation, AddressedOp) for axis in kernel.axes for use in axis.uses)
    )


def _steps(access: AccessOp) -> list[tuple[Any, int]]:
    kernel = _kernel(access)
    return list(zip(kernel.extents, map(access.address.stride_of, kernel.axes), strict=True))


def _joined_axis(load: LoadOp, stores: list[StoreOp]) -> int | None:
    """The axis of the reader along which the stores, in turn, fill just what it loads."""
    whole, pieces = _steps(load), list(map(_steps, stores))
    offsets = [store.address.constant - load.address.constant for store in stores]
    layout = load.address.layout
    if layout is None or layout.may_repeat_elements() or any(len(p) != len(whole) for p in pieces):
        return None
    for axis, (extent, stride) in enumerate(whole):
        lengths = [piece[axis][0] for piece in pieces]
        *starts, stop = accumulate(lengths, initial=0)
        if (
            stop == extent
            and min(lengths) >= LEAST_LENGTH
            and pieces == [[*whole[:axis], (n, stride), *whole[axis + 1 :]] for n in lengths]
            and offsets == [start * stride for start in starts]
        ):
            return axis
    return None


def _can_wait(store: StoreOp, load: LoadOp, aliasing: Aliasing) -> bool:
    """Whether the piece comes before the reader, and its sources stay as they are through that."""
    sources = (root_of(op.buffer) for op in _kernel(store).body.ops if isinstance(op, LoadOp))
    near = {root for source in sources for root in aliasing.roots_near(source)}
    op: Operation | None = _kernel(store)
    while (op := op and op.next_op) is not None and near.isdisjoint(roots_written_by(op)):
        if op is _kernel(load):
            return True
    return False


def _split(load: LoadOp, stores: list[StoreOp], axis: int) -> None:
    reader, start = _kernel(load), 0
    for store in stores:
        piece, values = _kernel(store), dict[SSAValue, SSAValue]()
        part = Cursor.before(reader).insert(reader.clone(values))
        part.extents = piece.extents
        for op in part.body.ops:
            if isinstance(op, AddressedOp):
                shift = start * op.address.stride_of(part.axes[axis])
                op.address = Address(op.address.terms, op.address.constant + shift)
        loaded = values[load.result]
        assert isinstance(loaded.owner, LoadOp)
        values |= zip(piece.axes, part.axes, strict=True)
        for op in piece.body.ops:
            if op is not store:
                part.body.block.insert_op_before(op.clone(values), loaded.owner)
        loaded.replace_all_uses_with(values.get(store.value, store.value))
        erase(loaded.owner)
        start += _steps(store)[axis][0]
        erase(piece)
    erase(reader)
