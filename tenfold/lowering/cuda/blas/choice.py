"""Whether a contraction is worth a call of the library, and which operands go through temporaries.

The library is quicker for each multiply-add. Against that stand the launches and the memory
traffic that our own kernel would not need. Both are priced in multiply-adds, as on an H100.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any, NamedTuple

from tenfold.dialect.layout import Layout, stride_magnitude
from tenfold.dialect.sizes import is_static
from tenfold.lowering.analysis.tensors import likely_extent
from tenfold.lowering.cuda.blas.operands import Axis, Factor, KernelContraction, Operand, Result
from tenfold.lowering.cuda.thresholds import GPU

# The library counts a matrix's sides and strides in 32 bits.
MAX_SIDE = 2**31 - 1


@dataclass(frozen=True)
class Call:
    """One possible call of the library for a contraction."""

    factors: tuple[Factor, Factor]
    result: Result
    operands: Sequence[Operand]
    """The left factor, the right one, and the result."""
    layouts: Sequence[Layout]
    """The same three, as batches of matrices."""


class _Span(NamedTuple):
    """One or more axes that run on from each other in every operand."""

    extent: Any
    left: Any
    right: Any
    out: Any
    bias: Any


def best_call(found: KernelContraction) -> Call | None:
    """The cheapest call for a contraction, or None if our own kernel is quicker still."""
    work = _size([*found.axes, found.depth])
    if work < GPU.blas_work[found.dtype.itemsize] or _size(found.axes) <= GPU.blas_few_results:
        return None
    best = min(_calls(found), key=lambda call: _cost(call, found), default=None)
    return best if best is not None and _cost(best, found) <= work else None


def _size(axes: Sequence[Axis]) -> int:
    return math.prod(likely_extent(axis.extent) for axis in axes)


def _cost(call: Call, found: KernelContraction) -> int:
    """A call's overhead. The library walks the last axis of a batch, and the host the others."""
    size, (*factors, out) = found.dtype.itemsize, call.operands
    copied = [_size(list(operand.strides)) * size for operand in factors if operand.buffer is None]
    if out.buffer is None:
        copied.append(_size(found.axes) * call.result.dtype.itemsize)
    launches = len(copied) + math.prod(map(likely_extent, call.layouts[2].shape[:-3]))
    per_launch = GPU.blas_work[size] // GPU.blas_launches[size]
    return launches * per_launch + 2 * sum(copied) * GPU.blas_work_per_byte[size]


def _calls(found: KernelContraction) -> Iterator[Call]:
    """All possible calls. Of those that cost the same, the earlier have the shorter epilogues."""
    depth = found.depth
    for result, (left, right) in product(found.results(), permutations(found.factors)):
        rows, columns = _own_axes(left, right), _own_axes(right, left)
        batch = [axis for axis in found.axes if axis not in (*rows, *columns)]
        shared = [axis for axis in batch if axis in left.axes]
        choices = (
            (left.in_memory, Operand.temporary([*shared, *rows, depth])),
            (right.in_memory, Operand.temporary([*shared, depth, *columns])),
            (found.memory_of(result), Operand.temporary([*batch, *rows, *columns])),
        )
        # Rows and columns go as the kernel has them, so that what follows reads along the rows.
        is_transposed = found.axes[-1] in rows
        for operands in product(*(filter(None, pair) for pair in choices)):
            if not rows or not columns or (is_transposed and operands[2].buffer is None):
                continue
            parts = (*operands, result.bias or Operand(None, {}))
            spans = [_spans(axes, parts) for axes in (batch, rows, columns, [depth])]
            if (layouts := _as_matrices(spans, result.bias is not None)) is not None:
                moved = [a.moved(o.offset) for a, o in zip(layouts, operands, strict=True)]
                yield Call((left, right), result, operands, moved)


def _own_axes(factor: Factor, other: Factor) -> list[Axis]:
    """The axes that only this factor has, in the order in which it lies in memory."""
    own, operand = [axis for axis in factor.axes if axis not in other.axes], factor.in_memory
    return (
        own if operand is None else sorted(own, key=lambda a: -stride_magnitude(operand.stride(a)))
    )


def _spans(axes: Sequence[Axis], operands: Sequence[Operand]) -> list[_Span]:
    spans: list[_Span] = []
    for axis in axes:
        strides = [operand.stride(axis) for operand in operands]
        if spans and list(spans[-1][1:]) == [stride * axis.extent for stride in strides]:
            spans[-1] = _Span(spans[-1].extent * axis.extent, *strides)
        else:
            spans.append(_Span(axis.extent, *strides))
    return spans


def _as_matrices(spans: list[list[_Span]], has_bias: bool) -> list[Layout] | None:
    """The operands as batches of matrices, or None if the library cannot take them as they lie."""
    batch, rows, columns, (inner,) = spans
    row, column = rows[-1], columns[-1]
    batch = sorted([*batch, *rows[:-1], *columns[:-1]], key=lambda s: likely_extent(s.extent))
    sides = {"left": (row, inner), "right": (inner, column), "out": (row, column)}
    layouts = [
        Layout(
            tuple(span.extent for span in (*batch, *own)),
            tuple(getattr(span, name) for span in (*batch, *own)),
        )
        for name, own in sides.items()
    ]
    left, right, out = layouts
    fits = (
        all(_is_row_major(a, -2, -1) or _is_row_major(a, -1, -2) for a in (left, right))
        and _is_row_major(out, -2, -1)
        and not any(isinstance(n, int) and n < 0 for layout in layouts for n in layout.strides)
        and max(likely_extent(row.extent), likely_extent(column.extent)) > GPU.blas_tiny_side
        and (not has_bias or (column.bias == 1 and all(s.bias == 0 for s in (*batch, row))))
    )
    return layouts if fits else None


def _is_row_major(layout: Layout, rows: int, columns: int) -> bool:
    """Whether the rows are sure to be contiguous, and not to overlap."""
    height, width, step = layout.shape[rows], layout.shape[columns], layout.strides[rows]
    is_apart = step == width or (is_static((step, width)) and step > width)
    is_small = all(n <= MAX_SIDE for n in (height, step) if isinstance(n, int))
    return layout.strides[columns] == 1 and is_apart and is_small
