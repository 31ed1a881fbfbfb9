"""Finds the operands of opaque calls that the journal can *borrow*, and so need not copy.

    y = x * 2
    spread, middle = nanstd(y), nanmean(y)
    return (y - middle) / spread

Either call may write to `y`. But a replay skips both, and the program next reads `y` when nothing
can change it any more. So the contents that `y` has at a restart will do for both entries. They
would not if the program read `y` between the calls, or wrote to it afterwards.
"""

from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, SSAValue

from tenfold.dialect.control_flow import origins_of
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.frontend.capture.host.journal import Event
from tenfold.lowering.analysis.aliasing import roots_written_by

# Arguments may alias, so they count as one piece of memory.
ARGUMENTS = "arguments"


def mark_borrowed(body: Block, events: Mapping[HostCallOp, Event]) -> set[object]:
    """Fill in the events outside any loop or branch.

    Gives the memory that could not be borrowed at the start. A restart must undo only that.
    """

    def memory_of(references: Iterable[SSAValue]) -> set[object]:
        origins = (origin for reference in references for origin in origins_of(reference))
        return {ARGUMENTS if origin.owner is body else origin for origin in origins}

    needs_copy, lent_later = set[object](), set[object]()
    for op in reversed(body.ops):
        if isinstance(op, HostCallOp) and op in events:
            for place, buffer in zip(events[op].positions, op.written, strict=False):
                if needs_copy.isdisjoint(own := memory_of([buffer])):
                    events[op].borrowed[place] = not own <= {ARGUMENTS, *lent_later}
            lent_later |= memory_of(op.written)
            continue
        needs_copy |= memory_of(roots_written_by(op))
        for inner in op.walk():
            if isinstance(inner, HostCallOp):  # it may reach an array through an object
                needs_copy |= {ARGUMENTS, *lent_later}
            elif lent_later:
                used = memory_of(v for v in inner.operands if isinstance(v.type, MemRefType))
                needs_copy |= lent_later & used
    return needs_copy
