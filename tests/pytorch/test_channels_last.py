"""Images stay channels-last between convolutions, and nothing else can tell."""

import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional
from torch.utils._pytree import tree_leaves
from torch_helpers import assert_close, compiled, values

from tenfold.frontend.torch import channels_last, partition

gains_from_channels_last = channels_last.gains_from_channels_last
MOST_RESTORED = channels_last.MOST_RESTORED


@pytest.fixture
def orders(monkeypatch):
    """For each convolution, whether its image and its weight arrive channels-last."""
    seen = []
    warnings.filterwarnings("ignore", "tenfold leaves")

    def convolution(image, weight, *rest):
        order = torch.channels_last
        seen.append(all(t.is_contiguous(memory_format=order) for t in (image, weight)))
        return torch.convolution(image, weight, *rest)

    monkeypatch.setattr(channels_last, "gains_from_channels_last", lambda node: True)
    monkeypatch.setattr(channels_last, "MOST_RESTORED", 100)
    monkeypatch.setitem(partition._QUICKER, torch.ops.aten.convolution.default, convolution)
    return seen


def check_with_strides(run, model, x):
    with torch.no_grad():
        got, want = tree_leaves(run(x)), tree_leaves(model(x))
    assert_close(got, want, 1e-4)
    assert [tensor.stride() for tensor in got] == [tensor.stride() for tensor in want]
    return got


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.body = nn.Sequential(nn.Conv2d(4, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6))
        self.shortcut, self.head = nn.Conv2d(4, 6, 1), nn.Linear(6, 2)

    def forward(self, x):
        x = self.stem(x)
        x = (self.body(x) + self.shortcut(x)).relu()
        return self.head(x.mean((2, 3))), x


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_residual_network(order, orders, traces):
    model, x = (
        Residual().eval().to(memory_format=order),
        values(2, 3, 9, 11).to(memory_format=order),
    )
    check_with_strides(compiled(model), model, x)
    assert orders == [True] * 3
    assert len(traces) == (3 if order == torch.contiguous_format else 2)


def test_views_and_writes_see_eager_strides(orders):
    weight, total = values(4, 3, 2, 2), torch.zeros(2, 4, 4, 5)

    def function(x):
        y = functional.conv2d(x, weight)
        total.copy_(y)
        z = torch.cat([y, y.tanh()], 1)
        return y, y[:, 1], y.view(2, -1) * 2, z.as_strided((5, 3), (7, 2)) + 1, z.sort(1)[0]

    x = values(2, 3, 5, 6)
    whole, part, *_ = check_with_strides(compiled(function), function, x)
    assert orders == [True] and whole[:, 1].data_ptr() == part.data_ptr()


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_axes_of_one_element_keep_their_strides(order, orders):
    narrow, wide, whole = values(1, 3, 3, 3), values(4, 1, 3, 3), values(4, 3, 6, 6)

    def function(x):
        y = functional.conv2d(functional.conv2d(x, narrow), wide)
        rows = y.permute(0, 2, 3, 1).view(-1, 4) + 1 if order == torch.channels_last else y + 1
        return y, rows, functional.pad(functional.conv2d(x, whole), (1, 1, 1, 1))

    check_with_strides(compiled(function), function, values(2, 3, 6, 6).to(memory_format=order))


@pytest.mark.parametrize(("norm", "pays"), [(nn.BatchNorm2d(4), True), (nn.GroupNorm(2, 4), False)])
def test_not_if_every_result_goes_back(norm, pays, orders, monkeypatch):
    monkeypatch.setattr(channels_last, "MOST_RESTORED", MOST_RESTORED)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), norm, nn.Conv2d(4, 2, 3)).eval()
    check_with_strides(compiled(model), model, values(2, 3, 11, 11))
    assert orders == [pays] * 2


def test_sizes_that_change(orders):
    model = Residual().eval()
    run = compiled(model, dynamic=True)
    for shape in ((2, 3, 9, 11), (5, 3, 12, 8)):
        check_with_strides(run, model, values(*shape))
    assert orders == [True] * 6


@pytest.mark.parametrize(
    ("device_name", "dtype", "groups", "precision", "gains"),
    [
        ("cuda", torch.float16, 1, "ieee", True),
        ("cuda", torch.float32, 1, "tf32", True),
        ("cuda", torch.float32, 1, "ieee", False),
        ("cuda", torch.float64, 1, "tf32", False),
        ("cuda", torch.float16, 2, "tf32", False),
        ("cpu", torch.bfloat16, 1, "tf32", False),
    ],
    ids=str,
)
def test_only_tensor_cores_gain(device_name, dtype, groups, precision, gains, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "conv", SimpleNamespace(fp32_precision=precision))
    with FakeTensorMode():
        result = torch.empty(2, 4, 5, 5, dtype=dtype, device=device_name)
    node = SimpleNamespace(meta={"val": result}, args=(False, [0, 0], groups))
    assert gains_from_channels_last(node) == gains
