"""Reading the loop nests of the loops and target stages, and the accesses in them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.attributes import Parallel, combiners_of
from tenfold.dialect.builder import known_index
from tenfold.dialect.control_flow import terminator
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.layout import Index, join_indices
from tenfold.dialect.syntax import memref_of
from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.lowering.analysis.dataflow import operands_of

Access = memref.LoadOp | memref.StoreOp
Load = memref.LoadOp | vector.TransferReadOp | GatherOp
Store = memref.StoreOp | vector.TransferWriteOp | AtomicOp


# What an iteration does that can be seen from outside it.
Effect = Store | CheckOp


def index_of(loop: scf.ForOp) -> SSAValue:
    return loop.body.block.args[0]


def carried_args(loop: scf.ForOp) -> Sequence[SSAValue]:
    """The block arguments that hold the loop-carried values."""
    return loop.body.block.args[1:]


def end_of(loop: scf.ForOp) -> Operation:
    return terminator(loop.body.block)


def body_of(loop: scf.ForOp | scf.ParallelOp) -> list[Operation]:
    """The loop's ops, less its terminator."""
    return list(loop.body.block.ops)[:-1]


def term_of(reduction: scf.ForOp) -> SSAValue | None:
    """What a reduction with one result combines with its total, unless it masks some lanes."""
    if len(combiners := combiners_of(reduction)) != 1:
        return None
    total, term = operands_of(end_of(reduction).operands[0], combiners[0]) or (None, None)
    return term if total is carried_args(reduction)[0] else None


def parent_loop(op: Operation) -> scf.ForOp:
    loop = op.parent_op()
    assert isinstance(loop, scf.ForOp)
    return loop


def child_loops(loop: scf.ForOp) -> list[scf.ForOp]:
    """The loops directly in its body."""
    return [op for op in loop.body.block.ops if isinstance(op, scf.ForOp)]


def loops_in(ops: Iterable[Operation]) -> list[scf.ForOp]:
    """All loops among the ops, at any depth."""
    return [inner for op in ops for inner in op.walk() if isinstance(inner, scf.ForOp)]


def innermost_loops(ops: Iterable[Operation]) -> list[scf.ForOp]:
    return [loop for loop in loops_in(ops) if not loops_in(body_of(loop))]


def parallel_nest(op: Operation, *, any_step: bool = False) -> list[scf.ForOp]:
    """The parallel loops, each directly inside the last, that start at `op`."""
    nest: list[scf.ForOp] = []
    while (
        isinstance(op, scf.ForOp)
        and Parallel.is_on(op)
        and (known_index(op.lb), len(op.results)) == (0, 0)
        and (any_step or known_index(op.step) == 1)
        and not (nest and nest[0].is_ancestor(op.ub.owner))
    ):
        nest.append(op)
        if len(body := body_of(op)) != 1:
            break
        (op,) = body
    return nest


class Strip(NamedTuple):
    """The range of a strip-mined loop: `start` to `min(start + size, limit)`."""

    size: SSAValue
    limit: SSAValue

    @staticmethod
    def of(loop: scf.ForOp) -> Strip | None:
        """The inverse of `OpBuilder.block_end`. The loops stage says this in upstream ops."""
        stop = loop.ub.owner
        if isinstance(stop, arith.MinSIOp) and isinstance(end := stop.lhs.owner, arith.AddiOp):
            return Strip(end.rhs, stop.rhs)
        return None


def most_trips(loop: scf.ForOp) -> Index:
    """A bound on `ub - lb` that is known outside the nest: the extent, or the size of a strip."""
    return known_index(strip.size if (strip := Strip.of(loop)) else loop.ub)


def whole_extent(loop: scf.ForOp) -> SSAValue:
    """A loop's upper bound; or if it runs over a strip, the end of the last one."""
    return strip.limit if (strip := Strip.of(loop)) else loop.ub


def divisor_of(index: SSAValue) -> int:
    """A number that the index is plainly a multiple of. That of 0 is 0."""
    if isinstance(number := known_index(index), int):
        return abs(number)
    if isinstance(op := index.owner, arith.MuliOp):
        return divisor_of(op.lhs) * divisor_of(op.rhs)
    return math.gcd(*map(divisor_of, op.operands)) if isinstance(op, arith.AddiOp) else 1


def buffer_of(view: SSAValue) -> SSAValue:
    op = view.owner
    return buffer_of(op.source) if isinstance(op, memref.ReinterpretCastOp) else view


def buffers_touched(parent: Operation) -> tuple[set[SSAValue], set[SSAValue]]:
    """The buffers that an op loads from, and those that it stores to, at any depth."""
    loaded, stored = set(), set()
    for op in parent.walk():
        if isinstance(op, Store):
            stored.add(buffer_of(op.operands[1]))
        elif isinstance(op, Load):
            loaded.add(buffer_of(op.operands[0]))
    return loaded, stored


def stride_along(access: Access, index: SSAValue) -> int:
    """Elements moved when `index` grows by one; DYNAMIC_INDEX if only known at run time."""
    strides = memref_of(access.memref).get_strides() or ()
    for stride, used in zip(strides, access.indices, strict=False):
        if used is index:
            return DYNAMIC_INDEX if stride is None else stride
    return 0


def layout_of_view(op: memref.ReinterpretCastOp) -> tuple[Index, list[Index], list[Index]]:
    """A view's offset, sizes and strides."""
    (offset,) = join_indices(op.static_offsets.get_values(), op.offsets)
    sizes = join_indices(op.static_sizes.get_values(), op.sizes)
    return offset, sizes, join_indices(op.static_strides.get_values(), op.strides)
