"""Questions about the ops of a traced body."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.control_flow import blocks_in
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.frontend.numpy.scalars.errors import TOO_LONG
from tenfold.frontend.numpy.scalars.integers import NEGATIVE_POWER


def ops_since(last: Operation | None, block: Block) -> list[Operation]:
    """Those that have been added to the block after `last`, the newest first."""
    return list(itertools.takewhile(lambda op: op is not last, reversed(block.ops)))


def checks_in(ops: Iterable[Operation]) -> Iterator[CheckOp]:
    return (inner for op in ops for inner in op.walk() if isinstance(inner, CheckOp))


def is_for_overflow(check: CheckOp) -> bool:
    """Whether it fails where an int leaves what 64 bits can hold."""
    return check.message.data.startswith((TOO_LONG, NEGATIVE_POWER))


def may_raise(body: Block) -> bool:
    """Other than for an overflow, which a counter takes centuries to reach."""
    has_call = any(isinstance(op, LibraryOp) for op in body.walk())
    return has_call or not all(map(is_for_overflow, checks_in(body.ops)))


def needs_no_data(body: Block, inputs: Sequence[SSAValue]) -> bool:
    ops = list(body.walk())
    inside = {body, *ops, *(block for op in ops for block in blocks_in(op))}
    used = [*inputs, *(value for op in ops for value in op.operands)]
    return not any(
        isinstance(value.type, MemRefType | TensorType)
        or not (value.owner in inside or isinstance(value.owner, ConstantOp))
        for value in used
    )
