"""The step of a reduction: combine two sets of values, one value for each of its combiners.

Each combiner is a primitive, except `index`. That one goes with the minimum or maximum before it,
and the two are combined together: the better value wins, and brings its index.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import combiners_of
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.expr import Expr
from tenfold.dialect.tensor.reductions import INDEX_OF, ReduceOp, identity_of
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.nests import carried_args, end_of
from tenfold.lowering.transforms.loops import compute
from tenfold.runtime.dtypes import kind_of


class Candidate(NamedTuple):
    """A value that may be the extreme, and its index."""

    value: SSAValue
    index: SSAValue  # type: ignore[assignment]


def winner(
    builder: OpBuilder, extreme: str, first: Candidate, second: Candidate, *, in_order: bool
) -> Candidate:
    """The better of two candidates. A NaN beats any number, and a tie goes to the lower index.

    If they are `in_order`, that is the first one's, which saves half the instructions.
    """
    a, i, b, j = (Expr(builder, value) for value in (*first, *second))

    def holds_out(own: Expr, rival: Expr) -> Expr:
        is_no_worse = rival.less_equal(own) if extreme == "maximum" else rival.greater_equal(own)
        return is_no_worse | (own != own) if kind_of(own.dtype) == "f" else is_no_worse

    stays = holds_out(a, b)
    if not in_order:
        stays &= ~holds_out(b, a) | (i < j)
    return Candidate(stays.select(a, b).value, stays.select(i, j).value)


def combine(
    builder: OpBuilder,
    combiners: Sequence[str],
    totals: Sequence[SSAValue],
    terms: Sequence[SSAValue],
    *,
    in_order: bool = False,
) -> list[SSAValue]:
    """The new totals. `in_order` says that no term's index is below its total's."""
    combined: list[SSAValue] = []
    for n, (name, total, term) in enumerate(zip(combiners, totals, terms, strict=True)):
        if INDEX_OF in combiners[n + 1 : n + 2]:
            pair = (Candidate(*values[n : n + 2]) for values in (totals, terms))
            combined += winner(builder, name, *pair, in_order=in_order)
        elif name != INDEX_OF:
            combined.append(compute(builder, name, total, term))
    return combined


def finish_reduction(loop: scf.ForOp, terms: Iterable[SSAValue], *, in_order: bool = False) -> None:
    """Make a reduction combine each of its totals with one of these terms."""
    builder, totals = OpBuilder.before(end_of(loop)), carried_args(loop)
    end_of(loop).operands = combine(
        builder, combiners_of(loop), totals, list(terms), in_order=in_order
    )


def combine_lanes(
    builder: OpBuilder, combiners: Sequence[str], vectors: Sequence[SSAValue]
) -> list[SSAValue]:
    """A horizontal reduction of each vector. An index is the least of the lanes that tie."""
    totals: list[SSAValue] = []
    for n, (name, lanes) in enumerate(zip(combiners, vectors, strict=True)):
        if name == INDEX_OF:
            values = vectors[n - 1]
            is_best = compute(builder, "equal", values, totals[-1])
            if kind_of(dtype_of(values.type)) == "f":
                is_best = compute(
                    builder, "bitwise_or", is_best, compute(builder, "not_equal", values, values)
                )
            nowhere = identity_of("minimum", dtype_of(lanes.type))
            name, lanes = "minimum", compute(builder, "select", is_best, lanes, nowhere)
        totals.append(builder.value(ReduceOp.of(name, lanes, [0])))
    return totals
