"""Ops that read or write at indices which are tensors. Each index is checked when the op runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from tenfold.dialect.sizes import Dim
from tenfold.dialect.types import BOOL, INT64, Shape
from tenfold.frontend.numpy.reductions.framework import combiner_for, widened
from tenfold.frontend.torch.aten.pointwise import scaled
from tenfold.frontend.torch.aten.table import aten, rule
from tenfold.frontend.torch.values import Fake, Operand, Value, dtype_of, require_one_dtype, term_in
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import Term, apply, check, constant, select


def _with_an_axis(x: Value) -> Value:
    return x if x.ndim else x.view(x.fake.unsqueeze(0))


def _with_trailing_axes(x: Value, count: int) -> Value:
    return x.view(x.fake[(..., *[None] * count)])


def _checked(index: Value, size: Dim, error: type[Exception] = IndexError) -> Term:
    """To all ops but `x[index]` and `index_fill`, a negative index is an error."""
    term, extent = term_in(index, INT64), constant(size, INT64)
    message = "index {} is out of range for a dimension of size {}"
    check((term >= 0) & (term < extent), error, message, term, extent)
    return term


def _read(out: Fake, x: Value, point: Sequence[Term]) -> Term:
    if not (x.fake.numel() and out.numel()):  # then either the check fails or nothing is read
        return term_in(0, x.dtype)
    return x.array.gather(point)


def _written(
    out: Fake, x: Value, point: Sequence[Term], source: Term, combiner: str | None
) -> Value:
    """A copy of `x`, with `source` stored at this point or combined with what is there."""
    if combiner and (wide := widened(x.term)).dtype != x.dtype:  # so that it is rounded once
        fake = out.float()
        sums = _written(fake, Value.new(fake, wide), point, widened(source), combiner)
        return Value.new(out, sums.term)
    result = Value.new(out, x.term)
    if out.numel() and all(0 not in index.shape for index in point):
        name = combiner and combiner_for(combiner, x.dtype)
        _with_an_axis(result).array.scatter(point, source, name)
    return result


def _from_start(index: Value, size: Dim) -> Term:
    """The index, in which a negative number counts from the end."""
    term = term_in(index, INT64)
    return select(term < 0, term + constant(size, INT64), term)


def _whole_slices(x: Value, dim: int, index: Value) -> list[Term]:
    """The index along each axis for `x[:, :, index]`, with `dim` colons."""
    x = _with_an_axis(x)
    axis = x.axis(dim)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = (*before, *index.shape, *after)
    spread = _with_trailing_axes(index, len(after))
    return [
        *(iota(shape, n) for n in range(axis)),
        _checked(spread, x.shape[axis]).broadcast(shape),
        *(iota(shape, n) for n in range(len(shape) - len(after), len(shape))),
    ]


def _elements(x: Value, dim: int, index: Value) -> list[Term]:
    """Each element of `index` stands for the one in `x` that differs from it only along `dim`."""
    x, index = _with_an_axis(x), _with_an_axis(index)
    along = _checked(index, x.shape[x.axis(dim)], RuntimeError)
    return [along if n == x.axis(dim) else iota(index.shape, n) for n in range(index.ndim)]


def _shaped(term: Term, shape: Shape) -> Term:
    """Drops the axis that a 0-d tensor was given."""
    return TracedArray.of(term).reshape(shape).term if term.is_tensor else term


@rule(aten.embedding)
def embedding(out: Fake, weight: Value, indices: Value, *for_backward: Any) -> Term:
    return _read(out, weight, _whole_slices(weight, 0, indices))


@rule(aten.embedding_dense_backward, when=lambda node: node.meta["val"].is_floating_point())
def embedding_backward(
    out: Fake, grad: Value, indices: Value, count: int, padding: int, scale_by_frequency: bool
) -> Value:
    zeros = Value.new(out, term_in(0, dtype_of(out)))
    point, rows = _whole_slices(zeros, 0, indices), grad.term
    if scale_by_frequency and grad.fake.numel():
        uses = TracedArray.of(constant(0, INT64).broadcast((count,)))
        uses.scatter([term_in(indices, INT64)], constant(1, INT64), "add")
        rows = widened(rows) / uses.gather(point[:1]).astype(widened(rows).dtype)
    if padding >= 0:
        rows = select(point[0] == constant(np.int64(padding), INT64), 0, rows)
    return _written(out, zeros, point, rows, "add")


@rule(aten.index_select)
def index_select(out: Fake, x: Value, dim: int, index: Value) -> Term:
    point = _whole_slices(x, dim, _with_an_axis(index))
    return _shaped(_read(out, _with_an_axis(x), point), tuple(out.shape))


@rule(aten.index_add)
def index_add(
    out: Fake, x: Value, dim: int, index: Value, source: Value, *, alpha: float = 1
) -> Value:
    point = _whole_slices(x, dim, _with_an_axis(index))
    return _written(out, x, point, scaled(source.term, alpha), "add")


@rule(aten.index_copy)
def index_copy(out: Fake, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _written(out, x, _whole_slices(x, dim, _with_an_axis(index)), source.term, None)


@rule(aten.index_fill)
def index_fill(out: Fake, x: Value, dim: int, index: Value, value: Operand) -> Value:
    size = _with_an_axis(x).shape[x.axis(dim)]
    from_start = Value.new(index.fake.long(), _from_start(index, size))
    point = _whole_slices(x, dim, _with_an_axis(from_start))
    return _written(out, x, point, term_in(value, x.dtype), None)


@rule(aten.gather)
def gather(out: Fake, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Term:
    if not out.numel():  # an empty index may have any rank
        return term_in(0, x.dtype)
    return _shaped(_read(out, _with_an_axis(x), _elements(x, dim, index)), index.shape)


@rule(aten.scatter)
def scatter(
    out: Fake, x: Value, dim: int, index: Value, source: Operand, *, reduce: str | None = None
) -> Value | Term:
    if not index.fake.numel():
        return x.term
    if isinstance(source, Value):  # it may be larger than the index
        source, shape = _with_an_axis(source), _with_an_axis(index).shape
        source = source.view(source.fake[tuple(map(slice, shape))])
    return _written(out, x, _elements(x, dim, index), term_in(source, x.dtype), reduce)


rule(aten.scatter_add)(partial(scatter, reduce="add"))


def _is_mask(index: torch.Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _has_no_mask(node: Node) -> bool:
    """How many elements a mask picks is only known when it runs."""
    return not any(index is not None and _is_mask(index.meta["val"]) for index in node.args[1])


def _key(indices: Sequence[Value | None]) -> tuple[Any, ...]:
    """NumPy's rules are PyTorch's, down to where the axes of the indices go."""
    return tuple(slice(None) if index is None else index.array for index in indices)


@rule(aten.index.Tensor, when=_has_no_mask)
def index(out: Fake, x: Value, indices: Sequence[Value | None]) -> Term:
    return x.array[_key(indices)].term


@rule(aten._unsafe_index.Tensor, when=_has_no_mask)
def unchecked_index(out: Fake, x: Value, indices: Sequence[Value | None]) -> Term:
    """PyTorch resizes images by indexing their last axes. A check would make a GPU's host wait."""
    given = [index for index in indices if index is not None]
    whole, shape = x.ndim - len(given), tuple(out.shape)
    if len(indices) != x.ndim or any(index is not None for index in indices[:whole]):
        return index(out, x, indices)
    point = [iota(shape, axis) for axis in range(whole)]
    for each, size in zip(given, x.shape[whole:], strict=True):
        point.append(_from_start(each, size).broadcast(shape))
    return _read(out, x, point)


def _needs_no_count(node: Node) -> bool:
    """`x[mask] = number` is a select."""
    indices = [index for index in node.args[1] if index is not None]
    return _has_no_mask(node) or (len(indices) == 1 and node.args[2].meta["val"].ndim == 0)


@rule(aten.index_put, aten._unsafe_index_put, when=_needs_no_count)
def index_put(
    out: Fake, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value | Term:
    for axis, mask in enumerate(indices):
        if mask is not None and _is_mask(mask.fake):
            return _put_where(x, axis, mask, term_in(values, x.dtype), accumulate)
    if values.ndim:
        require_one_dtype(x, values)
    result = Value.new(out, x.term)
    if accumulate:
        np.add.at(result.array, _key(indices), values.array)
    else:
        result.array[_key(indices)] = values.array
    return result


def _put_where(x: Value, axis: int, mask: Value, value: Term, accumulate: bool) -> Term:
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} cannot index a tensor of shape {x.shape}")
    spread = _with_trailing_axes(mask, x.ndim - axis - mask.ndim)
    if accumulate:
        value = apply(combiner_for("add", x.dtype), x.term, value)
    return select(term_in(spread, BOOL), value, x.term)
