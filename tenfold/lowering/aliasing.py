"""Which memory two kernels may share, and along which axes they can then run together."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from tenfold.dialect.accesses import AccessOp, extent_of
from tenfold.dialect.indexed import ScatterOp
from tenfold.dialect.kernels import KernelOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.program import overlaps_of
from tenfold.dialect.references import WriteOp, root_of

# An axis of an access: its extent and its stride.
Step = tuple[int, int]


class Aliasing:
    def __init__(self, function: FuncOp) -> None:
        self._overlaps = overlaps_of(function)

    def roots_near(self, root: SSAValue) -> list[SSAValue]:
        """The roots whose memory `root` may share, itself included."""
        return [root, *self._overlaps.get(root, ())]

    def writes_near(self, ops: Iterable[Operation]) -> dict[SSAValue, list[WriteOp | ScatterOp]]:
        """For each root, those of the ops that may change its memory, in order."""
        writes: dict[SSAValue, list[WriteOp | ScatterOp]] = defaultdict(list)
        for op in ops:
            if isinstance(op, WriteOp | ScatterOp):
                for root in self.roots_near(root_of(op.reference)):
                    writes[root].append(op)
        return writes


def _layout(steps: Sequence[Step], offset: int) -> Layout:
    return Layout(tuple(n for n, _ in steps), tuple(s for _, s in steps), offset)


@dataclass(frozen=True)
class Footprint:
    """The elements that one access reaches over a whole kernel. Equal ones reach the same."""

    root: SSAValue
    steps: tuple[Step, ...] = ()
    """One for each axis of the kernel."""
    inner: tuple[Step, ...] = ()
    """Those of the kernels inside it, sorted."""
    offset: int = 0
    outer: frozenset[object] = frozenset()
    """The terms that are fixed while the kernel runs."""
    is_exact: bool = True
    """False where the elements depend on data, or on sizes that are not known yet."""

    @staticmethod
    def of(access: AccessOp, kernel: KernelOp) -> Footprint:
        address, root = access.address, root_of(access.buffer)
        extents = [extent for extent in kernel.extents if isinstance(extent, int)]
        if len(extents) != len(kernel.axes):
            return Footprint(root, is_exact=False)
        strides, inner, outer = [0] * len(extents), [], []
        for stride, index in address.terms:
            extent = extent_of(index)
            if not kernel.is_ancestor(index.owner):
                outer.append((stride, index))
            elif not (
                isinstance(index, BlockArgument)
                and isinstance(stride, int)
                and isinstance(extent, int)
            ):
                return Footprint(root, is_exact=False)
            elif index.block is kernel.body.block:
                strides[index.index] += stride * (extent != 1)
            else:
                inner.append((extent, stride))
        steps = tuple(zip(extents, strides, strict=True))
        return Footprint(root, steps, tuple(sorted(inner)), address.constant, frozenset(outer))

    def is_comparable(self, other: Footprint) -> bool:
        same_base = self.root is other.root and self.outer == other.outer
        return same_base and self.is_exact and other.is_exact

    def may_intersect(self, other: Footprint) -> bool:
        """For footprints whose roots are near each other."""
        if not self.is_comparable(other):
            return True
        mine, theirs = (_layout(f.steps + f.inner, f.offset) for f in (self, other))
        return mine == theirs or mine.may_intersect(theirs)

    def row(self, shared: Sequence[int]) -> list[Step]:
        """The steps within one iteration of the `shared` axes."""
        own = (step for axis, step in enumerate(self.steps) if axis not in shared)
        return sorted(step for step in (*own, *self.inner) if step[1])

    def row_size(self, shared: Sequence[int]) -> int:
        return math.prod(extent for extent, _ in self.row(shared))


def stay_apart(a: Footprint, a_axes: Sequence[int], b: Footprint, b_axes: Sequence[int]) -> bool:
    """Whether `a` and `b`, one of them a store, only meet where the paired axes are equal."""
    if not a.is_comparable(b):
        return False
    shared = [a.steps[axis] for axis in a_axes]
    if shared != [b.steps[axis] for axis in b_axes]:
        return False
    rows = (a.row(a_axes), a.offset), (b.row(b_axes), b.offset)
    if rows[0] == rows[1]:
        return True
    spans = [_layout(*row).span for row in rows]
    width = max(span.stop for span in spans) - min(span.start for span in spans)
    return not _layout([*shared, (width, 1)], 0).may_repeat_elements()
