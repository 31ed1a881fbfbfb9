"""Floating-point errors under `np.errstate(...="raise")`, as checks on operands and results.

NumPy reads the processor's flags after each step. A fused kernel has no steps, so the flags are
inferred by IEEE 754's rules:

    invalid   a NaN from operands that are not NaN
    divide    an infinity from finite operands, at a pole
    over      any other infinity from finite operands
    under     a result below the normal range that is not exact

A function that is composed of ufuncs gets their checks. One that is composed of terms gets none
unless it asks, so tenfold's own formulas raise nothing. Nothing is emitted while no error raises.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any

import ml_dtypes
import numpy as np
from numpy._core import umath

from tenfold.dialect.types import BOOL, Shape
from tenfold.frontend.numpy.operands import as_array, holds_traced, supported
from tenfold.frontend.tracer import reductions, scalar_kinds, tags
from tenfold.frontend.tracer.constants import raising
from tenfold.frontend.tracer.ir.terms import (
    ComplexTerm,
    Term,
    apply,
    check,
    common_shape,
    constant,
    select,
)
from tenfold.frontend.tracer.scalar_kinds import FLOAT
from tenfold.frontend.tracer.values import OPERATORS, Method, compacted
from tenfold.pytree import leaves_of
from tenfold.runtime.dtypes import is_bfloat16, is_half, kind_of
from tenfold.runtime.errstate import KINDS, raising_only, under

Errors = dict[str, Callable[[], Term]]
"""For each kind of error that an operation can have, what emits the mask of where it has it."""

_WORDS = {
    **{"divide": "divide by zero", "over": "overflow"},
    **{"under": "underflow", "invalid": "invalid value"},
}
_MASKS: ContextVar[tuple[Term, ...]] = ContextVar("masks", default=())


def report(name: str, *found: Errors, shape: Shape = ()) -> None:
    """Check for the errors that raise at this line. `name` is NumPy's for the operation."""
    for kind in raising():
        if masks := [errors[kind]() for errors in found if kind in errors]:
            holds = ~_all(_any(*masks), *_MASKS.get())
            if not holds.constant:
                message = f"{_WORDS[kind]} encountered in {name}"
                holds = holds.broadcast(common_shape(shape, holds.shape)) if shape else holds
                check(holds, FloatingPointError, message)


def suppressed(*kinds: str) -> AbstractContextManager[Any]:
    """A context in which these kinds of error, or else all, are not checked for."""
    kept = tuple(kind for kind in raising() if kind not in (kinds or KINDS))
    return nullcontext() if kept == raising() else raising_only(kept)


@contextmanager
def only_where(*masks: Term) -> Iterator[None]:
    """A context in which the elements outside these masks raise nothing."""
    token = _MASKS.set((*_MASKS.get(), *masks))
    try:
        yield
    finally:
        _MASKS.reset(token)


def unless_in_python(function: Any, operands: Sequence[Any]) -> AbstractContextManager[None]:
    """For a call on tagged scalars: an operator raises nothing while all are Python's numbers."""
    if not raising() or type(function).__hash__ is None or function not in OPERATORS:
        return nullcontext()
    in_python = []
    for operand in operands:
        if tag := tags.tag_of(operand):
            kinds = tags.in_order(tag.types.intersection(scalar_kinds.DTYPES))
            in_python.append(_any(*map(tag.holds, kinds)).scalar())
        elif not scalar_kinds.is_python_number(operand):
            return nullcontext()
    return only_where(~_all(*in_python))


# Masks. A constant operand, as in `x / 2`, settles many of them while tracing.


def _joined(combine: Callable[[Term, Term], Term], deciding: bool, *masks: Term) -> Term:
    if any(mask.constant is not None and mask.constant == deciding for mask in masks):
        return constant(deciding, BOOL)
    unknown = [mask for mask in masks if mask.constant is None]
    return reduce(combine, unknown) if unknown else constant(not deciding, BOOL)


_all, _any = partial(_joined, operator.and_, False), partial(_joined, operator.or_, True)


def _parts(*terms: Term) -> list[Term]:
    return [p for term in terms for p in (term.parts if isinstance(term, ComplexTerm) else [term])]


def _has_nan(*terms: Term) -> Term:
    return _any(*(part != part for part in _parts(*terms) if part.kind == "f"))


def _has_infinity(*terms: Term) -> Term:
    return _any(*(abs(part) == np.inf for part in _parts(*terms) if part.kind == "f"))


def _are_finite(*terms: Term) -> Term:
    return _all(*(abs(part) < np.inf for part in _parts(*terms) if part.kind == "f"))


def _is_tiny(term: Term) -> Term:
    """Whether it is zero or subnormal."""
    return _all(*(abs(part) < float(ml_dtypes.finfo(part.dtype).tiny) for part in _parts(term)))


def _are_regular(*terms: Term) -> Term:
    return _all(_are_finite(*terms), *(term != 0 for term in terms))


# Ufuncs


# On complex numbers these give a NaN or an infinity without a flag.
_SILENT = {"absolute", "sign"}
_NEVER_OVERFLOW = {"log", "log2", "log10", "log1p", "arctan", "arctanh"}
_FLOORED = {"floor_divide", "divmod"}
_DIVISIONS = {"divide", "remainder", "fmod", "reciprocal", *_FLOORED}
_POWERS = {"power", "float_power"}
# These are zero only where an operand is zero or infinite, so any other zero has underflowed.
_NEVER_ZERO = {"exp", "exp2", "deg2rad", "radians", *_POWERS}
# So are these, and their subnormal results may be exact. Each is linear in its first operand.
_LINEAR: dict[str, Callable[..., Term]] = {
    "multiply": operator.mul,
    "divide": operator.truediv,
    "arctan2": operator.truediv,  # where it is that small
    "ldexp": lambda x, n: apply("ldexp", x, n.astype(np.int64)),
}
# Takes any subnormal float64 well into the normal range.
_SCALE = 2.0**128


def of_ufunc(name: str, operands: Sequence[Term], *results: Term) -> Errors:
    """The errors of a ufunc of NumPy's, or of the "scalar" operator, on these operands."""
    bare, first = name.removeprefix("scalar "), results[0]
    if not raising() or first.kind == "b" or (bare in _SILENT and operands[0].kind == "c"):
        return {}
    if first.kind in "iu":
        return _of_integers(bare, bare != name, first, *operands)
    if first.kind == "c" and bare in ("add", "subtract"):
        pairs = zip(*map(_parts, (first, *operands)), strict=True)
        return _either(*(of_ufunc(bare, parts, result) for result, *parts in pairs))

    def at_pole() -> Term:
        if bare in _NEVER_OVERFLOW or bare not in _DIVISIONS | _POWERS:
            return constant(bare in _NEVER_OVERFLOW, BOOL)
        return operands[0 if bare in (*_POWERS, "reciprocal") else 1] == 0

    def is_infinite() -> Term:
        sources = operands[:1] if bare == "nextafter" else operands  # the other is a direction
        return _all(_has_infinity(*results), _are_finite(*sources))

    def is_invalid() -> Term:
        if _signals("invalid", bare, np.nan, operands):
            return _has_nan(*results)
        if bare == "spacing" and not _signals("invalid", bare, np.inf, operands):
            return constant(False, BOOL)
        is_new = _all(_has_nan(*results), ~_has_nan(*operands))
        if bare in _FLOORED and not is_half(first.dtype):  # it takes inf - inf after an overflow
            return _any(is_new, _all(~at_pole(), is_infinite()))
        return is_new

    return {
        "divide": lambda: _all(at_pole(), is_infinite()),
        "over": lambda: _all(~at_pole(), is_infinite()),
        "under": lambda: _underflows(bare, first, *operands),
        "invalid": is_invalid,
    }


def _signals(kind: str, name: str, number: float, operands: Sequence[Term]) -> bool:
    """Whether the ufunc has this error on a number. That varies with NumPy's loops and the libm."""
    if operands[0].kind == "c":  # it then depends on both parts
        return False
    samples = [np.full(1, number if term.kind == "f" else 1, term.dtype) for term in operands]
    try:
        with raising_only((kind,)):
            getattr(umath, name)(*samples)
    except FloatingPointError:
        return True
    return False


def _either(*found: Errors) -> Errors:
    return {k: lambda k=k: _any(*(errors[k]() for errors in found)) for k in found[0]}  # type: ignore[misc]


def _underflows(name: str, result: Term, *operands: Term) -> Term:
    if name == "square":
        name, operands = "multiply", operands * 2
    elif name == "reciprocal":
        name, operands = "divide", (result.like(1), operands[0])
    x, *others = (term.astype(np.float32) if is_half(term.dtype) else term for term in operands)
    if name in ("logaddexp", "logaddexp2"):  # the smaller term does
        gap = -abs(x - others[0])
        return _all(_is_tiny(apply(name.removeprefix("logadd"), gap)), _are_finite(gap))
    if name in _FLOORED:
        return _all(result == 0, _underflows("divide", x / others[0], x, *others))
    if name not in _NEVER_ZERO and name not in _LINEAR:
        if name == "nextafter" and not is_half(result.dtype):
            return _all(_is_tiny(result), x != others[0])
        least = float(ml_dtypes.finfo(_parts(result)[0].dtype).smallest_subnormal)
        if _signals("under", name, least, operands):  # as sin(x) does, which is then x
            return _all(_is_tiny(result), *map(_is_tiny, operands), _are_regular(*operands))
        return constant(False, BOOL)
    is_inexact = result != operands[0] if name in _POWERS else constant(True, BOOL)
    if name in _LINEAR:
        is_inexact = result == 0
        if result.kind == "f":
            wide = (other.astype(FLOAT) if other.kind == "f" else other for other in others)
            exact = _LINEAR[name](x.astype(FLOAT) * _SCALE, *wide)
            is_inexact |= exact != result.astype(FLOAT) * _SCALE
    return _all(_is_tiny(result), _are_regular(*operands), is_inexact)


def _of_integers(name: str, is_scalar: bool, result: Term, *operands: Term) -> Errors:
    """NumPy's scalars report that they wrap around. Its arrays do so only in a division."""
    a, b, least = operands[0], operands[-1], np.iinfo(result.dtype).min

    def is_least_by_minus_one() -> Term:
        return _all(b == -1, a == least) if least else constant(False, BOOL)

    if name in _DIVISIONS:
        errors: Errors = {"divide": lambda: b == 0}
        if name == "reciprocal":  # which goes through a float
            errors["invalid"] = errors["divide"]
        return errors | ({"over": is_least_by_minus_one} if "div" in name else {})
    wraps: dict[str, Callable[[], Term]] = {
        "add": lambda: (result < a) != (b < 0),
        "subtract": lambda: (result > a) != (b < 0),
        "multiply": lambda: _any(_all(b != 0, result // b != a), is_least_by_minus_one()),
        "negative": lambda: a == least if least else a != 0,
        "absolute": lambda: result < 0,
    }
    return {"over": wraps[name]} if is_scalar and name in wraps else {}


# Reductions, scans and contractions


Combine = Callable[[str, Term], Term]
"""Reduces or scans a term by one of the dialect's combiners, along the operation's axes."""


def magnitude(term: Term) -> Term:
    """The size of the larger part, or NaN. Its maximum tells whether all elements are finite."""
    term = term if term.kind in "fc" else term.astype(FLOAT)
    return reduce(partial(apply, "maximum"), map(abs, _parts(term)))


def of_accumulation(result: Term, largest: Callable[[], Sequence[Term]]) -> Errors:
    """The errors of a sum or a product, given the greatest magnitudes that go into each result."""
    if result.kind not in "fc":
        return {}

    def bounds() -> list[Term]:  # the maximum of no elements is -inf
        return [apply("maximum", term, 0) for term in largest()]

    return {
        "over": lambda: _all(~_are_finite(result), _are_finite(*bounds())),
        "invalid": lambda: _all(_has_nan(result), ~_has_nan(*bounds())),
    }


def of_reduction(
    name: str, term: Term, result: Term, combine: Combine, start: Term | None = None
) -> Errors:
    """The errors of reducing or scanning `term`, after `start`, by the ufunc of this name."""
    if name not in ("add", "multiply") or result.kind not in "fc" or not raising():
        return {}
    if result.kind == "c" and name == "add":
        starts = [None] * 2 if start is None else _parts(start)
        triples = zip(_parts(term), _parts(result), starts, strict=True)
        return _either(*(of_reduction(name, t, r, combine, s) for t, r, s in triples))

    def over_all(combiner: str, of: Callable[[Term], Term]) -> Term:
        total = combine(combiner, of(term))
        return total if start is None else apply(combiner, total, of(start))

    def underflows() -> Term:
        is_inexact = result == 0
        if result.kind == "f":
            limits = ml_dtypes.finfo(result.dtype)
            is_inexact |= over_all("add", _lowest_bit) < limits.minexp - limits.nmant
        return _all(_is_tiny(result), over_all("bitwise_and", _are_regular), is_inexact)

    errors = of_accumulation(result, lambda: [over_all("maximum", magnitude)])
    return errors | ({"under": underflows} if name == "multiply" else {})


def _lowest_bit(x: Term) -> Term:
    """The exponent of the last bit that is set. In an exact product these add up."""
    wide = select(_are_regular(x), x, 1).astype(FLOAT)
    digits = (apply("frexp_mantissa", wide) * 2.0**53).astype(np.int64)
    zeros = apply("bitwise_count", (digits & -digits) - 1).astype(np.int64)
    return apply("frexp_exponent", wide).astype(np.int64) + zeros - 53


def of_contraction(result: Term, largest: Sequence[Term]) -> Errors:
    """The errors of a sum of products. It surely underflows if even its largest factors do."""

    def underflows() -> Term:
        *others, last = (term.astype(_parts(result)[0].dtype) for term in largest)
        first = reduce(operator.mul, others)
        return _all(_is_tiny(result), _underflows("multiply", first * last, first, last))

    return of_accumulation(result, lambda: largest) | {"under": underflows}


# Casts


_NUMBERS = (int, float, complex, np.generic, np.ndarray)


def _term_of(value: Any) -> Term:
    return constant(value, FLOAT) if type(value) in (int, float) else as_array(value).term


def of_cast(term: Term, dtype: np.dtype) -> Errors:
    if not raising() or kind_of(dtype) == "b" or np.can_cast(term.dtype, dtype):
        return {}
    if term.kind not in "fc" and dtype != np.float16:
        return {}
    if kind_of(dtype) in "iu":
        # The processor converts to 32 or 64 bits, and what is narrower then wraps in silence.
        bound = 2.0 ** (31 if np.can_cast(dtype, np.int32) else 63)
        top = 2.0**64 if dtype == np.uint64 else bound

        def is_outside() -> Term:
            whole = apply("trunc", _parts(term)[0].astype(FLOAT))
            return ~((whole >= -bound) & (whole < top))

        return {"invalid": is_outside}
    dtype = np.dtype(np.float32) if is_bfloat16(dtype) else dtype  # its last rounding sets no flag
    pairs = list(zip(_parts(term), _parts(term.astype(dtype)), strict=False))
    return {
        "over": lambda: _any(*(_all(_has_infinity(new), _are_finite(old)) for old, new in pairs)),
        "under": lambda: _any(
            *(_all(_is_tiny(new), new.astype(old.dtype) != old) for old, new in pairs)
        ),
    }


def check_cast(value: Any, dtype: np.dtype) -> None:
    """For an operand that is converted. One of Python's numbers may underflow in silence."""
    is_array = isinstance(value, np.ndarray | np.generic)
    if not raising() or (is_array and value.dtype.kind not in "iufcV"):
        return
    if kind_of(dtype) in "fc" or not isinstance(value, int):
        term = _term_of(value)
        with nullcontext() if is_array else suppressed("under"):
            report("cast", of_cast(term, supported(dtype)), shape=term.shape)


# Whole calls, of the functions whose errors are not those of the ufuncs that they are made of


# The position and the name of the argument that each converts to the dtype of its result or target.
_CONVERTED: dict[object, tuple[int | slice, str]] = {
    **dict.fromkeys((Method("astype"), np.astype, np.generic, np.array), (0, "object")),
    **dict.fromkeys((np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray), (0, "a")),
    **dict.fromkeys((np.concatenate, np.stack, np.vstack, np.hstack), (0, "arrays")),
    **dict.fromkeys((np.full, np.full_like), (1, "fill_value")),
    **dict.fromkeys((Method("fill"), np.fill_diagonal), (1, "val")),
    **dict.fromkeys((np.put, Method("put"), np.putmask, np.put_along_axis), (2, "values")),
    **{np.insert: (2, "values"), operator.setitem: (2, ""), np.copyto: (1, "src")},
    np.where: (slice(1, 3), ""),
}
# The kinds of error that NumPy's and SciPy's own code ignores, or never looks for.
_IGNORED: dict[str, Sequence[str]] = {
    **{"isclose": ["invalid"], "log_softmax": ["divide"]},
    **dict.fromkeys(("logsumexp", "arange", "interp"), KINDS),
}
# These compute cases that NumPy does not reach, so only their results are looked at.
_BY_RESULT = {np.linspace: "multiply", np.logspace: "power", np.i0: "exp"}


def checked(function: Any, implementation: Callable[..., Any]) -> Callable[..., Any]:
    """An implementation, with the checks that it does not make itself."""
    if not raising():
        return implementation
    is_scalar_type = isinstance(function, type) and issubclass(function, np.generic)
    if place := _CONVERTED.get(np.generic if is_scalar_type else function):
        return partial(_converting, implementation, *place)
    if function in _BY_RESULT:
        return partial(_by_result, implementation, _BY_RESULT[function])
    if function in (np.add.at, np.subtract.at, np.multiply.at):
        return partial(_scattering, implementation, function.__self__.__name__)
    if ignored := _IGNORED.get(getattr(function, "__name__", "")):
        return under(tuple(kind for kind in raising() if kind not in ignored), implementation)
    return implementation


def _converting(run: Any, place: int | slice, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """An array is stored and then reported. A Python number that overflows is never stored."""
    value = args[place] if isinstance(place, slice) or place < len(args) else kwargs.get(name)
    is_lone = place == 2 and scalar_kinds.is_python_number(value)
    if is_lone and isinstance(args[0], np.ndarray) and kind_of(args[0].dtype) in "fc":
        check_cast(value, args[0].dtype)
        return run(*args, **kwargs)
    if (result := run(*args, **kwargs)) is NotImplemented:
        return result
    is_table = type(value) is list and not holds_traced(value) and not any(map(np.ndim, value))
    masks = [as_array(kwargs["where"]).term.astype(BOOL)] if "where" in kwargs else []
    with only_where(*masks):
        for item in [np.array(value)] if is_table else _numbers_in(value):
            check_cast(item, (args[0] if result is None else result).dtype)
    return result


def _by_result(run: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    with suppressed():
        result = run(*args, **kwargs)
    if result is not NotImplemented:
        report(name, of_accumulation(leaves_of(result)[0].term, lambda: _largest_in(args, kwargs)))
    return result


def _scattering(run: Any, name: str, /, a: Any, indices: Any, b: Any) -> Any:
    def elements() -> Term:
        return as_array(compacted(as_array(a)[indices])).term

    before = elements()
    if (result := run(a, indices, b)) is not NotImplemented:
        report(name, of_accumulation(elements(), lambda: [magnitude(before), *_largest_in(b)]))
    return result


def _numbers_in(value: Any) -> list[Any]:
    return [leaf for leaf in leaves_of(value) if isinstance(leaf, _NUMBERS)]


def _largest_in(*values: Any) -> list[Term]:
    terms = map(_term_of, _numbers_in(values))
    return [reductions.reduce("maximum", magnitude(t), range(len(t.shape))) for t in terms]
