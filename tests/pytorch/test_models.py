"""Whole models, forward and backward. `conftest.py` fails a test that leaves an op to PyTorch."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_helpers import assert_close, check_gradients, compiled, values

from tenfold.frontend.torch.region import code_cache
from tenfold.jit.devices import backend_for
from tenfold.jit.lowered import Lowered


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        hidden = nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 24), nn.GELU()
        self.layers = nn.Sequential(*hidden, nn.Linear(24, 10))

    def forward(self, x, labels):
        return functional.cross_entropy(self.layers(x), labels)


def test_mlp(traces):
    check_gradients(Classifier(), torch.randn(16, 20), torch.randint(10, (16,)))
    forward, backward = (Lowered(module, backend_for("cpu")).ir("fused") for module in traces)
    # No product is computed twice, and each activation is part of a product's kernel.
    assert (forward.count("tenfold.contract"), backward.count("tenfold.contract")) == (3, 5)
    assert "kernel sequential" not in backward  # which a scatter would be


@pytest.mark.parametrize("foreach", [True, False])
def test_training_with_a_compiled_optimiser(foreach):
    model, batch = Classifier(), (torch.randn(16, 20), torch.randint(10, (16,)))
    reference = copy.deepcopy(model)
    for each, wrap in ((model, torch.compile), (reference, lambda f, backend: f)):
        optimiser = torch.optim.AdamW(each.parameters(), lr=0.01, foreach=foreach)
        loss, step = (wrap(f, backend="tenfold") for f in (each, optimiser.step))
        for _ in range(3):
            optimiser.zero_grad()
            loss(*batch).backward()
            step()
    assert_close(list(model.parameters()), list(reference.parameters()), 1e-4)


def masks():
    padding = torch.arange(7) >= torch.tensor([[7], [5], [2]])
    return {"src_mask": torch.ones(7, 7).triu(1).bool(), "src_key_padding_mask": padding}


def test_encoder_layer_in_training():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0)
    check_gradients(layer, torch.randn(7, 3, 16, requires_grad=True))


def test_encoder_layer_in_evaluation_with_masks():
    options = {"activation": "gelu", "batch_first": True, "norm_first": True}
    layer = nn.TransformerEncoderLayer(16, 2, 32, **options).eval()
    check_gradients(layer, torch.randn(3, 7, 16), **masks())


@pytest.mark.parametrize("given", [[], ["src_key_padding_mask"], list(masks())])
def test_encoder_layer_on_its_fast_path(given):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=not given).eval()
    with torch.no_grad():
        check_gradients(layer, torch.randn(3, 7, 16), **{name: masks()[name] for name in given})


def test_multi_head_attention_on_its_fast_path():
    x = torch.randn(3, 7, 16)
    with torch.no_grad():
        check_gradients(nn.MultiheadAttention(16, 2, batch_first=True).eval(), x, x, x)


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_with_groups_and_a_query_that_sees_nothing(is_causal):
    mask = None if is_causal else torch.ones(5, 6).tril(-1).bool()

    def attend(q, k, v):
        options = {"is_causal": is_causal, "enable_gqa": True}
        return functional.scaled_dot_product_attention(q, k, v, mask, **options)

    shapes = (2, 4, 5, 8), (2, 2, 6, 8), (2, 2, 6, 8)
    check_gradients(attend, *(torch.randn(shape, requires_grad=True) for shape in shapes))


def test_losses():
    def losses(x, labels, weight):
        return (
            functional.cross_entropy(x, labels, weight, ignore_index=1, label_smoothing=0.1),
            functional.nll_loss(x[..., 0], labels[:, 0], reduction="none"),
            functional.nll_loss(x[0, :, 0], labels[0, 0], weight, reduction="sum"),
            functional.mse_loss(x, x.flip(0)) + functional.smooth_l1_loss(x, x * 2),
            functional.binary_cross_entropy_with_logits(x, x.detach().sigmoid()),
        )

    check_gradients(
        losses, values(6, 5, 3).requires_grad_(), torch.randint(5, (6, 3)), values(5).abs()
    )


def test_gradients_of_indexing_and_joining():
    def function(x, rows):
        a, b = x.split([2, 4], 1)
        return (
            torch.cat([b, a.tril()], 1)[1:, ::2].cumsum(1),
            functional.pad(x[rows], (1, -1)) * x[2].std(),
            functional.embedding(rows, x, padding_idx=0) + x.gather(1, rows[None]).sum(),
            x.max(0).values + torch.stack(x.unbind(0)[:2]).erf(),
        )

    check_gradients(function, values(5, 6).requires_grad_(), torch.tensor([4, 0, 4]))


def test_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        check_gradients(Classifier(), torch.randn(16, 20), torch.randint(10, (16,)), tolerance=2e-2)


def test_repeated_layers_share_their_code(traces, device):
    def block():
        return nn.Linear(6, 6), nn.LayerNorm(6), *(nn.Softplus() for _ in range(10))

    model = nn.Sequential(*(layer for _ in range(5) for layer in block()))
    before = code_cache(device).compiles
    with torch.no_grad():
        check_gradients(model, torch.randn(4, 6))
    assert len(traces) >= code_cache(device).compiles - before + 3


def test_distilgpt2():
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    ids = torch.randint(model.config.vocab_size, (2, 12))
    mask = (torch.arange(12) < torch.tensor([[12], [8]])).long()

    def step(run):
        output = run(ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100))
        return output.loss, output.logits, *torch.autograd.grad(output.loss, model.parameters())

    for actual, expected in zip(
        step(torch.compile(model, backend="tenfold")), step(model), strict=True
    ):
        assert (actual - expected).abs().max() <= 1e-3 * expected.abs().max()


def test_checkpointing():
    def function(x, w):
        block = lambda x: (x @ w).tanh()  # noqa: E731
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False) @ w

    arguments = (values(8, 8).requires_grad_() for _ in range(2))
    check_gradients(function, *arguments, run=compiled(function))
