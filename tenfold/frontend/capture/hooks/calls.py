"""The hooks for what a function calls: user code is hooked in turn, as it is reached."""

from __future__ import annotations

import enum
import functools
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.control_flow.plan import Plan
from tenfold.frontend.capture.control_flow.staging import Flow
from tenfold.frontend.capture.control_flow.variants import has_several_types
from tenfold.frontend.capture.hooks.builtin_functions import contains
from tenfold.frontend.capture.hooks.cached_properties import CachedProperties
from tenfold.frontend.capture.hooks.classes import Classes, require_undefined
from tenfold.frontend.capture.hooks.identity import identical
from tenfold.frontend.capture.hooks.loads import Loads
from tenfold.frontend.capture.hooks.records import Records
from tenfold.frontend.capture.hooks.special_methods import Operands
from tenfold.frontend.capture.hooks.stdlib import StandardLibrary
from tenfold.frontend.capture.hooks.stores import Stores
from tenfold.frontend.capture.inputs.ambient import Ambient
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.kinds import MEMOISED, is_function_wrapper
from tenfold.frontend.capture.inputs.members import (
    is_user_function,
    user_method,
    wraps_user_function,
)
from tenfold.frontend.capture.inputs.proxies import Opaque
from tenfold.frontend.capture.inputs.queries import Queries
from tenfold.frontend.capture.inputs.recursion import Recursion
from tenfold.frontend.capture.inputs.watchdog import Watchdog
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.capture.syntax.opcodes import Hooks, Rewriter
from tenfold.frontend.capture.syntax.rewriting import captured
from tenfold.frontend.numpy.composite.along_axis import apply_along_axis
from tenfold.frontend.numpy.composite.special import from_scipy
from tenfold.frontend.numpy.library.calls import library_name
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.nesting import ACTIVE
from tenfold.frontend.tracer.placeholders import marked
from tenfold.frontend.tracer.trace import Trace, current
from tenfold.frontend.tracer.values import Traced

# The wrappers that these modules' decorators make do nothing that outlasts the call.
_HARMLESS_DECORATORS = ("contextlib", "dataclasses", "reprlib", "numpy._core._ufunc_config")


class PythonHooks:
    def __init__(
        self, trace: Trace, history: SpecializationPolicy, plan: Plan, *, is_rehearsal: bool = False
    ) -> None:
        self.is_rehearsal = is_rehearsal
        """Whether the trace is only to show what is read, and so must leave no mark."""
        self._guards = trace.guards
        self.watchdog = Watchdog(trace, Recursion(trace, plan), _REWRITER.is_hooked)
        self.ambient: Ambient = Ambient(trace.guards, self.watchdog)
        self.inputs: InputCapture = InputCapture(trace, self.watchdog, self.ambient, history)
        self.classes: Classes = Classes(trace.guards, self)
        self.cached: CachedProperties = CachedProperties(trace, self)
        self.queries = Queries(trace.guards, self.inputs, self.watchdog)
        self.state: Loads = Loads(
            trace.guards, self.inputs, self.watchdog, self.callee, self.cached.get
        )
        self.stores: Stores = Stores(self)
        self.operands: Operands = Operands(self)
        self.records: Records = Records(self)
        self.flow: Flow = Flow(self, trace, plan)
        self._library = StandardLibrary(self)
        self._copies: dict[types.FunctionType, types.FunctionType] = {}

    @contextmanager
    def hooking(self) -> Iterator[None]:
        outer, ACTIVE.hooks = ACTIVE.hooks, self
        try:
            yield
        finally:
            ACTIVE.hooks = outer

    @staticmethod
    def is_hooked(code: types.CodeType) -> bool:
        return _REWRITER.is_hooked(code)

    def is_user_function(self, value: Any) -> bool:
        """Or a method or a library's wrapper that leads to one."""
        function = value.__func__ if type(value) is types.MethodType else value
        return (
            is_user_function(function)
            or wraps_user_function(function)
            or is_function_wrapper(function)
        )

    def callee(self, function: Any) -> Any:
        """What to call in place of `function`."""
        kind = type(function)
        if kind is types.FunctionType and _REWRITER.is_hooked(function.__code__):
            return function
        if kind is TracedUnion and any(map(callable, function.options)):
            return functools.partial(self._call_choice, function, self.callee)
        is_flow = kind is types.MethodType and function.__self__ is self.flow
        if is_flow or not callable(function) or kind is Opaque:
            return function
        if function is np.apply_along_axis:
            return self._apply_along_axis
        if library_name(function) is not None or from_scipy(function) is not None:
            return functools.partial(self._library.scipy, function)
        if kind is types.MethodType and self.is_user_function(function):
            return types.MethodType(self.callee(function.__func__), function.__self__)
        if is_user_function(function):
            return self._hooked_copy(function)
        if wraps_user_function(function):
            return self._decorated(function)
        if kind is functools.partial:
            return functools.partial(
                self.callee(function.func), *function.args, **function.keywords
            )
        if kind is MEMOISED and function.cache_parameters()["maxsize"] != 0:
            # Its cache is outside state, unless the function has made it itself.
            is_local = self.watchdog.is_local(function.__wrapped__)
            return function if is_local else functools.partial(self.queries.ask, function)
        if is_function_wrapper(function):
            return self.callee(self.state.attribute(function, "__wrapped__"))
        if user_method(kind, "__call__") is not None:
            return self.callee(self.special_method(function, "__call__"))
        if issubclass(kind, type) and is_user_class(function):
            is_plain = kind.__call__ is type.__call__ and not issubclass(function, enum.Enum)
            return functools.partial(self._construct, function) if is_plain else function
        return self._library.callee(function)

    def _call_choice(self, choice: TracedUnion, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A branch, each of whose arms calls what `callee` gives for one option."""
        state = choice, callee, args, kwargs
        return choice.each(lambda option: callee(option)(*args, **kwargs), state)

    def _apply_along_axis(self, func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(arr, Traced) and not arr.has_value:
            return self._hooked_copy(apply_along_axis)(func1d, axis, arr, *args, **kwargs)
        return self._library.callee(np.apply_along_axis)(func1d, axis, arr, *args, **kwargs)

    def special_method(self, owner: Any, name: str) -> types.MethodType:
        return types.MethodType(self.state.attribute(type(owner), name), owner)

    def require_inherited(self, cls: type, *names: str) -> None:
        """Those of the special methods that are not the user's own must not become so."""
        missing = [name for name in names if user_method(cls, name) is None]
        require_undefined(self._guards, cls.__mro__, *missing)

    def _decorated(self, wrapper: Any) -> Any:
        """A library's wrapper, around the hooked copy of the user's function."""
        module = wrapper.__globals__["__name__"]
        if module == "functools" and hasattr(wrapper, "dispatch"):
            return functools.partial(self._dispatch_on_type, wrapper)
        if module not in _HARMLESS_DECORATORS:
            return self._library.callee(wrapper)
        inner = wrapper.__wrapped__
        closure = tuple(
            types.CellType(self.callee(inner)) if cell.cell_contents is inner else cell
            for cell in wrapper.__closure__
        )
        return types.FunctionType(wrapper.__code__, wrapper.__globals__, None, None, closure)

    def _dispatch_on_type(self, generic: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A `functools.singledispatch` function, to which more types may be added later."""

        def implementation(cls: type) -> Any:
            is_local = self.watchdog.is_local(generic.__wrapped__)
            chosen = generic.dispatch(cls) if is_local else self.queries.ask(generic.dispatch, cls)
            return self.callee(chosen)

        is_plain = not has_several_types(first)
        cls = (
            self.inputs.class_of(first, generic.dispatch) if is_plain else self.callee(type)(first)
        )
        if type(cls) is TracedUnion:
            return self._call_choice(cls, implementation, first, *args, **kwargs)
        return implementation(cls)(first, *args, **kwargs)

    def _hooked_copy(self, function: Any) -> types.FunctionType:
        if function not in self._copies:
            if (source := self.inputs.source_of(function)) is None:
                source = self._guards.root(function, function.__name__)
                self.inputs.capture(function, source)
            if source.variable != self._guards.constant(function):
                scope = self._guards.attribute(source, "__globals__")
                self._guards.require_identical(scope.variable, function.__globals__)
            with self.watchdog.paused(), self.watchdog.away():
                code = _REWRITER.hooked(captured(function.__code__, function.__globals__, _FLOW))
            closure = self.state.copy_closure(function, source)
            copy = types.FunctionType(code, function.__globals__, function.__name__, None, closure)
            if function.__defaults__:
                copy.__defaults__ = self.inputs.attribute(function, source, "__defaults__")
            if function.__kwdefaults__:
                copy.__kwdefaults__ = dict(
                    self.inputs.attribute(function, source, "__kwdefaults__")
                )
            self._copies[function] = copy
        return self._copies[function]

    def _construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        new, init = user_method(cls, "__new__"), user_method(cls, "__init__")
        self.require_inherited(cls, "__new__", "__init__")
        if new is None and init is None:
            return cls(*args, **kwargs)
        if cls.__new__ is object.__new__:
            instance = cls.__new__(cls)
        else:
            instance = self._new(cls)(cls, *args, **kwargs)
        if init is not None and isinstance(instance, cls):
            self.callee(self.special_method(instance, "__init__"))(*args, **kwargs)
        return instance

    def _new(self, cls: type) -> Any:
        is_users = user_method(cls, "__new__") is not None
        return self.callee(self.state.attribute(cls, "__new__")) if is_users else cls.__new__


def active_calls() -> PythonHooks:
    current()  # explains itself if the trace is over
    assert ACTIVE.hooks is not None
    return ACTIVE.hooks


def active_callee(function: Any) -> Any:
    calls = active_calls()
    # Code that runs for real, such as a memoised function, must not get traced values back.
    return function if calls.watchdog.is_paused else calls.callee(function)


def _hooked_frame() -> types.FrameType:
    frame = sys._getframe(1)
    while not _REWRITER.is_hooked(frame.f_code):
        assert frame.f_back is not None
        frame = frame.f_back
    return frame


def _attribute(owner: Any, name: str) -> Any:
    calls = active_calls()
    return getattr(calls.flow, name) if owner is _FLOW else calls.state.attribute(owner, name)


# Rewritten code calls on this, which stands for the `Flow` of whichever trace is running.
_FLOW = object()
_REWRITER = Rewriter(
    Hooks(
        load_global=lambda name: active_calls().state.load_global(_hooked_frame(), name),
        store_global=lambda name, value: active_calls().state.store_global(
            _hooked_frame(), name, value
        ),
        stored_nonlocal=lambda name: active_calls().state.stored_nonlocal(name),
        loaded_cell=lambda value, name: value.bound(name) if type(value) is TracedUnion else value,
        import_module=lambda *parts: active_calls().ambient.import_module(_hooked_frame(), *parts),
        attribute=_attribute,
        attribute_target=lambda owner: active_calls().stores.target(owner),
        callee=lambda function: active_calls().callee(function),
        operand=lambda value, use: active_calls().operands.prepare(value, use),
        match_class=lambda *parts: active_calls().records.match_class(*parts),
        identical=lambda a, b: identical(active_calls().inputs, a, b),
        contains=contains,
        text=marked,
    )
)
