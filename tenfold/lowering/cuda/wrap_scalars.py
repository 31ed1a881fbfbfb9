"""Only a kernel can reach a GPU's memory, so all work on it must be in a parallel nest."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.gpu import LaunchOp
from tenfold.dialect.library import LibraryOp
from tenfold.dialect.references import CheckOp
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.lowering import loops
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class WrapScalarsPass(FunctionPass):
    """Put each run of such ops into a parallel loop of one iteration.

    A value that a later run needs waits in a buffer, so the host never waits for it. Arithmetic
    on the function's own scalars stays outside, and each kernel repeats the part that it uses.
    """

    name = "tenfold-cuda-wrap-scalars"

    def rewrite(self, function: FuncOp) -> None:
        runs: list[list[Operation]] = [[]]
        loaded: set[SSAValue] = set()
        may_have_failed = False
        for op in function.body.block.ops:
            if loops.PARALLEL in op.attributes or any(
                isinstance(i, LaunchOp | LibraryOp) for i in op.walk()
            ):
                runs.append([])
            elif isinstance(
                op, memref.LoadOp | memref.StoreOp | CheckOp | scf.ForOp
            ) or not loaded.isdisjoint(op.operands):
                if may_have_failed and loops.writes_arguments(op):
                    runs.append([])  # only the host can stop the program, between launches
                    may_have_failed = False
                may_have_failed |= any(isinstance(inner, CheckOp) for inner in op.walk())
                runs[-1].append(op)
                loaded.update(op.results)
        for wrapper in [_wrap(run) for run in runs if run]:
            for op in loops.body_of(wrapper):
                for result in op.results:
                    _hand_on(result, wrapper)


def _wrap(run: list[Operation]) -> scf.ForOp:
    freed, op = [], run[0]
    while op is not run[-1]:
        freed += [op] if isinstance(op, memref.DeallocOp) else []
        assert op.next_op is not None
        op = op.next_op
    assert op.next_op is not None
    outside = Cursor.before(op.next_op)
    outside.location = run[0].location
    _, inside = loops.new_parallel_loop(outside, 1, "once")
    loops.move(run, inside)
    loops.move(freed, outside)
    wrapper = inside.block.parent_op()
    assert isinstance(wrapper, scf.ForOp)
    return wrapper


def _hand_on(value: SSAValue, wrapper: scf.ForOp) -> None:
    later = [use for use in value.uses if not wrapper.is_ancestor(use.operation)]
    if not later:
        return
    end = Cursor.before(loops.end_of(wrapper))
    number = end.value(arith.IndexCastOp(value, i64)) if value.type == INDEX else value
    before = Cursor.before(wrapper)
    buffer = loops.new_buffer(before, dtype_of(number.type), 1, "scalar")
    view = loops.new_view(before, buffer, [], [])
    loops.store(end, number, view, [])
    for use in later:
        cursor = Cursor.before(use.operation)
        copy = loops.load(cursor, view, [])
        if value.type == INDEX:
            copy = cursor.value(arith.IndexCastOp(copy, INDEX))
        use.operation.operands[use.index] = copy
