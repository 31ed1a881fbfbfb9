"""What eager mode refuses, the back end refuses too."""

import pytest
import torch
from torch.nn import functional
from torch_helpers import check, check_gradients, compiled


def test_binary_cross_entropy_checks_its_range():
    good, bad = torch.tensor([0.5, 0.8]), torch.tensor([1.0, 255.0])
    loss = compiled(lambda p, t: functional.binary_cross_entropy(p, t))
    with pytest.raises(RuntimeError, match="target should be between 0 and 1"):
        loss(good, bad)
    with pytest.raises(RuntimeError, match="input should be between 0 and 1"):
        loss(bad, good)
    trained = good.clone().requires_grad_()
    check_gradients(functional.binary_cross_entropy, trained, good.flip(0), run=loss)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        loss(trained, bad)


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x: torch.full_like(x, 300), torch.int8, "without overflow"),
        (lambda x: x.masked_fill(x > 1, -1e9), torch.float16, "without overflow"),
        (lambda x: functional.pad(x, (1, 1), value=300), torch.int8, "without overflow"),
        (lambda x: torch.where(x > 1, x, 300), torch.int8, "without overflow"),
        (lambda x: torch.add(x, x, alpha=300), torch.int8, "without overflow"),
        (lambda x: x.softmax(0), torch.int64, "not implemented for"),
        (lambda x: x & x, torch.float32, "not implemented for"),
        (lambda x: functional.celu(x, 0), torch.float32, "cannot be 0"),
        (lambda x: functional.max_unpool1d(x[None], -x[None].long(), 2), torch.float32, "index"),
        (lambda x: x.masked_fill(x > 1, x.float().sum() * 1e9), torch.float16, "without overflow"),
        (lambda x: x.masked_fill(x > 1, x.sum() * 100), torch.int8, "without overflow"),
        (lambda x: functional.layer_norm(x, (3,), x.double()), torch.float32, "mixed dtype"),
        (lambda x: functional.group_norm(x[None], 1, x.double()), torch.float32, "mixed dtype"),
        (lambda x: functional.nll_loss(x, x[0].int()), torch.float32, "target dtype"),
        (lambda x: x.index_add(0, x.long(), x.double()), torch.float32, "same scalar type"),
    ],
)
def test_arguments_that_only_a_kernel_checks(function, dtype, message):
    for run in (function, compiled(function)):
        with pytest.raises(RuntimeError, match=message):
            run(torch.ones(3, dtype=dtype))


def test_what_eager_mode_converts_is_not_refused():
    def convert(x, value):
        normed = functional.layer_norm(x.bfloat16(), (3,), x, x)
        return (
            normed,
            x.half().masked_fill(x > 1, value),
            x.byte().masked_fill(x > 1, -x.int().max()),
        )

    check(convert, torch.tensor([1.0, 2, 3]), torch.tensor(-torch.inf))


def test_a_dynamic_fill_value_must_fit():
    fill = compiled(lambda x, n: torch.full_like(x, n), dynamic=True)
    x = torch.ones(3, dtype=torch.int8)
    assert fill(x, 7).tolist() == [7] * 3
    with pytest.raises(RuntimeError, match="without overflow"):
        fill(x, 300)


def test_an_alpha_of_zero_ignores_the_product():
    def scale(c, a):
        return (
            torch.addmm(c, a, c, alpha=0, beta=2),
            torch.addmm(a, a, c, alpha=0, beta=0),
            torch.addmv(c[0], a, c[0], alpha=0),
        )

    check(scale, torch.ones(2, 2), torch.full((2, 2), torch.nan))
