"""Terms of twice float64's precision, for steps whose error a later step would magnify."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tenfold.frontend.tracer.ir.terms import Term, select


@dataclass(frozen=True)
class Pair:
    """The unevaluated sum of two floats. Infinities turn into NaN."""

    high: Term
    low: Term

    @staticmethod
    def of(x: Term) -> Pair:
        return Pair(x, x.like(0))

    @staticmethod
    def constant(floats: list[float], model: Term) -> Pair:
        return Pair(model.like(floats[0]), model.like(floats[1]))

    def where(self, condition: Term, otherwise: Pair) -> Pair:
        high = select(condition, self.high, otherwise.high)
        return Pair(high, select(condition, self.low, otherwise.low))

    def scaled(self, factor: Term | float) -> Pair:
        """Times zero or a power of two, which is exact."""
        return Pair(self.high * factor, self.low * factor)

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __add__(self, other: Pair | Term) -> Pair:
        a, b = self.high, other.high if isinstance(other, Pair) else other
        rounded = a + b
        from_b = rounded - a
        low = (a - (rounded - from_b)) + (b - from_b) + self.low
        low = low + other.low if isinstance(other, Pair) else low
        high = rounded + low
        return Pair(high, low - (high - rounded))

    def __mul__(self, other: Pair | Term) -> Pair:
        factor = other.high if isinstance(other, Pair) else other
        product = exact_product(self.high, factor)
        low = product.low + self.low * factor
        return Pair(product.high, low + self.high * other.low if isinstance(other, Pair) else low)

    def __truediv__(self, other: Pair) -> Pair:
        high = self.high / other.high
        back = other * high
        return Pair(high, ((self.high - back.high) + (self.low - back.low)) / other.high)


def exact_product(x: Term, y: Term) -> Pair:
    """Dekker's method, since the tensor stage has no fused multiply-add."""
    (a, b), (c, d), high = _halves(x), _halves(y), x * y
    return Pair(high, (a * c - high) + a * d + b * c + b * d)


def _halves(x: Term) -> tuple[Term, Term]:
    """Two floats that add up to x, short enough for their products to be all but exact."""
    high = (x.bitcast(np.int64) & -(1 << 27)).bitcast(np.float64)
    return high, x - high
