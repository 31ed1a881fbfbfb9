"""Views, and the ops that make tensors or put them together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch.fx import Node

from tenfold.dialect.types import INT64
from tenfold.frontend.torch.aten.table import aten, prims, rule
from tenfold.frontend.torch.checks import rehearse, require_fit
from tenfold.frontend.torch.values import Fake, Operand, Value, dtype_of, term_in
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import Term, select
from tenfold.runtime.dtypes import kind_of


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
            start += int(part.shape[dim])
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


# Ops that make a tensor from numbers. `out` has taken in their sizes, dtypes and devices.


def _is_unpinned(node: Node) -> bool:
    return not node.kwargs.get("pin_memory")


@rule(
    aten.empty, aten.empty_strided, aten.empty_permuted, aten.new_empty_strided, when=_is_unpinned
)
def empty(out: Fake, *layout: Any, **placement: Any) -> Term:
    """Zeros cost nothing unless they are read, and need no buffer."""
    return term_in(0, dtype_of(out))


@rule(aten.scalar_tensor, when=_is_unpinned)
def scalar_tensor(out: Fake, number: float, **placement: Any) -> Term:
    rehearse(aten.scalar_tensor.default, number, dtype=out.dtype, device="cpu")
    return term_in(number, dtype_of(out))


@rule(aten.full, aten.full_like, aten.fill, when=_is_unpinned)
def full(out: Fake, model: Any, value: Operand, **placement: Any) -> Term:
    require_fit(value, out)  # a dynamic number is only known now
    return term_in(value, dtype_of(out))


@rule(aten.arange.start_step, when=_is_unpinned)
def arange(out: Fake, start: float, end: float, step: float = 1, **placement: Any) -> Term:
    wide = np.dtype(np.float64) if kind_of(dtype_of(out)) == "f" else INT64
    steps = iota(tuple(out.shape), 0).astype(wide)
    if step != 1:
        steps = steps * term_in(step, wide)
    return steps + term_in(start, wide) if start else steps


@rule(prims.iota)
def count(out: Fake, length: int, *, start: int, step: int, **placement: Any) -> Term:
    return arange(out, start, start + length * step, step)


@rule(aten.constant_pad_nd)
def constant_pad_nd(out: Fake, x: Value, pad: list[int], value: float = 0) -> Value:
    """`pad` has two numbers for each axis, from the last. A negative one crops."""
    if any(width > 0 for width in pad):
        require_fit(value, out)
    result = Value.new(out, term_in(value, dtype_of(out)))
    source, target = x.fake, result.fake
    for axis, before, after in zip(range(x.ndim)[::-1], pad[::2], pad[1::2], strict=False):
        kept = x.shape[axis] + min(before, 0) + min(after, 0)
        if kept <= 0:
            return result
        source = source.narrow(axis, max(-before, 0), kept)
        target = target.narrow(axis, max(before, 0), kept)
    result.view(target).assign(x.view(source).term)
    return result
