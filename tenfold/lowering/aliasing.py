"""Which memory two kernels may share, and along which axes they can then run together."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from tenfold.dialect.accesses import AccessOp, StoreOp, extent_of
from tenfold.dialect.flow import incoming, is_flow, is_handle, origins_of
from tenfold.dialect.indexed import ScatterOp
from tenfold.dialect.kernels import KernelOp
from tenfold.dialect.layout import Index, Layout, reach_of
from tenfold.dialect.program import overlaps_of
from tenfold.dialect.references import WriteOp, root_of
from tenfold.dialect.sizes import Size, SizeOp, is_static
from tenfold.lowering.loops import TINY_EXTENT
from tenfold.lowering.tensors import LIKELY_EXTENT

# An axis of an access: its extent and its stride, each an int or a `Size`.
Step = tuple[int, int]


class Aliasing:
    def __init__(self, function: FuncOp) -> None:
        self._overlaps = overlaps_of(function)
        self._near: dict[SSAValue, list[SSAValue]] = {}
        self._age: dict[SSAValue, int] = {}
        self._answers: dict[tuple[SSAValue, SSAValue], bool] = {}
        if any(map(is_flow, function.body.block.ops)):
            self._age = {value: age for age, value in enumerate(_references_in(function))}
        handles = list(filter(is_handle, self._age))
        sources = (root_of(source) for handle in handles for source in incoming(handle))
        self._origins = {root: origins_of(root) for root in (*handles, *sources, *self._overlaps)}

    def roots_near(self, root: SSAValue) -> list[SSAValue]:
        """The roots whose memory `root` may share, itself included."""
        if root not in self._origins:
            return [root]
        if root not in self._near:
            reach = self._origins[root].union(
                *(self._overlaps.get(o, ()) for o in self._origins[root])
            )
            others = (
                o for o, own in self._origins.items() if o is not root and not reach.isdisjoint(own)
            )
            self._near[root] = [root, *(other for other in others if self._may_alias(root, other))]
        return self._near[root]

    def _may_alias(self, first: SSAValue, second: SSAValue) -> bool:
        """Follow the later root back to what it came from.

        Two handles of one loop go back together, so that buffers which swap stay apart.
        """
        pairs, seen = [(first, second)], {(first, second)}
        for a, b in pairs:
            if (known := self._answers.get((a, b))) is False:
                continue
            if known or a is b or b in self._overlaps.get(a, ()):
                self._answers[first, second] = self._answers[second, first] = True
                return True
            if self._age.get(a, 0) < self._age.get(b, 0):
                a, b = b, a
            if not is_handle(a):
                continue  # new memory, or two arguments that are apart
            mine = incoming(a)
            theirs = incoming(b) if b.owner is a.owner else [b] * len(mine)
            for pair in zip(map(root_of, mine), map(root_of, theirs), strict=True):
                if pair not in seen:
                    seen.add(pair)
                    pairs.append(pair)
        self._answers |= dict.fromkeys(seen, False)
        return False

    def writes_near(self, ops: Iterable[Operation]) -> dict[SSAValue, list[Operation]]:
        """For each root, those of the ops that may change its memory, in order."""
        writes: dict[SSAValue, list[Operation]] = defaultdict(list)
        for op in ops:
            near = (root for written in roots_written_by(op) for root in self.roots_near(written))
            for root in dict.fromkeys(near):
                writes[root].append(op)
        return writes


def roots_written_by(op: Operation) -> Iterator[SSAValue]:
    """By the op itself, or in its regions. A library call only fills what nothing has read yet."""
    for inner in op.walk() if op.regions else (op,):
        if isinstance(inner, WriteOp | ScatterOp | StoreOp):
            yield root_of(inner.operands[1])


def _references_in(parent: Operation) -> Iterator[SSAValue]:
    """In the order in which they are defined."""
    for block in (block for region in parent.regions for block in region.blocks):
        yield from (value for value in block.args if isinstance(value.type, MemRefType))
        for op in block.ops:
            yield from _references_in(op) if op.regions else ()
            yield from (value for value in op.results if isinstance(value.type, MemRefType))


def _sorted(steps: Iterable[Step]) -> list[Step]:
    return sorted(steps, key=lambda step: [n if is_static([n]) else reach_of(n) for n in step])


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
    """False where the elements depend on data, or on indices that are no polynomials."""

    @staticmethod
    def of(access: AccessOp, kernel: KernelOp) -> Footprint:
        address, root = access.address, root_of(access.buffer)

        def fixed(number: Index | None) -> Any:
            """None unless it is the same all through the kernel."""
            if number is None or isinstance(number, int):
                return number
            is_size = isinstance(number.owner, SizeOp) and not kernel.is_ancestor(number.owner)
            return Size.of(number) if is_size else None

        if None in (extents := list(map(fixed, kernel.extents))):
            return Footprint(root, is_exact=False)
        strides, inner, outer = [0] * len(extents), [], []
        for stride, index in address.terms:
            extent, step = fixed(extent_of(index)), fixed(stride)
            if not kernel.is_ancestor(index.owner):
                outer.append((stride, index))
            elif not isinstance(index, BlockArgument) or None in (extent, step):
                return Footprint(root, is_exact=False)
            elif index.block is kernel.body.block:
                strides[index.index] += step * (extent != 1)
            else:
                inner.append((extent, step))
        steps = tuple(zip(extents, strides, strict=True))
        return Footprint(root, steps, tuple(_sorted(inner)), address.constant, frozenset(outer))

    def is_comparable(self, other: Footprint) -> bool:
        same_base = self.root is other.root and self.outer == other.outer
        return same_base and self.is_exact and other.is_exact

    def may_intersect(self, other: Footprint) -> bool:
        """For footprints whose roots are near each other."""
        if not self.is_comparable(other):
            return True
        mine, theirs = (_layout(f.steps + f.inner, f.offset) for f in (self, other))
        return mine == theirs or mine.may_intersect(theirs)

    def shares_lines_with(self, other: Footprint) -> bool:
        """Whether it reaches the same elements, or those in between, as of a complex array."""
        if not self.is_comparable(other) or (self.steps, self.inner) != (other.steps, other.inner):
            return False
        gap = min((reach_of(stride) for _, stride in self.row(())), default=1)
        return abs(self.offset - other.offset) < min(gap, TINY_EXTENT)

    def row(self, shared: Sequence[int]) -> list[Step]:
        """The steps within one iteration of the `shared` axes."""
        own = (step for axis, step in enumerate(self.steps) if axis not in shared)
        return _sorted(step for step in (*own, *self.inner) if step[1] != 0)

    def row_size(self, shared: Sequence[int]) -> int:
        return math.prod(n if is_static([n]) else LIKELY_EXTENT for n, _ in self.row(shared))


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
    if not all(map(is_static, (*shared, *rows[0][0], *rows[1][0]))):
        return False
    spans = [_layout(*row).span for row in rows]
    width = max(span.stop for span in spans) - min(span.start for span in spans)
    return not _layout([*shared, (width, 1)], 0).may_repeat_elements()
