"""Finds the reads that give a value which their block has already read or written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from xdsl.ir import Block, SSAValue

from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.tensor.references import ReadOp, WriteOp, layout_of, root_of
from tenfold.lowering.autodiff.activity import written_by


def rereads(
    block: Block, memory_of: Callable[[SSAValue], Hashable]
) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Each with that value. `memory_of` gives the same for references that may overlap."""
    known: dict[Hashable, dict[Hashable, SSAValue]] = defaultdict(dict)
    earlier: dict[SSAValue, SSAValue] = {}
    for op in block.ops:
        for reference in (reference for inner in op.walk() for reference in written_by(inner)):
            known.pop(memory_of(reference), None)
        if isinstance(op, ReadOp | WriteOp):
            reference, place = op.reference, layout_of(op.reference)
        elif isinstance(op, LoadOp | StoreOp):
            reference, place = op.buffer, op.place
        else:
            continue
        value = op.results[0] if op.results else op.operands[0]
        key = (root_of(reference), place, value.type)
        first = known[memory_of(reference)].setdefault(key, earlier.get(value, value))
        if op.results and first is not value:
            earlier[value] = first
            yield value, first
