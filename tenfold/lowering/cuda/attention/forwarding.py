"""Store-to-load forwarding, for a softmax that is written in place, as in `e /= e.sum()`.

tenfold.write %a, %tmp
%b = tenfold.read %tmp      =>      %c = tenfold.exp %a
%c = tenfold.exp %b
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.references import AllocOp, ReadOp, ViewOp, WriteOp, layout_of, root_of
from tenfold.dialect.tensor.reindexing import ReindexOp, rows_between
from tenfold.lowering.analysis.tensors import is_tensor
from tenfold.lowering.cuda.attention.patterns import MAX_OPS

# For each read, the write whose value it gets, and how it indexes that.
_Sources = dict[ReadOp, tuple[WriteOp, list[list[int]]]]


class Forwarding:
    """Bypasses the temporaries between a product and earlier ones. It must be kept or undone."""

    def __init__(self, product: MatmulOp) -> None:
        self._before: dict[Operation, Sequence[SSAValue]] = {}
        self._writes: list[WriteOp] = []
        ops: list[Operation] = [product]
        for op in ops:
            for number in range(len(op.operands) if len(ops) < MAX_OPS else 0):
                while isinstance(read := op.operands[number].owner, ReadOp) and self._bypass(read):
                    pass
                source = op.operands[number].owner
                is_new = source not in ops and not isinstance(source, MatmulOp)
                if is_new and isinstance(source, Operation) and is_tensor(op.operands[number]):
                    ops.append(source)

    def __bool__(self) -> bool:
        return bool(self._writes)

    def keep(self) -> None:
        for write in self._writes:
            erase(write)

    def undo(self) -> None:
        for op, operands in self._before.items():
            op.operands = operands

    def _bypass(self, read: ReadOp) -> bool:
        writes, sources = _accesses_of(root_of(read.reference))
        if read not in sources:
            return False
        for reader, (write, rows) in sources.items():
            value = Cursor.before(reader).folded(ReindexOp.of(write.value, reader.shape, rows))
            for use in list(reader.result.uses):
                self._before.setdefault(use.operation, tuple(use.operation.operands))
                use.operation.operands[use.index] = value
        for write in writes:
            self._before.setdefault(write, tuple(write.operands))
            write.operands = []
        self._writes += writes
        return True


def _accesses_of(root: SSAValue) -> tuple[list[WriteOp], _Sources]:
    """Nothing, unless it is a temporary of one block, and each read lies within the last write."""
    references, accesses = [root], set[Operation]()
    if not isinstance(alloc := root.owner, AllocOp):
        return [], {}
    for user in (use.operation for reference in references for use in reference.uses):
        if isinstance(user, ViewOp):
            references.append(user.result)
        elif isinstance(user, ReadOp | WriteOp) and user.parent is alloc.parent:
            accesses.add(user)
        else:
            return [], {}
    writes, sources, op = list[WriteOp](), _Sources(), alloc.next_op
    while op is not None and len(writes) + len(sources) < len(accesses):
        if op in accesses and isinstance(op, WriteOp):
            writes.append(op)
        elif op in accesses and isinstance(op, ReadOp):
            if not writes or (rows := _rows_within(writes[-1], op)) is None:
                return [], {}
            sources[op] = writes[-1], rows
        op = op.next_op
    return writes, sources


def _rows_within(write: WriteOp, read: ReadOp) -> list[list[int]] | None:
    whole, part = layout_of(write.reference), layout_of(read.reference)
    is_dense = whole.size != 0 and whole.same_elements(Layout.dense(whole.shape, whole.order))
    if not is_dense or (whole.is_static and not part.is_static):
        return None
    if whole.is_static and part.span.stop > whole.span.stop:
        return None
    return rows_between(whole, part)
