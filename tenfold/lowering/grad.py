"""Reverse mode: replace each `tenfold.grad` with the ops that compute it.

Those are ordinary tensor ops, so they fuse like any others, and a later `tenfold.grad` can go
back through them in turn.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import is_side_effect_free
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import library_gradients
from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.formula import Formula
from tenfold.dialect.gradients import GradOp, PassingOp
from tenfold.dialect.indexed import GatherOp, ScatterOp
from tenfold.dialect.library import LibraryOp
from tenfold.dialect.program import overlaps_of
from tenfold.dialect.references import ReadOp, ViewOp, WriteOp, root_of
from tenfold.dialect.tape import Tape
from tenfold.dialect.types import dtype_of, kind_of, shape_of
from tenfold.dialect.values import BitcastOp
from tenfold.errors import TraceError
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class GradPass(FunctionPass):
    """Walk back from the output, and let each op hand its result's cotangent to its operands."""

    name = "tenfold-grad"

    def rewrite(self, function: FuncOp) -> None:
        block = function.body.block
        if not any(isinstance(op, GradOp | PassingOp) for op in block.ops):
            return
        for op in list(block.ops):
            if isinstance(op, GradOp):
                _differentiate(op, function)
        for op in reversed(list(block.ops)):
            if isinstance(op, PassingOp):
                op.result.replace_all_uses_with(op.inputs[0])
                erase(op)
            elif _is_unused(op):
                erase(op)


def _is_unused(op: Operation) -> bool:
    has_no_effect = isinstance(op, ReadOp | GatherOp) or is_side_effect_free(op)
    return bool(op.results) and has_no_effect and all(r.first_use is None for r in op.results)


def _differentiate(request: GradOp, function: FuncOp) -> None:
    ops, active = _dependent_ops(request)
    _refuse_overlap(ops, function)
    cursor = Cursor.before(request)
    tape = Tape(cursor, active)
    tape.add(request.output, Formula(cursor, request.output).like(1))
    for op in reversed(ops):
        cursor.location = op.location
        if isinstance(op, WriteOp | ScatterOp):
            if tape.has_reached(root_of(op.reference)):
                op.pull_back_effect(tape)
        elif isinstance(op, LibraryOp):
            library_gradients.pull_back(op, tape, cursor)
        elif (cotangent := tape.cotangent(op.results[0])) is not None:
            if not hasattr(op, "pull_back"):
                raise VerifyException(f"{op.name} has no rule for gradients")
            op.pull_back(cotangent, tape)

    cursor.location = request.location
    for variable, result in zip(request.variables, request.gradients, strict=True):
        cotangent = tape.cotangent(variable)
        gradient = Formula(cursor, variable).like(0) if cotangent is None else cotangent.filled()
        result.replace_all_uses_with(gradient.broadcast(shape_of(result.type)).value)
    erase(request)


def _dependent_ops(request: GradOp) -> tuple[list[Operation], set[SSAValue]]:
    """The ops before it that a variable reaches, and their results and buffers."""
    assert request.parent is not None
    active: set[SSAValue] = set(request.variables)
    ops: list[Operation] = []
    for op in request.parent.ops:
        if op is request:
            break
        inputs = (root_of(value) for inner in op.walk() for value in inner.operands)
        if isinstance(op, ViewOp | BitcastOp) or active.isdisjoint(inputs):
            continue
        if op.regions:
            raise VerifyException(f"{op.name} has no rule for gradients")
        if isinstance(op, WriteOp | ScatterOp):
            active.add(root_of(op.reference))
            ops.append(op)
        elif isinstance(op, LibraryOp):
            active.update(root_of(out.buffer) for out in library_gradients.float_outputs(op))
            ops.append(op)
        elif op.results and kind_of(dtype_of(op.results[0].type)) == "f":
            active.add(op.results[0])
            ops.append(op)
    return ops, active


def _refuse_overlap(ops: list[Operation], function: FuncOp) -> None:
    """Each buffer has a shadow of its own, so a value must not travel between two of them."""
    overlapping = overlaps_of(function)
    for op in ops:
        if isinstance(op, WriteOp | ScatterOp) and (root := root_of(op.reference)) in overlapping:
            raise TraceError(
                f"a gradient cannot follow the write to `{root.name_hint}`, which shares memory "
                "with another argument. Pass a copy of one."
            )
