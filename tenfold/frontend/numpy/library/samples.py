"""Calls the real function on harmless samples, to learn the dtypes and the form of its results."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenfold.dialect.types import Shape, kind_of
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.values import TracedNumber
from tenfold.pytree import leaves_of, map_leaves

# The results' shapes follow from these, so their samples are never made smaller.
_WHOLE = ("bins",)
# Where the usual samples would be refused, all elements have this value.
_FILLS = {"weights": 1, "w": 1, "range": 0}
_FIRST_COLUMNS = ("c", "c_or_cr")


def _arrays_in(arguments: Mapping[str, Any]) -> list[TracedArray]:
    return [leaf for leaf in leaves_of(dict(arguments)) if isinstance(leaf, TracedArray)]


def is_static(arguments: Mapping[str, Any]) -> bool:
    return all(type(n) is int for array in _arrays_in(arguments) for n in array.layout.shape)


def small_samples(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Extents keep their order, so that the function finds the same fault with the shapes."""
    extents = {n for array in _arrays_in(arguments) for n in array.layout.shape} - {0, 1}
    if is_static(arguments):
        small = {extent: rank + 2 for rank, extent in enumerate(sorted(extents))}
    else:
        small = dict.fromkeys(extents, 2)
    return _samples(arguments, lambda extent: small.get(extent, extent))


def whole_samples(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return _samples(arguments, lambda extent: extent)


def _samples(arguments: Mapping[str, Any], resize: Callable[[Any], int]) -> dict[str, Any]:
    def sample(name: str, leaf: Any) -> Any:
        if isinstance(leaf, TracedArray):
            shape = tuple(
                n if name in _WHOLE and type(n) is int else resize(n) for n in leaf.layout.shape
            )
            order = leaf.layout.order
            array = np.empty([shape[axis] for axis in order], leaf.dtype)
            array = array.transpose(np.argsort(order))
            array[...] = _values(name, shape, kind_of(leaf.dtype))
            return array
        if isinstance(leaf, TracedNumber):
            return leaf.TYPE(_FILLS.get(name, 0.5))
        return type(leaf)(0) if name == "range" and type(leaf) in (int, float) else leaf

    return {
        name: map_leaves(lambda leaf, name=name: sample(name, leaf), value)  # type: ignore[misc]
        for name, value in arguments.items()
    }


def _values(name: str, shape: Shape, kind: str) -> Any:
    """Valid as a matrix to factorise, as quantiles, as the edges of bins or as indices."""
    if name in _FILLS:
        return _FILLS[name]
    if name in _FIRST_COLUMNS and shape:
        return np.eye(1, shape[-1])[0]
    if len(shape) >= 2 and name not in _WHOLE:
        return np.eye(*shape[-2:], dtype=bool)
    if kind not in "fc":
        return 0
    return np.linspace(0.25, 0.75, shape[-1]) if shape else 0.5


def quietly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return function(*args, **kwargs)
