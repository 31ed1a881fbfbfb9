"""`array[key]`, read and written, and `ufunc.at`."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, is_static
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.numpy.indexing.keys import Key
from tenfold.frontend.numpy.indexing.selections import Selection, read_masked, write_masked
from tenfold.frontend.numpy.operands import (
    as_array,
    as_operand,
    as_target,
    fitted,
    result_layout,
    supported,
    term_in,
)
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.joining import join_items
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import (
    Term,
    apply,
    check,
    common_shape,
    constant,
    select,
    step_to,
    term_of,
)
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import Method, TracedFloat, TracedInt
from tenfold.pytree import map_leaves
from tenfold.runtime.dtypes import kind_of


@implements(operator.getitem)
def getitem(array: Any, given: Any) -> Any:
    if array is np.r_ or array is np.c_:
        return join_items(array, given)
    if not isinstance(array, TracedArray | np.ndarray):
        return NotImplemented
    key = Key(as_array(array), given)
    view = key.view
    if key.mask is not None:
        return read_masked(key)
    is_element = view.ndim == len(key.indices) and not key.has_ellipsis
    if not key.indices:
        return TracedArray.of(view.term, is_scalar=True) if is_element else view
    if key.has_index_arrays or is_element:
        elements = _Elements(key).read()
        return elements[...] if key.has_ellipsis and not elements.ndim else elements
    return getitem(array, map_leaves(_as_place, given))


def _as_place(part: Any) -> Any:
    """A NumPy integer as Python's, so that it gives a view, as in `x[np.argmax(y)]`."""
    if not (isinstance(part, TracedArray) and part.is_scalar):
        return part
    return TracedInt(part.term.astype(np.int64))


@implements(operator.setitem)
def setitem(array: Any, given: Any, value: Any) -> None:
    if isinstance(array, np.generic):
        raise TypeError(f"'{array.dtype}' object does not support item assignment")
    if isinstance(array, TracedArray):
        array.require_writeable()
    key = Key(as_target(array), given)
    view = key.view
    is_alias = isinstance(value, TracedArray) and value.storage is view.storage
    if key.mask is not None:
        write_masked(key, value)
    elif type(value) is Selection:
        setitem(array, given, value.compacted())
    elif getattr(given, "dtype", None) == BOOL and given.size != 0 and not np.ndim(value):
        # A constant mask: a select fuses with its neighbours, and a scatter does not.
        where = as_array(given)[(..., *[None] * (array.ndim - given.ndim))]
        array.assign(select(where.term, fitted(value, (), supported(array.dtype)), array.term))
    elif key.indices:
        elements = _Elements(key)
        elements.write(fitted(value, elements.shape, supported(view.dtype)))
    elif not (is_alias and value.layout == view.layout):  # as it is after `a[i] += b`
        assign(view, value)


def _check_fits(scalar: Term, dtype: np.dtype) -> None:
    """An array is cast as it is stored, but a lone number that does not fit is an error."""
    if scalar.kind == "f":
        check(scalar == scalar, ValueError, "cannot convert float NaN to integer")
        whole, limits = apply("trunc", scalar.astype(np.float64)), np.iinfo(dtype)
        fits = (whole >= float(limits.min)) & (whole < float(limits.max + 1))
    elif scalar.kind in "iu" and not np.can_cast(scalar.dtype, dtype):
        stored = scalar.astype(dtype)
        fits = (stored.astype(scalar.dtype) == scalar) & ((stored < 0) == (scalar < 0))
    else:
        return
    check(fits, OverflowError, f"the value is out of bounds for {dtype}")


def assign(target: TracedArray, value: Any) -> None:
    is_numpy_scalar = isinstance(value, TracedArray) and value.is_scalar
    kind = target.dtype.kind
    if (is_numpy_scalar and kind == "i") or (type(value) is TracedFloat and kind in "iu"):
        _check_fits(value.term, supported(target.dtype))
    target.assign(fitted(value, target.shape, supported(target.dtype)))


@implements(Method("fill"))
def fill(array: TracedArray, value: Any) -> None:
    assign(array[...] if array.is_scalar else array, value)  # a scalar fills a copy of itself


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = as_target(dst), as_operand(src)
    dtype = source.dtype if isinstance(source, TracedArray) else np.result_type(target, source)
    if not np.can_cast(dtype, target.dtype, casting):
        raise TypeError(f"Cannot cast array data from {dtype!r} to {target.dtype!r} ({casting})")
    if where is not True:
        converted = TracedArray.of(term_in(source, supported(target.dtype)))
        source = np.where(where, converted, target)  # type: ignore[assignment]
    target.assign(fitted(source, target.shape, supported(target.dtype)))


# The elements that a key with index arrays names: checked first, then gathered or scattered.


class _Elements:
    """The elements that a key with index arrays names, to be checked and gathered or scattered."""

    def __init__(self, key: Key) -> None:
        self._key, view = key, key.view
        shapes = [index.shape for index in key.indices.values()]
        try:
            self._block = common_shape(*shapes)
        except ValueError:
            raise IndexError(
                "shape mismatch: indexing arrays could not be broadcast together with shapes "
                + " ".join(map(str, shapes))
            ) from None
        for shape in shapes:
            for have, want in zip(shape[::-1], self._block[::-1], strict=False):
                step_to(have, want, IndexError)
        # For each axis of the view that is only sliced, its axis in the result.
        sliced = [axis for axis in range(view.ndim) if axis not in key.indices]
        self._sliced = {
            axis: n if n < key.position else n + len(self._block) for n, axis in enumerate(sliced)
        }
        extents = [view.shape[axis] for axis in sliced]
        self.shape = (*extents[: key.position], *self._block, *extents[key.position :])

    @property
    def layout(self) -> Layout:
        """NumPy puts the axes of the index arrays outermost in memory, wherever they are."""
        view, start = self._key.view, self._key.position
        block = tuple(range(len(self._block)))
        if math.prod(view.shape[axis] for axis in self._sliced) == 1:
            block = result_layout(list(self._key.indices.values()), self._block).order
        inner = [self._sliced[axis] for axis in view.layout.order if axis in self._sliced]
        return Layout.dense(self.shape, [*(start + axis for axis in block), *inner])

    def read(self) -> TracedArray:
        view = self._key.view
        if (indices := self._checked_indices()) is None:
            return TracedArray.empty(supported(view.dtype), self.layout)
        return TracedArray.of(view.gather(indices), self.layout, is_scalar=not self.shape)

    def write(self, value: Term, combiner: str | None = None) -> None:
        if (indices := self._checked_indices()) is not None:
            self._key.view.scatter(indices, value, combiner)

    def _checked_indices(self) -> list[Term] | None:
        """A term for each axis of the view, or None if there are no elements."""
        key = self._key
        if 0 in self._block:
            return None
        inner = len(self.shape) - key.position - len(self._block)
        terms = {
            axis: in_bounds(index, key.view.shape[axis], key.source_axes[axis], inner)
            for axis, index in key.indices.items()
        }
        if 0 in self.shape or 0 in key.view.shape:
            return None
        terms |= {axis: iota(self.shape, placed) for axis, placed in self._sliced.items()}
        return [terms[axis].broadcast(self.shape) for axis in sorted(terms)]


def in_bounds(index: TracedArray, size: Dim, axis: int, new_axes: int = 0) -> Term:
    """The index as int64 from 0 to `size`, with new axes after its own; or an IndexError."""
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    if not is_at_most(1, size):  # a gather moves each index into range, so there must be a range
        none = f"every index is out of bounds for axis {axis} with size 0"
        if size == 0 and is_static(index.shape):
            raise IndexError(none)
        check((term_of(size) > 0) | (term_of(index.size) == 0), IndexError, none)
    if index.ndim and new_axes:
        index = index[(..., *[None] * new_axes)]
    if index.is_constant and is_static([size]):
        numbers = index.constant_view().astype(INT64)
        if (outside := numbers[(numbers < -size) | (numbers >= size)]).size:
            raise IndexError(message.format(outside[0], size))
        return _constant_index(np.where(numbers < 0, numbers + size, numbers))

    term, extent = index.term.astype(INT64), constant(size, INT64)
    wrapped = term
    if index.dtype.kind == "i" or index.itemsize == 8:
        wrapped = select(term < 0, term + extent, term)
    check((wrapped >= 0) & (wrapped < extent), IndexError, message, term, extent)
    return wrapped


def _constant_index(numbers: np.ndarray) -> Term:
    """`np.arange(n)` needs no table, and becomes a plain stride."""
    is_one_axis = numbers.size in numbers.shape
    if is_one_axis and np.array_equal(numbers.ravel(), np.arange(numbers.size)):
        return iota(numbers.shape, numbers.shape.index(numbers.size))
    return as_array(numbers).term


# `np.add.at` and its like: a scatter that combines, so that repeated indices all count.


# What each ufunc's `at` combines by: on numbers, and on bools.
_COMBINERS = {
    np.add: ("add", "bitwise_or"),
    np.subtract: ("add", None),
    np.multiply: ("multiply", "bitwise_and"),
    np.minimum: ("minimum", "bitwise_and"),
    np.maximum: ("maximum", "bitwise_or"),
    **{getattr(np, f"bitwise_{name}"): (f"bitwise_{name}",) * 2 for name in ("and", "or", "xor")},
    **{getattr(np, f"logical_{name}"): (None, f"bitwise_{name}") for name in ("and", "or", "xor")},
}


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> Any:
    target, values = as_target(a), as_array(b)
    ufunc.resolve_dtypes((target.dtype, values.dtype, None))  # raises if NumPy has no such loop
    dtype, key = supported(target.dtype), Key(target, indices)
    combiner = _COMBINERS[ufunc][dtype == BOOL]
    if key.mask is not None:  # no element repeats
        target[indices] = ufunc(target[indices], values)
        return None
    if combiner is None:
        return NotImplemented
    # NumPy converts after each step. Converting first is the same, but for a float's last bit.
    is_extreme = combiner in ("minimum", "maximum") and kind_of(dtype) != "f"
    is_narrowing = not np.can_cast(values.dtype, dtype, "safe" if is_extreme else "same_kind")
    are_integers = {values.dtype.kind, dtype.kind} <= {"i", "u"}
    if is_narrowing and not (are_integers and (type(b) is int or not is_extreme)):
        refuse(
            f"`numpy.{ufunc.__name__}.at` would combine {values.dtype} values with {dtype} ones",
            f"Convert the values with astype(np.{dtype}).",
        )
    if not key.view.ndim:
        ufunc(key.view, values, out=key.view, casting="unsafe")
        return None
    elements = _Elements(key)
    term = fitted(as_operand(b) if is_extreme else values, elements.shape, dtype)
    elements.write(-term if ufunc is np.subtract else term, combiner)
    return None


for _ufunc in _COMBINERS:
    implements(_ufunc.at)(partial(_at, _ufunc))
