"""Predication: puts a block that was traced in line under an `scf.if`, and repairs SSA form.

The code after each point of failure runs only if that point has not failed. Nested, those branches
would be as deep as there are points. So they stand side by side, and each gives out what the later
ones use:

    %j = ...                            %ok2, %j = scf.if %ok1 { ...; scf.yield %in_range, %j }
    %v = load %a[%j]                               else { scf.yield %false, %zero }
                                        scf.if %ok2 { %v = load %a[%j] }
"""

from collections import defaultdict
from collections.abc import Callable

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Block, Operation, Region, SSAValue, Use
from xdsl.traits import Pure

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import terminator
from tenfold.dialect.expr import Expr
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.tensor.references import AllocOp, ReadOp, ViewOp
from tenfold.dialect.types import dtype_of, extents_of


def predicated(builder: OpBuilder, condition: SSAValue, then: Block, otherwise: Block) -> scf.IfOp:
    """The `scf.if` of two finished blocks, to be inserted with the builder.

    Other blocks may use the values of `then`, provided that they run only if it has.
    """
    end, inside = terminator(then), set(then.walk())
    pending, carried = list(then.ops), dict[SSAValue, list[Use]]()
    while pending:  # backwards, since a copy of an op uses its operands
        op = pending.pop()
        for value in op.results:
            uses = [u for u in value.uses if u.operation not in inside and u.operation.parent]
            if not uses:
                continue
            if not op.operands and (op.has_trait(Pure) or isinstance(op, AllocOp)):
                op.detach()
                builder.insert(op)
            elif isinstance(op, ViewOp | SizeOp):
                _make_again(uses, op.clone)
            elif isinstance(value.type, TensorType):
                pending += (added := _pass_through_memory(value, uses, end))
                inside.update(added)
            else:
                carried[value] = uses
    other_end = terminator(otherwise)
    unused = [_any_value(OpBuilder.before(other_end), value) for value in carried]
    count = len(end.operands)
    end.operands, other_end.operands = [*end.operands, *carried], [*other_end.operands, *unused]
    branch = scf.IfOp.create(
        operands=[condition],
        result_types=end.operand_types,
        regions=[Region(then), Region(otherwise)],
    )
    for result, uses in zip(branch.results[count:], carried.values(), strict=True):
        _redirect(uses, result)
    return branch


def _redirect(uses: list[Use], value: SSAValue) -> None:
    for user, index in [(use.operation, use.index) for use in uses]:
        user.operands[index] = value


def _make_again(uses: list[Use], make: Callable[[], Operation]) -> None:
    """Give the uses in each block an op of their own, at its start."""
    by_block: dict[Block | None, list[Use]] = defaultdict(list)
    for use in uses:
        by_block[use.operation.parent].append(use)
    for block, own in by_block.items():
        assert block is not None and block.first_op is not None
        builder = OpBuilder(block, block.first_op, own[0].operation.location)
        _redirect(own, builder.value(make()))


def _pass_through_memory(tensor: SSAValue, uses: list[Use], end: Operation) -> list[Operation]:
    """Store a tensor at the end of its block, and read it in the others. Gives the first's ops."""
    last, builder = end.prev_op, OpBuilder.before(end)
    reference = Expr(builder, tensor).stored(Layout.dense(extents_of(tensor)))
    _make_again(uses, lambda: ReadOp.of(reference))
    added: list[Operation] = []
    while last is not None and (last := last.next_op) not in (end, None):
        added.append(last)
    return added


def _any_value(builder: OpBuilder, like: SSAValue) -> SSAValue:
    dtype = dtype_of(like.type)
    if isinstance(like.type, MemRefType):
        return builder.value(ViewOp.of_buffer(builder.allocate(dtype, Layout.dense((1,)))))
    return builder.constant(dtype.type(0))
