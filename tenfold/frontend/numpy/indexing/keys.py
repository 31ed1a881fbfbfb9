"""Takes the key of `array[key]` apart, by NumPy's rules."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenfold.dialect.sizes import Size, is_static
from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy.indexing.nonzero import nonzero
from tenfold.frontend.numpy.indexing.slicing import sliced
from tenfold.frontend.numpy.operands import as_array, holds_traced
from tenfold.frontend.numpy.shapes.views import phantom_of, view_by, view_from
from tenfold.frontend.numpy.sizing import section
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import are_equal, may_be
from tenfold.frontend.tracer.ir.terms import apply, require_equal, select, size_of, term_of
from tenfold.frontend.tracer.shape_env import MAX_INT
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import TracedBool, TracedInt, concrete_leaves
from tenfold.pytree import leaves_of, map_leaves


class Key:
    """A key is a view, from its ints, slices and `None`s, and then indices into that view."""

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

    def _add(self, part: TracedArray, extents: tuple[int, ...], source: int, axis: int) -> None:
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
        """If not, NumPy gives a view or a scalar."""
        return not all(index.is_scalar for index in self.indices.values())


def _fitting_extent(of_mask: Any, of_array: Any) -> Any:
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
    # InputCapture loops a computed index is gathered, so that a GPU need not wait for it.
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


def _bound(bound: Any) -> Any:
    """As None, an int or a `Size`."""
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
