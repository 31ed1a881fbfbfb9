"""What the GPU's passes share: finding nests, and making launches of them."""

from typing import TypeGuard

import numpy as np
from xdsl.dialects import arith, math, scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tenfold.dialect.attributes import Group, Serial
from tenfold.dialect.builder import INDEX_OPS, OpBuilder
from tenfold.dialect.control_flow import host_ops, is_user_control_flow
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import ACCESS_BYTES, LaunchOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.lowering.analysis.nests import index_of, parallel_nest
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import round_up
from tenfold.lowering.transforms.rewriting import hoist_invariants

# The most that one value of a thread may take in registers.
VALUE_BITS = 256
# This many adjacent threads, at 16 bytes each, cover a cache line.
THREADS_PER_LINE = 8


# In one launch.
MAX_BLOCKS = 2**31 - 1

_ARITHMETIC: tuple[type[Operation], ...] = (
    *INDEX_OPS,
    arith.ConstantOp,
    ConstantOp,
    math.CountLeadingZerosOp,
)


def unscheduled_nests(function: FuncOp) -> list[list[scf.ForOp]]:
    """The parallel nests that no pass has yet given to threads."""
    ops = (op for op in host_ops(function) if not (Group.is_on(op) or Serial.is_on(op)))
    nests = map(parallel_nest, ops)
    return [nest for nest in nests if nest]


def new_launches(
    host: OpBuilder, blocks: Index, threads: int, most: Index = MAX_BLOCKS
) -> tuple[scf.ForOp, LaunchOp]:
    """Launch `most` blocks at a time. The loop's index is the number of a launch's first block.

    A loop in the kernel would serve too, but would cost every thread registers.
    """
    loop, inside = loops.new_loop(host, 0, blocks, most, "first")
    count = inside.smaller(inside.subtract(blocks, index_of(loop)), most)
    return loop, inside.insert(LaunchOp.of(inside.index(count), threads))


def hoist_indices(parent: Operation) -> None:
    """Move before `parent` the constants and the index arithmetic that do not vary inside it."""
    hoist_invariants(parent, [op for op in parent.walk() if isinstance(op, _ARITHMETIC)])


def is_for_a_group(op: Operation) -> TypeGuard[scf.ForOp]:
    """Whether the op is a kernel's loop that several threads may share."""
    return isinstance(op, scf.ForOp) and not is_user_control_flow(op) and not Serial.is_on(op)


def access_lanes(dtype: np.dtype) -> int:
    """The elements in the widest access that a thread can make."""
    return ACCESS_BYTES // dtype.itemsize


def whole_accesses(builder: OpBuilder, size: Index, dtype: np.dtype) -> Index:
    """A size rounded up, so that parts of that size all start at a multiple of 16 bytes."""
    return round_up(builder, size, access_lanes(dtype))
