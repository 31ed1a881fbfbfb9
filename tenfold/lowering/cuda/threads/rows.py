"""Finds memory for the buffers that a nest allocates at each point, such as a softmax's row."""

from __future__ import annotations

from functools import reduce

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.layout import Index, join_indices
from tenfold.dialect.target.gpu import (
    ACCESS_BYTES,
    ALIGNED,
    SHARED_BYTES,
    LaunchOp,
    RowClass,
    SharedOp,
)
from tenfold.dialect.target.persistent import blocks_for
from tenfold.dialect.types import dtype_of, element_of
from tenfold.lowering.cuda.threads.nests import MAX_BLOCKS, is_outside
from tenfold.lowering.transforms import loops

# Rows that do not fit go to global memory, where few blocks keep them few. Where even those
# would overflow the cache, `tenfold-cuda-unmerge-rows` has taken the kernel apart.
MAX_BLOCKS_WITH_GLOBAL_ROWS = 512


def in_registers(nest: list[scf.ForOp], size: RowClass) -> dict[SSAValue, SSAValue]:
    """Make each buffer a thread's own part of it. Gives a view of that, for each."""
    views, items = {}, size.chunks * size.lanes
    for op in loops.body_of(nest[-1]):
        if isinstance(op, memref.DeallocOp):
            erase(op)
        elif isinstance(op, memref.AllocOp):
            cursor, element = Cursor.before(op), element_of(op.memref.type)
            own = cursor.value(memref.AllocaOp.get(element, shape=[items]), op.memref.name_hint)
            op.memref.replace_all_uses_with(own)
            views[own] = loops.new_view(cursor, own, [items], [1])
            views[own].owner.attributes[ALIGNED] = UnitAttr()  # type: ignore[union-attr]
            erase(op)
    return views


def whole_accesses(cursor: Cursor, size: Index, dtype: np.dtype) -> Index:
    """Rounded up, so that parts of this size all start at a multiple of 16 bytes."""
    granule = ACCESS_BYTES // dtype.itemsize
    return cursor.multiply(cursor.divide_up(size, granule), granule)


class Rows:
    """Each team gets a part of one buffer, in shared memory if all the parts fit there."""

    def __init__(self, nest: list[scf.ForOp], host: Cursor) -> None:
        self._host = host
        # The statements of a persistent kernel would all need shared memory at once.
        self._persistent_blocks = blocks_for(nest[0])
        self._sizes: dict[memref.AllocOp, Index] = {}
        self.bytes: Index = 0
        for op in nest[0].walk():
            if not isinstance(op, memref.AllocOp):
                continue
            extents = join_indices(op.memref.type.get_shape(), op.dynamic_sizes)
            if op.parent_op() is not nest[-1] or not all(is_outside(n, nest[0]) for n in extents):
                raise VerifyException(
                    "on a GPU, a nest allocates only at its points, and sizes come from outside it"
                )
            one: Index = 1
            itemsize, size = dtype_of(op.memref.type).itemsize, reduce(host.multiply, extents, one)
            self._sizes[op] = whole_accesses(host, size, dtype_of(op.memref.type))
            self.bytes = host.add(self.bytes, host.multiply(self._sizes[op], itemsize))

    def __bool__(self) -> bool:
        return bool(self._sizes)

    @property
    def surely_fit_once(self) -> bool:
        return isinstance(self.bytes, int) and 0 < self.bytes <= SHARED_BYTES

    def plan(self, teams: Index, blocks: Index) -> Index:
        """Allocate what is needed of global memory. Gives the most blocks for one launch."""
        host, self._teams = self._host, teams
        self._fit: SSAValue | None = None
        if self._persistent_blocks is not None:
            self._global = self._in_global(host.multiply(teams, self._persistent_blocks))
            return MAX_BLOCKS
        needed = host.multiply(self.bytes, teams) if self else 0
        if isinstance(needed, int) and needed <= SHARED_BYTES:
            return MAX_BLOCKS
        self._fit = host.compare(needed, "sle", SHARED_BYTES, "fit")
        blocks = host.smaller(blocks, MAX_BLOCKS_WITH_GLOBAL_ROWS)
        self._in_shared = host.choose(self._fit, teams, 0)
        self._global = self._in_global(host.choose(self._fit, 0, host.multiply(blocks, teams)))
        return host.choose(self._fit, MAX_BLOCKS, MAX_BLOCKS_WITH_GLOBAL_ROWS)

    def _in_global(self, teams: Index) -> dict[memref.AllocOp, SSAValue]:
        host = self._host
        return {
            op: loops.new_buffer(host, dtype_of(op.memref.type), host.multiply(size, teams), "rows")
            for op, size in self._sizes.items()
        }

    def place(self, launch: LaunchOp, top: Cursor, team: Index) -> None:
        """`team` numbers this thread's team within its block, and `top` is in the launch."""
        if self._persistent_blocks is not None:
            for op, size in self._sizes.items():
                among_all = top.add(top.multiply(launch.block, self._teams), team)
                move_views(op, self._global[op], top.multiply(among_all, size))
            return
        teams = self._teams if self._fit is None else self._in_shared
        if self._fit is not None:
            among_all = top.add(top.multiply(launch.block, self._teams), team)
            team = top.choose(self._fit, team, among_all)
        for op, size in self._sizes.items():
            total = Cursor.before(launch).multiply(size, teams)
            memory = top.value(SharedOp.of(dtype_of(op.memref.type), total), op.memref.name_hint)
            if self._fit is not None:
                memory = top.value(arith.SelectOp(self._fit, memory, self._global[op]), "rows")
            move_views(op, memory, top.multiply(team, size))


def move_views(alloc: Operation, memory: SSAValue, start: Index) -> None:
    for user in [use.operation for use in alloc.results[0].uses]:
        if isinstance(user, memref.ReinterpretCastOp):
            cursor, (offset, sizes, strides) = Cursor.before(user), loops.layout_of_view(user)
            view = loops.new_view(cursor, memory, sizes, strides, cursor.add(start, offset))
            view.owner.attributes = user.attributes  # type: ignore[union-attr]
            user.result.replace_all_uses_with(view)
        elif not isinstance(user, memref.DeallocOp):
            raise VerifyException(f"{user.name} must go through a memref.reinterpret_cast")
        erase(user)
    erase(alloc)
