"""Read from an array itself, in place of a copy of it that nothing changes."""

from __future__ import annotations

from bisect import bisect
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.flow import blocks_of
from tenfold.dialect.indexed import GatherOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.references import AllocOp, ReadOp, ViewOp, WriteOp, layout_of, root_of
from tenfold.lowering.aliasing import Aliasing
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class ForwardCopiesPass(FunctionPass):
    """Such copies arise where a value had to be in memory, to be indexed or reshaped."""

    name = "tenfold-forward-copies"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for block in blocks_of(function):
            self._forward_in(block, aliasing)

    def _forward_in(self, block: Block, aliasing: Aliasing) -> None:
        position = {op: number for number, op in enumerate(block.ops)}
        writes = aliasing.writes_near(position)
        for op in position:
            if not (isinstance(op, WriteOp) and (read := _copied_by(op))):
                continue
            if readers := _only_readers(op):
                changes = writes[root_of(read.reference)]
                places = [position[reader] for reader in readers]
                # How many writes come before the copy's read, and before its last use.
                before, by_then = (
                    bisect(changes, n, key=position.__getitem__)
                    for n in (position[read], max(places))
                )
                if position[op] < min(places) and before == by_then:
                    _forward(op, read.reference, readers)


def _copied_by(write: WriteOp) -> ReadOp | None:
    """The read of an array that fills an allocation with the same layout."""
    read = write.value.owner
    if not (isinstance(read, ReadOp) and isinstance(write.reference.owner, AllocOp)):
        return None
    if write.reference.owner.parent is not write.parent:
        return None
    source = layout_of(read.reference)
    is_alike = Layout(source.shape, source.strides).same_elements(layout_of(write.reference))
    return read if is_alike else None


def _only_readers(write: WriteOp) -> list[Operation]:
    """Empty if anything else writes to the copy, returns it, or reads it in a region."""
    references, readers = [write.reference], list[Operation]()
    for reference in references:
        for user in (use.operation for use in reference.uses):
            if isinstance(user, ViewOp):
                references.append(user.result)
            elif isinstance(user, ReadOp | GatherOp) and user.parent is write.parent:
                readers.append(user)
            elif user is not write:
                return []
    return readers


def _forward(write: WriteOp, source: SSAValue, readers: list[Operation]) -> None:
    for reader in readers:
        own = layout_of(reader.operands[0])
        layout = Layout(own.shape, own.strides, own.offset + layout_of(source).offset)
        reader.operands[0] = Cursor.before(reader).folded(ViewOp.of(root_of(source), layout))
    erase(write)
