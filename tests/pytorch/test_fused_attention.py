"""What the back end makes of PyTorch's attention is one kernel on a GPU."""

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_helpers import run_regions_on

from tenfold.jit.devices import backend_to_show
from tenfold.jit.lowered import Lowered

# The first query sees no key.
MASK = torch.ones(40, 70).tril(-1).bool()


@pytest.fixture(autouse=True)
def _on_a_gpu(gpu, monkeypatch):
    run_regions_on(gpu, monkeypatch)


def causal(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def masked_groups(q, k, v):
    return functional.scaled_dot_product_attention(q, k[:, :1], v[:, :1], MASK, enable_gqa=True)


def by_hand(q, k, v):
    return (q @ k.mT / 4).masked_fill(MASK, -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize(
    ("function", "dtype", "kernel", "sign"),
    [
        (causal, torch.bfloat16, SDPBackend.FLASH_ATTENTION, "mma"),
        (masked_groups, torch.float16, SDPBackend.FLASH_ATTENTION, "mma"),
        (masked_groups, torch.float32, SDPBackend.MATH, "exp_nonpositive"),
        (by_hand, torch.bfloat16, SDPBackend.MATH, "mma"),
    ],
)
def test_inference(function, dtype, kernel, sign, traces):
    q, k, v = (torch.randn(1, n, 2, 16).to(dtype).transpose(1, 2) for n in (40, 70, 70))
    with torch.no_grad(), sdpa_kernel(kernel):
        got, want = torch.compile(function, backend="tenfold")(q, k, v), function(q, k, v)
        truth = function(q.double(), k.double(), v.double())
    assert (got.dtype, got.stride()) == (want.dtype, want.stride())
    assert (got - truth).norm() <= 1.5 * (want - truth).norm()
    (module,) = traces
    target = Lowered(module, backend_to_show("cuda", "sm_80")).ir("target")
    assert "tenfold.gpu.copy_async" in target and f"tenfold.gpu.{sign}" in target
