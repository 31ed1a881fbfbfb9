"""Reverse-mode automatic differentiation, as a rewrite of the tensor stage.

The *cotangent* of a value is the derivative of the output by that value. The output's own is 1.
The *reverse sweep* visits the ops from last to first, and each op's vector-Jacobian product (VJP)
turns its result's cotangent into its operands'. For `for i in range(n): x = np.sin(x)`:

    %y = scf.for %i = 0 to %n iter_args(%x = %x0) {
      tenfold.store %x, %tape[%i]                   // added: the next trip loses %x
      %next = tenfold.sin %x
      scf.yield %next
    }
    %dx0 = scf.for %j = 0 to %n iter_args(%dnext = 1.0) {      // was: tenfold.grad %y (%x0)
      %x = tenfold.load %tape[%n - 1 - %j]
      %slope = tenfold.cos %x                       // the VJP of sin
      %dx = tenfold.multiply %dnext, %slope
      scf.yield %dx
    }

1. Activity analysis finds what lies between the variables and the output: `%x`, but not `%i`.
2. The sweep gives each loop or branch a reverse one, and applies the VJP rules inside it.
3. The rules use *primal* values, those of the forward program. In straight-line code these are
   simply in reach. One from inside a loop is recomputed in the reverse loop, or cached on a *tape*.
4. As in Enzyme, memory that is written in place gets a *shadow*, which holds its cotangents.

The result is ordinary ops. So it fuses like any other code, and a later `tenfold.grad` can go back
through it for a higher derivative.

    reverse                     the sweep, through loops and branches too; start here
    vjp_rules, library_rules    the rule of each op
    sweep                       what a rule works with
    tape                        recompute or cache
    shadow, slots, cotangent    where cotangents are summed, and their masks
    activity                    activity analysis
    switches, sides             kinks that cancel, as in `sign(x) * abs(x)`
"""

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.tensor.gradients import GradOp, IdentityOp
from tenfold.lowering.autodiff.reverse import differentiate
from tenfold.lowering.autodiff.sides import join_sides
from tenfold.lowering.autodiff.tape import erase_dead_values
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class GradPass(FunctionPass):
    """Replace each `tenfold.grad` with the ops that compute it, by reverse mode.

    %y = tenfold.sin %x                     %y = tenfold.sin %x
    %g = tenfold.grad %y (%x)       ->      %slope = tenfold.cos %x
                                            %g = tenfold.multiply %one, %slope
    """

    name = "tenfold-grad"

    def rewrite(self, function: FuncOp) -> None:
        if not any(isinstance(op, GradOp | IdentityOp) for op in host_ops(function)):
            return
        orders = _orders(function)
        join_sides(function, orders)
        for request, order in orders.items():
            differentiate(request, function, order)
        for op in host_ops(function):
            if isinstance(op, IdentityOp):
                op.result.replace_all_uses_with(op.inputs[0])
                erase(op)
        erase_dead_values(function)


def _orders(function: FuncOp) -> dict[GradOp, int]:
    """The order of each request: how many are open there, past a variable but not done."""
    position: dict[object, int] = {op: number for number, op in enumerate(function.walk())}
    starts = {
        op: min((position.get(variable.owner, -1) for variable in op.variables), default=-1)
        for op in position
        if isinstance(op, GradOp)
    }
    return {
        request: sum(
            start < position[request] <= position[other] for other, start in starts.items()
        )
        for request in starts
    }
