"""Tiled products on a GPU. Operands are small whole numbers, so any order of sums is exact."""

import re

import numpy as np
import pytest
from assembler import assembled
from comparing import BFLOAT16, assert_values, compile_for_device, normal, sample
from simulator import DEVICE, install
from simulator.threads import Launch

import tenfold
from tenfold.cli.run import run_module
from tenfold.codegen.signature import body_of
from tenfold.dialect.module import parse_module
from tenfold.jit.devices import backend_for
from tenfold.lowering.cuda import matmul
from tenfold.lowering.cuda.thresholds import GPU

pytestmark = pytest.mark.usefixtures("gpu")

# Rows, depth and columns. No tile or K-tile divides them, and each takes another tiling.
SMALL, MEDIUM, LARGE = (29, 131, 70), (61, 67, 190), (250, 35, 125)


@pytest.fixture(autouse=True)
def one_multiprocessor(monkeypatch):
    """Real sizes for the larger tiles would take the simulator too long."""
    monkeypatch.setattr(GPU, "multiprocessors", 1)


def product(a, b):
    return a @ b


def operands(shape, dtype=np.float32):
    rows, depth, columns = shape
    return sample((rows, depth), dtype), sample((depth, columns), dtype, seed=1)


def check(function, *arguments, **tolerance):
    compiled = compile_for_device(function)
    with np.errstate(all="ignore"):
        want = function(*arguments)
    assert_values(compiled(*arguments), want, zero_signs=False, **tolerance)
    return compiled


def lowered(function, *arguments, arch="sm_80"):
    return tenfold.compile(function).lower(*arguments, target="cuda", arch=arch)


def laid_out(matrix, order):
    """In C or Fortran order, inside a larger array of NaN: a read past an edge would show."""
    around = np.full(np.add(matrix.shape, 8), np.nan, matrix.dtype, order)
    inside = around[: matrix.shape[0], : matrix.shape[1]]
    inside[...] = matrix
    return inside


@pytest.mark.parametrize(
    ("dtype", "orders"),
    [
        (np.float32, "CC"),
        (np.float32, "FF"),
        (np.float16, "CC"),
        (BFLOAT16, "FF"),
        (np.float64, "CF"),
        (np.float64, "FC"),
    ],
)
def test_every_tiling_in_one_compilation(dtype, orders):
    def wide_product(a, b):
        return np.matmul(a, b, dtype=np.promote_types(np.float32, dtype))

    compiled = compile_for_device(wide_product)
    for shape in (SMALL, MEDIUM, LARGE, (24, 64, 16), (32, 5, 32)):
        a, b = map(laid_out, operands(shape, dtype), orders)
        # An infinity on the edge of the last K-tile must meet no zero of the padding.
        a[-1, -1], b[-1], a[0, 0] = np.inf, 1, np.nan
        b[-1, -1], a[:-1, -1] = -np.inf, 2
        with np.errstate(all="ignore"):
            want = wide_product(a, b)
        assert_values(compiled(a, b), want, zero_signs=False)
    assert compiled.cache_info().compiles == 1


def test_sizes_choose_the_tiling(monkeypatch):
    install(monkeypatch)
    launched = []
    monkeypatch.setattr(Launch, "execute", lambda host, op, blocks: launched.append(blocks))
    compiled = tenfold.compile(product, device=DEVICE)
    for shape in (SMALL, MEDIUM, LARGE):
        compiled(*operands(shape))
    assert launched == [1 * 3, 1 * 3, 2 * 1]

    monkeypatch.setattr(GPU, "multiprocessors", 128)
    launched.clear()
    compiled = tenfold.compile(product, device=DEVICE)
    for shape in ((512, 8, 256), (1024, 8, 1024), (2048, 8, 2048)):
        compiled(*operands(shape))
    assert launched == [(512 // 32) * (256 // 32), (1024 // 64) ** 2, (2048 // 128) ** 2]


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_integers_wrap(dtype):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (random.integers(limits.min, limits.max, s, dtype) for s in ((61, 37), (37, 70)))
    check(product, a, b)


def test_any_strides_and_conversions():
    a, b = sample((70, 70), np.int16)[::-1, ::-2], sample((35, 90), seed=1)[:, 1::3]
    check(product, a, b)


def test_batches_and_a_factor_that_is_an_expression():
    def function(a, b, rows):
        return np.abs(a[:, :, rows]) @ b

    check(function, sample((2, 1, 50, 40)), sample((3, 40, 70), seed=1), np.arange(45)[::-1])


def test_two_products_and_an_epilogue_that_gathers():
    def function(a, b, c, d, table, picks):
        return np.maximum(a @ b - c @ d + table[picks], 0) + np.arange(a.shape[0])[:, None]

    matrices = *operands(MEDIUM, np.float64), *operands((61, 9, 190), np.float64)
    picks = sample((61, 190), np.int64)
    compiled = check(function, *matrices, sample(10), picks)
    picks[-1, -1] = 10
    with pytest.raises(IndexError, match="index 10 is out of bounds"):
        compiled(*matrices, sample(10), picks)


@pytest.mark.parametrize(
    ("function", "dtype", "shapes"),
    [
        (lambda a, b: a.T @ b, np.float32, [(4096, 9, 12), (4355, 33, 7)]),
        (lambda a, b: a.T.copy() @ b, np.float16, [(4099, 9, 12)]),
        (lambda a, b: (a + 1).T @ b - a[:12].T @ b[:12], np.float64, [(4355, 9, 12)]),
    ],
)
def test_the_pieces_of_a_deep_product_are_tiled(function, dtype, shapes):
    for depth, rows, columns in shapes:
        a, b = sample((depth, rows), dtype) % 2, sample((depth, columns), dtype, seed=1) % 2
        target = lowered(function, a, b).ir("target")
        assert "%partial = memref.alloc" in target and "tenfold.contract" not in target
        check(function, a, b)


def test_an_update_in_place_touches_nothing_around_it():
    def function(a, b, c):
        c[1:-1, 1:-1] += a @ b

    a, b = operands(MEDIUM, np.float64)
    got, want = sample((63, 192)), sample((63, 192))
    compile_for_device(function)(a, b, got)
    function(a, b, want)
    assert_values(got, want, zero_signs=False)


def test_float32_keeps_all_its_bits():
    a = normal((40, 50), np.float32)
    identity = np.eye(50, dtype=np.float32)
    assert_values(compile_for_device(product)(a, identity), a)


def test_a_depth_of_zero_reads_nothing(gpu):
    """A trace never has one, but the size-generic body must serve it."""
    a, b = operands((30, 77, 40), np.int64)
    text, count = re.subn(
        r"(%n\w* = arith.constant) 77 ", r"\1 0 ", lowered(product, a, b).ir("loops")
    )
    assert count == 1
    (result,) = run_module(parse_module(text), [("a", a), ("b", b)], gpu)
    assert_values(result, np.zeros((30, 40), np.int64))


def test_older_gpus_multiply_halves_without_tensor_cores(monkeypatch):
    monkeypatch.setattr(matmul, "MMA_SM", 1000)
    check(product, *operands(SMALL, np.float16))


def test_mma_is_refused_for_an_older_gpu():
    body = body_of(parse_module(lowered(product, *operands(SMALL, np.float16)).ir("target")))
    with pytest.raises(tenfold.TenfoldError, match="needs sm_80 or later, not sm_75"):
        backend_for("cuda", "sm_75").emit(body)


@pytest.mark.parametrize(
    ("dtype", "arch", "instructions"),
    [
        (np.int64, "sm_80", ["mad.lo.s64"]),
        (np.float32, "sm_80", ["fma.rn.f32", "ld.global.v4", "ld.shared.v4", "st.global.v4"]),
        (BFLOAT16, "sm_90", ["ldmatrix", "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"]),
    ],
)
def test_sums_stay_in_registers(dtype, arch, instructions, tmp_path):
    a = sample((40, 50), dtype)
    ptx = lowered(product, a, a.copy().T, arch=arch).ir("ptx")
    assert [text for text in instructions if text not in ptx] == []
    assert set(re.findall(r"(\d+) bytes (?:stack|spill)", assembled(ptx, arch, tmp_path))) == {"0"}
