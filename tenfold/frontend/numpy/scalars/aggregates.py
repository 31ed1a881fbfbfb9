"""Built-in `min`, `max`, `sum`, `any`, `all` and `in`, over run-time scalars or an array."""

import functools
import operator
from typing import Any

import numpy as np

from tenfold.frontend.numpy.scalars.conversions import as_bool, is_scalar
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import Encoded, is_encoded
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import larger, smaller
from tenfold.frontend.tracer.ir.terms import Term, apply, select, size_of, term_of
from tenfold.frontend.tracer.unions import TracedUnion, as_one_number
from tenfold.frontend.tracer.values import Traced, dispatch
from tenfold.runtime.dtypes import kind_of

# An array of up to this many elements is taken apart, as Python does. A longer one is reduced.
_SHORT = 4


def _is_unknown(value: Any) -> bool:
    return isinstance(value, Traced) and not value.has_value


def _is_reduced(value: Any) -> bool:
    if not (_is_unknown(value) and isinstance(value, np.ndarray) and value.ndim):
        return False
    length = value.shape[0] if isinstance(value, TracedArray | Encoded) else None
    return type(length) is not int or length > _SHORT


def extreme(function: Any, /, *args: Any, **options: Any) -> Any:
    if isinstance(best := _extreme(function, *args, **options), Traced):
        best.may_be_alias = True
    return best


def _extreme(function: Any, /, *args: Any, key: Any = None, **options: Any) -> Any:
    """`min` or `max`. An item wins only if it beats all before it, so a NaN wins only if first."""
    if not args or (options and (len(args) > 1 or options.keys() != {"default"})):
        return NotImplemented
    if len(args) == 1 and key is None and _is_reduced(args[0]) and args[0].ndim == 1:
        return _extreme_of_array(function, args[0], **options)
    if not (items := list(args[0] if len(args) == 1 else args)):
        return function(items, **options)
    items = [as_one_number(item, of_arrays=True) for item in items]
    keys = items if key is None else list(map(key, items))
    are_scalars = all(map(is_scalar, keys)) and all(is_scalar(item, "biufc") for item in items)
    if (
        not are_scalars
        or not any(map(_is_unknown, keys))
        or any(map(scalar_kinds.is_huge, (*items, *keys)))
    ):
        return items[function(range(len(items)), key=keys.__getitem__)]

    kind, beats = tags.payload_kind(keys), operator.gt if function is max else operator.lt
    ranks = [scalar_kinds.scalar_term(rank, scalar_kinds.dtype_of_kind(kind)) for rank in keys]
    are_ints = key is None and ranks[0].kind in "iu"
    if are_ints and tags.have_one_type(items):
        return scalar_kinds.scalar_of(_extreme_of_ints(function, ranks), kind)
    best, wins = ranks[0], []
    for rank in ranks[1:]:
        wins.append(beats(rank, best))
        best = select(wins[-1], rank, best)
    best = _extreme_of_ints(function, ranks) if are_ints else best
    return tags.last_of(items, wins, scalar_kinds.scalar_of(best, kind) if key is None else None)


def _extreme_of_ints(function: Any, terms: list[Term]) -> Term:
    if terms[0].dtype != scalar_kinds.INT or any(term.is_tensor for term in terms):
        return functools.reduce(functools.partial(apply, f"{function.__name__}imum"), terms)
    # As sizes, so that `a[min(i + 1, n - 1)]` is known to be in bounds.
    return term_of(functools.reduce(larger if function is max else smaller, map(size_of, terms)))


def _extreme_of_array(function: Any, array: Any, **options: Any) -> Any:
    if options and not len(array):
        return options["default"]
    if kind_of(array.dtype) not in "fmM":
        return (np.max if function is max else np.min)(array)
    rest = (np.nanmax if function is max else np.nanmin)(array)
    return np.where(np.isnan(array[0]), array[0], rest)[()]


def total(values: Any, /, start: Any = 0) -> Any:
    if not _is_reduced(values) or not is_scalar(start, "biufc"):
        return NotImplemented
    if is_encoded(values):
        return start + np.sum(values, 0)
    result = start + np.sum(values, 0, dtype=np.result_type(values.dtype, start))
    if values.ndim > 1 or is_at_most(1, length := values.shape[0]):
        return result
    is_zero = type(start) in (int, float) and start == 0
    return tags.last_of([start, result], [term_of(length) > 0], result if is_zero else None)


def quantify(function: Any, values: Any, /) -> Any:
    """`any` or `all`."""
    if _is_reduced(values) and values.ndim == 1:
        return as_bool((np.any if function is any else np.all)(values))
    deciding, combine = (True, operator.or_) if function is any else (False, operator.and_)
    answer: Any = not deciding
    for value in values:
        if not _is_unknown(value) or (truth := as_bool(value)) is NotImplemented:
            if bool(value) is deciding:
                return deciding
        else:
            answer = combine(answer, truth) if isinstance(answer, Traced) else truth
    return answer


def contains(container: Any, item: Any, /) -> Any:
    if type(container) is TracedUnion and container.holds_arrays:
        return container.each(lambda array: contains(array, item))
    if isinstance(container, np.ndarray):
        is_traced = _is_unknown(container) or _is_unknown(item)
        is_numpys = isinstance(item, np.ndarray | np.generic)
        if not is_traced or not (is_scalar(item, "biufc") or is_numpys):
            return NotImplemented
        return as_bool(dispatch(np.any, container == item))
    if not is_scalar(item, "biufc"):
        return NotImplemented
    if type(container) is range and _is_unknown(item) and is_scalar(item):
        return _in_range(container, item if scalar_kinds.is_python_number(item) else item.item())
    if not issubclass(type(container), tuple | list | set | frozenset):
        return NotImplemented
    others = container if isinstance(container, tuple | list) else ()  # a set holds none
    if not _is_unknown(item) and not any(map(_is_unknown, others)):
        return NotImplemented
    return quantify(any, [other is item or other == item for other in container])


def _in_range(numbers: range, item: Any) -> Any:
    if not numbers:
        return False
    low, high = sorted((numbers[0], numbers[-1]))
    inside, step = (item >= low) & (item <= high), abs(numbers.step)
    return inside if step == 1 and isinstance(item, int) else inside & (item % step == low % step)
