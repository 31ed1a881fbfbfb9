"""Makes the simulator a CUDA device. Its passes, host programs, calls and copies are real."""

from collections import deque
from functools import partial

import numpy as np
from xdsl.dialects.builtin import MemRefType

import tenfold.jit.cuda
import tenfold.runtime.cuda.device
from simulator.memory import SimulatedGpu
from simulator.threads import Launch, Threads
from simulator.values import Value, dtype_in
from tenfold.codegen.cuda.host import HostProgram
from tenfold.codegen.cuda.interfaces import Interfaces
from tenfold.codegen.side_tables import failure_of
from tenfold.jit.cuda import CudaBackend
from tenfold.runtime.cuda import host_program
from tenfold.runtime.cuda.call import Call
from tenfold.runtime.cuda.cublas import CUBLAS
from tenfold.runtime.cuda.host_calls import CUPY
from tenfold.runtime.cuda.report import ALARM, DETAILS, FAILED_EPOCH, MAILBOX, RESULTS, STATUS
from tenfold.runtime.devices import cuda_device
from tenfold.runtime.program import MAX_DETAILS

# No machine has this many GPUs, so the real ones keep their names.
_ORDINAL = 9999
_GPU = SimulatedGpu(_ORDINAL)
DEVICE = cuda_device(_ORDINAL)
# The blocks of a persistent kernel that take part.
ROSTER = 3
_RECENT = deque(maxlen=8)


def install(monkeypatch):
    """Make `DEVICE` a name that `tenfold.compile` and Tensors take."""

    def backend(ordinal, arch):
        return (SimulatorBackend if ordinal == _ORDINAL else CudaBackend)(ordinal, arch)

    monkeypatch.setitem(tenfold.runtime.cuda.device._GPUS, _ORDINAL, _GPU)
    monkeypatch.setattr(tenfold.jit.cuda, "CudaBackend", backend)
    for library in (CUBLAS, CUPY):  # real ones cannot reach its memory
        monkeypatch.setitem(library.outcomes, _ORDINAL, "this is the simulator")


class SimulatorBackend(CudaBackend):
    """Its code names a recent body in this process, in place of holding PTX."""

    def compile(self, body):
        host = HostProgram(interfaces := Interfaces(body.clone()))
        _RECENT.append((interfaces, host.launches))
        return interfaces.tables.code(b"%d" % id(interfaces), host_source=host.source)

    def load(self, code):
        ((interfaces, launches),) = (pair for pair in _RECENT if id(pair[0]) == int(code.binary))
        launchers = [partial(_launch, interfaces, op) for op in launches]
        return partial(Call, _GPU, host_program.link(code, launchers, _GPU))


def _launch(interfaces, op, grid, block, packed, shared_bytes, stream):
    kernel, words = interfaces.kernels[op], np.frombuffer(packed, np.int64)
    if kernel.is_indirect:
        words = _words_at(words[0])
    address, epoch = words[len(kernel.parameters) :][:2] if kernel.takes_report else (0, 0)
    report = _words_at(address)
    if kernel.is_guarded and report[FAILED_EPOCH] not in (0, epoch):
        return
    pairs = zip(kernel.parameters, words.tolist(), strict=False)
    start = Threads(_GPU, {v: _argument(v.type, word) for v, word in pairs}, failures={})
    with np.errstate(all="ignore"):
        blocks = min(grid[0], ROSTER) if kernel.is_persistent else grid[0]
        if posted := Launch.execute(start, op, blocks):
            _words_at(report[MAILBOX]).view(np.uint64)[RESULTS:][: len(posted)] = posted
    for check, details in start.failures.items():
        status, noted = interfaces.tables.status_of(failure_of(check)), report.view(np.int32)
        if not 0 < -noted[STATUS] <= status:
            first = DETAILS + (status - 1) * MAX_DETAILS
            report[first : first + len(details)] = details
            noted[STATUS], report[FAILED_EPOCH] = -status, epoch
            _words_at(report[MAILBOX])[ALARM] = 1


def _words_at(address):
    return _GPU.buffer_at(int(address), np.dtype(np.int64)).elements


def _argument(type, word):
    dtype = dtype_in(type)
    if isinstance(type, MemRefType):
        return _GPU.buffer_at(word, dtype)
    low_bits = np.array([word], np.int64).view(np.uint8)[: dtype.itemsize]
    return Value(low_bits != 0 if dtype.kind == "b" else low_bits.view(dtype))
