"""The layout of a float, and the bit tricks that move between floats and their exponents."""

from dataclasses import dataclass
from math import inf

from tenfold.llvm.builder import Value
from tenfold.llvm.operations import fma, select


@dataclass(frozen=True)
class Format:
    """The fields of an IEEE 754 binary format."""

    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1

    @property
    def exponent_mask(self) -> int:
        return (2 * self.bias + 1) << self.fraction_bits

    @property
    def rounder(self) -> float:
        """Adding this rounds a float to a whole number, which lands in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits


_FORMATS = {32: Format(fraction_bits=23, bias=127), 64: Format(fraction_bits=52, bias=1023)}


def format_of(x: Value) -> Format:
    return _FORMATS[x.type.bits]


@dataclass(frozen=True)
class Whole:
    """A whole number as a float, and as an integer whose low bits hold it.

    This replaces conversions, which AVX2 lacks between 64-bit integers and floats.
    """

    value: Value
    bits: Value

    def in_exponent_field(self) -> Value:
        return self.bits << format_of(self.value).fraction_bits


def round_product(x: Value, factor: Value | float, offset: int = 0) -> Whole:
    """The whole number nearest to `x * factor`. `offset` is added to its bits, at no cost."""
    rounder = format_of(x).rounder + offset
    shifted = x + rounder if isinstance(factor, int) and factor == 1 else fma(x, factor, rounder)
    return Whole(shifted - rounder, shifted.as_uint())


def power_of_two(n: Value) -> Value:
    """2^n, for a whole float `n` in the range of normal exponents."""
    return round_product(n, 1, offset=format_of(n).bias).in_exponent_field().as_float()


def scale_in_halves(x: Value, n: Value) -> Value:
    """x 2^n for `x` near 1, where the result may overflow or be subnormal. It rounds once."""
    half = round_product(n, 0.5, offset=format_of(n).bias)
    return x * half.in_exponent_field().as_float() * power_of_two(n - half.value)


def split_normal(x: Value, lowest: float) -> tuple[Value, Value]:
    """Floats m and k with x = m 2^k and lowest <= m < 2 lowest, for a positive normal `x`."""
    format = format_of(x)
    lowest_bits = x.like(lowest).as_uint()
    # The offset carries into the exponent field just when the mantissa reaches `lowest`.
    shifted = x.as_uint() + (x.like(1.0).as_uint() - lowest_bits)
    mantissa = ((shifted & format.fraction_mask) + lowest_bits).as_float()
    biased = ((shifted >> format.fraction_bits) | x.like(format.rounder).as_uint()).as_float()
    return mantissa, biased - (format.rounder + format.bias)


def split(x: Value, lowest: float) -> tuple[Value, Value]:
    """`split_normal` for subnormal numbers too."""
    format = format_of(x)
    subnormal = x < format.smallest_normal
    lifted = select(subnormal, x * 2.0**format.fraction_bits, x)
    mantissa, exponent = split_normal(lifted, lowest)
    return mantissa, exponent - select(subnormal, x.like(format.fraction_bits), 0.0)


def is_not_positive_normal(x: Value) -> Value:
    """Whether `x` is negative, zero, subnormal, infinite or NaN, in one comparison."""
    # One more in the exponent field wraps infinity and NaN around to negative integers, and the
    # negative ones to integers as small as the subnormals give.
    step = 1 << format_of(x).fraction_bits
    return x.as_int() + step < 2 * step


def is_finite_nonzero(x: Value) -> Value:
    return (abs(x) < inf) & (x != 0.0)


def sign_bit(x: Value) -> Value:
    """The top bit of each lane, as an integer with the other bits clear."""
    return x.as_uint() & (1 << (x.type.bits - 1))


def flip_sign(x: Value, sign: Value) -> Value:
    """`x`, negated where the top bit of `sign` is set."""
    return (x.as_uint() ^ sign_bit(sign)).as_float()


def moderate_quotient(a: Value, b: Value) -> Value:
    """a / b, where neither b nor the result is near the ends of the range.

    A GPU divides by these same steps, and then branches for the cases that are ruled out here.
    """
    name = a.function.module.reciprocal
    if name is None or a.type.bits != 32:
        return a / b
    estimate = a.function.call(name, b.type, b)
    reciprocal = fma(estimate, fma(-b, estimate, 1.0), estimate)
    quotient = a * reciprocal
    return fma(reciprocal, fma(-b, quotient, a), quotient)


def at_most(x: Value, limit: float) -> Value:
    """The minimum in one instruction, keeping a NaN."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: float) -> Value:
    """The maximum in one instruction, keeping a NaN."""
    return select(x < limit, limit, x)
