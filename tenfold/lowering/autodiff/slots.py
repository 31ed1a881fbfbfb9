"""The shadow of a handle, which stands for a buffer that is only known at run time.

A family of buffers has one shadow, cut into slots. Each buffer has a slot, and the forward program
carries a handle's slot along with it. So shadows alias exactly where their buffers do.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.control_flow import blocks_in, handed_on, is_handle, is_in_loop, origins_of
from tenfold.dialect.expr import Formula
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.references import AllocOp, layout_of, root_of
from tenfold.dialect.types import INT64, dtype_of, extents_of
from tenfold.lowering.autodiff.activity import Families, Family
from tenfold.lowering.autodiff.shadow import load, store
from tenfold.lowering.transforms.loop_carried import (
    Values,
    add_arguments,
    add_operands,
    add_results,
    at_end,
    at_start,
    op_around,
)


class Slots(Families):
    """`cursor` is where the reverse program starts a loop or a branch of the outermost level."""

    def __init__(self, function: FuncOp, cursor: Cursor) -> None:
        super().__init__(function.body.block.ops)
        self._body, self._cursor = function.body.block, cursor
        self._slots: dict[SSAValue, SSAValue | int] = {}
        self._sizes: dict[Family, tuple[int, Any]] = {}

    def describe(self, owner: Any) -> tuple[np.dtype, Layout]:
        if isinstance(owner, Family):
            count, width = self._size_of(owner)
            return dtype_of(owner.roots[0].type), Layout.dense((count * width,))
        is_root = isinstance(owner.type, MemRefType)
        layout = layout_of(owner) if is_root else Layout.dense(extents_of(owner))
        return dtype_of(owner.type), layout

    def start_of(self, root: SSAValue) -> Any:
        owner: Hashable = self.owner_of(root)
        if not isinstance(owner, Family):
            return None
        _, width = self._size_of(owner)
        return Size.of(self._slots[root]) * width

    def _size_of(self, family: Family) -> tuple[int, Any]:
        """How many slots it has, and how wide each is."""
        if family not in self._sizes:
            self._sizes[family] = self._assign(family), self._width(family)
        return self._sizes[family]

    def _assign(self, family: Family) -> int:
        handles = [root for root in family.roots if is_handle(root)]
        flow = dict.fromkeys(
            op_around(handle.owner) if isinstance(handle.owner, Block) else handle.owner
            for handle in handles
        )
        members = set(family.roots)

        def own(values: Values) -> list[SSAValue]:
            return [value for value in values if root_of(value) in members]

        for op in flow:
            for block in blocks_in(op):
                types = [i64] * len(arguments := own(block.args))
                self._slots.update(zip(arguments, add_arguments(block, types), strict=True))
            types = [i64] * len(results := own(op.results))
            self._slots.update(zip(results, add_results(op, types), strict=True))
        count = 0
        for origin in family.roots:
            if not is_handle(origin):
                count += self._place(origin, count, set(handles))
        for op in flow:
            if not isinstance(op, scf.IfOp):
                add_operands(op, self._values(Cursor.before(op), own(op.operands)))
            for block in blocks_in(op):
                add_operands(block.last_op, self._values(at_end(block), own(handed_on(block))))
        return count

    def _values(self, cursor: Cursor, references: Values) -> Values:
        slots = (self._slots[root_of(reference)] for reference in references)
        return [cursor.constant(INT64.type(n)) if isinstance(n, int) else n for n in slots]

    def _place(self, origin: SSAValue, first: int, handles: set[SSAValue]) -> int:
        """An allocation in a loop takes a slot that no handle holds. Gives how many it needs."""
        self._slots[origin], op = first, origin.owner
        if not isinstance(op, AllocOp) or op.parent is None or not is_in_loop(op.parent):
            return 1
        rivals = [h for h in _defined_before(op) if h in handles and origin in origins_of(h)]
        cursor = Cursor.before(op)
        held = [Formula.of_size(cursor, Size.of(self._slots[handle])) for handle in rivals]
        slot = Formula.of_size(cursor, first)
        for _ in held:
            slot = reduce(operator.or_, (slot == other for other in held)).select(slot + 1, slot)
        self._slots[origin] = slot.value if held else first
        return len(held) + 1

    def _width(self, family: Family) -> Any:
        """That of the largest buffer. With run-time sizes, the forward program keeps track."""
        origins = [root for root in family.roots if not is_handle(root)]
        varying = [root for root in origins if not layout_of(root).is_static]
        fixed = max((layout_of(r).span.stop for r in origins if r not in varying), default=0)
        if not varying:
            return fixed
        start = at_start(self._body)
        widest = start.allocate(INT64, Layout.dense(()), "widest")
        store(Formula.of_size(start, fixed), widest, 0)
        for root in varying:
            assert isinstance(root.owner, Operation)
            cursor = Cursor.before(root.owner)
            store(load(cursor, widest, 0).maximum(layout_of(root).size), widest, 0)
        return Size.of(load(self._cursor, widest, 0).value)


def _defined_before(op: Operation) -> Iterator[SSAValue]:
    """The values that it could use."""
    while not isinstance(op, FuncOp):
        assert op.parent is not None
        earlier = op.prev_op
        while earlier is not None:
            yield from earlier.results
            earlier = earlier.prev_op
        yield from op.parent.args
        op = op_around(op.parent)
