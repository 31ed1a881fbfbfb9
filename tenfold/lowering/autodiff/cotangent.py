"""A cotangent: the derivative of the output by one value, with a mask of where it is not zero.

The mask is what keeps `0 * inf` out of gradients. In `np.where(x > 0, np.log(x), 0)` the logarithm
gets a zero cotangent where `x` is 0, and its rule divides that by `x`. So a mask passes through
elementwise rules unchanged and is applied last: an element that does not reach the output adds
exactly 0.

In memory, the mask is packed into the sign of the zeros, and needs no second buffer.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.expr import Expr
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reindexing import ReindexOp
from tenfold.dialect.tensor.values import BitcastOp, constant_value

# What memory holds outside a cotangent's mask. A sum is -0.0 only if all its terms are, so adding
# cotangents also joins their masks.
UNREACHED = -0.0


@dataclass(frozen=True, eq=False)
class Cotangent:
    """A value that counts as zero outside its mask, whatever it holds there."""

    value: Expr
    mask: Expr | None = None
    is_strict: bool = False
    """Whether matrix products follow the mask too, which costs a pass over their operands. It is
    for what an index or `np.where` leaves out: that may be NaN, unlike the loser of a `maximum`."""

    @staticmethod
    def of(part: Expr | Cotangent) -> Cotangent:
        return part if isinstance(part, Cotangent) else Cotangent(part)

    @staticmethod
    def unpack(packed: Expr, *, is_strict: bool = True) -> Cotangent:
        """The inverse of `packed`."""
        size = packed.dtype.itemsize
        return Cotangent(packed, packed.bitcast(f"u{size}") != 1 << 8 * size - 1, is_strict)

    def only_where(self, mask: Expr | None, *, is_strict: bool = False) -> Cotangent:
        if mask is None:
            return self
        both = mask if self.mask is None else self.mask & mask
        return Cotangent(self.value, both, self.is_strict or is_strict)

    def restrict(self, part: Expr | Cotangent) -> Cotangent:
        """Put this mask on something that was computed from this cotangent, element by element."""
        if isinstance(part, Cotangent):
            return part.only_where(self.mask, is_strict=self.is_strict)
        return Cotangent(part, self.mask, self.is_strict)

    def filled(self) -> Expr:
        """The value, with zeros outside the mask."""
        return self.value if self.mask is None else self.mask.select(self.value, 0)

    def packed(self) -> Expr:
        """The value and the mask as one float, which is `UNREACHED` exactly outside the mask."""
        if self.mask is not None and _carries(self.value.value, self.mask.value):
            return self.value
        source = self.value.value.owner
        while isinstance(source, ReindexOp):
            source = source.input.owner
        # Adding 0.0 turns -0.0 into 0.0. A matrix product has started from that.
        value = self.value if isinstance(source, MatmulOp) else self.value + 0.0
        return value if self.mask is None else self.mask.select(value, UNREACHED)

    def map(self, view: Callable[[Expr], Expr]) -> Cotangent:
        mask = None if self.mask is None else view(self.mask)
        return Cotangent(view(self.value), mask, self.is_strict)

    def __add__(self, other: Cotangent) -> Cotangent:
        is_strict = self.is_strict or other.is_strict
        if self.mask is other.mask:
            return Cotangent(self.value + other.value, self.mask, is_strict)
        total = self.filled() + other.filled()
        if self.mask is None or other.mask is None or _are_opposite(self.mask, other.mask):
            return Cotangent(total)
        return Cotangent(total, self.mask | other.mask, is_strict)


def _carries(value: SSAValue, mask: SSAValue, depth: int = 4) -> bool:
    """Whether the mask was unpacked from this value, or from terms that leave its zeros' signs."""
    test, op = mask.owner, value.owner
    bits = test.operands[0].owner if isinstance(test, ELEMENTWISE_OPS["not_equal"]) else None
    if not isinstance(bits, BitcastOp) or depth == 0:
        return False
    if isinstance(op, ELEMENTWISE_OPS["add"]):
        return all(_carries(term, mask, depth - 1) for term in op.operands)
    if isinstance(op, ELEMENTWISE_OPS["multiply"]):
        factor: Any = constant_value(op.operands[1], through_broadcast=True)
        if factor is not None and 0 < factor < np.inf:
            return _carries(op.operands[0], mask, depth - 1)
    return value is bits.input


def _are_opposite(a: Expr, b: Expr) -> bool:
    """Whether one mask is the negation of the other, as for the branches of an `np.where`."""
    return any(
        isinstance(op := x.value.owner, ELEMENTWISE_OPS["invert"]) and op.operands[0] is y.value
        for x, y in ((a, b), (b, a))
    )
