"""Python's arithmetic errors: the program checks for them, unless guards rule them out."""

from collections.abc import Callable, Sequence
from typing import Any

from tenfold.frontend.tracer.ir.terms import Term, check
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import HostScalar, Traced
from tenfold.runtime.guards import IntBetween, TypeIs

TOO_LONG = "the result does not fit in a 64-bit integer"
# How the messages start where Python has no error, and only tenfold's numbers fall short.
LIMITS = (
    *(TOO_LONG, "the float does not fit in a 64-bit integer"),
    *("an int to a negative power", "a negative number to a fractional power"),
)


class Errors:
    """The preconditions of one formula, each of which becomes a check unless it is guarded."""

    def __init__(self, *, are_guarded: bool = False) -> None:
        self.are_guarded = are_guarded
        self.are_possible = False

    def unless(self, holds: Callable[[], Term], error: type[Exception], message: str) -> None:
        self.are_possible = True
        if not self.are_guarded:
            check(holds(), error, message)

    def overflow_unless(self, holds: Callable[[], Term]) -> None:
        self.unless(holds, OverflowError, TOO_LONG)


def are_known(operands: Sequence[Any]) -> bool:
    return all(operand.has_value for operand in operands if isinstance(operand, Traced))


def computed(
    function: Callable[..., Any], operands: tuple[Any, ...], formula: Callable[[Errors], Any]
) -> Any:
    """`function(*operands)`, by a formula that gives a traced number.

    On known operands the program checks nothing. The trace holds only while Python gives a number
    of the same type, and other calls are left to Python, so its errors can be caught and its ints
    have no limit.
    """
    if not are_known(operands):
        return formula(Errors())
    known, errors = HostScalar.of_call(function, operands), Errors(are_guarded=True)
    result = formula(errors)
    if isinstance(result, Traced) and errors.are_possible and not _guard(known, result.__class__):
        return NotImplemented
    if isinstance(result, Traced) and result.host is None:
        result.host = known
    return result


def _guard(known: HostScalar, kind: type) -> bool:
    try:
        answer: Any = known.value()
    except (ArithmeticError, ValueError):
        return False
    if (type(answer) is int and not MIN_INT <= answer <= MAX_INT) or type(answer) is not kind:
        return False
    source = known.source()
    current().guards.require(
        IntBetween(source, MIN_INT, MAX_INT) if kind is int else TypeIs(source, kind)
    )
    return True
