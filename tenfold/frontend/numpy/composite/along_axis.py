"""`np.apply_along_axis`, which is traced like a user's function, so that its loop is compiled."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Any:
    lines = np.moveaxis(arr, axis, -1)
    outer = lines.shape[:-1]
    if math.prod(outer) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asanyarray(func1d(lines[(0,) * len(outer) + (...,)], *args, **kwargs))
    results = np.zeros_like(first, shape=outer + first.shape, order="C")
    results[(0,) * len(outer)] = first
    for number in range(1, math.prod(outer)):
        place = np.unravel_index(number, outer)
        results[place] = np.asanyarray(func1d(lines[place], *args, **kwargs))
    added = range(len(outer), results.ndim)
    return np.moveaxis(results, added, [n - len(outer) + axis % arr.ndim for n in added])
