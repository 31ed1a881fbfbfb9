"""Decides what a function or an operator does on traced values.

First, an operand that is more than a plain array or number may take the call over, in the order of
their `Priority`. Records and times have rules of their own, in `encoded`. Otherwise, in order of
preference:

1. With only constants among its operands, NumPy runs it while tracing (constant folding).
2. If tenfold implements it, it emits IR.
3. With only constants and host scalars, NumPy runs it while tracing, under a guard.
4. Python runs it in the program, as a host call. So it does if an implementation refuses.
"""

from collections.abc import Hashable
from functools import partial
from typing import Any, NoReturn

from tenfold.dialect.sizes import NotStatic
from tenfold.frontend.numpy import errstate
from tenfold.frontend.numpy.byte_order import with_numpy_byte_order
from tenfold.frontend.numpy.encoded.calls import call_on_encoded
from tenfold.frontend.numpy.registry import find
from tenfold.frontend.numpy.signatures import (
    checked_arguments,
    is_changing_int,
    takes_run_time_ints,
    with_plain_ints,
)
from tenfold.frontend.numpy.subclasses import Subclasses
from tenfold.frontend.numpy.tagged import call_on_tagged
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import are_host_operands, evaluate, raising
from tenfold.frontend.tracer.encoded import is_encoded
from tenfold.frontend.tracer.plan import NeedsConcreteValue
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import (
    ASKS_FOR_VALUES,
    PLAIN,
    HostScalar,
    Method,
    Priority,
    Traced,
    compacted,
    dispatch,
    name_of,
)
from tenfold.pytree import leaves_of, map_leaves

_UNSUPPORTED = object()


class NumpyDispatcher:
    """The `Dispatcher` of one trace."""

    def __init__(self, *, calls_host: bool = False) -> None:
        self._calls_host = calls_host
        self.subclasses = Subclasses()
        self.is_following_classes = False
        self._may_fall_back = calls_host
        """Whether no other call is around the next one, which Python could then make."""

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._may_fall_back or _needs_plain_value(function):
            return self._call(function, args, kwargs)
        self._may_fall_back = False
        try:
            trace_it = partial(self._call, function, args, kwargs)
            return current().host.compiled_or_called(function, args, kwargs, trace_it)
        finally:
            self._may_fall_back = True

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        current().locate()
        self.subclasses.refuse_if_replaced(function)
        args, kwargs = checked_arguments(function, args, kwargs)
        leaves = leaves_of((args, kwargs))
        traced = [leaf for leaf in leaves if isinstance(leaf, Traced)]
        priority = max([value.PRIORITY for value in traced], default=Priority.NONE)
        if traced and priority < Priority.NOT_AN_ARRAY and any(map(is_encoded, leaves)):
            result = _call_on_encoded(function, args, kwargs, traced)
            return self._or_on_host(result, function, args, kwargs)
        may_follow = priority < Priority.SUBCLASS and not self.is_following_classes
        if may_follow and any(value.classes != PLAIN for value in traced):
            return self._follow_classes(function, args, kwargs)
        if priority < Priority.TAGGED and any(value.tag for value in traced):
            with errstate.unless_in_python(function, args):
                return call_on_tagged(function, args, kwargs)
        if priority is Priority.SELECTION and raising():  # the elements left out must not raise
            return self.call(function, *map_leaves(compacted, (args, kwargs)))
        if priority:
            first = next(value for value in traced if priority == value.PRIORITY)
            if (result := first.intercept(function, args, kwargs)) is not NotImplemented:
                return result
        result = _call_on_arrays(function, args, kwargs, traced)
        return self._or_on_host(result, function, args, kwargs)

    def _or_on_host(self, result: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if result is not _UNSUPPORTED:
            return result
        if not self._calls_host or _needs_plain_value(function):
            traced = [leaf for leaf in leaves_of((args, kwargs)) if isinstance(leaf, Traced)]
            _refuse(function, min(traced, key=lambda value: value.has_value))
        return current().host.call(function, args, kwargs)

    def _follow_classes(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.is_following_classes = True
        try:
            result = self.call(function, args, kwargs)
        finally:
            self.is_following_classes = False
        return self.subclasses.with_classes(result, function, args, kwargs)


def _call_on_arrays(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], traced: list[Traced]
) -> Any:
    varying = [v for v in traced if not (isinstance(v, TracedArray) and v.is_constant)]
    implementation = find(function, on_constants=not varying)
    is_asked = implementation is not None and any(map(is_changing_int, traced))
    if is_asked and not takes_run_time_ints(function):
        args, kwargs = with_plain_ints((args, kwargs))
        return dispatch(function, *args, **kwargs)
    implementation = implementation and errstate.checked(function, implementation)
    try:
        result = NotImplemented if implementation is None else implementation(*args, **kwargs)
    except NotStatic as error:
        current().refuse_size(error, name_of(function))
    unknown = next((value for value in varying if value.host is None), None)
    if result is NotImplemented:
        return evaluate(function, args, kwargs) if unknown is None else _UNSUPPORTED
    if unknown is None and len(varying) == len(traced) and not kwargs:
        _keep_on_host(result, function, args)
    return with_numpy_byte_order(result, function, args, kwargs)


def _call_on_encoded(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], traced: list[Traced]
) -> Any:
    varying = [value for value in traced if not getattr(value, "is_constant", False)]
    are_known = all(value.host is not None for value in varying)
    if (result := call_on_encoded(function, args, kwargs)) is NotImplemented:
        # A guard on a time from outside would cost a trace for each value.
        needs_value = _needs_plain_value(function) or function in (str, repr, format)
        is_folded = are_known and (needs_value or not varying)
        return evaluate(function, args, kwargs) if is_folded else _UNSUPPORTED
    if are_known and len(varying) == len(traced) and not kwargs:
        _keep_on_host(result, function, args)
    return result


def _keep_on_host(result: Any, function: Any, args: tuple[Any, ...]) -> None:
    """A scalar that comes from host scalars is one too. An array could be written later."""
    is_scalar = isinstance(result, Traced) and getattr(result, "is_scalar", True)
    if is_scalar and result.host is None and are_host_operands(args):
        result.host = HostScalar.of_call(function, args)


def _needs_plain_value(function: Any) -> bool:
    """Whether Python calls it from C, and takes no traced answer."""
    is_asking = isinstance(function, Hashable) and function in ASKS_FOR_VALUES
    return is_asking and function not in (Method("item"), Method("tolist"))


def _refuse(function: Any, operand: Traced) -> NoReturn:
    if isinstance(function, Hashable) and function in ASKS_FOR_VALUES:
        operand.refuse_value(ASKS_FOR_VALUES[function])
    refuse(
        f"{name_of(function)} is not supported here, on a value that is only known when the "
        f"function runs ({operand.description})",
        "Call it outside the compiled function, or use those in docs/reference/functions.md.",
        NeedsConcreteValue,
        operand.ssa_values,
    )
