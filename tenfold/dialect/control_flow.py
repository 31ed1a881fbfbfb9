"""The user's control flow: `scf.if`, `scf.while`, and `scf.for` over an i64.

These ops stay at every stage, around the kernels, whose own loops count in `index`. They carry
scalars and whole buffers. A block argument or a result that is a buffer is a *carried buffer*:
which memory it is, is only known when the program runs.
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.tensor.host_call import HostCallOp, is_adopted
from tenfold.dialect.tensor.references import ViewOp, root_of


def is_user_control_flow(op: Operation) -> bool:
    """Whether an op outside any kernel is one of the user's loops or branches."""
    if isinstance(op, scf.ForOp):
        return not isinstance(op.operands[0].type, IndexType)
    return isinstance(op, scf.IfOp | scf.WhileOp)


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def ops_before(op: Operation) -> Iterator[Operation]:
    """The earlier ops of its block, the nearest first."""
    while op.prev_op is not None:
        yield (op := op.prev_op)


def blocks_in(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def blocks_of(parent: Operation) -> list[Block]:
    """The blocks that the host runs in order, the outermost first."""
    blocks = blocks_in(parent)
    for block in blocks:
        blocks += [
            inner
            for op in block.ops
            if op.regions and is_user_control_flow(op)
            for inner in blocks_in(op)
        ]
    return blocks


def host_ops(parent: Operation) -> list[Operation]:
    """The ops outside any kernel, block by block."""
    return [op for block in blocks_of(parent) for op in block.ops]


def loops_around(block: Block) -> Iterator[Operation]:
    """The user's loops around a block that the host runs, from the innermost outwards."""
    parent = block.parent_op()
    while parent is not None and not isinstance(parent, FuncOp):
        if not isinstance(parent, scf.IfOp):
            yield parent
        parent = parent.parent_op()


def is_in_loop(block: Block) -> bool:
    return any(True for _ in loops_around(block))


def is_carried_buffer(value: SSAValue) -> bool:
    """Whether a value is a carried buffer."""
    owner = value.block.parent_op() if isinstance(value, BlockArgument) else value.owner
    return (
        isinstance(value.type, MemRefType)
        and isinstance(owner, Operation)
        and is_user_control_flow(owner)
    )


def is_received_buffer(value: SSAValue) -> bool:
    """Whether it is a buffer that comes with a count: one that is carried, or is from Python."""
    return is_carried_buffer(value) or is_adopted(value)


def yielded_by(block: Block) -> Sequence[SSAValue]:
    """The values that a block yields or returns, without the condition of an `scf.while`."""
    end = terminator(block)
    return end.operands[isinstance(end, scf.ConditionOp) :]


def verify_control_flow(op: scf.ForOp | scf.IfOp | scf.WhileOp) -> None:
    """Check the types that a loop or a branch passes between blocks, which xDSL mostly does not."""
    blocks, results = blocks_in(op), tuple(op.result_types)
    ends: list[type[Operation]] = [scf.YieldOp] * len(op.regions)
    if isinstance(op, scf.WhileOp):
        ends[:1] = [scf.ConditionOp]
    elif isinstance(op, scf.IfOp) and not results and not op.regions[-1].blocks:
        ends.pop()
    if [type(block.last_op) for block in blocks] != ends:
        names = " and ".join(end.name for end in ends)
        raise VerifyException(f"{op.name} needs blocks that end in {names}")
    given = [tuple(block.arg_types) for block in blocks]
    yielded = [tuple(value.type for value in yielded_by(block)) for block in blocks]
    if isinstance(op, scf.WhileOp):
        start = tuple(op.operand_types)
        fits = given == [start, results] and yielded == [results, start]
    else:
        fits = set(yielded) == {results} and (isinstance(op, scf.ForOp) or not any(given))
    if not fits:
        raise VerifyException(f"the blocks of {op.name} do not take and give the types it carries")


def incoming(value: SSAValue) -> list[SSAValue]:
    """The values that a carried value may be, as for a phi node: one for each predecessor."""
    op = value.block.parent_op() if isinstance(value, BlockArgument) else value.owner
    number: int = value.index  # type: ignore[attr-defined]
    assert isinstance(op, Operation)
    ends = [yielded_by(block) for block in blocks_in(op)]
    if isinstance(op, scf.ForOp):
        number -= isinstance(value, BlockArgument)
        ends.insert(0, op.iter_args)
    elif isinstance(op, scf.WhileOp):
        is_start = value.owner is op.before_region.block
        ends = [op.operands, ends[1]] if is_start else ends[:1]
    return [end[number] for end in ends]


def origins_of(reference: SSAValue) -> set[SSAValue]:
    """The arguments, allocations and data whose memory a reference may point into."""
    pending, seen, origins = [root_of(reference)], set(), set()
    while pending:
        if (root := pending.pop()) not in seen:
            seen.add(root)
            if is_carried_buffer(root):
                pending += map(root_of, incoming(root))
            else:
                origins.add(root)
    return origins


def escapes(buffer: SSAValue) -> bool:
    """Whether a buffer is returned, is lent to Python, or is carried by a loop or a branch."""
    for use in buffer.uses:
        user = use.operation
        if isinstance(user, ViewOp):
            if escapes(user.result):
                return True
        elif user.regions or user.has_trait(IsTerminator) or isinstance(user, HostCallOp):
            return True
    return False


def block_of(value: SSAValue) -> Block | None:
    owner = value.owner
    return owner if isinstance(owner, Block) else owner.parent
