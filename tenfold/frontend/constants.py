"""Runs NumPy itself, while tracing, on arrays whose values are already known."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import is_supported
from tenfold.frontend.storage import ConstantStorage
from tenfold.frontend.traced import TracedArray


def constant_array(array: np.ndarray) -> TracedArray:
    """A traced copy, in the same memory order."""
    dtype = array.dtype.newbyteorder("=")
    order = Layout(array.shape, array.strides).order
    layout = Layout.dense(array.shape, order)
    data = np.array(array.transpose(order), dtype, order="C").reshape(-1)
    return TracedArray(ConstantStorage(dtype, layout, data), layout, dtype)


class ConstantCall:
    """One call into NumPy. Results that are views of its operands stay views of them."""

    def __init__(self) -> None:
        self._operands: list[tuple[np.ndarray, TracedArray]] = []

    def unwrap(self, array: TracedArray) -> np.ndarray:
        self._operands.append((array.constant_view(), array))
        return self._operands[-1][0]

    def wrap(self, result: Any) -> Any:
        if type(result) is not np.ndarray or not is_supported(result.dtype):
            return result
        for view, operand in self._operands:
            if result is view:
                return operand
        for view, operand in self._operands:
            if result.dtype == view.dtype and np.may_share_memory(result, view):
                memory = operand.storage.memory
                assert isinstance(memory, ConstantStorage)
                start, unit = result.ctypes.data - memory.data.ctypes.data, memory.dtype.itemsize
                strides = tuple(stride // unit for stride in result.strides)
                layout = Layout(result.shape, strides, start // unit)
                return operand.with_layout(layout, writeable=result.flags.writeable)
        copy = constant_array(result)
        # A view as another dtype cannot stay one, so it must not be written as if it were.
        is_cut_off = any(np.may_share_memory(result, view) for view, _ in self._operands)
        copy.writeable = result.flags.writeable and not is_cut_off
        return copy
