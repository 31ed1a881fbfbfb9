"""Inputs that are hard for math functions, and the error of their results in ULP.

The inputs are random bit patterns, subnormals, the ranges where a function changes method, and the
floats closest to multiples of pi/2. The oracle is NumPy or SciPy in a wider type: float64, or x86's
80-bit long double. Where there is none, the tests use mpmath.

The table in docs/reference/accuracy.md took 250,000 inputs of each kind, with glibc's `erfl` and
`erfcl` as the oracle for the float64 `erf` and `erfc`. Six float32 entries also cover every float
in a range: `erf` from 1/2 to 4, `tanh` from 2^-6 to 11, `sin` and `cos` from 1/2 to 2^17, `arcsin`
from 1/4 to 1, and `arctan` from 1/4 to 4.
"""

import itertools

import mpmath
import numpy as np
import scipy.special

from tenfold.dialect.primitives import SCIPY_UFUNCS

# The ranges in which a function changes method or is least accurate.
RANGES = {
    "exp": [(-1, 1), (-20, 20), (-110, 90), (-750, 712)],
    "exp2": [(-1, 1), (-155, 130), (-1080, 1026)],
    "expm1": [(-1.1, 1.1), (-40, 40), (85, 90), (705, 712)],
    "log": [(0.3, 3), (0.69, 0.72), (1.39, 1.44), (0.99, 1.01), (0, 100)],
    "log1p": [(-1, 2), (-0.3, -0.28), (0.39, 0.44), (-1e-6, 1e-6), (-1e-15, 1e-15)],
    "sin": [(-1, 1), (-10, 10), (0, 2e5), (0, 1e10)],
    "arcsin": [(-1, 1), (0.45, 0.55), (0.999, 1)],
    "arctan": [(-3, 3), (0.45, 0.6), (-50, 50)],
    "sinh": [(-1.1, 1.1), (-40, 40), (85, 91), (705, 712)],
    "tanh": [(-1.1, 1.1), (0.1, 0.3), (-21, 21)],
    "arcsinh": [(-3, 3), (0, 0.001), (0, 100)],
    "arccosh": [(1, 1.001), (1, 1.2), (1, 100)],
    "arctanh": [(-1, 1), (0, 0.001), (0.1, 0.3), (0.999, 1)],
    "cbrt": [(-8, 8)],
    "erf": [(-1, 1), (0.9, 1.3), (-6.5, 6.5)],
    "erfc": [(-1, 1), (0, 0.1), (-6, 11), (9, 28)],
    "expit": [(-1, 1), (-40, 40), (-110, -80), (-750, -700)],
    "logit": [(0, 1), (0.49999, 0.50001), (0.25, 0.75), (0.999, 1)],
}
RANGES |= dict.fromkeys(["log2", "log10"], RANGES["log"])
RANGES |= dict.fromkeys(["cos", "tan"], RANGES["sin"])
RANGES |= {"arccos": RANGES["arcsin"], "cosh": RANGES["sinh"]}

APPROXIMATE = [*sorted(RANGES), "arctan2", "hypot", "logaddexp", "logaddexp2", "power"]
EXACT = [
    "floor_divide",
    "fmod",
    "frexp_exponent",
    "frexp_mantissa",
    "ldexp",
    "nextafter",
    "remainder",
    "spacing",
]


def numpy_function(name):
    if name.startswith("frexp"):
        index = 0 if name == "frexp_mantissa" else 1
        return lambda x: np.frexp(x)[index]
    return getattr(scipy.special if name in SCIPY_UFUNCS else np, name)


def special_values(dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.1, 0.5, 1, 1.5, 2, 3]
    sizes += [1 - info.epsneg, 1 + info.eps, np.pi / 2, np.pi, 100, 1000, whole + 1, 2 * whole]
    sizes += [np.log(info.max), np.sqrt(info.max), info.max / 2, info.max, np.inf, np.nan]
    sizes = np.array(sizes, dtype)
    return np.concatenate([sizes, -sizes])


def special_arguments(name, dtype):
    """Every combination of special values."""
    values = special_values(dtype)
    if name == "ldexp":
        shifts = [0, 1, -1, 127, -149, 300, -300, 1023, -1074, 2100, -2100, 2**63 - 1, -(2**63)]
        return [np.repeat(values, len(shifts)), np.tile(np.array(shifts, np.int64), len(values))]
    arity = getattr(numpy_function(name), "nin", 1)
    return list(np.array(list(itertools.product(values, repeat=arity))).T.copy())


def random_arguments(name, dtype, count, rng):
    """`count` random bit patterns, and `count` inputs of each kind that is hard for `name`."""
    with np.errstate(all="ignore"):
        kinds = list(_kinds(name, dtype, count, rng))
        types = [dtype, np.int64 if name == "ldexp" else dtype]
        return [
            np.concatenate([part.astype(type) for part in parts])
            for parts, type in zip(zip(*kinds, strict=True), types, strict=False)
        ]


def _kinds(name, dtype, count, rng):
    info = np.finfo(dtype)

    def patterns():
        return np.frombuffer(rng.bytes(count * info.bits // 8), dtype)

    def uniform(low, high):
        return rng.uniform(low, high, count)

    def spread(low, high):
        return 2 ** uniform(low, high) * rng.choice([-1, 1], count)

    def subnormals():
        return spread(info.minexp - info.nmant, info.minexp + 2)

    if name == "ldexp":
        for x in (patterns(), subnormals()):
            yield x, rng.integers(-3 * info.maxexp, 3 * info.maxexp, count)
    elif getattr(numpy_function(name), "nin", 1) == 1:
        yield from ([x] for x in (patterns(), subnormals(), spread(-60, 60)))
        yield from ([uniform(*bounds)] for bounds in RANGES.get(name, []))
        if name in ("sin", "cos", "tan"):
            yield [np.round(spread(0, 40)) * (np.pi / 2)]
            yield [near_right_angles(dtype)]
    else:
        yield patterns(), patterns()
        yield subnormals(), subnormals()
        yield patterns(), subnormals()
        yield uniform(-10, 10), uniform(-10, 10)
        yield spread(-30, 30), spread(-30, 30)
        yield uniform(0, 1) * info.max, uniform(-1, 1) * info.max
        yield np.round(uniform(-50, 50)), np.round(uniform(-20, 20))
        if name == "power":
            # Exponents that take each base all over the range of results.
            near_one = 1 + spread(-info.nmant, -1)
            for x in (abs(patterns()), abs(subnormals()), uniform(0.6, 1.5), near_one):
                x = x.astype(dtype)
                yield x, uniform(info.minexp - info.nmant - 2, info.maxexp + 1) / np.log2(x)
        elif name.startswith("logaddexp"):
            for y in (uniform(-3, 3), uniform(-40, 0), uniform(-1100, 0)):
                yield np.zeros(count), y
        elif name in EXACT:
            y = uniform(-10, 10).astype(dtype)
            yield y * np.round(spread(0, info.nmant + 3)), y


def near_right_angles(dtype):
    """For each exponent, a float about as close to a multiple of pi/2 as any.

    Its mantissa is the last denominator that fits, in the continued fraction of 2^exponent 2/pi.
    """
    info = np.finfo(dtype)
    one = 1 << 1400
    with mpmath.workprec(1500):
        two_over_pi = int(2 * one / mpmath.pi)
    angles = []
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        scaled = two_over_pi << exponent if exponent >= 0 else two_over_pi >> -exponent
        larger, smaller, previous, mantissa = one, scaled % one, 0, 1
        while (following := larger // smaller * mantissa + previous) < 2 << info.nmant:
            larger, smaller, previous, mantissa = smaller, larger % smaller, mantissa, following
        angles.append(mantissa * 2.0**exponent)
    return np.array(angles, dtype)


def has_oracle(name, dtype):
    """Whether the function takes a type wide enough to measure errors in `dtype`."""
    if name.startswith("erf"):
        return dtype == np.float32
    return np.finfo(_wider(dtype)).nmant >= np.finfo(dtype).nmant + 10


def mpmath_errors(name, arguments, results):
    """`ulp_errors` where there is no wider type. It is slow, so give it a few hundred results."""
    with np.errstate(all="ignore"):
        rough = numpy_function(name)(*arguments)
        rough = np.where((rough == 0) & (results != 0), results, rough)  # SciPy underflows early
        scales = abs(rough)
        if name.startswith("logaddexp"):
            scales = np.maximum(scales, _logaddexp_error_scale(name, *arguments))
        ulps = np.spacing(scales / 2) * 2
    errors = np.where(same_bits(results, rough), 0.0, np.inf)
    ordinary = np.isfinite([rough, results, *arguments]).all(axis=0)
    if not name.startswith("logaddexp"):
        # mpmath has no signed zeros.
        ordinary &= np.all([rough, *arguments], axis=0)
    with mpmath.workprec(200):
        function = _MPMATH.get(name) or getattr(mpmath, name.replace("arc", "a"))
        for i in np.flatnonzero(ordinary):
            exact = function(*(mpmath.mpf(float(argument[i])) for argument in arguments))
            errors[i] = abs(exact - float(results[i])) / float(ulps[i])
    return errors


_MPMATH = {
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "expit": lambda x: 1 / (1 + mpmath.exp(-x)),
    "logit": lambda x: mpmath.log(x / (1 - x)),
    "log2": lambda x: mpmath.log(x, 2),
    "logaddexp": lambda x, y: max(x, y) + mpmath.log1p(mpmath.exp(-abs(x - y))),
    "logaddexp2": lambda x, y: max(x, y) + mpmath.log1p(2 ** -abs(x - y)) / mpmath.ln2,
}


def _wider(dtype):
    return np.float64 if dtype == np.float32 else np.longdouble


def ulp_errors(name, arguments, results):
    """Errors against NumPy in a wider type. A wrong NaN or sign counts as infinitely wrong."""
    dtype, info = results.dtype, np.finfo(results.dtype)
    with np.errstate(all="ignore"):
        wide = [argument.astype(_wider(dtype)) for argument in arguments]
        exact = numpy_function(name)(*wide)
        size = abs(exact)
        if name.startswith("logaddexp"):
            size = np.maximum(size, _logaddexp_error_scale(name, *wide))
        exponent = np.frexp(np.clip(size, info.smallest_normal, info.max))[1]
        ulp = np.ldexp(np.ones_like(size), exponent - 1 - info.nmant)
        # Infinity stands for the power of two after the largest float.
        top = 2 * _wider(dtype)(2.0 ** (info.maxexp - 1))
        errors = abs(np.clip(results.astype(exact.dtype), -top, top) - np.clip(exact, -top, top))
        errors = (errors / ulp).astype(np.float64)
        must_match = ~np.isfinite(exact) | np.isnan(results) | (exact == 0)
        if name.startswith("logaddexp"):
            must_match &= exact != 0
        else:
            must_match |= np.signbit(results) != np.signbit(exact)
        return np.where(must_match, np.where(same_bits(results, exact), 0, np.inf), errors)


def _logaddexp_error_scale(name, x, y):
    """max(x, y) + t may cancel, and t inherits the rounding of x - y unless an operand is 0."""
    distance = abs(x - y)
    term = numpy_function(name)(0, -distance)
    return np.nan_to_num(np.where((x == 0) | (y == 0), 0, term * (2 + distance)))


def same_bits(a, b):
    """Equality that tells the zeros apart, and takes all NaNs as one."""
    return ((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))
