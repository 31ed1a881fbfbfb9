"""Calls a CUDA program with arrays on the device or the host, and wraps what it returns."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tenfold.errors import DeviceError
from tenfold.runtime.addresses import address_of, is_writeable
from tenfold.runtime.cuda import host_program
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.cuda.device import Gpu, gpu
from tenfold.runtime.cuda.staging import Staging
from tenfold.runtime.dtypes import bits_of
from tenfold.runtime.program import ALIGNED_BYTES, Code, Input, LoadedCode, OutputKind, Signature
from tenfold.runtime.results import dynamic_result, view_of

_BUFFER, _ARGUMENT_VIEW, _, _SCALAR = OutputKind  # a global is quicker to look up than a member

Allocator = Callable[[int], Any]
"""Takes a number of bytes, and gives an object that owns them and has their `address`."""


class Allocators(NamedTuple):
    """Where one call gets its memory: tenfold's pool, or PyTorch's allocator."""

    temporary: Allocator
    results: Mapping[int, Allocator]
    """By a result's number in the body."""


def load_on_gpu(code: Code, ordinal: int) -> LoadedCode:
    device = gpu(ordinal)
    module = device.load(code.binary.decode())
    bind = host_program.link(code, map(module.kernel, code.kernels), device, module)
    return partial(Call, device, bind)


def _argument_key(argument: Any) -> Any:
    """All that a signature asks of an argument, apart from where it lies."""
    if isinstance(argument, DeviceArray):
        return argument.ordinal, argument.dtype, argument.shape, argument.strides
    if type(argument) is np.ndarray:
        return argument.dtype, argument.shape, argument.strides
    return type(argument)


def _input_key(input: Input, ordinal: int) -> Any:
    if input.kind is not np.ndarray:
        return input.kind
    return *[ordinal] * input.is_on_device, input.dtype, input.shape, input.strides


class Call:
    """The entry of a GPU's program: a function that follows a `Signature`.

    It returns as soon as the kernels are queued, unless the host needs something from them.
    """

    def __init__(self, device: Gpu, bind: Callable[..., Any], signature: Signature) -> None:
        self.device, self._signature, self.outputs = device, signature, signature.outputs
        self._constants: list[Any] = []
        self._block = signature.argument_block(self._upload)
        self._program = bind(*self._block[: signature.parameter_count])
        self._inputs = inputs = signature.inputs
        self._keys = [_input_key(input, device.ordinal) for input in inputs]
        overlaps = signature.overlaps
        self._overlaps = [(inputs[o.first], inputs[o.second], o.expected) for o in overlaps]
        self._starts = [(input.word, input.buffer_start) for input in inputs]
        self._written = [number for number, input in enumerate(inputs) if input.is_written]
        self._layouts = [
            (o.kind, o.number, o.offset, (o.shape, o.strides, o.dtype)) for o in self.outputs
        ]
        results = dict.fromkeys(range(signature.result_count), device.allocate)
        self._allocators = Allocators(device.allocate, results)

    def _upload(self, constant: bytes) -> int:
        self._constants.append(buffer := self.device.holding(constant))
        return buffer.address

    def __call__(self, *arguments: Any) -> Any:
        if list(map(_argument_key, arguments)) != self._keys:
            return NotImplemented
        for number in self._written:
            if not is_writeable(arguments[number]):
                return NotImplemented
        words: list[int] = []
        from_host: dict[int, Any] = {}
        for number, argument in enumerate(arguments):
            if isinstance(argument, DeviceArray):
                words.append(argument.address)
            else:
                is_array = isinstance(argument, np.ndarray)
                words.append(address_of(argument) if is_array else bits_of(argument))
                from_host[number] = argument
        if (ran := self.run(words, from_host, self._allocators)) is None:
            return NotImplemented
        return self._results(arguments, *ran)

    def run(
        self, words: Sequence[int], from_host: Mapping[int, Any], allocators: Allocators
    ) -> tuple[Sequence[Any], list[int]] | None:
        """Run the body on the addresses, or the bits, of arguments that are like the inputs.

        `from_host` has the ndarrays and the scalars among those. This gives the body's results
        and the argument block that it saw, or None if the code does not suit these addresses.
        """
        block, low_bits = self._block.copy(), 0
        for (position, buffer_start), word in zip(self._starts, words, strict=True):
            block[position] = word = word + buffer_start
            low_bits |= word
        if low_bits % ALIGNED_BYTES and not self._is_aligned_enough(block, from_host):
            return None
        # Host and device addresses are one space, so arrays on different sides never overlap.
        for first, second, expected in self._overlaps:
            gap = block[second.word] - block[first.word]
            if (-second.buffer_size < gap < first.buffer_size) != expected:
                return None

        program, count = self._program, self._signature.parameter_count
        staged = from_host and [
            (self._inputs[n], value) for n, value in from_host.items() if type(value) is np.ndarray
        ]
        with self.device as device:
            if device.is_capturing:
                device.keep_for_graph(self)  # with its kernels and constants
            if not staged:
                return program(*allocators, *block[:count]), block
            with Staging(device, staged, block, count):
                return program(*allocators, *block[:count]), block

    def _is_aligned_enough(self, block: list[int], from_host: Container[int]) -> bool:
        for number, input in enumerate(self._inputs):
            if block[input.word] % ALIGNED_BYTES and number not in from_host:
                if (address := block[input.word]) % input.unit and input.buffer_size:
                    raise DeviceError(
                        f"a GPU cannot read {input.unit}-byte elements at the unaligned address "
                        f"{address:#x}: pass a copy of the array"
                    )
                if input.is_aligned:
                    return False
        return True

    def _results(self, arguments: Sequence[Any], returned: Sequence[Any], block: list[int]) -> Any:
        signature = self._signature
        outputs: list[Any] = []
        for kind, number, offset, layout in self._layouts:
            if kind == _SCALAR:
                outputs.append(returned[number])
            elif kind != _BUFFER:
                base = (arguments if kind == _ARGUMENT_VIEW else outputs)[number]
                outputs.append(view_of(base, offset, *layout))
            elif type(buffer := returned[number]) is host_program.Borrowed:
                outputs.append(buffer.address)
            else:
                outputs.append(DeviceArray(self.device.ordinal, buffer.address, *layout, buffer))
        for dynamic in signature.dynamic_outputs:
            outputs.append(dynamic_result(dynamic, signature, arguments, outputs, block))
        if signature.results_on_host:
            _download(outputs, returned)
        return tuple(outputs)


def _download(outputs: list[Any], buffers: Sequence[Any]) -> None:
    """Replace the arrays in these buffers with ndarrays. Those of one buffer share one copy."""
    sharing: dict[int, list[int]] = {id(buffer): [] for buffer in buffers}
    for number, array in enumerate(outputs):
        if type(array) is DeviceArray and id(array.owner) in sharing:
            sharing[id(array.owner)].append(number)
    for numbers in filter(None, sharing.values()):
        first = outputs[numbers[0]]  # it owns the buffer, and so starts at its start
        if len(numbers) == 1:
            outputs[numbers[0]] = first.to_host()
            continue
        arrays = [outputs[number] for number in numbers]
        size = max([array.span.stop - first.address for array in arrays if array.size], default=0)
        copy = first.view(0, (size,), (1,), np.dtype(np.uint8)).to_host()
        for number, array in zip(numbers, arrays, strict=True):
            layout = array.address - first.address, array.shape, array.strides, array.dtype
            outputs[number] = view_of(copy, *layout)
