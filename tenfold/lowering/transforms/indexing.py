"""Builders of index arithmetic. Like the builder's own, they fold what is known at compile time."""

from collections.abc import Iterable
from functools import reduce

from xdsl.dialects import arith

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index


def delinearize(builder: OpBuilder, number: Index, *bases: Index) -> list[Index]:
    """Split a number into mixed-radix digits, lowest first: 123 by 10 and 10 is 3, 2, 1."""
    found = []
    for base in bases:
        found.append(builder.compute(arith.RemUIOp, number, base))
        number = builder.compute(arith.DivUIOp, number, base)
    return [*found, number]


def scaled(builder: OpBuilder, start: Index, count: Index, step: Index) -> Index:
    """`start + count * step`"""
    return builder.add(start, builder.multiply(count, step))


def low_bits(builder: OpBuilder, number: Index, bits: Index) -> Index:
    return builder.compute(arith.AndIOp, number, builder.subtract(builder.power_of_two(bits), 1))


def product_of(builder: OpBuilder, factors: Iterable[Index]) -> Index:
    one: Index = 1
    return reduce(builder.multiply, factors, one)


def round_up(builder: OpBuilder, number: Index, unit: Index) -> Index:
    return builder.multiply(builder.divide_up(number, unit), unit)
