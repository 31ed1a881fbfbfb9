"""How native code gets back into Python: for a host call, and to run signal handlers in a loop.

Both take the GIL, which the thread may hold already. An exception stays set on the thread while the
body frees its buffers, and the entry then raises it.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np

from tenfold.llvm.builder import Function, Module, Value
from tenfold.llvm.operations import advance, item
from tenfold.llvm.types import BOOL, I32, I64, POINTER
from tenfold.runtime.cpu import python_api
from tenfold.runtime.cpu.python_api import WRITEABLE, Object
from tenfold.runtime.host_calls import host_function
from tenfold.runtime.program import HostCall

POLL, _CALL, _SITE = "tenfold_poll", "call_library", "library_site{}"

# Getting the GIL from a busy thread takes 5 ms, so this is not done more often.
NANOSECONDS_BETWEEN_POLLS = 100_000_000


def emit_host_call(function: Function, number: int, words: Sequence[Value]) -> Value:
    """Emit the body's host call with this number. Gives whether it raised.

    The words are each operand's address, and its extents and strides in bytes. The code finds the
    call's `site` through a symbol, and so holds no address.
    """
    module, site = function.module, _SITE.format(number)
    if _CALL not in module.functions:
        _add_call(module.define(_CALL, BOOL, [POINTER, POINTER], attributes="noinline"))
    module.add_global(site, "external global i8")
    block = function.stack_array(I64, len(words))
    for position, word in enumerate(words):
        item(block, position, word.type).set(word)
    return function.call(_CALL, BOOL, function.symbol(site), block)


def link_sites(calls: Sequence[HostCall]) -> tuple[dict[str, int], object]:
    """The symbols that a body's host calls import, and what must live as long as its code."""
    sites = list(map(_site, calls))
    symbols = {_SITE.format(number): id(site) for number, site in enumerate(sites)}
    return symbols | python_api.imports() if sites else {}, sites


def _site(call: HostCall) -> tuple[Callable[..., None], bytes, HostCall]:
    """The function, the words that describe its arrays, and what keeps their dtypes alive."""
    operands = *call.inputs, *call.outputs
    words = [id(np.ndarray), len(operands)]
    for number, operand in enumerate(operands):
        words += [id(operand.dtype), operand.rank, WRITEABLE * (number >= len(call.inputs))]
    return host_function(call), np.array(words, np.int64).tobytes(), call


def _add_call(function: Function) -> None:
    """`i1 call(site, words)`, which calls the site's function on the operands, as ndarrays."""
    site, words = Object(function.parameters[0]), function.variable(function.parameters[1])
    state = python_api.ensure_gil(function)

    def leave(raised: Value) -> None:
        python_api.restore_gil(state)
        function.ret(raised)

    table = site.tuple_item(1).bytes_content()
    arrays = python_api.new_tuple(count := item(table, 1).get())
    with function.when(failed := arrays.pointer == 0, rarely=True):
        leave(failed)
    with function.count(0, count) as number:
        dtype, rank, flags = (item(table, number * 3 + field).get() for field in (2, 3, 4))
        shape = advance(words.get(), 1, I64)
        strides = advance(shape, rank, I64)
        ndarray, data = item(table, 0, POINTER).get(), item(words.get(), 0, POINTER).get()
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


def add_poll(module: Module) -> None:
    """`i32 poll(ptr time_of_last_poll)`, which is not 0 if a handler has raised."""
    function = module.define(POLL, I32, [POINTER], exported=True)
    last, clock = item(function.parameters[0], 0), function.stack_array(I64, 2)
    function.call("clock_gettime", I32, function.constant(I32, time.CLOCK_MONOTONIC), clock)
    now = item(clock, 0).get() * 10**9 + item(clock, 1).get()
    with function.when(last.get() == 0):
        last.set(now)
    with function.when(now - last.get() < NANOSECONDS_BETWEEN_POLLS):
        function.ret(0)
    last.set(now)
    state = python_api.ensure_gil(function)
    status = python_api.run_signal_handlers(function)
    python_api.restore_gil(state)
    function.ret(status)
