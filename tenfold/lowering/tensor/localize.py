"""Demotion to memory: keep each tensor in one block, so that later passes take a block at a time.

%t = tenfold.exp %x                %t = tenfold.exp %x
scf.for ... {               ->     tenfold.write %t, %tmp
  use(%t)                          scf.for ... { use(tenfold.read %tmp) }
}
"""

from xdsl.dialects.func import FuncOp
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import Address, LoadOp
from tenfold.dialect.tensor.references import ReadOp
from tenfold.dialect.tensor.values import ItemOp
from tenfold.lowering.analysis.tensors import is_tensor
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.rewriting import after, redirect, replace_op
from tenfold.lowering.transforms.staging import store_tensor


class LocalizePass(FunctionPass):
    """Demotion to memory: store each tensor that enters a loop or a branch, or becomes a scalar."""

    name = "tenfold-localize"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if op.regions and any(map(is_tensor, (*op.operands, *op.results))):
                raise VerifyException(f"{op.name} may carry scalars and buffers, but no tensor")
            for value in filter(is_tensor, op.results):
                if far := [use for use in value.uses if use.operation.parent is not op.parent]:
                    reference = store_tensor(after(op), value)
                    for use in far:
                        redirect([use], OpBuilder.before(use.operation).value(ReadOp.of(reference)))
            if isinstance(op, ItemOp):
                builder = OpBuilder.before(op)
                replace_op(op, builder.value(LoadOp.of(store_tensor(builder, op.input), Address())))
