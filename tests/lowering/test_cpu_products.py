"""The CPU's packed products, at the edges of their panels, strips, chains, K-tiles and tiles."""

import itertools

import numpy as np
import pytest
from comparing import assert_same, normal, sample

import tenfold
from tenfold.codegen.signature import signature_of
from tenfold.dialect.module import entry_of, parse_module
from tenfold.jit.compiler import CodeCache
from tenfold.jit.cpu import CpuBackend
from tenfold.runtime.cpu.machine import CpuMachine, host

# Rows, depth and columns.
SIZES = [(5, 5, 5), (13, 257, 33), (601, 30, 23), (7, 40, 2100), (110, 530, 270), (20, 3500, 7)]

LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "every other": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "scattered": lambda x: np.repeat(x, 5, axis=1)[::-1, ::5],
    "converted": lambda x: x.astype(np.float16),
    "converted columns": lambda x: x.astype(np.float16, order="F"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_and_size(layout):
    compiled = tenfold.compile(lambda a, b: np.matmul(a, b, dtype=np.float32))
    for rows, depth, columns in SIZES:
        a, b = (LAYOUTS[layout](sample(s, np.float32)) for s in ((rows, depth), (depth, columns)))
        assert_same(compiled(a, b), a.astype(np.float32) @ b, zero_signs=False)
    assert compiled.cache_info().compiles == 1


def test_products_of_unlike_depths_and_types_share_a_kernel():
    def function(a, b, c, d):
        return np.maximum(a @ b.T, 0) - c.T @ d

    compiled = tenfold.compile(function)
    for first, second in ((9, 600), (600, 9)):
        a, b = sample((20, first), np.float32), sample((37, first), np.float32)
        c, d = sample((second, 20)), sample((second, 37))
        assert_same(compiled(a, b, c, d), function(a, b, c, d), zero_signs=False)
    assert compiled.lower(a, b, c, d).kernel_count == 1


def test_batches():
    compiled = tenfold.compile(lambda a, b: a @ b)
    for count, side in ((101, 17), (5, 130)):
        a, b = sample((2, count, side, side)), sample((count, side, side + 1))
        assert_same(compiled(a, b), a @ b, zero_signs=False)


def test_a_factor_that_is_computed_from_its_indices():
    def function(a):
        return a @ np.broadcast_to(np.arange(19), (30, 19))

    a = sample((20, 30), np.int64)
    assert_same(tenfold.compile(function)(a), function(a))


def test_a_deep_product_is_split():
    compiled = tenfold.compile(lambda a, b: a @ b.T + 1)
    for depth in (8192, 20_001):
        a, b = sample((9, depth)), sample((21, depth), seed=1)
        assert_same(compiled(a, b), a @ b.T + 1, zero_signs=False)
    assert compiled.cache_info().compiles == 1 and "%partial" in compiled.lower(a, b).ir("loops")


@pytest.mark.parametrize(
    "part",
    [
        lambda c: c[0, 3] + 1,
        lambda c: c[1, :, 0] * 2,
        lambda c: c[:, -1].copy(),
        lambda c: c[:, 2, 3].copy(),
        lambda c: np.diagonal(c, axis1=1, axis2=2).copy(),
    ],
)
def test_lines_of_a_deep_product(part):
    a, b = sample((2, 20, 8200), np.int32), sample((2, 8200, 20), np.int32, seed=1)
    assert_same(tenfold.compile(lambda a, b: part(a @ b))(a, b), part(a @ b))


def test_a_deep_product_of_broadcast_factors():
    def function(v):
        return np.broadcast_to(v, (20, 8200)) @ np.broadcast_to(v[:, None], (8200, 30))

    v = sample(8200, np.int64)
    assert_same(tenfold.compile(function)(v), function(v))


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_a_batch_is_packed_in_any_order_of_the_result(axes):
    def function(a, b):
        return (a @ b).transpose(axes).copy()

    a, b = sample((5, 37, 40)), sample((5, 40, 43), seed=1)
    compiled = tenfold.compile(function)
    assert_same(compiled(a, b), function(a, b), zero_signs=False)
    assert "vector.fma" in compiled.lower(a, b).ir("target")


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize(("columns", "orders"), [(2, "CC"), (3, "FF"), (7, "CF"), (10, "FC")])
def test_thin_products(dtype, columns, orders):
    compiled = tenfold.compile(lambda a, b: a @ b + 1)
    for rows, depth in ((1801, 301), (61, 9001)):
        a = sample((rows, depth), dtype).copy(orders[0])
        b = sample((depth, columns), dtype, seed=1).copy(orders[1])
        assert_same(compiled(a, b), a @ b + 1, zero_signs=False)
        assert "tenfold.thin" in compiled.lower(a, b).ir("loops")


@pytest.mark.parametrize("order", "CF")
def test_a_symmetric_product_reaches_each_element_once(order):
    def function(a, total):
        total += a.T @ a

    compiled = tenfold.compile(function)
    for depth, side in ((7, 90), (300, 49), (520, 601), (9000, 70)):
        a, total = sample((depth, side), np.float32).copy(order), sample((side, side), np.float32)
        want = total + a.T @ a
        compiled(a, total)
        assert_same(total, want, zero_signs=False)
    assert "tenfold.symmetric" in compiled.lower(a, total).ir("loops")


def test_a_deep_product_is_added_in_short_chains():
    a, b = np.abs(normal((6, 3000), np.float32)), np.abs(normal((3000, 8), np.float32))
    exact = a.astype(np.float64) @ b
    assert np.abs(tenfold.compile(np.matmul)(a, b) / exact - 1).max() < 4e-7


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_other_vector_widths(bits, monkeypatch):
    def function(a, b):
        return a @ b + 1, b.T @ a.T

    monkeypatch.setattr(CpuMachine, "vector_bits", bits)
    a, b = sample((41, 300), np.float32), sample((300, 75), np.float32)
    module = parse_module(tenfold.compile(function).lower(a, b).ir())
    code = CodeCache(CpuBackend(host())).code_for(module)
    assert_same(
        code.bind(signature_of(entry_of(module))).call(a, b), function(a, b), zero_signs=False
    )


def test_attention_for_one_query_is_one_kernel():
    def attend(q, k, v):
        weights = np.exp(q @ k.mT / 8)
        return weights / weights.sum(-1, keepdims=True) @ v

    q, k, v = normal((5, 1, 70)), normal((5, 33, 70)), normal((5, 33, 37))
    compiled = tenfold.compile(attend)
    np.testing.assert_allclose(compiled(q, k, v), attend(q, k, v), rtol=1e-4, atol=1e-5)
    assert compiled.lower(q, k, v).kernel_count == 1
