"""The failures and host calls that generated code refers to by number, and how it reports one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tenfold.dialect.tensor.references import CheckOp
from tenfold.llvm.builder import LValue, Value
from tenfold.llvm.operations import item, select
from tenfold.llvm.types import U8
from tenfold.runtime.program import Code, Failure, HostCall


def failure_of(op: CheckOp) -> Failure:
    return Failure(op.error.data, op.message.data, len(op.details))


@dataclass
class SideTables:
    """The tables of a body's `Code`, which grow as the body is emitted."""

    failures: list[Failure] = field(default_factory=list)
    host_calls: list[HostCall] = field(default_factory=list)

    def status_of(self, failure: Failure) -> int:
        """The status that reports a failure: one more than its position, since 0 is success."""
        if failure not in self.failures:
            self.failures.append(failure)
        return self.failures.index(failure) + 1

    def add_host_call(self, call: HostCall) -> int:
        self.host_calls.append(call)
        return len(self.host_calls) - 1

    def code(self, binary: bytes, **rest: Any) -> Code:
        return Code(binary, tuple(self.failures), tuple(self.host_calls), **rest)


@dataclass(frozen=True)
class FailureReporter:
    """Emits the stores by which any thread reports a failure: a status, and its details."""

    tables: SideTables
    status: LValue
    """Negated, as a uint32, so that the first check in the program wins on any schedule."""
    details: Value
    words_per_failure: int = 0
    """Apart, the details of two failures cannot mix when threads report them at once."""

    def fail(self, failure: Failure) -> Value:
        """Record a failure. Gives whether it takes precedence over those so far."""
        status = -self.tables.status_of(failure)
        return self.status.atomic_update("umax", status) < status

    def check(self, failure: Failure, condition: Value, details: Sequence[Value]) -> None:
        function, failed = condition.function, ~condition
        with function.when(failed.any(), rarely=True):
            first = (self.tables.status_of(failure) - 1) * self.words_per_failure
            with function.when(self.fail(failure)):
                for number, detail in enumerate(details, first):
                    item(self.details, number).set(_at_first(failed, detail))


def _at_first(mask: Value, value: Value) -> Value:
    """The first lane of `value` in which the mask is set."""
    if (lanes := mask.type.lanes) is None:
        return value
    function = mask.function
    found, flags = function.variable(value.lane(0)), mask.to(U8)
    with function.count(0, lanes) as step:
        lane = lanes - 1 - step
        found.set(select(flags.lane(lane) != 0, value.lane(lane), found.get()))
    return found.get()
