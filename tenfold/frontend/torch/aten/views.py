"""Views, and the ops that put tensors together by writing to views."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.torch.aten.table import aten, prims, rule
from tenfold.frontend.torch.values import Fake, Value, dtype_of, term_in
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import Term, select


@rule(
    *(aten.alias, aten.detach, aten.view.default, aten._unsafe_view, aten.expand),
    *(aten.permute, aten.transpose, aten.t, aten.squeeze, aten.unsqueeze),
    *(aten.slice, aten.select, aten.diagonal, aten.unfold, aten.unbind),
    *(aten.split, aten.split_with_sizes, prims.broadcast_in_dim),
)
def view(out: Fake | list[Fake], x: Value, *args: Any, **kwargs: Any) -> Value | list[Value]:
    return [x.view(part) for part in out] if isinstance(out, list | tuple) else x.view(out)


@rule(aten.flip)
def flip(out: Fake, x: Value, dims: list[int]) -> Term:
    return np.flip(x.array, tuple(dims)).term if x.ndim else x.term


@rule(aten.repeat)
def repeat(out: Fake, x: Value, repeats: list[int]) -> Term:
    tiled: Any = np.tile(x.array, repeats)
    return tiled.term


@rule(aten.cat)
def cat(out: Fake, tensors: list[Value], dim: int = 0) -> Value:
    result, start = Value.new(out), 0
    for part in tensors:
        if part.fake.numel():  # an empty one may even have the wrong rank
            place = result.fake.narrow(dim, start, part.shape[dim])
            result.view(place).assign(part.term)
            start += part.shape[dim]
    return result


def _scatter_to_view(
    view: Callable[..., Fake], out: Fake, x: Value, source: Value, /, *args: Any, **kwargs: Any
) -> Value:
    result = Value.new(out, x.term)
    result.view(view(result.fake, *args, **kwargs)).assign(source.term)
    return result


rule(aten.slice_scatter)(partial(_scatter_to_view, aten.slice.Tensor))
rule(aten.diagonal_scatter)(partial(_scatter_to_view, aten.diagonal.default))


@rule(aten.select_scatter)
def select_scatter(out: Fake, x: Value, source: Value, dim: int, index: int) -> Term:
    """As a pure value, so that the gradients of `q, k, v = x[0], x[1], x[2]` add up in one pass."""
    is_chosen = iota(x.shape, x.axis(dim)) == index % x.shape[dim]
    spread = source.view(source.fake.unsqueeze(x.axis(dim)))
    return select(is_chosen, term_in(spread, dtype_of(out)), x.term)
