"""What happens when a function calls into NumPy or Python's own library."""

from __future__ import annotations

import builtins
import collections
import copy
import dataclasses
import functools
import inspect
import operator
import os
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold.frontend.capture.control_flow import iterables
from tenfold.frontend.capture.control_flow.staging import Flow
from tenfold.frontend.capture.hooks import sequences, tensors
from tenfold.frontend.capture.hooks.builtin_functions import call_on_scalars
from tenfold.frontend.capture.hooks.catalogue import (
    IN_PLACE_MODULES,
    INTROSPECTIVE,
    KEEPABLE,
    NEED_PLAIN_INTS,
    PURE_MODULES,
    QUERIES,
    SIGNATURES,
    TAKE_A_KEY,
    TAKE_FUNCTIONS,
    USES,
    WITH_EFFECTS,
    is_among,
    module_of,
    unbound,
)
from tenfold.frontend.capture.hooks.introspection import Introspection
from tenfold.frontend.capture.hooks.loads import Loads
from tenfold.frontend.capture.hooks.predicates import Classes, identical
from tenfold.frontend.capture.hooks.reports import REPORTING_MODULES, report
from tenfold.frontend.capture.hooks.special_methods import Operands, unwrapped, unwrapped_leaves
from tenfold.frontend.capture.hooks.stores import Stores
from tenfold.frontend.capture.host import draws, effects
from tenfold.frontend.capture.host.calls import Options
from tenfold.frontend.capture.host.effects import Effect
from tenfold.frontend.capture.host.predictions import Object
from tenfold.frontend.capture.host.snapshots import CONTAINERS
from tenfold.frontend.capture.inputs import keeping, kinds
from tenfold.frontend.capture.inputs.ambient import decimal_context
from tenfold.frontend.capture.inputs.places import OutsideCell
from tenfold.frontend.capture.inputs.proxies import Opaque, Proxy
from tenfold.frontend.capture.inputs.queries import ask
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.interface import INTRINSICS
from tenfold.frontend.numpy.indexing.taking import FlatIterator
from tenfold.frontend.numpy.signatures import with_plain_ints
from tenfold.frontend.tracer import placeholders
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.shapes import larger
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.objects import BoundMethod, Reach, TracedObject
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import (
    TracedUnion,
    for_each_option,
    has_several_types,
    narrowed,
    union_in,
)
from tenfold.frontend.tracer.values import Method, Traced, as_number, dispatch, name_of
from tenfold.pytree import leaves_of, map_leaves
from tenfold.runtime.arrays.tensor_data import TensorData


class StandardLibrary(Internal):
    """Runs a library's function if it is pure, or else replaces it, or makes it a host call."""

    def __init__(self, loads: Loads, operands: Operands, flow: Flow) -> None:
        self._loads, self._inputs, self._operands = loads, loads.inputs, operands
        self._flow = flow
        self.stores, classes = Stores(loads, flow.stack), Classes(loads)
        self.introspection = introspection = Introspection(loads, classes)
        self.identical = functools.partial(identical, loads.inputs, flow)
        on_each_option = {
            copy.copy: functools.partial(sequences.shallow_copy, introspection.copy),
            copy.deepcopy: functools.partial(sequences.deep_copy, introspection.deepcopy),
            dataclasses.replace: introspection.replace,
            dataclasses.asdict: introspection.asdict,
            dataclasses.astuple: introspection.astuple,
            dataclasses.fields: dataclasses.fields,  # these two look only at the class
            dataclasses.is_dataclass: dataclasses.is_dataclass,
        }
        replacements: dict[Any, Callable[..., Any]] = {
            super: super,  # it looks at its caller's frame
            locals: self._locals,
            type: self._type,
            len: self._len,
            isinstance: classes.is_instance,
            issubclass: classes.is_subclass,
            callable: self._callable,
            operator.is_: self.identical,
            operator.is_not: lambda a, b: self.identical(a, b) != True,  # noqa: E712
            operator.call: lambda f, /, *args, **kwargs: loads.callee(f)(*args, **kwargs),
            getattr: self._getattr,
            hasattr: self._hasattr,
            inspect.getattr_static: self._getattr_static,
            setattr: lambda owner, name, value: self.stores.store(owner, name, value),
            delattr: lambda owner, name: self.stores.store(owner, name),
            object.__setattr__: self.stores.store_as_object,
            object.__delattr__: self.stores.store_as_object,
            vars: lambda owner: loads.attribute(owner, "__dict__"),
            np.seterr: self._inputs.ambient.seterr,
            os.getenv: self._getenv,
            np.geterr: self._inputs.ambient.geterr,
            TensorData.public: tensors.shared,
            **{f: functools.partial(_on_each_option, own) for f, own in on_each_option.items()},
            **{f: functools.partial(self._indexed, f) for f in iterables.INDEXED_ITERABLES},
        }
        self._replacements = {id(function): own for function, own in replacements.items()}

    def callee(self, function: Any) -> Callable[..., Any]:
        """What to call in place of a function that is not the user's."""
        if id(function) in INTRINSICS:
            return function
        return self._replacements.get(id(function)) or self._as_it_is(function)

    def _indexed(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is range:
            args = tuple(
                a.each(self._as_it_is(operator.index)) if type(a) is TracedUnion else a
                for a in args
            )
        given = args if function is map else map(narrowed, args)
        indexed = iterables.INDEXED_ITERABLES[function](*given, **kwargs)
        return self._as_it_is(function)(*args, **kwargs) if indexed is NotImplemented else indexed

    def _as_it_is(self, function: Any) -> Callable[..., Any]:
        if type(function) is operator.attrgetter:
            return functools.partial(self.introspection.get_attributes, function)
        member = unbound(function)
        if member is object.__setattr__ or member is object.__delattr__:
            return functools.partial(self.stores.store_as_object, function.__self__)
        if is_among(member, (np.errstate.__enter__, np.errstate.__exit__)):
            return function
        if is_among(member, QUERIES) or getattr(function, "__name__", "") == "__subclasses__":
            return functools.partial(ask, self._inputs, function)
        module = module_of(function)
        package = module.partition(".")[0].lstrip("_")
        name = getattr(function, "__name__", "")
        if function is builtins.print or package in REPORTING_MODULES:
            return functools.partial(report, self._inputs, function)
        if module == "collections.abc" and type(function) is types.MethodType:
            # A mixin method, such as `get`, is written in terms of the user's special methods.
            owner = self._operands.prepare(function.__self__, Use.CONTAINER)
            function = types.MethodType(function.__func__, owner)
        if package == "decimal":
            self._inputs.ambient.use(decimal_context)
        if kinds.is_random(module):
            return functools.partial(self._draw, function)
        if effects.reaches_outside(function):
            return self.for_real(function)
        if package in ("numpy", "ml_dtypes") or isinstance(function, np.ufunc | np.vectorize):
            is_method = getattr(function, "__objclass__", None) is np.ndarray
            return functools.partial(self._numpy, Method(name) if is_method else function)
        if module == "inspect" and function.__qualname__.partition(".")[0] in SIGNATURES:
            return functools.partial(self._inspect, function)
        if module == "inspect" and name.startswith("is"):
            return functools.partial(self._is_kind, function)
        if is_among(function, INTROSPECTIVE):
            what = "a `class` statement" if name == "__build_class__" else f"`{name}`"
            refuse(
                f"{what} would see the tracer's objects, and not the function's own",
                "Call it outside the compiled function, or in a `tenfold.callback`.",
            )
        if (
            package == "scipy"
            or package in IN_PLACE_MODULES
            or type(function).__name__ == "fortran"
        ):
            return functools.partial(self._on_host, function, Options())
        if package in PURE_MODULES and not is_among(function, WITH_EFFECTS):
            return functools.partial(self._pure_or_on_host, function, package)
        return self.for_real(function)

    def for_real(self, function: Any) -> Callable[..., Any]:
        """What to call for a function that may do anything: the program calls it, once."""
        return functools.partial(self._on_host, function, Options(Effect.OPAQUE))

    def _on_host(self, function: Any, options: Options, /, *args: Any, **kwargs: Any) -> Any:
        return current().host.call(function, args, kwargs, options)

    def _draw(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function of a random module. One that seeds from the system cannot run again."""
        if (drawn := draws.trace_function(function, args, kwargs)) is not NotImplemented:
            return drawn
        is_repeatable = draws.is_seeded(args, kwargs) and not module_of(function).startswith(
            "secrets"
        )
        made = draws.class_made_by(function, args, kwargs)
        result = Object(made) if made else None
        value = self._on_host(
            function,
            Options(Effect.PURE if is_repeatable else Effect.REPORT, result),
            *args,
            **kwargs,
        )
        if type(value) is TracedObject and not is_repeatable:  # the journal keeps it for a restart
            value.reach = max(value.reach, Reach.OUTSIDE)
        return value

    def _numpy(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if any(type(text) is str and text.lower() in ("now", "today") for text in leaves_of(args)):
            return self._on_host(function, Options(Effect.REPORT), *args, **kwargs)  # a date

        def prepare(value: Any) -> Any:
            if isinstance(value, Opaque):
                value.refuse()
            self._flow.iterators.refuse_if_spent(value)
            if type(value) is FlatIterator:
                return value.as_array()
            if issubclass(type(value), collections.deque):
                return map_leaves(prepare, list(value))
            return self._loads.callee(value) if kinds.leads_to_user_function(value) else value

        if any(map(placeholders.is_unknown, leaves_of((args, kwargs)))):
            return current().host.call(function, args, kwargs)
        args, kwargs = map_leaves(prepare, (args, kwargs))
        result = dispatch(function, *args, **kwargs)
        if type(result) is str:
            self._inputs.ambient.use(np.get_printoptions)
        return result

    def scipy(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function of SciPy's. It runs for real, on constants or on samples."""
        with self._inputs.watchdog.paused():
            return self._numpy(function, *args, **kwargs)

    def _inspect(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Ask for a signature, which the guards on the function cover, or use one."""
        with self._inputs.watchdog.paused():
            return function(*args, **kwargs)

    def _is_kind(self, predicate: Any, value: Any) -> Any:
        """Ask one of `inspect`'s predicates, such as `isclass`."""
        if isinstance(value, Traced | BoundMethod):
            return self._on_host(predicate, Options(is_exact=True, traps=True), value)
        return self._inspect(predicate, value)

    def _pure_or_on_host(self, function: Any, package: str, /, *args: Any, **kwargs: Any) -> Any:
        """Python makes the call if it needs values that only the program has."""
        trace_it = functools.partial(self._pure, function, package, *args, **kwargs)
        if package == "tenfold" or isinstance(getattr(function, "__self__", None), CONTAINERS):
            return trace_it()
        return current().host.compiled_or_called(function, args, kwargs, trace_it)

    def _pure(self, function: Any, package: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function that has no effects, with its arguments prepared for how it uses them."""
        if (result := self._flow.iterators.call(function, args, kwargs)) is not NotImplemented:
            return result
        if _looks_into_object(function, args, kwargs):
            return current().host.operate(function, args, kwargs)
        again = functools.partial(self._pure, function, package)
        if is_among(function, TAKE_FUNCTIONS):
            args = tuple(map(self._hooked_if_callable, args))
        if (
            "key" in kwargs
            and package in ("builtins", "itertools", "bisect")
            and function is not dict
        ):
            kwargs["key"] = self._hooked_if_callable(kwargs["key"])
        member, given = unbound(function), args
        if (result := sequences.call(member, function, again, args, kwargs)) is not NotImplemented:
            return result
        used = 1 if function is next else len(args)  # its default is only passed on
        union = next((arg for arg in args[:used] if type(arg) is TracedUnion), None)
        if union is not None and (package in ("math", "cmath") or id(function) in USES):
            return union.into(again, args, kwargs)
        use = Use.NUMBER if package in ("math", "cmath") else USES.get(id(unbound(function)))
        if is_among(function, (min, max, sorted)) and kwargs.get("key") is None:
            use = Use.COMPARISON
        if use is not None:
            args = (*(self._operands.prepare(arg, use) for arg in args[:used]), *args[used:])
        owner = getattr(function, "__self__", None)
        if args and (
            isinstance(owner, dict | set | frozenset) or is_among(function, (set, frozenset))
        ):
            self._operands.prepare(args[0], Use.KEY)
            if function.__name__ in TAKE_A_KEY:
                keeping.require_plain_key(owner, args[0])
        if use is Use.TEXT:
            kwargs = {key: self._operands.prepare(arg, use) for key, arg in kwargs.items()}
        self._refuse_looking_inside(function, package, (*args, *kwargs.values()))
        if package in NEED_PLAIN_INTS:
            args, kwargs = with_plain_ints((args, kwargs))
        result = call_on_scalars(function, args, kwargs, self._inputs.policy)
        if result is NotImplemented:
            try:
                result = placeholders.call(function, args, kwargs)
            except (TypeError, AttributeError):  # it has looked inside a union
                if (union := union_in((args, kwargs))) is None:
                    raise
                return union.into(again, args, kwargs, function)
        result = unwrapped_leaves(result) if use is Use.COMPARISON else unwrapped(result)
        if function is type(result) and issubclass(function, KEEPABLE):
            return keeping.made(result)
        return sequences.noted(member, given, kwargs, result)

    def _refuse_looking_inside(self, function: Any, package: str, args: tuple[Any, ...]) -> None:
        # Built-in functions and containers hold an object or call its methods; they never look
        # inside it. Anything else might.
        if package == "builtins" and type(function) is not types.WrapperDescriptorType:
            args = ()
        owner = getattr(function, "__self__", None)
        exposed = [value for value in (owner, *args) if not callable(value)]
        if isinstance(owner, Proxy):  # a container only holds what it is given
            return
        if any(map(self._inputs.is_object, exposed)) or (
            type(owner) is kinds.MEMOISED and self._inputs.is_object(owner)
        ):
            refuse(
                f"{name_of(function)} would use an object from outside the compiled function in a "
                "way that tenfold cannot follow",
                "Read the object's attributes directly, or make this call outside.",
            )

    def _type(self, *args: Any) -> Any:
        if len(args) == 3 and isinstance(args[2], dict):  # or else it would be tenfold's class
            module = next(self._flow.stack.hooked_frames()).f_globals.get("__name__")
            return type(args[0], args[1], {"__module__": module, **args[2]})
        if len(args) != 1:
            return type(*args)
        if has_several_types(value := args[0]):
            return for_each_option(value, self._type)
        is_disguised = isinstance(
            value, Traced | Proxy | Opaque | iterables.TracedRange | placeholders.UnknownText
        )
        return self._inputs.class_of(value) if is_disguised else type(value)

    def _getenv(self, key: Any, default: Any = None) -> Any:
        environment = self._loads.attribute(os, "environ")
        return self._loads.attribute(environment, "get")(key, default)

    def _locals(self) -> dict[str, Any]:
        variables, places = next(self._flow.stack.hooked_frames()).f_locals, self._inputs.places
        return {
            name: places.cell_contents(value) if type(value) is OutsideCell else value
            for name, value in variables.items()
        }

    def _callable(self, value: Any, /) -> Any:
        if type(value) is TracedUnion:
            return value.answer(self._callable)
        if type(value) is TracedObject:
            return current().host.is_callable(value)
        self._loads.require_inherited(type(value), "__call__")
        return self._pure(callable, "builtins", value)

    def _len(self, value: Any, /) -> Any:
        if type(value) is TracedUnion:
            return value.each(self._len)
        if type(value) is TracedObject:
            return current().host.length(value)
        if type(value) is iterables.TracedRange and (indexed := iterables.as_indexed(value)):
            return as_number(larger(indexed.length, 0))
        if isinstance(value, Traced) and (shape := getattr(value, "shape", ())):
            return as_number(shape[0])
        return self._pure(len, "builtins", value)

    def _hooked_if_callable(self, value: Any) -> Any:
        is_union = type(value) is TracedUnion and all(map(callable, value.options))
        is_data = hasattr(type(value), "__iter__") and not is_union
        return value if is_data else self._loads.callee(value)

    def _hasattr(self, owner: Any, name: Any) -> Any:
        if type(name) is TracedUnion:
            return name.each(lambda option: self._hasattr(owner, option), owner)
        if has_several_types(owner):
            return for_each_option(owner, lambda option: self._hasattr(option, name))
        if type(owner) is TracedObject:
            return current().host.has_attribute(owner, name)
        if isinstance(owner, Traced) and kinds.class_member(owner.__class__, name) is not None:
            return True
        return self._getattr(owner, name, self) is not self

    def _getattr_static(self, obj: Any, attr: str, *default: Any) -> Any:
        is_plain = isinstance(obj, Traced | Proxy) and type(obj) not in (TracedObject, TracedUnion)
        if default and is_plain and type(cls := self._type(obj)) is type and not is_user_class(cls):
            return kinds.class_member(cls, attr) or default[0]
        return self._on_host(inspect.getattr_static, Options(is_required=True), obj, attr, *default)

    def _getattr(self, owner: Any, name: Any, *default: Any) -> Any:
        if type(name) is TracedUnion:
            return name.each(lambda option: self._getattr(owner, option, *default), owner)
        if default and has_several_types(owner):
            return for_each_option(owner, lambda option: self._getattr(option, name, *default))
        if default and type(owner) is TracedObject:
            load = functools.partial(self._loads.attribute, owner, name)
            return self._flow.when(self._hasattr(owner, name), load, lambda: default[0])
        try:
            return self._loads.attribute(owner, name)
        except AttributeError:
            if not default:
                raise
            return default[0]


def _looks_into_object(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a pure function would do more with a run-time object than hold it, or pass it on."""
    owner = getattr(function, "__self__", None)
    holds = isinstance(owner, CONTAINERS) or function is dispatch
    is_record = (
        isinstance(function, type)
        and module_of(function) != "builtins"
        and (issubclass(function, tuple) or function is types.SimpleNamespace)
    )
    if (
        holds
        or is_record
        or function in (functools.partial, slice, typing.cast)
        or (isinstance(function, type) and issubclass(function, BaseException))
    ):
        return False
    values = args if function is dict else (*args, *kwargs.values())
    return any(type(value) is TracedObject for value in values)


def _on_each_option(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that looks inside its first argument, which may be a union."""
    if args and type(args[0]) is TracedUnion:
        return args[0].into(function, args, kwargs)
    return function(*args, **kwargs)
