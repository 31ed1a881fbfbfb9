"""Ops that combine the elements along some axes, or within small windows."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np
from torch.fx import Node

from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy.reductions.framework import Reduction, combiner_for, widened
from tenfold.frontend.torch.aten.table import aten, rule
from tenfold.frontend.torch.values import Fake, Value, dtype_of, term_in
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import Term, apply
from tenfold.frontend.tracer.reductions import scan

Dims = int | Sequence[int] | None


class _Reduction(Reduction):
    """A reduction with PyTorch's `dim` and `keepdim`."""

    multiplies_in_order = False  # nor does PyTorch

    def __init__(self, x: Value, dim: Dims, keepdim: bool) -> None:
        """No axes at all stand for every axis."""
        dims = [dim] if isinstance(dim, int) else dim
        axes = tuple(map(x.axis, dims)) if dims and x.ndim else None
        super().__init__(x.array, axes, keepdim)

    def shaped(self, reduced: Term) -> Term:
        return self.result(reduced).term


def _total(
    name: str, out: Fake, x: Value, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Term:
    """The elements take the result's dtype first, so bools and integers add up as int64."""
    reduction = _Reduction(x, dim, keepdim)
    return reduction.shaped(reduction.combine(name, widened(term_in(x, dtype_of(out)))))


rule(aten.sum)(partial(_total, "add"))
rule(aten.prod)(partial(_total, "multiply"))


@rule(aten.mean)
def mean(
    out: Fake, x: Value, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Term:
    reduction = _Reduction(x, dim, keepdim)
    return reduction.shaped(_mean(reduction, widened(term_in(x, dtype_of(out)))))


def _mean(reduction: Reduction, term: Term) -> Term:
    return reduction.combine("add", term) / reduction.count(term.dtype)


@rule(aten.var_mean.correction)
def var_mean(
    out: Any, x: Value, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Term, Term]:
    reduction, term = _Reduction(x, dim, keepdim), widened(x.term)
    mean = _mean(reduction, term)
    deviation = term - reduction.spread(mean)
    freedom = reduction.count(term.dtype)
    if correction != 0:
        freedom = apply("maximum", freedom - (1 if correction is None else correction), 0)
    variance = reduction.combine("add", deviation * deviation) / freedom
    return reduction.shaped(variance), reduction.shaped(mean)


@rule(aten.var.correction)
def var(out: Fake, x: Value, dim: Dims = None, **options: Any) -> Term:
    return var_mean(None, x, dim, **options)[0]


@rule(aten.any)
def any_(out: Fake, x: Value, dim: Dims = None, keepdim: bool = False) -> Term:
    if isinstance(dim, Sequence) and not dim:  # for this op alone, no axes mean none
        return term_in(x, BOOL)
    reduction = _Reduction(x, dim, keepdim)
    return reduction.shaped(reduction.combine("add", term_in(x, BOOL)))


def _with_elements(reduction: _Reduction) -> _Reduction:
    """Fake tensors do not always check this."""
    if not reduction.length:
        raise IndexError("a maximum or minimum needs its axes to have a size other than zero")
    return reduction


def _extreme(name: str, out: Any, x: Value, dim: Dims = None, keepdim: bool = False) -> Term:
    reduction = _with_elements(_Reduction(x, dim, keepdim))
    return reduction.shaped(reduction.combine(name, x.term))


def _position(name: str, out: Any, x: Value, dim: int | None = None, keepdim: bool = False) -> Term:
    """An arg-reduction. As in NumPy, it gives the first index of the extreme, or of a NaN."""
    _with_elements(_Reduction(x, dim, keepdim))
    find: Any = np.argmax if name == "maximum" else np.argmin
    return find(x.array, dim if x.ndim else None, keepdims=keepdim).term


def _extreme_and_position(name: str, out: Any, /, *args: Any, **kwargs: Any) -> tuple[Term, Term]:
    return _extreme(name, out, *args, **kwargs), _position(name, out, *args, **kwargs)


for _op, _name in (("max", "maximum"), ("min", "minimum")):
    rule(getattr(aten, f"a{_op}"), getattr(aten, _op).default)(partial(_extreme, _name))
    rule(getattr(aten, f"arg{_op}"))(partial(_position, _name))
    rule(getattr(aten, _op).dim)(partial(_extreme_and_position, _name))


def _scan(name: str, out: Fake, x: Value, dim: int, *, dtype: Any = None) -> Term:
    """A scan adds in order, so floats take the next wider dtype, as they do on PyTorch's CPU."""
    term = term_in(x, dtype_of(out))
    term = term.astype(np.float64) if term.dtype == np.float32 else widened(term)
    return scan(combiner_for(name, term.dtype), term, x.axis(dim)) if x.ndim else term


rule(aten.cumsum)(partial(_scan, "add"))
rule(aten.cumprod)(partial(_scan, "multiply"))


# Pooling over small windows.


# Each element of a window is a load of its own in the code.
MAX_WINDOW = 25


def _pair(numbers: int | Sequence[int]) -> tuple[int, int]:
    return (numbers, numbers) if isinstance(numbers, int) else (numbers[0], numbers[-1])


def _window_indices(index: Term, size: int, step: int, padding: int) -> list[Term]:
    """The indices in a window. For those past the end, the gather takes the last element."""
    indices = (index * step + (offset - padding) for offset in range(size))
    return [apply("maximum", at, 0) if n < padding else at for n, at in enumerate(indices)]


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
    """The maximum of a gather for each position in the window.

    One in the padding moves to the edge, which is in the same window. Nothing uses the positions.
    """
    if not out[0].numel():
        return term_in(0, x.dtype), term_in(0, x.dtype)
    *outer, row, column = (iota(tuple(out[0].shape), axis) for axis in range(x.ndim))
    axes = zip((row, column), _pair(window), _pair(stride or window), _pair(padding), strict=True)
    indices = [_window_indices(*axis) for axis in axes]
    elements = (x.array.gather([*outer, *at]) for at in product(*indices))
    return reduce(partial(apply, "maximum"), elements), term_in(0, x.dtype)
