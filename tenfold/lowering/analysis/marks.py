"""The attributes that passes leave on loops and views for later passes, and their accessors.

The marks that kernels also carry are defined with the kernel op, in the dialect.
"""

from typing import NamedTuple

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, StringAttr, UnitAttr, i64
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.tensor.reductions import COMBINERS, INDEX_OF

# On the reduction over the blocks. It is a small part of the work, so its code should be small too.
OVER_BLOCKS = "tenfold.over_blocks"
# On an `scf.for`: its iterations may run in any order, or at once.
PARALLEL = "tenfold.parallel"
# The same, except that each carried value starts at the identity of the listed combiner, and is
# combined with one term in each iteration.
REDUCTION = "tenfold.fold"
# On an `scf.for` with step 1: run this many iterations as one vector. Its bounds are a multiple
# of that apart, or else the upper one is the size of every view that the loop indexes.
LANES = "tenfold.lanes"
# With that: what is left after the whole vectors runs in a loop of its own, this many at a time.
# Without it, one loop tests at each access whether the vector is whole.
TAIL_LANES = "tenfold.tail_lanes"
# On a view: its loads stay in their loops, since their elements exist only if those run.
PINNED = "tenfold.pinned"


def combiners_of(loop: scf.ForOp) -> list[str]:
    """The combiner of each value that a reduction carries. Any other loop has none."""
    names = loop.attributes.get(REDUCTION, ArrayAttr([]))
    found = (
        [n.data for n in names if isinstance(n, StringAttr)] if isinstance(names, ArrayAttr) else []
    )
    if REDUCTION in loop.attributes and (
        len(found) != len(loop.results) or set(found) - {*COMBINERS, INDEX_OF}
    ):
        raise VerifyException(f"{REDUCTION} must name a combiner for each result, but is {names}")
    return found


def lanes_of(op: Operation, name: str = LANES) -> int | None:
    """The number of lanes that a mark on a loop gives, if it has that mark."""
    if not isinstance(op, scf.ForOp) or (lanes := op.attributes.get(name)) is None:
        return None
    if not isinstance(lanes, IntegerAttr) or not 1 <= lanes.value.data <= 1024:
        raise VerifyException(f"{name} must be between 1 and 1024, but is {lanes}")
    return lanes.value.data


class Width(NamedTuple):
    """The lanes of a vectorised loop, and of the loop that takes what is left over."""

    lanes: int
    tail_lanes: int | None = None

    def mark(self, loop: scf.ForOp) -> None:
        loop.attributes[LANES] = IntegerAttr(self.lanes, i64)
        if self.tail_lanes is not None:
            loop.attributes[TAIL_LANES] = IntegerAttr(self.tail_lanes, i64)


def pin(view: SSAValue) -> None:
    assert isinstance(view.owner, memref.ReinterpretCastOp)
    view.owner.attributes[PINNED] = UnitAttr()


def is_pinned(view: SSAValue) -> bool:
    return isinstance(view.owner, Operation) and PINNED in view.owner.attributes


def has_free_order(loop: scf.ForOp) -> bool:
    """Whether the loop's iterations may run in any order: it is parallel, or a reduction."""
    return PARALLEL in loop.attributes or REDUCTION in loop.attributes
