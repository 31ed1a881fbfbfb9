"""Samplers: the native versions of the generators' methods, with the same streams and bits.

A sampler declines the parameters that are outside its domain, before it draws anything. Python then
makes the call, and so raises its own errors.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenfold.llvm.builder import Value
from tenfold.llvm.operations import item, sqrt
from tenfold.llvm.types import F32, F64, I64, POINTER, Type
from tenfold.runtime.cpu.generators import LegacyStream, NumpyStream, PythonStream, Stream

MAX_ELEMENTS = 1024
"""Of a result, or of the weights. Beyond that Python costs little, and notices Ctrl-C sooner."""

# A parameter's domain, by its letter. Each has a type, and a test.
DOMAINS: dict[str, tuple[Type, Callable[[Value], Value] | None]] = {
    "r": (F64, None),  # any real
    "z": (F64, lambda x: x.as_uint() <= 0x7FF << 52),  # +0.0 or more
    "p": (F64, lambda x: x > 0.0),
    "u": (F64, lambda x: x.as_uint() <= 0x3FF << 52),  # from +0.0 to 1
    "i": (I64, None),
    "n": (I64, lambda n: n >= 0),
    "w": (POINTER, None),  # float64 weights, whose number and stride come next
}
_BINOMIAL_WORDS = 17


@dataclass(frozen=True)
class Sampler:
    """One method of one class. `draw` takes the stream and the parameters, and emits the code."""

    stream: type[Stream]
    method: str
    domains: str
    draw: Callable[..., Value]
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords with which the method does the same."""


SAMPLERS: dict[str, Sampler] = {}
"""By names such as "Generator.normal" and "Generator.random(dtype)"."""


def sampler_name(cls: type, method: str, *options: str) -> str:
    return f"{cls.__name__}.{method}{f'({options[0]})' if options else ''}"


def _add(stream: type[Stream], methods: str, domains: str, draw: Any, **options: Any) -> None:
    for method in methods.split():
        name = sampler_name(stream.CLASS, method, *options)
        SAMPLERS[name] = Sampler(stream, method, domains, draw, options)


def _export(
    stream: type[Stream], methods: str, domains: str, result: Type = F64, holds: Any = None
) -> None:
    """Add methods that only call the C function of their name. `holds` narrows their domain."""

    def calling(name: str) -> Callable[..., Value]:
        def draw(s: NumpyStream, *parameters: Value) -> Value:
            if holds is not None:
                s.require(holds(*parameters))
            return s.exported(name, result, *parameters)

        return draw

    for method in methods.split():
        _add(stream, method, domains, calling(method))


def _uniform(s: NumpyStream, low: Value, high: Value) -> Value:
    s.require(((width := high - low) > 0.0) & (width < np.inf))
    return low + width * s.uniform()


def _integer(s: NumpyStream, low: Value, high: Value) -> Value:
    s.require(low < high)
    return s.between(low, high - 1)


def _integer_up_to(s: NumpyStream, low: Value, high: Value) -> Value:
    s.require(low <= high)
    return s.between(low, high)


def _weighted(s: NumpyStream, count: Value, weights: Value, length: Value, stride: Value) -> Value:
    """The first index whose cumulative weight, over the total, exceeds a uniform draw."""
    function = s.function
    s.require((length == count) & (count > 0) & (count <= MAX_ELEMENTS))
    sums, total = function.stack_array(F64, MAX_ELEMENTS), function.constant(F64, 0.0)
    running = function.variable(total)
    with function.count(0, count) as i:
        s.require((weight := item(weights, i * stride, F64).get()) >= 0.0)
        running.set(running.get() + weight)
        item(sums, i, F64).set(running.get())
    s.require(abs((total := running.get()) - 1.0) < 1e-8)  # NumPy allows 1.49e-8
    u, index = s.uniform(), function.variable(count.like(0))
    with function.count(0, count, may_transform=True) as i:
        index.set(index.get() + (item(sums, i, F64).get() / total <= u).to(I64))
    return index.get()


def _binomial(s: NumpyStream, n: Value, p: Value) -> Value:
    cache = s.function.stack_array(I64, _BINOMIAL_WORDS)
    item(cache, 0).set(0)  # which says that it is empty
    return s.exported("binomial", I64, p, n, cache)


def _beta(s: LegacyStream, a: Value, b: Value) -> Value:
    s.require((a > 1.0) | (b > 1.0))
    x = s.gamma(a)
    return x / (x + s.gamma(b))


def _student(s: LegacyStream, df: Value) -> Value:
    s.require((half := df / 2.0) > 0.0)
    return sqrt(half) * s.normal() / sqrt(s.gamma(half))


def _chisquare(s: LegacyStream, df: Value) -> Value:
    s.require((half := df / 2.0) > 0.0)
    return 2.0 * s.gamma(half)


def _in_range(s: PythonStream, start: Value, stop: Value, step: Value) -> Value:
    s.require((start < stop) & (step > 0))
    s.require((width := stop - start) > 0)
    count = s.function.variable(width)
    with s.function.when(step != 1, rarely=True):
        count.set((width - 1) / step + 1)
    return start + step * s.below(count.get())


def _in_interval(s: PythonStream, low: Value, high: Value) -> Value:
    s.require(low <= high)
    return low + s.below(high - low + 1)


def _bits(s: PythonStream, count: Value) -> Value:
    s.require((count > 0) & (count < 64))
    return s.bits(count)


for _both in (NumpyStream, LegacyStream):
    _add(_both, "random", "", lambda s: s.uniform())
    _add(_both, "standard_normal", "", lambda s: s.normal())
    _add(_both, "normal", "rz", lambda s, mean, scale: mean + scale * s.normal())
    _add(_both, "lognormal", "rz", lambda s, m, scale: s.math("exp", m + scale * s.normal()))
    _add(_both, "standard_exponential", "", lambda s: s.exponential())
    _add(_both, "exponential", "z", lambda s, scale: scale * s.exponential())
    _add(_both, "uniform", "rr", _uniform)
    _add(_both, "choice", "i", lambda s, count: _integer(s, count.like(0), count))
    _add(_both, "choice", "iwii", _weighted, p=np.array([0.125, 0.5, 0.0, 0.375]))
    _export(_both, "laplace gumbel logistic", "rz")
    _export(_both, "triangular", "rrr", F64, lambda a, b, c: (a <= b) & (b <= c) & (a < c))
    _export(_both, "poisson", "z", I64, lambda mean: mean < 1e18)

_export(NumpyStream, "standard_cauchy", "")
_export(NumpyStream, "rayleigh weibull standard_gamma", "z")
_export(NumpyStream, "chisquare pareto power standard_t", "p")
_export(NumpyStream, "vonmises", "rz")
_export(NumpyStream, "gamma", "zz")
_export(NumpyStream, "beta f wald", "pp")
_export(NumpyStream, "noncentral_chisquare", "pz")
_export(NumpyStream, "noncentral_f", "ppz")
_export(NumpyStream, "geometric", "u", I64, lambda p: p > 0.0)
_export(NumpyStream, "logseries", "u", I64, lambda p: p < 1.0)
_export(NumpyStream, "zipf", "p", I64, lambda a: a > 1.0)
_export(NumpyStream, "negative_binomial", "pu", I64, lambda n, p: (n < 1e9) & (p > 1e-8))
_export(
    NumpyStream,
    "hypergeometric",
    "nnn",
    I64,
    lambda good, bad, count: (good < 10**9) & (bad < 10**9) & (count <= good + bad),
)
_add(NumpyStream, "binomial", "nu", _binomial)
_add(NumpyStream, "integers", "ii", _integer)
_add(NumpyStream, "integers", "ii", _integer_up_to, endpoint=True)
for _method, _name in (("random", "standard_uniform_f"), ("standard_normal", "standard_normal_f")):
    _add(NumpyStream, _method, "", lambda s, f=_name: s.exported(f, F32).to(F64), dtype=np.float32)

_add(LegacyStream, "rand random_sample", "", lambda s: s.uniform())
_add(LegacyStream, "randn", "", LegacyStream.normal)
_add(LegacyStream, "weibull", "p", lambda s, a: s.math("pow", s.exponential(), 1.0 / a))
_add(LegacyStream, "pareto", "p", lambda s, a: s.math("exp", s.exponential() / a) - 1.0)
_add(LegacyStream, "standard_cauchy", "", lambda s: s.normal() / s.normal())
_add(LegacyStream, "standard_gamma", "p", LegacyStream.gamma)
_add(LegacyStream, "gamma", "pz", lambda s, shape, scale: scale * s.gamma(shape))
_add(LegacyStream, "chisquare", "p", _chisquare)
_add(LegacyStream, "standard_t", "p", _student)
_add(LegacyStream, "beta", "pp", _beta)
_add(LegacyStream, "binomial", "nu", LegacyStream.binomial)
_add(LegacyStream, "randint", "ii", _integer)

_add(PythonStream, "random", "", lambda s: s.uniform())
_add(PythonStream, "gauss", "rr", lambda s, mean, scale: mean + s.normal() * scale)
_add(PythonStream, "normalvariate", "rr", lambda s, mean, scale: mean + s.normal_by_ratio() * scale)
_add(PythonStream, "expovariate", "p", lambda s, rate: s.exponential() / rate)
_add(PythonStream, "randrange", "iii", _in_range)
_add(PythonStream, "randint", "ii", _in_interval)
_add(PythonStream, "getrandbits", "i", _bits)
