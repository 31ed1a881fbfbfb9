"""What the two kinds of cores have in common: each multiplies slabs that it has laid out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import ACCESS_BYTES
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.cuda.matmul.factors import Factor
from tenfold.lowering.cuda.matmul.tilings import Tiling


class Seat(NamedTuple):
    """Where one thread works."""

    slice: Index
    row: Index
    column: Index
    """With `row`, the place of its first sum in the tile."""
    reads: Sequence[Index]
    """For each factor, the offset in a slab at which it starts to read."""


class Run(NamedTuple):
    """Adjacent sums in one row, at a distance from their thread's seat."""

    down: int
    across: int
    sums: SSAValue


@dataclass(frozen=True)
class Cores(ABC):
    tiling: Tiling
    left: Factor
    right: Factor

    @staticmethod
    @abstractmethod
    def tilings_for(factor: Factor) -> Sequence[Tiling]: ...

    @property
    @abstractmethod
    def slab_dtype(self) -> np.dtype: ...

    @property
    @abstractmethod
    def sum_dtype(self) -> np.dtype: ...

    @property
    def factors(self) -> tuple[Factor, Factor]:
        return self.left, self.right

    @property
    def lanes(self) -> int:
        """The elements of a slab in one access."""
        return ACCESS_BYTES // self.slab_dtype.itemsize

    @abstractmethod
    def slab_size(self, factor: Factor) -> int: ...

    @abstractmethod
    def offset(self, cursor: Cursor, factor: Factor, position: Index, k: Index) -> Index:
        """Where a slab keeps an element. `position` is its row, or for the right one its column.

        Offsets can be added up, provided that one of the two `k` is a multiple of `lanes`.
        """

    @abstractmethod
    def keeps_vectors(self, factor: Factor) -> bool:
        """Whether neighbours in the factor's array are neighbours in its slab too."""

    @abstractmethod
    def seat(self, cursor: Cursor, thread: SSAValue) -> Seat: ...

    @abstractmethod
    def no_sums(self, cursor: Cursor) -> list[SSAValue]:
        """The vectors in which a thread adds up its part of the tile, all zero."""

    @abstractmethod
    def multiply(
        self, cursor: Cursor, memory: SSAValue, starts: Sequence[Index], sums: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """Add the products of one slice of a slab. `starts` are the seat's reads, in `memory`."""

    @abstractmethod
    def runs(self, cursor: Cursor, sums: Sequence[SSAValue]) -> Iterator[Run]: ...


def digits(cursor: Cursor, number: Index, *bases: Index) -> list[Index]:
    """Lowest first, and then what is left: `digits(123, 10, 10)` is 3, 2, 1."""
    found = []
    for base in bases:
        found.append(cursor.compute(arith.RemUIOp, number, base))
        number = cursor.compute(arith.DivUIOp, number, base)
    return [*found, number]


def scaled(cursor: Cursor, start: Index, count: Index, step: Index) -> Index:
    return cursor.add(start, cursor.multiply(count, step))


def converted(cursor: Cursor, value: SSAValue, dtype: np.dtype) -> SSAValue:
    return value if dtype_of(value.type) == dtype else cursor.value(ConvertOp.of(value, dtype))
