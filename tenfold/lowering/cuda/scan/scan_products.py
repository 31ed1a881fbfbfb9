"""Reduction to scan: take an ordered product from a scan, whose factors threads load together.

sequential_prod(x)  ->  prod(select(i == n - 1, cumprod(x), 1))
"""

from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.expr import Expr
from tenfold.dialect.tensor.reductions import ReduceOp
from tenfold.dialect.tensor.reindexing import IotaOp
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.rewriting import replace_op


class ScanProductsPass(FunctionPass):
    """Reduction to scan: compute a product that keeps its order as the end of a `cumprod`."""

    name = "tenfold-cuda-scan-products"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, ReduceOp) and op.sequential:
                builder, (axis,) = OpBuilder.before(op), op.axes.get_values()
                factors = Expr(builder, op.input)
                position = Expr(builder, builder.value(IotaOp.over(factors.shape, axis)))
                is_last = position == factors.shape[axis] - 1
                last = is_last.select(factors.scan("multiply", axis), 1)
                replace_op(op, last.reduce("multiply", [axis]).value)
