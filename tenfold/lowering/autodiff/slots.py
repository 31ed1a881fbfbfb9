"""The shadows of carried buffers, whose memory is only known at run time.

In a loop that swaps two buffers, a read of the first reaches each allocation alternately. So
an alias class has one shadow, cut into *slots*, one for each buffer. The forward program carries
a slot's number beside each carried buffer, and shadows then alias exactly where their buffers do:

    scf.for ... iter_args(%a = %x, %b = %y, %slot_a = 0, %slot_b = 1) {
      scf.yield %b, %a, %slot_b, %slot_a
    }
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import (
    blocks_in,
    is_carried_buffer,
    is_in_loop,
    ops_before,
    origins_of,
    yielded_by,
)
from tenfold.dialect.expr import Expr
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.references import AllocOp, layout_of, root_of
from tenfold.dialect.types import INT64, dtype_of, extents_of
from tenfold.lowering.autodiff.activity import AliasClass, AliasClasses, Owner, refuse_host_call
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


class Slots(AliasClasses):
    """The layout of each owner's shadow. Slots are added to the forward program on first use.

    `builder` is where the reverse sweep starts a loop or a branch of the outermost level.
    """

    def __init__(self, function: FuncOp, builder: OpBuilder) -> None:
        super().__init__(function.body.block.ops)
        self._body, self._builder = function.body.block, builder
        self._slots: dict[SSAValue, SSAValue | int] = {}
        self._sizes: dict[AliasClass, tuple[int, Any]] = {}

    def describe(self, owner: Owner) -> tuple[np.dtype, Layout]:
        """The dtype and the layout of an owner's shadow."""
        if isinstance(owner, AliasClass):
            count, width = self._size_of(owner)
            return dtype_of(owner.roots[0].type), Layout.dense((count * width,))
        if isinstance(owner.owner, HostCallOp):
            refuse_host_call(owner.owner)
        is_root = isinstance(owner.type, MemRefType)
        layout = layout_of(owner) if is_root else Layout.dense(extents_of(owner))
        return dtype_of(owner.type), layout

    def start_of(self, root: SSAValue) -> Dim:
        """Where a buffer's slot starts in its shadow."""
        if not isinstance(owner := self.owner_of(root), AliasClass):
            return 0
        _, width = self._size_of(owner)
        return Size.of(self._slots[root]) * width

    def _size_of(self, aliases: AliasClass) -> tuple[int, Any]:
        """How many slots an alias class has, and how wide each is."""
        if aliases not in self._sizes:
            self._sizes[aliases] = self._assign(aliases), self._width(aliases)
        return self._sizes[aliases]

    def _assign(self, aliases: AliasClass) -> int:
        carried = [root for root in aliases.roots if is_carried_buffer(root)]
        flow = dict.fromkeys(
            op_around(buffer.owner) if isinstance(buffer.owner, Block) else buffer.owner
            for buffer in carried
        )
        members = set(aliases.roots)

        def own(values: Values) -> list[SSAValue]:
            return [value for value in values if root_of(value) in members]

        for op in flow:
            for block in blocks_in(op):
                types = [i64] * len(arguments := own(block.args))
                self._slots.update(zip(arguments, add_arguments(block, types), strict=True))
            types = [i64] * len(results := own(op.results))
            self._slots.update(zip(results, add_results(op, types), strict=True))
        count = 0
        for origin in aliases.roots:
            if not is_carried_buffer(origin):
                count += self._choose_slot(origin, count, set(carried))
        for op in flow:
            if not isinstance(op, scf.IfOp):
                add_operands(op, self._values(OpBuilder.before(op), own(op.operands)))
            for block in blocks_in(op):
                add_operands(block.last_op, self._values(at_end(block), own(yielded_by(block))))
        return count

    def _values(self, builder: OpBuilder, references: Values) -> Values:
        slots = (self._slots[root_of(reference)] for reference in references)
        return [builder.constant(INT64.type(n)) if isinstance(n, int) else n for n in slots]

    def _choose_slot(self, origin: SSAValue, first: int, carried: set[SSAValue]) -> int:
        """Give a buffer a slot, in a loop one that is not in use. Returns how many it needs."""
        self._slots[origin], op = first, origin.owner
        if not isinstance(op, AllocOp) or op.parent is None or not is_in_loop(op.parent):
            return 1
        rivals = [h for h in _defined_before(op) if h in carried and origin in origins_of(h)]
        builder = OpBuilder.before(op)
        held = [Expr.of_size(builder, Size.of(self._slots[buffer])) for buffer in rivals]
        slot = Expr.of_size(builder, first)
        for _ in held:
            slot = reduce(operator.or_, (slot == other for other in held)).select(slot + 1, slot)
        self._slots[origin] = slot.value if held else first
        return len(held) + 1

    def _width(self, aliases: AliasClass) -> Any:
        """The size of the largest buffer. If that varies, the forward program keeps track."""
        origins = [root for root in aliases.roots if not is_carried_buffer(root)]
        varying = [root for root in origins if not layout_of(root).is_static]
        fixed = max((layout_of(r).span.stop for r in origins if r not in varying), default=0)
        if not varying:
            return fixed
        start = at_start(self._body)
        widest = start.allocate(INT64, Layout.dense(()), "widest")
        store(Expr.of_size(start, fixed), widest, 0)
        for root in varying:
            assert isinstance(root.owner, Operation)
            builder = OpBuilder.before(root.owner)
            store(load(builder, widest, 0).maximum(layout_of(root).size), widest, 0)
        return Size.of(load(self._builder, widest, 0).value)


def _defined_before(op: Operation) -> Iterator[SSAValue]:
    """The values that dominate an op."""
    while not isinstance(op, FuncOp):
        assert op.parent is not None
        yield from (result for earlier in ops_before(op) for result in earlier.results)
        yield from op.parent.args
        op = op_around(op.parent)
