"""`array[key]`, read and written."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenfold.frontend.numpy.operands import as_operand, shape_of, supported, term_in
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.ufuncs import as_target
from tenfold.frontend.numpy.views import phantom_of, plain, view_from
from tenfold.frontend.traced import Method, TracedArray


def _basic_key(key: Any) -> tuple[Any, ...] | None:
    """The key's parts, or None if it holds index arrays or masks."""
    parts = key if type(key) is tuple else (key,)
    if any(isinstance(part, np.ndarray | list | tuple | bool | np.bool_ | range) for part in parts):
        return None
    return plain(parts, "using it as an index")


def _view(array: TracedArray, parts: tuple[Any, ...]) -> TracedArray:
    # With an ellipsis, even a single element comes as a view.
    return view_from(array, phantom_of(array)[parts if ... in parts else (*parts, ...)])


@implements(operator.getitem)
def getitem(array: Any, key: Any) -> Any:
    if (parts := _basic_key(key)) is None:
        return NotImplemented
    view = _view(array, parts)
    return view if view.ndim or ... in parts else TracedArray.of(view.term, is_scalar=True)


@implements(operator.setitem)
def setitem(array: TracedArray, key: Any, value: Any) -> Any:
    if array.is_scalar:
        raise TypeError(f"'{array.dtype}' object does not support item assignment")
    if (parts := _basic_key(key)) is None:
        return NotImplemented
    view = _view(array, parts)
    is_in_place = isinstance(value, TracedArray) and value.storage is view.storage
    if not (is_in_place and value.layout == view.layout and view.writeable):  # after `a[i] += b`
        assign(view, value)
    return None


def assign(target: TracedArray, value: Any) -> None:
    operand = as_operand(value)
    shape = shape_of(operand)
    extra = len(shape) - target.ndim
    if extra > 0 and set(shape[:extra]) == {1}:
        operand = getitem(operand, (0,) * extra)
    aligned = zip(reversed(shape_of(operand)), reversed(target.shape), strict=False)
    if len(shape_of(operand)) > target.ndim or any(n not in (1, m) for n, m in aligned):
        raise ValueError(
            f"could not broadcast input array from shape {shape} into shape {target.shape}"
        )
    target.assign(term_in(operand, supported(target.dtype)))


@implements(Method("fill"))
def fill(array: TracedArray, value: Any) -> None:
    assign(array, value)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = as_target(dst), as_operand(src)
    dtype = source.dtype if isinstance(source, TracedArray) else np.result_type(target, source)
    if not np.can_cast(dtype, target.dtype, casting):
        raise TypeError(f"Cannot cast array data from {dtype!r} to {target.dtype!r} ({casting})")
    if where is not True:
        converted = TracedArray.of(term_in(source, supported(target.dtype)))
        source = np.where(where, converted, target)  # type: ignore[assignment]
    assign(target, source)
