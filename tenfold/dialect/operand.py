"""Python's operators as primitives, so that code which builds IR reads like its mathematics.

The table in `primitives.py` is written against `Operand`, which `Expr` implements for the passes.
The tracer's `Term` has the same `Operators`, with NumPy's broadcasting and complex numbers.
"""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Self, TypeVar

T = TypeVar("T", bound="Operators")


def _operator(name: str, *, reflected: bool = False) -> Callable[[T, Any], T]:
    return lambda a, b: a.apply(name, b, a) if reflected else a.apply(name, a, b)


class Operators:
    """A scalar or a tensor on which each of Python's operators is a primitive."""

    __slots__ = ()

    def apply(self, name: str, *operands: Any) -> Self:
        """The primitive of this name on the operands, which may include Python numbers."""
        raise NotImplementedError

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __neg__(self) -> Self:
        return self.apply("negative", self)

    def __invert__(self) -> Self:
        return self.apply("invert", self)

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self.apply("equal", self, other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return self.apply("not_equal", self, other)


class Operand(Operators):
    """What a derivative formula is written on. Each other primitive is a method of it.

    For example `a * b`, `x.cos()`, `a.power(b)` and `condition.select(a, b)`.
    """

    __slots__ = ()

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


class Where(NamedTuple, Generic[T]):
    """A derivative that is exactly 0 outside a mask, even if `value` is NaN or infinite there."""

    value: T
    mask: T
    is_strict: bool = False
    """Whether the operand itself may be NaN outside the mask, as in a branch of `np.where`."""
