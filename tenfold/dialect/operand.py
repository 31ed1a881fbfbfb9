"""The values that derivative formulas are written on: Python's operators, as primitives.

The table in `primitives.py` is written against `Operand`. `Expr` implements it by building IR.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Self, TypeVar

T = TypeVar("T", bound="Operand")


def _operator(name: str, *, reflected: bool = False) -> Callable[[T, Any], T]:
    return lambda a, b: a.apply(name, b, a) if reflected else a.apply(name, a, b)


class Operand:
    """A scalar or a tensor on which each primitive is an operator or a method.

    For example `a * b`, `x.cos()`, `a.power(b)` and `condition.select(a, b)`.
    """

    __slots__ = ()

    def apply(self, name: str, *operands: Any) -> Self:
        """The primitive of this name on the operands, which may include Python numbers."""
        raise NotImplementedError

    def like(self, number: Any) -> Self:
        """A number as a scalar of this value's dtype. An operand stays as it is."""
        raise NotImplementedError

    def astype(self, dtype: Any) -> Self:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Callable[..., Self]:
        raise AttributeError(name)

    def sign(self) -> Self:
        """1 or -1, also at a zero."""
        return self.like(1).copysign(self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __lt__, __gt__ = _operator("divide"), _operator("less"), _operator("greater")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")

    def __neg__(self) -> Self:
        return self.apply("negative", self)

    def __invert__(self) -> Self:
        return self.apply("invert", self)

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self.apply("equal", self, other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return self.apply("not_equal", self, other)


class Where(NamedTuple, Generic[T]):
    """A derivative that is exactly 0 outside a mask, even if `value` is NaN or infinite there."""

    value: T
    mask: T
    is_strict: bool = False
    """Whether the operand itself may be NaN outside the mask, as in a branch of `np.where`."""
