"""A Python complex number whose value comes with each call."""

from __future__ import annotations

from tenfold.frontend.terms import ComplexTerm
from tenfold.frontend.traced import TracedArray, TracedFloat


class TracedComplex(TracedFloat):
    """It is weak, like a traced float, and differs only in the type that it stands for."""

    __slots__ = ()
    term: ComplexTerm

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return complex

    @property
    def description(self) -> str:
        return "complex"

    def as_result(self) -> tuple[str, list[TracedArray]]:
        """The Python that rebuilds it, and the arrays that fill that in."""
        return "{0}.item()", [TracedArray.of(self.term)]
