"""Functions that make an array, or convert or copy one."""

import operator
from functools import partial
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.dialect.types import INT64, Shape, is_supported
from tenfold.frontend.numpy.byte_order import in_byte_order
from tenfold.frontend.numpy.operands import (
    as_array,
    as_operand,
    check_ints_fit,
    fitted,
    holds_traced,
    is_weak,
    layout_like,
    ordered_layout,
    supported,
    term_in,
)
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.view_rules import contiguous_view, note_order_shown, view_or_copy
from tenfold.frontend.numpy.sizing import as_shape, as_size, is_run_time
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import (
    TIME_SCALARS,
    Encoded,
    as_count,
    encoded,
    is_encodable,
    is_time,
    raw_dtype,
)
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import checked_extent, divided_up, larger
from tenfold.frontend.tracer.ir.storage import ConstantStorage
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import Term, apply, check, constant, select, size_of, term_of
from tenfold.frontend.tracer.scalar_kinds import FLOAT
from tenfold.frontend.tracer.values import Method, TracedInt, as_number, dispatch
from tenfold.limits import EXTENT_BOUND

_NO_FILL = object()  # None is a value: as a float, it is NaN
_NO_BITS = np.int8(0)  # unlike any other 0, it leaves a field of strings empty


def _filled_encoded(layout: Layout, dtype: np.dtype, fill: Any) -> Any:
    if isinstance(fill, tuple | list):
        return NotImplemented
    words, rank = raw_dtype(dtype), len(layout.shape)
    rows = Layout.dense(layout.shape + words.shape, (*layout.order, *[rank] * words.ndim))
    array = encoded(_filled(rows, words.base, 0 if fill is _NO_BITS else _NO_FILL), dtype)
    if fill is not _NO_BITS and fill is not _NO_FILL:
        array[...] = fill
    return array


def _filled(layout: Layout, dtype: np.dtype, fill: Any) -> Any:
    if is_encodable(dtype):
        has_unit = not is_time(dtype) or np.datetime_data(dtype)[0] != "generic"
        return _filled_encoded(layout, dtype, fill) if has_unit else NotImplemented
    if not dtype.isnative:
        native = _filled(layout, dtype.newbyteorder("="), fill)
        return native if native is NotImplemented else in_byte_order(native, dtype)
    if not is_supported(dtype):
        return NotImplemented
    if holds_traced(fill) or np.ndim(fill):
        check_ints_fit(fill, dtype)
        value = as_array(fill)
        if value.is_constant and layout.is_static:
            return NotImplemented
        return TracedArray.of(fitted(value, layout.shape, dtype), layout)
    with np.errstate(all="ignore"):
        number = None if fill is _NO_FILL else np.full((), fill, dtype)[()]
    if layout.is_static:
        return TracedArray(ConstantStorage(dtype, layout, fill=number), layout, dtype)
    if number is None:
        return TracedArray.empty(dtype, layout)
    return TracedArray.of(constant(number, dtype), layout)


def _new(fill: Any, shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    return _filled(ordered_layout(as_shape(shape), order), np.dtype(dtype), fill)


def _new_like(
    fill: Any,
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    if not holds_traced(a):
        return NotImplemented
    model = as_array(a)
    layout = layout_like(model, order, None if shape is None else as_shape(shape))
    if not is_encodable(dtype := np.dtype(model.dtype if dtype is None else dtype)):
        supported(dtype)
    return _filled(layout, dtype, fill)


for _name, _fill in (("empty", _NO_FILL), ("zeros", _NO_BITS), ("ones", 1)):
    implements(getattr(np, _name), even_on_constants=True)(partial(_new, _fill))
    implements(getattr(np, f"{_name}_like"), even_on_constants=True)(partial(_new_like, _fill))


@implements(np.ndarray, even_on_constants=True)
def ndarray(shape: Any, dtype: Any = None, *memory: Any, order: str = "C", **options: Any) -> Any:
    return NotImplemented if memory or options else _new(_NO_FILL, shape, dtype, order)


@implements(np.full, even_on_constants=True)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Any:
    if dtype is None and isinstance(fill_value, Encoded):
        dtype = fill_value.dtype
    elif dtype is None:
        dtype = (as_array if holds_traced(fill_value) else np.asarray)(fill_value).dtype
    return _new(fill_value, shape, dtype, order)


@implements(np.full_like, even_on_constants=True)
def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    return _new_like(fill_value, as_array(a), *args, **kwargs)


@implements(Method("astype"))
def astype(
    array: TracedArray,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> TracedArray:
    if not np.can_cast(array.dtype, dtype, casting):
        raise TypeError(
            f"Cannot cast array data from {array.dtype!r} to {np.dtype(dtype)!r} according to "
            f"the rule {casting!r}"
        )
    layout = layout_like(array, order)
    if type(copy) is np._CopyMode:
        raise ValueError("_CopyMode enum is not allowed for astype function.")
    if np.dtype(dtype) == array.dtype and not copy:
        if str(order).upper() in ("C", "F"):
            note_order_shown()
        if _has_order(array, order):
            return array
        if not array.layout.is_rigid:
            view = partial(contiguous_view, array, order.upper())
            return view_or_copy(array, view, partial(astype, array, dtype, order))
    if is_time(dtype := np.dtype(dtype)) and array.dtype.kind in "biuf":
        counts = TracedArray.of(as_count(array.term), layout, is_scalar=array.is_scalar)
        return encoded(counts, dtype)
    term = array.term.astype(supported(dtype))
    return in_byte_order(TracedArray.of(term, layout, is_scalar=array.is_scalar), dtype)


def _has_order(array: TracedArray, order: str | None) -> bool:
    wanted = {"C": "C", "F": "F", "A": "CF"}.get(str(order).upper(), "")
    return not wanted or any(map(array.is_contiguous, wanted))


@implements(np.astype)
def astype_function(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return astype(x, dtype, copy=copy)


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    **limits: Any,
) -> TracedArray:
    check_ints_fit(object, dtype)
    source = as_array(object)
    if limits:  # NumPy checks `ndmax`, in the releases that have it
        model = np.zeros((1,) * source.ndim)
        np.array(
            model.tolist() if isinstance(object, list | tuple) else model, ndmin=ndmin, **limits
        )
    if source.is_scalar:
        source = TracedArray.of(source.term)
    dtype = source.dtype if dtype is None else dtype
    is_any_order = str(order).upper() == "A" and not copy and np.dtype(dtype) == source.dtype
    result = astype(source, dtype, "K" if is_any_order else order or "K", copy=bool(copy))
    if copy is False and result is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    missing = ndmin - result.ndim
    return operator.getitem(result, (None,) * missing) if missing > 0 else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: Any = None
) -> TracedArray:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy_function(a: Any, order: str = "K", subok: bool = False) -> TracedArray:
    return array(a, order=order)


@implements(Method("copy"))
def copy_method(a: TracedArray, order: str = "C") -> TracedArray:
    return astype(a, a.dtype, order)


@implements(np.generic)
def construct_scalar(kind: type[np.generic], value: Any, *unit: Any) -> Any:
    """`np.float32(x)` and its like."""
    is_count = type(value) is TracedInt or (isinstance(value, np.int64) and holds_traced(value))
    if kind in TIME_SCALARS and is_count and not holds_traced(unit):
        return encoded(TracedArray.of(value.term, is_scalar=True), kind(0, *unit).dtype)
    if unit or not is_supported(np.dtype(kind)):
        return NotImplemented
    check_ints_fit(value, kind)
    source = as_array(value)
    converted = source.term.astype(kind)
    return TracedArray.of(converted, layout_like(source, "K"), is_scalar=not source.shape)


# `arange`, `eye` and their like, with run-time arguments. NumPy itself makes the others.


def positions(shape: Shape, axis: int = 0) -> Any:
    """An array of each element's index along `axis`, which takes no memory."""
    return TracedArray.of(iota(shape, axis))


@implements(np.arange)
def arange(
    start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Any:
    if not is_run_time((start, stop, step)):
        return NotImplemented
    given = (0, start) if stop is None else (start, stop)
    ends: list[Any] = [as_operand(number) for number in (*given, 1 if step is None else step)]
    if any(map(np.ndim, ends)):
        raise TypeError("the arguments of arange must be scalars")
    own = np.result_type(np.intp, *(getattr(n, "dtype", None) or n.__class__ for n in ends))
    dtype = supported(own if dtype is None else dtype)
    if own.kind not in "if" or dtype.kind not in "iuf" or dtype == np.float16:
        return NotImplemented
    first, last, pace = ends
    error = ZeroDivisionError if all(map(is_weak, ends)) else ValueError
    check(term_in(pace, own) != 0, error, "the step of arange cannot be zero")
    if own.kind == "i":
        count = _whole_steps(*(size_of(term_in(number, INT64)) for number in ends))
    else:
        count = _fractional_steps(term_in(as_operand((last - first) / pace), FLOAT))
    index = iota((checked_extent(count),), 0)
    if dtype.kind != "f" and own.kind == "i":
        return TracedArray.of((index * term_in(pace, own) + term_in(first, own)).astype(dtype))
    # NumPy stores two elements, and goes on in steps of their difference.
    one, two = (term_in(as_operand(n), own).astype(dtype) for n in (first, first + pace))
    rest = one + index.astype(dtype) * (two - one)
    return TracedArray.of(select(index == 0, one, select(index == 1, two, rest)))


def _whole_steps(start: Dim, stop: Dim, step: Dim) -> Dim:
    if is_at_most(1, step):
        return divided_up(larger(stop - start, 0), step)
    if is_at_most(step, -1):
        return divided_up(larger(start - stop, 0), -step)
    return larger(size_of(-(term_of(start - stop) // term_of(step))), 0)


def _fractional_steps(steps: Term) -> Dim:
    check(steps == steps, ValueError, "arange: cannot compute length")
    check(abs(steps) < 2.0**63, ValueError, "Maximum allowed size exceeded")
    count = apply("minimum", apply("ceil", steps), 2.0 * EXTENT_BOUND)
    return larger(size_of(count.astype(INT64)), 0)


def _above_diagonal(rows: Any, columns: Any) -> Term:
    """How far each element of a matrix is above the diagonal."""
    shape = as_shape((rows, rows if columns is None else columns))
    return iota(shape, 1) - iota(shape, 0)


@implements(np.eye)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", *, device: Any = None
) -> Any:
    if not is_run_time((N, M, k)):
        return NotImplemented
    ones = (_above_diagonal(N, M) == term_of(as_size(k))).astype(supported(dtype))
    return TracedArray.of(ones, ordered_layout(ones.shape, order))


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    if not is_run_time((N, M, k)):
        return NotImplemented
    extents = (larger(as_size(n), 0) for n in (N, N if M is None else M))
    is_below = _above_diagonal(*extents) <= term_of(as_size(k))
    return TracedArray.of(is_below.astype(supported(dtype)))


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(tri(n, m, k, bool)) if is_run_time((n, k, m)) else NotImplemented


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    if not is_run_time((n, k, m)):
        return NotImplemented
    return np.nonzero(~dispatch(np.tri, n, m, as_number(as_size(k) - 1), bool))


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (arange(n),) * ndim if is_run_time(n) else NotImplemented


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    if not is_run_time(dimensions):
        return NotImplemented
    shape = as_shape(dimensions)
    axes = range(len(shape))
    shapes = [tuple(shape[n] if n == axis or not sparse else 1 for n in axes) for axis in axes]
    grids = [positions(shapes[axis], axis).astype(dtype) for axis in axes]
    return tuple(grids) if sparse else np.stack(grids)
