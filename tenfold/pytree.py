"""Pytrees, as in JAX: nested containers, whose leaves are all other values.

`map_leaves` is the quick walk over the built-in containers that NumPy's arguments come in.
`flatten` takes one level of any container apart, for callers that choose for themselves which
containers and records to enter, and `map_tree` is the walk over such a choice.
"""

import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The same tuples, lists, dicts and slices, around what `function` gives for each leaf."""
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


def substituted(value: Any, old: Any, new: Any) -> Any:
    """With `new` for each leaf that is `old`."""
    return map_leaves(lambda leaf: new if leaf is old else leaf, value)


@dataclass(frozen=True, eq=False)
class Structure:
    """One level of a container or a record, without its children. JAX calls it a treedef."""

    kind: type
    keys: tuple[Any, ...]
    """Of its children: their positions, keys or attribute names."""
    build: Callable[[list[Any]], Any]
    """Makes one like it, from new children."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Structure):
            return False
        return self.kind is other.kind and _typed(self.keys) == _typed(other.keys)

    def __hash__(self) -> int:
        return hash(self.kind)


def _typed(key: Any) -> Any:
    """Python takes 1, 1.0 and True for one key, but a program that reads the keys can tell."""
    if isinstance(key, tuple | frozenset):
        return type(key), [_typed(part) for part in key]
    return type(key), repr(key) if isinstance(key, float) else key


Node = tuple[Structure, list[Any]]
"""A structure and its children."""


def flatten(value: Any) -> Node:
    """Take apart a mapping, a tuple, a list, a set, a deque or a slice, or a proxy for one.

    Only a tuple and an OrderedDict are built again in their own class.
    """
    kind = value.__class__
    if isinstance(value, Mapping):
        return flatten_named(kind, dict(value), OrderedDict if kind is OrderedDict else dict)
    build: Callable[[list[Any]], Any] = set if issubclass(kind, set) else list
    if kind is slice:
        value, build = (value.start, value.stop, value.step), lambda parts: slice(*parts)
    elif issubclass(kind, tuple):
        value, build = tuple.__iter__(value), partial(tuple.__new__, kind)
    elif issubclass(kind, deque):
        build = partial(deque, maxlen=value.maxlen)
    children = list(value)
    return Structure(kind, tuple(range(len(children))), build), children


def flatten_named(
    kind: type, named: dict[Any, Any], build: Callable[[dict[Any, Any]], Any]
) -> Node:
    """The node for anything that `build` can make from a dict of its children."""
    keys = tuple(named)
    structure = Structure(kind, keys, lambda parts: build(dict(zip(keys, parts, strict=True))))
    return structure, list(named.values())


def map_children(function: Callable[[Any], Any], value: Any) -> Any:
    """A container or a record around converted children; `value` itself if none has changed."""
    structure, children = flatten(value)
    converted = list(map(function, children))
    return value if all(map(operator.is_, converted, children)) else structure.build(converted)


def map_tree(
    function: Callable[[Any, str], Any], value: Any, label: str, enter: Callable[[Any], Node | None]
) -> Any:
    """Convert each leaf, given its label, such as `p.layers[0]`. `enter` gives None for a leaf."""
    if (node := enter(value)) is None:
        return function(value, label)
    structure, children = node
    is_indexed = isinstance(value, Mapping | tuple | list)
    labels = (item_label(label, k) if is_indexed else f"{label}.{k}" for k in structure.keys)
    pairs = zip(children, labels, strict=True)
    return structure.build([map_tree(function, child, name, enter) for child, name in pairs])


def item_label(label: str, key: object) -> str:
    is_plain = type(key) in (int, str)  # the text of another key may come from user code
    return f"{label}[{repr(key) if is_plain else '...'}]"
