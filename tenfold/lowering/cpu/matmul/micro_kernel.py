"""The micro-kernel: a matrix product's innermost loop, with a few rows of sums in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import vector
from xdsl.ir import SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.nests import carried_args, end_of, index_of
from tenfold.lowering.transforms import loops, vectors
from tenfold.lowering.transforms.tiling import Span
from tenfold.runtime.dtypes import kind_of

# The terms that are added in one chain. So much of a strip also fits in L1.
CHAIN_TERMS = 256

# Loads one of a strip's rows, by its number, at an index along the inner dimension.
Strip = Callable[[OpBuilder, int, SSAValue], SSAValue]
# A view, and where one panel starts in its first dimension.
Panel = tuple[SSAValue, SSAValue]


class MicroTile(NamedTuple):
    """The shape of the sums that stay in registers: BLIS's MR and NR."""

    rows: int
    columns: int

    @staticmethod
    def for_registers(vector_bits: int, itemsize: int, most_columns: int | None) -> MicroTile:
        """The shape that suits the registers: two in each row, which leaves a few of 16 over.

        More rows, where there are more registers, would compete for one set of the L1 cache.
        A thin product has one register in each row, and so needs more rows to hide the latency.
        """
        lanes = vector_bits // (8 * itemsize)
        if most_columns is not None and most_columns <= lanes:
            return MicroTile(8, most_columns)
        return MicroTile(6, 2 * lanes)


def micro_kernel(
    builder: OpBuilder,
    shape: MicroTile,
    left: Strip,
    right: Panel,
    terms: Span,
    sums: SSAValue,
    is_later: SSAValue,
) -> None:
    """Store one chain's total in `sums`, or add it if the chain `is_later` than the first."""
    dtype, rows = dtype_of(sums.type), range(shape.rows)
    lanes, zero = (shape.columns,), builder.constant(dtype.type(0))
    starts = [[builder.index(row), builder.index(0)] for row in rows]

    def read(builder: OpBuilder, view: SSAValue, at: Sequence[Index]) -> SSAValue:
        return vectors.read(builder, view, at, lanes, [len(at) - 1], padding=zero)

    zeros = vectors.splat(builder, zero, lanes)
    loop, inside = loops.new_loop(builder, terms.start, terms.stop, 1, "k", [zeros] * shape.rows)
    (panels, panel), k, totals = right, index_of(loop), []
    across = read(inside, panels, [panel, k, 0])
    for row, total in enumerate(carried_args(loop)):
        factor = vectors.splat(inside, left(inside, row, k), lanes)
        totals.append(_multiply_add(inside, factor, across, total))
    end_of(loop).operands = totals

    # Short chains that each start from zero lose less to rounding than one long chain.
    branch, inside, _ = loops.new_branch(builder, is_later, *loop.results)
    pairs = zip(starts, loop.results, strict=True)
    added = (loops.compute(inside, "add", read(inside, sums, at), new) for at, new in pairs)
    loops.end_with(inside, *added)
    for at, total in zip(starts, branch.results, strict=True):
        vectors.write(builder, total, sums, at, [1])


def _multiply_add(builder: OpBuilder, a: SSAValue, b: SSAValue, total: SSAValue) -> SSAValue:
    if kind_of(dtype := dtype_of(total.type)) == "f" and dtype.itemsize >= 4:
        return builder.value(vector.FMAOp(a, b, total))
    return loops.compute(builder, "add", total, loops.compute(builder, "multiply", a, b))
