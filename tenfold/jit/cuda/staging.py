"""Lends a GPU program the ndarrays among its arguments, for one call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import TracebackType

import numpy as np

from tenfold.errors import DeviceError
from tenfold.jit.addresses import host_bytes
from tenfold.jit.cuda.arrays import DeviceArray
from tenfold.jit.cuda.device import Gpu
from tenfold.jit.cuda.pool import Buffer
from tenfold.jit.cuda.streams import TorchBuffer
from tenfold.jit.wrapper import Input

_WIDEST_ELEMENT = 8


class Staging:
    """Entering copies the arrays to the device, and puts the copies' addresses in `slots`.

    Leaving copies back the written ones, also after an error, since earlier writes must stay.
    """

    def __init__(
        self,
        device: Gpu,
        arrays: Sequence[tuple[Input, np.ndarray]],
        slots: list[int],
        used_slots: int,
    ) -> None:
        self._device, self._slots = device, slots
        self._arrays = [(i, array) for i, array in arrays if i.slot < used_slots and i.buffer_size]
        self._buffers: list[Buffer | TorchBuffer] = []

    def __enter__(self) -> None:
        slots = self._slots
        for group in list(self._overlapping_groups()):
            start = slots[group[0].slot]
            size = max(slots[input.slot] + input.buffer_size for input in group) - start
            self._buffers.append(self._device.allocate(size + _WIDEST_ELEMENT))
            if (padding := _aligning_padding(group, slots)) is None:
                raise DeviceError(
                    "two arguments overlap by a fraction of an element, and one is written; a GPU "
                    "needs aligned elements, so pass a copy of one"
                )
            copy = self._buffers[-1].address + padding
            self._device.upload(copy, host_bytes(start, size))
            for input in group:
                slots[input.slot] += copy - start

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        for input, array in self._arrays:
            if input.is_written:
                # Only the elements: the gaps between them may be another thread's to write.
                first, raw = self._slots[input.slot] - input.buffer_start, f"V{array.itemsize}"
                layout = array.shape, array.strides, np.dtype(raw)
                copy = DeviceArray(self._device.ordinal, first, *layout, None)
                array.view(raw)[...] = copy.to_host()
        self._buffers.clear()

    def _overlapping_groups(self) -> Iterator[list[Input]]:
        """Arrays that share memory on the host must share it on the device."""
        group: list[Input] = []
        end = 0
        # One that must be aligned overlaps nothing that is written.
        yield from ([input] for input, _ in self._arrays if input.is_aligned)
        others = (input for input, _ in self._arrays if not input.is_aligned)
        for input in sorted(others, key=lambda i: self._slots[i.slot]):
            start = self._slots[input.slot]
            if group and start >= end:
                yield from _apart_if_need_be(group, self._slots)
                group = []
            group.append(input)
            end = max(end, start + input.buffer_size)
        yield from _apart_if_need_be(group, self._slots)


def _aligning_padding(group: list[Input], slots: list[int]) -> int | None:
    """Bytes to put before a copy of the group, so that all of its elements are aligned."""
    offsets = [(slots[input.slot] - slots[group[0].slot], input.unit) for input in group]
    fitting = (n for n in range(_WIDEST_ELEMENT) if not any((n + o) % unit for o, unit in offsets))
    return next(fitting, None)


def _apart_if_need_be(group: list[Input], slots: list[int]) -> list[list[Input]]:
    if not group:
        return []
    must_share = any(input.is_written for input in group)
    is_one_copy = must_share or _aligning_padding(group, slots) is not None
    return [group] if is_one_copy else [[input] for input in group]
