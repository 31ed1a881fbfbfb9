"""What is fused, what memory it takes, and that sums stay accurate however they are split."""

import math
import re

import numpy as np
import pytest
from comparing import (
    assert_same,
    check,
    check_copies,
    compile_for_device,
    kernel_count,
    normal,
    sample,
)
from numpy.lib.stride_tricks import sliding_window_view

import tenfold
from tenfold.dialect.module import new_context, parse_module, to_text
from tenfold.lowering.cpu.strategy import CpuMarkSplitsPass


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * gain + bias


def stencil(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def dense(x, w, b):
    return np.maximum(x @ w + b, 0)


def nearest(points, centres):
    return np.argmin(((points[:, None] - centres) ** 2).sum(axis=-1), axis=1)


def rotary(x, cos, sin):
    left, right = np.split(x, 2, axis=-1)
    return np.concatenate((left * cos - right * sin, right * cos + left * sin), axis=-1)


def most_live_buffers(function, *arguments):
    text = tenfold.compile(function).lower(*arguments).ir("loops")
    events = re.findall(r"(?m)^    (?:%\w+ = )?memref.(alloc|dealloc)", text)
    assert events.count("alloc") >= 12
    return np.cumsum([1 if event == "alloc" else -1 for event in events]).max()


def allocations(function, *arguments):
    """The size of every buffer at the fused stage."""
    text = tenfold.compile(function).lower(*arguments).ir("fused")
    shapes = re.findall(r"tenfold.alloc : memref<((?:\d+x)*)", text)
    return [math.prod(map(int, shape.split("x")[:-1])) for shape in shapes]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (softmax, [(50, 70)]),
        (softmax, [(6, 5, 3)]),
        (layer_norm, [(4, 30, 70), (70,), (70,)]),
        (stencil, [(30, 41)]),
        (dense, [(50, 30), (30, 70), (70,)]),
        (nearest, [(500, 3), (20, 3)]),
        (nearest, [(50, 40), (20, 40)]),
        (rotary, [(3, 9, 40), (9, 20), (9, 20)]),
        (lambda x, y: np.sum(np.exp(x) * y), [(9, 99), (99,)]),
        (lambda x, y: np.exp(x - y).ravel().sum(), [(9, 99), (9, 99)]),
        (lambda x, y: np.linalg.norm((2 * x - y).reshape(9, -1), axis=1), [(9, 5, 7), (9, 5, 7)]),
    ],
)
def test_one_kernel(function, shapes):
    arguments = [normal(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert kernel_count(function, *arguments) == 1
    np.testing.assert_allclose(
        compile_for_device(function)(*arguments), function(*arguments), atol=1e-12
    )


def test_a_split_reduction_stays_behind_a_store_that_it_reads():
    def function(x, y):
        x[:, 0] = 1000
        return (x[:, None, :] * y.transpose(1, 0, 2)).max(2).sum(1)

    check_copies(function, sample((8, 40)), sample((50, 8, 40)))


def test_nested_tiny_reductions_are_not_all_written_out():
    def function(x):
        return np.abs(x).sum(0).sum(0).sum(0).sum(0)

    x = sample((4, 4, 4, 4, 9))
    assert tenfold.compile(function).lower(x).ir("fused").count("absolute") <= 16
    check(function, x)


def test_a_long_chain_of_views():
    def function(x):
        y = np.exp(x)
        for _ in range(1100):
            y = y[1:].copy()
        return y

    check(function, normal(1200), ulps=2)


def test_column_sums_keep_few_partial_results():
    def split(function, shape):
        x = np.empty(shape, np.uint8)
        module = parse_module(tenfold.compile(function).lower(x).ir("fused"))
        CpuMarkSplitsPass().apply(new_context(), module)
        return to_text(module).partition("#tenfold.split")[2][:9]

    assert split(lambda x: x.sum(0), (8, 1 << 20)) == ""
    assert split(lambda x: sliding_window_view(x, 512, axis=0).sum(-1), (2000, 1000)) == ""
    assert split(lambda x: x.sum(0), (9000, 2001)) == "<columns>"
    check(lambda x: x.sum(0), sample((9000, 2001), np.int8))


def test_a_flattened_value_is_from_before_a_write():
    def function(x, y):
        before, mixed = x[1:] * 2, x + y.T
        x += 1
        return before.ravel() + 1, mixed.ravel() + 1, (x[1:] * 2).ravel()[3:] + 1

    check_copies(function, sample((6, 7)), sample((7, 6)))


def test_rows_replace_whole_temporaries():
    assert sorted(allocations(softmax, normal((50, 70)))) == [70, 50 * 70]
    assert sorted(allocations(nearest, normal((500, 30)), normal((20, 30)))) == [500]


@pytest.mark.parametrize(
    "step",
    [
        lambda total, product: total + product.sum(),
        lambda total, product: total + softmax(product),
        lambda total, product: np.cumsum(total + product, axis=0)[::-1],
    ],
)
def test_live_temporaries_do_not_pile_up(step):
    def function(x, weights):
        total = 0
        for w in list(weights):
            total = step(total, x @ w)
        return total

    assert most_live_buffers(function, sample((40, 40)), sample((12, 40, 40))) <= 6


@pytest.mark.parametrize(
    "function",
    [
        softmax,
        lambda x: (x - x.mean(axis=0)) / x.std(),
        lambda x: x @ x.T,
        lambda x: x.argmax(1),
        lambda x: x[(x[:, 0].astype(int) + 1) % len(x)],
    ],
)
def test_sizes_share_machine_code(function, device):
    compiled = compile_for_device(function)

    def compiles_after(*shapes):
        for x in map(normal, shapes):
            np.testing.assert_allclose(compiled(x), function(x), atol=1e-10)
        return compiled.cache_info().compiles

    assert compiles_after((5, 9), (9, 9), (33, 7), (64, 64)) == 1
    # A GPU's code for large arrays is made for a class of sizes.
    assert (large := compiles_after((700, 100), (100, 1000))) == 1 or device != "cpu"
    assert compiles_after((720, 104), (104, 1008)) == large


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3_000_001,), 0),
        ((1_000_000, 3), 0),
        ((20, 100_000), 1),
        ((2, 400_000, 2), 1),
        ((900, 3001), None),
    ],
)
def test_sums_are_as_accurate_as_pairwise(dtype, shape, axis):
    x = np.full(shape, 0.1, dtype)[..., 1:] if axis is None else np.full(shape, 0.1, dtype)
    count = x.size if axis is None else shape[axis]
    got = compile_for_device(lambda x: x.sum(axis=axis))(x)
    np.testing.assert_allclose(got, float(dtype(0.1)) * count, rtol=6 * np.finfo(dtype).eps)


def test_a_shared_input_does_not_gather_every_step_s_temporary():
    def function(x):
        out = np.zeros_like(x)
        for k in list(range(12)):
            t = np.exp(x * (k + 3))
            out += t / t.sum()
        return out

    assert most_live_buffers(function, normal(99)) <= 6


def test_sums_keep_infinities():
    x = np.ones((3, 5000))
    x[0, 7], x[1, 7], x[1, 4000], x[2] = np.inf, np.inf, -np.inf, 1e308
    check(lambda x: (x.sum(axis=1), x[0].sum()), x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_products_of_awkward_sizes(dtype):
    compiled = compile_for_device(lambda a, b: (a @ b, b.T @ a.T))
    for m, k, n in [(5, 5, 5), (7, 257, 17), (193, 31, 257), (400, 513, 129), (49, 9, 600)]:
        a, b = sample((m, k), dtype), sample((k, n), dtype, seed=1)
        assert_same(compiled(a, b), (a @ b, b.T @ a.T), zero_signs=False)
    assert compiled.cache_info().compiles == 1


def test_a_result_is_its_own_temporary():
    def function(x, w):
        hidden = np.tanh(x @ w)
        return hidden, hidden @ w

    x, w = normal((24, 24)), normal((24, 24))
    assert tenfold.compile(function).lower(x, w).ir("fused").count("tenfold.alloc") == 2
    for actual, expected in zip(compile_for_device(function)(x, w), function(x, w), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("axes", "kernels"), [((0, 1, 2), 1), ((1, 0, 2), 2)])
def test_a_product_keeps_its_rows_through_a_reshape(axes, kernels):
    def function(x, w, b):
        return np.ascontiguousarray(((x @ w).reshape(5, 6, 24) + b).transpose(axes))

    arrays = normal((30, 16)), normal((16, 24)), normal((24,))
    lowered = tenfold.compile(function).lower(*arrays)
    assert lowered.kernel_count == kernels and "in (30, 24)" in lowered.ir("fused")
    actual = compile_for_device(function)(*arrays)
    np.testing.assert_allclose(actual, function(*arrays), rtol=1e-3, atol=1e-3)
