"""Links a host program: the generated Python that launches a body's kernels."""

import ctypes
import operator
from collections.abc import Callable, Iterable, Sequence
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from tenfold.errors import TraceError
from tenfold.runtime.addresses import address_of, host_bytes
from tenfold.runtime.cpu import scalar_math
from tenfold.runtime.cuda import scalars
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.cuda.cublas import GEMM, GemmCall
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.host_calls import GpuHostCall
from tenfold.runtime.cuda.report import DeviceReport
from tenfold.runtime.program import Code, HostCall, Operand

Launcher = Callable[..., None]
"""`launch(grid, block, packed_parameters, shared_bytes, stream)`"""


class Borrowed(NamedTuple):
    """What a loop carries, or the program returns, for the memory of an argument."""

    address: int


class SiteCall:
    """A `tenfold.host_call`. Its function gets `DeviceArray`s, and downloads what it needs."""

    def __init__(self, call: HostCall) -> None:
        self._call, self._arrays = call, (*call.inputs, *call.outputs)

    def __call__(
        self, device: Gpu, arrays: Sequence[tuple[Any, ...]], sites: int, *numbers: Any
    ) -> list[Any]:
        """Each array is a buffer, an offset, the extents and the strides."""
        call = self._call
        device.require_no_capture(f"calls {call.callee}")
        operands: list[Any] = [n if type(n) is int else float(n) for n in numbers]
        for (buffer, offset, *layout), operand in zip(arrays, self._arrays, strict=True):
            dtype, rank = operand.dtype, operand.rank
            unit = dtype.itemsize // (2 if dtype.kind == "c" else 1)
            place = buffer.address + offset * unit, tuple(layout[:rank])
            strides = tuple(stride * unit for stride in layout[rank:])
            owner = None if type(buffer) is Borrowed else buffer
            operands.append(DeviceArray(device.ordinal, *place, strides, dtype, owner))
        results = ctypes.cast(sites, ctypes.py_object).value[call.site](*operands)
        return [_received(device, *pair) for pair in zip(results or (), call.results, strict=False)]


def _received(device: Gpu, result: Any, operand: Operand) -> Any:
    if operand.rank:
        return device.holding(host_bytes(address_of(result), result.nbytes))
    return (
        np.float64(result) if operand.dtype.kind == "f" else (int(result) + 2**63) % 2**64 - 2**63
    )


def link(
    code: Code, launchers: Iterable[Launcher], device: Gpu, module: object = None
) -> Callable[..., Any]:
    """The `bind` that the code's `host_source` defines, given a launcher for each kernel."""
    calls = [
        (SiteCall if call.site else GemmCall if call.callee == GEMM else GpuHostCall)(call)
        for call in code.host_calls
    ]
    scope: dict[str, Any] = {
        **{kind.__name__: kind for kind in (Borrowed, DeviceReport, Struct)},
        **{f"kernel{number}": launcher for number, launcher in enumerate(launchers)},
        **{"device": device, "failures": code.failures, "host_calls": calls},
        **{"operator": operator, "scalars": scalars, "module": module},  # which must stay loaded
        "scalar_math": scalar_math,
        "buffer_at": lambda address, *buffers: next(b for b in buffers if b.address == address),
        "upload": lambda words: device.holding(np.array(words, np.int64).tobytes()),
    }
    try:
        compiled = compile(code.host_source or "", "<tenfold host program>", "exec")
    except SyntaxError as error:  # Python allows 20 loops, and 100 blocks, in each other
        raise TraceError(
            f"loops and branches are nested too deeply for a GPU ({error.msg}): split the "
            "function, or use device='cpu'"
        ) from None
    exec(compiled, scope)
    return scope.pop("bind")
