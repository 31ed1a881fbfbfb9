"""A `tenfold.library` op as plain data: all that a call needs, which is all but its layouts."""

from __future__ import annotations

from typing import Any

import numpy as np
from xdsl.ir import Block

from tenfold.dialect.layout import buffer_type
from tenfold.dialect.tensor.library import Array, LibraryOp
from tenfold.dialect.types import bfloat16, dtype_of


def dtype_named(name: str) -> np.dtype:
    return bfloat16() if name == "bfloat16" else np.dtype(name)


def form_of(op: LibraryOp) -> list[Any]:
    ins, outs = (
        [[dtype_of(a.buffer.type).name, len(a.shape), a.is_complex, a.partial_axis] for a in arrays]
        for arrays in (op.ins, op.outs)
    )
    return [op.function.data, op.argument_text.data, op.place.data, ins, outs]


def op_with_form(form: list[Any]) -> LibraryOp:
    """It belongs to no program, and every number in its layouts is 0."""

    def array(dtype: str, rank: int, is_complex: bool, partial_axis: int | None) -> Array:
        (buffer,) = Block(arg_types=[buffer_type(dtype_named(dtype))]).args
        return Array(buffer, 0, (0,) * rank, (0,) * rank, is_complex, partial_axis)

    function, arguments, place, ins, outs = form
    return LibraryOp.of(
        function, arguments, place, [array(*a) for a in ins], [array(*a) for a in outs]
    )
