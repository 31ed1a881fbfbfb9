"""Ops that make a tensor from numbers. `out` has taken in their sizes, dtypes and devices."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch.fx import Node

from tenfold.dialect.types import INT64, kind_of
from tenfold.frontend.torch.aten.table import aten, prims, rule
from tenfold.frontend.torch.checks import rehearse, require_fit
from tenfold.frontend.torch.values import Fake, Operand, Value, dtype_of, term_in
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import Term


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
