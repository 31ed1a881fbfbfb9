"""The Python that runs before each call: it fetches the inputs and checks what a trace assumed.

The code is generated, because a line of it costs nanoseconds. Objects and names from the user's
program enter it as constants, never as source text.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from operator import is_
from types import CodeType, FunctionType, NoneType
from typing import Any, NamedTuple

import numpy as np

# What a generated function returns when its trace does not apply. Nothing has run by then.
MISS = object()
# The names in that code: of a constant, of a root from which sources start, and of a variable.
NAME = re.compile(r"(?<![\w.])[cov]\d+\b")


@dataclass(frozen=True)
class Source:
    """How a value is reached on each call."""

    variable: str
    """Its name in the generated code."""
    label: str
    """Its name for people, such as `self.scale`."""
    from_argument: bool = False
    role: str = ""
    """What kind of name the label is, such as "global"."""


class Assumptions(NamedTuple):
    """What a trace relies on, kept in order to say why a later call needs another."""

    steps: list[tuple[str, dict[str, Any] | None]]
    """In order: a variable and some aspects of its value, or else a condition and None."""
    sources: dict[str, Source]
    expressions: dict[str, str]
    constants: dict[str, Any]


def same(a: Any, b: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and finds NaN equal to itself."""
    if type(a) is not type(b):
        return False
    if type(a) in (int, str, bool, NoneType):
        return bool(a == b)
    if isinstance(a, (np.datetime64, np.timedelta64)) and a.dtype != b.dtype:
        return False
    if isinstance(a, (float, complex, np.generic)):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    if isinstance(a, (tuple, list, frozenset)):
        return same_items(a, b)
    if isinstance(a, CodeType):  # as in two unpickled copies of a function
        return a == b and a.co_filename == b.co_filename
    if isinstance(a, (slice, range)):
        return same_items((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    # Equal values of these kinds may still differ in their digits or their time zone.
    return bool(a == b) and (not isinstance(a, (Decimal, datetime, time)) or repr(a) == repr(b))


def same_items(a: Collection[Any], b: Collection[Any]) -> bool:
    return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))


class Guards:
    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._scope: dict[str, Any] = {}
        self._constants: dict[int, str] = {}
        self._roots: dict[int, str] = {}
        self._variables: dict[str, str] = {}
        self._sources: dict[str, Source] = {}
        self._steps: list[tuple[str, dict[str, Any] | None]] = []
        self._members: dict[type, Collection[str]] = {}
        self._names: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._parameter = "function"
        self.functions: list[FunctionType] = []
        """Those of the user's that the trace has reached."""

    def constant(self, value: object) -> str:
        """The name under which the generated code finds this very object."""
        if id(value) not in self._constants:
            self._constants[id(value)] = name = f"c{len(self._constants)}"
            self._scope[name] = value
        return self._constants[id(value)]

    def names(self, names: Sequence[str]) -> str:
        """A constant that holds these strings. Equal ones share it, so no check is repeated."""
        return self.constant(self._names.setdefault(key := tuple(names), key))

    def members_of(self, cls: type) -> str:
        """A constant that is a live view of the names that a class itself defines."""
        return self.constant(self._members.setdefault(cls, vars(cls).keys()))

    def root(self, value: object, label: str) -> Source:
        """Its name is not that of the constant, because `pass_in` may give it other values."""
        variable = self._roots.setdefault(id(value), f"o{len(self._roots)}")
        if variable.startswith("o"):
            self._scope[variable] = value
        self._sources.setdefault(variable, source := Source(variable, label))
        return source

    def pass_in(self, function: object) -> None:
        """Let each call name the traced function, so that its copies can share the trace."""
        self._parameter = self._roots[id(function)]

    def evaluate(self, expression: str) -> str:
        """Compute an expression once on each call. If it raises, the trace does not apply."""
        if expression not in self._variables:
            self._variables[expression] = variable = f"v{len(self._variables)}"
            self._lines[f"{variable} = {expression}"] = None
        return self._variables[expression]

    def follow(
        self, source: Source, template: str, label: str | None = None, role: str = ""
    ) -> Source:
        """One step further; `template` has `{}` for the value at `source`."""
        variable = self.evaluate(template.format(source.variable))
        step = Source(variable, label or source.label, source.from_argument, role)
        self._sources.setdefault(variable, step)
        return step

    def attribute(self, source: Source, name: str) -> Source:
        is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        template = f"{{}}.{name}" if is_plain else f"getattr({{}}, {self.constant(name)})"
        return self.follow(source, template, f"{source.label}.{name}")

    def item(self, source: Source, key: object, label: str | None = None, role: str = "") -> Source:
        index = str(key) if type(key) is int else self.constant(key)
        role = "argument" if source.variable in ("args", "kwargs") else role
        return self.follow(source, f"{{}}[{index}]", label or self.item_label(source, key), role)

    @staticmethod
    def item_label(source: Source, key: object) -> str:
        is_plain = type(key) in (int, str)  # the text of another key may come from user code
        return f"{source.label}[{repr(key) if is_plain else '...'}]"

    def note(self, source: Source, **aspects: Any) -> None:
        """Describe the value at `source`, for explanations. This checks nothing."""
        self._sources.setdefault(source.variable, source)
        self._steps.append((source.variable, aspects))

    def require(self, condition: str) -> None:
        self._check(condition)
        self._steps.append((condition, None))

    def allow_one_call(self) -> None:
        self.require(f"next({self.constant(iter([True]))}, False)")

    def _check(self, condition: str) -> None:
        self._lines[f"if not ({condition}): return MISS"] = None

    def _check_same(self, variable: str, value: object) -> None:
        name = self.constant(value)
        self._check(f"{variable} is {name} or same({variable}, {name})")

    def require_identical(self, variable: str, value: object) -> None:
        if variable != self.constant(value):
            self.require(f"{variable} is {self.constant(value)}")

    def require_same(self, variable: str, value: object) -> None:
        self._check_same(variable, value)
        self._steps.append((variable, {"value": value}))

    def require_function(self, source: Source, function: FunctionType) -> None:
        """Any function with this code will do, since its globals are then reached through it."""
        self.functions.append(function)
        self._check_same(self.attribute(source, "__code__").variable, function.__code__)
        scope = function.__globals__
        variable = self.attribute(source, "__globals__").variable
        if id(scope) not in self._constants and id(scope) not in self._roots:
            self._constants[id(scope)] = self._roots[id(scope)] = variable
        self.require_identical(variable, scope)

    def require_type(self, variable: str, value: object) -> None:
        self.require(f"type({variable}) is {self.constant(type(value))}")

    def function(self, name: str, then: Sequence[str]) -> Callable[..., Any]:
        """`name(args, kwargs, function)`, which runs the lines of `then` if every guard holds.

        The last parameter is needed only after `pass_in`.
        """
        lines = [f"def call(args, kwargs, {self._parameter}=None):", " try:"]
        lines += [f"  {line}" for line in self._lines]
        lines += [" except Exception:", "  return MISS", *(f" {line}" for line in then)]
        scope = {"MISS": MISS, "same": same, "same_items": same_items, **self._used_in(lines)}
        exec(compile("\n".join(lines), f"<tenfold guards of {name}>", "exec"), scope)
        return scope.pop("call")  # popped, so that the function is in no reference cycle

    def assumptions(self) -> Assumptions:
        expressions = {variable: expression for expression, variable in self._variables.items()}
        constants = {n: c for n, c in self._used_in(self._lines).items() if n not in self._sources}
        return Assumptions(self._steps, self._sources, expressions, constants)

    def _used_in(self, lines: Collection[str]) -> dict[str, Any]:
        names = set(NAME.findall("\n".join(lines))) - {self._parameter}
        return {name: self._scope[name] for name in names & self._scope.keys()}
