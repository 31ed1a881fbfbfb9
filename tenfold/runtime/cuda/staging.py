"""Lends a GPU program the ndarrays among its arguments, for one call."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tenfold.errors import DeviceError
from tenfold.runtime.addresses import host_bytes
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.pool import Buffer
from tenfold.runtime.cuda.streams import TorchBuffer
from tenfold.runtime.mappings import file_behind
from tenfold.runtime.program import Input

_WIDEST_ELEMENT = 8


class _Span(NamedTuple):
    """Where an input's bytes start: at an address, or at an offset in a file that is mapped."""

    file: tuple[bytes, ...]
    start: int
    input: Input


class Staging:
    """A context in which the ndarrays among a call's arguments have copies on the device.

    Entering uploads them, and puts the copies' addresses in the argument `block`. Leaving downloads
    the written ones, also after an error, since earlier writes must stay.
    """

    def __init__(
        self,
        device: Gpu,
        arrays: Sequence[tuple[Input, np.ndarray]],
        block: list[int],
        parameter_count: int,
    ) -> None:
        self._device, self._block = device, block
        self._arrays = [
            (i, array) for i, array in arrays if i.word < parameter_count and i.buffer_size
        ]
        self._buffers: list[Buffer | TorchBuffer] = []

    def __enter__(self) -> None:
        block = self._block
        for group in list(self._overlapping_groups()):
            done = first = group[0].start
            self._buffers.append(self._device.allocate(_end_of(group) - first + _WIDEST_ELEMENT))
            if (padding := _aligning_padding(group)) is None:
                raise DeviceError(
                    "two arguments overlap by a fraction of an element, and one is written; a GPU "
                    "needs aligned elements, so pass a copy of one"
                )
            for _, start, input in group:
                copy = self._buffers[-1].address + padding + start - first
                if (missing := start + input.buffer_size - done) > 0:
                    source = host_bytes(block[input.word] + done - start, missing)
                    self._device.upload(copy + done - start, source)
                    done += missing
                block[input.word] = copy

    def __exit__(self, *error: object) -> None:
        for input, array in self._arrays:
            if input.is_written:
                # Only the elements: the gaps between them may be another thread's to write.
                first, raw = self._block[input.word] - input.buffer_start, f"V{array.itemsize}"
                layout = array.shape, array.strides, np.dtype(raw)
                copy = DeviceArray(self._device.ordinal, first, *layout, None)
                array.view(raw)[...] = copy.to_host()
        self._buffers.clear()

    def _overlapping_groups(self) -> Iterator[list[_Span]]:
        """The arrays that share memory on the host, and so must share it on the device."""
        # One that must be aligned overlaps nothing that is written.
        block, spans = self._block, []
        others = [(input, array) for input, array in self._arrays if not input.is_aligned]
        yield from ([_Span((), block[i.word], i)] for i, _ in self._arrays if i.is_aligned)
        for input, array in others:
            file, origin = file_behind(array) if len(others) > 1 else ((), 0)
            spans.append(_Span(file, block[input.word] - origin, input))
        group: list[_Span] = []
        for span in sorted(spans, key=lambda span: (span.file, span.start)):
            if group and (span.file != group[0].file or span.start >= _end_of(group)):
                yield from _apart_if_need_be(group)
                group = []
            group.append(span)
        yield from _apart_if_need_be(group)


def _end_of(group: list[_Span]) -> int:
    return max(span.start + span.input.buffer_size for span in group)


def _aligning_padding(group: list[_Span]) -> int | None:
    """Bytes to put before a copy of the group, so that all of its elements are aligned."""
    offsets = [(span.start - group[0].start, span.input.unit) for span in group]
    fitting = (n for n in range(_WIDEST_ELEMENT) if not any((n + o) % unit for o, unit in offsets))
    return next(fitting, None)


def _apart_if_need_be(group: list[_Span]) -> list[list[_Span]]:
    if not group:
        return []
    must_share = any(span.input.is_written for span in group)
    is_one_copy = must_share or _aligning_padding(group) is not None
    return [group] if is_one_copy else [[span] for span in group]
