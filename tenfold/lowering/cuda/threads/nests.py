"""What the CUDA passes share: finding nests, marking them, and making launches of them."""

from __future__ import annotations

from xdsl.dialects import arith, math, scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import INDEX_OPS, Cursor
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.kernels import SERIAL
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import LaunchOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.lowering.transforms import loops

# On a nest's outermost loop: which threads share the inner loops of one of its points.
TEAM = "tenfold.team"
ADJACENT, INTERLEAVED, ALONE = "adjacent", "interleaved", "alone"

# In one launch.
MAX_BLOCKS = 2**31 - 1

_ARITHMETIC: tuple[type[Operation], ...] = (
    *INDEX_OPS,
    arith.ConstantOp,
    ConstantOp,
    math.CountLeadingZerosOp,
)


def unscheduled_nests(function: FuncOp) -> list[list[scf.ForOp]]:
    ops = (op for op in host_ops(function) if {TEAM, SERIAL}.isdisjoint(op.attributes))
    nests = map(loops.parallel_nest, ops)
    return [nest for nest in nests if nest]


def is_outside(index: Index, parent: Operation) -> bool:
    return not isinstance(index, SSAValue) or not parent.is_ancestor(index.owner)


def new_launches(
    host: Cursor, blocks: Index, threads: int, most: Index = MAX_BLOCKS
) -> tuple[scf.ForOp, LaunchOp]:
    """Launch `most` blocks at a time. The loop's index is the number of a launch's first block.

    A loop in the kernel would serve too, but would cost every thread registers.
    """
    loop, inside = loops.new_loop(host, 0, blocks, most, "first")
    count = inside.smaller(inside.subtract(blocks, loops.index_of(loop)), most)
    return loop, inside.insert(LaunchOp.of(inside.index(count), threads))


def hoist_indices(parent: Operation) -> None:
    """Move before `parent` the constants and the index arithmetic that do not vary inside it."""
    before = Cursor.before(parent)
    for op in list(parent.walk()):
        if isinstance(op, _ARITHMETIC) and all(is_outside(v, parent) for v in op.operands):
            loops.move([op], before)
