"""`and` and `or` of truths that may be run-time values. A known one adds no op."""

from __future__ import annotations

from tenfold.frontend.tracer.values import TracedBool

Truth = bool | TracedBool


def both(a: Truth, b: Truth) -> Truth:
    if type(a) is TracedBool and type(b) is TracedBool:
        return TracedBool(a.term & b.term)
    return b if a is True else a if b is True else False


def either(a: Truth, b: Truth) -> Truth:
    if type(a) is TracedBool and type(b) is TracedBool:
        return TracedBool(a.term | b.term)
    return b if a is False else a if b is False else True
