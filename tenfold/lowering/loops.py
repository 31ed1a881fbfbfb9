"""Building and reading the loop nests of the loops and target stages."""

from __future__ import annotations

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.layout import Index
from tenfold.dialect.syntax import memref_of
from tenfold.dialect.types import INDEX

# On an `scf.for`: its iterations may run in any order, or at once.
PARALLEL = "tenfold.parallel"
# On an `scf.for` with step 1: run this many iterations as one vector. Its bounds are a multiple
# of that apart, or else the upper one is the size of every view that the loop indexes.
LANES = "tenfold.lanes"

# An innermost axis up to this long shares its vectors with the next axis.
TINY_EXTENT = 4


def new_loop(
    cursor: Cursor, start: Index, stop: Index, step: Index = 1, name: str | None = None
) -> tuple[scf.ForOp, Cursor]:
    """Insert an empty loop, and give it with a cursor inside its body."""
    end = scf.YieldOp.create()
    block = Block([end], arg_types=[INDEX])
    block.args[0].name_hint = name
    bounds = [cursor.index(bound) for bound in (start, stop, step)]
    loop = cursor.insert(scf.ForOp.create(operands=bounds, regions=[Region(block)]))
    return loop, Cursor(block, end)


def mark_parallel(loop: scf.ForOp) -> None:
    loop.attributes[PARALLEL] = UnitAttr()


def index_of(loop: scf.ForOp) -> SSAValue:
    return loop.body.block.args[0]


def body_of(loop: scf.ForOp | scf.ParallelOp) -> list[Operation]:
    """The loop's ops, less its terminator."""
    return list(loop.body.block.ops)[:-1]


def is_inside(value: SSAValue, op: Operation) -> bool:
    return op.is_ancestor(value.owner)


def stride_along(access: memref.LoadOp | memref.StoreOp, index: SSAValue) -> int:
    """Elements moved when `index` grows by one; DYNAMIC_INDEX if only known at run time."""
    strides = memref_of(access.memref).get_strides() or ()
    for stride, used in zip(strides, access.indices, strict=False):
        if used is index:
            return DYNAMIC_INDEX if stride is None else stride
    return 0


def cost_of(op: Operation) -> int:
    primitive = primitive_of(op)
    return 1 if primitive is None else primitive.cost
