"""The calling convention of each kernel: its parameters, and the words that report failures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.codegen.side_tables import SideTables, failure_of
from tenfold.dialect.control_flow import is_user_control_flow, loops_around
from tenfold.dialect.target.gpu import LaunchOp, outside_launches
from tenfold.dialect.target.persistent import is_persistent
from tenfold.dialect.tensor.references import CheckOp

# A kernel's parameters may take 4 kB. More than that go through global memory.
MAX_PARAMETERS = 500


@dataclass(frozen=True)
class KernelInterface:
    """The words that the kernel for one launch takes."""

    parameters: Sequence[SSAValue]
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


class Interfaces:
    """The interface of each of a body's `kernels`, and the side tables that they fill."""

    def __init__(self, body: FuncOp) -> None:
        self.body, self.tables = body, SideTables()
        launches = [op for op in outside_launches(body.body.block) if isinstance(op, LaunchOp)]
        reporting, repeating = set[LaunchOp](), set[Operation]()
        for launch in launches:
            checks = [op for op in launch.walk() if isinstance(op, CheckOp)]
            for check in checks:
                self.tables.status_of(failure_of(check))
            if checks or is_persistent(launch):
                reporting.add(launch)
                repeating.update(_user_loops_around(launch))
        self.kernels: dict[LaunchOp, KernelInterface] = {}
        follows_check = False
        for launch in launches:
            is_guarded = follows_check or not repeating.isdisjoint(_user_loops_around(launch))
            self.kernels[launch] = KernelInterface(
                launch.parameters, launch in reporting, is_guarded, is_persistent(launch)
            )
            follows_check |= launch in reporting


def _user_loops_around(op: Operation) -> Iterator[Operation]:
    assert op.parent is not None
    return filter(is_user_control_flow, loops_around(op.parent))
