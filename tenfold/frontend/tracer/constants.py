"""Constant folding: NumPy itself runs, while tracing, on arrays whose values are known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.dialects.builtin import BytesAttr, ModuleOp

from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.references import DataOp
from tenfold.dialect.types import is_supported, part_dtype
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import (
    ARRAY_CLASSES,
    Encoded,
    encoded,
    is_encodable,
    raw_dtype,
    raw_of,
)
from tenfold.frontend.tracer.ir.split_storage import storage_as
from tenfold.frontend.tracer.ir.storage import ConstantStorage, Storage, in_parts
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import ASKS_FOR_VALUES, HostScalar, Method, Traced, name_of
from tenfold.pytree import map_leaves
from tenfold.runtime.errstate import Kinds, raised_now, raising_only


def raising() -> Kinds:
    """The floating-point errors that raise at this line. A graph of PyTorch's has none."""
    return (kinds := raised_now()) and (kinds if current().hooks else ())


def constant_array(array: np.ndarray) -> TracedArray:
    """A traced copy, in the same memory order. Elements that share memory still do."""
    dtype = array.dtype.newbyteorder("=")
    if array.size and any(
        s == 0 and n > 1 for n, s in zip(array.shape, array.strides, strict=True)
    ):
        once = constant_array(array[tuple(slice(None if s else 1) for s in array.strides)])
        return once.with_layout(once.layout.broadcast_to(array.shape))
    steps = [stride // array.itemsize for stride in array.strides]
    layout = Layout.spanning(array.shape, steps)
    if len(layout.span) < array.size and not any(s % array.itemsize for s in array.strides):
        lowest = array[tuple(slice(-1, None) if step < 0 else slice(1) for step in steps)]
        span = constant_array(as_strided(lowest, [len(layout.span)], [array.itemsize]))
        return span.with_layout(in_parts(layout) if dtype.kind == "c" else layout)
    order = Layout(array.shape, array.strides).order
    layout = Layout.dense(array.shape, order)
    data = np.array(array.transpose(order), dtype, order="C").reshape(-1)
    return TracedArray(ConstantStorage(dtype, layout, data), layout, dtype)


def swapped_array(
    dtype: np.dtype, layout: Layout, storage_of: Callable[[np.dtype, Layout], Storage] = Storage
) -> TracedArray:
    """A new array in a foreign byte order, in the same memory order. Its buffer holds raw words."""
    word, shape, order = np.dtype(f"u{part_dtype(dtype).itemsize}"), layout.shape, layout.order
    whole = layout = Layout.dense(shape, order)
    if dtype.kind == "c":
        whole = Layout.dense((*shape, 2), (*order, len(shape)))
        layout = whole.keeping(range(len(shape)))
    return TracedArray(storage_as(dtype, storage_of(word, whole)), layout, dtype)


def swapped_constant(array: np.ndarray, dtype: np.dtype) -> TracedArray:
    """A traced copy in a foreign byte order."""
    copy = swapped_array(dtype, Layout(array.shape, array.strides), ConstantStorage)
    copy.constant_view()[...] = array
    return copy


class _ConstantCall:
    """One call into NumPy. Results that are views of its operands stay views of them."""

    def __init__(self) -> None:
        self._operands: list[tuple[Any, Any]] = []

    def unwrap(self, array: TracedArray | Encoded) -> Any:
        self._operands.append((array.constant_view(), array))
        return self._operands[-1][0]

    def wrap(self, result: Any) -> Any:
        for view, operand in self._operands:
            if result is view:
                return operand
        array = result.base if isinstance(result, np.void) else result
        shared = [
            operand
            for view, operand in (self._operands if isinstance(array, np.ndarray) else ())
            if np.may_share_memory(array, view.base if isinstance(view, np.void) else view)
        ]
        if any(isinstance(operand, Encoded) for operand in shared):
            current().refuse("this view of records or times is not compiled", "Use a copy.")
        if type(result) in ARRAY_CLASSES and is_encodable(result.dtype) and not shared:
            raw = constant_array(raw_of(result.copy("K"), raw_dtype(result.dtype)))
            raw.writeable = result.flags.writeable
            return encoded(raw, result.dtype, type(result))
        if type(result) is not np.ndarray:
            return result
        dtype = result.dtype
        if not is_supported(dtype if dtype.isnative else dtype.newbyteorder()):
            return result
        for view, operand in self._operands:
            if result.dtype == view.dtype and np.may_share_memory(result, view):
                memory = operand.storage.memory
                assert isinstance(memory, ConstantStorage)
                start, unit = result.ctypes.data - memory.data.ctypes.data, memory.dtype.itemsize
                strides = tuple(stride // unit for stride in result.strides)
                layout = Layout(result.shape, strides, start // unit)
                return operand.with_layout(layout, writeable=result.flags.writeable)
        copy = constant_array(result) if dtype.isnative else swapped_constant(result, dtype)
        # A view as another dtype cannot stay one, so it must not be written as if it were.
        copy.writeable = result.flags.writeable and not shared
        return copy


def are_host_operands(args: tuple[Any, ...]) -> bool:
    """Whether the guards can repeat a call with these arguments."""
    return all(
        arg.host is not None if isinstance(arg, Traced) else type(arg) not in (tuple, list, slice)
        for arg in args
    )


def evaluate(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run the real function while tracing. Host scalars among its operands become guards."""
    hosts = [arg.host for arg in args if isinstance(arg, Traced)]
    if hosts and not kwargs and are_host_operands(args):
        # Guard the answer rather than the operands: `if rate > 0` takes two traces at most.
        call = HostScalar.of_call(function, args, raising())
        try:
            answer = call.value()
        except Exception:
            for host in filter(None, hosts):  # the trace holds only while Python raises
                host.specialize()
            raise
        if isinstance(answer, bool | int | float | str | np.generic):
            is_math = function == Method("__float__")
            return call.specialize(ASKS_FOR_VALUES[function] if is_math else name_of(function))

    constants = _ConstantCall()

    def unwrap(leaf: Any) -> Any:
        if isinstance(leaf, TracedArray | Encoded) and leaf.host is None:
            return constants.unwrap(leaf)
        return leaf.concrete(name_of(function)) if isinstance(leaf, Traced) else leaf

    args, kwargs = map_leaves(unwrap, (args, kwargs))
    try:
        with raising_only(raising()):
            result = function(*args, **kwargs)
    except FloatingPointError as error:
        if not current().is_in_flow:  # where its check gets the line
            error.args = (f"{error} ({current().location})",)
        raise
    return map_leaves(constants.wrap, result)


# The pool. Equal constants are kept once, whichever trace made them.


# Smaller ones weigh less than the trace around them.
MIN_SHARED_BYTES = 1 << 14

_BY_HASH: WeakValueDictionary[int, BytesAttr] = WeakValueDictionary()


def shared_tables(module: ModuleOp) -> list[BytesAttr]:
    """Pool a module's large constants, and give them. They stay pooled while they are held."""
    tables = []
    for op in module.walk():
        if isinstance(op, DataOp) and len(op.content.data) >= MIN_SHARED_BYTES:
            known = _BY_HASH.setdefault(hash(op.content.data), op.content)
            if known == op.content:
                op.content = known
            tables.append(op.content)
    return tables
