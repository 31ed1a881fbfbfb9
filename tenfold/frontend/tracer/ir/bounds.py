"""What is sure of a run-time extent: its bounds, and how it compares with another.

These ask the running trace's `ShapeEnv`, and emit nothing. A false answer means "not sure".
"""

from xdsl.ir import SSAValue

from tenfold.dialect.sizes import Dim, Size, is_static
from tenfold.dialect.types import Shape
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT
from tenfold.frontend.tracer.trace import current

# What a run-time extent counts as, at most, in choosing between two ways to compute something.
_TYPICAL_EXTENT = 1024


def record(symbol: SSAValue, lows: list[Dim], highs: list[Dim]) -> None:
    """Note lower and upper bounds of a symbol, in place of any earlier ones."""
    current().shapes.record(symbol, lows, highs)


def greatest(size: Dim) -> int:
    return current().shapes.greatest(size) if isinstance(size, Size) else int(size)


def least(size: Dim) -> int:
    return -greatest(-size)


def size_interval(size: Dim) -> tuple[int, int]:
    low, high = least(size), greatest(size)
    return (low, high) if low >= MIN_INT and high <= MAX_INT else (MIN_INT, MAX_INT)  # it may wrap


def is_bounded(size: Dim) -> bool:
    """Whether anything is known of it. If not, its arithmetic may also have wrapped around."""
    return size_interval(size) != (MIN_INT, MAX_INT)


def is_at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` is sure."""
    if is_static((a, b)):
        return bool(a <= b)
    may_wrap = any(least(n) < MIN_INT or greatest(n) > MAX_INT for n in (a, b))
    return not may_wrap and greatest(a - b) <= 0


def may_be(extent: Dim, number: int) -> bool:
    low, high = size_interval(extent)
    return low <= number <= high


def estimate(extent: Dim) -> int:
    """A number for an extent, in choosing between two methods."""
    return min(size_interval(extent)[1], _TYPICAL_EXTENT) if isinstance(extent, Size) else extent


def known_as(extent: Dim) -> Dim:
    """The representative of the extents that the program has checked to be equal by this point."""
    while type(extent) is Size and (other := current().scope.equal_to(extent)) is not None:
        extent = current().shapes.size_of(other)
    return extent


def are_equal(a: Dim, b: Dim) -> bool:
    """Whether `a == b` is sure."""
    a, b = known_as(a), known_as(b)
    return bool(a == b) or (is_at_most(a, b) and is_at_most(b, a))


def are_different(a: Shape, b: Shape) -> bool:
    """Whether their ranks or their static extents differ."""
    pairs = zip(a, b, strict=False)
    return len(a) != len(b) or any(is_static(pair) and pair[0] != pair[1] for pair in pairs)


def may_broadcast(shape: Shape, target: Shape) -> bool:
    """Whether it may. The program checks the rest as a term is `stretched`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and not any(
        is_static((have, want)) and have not in (1, want) for have, want in pairs
    )
