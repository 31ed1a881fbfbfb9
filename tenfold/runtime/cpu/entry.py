"""The one native function through which Python calls every compiled program.

It follows a *plan*, a list of 64-bit words: check each argument, fill the argument block, run
the body, and wrap the results as ndarrays. A new size needs a new plan and no new code. Each
record below is packed by one function and read by the next, in the same order.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tenfold.codegen.signature import Input, Memory, Output, Overlap, Wiring
from tenfold.dialect.tensor.references import CheckOp
from tenfold.llvm.builder import Function, Module, advance, item
from tenfold.llvm.values import I32, I64, POINTER, Value, select
from tenfold.runtime.addresses import is_numpys_own
from tenfold.runtime.cpu import python_api
from tenfold.runtime.cpu.python_api import WRITEABLE, Object

ENTRY = "tenfold_entry"
DETAILS = CheckOp.MAX_DETAILS

# With fewer elements a call keeps the GIL, as NumPy does: getting it back can take milliseconds.
MIN_ELEMENTS_WITHOUT_GIL = 512


class _Reader:
    def __init__(self, function: Function, plan: Value) -> None:
        self.function, self._position = function, function.variable(plan)
        self._mismatch = self.object()

    def skip(self, count: Value | int) -> Value:
        """The address of the next `count` words."""
        start = self._position.get()
        self._position.set(advance(start, count, I64))
        return start

    def word(self) -> Value:
        return item(self.skip(1), 0).get()

    def object(self) -> Object:
        return Object(self.word().to(POINTER))

    @contextmanager
    def each(self) -> Iterator[Value]:
        with self.function.count(0, self.word()) as number:
            yield number

    def require(self, condition: Value) -> None:
        with self.function.when(~condition, rarely=True):
            self.function.leave(self._mismatch.retained())


def _input_words(input: Input, *, has_others: bool) -> list[int]:
    sample = input.sample
    if not isinstance(sample, np.ndarray):
        return [id(type(sample)), input.slot, np.asarray(sample).itemsize]
    head = [id(np.ndarray), input.slot, 0, python_api.dtype_word(sample.dtype)]
    axes = [n for axis in zip(sample.shape, sample.strides, strict=True) for n in axis]
    # Other memory may overlap at other addresses, which the frontend looks into.
    stays_numpys = input.is_written and has_others and is_numpys_own(sample)
    return [
        *head,
        WRITEABLE * input.is_written,
        stays_numpys,
        input.buffer_start,
        sample.ndim,
        *axes,
    ]


def _take_input(plan: _Reader, argument: Object, slots: Value) -> None:
    function = plan.function
    plan.require(argument.type == plan.word())
    slot, scalar_bytes = item(slots, plan.word(), POINTER), plan.word()
    with function.when(scalar_bytes != 0):
        function.call("memcpy", POINTER, slot.address, argument.payload, scalar_bytes)
    with function.when(scalar_bytes == 0):
        plan.require(argument.dtype_word == plan.word())
        plan.require((~argument.flags & plan.word()) == 0)
        with function.when((plan.word() != 0) & ~argument.owns_data):
            plan.require(argument.base.pointer != 0)
            plan.require(argument.base.type == argument.type)
            plan.require(argument.base.owns_data)
        slot.set(advance(argument.data, plan.word()))
        plan.require(argument.ndim == plan.word())
        with function.count(0, argument.ndim) as axis:
            plan.require(item(argument.shape, axis).get() == plan.word())
            plan.require(item(argument.strides, axis).get() == plan.word())


def _overlap_words(overlap: Overlap) -> list[int]:
    first, second = overlap.first, overlap.second
    return [first.slot, second.slot, first.buffer_size, second.buffer_size, overlap.expected]


def _check_overlap(plan: _Reader, slots: Value) -> None:
    first, second = item(slots, plan.word()).get(), item(slots, plan.word()).get()
    first_size, second_size = plan.word(), plan.word()
    overlaps = (second < first + first_size) & (first < second + second_size)
    plan.require(overlaps.to(I64) == plan.word())


def _output_words(output: Output) -> list[int]:
    head = [output.memory, output.number, output.offset, id(output.dtype), len(output.shape)]
    return [*head, *output.shape, *output.strides]


def _make_output(
    plan: _Reader, results: Value, arguments: Value, outputs: Object, context: tuple[Value, Object]
) -> Object:
    function, (ndarray, handler) = plan.function, context
    memory, number, offset = plan.word(), plan.word(), plan.word()
    dtype, ndim = plan.object(), plan.word()
    shape, strides = plan.skip(ndim), plan.skip(ndim)
    owns, is_word = memory == Memory.RESULT, memory == Memory.WORD
    source = function.variable(select(owns | is_word, results, arguments))
    with function.when(memory != Memory.OUTPUT):
        source.set(item(source.get(), number, POINTER).get())
    with function.when(memory == Memory.OUTPUT):
        source.set(outputs.tuple_item(number).pointer)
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
        made.set(python_api.new_int(select(is_word, word, -word)).pointer)

    function.branch(~is_word & (word >= 0), make_array, make_int)
    with function.when(made.get() == 0, rarely=True):
        outputs.drop()
        function.leave(0)
    return Object(made.get())


def pack_plan(wiring: Wiring, body: int, memory_handler: int, *, has_loops: bool) -> bytes:
    """`body` is the address of the program's host function."""

    def listed(words_of: Callable[[Any], list[int]], records: Sequence[Any]) -> list[int]:
        return [len(records), *(word for record in records for word in words_of(record))]

    slots = list(wiring.slots)
    for slot, content in wiring.data.items():
        slots[slot] = np.frombuffer(content, np.uint8).ctypes.data
    words = [id(NotImplemented), len(slots), *slots]
    input_words = partial(_input_words, has_others=bool(wiring.overlaps))
    words += [*listed(input_words, wiring.inputs), *listed(_overlap_words, wiring.overlaps)]
    words += [wiring.result_count, has_loops or wiring.elements >= MIN_ELEMENTS_WITHOUT_GIL, body]
    words += [id(np.ndarray), memory_handler, *listed(_output_words, wiring.outputs)]
    return np.array(words, np.int64).tobytes()


def read_failure(address: int) -> tuple[int, list[int]]:
    """The status and the details, from the address that the entry gives `raise_failure`."""
    *details, status = (ctypes.c_int64 * (DETAILS + 1)).from_address(address)
    return status, details


def add_entry(module: Module) -> None:
    """`self` is `(plan, raise_failure, ...)`. The result is a tuple of the outputs.

    It is NotImplemented, and nothing has run, if the arguments are not those of the plan.
    """
    function = module.define(ENTRY, POINTER, [POINTER, POINTER, I64], exported=True)
    self, arguments, count = function.parameters
    plan = _Reader(function, Object(self).tuple_item(0).bytes_content())

    slot_count = plan.word()
    slots = function.instruction(POINTER, f"alloca i64, {slot_count}")
    function.call("memcpy", POINTER, slots, plan.skip(slot_count), slot_count * 8)
    plan.require(count == plan.word())
    with function.count(0, count) as number:
        _take_input(plan, Object(item(arguments, number, POINTER).get()), slots)
    with plan.each():
        _check_overlap(plan, slots)

    results = function.instruction(POINTER, f"alloca ptr, {plan.word() + DETAILS + 1}")
    releases_gil, thread = plan.word() != 0, function.variable(self)
    with function.when(releases_gil):
        thread.set(python_api.release_gil(function))
    status = function.call(plan.word().to(POINTER), I32, slots, results)
    with function.when(releases_gil):
        python_api.acquire_gil(thread.get())
    with function.when(status != 0, rarely=True):
        with function.when(python_api.has_raised(function)):
            function.leave(0)
        item(results, DETAILS).set(status.to(I64))
        function.leave(Object(self).tuple_item(1).call_with_int(results))

    context = plan.object().pointer, plan.object()
    outputs = python_api.new_tuple(output_count := plan.word())
    with function.when(outputs.pointer != 0), function.count(0, output_count) as number:
        outputs.give_tuple_item(number, _make_output(plan, results, arguments, outputs, context))
    function.leave(outputs.pointer)
