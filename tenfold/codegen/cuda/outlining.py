"""Kernel outlining: which values the host computes, passes as parameters, or leaves to a kernel.

The host computes what it needs to branch, to allocate and to launch. It passes on what it has, and
a kernel rematerialises the rest of the arithmetic that it uses. So a scalar on the device is only
downloaded if one of those three depends on it.

    %n = addi %a, %b              host:    n = a + b; launch kernel0(n, buffer) on n blocks
    %s = gpu.scalar %buffer
    %t = multiply %s, %s          kernel0(n, buffer):
    gpu.launch blocks(%n) {           s = load buffer; t = s * s
      ... %n ... %t ... }             ... n ... t ...
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.codegen.cuda.host_arithmetic import is_index_arithmetic
from tenfold.codegen.side_tables import SideTables, failure_of
from tenfold.dialect.control_flow import blocks_in, is_flow, loops_around
from tenfold.dialect.target.gpu import LaunchOp, ScalarOp, SharedOp
from tenfold.dialect.target.persistent import is_persistent
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.lowering.transforms.loops import is_arithmetic

# A kernel's parameters may take 4 kB. More than that go through global memory.
MAX_PARAMETERS = 500


@dataclass(frozen=True)
class OutlinedKernel:
    """The interface of the kernel for one launch."""

    parameters: Sequence[SSAValue]
    rematerialized: Sequence[Operation]
    """Ops before the launch, which each thread runs first."""
    reports: bool
    """Whether it has a check, or is persistent."""
    is_guarded: bool
    """Whether a check of an earlier launch may have failed. It must then do nothing."""
    is_persistent: bool
    """If so, the address of the grid's state is a last parameter."""

    @property
    def takes_report(self) -> bool:
        """Whether two more parameters follow: the report's address, and this launch's epoch."""
        return self.reports or self.is_guarded

    @property
    def word_count(self) -> int:
        return len(self.parameters) + 2 * self.takes_report + self.is_persistent

    @property
    def is_indirect(self) -> bool:
        """Whether it takes the address of its parameters, rather than the parameters."""
        return self.word_count > MAX_PARAMETERS


class Outlining:
    """The split of one body into the values `on_host` and a kernel for each launch."""

    def __init__(self, body: FuncOp) -> None:
        self.body, self.tables = body, SideTables()
        ops = list(_outside_launches(body.body.block))
        self.on_host = _values_on_host(body, ops)
        self._position = {op: number for number, op in enumerate(ops)}
        launches = [op for op in ops if isinstance(op, LaunchOp)]
        reporting, repeating = set[LaunchOp](), set[Operation]()
        for launch in launches:
            checks = [op for op in launch.walk() if isinstance(op, CheckOp)]
            for check in checks:
                self.tables.status_of(failure_of(check))
            if checks or is_persistent(launch):
                reporting.add(launch)
                repeating.update(_flow_loops_around(launch))
        self.kernels: dict[LaunchOp, OutlinedKernel] = {}
        follows_check = False
        for launch in launches:
            is_guarded = follows_check or not repeating.isdisjoint(_flow_loops_around(launch))
            self.kernels[launch] = OutlinedKernel(
                *self._backward_slice(launch),
                launch in reporting,
                is_guarded,
                is_persistent(launch),
            )
            follows_check |= launch in reporting

    def _backward_slice(self, launch: LaunchOp) -> tuple[list[SSAValue], list[Operation]]:
        """The values that the host passes to a launch, and the ops that the kernel runs again."""
        passed, rematerialized = [], []
        seen: set[SSAValue] = set()
        pending = [value for op in launch.body.walk() for value in op.operands]
        for value in pending:
            if value in seen or launch.is_ancestor(value.owner):
                continue
            seen.add(value)
            if value in self.on_host and not isinstance(value.owner, arith.ConstantOp | ConstantOp):
                passed.append(value)
            elif isinstance(value.owner, Operation):
                rematerialized.append(value.owner)
                pending += value.owner.operands
        return passed, sorted(rematerialized, key=self._position.__getitem__)


def _flow_loops_around(op: Operation) -> Iterator[Operation]:
    assert op.parent is not None
    return filter(is_flow, loops_around(op.parent))


def _outside_launches(block: Block) -> Iterator[Operation]:
    for op in block.ops:
        yield op
        if not isinstance(op, LaunchOp):
            for inner in blocks_in(op):
                yield from _outside_launches(inner)


def _values_on_host(body: FuncOp, ops: list[Operation]) -> set[SSAValue]:
    known: set[SSAValue] = set(body.args)
    for op in reversed(ops):
        if isinstance(op, LaunchOp):
            known.add(op.blocks)
            known.update(n for i in op.body.block.ops if isinstance(i, SharedOp) for n in i.sizes)
        elif not is_arithmetic(op):
            known.update(op.operands, op.results, *(block.args for block in blocks_in(op)))
        elif op.results[0] in known and not isinstance(op, ScalarOp):
            known.update(op.operands)
    # Every thread would otherwise repeat these, some of which are divisions.
    for op in ops:
        if is_index_arithmetic(op) and known.issuperset(op.operands):
            known.update(op.results)
    return known
