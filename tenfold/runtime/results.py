"""Makes the results whose layout, or whose very buffer, is only known once the program has run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tenfold.errors import TenfoldError
from tenfold.runtime.addresses import address_of, array_layout, described, is_writeable
from tenfold.runtime.program import DynamicOutput, OutputKind, Signature

Shape = tuple[int, ...]


class DeviceMemory(Protocol):
    """An array that is not an ndarray."""

    writeable: bool

    def view(self, offset: int, shape: Shape, strides: Shape, dtype: np.dtype) -> DeviceMemory: ...


Array = np.ndarray | DeviceMemory


def view_of(base: Array, offset: int, shape: Shape, strides: Shape, dtype: np.dtype) -> Array:
    """A view that starts `offset` bytes after the first element of `base`, and keeps it alive."""
    if not isinstance(base, np.ndarray):
        return base.view(offset, shape, strides, dtype)
    layout = address_of(base) + offset, shape, strides, dtype
    return described(*layout, writeable=base.flags.writeable, owner=base)


def dynamic_result(
    output: DynamicOutput,
    signature: Signature,
    arguments: Sequence[Any],
    outputs: Sequence[Any],
    block: Sequence[int] | None = None,
) -> Array:
    """The array for a dynamic output, given the other `outputs` of the call.

    Among those, a buffer that has turned out to be an argument's is an int: the address that the
    body saw. `block` is the argument block, if the body saw copies of the arguments.
    """
    sizes = iter(output.sizes)
    *numbers, offset = [outputs[next(sizes)] if n is None else n for n in output.layout]
    axes = len(numbers) // 2
    shape, strides = array_layout(numbers[:axes], numbers[axes:], output.unit, output.dtype)
    offset *= output.unit
    argument = output.number if output.kind == OutputKind.ARGUMENT_VIEW else None
    base = outputs[output.number] if argument is None else None
    if isinstance(base, int):
        argument, base = _argument_at(base, signature, arguments, block), None
    if argument is not None:
        base, offset = arguments[argument], offset + signature.inputs[argument].buffer_start
    if 0 in shape and (base is None or isinstance(base, np.ndarray)):
        return np.empty(shape, output.dtype)
    if base is None:
        raise TenfoldError("a result must be an argument, an allocation or a view of one")
    return view_of(base, 0 if 0 in shape else offset, shape, strides, output.dtype)


def _argument_at(
    address: int, signature: Signature, arguments: Sequence[Any], block: Sequence[int] | None
) -> int | None:
    """The argument whose buffer starts here. Of several, a writeable one is preferred."""
    found = [
        (input.buffer_size > 0, is_writeable(array), -number)
        for number, (input, array) in enumerate(zip(signature.inputs, arguments, strict=True))
        if input.kind is np.ndarray
        and address == (block[input.word] if block else address_of(array) + input.buffer_start)
    ]
    return -max(found)[2] if found else None
