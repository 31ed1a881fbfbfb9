"""Passes many floats from outside as one array, where the function makes an array of them.

Storing them one by one would take an op for each, and compile time grows faster than their number.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Traced, TracedArray
from tenfold.runtime.guards import Source

MIN_NUMBERS_TO_PACK = 65


def packed(sequence: Any) -> TracedArray | None:
    """What `np.array` gives for nested lists of plain numbers; None for anything else."""
    from tenfold.frontend.capture.inputs.arguments import (
        array_input,  # it is built on NumPy's functions
    )

    shape: list[int] = []
    level = [sequence]
    while level and all(issubclass(type(item), list | tuple) for item in level):
        if len(lengths := set(map(len, level))) > 1:
            return None
        shape += lengths
        level = [inner for item in level for inner in item]
    if len(level) < MIN_NUMBERS_TO_PACK or not all(
        type(n) in (int, float) or _is_input(n) for n in level
    ):
        return None
    guards = current().guards
    values = [n.host.value() if _is_input(n) else n for n in level]
    if (sample := np.array(values)).dtype != np.float64:
        return None
    names = [n.host.variable() if _is_input(n) else guards.constant(n) for n in level]
    items = f"({', '.join(names)}), {guards.constant(sample.dtype)}, {len(names)}"
    variable = guards.evaluate(f"{guards.constant(np.fromiter)}({items}).reshape({tuple(shape)})")
    source = Source(variable, "numbers")
    guards.note(source)
    return TracedArray.of(array_input(sample.reshape(shape), source).term)


def _is_input(number: Any) -> bool:
    """Whether this is a number from outside, on which no gradient depends."""
    if not isinstance(number, Traced) or number.source is None:
        return False
    return number.host is not None and not number.host.is_variable
