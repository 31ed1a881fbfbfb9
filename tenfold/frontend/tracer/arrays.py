"""Traced arrays: a layout over a `Storage`, as an ndarray is strides over a buffer."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.dialect.types import Shape
from tenfold.frontend.tracer.ir.split_storage import storage_as
from tenfold.frontend.tracer.ir.storage import ConstantStorage, InputStorage, Storage, in_parts
from tenfold.frontend.tracer.ir.terms import Term, common_shape
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.trace import Input, current
from tenfold.frontend.tracer.values import ShapedArray, as_number, dispatch

_REPEATING = (list, tuple, str, bytes, deque)


class TracedArray(ShapedArray):
    """An ndarray or, if `is_scalar`, a NumPy scalar."""

    __slots__ = ("dtype", "is_scalar", "layout", "number", "storage", "writeable")

    def __new__(cls, *args: Any, is_scalar: bool = False, **kwargs: Any) -> TracedArray:
        return object.__new__(_TracedScalar if is_scalar else cls)

    def __init__(
        self,
        storage: Storage,
        layout: Layout,
        dtype: np.dtype,
        *,
        is_scalar: bool = False,
        writeable: bool = True,
    ) -> None:
        super().__init__()
        if storage.dtype.kind == "c":  # a new storage; from here on, layouts count real parts
            storage, layout = storage_as(dtype, storage.of_parts()), in_parts(layout)
        self.storage, self.layout, self.dtype = storage, layout, dtype
        self.is_scalar, self.writeable = is_scalar, writeable and not is_scalar
        self.number: Term | None = None
        """What a NumPy scalar holds. It never changes, so it needs no memory in any scope."""

    @staticmethod
    def of(term: Term, layout: Layout | None = None, *, is_scalar: bool = False) -> TracedArray:
        """A new array that holds `term`."""
        layout = layout or Layout.dense(term.shape)
        storage = Storage(
            term.dtype, layout, term.broadcast(layout.shape) if layout.shape else term
        )
        array = TracedArray(storage, layout, term.dtype, is_scalar=is_scalar)
        array.number = term if is_scalar else None
        return array

    @staticmethod
    def empty(dtype: np.dtype, layout: Layout) -> TracedArray:
        return TracedArray(Storage(dtype, layout), layout, dtype)

    def with_layout(self, layout: Layout, *, writeable: bool = True) -> TracedArray:
        """A view of this array's memory."""
        if self.is_scalar:
            return TracedArray.of(self.term).with_layout(layout, writeable=writeable)
        return TracedArray(self.storage, layout, self.dtype, writeable=self.writeable and writeable)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def term(self) -> Term:
        """The values that the array holds now."""
        self._begin_read()
        return self.storage.read(self.layout) if self.number is None else self.number

    def readable(self) -> SSAValue:
        """A reference into the memory behind it, for an op that reads that."""
        self._begin_read()
        return self.storage.readable(self.layout)

    def assign(self, term: Term) -> None:
        self._begin_write()
        self.storage.write(self.layout, term.astype(self.dtype.newbyteorder("=")))

    def gather(self, indices: Sequence[Term]) -> Term:
        """The elements at int64 indices, one for each axis. They broadcast, and are not checked."""
        self._begin_read()
        return self.storage.gather(self.layout, _together(indices))

    def scatter(self, indices: Sequence[Term], term: Term, combiner: str | None = None) -> None:
        """The reverse of `gather`; with a combiner, what `ufunc.at` does."""
        self._begin_write()
        value = term.astype(self.dtype.newbyteorder("="))
        self.storage.scatter(self.layout, _together(indices), value, combiner)

    def require_writeable(self, name: str = "assignment destination") -> None:
        if self.writeable:
            return
        if self.storage.memory.may_be_writeable:
            current().needs_unrolling(
                "this writes to an array that is read-only or not, depending on the way that the "
                "function takes when it runs",
                "Copy the read-only array before the loop or the branch.",
            )
        raise ValueError(f"{name} is read-only")

    def _begin_read(self) -> None:
        self._check_trace()
        self.storage.memory.uses.reads += 1

    def _begin_write(self) -> None:
        self._check_trace()
        self.require_writeable()
        self.storage.memory.uses.writes += 1

    def _check_trace(self) -> None:
        if self.storage.trace is not current():
            current().refuse(
                "this array belongs to another call of a compiled function",
                "Return it from that function, and pass it to this one.",
            )

    @property
    def has_value(self) -> bool:
        return self.host is not None or self.is_constant

    @property
    def is_constant(self) -> bool:
        """Whether its values are known. A view of constants at run-time bounds is not constant."""
        return self.storage.is_constant and self.layout.is_static

    def constant_view(self) -> np.ndarray:
        memory = self.storage.memory
        assert isinstance(memory, ConstantStorage)
        offset = self.layout.offset * memory.dtype.itemsize if self.size else 0
        bytes = memory.data.view(np.uint8)
        view: np.ndarray = np.ndarray(self.shape, self.dtype, bytes, offset, self.strides)
        view.flags.writeable = self.writeable
        return view

    def concrete(self, purpose: str) -> Any:
        is_constant = self.host is None and self.is_constant
        return self.constant_view() if is_constant else super().concrete(purpose)

    @property
    def description(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def input(self) -> Input | None:
        """The array from outside whose memory this is."""
        memory = self.storage.memory
        return memory.input if isinstance(memory, InputStorage) else None

    @property
    def origin(self) -> str | None:
        if self.input is not None:
            return self.input.source.label
        return None if self.source is None else self.source.label

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def size(self) -> Dim:
        return self.layout.size

    @property
    def strides(self) -> Shape:
        return tuple(stride * self.storage.dtype.itemsize for stride in self.layout.strides)

    def is_contiguous(self, order: str) -> bool:
        """Whether it is, in the order "C" or "F"."""
        axes = range(self.ndim) if order == "C" else range(self.ndim)[::-1]
        dense = Layout.dense(self.shape, axes).strides
        wanted = Layout(self.shape, tuple(stride * self.itemsize for stride in dense))
        return self.size == 0 or wanted.same_elements(Layout(self.shape, self.strides))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return operator.index(as_number(self.shape[0]))

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return (dispatch(operator.getitem, self, row) for row in range(len(self)))


class _TracedScalar(TracedArray):
    """A NumPy scalar. It has its own class, because `collections.abc` looks at the real one too."""

    __slots__ = ()
    __len__ = __iter__ = __contains__ = None  # type: ignore[assignment]

    def __getattribute__(self, name: str) -> Any:
        if name in ("__len__", "__iter__", "__contains__"):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def __hash__(self) -> Any:  # type: ignore[override]
        return dispatch(hash, self)

    def _with_object(self, function: Any, other: Any, reflected: bool) -> Any:
        """Let a sequence repeat itself, and meet other objects as Python's number, like NumPy."""
        if isinstance(other, _REPEATING) and function in (operator.mul, operator.imul):
            return NotImplemented
        if other is None and function in (operator.eq, operator.ne):
            return function is operator.ne
        kind = other.__class__
        is_sequence = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
        is_array_like = (
            is_sequence or hasattr(kind, "__array__") or hasattr(kind, "__array_priority__")
        )
        if is_user_class(kind) and not is_array_like:
            return function(other, self.item()) if reflected else function(self.item(), other)
        return super()._with_object(function, other, reflected)


def _together(indices: Sequence[Term]) -> list[Term]:
    shape = common_shape(*(index.shape for index in indices))
    return [index.broadcast(shape) for index in indices]


def section(array: TracedArray, axis: int, start: Dim, count: Dim) -> TracedArray:
    """A slice that is known to lie inside the axis, and so keeps the extent that it is given."""
    shape, strides, offset = array.shape, array.layout.strides, array.layout.offset
    shape = (*shape[:axis], count, *shape[axis + 1 :])
    return array.with_layout(Layout(shape, strides, offset + start * strides[axis]))
