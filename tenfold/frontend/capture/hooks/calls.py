"""The hook for calls, and the table that ties every hook to the rewritten bytecode.

A function of the user's is replaced by a hooked copy at the moment when it is called, so helpers,
methods and constructors are followed wherever they lead. Any other goes to `stdlib.py`.
"""

from __future__ import annotations

import enum
import functools
import sys
import types
from typing import Any

import numpy as np

from tenfold.frontend.capture.control_flow.regions import Invariants
from tenfold.frontend.capture.control_flow.staging import Flow
from tenfold.frontend.capture.hooks.builtin_functions import contains
from tenfold.frontend.capture.hooks.catalogue import is_among
from tenfold.frontend.capture.hooks.loads import Loads
from tenfold.frontend.capture.hooks.progress import Progress, class_of_bar
from tenfold.frontend.capture.hooks.sequences import left_operand
from tenfold.frontend.capture.hooks.special_methods import Operands
from tenfold.frontend.capture.hooks.stdlib import StandardLibrary
from tenfold.frontend.capture.host.operations import Host
from tenfold.frontend.capture.inputs import keeping, kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.places import OutsideCell
from tenfold.frontend.capture.inputs.proxies import Opaque
from tenfold.frontend.capture.inputs.queries import ask
from tenfold.frontend.capture.syntax.opcodes import HookTable, Rewriter
from tenfold.frontend.capture.syntax.rewriting import captured
from tenfold.frontend.capture.syntax.sites import is_reserved
from tenfold.frontend.numpy.composite.along_axis import apply_along_axis
from tenfold.frontend.numpy.composite.special import from_scipy
from tenfold.frontend.numpy.library.calls import library_name
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.locations import (
    is_extension_class,
    is_installed_function,
    is_user_class,
)
from tenfold.frontend.tracer.objects import BoundMethod, TracedObject
from tenfold.frontend.tracer.placeholders import marked
from tenfold.frontend.tracer.trace import Trace, current
from tenfold.frontend.tracer.unions import TracedUnion, has_several_types
from tenfold.frontend.tracer.values import Traced
from tenfold.runtime.guards import Is

# The wrappers that these modules' decorators make do nothing that outlasts the call.
_HARMLESS_DECORATORS = ("contextlib", "dataclasses", "reprlib", "numpy._core._ufunc_config")


class PythonHooks(Internal):
    """The hooks of one attempt. This builds the others, and gives each only what it needs."""

    def __init__(
        self, trace: Trace, inputs: InputCapture, invariants: Invariants, function: Any
    ) -> None:
        self._outermost = kinds.layers_of(function)
        """These never fall back on Python, or nothing would be compiled."""
        self.inputs, self._guards, self.watchdog = inputs, trace.guards, inputs.watchdog
        self.flow = Flow(trace, inputs, invariants, lambda *use: self.operands.prepare(*use))
        self.loads = Loads(inputs, self.callee, self.flow.caches)
        self.operands: Operands = Operands(self.loads, self.flow.iterators)
        self.library = StandardLibrary(self.loads, self.operands, self.flow)
        self._copies: dict[types.FunctionType, types.FunctionType] = {}

    @property
    def is_paused(self) -> bool:
        return self.watchdog.is_paused

    def is_outside(self, value: Any) -> bool:
        return self.inputs.is_object(value)

    def attribute(self, owner: Any, name: str) -> Any:
        return getattr(self.flow, name) if owner is _FLOW else self.loads.attribute(owner, name)

    def callee(self, function: Any) -> Any:
        """What to call in place of `function`."""
        kind = type(function)
        if kind is types.FunctionType and REWRITER.is_hooked(function.__code__):
            return function
        if kind is functools.partial and type(getattr(function.func, "__self__", None)) is Host:
            return function
        if kind is TracedUnion and any(map(callable, function.options)):
            return functools.partial(self._call_union, function, self.callee)
        if kind is TracedObject:
            _ = function.known_class
            return lambda *args, **kwargs: current().host.call(function, args, kwargs)
        is_user_control_flow = kind is types.MethodType and function.__self__ is self.flow
        if is_user_control_flow or not callable(function) or kind in (Opaque, BoundMethod):
            return function
        if function is np.apply_along_axis:
            return self._apply_along_axis
        if library_name(function) is not None or from_scipy(function) is not None:
            return functools.partial(self.library.scipy, function)
        defined = function.__func__ if kind is types.MethodType else function
        if (package := kinds.package_of(defined)) in kinds.RUN_FOR_REAL:
            if package == "tqdm" and class_of_bar(function):
                return functools.partial(Progress(self.flow, self.operands.prepare).make, function)
            return self.library.for_real(function)
        if package == "scipy" and (
            kinds.is_user_function(defined)
            or is_user_class(defined if isinstance(defined, type) else type(defined))
        ):
            return functools.partial(current().host.library, function, self._hooked(function))
        if is_installed_function(defined) and not is_among(defined, self._outermost):
            return functools.partial(current().host.helper, function, self._hooked(function))
        return self._hooked(function)

    def _hooked(self, function: Any) -> Any:
        kind = type(function)
        if kind is types.MethodType and kinds.leads_to_user_function(function):
            return types.MethodType(self.callee(function.__func__), function.__self__)
        if kinds.is_user_function(function):
            return self._hooked_copy(function)
        if kinds.wraps_user_function(function):
            return self._decorated(function)
        if kind is functools.partial:
            return functools.partial(
                self.callee(function.func), *function.args, **function.keywords
            )
        if kind is kinds.MEMOISED and function.cache_parameters()["maxsize"] != 0:
            # Its cache is outside state, unless the function has made it itself.
            is_local = self.watchdog.is_local(function.__wrapped__)
            return function if is_local else functools.partial(ask, self.inputs, function)
        if kinds.is_function_wrapper(function):
            return self.callee(self.loads.attribute(function, "__wrapped__"))
        if kinds.user_method(kind, "__call__") is not None:
            return self.loads.special_method(function, "__call__")
        if issubclass(kind, type) and is_extension_class(function):
            return self.library.for_real(function)
        if issubclass(kind, type) and is_user_class(function):
            is_plain = kind.__call__ is type.__call__ and not issubclass(function, enum.Enum)
            return functools.partial(self._construct, function) if is_plain else function
        return self.library.callee(function)

    def _call_union(self, union: TracedUnion, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A branch, each of whose arms calls what `callee` gives for one option."""
        state = union, callee, args, kwargs
        return union.each(lambda option: callee(option)(*args, **kwargs), state)

    def _apply_along_axis(self, func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(arr, Traced) and not arr.has_value:
            return self._hooked_copy(apply_along_axis)(func1d, axis, arr, *args, **kwargs)
        return self.library.callee(np.apply_along_axis)(func1d, axis, arr, *args, **kwargs)

    def _decorated(self, wrapper: Any) -> Any:
        """A library's wrapper, around the hooked copy of the user's function."""
        module = wrapper.__globals__["__name__"]
        if module == "functools" and hasattr(wrapper, "dispatch"):
            return functools.partial(self._dispatch_on_type, wrapper)
        if module not in _HARMLESS_DECORATORS:
            return self.library.callee(wrapper)
        inner = wrapper.__wrapped__
        closure = tuple(
            types.CellType(self.callee(inner)) if cell.cell_contents is inner else cell
            for cell in wrapper.__closure__
        )
        return types.FunctionType(wrapper.__code__, wrapper.__globals__, None, None, closure)

    def _dispatch_on_type(self, generic: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a `functools.singledispatch` function, to which more types may be added later."""

        def implementation(cls: type) -> Any:
            is_local = self.watchdog.is_local(generic.__wrapped__)
            chosen = generic.dispatch(cls) if is_local else ask(self.inputs, generic.dispatch, cls)
            return self.callee(chosen)

        is_plain = not has_several_types(first)
        cls = (
            self.inputs.class_of(first, generic.dispatch) if is_plain else self.callee(type)(first)
        )
        if type(cls) is TracedUnion:
            return self._call_union(cls, implementation, first, *args, **kwargs)
        return implementation(cls)(first, *args, **kwargs)

    def _hooked_copy(self, function: Any) -> types.FunctionType:
        if function not in self._copies:
            if (source := self.inputs.source_of(function)) is None:
                source = self._guards.root(function, function.__name__)
                self.inputs.capture(function, source)
            scope = self._guards.attribute(source, "__globals__")
            self._guards.require(Is(scope, function.__globals__))
            with self.watchdog.paused(), self.watchdog.away():
                code = REWRITER.hooked(captured(function.__code__, function.__globals__, _FLOW))
            closure = self.loads.copy_closure(function, source)
            copy = types.FunctionType(code, function.__globals__, function.__name__, None, closure)
            if function.__defaults__:
                copy.__defaults__ = self.inputs.attribute(function, source, "__defaults__")
            if function.__kwdefaults__:
                copy.__kwdefaults__ = dict(
                    self.inputs.attribute(function, source, "__kwdefaults__")
                )
            self._copies[function] = copy
            self.inputs.note_hooked(copy, function)
        return self._copies[function]

    def _construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        new, init = kinds.user_method(cls, "__new__"), kinds.user_method(cls, "__init__")
        self.loads.require_inherited(cls, "__new__", "__init__")
        if cls.__new__ is object.__new__:
            if keeping.is_kept(arrival := self.flow.key_for(cls.__name__)):
                return self.library.for_real(cls)(*args, **kwargs)
            instance = keeping.note_made(
                cls.__new__(cls) if init else cls(*args, **kwargs), arrival
            )
        elif new is None and init is None:
            return cls(*args, **kwargs)
        else:
            instance = self._new(cls)(cls, *args, **kwargs)
        if init is not None and isinstance(instance, cls):
            self.loads.special_method(instance, "__init__")(*args, **kwargs)
        return instance

    def _new(self, cls: type) -> Any:
        is_users = kinds.user_method(cls, "__new__") is not None
        return self.callee(self.loads.attribute(cls, "__new__")) if is_users else cls.__new__


def _active() -> PythonHooks:
    hooks = current().hooks  # this explains itself if the trace is over
    assert isinstance(hooks, PythonHooks)
    return hooks


def _hooked_frame() -> types.FrameType:
    frame = sys._getframe(1)
    while not REWRITER.is_hooked(frame.f_code):
        assert frame.f_back is not None
        frame = frame.f_back
    return frame


def _loaded_cell(value: Any, name: str) -> Any:
    if type(value) is OutsideCell:
        return _active().inputs.places.cell_contents(value)
    if type(value) is not TracedUnion:
        return value
    return value.bound(None if is_reserved(name) else name)


# Rewritten code calls on this, which stands for the `Flow` of whichever trace is running.
_FLOW = object()
REWRITER = Rewriter(
    HookTable(
        load_global=lambda name: _active().loads.load_global(_hooked_frame(), name),
        store_global=lambda *parts: _active().loads.store_global(_hooked_frame(), *parts),
        stored_nonlocal=lambda name: _active().loads.stored_nonlocal(name),
        loaded_cell=_loaded_cell,
        import_module=lambda *parts: _active().inputs.ambient.import_module(
            _hooked_frame(), *parts
        ),
        attribute=lambda owner, name: _active().attribute(owner, name),
        attribute_target=lambda owner: _active().library.stores.target(owner),
        callee=lambda function: _active().callee(function),
        operand=lambda value, use: _active().operands.prepare(value, use),
        match_class=lambda *parts: _active().library.introspection.match_class(*parts),
        identical=lambda a, b: _active().library.identical(a, b),
        contains=contains,
        left_operand=left_operand,
        text=marked,
        made=keeping.made,
    )
)
