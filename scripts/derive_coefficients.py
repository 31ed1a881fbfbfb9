"""Derive the polynomials and constants of `tenfold.codegen.math`, and write them as its modules.

    python scripts/derive_coefficients.py [--check] [FILE ...]

To change a polynomial's degree or interval, edit its entry here and run the script, which takes
a minute a file. It minimises the largest relative error with Lawson's algorithm. It rounds the
coefficients one at a time, and fits the remaining ones again after each. Everything is computed in
mpmath, so every machine writes the same files.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mpmath import mp, mpf

FOLDER = Path(__file__).parents[1] / "tenfold" / "codegen" / "math"
PRECISION = {32: 24, 64: 53}
GRID_POINTS = 120
mp.prec = 256


@dataclass(frozen=True)
class Polynomial:
    """A request for the polynomial with the least relative error from `target` on `interval`."""

    name: str
    formula: str
    target: Callable[[mpf], mpf]
    interval: tuple[mpf, mpf]
    # How many coefficients to find, by the width of the type.
    terms: dict[int, int]
    # The constant term, if the formula spells it out. It is then not in the table.
    constant: int | None = 1
    # How many of the first coefficients get a second float, in a table named NAME_LOW.
    doubled: dict[int, int] = field(default_factory=dict)
    # What the error is relative to, if not the target.
    scale: Callable[[mpf], mpf] | None = None
    # A shorter interval that is enough for float32.
    single_interval: tuple[mpf, mpf] | None = None


def over_root(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    """An odd function divided by its argument, as a function of the argument's square."""
    return lambda square: function(mp.sqrt(square)) / mp.sqrt(square)


def around_zero(radius: mpf) -> tuple[mpf, mpf]:
    return -radius, radius


def squares_to(radius: mpf) -> tuple[mpf, mpf]:
    return mpf(0), radius**2


def scaled_erfc(u: mpf) -> mpf:
    """Dividing out how erfc decays, and mapping its long tail to u < 1, leaves a flat function."""
    x = 3 * (1 + u) / (1 - u)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def stirling_remainder(x: mpf) -> mpf:
    return mp.loggamma(x) - (x - HALF) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def digamma_remainder(x: mpf) -> mpf:
    return mp.log(x) - 1 / (2 * x) - mp.digamma(x)


def bessel_series(order: int, square: mpf) -> mpf:
    return mp.besseli(order, mp.sqrt(square)) / mp.sqrt(square) ** order


def scaled_bessel(order: int, u: mpf) -> mpf:
    x = 8 / (u + HALF)
    return mp.besseli(order, x) * mp.sqrt(x) * mp.exp(-x)


def erfcinv_over_root(w: mpf) -> mpf:
    """erfcinv(exp(-w)) / sqrt(w)"""
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) + w, mp.sqrt(w)) / mp.sqrt(w)


HALF = mpf(1) / 2
# The largest (m - 1) / (m + 1) for a mantissa m between sqrt(1/2) and sqrt(2).
LOG_RADIUS = 3 - 2 * mp.sqrt(2)
# The quadrant comes from a rounded product, so a reduced angle can be a little over pi/4.
ANGLE_RADIUS = mp.pi / 4 + mpf(1) / 100

POLYNOMIALS = [
    Polynomial(
        "EXP",
        "exp(r) = 1 + r + r^2 P(r)",
        lambda r: mp.expm1(r) / r,
        around_zero(mp.ln2 / 2),
        {32: 5, 64: 10},
    ),
    Polynomial("EXP2", "2^r = 1 + r P(r)", lambda r: 2**r, around_zero(HALF), {32: 6, 64: 11}),
    Polynomial(
        "LOG",
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
        over_root(lambda s: 2 * mp.atanh(s)),
        squares_to(LOG_RADIUS),
        {32: 3, 64: 7},
        constant=2,
    ),
    Polynomial(
        "POWER_LOG2",
        "log2((1 + s) / (1 - s)) = s P(s^2)",
        over_root(lambda s: 2 * mp.atanh(s) / mp.ln2),
        squares_to(LOG_RADIUS),
        {32: 5, 64: 9},
        constant=None,
        doubled={32: 1, 64: 2},
    ),
    Polynomial(
        "POWER_EXP2",
        "2^r = 1 + r P(r)",
        lambda r: 2**r,
        around_zero(HALF),
        {32: 6, 64: 11},
        doubled={32: 0, 64: 1},
    ),
    Polynomial(
        "SIN",
        "sin(r) = r + r^3 P(r^2)",
        over_root(mp.sin),
        squares_to(ANGLE_RADIUS),
        {32: 3, 64: 6},
    ),
    Polynomial(
        "COS",
        "cos(r) = 1 + r^2 P(r^2)",
        lambda square: mp.cos(mp.sqrt(square)),
        squares_to(ANGLE_RADIUS),
        {32: 4, 64: 7},
    ),
    Polynomial(
        "COT",
        "r cot(r) = 1 + r^2 P(r^2)",
        lambda square: 1 / over_root(mp.tan)(square),
        squares_to(ANGLE_RADIUS),
        {32: 4, 64: 9},
    ),
    Polynomial(
        "ARCSIN",
        "arcsin(s) = s + s^3 P(s^2)",
        over_root(mp.asin),
        squares_to(HALF),
        {32: 5, 64: 12},
    ),
    Polynomial(
        "ARCTAN",
        "arctan(q) = q + q^3 P(q^2)",
        over_root(mp.atan),
        squares_to(HALF),
        {32: 5, 64: 12},
    ),
    Polynomial(
        "CBRT",
        "cbrt(m) = P(m), as a first guess",
        mp.cbrt,
        (mp.sqrt(2) / 4, 2 * mp.sqrt(2)),
        {32: 9, 64: 10},
        constant=None,
    ),
    Polynomial(
        "ERF",
        "erf(x) = x + x P(x^2)",
        lambda square: over_root(mp.erf)(square) - 1,
        squares_to(mpf(1)),
        {32: 7, 64: 12},
        constant=None,
        scale=over_root(mp.erf),
    ),
    Polynomial(
        "ERF_TAIL",
        "erf(1 + t) = 1 - P(t)^4",
        lambda t: mp.root(mp.erfc(1 + t), 4),
        (mpf(0), mpf(5)),
        {32: 9, 64: 21},
        constant=None,
        scale=lambda t: 1 / (4 * mp.root(mp.erfc(1 + t), 4) ** 3),
        single_interval=(mpf(0), mpf(3)),
    ),
    Polynomial(
        "ERFC",
        "(1 + 2 x) exp(x^2) erfc(x) = 1 + (1 + u) P(u), u = (x - 3) / (x + 3)",
        lambda u: (scaled_erfc(u) - 1) / (1 + u),
        (mpf(-1), mpf(25) / 31),
        {32: 10, 64: 23},
        constant=None,
        scale=lambda u: scaled_erfc(u) / (1 + u),
        single_interval=(mpf(-1), mpf(8) / 14),
    ),
]

# Name, value, number of floats, and whether they round down. Those that multiply the exponent of
# a logarithm do, so that no part is negative and an infinite exponent does not give inf - inf.
CONSTANTS = [
    ("LN2", mp.ln2, 2, False),
    ("LOG2_E", 1 / mp.ln2, 2, False),
    ("LOG10_E", 1 / mp.ln10, 2, False),
    ("LOG10_2", mp.ln2 / mp.ln10, 2, True),
    ("HALF_PI", mp.pi / 2, 3, False),
    ("ARCTAN_HALF", mp.atan(HALF), 2, False),
]

DIGAMMA_ROOT, NEGATIVE_ROOT = (mp.findroot(mp.digamma, start) for start in (1.46, -0.504))

# Those with no float32 entry serve slow paths that compute in float64.
GAMMA_POLYNOMIALS = [
    Polynomial(
        "LOG_GAMMA",
        "log(gamma(2 + t)) = t P(t)",
        lambda t: mp.loggamma(2 + t) / t,
        around_zero(HALF),
        {32: 9, 64: 19},
        constant=None,
        doubled={32: 1, 64: 2},
    ),
    Polynomial(
        "STIRLING",
        "log(gamma(x)) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        over_root(lambda u: stirling_remainder(1 / u)),
        squares_to(mpf(2) / 5),
        {32: 4, 64: 13},
        constant=None,
        scale=lambda square: 1 / mp.sqrt(square),
    ),
    Polynomial(
        "DIGAMMA",
        "digamma(DIGAMMA_ROOT + t) = t P(t)",
        lambda t: mp.digamma(DIGAMMA_ROOT + t) / t,
        (1 - DIGAMMA_ROOT, 2 - DIGAMMA_ROOT),
        {32: 11, 64: 22},
        constant=None,
        doubled={32: 1, 64: 1},
    ),
    Polynomial(
        "DIGAMMA_TAIL",
        "digamma(x) = log(x) - 1 / (2 x) - P(1 / x^2) / x^2",
        lambda square: digamma_remainder(1 / mp.sqrt(square)) / square,
        squares_to(mpf(1) / 3),
        {32: 4, 64: 12},
        constant=None,
        scale=lambda square: 1 / square,
    ),
    Polynomial(
        "NEGATIVE_DIGAMMA",
        "digamma(NEGATIVE_ROOT + t) = t P(t)",
        lambda t: mp.digamma(NEGATIVE_ROOT + t) / t,
        around_zero(mpf(1) / 16),
        {64: 15},
        constant=None,
        doubled={64: 1},
    ),
    Polynomial(
        "COT_PI",
        "pi r cot(pi r) (1 - r^2) / (1 - 4 r^2) = 1 + r^2 P(r^2)",
        lambda s: mp.pi * (1 - s) / (1 - 4 * s) / over_root(lambda r: mp.tan(mp.pi * r))(s),
        squares_to(HALF),
        {64: 9},
    ),
]
GAMMA_CONSTANTS = [
    ("STIRLING_CONSTANT", (mp.log(2 * mp.pi) - 1) / 2, 2, False),
    ("DIGAMMA_ROOT", DIGAMMA_ROOT, 2, False),
    ("NEGATIVE_ROOT", NEGATIVE_ROOT, 2, False),
]

SPECIAL_POLYNOMIALS = [
    Polynomial(
        "ERFINV",
        "erfinv(y) = y P(-log(1 - y^2) - 25/8)",
        lambda t: over_root(mp.erfinv)(-mp.expm1(-t - mpf(25) / 8)),
        around_zero(mpf(25) / 8),
        {32: 11, 64: 25},
        constant=None,
        doubled={32: 2, 64: 2},
    ),
    Polynomial(
        "ERFCINV",
        "erfcinv(exp(-s^2)) = s + s P(1 / sqrt(s) - 3/8)",
        lambda v: erfcinv_over_root((v + mpf(3) / 8) ** -4) - 1,
        (mpf(-184) / 1000, mpf(242) / 1000),
        {32: 8, 64: 19},
        constant=None,
        scale=lambda v: mpf(1),
    ),
    *(
        Polynomial(
            f"I{order}",
            f"i{order}(x) = {'x ' * order}P(x^2)",
            partial(bessel_series, order),
            squares_to(mpf(8)),
            {32: 10, 64: 16 - order},
            constant=None,
            doubled={32: 4, 64: 4},
        )
        for order in (0, 1)
    ),
    *(
        Polynomial(
            f"I{order}_TAIL",
            f"i{order}(x) = exp(x) P(8 / x - 1/2) / sqrt(x)",
            partial(scaled_bessel, order),
            (mpf(1) / 100 - HALF, HALF),
            {32: 7, 64: 25},
            constant=None,
            doubled={32: 1, 64: 1},
        )
        for order in (0, 1)
    ),
]
SPECIAL_CONSTANTS = [("SQRT_HALF", mp.sqrt(HALF), 2, False)]

FILES = {
    "coefficients": (CONSTANTS, POLYNOMIALS),
    "gamma_coefficients": (GAMMA_CONSTANTS, GAMMA_POLYNOMIALS),
    "special_coefficients": (SPECIAL_CONSTANTS, SPECIAL_POLYNOMIALS),
}


def split(number: mpf, bits: int, count: int, down: bool = False) -> list[float]:
    """`count` floats of a width whose sum is close to `number`, the largest first."""
    parts: list[float] = []
    for _ in range(count):
        rest = number - mp.fsum(parts)
        parts.append(float(mp.fadd(rest, 0, prec=PRECISION[bits], rounding="f" if down else "n")))
    return parts


def errors(columns: Sequence[list[mpf]], solution: Sequence[mpf], goal: list[mpf]) -> list[mpf]:
    rows = zip(*columns, strict=True)
    return [abs(mp.fdot(row, solution) - wanted) for row, wanted in zip(rows, goal, strict=True)]


def minimax(
    columns: Sequence[list[mpf]], goal: list[mpf], weights: list[mpf], rounds: int
) -> tuple[list[mpf], list[mpf]]:
    """The mix of `columns` whose largest distance from `goal` is least, and the final weights.

    This is Lawson's algorithm: solve weighted least squares, multiply each point's weight by its
    error, and repeat. The weight gathers where the error peaks, which levels the peaks.
    """
    for _ in range(rounds):
        weighted = [[w * c for w, c in zip(weights, column, strict=True)] for column in columns]
        normal = mp.matrix([[mp.fdot(left, right) for right in columns] for left in weighted])
        solution = list(mp.lu_solve(normal, [mp.fdot(left, goal) for left in weighted]))
        weights = [w * e for w, e in zip(weights, errors(columns, solution, goal), strict=True)]
        # The floor lets a point regain weight if a peak moves there.
        total = mp.fsum(weights)
        weights = [w / total + mpf(10) ** -6 for w in weights]
    return solution, weights


def fit(request: Polynomial, bits: int) -> tuple[list[list[float]], mpf]:
    """Each coefficient as one or two floats, and the largest relative error on the grid.

    Coefficients are rounded one at a time, and the later ones fitted again to make up for it.
    """
    start, stop = (bits == 32 and request.single_interval) or request.interval
    angles = [(index + HALF) / GRID_POINTS for index in range(GRID_POINTS)]
    grid = [start + (stop - start) * (1 - mp.cospi(angle)) / 2 for angle in angles]
    exact = [request.target(x) for x in grid]
    first_power = 0 if request.constant is None else 1
    # Dividing everything by the scale makes the error relative.
    scales = exact if request.scale is None else [request.scale(x) for x in grid]
    goal = [(y - (request.constant or 0)) / s for y, s in zip(exact, scales, strict=True)]
    columns = [
        [x ** (first_power + index) / s for x, s in zip(grid, scales, strict=True)]
        for index in range(request.terms[bits])
    ]
    weights = [mpf(1)] * GRID_POINTS
    coefficients = []
    for index, column in enumerate(columns):
        solution, weights = minimax(columns[index:], goal, weights, rounds=8 if index else 30)
        parts = split(solution[0], bits, 2 if index < request.doubled.get(bits, 0) else 1)
        goal = [wanted - mp.fsum(parts) * c for wanted, c in zip(goal, column, strict=True)]
        coefficients.append(parts)
    return coefficients, max(map(abs, goal))


def two_over_pi_words() -> list[int]:
    """2/pi in 64-bit words, from the word before the point to the last that a float64 needs."""
    count = 20
    with mp.workprec(64 * count + 64):
        scaled = int(mp.ldexp(2 / mp.pi, 64 * (count - 1)))
    return [(scaled >> 64 * index) % 2**64 for index in reversed(range(count))]


def table(name: str, by_width: dict[int, list[float]]) -> Iterator[str]:
    yield f"{name}: Table = {{"
    for bits, numbers in by_width.items():
        if len(numbers) <= 3:
            yield f"    {bits}: {numbers},"
        else:
            yield from (f"    {bits}: [", *(f"        {number}," for number in numbers), "    ],")
    yield "}"


def source_lines(file: str) -> Iterator[str]:
    constants, polynomials = FILES[file]
    yield '"""Written by scripts/derive_coefficients.py: change that script, not this file.'
    yield ""
    yield "Each table is keyed by the width of the type. A constant is the sum of its floats, and a"
    yield "polynomial P starts with its constant term. Errors are relative, before any rounding."
    yield '"""'
    yield ""
    yield "Table = dict[int, list[float]]"
    for name, value, count, down in constants:
        yield ""
        yield from table(name, {bits: split(value, bits, count, down) for bits in PRECISION})
    for request in polynomials:
        fits = {bits: fit(request, bits) for bits in request.terms}
        reached = " and ".join(f"2^{float(mp.log(error, 2)):.1f}" for _, error in fits.values())
        yield ""
        yield f"# {request.formula}, within {reached}."
        highs = {bits: [parts[0] for parts in found] for bits, (found, _) in fits.items()}
        yield from table(request.name, highs)
        if request.doubled:
            lows = {
                bits: [parts[1] for parts in found if len(parts) == 2]
                for bits, (found, _) in fits.items()
            }
            yield from table(f"{request.name}_LOW", lows)
    if file != "coefficients":
        return
    yield ""
    yield "# The bits of 2/pi. The binary point follows the first word."
    yield "TWO_OVER_PI_WORDS = ["
    yield from (f"    0x{word:016X}," for word in two_over_pi_words())
    yield "]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only check that they are current")
    parser.add_argument("files", nargs="*", default=FILES, help=f"some of: {', '.join(FILES)}")
    options = parser.parse_args()
    for file in options.files:
        path, source = FOLDER / f"{file}.py", "\n".join(source_lines(file)) + "\n"
        if not options.check:
            path.write_text(source)
        elif path.read_text() != source:
            raise SystemExit(f"{path} is out of date: run this script without --check")


if __name__ == "__main__":
    main()
