"""A contraction's factors as matrices in memory. Anything else is stored by a nest before it.

That suits a factor that is an expression, too: each tile that uses it would compute it again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.target.fragments import FLOAT32
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.dataflow import forward_slice
from tenfold.lowering.analysis.nests import body_of, index_of, stride_along, whole_extent
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loop_carried import at_start
from tenfold.lowering.transforms.rewriting import clone_slice
from tenfold.lowering.transforms.staging import new_array
from tenfold.lowering.transforms.tiling import NewAxis, clone_nest


@dataclass(frozen=True)
class Factor:
    """A load, and the conversions that follow it."""

    load: memref.LoadOp
    dtypes: tuple[np.dtype, ...]
    """From that of the array to that of the product."""
    axis: scf.ForOp
    """The rows for the left factor, and the columns for the right one."""
    reduction: scf.ForOp

    @property
    def narrow_dtype(self) -> np.dtype:
        """Its type before a last conversion to float32, which tensor cores do themselves."""
        return self.dtypes[-2:][0] if self.dtypes[-1] == FLOAT32 else self.dtypes[-1]

    @property
    def runs_along_depth(self) -> bool:
        """Whether its neighbours in memory differ in the reduction's index."""

        def distance(axis: scf.ForOp) -> float:
            stride = stride_along(self.load, index_of(axis))
            return np.inf if stride == DYNAMIC_INDEX else abs(stride)

        return distance(self.reduction) < distance(self.axis)


def factor_of(
    value: SSAValue, axis: scf.ForOp, reduction: scf.ForOp, nest: list[scf.ForOp]
) -> Factor:
    dtypes = [dtype_of(value.type)]
    while isinstance(value.owner, ConvertOp) and reduction.is_ancestor(value.owner):
        value = value.owner.input
        dtypes.insert(0, dtype_of(value.type))
    load, own = value.owner, {index_of(axis), index_of(reduction)}
    indices = own | set(map(index_of, nest))
    if not (isinstance(load, memref.LoadOp) and own <= set(load.indices) <= indices):
        body = body_of(reduction)
        axes = [a for a in nest if a is axis or value in forward_slice(body, index_of(a))]
        load, _ = store_first(value, [*axes, reduction], nest[0])
    return Factor(load, tuple(dtypes), axis, reduction)


def store_first(
    value: SSAValue, axes: Sequence[scf.ForOp], before: Operation
) -> tuple[memref.LoadOp, scf.ForOp]:
    """Compute a value of the last axis's body at every point of `axes`, into a new buffer.

    Gives a load in that body which can replace it, and the new nest.
    """
    builder, body = OpBuilder.before(before), body_of(axes[-1])
    extents = [whole_extent(axis) for axis in axes]
    view = new_array(builder, value, extents, "stored")

    indices = [index_of(axis) for axis in axes]
    new_axes = [NewAxis(index.name_hint, n) for index, n in zip(indices, extents, strict=True)]
    new, builder = clone_nest(builder, new_axes, {})
    values = dict(zip(indices, new, strict=True))
    loops.store(builder, clone_slice(value, body, builder, values), view, new)

    loaded = loops.load(at_start(axes[-1].body.block), view, indices)
    outermost = new[0].owner.parent_op()
    assert isinstance(loaded.owner, memref.LoadOp) and isinstance(outermost, scf.ForOp)
    return loaded.owner, outermost
