"""The range of an integer term."""

from __future__ import annotations

import numpy as np

from tenfold.frontend.terms import Term
from tenfold.frontend.trace import current


def interval(term: Term) -> tuple[int, int]:
    if term.constant is not None:
        return int(term.constant), int(term.constant)
    limits = np.iinfo(term.dtype)
    return vars(current()).get("ranges", {}).get(term.value, (limits.min, limits.max))


def assume(term: Term, low: int, high: int) -> None:
    vars(current()).setdefault("ranges", {})[term.value] = low, high
