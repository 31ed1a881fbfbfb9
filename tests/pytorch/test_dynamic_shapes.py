"""A new size costs a trace by tenfold, but nothing of Dynamo's or LLVM's."""

import pytest
import torch
from torch import nn
from torch_helpers import assert_close, check_gradients, compiled, values

from tenfold.frontend.torch.region import code_cache


def test_training_at_new_sizes(device):
    model = nn.Sequential(nn.Linear(12, 16), nn.LayerNorm(16), nn.Flatten(0, 1), nn.Softmax(1))
    run = compiled(model, dynamic=True)
    check_gradients(model, torch.randn(6, 9, 12), run=run)
    compiles = code_cache(device).compiles
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in ((5, 11, 12), (7, 7, 12), (6, 9, 12)):
            check_gradients(model, torch.randn(shape), run=run)
    assert code_cache(device).compiles == compiles


def test_attention_at_new_lengths():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    run, x = compiled(layer), torch.randn(3, 9, 16)
    torch._dynamo.mark_dynamic(x, 1)
    check_gradients(layer, x, run=run)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_gradients(layer, torch.randn(3, 13, 16), run=run)


def test_sizes_in_arithmetic_and_as_results(traces):
    def function(x, n):
        half = x.shape[0] // 2
        steps = torch.arange(half) * x.shape[1] ** 0.5
        return x[:half].sum(1) / x.numel() + steps + n, half + n

    run = compiled(function, dynamic=True)
    run(values(9, 5), 3)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows, n in ((12, 3), (12, 40), (9, 3), (12, 3)):
            x = values(rows, 5)
            assert_close(run(x, n), function(x, n))
    assert len(traces) == 3


def test_sizes_become_dynamic_by_themselves():
    def function(x):
        return (x - x.mean(0)).flatten()[1:]

    run = compiled(function)
    for rows in (5, 6):
        check_gradients(function, values(rows, 8).requires_grad_(), run=run)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_gradients(function, values(30, 8).requires_grad_(), run=run)


def test_a_float_that_changes_costs_no_trace(traces):
    run, x = compiled(lambda x, rate: x - rate * x, dynamic=True), values(7)
    for rate in (0.1, 0.25, -3.5):
        assert_close(run(x, rate), x - rate * x)
    assert len(traces) == 1


def test_sizes_that_depend_on_data():
    def function(x):
        return x[x > 0].exp().cumsum(0)

    run = compiled(function)
    with pytest.warns(UserWarning, match="aten.index"):
        for x in (values(9), -torch.ones(9), torch.ones(9)):
            assert_close(run(x), function(x))
