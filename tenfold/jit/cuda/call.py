"""Calls a CUDA program with arrays on the device or the host, and wraps what it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenfold.dialect.gpu import ACCESS_BYTES
from tenfold.errors import DeviceError
from tenfold.jit.addresses import address_of
from tenfold.jit.cuda.arrays import DeviceArray
from tenfold.jit.cuda.device import Gpu
from tenfold.jit.cuda.results import Results
from tenfold.jit.cuda.staging import Staging
from tenfold.jit.wrapper import Input, Wiring

Program = Callable[..., Sequence[Any]]


def _likeness(argument: Any) -> Any:
    """What an argument must have in common with its sample."""
    if isinstance(argument, DeviceArray):
        return argument.ordinal, argument.dtype, argument.shape, argument.strides
    if type(argument) is np.ndarray:
        return argument.dtype, argument.shape, argument.strides
    return type(argument)


class Call:
    """It returns as soon as the kernels are queued, unless the host needs something from them."""

    def __init__(
        self, device: Gpu, bind: Callable[..., Program], wiring: Wiring, results_on_host: bool
    ) -> None:
        self._device, self._program = device, bind(*wiring.slots[: wiring.parameter_count])
        self._likenesses = [_likeness(input.sample) for input in wiring.inputs]
        self._inputs = [replace(input, sample=None) for input in wiring.inputs]
        self._overlaps = [
            (replace(o.first, sample=None), replace(o.second, sample=None), o.expected)
            for o in wiring.overlaps
        ]
        self._parameter_count = wiring.parameter_count
        self._results = Results(device, wiring, self._inputs, results_on_host)
        self._data = {slot: device.holding(content) for slot, content in wiring.data.items()}
        self._slots = list(wiring.slots)
        for slot, buffer in self._data.items():
            self._slots[slot] = buffer.address

    def __call__(self, *arguments: Any) -> Any:
        if list(map(_likeness, arguments)) != self._likenesses:
            return NotImplemented
        slots, on_host = self._slots.copy(), []
        for input, argument in zip(self._inputs, arguments, strict=True):
            if isinstance(argument, DeviceArray):
                if input.is_written and not argument.writeable:
                    return NotImplemented
                slots[input.slot] = start = argument.address + input.buffer_start
                if start % ACCESS_BYTES:
                    _require_whole_elements(start, input)
                    if input.is_aligned:
                        return NotImplemented
            elif isinstance(argument, np.ndarray):
                if input.is_written and not argument.flags.writeable:
                    return NotImplemented
                slots[input.slot] = address_of(argument) + input.buffer_start
                on_host.append((input, argument))
            else:
                slots[input.slot] = _bits(argument)
        # Host and device addresses are one space, so arrays on different sides never overlap.
        for first, second, expected in self._overlaps:
            gap = slots[second.slot] - slots[first.slot]
            if (-second.buffer_size < gap < first.buffer_size) != expected:
                return NotImplemented

        with self._device as device:
            if device.is_capturing:
                device.keep_for_graph(self)  # with its kernels and constants
            if on_host:
                with Staging(self._device, on_host, slots, self._parameter_count):
                    buffers = self._program(*slots[: self._parameter_count])
            else:
                buffers = self._program(*slots[: self._parameter_count])
        return self._results.of(buffers, arguments, slots)


def _require_whole_elements(address: int, input: Input) -> None:
    if address % input.unit and input.buffer_size:
        raise DeviceError(
            f"a GPU cannot read {input.unit}-byte elements at the unaligned address {address:#x}: "
            "pass a copy of the array"
        )


def _bits(scalar: Any) -> int:
    return int.from_bytes(np.asarray(scalar).tobytes(), "little", signed=True)
