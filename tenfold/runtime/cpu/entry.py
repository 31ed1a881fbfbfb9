"""The one native function through which Python calls every compiled program on the CPU.

It interprets a *table*, which is a `Signature` packed as 64-bit words: check each argument, fill
the argument block, run the body, and wrap the results as ndarrays. A new size needs a new table and
no new code. Each record below is packed by one function and read by the next, in the same order.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tenfold.llvm.builder import Function, Module, Value
from tenfold.llvm.operations import advance, item, select
from tenfold.llvm.types import I32, I64, POINTER
from tenfold.runtime.addresses import array_layout
from tenfold.runtime.cpu import python_api
from tenfold.runtime.cpu.python_api import WRITEABLE, Object, Words
from tenfold.runtime.program import (
    MAX_DETAILS,
    DynamicOutput,
    Input,
    Output,
    OutputKind,
    Overlap,
    Signature,
)

ENTRY, BODY = "tenfold_entry", "tenfold_body"

# With fewer elements a call keeps the GIL, as NumPy does: getting it back can take milliseconds.
MIN_ELEMENTS_WITHOUT_GIL = 512

# The int in place of a view whose buffer has turned out to be an argument's.
_LEFT_TO_PYTHON = 1
_OFFSET_WORD, _SHAPE_WORD = 2, 5  # in an output's record


class _Reader(Words):
    """Emits the loads that step through a table."""

    def __init__(self, function: Function, table: Value) -> None:
        super().__init__(table)
        self.function, self._mismatch = function, self.object()

    @contextmanager
    def each(self) -> Iterator[Value]:
        with self.function.count(0, self.word()) as number:
            yield number

    def require(self, condition: Value) -> None:
        with self.function.when(~condition, rarely=True):
            self.function.ret(self._mismatch.retained())


def _input_words(input: Input, *, has_others: bool) -> list[int]:
    if input.kind is not np.ndarray:
        return [id(input.kind), input.word, input.dtype.itemsize]
    head = [id(np.ndarray), input.word, 0, python_api.dtype_word(input.dtype)]
    axes = [n for axis in zip(input.shape, input.strides, strict=True) for n in axis]
    flags = WRITEABLE * input.is_written, input.is_numpys_own and has_others
    return [*head, *flags, input.buffer_start, len(input.shape), *axes]


def _take_input(table: _Reader, argument: Object, block: Value) -> None:
    function = table.function
    table.require(argument.type == table.word())
    word, scalar_bytes = item(block, table.word(), POINTER), table.word()
    with function.when(scalar_bytes != 0):
        function.call("memcpy", POINTER, word.address, argument.payload, scalar_bytes)
    with function.when(scalar_bytes == 0):
        table.require(argument.dtype_word == table.word())
        table.require((~argument.flags & table.word()) == 0)
        with function.when((table.word() != 0) & ~argument.owns_data):
            table.require(argument.base.pointer != 0)
            table.require(argument.base.type == argument.type)
            table.require(argument.base.owns_data)
        word.set(advance(argument.data, table.word()))
        table.require(argument.ndim == table.word())
        with function.count(0, argument.ndim) as axis:
            table.require(item(argument.shape, axis).get() == table.word())
            table.require(item(argument.strides, axis).get() == table.word())


def _overlap_words(inputs: Sequence[Input], overlap: Overlap) -> list[int]:
    first, second = inputs[overlap.first], inputs[overlap.second]
    return [first.word, second.word, first.buffer_size, second.buffer_size, overlap.expected]


def _check_overlap(table: _Reader, block: Value) -> None:
    first, second = item(block, table.word()).get(), item(block, table.word()).get()
    first_size, second_size = table.word(), table.word()
    overlaps = (second < first + first_size) & (first < second + second_size)
    table.require(overlaps.to(I64) == table.word())


def _output_words(output: Output, patches: Sequence[tuple[int, int, int]] = ()) -> list[int]:
    """An output's record, and its patches: a position, a result of the body's, and its factor."""
    head = [output.kind, output.number, output.offset, id(output.dtype), len(output.shape)]
    record = [*head, *output.shape, *output.strides]
    return [len(record), *record, len(patches), *(word for patch in patches for word in patch)]


def _dynamic_words(signature: Signature, output: DynamicOutput) -> list[int]:
    """The words of a static output with zeros for its run-time numbers, and a patch for each."""
    *known, offset = (number or 0 for number in output.layout)
    axes, unit = len(known) // 2, output.unit
    shape, strides = array_layout(known[:axes], known[axes:], unit, output.dtype)
    is_argument, rank = output.kind == OutputKind.ARGUMENT_VIEW, len(shape)
    start = signature.inputs[output.number].buffer_start if is_argument else 0
    static = Output(output.kind, output.number, output.dtype, shape, strides, start + offset * unit)
    places = [(_SHAPE_WORD + n, 1) for n in range(axes)]
    places += [*((_SHAPE_WORD + rank + n, unit) for n in range(axes)), (_OFFSET_WORD, unit)]
    unknown = (place for place, n in zip(places, output.layout, strict=True) if n is None)
    results = (signature.outputs[size].number for size in output.sizes)
    return _output_words(static, [(at, n, k) for (at, k), n in zip(unknown, results, strict=True)])


def _patched_record(table: _Reader, results: Value) -> Words:
    function, length = table.function, table.word()
    record = function.variable(table.skip(length))
    with function.when((count := table.word()) != 0):
        copy = function.instruction(POINTER, f"alloca i64, {length}")
        function.call("memcpy", POINTER, copy, record.get(), length * 8)
        record.set(copy)
        with function.count(0, count):
            word = item(copy, table.word())
            word.set(word.get() + item(results, table.word()).get() * table.word())
    return Words(record.get())


def _make_output(
    table: _Reader, results: Value, arguments: Value, outputs: Object, context: tuple[Value, Object]
) -> Object:
    function, (ndarray, handler) = table.function, context
    record = _patched_record(table, results)
    kind, number, offset = record.word(), record.word(), record.word()
    dtype, ndim = record.object(), record.word()
    shape, strides = record.skip(ndim), record.skip(ndim)
    owns, is_scalar = kind == OutputKind.BUFFER, kind == OutputKind.SCALAR
    source = function.variable(select(owns | is_scalar, results, arguments))
    with function.when(kind != OutputKind.OUTPUT_VIEW):
        source.set(item(source.get(), number, POINTER).get())
    with function.when(kind == OutputKind.OUTPUT_VIEW):
        source.set((owner := outputs.tuple_item(number)).pointer)
        with function.when(owner.type != ndarray.to(I64), rarely=True):
            source.set(-_LEFT_TO_PYTHON)
    base, made = Object(source.get()), function.variable(results)
    word = base.pointer.to(I64)

    def make_array() -> None:
        data, flags = function.variable(base.pointer), function.variable(offset.like(WRITEABLE))
        with function.when(~owns):
            data.set(advance(base.data, offset))
            flags.set(base.flags & WRITEABLE)
        array = python_api.new_array(ndarray, dtype, ndim, shape, strides, data.get(), flags.get())
        with function.when(array.pointer != 0):
            function.branch(owns, lambda: array.own_data(handler), lambda: array.keep_alive(base))
        made.set(array.pointer)

    def make_int() -> None:
        made.set(python_api.new_int(select(is_scalar, word, -word)).pointer)

    function.branch(~is_scalar & (word >= 0), make_array, make_int)
    with function.when(made.get() == 0, rarely=True):
        outputs.drop()
        function.ret(0)
    return Object(made.get())


def pack_table(signature: Signature, body: int, memory_handler: int, *, has_loops: bool) -> bytes:
    """The entry's table for a signature, which must outlive it. `body` is an address."""

    def listed(words_of: Callable[[Any], list[int]], records: Sequence[Any]) -> list[int]:
        return [len(records), *(word for record in records for word in words_of(record))]

    block = signature.argument_block(lambda data: np.frombuffer(data, np.uint8).ctypes.data)
    words = [id(NotImplemented), len(block), *block]
    words += listed(partial(_input_words, has_others=bool(signature.overlaps)), signature.inputs)
    words += listed(partial(_overlap_words, signature.inputs), signature.overlaps)
    releases_gil = has_loops or signature.elements >= MIN_ELEMENTS_WITHOUT_GIL
    words += [signature.result_count, releases_gil, body, id(np.ndarray), memory_handler]
    outputs = [
        *map(_output_words, signature.outputs),
        *(_dynamic_words(signature, output) for output in signature.dynamic_outputs),
    ]
    words += listed(list, outputs)
    return np.array(words, np.int64).tobytes()


def read_failure(address: int) -> tuple[int, list[int]]:
    """The status and the details, from the address that the entry gives `raise_failure`."""
    *details, status = (ctypes.c_int64 * (MAX_DETAILS + 1)).from_address(address)
    return status, details


def add_entry(module: Module) -> None:
    """Define `entry(self, arguments, count)`, where `self` is `(table, raise_failure, ...)`.

    It gives a tuple of the outputs; or NotImplemented, with nothing run, for unsuitable arguments.
    """
    function = module.define(ENTRY, POINTER, [POINTER, POINTER, I64], exported=True)
    self, arguments, count = function.parameters
    table = _Reader(function, Object(self).tuple_item(0).bytes_content())

    word_count = table.word()
    block = function.instruction(POINTER, f"alloca i64, {word_count}")
    function.call("memcpy", POINTER, block, table.skip(word_count), word_count * 8)
    table.require(count == table.word())
    with function.count(0, count) as number:
        _take_input(table, Object(item(arguments, number, POINTER).get()), block)
    with table.each():
        _check_overlap(table, block)

    results = function.instruction(POINTER, f"alloca ptr, {table.word() + MAX_DETAILS + 1}")
    releases_gil, thread = table.word() != 0, function.variable(self)
    with function.when(releases_gil):
        thread.set(python_api.release_gil(function))
    status = function.call(table.word().to(POINTER), I32, block, results)
    with function.when(releases_gil):
        python_api.acquire_gil(thread.get())
    with function.when(status != 0, rarely=True):
        with function.when(python_api.has_raised(function)):
            function.ret(0)
        item(results, MAX_DETAILS).set(status.to(I64))
        function.ret(Object(self).tuple_item(1).call_with_int(results))

    context = table.object().pointer, table.object()
    outputs = python_api.new_tuple(output_count := table.word())
    with function.when(outputs.pointer != 0), function.count(0, output_count) as number:
        outputs.give_tuple_item(number, _make_output(table, results, arguments, outputs, context))
    function.ret(outputs.pointer)
