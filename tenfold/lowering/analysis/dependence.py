"""The dependence test: which elements two kernels' accesses reach, and where those can meet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import BlockArgument, SSAValue

from tenfold.dialect.kernel.accesses import AccessOp, extent_of
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.layout import Index, Layout, stride_magnitude
from tenfold.dialect.sizes import Size, SizeOp, is_static
from tenfold.dialect.tensor.references import root_of
from tenfold.lowering.analysis.cost import TINY_EXTENT
from tenfold.lowering.analysis.tensors import LIKELY_EXTENT

# An axis of an access: its extent and its stride, each an int or a `Size`.
Dimension = tuple[int, int]


def _sorted(steps: Iterable[Dimension]) -> list[Dimension]:
    return sorted(
        steps, key=lambda step: [n if is_static([n]) else stride_magnitude(n) for n in step]
    )


def _layout(steps: Sequence[Dimension], offset: int) -> Layout:
    return Layout(tuple(n for n, _ in steps), tuple(s for _, s in steps), offset)


@dataclass(frozen=True)
class Footprint:
    """The elements that one access reaches over a whole kernel. Equal ones reach the same."""

    root: SSAValue
    steps: tuple[Dimension, ...] = ()
    """One for each axis of the kernel."""
    inner: tuple[Dimension, ...] = ()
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
        """Whether two footprints may share an element, given that their roots may alias."""
        if not self.is_comparable(other):
            return True
        mine, theirs = (_layout(f.steps + f.inner, f.offset) for f in (self, other))
        return mine == theirs or mine.may_intersect(theirs)

    def shares_lines_with(self, other: Footprint) -> bool:
        """Whether it reaches the same elements, or those in between, as of a complex array."""
        if not self.is_comparable(other) or (self.steps, self.inner) != (other.steps, other.inner):
            return False
        gap = min((stride_magnitude(stride) for _, stride in self.row(())), default=1)
        return abs(self.offset - other.offset) < min(gap, TINY_EXTENT)

    def row(self, shared: Sequence[int]) -> list[Dimension]:
        """The steps within one iteration of the `shared` axes."""
        own = (step for axis, step in enumerate(self.steps) if axis not in shared)
        return _sorted(step for step in (*own, *self.inner) if step[1] != 0)

    def row_size(self, shared: Sequence[int]) -> int:
        return math.prod(n if is_static([n]) else LIKELY_EXTENT for n, _ in self.row(shared))


def meet_only_in_step(
    a: Footprint, a_axes: Sequence[int], b: Footprint, b_axes: Sequence[int]
) -> bool:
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
