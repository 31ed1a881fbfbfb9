"""Host-device placement: which loops and branches the host runs, and which scalars it lacks."""

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.attributes import Independent, Persistent, Serial, Strips, blocks_for
from tenfold.dialect.control_flow import (
    blocks_in,
    host_ops,
    incoming,
    is_user_control_flow,
    terminator,
)
from tenfold.dialect.target.gpu import ScalarOp
from tenfold.dialect.tensor.library import ArrayCallOp
from tenfold.dialect.tensor.references import AllocOp
from tenfold.lowering.transforms.loop_carried import carried_by


def needs_host(op: Operation) -> bool:
    """Whether a loop or a branch holds more than one thread of a kernel can or should do."""
    for inner in (op, *host_ops(op)):
        if isinstance(inner, ArrayCallOp | AllocOp | memref.AllocOp | memref.DeallocOp):
            return True
        if is_user_control_flow(inner):
            carries_buffers = any(isinstance(v.type, MemRefType) for v in carried_by(inner))
            if carries_buffers or any(m.is_on(inner) for m in (Strips, Persistent, Independent)):
                return True
        elif inner.regions and not Serial.is_on(inner):
            return True
    return False


def _steering(op: Operation) -> list[SSAValue]:
    if isinstance(op, scf.WhileOp):
        return [terminator(op.before_region.block).operands[0]]
    return list(op.operands[:3])


class Placement:
    """The placement of one function's control flow and scalars.

    A scalar is on the device if it comes from memory, unless the host must have it to steer.
    """

    def __init__(self, function: FuncOp) -> None:
        self._function = function
        self._driven = {
            op
            for op in host_ops(function)
            if is_user_control_flow(op) and needs_host(op)
            if not Persistent.is_on(op) and blocks_for(op) is None
        }
        self._downloaded = {value for op in self._driven for value in _steering(op)}
        self.on_device: set[SSAValue] = set()
        count = -1
        while count != len(self.on_device):  # what one trip puts there, the next one carries in
            count = len(self.on_device)
            self._visit(function.body.block)

    def is_known(self, value: SSAValue) -> bool:
        """Whether the host has the value at no further cost."""
        return value not in self.on_device or value in self._downloaded

    def is_on_host(self, op: Operation) -> bool:
        """Whether the host runs this loop or branch."""
        return op in self._driven or (isinstance(op, scf.IfOp) and self.is_known(op.cond))

    def blocks(self) -> list[Block]:
        """The blocks that the host runs."""
        blocks = [self._function.body.block]
        for block in blocks:
            blocks += [inner for op in block.ops if self.is_on_host(op) for inner in blocks_in(op)]
        return blocks

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            if self.is_on_host(op):
                for inner in blocks_in(op):
                    self._visit(inner)
                for value in carried_by(op):
                    is_scalar = not isinstance(value.type, MemRefType)
                    if is_scalar and not all(map(self.is_known, incoming(value))):
                        self.on_device.add(value)
            elif not Persistent.is_on(op) and (  # which posts its results to the host
                op.regions
                or isinstance(op, memref.LoadOp | ScalarOp)
                or not all(map(self.is_known, op.operands))
            ):
                self.on_device.update(v for v in op.results if not isinstance(v.type, MemRefType))
