"""Strip-mining, tiling and interchange of loop nests.

`strip_mine` changes a loop in place. The others build new loops beside a nest, so that a pass
reads like a Halide schedule, and ends by moving the old body in:

    spans, builder = tile(builder, {i: 64, j: 512})       # parallel, over tiles
    strip, builder = spans[i].strips(builder, 8, "strip")
    builder = reorder(builder, [spans[j], strip])         # a strip's rows go innermost
    move(body_of(j), builder)
    erase(i)
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import Mark, Width
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.dialect.types import INDEX
from tenfold.lowering.analysis.nests import carried_args, end_of, index_of
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import compute
from tenfold.lowering.transforms.rewriting import ValueMap, move, replace_values


class Span(NamedTuple):
    """Part of a loop's range: the loop, and new bounds for it."""

    axis: scf.ForOp
    start: SSAValue
    stop: Index

    @staticmethod
    def whole(axis: scf.ForOp) -> Span:
        return Span(axis, axis.lb, axis.ub)

    @staticmethod
    def nth_strip(builder: OpBuilder, axis: scf.ForOp, number: Index, size: Index) -> Span:
        """One of the strips of `size` iterations, counted from 0. The last may be shorter."""
        start = builder.index(builder.multiply(number, size))
        return Span(axis, start, builder.block_end(start, size, axis.ub))

    def starts(
        self, builder: OpBuilder, step: Index, name: str | None
    ) -> tuple[SSAValue, OpBuilder]:
        """Insert a loop over the span, and give its index with a builder inside it."""
        loop, inside = loops.new_loop(builder, self.start, self.stop, step, name)
        return index_of(loop), inside

    def strips(self, builder: OpBuilder, size: Index, name: str) -> tuple[Span, OpBuilder]:
        """Strip-mine the span: insert a loop over its strips, and give the current one."""
        start, inside = self.starts(builder, size, name)
        return Span(self.axis, start, inside.block_end(start, size, self.stop)), inside

    def part(self, builder: OpBuilder, within: Span) -> Span:
        """The span's intersection with a range that is counted from the span's own start."""
        start, stop = (builder.smaller(builder.add(self.start, n), self.stop) for n in within[1:])
        return Span(self.axis, builder.index(start), stop)

    def loop(
        self, builder: OpBuilder, values: ValueMap, mark: Mark | None = None, name: str = ""
    ) -> OpBuilder:
        """Insert a loop over the elements, whose index takes the part of the axis's in `values`."""
        own = index_of(self.axis)
        loop, inside = loops.new_loop(builder, self.start, self.stop, 1, name or own.name_hint)
        values[own] = index_of(loop)
        if mark is not None:
            mark.mark(loop)
        return inside

    def clone(self, builder: OpBuilder, values: ValueMap) -> scf.ForOp:
        """Insert a copy of the axis, body and all, that runs over the span alone."""
        stop = builder.index(self.stop)
        copy = builder.insert(self.axis.clone(values))
        copy.operands[0], copy.operands[1] = self.start, stop
        return copy


def strip_mine(
    loop: scf.ForOp, trips: Index, name: str | None, starts: Sequence[SSAValue] | None = None
) -> tuple[scf.ForOp, OpBuilder]:
    """Strip-mine a loop in place. Gives the new outer loop, and a builder below the old one.

        for i in range(a, b, s): ...   ->   for first in range(a, b, s * trips):
                                              for i in range(first, min(first + s * trips, b), s):

    Carried values pass through both loops. With `starts`, the outer loop carries those instead,
    and the inner one begins afresh in each strip: the caller joins them, and moves the users.
    A user's loop counts in i64, and needs `trips` as an i64 too.
    """
    before, is_index = OpBuilder.before(loop), loop.step.type == INDEX
    multiply = before.multiply if is_index else partial(compute, before, "multiply")
    size = multiply(loop.step, trips)
    carried = loop.iter_args if starts is None else starts
    outer, inside = loops.new_loop(before, loop.lb, loop.ub, size, name, carried)
    first = index_of(outer)
    if is_index:
        stop = inside.index(inside.block_end(first, size, loop.ub))
    else:  # `first + size` may overflow
        length = compute(inside, "minimum", compute(inside, "subtract", loop.ub, first), size)
        stop = compute(inside, "add", first, length)
    loop.operands[0], loop.operands[1] = first, stop
    move([loop], inside)
    if starts is None:
        replace_values(loop.results, outer.results)
        loop.operands = [first, stop, loop.step, *carried_args(outer)]
        loops.end_with(inside, *loop.results)
        end_of(outer).location = loop.location
    return outer, inside


def tile(
    builder: OpBuilder, sizes: Mapping[scf.ForOp, Index]
) -> tuple[dict[scf.ForOp, Span], OpBuilder]:
    """Insert an `scf.parallel` over tiles of these axes. Gives a tile, and a builder inside."""
    bounds, inside = loops.new_tiles(builder, [axis.ub for axis in sizes], list(sizes.values()))
    return {axis: Span(axis, *pair) for axis, pair in zip(sizes, bounds, strict=True)}, inside


def reorder(builder: OpBuilder, spans: Iterable[Span]) -> OpBuilder:
    """Loop interchange: insert loops over the spans, the first outermost, in place of their axes.

    They take over the axes' indices and vector widths. The caller moves the old body to the builder
    that this gives, and answers for the dependences.
    """
    for axis, start, stop in spans:
        loop, builder = loops.new_loop(builder, start, stop, axis.step, index_of(axis).name_hint)
        index_of(axis).replace_all_uses_with(index_of(loop))
        if width := Width.of(axis):
            width.mark(loop)
    return builder


class NewAxis(NamedTuple):
    """An axis for `clone_nest` to add, such as the one that counts the strips of another."""

    name: str | None
    extent: Index


def extents_of_axes(axes: Iterable[scf.ForOp | NewAxis]) -> list[Index]:
    return [axis.extent if isinstance(axis, NewAxis) else axis.ub for axis in axes]


def clone_nest(
    builder: OpBuilder, axes: Sequence[scf.ForOp | NewAxis], values: ValueMap, *constants: Index
) -> tuple[list[SSAValue], OpBuilder]:
    """Insert an empty parallel nest over old and new axes. Gives its indices, and a builder inside.

    The bounds and the `constants` are defined first, since an op between two loops ends a nest.
    """
    extents, indices = extents_of_axes(axes), []
    for number in (0, 1, *constants, *extents):
        builder.index(number)
    for axis, extent in zip(axes, extents, strict=True):
        name = axis.name if isinstance(axis, NewAxis) else index_of(axis).name_hint
        index, builder = loops.new_parallel_loop(builder, extent, name)
        indices.append(index)
        if not isinstance(axis, NewAxis):
            values[index_of(axis)] = index
    return indices, builder
