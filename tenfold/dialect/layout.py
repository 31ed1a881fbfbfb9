"""Where the elements of an array lie in its buffer.

A buffer is flat memory whose element 0 is at its lowest address. A memref type holds the
layout of one array in such a buffer; an op fills the type's `?` entries with operands.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, NoneAttr, StridedLayoutAttr
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.types import Shape, element_type

# A size, stride or offset: known now, or computed when the program runs.
Index = int | SSAValue


def split_indices(indices: Iterable[Index]) -> tuple[list[int], list[SSAValue]]:
    """MLIR's encoding of a mixed list: numbers with a marker for each operand, and the operands."""
    indices = list(indices)
    numbers = [index if isinstance(index, int) else DYNAMIC_INDEX for index in indices]
    return numbers, [index for index in indices if not isinstance(index, int)]


def join_indices(numbers: Iterable[int | None], operands: Sequence[SSAValue]) -> list[Index]:
    numbers = [DYNAMIC_INDEX if number is None else number for number in numbers]
    if (wanted := numbers.count(DYNAMIC_INDEX)) != len(operands):
        raise VerifyException(f"expected {wanted} run-time indices, but got {len(operands)}")
    remaining = iter(operands)
    return [next(remaining) if number == DYNAMIC_INDEX else number for number in numbers]


@dataclass(frozen=True)
class Layout:
    """Element `i` of the array is element `offset + sum(i * strides)` of the buffer."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None) -> Layout:
        """A layout without gaps. `order` lists the axes from outermost to innermost."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= max(shape[axis], 1)
        return Layout(shape, tuple(strides))

    @staticmethod
    def spanning(shape: Shape, strides: Sequence[int]) -> Layout:
        """The layout with these strides whose lowest element starts the buffer."""
        below = sum(-s * (n - 1) for n, s in zip(shape, strides, strict=True) if s < 0)
        return Layout(shape, tuple(strides), 0 if 0 in shape else below)

    @staticmethod
    def of(type: MemRefType) -> Layout:
        shape = type.get_shape()
        if DYNAMIC_INDEX in shape:
            raise VerifyException(f"{type} must have a static shape")
        if isinstance(type.layout, NoneAttr):
            return Layout.dense(shape)
        strides, offset = type.get_strides() or (), type.get_offset()
        known = tuple(stride for stride in strides if stride is not None)
        if offset is None or len(known) != len(shape):
            raise VerifyException(f"{type} must have a static offset and a stride for each axis")
        return Layout(shape, known, offset)

    def memref(self, dtype: np.dtype) -> MemRefType:
        if self == Layout.dense(self.shape):
            return memref_type(dtype, self.shape)
        return memref_type(dtype, self.shape, self.strides, self.offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        """From the lowest element of the buffer that the array uses to the highest."""
        if 0 in self.shape:
            return range(0)
        reach = [s * (n - 1) for n, s in zip(self.shape, self.strides, strict=True)]
        low, high = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
        return range(self.offset + low, self.offset + high + 1)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost in memory to innermost."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    @property
    def canonical(self) -> Layout:
        """With stride 0 for each axis of extent 1, where any stride means the same."""
        strides = (s * (n != 1) for n, s in zip(self.shape, self.strides, strict=True))
        return Layout(self.shape, tuple(strides), self.offset)

    def broadcast_to(self, shape: Shape) -> Layout:
        lead = (0,) * (len(shape) - len(self.shape))
        return Layout(shape, lead + self.canonical.strides, self.offset)

    def keeping(self, axes: Sequence[int]) -> Layout:
        """At index 0 along all other axes."""
        shape, strides = (tuple(part[axis] for axis in axes) for part in (self.shape, self.strides))
        return Layout(shape, strides, self.offset)

    def same_elements(self, other: Layout) -> bool:
        return self == other or self.canonical == other.canonical

    def may_repeat_elements(self) -> bool:
        """False if each index is known to have an element of its own."""
        reach = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride <= reach:
                return self.size > 0 and not self._counts_distinct_elements()
            reach += stride * (extent - 1)
        return False

    def _counts_distinct_elements(self) -> bool:
        if self.size > min(len(self.span), 1 << 20):
            return False
        offsets = sum(i * s for i, s in zip(np.indices(self.shape), self.strides, strict=True))
        return len(np.unique(offsets)) == self.size

    def may_intersect(self, other: Layout) -> bool:
        """False if two arrays in one buffer are known to have no element in common."""
        mine, theirs = self.span, other.span
        if max(mine.start, theirs.start) >= min(mine.stop, theirs.stop):
            return False
        # NumPy solves the index equation; it never reads the bytes that these arrays describe.
        origin = np.empty(1, np.uint8).ctypes.data
        arrays = self.phantom(origin, "|u1"), other.phantom(origin, "|u1")
        try:
            return np.shares_memory(*arrays, max_work=1000)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def phantom(self, origin: int, typestr: str) -> np.ndarray:
        """An ndarray with this layout in bytes from `origin`, over memory that is not there."""
        return np.asarray(_Described(self.shape, self.strides, origin + self.offset, typestr))


class _Described:
    def __init__(self, shape: Shape, strides: Shape, address: int, typestr: str) -> None:
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "strides": strides,
            "typestr": typestr,
            "data": (address, False),
        }


@lru_cache(maxsize=1024)
def memref_type(
    dtype: np.dtype, shape: Shape, strides: Shape | None = None, offset: int = 0
) -> MemRefType:
    """A memref type; DYNAMIC_INDEX stands for `?` in the shape, the strides and the offset."""
    if strides is None:
        return MemRefType(element_type(dtype), shape)
    *steps, start = (None if n == DYNAMIC_INDEX else n for n in (*strides, offset))
    return MemRefType(element_type(dtype), shape, StridedLayoutAttr(steps, start))


def buffer_type(dtype: np.dtype) -> MemRefType:
    """Flat memory of any size."""
    return memref_type(dtype, (DYNAMIC_INDEX,))
