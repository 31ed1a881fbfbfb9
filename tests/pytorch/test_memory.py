"""Strides, aliasing and mutation, and that no tensor is copied on its way in or out."""

import gc
import warnings
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch_helpers import assert_close, check, check_gradients, compiled, values

from tenfold.frontend.torch import calls, memory
from tenfold.runtime.addresses import address_of


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool], ids=str)
def test_the_program_sees_pytorch_s_own_memory(dtype, device, monkeypatch):
    if device != "cpu":
        pytest.skip("these tensors are on the CPU")
    seen, initialise = [], calls.CpuCall.__init__

    def spying(self, *args):
        initialise(self, *args)
        call = self._call
        self._call = lambda *arrays: seen.append((arrays, call(*arrays))) or seen[-1][1]

    monkeypatch.setattr(calls.CpuCall, "__init__", spying)
    x = values(6, 8, dtype=dtype)[1:, ::2].T
    result = compiled(lambda x: x * x)(x)
    (([argument], [output]),) = seen
    assert (address_of(argument), address_of(output)) == (x.data_ptr(), result.data_ptr())
    assert_close(result, x * x)


def test_results_have_eager_strides():
    def function(x, y):
        wide = (y + 1).expand(3, 4, 6)
        return x.relu(), (x * 2).permute(1, 0, 3, 2)[1:], x.contiguous() + 1, wide, y[:0] * 2

    x, y = values(2, 3, 4, 5).to(memory_format=torch.channels_last), values(4, 6)
    for actual, expected in zip(check(function, x, y), function(x, y), strict=True):
        assert actual.stride() == expected.stride()
        assert actual.storage_offset() == expected.storage_offset()


def test_results_alias_as_in_eager_pytorch():
    def function(x):
        y = x + 1
        return x[1:].T, y, y[2], x + 1, x.clone()

    x = values(6, 4)[1:]
    view, y, row, twin, clone = compiled(function)(x)
    assert view.data_ptr() == x[1].data_ptr() and row.data_ptr() == y[2].data_ptr()
    assert len({tensor.data_ptr() for tensor in (x, y, twin, clone)}) == 4


def test_a_result_can_be_updated_in_place_under_autograd():
    def function(x, w):
        return x @ w

    def then_scaled(run):
        return lambda x, w: run(x, w).mul_(2)

    arguments = values(2, 5, 6), values(6, 7).requires_grad_()
    check_gradients(then_scaled(function), *arguments, run=then_scaled(compiled(function)))


def test_writes_to_arguments():
    def function(a, b):
        old = a.clone()
        a.add_(b)
        b[1:] = old[:-1].T.T
        return a * b, old

    check(function, values(4, 4).T, values(8, 4)[::2])


def test_arguments_that_share_a_storage():
    def function(a, b):
        a.mul_(2)
        return a + b

    warnings.filterwarnings("ignore", "tenfold leaves these ops to PyTorch: aten.as_strided")
    for pick in (lambda x: (x[:4], x[2:6]), lambda x: (x[::2], x[1::2])):
        mine = values(8)
        theirs = mine.clone()
        torch.compiler.reset()
        assert_close((compiled(function)(*pick(mine)), mine), (function(*pick(theirs)), theirs))


def test_autograd_notices_a_write():
    x, w = values(4), values(4).requires_grad_()
    loss = (x * w).sum()
    compiled(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_arguments_are_neither_kept_nor_changed():
    run, x = compiled(lambda x: x + 1), values(5)
    result = run(x)
    x.resize_(500)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None and result.shape == (5,)


def test_gradients_that_are_only_flags():
    x = values(4).requires_grad_()
    y = compiled(lambda x: x * x)(x)
    for grad in (torch._neg_view(values(4)), torch._efficientzerotensor(4)):
        assert_close(torch.autograd.grad(y, x, grad, retain_graph=True), [2 * x * grad.clone()])


def test_freed_storage_is_an_error():
    run, x = compiled(lambda x: x + 1), values(5)
    run(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has no memory"):
        run(x)


def test_a_cuda_tensor_is_described_where_it_is():
    layout = {"shape": (2, 3), "stride": lambda: (1, 4), "dtype": torch.float16}
    tensor = SimpleNamespace(device=torch.device("cuda:1"), data_ptr=lambda: 4096, **layout)
    array = memory.memory_of(tensor)
    assert (array.ordinal, array.address, array.strides) == (1, 4096, (2, 8))


def test_changing_a_saved_input_before_backward_is_an_error():
    x = torch.ones(2, 2, 3)
    loss = compiled(torch.nn.Sequential(torch.nn.Linear(3, 3)))(x).sum()
    x.add_(100)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("part", [slice(2, 8), slice(None, None, 2)])
def test_as_strided_after_a_write_sees_the_whole_storage(part):
    def function(x):
        x[0] = -1
        x[1] = -2
        return x.as_strided((4,), (1,), 2) + 0

    with pytest.warns(UserWarning, match="before as_strided"):
        result = compiled(function)(torch.arange(10.0)[part])
    assert_close(result, function(torch.arange(10.0)[part]))
