"""Only a kernel can reach a GPU's memory, so all scalar code that does must be in one."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import blocks_in, is_flow
from tenfold.dialect.kernel.kernels import SERIAL
from tenfold.dialect.layout import buffer_type
from tenfold.dialect.target.gpu import LaunchOp, ScalarOp
from tenfold.dialect.target.persistent import PERSISTENT
from tenfold.dialect.tensor.references import AllocOp, CheckOp
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.lowering.cuda.threads.placement import Placement
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loop_carried import carried_by


@dataclass(frozen=True)
class WrapScalarsPass(FunctionPass):
    """Make a launch of one thread of each run of such ops, loops and branches included.

    A run with a fold or a sequential kernel becomes a nest of one point, which a team may share.
    A value that is needed later waits in a *cell*, a buffer that is written once, and the host's
    loops carry such cells. Other arithmetic stays outside, and each kernel repeats what it uses.
    """

    name = "tenfold-cuda-wrap-scalars"

    def rewrite(self, function: FuncOp) -> None:
        placement, cells = Placement(function), _Cells()
        blocks = placement.blocks()
        flow = [op for block in blocks for op in block.ops if placement.is_on_host(op)]
        for value in (value for op in flow for value in carried_by(op)):
            if value in placement.on_device:
                placement.on_device.add(cells.carry(value))
        for op in flow:
            cells.hand_over(op)
        runs = [run for block in blocks for run in _runs_in(block, placement, cells.stores)]
        for wrapper in [run.wrap() for run in runs]:
            cells.hand_on(wrapper)


@dataclass
class _Run:
    ops: list[Operation] = field(default_factory=list)
    values: set[SSAValue] = field(default_factory=set)
    has_team: bool = False
    may_stop: bool = False
    """At a check or a branch. A team must stay together, so it cannot."""

    def takes(self, op: Operation) -> bool:
        if _is_for_a_team(op):  # the host picks the team's size, and so needs the extents
            inputs = (value for inner in op.walk() for value in inner.operands)
            return not self.may_stop and not any(v in self.values and _is_layout(v) for v in inputs)
        return not self.has_team or loops.is_arithmetic(op) or not (self.may_stop or op.regions)

    def add(self, op: Operation) -> None:
        self.ops.append(op)
        self.values.update(op.results)
        self.has_team |= _is_for_a_team(op)
        self.may_stop |= any(isinstance(inner, CheckOp) for inner in op.walk())
        self.may_stop |= bool(op.regions) and not _is_for_a_team(op)

    def wrap(self) -> Operation:
        freed, op = [], self.ops[0]
        while op is not self.ops[-1]:
            freed += [op] if isinstance(op, memref.DeallocOp) else []
            assert op.next_op is not None
            op = op.next_op
        assert op.next_op is not None
        outside = Cursor.before(op.next_op)
        outside.location = self.ops[0].location
        if self.has_team:
            _, inside = loops.new_parallel_loop(outside, 1, "once")
        else:
            inside = Cursor(outside.insert(LaunchOp.of(outside.index(1), 1)).body.block)
        loops.move(self.ops, inside)
        loops.move(freed, outside)
        wrapper = inside.block.parent_op()
        assert wrapper is not None
        return wrapper


def _is_for_a_team(op: Operation) -> bool:
    return isinstance(op, scf.ForOp) and not is_flow(op) and SERIAL not in op.attributes


def _is_layout(value: SSAValue) -> bool:
    return value.type == INDEX or isinstance(value.type, MemRefType)


def _runs_in(block: Block, placement: Placement, cell_stores: set[Operation]) -> list[_Run]:
    """A store to a cell stays with the op before it, since it is harmless after a failed check."""
    runs = [_Run()]
    for op in block.ops:
        is_dependent = not runs[-1].values.isdisjoint(op.operands)
        if loops.is_arithmetic(op):
            if is_dependent:
                runs[-1].add(op)
        elif not placement.is_on_host(op) and _is_scalar_code(op, placement):
            if op not in cell_stores and not runs[-1].takes(op):
                runs.append(_Run())
            runs[-1].add(op)
        elif is_dependent or not isinstance(op, AllocOp | memref.AllocOp | memref.DeallocOp):
            runs.append(_Run())
    return [run for run in runs if run.ops]


def _is_scalar_code(op: Operation, placement: Placement) -> bool:
    if PERSISTENT in op.attributes:
        return False
    if isinstance(op, CheckOp):
        return not all(map(placement.is_known, op.operands))
    if _is_for_a_team(op):
        is_launched = any(isinstance(inner, LaunchOp) for inner in op.walk())
        return loops.PARALLEL not in op.attributes and not is_launched
    return isinstance(op, memref.LoadOp | memref.StoreOp | scf.ForOp) or is_flow(op)


class _Cells:
    def __init__(self) -> None:
        self._holding: dict[SSAValue, SSAValue] = {}
        self.stores: set[Operation] = set()

    def carry(self, value: SSAValue) -> SSAValue:
        """Make a cell of a block argument or a result, and give the scalar in it."""
        uses, owner = list(value.uses), value.owner
        cell = Rewriter.replace_value_with_new_type(value, buffer_type(dtype_of(value.type)))
        first = owner.first_op if isinstance(owner, Block) else owner.next_op
        assert first is not None
        scalar = Cursor.before(first).value(ScalarOp.of(cell), cell.name_hint)
        for use in uses:
            use.operation.operands[use.index] = scalar
        self._holding[scalar] = cell
        return scalar

    def hand_over(self, op: Operation) -> None:
        """Wherever a loop or a branch now takes a cell, give it one."""
        ends = [block.last_op for block in blocks_in(op) if block.last_op is not None]
        for user in ends if isinstance(op, scf.IfOp) else [op, *ends]:
            restarts = isinstance(op, scf.WhileOp) and not isinstance(user, scf.ConditionOp)
            targets = blocks_in(op)[0].args if restarts else op.results
            for number, target in enumerate(targets, len(user.operands) - len(targets)):
                if (value := user.operands[number]).type != target.type:
                    user.operands[number] = self._cell_for(value, user)

    def _cell_for(self, value: SSAValue, user: Operation) -> SSAValue:
        """A value is stored as soon as it is made, where the store may join the same run."""
        if value in self._holding:
            return self._holding[value]
        is_near = not isinstance(value, BlockArgument) and value.owner.parent is user.parent
        place = value.owner.next_op if is_near and isinstance(value.owner, Operation) else user
        assert place is not None
        cursor = Cursor.before(place)
        cell = _stored(value, cursor, cursor)
        assert place.prev_op is not None
        self.stores.add(place.prev_op)
        if is_near:
            self._holding[value] = cell
        return cell

    def hand_on(self, wrapper: Operation) -> None:
        """Give later ops what they need from a run. They work out sizes and views anew."""
        block, following = blocks_in(wrapper)[0], wrapper.next_op
        assert following is not None
        end = Cursor(block, None if isinstance(wrapper, LaunchOp) else block.last_op)
        end.location = wrapper.location
        for op in reversed(list(block.ops)):
            for value in op.results:
                later = [use for use in value.uses if not wrapper.is_ancestor(use.operation)]
                if not later:
                    continue
                if _is_layout(value) and not op.regions:
                    following = Cursor.before(following).insert(op.clone())
                else:
                    cell = self._holding.get(value) or _stored(value, Cursor.before(wrapper), end)
                    following = Cursor.before(following).insert(ScalarOp.of(cell))
                (copy,) = following.results
                copy.name_hint = value.name_hint
                for use in later:
                    use.operation.operands[use.index] = copy
            if loops.is_arithmetic(op) and op.results[0].first_use is None:
                erase(op)


def _stored(value: SSAValue, on_host: Cursor, on_device: Cursor) -> SSAValue:
    cell = loops.new_buffer(on_host, dtype_of(value.type), 1, "cell")
    loops.store(on_device, value, loops.new_view(on_host, cell, [], []), [])
    return cell
