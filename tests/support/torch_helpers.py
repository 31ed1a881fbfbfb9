"""Compares the torch.compile back end with eager PyTorch."""

import copy
import math

import torch
from torch.utils._pytree import tree_leaves

from tenfold.frontend.torch import calls, memory, region
from tenfold.frontend.torch.memory import NUMPY_DTYPES
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.cuda.device import gpu
from tenfold.runtime.devices import ordinal_of


def run_regions_on(device, monkeypatch):
    """PyTorch's tensors stay on the CPU, so that this needs no CUDA build of it."""
    ordinal, call = ordinal_of(device), calls.CudaCall.__call__

    class OnDevice:
        def __init__(self, shape, strides, dtype):
            buffer = gpu(ordinal).allocate(math.prod(shape) * dtype.itemsize)
            layout = shape, tuple(n * dtype.itemsize for n in strides), NUMPY_DTYPES[dtype]
            self.array = DeviceArray(ordinal, buffer.address, *layout, buffer)
            self.strides = strides

        def data_ptr(self):
            return self.array.address

        def cpu(self):
            tensor = memory.tensor_of(self.array.to_host())
            return tensor.as_strided(tensor.shape, self.strides).detach()

    def downloading(self, tensors):
        results = call(self, tensors)
        return results and [result.cpu() for result in results]

    monkeypatch.setattr(region, "canonical_device", lambda _: device)
    monkeypatch.setattr(calls, "_empty_strided_cuda", OnDevice)
    monkeypatch.setattr(calls.CudaCall, "__call__", downloading)
    for name in ("_exchange_device", "_maybe_exchange_device"):
        monkeypatch.setattr(torch.cuda, name, lambda ordinal: ordinal)


def compiled(function, **options):
    return torch.compile(function, backend="tenfold", fullgraph=True, **options)


def values(*shape, dtype=torch.float32):
    """Of both signs, and never zero."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    sign = torch.randint(2, shape) * 2 - 1 if dtype.is_signed else 1
    size = torch.rand(shape) * 2 + 0.25 if dtype.is_floating_point else torch.randint(1, 9, shape)
    return (size * sign).to(dtype)


def assert_close(actual, expected, tolerance=None):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    assert len(actual) == len(expected)
    for number, (a, b) in enumerate(zip(actual, expected, strict=True)):
        limits = {} if tolerance is None else {"rtol": tolerance, "atol": tolerance}
        message = f"result {number}: {{}}".format
        torch.testing.assert_close(a, b, equal_nan=True, msg=message, **limits)


def check(function, *args, tolerance=None, **options):
    """Results, and the arguments afterwards."""
    mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
    results = compiled(function, **options)(*mine)
    assert_close((results, mine), (function(*theirs), theirs), tolerance)
    return results


def with_gradients(function, args, kwargs, parameters=()):
    """The results, and the gradients of a fixed random sum of them."""
    torch.manual_seed(1)
    results = [r for r in tree_leaves(function(*args, **kwargs)) if isinstance(r, torch.Tensor)]
    outputs = [result for result in results if result.requires_grad]
    inputs = [t for t in (*args, *parameters) if isinstance(t, torch.Tensor) and t.requires_grad]
    if not outputs:
        return results
    weights = [torch.randn(output.shape).to(output.dtype) for output in outputs]
    return results, torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)


def check_gradients(model, *args, tolerance=1e-4, run=None, **kwargs):
    """`model` is a function or a module, and `run` its compiled form if that exists already."""
    is_module = isinstance(model, torch.nn.Module)
    reference = copy.deepcopy(model) if is_module else model
    mine, theirs = (list(m.parameters()) if is_module else [] for m in (model, reference))
    actual = with_gradients(compiled(model) if run is None else run, args, kwargs, mine)
    assert_close(actual, with_gradients(reference, args, kwargs, theirs), tolerance)
    if is_module:
        assert_close(list(model.buffers()), list(reference.buffers()), tolerance)
