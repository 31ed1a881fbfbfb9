"""The functions behind the files in format_1/, with their arguments.

Those files stand for what users have saved. Add more, but never write one again.
"""

from pathlib import Path

import numpy as np
from comparing import BFLOAT16, sample
from scipy import special

FOLDER = Path(__file__).parents[1] / "format_1"
X = sample((4, 6))
FRACTIONS = np.linspace(0.1, 0.9, 6, dtype=np.float32)


def arithmetic(x, scale):
    y = (-x * scale + 1) / 3 - abs(x) // 2 + x % 3 + np.fmod(x, 2)
    rounded = np.floor(y) + np.ceil(y) + np.trunc(y) + np.rint(y)
    compared = (x == 1) | (x != 2) & (x < y) ^ ~(x <= 0)
    picked = np.where((x > 1) & (y >= 0), np.minimum(x, y), np.maximum(x, np.copysign(y, x)))
    return rounded, compared, picked.astype(np.float16), x.astype(BFLOAT16)


def bits(k, x):
    mantissa, exponent = np.frexp(x)
    shifted = (k << 3) >> 1
    words = (x + 1).view(np.uint32) + 1
    return np.gcd(shifted, 6), np.bitwise_count(k), np.ldexp(mantissa, exponent + 1), words


def swapped(words):
    """It was traced for big-endian floats, so the IR takes their raw words."""
    return (words.view(">f4") + 1,)


def elementary(x):
    names = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan"
    unary = [getattr(np, name)(x) for name in f"{names} sinh cosh tanh arcsinh arctanh".split()]
    binary = [f(x, x + 1) for f in (np.power, np.hypot, np.logaddexp, np.logaddexp2, np.arctan2)]
    others = [f(x) for f in (special.erf, special.erfc, special.expit, special.logit)]
    return *unary, *binary, *others, np.arccosh(x + 1)


def structure(x, y):
    shifted = (x * 2)[1:, ::-2] + np.array([1.0, -0.0, np.inf])
    return shifted, (x @ y).sum(0), x.cumsum(1), x.argmax(1), (x + 1).T.max(1)


def effects(x, rows):
    x[1:] += x[:-1]
    counts = np.zeros(4)
    np.add.at(counts, rows, 1)
    return x, x.T[1], x[rows] * 2, counts


def loops(x):
    a, b, total = x[0].copy(), x[1].copy(), 0.0
    for i in range(6):
        total += a[i]
        if (a + b).sum() > total:
            b[i] = total
        a, b = b, a
    while abs(a).max() > 1:
        a = a / 2
    return a, b


def windows(x, k):
    n = k[0]
    tail = x[n:, 1:] * 2
    x[:n] = -x[:n]
    return tail[::-1] + x[n:, :-1], tail.T @ tail, tail.cumsum(0), x[n:, 0][k[1:]]


def growing(x):
    row, found = x[0], []
    for i in range(5):
        row = np.concatenate([row[i:], x[1, :i] + np.arange(i)])
        found.append(row.sum())
    return row, x[x > 0], row * len(found)


def library(x, k):
    square = x[:, :4] + 30 * np.eye(4)
    return np.linalg.solve(square, x[:, 0]), np.sort(x[0, k[0] :]), np.unique(x)


def searches(x):
    return x.argmax(1), x.astype(np.float32).argmin(), np.flatnonzero((x > 0).T)


def gradient(x, k):
    """That of `loss`."""
    expected = 2 * x * 0.5**10 + np.sign(x)
    expected[k[0] :] += 3
    return (expected,)


def loss(x, k):
    y = x
    for _ in range(5):
        y = y * 0.5
    return (y * y).sum() + 3 * x[k[0] :].sum() + (np.sign(x) * x).sum()


def statistics(x):
    names = "ndtr ndtri erfinv erfcinv gamma gammaln digamma i0 i1"
    binary = [f(x, x + 1) for f in (special.betaln, special.xlogy, special.xlog1py)]
    return *(getattr(special, name)(x) for name in names.split()), *binary


PROGRAMS = {
    arithmetic: (X.astype(np.float32), np.float32(2.5)),
    bits: (sample(6, np.int16), FRACTIONS),
    swapped: (FRACTIONS.astype(">f4").view(np.uint32),),
    elementary: (FRACTIONS,),
    structure: (X, sample((6, 5), seed=1)),
    effects: (X, np.array([3, -1, 0, 3, 1], np.int32)),
    loops: (X,),
    windows: (X, np.array([1, 0, 2])),
    growing: (X,),
    library: (X, np.array([2])),
    searches: (X,),
    gradient: (X + 0.5, np.array([1])),
    statistics: (FRACTIONS,),
}


def text_of(function):
    return (FOLDER / f"{function.__name__}.mlir").read_text(encoding="utf-8")


def inputs_of(function):
    return [(f"input {n}", np.array(argument)) for n, argument in enumerate(PROGRAMS[function])]
