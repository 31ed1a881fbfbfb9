"""Bring the values of each forward block of a loop or a branch to its mirror image.

The rules have used them as if they were in reach. Each is now computed again at the start of the
mirror image, or recorded by the forward block. So only what the rules need takes memory.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, MemRefType, TensorType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import is_side_effect_free

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import block_of, blocks_of
from tenfold.dialect.expr import Formula
from tenfold.dialect.tensor.gradients import PassingOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import ReduceOp, ScanOp
from tenfold.dialect.tensor.reindexing import ReindexOp
from tenfold.dialect.tensor.values import BroadcastOp, ConvertOp
from tenfold.lowering.autodiff.activity import Read
from tenfold.lowering.autodiff.records import record
from tenfold.lowering.transforms.loop_carried import at_start, op_around


def erase_unused(parent: Operation) -> None:
    for block in reversed(blocks_of(parent)):
        for op in reversed(list(block.ops)):
            is_unused = op.results and all(result.first_use is None for result in op.results)
            if is_unused and not op.regions and (isinstance(op, Read) or is_side_effect_free(op)):
                erase(op)


def recall(
    flow: Operation, mirrors: Mapping[Block, Block], is_unchanged: Callable[[SSAValue], bool]
) -> None:
    """`is_unchanged` says if a reference from outside still holds what the forward loop read."""
    top = flow.parent
    assert top is not None
    for block in reversed(blocks_of(flow)):  # an inner one may need more from those around it
        if block in mirrors:
            _Recall(block, top, mirrors, is_unchanged).run()


class _Recall:
    def __init__(
        self,
        block: Block,
        top: Block,
        mirrors: Mapping[Block, Block],
        is_unchanged: Callable[[SSAValue], bool],
    ) -> None:
        self._block, self._top, self._mirrors = block, top, mirrors
        self._mirror, self._is_unchanged = mirrors[block], is_unchanged
        self._values = [*block.args, *(result for op in block.ops for result in op.results)]
        is_counted = isinstance(op_around(block), scf.ForOp)
        self._counter = block.args[0] if is_counted else None

    def run(self) -> None:
        pending = self._used_in(self._mirror)
        worth_recording = self._worth_recording(set(pending))
        found: dict[SSAValue, SSAValue] = {}
        code: dict[SSAValue, Block] = {}
        while pending:
            if (value := pending.pop()) not in found:
                cursor = Cursor(code.setdefault(value, Block()))
                cursor.location = getattr(value.owner, "location", None)
                found[value] = self._fetch(value, cursor, is_recorded=value in worth_recording)
                pending += self._used_in(cursor.block)
        start = at_start(self._mirror)
        for value in filter(code.__contains__, self._values):
            for op in list(code[value].ops):
                op.detach()
                self._mirror.insert_op_before(op, start.next_op)  # type: ignore[arg-type]
        for op in self._mirror.walk():
            if any(operand in found for operand in op.operands):
                op.operands = [found.get(operand, operand) for operand in op.operands]

    def _used_in(self, block: Block) -> list[SSAValue]:
        operands = (operand for op in block.walk() for operand in op.operands)
        return [value for value in dict.fromkeys(operands) if block_of(value) is self._block]

    def _can_repeat(self, value: SSAValue) -> bool:
        op = value.owner
        if isinstance(op, Block) or op.regions or isinstance(op, MatmulOp | ReduceOp | ScanOp):
            return False
        if isinstance(op, Read):
            return self._is_unchanged(op.operands[0])
        return isinstance(op, PassingOp) or is_side_effect_free(op)

    def _worth_recording(self, needed: set[SSAValue]) -> set[SSAValue]:
        """The values that it would take more than one new record to compute again."""
        chosen: set[SSAValue] = set()
        sources: dict[SSAValue, list[SSAValue]] = {}
        for value in self._values:
            if value is self._counter or isinstance(value.type, MemRefType):
                continue
            missing = [value]
            if isinstance(op := value.owner, Operation) and self._can_repeat(value):
                below = (source for operand in op.operands for source in sources.get(operand, ()))
                is_tensor = isinstance(value.type, TensorType)  # then scalars hardly count
                missing = [
                    source
                    for source in dict.fromkeys(below)
                    if source not in chosen
                    and (not is_tensor or isinstance(source.type, TensorType))
                ][:2]
            if value in needed and missing:
                is_form = isinstance(op, BroadcastOp | ReindexOp | ConvertOp)
                is_better = len(missing) > 1 and not (is_form or isinstance(value.type, IndexType))
                chosen.update([value] if is_better else missing)
                missing = []
            sources[value] = missing
        return chosen

    def _fetch(self, value: SSAValue, cursor: Cursor, *, is_recorded: bool) -> SSAValue:
        if value is self._counter:
            trips = Formula(cursor, op_around(self._mirror).operands[1])
            return (trips - 1 - Formula(cursor, self._mirror.args[0])).value
        if is_recorded or not self._can_repeat(value):
            return record(value, self._top, self._mirrors, cursor)
        assert isinstance(value.owner, Operation)
        return cursor.value(value.owner.clone())
