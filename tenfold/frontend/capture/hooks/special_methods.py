"""Follows the special methods of a user's class, which Python calls from C, past the hooks.

Just before an operation, an instance is swapped for a wrapper that has the same special methods and
runs them hooked. Python's own rules then choose among them, as from `__bool__` to `__len__`.
"""

from __future__ import annotations

import collections
import itertools
import operator
import re
import types
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.capture.control_flow.containers import require_originals_in
from tenfold.frontend.capture.control_flow.iterables import TracedRange
from tenfold.frontend.capture.control_flow.iterators import Iterators
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.hooks.loads import Loads
from tenfold.frontend.capture.inputs.kinds import NAMESPACES, class_member, user_method
from tenfold.frontend.capture.inputs.mappings import LazyMapping
from tenfold.frontend.capture.inputs.proxies import Opaque
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.tracer import placeholders
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.placeholders import require_known
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import ARITHMETIC, COMPARISONS, Traced, dispatch
from tenfold.pytree import leaves_of, map_children, map_leaves


def _special(*names: str) -> tuple[str, ...]:
    return tuple(f"__{name}__" for name in names)


_METHODS = {
    Use.ARITHMETIC: _special(
        *(f"{side}{name}" for name in (*ARITHMETIC, "divmod") for side in ("", "i")),
        *("neg", "pos", "abs", "invert"),
    ),
    Use.REFLECTED: _special(*(f"r{name}" for name in (*ARITHMETIC, "divmod"))),
    Use.CONTAINER: _special(
        "len", "iter", "next", "reversed", "contains", "getitem", "setitem", "delitem"
    ),
    Use.COMPARISON: _special(*COMPARISONS, "hash"),
    Use.TRUTH: _special("bool", "len"),
    Use.CONTEXT: _special("enter", "exit"),
    Use.NUMBER: _special("float", "int", "index", "complex", "round", "floor", "ceil", "trunc"),
    Use.TEXT: _special("repr", "str", "format"),
}
_ALL_METHODS = tuple(dict.fromkeys(name for names in _METHODS.values() for name in names))
# Python does without these, so one that a class gains later changes an answer.
_HAVE_FALLBACKS = frozenset(
    _special(*(f"i{name}" for name in ARITHMETIC), "iter", "reversed", "contains")
).union(*(_METHODS[use] for use in (Use.COMPARISON, Use.TRUTH, Use.NUMBER, Use.TEXT)))
# Python takes nothing but the real type from these.
_EXACT_RESULTS = {"__bool__": bool, "__int__": int, "__float__": float, "__complex__": complex}
_ARRAY_BUILDERS = (np.mgrid, np.ogrid, np.r_, np.c_)


class _HookedOperand:
    """The base of a wrapper whose special methods run those of a user's instance, hooked."""

    __slots__ = ("tenfold_instance", "tenfold_load")

    def __init__(self, instance: Any, load: Callable[[Any, str], Any]) -> None:
        self.tenfold_instance, self.tenfold_load = instance, load

    def __getattr__(self, name: str) -> Any:
        return self.tenfold_load(self.tenfold_instance, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tenfold_instance)


class _ArrayBuilder:
    """`np.r_` and its like, whose subscripts make arrays."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder

    def __getitem__(self, key: Any) -> Any:
        return dispatch(operator.getitem, self._builder, key)


def unwrapped(value: Any) -> Any:
    return value.tenfold_instance if issubclass(type(value), _HookedOperand) else value


def unwrapped_leaves(value: Any) -> Any:
    """Without wrappers; the value itself if it has none, since whoever gets it may change it."""
    has_wrapper = any(issubclass(type(leaf), _HookedOperand) for leaf in leaves_of(value))
    return map_leaves(unwrapped, value) if has_wrapper else value


class Operands(Internal):
    """Prepares the operands of operators and of built-in functions."""

    def __init__(self, loads: Loads, iterators: Iterators) -> None:
        self._loads, self._iterators = loads, iterators
        self._classes: dict[type, type] = {}
        # One for each instance, because comparisons look at identity first.
        self._wrappers: dict[int, _HookedOperand] = {}

    def prepare(self, value: Any, use: Use) -> Any:
        """What to operate on in place of `value`."""
        kind = type(value)
        if kind is TracedObject and use is Use.NONE_TEST:
            return None if current().host.class_of(value) is type(None) else value
        if use is Use.NONE_TEST:
            return value.not_none() if kind is TracedUnion else value
        if use & (Use.KEY | Use.COMPARISON):
            require_originals_in(value)
        if kind is TracedUnion and use & (Use.EXACT | Use.CONTEXT) and not value.holds_arrays:
            return self.prepare(value.narrowed(), use)
        if use in (Use.KEY, Use.EXACT):
            return value
        if use & Use.CONTAINER:
            self._iterators.refuse_if_spent(value)
        if use & Use.COMPARISON:
            require_known(value)
        if kind in (TracedUnion, StagedList) and use & Use.PATTERN:
            value.refuse()
        if kind is TracedRange and use & Use.PATTERN:
            return value[:]
        if kind is TracedUnion and use & Use.CONTAINER and value.is_optional:
            return self.prepare(value.narrowed(), use)
        if use & Use.PATTERN and kind is Opaque and hasattr(value.__class__, "__getitem__"):
            value.refuse()
        if use & Use.CONTAINER and any(value is builder for builder in _ARRAY_BUILDERS):
            return _ArrayBuilder(value)
        if use & Use.TEXT and kind is TracedArray and value.is_constant:
            self._loads.inputs.ambient.use(np.get_printoptions)
        if use & Use.TEMPLATE and value.__class__ is str:
            return _Template(value)
        if self._needs_wrapper(value, use):
            return self._wrap(value, use is Use.TEXT)
        return self._with_wrapped_items(value, use) if use & (Use.COMPARISON | Use.TEXT) else value

    def _needs_wrapper(self, value: Any, use: Use) -> bool:
        kind = type(value)
        if issubclass(kind, NAMESPACES) and use & (Use.COMPARISON | Use.TEXT):
            return True
        if issubclass(kind, Traced | type) or not is_user_class(kind):
            return False
        names = [name for part in use for name in _METHODS.get(part, ())]
        is_overloaded = any(user_method(kind, name) for name in names)
        # Without any, arithmetic on an object is an error, and on a tuple or a number is its own.
        if is_overloaded or use & (Use.TRUTH | Use.COMPARISON | Use.TEXT):
            self._loads.require_inherited(kind, *filter(_HAVE_FALLBACKS.__contains__, names))
        if use & Use.TEXT and class_member(kind, "__repr__") is object.__repr__:
            return True  # a format may name its attributes
        return is_overloaded

    def _with_wrapped_items(self, value: Any, use: Use) -> Any:
        """A container whose items are prepared, since it is compared and shown through them."""
        kind = type(value)
        if use is Use.TEXT and issubclass(kind, BaseException):
            args = self.prepare(value.args, use)
            return value if args is value.args else kind.__new__(kind, *args)
        if kind in (dict, collections.OrderedDict, LazyMapping):
            if use & Use.CONTAINER:  # `in` looks at one key
                return value
            if value.__class__ is collections.OrderedDict:  # a proxy would compare in any order
                value = collections.OrderedDict(value)
        elif not issubclass(kind, list | tuple | collections.deque):
            return value
        # The items are compared with the operand, not searched for it.
        return map_children(partial(self.prepare, use=use & ~Use.CONTAINER), value)

    def _wrap(self, instance: Any, is_shown: bool) -> _HookedOperand:
        kind = type(instance)
        if kind not in self._classes:
            members: dict[str, Any] = {"__module__": __name__}
            for name in _ALL_METHODS:
                member = class_member(kind, name)
                # What `object` provides, it inherits too, except those that see an address.
                if member is not None and (
                    member is not vars(object).get(name) or name in ("__repr__", "__hash__")
                ):
                    members[name] = self._method(name)
            if getattr(kind, "__array_ufunc__", True) is None:
                members["__array_ufunc__"] = None
            self._classes[kind] = type(kind.__name__, (_HookedOperand,), members)
        if is_shown:
            return self._classes[kind](instance, self._shown_attribute)
        if id(instance) not in self._wrappers:
            self._wrappers[id(instance)] = self._classes[kind](instance, self._loads.attribute)
        return self._wrappers[id(instance)]

    def _shown_attribute(self, owner: Any, name: str) -> Any:
        """An attribute that a format names. The format may go on to name its attributes."""
        return self.prepare(self._loads.attribute(owner, name), Use.TEXT)

    def _method(self, name: str) -> Callable[..., Any]:
        return lambda wrapper, *args: self._run(wrapper, name, *args)

    def _run(self, wrapper: _HookedOperand, name: str, *args: Any) -> Any:
        instance = wrapper.tenfold_instance
        member = class_member(type(instance), name)
        plain = [unwrapped_leaves(arg) for arg in args]
        if user_method(type(instance), name) is not None:
            result = self._loads.special_method(instance, name)(*plain)
            if name in _EXACT_RESULTS and isinstance(result, Traced):
                return _EXACT_RESULTS[name](result)
            return self.prepare(result, Use.CONTAINER) if name == "__iter__" else result
        if isinstance(instance, NAMESPACES) and name in ("__eq__", "__ne__", "__repr__"):
            return self._run_on_namespace(instance, name, *plain)
        if type(member) is types.FunctionType and not isinstance(instance, tuple):
            # A mixin, as from `collections.abc`, is written in terms of the user's methods.
            return unwrapped(member(wrapper, *args))
        if member is object.__repr__ or member is object.__hash__:
            self._loads.inputs.pin(instance)
        return getattr(instance, name)(*plain)

    def _run_on_namespace(self, namespace: Any, name: str, *others: Any) -> Any:
        def contents(owner: Any, use: Use) -> Any:
            return self.prepare(dict(self._loads.attribute(owner, "__dict__")), use)

        kind = type(namespace)
        if name == "__repr__":
            title = "namespace" if kind is types.SimpleNamespace else kind.__name__
            fields = (f"{key}={item!r}" for key, item in contents(namespace, Use.TEXT).items())
            return f"{title}({', '.join(fields)})"
        if not isinstance(others[0], next(base for base in NAMESPACES if issubclass(kind, base))):
            return NotImplemented
        is_equal = contents(namespace, Use.COMPARISON) == contents(others[0], Use.COMPARISON)
        return is_equal == (name == "__eq__")


# Formatting with `%`, whose fields must not cut, pad or convert a placeholder


_FIELD = re.compile(r"%(?:\((?P<key>[^()]*)\))?(?P<options>[-+ #\d.*]*[hlL]?)(?P<letter>.?)", re.S)


class _Template:
    """Stands for the text to the left of `%`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __mod__(self, given: Any) -> str:
        fields = [field for field in _FIELD.finditer(self._text) if field[0] != "%%"]
        keys = [field["key"] for field in fields]
        values = list(given) if isinstance(given, tuple) else [given]
        if keys and None not in keys and isinstance(given, Mapping):
            values = [given[key] for key in keys]
        elif any(keys) or sum(map(_values_taken, fields)) != len(values):
            return self._text % given  # Python knows what to make of that
        return _FIELD.sub(partial(_filled, iter(values)), self._text)


def _values_taken(field: re.Match[str]) -> int:
    return 1 + field["options"].count("*")


def _filled(values: Iterator[Any], field: re.Match[str]) -> str:
    if field[0] == "%%":
        return "%"
    *stars, value = itertools.islice(values, _values_taken(field))
    options, letter, widths = field["options"], field["letter"], list(map(operator.index, stars))
    if letter in ("s", "r", "a") and not _formatted("any", f"{options}s", *widths):
        return ""  # so that no placeholder stands for an empty text
    if isinstance(value, Traced) and (value.host or not value.has_value):
        return value.text(_formatted, options + letter, *widths)
    if letter not in ("s", "r", "a"):
        return _formatted(value, options + letter, *widths)
    text = _formatted(value, letter)
    shown = _formatted(placeholders.shown(text), f"{options}s", *widths)
    if not placeholders.is_unknown(text):
        return shown
    return placeholders.derived(_formatted, shown, text, f"{options}s", *widths)


def _formatted(value: Any, form: str, *widths: int) -> str:
    return f"%{form}" % (*widths, value)
