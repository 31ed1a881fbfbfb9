"""Instrumentation points: the sections that a profile times, and the source lines that share each.

A *section* is a kernel, a call to Python, a tight loop, or a run of scalar code between those. A
*tight* loop holds only scalar code. A probe inside it would keep LLVM from vectorising it.

The costs by which lines share a section are taken at the fused stage, which still has the sizes.
Each statement's ops get its number as the column of their locations, and passes hand that on.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import FileLineColLoc, IntAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation

from tenfold.dialect.builder import known_index
from tenfold.dialect.control_flow import blocks_in, host_ops, is_user_control_flow
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.kernel.accesses import AccessOp, ClampOp, LoadOp, StoreOp
from tenfold.dialect.kernel.gemm import GemmOp
from tenfold.dialect.kernel.kernels import KernelOp, ScanStepOp, contraction_in
from tenfold.dialect.target.gpu import LaunchOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.library import ArrayCallOp, LibraryOp
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.lowering.analysis.cost import cost_of, is_tiny
from tenfold.lowering.analysis.dataflow import contains
from tenfold.lowering.analysis.kernels import points_of
from tenfold.lowering.analysis.nests import loops_in

Line = tuple[str, int]
"""A file and a line in it."""

# What a user's loop inside a section is taken to make.
LIKELY_TRIPS = 32


@dataclass(eq=False)
class Section:
    """The code from one probe to the next."""

    first: Operation
    loop: Section | None
    """The outermost loop around it."""
    loop_lines: tuple[Line, ...]
    """Of the loops that it is, or is in, the outermost first."""
    call: HostCallOp | LibraryOp | None = None
    is_kernel: bool = False
    is_parallel: bool = False
    """Whether it may use several threads. On the CPU, its sizes decide when it runs."""
    ordered: Line | None = None
    """The line of a scan or a scatter in it, which keeps the rest in order too."""
    costs: dict[Line, float] = field(default_factory=dict)
    """Of one run, by line. It is empty if no op has a location."""


class CostsByLine:
    """The cost model's count for each line of each statement in a fused function."""

    def __init__(self, function: FuncOp) -> None:
        """This changes the columns of the function's locations."""
        self._costs: dict[Attribute, float] = defaultdict(float)
        self._looped: set[Attribute] = set()
        self.ordered: set[Attribute] = set()
        for number, statement in enumerate(host_ops(function), 1):
            for op in statement.walk() if isinstance(statement, KernelOp) else [statement]:
                if isinstance(at := op.location, FileLineColLoc):
                    op.location = FileLineColLoc(at.filename, at.line, IntAttr(number))
            self._count(statement, 1)

    def _count(self, op: Operation, repeats: int) -> None:
        if not isinstance(op, KernelOp):
            is_work = isinstance(op, AccessOp | ArrayCallOp | ConvertOp | ScanStepOp)
            if is_work or primitive_of(op) is not None or _is_loop(op):
                self._charge(_charged_for(op), repeats, cost_of(op))
            return
        repeats *= max(points_of(op), 1)
        if (contraction := contraction_in(op)) is not None:  # its factors are packed beforehand
            self._charge(contraction, repeats, 1)
            return
        if op.results:
            self._charge(op, repeats, len(op.results))
        for inner in op.body.block.ops:
            self._count(inner, repeats)
            if op.sequential and isinstance(inner, ScanStepOp | ClampOp):
                self.ordered.add(inner.location)

    def _charge(self, op: Operation, repeats: int, cost: int) -> None:
        self._costs[op.location] += repeats * cost
        if repeats > 1 or _is_loop(op):
            self._looped.add(op.location)

    def of(self, op: Operation) -> dict[Attribute, float]:
        """By location, the costs of what an op of the target stage has been made from."""
        if op.location in self._looped and not (op.regions or isinstance(op, ArrayCallOp)):
            return {}  # it only prepares for that loop
        found: dict[Attribute, float] = {}
        pending = [(op, 1)]
        for inner, repeats in pending:
            repeats *= LIKELY_TRIPS if _is_loop(inner) else 1
            if cost := repeats * self._costs.get(inner.location, 0):
                found[inner.location] = max(cost, found.get(inner.location, 0))
            pending += [(each, repeats) for block in blocks_in(inner) for each in block.ops]
        return found


def sections_of(body: FuncOp, costs: CostsByLine) -> list[Section]:
    """The sections of a body at the target stage, in program order."""
    sections: list[Section] = []

    def visit(block: Block, loop: Section | None, lines: tuple[Line, ...]) -> None:
        start: Operation | None = None  # of the allocations and sizes that belong to what follows
        run: Section | None = None
        counted: set[Attribute] = set()
        for op in block.ops:
            start = start or (None if isinstance(op, memref.DeallocOp) else op)
            if _is_scalar(op):
                if more := {at: n for at, n in costs.of(op).items() if at not in counted}:
                    if run is None:
                        sections.append(run := Section(start or op, loop, lines))
                    _add(run, more)
                    counted.update(more)
                continue
            first, start, run = start or op, None, None
            inside = (*lines, *filter(None, [_line_of(op)])) if _is_loop(op) else lines
            if is_user_control_flow(op) and not _is_tight(op):
                outermost = loop
                if loop is None and _is_loop(op):
                    sections.append(outermost := Section(first, None, inside))
                    _add(outermost, {op.location: 1})
                for inner in blocks_in(op):
                    visit(inner, outermost, inside)
            elif isinstance(op, HostCallOp | LibraryOp):
                sections.append(Section(op, loop, inside, call=op))
                _add(sections[-1], {op.location: 1})
            else:
                is_parallel = any(map(_is_parallel, op.walk()))
                kernel = Section(first, loop, inside, is_kernel=True, is_parallel=is_parallel)
                sections.append(kernel)
                ordered = (inner for inner in op.walk() if inner.location in costs.ordered)
                kernel.ordered = next(map(_line_of, ordered), None)
                _add(kernel, costs.of(op) or {op.location: 1})

    visit(body.body.block, None, ())
    return sections


def _charged_for(op: Operation) -> Operation:
    """The op that pays for a kernel's load or store, whose own line may only have caused it."""
    if not isinstance(op.parent_op(), KernelOp):
        return op
    if isinstance(op, LoadOp) and op.result.first_use is not None:
        user = op.result.first_use.operation
        return user if primitive_of(user) or isinstance(user, AccessOp | ScanStepOp) else op
    if isinstance(op, StoreOp) and not any(isinstance(v.owner, ClampOp) for v in op.operands):
        value = op.value.owner
        if isinstance(value, Operation) and value.parent is op.parent:
            return op if isinstance(value, LoadOp) else value
    return op


def _line_of(op: Operation) -> Line | None:
    at = op.location
    return (at.filename.data, at.line.data) if isinstance(at, FileLineColLoc) else None


def _add(section: Section, costs: dict[Attribute, float]) -> None:
    for at, cost in costs.items():
        if isinstance(at, FileLineColLoc):
            line = at.filename.data, at.line.data
            section.costs[line] = section.costs.get(line, 0) + cost


def _is_loop(op: Operation) -> bool:
    return is_user_control_flow(op) and not isinstance(op, scf.IfOp)


def _is_parallel(op: Operation) -> bool:
    if isinstance(op, LaunchOp):
        return (known_index(op.blocks), op.threads) != (1, 1)
    if isinstance(op, scf.ParallelOp):
        return list(map(known_index, op.operands)) != [0, 1, 1]
    return isinstance(op, GemmOp)


def _is_scalar(op: Operation) -> bool:
    """Whether it is a few instructions. So is a kernel that LLVM unrolls into registers."""
    if isinstance(op, scf.IfOp):
        return _is_tight(op)
    if not op.regions:
        return not isinstance(op, ArrayCallOp)
    if _is_loop(op) or contains(op, LaunchOp) or any(map(_is_parallel, op.walk())):
        return False
    return all(is_tiny(known_index(loop.ub)) for loop in loops_in([op]))


def _is_tight(op: Operation) -> bool:
    return all(_is_scalar(inner) for block in blocks_in(op) for inner in block.ops)
