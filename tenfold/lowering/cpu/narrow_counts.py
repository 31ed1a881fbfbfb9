"""Accumulator narrowing: add up bools and bytes in narrow lanes, and widen each block's total.

    for i: total += i64(mask[i])   ->   for block of 128: total += i64(sum(u8(mask[block])))

Widening each term would take more instructions than all else in such a loop.
"""

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import VectorType
from xdsl.dialects.func import FuncOp

from tenfold.dialect.attributes import combiners_of
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of, shape_of
from tenfold.lowering.analysis.nests import body_of, carried_args, end_of, index_of, term_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops, vectors
from tenfold.lowering.transforms.rewriting import move, replace_op
from tenfold.lowering.transforms.tiling import strip_mine
from tenfold.runtime.dtypes import kind_of

# For each dtype of a term, one in which this many of them cannot overflow.
NARROW_TERMS = 128
_NARROW = {np.dtype(a): np.dtype(b) for a, b in (("?", "u1"), ("u1", "u2"), ("i1", "i2"))}


class NarrowCountsPass(FunctionPass):
    """Accumulator narrowing: count in narrow lanes, and widen only the total of each block."""

    name = "tenfold-cpu-narrow-counts"

    def rewrite(self, function: FuncOp) -> None:
        for op in list(function.walk()):
            if isinstance(op, scf.ForOp) and (term := _widened_term(op)) is not None:
                _narrow(op, term)


def _widened_term(loop: scf.ForOp) -> ConvertOp | None:
    if combiners_of(loop) != ["add"] or not isinstance(loop.results[0].type, VectorType):
        return None
    term = term_of(loop)
    if term is None or not (term.has_one_use() and isinstance(op := term.owner, ConvertOp)):
        return None
    narrow, wide = _NARROW.get(dtype_of(op.input.type)), dtype_of(term.type)
    is_wider = narrow is not None and kind_of(wide) in "iu" and wide.itemsize > narrow.itemsize
    return op if is_wider else None


def _narrow(loop: scf.ForOp, term: ConvertOp) -> None:
    before, narrow = OpBuilder.before(loop), _NARROW[dtype_of(term.input.type)]
    zeros = vectors.zeros(before, narrow, *shape_of(term.result.type))
    name = index_of(loop).name_hint
    inner, inside = loops.new_loop(before, loop.lb, loop.ub, loop.step, name, [zeros])
    step = term, end_of(loop).operands[0].owner
    move((op for op in body_of(loop) if op not in step), inside)
    index_of(loop).replace_all_uses_with(index_of(inner))
    small = inside.value(ConvertOp.of(term.input, narrow))
    loops.end_with(inside, loops.compute(inside, "add", *carried_args(inner), small))

    outer, builder = strip_mine(inner, NARROW_TERMS, "block", loop.iter_args)
    block = builder.value(ConvertOp.of(inner.results[0], dtype_of(term.result.type)))
    loops.end_with(builder, loops.compute(builder, "add", *carried_args(outer), block))
    replace_op(loop, *outer.results)
