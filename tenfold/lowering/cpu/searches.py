"""Searches in blocks: `any` and `all`, which can end early, and `argmax` among narrow values."""

from xdsl.dialects import arith, scf

from tenfold.dialect.attributes import combiners_of
from tenfold.dialect.builder import OpBuilder, erase_unused
from tenfold.dialect.expr import Expr
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.layout import Index
from tenfold.dialect.tensor.reductions import INDEX_OF
from tenfold.dialect.types import INDEX, INT64, dtype_of
from tenfold.lowering.analysis.dataflow import defining_op, operands_of
from tenfold.lowering.analysis.nests import Strip, body_of, child_loops, end_of, index_of
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.combiners import finish_reduction
from tenfold.lowering.transforms.rewriting import ValueMap, clone_slice
from tenfold.lowering.transforms.staging import new_array
from tenfold.lowering.transforms.tiling import NewAxis, Span, clone_nest


def may_end_early(reduction: KernelOp) -> bool:
    """Whether it is a search whose loops run in the order in which its finds count."""
    is_any_order = reduction.combiners != ["minimum"]
    return reduction.search is not None and (is_any_order or len(reduction.axes) == 1)


def skip_after_a_find(part: scf.ForOp, blocks: scf.ForOp) -> None:
    """Empty the range of `part`, one block's reduction, if an earlier block has had a find.

    The blocks share a box that names a block with a find. Threads race for it, but whichever value
    they see is true, and no block after that one can change the result.
    """
    host, strip = OpBuilder.before(blocks), Strip.of(part)
    assert strip is not None
    box = loops.new_box(host, INT64, "found")
    loops.store(host, loops.to_integer(host, blocks.ub), box, [])

    builder, block = OpBuilder.before(part), index_of(blocks)
    found = builder.value(arith.IndexCastOp(loops.load(builder, box, []), INDEX), "found")
    limit = builder.choose(builder.compare(block, "sgt", found), part.lb, strip.limit)
    stop, part.operands[1] = part.ub, builder.index(builder.block_end(part.lb, strip.size, limit))
    erase_unused(defining_op(stop))

    builder, (total,) = OpBuilder.before(end_of(blocks)), part.results
    if combiners_of(part) == ["bitwise_and"]:
        is_find = loops.compute(builder, "equal", total, 0)
    else:
        is_find = loops.compute(builder, "not_equal", total, part.iter_args[0])
    builder = loops.new_if(builder, is_find)
    loops.store(builder, loops.to_integer(builder, block), box, [])


def has_narrow_values(loop: scf.ForOp) -> bool:
    """Whether it is an arg-reduction whose indices would take more registers than its values."""
    if combiners_of(loop)[1:] != [INDEX_OF] or child_loops(loop):
        return False
    value, index = (dtype_of(type).itemsize for type in loop.result_types)
    return value < index and bool(operands_of(end_of(loop).operands[0], "select"))


def search_the_best_block(loop: scf.ForOp, builder: OpBuilder, size: Index) -> scf.ForOp:
    """Find each block's extreme alone, and leave the loop only the first block that has the best.

    Gives the reduction over the blocks.
    """
    combiners, (extreme, index) = combiners_of(loop), loop.results
    *_, term = defining_op(end_of(loop).operands[0]).operands
    blocks = NewAxis("block", builder.divide_up(loop.ub, size))
    partial = new_array(builder, extreme, [blocks.extent], "partial")

    (block,), inside = clone_nest(builder, [blocks], {}, size)
    span = Span.nth_strip(inside, loop, block, size)
    part, body = loops.new_reduction(inside, span.stop, "i", combiners[:1], [extreme])
    part.operands[0], values = span.start, ValueMap({index_of(loop): index_of(part)})
    finish_reduction(part, [clone_slice(term, body_of(loop), body, values)])
    loops.store(inside, part.results[0], partial, [block])

    best, body = loops.new_reduction(builder, blocks.extent, "block", combiners, loop.results)
    number = Expr(body, loops.to_integer(body, index_of(best))).astype(dtype_of(index.type))
    finish_reduction(best, [loops.load(body, partial, [index_of(best)]), number.value])
    winner = arith.IndexCastOp(Expr(builder, best.results[1]).astype(INT64).value, INDEX)
    span = Span.nth_strip(builder, loop, builder.value(winner, "best"), size)
    loop.operands[0], loop.operands[1] = span.start, builder.index(span.stop)
    return best
