"""What a trace knows of its run-time integers: each as a polynomial, and the bounds of its symbols.

This is interval analysis with symbolic bounds, in the role of PyTorch's `ShapeEnv`. A loop's
counter lies in its range, so most subscripts need no check, and `a[i : i + 3]` has a static extent.
Nothing here emits an op.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.sizes import Dim, Size, age_of
from tenfold.dialect.tensor.values import ConvertOp, constant_value
from tenfold.dialect.types import INT64, dtype_of

MIN_INT, MAX_INT = -(2**63), 2**63 - 1

# A larger polynomial, as in a hash, is no subscript; it stays one symbol.
MAX_TERMS, MAX_DEGREE = 8, 3

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "negative": lambda a: -a,
}


Bounds = tuple[list[Dim], list[Dim]]
"""Lower bounds and upper bounds. Several of each may be known, as of a minimum."""


class ShapeEnv:
    """The polynomials and the bounds of one trace's int64 scalars."""

    def __init__(self) -> None:
        self.sizes: dict[SSAValue, Dim] = {}
        self.bounds: dict[SSAValue, Bounds] = {}
        self._ranges: dict[SSAValue, tuple[int, int]] = {}
        self._greatest: dict[tuple[Size, int], int] = {}
        self._consulted: set[SSAValue] = set()
        """The symbols on whose bounds the answers in `_greatest` rest."""

    def size_of(self, root: SSAValue) -> Dim:
        """The polynomial that an int64 scalar computes."""
        known, pending = self.sizes, [root]
        while pending:
            op = (value := pending[-1]).owner
            if value in known:
                pass
            elif (number := constant_value(value)) is not None:
                known[value] = int(number)
            elif isinstance(op, ElementwiseOp) and op.PRIMITIVE.name in _ARITHMETIC:
                if missing := [operand for operand in op.operands if operand not in known]:
                    pending += missing
                    continue
                size = _ARITHMETIC[op.PRIMITIVE.name](*(known[operand] for operand in op.operands))
                known[value] = size if _is_small(size) else Size.of(value)
            else:
                known[value] = Size.of(value)
            pending.pop()
        return known[root]

    def record(self, symbol: SSAValue, lows: list[Dim], highs: list[Dim]) -> None:
        self.bounds[symbol] = lows, highs
        if symbol in self._consulted:
            self._greatest.clear()
            self._consulted.clear()

    def greatest(self, size: Dim, effort: int = 6) -> int:
        """An upper bound. The newest symbol is replaced by its bounds, which may cancel others."""
        if not isinstance(size, Size):
            return int(size)
        if (answer := self._greatest.get(key := (size, effort))) is None:
            answer = self._greatest[key] = self._by_substitution(size, effort)
        return answer

    def _by_substitution(self, size: Size, effort: int) -> int:
        symbol = max(size.symbols, key=age_of)
        if not effort or any(symbol in product and len(product) > 1 for product in size.terms):
            return sum(self._greatest_product(*term) for term in size.terms.items())
        factor = size.terms[symbol,]
        rest = size - factor * Size.of(symbol)
        bounds = self._bounds_of(symbol)[factor > 0]
        return min(self.greatest(rest + factor * bound, effort - 1) for bound in bounds)

    def _greatest_product(self, product: tuple[SSAValue, ...], factor: int) -> int:
        ends = {factor}
        for limits in map(self._range_of, product):
            ends = {end * limit for end in (min(ends), max(ends)) for limit in limits}
        return max(ends)

    def _range_of(self, symbol: SSAValue) -> tuple[int, int]:
        if symbol not in self._ranges:
            self._ranges[symbol] = MIN_INT, MAX_INT
            lows, highs = self._bounds_of(symbol)
            low = max(-self.greatest(-n, 0) for n in lows)
            high = min(self.greatest(n, 0) for n in highs)
            self._ranges[symbol] = max(low, MIN_INT), min(high, MAX_INT)
        return self._ranges[symbol]

    def _bounds_of(self, symbol: SSAValue) -> Bounds:
        self._consulted.add(symbol)
        if (recorded := self.bounds.get(symbol)) is not None:
            return recorded
        op = symbol.owner
        low, high = limits_of(dtype_of(op.input.type) if isinstance(op, ConvertOp) else INT64)
        return [low], [high]


def _is_small(size: Dim) -> bool:
    terms = size.terms if isinstance(size, Size) else {(): size}
    return len(terms) <= MAX_TERMS and all(
        len(product) <= MAX_DEGREE and MIN_INT <= factor <= MAX_INT
        for product, factor in terms.items()
    )


def limits_of(dtype: np.dtype) -> tuple[int, int]:
    """The range of a value of this dtype, once it is converted to int64."""
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind in "iu" and dtype.itemsize < 8:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return MIN_INT, MAX_INT
