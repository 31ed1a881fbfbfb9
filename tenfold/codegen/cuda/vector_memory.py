"""Vector loads and stores on a GPU: up to 16 bytes at a time, where the address allows it.

Alignment that is not known is tested as the code runs, so one kernel serves any view of an array.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from tenfold.codegen.memory import VectorAccess
from tenfold.dialect.target.gpu import ACCESS_BYTES
from tenfold.llvm.builder import LValue, Value
from tenfold.llvm.operations import advance, vector_of
from tenfold.llvm.types import I64


@dataclass(frozen=True)
class GpuVectorAccess(VectorAccess):
    """A vector load or store by one thread, in the widest pieces that its alignment allows."""

    is_aligned: bool = False

    @property
    def _lanes_per_access(self) -> int:
        widest = 8 * ACCESS_BYTES // self.element.bits
        return math.gcd(len(self._points), widest) if self._is_dense(1) else 1

    def _is_fast(self) -> Value | None:
        is_whole = None if self.rows is None else self.rows >= self.shape[0]
        if self._lanes_per_access == 1 or self.is_aligned:
            return is_whole
        is_aligned = self.first.to(I64) & (self._lanes_per_access * self.element.bits // 8 - 1) == 0
        return is_aligned if is_whole is None else is_aligned & is_whole

    def _accesses(self) -> Iterator[LValue]:
        if (count := self._lanes_per_access) == 1:
            yield from map(self._element, self._points)
            return
        for start in range(0, len(self._points), count):
            address = advance(self.first, start, self.element)
            yield LValue(address, self.element.with_lanes(count), is_wholly_aligned=True)

    def _read_fast(self) -> Value:
        return vector_of([lane for piece in self._accesses() for lane in piece.get().each_lane()])

    def _write_fast(self, vector: Value) -> None:
        lanes, count = vector.each_lane(), self._lanes_per_access
        for number, piece in enumerate(self._accesses()):
            part = lanes[number * count : (number + 1) * count]
            piece.set(part[0] if count == 1 else vector_of(part))

    def _read_general(self, padding: Value) -> Value:
        lanes = [self.first.function.variable(padding) for _ in self._points]
        for point, lane in zip(self._points, lanes, strict=True):
            with self._if_inside(point[0]):
                lane.set(self._element(point).get())
        return vector_of([lane.get() for lane in lanes])

    def _write_general(self, vector: Value) -> None:
        for point, lane in zip(self._points, vector.each_lane(), strict=True):
            with self._if_inside(point[0]):
                self._element(point).set(lane)

    def _if_inside(self, row: int) -> AbstractContextManager[None]:
        """The first row always is."""
        if self.rows is None or row == 0:
            return nullcontext()
        return self.first.function.when(self.rows > row)
