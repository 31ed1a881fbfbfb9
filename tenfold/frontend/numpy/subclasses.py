"""Follows the subclasses of ndarray from the inputs to what is computed from them.

Each traced value has the set of classes that it may have. NumPy decides those of a result: the
operation is repeated on specimens. A loop or a branch joins the sets. If the program could tell
which class holds, the next attempt keeps arrays of different classes apart, as it does other types.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tenfold.frontend.numpy.indexing.selections import Selection
from tenfold.frontend.numpy.library.calls import quietly
from tenfold.frontend.numpy.library.undecided import Undecided
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.plan import NeedsArrayClass
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import PLAIN, Method, Property, Traced, TracedNumber
from tenfold.pytree import leaves_of, map_leaves
from tenfold.runtime.guards import Source

_MAX_ELEMENTS = 1 << 24

_OLD_NAMES = {"amax": "max", "amin": "min", "around": "round"}


@dataclass(frozen=True)
class Subclass:
    """The class of an input, and the input's label: `__array_finalize__` gets to see it."""

    cls: type[np.ndarray]
    label: str
    is_mapped: bool = False
    """Whether the array is a view of a memory map's file. A slice of a copy is a plain array."""

    @property
    def has_priority(self) -> bool:
        """Whether `np.concatenate` and its like hand the class on."""
        priority = self.cls.__array_priority__
        return isinstance(priority, int | float) and priority > 0


Classes = frozenset[Subclass | None]


class _Specimens(NamedTuple):
    """A recipe for sample values of an operation's operands."""

    extent: float
    """The largest."""
    ints: tuple[float, float] = (-math.inf, math.inf)
    """Indices and sizes among the operands are clipped to these."""


_REAL = _Specimens(math.inf)
_SMALL = (_Specimens(2), _Specimens(2, (-1, 1)), _Specimens(1, (1, 1)), _Specimens(1, (0, 0)))


def like(model: np.ndarray, result: Any) -> Any:
    """A view of `result`, or of each item of a list, with the class of `model`."""
    if type(result) is list:
        return [like(model, item) for item in result]
    return np.ndarray.__array_wrap__(model, np.asarray(result))


def refuse_unknown_class(value: Traced) -> NoReturn:
    names = sorted({(one.cls if one else np.ndarray).__name__ for one in value.classes})
    refuse(
        f"the class of this array ({' or '.join(names)}), or the input whose attributes it gets, "
        "is not known while compiling",
        "Pass plain arrays, from np.asarray(...), and set the class outside, with `view`.",
        NeedsArrayClass,
    )


class Subclasses:
    """One trace's inputs that are of subclasses of ndarray."""

    def __init__(self) -> None:
        self.for_real: Callable[[], AbstractContextManager[None]] = nullcontext
        """Lets the user's code in a subclass run without the hooks."""
        self._inputs: dict[tuple[type, str], tuple[np.ndarray, Source]] = {}
        self._replaced: dict[str, str] = {}
        """The members of ndarray that an input's class defines anew, and why each is refused."""

    def add(
        self, traced: Traced, array: np.ndarray, source: Source, replaced: dict[str, str]
    ) -> None:
        """Note an input of a subclass, and the members of ndarray that its class defines anew."""
        self._inputs[type(array), source.label] = array, source
        self._replaced |= {name: f"`{source.label}` {why}" for name, why in replaced.items()}
        traced.classes = frozenset([Subclass(type(array), source.label, _is_mapped(array))])

    def refuse_if_replaced(self, function: Callable[..., Any]) -> None:
        for name in _members_behind(function) if self._replaced else ():
            if name in self._replaced:
                refuse(self._replaced[name], "Pass a plain ndarray, from np.asarray(...).")

    def model_of(self, value: Traced) -> Source | None:
        """The input whose class a result is to have."""
        model, *others = {one and (one.cls, one.label) for one in value.classes}
        if others:
            refuse_unknown_class(value)
        return model and self._inputs[model][1]

    def forget(self) -> None:
        self._inputs.clear()

    def with_classes(self, result: Any, function: Any, args: Any, kwargs: Any) -> Any:
        """The result of a call, with the classes that NumPy would give its arrays."""
        results = leaves_of(result)
        if not any(map(_is_array, results)):
            return result
        operands = list(filter(_is_array, leaves_of((args, kwargs))))
        cases = [
            self._classes(function, (args, kwargs), chosen, results) for chosen in _cases(operands)
        ]
        numbers = itertools.count()

        def noted(leaf: Any) -> Any:
            number = next(numbers)
            if not _is_array(leaf):
                return leaf
            if all(cases):
                return _in_classes(leaf, frozenset(case[number] for case in cases), operands)
            return _in_classes(leaf, self._possible(leaf, operands), operands)

        return map_leaves(noted, result)

    def _classes(
        self, function: Any, given: Any, chosen: dict[Classes, Subclass | None], results: list[Any]
    ) -> list[Subclass | None]:
        """Those of the results, if the operands have the chosen ones; none if no specimens do."""
        if function is operator.getitem:
            given = (given[0][0], _without_run_time_slices(given[0][1])), {}
        for recipe in _recipes_for(next(filter(_is_array, results))):
            with self.for_real():
                try:
                    args, kwargs = map_leaves(
                        partial(self._specimen, recipe, chosen, results), given
                    )
                    found = leaves_of(quietly(function, *args, **kwargs))
                except Exception:
                    continue
            if len(found) == len(results):
                sources = {one.cls: one for one in reversed(chosen.values()) if one}
                pairs = ((sources.get(type(leaf)), _is_mapped(leaf)) for leaf in found)
                return [one and replace(one, is_mapped=is_mapped) for one, is_mapped in pairs]
        return []

    def _possible(self, result: Traced, operands: list[Traced]) -> Classes:
        """Where NumPy could not be asked. A view has the class of its array."""
        for operand in operands:
            if result is operand or _is_view_of(result, operand):
                return operand.classes
        given = (one for operand in operands for one in operand.classes)
        return PLAIN.union(one for one in given if one and not issubclass(one.cls, np.memmap))

    def _specimen(
        self,
        recipe: _Specimens,
        chosen: dict[Classes, Subclass | None],
        results: list[Any],
        value: Any,
    ) -> Any:
        if isinstance(value, TracedNumber):
            value = value.TYPE() if value.host is None else value.host.value()
        if type(value) is int:
            return int(min(max(value, recipe.ints[0]), recipe.ints[1]))
        if not isinstance(value, Traced):
            return value
        if value.host is not None:
            return value.host.value()
        subclass = chosen[value.classes]
        value = value.values if isinstance(value, Undecided) else value
        # Asking a selection for its length would add to the trace.
        extents = value.shape_with(None) if type(value) is Selection else value.shape
        shape = [int(min(n if type(n) is int else 2, recipe.extent)) for n in extents]
        array = _harmless(shape, value.dtype, is_small=recipe is not _REAL)
        if subclass is None:
            return array[()] if type(value) is not Selection and value.is_scalar else array
        # A loop's first operations may come before the one that fetches the input.
        if (known := self._inputs.get((subclass.cls, subclass.label))) is None:
            return array.view(subclass.cls)
        # A map checks the address of its views.
        if subclass.is_mapped and any(_is_view_of(result, value) for result in results):
            corner = np.asarray(known[0])[(slice(1),) * known[0].ndim]
            array = np.broadcast_to(corner.squeeze(), shape)
        return like(known[0], array)


def _harmless(shape: list[int], dtype: np.dtype, *, is_small: bool) -> np.ndarray:
    """Zero is in range as an index, one keeps a mask from being empty, and a matrix is regular."""
    element: Any = dtype.type(dtype.kind not in "iu")
    if is_small and len(shape) >= 2 and dtype.kind != "b":
        element = np.eye(shape[-2], shape[-1], dtype=dtype)
    array = np.broadcast_to(element, shape)
    return array.copy() if is_small else array


def _is_array(value: Any) -> bool:
    return isinstance(value, Traced) and not isinstance(value, TracedNumber)


def _is_mapped(array: Any) -> bool:
    return isinstance(array, np.memmap) and array.offset is not None


def _is_view_of(result: Traced, operand: Traced) -> bool:
    return (
        isinstance(result, TracedArray)
        and isinstance(operand, TracedArray)
        and not result.is_scalar
        and result.storage.memory is operand.storage.memory
    )


def _cases(operands: list[Traced]) -> Iterator[dict[Classes, Subclass | None]]:
    """One class for each of the operands' sets, in every combination."""
    sets = list(dict.fromkeys(operand.classes for operand in operands))
    return (dict(zip(sets, chosen, strict=True)) for chosen in itertools.product(*sets))


def _without_run_time_slices(key: Any) -> Any:
    """With specimens for bounds they would be empty, and an empty slice of a map is plain."""
    if type(key) is tuple:
        return tuple(map(_without_run_time_slices, key))
    is_open = type(key) is slice and any(isinstance(leaf, Traced) for leaf in leaves_of(key))
    return slice(None) if is_open else key


def _recipes_for(result: Traced) -> tuple[_Specimens, ...]:
    """Small specimens do for most operations. Real extents must cost NumPy little memory."""
    if not isinstance(result, TracedArray) or type(result.size) is not int:
        return _SMALL
    if result.input is not None:  # a view
        return (_REAL, *_SMALL)
    return (*_SMALL, _REAL) if result.size <= _MAX_ELEMENTS else _SMALL


def _in_classes(result: Traced, classes: Classes, operands: list[Traced]) -> Traced:
    """An operand that is handed back in another class, as by `np.asarray`, becomes a view."""
    if type(result) is TracedUnion:
        return TracedUnion(
            result.term,
            [
                _in_classes(one, classes, operands) if _is_array(one) else one
                for one in result.options
            ],
        )
    if result.classes != classes and any(result is operand for operand in operands):
        result = result.compacted() if type(result) is Selection else result
        if isinstance(result, TracedArray):
            result = result.with_layout(result.layout)
    result.classes = classes
    return result


def _members_behind(function: Callable[..., Any]) -> tuple[str, ...]:
    """The members of a subclass that may be called for a function, as `np.sum` calls `sum`."""
    if isinstance(function, Method | Property):
        return (function.name,)
    name = getattr(function, "__name__", "").rstrip("_")
    if getattr(function, "__module__", None) in ("_operator", "builtins"):
        return f"__{name}__", f"__r{name}__"
    return (_OLD_NAMES.get(name, name),)
