"""The end of bufferization: give each temporary memory for just as long as it is live.

    %t = tenfold.alloc                 A
    A                          ->      %t = memref.alloc
    B(%t); C(%t)                       B(%t); C(%t)
    D                                  memref.dealloc %t; D

The runtime's pool then reuses the memory.
"""

from xdsl.dialects import memref
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.control_flow import blocks_of, is_received_buffer
from tenfold.dialect.target.gpu import ScalarOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.references import AllocOp
from tenfold.lowering.analysis.dataflow import is_arithmetic
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.rewriting import after


class AssignBuffersPass(FunctionPass):
    """Bufferization: allocate each temporary before its first use, and free it after its last."""

    name = "tenfold-assign-buffers"

    def rewrite(self, function: FuncOp) -> None:
        position = {op: number for number, op in enumerate(function.walk())}
        for op in position:
            if not isinstance(op, AllocOp) or (block := op.parent) is None:
                continue
            if users := sorted(_users(op.result, block), key=position.__getitem__):
                alloc = memref.AllocOp(op.sizes, [], op.result.type)
                buffer = OpBuilder.before(users[0]).value(alloc, op.result.name_hint)
                op.result.replace_all_uses_with(buffer)
                _free_after(users[-1], buffer)
            erase(op)
        for block in blocks_of(function):
            values = (*block.args, *(value for op in block.ops for value in op.results))
            for carried in filter(is_received_buffer, values):
                _free_carried(carried, block)


def _free_after(user: Operation, buffer: SSAValue) -> None:
    """Free a buffer after its last user. What a block returns or yields is let go as it ends."""
    if user.next_op is not None:
        after(user).insert(memref.DeallocOp.get(buffer))


def _free_carried(carried: SSAValue, block: Block) -> None:
    users = _users(carried, block)
    if any(isinstance(user, memref.DeallocOp) for user in users):
        return
    if last := next((op for op in reversed(block.ops) if op in users or op is carried.owner), None):
        _free_after(last, carried)
    else:
        OpBuilder(block, block.first_op).insert(memref.DeallocOp.get(carried))


def _users(buffer: SSAValue, block: Block) -> set[Operation]:
    """The ops of `block` that use the buffer or a view of it, themselves or in their regions."""
    users, values = set(), [buffer]
    for value in values:
        for use in value.uses:
            op = use.operation
            if (outermost := block.find_ancestor_op_in_block(op)) is not None:
                users.add(outermost)
            if not (op.regions or isinstance(op, HostCallOp)) and _passes_on(op, value):
                values += [result for result in op.results if result not in values]
    return users


def _passes_on(op: Operation, value: SSAValue) -> bool:
    """Whether the op's results keep the value's memory alive.

    A view does. So does a GPU's scalar, since kernels load it and repeat arithmetic on it.
    """
    if isinstance(value.type, MemRefType):
        return isinstance(op, ScalarOp) or any(isinstance(t, MemRefType) for t in op.result_types)
    return is_arithmetic(op)
