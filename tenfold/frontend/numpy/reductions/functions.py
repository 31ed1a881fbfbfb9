"""A ufunc's `reduce`, `accumulate` and `outer`, and the named reductions that are built on them."""

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.dialect.sizes import is_static
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.numpy import errstate
from tenfold.frontend.numpy.elementwise.ufuncs import UFUNCS, call_ufunc
from tenfold.frontend.numpy.operands import as_array, as_operand, result_layout, supported, term_in
from tenfold.frontend.numpy.reductions import framework
from tenfold.frontend.numpy.reductions.ordered_products import complex_cumprod
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.views import reshape
from tenfold.frontend.numpy.signatures import NO_VALUE
from tenfold.frontend.numpy.sizing import as_axes, as_numbers
from tenfold.frontend.numpy_versions import ACCUMULATE_BROADCASTS_TO_OUT
from tenfold.frontend.tracer.arrays import TracedArray, section
from tenfold.frontend.tracer.constants import raising
from tenfold.frontend.tracer.ir.bounds import are_different
from tenfold.frontend.tracer.ir.shapes import require_elements, smaller
from tenfold.frontend.tracer.ir.terms import Term, check, select
from tenfold.frontend.tracer.reductions import arg_reduce, scan
from tenfold.frontend.tracer.values import Method, TracedBool
from tenfold.runtime.dtypes import kind_of

_COMBINERS: dict[np.ufunc, str] = {
    **{np.add: "add", np.multiply: "multiply"},
    **{np.minimum: "minimum", np.maximum: "maximum", np.fmin: "minimum", np.fmax: "maximum"},
    **{np.bitwise_and: "bitwise_and", np.bitwise_or: "bitwise_or", np.bitwise_xor: "bitwise_xor"},
    **{np.logical_and: "bitwise_and", np.logical_or: "bitwise_or", np.logical_xor: "bitwise_xor"},
}


def _loop_dtype(ufunc: np.ufunc, array: TracedArray, dtype: Any, out: Any) -> np.dtype:
    target = framework.as_out(out)
    given = (None if target is None else target.dtype, array.dtype, None)
    signature = (None if dtype is None else np.dtype(dtype), None, None)
    loop = ufunc.resolve_dtypes(given, signature=signature, casting="unsafe", reduction=True)
    return supported(loop[0])


def _combined(ufunc: np.ufunc, term: Term, combine: Callable[[str, Term], Term]) -> Term:
    """`combine` reduces or scans by one of the dialect's combiners."""
    name = framework.combiner_for(_COMBINERS[ufunc], term.dtype)
    if ufunc not in (np.fmin, np.fmax) or term.kind not in "fc":
        return combine(name, term)
    is_number = term == term
    extreme = combine(name, select(is_number, term, framework.identity(name, term.dtype)))
    return select(combine("bitwise_or", is_number), extreme, np.nan)


def reduce_by(
    ufunc: np.ufunc,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    reduction = framework.Reduction(array, axis, keepdims, where)
    loop = _loop_dtype(ufunc, reduction.array, dtype, out)
    if initial is None or (initial is NO_VALUE and ufunc.identity is None):
        operation = f"reduction operation {ufunc.__name__}"
        if where is not True:
            raise ValueError(f"{operation} has no identity, so `where` needs `initial`")
        require_elements(reduction.length, f"zero-size array to {operation} which has no identity")

    start = None if initial is None or initial is NO_VALUE else term_in(as_operand(initial), loop)
    if start is not None and start.shape:
        raise ValueError("`initial` must be a scalar")
    term = reduction.array.term.astype(loop)
    with errstate.suppressed():
        total = _reduced(ufunc, reduction, term, start).astype(loop)
    result = reduction.result(total, out)
    if raising():
        with reduction.checking():
            errstate.report("reduce", errstate.of_cast(reduction.array.term, loop))
        reduction.check(ufunc.__name__, term, total, start)
        errstate.report("reduce", errstate.of_cast(total, supported(result.dtype)))
    return result


def _reduced(
    ufunc: np.ufunc, reduction: framework.Reduction, term: Term, start: Term | None
) -> Term:
    if ufunc is np.multiply and term.kind in "fc" and start is not None:
        return reduction.combine("multiply", framework.widened(term), framework.widened(start))
    if ufunc is np.logaddexp:
        total = framework.log_sum_exp(reduction, framework.widened(term))
    else:
        is_arithmetic = ufunc in (np.add, np.multiply)
        total = _combined(
            ufunc, framework.widened(term) if is_arithmetic else term, reduction.combine
        )
    if start is not None:
        first = TracedArray.of(start.astype(total.dtype))
        total = call_ufunc(ufunc, first, TracedArray.of(total)).term
    return total


def accumulate_by(
    ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source = as_array(array)
    if not source.ndim:
        raise TypeError("cannot accumulate on a scalar")
    axes = as_axes(axis, source.ndim)
    if len(axes) != 1:
        raise ValueError("accumulate does not allow multiple axes")
    loop = _loop_dtype(ufunc, source, dtype, out)
    if ufunc is np.multiply and loop.kind == "c":
        factors = source if source.dtype == loop else TracedArray.of(source.term.astype(loop))
        with errstate.suppressed():
            scanned = complex_cumprod(factors, axes[0])
    else:
        scanned = _combined(ufunc, source.term.astype(loop), partial(scan, axis=axes[0]))
    errors = {}
    if raising():
        along = partial(scan, axis=axes[0])
        errors = errstate.of_reduction(ufunc.__name__, source.term.astype(loop), scanned, along)
    if ACCUMULATE_BROADCASTS_TO_OUT:
        scanned = framework.broadcast_to_out(out, scanned, set(range(source.ndim)) - set(axes))
    result = framework.deliver(scanned, out, result_layout([source], source.shape).order)
    errstate.report("accumulate", errors)
    return result


def outer_by(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    left, right = as_array(a), as_array(b)
    return call_ufunc(ufunc, left[(..., *(None,) * right.ndim)], right, **options)


for _ufunc in (*_COMBINERS, np.logaddexp):
    implements(_ufunc.reduce)(partial(reduce_by, _ufunc))
for _ufunc in _COMBINERS:
    implements(_ufunc.accumulate)(partial(accumulate_by, _ufunc))
for _ufunc in UFUNCS.values():
    if _ufunc.nin == 2:
        implements(_ufunc.outer)(partial(outer_by, _ufunc))


# Sums, extremes, their positions and scans, with the variants that skip NaN.


def _total(ufunc: np.ufunc, /, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return reduce_by(ufunc, a, axis, *args, **options)


def _extreme(ufunc: np.ufunc, /, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return reduce_by(ufunc, a, axis, None, *args, **options)


def _truth(
    ufunc: np.ufunc,
    /,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return reduce_by(ufunc, a, axis, BOOL, out, keepdims, where=where)


def _scan(ufunc: np.ufunc, /, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    array = as_array(a)
    if axis is None or not array.ndim:
        array = reshape(array, -1)
    return accumulate_by(ufunc, array, 0 if axis is None else operator.index(axis), dtype, out)


def _cumulative(
    ufunc: np.ufunc,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: Any = False,
) -> Any:
    if axis is None and as_array(x).ndim > 1:
        raise ValueError("For arrays which have more than one dimension, `axis` is required.")
    if not include_initial:
        return _scan(ufunc, x, axis, dtype, out)
    if out is not None:
        rest = np.moveaxis(out, axis or 0, 0)
        _scan(ufunc, x, axis, dtype, np.moveaxis(rest[1:], 0, axis or 0))
        rest[0] = ufunc.identity
        return out
    scanned = _scan(ufunc, x, axis, dtype)
    (along,) = as_axes(axis, scanned.ndim)
    shape = [1 if other == along else n for other, n in enumerate(scanned.shape)]
    return np.concatenate(
        [np.full_like(scanned, ufunc.identity, shape=as_numbers(shape)), scanned], along
    )


def _nan_as(
    number: Any, function: Callable[..., Any], /, a: Any, *args: Any, **options: Any
) -> Any:
    array = as_array(a)
    if kind_of(array.dtype) in "fc":
        array = as_array(np.where(array != array, supported(array.dtype).type(number), array))
    return function(array, *args, **options)


def _position(
    name: str, /, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    """The first place that holds the extreme, or a NaN."""
    reduction = framework.Reduction(a, None if axis is None else operator.index(axis), keepdims)
    require_elements(reduction.length, f"attempt to get arg{name[:3]} of an empty sequence")
    if (target := framework.as_out(out)) is not None and not np.can_cast(target.dtype, np.intp):
        raise TypeError(f"Cannot cast array data from {target.dtype!r} to {np.dtype(np.intp)!r}")
    term, axes, dtype = reduction.array.term, reduction.axes, reduction.index_dtype
    if term.kind == "c":  # no op orders these, so this looks for the extreme once it is known
        term = (term == reduction.spread(reduction.combine(name, term))) | (term != term)
        name = "maximum"
    if term.dtype.itemsize == 8:  # each index then takes the same lane as its value
        dtype = INT64
    first = arg_reduce(name, term.broadcast(reduction.shape), axes, dtype).astype(np.intp)
    return framework.deliver(reduction.spread(first) if keepdims else first, out)


def _nan_position(name: str, /, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    reduction = framework.Reduction(a, axis)
    if kind_of(reduction.dtype) in "fc" and reduction.array.size != 0:
        term = reduction.array.term
        check(
            reduction.combine("bitwise_or", term == term), ValueError, "All-NaN slice encountered"
        )
    worst = np.inf if name == "minimum" else -np.inf
    return _nan_as(worst, partial(_position, name), a, axis, *args, **options)


def _register(name: str, implementation: Callable[..., Any], *leading: Any) -> None:
    """Register it as the function of this name, and as the method if there is one."""
    methods = [Method(name)] if hasattr(np.ndarray, name) else []
    implements(getattr(np, name), *methods)(partial(implementation, *leading))


for _name, _ufunc in (("sum", np.add), ("prod", np.multiply)):
    _register(_name, _total, _ufunc)
    _register(f"cum{_name}", _scan, _ufunc)
    _register(f"cumulative_{_name}", _cumulative, _ufunc)
    _register(f"nan{_name}", _nan_as, _ufunc.identity, partial(_total, _ufunc))
    _register(f"nancum{_name}", _nan_as, _ufunc.identity, partial(_scan, _ufunc))

for _name, _combiner in (("min", "minimum"), ("max", "maximum")):
    _register(_name, _extreme, getattr(np, _combiner))
    _register(f"a{_name}", _extreme, getattr(np, _combiner))
    _register(f"nan{_name}", _extreme, getattr(np, f"f{_name}"))
    _register(f"arg{_name}", _position, _combiner)
    _register(f"nanarg{_name}", _nan_position, _combiner)

_register("any", _truth, np.logical_or)
_register("all", _truth, np.logical_and)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> TracedArray:
    reduction = framework.Reduction(a, axis, keepdims)
    ones = reduction.array.term.astype(BOOL).astype(reduction.index_dtype)
    return reduction.result(reduction.combine("add", ones).astype(np.intp))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    a = as_array(a)
    return np.subtract(np.max(a, axis, out, keepdims), np.min(a, axis, None, keepdims), out=out)


@implements(np.allclose)
def allclose(*args: Any, **options: Any) -> Any:
    return _python_bool(np.all(np.isclose(*args, **options)))


def _python_bool(answer: Any) -> TracedBool | bool:
    return TracedBool(answer.term.scalar()) if isinstance(answer, TracedArray) else bool(answer)


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    left, right = as_array(a1), as_array(a2)
    if are_different(left.shape, right.shape):
        return False
    are_alike = []
    for axis, (mine, theirs) in enumerate(zip(left.shape, right.shape, strict=True)):
        if mine != theirs:  # compare what both have
            are_alike.append(as_numbers(mine) == as_numbers(theirs))
            left, right = (section(x, axis, 0, smaller(mine, theirs)) for x in (left, right))
    same = (left == right) | (left != left) & (right != right) if equal_nan else left == right
    return _python_bool(functools.reduce(operator.and_, are_alike, np.all(same)))


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    left, right = as_array(a1), as_array(a2)
    if left.shape != right.shape:
        if not is_static(left.shape + right.shape):
            return NotImplemented
        try:
            np.broadcast_shapes(left.shape, right.shape)
        except ValueError:
            return False
    return _python_bool(np.all(left == right))
