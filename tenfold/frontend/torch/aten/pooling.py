"""Pooling over small windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

from torch.fx import Node

from tenfold.frontend.torch.aten.table import aten, rule
from tenfold.frontend.torch.values import Fake, Value, term_in
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import Term, apply

# Each element of a window is a load of its own in the code.
MAX_WINDOW = 25


def _pair(numbers: int | Sequence[int]) -> tuple[int, int]:
    return (numbers, numbers) if isinstance(numbers, int) else (numbers[0], numbers[-1])


def _places(index: Term, size: int, step: int, padding: int) -> list[Term]:
    """Those past the end are left to the gather, which takes the last element for them."""
    places = (index * step + (offset - padding) for offset in range(size))
    return [apply("maximum", place, 0) if n < padding else place for n, place in enumerate(places)]


def _needs_only_maxima(node: Node) -> bool:
    """A gradient needs their positions too."""
    args: Any = node.args
    if len(node.all_input_nodes) > 1 or node.kwargs:
        return False
    is_dense = len(args) < 5 or _pair(args[4]) == (1, 1)
    is_small = math.prod(_pair(args[1])) <= MAX_WINDOW
    return is_dense and is_small and all(user.args[1:] == (0,) for user in node.users)


@rule(aten.max_pool2d_with_indices.default, when=_needs_only_maxima)
def max_pool(
    out: tuple[Fake, Fake],
    x: Value,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: int | Sequence[int] = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Term, Term]:
    """The maximum of a gather for each place in the window.

    One in the padding moves to the edge, which is in the same window. Nothing uses the positions.
    """
    if not out[0].numel():
        return term_in(0, x.dtype), term_in(0, x.dtype)
    *outer, row, column = (iota(tuple(out[0].shape), axis) for axis in range(x.ndim))
    axes = zip((row, column), _pair(window), _pair(stride or window), _pair(padding), strict=True)
    places = [_places(*axis) for axis in axes]
    elements = (x.array.gather([*outer, *place]) for place in product(*places))
    return reduce(partial(apply, "maximum"), elements), term_in(0, x.dtype)
