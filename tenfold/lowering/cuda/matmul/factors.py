"""The tiled kernel takes two matrices in memory. Anything else is stored by a nest before it.

That suits a factor that is an expression, too: each tile that uses it would compute it again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, known_index
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import FLOAT32
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.products import ops_behind
from tenfold.lowering.transforms import loops


@dataclass(frozen=True)
class Factor:
    """A load, and the conversions that follow it."""

    load: memref.LoadOp
    dtypes: tuple[np.dtype, ...]
    """From that of the array to that of the product."""
    axis: scf.ForOp
    """The rows for the left factor, and the columns for the right one."""
    fold: scf.ForOp

    @property
    def narrow_dtype(self) -> np.dtype:
        """Its type before a last conversion to float32, which tensor cores do themselves."""
        return self.dtypes[-2:][0] if self.dtypes[-1] == FLOAT32 else self.dtypes[-1]

    @property
    def runs_along_depth(self) -> bool:
        """Whether its neighbours in memory differ in the fold's index."""

        def distance(axis: scf.ForOp) -> float:
            stride = loops.stride_along(self.load, loops.index_of(axis))
            return np.inf if stride == DYNAMIC_INDEX else abs(stride)

        return distance(self.fold) < distance(self.axis)


def whole_extent(loop: scf.ForOp) -> SSAValue:
    """For a fold over one piece of a deep product, the end of the last piece."""
    stop = loop.ub.owner
    return stop.rhs if isinstance(stop, arith.MinSIOp) and known_index(loop.lb) != 0 else loop.ub


def factor_of(value: SSAValue, axis: scf.ForOp, fold: scf.ForOp, nest: list[scf.ForOp]) -> Factor:
    dtypes = [dtype_of(value.type)]
    while isinstance(value.owner, ConvertOp) and fold.is_ancestor(value.owner):
        value = value.owner.input
        dtypes.insert(0, dtype_of(value.type))
    load, own = value.owner, {loops.index_of(axis), loops.index_of(fold)}
    indices = own | set(map(loops.index_of, nest))
    if not (isinstance(load, memref.LoadOp) and own <= set(load.indices) <= indices):
        body = loops.body_of(fold)
        axes = [a for a in nest if a is axis or value in loops.dependents(body, loops.index_of(a))]
        load, _ = store_first(value, [*axes, fold], nest[0])
    return Factor(load, tuple(dtypes), axis, fold)


def store_first(
    value: SSAValue, axes: Sequence[scf.ForOp], before: Operation
) -> tuple[memref.LoadOp, scf.ForOp]:
    """Compute a value of the last axis's body at every point of `axes`, into a new buffer.

    Gives a load in that body which can replace it, and the new nest.
    """
    cursor, body = Cursor.before(before), loops.body_of(axes[-1])
    extents = [whole_extent(axis) for axis in axes]
    strides: list[Index] = [1]
    for extent in reversed(extents):
        strides.insert(0, cursor.multiply(strides[0], extent))
    buffer = loops.new_buffer(cursor, dtype_of(value.type), strides[0], "stored")
    view = loops.new_view(cursor, buffer, extents, strides[1:])

    loops.define_bounds(cursor)
    indices = [loops.index_of(axis) for axis in axes]
    values: dict[SSAValue, SSAValue] = {}
    for index, extent in zip(indices, extents, strict=True):
        values[index], cursor = loops.new_parallel_loop(cursor, extent, index.name_hint)
    for op in ops_behind(value, body):
        cursor.insert(op.clone(values))
    loops.store(cursor, values.get(value, value), view, [values[index] for index in indices])

    loaded = loops.load(Cursor.before(body[0]), view, indices)
    assert isinstance(loaded.owner, memref.LoadOp) and isinstance(before.prev_op, scf.ForOp)
    return loaded.owner, before.prev_op
