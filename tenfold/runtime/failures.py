"""How generated code reports an error: a status, and a few numbers for its message."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

from tenfold.dialect.tensor.references import CheckOp
from tenfold.llvm.builder import Cell, item
from tenfold.llvm.values import U8, Value, select


@dataclass(frozen=True)
class Failure:
    error: str
    """The name of a built-in exception."""
    message: str
    detail_count: int = 0


class Failures:
    """What one program can raise. Status 0 is success, and each failure has the next number."""

    def __init__(self, *first: Failure) -> None:
        self._listed = list(first)

    def __len__(self) -> int:
        return len(self._listed)

    def as_rows(self) -> list[tuple[str, str, int]]:
        return list(map(astuple, self._listed))

    @staticmethod
    def from_rows(rows: Iterable[Sequence[Any]]) -> Failures:
        return Failures(*(Failure(*row) for row in rows))

    def status_of(self, failure: Failure) -> int:
        if failure not in self._listed:
            self._listed.append(failure)
        return self._listed.index(failure) + 1

    def exception(self, status: int, details: Sequence[int]) -> Exception:
        failure = self._listed[status - 1]
        message = failure.message
        for detail in details[: failure.detail_count]:
            message = message.replace("{}", str(detail), 1)
        return getattr(builtins, failure.error)(message)


@dataclass(frozen=True)
class Report:
    """The memory in which any thread notes a failure."""

    failures: Failures
    status: Cell
    """Negated, as a uint32, so that the first check in the program wins on any schedule."""
    details: Value
    words_per_failure: int = 0
    """Apart, the details of two failures cannot mix when threads report them at once."""

    def fail(self, failure: Failure) -> Value:
        """Give whether this is now the failure to report."""
        status = -self.failures.status_of(failure)
        return self.status.atomic_update("umax", status) < status

    def check(self, op: CheckOp, condition: Value, details: Sequence[Value]) -> None:
        function, failed = condition.function, ~condition
        with function.when(failed.any(), rarely=True):
            failure = Failure(op.error.data, op.message.data, len(details))
            first = (self.failures.status_of(failure) - 1) * self.words_per_failure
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
