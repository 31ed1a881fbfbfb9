"""Early exit: the blocks of a search, such as `any`, skip their work after an earlier find.

The blocks share a box that names a block with a find. Threads race for it, but whichever value
they see is true, and no block after that one can change the result.
"""

from xdsl.dialects import arith, scf

from tenfold.dialect.attributes import combiners_of
from tenfold.dialect.builder import OpBuilder, erase_unused
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.types import INDEX, INT64
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.nests import Strip, end_of, index_of
from tenfold.lowering.transforms import loops


def may_end_early(reduction: KernelOp) -> bool:
    """Whether it is a search whose loops run in the order in which its finds count."""
    is_any_order = reduction.combiners != ["minimum"]
    return reduction.search is not None and (is_any_order or len(reduction.axes) == 1)


def skip_after_a_find(part: scf.ForOp, blocks: scf.ForOp) -> None:
    """Empty the range of `part`, one block's reduction, if an earlier block has had a find."""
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
