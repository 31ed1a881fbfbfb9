"""How native code gets back into Python: for a host call, and to run signal handlers in a loop.

Both take the GIL, which the thread may hold already. An exception stays set on the thread while the
body frees its buffers, and the entry then raises it.

A host call copies no array. An operand is *lent*: Python gets an ndarray that holds a count on the
buffer. A result is *adopted* if it lies in a buffer of the pool that nothing else holds.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tenfold.llvm.builder import Function, LValue, Module, Value
from tenfold.llvm.operations import item, select
from tenfold.llvm.types import BOOL, F64, I32, I64, POINTER
from tenfold.runtime.cpu import draws, python_api
from tenfold.runtime.cpu.buffers import ALLOCATE, is_shared, retain
from tenfold.runtime.cpu.python_api import WRITEABLE, Object, Words
from tenfold.runtime.library_calls import host_function
from tenfold.runtime.program import HostCall, Operand

POLL, CALL, _SITE = "tenfold_poll", "tenfold_call_host", "host_site{}"

# Getting the GIL from a busy thread takes 5 ms, so this is not done more often.
NANOSECONDS_BETWEEN_POLLS = 100_000_000

# What a site's table has for the rank of a Python number.
_INT, _FLOAT = -1, -2
_BYTES = np.dtype(np.uint8)


def emit_host_call(
    function: Function, number: int, sites: Value, words: Sequence[Value], result_count: int
) -> tuple[Value, Value]:
    """Emit the body's host call with this number. Gives whether it raised, and its results' words.

    The words are the scalars, and then each array's address, owner, extents and strides in bytes.
    The code finds the call's description through a symbol, and so holds no address.
    """
    site = _SITE.format(number)
    function.module.add_global(site, "external global i8")
    block = function.stack_array(I64, max(len(words), result_count))
    for position, word in enumerate(words):
        item(block, position, word.type).set(word)
    return function.call(CALL, I32, function.symbol(site), sites, block) != 0, block


def link_sites(calls: Sequence[HostCall], memory_handler: int) -> tuple[dict[str, int], object]:
    """The symbols that a body's host calls import, and what must live as long as its code."""
    sites = [_site(call, memory_handler) for call in calls]
    symbols = {_SITE.format(number): id(site) for number, site in enumerate(sites)}
    return symbols | draws.symbols_for(call.argument_text for call in calls if call.site), sites


def _site(call: HostCall, handler: int) -> tuple[Callable[..., None] | None, bytes, HostCall]:
    """A library's function, the words that describe the call, and what keeps their dtypes alive."""

    def rank_of(number: Operand) -> int:
        return number.rank or (_FLOAT if number.dtype.kind == "f" else _INT)

    is_library, arrays = call.site is None, (*call.inputs, *call.outputs)
    words = [id(np.ndarray), handler, id(_BYTES), call.site or 0, len(call.scalars) + len(arrays)]
    words += [word for scalar in call.scalars for word in (0, rank_of(scalar), 0)]
    for number, array in enumerate(arrays):
        is_writeable = not is_library or number >= len(call.inputs)
        words += [id(array.dtype), array.rank, WRITEABLE * is_writeable]
    words += [len(call.results), *map(rank_of, call.results)]
    return host_function(call) if is_library else None, np.array(words, np.int64).tobytes(), call


def add_call(module: Module) -> None:
    """`i32 call(site, sites, words)`, which is not 0 if the function has raised.

    `sites` is null for a library call. Otherwise its first item keeps the arguments' memory alive.
    """
    function = module.define(CALL, I32, [POINTER] * 3, exported=True)
    site, sites = map(Object, function.parameters[:2])
    block, state = function.parameters[2], python_api.ensure_gil(function)
    table, words = Words(site.tuple_item(1).bytes_content()), Words(block)
    ndarray, handler, bytes_dtype, number = (table.object() for _ in range(4))
    callee, keeper = (function.variable(v.pointer) for v in (site.tuple_item(0), sites))
    with function.when(sites.pointer != 0):
        callee.set(sites.tuple_item(number.pointer.to(I64)).pointer)
        keeper.set(sites.tuple_item(0).pointer)

    def leave_if(failed: Value, *held: Object) -> None:
        with function.when(failed, rarely=True):
            for each in held:
                each.drop()
            python_api.restore_gil(state)
            function.ret(1)

    def lent(dtype: Object, rank: Value, flags: Value) -> Object:
        data, owner = words.object().pointer, words.object().pointer
        shape, strides = words.skip(rank), words.skip(rank)
        array = python_api.new_array(ndarray.pointer, dtype, rank, shape, strides, data, flags)
        with function.when((array.pointer != 0) & (owner != 0)):
            none = rank.like(0)
            parts = bytes_dtype, none, shape, strides, owner, none.like(WRITEABLE)
            leave_if((base := python_api.new_array(ndarray.pointer, *parts)).pointer == 0, array)
            retain(owner, is_atomic=True)
            base.own_data(handler)
            array.keep_alive(base)
            base.drop()
        with function.when((array.pointer != 0) & (owner == 0) & (keeper.get() != 0)):
            array.keep_alive(Object(keeper.get()))
        return array

    operands = python_api.new_tuple(count := table.word())
    leave_if(operands.pointer == 0)
    operand = function.variable(block)
    with function.count(0, count) as position:
        dtype, rank, flags = table.object(), table.word(), table.word()
        with function.when(rank == _INT):
            operand.set(python_api.new_int(words.word()).pointer)
        with function.when(rank == _FLOAT):
            operand.set(python_api.new_float(words.word().reinterpret(F64)).pointer)
        with function.when(rank >= 0):
            operand.set(lent(dtype, rank, flags).pointer)
        leave_if(operand.get() == 0, operands)
        operands.give_tuple_item(position, Object(operand.get()))
    results = Object(callee.get()).call_with_tuple(operands)
    leave_if(results.pointer == 0, operands)
    with function.count(0, table.word()) as position:
        result, rank = results.tuple_item(position), table.word()
        with function.when(rank == _INT):
            item(block, position).set(result.as_int())
        with function.when(rank == _FLOAT):
            item(block, position, F64).set(result.as_float())
        with function.when(rank >= 0):
            _adopt(result, ndarray, handler, item(block, position, POINTER))
    results.drop()
    operands.drop()
    python_api.restore_gil(state)
    function.ret(0)


def _adopt(array: Object, ndarray: Object, handler: Object, word: LValue) -> None:
    """Take a count on a contiguous array's buffer, or else on a copy. Null if there is no room."""
    function = array.pointer.function
    owner = Object(select(array.base.pointer == 0, array.pointer, array.base.pointer))
    is_ours = function.variable(function.constant(BOOL, 0))
    with function.when((owner.type == ndarray.pointer.to(I64)) & array.is_alone & owner.is_alone):
        is_whole = owner.owns_data & (owner.data == array.data)
        with function.when(is_whole & (owner.memory_handler == handler.pointer)):
            is_ours.set(~is_shared(array.data))

    def keep() -> None:
        retain(array.data)
        word.set(array.data)

    def copy() -> None:
        word.set(buffer := function.call(ALLOCATE, POINTER, size := array.byte_count(), 1))
        with function.when(buffer != 0):
            function.call("memcpy", POINTER, buffer, array.data, size)

    function.branch(is_ours.get(), keep, copy)


def add_poll(module: Module) -> None:
    """`i32 poll(ptr time_of_last_poll)`, which is not 0 if a handler has raised."""
    function = module.define(POLL, I32, [POINTER], exported=True)
    last, now = item(function.parameters[0], 0), draws.nanoseconds(function)
    with function.when(last.get() == 0):
        last.set(now)
    with function.when(now - last.get() < NANOSECONDS_BETWEEN_POLLS):
        function.ret(0)
    last.set(now)
    state = python_api.ensure_gil(function)
    status = python_api.run_signal_handlers(function)
    python_api.restore_gil(state)
    function.ret(status)
