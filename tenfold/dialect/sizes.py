"""Extents, strides and offsets that are only known when the program runs.

    %n = tenfold.size [299 + -1 * %k]

Each is a polynomial in some i64 scalars. That form is canonical, so `n - (k + 1)` equals
`n - k - 1`, and two rows of one array are a known distance apart.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, Self

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IndexType, i64
from xdsl.ir import SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

Product = tuple[SSAValue, ...]

# Factors are sorted by when they were first seen, so that the text is the same on every run.
_AGES: weakref.WeakKeyDictionary[SSAValue, int] = weakref.WeakKeyDictionary()
_CLOCK = itertools.count()


class NotStatic(VerifyException):
    """A number was needed, where there is only a `Size`."""

    def __init__(self, size: Size) -> None:
        super().__init__("this needs an extent, a stride or an offset that is static")
        self.size = size


class Size:
    """It stands in for an int in shapes and layouts, and is never constant.

    `==` is true only if two sizes are sure to be equal. Order and truth raise `NotStatic`.
    """

    __slots__ = ("terms",)
    __array_ufunc__ = None

    def __init__(self, terms: dict[Product, int]) -> None:
        self.terms = terms

    @staticmethod
    def of(value: SSAValue | int) -> Any:
        """A `tenfold.size` gives its polynomial, and any other value is a symbol."""
        if isinstance(value, int):
            return value
        if isinstance(value.owner, SizeOp):
            return Size.sum(value.owner.terms)
        age_of(value)
        return Size({(value,): 1})

    @staticmethod
    def sum(terms: Iterable[tuple[Product, int]]) -> Any:
        """An int, if no symbol is left."""
        total: dict[Product, int] = {}
        for product, factor in terms:
            product = tuple(sorted(product, key=age_of)) if len(product) > 1 else product
            total[product] = total.get(product, 0) + factor
        total = {product: factor for product, factor in total.items() if factor}
        return Size(total) if any(total) else total.get((), 0)

    @property
    def symbols(self) -> list[SSAValue]:
        return list(dict.fromkeys(symbol for product in self.terms for symbol in product))

    def __add__(self, other: Any) -> Any:
        return Size.sum([*self.terms.items(), *_terms_of(other)])

    def __mul__(self, other: Any) -> Any:
        pairs = itertools.product(self.terms.items(), _terms_of(other))
        return Size.sum((mine + theirs, a * b) for (mine, a), (theirs, b) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, divisor: Any) -> Any:
        if (quotient := exact_quotient(self, divisor)) is None:
            raise NotStatic(self)
        return quotient

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return "?"

    def _unknown(self, *others: Any, **options: Any) -> NoReturn:
        raise NotStatic(self)

    __bool__ = __index__ = __float__ = __abs__ = __array__ = _unknown
    __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __rmod__ = __rfloordiv__ = _unknown
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __rlshift__ = __rshift__ = _unknown


Dim = int | Size
"""An extent, a stride or an offset: a number, or a polynomial in run-time scalars."""


def age_of(symbol: SSAValue) -> int:
    if symbol not in _AGES:
        _AGES[symbol] = next(_CLOCK)
    return _AGES[symbol]


def _terms_of(number: Any) -> Iterable[tuple[Product, int]]:
    return number.terms.items() if type(number) is Size else [((), int(number))]


def constant_part(number: Any) -> int:
    return int(number.terms.get((), 0) if type(number) is Size else number)


def is_static(numbers: Iterable[Any]) -> bool:
    return Size not in map(type, numbers)


def exact_quotient(dividend: Any, divisor: Any) -> Any:
    """None unless one polynomial is plainly a multiple of the other."""
    if divisor == 0:
        return None
    quotient: Any = 0

    def leading(number: Any) -> tuple[Product, int]:
        return max(_terms_of(number), key=lambda t: (len(t[0]), sorted(map(age_of, t[0]))))

    below, unit = leading(divisor)
    while dividend != 0:
        above, factor = leading(dividend)
        rest = list(above)
        for symbol in below:
            if symbol not in rest:
                return None
            rest.remove(symbol)
        if factor % unit:
            return None
        step = Size.sum([(tuple(rest), factor // unit)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def marked(numbers: Iterable[Any]) -> tuple[int, ...]:
    """As a type has them, with a `?` for each size."""
    return tuple(DYNAMIC_INDEX if type(number) is Size else number for number in numbers)


def operands_for(numbers: Iterable[Any]) -> list[SSAValue]:
    """An index for each size. A `Cursor` inserts their ops along with the op that uses them."""
    return [SizeOp.of(number).result for number in numbers if type(number) is Size]


def filled(numbers: Iterable[int | None], operands: Sequence[SSAValue]) -> tuple[Any, ...]:
    """The reverse of `marked` and `operands_for`."""
    numbers = [DYNAMIC_INDEX if number is None else number for number in numbers]
    if (wanted := numbers.count(DYNAMIC_INDEX)) != len(operands):
        raise VerifyException(f"expected {wanted} run-time sizes, but got {len(operands)}")
    remaining = iter(operands)
    return tuple(Size.of(next(remaining)) if n == DYNAMIC_INDEX else n for n in numbers)


@irdl_op_definition
class SizeOp(IRDLOperation):
    """A sum of products of numbers and i64 scalars, as an index."""

    name = "tenfold.size"
    symbols = var_operand_def(i64)
    factors = prop_def(DenseArrayBase.constr(i64))
    """For each term, its number and then how many of the symbols it takes."""
    result = result_def(IndexType)
    traits = traits_def(Pure())

    @classmethod
    def of(cls, size: Size | int) -> Self:
        return cls.of_terms(sorted(_terms_of(size), key=lambda term: not term[0]))

    @classmethod
    def of_terms(cls, terms: Sequence[tuple[Product, int]]) -> Self:
        wrapped = ((len(p), (factor + 2**63) % 2**64 - 2**63) for p, factor in terms)
        numbers = [n for count, factor in wrapped for n in (factor, count)]
        return cls.create(
            operands=[symbol for product, _ in terms for symbol in product],
            properties={"factors": DenseArrayBase.from_list(i64, numbers)},
            result_types=[_INDEX],
        )

    @property
    def terms(self) -> list[tuple[Product, int]]:
        numbers, symbols = self.factors.get_values(), iter(self.operands)
        pairs = zip(numbers[::2], numbers[1::2], strict=True)
        return [(tuple(itertools.islice(symbols, count)), factor) for factor, count in pairs]

    def verify_(self) -> None:
        numbers = self.factors.get_values()
        counts = numbers[1::2]
        if len(numbers) % 2 or min(counts, default=0) < 0 or sum(counts) != len(self.operands):
            raise VerifyException("each term needs a number, and a count of its symbols")

    def print(self, printer: Printer) -> None:
        def print_term(term: tuple[Product, int]) -> None:
            product, factor = term
            if factor != 1 or not product:
                printer.print_string(f"{factor}{' * ' * bool(product)}")
            printer.print_list(product, printer.print_ssa_value, " * ")

        printer.print_string(" ")
        with printer.in_square_brackets():
            printer.print_list(self.terms, print_term, " + ")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        terms: list[tuple[Product, int]] = [((), 1)]
        parser.parse_punctuation("[")
        while True:
            product, factor = terms.pop()
            if (symbol := parser.parse_optional_operand(i64)) is not None:
                terms.append(((*product, symbol), factor))
            else:
                terms.append((product, factor * parser.parse_integer(allow_boolean=False)))
            if parser.parse_optional_punctuation("+"):
                terms.append(((), 1))
            elif not parser.parse_optional_punctuation("*"):
                parser.parse_punctuation("]")
                return cls.of_terms(terms)


_INDEX = IndexType()
