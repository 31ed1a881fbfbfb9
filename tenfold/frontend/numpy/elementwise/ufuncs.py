"""What all ufuncs share: promotion, broadcasting, `out`, `where` and the layout of the result."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy._core.umath import clip as clip_ufunc  # type: ignore[attr-defined]

from tenfold.dialect.primitives import SCIPY_UFUNCS
from tenfold.dialect.types import BOOL, Shape
from tenfold.frontend.numpy import errstate
from tenfold.frontend.numpy.elementwise.formulas import FORMULAS, scalar_power
from tenfold.frontend.numpy.operands import (
    Operand,
    as_array,
    as_operand,
    as_target,
    promotion_type,
    result_layout,
    result_type,
    shape_of,
    supported,
    term_in,
)
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.signatures import NO_VALUE
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import raising
from tenfold.frontend.tracer.ir.terms import (
    Term,
    apply,
    common_shape,
    constant,
    require_equal,
    select,
)
from tenfold.frontend.tracer.scalar_kinds import fits
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Method, TracedInt, dispatch
from tenfold.runtime.dtypes import kind_of

UFUNCS = {
    ufunc.__name__: ufunc
    for ufunc in (*vars(np).values(), clip_ufunc)
    if isinstance(ufunc, np.ufunc) and ufunc.__name__ in FORMULAS
}
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def call_ufunc(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str | None = "K",
    subok: bool = True,
    signature: Any = None,
    known_as: str | None = None,
) -> Any:
    """`known_as` is what NumPy calls it, as in a floating-point error, if not by its name."""
    if not ufunc.nin <= len(args) <= ufunc.nargs or (out is not None and len(args) > ufunc.nin):
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} inputs and {ufunc.nout} outputs")
    inputs = [as_operand(arg) for arg in args[: ufunc.nin]]
    if ufunc in _COMPARISONS and all(isinstance(operand, int) for operand in inputs):
        inputs = [as_array(o) if type(o) is TracedInt else o for o in inputs]  # not as objects
    targets = _targets(args[ufunc.nin :] or out, ufunc.nout)
    if dtype is not None:
        signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    given = (*map(promotion_type, inputs), *(None if t is None else t.dtype for t in targets))
    options = {} if signature is None else {"signature": signature}
    loop = [supported(d) for d in ufunc.resolve_dtypes(given, casting=casting, **options)]

    masks = [] if where is True else [_mask(where)]
    arrays = [*inputs, *masks, *(target for target in targets if target is not None)]
    shape = common_shape(*map(shape_of, arrays))
    operands, results = _compute(ufunc, inputs, loop, masks, known_as)
    skipping = [mask.term for mask in masks] if raising() else []
    for operand, loop_dtype in zip(inputs, loop, strict=False):
        with errstate.only_where(*skipping if shape_of(operand) else ()):
            errstate.check_cast(operand, loop_dtype)

    made = []
    for term, target in zip(results, targets, strict=True):
        if target is None:
            layout = result_layout(arrays, shape, order)
            made.append(TracedArray.of(term, layout, is_scalar=not shape and out is not ...))
        else:
            _check_fits(target, shape)
            if masks:
                term = select(masks[0].term, term.astype(supported(target.dtype)), target.term)
            target.assign(term)
            made.append(target)
    if raising() and ufunc.__name__ not in SCIPY_UFUNCS:  # after the writes, as in NumPy
        name = known_as or ufunc.__name__
        casts = (
            errstate.of_cast(t, supported(a.dtype)) for t, a in zip(results, made, strict=True)
        )
        with errstate.only_where(*skipping):
            errstate.report(name, errstate.of_ufunc(name, operands, *results), *casts, shape=shape)
    return made[0] if ufunc.nout == 1 else tuple(made)


def _targets(out: Any, count: int) -> list[TracedArray | None]:
    given = [] if out is None or out is ... else out if isinstance(out, tuple) else [out]
    if len(given) > count:
        raise ValueError("The 'out' tuple must have exactly one entry per ufunc output")
    return [None if t is None else as_target(t) for t in given] + [None] * (count - len(given))


def _check_fits(target: TracedArray, shape: Shape) -> None:
    if not require_equal(target.shape, shape, "an output has {} elements along an axis, not {}"):
        raise ValueError(
            f"non-broadcastable output operand with shape {target.shape} doesn't match the "
            f"broadcast shape {shape}"
        )


def as_mask(where: Any) -> TracedArray:
    """The `where=` argument. A list or a number may be of any type, but an array must be bool."""
    mask = as_array(where)
    if isinstance(where, np.ndarray) and mask.dtype != BOOL:
        raise TypeError(f"Cannot cast array data from {mask.dtype!r} to dtype('bool') safely")
    return mask


def _mask(where: Any) -> TracedArray:
    mask = as_mask(where)
    return TracedArray.of(mask.term.astype(BOOL), result_layout([mask], mask.shape))


def _compute(
    ufunc: np.ufunc,
    inputs: Sequence[Operand],
    loop: list[np.dtype],
    masks: list[TracedArray],
    known_as: str | None,
) -> tuple[Sequence[Term], Sequence[Term]]:
    """The operands in the loop's dtypes, and the results."""
    if ufunc in _COMPARISONS and loop[0].kind in "iu":
        # A Python int that the dtype cannot hold is above or below every element.
        limits = np.iinfo(loop[0])
        outside = [n if type(n) is int and not limits.min <= n <= limits.max else 0 for n in inputs]
        if any(outside):
            return [], [constant(ufunc(*(np.sign(float(n)) for n in outside)), BOOL)]
        if any(type(n) is TracedInt and not fits(n, loop[0]) for n in inputs):
            unsigned = [getattr(n, "dtype", None) == np.uint64 for n in inputs]
            loop = [np.dtype(np.uint64 if is_unsigned else np.int64) for is_unsigned in unsigned]
    terms = [term_in(operand, dtype) for operand, dtype in zip(inputs, loop, strict=False)]
    if masks and ufunc is np.power and loop[1].kind == "i":  # a skipped element raises nothing
        terms[1] = select(masks[0].term, terms[1], 0)
    if known_as == "scalar power" and loop[0].kind == "f":
        return terms, [scalar_power(*terms)]
    results = FORMULAS[ufunc.__name__](*terms)
    return terms, results if isinstance(results, tuple) else [results]


for _ufunc in UFUNCS.values():
    implements(_ufunc)(partial(call_ufunc, _ufunc))
implements(SCIPY_UFUNCS)(call_ufunc)


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return dispatch(np.nonzero, condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    operands = [as_operand(operand) for operand in (condition, *choices)]
    dtype = result_type(*operands[1:])
    first_of = partial(np.where, True)
    terms = [term_in(as_choice(operand, dtype, first_of), dtype) for operand in operands[1:]]
    shape = common_shape(*map(shape_of, operands))
    chosen = select(term_in(operands[0], BOOL), *terms)
    return TracedArray.of(chosen, result_layout(operands, shape))


def as_choice(operand: Operand, dtype: np.dtype, first_of: Callable[[Any, Any], Any]) -> Operand:
    """Whether a Python int that does not fit wraps or raises varies, so NumPy is asked."""
    if type(operand) is int:
        return as_operand(first_of(operand, np.zeros((), dtype)))
    if type(operand) is TracedInt:
        with contextlib.suppress(OverflowError):
            first_of(-1, np.uint8(0))
            return as_array(operand)
    return operand


@implements(np.clip)
def clip_function(
    a: Any, a_min: Any = NO_VALUE, a_max: Any = NO_VALUE, out: Any = None, **options: Any
) -> Any:
    """The bounds have two pairs of names. The older ones must both be given."""
    if a_min is NO_VALUE and a_max is NO_VALUE:
        return clip(a, out=out, **options)
    if a_min is NO_VALUE or a_max is NO_VALUE:
        missing = "a_min" if a_min is NO_VALUE else "a_max"
        raise TypeError(f"clip() missing 1 required positional argument: '{missing}'")
    if "min" in options or "max" in options:
        raise ValueError(
            "Passing `min` or `max` keyword argument when `a_min` and `a_max` are provided is "
            "forbidden."
        )
    return clip(a, a_min, a_max, out, **options)


@implements(Method("clip"))
def clip(a: Any, /, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
    array, low, high = as_array(a), min, max
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
        if type(low) is TracedInt and not fits(low, array.dtype):
            low = TracedInt(apply("maximum", low.term, limits.min))
        if type(high) is TracedInt and array.itemsize < 8 and not fits(high, array.dtype):
            high = TracedInt(apply("minimum", high.term, limits.max))
    bounds = [bound for bound in (low, high) if bound is not None]
    if len(bounds) == 1 and current().open_gradients and kind_of(array.dtype) == "f":
        # For the gradient at a bound, which `maximum` would share with it.
        bounds = [-np.inf, high] if low is None else [low, np.inf]
    one_sided = np.minimum if low is None else np.maximum
    ufunc = (np.positive, one_sided, clip_ufunc)[len(bounds)]
    return call_ufunc(ufunc, array, *bounds, out=out, **options)
