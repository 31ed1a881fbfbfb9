"""Reaches the values inside the containers that NumPy's arguments and results come in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    kind = type(value)  # not isinstance, which traced values answer for what they stand for
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make(map_leaves(function, item) for item in value)
    if issubclass(kind, tuple | list):
        items = [map_leaves(function, item) for item in value]
        return tuple(items) if issubclass(kind, tuple) else items
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if kind is slice:
        return slice(*map(function, (value.start, value.stop, value.step)))
    return function(value)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return leaves
