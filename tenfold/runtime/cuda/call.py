"""Calls a CUDA program with arrays on the device or the host, and wraps what it returns."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tenfold.codegen.signature import Input, Wiring
from tenfold.dialect.target.gpu import ACCESS_BYTES
from tenfold.errors import DeviceError
from tenfold.runtime.addresses import address_of
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.results import Results, is_writeable
from tenfold.runtime.cuda.staging import Staging

Program = Callable[..., Sequence[Any]]
Allocator = Callable[[int], Any]
"""Takes a number of bytes, and gives an object that owns them and has their `address`."""


class Allocators(NamedTuple):
    temporary: Allocator
    results: Mapping[int, Allocator]
    """By a result's number in the body."""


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
        self.device, self._program = device, bind(*wiring.slots[: wiring.parameter_count])
        self._likenesses = [_likeness(input.sample) for input in wiring.inputs]
        self._inputs = [replace(input, sample=None) for input in wiring.inputs]
        self._overlaps = [
            (replace(o.first, sample=None), replace(o.second, sample=None), o.expected)
            for o in wiring.overlaps
        ]
        self._parameter_count = wiring.parameter_count
        self._places = [(input.slot, input.buffer_start) for input in wiring.inputs]
        self._written = [number for number, input in enumerate(wiring.inputs) if input.is_written]
        self._results = Results(device, wiring, self._inputs, results_on_host)
        self._data = {slot: device.holding(content) for slot, content in wiring.data.items()}
        self._slots = list(wiring.slots)
        for slot, buffer in self._data.items():
            self._slots[slot] = buffer.address
        self.outputs = wiring.outputs
        results = dict.fromkeys(range(wiring.result_count), device.allocate)
        self._allocators = Allocators(device.allocate, results)

    def __call__(self, *arguments: Any) -> Any:
        if list(map(_likeness, arguments)) != self._likenesses:
            return NotImplemented
        for number in self._written:
            if not is_writeable(arguments[number]):
                return NotImplemented
        words: list[int] = []
        from_host: dict[int, Any] = {}
        for number, argument in enumerate(arguments):
            if isinstance(argument, DeviceArray):
                words.append(argument.address)
            else:
                is_array = isinstance(argument, np.ndarray)
                words.append(address_of(argument) if is_array else _bits(argument))
                from_host[number] = argument
        if (ran := self.run(words, from_host, self._allocators)) is None:
            return NotImplemented
        return self._results.of(*ran, arguments)

    def run(
        self, words: Sequence[int], from_host: Mapping[int, Any], allocators: Allocators
    ) -> tuple[Sequence[Any], list[int]] | None:
        """Call it with the addresses, or the bits, of arguments that are like the samples.

        `from_host` has the ndarrays and the scalars among those. This gives the body's results
        and the slots that it saw, or None if the code does not suit these addresses.
        """
        slots, low_bits = self._slots.copy(), 0
        for (slot, buffer_start), word in zip(self._places, words, strict=True):
            slots[slot] = word = word + buffer_start
            low_bits |= word
        if low_bits % ACCESS_BYTES and not self._is_aligned_enough(slots, from_host):
            return None
        # Host and device addresses are one space, so arrays on different sides never overlap.
        for first, second, expected in self._overlaps:
            gap = slots[second.slot] - slots[first.slot]
            if (-second.buffer_size < gap < first.buffer_size) != expected:
                return None

        program, count = self._program, self._parameter_count
        staged = from_host and [
            (self._inputs[n], value) for n, value in from_host.items() if type(value) is np.ndarray
        ]
        with self.device as device:
            if device.is_capturing:
                device.keep_for_graph(self)  # with its kernels and constants
            if not staged:
                return program(*allocators, *slots[:count]), slots
            with Staging(device, staged, slots, count):
                return program(*allocators, *slots[:count]), slots

    def _is_aligned_enough(self, slots: list[int], from_host: Container[int]) -> bool:
        for number, input in enumerate(self._inputs):
            if slots[input.slot] % ACCESS_BYTES and number not in from_host:
                _require_whole_elements(slots[input.slot], input)
                if input.is_aligned:
                    return False
        return True


def _require_whole_elements(address: int, input: Input) -> None:
    if address % input.unit and input.buffer_size:
        raise DeviceError(
            f"a GPU cannot read {input.unit}-byte elements at the unaligned address {address:#x}: "
            "pass a copy of the array"
        )


def _bits(scalar: Any) -> int:
    return int.from_bytes(np.asarray(scalar).tobytes(), "little", signed=True)
