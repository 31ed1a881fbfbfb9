"""Let the blocks of a search, such as `any`, skip their work once an earlier block has found it.

The blocks share a cell that names a block with a find. Threads race for it, but whichever value
they see is true, and no block after that one can change the result.
"""

from __future__ import annotations

import numpy as np
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.accesses import Address, PositionOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.tensor.reductions import identity_of
from tenfold.dialect.tensor.values import ConvertOp, constant_value
from tenfold.dialect.types import BOOL, INDEX, INT64, dtype_of
from tenfold.lowering.transforms import loops


def is_search(fold: KernelOp) -> bool:
    """Whether the first term that matters settles the result."""
    assert fold.body.block.last_op is not None
    term = fold.body.block.last_op.operands[0].owner
    if fold.combiners in (["bitwise_or"], ["bitwise_and"]):
        return isinstance(term, ConvertOp) and dtype_of(term.input.type) == BOOL
    if fold.combiners != ["minimum"] or not isinstance(term, ELEMENTWISE_OPS["select"]):
        return False
    _, place, otherwise = term.operands
    nothing = identity_of("minimum", dtype_of(place.type))
    return _is_own_position(place, fold) and constant_value(otherwise) == nothing


def _is_own_position(value: SSAValue, fold: KernelOp) -> bool:
    extent = fold.extents[0]
    if isinstance(op := value.owner, ConvertOp) and dtype_of(value.type) == np.int32:
        return isinstance(extent, int) and extent < 2**31 and _is_own_position(op.input, fold)
    return isinstance(op, PositionOp) and op.address == Address.along(fold.axes[0])


def skip_after_a_find(part: scf.ForOp, blocks: scf.ForOp) -> None:
    """`part` folds one block, in the parallel loop over the `blocks`."""
    host, end = Cursor.before(blocks), part.ub.owner
    assert isinstance(end, arith.MinSIOp)
    cell = loops.new_view(host, loops.new_buffer(host, INT64, 1, "found"), [], [])
    loops.store(host, host.value(arith.IndexCastOp(blocks.ub, i64)), cell, [])

    cursor, block = Cursor.before(end), loops.index_of(blocks)
    found = cursor.value(arith.IndexCastOp(loops.load(cursor, cell, []), INDEX), "found")
    end.operands[1] = cursor.choose(cursor.compare(block, "sgt", found), part.lb, end.rhs)

    cursor, (total,) = Cursor.before(loops.end_of(blocks)), part.results
    if loops.combiners_of(part) == ["bitwise_and"]:
        is_find = loops.compute(
            cursor, "equal", total, cursor.constant(dtype_of(total.type).type(0))
        )
    else:
        is_find = loops.compute(cursor, "not_equal", total, part.iter_args[0])
    cursor = loops.new_if(cursor, is_find)
    loops.store(cursor, cursor.value(arith.IndexCastOp(block, i64)), cell, [])
