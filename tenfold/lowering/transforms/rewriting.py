"""Moving, replacing, cloning and hoisting ops, at any stage."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from xdsl.dialects import memref
from xdsl.ir import Block, Operation, SSAValue, Use

from tenfold.dialect.builder import OpBuilder, erase
from tenfold.lowering.analysis.dataflow import backward_slice

# For each value of the old code, the one that takes its part in a copy.
ValueMap = dict[SSAValue, SSAValue]


def after(op: Operation) -> OpBuilder:
    """A builder just below an op, with the source location of the op that follows."""
    assert op.next_op is not None
    return OpBuilder.before(op.next_op)


def move(ops: Iterable[Operation], builder: OpBuilder) -> None:
    """Move ops to the builder, in order. They keep their source locations."""
    location, builder.location = builder.location, None
    for op in ops:
        op.detach()
        builder.insert(op)
    builder.location = location


def replace_values(old: Iterable[SSAValue], new: Iterable[SSAValue]) -> None:
    for value, replacement in zip(old, new, strict=True):
        value.replace_all_uses_with(replacement)


def replace_op(op: Operation, *results: SSAValue) -> None:
    """Erase an op, and give its users these values in place of its results."""
    replace_values(op.results, results)
    erase(op)


def redirect(uses: Iterable[Use], value: SSAValue) -> None:
    """Replace a value in only some of its uses, such as those that it had before a rewrite."""
    for use in uses:
        use.operation.operands[use.index] = value


def clone_ops(
    ops: Iterable[Operation],
    builder: OpBuilder,
    values: ValueMap,
    instead: Mapping[Any, Callable[[], SSAValue]] | None = None,
) -> None:
    """Copy ops to the builder, which takes on their source locations, and note it in `values`.

    An op that is listed in `instead` is not copied: its entry builds what replaces its result.
    """
    for op in ops:
        builder.location = op.location
        if instead and op in instead:
            values[op.results[0]] = instead[op]()
        else:
            builder.insert(op.clone(values))


def clone_slice(
    value: SSAValue, ops: Iterable[Operation], builder: OpBuilder, values: ValueMap
) -> SSAValue:
    """Compute a value again at the builder, by copying its backward slice among `ops`.

    The slice stops at what `values` already has. The copies get the builder's location, if any.
    """
    for op in backward_slice(value, ops, values):
        builder.insert(op.clone(values))
    return values.get(value, value)


def hoist_invariants(
    parent: Operation,
    ops: Iterable[Operation],
    may_move: Callable[[Operation], bool] = lambda _: True,
) -> None:
    """Move out of `parent` those of `ops` whose operands all come from outside it.

    The caller answers for their effects. An op goes before `parent`, and a `dealloc` after it.
    """
    block = parent.parent
    assert block is not None
    for op in list(ops):
        if not any(parent.is_ancestor(value.owner) for value in op.operands) and may_move(op):
            op.detach()
            is_release = isinstance(op, memref.DeallocOp)
            (block.insert_op_after if is_release else block.insert_op_before)(op, parent)


def escaping_uses(op: Operation, block: Block) -> Iterator[tuple[SSAValue, list[Use]]]:
    """Each result of an op that has just been moved into `block`, with its uses outside that."""
    for value in op.results:
        if later := [use for use in value.uses if not block.is_ancestor(use.operation)]:
            yield value, later
