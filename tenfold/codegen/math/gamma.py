"""The gamma function, its logarithm and the digamma function, and the logarithm of beta.

A positive argument takes an asymptotic series if it is large. Otherwise one step of the recurrence
gamma(x + 1) = x gamma(x) brings it to a polynomial around a zero. A negative argument takes the
reflection formula on a slow path, which cancels near the zeros and so computes in float64.
"""

from math import inf, nan

from tenfold.codegen.math.evaluation import (
    Pair,
    divide_pairs,
    either,
    exact_product,
    exact_sum,
    ordered_fma,
    ordered_sum,
    polynomial,
    precise_polynomial,
    select_pair,
)
from tenfold.codegen.math.exponential import exp_in_parts
from tenfold.codegen.math.floats import (
    at_least,
    flip_sign,
    format_of,
    is_not_positive_normal,
    scale_in_halves,
)
from tenfold.codegen.math.gamma_coefficients import (
    COT_PI,
    DIGAMMA,
    DIGAMMA_LOW,
    DIGAMMA_ROOT,
    DIGAMMA_TAIL,
    LOG_GAMMA,
    LOG_GAMMA_LOW,
    NEGATIVE_DIGAMMA,
    NEGATIVE_DIGAMMA_LOW,
    NEGATIVE_ROOT,
    STIRLING,
    STIRLING_CONSTANT,
    Table,
)
from tenfold.codegen.math.logarithm import paired_log, precise_log
from tenfold.codegen.math.slow_paths import out_of_line, patch, patch_all
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import copysign, fma, intrinsic, select
from tenfold.llvm.types import F64

# Below this size, only the pole at 0 counts.
_TINY = 2.0**-70
_STIRLING_LIMIT = 2.5


def gammaln(x: Value) -> Value:
    """`_log_gamma_from`, without the bits that only `gamma` and `betaln` need."""
    logarithm = paired_log(_steps(Pair.of(x)))

    def stirling() -> Pair:
        high, low = STIRLING_CONSTANT[x.type.bits]
        rest = fma(x - 0.5, logarithm.low, _stirling_remainder(x) + low) + high
        return Pair.of(fma(x - 0.5, logarithm.high - 1.0, rest))

    def by_recurrence() -> Pair:
        result = _by_recurrence(Pair.of(x), logarithm)
        return Pair.of(result.high + result.low)

    return patch(
        either(x > _STIRLING_LIMIT, stirling, by_recurrence).high,
        lambda: _unusual_log_gamma(Pair.of(x)).rounded(),
        is_not_positive_normal(x),
    )


def gamma(x: Value) -> Value:
    usual, limit = _log_gamma(Pair.of(x)), format_of(x).bias
    high, low = patch_all(
        [usual.high, usual.low],
        lambda: out_of_line(_log_gamma_of_any, [x, x.like(0.0)], results=2),
        x <= 0.0,
    )
    logarithm = select_pair(abs(high) > limit, Pair.of(copysign(limit, high)), Pair(high, low))
    near_one, n = exp_in_parts(logarithm)
    size, below = scale_in_halves(near_one.high, n), intrinsic("floor", x)
    is_positive = (x < 0.0) & _is_whole(below * 0.5)
    return select((x < 0.0) & (x == below), nan, select(is_positive, size, copysign(size, x)))


def _is_whole(x: Value) -> Value:
    return intrinsic("floor", x) == x


def _log_gamma(x: Pair) -> Pair:
    """log(gamma(x)) for x > 0, so precisely that its exponential is accurate too."""
    return _log_gamma_from(x, precise_log(_steps(x)))


def _steps(x: Pair) -> Pair:
    """x, or x (x + 1) below 1/2, where the recurrence takes two steps."""
    product = ordered_fma(x.high, x.high, x.high)
    if x.has_low:
        product = Pair(product.high, fma(fma(x.high, 2.0, 1.0), x.low, product.low))
    return select_pair(x.high < 0.5, product, x)


def _log_gamma_from(x: Pair, logarithm: Pair) -> Pair:
    """`_log_gamma`, given the logarithm of `_steps(x)`."""

    def stirling() -> Pair:
        less_one = Pair(logarithm.high - 1.0, logarithm.low)
        rest = x.like(STIRLING_CONSTANT[x.high.type.bits]) + _stirling_remainder(x.high)
        return (x - 0.5) * less_one + rest

    return either(x.high > _STIRLING_LIMIT, stirling, lambda: _by_recurrence(x, logarithm))


def _by_recurrence(x: Pair, logarithm: Pair) -> Pair:
    is_moved = x.high < 1.5
    t = x.high - select(is_moved, select(x.high < 0.5, 0.0, x.high.like(1.0)), 2.0)
    near_two = _beside_zero(Pair(t, x.low), LOG_GAMMA, LOG_GAMMA_LOW)
    return near_two - select_pair(is_moved, logarithm, x.like(0.0))


def _stirling_remainder(x: Value) -> Value:
    inverse = 1.0 / x
    return inverse * polynomial(inverse * inverse, STIRLING[x.type.bits])


def _beside_zero(t: Pair, highs: Table, lows: Table) -> Pair:
    """t P(t)"""
    return t * precise_polynomial(t, highs[t.high.type.bits], lows[t.high.type.bits])


def _unusual_log_gamma(x: Pair) -> Pair:
    return Pair(*out_of_line(_log_gamma_of_any, [x.high, x.low], results=2))


def _log_gamma_of_any(high: Value, low: Value) -> list[Value]:
    """Reflection: with r the distance from x to a whole number, |gamma(x) gamma(-x)| is

    pi / |x sin(pi r)| = gamma(2 + r) gamma(2 - r) / |x r (1 - r^2)|.
    """
    x = Pair(high.to(F64), low.to(F64))
    size, r = _size_of(x), exact_sum(x.high - intrinsic("rint", x.high), x.low)
    direct, r = _log_gamma(size), _size_of(r)
    ahead, behind = (_beside_zero(t, LOG_GAMMA, LOG_GAMMA_LOW) for t in (r, -r))
    reflected = ahead + behind - precise_log(size * r * (-(r * r) + 1.0)) - direct
    result = select_pair(x.high < -_TINY, reflected, direct)
    is_pole = (x.high <= 0.0) & (r.high == 0.0)
    top = select(size.high < inf, select(is_pole, inf, result.high), x.high)
    if high.type.bits == 64:
        return [top, result.low]
    narrow = Pair(top, result.low).rounded().to(high.type.element)
    return [narrow, ((top - narrow.to(F64)) + result.low).to(high.type.element)]


def _size_of(x: Pair) -> Pair:
    return Pair(abs(x.high), flip_sign(x.low, x.high))


def digamma(x: Value) -> Value:
    return patch(
        _digamma_of_positive(x).rounded(),
        lambda: out_of_line(_unusual_digamma, [x], results=1)[0],
        is_not_positive_normal(x),
    )


def _digamma_of_positive(x: Value) -> Pair:
    bits = x.type.bits

    def asymptotic() -> Pair:
        inverse = 1.0 / x
        rest = fma(inverse, polynomial(inverse * inverse, DIGAMMA_TAIL[bits]), 0.5)
        return paired_log(Pair.of(x)) - exact_product(inverse, rest)

    def by_recurrence() -> Pair:
        up, down = (select(is_outside, x.like(1.0), 0.0) for is_outside in (x < 1.0, x > 2.0))
        (high, low), lowered = DIGAMMA_ROOT[bits], x - down
        t = ordered_sum(lowered - (high - up), x.like(-low))
        step = divide_pairs(Pair.of(down - up), Pair.of(lowered))
        return _beside_zero(t, DIGAMMA, DIGAMMA_LOW) + step

    return either(x > 3.0, asymptotic, by_recurrence)


def _unusual_digamma(narrow: Value) -> list[Value]:
    """Reflection: digamma(x) = digamma(-x) - 1 / x - pi cot(pi x).

    The zero near -1/2 has a polynomial of its own, since SciPy is accurate there too.
    """
    x = narrow.to(F64)
    r, one = x - intrinsic("rint", x), Pair.of(x.like(1.0))
    square = exact_product(r, r)
    smooth = ordered_fma(square.high, polynomial(square.high, COT_PI[64]), 1.0)
    cotangent = divide_pairs(smooth * (one - r * 2.0) * (one + r * 2.0), (one - square) * r)
    reflected = _digamma_of_positive(-x) - divide_pairs(one, Pair.of(x)) - cotangent

    high, low = NEGATIVE_ROOT[64]
    t = ordered_sum(x - high, x.like(-low))
    by_root = _beside_zero(t, NEGATIVE_DIGAMMA, NEGATIVE_DIGAMMA_LOW)
    result = select(r == 0.0, nan, select_pair(abs(t.high) < 1 / 16, by_root, reflected).rounded())
    result = select(x < -_TINY, result, select(x < inf, -1.0 / x, x))
    return [result.to(narrow.type.element)]


# From this ratio of the operands, log(gamma(b)) - log(gamma(a + b)) cancels more bits than a pair
# can spare. From this size, either term may overflow.
_LOPSIDED, _HUGE = 512.0, 2.0**900
# (log(1 + z) - z) / z^2, for |z| up to 1 / _LOPSIDED.
_LOG1P_TAYLOR = [(-1) ** (n + 1) / n for n in range(2, 8)]


def betaln(a: Value, b: Value) -> Value:
    """log|gamma(a) gamma(b) / gamma(a + b)|. The terms cancel, so float32 computes in float64."""
    if a.type.bits == 32:  # inline, twice the lanes would spill
        return out_of_line(_widened_betaln, [a, b], results=1)[0]
    a, b = _in_order(a, b)
    log_b = precise_log(_steps(Pair.of(b)))
    direct = _log_gamma(exact_sum(a, b)) - _log_gamma_from(Pair.of(b), log_b)
    return patch(
        (_log_gamma(Pair.of(a)) - _log_rising(a, b, log_b, direct)).rounded(),
        lambda: out_of_line(_unusual_betaln, [a, b], results=1)[0],
        ~((a > 0.0) & (b < _HUGE)),
    )


def _widened_betaln(a: Value, b: Value) -> list[Value]:
    return [betaln(a.to(F64), b.to(F64)).to(a.type.element)]


def _in_order(a: Value, b: Value) -> tuple[Value, Value]:
    return select(a < b, a, b), select(a < b, b, a)


def _log_rising(a: Value, b: Value, log_b: Pair, direct: Pair) -> Pair:
    """log|gamma(a + b) / gamma(b)|. If b is far the larger, the `direct` difference is not used.

    Stirling's series is then written without the terms that cancel.
    """
    z, inverse, inverse_of_sum = a / b, 1.0 / b, 1.0 / (a + b)
    excess = z * polynomial(z, _LOG1P_TAYLOR)
    rest = fma(a - 0.5, fma(z, excess, z), a * excess)
    # The difference of the remainders 1 / (12 x) - 1 / (360 x^3).
    gap = z * inverse_of_sum * fma(inverse, inverse_of_sum * (1 / 120), -1 / 12)
    return select_pair(b > at_least(abs(a), 1.0) * _LOPSIDED, log_b * a + (rest + gap), direct)


def _unusual_betaln(a: Value, b: Value) -> list[Value]:
    """The operands are in order."""
    # The poles at a and a + b cancel. SciPy takes that limit if a fits 32 bits.
    has_limit = _is_whole(a) & _is_whole(b) & (b > 0.0) & (a + b <= 0.0) & (a >= -(2.0**31))
    a, b = _in_order(select(has_limit, 1.0 - (a + b), a), b)
    # Between huge operands, the function is homogeneous.
    scale = select(a > _HUGE, a.like(2.0**-64), 1.0)
    a, b = a * scale, b * scale
    log_b = precise_log(Pair.of(b))
    log_b = Pair(select(b < inf, log_b.high, b), log_b.low)
    direct = _unusual_log_gamma(exact_sum(a, b)) - _unusual_log_gamma(Pair.of(b))
    result = _unusual_log_gamma(Pair.of(a)) - _log_rising(a, b, log_b, direct)
    is_pole = ((a <= 0.0) & _is_whole(a)) | ((b <= 0.0) & _is_whole(b))
    return [select(is_pole, inf, result.rounded() / scale)]
