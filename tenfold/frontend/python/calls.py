"""The hooks for what a function calls: user code is hooked in turn, as it is reached."""

from __future__ import annotations

import dataclasses
import enum
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tenfold.frontend.python.library import Library
from tenfold.frontend.python.opcodes import Hooks, Rewriter
from tenfold.frontend.python.outside import Outside, wrapped_function
from tenfold.frontend.python.stand_ins import Opaque
from tenfold.frontend.python.state import State, user_method
from tenfold.frontend.python.watchdog import Watchdog
from tenfold.frontend.source import is_user_class, is_user_scope
from tenfold.frontend.trace import Trace, current
from tenfold.frontend.traced import ARITHMETIC, Traced

_ACTIVE = threading.local()


class Calls:
    def __init__(self, trace: Trace, outside: Outside) -> None:
        self._guards, self.outside = trace.guards, outside
        self.watchdog = Watchdog(trace, _REWRITER.is_hooked)
        self.state: State = State(trace.guards, outside, self.watchdog, self.callee)
        self._library = Library(self)
        self._copies: dict[types.FunctionType, types.FunctionType] = {}

    @contextmanager
    def hooking(self) -> Iterator[None]:
        _ACTIVE.calls = self
        try:
            with self.watchdog.watching():
                yield
        finally:
            _ACTIVE.calls = None

    def is_user_function(self, value: Any) -> bool:
        function = value.__func__ if type(value) is types.MethodType else value
        return type(function) is types.FunctionType and is_user_scope(function.__globals__)

    def callee(self, function: Any) -> Any:
        """What to call in place of `function`."""
        kind = type(function)
        if kind is types.FunctionType and _REWRITER.is_hooked(function.__code__):
            return function
        if not callable(function) or kind is Opaque:
            return function
        if kind is types.MethodType and self.is_user_function(function):
            return types.MethodType(self.callee(function.__func__), function.__self__)
        if self.is_user_function(function):
            return self._hooked_copy(function)
        if kind is functools.partial:
            return functools.partial(
                self.callee(function.func), *function.args, **function.keywords
            )
        if (wrapped := wrapped_function(function)) is not None:
            return self.callee(wrapped)
        if user_method(kind, "__call__") is not None:
            return self.callee(self.special_method(function, "__call__"))
        if issubclass(kind, type) and is_user_class(function):
            is_plain = kind.__call__ is type.__call__ and not issubclass(function, enum.Enum)
            return functools.partial(self._construct, function) if is_plain else function
        if function is dataclasses.replace:
            return self._replace
        return self._library.callee(function)

    def special_method(self, owner: Any, name: str) -> types.MethodType:
        return types.MethodType(self.state.attribute(type(owner), name), owner)

    def operand(self, value: Any) -> Any:
        kind = type(value)
        is_user_object = not issubclass(kind, Traced | type) and is_user_class(kind)
        if is_user_object and any(user_method(kind, name) for name in _OPERATORS):
            return _Operand(value)
        return value

    def _hooked_copy(self, function: types.FunctionType) -> types.FunctionType:
        if function not in self._copies:
            if self.outside.path_of(function) is None:
                self.outside.bring_in(function, self._guards.root(function, function.__name__))
            path = self.outside.path_of(function)
            assert path is not None
            if path.variable != self._guards.constant(function):
                scope = self._guards.attribute(path, "__globals__")
                self._guards.require_identical(scope.variable, function.__globals__)
            with self.watchdog.paused():
                code = _REWRITER.hooked(function.__code__)
            closure = self.state.copy_closure(function, path)
            copy = types.FunctionType(code, function.__globals__, function.__name__, None, closure)
            if function.__defaults__:
                copy.__defaults__ = self.outside.attribute(function, path, "__defaults__")
            if function.__kwdefaults__:
                copy.__kwdefaults__ = dict(self.outside.attribute(function, path, "__kwdefaults__"))
            self._copies[function] = copy
        return self._copies[function]

    def _construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        new, init = user_method(cls, "__new__"), user_method(cls, "__init__")
        if new is None and init is None:
            return cls(*args, **kwargs)
        instance = self.callee(new)(cls, *args, **kwargs) if new else cls.__new__(cls)
        if init is not None and isinstance(instance, cls):
            self.callee(self.special_method(instance, "__init__"))(*args, **kwargs)
        return instance

    def _replace(self, instance: Any, /, **changes: Any) -> Any:
        """`dataclasses.replace`, with its attribute loads and its constructor hooked."""
        for field in dataclasses.fields(instance):
            if field.init and field.name not in changes:
                changes[field.name] = self.state.attribute(instance, field.name)
        return self.callee(type(instance))(**changes)


_OPERATORS = (
    *(f"__{side}{name}__" for name in ARITHMETIC for side in ("", "r", "i")),
    *("__neg__", "__abs__", "__len__", "__iter__", "__next__", "__reversed__"),
    *("__getitem__", "__setitem__", "__delitem__"),
)


class _Operand:
    """An instance of a user's class, whose operator methods run hooked."""

    __slots__ = ("instance",)

    def __init__(self, instance: Any) -> None:
        self.instance = instance

    def apply(self, name: str, *args: Any) -> Any:
        instance, calls = self.instance, _calls()
        args = tuple(arg.instance if type(arg) is _Operand else arg for arg in args)
        if user_method(type(instance), name) is not None:
            result = calls.callee(calls.special_method(instance, name))(*args)
            return calls.operand(result) if name == "__iter__" else result
        if hasattr(type(instance), name):
            return getattr(instance, name)(*args)
        if name == "__iter__" and hasattr(type(instance), "__getitem__"):
            return self._items()
        if name == "__reversed__":
            return reversed(list(self.apply("__iter__")))
        if len(args) == 1 and not name.endswith("item__"):
            return NotImplemented
        raise TypeError(f"'{type(instance).__name__}' object has no method {name}")

    def _items(self) -> Iterator[Any]:
        for index in range(sys.maxsize):
            try:
                yield self.apply("__getitem__", index)
            except IndexError:
                return


def _operator_method(name: str) -> Callable[..., Any]:
    def method(self: _Operand, *args: Any) -> Any:
        result = self.apply(name, *args)
        # Python tries no reflected method between two operands of one type, as wrappers are.
        if result is NotImplemented and type(args[0]) is _Operand and name[2:-2] in ARITHMETIC:
            return args[0].apply(f"__r{name[2:]}", self)
        return result

    return method


for _name in _OPERATORS:
    setattr(_Operand, _name, _operator_method(_name))


def _calls() -> Calls:
    current()  # explains itself if the trace is over
    calls: Calls = _ACTIVE.calls
    return calls


def active_callee(function: Any) -> Any:
    return _calls().callee(function)


def _hooked_frame() -> types.FrameType:
    frame = sys._getframe(1)
    while not _REWRITER.is_hooked(frame.f_code):
        assert frame.f_back is not None
        frame = frame.f_back
    return frame


_REWRITER = Rewriter(
    Hooks(
        load_global=lambda name: _calls().state.load_global(_hooked_frame(), name),
        store_global=lambda name, value: _calls().state.store_global(_hooked_frame(), name, value),
        stored_nonlocal=lambda name: _calls().state.stored_nonlocal(name),
        attribute=lambda owner, name: _calls().state.attribute(owner, name),
        attribute_target=lambda owner: _calls().state.attribute_target(owner),
        callee=active_callee,
        operand=lambda value: _calls().operand(value),
        identical=lambda a, b: _calls().state.identical(a, b),
    )
)
