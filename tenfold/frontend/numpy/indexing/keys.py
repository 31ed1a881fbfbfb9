"""Takes the key of `array[key]` apart, by NumPy's rules."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout, expect_stride
from tenfold.dialect.sizes import Dim, NotStatic, Size, is_static
from tenfold.dialect.types import BOOL, Shape
from tenfold.frontend.numpy.indexing.nonzero import nonzero
from tenfold.frontend.numpy.operands import as_array, holds_traced
from tenfold.frontend.numpy.shapes.views import phantom_of, view_by, view_from
from tenfold.frontend.tracer.arrays import TracedArray, section
from tenfold.frontend.tracer.ir.bounds import are_equal, is_at_most, may_be
from tenfold.frontend.tracer.ir.shapes import divided_up, larger, smaller
from tenfold.frontend.tracer.ir.terms import (
    Term,
    apply,
    assume,
    check,
    require_equal,
    select,
    size_of,
    symbol_for,
    term_of,
)
from tenfold.frontend.tracer.shape_env import MAX_INT
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import TracedBool, TracedInt, concrete_leaves
from tenfold.lowering.autodiff.shadow import may_repeat_when_read
from tenfold.pytree import leaves_of, map_leaves


class Key:
    """A parsed subscript: the view from its ints, slices and `None`s, and indices into that."""

    def __init__(self, array: TracedArray, key: Any) -> None:
        parts = [_part(part) for part in (key if issubclass(type(key), tuple) else (key,))]
        self.has_ellipsis = any(part is ... for part in parts)
        self.indices: dict[int, TracedArray] = {}
        """Integer arrays and run-time scalars, by the axis of the view that each indexes."""
        self.mask: TracedArray | None = None
        """A mask whose values are not known. Its axes are `mask_axes` of the view."""
        self.mask_axes = range(0)
        self.source_axes: dict[int, int] = {}
        self.position = 0
        """Where in the result the axes of the indices, or of the mask, go."""

        # Among index arrays an int counts as one. If they are not side by side, they go first.
        advanced = [n for n, part in enumerate(parts) if isinstance(part, int | Size | TracedArray)]
        are_adjacent = bool(advanced) and advanced[-1] - advanced[0] == len(advanced) - 1
        self._has_one_array = sum(isinstance(part, TracedArray) for part in parts) == 1
        skipped = _axes_left(array, parts)
        basic: list[Any] = []
        stand_ins: list[Any]
        source = axis = 0
        for number, part in enumerate(parts):
            if are_adjacent and number == advanced[0]:
                self.position = axis
            used = skipped if part is ... else _axes_used(part)
            if isinstance(part, TracedArray):
                self._add(part, array.shape[source : source + used], source, axis)
                stand_ins = [slice(None)] * used or [None] * (self.mask is not part)
            else:
                stand_ins = [slice(None)] * used if part is ... else [part]
            basic += stand_ins
            source += used
            axis += 0 if isinstance(part, int | Size) else len(stand_ins)
        if array.layout.is_rigid and is_static(leaves_of(basic)):
            # With an ellipsis, even a single element comes as a view.
            self.view = view_from(array, phantom_of(array)[(*basic, ...)])
        else:
            self.view = array.with_layout(sliced(array.layout, basic))
        for axis, extent in zip(self.mask_axes, getattr(self.mask, "shape", ()), strict=True):
            if extent != self.view.shape[axis]:  # checked to be equal, or the mask is empty
                self.view = section(self.view, axis, 0, extent)

    def _add(self, part: TracedArray, extents: Shape, source: int, axis: int) -> None:
        indices = [part]
        if part.dtype == BOOL:
            expected = tuple(map(_fitting_extent, part.shape, extents))
            message = "boolean index did not match indexed array: an axis has {} elements, not {}"
            if not require_equal(part.shape, expected, message, IndexError):
                raise IndexError(
                    f"boolean index did not match indexed array: its shape is {part.shape}, but "
                    f"the axes from {source} on have the sizes {extents}"
                )
            if part.has_value or part.size == 0:
                known = part.size != 0
                mask = (
                    concrete_leaves(part, "using it as a mask")
                    if known
                    else np.zeros((0,) * part.ndim)
                )
                indices = [as_array(index) for index in np.nonzero(np.atleast_1d(mask))]
            elif self._has_one_array:
                self.mask, self.mask_axes = part, range(axis, axis + part.ndim)
                return
            else:
                indices = list(nonzero(view_by(np.atleast_1d, part)))
        for number, index in enumerate(indices):
            self.indices[axis + number], self.source_axes[axis + number] = index, source + number

    @property
    def has_index_arrays(self) -> bool:
        """Whether this is advanced indexing. If not, NumPy gives a view or a scalar."""
        return not all(index.is_scalar for index in self.indices.values())


def _fitting_extent(of_mask: Dim, of_array: Dim) -> Dim:
    """What a mask's extent has to be. NumPy lets an empty axis stand for one of any length."""
    if of_mask == 0:
        return 0
    if not may_be(of_mask, 0) or are_equal(of_mask, of_array):
        return of_array
    return size_of(select(term_of(of_mask) == 0, term_of(0), term_of(of_array)))


def _part(part: Any) -> Any:
    if part is None or part is ...:
        return part
    if type(part) is slice:
        return map_leaves(_bound, part)
    is_element = isinstance(part, TracedArray) and part.is_scalar and part.dtype.kind in "iu"
    # Outside loops a computed index is gathered, so that a GPU need not wait for it.
    if type(part) in (Size, TracedInt) or (is_element and current().is_in_flow):
        return _bound(part)
    if isinstance(
        part, TracedArray | TracedBool | np.ndarray | list | tuple | range | bool | np.bool_
    ):
        if not holds_traced(part) and not isinstance(part, np.ndarray) and not np.size(part):
            part = np.asarray(part, np.intp)  # an empty list is not float here
        if (array := as_array(part)).dtype.kind in "biu":
            return array
    elif hasattr(part.__class__, "__index__"):
        return operator.index(part)
    raise IndexError(
        "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
        "boolean arrays are valid indices"
    )


def _bound(bound: Any) -> Dim | None:
    """A slice's bound as None, an int or a `Size`."""
    if bound is None or type(bound) is Size:
        return bound
    is_computed = isinstance(bound, TracedArray) and not bound.shape and bound.dtype.kind in "iu"
    if type(bound) is TracedInt or (is_computed and (current().is_in_flow or not bound.has_value)):
        term = bound.term
        return size_of(apply("minimum", term, MAX_INT) if term.dtype == np.uint64 else term)
    if not hasattr(bound.__class__, "__index__"):
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return operator.index(bound)


def _axes_used(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return part.ndim if isinstance(part, TracedArray) and part.dtype == BOOL else 1


def _axes_left(array: TracedArray, parts: list[Any]) -> int:
    if sum(part is ... for part in parts) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if (used := sum(map(_axes_used, parts))) > array.ndim:
        raise IndexError(
            f"too many indices for array: array is {array.ndim}-dimensional, but {used} were "
            "indexed"
        )
    return array.ndim - used


# Ints, slices and `None`s in a key, where they or the array's layout are run-time values.


# A step stays within its axis, so it changes no order of axes.
_SHORT_STEP = 1.25


def sliced(layout: Layout, parts: Sequence[Any]) -> Layout:
    """Basic indexing of a layout. Each part is None, an int or a `Size`, or a slice of those."""
    shape, strides, offset, axis = list[Dim](), list[Dim](), layout.offset, 0
    for part in parts:
        if part is None:
            shape.append(1)
            strides.append(0)
            continue
        extent, stride = layout.shape[axis], layout.strides[axis]
        if type(part) is slice:
            start, count, step = _span(part, extent)
            shape.append(count)
            strides.append(stride * step)
            expect_stride(step, _SHORT_STEP)
        else:
            start = _position(part, extent, axis)
        offset, axis = offset + start * stride, axis + 1
    view = Layout((*shape, *layout.shape[axis:]), (*strides, *layout.strides[axis:]), offset)
    if current().open_gradients and _hides_overlap(layout, view):
        raise NotStatic(next(n for n in view.numbers if isinstance(n, Size)))
    return view


def _hides_overlap(source: Layout, view: Layout) -> bool:
    """Whether windows that overlap no longer show it. A gradient must add up what they share."""
    source, view = (
        layout.keeping([axis for axis, step in enumerate(layout.canonical.strides) if step != 0])
        for layout in (source, view)
    )
    is_plain = view.is_rigid or len(view.shape) < 2
    return not is_plain and may_repeat_when_read(source) and not may_repeat_when_read(view)


def _position(index: Dim, extent: Dim, axis: int) -> Dim:
    """From 0 to the extent, or an IndexError."""
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    if is_static((index, extent)) and not -extent <= index < extent:
        raise IndexError(message.format(index, extent))
    for place in (index, index + extent):
        if is_at_most(0, place) and is_at_most(place, extent - 1) and _has_a_sign(index):
            return place

    def checked() -> Term:
        given, limit = term_of(index), term_of(extent)
        place = given if is_at_most(0, index) else select(given < 0, given + limit, given)
        check(
            place.bitcast(np.uint64) < limit.bitcast(np.uint64), IndexError, message, given, limit
        )
        return place

    return symbol_for(("position", index, extent), checked)


def _has_a_sign(index: Dim) -> bool:
    return is_at_most(0, index) or is_at_most(index, -1)


def _wrapped(index: Dim, extent: Dim) -> Dim:
    """A negative index counts from the end."""
    if _has_a_sign(index):
        return index if is_at_most(0, index) else index + extent

    def make() -> Term:
        given = term_of(index)
        return select(given < 0, given + term_of(extent), given)

    return symbol_for(("wrapped", index, extent), make)


def _span(part: slice, extent: Dim) -> tuple[Dim, Dim, Dim]:
    """The first index, how many there are, and the step."""
    step = 1 if part.step is None else part.step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if is_at_most(1, step) or is_at_most(step, -1):
        return (*_stepping(part, extent, step, is_forward=is_at_most(1, step)), step)
    check(term_of(step) != 0, ValueError, "slice step cannot be zero")
    spans = (_stepping(part, extent, step, is_forward=forward) for forward in (True, False))
    start, count = (
        select(term_of(step) > 0, *map(term_of, pair)) for pair in zip(*spans, strict=True)
    )
    assume(count, 0, extent)
    return size_of(start), size_of(count), step


def _stepping(part: slice, extent: Dim, step: Dim, *, is_forward: bool) -> tuple[Dim, Dim]:
    low, high = (0, extent) if is_forward else (-1, extent - 1)

    def clamped(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        return smaller(larger(_wrapped(bound, extent), low), high)

    start = clamped(part.start, low if is_forward else high)
    stop = clamped(part.stop, high if is_forward else low)
    distance, pace = (stop - start, step) if is_forward else (start - stop, -step)
    if is_forward and is_static((part.start, part.stop)) and part.stop != 0:
        first, last = part.start or 0, part.stop or 0
        if first >= 0 >= last:  # so that `x[1:]` and `x[:-1]` have one extent
            distance = extent - first + last
    distance = larger(distance, 0)
    if is_forward and part.start is not None and part.stop is not None:
        width = part.stop - part.start
        if is_static([width]) and width > 0 and not is_static([part.start]):
            distance = smaller(distance, width)  # changes nothing, but shows the passes a limit
    return start, divided_up(distance, pace)
