"""How the host function calls back into Python for a `tenfold.library` op.

It takes the GIL, which it may hold already, and wraps the buffers as ndarrays. An exception stays
set on the thread while the body frees its buffers, and the entry then raises it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tenfold.codegen.emitter import Emitter
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.types import dtype_of
from tenfold.llvm.builder import Function, advance, item
from tenfold.llvm.values import BOOL, I64, POINTER, Value
from tenfold.runtime.cpu import python_api
from tenfold.runtime.cpu.python_api import WRITEABLE, Object
from tenfold.runtime.failures import Failure
from tenfold.runtime.host_calls import library_call

RAISED = Failure("RuntimeError", "a library call failed")  # the entry raises its own error instead
_CALL = "call_library"


class LibraryCalls:
    """Those of one body. Its code finds each through a symbol, and so holds no address."""

    def __init__(self, ops: Iterable[LibraryOp] = ()) -> None:
        self.ops = list(ops)
        self._sites: list[tuple[Any, ...]] = []

    def emit(self, op: LibraryOp, emitter: Emitter) -> Value:
        """Gives whether the call raised."""
        function, module = emitter.function, emitter.function.module
        if _CALL not in module.functions:
            _add_call(module.define(_CALL, BOOL, [POINTER, POINTER], attributes="noinline"))
        site = f"library_site{len(self.ops)}"
        module.add_global(site, "external global i8")
        self.ops.append(op)

        words: list[Value] = []
        for array in op.arrays:
            offset, *rest = (
                function.constant(I64, n) if isinstance(n, int) else emitter[n]
                for n in array.indices
            )
            unit, rank = dtype_of(array.buffer.type).itemsize, len(array.shape)
            words.append(advance(emitter[array.buffer], offset * unit))
            words += [*rest[:rank], *(stride * unit for stride in rest[rank:])]
        block = function.stack_array(I64, len(words))
        for number, word in enumerate(words):
            item(block, number, word.type).set(word)
        return function.call(_CALL, BOOL, function.symbol(site), block)

    def link(self) -> dict[str, int]:
        """What the code imports. This object must live as long as the code does."""
        self._sites, self.ops = list(map(_site, self.ops)), []
        sites = {f"library_site{number}": id(site) for number, site in enumerate(self._sites)}
        return sites | python_api.imports() if sites else {}


def _site(op: LibraryOp) -> tuple[Callable[..., None], bytes, list[np.dtype]]:
    """The function, the words that describe its arrays, and the objects that those point to."""
    arrays = op.arrays
    dtypes = [array.dtype for array in arrays]
    words = [id(np.ndarray), len(arrays)]
    for number, (array, dtype) in enumerate(zip(arrays, dtypes, strict=True)):
        words += [id(dtype), len(array.shape), WRITEABLE * (number >= op.input_count.data)]
    return library_call(op), np.array(words, np.int64).tobytes(), dtypes


def _add_call(function: Function) -> None:
    """`i1 call(site, words)`. The words are each array's address, extents and strides in bytes."""
    site, words = Object(function.parameters[0]), function.variable(function.parameters[1])
    state = python_api.ensure_gil(function)

    def leave(raised: Value) -> None:
        python_api.restore_gil(state)
        function.leave(raised)

    plan = site.tuple_item(1).bytes_content()
    arrays = python_api.new_tuple(count := item(plan, 1).get())
    with function.when(failed := arrays.pointer == 0, rarely=True):
        leave(failed)
    with function.count(0, count) as number:
        dtype, rank, flags = (item(plan, number * 3 + field).get() for field in (2, 3, 4))
        shape = advance(words.get(), 1, I64)
        strides = advance(shape, rank, I64)
        ndarray, data = item(plan, 0, POINTER).get(), item(words.get(), 0, POINTER).get()
        array = python_api.new_array(
            ndarray, Object(dtype.to(POINTER)), rank, shape, strides, data, flags
        )
        with function.when(failed := array.pointer == 0, rarely=True):
            arrays.drop()
            leave(failed)
        arrays.give_tuple_item(number, array)
        words.set(advance(strides, rank, I64))
    result = site.tuple_item(0).call_with_tuple(arrays)
    arrays.drop()
    result.drop()  # it may be null
    leave(result.pointer == 0)
