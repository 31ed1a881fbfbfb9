"""Finds the operands of opaque calls that the journal can hold by reference, and not as copies.

    y = x * 2
    spread, middle = nanstd(y), nanmean(y)
    return (y - middle) / spread

Either call may write to `y`. But a replay skips both, and the program next reads `y` when nothing
can change it any more. So the contents that `y` has at a restart will do for both entries: `y` is
*settled*. It would not be if the program read it between the calls, or wrote to it afterwards.
"""

from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, SSAValue

from tenfold.dialect.control_flow import origins_of
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.frontend.capture.host.journal import Event
from tenfold.lowering.analysis.aliasing import roots_written_by


def settle_operands(body: Block, events: Mapping[HostCallOp, Event]) -> bool:
    """Fill in the events of the opaque calls that are outside any loop or branch.

    Gives whether the arguments are settled from the start, so that a restart need not undo them.
    """

    def memory_of(references: Iterable[SSAValue]) -> set[object]:
        origins = (origin for reference in references for origin in origins_of(reference))
        return {
            body if origin.owner is body else origin for origin in origins
        }  # arguments may meet

    unsettled, lent_later = set[object](), set[object]()
    for op in reversed(body.ops):
        if isinstance(op, HostCallOp) and op in events:
            outs = enumerate(memory_of([buffer]) for buffer in op.written)
            events[op].settled = frozenset(n for n, own in outs if unsettled.isdisjoint(own))
            lent_later |= memory_of(op.written)
            continue
        unsettled |= memory_of(roots_written_by(op))
        for inner in op.walk() if lent_later else ():
            used = memory_of(v for v in inner.operands if isinstance(v.type, MemRefType))
            # Python may read any array, by its own name or through an object.
            unsettled |= lent_later if isinstance(inner, HostCallOp) else lent_later & used
    return body not in unsettled
