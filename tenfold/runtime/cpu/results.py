"""Makes the results whose layout, or whose very buffer, is only known once the program has run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold.codegen.signature import LateOutput, Memory, Wiring
from tenfold.errors import TenfoldError
from tenfold.runtime.addresses import address_of, described


def with_late_outputs(call: Callable[..., Any], wiring: Wiring) -> Callable[..., Any]:
    late = wiring.late_outputs
    starts = {n: i.buffer_start for n, i in enumerate(wiring.inputs) if i.buffer_size}

    def call_and_view(*arguments: Any) -> Any:
        if (made := call(*arguments)) is NotImplemented:
            return made
        return (*made, *(_view(output, made, arguments, starts) for output in late))

    return call_and_view if late else call


def _view(
    output: LateOutput, made: Sequence[Any], arguments: Sequence[Any], starts: dict[int, int]
) -> np.ndarray:
    shape, strides, offset = output.layout(made)
    if 0 in shape:
        return np.empty(shape, output.dtype)
    if output.memory == Memory.ARGUMENT:
        base = arguments[output.number]
        address = address_of(base) + starts.get(output.number, 0)
    elif isinstance(base := made[output.number], np.ndarray):
        address = address_of(base)
    else:  # a handle that stands for an argument comes as its address
        address, found = (
            base,
            (n for n, s in starts.items() if address_of(arguments[n]) + s == base),
        )
        if not (candidates := [arguments[n] for n in found]):
            raise TenfoldError("a result must be an argument, an allocation or a view of one")
        base = max(candidates, key=lambda array: array.flags.writeable)
    layout = address + offset, shape, strides, output.dtype
    return described(*layout, writeable=base.flags.writeable, owner=base)
