"""Reverse mode: replace each `tenfold.grad` with the ops that compute it.

Those are ordinary ops, so they fuse like any others, and a later `tenfold.grad` can go back
through them in turn.

| Module | Job |
|---|---|
| `activity` | Finds the ops that lie between the variables and the output. |
| `switches`, `rereads` | Find the formulas in which kinks may cancel. |
| `sides` | Gives those the derivatives that they have on both sides. |
| `reverse` | Walks back through them, and mirrors each loop and branch. |
| `recall`, `records` | Bring the values of a forward iteration to its mirror image. |
| `slots` | Finds the shadow of a handle. |
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.tensor.gradients import GradOp, PassingOp
from tenfold.lowering.autodiff.recall import erase_unused
from tenfold.lowering.autodiff.reverse import differentiate
from tenfold.lowering.autodiff.sides import join_sides
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class GradPass(FunctionPass):
    """Walk back from the output, and let each op hand its result's cotangent to its operands."""

    name = "tenfold-grad"

    def rewrite(self, function: FuncOp) -> None:
        if not any(isinstance(op, GradOp | PassingOp) for op in host_ops(function)):
            return
        orders = _orders(function)
        join_sides(function, orders)
        for request, order in orders.items():
            differentiate(request, function, order)
        for op in host_ops(function):
            if isinstance(op, PassingOp):
                op.result.replace_all_uses_with(op.inputs[0])
                erase(op)
        erase_unused(function)


def _orders(function: FuncOp) -> dict[GradOp, int]:
    """For each request, how many are open there: after their first variable, and not yet done."""
    place: dict[object, int] = {op: number for number, op in enumerate(function.walk())}
    starts = {
        op: min((place.get(variable.owner, -1) for variable in op.variables), default=-1)
        for op in place
        if isinstance(op, GradOp)
    }
    return {
        request: sum(start < place[request] <= place[other] for other, start in starts.items())
        for request in starts
    }
