"""A compiled program as plain data: all that the runtime needs to know, and nothing of the IR.

    Program
      signature   the calling convention, for one set of shapes and dtypes
        inputs, overlaps    what the arguments must be like
        words               the argument block: the 64-bit words that the body takes
        outputs             the arrays to make of what the body returns
      code        the body, which is size-generic, so that many programs share it
        binary              object code, or PTX
        failures            the errors that it can report
        host_calls          the calls to Python that it makes

Any of these records turns into JSON and bytes, and back, with no pickle.
"""

from __future__ import annotations

import builtins
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from tenfold.runtime.call_arguments import ERRSTATE, Arguments, Slot, parse_arguments
from tenfold.runtime.dtypes import dtype_named, is_bfloat16

MAX_DETAILS = 2
"""The run-time numbers that a failure's message may show."""
ALIGNED_BYTES = 16
"""An input that `is_aligned` starts at a multiple of this: the widest access of a GPU's thread."""

Word = int | bytes
"""A word of the argument block: a size or a scalar's bits, or the address of these bytes."""


@dataclass(frozen=True)
class Input:
    """What one argument must be like, and the word of the argument block that it fills."""

    kind: type
    """`np.ndarray` for an array, or the class of a scalar."""
    word: int
    dtype: np.dtype
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    buffer_start: int = 0
    """Bytes from an array's first element to its lowest, whose address the body gets."""
    buffer_size: int = 0
    """Bytes from there to the end of its highest."""
    unit: int = 1
    """Bytes in the body's element, which may be a piece of the array's."""
    is_written: bool = False
    is_aligned: bool = False
    is_on_device: bool = False
    """Whether the array is a `DeviceArray`, in place of an ndarray."""
    is_numpys_own: bool = False
    """Whether NumPy must have allocated it, so that its memory has no second address."""


@dataclass(frozen=True)
class Overlap:
    """Whether the memory of two inputs, one of them written, must overlap or must not."""

    first: int
    second: int
    expected: bool


class OutputKind(IntEnum):
    """What the `number` of an output counts."""

    BUFFER = 0
    """The body's results. This one is a buffer, which the output owns."""
    ARGUMENT_VIEW = 1
    OUTPUT_VIEW = 2
    SCALAR = 3
    """The body's results. This one is a size, and the output is a Python int."""


@dataclass(frozen=True)
class Output:
    """One item of the tuple that a call gives. Its strides and offset are in bytes."""

    kind: OutputKind
    number: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0


@dataclass(frozen=True)
class DynamicOutput:
    """A dynamically shaped result: a view of an argument or an output, laid out by the body."""

    kind: OutputKind
    number: int
    dtype: np.dtype
    unit: int
    layout: tuple[int | None, ...]
    """The shape, the strides and the offset in the buffer, in units. None is a run-time one."""
    sizes: tuple[int, ...]
    """The scalar outputs that take the place of each None."""


@dataclass(frozen=True)
class Signature:
    """The calling convention: from Python's arguments to the body's, and from its results back.

    A call gives a tuple of the `outputs` and then the `dynamic_outputs`. If the arguments are not
    like the `inputs`, it runs nothing, and gives NotImplemented.
    """

    inputs: tuple[Input, ...]
    overlaps: tuple[Overlap, ...]
    words: tuple[Word, ...]
    """The body takes the first `parameter_count`. Any others are for inputs that it ignores."""
    parameter_count: int
    result_count: int
    outputs: tuple[Output, ...]
    dynamic_outputs: tuple[DynamicOutput, ...]
    positions: tuple[int, ...]
    """Where each of the function's results is in the tuple."""
    elements: int
    """About how many the arguments and the results have, as a measure of a call's work."""
    results_on_host: bool = True

    def argument_block(self, address_of: Callable[[bytes], int]) -> list[int]:
        """The words as numbers, with 0 for each that an input fills."""
        return [word if isinstance(word, int) else address_of(word) for word in self.words]


def conflicting_pairs(inputs: Sequence[Input]) -> list[tuple[int, int]]:
    """The pairs of arrays whose overlap would matter, since the first of them is written."""
    arrays = [number for number, input in enumerate(inputs) if input.buffer_size]
    written = (a for a in arrays if inputs[a].is_written)
    return [(a, b) for a in written for b in arrays if b > a or not inputs[b].is_written]


@dataclass(frozen=True)
class Failure:
    """An error that code can report, as a status and up to `MAX_DETAILS` numbers."""

    error: str
    """The name of a built-in exception."""
    message: str
    detail_count: int = 0

    def exception(self, details: Sequence[int]) -> Exception:
        message = self.message
        for detail in details[: self.detail_count]:
            message = message.replace("{}", str(detail), 1)
        return getattr(builtins, self.error)(message)


@dataclass(frozen=True)
class Operand:
    """An array that a host call reads or fills. Its address and layout come at run time."""

    dtype: np.dtype
    rank: int
    partial_axis: int | None = None
    """Along this axis a result may be shorter than the array. A last output gets its length."""


@dataclass(frozen=True)
class HostCall:
    """A call from a running program to Python: of a library's function, or of a `site`."""

    callee: str
    """A function's dotted name. `runtime/library_calls.py` says how it is called."""
    argument_text: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    location: str = ""
    """The user's line, for errors."""
    site: int | None = None
    """The function's position in a tuple that each caller supplies. The name is then a label."""
    scalars: tuple[Operand, ...] = ()
    """The ints and floats that a site gets before its arrays."""
    results: tuple[Operand, ...] = ()
    """What a site gives: an int or a float for rank 0, and a contiguous array for rank 1."""

    @property
    def arguments(self) -> Arguments:
        given = parse_arguments(self.argument_text)
        if self.errstate is None:
            return given
        return Arguments(given.positional, {k: v for k, v in given.named.items() if k != ERRSTATE})

    @property
    def errstate(self) -> tuple[str, ...] | None:
        """The floating-point errors that raise in it; None for those of the program's caller."""
        return parse_arguments(self.argument_text).named.get(ERRSTATE)

    @property
    def is_plain(self) -> bool:
        """Whether the positional arguments are just the inputs, and the named ones literals."""
        slots = tuple(map(Slot, range(len(self.inputs))))
        return self.arguments.positional == tuple(self.arguments.slots) == slots


@dataclass(frozen=True)
class Code:
    """One body, compiled for one kind of device. Nothing in it is particular to a process."""

    binary: bytes
    failures: tuple[Failure, ...]
    """Status 0 is success, and status n is the failure at n - 1."""
    host_calls: tuple[HostCall, ...]
    has_loops: bool = False
    """For a CPU: whether its running time may be far longer than its arrays suggest."""
    host_source: str | None = None
    """For a GPU: the Python that launches the `kernels`, which are functions of the PTX."""
    kernels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Program:
    """A compiled function for one signature. `runtime/loader.py` saves, loads and calls one."""

    signature: Signature
    code: Code


LoadedCode = Callable[[Signature], Callable[..., Any]]
"""Code in a device's memory. Given a signature, it gives the function that calls it that way."""

_RECORDS = Program, Signature, Input, Overlap, Output, DynamicOutput, Code, Failure, HostCall
_CLASSES: dict[str, Any] = {c.__name__: c for c in (*_RECORDS, Operand, np.ndarray, float)}


def encode(record: Code | Program) -> bytes:
    """A line of JSON, and then the bytes that it refers to."""
    blob = bytearray()

    def tagged(value: Any) -> dict[str, Any]:
        if isinstance(value, bytes):
            blob.extend(value)
            return {"bytes": [len(blob) - len(value), len(blob)]}
        if isinstance(value, np.dtype):
            return {"dtype": value.name if is_bfloat16(value) else value.byteorder + value.char}
        if isinstance(value, type):
            return {"class": np.dtype(value) if issubclass(value, np.generic) else value.__name__}
        return {"record": type(value).__name__, **vars(value)}

    return json.dumps(record, default=tagged).encode() + b"\n" + blob


def decode(content: bytes) -> Any:
    """The record that `encode` was given."""
    text, _, blob = content.partition(b"\n")

    def untagged(fields: dict[str, Any]) -> Any:
        match fields:
            case {"record": name, **rest}:
                values = {key: tuple(v) if type(v) is list else v for key, v in rest.items()}
                return _CLASSES[name](**values)
            case {"bytes": [start, stop]}:
                return blob[start:stop]
            case {"class": kind}:
                return kind.type if isinstance(kind, np.dtype) else _CLASSES[kind]
        return dtype_named(fields["dtype"])

    return json.loads(text, object_hook=untagged)
