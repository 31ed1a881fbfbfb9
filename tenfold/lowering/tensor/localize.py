"""Keep each tensor in one block, so that the passes which follow can take a block at a time."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import Address, LoadOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.references import ReadOp, WriteOp
from tenfold.dialect.tensor.values import ItemOp
from tenfold.dialect.types import dtype_of, extents_of
from tenfold.lowering.analysis.tensors import is_tensor
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class LocalizePass(FunctionPass):
    """A tensor goes through memory into a loop or a branch, or to become a scalar."""

    name = "tenfold-localize"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if op.regions and any(map(is_tensor, (*op.operands, *op.results))):
                raise VerifyException(f"{op.name} may carry scalars and buffers, but no tensor")
            for value in filter(is_tensor, op.results):
                if far := [use for use in value.uses if use.operation.parent is not op.parent]:
                    assert op.next_op is not None
                    reference = _stored(value, op.next_op)
                    for use in far:
                        read = Cursor.before(use.operation).value(ReadOp.of(reference))
                        use.operation.operands[use.index] = read
            if isinstance(op, ItemOp):
                load = LoadOp.of(_stored(op.input, op), Address())
                op.result.replace_all_uses_with(Cursor.before(op).value(load))
                erase(op)


def _stored(value: SSAValue, before: Operation) -> SSAValue:
    cursor = Cursor.before(before)
    reference = cursor.allocate(dtype_of(value.type), Layout.dense(extents_of(value)), "tmp")
    cursor.insert(WriteOp.of(value, reference))
    return reference
