"""Indexing by a mask whose values are only known when the function runs.

`x[mask]` has no known length, so nothing is picked out: a `Selection` keeps every element, beside
the mask. Storing it under the same mask is then a `select`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NoReturn

import numpy as np
from xdsl.ir import BlockArgument, Operation, SSAValue

from tenfold.dialect.indexed import GatherOp, ScatterOp
from tenfold.dialect.references import ReadOp, WriteOp, root_of
from tenfold.dialect.structure import INT64
from tenfold.frontend.numpy.creation import copy_method
from tenfold.frontend.numpy.keys import Key
from tenfold.frontend.numpy.operands import as_array, as_operand, shape_of, supported
from tenfold.frontend.numpy.views import fitted, ravel, reshape, view_by
from tenfold.frontend.structure import reduce, scan
from tenfold.frontend.tensors.memory import may_overlap
from tenfold.frontend.terms import check, constant, select
from tenfold.frontend.trace import current, refuse
from tenfold.frontend.traced import ArrayLike, TracedArray, dispatch


class Selection(ArrayLike):
    """Its axis number `axis` has no known length. In `values`, the mask's axes are in its place."""

    __slots__ = ("axis", "mask", "values")

    def __init__(self, values: TracedArray, mask: TracedArray, axis: int) -> None:
        super().__init__()
        self.values, self.mask, self.axis = values, mask, axis

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.values.ndim - self.mask.ndim + 1

    @property
    def inner_axes(self) -> int:
        """How many axes follow the one of unknown length."""
        return self.ndim - self.axis - 1

    @property
    def description(self) -> str:
        shape = self.values.shape
        extents = (*shape[: self.axis], "?", *shape[self.axis + self.mask.ndim :])
        return f"{self.dtype}[{', '.join(map(str, extents))}]"

    @property
    def aligned_mask(self) -> Any:
        """The mask, shaped to broadcast against `values`."""
        return self.mask[(..., *[None] * self.inner_axes)]

    def aligned(self, operand: Any) -> Any:
        """What stands for `operand` beside `values`; None if that depends on the length."""
        if type(operand) is Selection:
            is_alike = operand.inner_axes == self.inner_axes
            if is_alike and _are_same(operand.mask.term.value, self.mask.term.value):
                return operand.values
            refuse(
                "this combines selections whose masks, or whose masked axes, are not known to be "
                "the same",
                "Index each array with one mask, or use np.where(mask, a, b).",
            )
        shape = shape_of(operand)
        if (axis := len(shape) - self.inner_axes - 1) < 0:
            return operand
        if shape[axis] != 1:
            return None
        return reshape(operand, (*shape[:axis], *[1] * self.mask.ndim, *shape[axis + 1 :]))

    def refuse(self, purpose: str) -> NoReturn:
        refuse(
            f"{purpose} needs the length of an array that was selected by a mask "
            f"({self.description}), but that is only known when the function runs",
            "Keep the full shape with np.where(mask, a, b), or count with mask.sum().",
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self.refuse("using it as a whole array")

    def as_result(self) -> NoReturn:
        self.refuse("returning it")

    def __len__(self) -> int:
        if not self.axis:
            self.refuse("`len()`")
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))


def _in_place(key: Key) -> Selection:
    """A selection whose values are a view of the indexed array."""
    assert key.mask is not None
    moved = range(key.position, key.position + key.mask.ndim)
    values = view_by(np.moveaxis, key.view, key.mask_axes, moved)
    return Selection(values, copy_method(key.mask, "K"), key.position)


def read_masked(key: Key) -> Selection:
    selection = _in_place(key)
    selection.values = copy_method(selection.values, "K")
    return selection


def write_masked(key: Key, value: Any) -> None:
    target = _in_place(key)
    view = target.values
    operand = value if type(value) is Selection else as_operand(value)
    if target.ndim == 1 and not key.has_ellipsis and getattr(operand, "ndim", 0) > 1:
        raise TypeError("NumPy boolean array indexing assignment requires a 0 or 1-d input")
    if (source := target.aligned(operand)) is None:
        source = _handed_out(as_array(operand), target)
    stored = fitted(source, view.shape, supported(view.dtype))
    view.assign(select(target.aligned_mask.term, stored, view.term))


def ranks(mask: TracedArray) -> TracedArray:
    """For each true element, how many come before it."""
    counts = scan("add", ravel(mask).term.astype(INT64), 0)
    return reshape(TracedArray.of(counts - 1), mask.shape)


def _handed_out(values: TracedArray, target: Selection) -> Any:
    """Put each of the values, in turn, at the next place that the mask selects."""
    axis, mask = values.ndim - target.inner_axes - 1, target.mask
    count = reduce("add", mask.term.astype(INT64), range(mask.ndim))
    given = constant(values.shape[axis], INT64)
    message = "cannot assign {} input values to the {} output values where the mask is true"
    check(count == given, ValueError, message, given, count)
    return dispatch(np.take, values, ranks(mask), axis, mode="clip") if values.size else 0


def _are_same(first: SSAValue, second: SSAValue) -> bool:
    """Whether two values are computed in the same way, from memory that has not changed."""

    @cache
    def same(a: SSAValue, b: SSAValue) -> bool:
        one, other = a.owner, b.owner
        if a is b or not (isinstance(one, Operation) and isinstance(other, Operation)):
            return a is b
        if (one.name, one.properties, a.type) != (other.name, other.properties, b.type):
            return False
        if isinstance(one, ReadOp | GatherOp):
            root = root_of(one.operands[0])
            if root is not root_of(other.operands[0]) or _is_written_between(root, one, other):
                return False
        return all(map(same, one.operands, other.operands))

    return same(first, second)


def _is_written_between(root: SSAValue, one: Operation, other: Operation) -> bool:
    ops = list(current().cursor.block.ops)
    start, stop = sorted((ops.index(one), ops.index(other)))
    writes = (op for op in ops[start:stop] if isinstance(op, WriteOp | ScatterOp))
    return any(_may_overlap(root, root_of(write.reference)) for write in writes)


def _may_overlap(a: SSAValue, b: SSAValue) -> bool:
    """Which inputs a written one overlaps is part of the signature."""
    if a is b or not (isinstance(a, BlockArgument) and isinstance(b, BlockArgument)):
        return a is b
    inputs = current().inputs
    return may_overlap(inputs[a.index].sample, inputs[b.index].sample)
