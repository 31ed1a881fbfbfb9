"""What happens when a function calls into NumPy or Python's own library."""

from __future__ import annotations

import builtins
import copy
import dataclasses
import functools
import operator
import types
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.api.transforms import trace_gradient
from tenfold.frontend.capture.control_flow.choices import TracedUnion, narrowed
from tenfold.frontend.capture.control_flow.iterables import (
    INDEXED_ITERABLES,
    TracedRange,
    as_indexed,
)
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.control_flow.reductions import (
    extreme_by_branches,
    keep_their_types,
    reduce_list,
)
from tenfold.frontend.capture.control_flow.variants import for_each_option, has_several_types
from tenfold.frontend.capture.hooks import tensors
from tenfold.frontend.capture.hooks.builtin_functions import call_on_scalars
from tenfold.frontend.capture.hooks.catalogue import (
    IMPURE_BUILTINS,
    IMPURE_NUMPY,
    NEED_PLAIN_INTS,
    PURE_FUNCTIONS,
    PURE_MODULES,
    QUERIES,
    REPORTING_MODULES,
    TAKE_FUNCTIONS,
    USES,
    is_among,
    module_of,
    unbound,
)
from tenfold.frontend.capture.hooks.identity import identical
from tenfold.frontend.capture.hooks.special_methods import unwrapped, unwrapped_leaves
from tenfold.frontend.capture.inputs.ambient import decimal_context
from tenfold.frontend.capture.inputs.kinds import MEMOISED, RANDOM_DRAWS, is_random
from tenfold.frontend.capture.inputs.proxies import Opaque, Proxy
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.numpy.dispatch import name_of
from tenfold.frontend.numpy.scalars.asking import with_plain_ints
from tenfold.frontend.tracer import placeholders
from tenfold.frontend.tracer.bounds import larger
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import Method, Traced, as_number, dispatch
from tenfold.pytree import leaves_of, map_leaves

if TYPE_CHECKING:
    from tenfold.frontend.capture.hooks.calls import PythonHooks


class StandardLibrary:
    def __init__(self, calls: PythonHooks) -> None:
        self._calls, self._state = calls, calls.state
        self._replacements: dict[int, Callable[..., Any]] = {
            id(super): super,  # it looks at its caller's frame
            id(locals): locals,
            id(type): self._type,
            id(len): self._len,
            id(isinstance): calls.classes.is_instance,
            id(issubclass): calls.classes.is_subclass,
            id(callable): self._callable,
            id(operator.is_): functools.partial(identical, calls.inputs),
            id(operator.is_not): lambda a, b: identical(calls.inputs, a, b) != True,  # noqa: E712
            id(operator.call): lambda f, /, *args, **kwargs: calls.callee(f)(*args, **kwargs),
            id(trace_gradient): trace_gradient,  # it reads objects through the hooks itself
            id(getattr): self._getattr,
            id(hasattr): self._hasattr,
            id(setattr): lambda owner, name, value: calls.stores.store(owner, name, value),
            id(delattr): lambda owner, name: calls.stores.store(owner, name),
            id(object.__setattr__): calls.stores.store_as_object,
            id(object.__delattr__): calls.stores.store_as_object,
            id(vars): lambda owner: self._state.attribute(owner, "__dict__"),
            **{
                id(function): functools.partial(_on_each_option, replacement)
                for function, replacement in {
                    copy.copy: calls.records.copy,
                    copy.deepcopy: calls.records.deepcopy,
                    dataclasses.replace: calls.records.replace,
                    dataclasses.asdict: calls.records.asdict,
                    dataclasses.astuple: calls.records.astuple,
                    dataclasses.fields: dataclasses.fields,  # these two look only at the class
                    dataclasses.is_dataclass: dataclasses.is_dataclass,
                }.items()
            },
            **tensors.REPLACEMENTS,
        }

    def callee(self, function: Any) -> Callable[..., Any]:
        if id(function) in self._replacements:
            return self._replacements[id(function)]
        if id(function) in INDEXED_ITERABLES:
            return functools.partial(self._indexed, function)
        return self._as_it_is(function)

    def _indexed(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is range:
            args = tuple(
                a.each(self._as_it_is(operator.index)) if type(a) is TracedUnion else a
                for a in args
            )
        indexed = INDEXED_ITERABLES[id(function)](*map(narrowed, args), **kwargs)
        return self._as_it_is(function)(*args, **kwargs) if indexed is NotImplemented else indexed

    def _as_it_is(self, function: Any) -> Callable[..., Any]:
        if type(function) is operator.attrgetter:
            return functools.partial(self._calls.records.get_attributes, function)
        member = unbound(function)
        if member is object.__setattr__ or member is object.__delattr__:
            return functools.partial(self._calls.stores.store_as_object, function.__self__)
        if is_among(member, QUERIES) or getattr(function, "__name__", "") == "__subclasses__":
            return functools.partial(self._calls.queries.ask, function)
        module = module_of(function)
        package = module.partition(".")[0].lstrip("_")
        name = getattr(function, "__name__", "")
        if function is builtins.print or package in REPORTING_MODULES:
            return functools.partial(self._report, function)
        if module == "collections.abc" and type(function) is types.MethodType:
            # A mixin method, such as `get`, is written in terms of the user's special methods.
            owner = self._calls.operands.prepare(function.__self__, Use.CONTAINER)
            function = types.MethodType(function.__func__, owner)
        if package == "decimal":
            self._calls.ambient.use(decimal_context)
        if is_random(module):
            refuse(f"`{module.lstrip('_')}.{name}` {RANDOM_DRAWS[0]}", RANDOM_DRAWS[1])
        if type(function) is np.vectorize:
            return functools.partial(self._numpy, _named_vectorize(function))
        if package in ("numpy", "ml_dtypes") or isinstance(function, np.ufunc):
            if name not in IMPURE_NUMPY:
                is_method = getattr(function, "__objclass__", None) is np.ndarray
                return functools.partial(self._numpy, Method(name) if is_method else function)
        elif is_among(function, PURE_FUNCTIONS):
            return functools.partial(self._inspect, function)
        elif package in PURE_MODULES and not is_among(function, IMPURE_BUILTINS):
            return functools.partial(self._pure, function, package)
        refuse(
            f"`{module.lstrip('_')}.{name}` may have an effect or give another answer each time, "
            "but it would run only once, while compiling",
            "Call it outside the compiled function, and pass its result in.",
        )

    def _numpy(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        def prepare(value: Any) -> Any:
            if isinstance(value, Opaque):
                value.refuse()
            placeholders.require_known(value)
            self._calls.flow.iterators.refuse_if_spent(value)
            return self._calls.callee(value) if self._calls.is_user_function(value) else value

        args, kwargs = map_leaves(prepare, (args, kwargs))
        result = dispatch(function, *args, **kwargs)
        if type(result) is str:
            self._calls.ambient.use(np.get_printoptions)
        return result

    def scipy(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It runs as it is, on constants or on samples."""
        with self._calls.watchdog.paused():
            return self._numpy(function, *args, **kwargs)

    def _inspect(self, function: Any, subject: Any, /, **options: Any) -> Any:
        """The guards on a function cover its signature."""
        with self._calls.watchdog.paused():
            return function(subject, **options)

    def _pure(self, function: Any, package: str, /, *args: Any, **kwargs: Any) -> Any:
        if (
            result := self._calls.flow.iterators.call(function, args, kwargs)
        ) is not NotImplemented:
            return result
        if is_among(function, TAKE_FUNCTIONS):
            args = tuple(map(self._hooked_if_callable, args))
        if (
            "key" in kwargs
            and package in ("builtins", "itertools", "bisect")
            and function is not dict
        ):
            kwargs["key"] = self._hooked_if_callable(kwargs["key"])
        is_extreme = is_among(function, (min, max)) and len(args) > 1 and not kwargs
        if is_extreme and keep_their_types(args):
            return extreme_by_branches(self._calls.flow, function, args)
        used = 1 if function is next else len(args)  # its default is only handed on
        choice = next((arg for arg in args[:used] if type(arg) is TracedUnion), None)
        if choice is not None and (package in ("math", "cmath") or id(function) in USES):
            return choice.into(functools.partial(self._pure, function, package), args, kwargs)
        if is_among(function, (sum, min, max)) and len(args) == 1 and type(args[0]) is StagedList:
            call = functools.partial(self._pure, function, package)
            return reduce_list(self._calls.flow, function, call, args[0], **kwargs)
        use = Use.NUMBER if package in ("math", "cmath") else USES.get(id(unbound(function)))
        if is_among(function, (min, max, sorted)) and kwargs.get("key") is None:
            use = Use.COMPARISON
        if use is not None:
            args = (*(self._calls.operands.prepare(arg, use) for arg in args[:used]), *args[used:])
        owner = getattr(function, "__self__", None)
        if args and (
            isinstance(owner, dict | set | frozenset) or is_among(function, (set, frozenset))
        ):
            self._calls.operands.prepare(args[0], Use.KEY)
        if use is Use.TEXT:
            kwargs = {key: self._calls.operands.prepare(arg, use) for key, arg in kwargs.items()}
        self._refuse_looking_inside(function, package, (*args, *kwargs.values()))
        if package in NEED_PLAIN_INTS:
            args, kwargs = with_plain_ints((args, kwargs))
        result = call_on_scalars(function, args, kwargs, self._calls.inputs.history)
        if result is NotImplemented:
            try:
                result = placeholders.call(function, args, kwargs)
            except (TypeError, AttributeError):  # it has looked at a choice, and not handed it on
                choice = next(
                    (v for v in leaves_of((args, kwargs)) if type(v) is TracedUnion), None
                )
                if choice is None:
                    raise
                call = functools.partial(self._pure, function, package)
                return choice.into(call, args, kwargs, function)
        return unwrapped_leaves(result) if use is Use.COMPARISON else unwrapped(result)

    def _refuse_looking_inside(self, function: Any, package: str, args: tuple[Any, ...]) -> None:
        # Built-in functions and containers hold an object or call its methods; they never look
        # inside it. Anything else might.
        if package == "builtins" and type(function) is not types.WrapperDescriptorType:
            args = ()
        owner = getattr(function, "__self__", None)
        exposed = [value for value in (owner, *args) if not callable(value)]
        if any(map(self._calls.inputs.is_object, exposed)) or (
            type(owner) is MEMOISED and self._calls.inputs.is_object(owner)
        ):
            refuse(
                f"{name_of(function)} would use an object from outside the compiled function in a "
                "way that tenfold cannot follow",
                "Read the object's attributes directly, or make this call outside.",
            )

    def _type(self, *args: Any) -> Any:
        if len(args) == 3 and isinstance(args[2], dict):  # or else it would be tenfold's class
            module = next(self._calls.flow.stack.hooked_frames()).f_globals.get("__name__")
            return type(args[0], args[1], {"__module__": module, **args[2]})
        if len(args) != 1:
            return type(*args)
        if has_several_types(value := args[0]):
            return for_each_option(value, self._type)
        is_disguised = isinstance(
            value, Traced | Proxy | Opaque | TracedRange | placeholders.UnknownText
        )
        return self._calls.inputs.class_of(value) if is_disguised else type(value)

    def _callable(self, value: Any, /) -> Any:
        if type(value) is TracedUnion:
            return value.answer(self._callable)
        self._calls.require_inherited(type(value), "__call__")
        return self._pure(callable, "builtins", value)

    def _len(self, value: Any, /) -> Any:
        if type(value) is TracedUnion:
            return value.each(self._len)
        if type(value) is TracedRange and (indexed := as_indexed(value)):
            return as_number(larger(indexed.length, 0))
        if isinstance(value, Traced) and (shape := getattr(value, "shape", ())):
            return as_number(shape[0])
        return self._pure(len, "builtins", value)

    def _hooked_if_callable(self, value: Any) -> Any:
        is_choice = type(value) is TracedUnion and all(map(callable, value.options))
        is_data = hasattr(type(value), "__iter__") and not is_choice
        return value if is_data else self._calls.callee(value)

    def _report(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        def shown(value: Any) -> Any:
            if isinstance(value, Opaque):
                return value.tenfold_original
            if not isinstance(value, Traced):
                return placeholders.shown(value)
            # Showing a value must not make it part of the signature.
            return value.host.value() if value.host else _Shown(value)

        if self._calls.is_rehearsal or (
            function is warnings.warn and self._is_scipy_s_precaution()
        ):
            return None
        args, kwargs = map_leaves(shown, (args, kwargs))
        flow = self._calls.flow
        flow.trace.shown.clear()
        key = flow.stack.key_for(getattr(function, "__name__", None))
        if flow.plan.reports.get(key, self) is not None:  # an earlier pass has not shown it
            with self._calls.watchdog.paused():
                flow.plan.reports[key] = function(*args, **kwargs)
        return flow.plan.reports[key]

    def _hasattr(self, owner: Any, name: Any) -> Any:
        if type(name) is TracedUnion:
            return name.each(lambda option: self._hasattr(owner, option), owner)
        if has_several_types(owner):
            return for_each_option(owner, lambda option: self._hasattr(option, name))
        return self._getattr(owner, name, self) is not self

    def _is_scipy_s_precaution(self) -> bool:
        """A warning of SciPy's in a compiled branch is about data that the call may never have."""
        flow = self._calls.flow
        frame = next(flow.stack.hooked_frames(), None) if flow.trace.is_in_flow else None
        return frame is not None and frame.f_globals.get("__name__", "").startswith("scipy.")

    def _getattr(self, owner: Any, name: Any, *default: Any) -> Any:
        if type(name) is TracedUnion:
            return name.each(lambda option: self._getattr(owner, option, *default), owner)
        if default and has_several_types(owner):
            return for_each_option(owner, lambda option: self._getattr(option, name, *default))
        try:
            return self._state.attribute(owner, name)
        except AttributeError:
            if not default:
                raise
            return default[0]


def _on_each_option(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that looks inside its first argument."""
    if args and type(args[0]) is TracedUnion:
        return args[0].into(function, args, kwargs)
    return function(*args, **kwargs)


class _Shown:
    """An array in a log record, which may be formatted after the trace has ended."""

    def __init__(self, array: Traced) -> None:
        self._text = placeholders.shown(str(array))

    def __repr__(self) -> str:
        return self._text

    def __float__(self) -> float:
        return float("nan")


def _named_vectorize(vectorized: Callable[..., Any]) -> Callable[..., Any]:
    """The object goes by the name of the function inside it, which would confuse a message."""

    def vectorize(*args: Any, **kwargs: Any) -> Any:
        return vectorized(*args, **kwargs)

    vectorize.__module__ = "numpy"
    return vectorize
