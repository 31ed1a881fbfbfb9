"""Follows the subclasses of ndarray from the inputs to what is computed from them.

NumPy decides the class of each result: the operation is repeated on specimens.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.guards import Path
from tenfold.frontend.leaves import leaves_of, map_leaves
from tenfold.frontend.traced import Traced, TracedArray, TracedNumber

_MAX_ELEMENTS = 1 << 24

Source = tuple[np.ndarray, Path]
"""An input, whose class and attributes NumPy hands on."""


def like(source: np.ndarray, result: Any) -> np.ndarray:
    """A view of `result` with the class of `source`, which `__array_finalize__` gets to see."""
    return np.ndarray.__array_wrap__(source, np.asarray(result))


class Subclasses:
    def __init__(self, for_real: Callable[[], AbstractContextManager[None]]) -> None:
        self._for_real = for_real
        self._sources: dict[int, tuple[Traced, Source | None]] = {}
        self.is_following = False

    def add(self, array: Traced, source: Source | None) -> None:
        self._sources[id(array)] = array, source

    def is_known(self, array: Traced) -> bool:
        """The class of what a compiled loop or branch hands on is not."""
        return id(array) in self._sources or array.path is not None

    def source_of(self, array: Any) -> Source | None:
        return self._sources.get(id(array), (None, None))[1]

    def forget(self) -> None:
        self._sources.clear()

    def follow(self, call: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> Any:
        """Give `call(function, args, kwargs)`, and note the classes of its arrays."""
        self.is_following = True
        try:
            result = call(function, args, kwargs)
        finally:
            self.is_following = False
        operands = list(filter(_is_array, leaves_of((args, kwargs))))
        results = leaves_of(result)
        if not (arrays := list(filter(_is_array, results))):
            return result
        sources = list(filter(None, map(self.source_of, operands)))
        is_sure = all(map(self.is_known, operands))
        if not sources:
            for array in arrays if is_sure else ():
                self.add(array, None)
            return result
        for limit in _limits_to_try(arrays[0]):
            if len(classes := self._classes(function, args, kwargs, limit)) == len(results):
                break
        else:
            return result

        def noted(leaf: Any) -> Any:
            cls = classes.pop(0)
            if not _is_array(leaf):
                return leaf
            source = next((source for source in sources if type(source[0]) is cls), None)
            if source is None and self.source_of(leaf) and isinstance(leaf, TracedArray):
                leaf = leaf.with_layout(leaf.layout)  # as from `np.asarray`
            if not self.is_known(leaf) and (source is not None or is_sure):
                self.add(leaf, source)
            return leaf

        return map_leaves(noted, result)

    def _classes(self, function: Any, args: Any, kwargs: Any, limit: float) -> list[type]:
        """Those of the results; none if the specimens will not do, as for a write."""
        with self._for_real(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                args, kwargs = map_leaves(partial(self._specimen, limit), (args, kwargs))
                return [type(leaf) for leaf in leaves_of(function(*args, **kwargs))]
            except Exception:
                return []

    def _specimen(self, limit: float, value: Any) -> Any:
        """An array is read-only, and has no extent above the limit."""
        if not isinstance(value, Traced):
            return value
        if value.known is not None:
            return value.known.value()
        if isinstance(value, TracedNumber):
            return value.TYPE()
        if not isinstance(value, TracedArray):
            raise TypeError("looking at it could add to the trace")
        source = self.source_of(value)
        # Zero is in range as an index, and one keeps a mask from being empty.
        element: Any = value.dtype.type(value.dtype.kind not in "iu")
        if source and value.input and isinstance(source[0], np.memmap):  # it checks the address
            element = np.asarray(source[0])[(slice(1),) * source[0].ndim].squeeze()
        shape = [int(min(n, limit)) if type(n) is int else 1 for n in value.shape]
        array = np.broadcast_to(element, shape)
        return like(source[0], array) if source else array[()] if value.is_scalar else array


def _is_array(value: Any) -> bool:
    return isinstance(value, Traced) and not isinstance(value, TracedNumber)


def _limits_to_try(result: Traced) -> tuple[float, ...]:
    """Small specimens do for most operations. Real extents must cost NumPy little memory."""
    if not isinstance(result, TracedArray) or type(result.size) is not int:
        return (2,)
    if result.input is not None:  # a view
        return (math.inf,)
    return (2, math.inf) if result.size <= _MAX_ELEMENTS else (2,)
