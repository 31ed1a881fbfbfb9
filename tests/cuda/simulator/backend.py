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
from tenfold.codegen.cuda import host
from tenfold.codegen.cuda.outlining import Plan, failure_of
from tenfold.jit.backend import Code
from tenfold.jit.cuda import CudaBackend
from tenfold.jit.devices import cuda_device
from tenfold.runtime.cuda.call import Call
from tenfold.runtime.cuda.cublas import CUBLAS
from tenfold.runtime.cuda.cupy_calls.call import CUPY
from tenfold.runtime.cuda.report import ALARM, DETAILS, MAILBOX, RESULTS, STATUS, TURN
from tenfold.runtime.disk_cache import Artifact

# No machine has this many GPUs, so the real ones keep their names.
_ORDINAL = 9999
_GPU = SimulatedGpu(_ORDINAL)
DEVICE = cuda_device(_ORDINAL)
# The blocks of a persistent kernel that take part.
ROSTER = 3
_RECENT_PLANS = deque(maxlen=8)


def install(monkeypatch):
    """Make `DEVICE` a name that `tenfold.compile` and Tensors take."""

    def backend(ordinal, arch):
        return (SimulatorBackend if ordinal == _ORDINAL else CudaBackend)(ordinal, arch)

    monkeypatch.setitem(tenfold.runtime.cuda.device._GPUS, _ORDINAL, _GPU)
    monkeypatch.setattr(tenfold.jit.cuda, "CudaBackend", backend)
    for library in (CUBLAS, CUPY):  # real ones cannot reach its memory
        monkeypatch.setitem(library.outcomes, _ORDINAL, "this is the simulator")


class SimulatorBackend(CudaBackend):
    """Its artifact names a recent plan in this process, in place of holding PTX."""

    def compile(self, body):
        program = host.HostProgram(plan := Plan(body.clone()))
        _RECENT_PLANS.append((plan, program.launches))
        return Artifact(b"", {"host": program.source, "plan": id(plan)})

    def link(self, artifact):
        (found,) = (pair for pair in _RECENT_PLANS if id(pair[0]) == artifact.facts["plan"])
        return _SimulatedCode(artifact.facts["host"], *found)


class _SimulatedCode(Code):
    def __init__(self, source, plan, launches):
        self._plan = plan
        self._program = host.link(source, (partial(self._launch, op) for op in launches), _GPU)

    def _caller(self, wiring, results_on_host):
        return Call(_GPU, self._program, wiring, results_on_host)

    def _launch(self, op, grid, block, packed, shared_bytes, stream):
        kernel, words = self._plan.kernels[op], np.frombuffer(packed, np.int64)
        if kernel.is_indirect:
            words = _words_at(words[0])
        address, turn = words[len(kernel.parameters) :][:2] if kernel.takes_report else (0, 0)
        report = _words_at(address)
        if kernel.is_guarded and report[TURN] not in (0, turn):
            return
        pairs = zip(kernel.parameters, words.tolist(), strict=False)
        start = Threads(_GPU, {v: _argument(v.type, word) for v, word in pairs}, failures={})
        with np.errstate(all="ignore"):
            for inner in kernel.repeated:
                start.run(inner)
            blocks = min(grid[0], ROSTER) if kernel.is_persistent else grid[0]
            if posted := Launch.execute(start, op, blocks):
                _words_at(report[MAILBOX]).view(np.uint64)[RESULTS:][: len(posted)] = posted
        for check, details in start.failures.items():
            status, noted = self._plan.failures.status_of(failure_of(check)), report.view(np.int32)
            if not 0 < -noted[STATUS] <= status:
                first = DETAILS + (status - 1) * check.MAX_DETAILS
                report[first : first + len(details)] = details
                noted[STATUS], report[TURN] = -status, turn
                _words_at(report[MAILBOX])[ALARM] = 1


def _words_at(address):
    return _GPU.buffer_at(int(address), np.dtype(np.int64)).elements


def _argument(type, word):
    dtype = dtype_in(type)
    if isinstance(type, MemRefType):
        return _GPU.buffer_at(word, dtype)
    low_bits = np.array([word], np.int64).view(np.uint8)[: dtype.itemsize]
    return Value(low_bits != 0 if dtype.kind == "b" else low_bits.view(dtype))
