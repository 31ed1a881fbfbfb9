"""Python's integer arithmetic in 64 bits. A check is left out where the ranges rule it out."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from tenfold.frontend.numpy.elementwise.formulas import repeated_product
from tenfold.frontend.numpy.scalars.errors import Errors
from tenfold.frontend.tracer.ir.shapes import interval
from tenfold.frontend.tracer.ir.terms import Term, apply, assume, select
from tenfold.frontend.tracer.scalar_kinds import EXACT_IN_FLOAT, FLOAT, INT
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import TracedBool, TracedFloat

NEGATIVE_POWER = "an int to a negative power is a float: write the base as one, as in `2.0 ** n`"


def _fit(*numbers: int) -> bool:
    return all(MIN_INT <= number <= MAX_INT for number in numbers)


def _corners(function: Callable[[int, int], int], a: Term, b: Term) -> list[int]:
    return [function(x, y) for x in interval(a) for y in interval(b)]


def may_be(term: Term, number: int) -> bool:
    low, high = interval(term)
    return low <= number <= high


def between(term: Term, *numbers: int) -> Term:
    """Note that a result lies between the least and the greatest of these, whatever is checked."""
    if _fit(*numbers):
        assume(term, min(numbers), max(numbers))
    return term


def require_range(errors: Errors, term: Term, low: int, high: int, *failure: Any) -> None:
    """The failure is an error and a message; by default, an overflow."""
    least, greatest = interval(term)

    def holds() -> Term:
        if least < low and greatest > high:
            return (term >= low) & (term <= high)
        return term >= low if least < low else term <= high

    if least < low or greatest > high:
        errors.unless(holds, *failure) if failure else errors.overflow_unless(holds)


def _moved(result: Term, start: Term, step: Term, sign: int) -> Term:
    """Whether `start + sign * step` has moved the right way, as it has unless it wrapped."""
    low, high = sorted(sign * end for end in interval(step))
    if low >= 0 or high <= 0:
        return result >= start if low >= 0 else result <= start
    return (result < start) == (step < 0 if sign > 0 else step > 0)


def add(errors: Errors, a: Term, b: Term) -> Term:
    result = a + b
    if not _fit(*_corners(operator.add, a, b)):
        start, step = (b, a) if a.constant is not None or interval(a)[0] >= 0 else (a, b)
        errors.overflow_unless(lambda: _moved(result, start, step, 1))
    return result


def subtract(errors: Errors, a: Term, b: Term) -> Term:
    result = a - b
    if not _fit(*_corners(operator.sub, a, b)):
        errors.overflow_unless(lambda: _moved(result, a, b, -1))
    return result


def _is_near(result: Term, estimate: Term) -> Term:
    """A result that wrapped is 2**64 or more from the truth, and so far from any estimate."""
    return abs(estimate - result.astype(FLOAT)) < 2.0**62


def multiply(errors: Errors, a: Term, b: Term) -> Term:
    result = a * b
    if _fit(*_corners(operator.mul, a, b)):
        return result
    if a.constant is None and b.constant is None:
        errors.overflow_unless(lambda: _is_near(result, a.astype(FLOAT) * b.astype(FLOAT)))
        return result
    other, factor = (a, int(b.constant)) if a.constant is None else (b, int(a.constant))
    first, last = (MIN_INT, MAX_INT) if factor > 0 else (MAX_INT, MIN_INT)
    require_range(errors, other, -(-first // factor), last // factor)
    return result


def require_divisor(errors: Errors, b: Term, message: str) -> None:
    if may_be(b, 0):
        errors.unless(lambda: b != 0, ZeroDivisionError, message)


def _exponent_of_two(term: Term) -> int | None:
    number = 0 if term.constant is None else int(term.constant)
    return number.bit_length() - 1 if number > 0 and number.bit_count() == 1 else None


def floor_divide(errors: Errors, a: Term, b: Term) -> Term:
    require_divisor(errors, b, "integer division or modulo by zero")
    if may_be(a, MIN_INT) and may_be(b, -1):
        errors.overflow_unless(lambda: (a != MIN_INT) | (b != -1))
    bits = _exponent_of_two(b)
    result = a // b if bits is None else a >> bits
    if not may_be(b, 0):
        return between(result, *_corners(operator.floordiv, a, b))
    return between(result, 0, *interval(a)) if interval(b)[0] == 0 else result


def remainder(errors: Errors, a: Term, b: Term) -> Term:
    require_divisor(errors, b, "integer modulo by zero")
    low, high = interval(b)
    result = a % b if _exponent_of_two(b) is None else a & (high - 1)
    return between(result, min(low + 1, 0), max(high - 1, 0))


def true_divide(errors: Errors, a: Term, b: Term) -> Term:
    """The correctly rounded quotient. Floats give it, unless converting an operand rounds."""
    wide = [n for n in (a, b) if max(map(abs, interval(n))) > EXACT_IN_FLOAT]
    if not wide or _exponent_of_two(b) is not None:
        require_divisor(errors, b, "division by zero")
        return a.astype(FLOAT) / b.astype(FLOAT)
    if not current().is_in_flow:  # it runs once, and a branch would keep kernels from fusing
        return _long_division(errors, a, b)
    # Only the rare arm can raise, which keeps LLVM from computing both arms in vectors.
    exact = [abs(n.astype(FLOAT)) < EXACT_IN_FLOAT for n in wide]
    quotient = current().flow.when(
        TracedBool(reduce(operator.and_, exact, b != 0)),
        lambda: TracedFloat(a.astype(FLOAT) / b.astype(FLOAT)),
        lambda: TracedFloat(_long_division(errors, a, b)),
    )
    return quotient.term


def _long_division(errors: Errors, a: Term, b: Term) -> Term:
    """`a / b` as two digits of 40 or more and of 20 bits, and a sticky bit. Their sum rounds once.

    Floats estimate each digit. Its remainder fits in 64 bits, so wrapping arithmetic is exact.
    """
    require_divisor(errors, b, "division by zero")
    divisor = b.astype(FLOAT)
    estimate = a.astype(FLOAT) / divisor
    shift = apply("maximum", 40 - apply("frexp_exponent", estimate).astype(INT), 0)
    scale = apply("ldexp", divisor.like(1), shift)
    high = apply("minimum", apply("rint", estimate * scale), math.nextafter(2.0**63, 0))
    rest = (a << shift) - high.astype(INT) * b
    low = apply("rint", rest.astype(FLOAT) / divisor * 2**20)
    rest = (rest << 20) - low.astype(INT) * b
    low += (rest // b).astype(FLOAT) + (rest != 0).astype(FLOAT) / 2
    return apply("copysign", (high + low / 2**20) / scale, estimate)


def _largest_base(exponent: int, limit: int) -> int:
    base = round(limit ** (1 / exponent))
    return int(base if base**exponent <= limit else base - 1)


def power(errors: Errors, a: Term, b: Term) -> Term:
    """A constant exponent is not negative here, since that gives a float."""
    if b.constant is not None:
        if (count := int(b.constant)) > 1:
            high = _largest_base(count, MAX_INT)
            require_range(errors, a, -_largest_base(count, -MIN_INT) if count % 2 else -high, high)
        return repeated_product(a, count)
    require_range(errors, b, 0, MAX_INT, ValueError, NEGATIVE_POWER)
    if a.constant is None:
        result = apply("power", a, b)
        errors.overflow_unless(
            lambda: _is_near(result, apply("power", a.astype(FLOAT), b.astype(FLOAT)))
        )
        return result
    if abs(base := int(a.constant)) > 1:
        require_range(errors, b, MIN_INT, max(n for n in range(64) if _fit(base**n)))
    if base == -1:
        return select((b & 1) == 0, a.like(1), a)
    return a.like(1) << b if base == 2 else apply("power", a, b)


def _shift_counts(errors: Errors, b: Term) -> list[int]:
    """The least and the greatest count in effect. The primitives take a negative one as long."""
    require_range(errors, b, 0, MAX_INT, ValueError, "negative shift count")
    low, high = interval(b)
    return [0, 64] if low < 0 else [min(low, 64), min(high, 64)]


def left_shift(errors: Errors, a: Term, b: Term) -> Term:
    counts, result = _shift_counts(errors, b), a << b
    ends = [end << count for end in interval(a) for count in counts]
    if not _fit(*ends):
        errors.overflow_unless(lambda: result >> b == a)
    return between(result, *ends)


def right_shift(errors: Errors, a: Term, b: Term) -> Term:
    counts = _shift_counts(errors, b)
    return between(a >> b, *(end >> count for end in interval(a) for count in counts))


def bitwise_and(errors: Errors, a: Term, b: Term) -> Term:
    masks = [high for low, high in map(interval, (a, b)) if low >= 0]
    return between(a & b, 0, min(masks)) if masks else a & b


def _within_bits(result: Term, a: Term, b: Term) -> Term:
    ends = (*interval(a), *interval(b))
    return between(result, 0, 2 ** max(ends).bit_length() - 1) if min(ends) >= 0 else result


def negative(errors: Errors, a: Term) -> Term:
    require_range(errors, a, -MAX_INT, MAX_INT)
    return -a


def absolute(errors: Errors, a: Term) -> Term:
    low, high = interval(a)
    require_range(errors, a, -MAX_INT, MAX_INT)
    return a if low >= 0 else between(abs(a), 0, -low, abs(high))


INTEGER_FORMULAS: dict[Callable[..., Any], Callable[..., Term]] = {
    operator.add: add,
    operator.sub: subtract,
    operator.mul: multiply,
    operator.truediv: true_divide,
    operator.floordiv: floor_divide,
    operator.mod: remainder,
    operator.pow: power,
    operator.lshift: left_shift,
    operator.rshift: right_shift,
    operator.and_: bitwise_and,
    operator.or_: lambda errors, a, b: _within_bits(a | b, a, b),
    operator.xor: lambda errors, a, b: _within_bits(a ^ b, a, b),
    operator.neg: negative,
    operator.pos: lambda errors, a: a,
    operator.abs: absolute,
    operator.invert: lambda errors, a: between(~a, *(~end for end in interval(a))),
}
