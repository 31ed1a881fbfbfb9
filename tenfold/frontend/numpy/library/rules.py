"""Shape rules: how the shapes of a library function's results follow from its arguments'."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenfold.dialect.sizes import Dim
from tenfold.frontend.tracer.ir.shapes import divided_up, larger
from tenfold.frontend.tracer.ir.terms import size_of
from tenfold.frontend.tracer.values import TracedInt

Extent = Any
"""A `Dim`; or, in the shape of a result, an `UpTo`."""


def half(extent: Dim) -> Dim:
    return divided_up(extent + 1, 2) - 1


def extent_from(number: int | TracedInt) -> Dim:
    """The function will refuse a negative one, but the memory for its result comes first."""
    size = size_of(number.term) if isinstance(number, TracedInt) else int(number)
    return larger(size, 0)


# The rules


Extents = tuple[Extent, ...]


@dataclass(frozen=True)
class UpTo:
    """An extent that only the function finds out. All those of one call turn out equal."""

    bound: Dim


def shape_of(value: Any) -> Extents:
    """The shape of an array, a number or nested lists."""
    if isinstance(value, np.ndarray):
        return value.shape
    if type(value) in (tuple, list):
        return (len(value), *(shape_of(value[0]) if value else ()))
    return ()


@dataclass(frozen=True)
class Call:
    """A library call, as a rule sees it. The function has accepted arguments like these."""

    arguments: Mapping[str, Any]
    """With the defaults."""
    sampled: Sequence[Extents]
    """The shapes of the results for the samples."""

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    def shape(self, name: str | None = None) -> Extents:
        """The shape of an argument; by default, of the first."""
        return shape_of(self[name or next(iter(self.arguments))])


Shapes = Callable[[Call], Sequence[Extents] | None]
Samples = dict[str, Any]


@dataclass(frozen=True)
class Rule:
    """A shape rule: how to find the shapes of one library function's results."""

    shapes: Shapes
    """It may give None, and the function is then tried on samples of the full size."""
    fit: Callable[[Samples], Samples] = field(default=lambda samples: {})
    """Gives replacements for the arguments that would not suit small samples."""


RULES: dict[str, Rule] = {}


def rule(
    module: str, names: str, fit: Callable[[Samples], Samples] | None = None
) -> Callable[[Shapes], Shapes]:
    """`module` and `names` may each list several, with spaces between."""

    def register(shapes: Shapes) -> Shapes:
        for prefix in module.split():
            for name in names.split():
                RULES[f"{prefix}.{name}"] = Rule(shapes, fit) if fit else Rule(shapes)
        return shapes

    return register


def replaced(shape: Extents, axis: int, extent: Extent) -> Extents:
    extents = list(shape)
    extents[axis] = extent
    return tuple(extents)
