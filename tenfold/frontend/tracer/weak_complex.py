"""A Python complex number whose value is a run-time one."""

from __future__ import annotations

from tenfold.frontend.tracer.terms import ComplexTerm
from tenfold.frontend.tracer.values import TracedNumber


class TracedComplex(TracedNumber):
    __slots__ = ()
    TYPE = complex
    term: ComplexTerm

    def __float__(self) -> float:
        raise TypeError("must be real number, not complex")
