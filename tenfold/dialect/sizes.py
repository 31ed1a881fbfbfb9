"""Symbolic sizes: extents, strides and offsets that are only known when the program runs.

Each is a polynomial in some i64 scalars, its *symbols*. The polynomial is canonical, so
`n - (k + 1)` equals `n - k - 1`, and two rows of one array are a known distance apart. In the IR, a
type has a `?` for each, and an operand from `tenfold.size` gives its value.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NoReturn, Self, TypeVar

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

T = TypeVar("T")
Monomial = tuple[SSAValue, ...]
_INDEX = IndexType()

# Factors are sorted by when they were first seen, so that the text is the same on every run.
# Only the order of two ages matters, so one compilation cannot affect another. The table is not
# in a `ShapeEnv`, because passes compute with sizes too, after the trace or on parsed IR.
_AGES: weakref.WeakKeyDictionary[SSAValue, int] = weakref.WeakKeyDictionary()
_CLOCK = itertools.count()


class NotStatic(VerifyException):
    """Raised where a number is needed and there is only a `Size`."""

    def __init__(self, size: Size) -> None:
        super().__init__("this needs an extent, a stride or an offset that is static")
        self.size = size


class Size:
    """A polynomial that takes the place of an int in shapes and layouts. It is never constant.

    `==` is true only if two sizes are sure to be equal. Order and truth raise `NotStatic`.
    """

    __slots__ = ("terms",)
    __array_ufunc__ = None

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @staticmethod
    def of(value: SSAValue | int) -> Dim:
        """A value as a `Dim`. A `tenfold.size` gives its polynomial; any other is a symbol."""
        if isinstance(value, int):
            return value
        if isinstance(value.owner, SizeOp):
            return Size.sum(value.owner.terms)
        age_of(value)
        return Size({(value,): 1})

    @staticmethod
    def sum(terms: Iterable[tuple[Monomial, int]]) -> Dim:
        """The sum of monomials with their coefficients. It is an int if no symbol is left."""
        total: dict[Monomial, int] = {}
        for monomial, factor in terms:
            monomial = tuple(sorted(monomial, key=age_of)) if len(monomial) > 1 else monomial
            total[monomial] = total.get(monomial, 0) + factor
        total = {monomial: factor for monomial, factor in total.items() if factor}
        return Size(total) if any(total) else total.get((), 0)

    @property
    def symbols(self) -> list[SSAValue]:
        return list(dict.fromkeys(symbol for monomial in self.terms for symbol in monomial))

    def evaluate(self, symbol: Callable[[SSAValue], T], number: Callable[[int], T]) -> T:
        """The polynomial, computed by the `+` and `*` of whatever the two functions give."""
        summands = []
        for monomial, factor in self.terms.items():
            coefficient = [number(factor)] if factor != 1 or not monomial else []
            summands.append(reduce(operator.mul, [*map(symbol, monomial), *coefficient]))
        return reduce(operator.add, summands)

    def __add__(self, other: Dim) -> Dim:
        return Size.sum([*self.terms.items(), *_terms_of(other)])

    def __mul__(self, other: Dim) -> Dim:
        pairs = itertools.product(self.terms.items(), _terms_of(other))
        return Size.sum((mine + theirs, a * b) for (mine, a), (theirs, b) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, divisor: Dim) -> Dim:
        if (quotient := exact_quotient(self, divisor)) is None:
            raise NotStatic(self)
        return quotient

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return "?"

    def _unknown(self, *others: object, **options: object) -> NoReturn:
        raise NotStatic(self)

    __bool__ = __index__ = __float__ = __abs__ = __array__ = _unknown
    __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __rmod__ = __rfloordiv__ = _unknown
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __rlshift__ = __rshift__ = _unknown


Dim = int | Size
"""An extent, a stride or an offset: a number, or a polynomial in run-time scalars."""


def age_of(symbol: SSAValue) -> int:
    """A symbol's rank in the order in which symbols were first seen."""
    if symbol not in _AGES:
        _AGES[symbol] = next(_CLOCK)
    return _AGES[symbol]


def _terms_of(number: Dim) -> Iterable[tuple[Monomial, int]]:
    return number.terms.items() if isinstance(number, Size) else [((), int(number))]


def constant_part(number: Dim) -> int:
    return int(number.terms.get((), 0) if isinstance(number, Size) else number)


def is_static(numbers: Iterable[Dim]) -> bool:
    return Size not in map(type, numbers)


def as_static(numbers: Iterable[Dim]) -> tuple[int, ...]:
    """The numbers as ints, for code that takes no `Size`. One among them raises `NotStatic`."""
    return tuple(map(int, numbers))


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, or None unless one polynomial is plainly a multiple of the other."""
    if divisor == 0:
        return None
    quotient: Dim = 0

    def leading(number: Dim) -> tuple[Monomial, int]:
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


def static_shape(numbers: Iterable[Dim]) -> tuple[int, ...]:
    """The static shape: the numbers as a type has them, with a `?` for each size."""
    return tuple(DYNAMIC_INDEX if isinstance(number, Size) else number for number in numbers)


def operands_for(numbers: Iterable[Dim]) -> list[SSAValue]:
    """An index for each size. A builder inserts their ops along with the op that uses them."""
    return [SizeOp.of(number).result for number in numbers if isinstance(number, Size)]


@irdl_op_definition
class SizeOp(IRDLOperation):
    """A polynomial in i64 scalars, as an index.

    %n = tenfold.size [-1 * %k + 299]
    """

    name = "tenfold.size"
    symbols = var_operand_def(i64)
    factors = prop_def(DenseArrayBase.constr(i64))
    """For each term, its number and then how many of the symbols it takes."""
    result = result_def(IndexType)
    traits = traits_def(Pure())

    @classmethod
    def of(cls, size: Dim) -> Self:
        return cls.of_terms(sorted(_terms_of(size), key=lambda term: not term[0]))

    @classmethod
    def of_terms(cls, terms: Sequence[tuple[Monomial, int]]) -> Self:
        wrapped = ((len(p), (factor + 2**63) % 2**64 - 2**63) for p, factor in terms)
        numbers = [n for count, factor in wrapped for n in (factor, count)]
        return cls.create(
            operands=[symbol for monomial, _ in terms for symbol in monomial],
            properties={"factors": DenseArrayBase.from_list(i64, numbers)},
            result_types=[_INDEX],
        )

    @property
    def terms(self) -> list[tuple[Monomial, int]]:
        numbers, symbols = self.factors.get_values(), iter(self.operands)
        pairs = zip(numbers[::2], numbers[1::2], strict=True)
        return [(tuple(itertools.islice(symbols, count)), factor) for factor, count in pairs]

    def verify_(self) -> None:
        numbers = self.factors.get_values()
        counts = numbers[1::2]
        if len(numbers) % 2 or min(counts, default=0) < 0 or sum(counts) != len(self.operands):
            raise VerifyException("each term needs a number, and a count of its symbols")

    def print(self, printer: Printer) -> None:
        with printer.delimited(" [", "]"):
            print_sum(printer, [(factor, *monomial) for monomial, factor in self.terms])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_factor() -> SSAValue | int:
            return parser.parse_optional_operand(i64) or parser.parse_integer(allow_boolean=False)

        terms = []
        with parser.in_square_brackets():
            for factors in parse_sum(parser, parse_factor):
                monomial = tuple(factor for factor in factors if not isinstance(factor, int))
                terms.append((monomial, math.prod(n for n in factors if isinstance(n, int))))
        return cls.of_terms(terms)


def print_sum(printer: Printer, terms: Sequence[Sequence[SSAValue | int | str]]) -> None:
    """Print a sum of products, such as `8 * %i + %j + 1`: a size, an address or an index map."""
    for number, (first, *rest) in enumerate(terms or [[0]]):
        for position, factor in enumerate(rest if rest and first == 1 else (first, *rest)):
            printer.print_string(" * " if position else " + " if number else "")
            if isinstance(factor, SSAValue):
                printer.print_ssa_value(factor)
            else:
                printer.print_string(str(factor))


def parse_sum(parser: Parser, parse_factor: Callable[[], T]) -> list[list[T]]:
    """The factors of each term of a sum of products."""
    terms = [[parse_factor()]]
    while True:
        if parser.parse_optional_punctuation("+"):
            terms.append([])
        elif not parser.parse_optional_punctuation("*"):
            return terms
        terms[-1].append(parse_factor())
