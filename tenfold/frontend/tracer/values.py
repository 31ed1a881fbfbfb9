"""What a function sees in place of its arrays and run-time scalars.

These classes only hold state and hand every operation to `dispatch`, which finds its meaning.
"""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any, ClassVar

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Size
from tenfold.dialect.types import Shape
from tenfold.frontend.tracer.bounds import term_of
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.placeholders import placeholder
from tenfold.frontend.tracer.split_storage import storage_as
from tenfold.frontend.tracer.storage import ConstantStorage, InputStorage, Storage, in_parts
from tenfold.frontend.tracer.terms import Term, common_shape
from tenfold.frontend.tracer.trace import Input, current, is_tracing
from tenfold.runtime.guards import Source

ARITHMETIC = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("lshift", "rshift", "and", "or", "xor"),
)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
PLAIN: frozenset[Any] = frozenset([None])


@dataclass(frozen=True)
class Method:
    """`array.name(...)` as a function of the array."""

    name: str

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, self.name)(*args, **kwargs)


@dataclass(frozen=True)
class Property:
    """`array.name` as a function of the array."""

    name: str

    def __call__(self, array: Any) -> Any:
        return getattr(array, self.name)


@dataclass(frozen=True)
class HostScalar:
    """A scalar that is not built into the trace, but that Python can compute before each call."""

    value: Callable[[], Any]
    variable: Callable[[], str]
    """Adds its computation to the guards, and names the result."""
    is_variable: bool = False
    """Whether a gradient depends on it, so that Python must not compute floats from it."""


def dispatch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from tenfold.frontend.numpy.dispatch import call  # it is built on these classes

    return call(function, args, kwargs)


class Traced:
    __slots__ = ("classes", "host", "may_be_alias", "source", "tag")
    MUTABLE: ClassVar[tuple[str, ...]] = ()
    """Its attributes that a loop or a branch may change."""

    def __init__(self) -> None:
        self.classes = PLAIN
        """Each `Subclass` of ndarray that it may have; None stands for ndarray or a scalar."""
        self.host: HostScalar | None = None
        self.may_be_alias = False
        """For a scalar: whether Python would have handed on an older object, as `min` does."""
        self.source: Source | None = None
        self.tag: Any = None
        """For a scalar that may have one of several types, the `Tag` that says which."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        from tenfold.frontend.numpy.dispatch import concrete

        return np.array(concrete(self, "converting it to a plain array"), dtype, copy=True)

    def __getattr__(self, name: str) -> Any:
        member = None if name.startswith("__") else getattr(self.__class__, name, None)
        if member is None:
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        if callable(member):
            return partial(dispatch, Method(name), self)
        return dispatch(Property(name), self)

    @property
    def has_value(self) -> bool:
        return self.host is not None

    @property
    def description(self) -> str:
        raise NotImplementedError

    @property
    def ssa_values(self) -> list[SSAValue]:
        """What it is in the IR."""
        term = getattr(self, "term", None)
        return [part.value for part in getattr(term, "parts", [term]) if part is not None]

    def snapshot(self) -> Any:
        """Its present value, which later writes do not change."""
        return self.copy() if isinstance(self, np.ndarray) else self

    def text(self, function: Callable[..., str], *options: Any) -> str:
        if self.has_value:
            return dispatch(function, self, *options)
        if is_tracing() and (
            isinstance(self, TracedNumber) or getattr(self, "number", None) is not None
        ):
            current().shown += self.ssa_values
        return placeholder(function, self, *options)

    def __repr__(self) -> str:
        return self.text(repr)

    def __str__(self) -> str:
        return self.text(str)

    def __format__(self, spec: str) -> str:
        return self.text(format, spec)


_NUMERIC = (Traced, Number, np.ndarray, np.generic)
_REPEATING = (list, tuple, str, bytes, deque)


def _binary(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        # As in NumPy, an object that opts out of ufuncs gets to handle the operator itself.
        if not isinstance(other, Traced) and getattr(type(other), "__array_ufunc__", 0) is None:
            return NotImplemented
        if isinstance(self, TracedNumber) and not isinstance(other, _NUMERIC):
            return NotImplemented  # as in `[0] * n`
        if type(self) is _TracedScalar and not isinstance(other, _NUMERIC):
            return _scalar_with_object(function, self, other, reflected)
        return dispatch(function, other, self) if reflected else dispatch(function, self, other)

    return method


def _scalar_with_object(function: Any, scalar: Traced, other: Any, reflected: bool) -> Any:
    """A NumPy scalar lets a sequence repeat itself, and meets other objects as Python's number."""
    if isinstance(other, _REPEATING) and function in (operator.mul, operator.imul):
        return NotImplemented
    if other is None and function in (operator.eq, operator.ne):
        return function is operator.ne
    kind = other.__class__
    is_sequence = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    is_array_like = is_sequence or hasattr(kind, "__array__") or hasattr(kind, "__array_priority__")
    if is_user_class(kind) and not is_array_like:
        scalar = scalar.item()
        return function(other, scalar) if reflected else function(scalar, other)
    return dispatch(function, other, scalar) if reflected else dispatch(function, scalar, other)


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: dispatch(function, self, *args)


def _add_operators() -> None:
    for name in (*ARITHMETIC, "divmod"):
        function = getattr(operator, f"__{name}__", divmod)
        setattr(Traced, f"__{name}__", _binary(function))
        setattr(Traced, f"__r{name}__", _binary(function, reflected=True))
    for name in ARITHMETIC:
        setattr(ArrayLike, f"__i{name}__", _binary(getattr(operator, f"__i{name}__")))
    for name in COMPARISONS:
        setattr(Traced, f"__{name}__", _binary(getattr(operator, name)))
    for function in (
        *(operator.neg, operator.pos, operator.abs, operator.invert, operator.index),
        *(bool, int, complex, round, hash, math.floor, math.ceil, math.trunc),
    ):
        setattr(Traced, f"__{function.__name__}__", _forward(function))
    # Apart from `float` itself, which may give a traced value: C code needs the real one.
    Traced.__float__ = _forward(Method("__float__"))  # type: ignore[attr-defined]


class TracedNumber(Traced):
    """A Python number whose value is a run-time one. It is weak, as Python's own are."""

    __slots__ = ("term",)
    TYPE: ClassVar[type]

    def __init__(self, term: Term) -> None:
        super().__init__()
        self.term = term

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.TYPE

    @property
    def description(self) -> str:
        return self.TYPE.__name__


class TracedFloat(TracedNumber):
    __slots__ = ()
    TYPE = float


class TracedInt(TracedNumber):
    """It has 64 bits, and the program raises OverflowError for a result that needs more."""

    __slots__ = ()
    TYPE = int


class TracedBool(TracedNumber):
    __slots__ = ()
    TYPE = bool


class ArrayLike(Traced):
    """A value that can be indexed, and updated in place."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        return dispatch(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(operator.setitem, self, key, value)

    def __contains__(self, value: Any) -> Any:
        return dispatch(operator.contains, self, value)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]


class TracedArray(ArrayLike):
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
            current().blames_all_loops = True
            current().refuse(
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
        """A view of constants is not, if its place or its extents are run-time values."""
        return self.storage.is_constant and self.layout.is_static

    def constant_view(self) -> np.ndarray:
        memory = self.storage.memory
        assert isinstance(memory, ConstantStorage)
        offset = self.layout.offset * memory.dtype.itemsize if self.size else 0
        bytes = memory.data.view(np.uint8)
        view: np.ndarray = np.ndarray(self.shape, self.dtype, bytes, offset, self.strides)
        view.flags.writeable = self.writeable
        return view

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
        """The name of the input that this is, or is a view of."""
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
    def size(self) -> int:
        return self.layout.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        return tuple(stride * self.storage.dtype.itemsize for stride in self.layout.strides)

    def is_contiguous(self, order: str) -> bool:
        """In the order "C" or "F"."""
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
    """A class of its own, because `collections.abc` also looks at a value's real class."""

    __slots__ = ()
    __len__ = __iter__ = __contains__ = None  # type: ignore[assignment]

    def __getattribute__(self, name: str) -> Any:
        if name in ("__len__", "__iter__", "__contains__"):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def __hash__(self) -> Any:  # type: ignore[override]
        return dispatch(hash, self)


def as_number(size: Any) -> Any:
    """A `Size` as the function sees it; anything else as it is."""
    return TracedInt(term_of(size)) if type(size) is Size else size


def _together(indices: Sequence[Term]) -> list[Term]:
    shape = common_shape(*(index.shape for index in indices))
    return [index.broadcast(shape) for index in indices]


_add_operators()
