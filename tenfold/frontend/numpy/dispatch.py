"""Decides what an operation on traced values does. In order of preference:

1. With only constants among its operands, NumPy runs it now.
2. If tenfold implements it, it emits IR.
3. With only constants and call-time scalars, NumPy runs it now, under a guard.
4. Otherwise it is refused.

A selection by a run-time mask has rules of its own, in `numpy/selections.py`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from tenfold.dialect.sizes import NotStatic
from tenfold.frontend.capture.control_flow.choices import TracedUnion, as_one_number
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.control_flow.variants import call_on_tagged
from tenfold.frontend.numpy.byte_order import with_numpy_byte_order
from tenfold.frontend.numpy.indexing.masks import Selection
from tenfold.frontend.numpy.indexing.selections import call_on_selection
from tenfold.frontend.numpy.library.undecided import Undecided
from tenfold.frontend.numpy.registry import find
from tenfold.frontend.numpy.scalars.asking import (
    is_changing_int,
    takes_run_time_ints,
    with_plain_ints,
)
from tenfold.frontend.numpy.signatures import checked_arguments
from tenfold.frontend.tracer.constants import ConstantCall
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import (
    PLAIN,
    HostScalar,
    Method,
    Property,
    Traced,
    TracedArray,
    dispatch,
)
from tenfold.pytree import leaves_of, map_leaves

_ASKS_FOR_VALUES: dict[object, str] = {
    bool: "testing its truth in a `match`, a generator, a comprehension's filter or a library, "
    "or in code with no source,",
    operator.index: "using a run-time int as an index of a list, an axis or a count",
    operator.contains: "`in`",
    hash: "using it as a key, or putting it in a set,",
    round: "`round()` without digits",
    Method("item"): "`item()`",
    Method("tolist"): "`tolist()`",
    Method("__float__"): "passing it to a function that needs a plain float",
    **{function: f"`{function.__name__}()`" for function in (int, float, complex)},
}

_OLD_NAMES = {"amax": "max", "amin": "min", "around": "round"}

_FORMS: dict[object, str] = {
    operator.getitem: "this form of indexing",
    operator.setitem: "this form of assignment to elements",
    Method("view"): "`ndarray.view` with another item size, byte order or class",
}


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    (trace := current()).locate()
    for name in _members_behind(function) if trace.replaced else ():
        if name in trace.replaced:
            refuse(trace.replaced[name], "Pass a plain ndarray, from np.asarray(...).")
    args, kwargs = checked_arguments(function, args, kwargs)
    traced = [leaf for leaf in leaves_of((args, kwargs)) if isinstance(leaf, Traced)]
    for value in traced:
        if type(value) is TracedUnion:
            return _call_on_choice(value, function, args, kwargs)
        if type(value) is StagedList:
            return value.call(function, args, kwargs)
    if any(value.classes != PLAIN for value in traced):
        assert trace.subclasses is not None
        if not trace.subclasses.is_following:
            return trace.subclasses.follow(call, function, args, kwargs)
    for value in traced:
        if isinstance(value, Undecided):
            return value.call(function, args, kwargs)
    if any(value.tag for value in traced):
        return call_on_tagged(function, args, kwargs)
    if selections := [value for value in traced if type(value) is Selection]:
        are_lazy = all(selection.is_lazy for selection in selections)
        is_stored = function is operator.setitem and selections[0] is args[-1]
        if not (are_lazy and is_stored and len(selections) == 1):
            if are_lazy:
                result = call_on_selection(selections[0], function, args, kwargs)
                if result is not NotImplemented:
                    return result
            return call(function, *map_leaves(_compacted, (args, kwargs)))
    varying = [value for value in traced if not _is_constant(value)]
    implementation = find(function, on_constants=not varying)
    is_asked = implementation is not None and any(map(is_changing_int, traced))
    if is_asked and not takes_run_time_ints(function):
        return call(function, *with_plain_ints((args, kwargs)))
    try:
        result = NotImplemented if implementation is None else implementation(*args, **kwargs)
    except NotStatic as error:
        current().refuse_size(error, name_of(function))
    is_known = all(value.host is not None for value in varying)
    if result is not NotImplemented:
        if is_known and len(varying) == len(traced) and not kwargs:
            _keep_on_host(result, function, args)
        return with_numpy_byte_order(result, function, args, kwargs)
    if is_known:
        return evaluate(function, args, kwargs)
    _refuse(function, next(value for value in varying if value.host is None))


def _members_behind(function: Callable[..., Any]) -> tuple[str, ...]:
    """Those of a subclass that Python or NumPy may call for it, as `np.sum` calls `sum`."""
    if isinstance(function, Method | Property):
        return (function.name,)
    name = getattr(function, "__name__", "").rstrip("_")
    if getattr(function, "__module__", None) in ("_operator", "builtins"):
        return f"__{name}__", f"__r{name}__"
    return (_OLD_NAMES.get(name, name),)


def _call_on_choice(choice: TracedUnion, function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
    is_none_test = function in (operator.eq, operator.ne) and any(arg is None for arg in args)
    if is_none_test and not any(isinstance(option, np.ndarray) for option in choice.options):
        return choice.answer(lambda option: function(option is None, True))
    if function in _ASKS_FOR_VALUES and function is not operator.contains:
        return function(choice.not_none(), *args[1:]) if choice.is_optional else choice.refuse()
    if any(leaf is choice for arg in args if type(arg) in (list, tuple) for leaf in leaves_of(arg)):
        # With tags, a list of such numbers takes an arm for each dtype, not for each combination.
        tagged = map_leaves(as_one_number, args)
        if not any(leaf is choice for leaf in leaves_of(tagged)):
            return call(function, tagged, kwargs)
    if getattr(function, "__module__", None) != "_operator":
        function = partial(dispatch, function)
    return choice.into(function, args, kwargs)


def _compacted(value: Any) -> Any:
    return value.compacted() if type(value) is Selection else value


def _is_constant(value: Traced) -> bool:
    return isinstance(value, TracedArray) and value.is_constant


def _is_flat(args: tuple[Any, ...]) -> bool:
    """Whether the guards can repeat a call with these arguments."""
    return all(
        arg.host is not None if isinstance(arg, Traced) else type(arg) not in (tuple, list, slice)
        for arg in args
    )


def host_scalar_of(function: Callable[..., Any], args: tuple[Any, ...]) -> HostScalar:
    guards = current().guards
    knowns = [arg.host if isinstance(arg, Traced) else None for arg in args]

    @cache
    def value() -> Any:
        with np.errstate(all="ignore"):
            return function(*(k.value() if k else arg for k, arg in zip(knowns, args, strict=True)))

    @cache
    def variable() -> str:
        names = (
            k.variable() if k else guards.constant(arg) for k, arg in zip(knowns, args, strict=True)
        )
        return guards.evaluate(f"{guards.constant(function)}({', '.join(names)})")

    return HostScalar(value, variable, any(k.is_variable for k in knowns if k))


def _keep_on_host(result: Any, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
    """A scalar that comes from call-time scalars is one too. An array could be written later."""
    is_scalar = isinstance(result, Traced) and getattr(result, "is_scalar", True)
    if is_scalar and result.host is None and _is_flat(args):
        result.host = host_scalar_of(function, args)


def concrete(value: Traced, purpose: str) -> Any:
    """The value itself, which then joins the signature."""
    if value.host is not None:
        keep_gradient(value.host, value.host.value(), purpose)
        current().guards.require_same(value.host.variable(), value.host.value())
        return value.host.value()
    if isinstance(value, TracedArray) and value.is_constant:
        return value.constant_view()
    _refuse_values(value, purpose)


def keep_gradient(known: HostScalar, answer: Any, purpose: str) -> None:
    """A truth or a whole number is constant nearby, but a float would lose its derivative."""
    if known.is_variable and current().open_gradients and np.asarray(answer).dtype.kind in "fcV":
        refuse(
            f"{purpose} would compute in Python with a number whose gradient is asked for",
            "Use a NumPy function instead, such as np.round for `round`.",
        )


def evaluate(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run the real function now. Call-time scalars among its operands become guards."""
    if not kwargs and _is_flat(args) and any(isinstance(arg, Traced) for arg in args):
        # Guard the answer rather than the operands: `if rate > 0` takes two traces at most.
        known = host_scalar_of(function, args)
        try:
            answer = known.value()
        except Exception:
            for arg in args:  # the trace holds only while Python raises
                if isinstance(arg, Traced) and arg.host is not None:
                    current().guards.require_same(arg.host.variable(), arg.host.value())
            raise
        else:
            if isinstance(answer, bool | int | float | str | np.generic):
                is_math = function == Method("__float__")
                keep_gradient(
                    known, answer, _ASKS_FOR_VALUES[function] if is_math else name_of(function)
                )
                current().guards.require_same(known.variable(), answer)
                return answer

    constants = ConstantCall()

    def unwrap(leaf: Any) -> Any:
        if isinstance(leaf, TracedArray) and leaf.host is None:
            return constants.unwrap(leaf)
        return concrete(leaf, name_of(function)) if isinstance(leaf, Traced) else leaf

    args, kwargs = map_leaves(unwrap, (args, kwargs))
    with np.errstate(all="ignore"):
        return map_leaves(constants.wrap, function(*args, **kwargs))


def _refuse(function: Callable[..., Any], operand: Traced) -> NoReturn:
    if isinstance(function, Hashable) and function in _ASKS_FOR_VALUES:
        _refuse_values(operand, _ASKS_FOR_VALUES[function])
    current().wanted = operand.ssa_values
    refuse(
        f"{name_of(function)} is not supported here, on a value that is only known when the "
        f"function runs ({operand.description})",
        "Call it outside the compiled function, or use the functions in docs/supported.md.",
    )


def _refuse_values(operand: Traced, purpose: str) -> NoReturn:
    current().wanted = operand.ssa_values
    origin = operand.origin if isinstance(operand, TracedArray) else None
    what = f"`{origin}`" if origin else "an array"
    needs = f"the values in {what} ({operand.description}), but only its shape and dtype are known"
    if not isinstance(operand, np.ndarray) and not origin:
        needs = f"the value of a number ({operand.description}), but that is not known"
    way_out = (
        "Keep it a run-time value, with an array in place of a list or a dict, a plain `if` or "
        "np.where, or move this step out of the compiled function."
    )
    if purpose == _ASKS_FOR_VALUES[bool]:
        way_out = (
            "Use np.where, or a plain `if` in a function that has its source. There is none after "
            "`exec` or `%%time`, and a file that was edited since its import must be reloaded."
        )
    refuse(f"{purpose} needs {needs} while compiling", way_out)


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, Hashable) and function in _FORMS:
        return _FORMS[function]
    if isinstance(function, Method | Property):
        return f"`ndarray.{function.name}`"
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"`numpy.{owner.__name__}.{name}`"
    module = (getattr(function, "__module__", None) or "").lstrip("_")
    return f"`{name}`" if module in ("", "builtins") else f"`{module}.{name}`"
