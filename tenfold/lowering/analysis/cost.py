"""A cost model: roughly how many instructions an op or a loop nest takes."""

from collections.abc import Iterable

from xdsl.dialects import scf
from xdsl.ir import Operation

from tenfold.dialect.attributes import lanes_of
from tenfold.dialect.builder import OpBuilder, known_index
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.layout import Index
from tenfold.dialect.sizes import Size
from tenfold.lowering.analysis.nests import body_of, most_trips

# An extent or a stride up to this is built into the code: it is too short for a vector.
TINY_EXTENT = 4


def is_tiny(index: Index | Size) -> bool:
    return isinstance(index, int) and 0 < index <= TINY_EXTENT


def cost_of(op: Operation) -> int:
    primitive = primitive_of(op)
    return 1 if primitive is None else primitive.cost


def work_of(builder: OpBuilder, ops: Iterable[Operation]) -> Index:
    """Roughly the instructions that `ops` take, computed at `builder` from their loops' extents."""
    flat, looped = 0, []
    for op in ops:
        if isinstance(op, scf.ForOp):
            trips = builder.divide_up(most_trips(op), lanes_of(op) or known_index(op.step))
            looped.append(builder.multiply(trips, work_of(builder, body_of(op))))
        else:
            flat += cost_of(op)
    total: Index = flat
    for part in looped:
        total = builder.add(total, part)
    return total
