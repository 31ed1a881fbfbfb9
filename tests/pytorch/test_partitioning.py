"""Ops that tenfold lacks run in PyTorch, between its regions, with one warning."""

import warnings

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch_helpers import check, check_gradients, compiled, values

from tenfold.frontend.torch.partition import left_to_pytorch, partitioned


def messages(record):
    return [str(warning.message) for warning in record if "tenfold" in str(warning.message)]


def test_convolutional_network():
    features = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(36, 5))
    run = compiled(model)
    with pytest.warns(UserWarning) as record:
        check_gradients(model, torch.randn(4, 3, 8, 8), run=run)
        check_gradients(model.eval(), torch.randn(4, 3, 8, 8), run=run)
    assert messages(record) == [
        "tenfold leaves these ops to PyTorch: aten.convolution, aten.convolution_backward, "
        "aten.max_pool2d_with_indices (with these arguments), aten.max_pool2d_with_indices_backward"
    ]


def test_each_model_has_its_own_warning():
    for _ in range(2):
        with pytest.warns(UserWarning, match="aten.convolution$"), torch.no_grad():
            torch.compiler.reset()
            check_gradients(nn.Conv1d(2, 2, 1), torch.randn(1, 2, 3))


def test_dropout_draws_as_eager_pytorch_does_and_splits_nothing(traces):
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.3), nn.Linear(8, 8), nn.Dropout(0.6))
    with pytest.warns(UserWarning, match="aten.bernoulli$"):
        check_gradients(model, torch.randn(5, 8))
    assert len(traces) == 2


def test_regions_on_both_sides_of_an_op(traces):
    def function(x):
        ordered, places = (x * 2).T.sort()
        return ordered.exp() + places, x + 1

    with pytest.warns(UserWarning, match="aten.sort$"):
        check(function, values(4, 5))
    assert len(traces) == 2


def test_dtypes_and_arguments_that_are_left():
    def function(z, x, mask):
        return (z * z).real + x, x[mask].sum()

    with pytest.warns(UserWarning) as record:
        check(function, torch.randn(4, dtype=torch.complex64), values(4), values(4) > 0)
    (message,) = messages(record)
    assert "aten.mul (on torch.complex64)" in message
    assert "aten.index (with these arguments)" in message


def test_a_custom_op_that_writes_to_its_argument():
    @torch.library.custom_op("tenfold_tests::double_", mutates_args=["x"])
    def double_(x: torch.Tensor) -> None:
        x.mul_(2)

    def function(x):
        before = x + 1
        double_(x)
        return before * x

    with pytest.warns(UserWarning, match="tenfold leaves"):
        check(function, values(6))


def test_views_that_stay_with_pytorch_are_not_reported():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check(lambda x: (x + 1).as_strided((2, 2), (1, 3), 1).view(torch.int32) >> 1, values(8))


def test_a_region_keeps_to_one_device():
    def function(on_gpu, on_cpu, scalar):
        return torch.ops.aten.mul(on_gpu, scalar), on_cpu + 1, torch.ops.aten.copy(on_cpu, on_gpu)

    with FakeTensorMode():
        tensors = torch.empty(4, device="cuda:0"), torch.empty(4), torch.empty(())
        module = make_fx(function)(*tensors)
    assert list(left_to_pytorch(module.graph)) == ["aten.copy (between devices)"]
    targets = [getattr(node.target, "__name__", "") for node in partitioned(module).graph.nodes]
    assert targets.count("run") == 2
