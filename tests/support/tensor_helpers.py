"""What the tests of Tensors share."""

import contextlib

import numpy as np
from comparing import assert_values

import tenfold
from tenfold.frontend.capture import fixpoint
from tenfold.jit.compiler import CodeCache
from tenfold.runtime.arrays.tensor_data import wrap
from tenfold.runtime.cuda.arrays import DeviceArray


def assert_tensor(got, want, device, **tolerance):
    assert type(got) is tenfold.Tensor and got.device == device
    assert (got.shape, got.dtype) == (np.shape(want), np.asarray(want).dtype)
    assert_values(got.numpy(), want, **tolerance)


def unreachable(shape=(4,), ordinal=0):
    """A float32 Tensor on a GPU that need not exist. Anything but reading it works."""
    strides = np.empty(shape, np.float32).strides
    return wrap(DeviceArray(ordinal, 1 << 40, shape, strides, np.dtype(np.float32), None))


@contextlib.contextmanager
def compiler_calls(monkeypatch):
    """Counts the traces and the runs of LLVM, whichever function they are for."""
    counts = {"traces": 0, "compiles": 0}
    trace, code_for = fixpoint.trace_call, CodeCache.code_for

    def counted_trace(*args, **kwargs):
        counts["traces"] += 1
        return trace(*args, **kwargs)

    def counted_code(cache, module):
        before = cache.compiles
        code = code_for(cache, module)
        counts["compiles"] += cache.compiles - before
        return code

    with monkeypatch.context() as patch:
        patch.setattr(fixpoint, "trace_call", counted_trace)
        patch.setattr(CodeCache, "code_for", counted_code)
        yield counts
