"""Add up bools and bytes in narrow lanes, and widen only the total of each block."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import VectorType
from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of, kind_of, shape_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops, vectors

# For each dtype of a term, one in which this many of them cannot overflow.
NARROW_TERMS = 128
_NARROW = {np.dtype(a): np.dtype(b) for a, b in (("?", "u1"), ("u1", "u2"), ("i1", "i2"))}


@dataclass(frozen=True)
class NarrowCountsPass(FunctionPass):
    """Widening each term would take more instructions than all else in such a loop."""

    name = "tenfold-cpu-narrow-counts"

    def rewrite(self, function: FuncOp) -> None:
        for op in list(function.walk()):
            if isinstance(op, scf.ForOp) and (term := _widened_term(op)) is not None:
                _narrow(op, term)


def _widened_term(loop: scf.ForOp) -> ConvertOp | None:
    if loops.combiners_of(loop) != ["add"] or not isinstance(loop.results[0].type, VectorType):
        return None
    match loops.body_of(loop):
        case [*_, ConvertOp() as term, add] if tuple(add.operands) == (
            *loops.carried_by(loop),
            term.result,
        ) and tuple(add.results) == tuple(loops.end_of(loop).operands):
            narrow, wide = _NARROW.get(dtype_of(term.input.type)), dtype_of(term.result.type)
            if narrow is not None and kind_of(wide) in "iu" and wide.itemsize > narrow.itemsize:
                return term
    return None


def _narrow(loop: scf.ForOp, term: ConvertOp) -> None:
    before, narrow = Cursor.before(loop), _NARROW[dtype_of(term.input.type)]
    zeros = vectors.zeros(before, narrow, *shape_of(term.result.type))
    size = before.multiply(loop.step, NARROW_TERMS)
    outer, cursor = loops.new_loop(before, loop.lb, loop.ub, size, "block", loop.iter_args)
    start = loops.index_of(outer)
    stop, name = cursor.block_end(start, size, loop.ub), loops.index_of(loop).name_hint
    inner, inside = loops.new_loop(cursor, start, stop, loop.step, name, [zeros])

    loops.move(loops.body_of(loop)[:-2], inside)
    loops.index_of(loop).replace_all_uses_with(loops.index_of(inner))
    small = inside.value(ConvertOp.of(term.input, narrow))
    loops.end_of(inner).operands = [loops.compute(inside, "add", *loops.carried_by(inner), small)]
    block = cursor.value(ConvertOp.of(inner.results[0], dtype_of(term.result.type)))
    loops.end_of(outer).operands = [loops.compute(cursor, "add", *loops.carried_by(outer), block)]
    loop.results[0].replace_all_uses_with(outer.results[0])
    erase(loop)
