"""Where the elements of an array lie in its buffer.

A buffer is flat memory whose element 0 is at its lowest address. A memref type holds the
layout of one array in such a buffer; an op fills the type's `?` entries with operands.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, NoneAttr, StridedLayoutAttr
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.sizes import Dim, Size, as_static, constant_part, is_static, static_shape
from tenfold.dialect.types import Shape, StaticShape, element_type

# A size, stride or offset: known now, or computed when the program runs.
Index = int | SSAValue

# While a function is traced, what some symbols in strides are expected to be. See `expect_stride`.
# This is not in the trace's `ShapeEnv`, because `Layout.order` needs it and knows no trace. Its
# keys belong to one trace, so one compilation cannot affect another.
_EXPECTED: weakref.WeakKeyDictionary[SSAValue, float] = weakref.WeakKeyDictionary()


def split_indices(indices: Iterable[Index]) -> tuple[list[int], list[SSAValue]]:
    """MLIR's encoding of a mixed list: numbers with a marker for each operand, and the operands."""
    indices = list(indices)
    numbers = [index if isinstance(index, int) else DYNAMIC_INDEX for index in indices]
    return numbers, [index for index in indices if not isinstance(index, int)]


def join_indices(numbers: Iterable[int | None], operands: Sequence[SSAValue]) -> list[Index]:
    """The inverse of `split_indices`."""
    numbers = [DYNAMIC_INDEX if number is None else number for number in numbers]
    if (wanted := numbers.count(DYNAMIC_INDEX)) != len(operands):
        raise VerifyException(f"expected {wanted} run-time sizes, but got {len(operands)}")
    remaining = iter(operands)
    return [next(remaining) if number == DYNAMIC_INDEX else number for number in numbers]


def mixed_sizes(numbers: Iterable[int | None], operands: Sequence[SSAValue]) -> tuple[Dim, ...]:
    """A `Dim` for each number of a static shape, with its `?`s filled from the operands."""
    return tuple(map(Size.of, join_indices(numbers, operands)))


@dataclass(frozen=True)
class Layout:
    """A strided layout: element `i` of an array is `offset + sum(i * strides)` in its buffer."""

    shape: Shape
    strides: tuple[Dim, ...]
    offset: Any = 0
    """A `Dim`. It is not declared so, because an `Address` takes it where it declares an int."""

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None) -> Layout:
        """A layout without gaps. `order` lists the axes from outermost to innermost."""
        strides: list[Dim] = [0] * len(shape)
        step: Dim = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= 1 if shape[axis] == 0 else shape[axis]
        return Layout(shape, tuple(strides))

    @staticmethod
    def spanning(shape: Shape, strides: Sequence[Dim]) -> Layout:
        """The layout with these strides whose lowest element starts the buffer."""
        below = sum(-s * (n - 1) for n, s in zip(shape, strides, strict=True) if s < 0)
        return Layout(shape, tuple(strides), 0 if 0 in shape else below)

    @staticmethod
    def of(type: MemRefType, sizes: Sequence[SSAValue] = ()) -> Layout:
        """A type's layout. `sizes` fill the `?`s of its shape, strides and offset, in order."""
        shape = type.get_shape()
        if isinstance(type.layout, NoneAttr):
            is_mixed = sizes or DYNAMIC_INDEX in shape
            return Layout.dense(mixed_sizes(shape, sizes) if is_mixed else shape)
        strides = type.get_strides() or ()
        if len(strides) != len(shape):
            raise VerifyException(f"{type} must have a stride for each axis")
        return Layout.from_numbers(mixed_sizes((*shape, *strides, type.get_offset()), sizes))

    @staticmethod
    def from_numbers(numbers: Sequence[Dim]) -> Layout:
        rank = len(numbers) // 2
        return Layout(tuple(numbers[:rank]), tuple(numbers[rank:-1]), numbers[-1])

    @property
    def numbers(self) -> tuple[Dim, ...]:
        return (*self.shape, *self.strides, self.offset)

    @property
    def is_static(self) -> bool:
        return is_static(self.numbers)

    @property
    def is_rigid(self) -> bool:
        """Whether all but the offset is static."""
        return is_static(self.shape + self.strides)

    def moved(self, distance: Dim) -> Layout:
        return Layout(self.shape, self.strides, self.offset + distance)

    def memref(self, dtype: np.dtype) -> MemRefType:
        if not self.is_static:
            (offset,) = static_shape([self.offset])
            return memref_type(dtype, static_shape(self.shape), static_shape(self.strides), offset)
        if self == Layout.dense(self.shape):
            return memref_type(dtype, self.shape)
        return memref_type(dtype, self.shape, self.strides, self.offset)

    @property
    def size(self) -> Dim:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        """The range from the lowest element of the buffer that the array uses to the highest."""
        if 0 in self.shape:
            return range(0)
        reach = [s * (n - 1) for n, s in zip(self.shape, self.strides, strict=True)]
        low, high = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
        return range(self.offset + low, self.offset + high + 1)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost in memory to innermost."""
        return tuple(sorted(range(len(self.shape)), key=lambda n: -spacing_of(self.strides[n])))

    @property
    def canonical(self) -> Layout:
        """The same layout with stride 0 for each axis of extent 1, where any stride would do."""
        strides = (s * (n != 1) for n, s in zip(self.shape, self.strides, strict=True))
        return Layout(self.shape, tuple(strides), self.offset)

    def broadcast_to(self, shape: Shape) -> Layout:
        lead = (0,) * (len(shape) - len(self.shape))
        return Layout(shape, lead + self.canonical.strides, self.offset)

    def keeping(self, axes: Sequence[int]) -> Layout:
        """The part of the array that has only these axes, at index 0 along all others."""
        shape, strides = (tuple(part[axis] for axis in axes) for part in (self.shape, self.strides))
        return Layout(shape, strides, self.offset)

    @property
    def _squeezed(self) -> Layout:
        """The layout without axes of extent 1. NumPy takes fewer axes than the IR."""
        return self.keeping([axis for axis, extent in enumerate(self.shape) if extent != 1])

    def same_elements(self, other: Layout) -> bool:
        return self == other or self.canonical == other.canonical

    def may_repeat_elements(self) -> bool:
        """False if each index is known to have an element of its own."""
        if not self.is_rigid:  # steps and counts of whole axes are all that such a view can vary
            axes = zip(self.shape, self.strides, strict=True)
            return any(stride == 0 and extent not in (0, 1) for extent, stride in axes)
        if not self.is_static:
            return Layout(self.shape, self.strides).may_repeat_elements()
        reach: Dim = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride <= reach:
                return self.size > 0 and not self._counts_distinct_elements()
            reach += stride * (extent - 1)
        return False

    def _counts_distinct_elements(self) -> bool:
        if self.size > min(len(self.span), 1 << 20):
            return False
        own = self._squeezed
        indices = np.indices(as_static(own.shape))
        offsets = sum(i * s for i, s in zip(indices, as_static(own.strides), strict=True))
        return len(np.unique(offsets)) == self.size

    def may_intersect(self, other: Layout) -> bool:
        """False if two arrays in one buffer are known to have no element in common."""
        if not (self.is_static and other.is_static):
            shift = constant_part(self.offset) - self.offset
            near = self.moved(shift), other.moved(shift)
            return not (near[0].is_static and near[1].is_static) or near[0].may_intersect(near[1])
        mine, theirs = self.span, other.span
        if max(mine.start, theirs.start) >= min(mine.stop, theirs.stop):
            return False
        # NumPy solves the index equation; it never reads the bytes that these arrays describe.
        origin = np.empty(1, np.uint8).ctypes.data
        arrays = self._squeezed.phantom(origin, "|u1"), other._squeezed.phantom(origin, "|u1")
        try:
            return np.shares_memory(*arrays, max_work=1000)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def phantom(self, origin: int, typestr: str) -> np.ndarray:
        """An ndarray with this layout in bytes from `origin`, over memory that is not there."""
        shape, strides = as_static(self.shape), as_static(self.strides)
        data = origin + int(self.offset), False
        described = dict(version=3, shape=shape, strides=strides, typestr=typestr, data=data)
        return np.asarray(SimpleNamespace(__array_interface__=described))


def broadcast_shape(*shapes: Sequence[Dim]) -> StaticShape:
    """`np.broadcast_shapes` of static shapes, but with no limit of 32 axes."""
    result = []
    for extents in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(longer := set(extents) - {1}) > 1:
            np.broadcast_shapes(*(shape[-32:] for shape in shapes))  # for NumPy's own message
            raise ValueError("shape mismatch: objects cannot be broadcast to a single shape")
        result.append(int(max(longer, default=1)))
    return tuple(reversed(result))


def stride_magnitude(stride: Dim) -> int:
    """A stride's magnitude, for putting strides in order. A symbol counts as a large number."""
    if isinstance(stride, Size):
        return max(abs(factor) << 20 * len(monomial) for monomial, factor in stride.terms.items())
    return abs(stride)


def spacing_of(stride: Dim) -> float:
    """A stride's magnitude, with each symbol counted as what it is expected to be."""
    if not isinstance(stride, Size):
        return abs(stride)
    return max(
        abs(factor) * math.prod(_EXPECTED.get(symbol, 1 << 20) for symbol in monomial)
        for monomial, factor in stride.terms.items()
    )


def expect_stride(factor: Dim, magnitude: float) -> None:
    """Say where a run-time factor of strides puts its axis, which is otherwise outermost."""
    if isinstance(factor, Size):
        _EXPECTED.update(dict.fromkeys(factor.symbols, magnitude))


def forget_expectations(values: Iterable[SSAValue]) -> None:
    """Undo `expect_stride`, since passes must know only what the text of the IR says."""
    for value in values if _EXPECTED else ():
        _EXPECTED.pop(value, None)


@lru_cache(maxsize=1024)
def memref_type(
    dtype: np.dtype, shape: StaticShape, strides: StaticShape | None = None, offset: int = 0
) -> MemRefType:
    """A memref type; DYNAMIC_INDEX stands for `?` in the shape, the strides and the offset."""
    if strides is None:
        return MemRefType(element_type(dtype), shape)
    *steps, start = (None if n == DYNAMIC_INDEX else n for n in (*strides, offset))
    return MemRefType(element_type(dtype), shape, StridedLayoutAttr(steps, start))


def buffer_type(dtype: np.dtype) -> MemRefType:
    """The type of flat memory of any size."""
    return memref_type(dtype, (DYNAMIC_INDEX,))
