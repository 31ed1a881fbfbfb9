"""A `tenfold.library` op in a GPU's program: CuPy runs it where it can, and otherwise the host."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from xdsl.dialects import memref
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout, join_indices
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.types import dtype_of
from tenfold.runtime.cuda.cupy_calls.call import CupyCall
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.placed import Mirror, Placed
from tenfold.runtime.host_calls import library_call

# The layouts that one op remembers having seen.
_RECENT_CALLS = 64


def words_of(op: LibraryOp) -> list[SSAValue | int]:
    """The buffers, and then each array's room, offset, extents and strides."""
    rooms = [0] * len(op.ins) + [_room_in(buffer, op) for buffer in op.written]
    numbers = [
        n for array, room in zip(op.arrays, rooms, strict=True) for n in (room, *array.indices)
    ]
    return [*(array.buffer for array in op.arrays), *numbers]


def _room_in(buffer: SSAValue, op: LibraryOp) -> SSAValue | int:
    """The elements in a buffer that other memory may replace, and 0 for any other."""
    alloc = buffer.owner
    if not (isinstance(alloc, memref.AllocOp) and alloc.parent is op.parent):
        return 0
    extents = join_indices(alloc.memref.type.get_shape(), alloc.dynamic_sizes)
    return extents[0] if len(extents) == 1 else 0


class LibraryCall:
    def __init__(self, op: LibraryOp) -> None:
        self._on_host, self._by_cupy = library_call(op), CupyCall.of(op)
        self._action, self._count = f"calls {op.function.data}", op.input_count.data
        self._forms = [(a.dtype, dtype_of(a.buffer.type).itemsize, len(a.shape)) for a in op.arrays]
        self._placed = lru_cache(_RECENT_CALLS)(self._place)

    def __call__(self, device: Gpu, outs: Sequence[Any], *words: int) -> Sequence[Any]:
        """Gives the buffers of the `outs`, or in their place the memory where the results lie."""
        device.require_no_capture(self._action)
        count, buffers = self._count, words[: len(self._forms)]
        arrays, by_cupy = self._placed(words[len(buffers) :])
        if by_cupy is not None and (found := by_cupy(device, buffers, arrays)) is not None:
            return [new or old for new, old in zip(found, outs, strict=True)]

        mirrors = [Mirror(device, *pair) for pair in zip(buffers, arrays, strict=True)]
        self._on_host(*(m.download() for m in mirrors[:count]), *(m.array for m in mirrors[count:]))
        for mirror in mirrors[count:]:
            mirror.upload()
        return outs

    def _place(self, numbers: Sequence[int]) -> tuple[list[Placed], CupyCall | None]:
        remaining, arrays = iter(numbers), []
        for dtype, unit, rank in self._forms:
            room, offset = next(remaining) * unit, next(remaining) * unit
            shape = tuple(islice(remaining, rank))
            strides = tuple(stride * unit for stride in islice(remaining, rank))
            span = Layout((*shape, dtype.itemsize), (*strides, 1), offset).span
            is_whole = not offset and 0 < room == len(span) == math.prod(shape) * dtype.itemsize
            arrays.append(Placed(dtype, shape, strides, offset, span, is_whole))
        by_cupy = self._by_cupy
        return arrays, by_cupy if by_cupy is not None and by_cupy.suits(arrays) else None
