"""Encoded arrays: those whose dtype the IR lacks, each held as a traced array of plain numbers.

    datetime64[s] (n,)                 int64 (n,)       NaT is the least integer
    [("x", "f8"), ("k", "i4")] (n,)    uint32 (n, 3)    a record is a row of *words*

A field is a view into the buffer of words, so the IR orders its reads and writes with all others.
These classes only hold state. `numpy/encoded` has their operations.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import INT64, Shape, is_supported, part_dtype
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import Term, select
from tenfold.frontend.tracer.values import Method, ShapedArray, as_number, dispatch
from tenfold.runtime.arrays.memory import on_host

NAT = -(2**63)
TIME_SCALARS = (np.datetime64, np.timedelta64)
ARRAY_CLASSES = (np.ndarray, np.recarray)


class Encoded(ShapedArray):
    """An array or a scalar of the class `cls`, whose bytes are those of `raw`."""

    __slots__ = ("cls", "dtype", "raw")
    MUTABLE = ("raw",)  # so that the search for a body's state finds its memory

    def __init__(self, raw: TracedArray, dtype: np.dtype, cls: type = np.ndarray) -> None:
        super().__init__()
        self.raw, self.dtype, self.cls = raw, dtype, cls

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.cls

    @property
    def outline(self) -> TracedArray:
        """A plain array with the same shape, and the same order in memory."""
        return self.raw

    @property
    def is_scalar(self) -> bool:
        return issubclass(self.cls, np.generic)

    @property
    def is_constant(self) -> bool:
        return self.raw.is_constant

    def constant_view(self) -> Any:
        return decoded(self.raw.constant_view(), self.dtype, self.cls)

    @property
    def shape(self) -> Shape:
        return self.outline.shape

    @property
    def strides(self) -> Shape:
        return self.outline.strides

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def description(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"

    @property
    def origin(self) -> str | None:
        return self.raw.origin

    @property
    def ssa_values(self) -> list[SSAValue]:
        return self.raw.ssa_values

    def snapshot(self) -> Any:
        return self if self.raw.is_scalar else dispatch(Method("copy"), self)

    def __hash__(self) -> Any:  # type: ignore[override]
        if not self.raw.is_scalar:
            raise TypeError(f"unhashable type: 'numpy.{self.cls.__name__}'")
        return dispatch(hash, self)

    def __len__(self) -> int:
        if issubclass(self.cls, np.void):
            return len(self.dtype.names or ())
        if not self.shape:
            raise TypeError("len() of unsized object")
        return operator.index(as_number(self.shape[0]))

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))


class TracedTimes(Encoded):
    """`datetime64` or `timedelta64` values, as counts of their unit."""

    __slots__ = ()


class TracedRecords(Encoded):
    """Records, or a field of theirs that the IR has no type for. `raw` has a last axis of words.

    A scalar is a view, as in NumPy.
    """

    __slots__ = ()

    @property
    def outline(self) -> TracedArray:
        return self.raw.with_layout(self.raw.layout.keeping(range(self.raw.ndim - 1)))

    def has_attribute(self, name: str) -> bool:
        """Whether `records.name` is a field."""
        is_named = self.cls in (np.recarray, np.record) and name in (self.dtype.fields or ())
        return is_named and not hasattr(self.cls, name)


def encoded(raw: Any, dtype: np.dtype, cls: type = np.ndarray) -> Any:
    """The value whose bytes these are. A time is a scalar if `raw` is, and real if that is."""
    if not is_time(dtype):
        return TracedRecords(raw, dtype, cls)
    if not isinstance(raw, TracedArray):
        return raw.view(dtype)
    return TracedTimes(raw, dtype, dtype.type if raw.is_scalar else np.ndarray)


def words_of(array: TracedArray) -> TracedRecords:
    """An array whose buffer holds another dtype, as rows of that."""
    memory, layout = array.storage.memory, array.layout
    count = array.itemsize // memory.dtype.itemsize
    rows = Layout((*layout.shape, count), (*layout.strides, 1), layout.offset)
    raw = TracedArray(memory, rows, memory.dtype, writeable=array.writeable)
    return TracedRecords(raw, array.dtype)


def as_count(number: Term) -> Term:
    """A real number as the count of a time's unit. A float that does not fit gives NaT."""
    if number.kind != "f":
        return number.astype(INT64)
    number = number.astype(np.float64)
    return select(abs(number) < 2.0**63, number.astype(INT64), NAT)


# Dtypes


def is_time(dtype: np.dtype) -> bool:
    return dtype.kind in "mM" and dtype.isnative


def is_encodable(dtype: np.dtype) -> bool:
    if dtype.names is None:
        return is_time(dtype)
    return not dtype.hasobject and all(part.itemsize for _, part in parts_of(dtype))


def is_encoded(value: Any) -> bool:
    """Whether it is an `Encoded`, or a real value that could be."""
    kind = type(value)
    is_numpys = kind in ARRAY_CLASSES or kind in TIME_SCALARS
    return issubclass(kind, Encoded) or (is_numpys and is_encodable(value.dtype))


def parts_of(dtype: np.dtype) -> Iterator[tuple[int, np.dtype]]:
    """A dtype and its fields at any depth, each with its offset in the record around it."""
    yield 0, dtype
    for field, offset, *_ in (dtype.base.fields or {}).values():
        yield from ((offset + start, part) for start, part in parts_of(field))


def raw_dtype(dtype: np.dtype, *strides: int) -> np.dtype:
    """The dtype as which NumPy views an array to give its `raw`.

    A word is the widest integer of which every field is made, or the only dtype of the fields.
    """
    if is_time(dtype):
        return INT64
    parts = [(offset, part_dtype(part.base)) for offset, part in parts_of(dtype)]
    size = math.gcd(8, *strides, *(n for offset, part in parts for n in (offset, part.itemsize)))
    word, *others = {part for _, part in parts if part.names is None} or {dtype}
    if others or word.itemsize != size or word.kind == "b" or not is_supported(word):
        word = np.dtype(f"u{size}")
    return np.dtype((word, (dtype.itemsize // size,)))


# Real values, for the generated code


def raw_of(value: Any, dtype: np.dtype) -> np.ndarray:
    return np.asarray(value).view(dtype)


def decoded(raw: Any, dtype: np.dtype, cls: type) -> Any:
    """The inverse of `raw_of`."""
    if type(raw) is np.int64:
        return raw.view(dtype)
    if is_time(dtype):
        return on_host(raw).view(dtype)
    words = on_host(raw)
    is_scattered = words.shape[-1] > 1 and words.strides[-1] != words.itemsize
    array = (words.copy() if is_scattered else words).view(dtype)[..., 0]  # as a GPU's copy may be
    return array if cls is np.ndarray else array.view(cls) if cls is np.recarray else array[()]
