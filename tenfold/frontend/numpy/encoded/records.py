"""Record arrays. A field is a view, and whole records move as rows of words."""

import math
import operator
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import INT64, is_supported
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import (
    ARRAY_CLASSES,
    Encoded,
    TracedRecords,
    encoded,
    is_time,
)
from tenfold.frontend.tracer.ir.split_storage import FieldStorage, storage_as
from tenfold.frontend.tracer.values import Method, Traced, compacted, dispatch
from tenfold.pytree import leaves_of, map_leaves

_COPIES = (Method("copy"), np.copy, np.array)
_VIEWS = (Method("view"), np.asarray, np.asanyarray)


def call(function: Any, records: TracedRecords, /, *args: Any, **kwargs: Any) -> Any:
    if function is operator.getitem:
        return _getitem(records, *args)
    if function is operator.setitem:
        return _setitem(records, *args)
    if function in (*_COPIES, *_VIEWS) and not any(
        isinstance(leaf, Traced) for leaf in leaves_of((args, kwargs))
    ):
        return _converted(function, records, args, kwargs)
    return NotImplemented


def _sample(records: TracedRecords) -> Any:
    """One real record, or an array of one, from which NumPy gives a result's class and dtype."""
    array = np.zeros(1, records.dtype)
    return array[0] if records.is_scalar else array.view(records.cls)


def _converted(function: Any, records: TracedRecords, args: Any, kwargs: Any) -> Any:
    """A copy, or a view in another class."""
    is_view = function in _VIEWS
    if function == Method("view"):
        is_simple = all(any(a is c for c in ARRAY_CLASSES) for a in (*args, *kwargs.values()))
    else:
        is_in_order = is_view or records.ndim < 2 or records.raw.is_contiguous("C")
        is_simple = is_in_order and not args and kwargs in ({}, {"order": "K"})
    if not is_simple or (records.is_scalar and function != Method("copy")):
        return NotImplemented
    if (result := function(sample := _sample(records), *args, **kwargs)) is sample:
        return records
    raw = records.raw[...] if is_view else records.raw.copy()
    return TracedRecords(raw, result.dtype, type(result))


# Fields


def _names_fields(records: TracedRecords, key: Any) -> bool:
    is_list = isinstance(key, list) and not isinstance(key, Traced) and len(key) > 0
    are_names = all(type(name) in (str, np.str_) for name in (key if is_list else [key]))
    return records.dtype.names is not None and (
        are_names or (records.is_scalar and type(key) is int)
    )


def _field(records: TracedRecords, key: Any) -> tuple[Any, type]:
    """A field, or a list of them, as an array; and the class that NumPy gives it."""
    own: Any = records.dtype
    sample = _sample(records)[list(key) if isinstance(key, list) else key]
    key = own.names[key] if type(key) is int else key
    field, offset = (own, 0) if isinstance(key, list) else own.fields[key][:2]
    dtype = field.base if field.base.names is None else sample.dtype
    memory, outer = records.raw.storage.memory, records.outline.layout
    word, writeable = memory.dtype.itemsize, records.raw.writeable
    inner = Layout.dense((*field.shape, dtype.itemsize // word))
    start = outer.offset + offset // word
    rows = Layout(outer.shape + inner.shape, outer.strides + inner.strides, start)
    element = INT64 if is_time(dtype) else dtype
    if not is_supported(element if element.isnative else element.newbyteorder()):
        raw = TracedArray(memory, rows, memory.dtype, writeable=writeable)
        cls = type(sample) if isinstance(sample, np.ndarray) else np.ndarray
        return TracedRecords(raw, dtype, cls), type(sample)
    layout = rows.keeping(range(len(rows.shape) - 1))
    storage = storage_as(element, memory, FieldStorage)
    view = TracedArray(storage, layout, element, writeable=writeable)
    return encoded(view, dtype) if is_time(dtype) else view, type(sample)


# Indexing


def _with_axes(key: Any, count: int = 1) -> tuple[Any, ...]:
    """The key for an array that has more axes, which it must leave alone."""
    return (*(key if isinstance(key, tuple) else (key,)), *[slice(None)] * count)


def _getitem(records: TracedRecords, key: Any) -> Any:
    if _names_fields(records, key):
        view, cls = _field(records, key)
        return view if cls in ARRAY_CLASSES else view[()]
    if records.is_scalar:
        return NotImplemented
    parts = _with_axes(key)
    raw = compacted(dispatch(operator.getitem, records.raw, parts))
    if raw.shape[-1] != 1 and raw.layout.strides[-1] != 1:  # gathered from a broadcast array
        raw = raw.copy()
    if raw.ndim > 1 or any(part is ... for part in parts):
        return TracedRecords(raw, records.dtype, records.cls)
    if records.dtype.names is None:  # such as a string, which only Python can hold
        return NotImplemented
    return TracedRecords(raw, records.dtype, records.dtype.type)


def _setitem(records: TracedRecords, key: Any, value: Any) -> Any:
    if _names_fields(records, key):
        view, _ = _field(records, key)
        if not _is_same_view(view, value):  # as it is after `b["x"] += 1`
            view[...] = value
        return None
    if records.is_scalar:
        return NotImplemented
    dtype, is_record = records.dtype, type(value) is TracedRecords
    is_alike = is_record and (value.dtype, value.raw.dtype) == (dtype, records.raw.dtype)
    if is_alike and _filled_bytes(dtype) == dtype.itemsize:  # a gap may be another view's field
        records.raw[_with_axes(key)] = value.raw
        return None
    if (items := _by_field(value, dtype)) is None:
        return NotImplemented
    # The key and the items may be views of the fields that are written first.
    key, items = map_leaves(lambda v: v.snapshot() if isinstance(v, Traced) else v, (key, items))
    for name, item in zip(dtype.names or (), items, strict=True):
        _field(records, name)[0][_with_axes(key, dtype[name].ndim)] = item
    return None


def _by_field(value: Any, dtype: np.dtype) -> list[Any] | None:
    """What assigning it stores in each field. Records are matched by position."""
    if dtype.names is None:
        return None
    if type(value) is TracedRecords:
        names = value.dtype.names or ()
        fits = [value.dtype[n].shape for n in names] == [dtype[n].shape for n in dtype.names]
        return [_field(value, name)[0] for name in names] if fits else None
    if isinstance(value, tuple):
        fits = len(value) == len(dtype.names) and not any(
            isinstance(item, np.ndarray | list) and np.ndim(item) > dtype[name].ndim
            for name, item in zip(dtype.names, value, strict=False)
        )
        return list(value) if fits else None
    return [value] * len(dtype.names) if isinstance(value, int | float | np.number) else None


def _filled_bytes(dtype: np.dtype) -> int:
    if (names := dtype.base.names) is None:
        return dtype.itemsize
    return math.prod(dtype.shape) * sum(_filled_bytes(dtype.base[name]) for name in names)


def _is_same_view(view: Any, value: Any) -> bool:
    if type(view) is not type(value) or view.dtype != value.dtype:
        return False
    a, b = (view.raw, value.raw) if isinstance(view, Encoded) else (view, value)
    return a.writeable and a.storage.memory is b.storage.memory and a.layout == b.layout
