"""The Python that runs before each call: it fetches the inputs and checks what a trace assumed.

The code is generated, because a line of it costs nanoseconds. Objects and names from the user's
program enter it as constants, never as source text.
"""

from __future__ import annotations

import keyword
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from operator import is_
from types import NoneType
from typing import Any

import numpy as np

# What a generated function returns when its trace does not apply. Nothing has run by then.
MISS = object()


@dataclass(frozen=True)
class Path:
    """How a value is reached on each call."""

    variable: str
    """Its name in the generated code."""
    label: str
    """Its name for people, such as `self.scale`."""
    from_argument: bool = False


def same(a: Any, b: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and finds NaN equal to itself."""
    if type(a) is not type(b):
        return False
    if type(a) in (int, str, bool, NoneType):
        return bool(a == b)
    if isinstance(a, (float, complex, np.generic)):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    if isinstance(a, (tuple, list, frozenset)):
        return same_items(a, b)
    if isinstance(a, (slice, range)):
        return same_items((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    # Equal values of these kinds may still differ in their digits or their time zone.
    return bool(a == b) and (not isinstance(a, (Decimal, datetime, time)) or repr(a) == repr(b))


def same_items(a: Collection[Any], b: Collection[Any]) -> bool:
    return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))


class Guards:
    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._scope: dict[str, Any] = {"MISS": MISS, "same": same, "same_items": same_items}
        self._constants: dict[int, str] = {}
        self._variables: dict[str, str] = {}

    def constant(self, value: object) -> str:
        """The name under which the generated code finds this very object."""
        if id(value) not in self._constants:
            self._constants[id(value)] = name = f"c{len(self._constants)}"
            self._scope[name] = value
        return self._constants[id(value)]

    def root(self, value: object, label: str) -> Path:
        return Path(self.constant(value), label)

    def evaluate(self, expression: str) -> str:
        """Compute an expression once on each call. If it raises, the trace does not apply."""
        if expression not in self._variables:
            self._variables[expression] = variable = f"v{len(self._variables)}"
            self._lines[f"{variable} = {expression}"] = None
        return self._variables[expression]

    def follow(self, path: Path, template: str, label: str | None = None) -> Path:
        """One step further; `template` has `{}` for the value at `path`."""
        variable = self.evaluate(template.format(path.variable))
        return Path(variable, label or path.label, path.from_argument)

    def attribute(self, path: Path, name: str) -> Path:
        is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        template = f"{{}}.{name}" if is_plain else f"getattr({{}}, {self.constant(name)})"
        return self.follow(path, template, f"{path.label}.{name}")

    def item(self, path: Path, key: object, label: str | None = None) -> Path:
        index = str(key) if type(key) is int else self.constant(key)
        return self.follow(path, f"{{}}[{index}]", label or self.item_label(path, key))

    @staticmethod
    def item_label(path: Path, key: object) -> str:
        is_plain = type(key) in (int, str)  # the text of another key may come from user code
        return f"{path.label}[{repr(key) if is_plain else '...'}]"

    def require(self, condition: str) -> None:
        self._lines[f"if not ({condition}): return MISS"] = None

    def require_identical(self, variable: str, value: object) -> None:
        if variable != self.constant(value):
            self.require(f"{variable} is {self.constant(value)}")

    def require_same(self, variable: str, value: object) -> None:
        name = self.constant(value)
        self.require(f"{variable} is {name} or same({variable}, {name})")

    def require_type(self, variable: str, value: object) -> None:
        self.require(f"type({variable}) is {self.constant(type(value))}")

    def function(self, name: str, then: Sequence[str]) -> Callable[..., Any]:
        """`name(args, kwargs)`, which runs the lines of `then` if every guard holds."""
        lines = ["def call(args, kwargs):", " try:", *(f"  {line}" for line in self._lines)]
        lines += [" except Exception:", "  return MISS", *(f" {line}" for line in then)]
        scope = dict(self._scope)
        exec(compile("\n".join(lines), f"<tenfold guards of {name}>", "exec"), scope)
        return scope.pop("call")  # popped, so that the function is in no reference cycle
