"""How two accesses to memory relate, which decides whether they may be fused or reordered."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.program import overlaps_of
from tenfold.dialect.references import layout_of, root_of


@dataclass(frozen=True)
class Access:
    root: SSAValue
    layout: Layout | None
    """None where the elements are only known at run time."""

    @staticmethod
    def of(root: SSAValue, layout: Layout | None) -> Access:
        """Accesses that reach the same elements in the same order compare equal."""
        return Access(root, layout and layout.canonical)

    @staticmethod
    def through(reference: SSAValue) -> Access:
        return Access.of(root_of(reference), layout_of(reference))


class Relation(Enum):
    DISJOINT = "no element in common"
    ALIGNED = "the same element at the same index"
    CROSSED = "anything else"


class Aliasing:
    def __init__(self, function: FuncOp) -> None:
        self._overlaps = overlaps_of(function)

    def roots_near(self, root: SSAValue) -> list[SSAValue]:
        """The roots whose memory `root` may share, itself included."""
        return [root, *self._overlaps.get(root, ())]

    def relate(self, a: Access, b: Access) -> Relation:
        if a.root is not b.root:
            return Relation.CROSSED if b.root in self.roots_near(a.root) else Relation.DISJOINT
        if a.layout is None or b.layout is None:
            return Relation.CROSSED
        if a.layout == b.layout:
            return Relation.ALIGNED
        return Relation.CROSSED if a.layout.may_intersect(b.layout) else Relation.DISJOINT
