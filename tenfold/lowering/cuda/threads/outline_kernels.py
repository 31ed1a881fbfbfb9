"""Kernel outlining: decide what the host computes, and what each launch takes as parameters.

    %n = addi %a, %b                         %n = addi %a, %b
    %s = gpu.scalar %buffer                  gpu.launch args(%n, %buffer) in (%n, 256) {
    %t = multiply %s, %s             ->        %s = gpu.scalar %buffer
    gpu.launch in (%n, 256) {                  %t = multiply %s, %s
      ... %n ... %t ...                        ... %n ... %t ...
    }                                        }

The host computes what it needs to branch, to allocate and to launch, and passes on what it has.
The rest of the arithmetic sinks into each launch that uses it. So a scalar on the device is only
downloaded if one of those three depends on it.
"""

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import erase
from tenfold.dialect.control_flow import blocks_in
from tenfold.dialect.target.gpu import LaunchOp, ScalarOp, SharedOp, outside_launches
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.lowering.analysis.dataflow import is_arithmetic, is_index_arithmetic
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.rewriting import ValueMap


class OutlineKernelsPass(FunctionPass):
    """Kernel outlining: list each launch's parameters, and sink all other arithmetic into it."""

    name = "tenfold-cuda-outline-kernels"

    def rewrite(self, function: FuncOp) -> None:
        ops = list(outside_launches(function.body.block))
        if not (launches := [op for op in ops if isinstance(op, LaunchOp)]):
            return
        on_host, position = _values_on_host(function, ops), {op: n for n, op in enumerate(ops)}
        for launch in launches:
            parameters, sunk = _backward_slice(launch, on_host)
            _sink(sorted(sunk, key=position.__getitem__), launch)
            if sunk or set(parameters) != set(launch.parameters):  # or else it is outlined
                launch.operands = (launch.blocks, *parameters)
        for op in reversed(ops):
            if is_arithmetic(op) and not any(result.uses for result in op.results):
                erase(op)


def _values_on_host(function: FuncOp, ops: list[Operation]) -> set[SSAValue]:
    known: set[SSAValue] = set(function.args)
    for op in reversed(ops):
        if isinstance(op, LaunchOp):
            known.update([op.blocks], *(i.sizes for i in op.body.ops if isinstance(i, SharedOp)))
        elif not is_arithmetic(op):
            known.update(op.operands, op.results, *(block.args for block in blocks_in(op)))
        elif op.results[0] in known and not isinstance(op, ScalarOp):
            known.update(op.operands)
    # Every thread would otherwise repeat these, some of which are divisions.
    for op in ops:
        if is_index_arithmetic(op) and known.issuperset(op.operands):
            known.update(op.results)
    return known


def _backward_slice(
    launch: LaunchOp, on_host: set[SSAValue]
) -> tuple[list[SSAValue], list[Operation]]:
    """The values that the host passes to a launch, and the ops that the launch must run itself."""
    passed, sunk = [], []
    seen: set[SSAValue] = set()
    pending = [value for op in launch.body.walk() for value in op.operands]
    for value in pending:
        if value in seen or launch.is_ancestor(value.owner):
            continue
        seen.add(value)
        if value in on_host and not isinstance(value.owner, arith.ConstantOp | ConstantOp):
            passed.append(value)
        elif isinstance(value.owner, Operation):
            sunk.append(value.owner)
            pending += value.owner.operands
    return passed, sunk


def _sink(ops: list[Operation], launch: LaunchOp) -> None:
    """Copy ops to the start of a launch, whose body then uses the copies."""
    block, copies = launch.body.block, ValueMap()
    users = list(launch.body.walk())
    if ops and block.first_op is not None:
        block.insert_ops_before([op.clone(copies) for op in ops], block.first_op)
    for user in users:
        if not copies.keys().isdisjoint(user.operands):
            user.operands = [copies.get(value, value) for value in user.operands]
