"""Makes arrays, on the device or the host, of the buffers that a CUDA program returns."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenfold.codegen.cuda.host import Borrowed
from tenfold.codegen.signature import Input, Memory, Output, Wiring
from tenfold.dialect.layout import Layout
from tenfold.errors import TenfoldError
from tenfold.runtime.addresses import address_of, described
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.cuda.device import Gpu

Array = DeviceArray | np.ndarray

_BYTE = np.dtype(np.uint8)


class Results:
    def __init__(self, device: Gpu, wiring: Wiring, inputs: Sequence[Input], on_host: bool) -> None:
        self._device, self._inputs, self._on_host = device, inputs, on_host
        self._outputs, self._late = wiring.outputs, wiring.late_outputs

    def of(self, returned: Sequence[Any], slots: list[int], arguments: Sequence[Any]) -> Any:
        """`slots` has the addresses at which the program saw its arguments."""
        outputs = self._settled(returned, arguments, slots) if self._late else self._outputs
        shared = self._shared(outputs, returned) if self._on_host else {}
        arrays: list[Any] = []
        for output in outputs:
            if output.memory == Memory.RESULT and returned[output.number] in shared:
                arrays.append(_view(output, shared[returned[output.number]]))
            elif output.memory == Memory.RESULT:
                arrays.append(self._result(output, returned[output.number]))
            elif output.memory == Memory.WORD:
                arrays.append(returned[output.number])
            else:
                bases = arguments if output.memory == Memory.ARGUMENT else arrays
                arrays.append(_view(output, bases[output.number]))
        return tuple(arrays)

    def _result(self, output: Output, buffer: Any) -> Array:
        layout = output.shape, output.strides, output.dtype
        array = DeviceArray(self._device.ordinal, buffer.address, *layout, buffer)
        return array.to_host() if self._on_host else array

    def _shared(self, outputs: Sequence[Output], returned: Sequence[Any]) -> dict[Any, Array]:
        """One copy of each buffer that several results turn out to be."""
        sizes = defaultdict(list)
        for output in outputs:
            if output.memory == Memory.RESULT:
                sizes[returned[output.number]].append(
                    math.prod(output.shape) * output.dtype.itemsize
                )
        return {
            buffer: self._result(Output(Memory.RESULT, 0, _BYTE, (max(each),), (1,)), buffer)
            for buffer, each in sizes.items()
            if len(each) > 1
        }

    def _settled(
        self, returned: Sequence[Any], arguments: Sequence[Any], slots: list[int]
    ) -> list[Output]:
        """All outputs, the late ones last, now that their layouts and their memory are known."""
        outputs = list(self._outputs)
        words = [returned[o.number] if o.memory == Memory.WORD else None for o in outputs]
        for late in self._late:
            view = Output(late.memory, late.number, late.dtype, *late.layout(words))
            if 0 in view.shape:
                outputs.append(replace(view, offset=0))
                continue
            if view.memory == Memory.OUTPUT:
                owner = outputs[view.number]
                if isinstance(buffer := returned[owner.number], Borrowed):
                    number = self._argument_at(buffer.address, arguments, slots)
                    view = replace(view, memory=Memory.ARGUMENT, number=number)
                else:
                    outputs[view.number] = _covering(owner, view)
            if view.memory == Memory.ARGUMENT:
                view = replace(view, offset=view.offset + self._inputs[view.number].buffer_start)
            outputs.append(view)
        return outputs

    def _argument_at(self, address: int, arguments: Sequence[Any], slots: list[int]) -> int:
        numbers = [
            number
            for number, input in enumerate(self._inputs)
            if input.buffer_size and slots[input.slot] == address
        ]
        if not numbers:
            raise TenfoldError("a result must be an argument, an allocation or a view of one")
        return max(numbers, key=lambda number: is_writeable(arguments[number]))


def _covering(owner: Output, view: Output) -> Output:
    """The flat array of a buffer, made long enough to hold a view."""
    span = Layout((*view.shape, view.dtype.itemsize), (*view.strides, 1), view.offset).span
    return replace(owner, shape=(max(*owner.shape, span.stop // owner.dtype.itemsize),))


def is_writeable(array: Array) -> bool:
    return array.writeable if isinstance(array, DeviceArray) else array.flags.writeable


def _view(output: Output, base: Array) -> Array:
    layout = output.shape, output.strides, output.dtype
    if isinstance(base, DeviceArray):
        address = base.address + output.offset
        return DeviceArray(base.ordinal, address, *layout, base.owner, base.writeable)
    address = address_of(base) + output.offset
    return described(address, *layout, writeable=base.flags.writeable, owner=base)
