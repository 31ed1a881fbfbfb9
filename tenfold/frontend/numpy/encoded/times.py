"""`datetime64` and `timedelta64`, computed as int64 counts. NumPy chooses each result's unit."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tenfold.dialect.types import INT64, is_supported
from tenfold.frontend.numpy.operands import as_array, holds_traced, layout_like, result_layout
from tenfold.frontend.numpy.shapes.views import along
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import raising
from tenfold.frontend.tracer.encoded import (
    NAT,
    Encoded,
    TracedTimes,
    as_count,
    encoded,
    is_encoded,
    is_time,
)
from tenfold.frontend.tracer.ir.terms import Term, apply, constant, select
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import (
    OPERATORS,
    Method,
    Property,
    Traced,
    TracedNumber,
    compacted,
    dispatch,
)
from tenfold.pytree import leaves_of, map_leaves

_NUMBERS = (bool, int, float)
_COMPARISONS = {
    **{operator.eq: np.equal, operator.ne: np.not_equal, operator.lt: np.less},
    **{operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal},
}
_OPERATORS: dict[Any, Any] = {
    **{operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply},
    **{operator.truediv: np.divide, operator.floordiv: np.floor_divide, operator.mod: np.remainder},
    **{operator.neg: np.negative, operator.abs: np.absolute, **_COMPARISONS},
}


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    first, *rest = args
    are_constants = all(
        getattr(leaf, "is_constant", False) for leaf in leaves_of(args) if isinstance(leaf, Traced)
    )
    if function in _MOVES and not any(map(is_encoded, leaves_of((rest, kwargs)))):
        return _moved(function, *args, **kwargs)
    if function == Method("view") and type(first) is TracedTimes and len(rest) == 1 and not kwargs:
        return _view(first, *rest)
    if are_constants or (rule := _RULES.get(function)) is None:
        return NotImplemented
    return rule(*args, **kwargs)


def _dtype_of(value: Any) -> np.dtype | None:
    """That of a number or a time, or of an array of them."""
    if isinstance(value, TracedNumber) or type(value) in _NUMBERS:
        return np.dtype(value.__class__)
    is_numpys = isinstance(value, TracedArray | np.generic | np.ndarray)
    is_usable = is_numpys and (is_time(value.dtype) or value.dtype.kind in "biuf")
    return value.dtype if is_usable else None


def _are_times(values: Any) -> bool:
    """Whether all are dates, or all are durations."""
    dtypes = [_dtype_of(value) for value in values]
    return {None if dtype is None else dtype.kind for dtype in dtypes} in ({"m"}, {"M"})


# Units


def _term(value: Any, dtype: np.dtype) -> Term:
    """A number or a time, cast to `dtype`."""
    if not isinstance(value, Traced):
        cast = np.asarray(value).astype(dtype)
        cast = cast.view(INT64) if is_time(dtype) else cast
        return as_array(cast).term if cast.ndim else constant(cast[()], cast.dtype)
    if not isinstance(value, Encoded):
        return as_count(value.term) if is_time(dtype) else value.term.astype(dtype)
    count, units = value.raw.term, [np.datetime_data(d) for d in (value.dtype, dtype)]
    if units[0] == units[1] or units[0][0] == "generic":
        return count
    if any(name in ("Y", "M", "generic") for name, _ in units):
        refuse(f"a cast from {value.dtype} to {dtype} is not compiled", "Use days or less.")
    np.zeros(1, value.dtype).astype(dtype)  # NumPy checks that their ratio fits
    old, new = (np.ones((), f"m8[{factor}{name}]") for name, factor in units)
    common = np.result_type(old, new)
    up, down = (int(step.astype(common).view(INT64)) for step in (old, new))
    scaled = count * up if up > 1 else count
    return select(count == NAT, NAT, scaled // down if down > 1 else scaled)


def _outline(value: Any) -> TracedArray:
    if isinstance(value, Encoded):
        return value.outline
    return as_array(np.asarray(value).view(INT64) if is_encoded(value) else value)


def _counts(value: Any, dtype: np.dtype) -> Any:
    """A time in the unit of `dtype`, as int64."""
    if not isinstance(value, Traced):
        return np.asarray(value).astype(dtype).view(INT64)[()]
    if value.dtype == dtype:
        return value.raw
    return TracedArray.of(
        _term(value, dtype), layout_like(value.raw, "K"), is_scalar=value.is_scalar
    )


def _astype(value: Any, dtype: Any, *args: Any, **options: Any) -> Any:
    if type(value) is not TracedTimes or args or not options.keys() <= {"copy"}:
        return NotImplemented
    if is_supported(wanted := np.dtype(dtype)):
        return value.raw.astype(wanted)
    if wanted.kind != value.dtype.kind or not wanted.isnative:
        return NotImplemented
    wanted = np.empty(0, value.dtype).astype(wanted).dtype  # with no unit, it keeps its own
    if wanted != value.dtype:
        return encoded(_counts(value, wanted), wanted)
    return encoded(value.raw.astype(INT64), wanted) if options.get("copy", True) else value


def _view(value: TracedTimes, dtype: Any) -> Any:
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        return NotImplemented
    raw = value.raw if value.is_scalar else value.raw[...]
    if is_time(wanted := np.dtype(dtype)):
        return encoded(raw, np.empty(0, value.dtype).view(wanted).dtype)
    return raw if wanted == INT64 else NotImplemented


# Ufuncs. Each formula takes the counts or the numbers of NumPy's loop, and whether a time is NaT.


def _unless(is_nat: Term, count: Term) -> Term:
    return select(is_nat, NAT, count)


def _multiply(is_nat: Term, a: Term, b: Term) -> Term:
    dtype = np.result_type(a.dtype, b.dtype)
    return _unless(is_nat, as_count(a.astype(dtype) * b.astype(dtype)))


def _divide_by_number(is_nat: Term, a: Term, b: Term) -> Term:
    """For `/` and `//` alike. NumPy rounds toward zero."""
    if b.kind == "f":
        return _unless(is_nat, as_count(a.astype(b.dtype) / b))
    return _unless(is_nat | (b == 0), (a - apply("fmod", a, b)) // b)


def _comparison(function: Any, is_nat: Term, a: Term, b: Term) -> Term:
    return function(a, b) | is_nat if function is operator.ne else function(a, b) & ~is_nat


_FORMULAS: dict[Any, Callable[..., Term]] = {
    np.add: lambda is_nat, a, b: _unless(is_nat, a + b),
    np.subtract: lambda is_nat, a, b: _unless(is_nat, a - b),
    np.multiply: _multiply,
    np.divide: lambda is_nat, a, b: select(is_nat, np.nan, a.astype(float) / b.astype(float)),
    np.floor_divide: lambda is_nat, a, b: select(is_nat, 0, a // b),
    np.remainder: lambda is_nat, a, b: _unless(is_nat | (b == 0), a % b),
    np.negative: lambda is_nat, a: _unless(is_nat, -a),
    np.absolute: lambda is_nat, a: _unless(is_nat, abs(a)),
    np.minimum: lambda _, a, b: apply("minimum", a, b),
    np.maximum: lambda is_nat, a, b: _unless(is_nat, apply("maximum", a, b)),
    np.isnat: lambda is_nat, _: is_nat,
    np.isnan: lambda is_nat, _: is_nat,
    **{ufunc: partial(_comparison, function) for function, ufunc in _COMPARISONS.items()},
}
_MAY_SET_FLAGS = (np.multiply, np.divide, np.floor_divide, np.remainder)


def _ufunc(ufunc: np.ufunc, *operands: Any, out: Any = None, **options: Any) -> Any:
    (out,) = out if type(out) is tuple else (out,)
    given = list(map(_dtype_of, operands))
    if options or len(given) != ufunc.nin or any(dtype is None for dtype in given):
        return NotImplemented
    if (ufunc in _MAY_SET_FLAGS and raising()) or not (out is None or _is_target(out)):
        return NotImplemented
    try:
        *dtypes, dtype = ufunc.resolve_dtypes((*given, None if out is None else out.dtype))
    except TypeError:  # `==` has an answer even then
        return NotImplemented
    if not all(is_time(d) or is_supported(d) for d in (*dtypes, dtype)):
        return NotImplemented
    terms = list(map(_term, operands, dtypes))
    tests = [term == NAT for term, own in zip(terms, dtypes, strict=True) if is_time(own)]
    if not tests:
        return NotImplemented
    is_scaled = ufunc in (np.divide, np.floor_divide) and is_time(dtype)
    formula = _divide_by_number if is_scaled else _FORMULAS[ufunc]
    term = formula(reduce(operator.or_, tests), *terms)
    layout = result_layout(list(map(_outline, operands)), term.shape)
    result = TracedArray.of(term, layout, is_scalar=not term.shape)
    result = encoded(result, dtype) if is_time(dtype) else result
    if out is None:
        return result
    if result.ndim > out.ndim:
        return NotImplemented
    out[...] = result
    return out


def _is_target(value: Any) -> bool:
    return isinstance(value, TracedTimes | TracedArray) and not value.is_scalar


def _update(ufunc: np.ufunc, target: Any, other: Any) -> Any:
    return _ufunc(ufunc, target, other, out=target if isinstance(target, np.ndarray) else None)


# What only moves values


def _moved(function: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function on the counts of its first argument: times, or a sequence of them."""
    values = leaves_of(source)
    takes_dtype = function in (np.array, np.asarray, np.stack, np.concatenate) and len(args) > (
        function in (np.stack, np.concatenate)
    )
    if takes_dtype or kwargs.keys() & {"dtype", "out", "casting"} or not _are_times(values):
        return NotImplemented
    if not all(type(v) is TracedTimes or not isinstance(v, np.ndarray) for v in values):
        return NotImplemented  # a view of a real array must stay one
    dtype = np.result_type(*(value.dtype for value in values))
    counts = map_leaves(lambda value: _counts(value, dtype), source)
    result = compacted(dispatch(function, counts, *args, **kwargs))
    return source if result is counts else encoded(result, dtype)


_MOVES = {
    *(operator.getitem, np.array, np.asarray, np.copy, np.concatenate, np.stack, np.roll, np.flip),
    *(np.reshape, np.ravel, np.transpose, np.repeat, np.tile, np.broadcast_to, Property("T")),
    *(as_strided, sliding_window_view),
    *map(Method, ("copy", "reshape", "ravel", "flatten", "transpose", "repeat")),
}


def _setitem(target: Any, key: Any, value: Any) -> Any:
    if type(target) is not TracedTimes or target.is_scalar or any(map(is_encoded, leaves_of(key))):
        return NotImplemented
    if type(value) is int or (type(value) is str and value.lower() == "nat"):
        value = np.array(value, target.dtype)
    if not _are_times((target, value)) or not np.can_cast(value.dtype, target.dtype, "same_kind"):
        return NotImplemented
    target.raw[key] = _counts(value, target.dtype)
    return None


def _where(condition: Any, *values: Any) -> Any:
    if is_encoded(condition) or not _are_times(values):
        return NotImplemented
    dtype = np.result_type(*(value.dtype for value in values))
    return encoded(dispatch(np.where, condition, *(_counts(v, dtype) for v in values)), dtype)


def _diff(a: Any, n: Any = 1, axis: Any = -1, *ends: Any, **named: Any) -> Any:
    if ends or named or type(a) is not TracedTimes or not a.ndim or holds_traced(n) or n < 0:
        return NotImplemented
    axis = normalize_axis_index(axis, a.ndim)
    for _ in range(n):
        a = along(a, axis, slice(1, None)) - along(a, axis, slice(-1))
    return a


# Reductions


def _reduced(name: str, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    if type(a) is not TracedTimes or args or not options.keys() <= {"keepdims"}:
        return NotImplemented
    if name == "sum" and a.dtype.kind == "M":
        return NotImplemented

    def over(function: Any, term: Term) -> Any:
        return dispatch(function, TracedArray.of(term), axis, **options)

    count = a.raw.term
    # NaT is the least count. Less one, it wraps around to the greatest.
    result = over(getattr(np, name), count - 1 if name in ("max", "argmax") else count)
    if name.startswith("arg"):
        return result
    term = as_array(result).term + 1 if name == "max" else as_array(result).term
    if name == "sum":
        term = _unless(as_array(over(np.any, count == NAT)).term, term)
    return encoded(TracedArray.of(term, is_scalar=not term.shape), a.dtype)


_RULES: dict[Any, Callable[..., Any]] = {
    **{ufunc: partial(_ufunc, ufunc) for ufunc in _FORMULAS},
    **{
        function: partial(_ufunc if function is pure else _update, _OPERATORS[pure])
        for function, pure in OPERATORS.items()
        if pure in _OPERATORS
    },
    **{
        function: partial(_reduced, name)
        for name in ("min", "max", "argmin", "argmax", "sum")
        for function in (getattr(np, name), Method(name))
    },
    **{operator.setitem: _setitem, np.where: _where, np.diff: _diff, Method("astype"): _astype},
}
