"""Which of Python's own functions take run-time scalars without asking for their values."""

import inspect
import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tenfold.frontend.capture.hooks import sequences
from tenfold.frontend.capture.inputs import keeping
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.numpy.scalars import aggregates, conversions
from tenfold.frontend.numpy.scalars.errors import are_known
from tenfold.frontend.numpy.scalars.mathematics import MATH_FUNCTIONS
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import evaluate
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.placeholders import require_known
from tenfold.frontend.tracer.tags import tag_of, untagged
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import TracedUnion, for_each_type
from tenfold.frontend.tracer.values import Traced, TracedInt, dispatch


def _power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return NotImplemented
    if are_known((base, exp, mod)):
        return evaluate(pow, (base, exp, mod), {})
    if not all(isinstance(number, int) for number in (base, exp, mod)):
        raise TypeError("pow() 3rd argument not allowed unless all arguments are integers")
    if (count := operator.index(exp)) < 0:  # an inverse, which needs the values
        return pow(operator.index(base), count, operator.index(mod))
    result, base = 1 % mod, base % mod
    for bit in f"{count:b}":
        result = result * result % mod
        result = result * base % mod if bit == "1" else result
    return result


def _index(value: Any, /) -> Any:
    is_unknown_integer = conversions.is_scalar(value, "iu") and not are_known([value])
    return (
        conversions.as_int(value)
        if is_unknown_integer or type(value) is TracedInt
        else NotImplemented
    )


_OF_SCALARS: dict[Any, Callable[..., Any]] = {
    bool: conversions.as_bool,
    operator.truth: conversions.as_bool,
    int: lambda value: conversions.as_int(value),  # with no base
    float: conversions.as_float,
    complex: conversions.as_complex,
    round: conversions.rounded,
    pow: _power,
    operator.index: _index,
    **MATH_FUNCTIONS,
}
# What is traced may be anywhere inside the operands of these.
_OF_CONTAINERS: dict[Any, Callable[..., Any]] = {
    **{function: partial(aggregates.extreme, function) for function in (min, max)},
    **{function: partial(aggregates.quantify, function) for function in (any, all)},
    sum: aggregates.total,
    operator.contains: aggregates.contains,
    math.dist: MATH_FUNCTIONS[math.dist],
}
_BY_ID = {id(key): value for key, value in (_OF_SCALARS | _OF_CONTAINERS).items()}
_signature = cache(inspect.signature)


def call_on_scalars(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], policy: SpecializationPolicy
) -> Any:
    """`function(*args, **kwargs)`, or NotImplemented if Python's own should run."""
    if (implementation := _BY_ID.get(id(function))) is None:
        return NotImplemented
    if function not in _OF_CONTAINERS:
        if args and _can_tell_type(function, args[0], len(args) + len(kwargs)):
            call = partial(_call_on_variant, function, args[1:], kwargs, policy)
            return for_each_type(args[0], call)
        args = tuple(_without_constant_array(untagged(arg)) for arg in args)
        if not any(isinstance(arg, Traced) for arg in (*args, *kwargs.values())):
            return NotImplemented
    try:
        _signature(implementation).bind(*args, **kwargs)
    except TypeError:  # Python has its own words for this
        return NotImplemented
    current().locate()
    result = implementation(*args, **kwargs)
    host = result.host if isinstance(result, Traced) else None
    # Python could give this answer instead, as an array that is made from it may need.
    is_optional = host and not host.is_variable and function not in (float, *_OF_CONTAINERS)
    return NotImplemented if is_optional and not policy.traces_scalar_call() else result


def _can_tell_type(function: Any, number: Any, arity: int) -> bool:
    """Whether the payload will not do: Python rounds in its own way, or it has rounded an int."""
    if (tag := tag_of(number)) is None:
        return False
    is_rounded = tag.whole is not None and function in (int, round, math.floor, math.ceil)
    return is_rounded or (function is round and arity > 1)


def _call_on_variant(
    function: Any,
    others: tuple[Any, ...],
    kwargs: dict[str, Any],
    policy: SpecializationPolicy,
    number: Any,
) -> Any:
    number = conversions.as_int(number) if isinstance(number, bool) else number
    result = call_on_scalars(function, (number, *others), kwargs, policy)
    return function(number, *others, **kwargs) if result is NotImplemented else result


def contains(container: Any, item: Any) -> Any:
    """`item in container`, which Python would turn into a plain bool."""
    if type(item) is TracedUnion:
        return item.each(partial(contains, container), container)
    if type(container) is TracedObject:
        return dispatch(operator.contains, container, item)
    keeping.require_plain_key(container, item)
    require_known(item)
    if (answer := sequences.contains(container, item)) is NotImplemented:
        answer = aggregates.contains(container, item)
    return item in container if answer is NotImplemented else answer


def _without_constant_array(value: Any) -> Any:
    is_constant = isinstance(value, TracedArray) and value.has_value and value.host is None
    return value.constant_view() if is_constant and not value.ndim else value
