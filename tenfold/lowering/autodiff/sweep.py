"""The state of the reverse sweep through one block, which is all that a VJP rule works with."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import block_of
from tenfold.dialect.expr import Expr
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.references import root_of
from tenfold.dialect.tensor.values import BroadcastOp
from tenfold.dialect.types import extents_of
from tenfold.lowering.autodiff.activity import Owner
from tenfold.lowering.autodiff.cotangent import Cotangent
from tenfold.lowering.autodiff.shadow import Shadow
from tenfold.lowering.autodiff.slots import Slots


@dataclass(frozen=True)
class Request:
    """What the rules may know of the `tenfold.grad` that they work for."""

    sources: frozenset[Owner]
    """The variables at which the sweep ends. No rule follows, so they need no mask."""
    order: int
    """The highest derivative that may be taken: 1, and one more for each request around it."""


def is_scalar(owner: Owner) -> bool:
    return isinstance(owner, SSAValue) and not isinstance(owner.type, TensorType | MemRefType)


class Sweep:
    """The cotangents found so far in one forward block, and the builder for its reverse code.

    `active` holds the owners that need a cotangent. `outer` is the sweep of the block around.
    """

    def __init__(
        self,
        block: Block,
        builder: OpBuilder,
        active: Container[Owner],
        slots: Slots,
        request: Request,
        outer: Sweep | None = None,
    ) -> None:
        self.block, self.builder, self.shadows = block, builder, dict[Owner, Shadow]()
        self._active, self._slots, self.request, self._outer = active, slots, request, outer
        self._is_in_flow = not isinstance(block.parent_op(), FuncOp)

    def is_active(self, value: SSAValue) -> bool:
        return self._slots.owner_of(value) in self._active

    def primal(self, value: SSAValue, *, as_tensor: bool = False) -> Expr:
        """A forward value. A repeated scalar is given as the scalar, so work on it is done once."""
        op = value.owner
        if isinstance(op, BroadcastOp) and not (as_tensor or isinstance(op.input.type, TensorType)):
            value = op.input
        return Expr(self.builder, value)

    def shadow(self, reference: SSAValue, layout: Layout) -> tuple[Shadow, Layout]:
        """The shadow of a buffer, and the view of it that corresponds to a view of the buffer."""
        shadow = self._shadow_of(self._slots.owner_of(reference))
        return shadow, layout.moved(self._slots.start_of(root_of(reference)))

    def is_outside(self, owner: Owner) -> bool:
        """Whether the owner's cotangent outlasts this block."""
        is_own = isinstance(owner, SSAValue) and block_of(owner) is self.block
        return self._outer is not None and not is_own

    def _borrows(self, owner: Owner) -> bool:
        """Whether the shadow is an outer one's memory. A scalar's cotangent is yielded instead."""
        return self.is_outside(owner) and not is_scalar(owner)

    def _shadow_of(self, owner: Owner) -> Shadow:
        if owner not in self.shadows:
            dtype, layout = self._slots.describe(owner)
            home = None
            if self._outer is not None and self._borrows(owner):
                home = self._outer._shadow_of(owner).lent()
            zero = Expr.of_number(self.builder, dtype.type(0))
            self.shadows[owner] = Shadow(
                zero,
                layout,
                by_element=self._is_in_flow,
                home=home,
                keeps_mask=owner not in self.request.sources,
            )
        return self.shadows[owner]

    def has_reached(self, reference: SSAValue) -> bool:
        """Whether a buffer may have a cotangent yet. Outer memory may, from a later iteration."""
        owner = self._slots.owner_of(reference)
        return owner in self.shadows or (self._borrows(owner) and owner in self._active)

    def add(self, value: SSAValue, part: Expr | Cotangent, through: Layout | None = None) -> None:
        """Add to a value's cotangent, `through` a view of it as if it lay in memory in C order."""
        if self.is_active(value):
            self._shadow_of(value).add(through or Layout.dense(extents_of(value)), part)

    def cotangent(self, value: SSAValue) -> Cotangent | None:
        """The sum of what has been added for a value; None if that is zero."""
        if value not in self.shadows:
            return None
        total = self.shadows[value].get(Layout.dense(extents_of(value)))
        if total is not None and self._is_in_flow and is_scalar(value):
            return total.map(Expr.item)  # so that the rules which follow need no kernel
        return total
