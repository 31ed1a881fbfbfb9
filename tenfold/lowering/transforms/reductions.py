"""Splitting a reduction into blocks that can run at once, as Halide's `rfactor` does.

    for i: total += f(i)   ->   parallel b: partial[b] = sum(f(i) for i in block b)
                                for b: total += partial[b]

Also what a device does to a contraction: it copies the bounds and the epilogue, or demotes it.
"""

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.attributes import combiners_of
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.kernels import ContractOp, KernelOp
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.contractions import Contraction
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.nests import body_of, index_of, parent_loop
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.combiners import finish_reduction
from tenfold.lowering.transforms.rewriting import ValueMap, clone_ops, clone_slice, replace_op
from tenfold.lowering.transforms.staging import new_array
from tenfold.lowering.transforms.tiling import NewAxis, Span, clone_nest, extents_of_axes


def split_reduction(
    loop: scf.ForOp, nest: list[scf.ForOp], builder: OpBuilder, size: Index, position: int
) -> tuple[scf.ForOp, scf.ForOp]:
    """Split a reduction into blocks of `size`. Gives the loop over one, and that over them all.

    The blocks get a new nest at the builder, with their axis at this `position` among the old ones.
    """
    blocks = NewAxis("block", builder.divide_up(loop.ub, size))
    axes: list[scf.ForOp | NewAxis] = [*nest[:position], blocks, *nest[position:]]
    partials = [new_array(builder, r, extents_of_axes(axes), "partial") for r in loop.results]
    indices, builder = clone_nest(builder, axes, values := ValueMap(), size)
    clone_identities(loop, builder, values)
    part = Span.nth_strip(builder, loop, indices[position], size).clone(builder, values)
    for result, partial in zip(part.results, partials, strict=True):
        loops.store(builder, result, partial, indices)
    return part, combine_partials(loop, partials, axes, blocks)


def clone_identities(reduction: scf.ForOp, builder: OpBuilder, values: ValueMap) -> None:
    """Copy a reduction's initial values: constants in its nest, which another cannot reach."""
    for start in reduction.iter_args:
        builder.insert(defining_op(start).clone(values))


def combine_partials(
    reduction: scf.ForOp,
    partials: Sequence[SSAValue],
    axes: Sequence[scf.ForOp | NewAxis],
    blocks: NewAxis,
) -> scf.ForOp:
    """Replace a reduction with one over its `blocks`, one of the axes of the `partials`."""
    builder, combiners, like = (
        OpBuilder.before(reduction),
        combiners_of(reduction),
        reduction.results,
    )
    total, inside = loops.new_reduction(builder, blocks.extent, blocks.name, combiners, like)
    indices = [index_of(total if isinstance(axis, NewAxis) else axis) for axis in axes]
    finish_reduction(total, [loops.load(inside, partial, indices) for partial in partials])
    replace_op(reduction, *total.results)
    return total


def demote_contractions(parent: Operation) -> None:
    """Make a plain sum of products of each contraction in an op. No device will then tile it."""
    for op in [op for op in parent.walk() if isinstance(op, ContractOp)]:
        builder = OpBuilder.before(op)
        if isinstance(op.parent_op(), KernelOp):
            replace_op(op, builder.value(ELEMENTWISE_OPS["multiply"].of(*op.operands)))
        else:
            replace_op(op, loops.compute(builder, "multiply", *op.operands))


def bounds_at(
    contraction: Contraction, builder: OpBuilder, indices: ValueMap
) -> tuple[SSAValue, SSAValue]:
    """The bounds of a contraction's K loop. After split-K they depend on the batch's indices."""
    reduction, values = contraction.reduction, dict(indices)
    stop = clone_slice(reduction.ub, body_of(contraction.columns), builder, values)
    return values.get(reduction.lb, reduction.lb), stop


def clone_epilogue(
    reduction: scf.ForOp, total: SSAValue, builder: OpBuilder, values: ValueMap
) -> None:
    """Copy the rest of the body that a reduction is in, given its finished `total`."""
    values[reduction.results[0]] = total
    clone_ops(
        (op for op in body_of(parent_loop(reduction)) if op is not reduction), builder, values
    )
