"""Early exit: the blocks of a search, such as `any`, skip their work after an earlier find.

The blocks share a box that names a block with a find. Threads race for it, but whichever value
they see is true, and no block after that one can change the result.
"""

import numpy as np
from xdsl.dialects import arith, scf
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import combiners_of
from tenfold.dialect.builder import Cursor
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.accesses import Address, PositionOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.tensor.reductions import identity_of
from tenfold.dialect.tensor.values import ConvertOp, constant_value
from tenfold.dialect.types import BOOL, INDEX, INT64, dtype_of
from tenfold.lowering.analysis.nests import end_of, index_of
from tenfold.lowering.transforms import loops


def is_search(reduction: KernelOp) -> bool:
    """Whether the first term that matters settles the result."""
    assert reduction.body.block.last_op is not None
    term = reduction.body.block.last_op.operands[0].owner
    if reduction.combiners in (["bitwise_or"], ["bitwise_and"]):
        return isinstance(term, ConvertOp) and dtype_of(term.input.type) == BOOL
    if reduction.combiners != ["minimum"] or not isinstance(term, ELEMENTWISE_OPS["select"]):
        return False
    _, position, otherwise = term.operands
    nothing = identity_of("minimum", dtype_of(position.type))
    return _is_own_position(position, reduction) and constant_value(otherwise) == nothing


def _is_own_position(value: SSAValue, reduction: KernelOp) -> bool:
    extent = reduction.extents[0]
    if isinstance(op := value.owner, ConvertOp) and dtype_of(value.type) == np.int32:
        return isinstance(extent, int) and extent < 2**31 and _is_own_position(op.input, reduction)
    return isinstance(op, PositionOp) and op.address == Address.along(reduction.axes[0])


def skip_after_a_find(part: scf.ForOp, blocks: scf.ForOp) -> None:
    """Empty the range of `part`, one block's reduction, if an earlier block has had a find."""
    host, end = Cursor.before(blocks), part.ub.owner
    assert isinstance(end, arith.MinSIOp)
    box = loops.new_box(host, INT64, "found")
    loops.store(host, loops.to_integer(host, blocks.ub), box, [])

    cursor, block = Cursor.before(end), index_of(blocks)
    found = cursor.value(arith.IndexCastOp(loops.load(cursor, box, []), INDEX), "found")
    end.operands[1] = cursor.choose(cursor.compare(block, "sgt", found), part.lb, end.rhs)

    cursor, (total,) = Cursor.before(end_of(blocks)), part.results
    if combiners_of(part) == ["bitwise_and"]:
        is_find = loops.compute(cursor, "equal", total, 0)
    else:
        is_find = loops.compute(cursor, "not_equal", total, part.iter_args[0])
    cursor = loops.new_if(cursor, is_find)
    loops.store(cursor, loops.to_integer(cursor, block), box, [])
