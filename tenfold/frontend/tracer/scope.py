"""One block of the IR that a trace is filling: the function's own, or a loop's or a branch's."""

from __future__ import annotations

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, SSAValue

from tenfold.dialect.builder import Cursor


class Scope:
    """An op with regions is inserted last, so an outer scope can still get ops before it."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent, self.block = parent, Block()
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.cursor: Cursor = (
            Cursor(self.block) if parent is None else parent.cursor.inside(self.block)
        )
        # Asking again gives the same value; for a read, until the next write.
        self.views: dict[object, SSAValue] = {}
        self.reads: dict[object, SSAValue] = {}
        self.computed: dict[object, tuple[object, SSAValue]] = {}

    def recall(self, key: object) -> SSAValue | None:
        """A tensor from an outer scope would have to go through memory, so it is made again."""
        scope: Scope | None = self
        while scope is not None:
            if (found := scope.computed.get(key)) is not None:
                return (
                    found[1] if scope is self or not isinstance(found[1].type, TensorType) else None
                )
            scope = scope.parent
        return None

    def around(self, block: Block | None) -> Scope | None:
        """This scope or the outer one that has the block; None if that has ended."""
        scope: Scope | None = self
        while scope is not None and scope.block is not block:
            scope = scope.parent
        return scope

    def home_of(self, value: SSAValue) -> Scope | None:
        owner = value.owner
        return self.around(owner if isinstance(owner, Block) else owner.parent)
