"""Builders of index arithmetic. Like the cursor's own, they fold what is known at compile time."""

from collections.abc import Iterable
from functools import reduce

from xdsl.dialects import arith

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index


def delinearize(cursor: Cursor, number: Index, *bases: Index) -> list[Index]:
    """Split a number into mixed-radix digits, lowest first: 123 by 10 and 10 is 3, 2, 1."""
    found = []
    for base in bases:
        found.append(cursor.compute(arith.RemUIOp, number, base))
        number = cursor.compute(arith.DivUIOp, number, base)
    return [*found, number]


def scaled(cursor: Cursor, start: Index, count: Index, step: Index) -> Index:
    """`start + count * step`"""
    return cursor.add(start, cursor.multiply(count, step))


def low_bits(cursor: Cursor, number: Index, bits: Index) -> Index:
    return cursor.compute(arith.AndIOp, number, cursor.subtract(cursor.power_of_two(bits), 1))


def product_of(cursor: Cursor, factors: Iterable[Index]) -> Index:
    one: Index = 1
    return reduce(cursor.multiply, factors, one)


def round_up(cursor: Cursor, number: Index, unit: Index) -> Index:
    return cursor.multiply(cursor.divide_up(number, unit), unit)
