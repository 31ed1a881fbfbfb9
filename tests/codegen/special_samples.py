"""Inputs that are hard for the gamma, inverse error and Bessel functions, and their errors in ULP.

SciPy is too inexact to measure these with, so the oracle is mpmath. SciPy still decides the results
at poles, zeros, infinities and NaN. From `tests/`, this prints the figures of
docs/reference/accuracy.md, with SciPy's beside them:

    python -m codegen.special_samples COUNT [NAME ...]
"""

import itertools
import sys

import numpy as np
import scipy.special
from codegen.math_samples import same_bits, special_values
from mpmath import mp

import tenfold

_GAMMA = [(0, 0.6), (0.4, 1.6), (1.4, 3.1), (2.4, 12), (-1, 0), (-6, -1), (-40, 40), (-190, 175)]
_BESSEL = [(-8.5, 8.5), (7, 12), (0, 95), (80, 716)]
# The ranges in which a function changes method or is least accurate.
RANGES = {
    "gamma": _GAMMA,
    "gammaln": [*_GAMMA, (0.999, 1.001), (1.999, 2.001)],
    "digamma": [*_GAMMA, (1.461, 1.462), (-0.6, -0.4)],
    "ndtr": [(-1, 1), (-0.2, 0), (-15, 9), (-39, -12)],
    "ndtri": [(0, 1), (0.4999, 0.5001), (0, 0.002), (0.998, 1)],
    "erfinv": [(-1, 1), (0, 0.3), (0.998, 1)],
    "erfcinv": [(0, 2), (0.999, 1.001), (0, 0.002)],
    "i0": _BESSEL,
    "i1": _BESSEL,
    "xlogy": [(0, 3), (0.99, 1.01)],
    "xlog1py": [(-1, 3), (-1e-6, 1e-6), (-1e-15, 1e-15)],
    "betaln": [(0, 3), (0, 30), (0, 2000), (-10, 10)],
}


def _erfcinv(x):
    """Newton's method, on the logarithm so that the tail converges too."""
    if x > 1:
        return -_erfcinv(2 - x)
    y = mp.mpf(scipy.special.ndtri_exp(float(mp.log(x / 2)))) / -mp.sqrt(2)
    for _ in range(2):
        value = mp.erfc(y)
        y += mp.log(value / x) * value * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y


def _gammaln(x):
    return mp.loggamma(x).real


def _digamma(x):
    return mp.digamma(x) if x > 0 else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


def _betaln(a, b):
    with mp.extraprec(max(0, mp.mag(a), mp.mag(b)) - min(0, mp.mag(a), mp.mag(b))):
        return _gammaln(a) + _gammaln(b) - _gammaln(a + b)


def _clipped(x, limit):
    return max(-limit, min(x, limit))


_EXACT = {
    "gamma": mp.gamma,
    "gammaln": _gammaln,
    "digamma": _digamma,
    "ndtr": lambda x: mp.ncdf(_clipped(x, 50)),
    "ndtri": lambda x: -mp.sqrt(2) * _erfcinv(2 * x),
    "erfinv": lambda x: _erfcinv(1 - x) if abs(x) > 1e-9 else mp.sqrt(mp.pi) / 2 * x,
    "erfcinv": _erfcinv,
    "i0": lambda x: mp.besseli(0, _clipped(x, 800)),
    "i1": lambda x: mp.besseli(1, _clipped(x, 800)).real,
    "xlogy": lambda x, y: x * mp.log(y),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "betaln": _betaln,
}


def hard_arguments(name, dtype, count):
    """Special values, and `count` inputs of each kind that is hard for `name`."""
    rng, info, arity = np.random.default_rng(0), np.finfo(dtype), getattr(scipy.special, name).nin
    shape, values = (arity, count), special_values(dtype)
    kinds = [
        np.array(list(itertools.product(values, repeat=arity))).T,
        np.frombuffer(rng.bytes(arity * count * info.bits // 8), dtype).reshape(shape),
        2 ** rng.uniform(info.minexp - info.nmant, info.minexp + 2, shape),
        2 ** rng.uniform(-60, 60, shape),
        2 ** rng.uniform(-6, 16, shape),
        -(2 ** rng.uniform(-80, 30, shape)),
        *(rng.uniform(*bounds, shape) for bounds in RANGES[name]),
    ]
    if name == "betaln":
        kinds.append(rng.uniform([[-2], [400]], [[2], [1100]], shape))
    if name in ("gammaln", "digamma"):
        zeros = {
            "gammaln": [1, 2, -2.4570247382208006, -2.7476826467274127, -3.14358088834998],
            "digamma": [1.4616321449683622, -0.5040830082644554, -1.5734984731623904],
        }[name]
        zeros = np.array(zeros, dtype)
        kinds.append((zeros + np.arange(-3, 4)[:, None] * np.spacing(zeros)).reshape(1, -1))
    with np.errstate(all="ignore"):
        return list(np.concatenate([kind.astype(dtype) for kind in kinds], axis=1))


def may_cancel(name, arguments):
    """Where the error is bounded in ULP of 1, if the result is smaller than that."""
    x = arguments[0]
    if name == "digamma":
        return x < -1
    return np.full(x.shape, name == "betaln") | ((name == "gammaln") & (x < -2))


def _is_special(name, arguments):
    """Outside the domain, at a pole, or at a point that mpmath does not have."""
    x, y = arguments[0], arguments[-1]
    special = ~np.isfinite(arguments).all(axis=0) | (x == 0) | (y == 0)
    if "gamma" in name or name == "betaln":
        sums = [np.where((x + y - x == y) & (x + y - y == x), x + y, 1)] * (name == "betaln")
        return special | np.any([(z <= 0) & (z == np.floor(z)) for z in arguments + sums], axis=0)
    domains = {"ndtri": (0, 1), "erfinv": (-1, 1), "erfcinv": (0, 2)}
    domains |= {"xlogy": (0, np.inf), "xlog1py": (-1, np.inf)}
    low, high = domains.get(name, (-np.inf, np.inf))
    return special | (y <= low) | (y >= high)


@np.errstate(all="ignore")
def ulp_errors(name, arguments, *candidates):
    """A row for each array of results. A wrong special value counts as infinitely wrong."""
    info, results = np.finfo(arguments[0].dtype), np.array(candidates)
    special = _is_special(name, [argument.astype(np.float64) for argument in arguments])
    want = getattr(scipy.special, name)(*arguments)
    if name == "betaln":  # SciPy's terms overflow before it reaches these limits
        small, large = np.sort(arguments, axis=0)
        want[(large == np.inf) & (small > 0) & (small < np.inf)] = -np.inf
        want[(small == -large) & (large != np.floor(large)) & (large > 0)] = -np.inf
    errors = np.where(same_bits(results, want), 0, np.inf)
    if name == "betaln":
        errors[np.isclose(results, want, rtol=1e-9, atol=0)] = 0  # where two poles cancel
    floors = np.where(may_cancel(name, arguments), 1, float(info.smallest_normal))
    if name == "betaln" and info.bits == 64:  # two large terms cancel at a negative operand
        floors = np.maximum(floors, -np.min(arguments, axis=0) / 500)
    with mp.workprec(120):
        top = mp.mpf(2) ** info.maxexp  # what infinity stands for
        for i in np.flatnonzero(~special):
            exact = _clipped(_EXACT[name](*(mp.mpf(float(a[i])) for a in arguments)), top)
            if exact == 0:
                continue
            ulp = mp.mpf(2) ** (mp.frexp(max(abs(exact), floors[i]))[1] - 1 - info.nmant)
            errors[:, i] = [abs(_clipped(float(r), top) - exact) / ulp for r in results[:, i]]
    return np.where(np.isnan(results) & ~special, np.inf, errors)


def _report(name, dtype, count):
    ufunc, arguments = getattr(scipy.special, name), hard_arguments(name, dtype, count)
    results = tenfold.compile(lambda *operands: ufunc(*operands))(*arguments)
    with np.errstate(all="ignore"):
        ours, theirs = ulp_errors(name, arguments, results, ufunc(*arguments))
    is_tiny = may_cancel(name, arguments) & (abs(results) < 1)
    for label, chosen in (("", ~is_tiny), (" below 1", is_tiny)):
        if chosen.any():
            worst = np.where(chosen, ours, -1).argmax()
            print(
                f"{name} {dtype.__name__}{label}: {ours[worst]:.2f} at",
                *(argument[worst] for argument in arguments),
                f"(SciPy: {theirs[chosen & (theirs < 1e6)].max():.2f})",
            )


if __name__ == "__main__":
    for name, dtype in itertools.product(sys.argv[2:] or RANGES, (np.float32, np.float64)):
        _report(name, dtype, int(sys.argv[1]))
