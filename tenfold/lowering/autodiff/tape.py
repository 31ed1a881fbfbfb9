"""What an op's rule for gradients works with: forward values, and the cotangents so far."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.control_flow import block_of
from tenfold.dialect.expr import Formula, Masked
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.references import root_of
from tenfold.dialect.tensor.values import BroadcastOp
from tenfold.dialect.types import Shape, extents_of
from tenfold.lowering.autodiff.shadow import Section, Shadow, positions


class Owners(Protocol):
    """A shadow belongs to a value, to a buffer, or to the buffers that one handle may stand for."""

    def owner_of(self, value: SSAValue) -> Hashable: ...

    def describe(self, owner: Any) -> tuple[np.dtype, Layout]:
        """Its shadow."""

    def start_of(self, root: SSAValue) -> Any:
        """Where its slot starts. None for a buffer that has a shadow of its own."""


@dataclass(frozen=True)
class Request:
    """What the rules may know of the `tenfold.grad` that they work for."""

    sources: frozenset[Hashable]
    """The variables at which the walk ends. No rule follows, so they need no mask."""
    order: int
    """The highest derivative that may be taken: 1, and one more for each request around it."""


def is_scalar(owner: Hashable) -> bool:
    return isinstance(owner, SSAValue) and not isinstance(owner.type, TensorType | MemRefType)


class Tape:
    """For one forward block. A rule simply uses forward values, wherever they are defined."""

    def __init__(
        self,
        block: Block,
        cursor: Cursor,
        active: Container[Hashable],
        owners: Owners,
        request: Request,
        outer: Tape | None = None,
    ) -> None:
        """`active` holds the owners that depend on a variable."""
        self.block, self.cursor, self.shadows = block, cursor, dict[Hashable, Shadow]()
        self._active, self._owners, self.request, self._outer = active, owners, request, outer
        self._is_in_flow = not isinstance(block.parent_op(), FuncOp)

    def wants(self, value: SSAValue) -> bool:
        return self._owners.owner_of(value) in self._active

    def forward(self, value: SSAValue, *, as_tensor: bool = False) -> Formula:
        """A repeated scalar is given as the scalar, so that work on it is done once."""
        op = value.owner
        if isinstance(op, BroadcastOp) and not (as_tensor or isinstance(op.input.type, TensorType)):
            value = op.input
        return Formula(self.cursor, value)

    def shadow(self, reference: SSAValue) -> Shadow | Section:
        shadow = self.shadow_of(self._owners.owner_of(reference))
        start = self._owners.start_of(root_of(reference))
        return shadow if start is None else Section(shadow, start)

    def is_outside(self, owner: Hashable) -> bool:
        """Whether its cotangent outlasts this block."""
        is_own = isinstance(owner, SSAValue) and block_of(owner) is self.block
        return self._outer is not None and not is_own

    def _borrows(self, owner: Hashable) -> bool:
        """The cotangent of an outer scalar is handed on as a value, and any other in memory."""
        return self.is_outside(owner) and not is_scalar(owner)

    def shadow_of(self, owner: Hashable) -> Shadow:
        if owner not in self.shadows:
            dtype, layout = self._owners.describe(owner)
            home = None
            if self._outer is not None and self._borrows(owner):
                home = self._outer.shadow_of(owner).lent()
            zero = Formula.constant(self.cursor, dtype.type(0))
            self.shadows[owner] = Shadow(
                zero,
                layout,
                by_element=self._is_in_flow,
                home=home,
                keeps_mask=owner not in self.request.sources,
            )
        return self.shadows[owner]

    def has_reached(self, root: SSAValue) -> bool:
        """Outer memory may have been, by a later iteration."""
        owner = self._owners.owner_of(root)
        return owner in self.shadows or (self._borrows(owner) and owner in self._active)

    def add(self, value: SSAValue, part: Formula | Masked, through: Layout | None = None) -> None:
        """`through` is a view of the value, as if that lay in memory in C order."""
        if self.wants(value):
            self.shadow_of(value).add(through or Layout.dense(extents_of(value)), part)

    def cotangent(self, value: SSAValue) -> Masked | None:
        if value not in self.shadows:
            return None
        total = self.shadows[value].get(Layout.dense(extents_of(value)))
        if total is not None and self._is_in_flow and is_scalar(value):
            return total.map(Formula.item)  # so that the rules which follow need no kernel
        return total

    def overwritten(self, reference: SSAValue, layout: Layout, value: SSAValue) -> None:
        """What was there before had no effect on anything after."""
        shadow = self.shadow(reference)
        if self.wants(value) and (cotangent := shadow.get(layout)) is not None:
            self.add(value, cotangent)
        shadow.clear(layout)

    def gather(
        self, reference: SSAValue, indices: Sequence[SSAValue], before: Operation | None = None
    ) -> Formula:
        """Now, or at an earlier point of the program."""
        cursor = self.cursor if before is None else Cursor.before(before)
        return Formula(self.cursor, cursor.value(GatherOp.of(reference, indices)))

    def positions(self, shape: Shape) -> Formula:
        """Each element's number in C order."""
        return positions(self.cursor, Layout.dense(shape))
