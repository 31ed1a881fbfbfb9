"""Take a sequential product from a scan, whose factors a team of threads loads together."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.expr import Formula
from tenfold.dialect.tensor.reductions import ReduceOp
from tenfold.dialect.tensor.reindexing import IotaOp
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class ScanProductsPass(FunctionPass):
    """sequential_prod(x)  ->  prod(select(i == n - 1, cumprod(x), 1))"""

    name = "tenfold-cuda-scan-products"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, ReduceOp) and op.sequential:
                cursor, (axis,) = Cursor.before(op), op.axes.get_values()
                factors = Formula(cursor, op.input)
                place = Formula(cursor, cursor.value(IotaOp.over(factors.shape, axis)))
                is_last = place == factors.shape[axis] - 1
                last = is_last.select(factors.scan("multiply", axis), 1)
                op.result.replace_all_uses_with(last.reduce("multiply", [axis]).value)
                erase(op)
