"""Loop-carried values: adding some to a loop or a branch, which stays the same object."""

from collections.abc import Callable, Sequence

from xdsl.dialects import scf
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue, SSAValues

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import blocks_in, terminator

Values = Sequence[SSAValue]


def carried_by(op: Operation) -> list[SSAValue]:
    """The block arguments and results of a loop or a branch, less a loop's counter."""
    arguments = [argument for block in blocks_in(op) for argument in block.args]
    return [*arguments[isinstance(op, scf.ForOp) :], *op.results]


def op_around(block: Block) -> Operation:
    op = block.parent_op()
    assert op is not None
    return op


def at_end(block: Block) -> OpBuilder:
    return OpBuilder.before(terminator(block))


def at_start(block: Block) -> OpBuilder:
    assert block.first_op is not None
    return OpBuilder.before(block.first_op)


def add_arguments(block: Block, types: Sequence[Attribute]) -> Values:
    return [block.insert_arg(type, len(block.args)) for type in types]


def add_results(op: Operation, types: Sequence[Attribute]) -> Values:
    results = [OpResult(type, op, n) for n, type in enumerate(types, len(op.results))]
    op.results = SSAValues((*op.results, *results))
    return results


def add_operands(op: Operation | None, values: Values) -> None:
    assert op is not None
    op.operands = [*op.operands, *values]


def blocks_down_to(block: Block, outer: Block) -> list[Block]:
    """The blocks from just inside `outer` down to the block itself."""
    blocks = []
    while block is not outer:
        blocks.append(block)
        parent = op_around(block).parent
        assert parent is not None
        block = parent
    return blocks[::-1]


def threaded(path: Sequence[Block], values: Values, update: Callable[[Values], Values]) -> Values:
    """Carry values through nested blocks. They change each time that the innermost one runs."""
    if not path:
        return update(values)
    op, types = op_around(path[0]), [value.type for value in values]
    is_loop = not isinstance(op, scf.IfOp)
    if is_loop:
        add_operands(op, values)
    elif not op.regions[1].blocks:
        op.regions[1].add_block(Block([scf.YieldOp()]))
    for block in blocks_in(op):
        own = add_arguments(block, types) if is_loop else values
        add_operands(block.last_op, threaded(path[1:], own, update) if block is path[0] else own)
    return add_results(op, types)
