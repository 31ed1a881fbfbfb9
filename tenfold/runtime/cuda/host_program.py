"""Links a host program: the generated Python that launches a body's kernels."""

import operator
from collections.abc import Callable, Iterable
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from tenfold.errors import TraceError
from tenfold.runtime.cuda import scalars
from tenfold.runtime.cuda.cublas import GEMM, GemmCall
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.host_calls import GpuHostCall
from tenfold.runtime.cuda.report import DeviceReport
from tenfold.runtime.program import Code

Launcher = Callable[..., None]
"""`launch(grid, block, packed_parameters, shared_bytes, stream)`"""


class Borrowed(NamedTuple):
    """What a loop carries, or the program returns, for the memory of an argument."""

    address: int


def link(
    code: Code, launchers: Iterable[Launcher], device: Gpu, module: object = None
) -> Callable[..., Any]:
    """The `bind` that the code's `host_source` defines, given a launcher for each kernel."""
    calls = [(GemmCall if call.callee == GEMM else GpuHostCall)(call) for call in code.host_calls]
    scope: dict[str, Any] = {
        **{kind.__name__: kind for kind in (Borrowed, DeviceReport, Struct)},
        **{f"kernel{number}": launcher for number, launcher in enumerate(launchers)},
        **{"device": device, "failures": code.failures, "host_calls": calls},
        **{"operator": operator, "scalars": scalars, "module": module},  # which must stay loaded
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
