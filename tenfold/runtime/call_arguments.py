"""The arguments of a host call, and their text: literals, and references to the call's inputs.

    in0, (in1, in2), axis=-1, n=int(in3)

The text is only ever read as data: nothing in it is evaluated.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

ERRSTATE = "errstate"
"""A library call's keyword that is not passed on: the floating-point errors that raise in it."""

_CONVERSIONS: dict[str, type] = {kind.__name__: kind for kind in (int, float, complex)}
_SPECIAL_FLOATS = {"inf": math.inf, "nan": math.nan}


@dataclass(frozen=True)
class Slot:
    """A reference to an input: as an ndarray, or converted to a Python number."""

    number: int
    conversion: type | None = None

    def __repr__(self) -> str:
        name = f"in{self.number}"
        return name if self.conversion is None else f"{self.conversion.__name__}({name})"

    def value_of(self, array: np.ndarray) -> Any:
        return array if self.conversion is None else self.conversion(array)


@dataclass(frozen=True)
class Arguments:
    """A call's arguments: Slots, None, bools, ints, floats and strings, in tuples and lists."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def __str__(self) -> str:
        named = (f"{name}={value!a}" for name, value in self.named.items())
        return ", ".join([*map(ascii, self.positional), *named])

    def filled(self, value_of: Callable[[Slot], Any]) -> Arguments:
        """The same arguments, with a value in place of each slot."""

        def fill(value: Any) -> Any:
            if type(value) in (tuple, list):
                return type(value)(map(fill, value))
            return value_of(value) if type(value) is Slot else value

        named = {name: fill(value) for name, value in self.named.items()}
        return Arguments(fill(self.positional), named)

    @property
    def slots(self) -> list[Slot]:
        found: list[Slot] = []
        self.filled(found.append)
        return found


@lru_cache(maxsize=1024)
def parse_arguments(text: str) -> Arguments:
    try:
        call = ast.parse(f"f({text})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise ValueError(f"{text!r} is not a list of arguments")
    if any(keyword.arg is None for keyword in call.keywords):
        raise ValueError("a library call cannot take `**`")
    named = {str(keyword.arg): _value_of(keyword.value) for keyword in call.keywords}
    return Arguments(tuple(map(_value_of, call.args)), named)


def _value_of(node: ast.expr) -> Any:
    match node:
        case ast.Constant(None | bool() | int() | float() | str() as value):
            return value
        case ast.Name(name) if name in _SPECIAL_FLOATS:
            return _SPECIAL_FLOATS[name]
        case ast.Name(name) if name[:2] == "in" and name[2:].isdecimal() and len(name) < 9:
            return Slot(int(name[2:]))
        case ast.Tuple(items):
            return tuple(map(_value_of, items))
        case ast.List(items):
            return list(map(_value_of, items))
        case ast.UnaryOp(ast.USub(), ast.Constant() | ast.Name() as inner):
            if type(number := _value_of(inner)) in (int, float):
                return -number
        case ast.Call(ast.Name(name), [ast.Name() as inner], []) if name in _CONVERSIONS:
            if type(slot := _value_of(inner)) is Slot:
                return Slot(slot.number, _CONVERSIONS[name])
    raise ValueError("the arguments of a library call must be literals and its inputs")
