"""Which loop of a nest makes the best vector, on any device, judged by its strides."""

from collections.abc import Iterable

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.ir import Operation

from tenfold.dialect.attributes import Across, Parallel, has_free_order
from tenfold.dialect.builder import known_index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis import nests
from tenfold.lowering.analysis.cost import TINY_EXTENT, is_tiny
from tenfold.lowering.analysis.dataflow import forward_slice
from tenfold.lowering.analysis.nests import body_of, index_of
from tenfold.runtime.dtypes import kind_of

# The cost of an access whose lanes lie a few elements apart, and of one where they lie further.
_SHUFFLED, _LANE_BY_LANE = 1, 4


def lanes_per_register(loop: scf.ForOp, vector_bits: int) -> int:
    """How many of the loop's widest values fit in a register. 16-bit floats take 32 bits."""
    values = (value for op in loop.body.walk() for value in op.results or op.operands[:1])
    dtypes = {dtype_of(v.type) for v in values if not isinstance(v.type, IndexType | MemRefType)}
    widths = (max(8 * dtype.itemsize, 32 if kind_of(dtype) == "f" else 8) for dtype in dtypes)
    return vector_bits // max(widths, default=8)


def inner_vector_loops(ops: Iterable[Operation]) -> list[scf.ForOp]:
    """Every innermost loop whose order is free, unless a loop around it makes a better vector."""
    found = []
    for loop in (op for op in ops if isinstance(op, scf.ForOp)):
        if nests.loops_in(body_of(loop)):
            is_vector = Parallel.is_on(loop) and vectorises_better_outside(loop)
        else:
            is_vector = has_free_order(loop)
        if is_vector or Across.is_on(loop):
            found.append(loop)
        else:
            found += inner_vector_loops(body_of(loop))
    return found


def is_scattered(op: Operation, axis: scf.ForOp) -> bool:
    """Whether the op is an access whose lanes along `axis` would not lie side by side."""
    return isinstance(op, nests.Access) and abs(nests.stride_along(op, index_of(axis))) > 1


def transposed_loads(nest: list[scf.ForOp], rows: scf.ForOp) -> list[memref.LoadOp]:
    """The loads that run along `rows` in memory, and could precede every store of the nest."""
    body, axes = body_of(nest[-1]), set(map(index_of, nest))
    stored = {nests.buffer_of(op.memref) for op in body if isinstance(op, memref.StoreOp)}
    return [
        op
        for op in body
        if isinstance(op, memref.LoadOp)
        and abs(nests.stride_along(op, index_of(rows))) == 1
        and is_scattered(op, nest[-1])
        and axes.issuperset(op.indices)
        and not nest[0].is_ancestor(op.memref.owner)
        and nests.buffer_of(op.memref) not in stored
    ]


def _spread(access: nests.Access, axis: scf.ForOp) -> int:
    stride = abs(nests.stride_along(access, index_of(axis)))
    return 0 if stride <= 1 else _SHUFFLED if stride <= TINY_EXTENT else _LANE_BY_LANE


def vectorises_better_outside(axis: scf.ForOp) -> bool:
    """Weigh the accesses in the innermost loops whose lanes each choice would spread out."""
    along = forward_slice((op for op in axis.body.walk() if not op.regions), index_of(axis))
    if any(loop.lb in along for loop in nests.loops_in(body_of(axis))):
        return False  # the blocks of a split reduction; lanes cannot run loops of their own
    innermost = nests.innermost_loops(body_of(axis))
    if all(is_tiny(known_index(loop.ub)) for loop in innermost) or Across.is_on(axis):
        return True
    inside = outside = 0
    for loop in innermost:
        varying = forward_slice(body_of(loop), index_of(loop))
        for op in body_of(loop):
            if isinstance(op, nests.Access):
                if not varying.isdisjoint(op.indices):
                    inside += _spread(op, loop) if has_free_order(loop) else _LANE_BY_LANE
                    outside += _spread(op, axis)
                # A sliding window suits both, and an outer vector needs no sum across the lanes.
                inside += (
                    nests.stride_along(op, index_of(axis))
                    == 1
                    == abs(nests.stride_along(op, index_of(loop)))
                )
    return outside < inside
