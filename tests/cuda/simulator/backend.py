"""Makes the simulator a CUDA device. Its passes are the real ones, and so are calls and copies."""

import numpy as np
from xdsl.dialects.builtin import MemRefType

import tenfold.jit.cuda.backend
import tenfold.jit.cuda.device
from simulator.memory import SimulatedGpu
from simulator.threads import Threads
from simulator.values import Value, dtype_in
from tenfold.dialect.library import LibraryOp
from tenfold.jit.backend import Code
from tenfold.jit.cuda.backend import CudaBackend
from tenfold.jit.cuda.call import Call
from tenfold.jit.devices import cuda_device
from tenfold.jit.failures import Failure, Failures
from tenfold.lowering.loops import writes_arguments

# No machine has this many GPUs, so the real ones keep their names.
_ORDINAL = 9999
_GPU = SimulatedGpu(_ORDINAL)
DEVICE = cuda_device(_ORDINAL)


def install(monkeypatch):
    """Make `DEVICE` a name that `tenfold.compile` and Tensors take."""

    def backend(ordinal, arch):
        return (SimulatorBackend if ordinal == _ORDINAL else CudaBackend)(ordinal, arch)

    monkeypatch.setitem(tenfold.jit.cuda.device._GPUS, _ORDINAL, _GPU)
    monkeypatch.setattr(tenfold.jit.cuda.backend, "CudaBackend", backend)


class SimulatorBackend(CudaBackend):
    def load(self, body):
        return _SimulatedCode(body.clone())


class _SimulatedCode(Code):
    def __init__(self, body):
        self._body = body

    def _caller(self, wiring, results_on_host):
        return Call(_GPU, self._run, wiring, results_on_host)

    def _run(self, *words):
        pairs = zip(self._body.args, words, strict=True)
        host = Threads(_GPU, {a: _argument(a.type, word) for a, word in pairs}, failures={})
        *ops, returned = self._body.body.block.ops
        with np.errstate(all="ignore"):
            for op in ops:
                # As on a device, kernels go on after a failed check until a caller could tell.
                if writes_arguments(op) or isinstance(op, LibraryOp):
                    self._raise_first(host.failures)
                host.run(op)
        self._raise_first(host.failures)
        return [host.values[value].allocation for value in returned.operands]

    def _raise_first(self, failures):
        if failures:
            check = next(op for op in self._body.walk() if op in failures)
            failure = Failure(check.error.data, check.message.data, len(check.details))
            raise Failures(failure).exception(1, failures[check])


def _argument(type, word):
    dtype = dtype_in(type)
    if isinstance(type, MemRefType):
        return _GPU.buffer_at(word, dtype)
    low_bits = np.array([word], np.int64).view(np.uint8)[: dtype.itemsize]
    return Value(low_bits != 0 if dtype.kind == "b" else low_bits.view(dtype))
