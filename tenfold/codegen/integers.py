"""NumPy's integer operations, which have an answer wherever C has a trap.

A function that is named after a primitive is that primitive's code.
"""

from tenfold.llvm.builder import Value
from tenfold.llvm.operations import intrinsic, select
from tenfold.llvm.types import BOOL, F32, F64, I32, I64, U8, Type


def _unsigned(value: Value) -> Value:
    return value.to(Type("uint", value.type.bits))


def _divide_toward_zero(a: Value, b: Value) -> tuple[Value, Value]:
    """C's quotient and remainder; both are 0 for a zero divisor, and MIN / -1 wraps."""
    signed = a.type.kind == "int"
    divisor = select((b == 0) | (b == -1) if signed else b == 0, 1, b)
    if a.type.bits == 64 or a.type.lanes is None or b.is_constant:
        quotient = a / divisor
    else:
        # No CPU divides vectors of integers, and a float twice as wide truncates to the same.
        real = F32 if a.type.bits <= 16 else F64
        whole = I64 if a.type.bits == 32 and not signed else I32
        quotient = (a.to(real) / divisor.to(real)).to(whole).to(a.type)
    rest = a - quotient * divisor
    if signed:
        quotient = select(b == -1, -a, quotient)
    return select(b == 0, 0, quotient), rest


def _rounded_up(rest: Value, divisor: Value) -> Value:
    return (rest != 0) & ((rest ^ divisor) < 0)


def floor_divide(a: Value, b: Value) -> Value:
    quotient, rest = _divide_toward_zero(a, b)
    return quotient - _rounded_up(rest, b).to(a.type)


def remainder(a: Value, b: Value) -> Value:
    rest = fmod(a, b)
    return select(_rounded_up(rest, b), rest + b, rest)


def fmod(a: Value, b: Value) -> Value:
    return _divide_toward_zero(a, b)[1]


def left_shift(a: Value, count: Value) -> Value:
    return select(_unsigned(count) < a.type.bits, a << (count & (a.type.bits - 1)), 0)


def right_shift(a: Value, count: Value) -> Value:
    fits = _unsigned(count) < a.type.bits
    shifted = a >> select(fits, count, a.type.bits - 1)
    return shifted if a.type.kind == "int" else select(fits, shifted, 0)


def power(base: Value, exponent: Value) -> Value:
    """Square and multiply, until every lane has run out of exponent bits."""
    function = base.function
    result, square = function.variable(base.like(1)), function.variable(base)
    bits = function.variable(_unsigned(exponent))
    with function.loop() as exit_if:
        exit_if(~(bits.get() != 0).any())
        result.set(result.get() * select((bits.get() & 1).to(BOOL), square.get(), 1))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return result.get()


def gcd(a: Value, b: Value) -> Value:
    function = a.function
    larger, smaller = (function.variable(_unsigned(abs(value))) for value in (a, b))
    with function.loop() as exit_if:
        x, y = larger.get(), smaller.get()
        exit_if(~(y != 0).any())
        larger.set(select(y != 0, y, x))
        smaller.set(fmod(x, y))
    return larger.get().to(a.type)


def bitwise_count(a: Value) -> Value:
    return intrinsic("ctpop", abs(a)).to(U8)


def byteswap(a: Value) -> Value:
    return a if a.type.bits == 8 else intrinsic("bswap", a)
