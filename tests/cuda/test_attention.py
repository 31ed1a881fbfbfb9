"""Fused attention on a GPU. Its error against float64 must not be larger than NumPy's."""

import math
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from comparing import BFLOAT16, compile_for_device, normal

import tenfold
from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module
from tenfold.lowering.cuda.attention import kernel

pytestmark = pytest.mark.usefixtures("gpu")

# No tile divides them, and there are two tiles of keys.
QUERIES, KEYS = 37, 83


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.mT * 0.125) @ v


def operands(dtype=np.float16, batch=(), queries=QUERIES, keys=KEYS, depth=32, width=32):
    shapes = (queries, depth), (keys, depth), (keys, width)
    return [normal((*batch, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


def lowered(function, *arguments, arch="sm_80"):
    return tenfold.compile(function).lower(*arguments, target="cuda", arch=arch)


def is_fused(function, *arguments, **options):
    return "tenfold.attention" in lowered(function, *arguments, **options).ir("fused")


def widened(x):
    return x.astype(np.float64) if isinstance(x, np.ndarray) and x.dtype.kind in "fV" else x


def check(function, *arguments, slack=None):
    """Another order of additions may err a little more, unless roundings to 16 bits are skipped."""
    assert is_fused(function, *arguments)
    with np.errstate(all="ignore"):
        want = function(*(a.copy() if isinstance(a, np.ndarray) else a for a in arguments))
        truth = function(*map(widened, arguments))
    got = compile_for_device(function)(*arguments)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    slack = slack or (1 if want.itemsize == 2 else 1.5)
    got, want = widened(got), widened(want)
    is_finite = np.isfinite(want)
    np.testing.assert_array_equal(np.where(np.isfinite(got), 0, got), np.where(is_finite, 0, want))
    errors = [np.linalg.norm(x[is_finite] - truth[is_finite]) for x in (got, want)]
    assert errors[0] <= slack * errors[1] + 1e-13
    return want


@pytest.mark.parametrize(
    ("dtype", "depth", "width"),
    [(np.float16, 64, 64), (np.float16, 80, 136), (np.float32, 24, 40), (np.float64, 16, 16)],
)
def test_types_and_sizes_of_heads(dtype, depth, width):
    check(attention, *operands(dtype, depth=depth, width=width))


def test_bfloat16_weights_go_to_tensor_cores():
    def narrow(q, k, v):
        return (softmax((q @ k.T).astype(q.dtype)).astype(q.dtype) @ v).astype(q.dtype)

    arguments = operands(BFLOAT16)
    check(narrow, *arguments)
    assert "tenfold.gpu.mma" in lowered(narrow, *arguments).ir("target")


def test_weights_that_numpy_keeps_wide_are_not_rounded():
    check(attention, *operands(BFLOAT16))  # a product of bfloat16 is a float32


def test_a_float64_scale_makes_a_float64_softmax():
    check(lambda q, k, v: softmax(q @ k.T / np.sqrt(32)) @ v, *operands(np.float32))


def test_heads_that_are_split_from_one_array_and_joined_again():
    def layer(x, bias):
        q, k, v = (part.reshape(2, -1, 2, 16).swapaxes(1, 2) for part in np.split(x + 1, 3, -1))
        mixed = softmax(q @ k.mT / math.sqrt(16)) @ v
        return np.maximum(mixed.swapaxes(1, 2) + bias, 0).reshape(2, -1, 32)

    arguments = normal((2, 135, 96), np.float16), normal((2, 16), np.float16)
    check(layer, *arguments)
    assert lowered(layer, *arguments).kernel_count == 2


def test_keys_and_values_that_a_batch_shares():
    q, k, v = operands(np.float32, (2,))
    check(attention, q, k[0], v[:1])


def test_keys_down_the_columns_and_a_division_after_the_product():
    def turned(q, k, v):
        scores = np.einsum("dk,qd->kq", k, q)
        e = np.exp(scores - scores.max(axis=0))
        return v.T @ e / e.sum(axis=0)

    q, k, v = operands()
    check(turned, q, k.T.copy(), v)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_rows_that_are_not_aligned(dtype):
    """They lie inside arrays of NaN, in which a read past an edge would show."""
    arguments = [np.pad(x, 1, constant_values=np.nan) for x in operands(dtype, depth=21, width=19)]
    check(lambda *padded: attention(*(x[1:-1, 1:-1] for x in padded)), *arguments)


def triangular(q, k, v):
    return softmax(np.where(np.tril(np.ones((len(q), len(k)), bool)), q @ k.T, -np.inf)) @ v


def counted(q, k, v):
    visible = np.arange(len(k)) <= 40 + np.arange(len(q))[:, None]
    return softmax(np.where(visible, q @ k.T / 4, -1e4)) @ v


def capped(q, k, v):
    return softmax(np.tril(3 * np.tanh(q @ k.T / 8), 5)) @ v


def with_a_sink(q, k, v):
    scores = q @ k.T * 0.25
    top = np.maximum(scores.max(axis=1, keepdims=True), 3)
    e = np.exp(scores - top)
    return e * (1 / (e.sum(axis=1, keepdims=True) + np.exp(3 - top))) @ v


def in_place(q, k, v):
    scores = (k @ q.T).T
    scores[~np.tri(len(q), len(k), dtype=bool)] = -np.inf
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=1, keepdims=True)
    return scores @ v


@pytest.mark.parametrize("function", [triangular, counted, capped, with_a_sink, in_place])
def test_changes_to_the_scores(function):
    check(function, *operands(keys=96 if function is triangular else KEYS))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_inputs_along_every_axis(dtype):
    def biased(q, k, v, bias, by_query, by_head, is_kept):
        scores = q @ k.mT * by_query[:, None] * by_head[:, None, None] + bias.T
        return softmax(np.where(is_kept[:, None], scores, -np.inf)) @ v

    inputs = normal((KEYS, QUERIES), dtype), normal(QUERIES, dtype), normal(2, dtype, 1)
    check(biased, *operands(dtype, (2,)), *inputs, normal((2, KEYS)) > 0)


def test_a_bias_that_is_looked_up():
    def relative(q, k, v, table):
        return softmax(q @ k.T + table[np.arange(len(q))[:, None] - np.arange(len(k))]) @ v

    check(relative, *operands(), normal(128, np.float16))


def test_a_step_in_the_scores_keeps_their_roundings():
    """Each dot is 2049, which float16 rounds to 2048."""

    def stepped(q, k, v, odd):
        scores = q @ k.T
        return softmax(np.where((scores > 2048) & odd, -np.inf, scores)) @ v

    q, k, v = (np.ones_like(x) for x in operands())
    k[:, 0], odd = 2018, np.arange(KEYS) % 2 == 1
    v[odd] = 0
    np.testing.assert_allclose(compile_for_device(stepped)(q, k, v, odd), 42 / 83, rtol=1e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_nans_and_infinities_are_numpys(dtype):
    def masked(q, k, v, bias):
        return softmax(q @ k.mT + bias) @ v

    q, k, v = operands(dtype, (2,), keys=70, depth=8, width=8)
    bias = np.zeros((QUERIES, 70), dtype)
    bias[0], bias[1, :64], bias[2, 66], bias[3, 5] = -np.inf, -np.inf, np.inf, np.nan
    bias[4, :64], bias[5, 9], bias[6, 9] = np.finfo(dtype).min / 2, -35, -200
    k[1, 69, 0], v[0, 68, 1], v[0, 9, 2] = np.nan, np.nan, -np.inf
    want = check(masked, q, k, v, bias)
    assert np.isnan(want[0, 5, 2]) == (dtype == np.float16)
    assert np.isneginf(want[0, :, 2]).any()


def test_scores_overflow_where_float16_does():
    def scaled(q, k, v, scale, bias):
        return softmax(q @ k.T * scale + bias) @ v

    q, k, v = operands()
    q[:, :2], k[:, :2], q[:7] = 0, (16, 1), 0
    scale, bias = np.ones((2, QUERIES, 1), np.float16) / 8
    q[:7, 0] = 4094, 4094, -4094, 2048, 2048, -2048, -2048
    q[:3, 1], scale[3:7, 0], bias[5:7, 0] = (15, 16, -16), (1.5, 2, 1, 1), (-32000, -33000)
    with np.errstate(all="ignore"):
        want = scaled(q, k, v, scale, bias)
    got = compile_for_device(scaled)(q, k, v, scale, bias)
    assert np.flatnonzero(np.isnan(want[:, 0])).tolist() == [1, 2, 4, 6]
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))


def test_sums_that_only_overflow_before_the_division():
    q, k, v = operands(np.float32, keys=32, depth=8, width=8)
    v[:, 3] = 1e38
    assert np.isfinite(check(attention, q, k, v, slack=3)).all()


def test_lengths_that_are_run_time_values():
    def growing(q, k, v, out):
        for step in range(len(out)):
            keys = 1 + 5 * step
            out[step, : 33 - step] = attention(q[step:], k[:keys], v[:keys])
        return out

    arguments = *operands(queries=33), np.zeros((17, 33, 32), np.float16)
    check(growing, *arguments)
    assert "scf.for" in lowered(growing, *arguments).ir("fused")


def test_operands_that_are_overwritten():
    def overwriting(q, k, v):
        weights = softmax(q @ k.T)
        k[:] = 0
        v[:] = weights @ v
        return v

    check(overwriting, *operands(queries=140, keys=140))


def also_weights(q, k, v):
    weights = softmax(q @ k.T)
    return weights @ v + weights[:, :1]


def also_scores(q, k, v):
    scores = q @ k.T
    return softmax(scores) @ v * scores.mean()


def down_the_columns(q, k, v):
    return softmax(q @ k.T, axis=0) @ v


def symmetric(q, k, v):
    scores = q @ k.T
    return softmax(scores + scores.T) @ v


@pytest.mark.parametrize("function", [also_weights, also_scores, down_the_columns, symmetric])
def test_what_is_not_attention_alone_is_not_fused(function):
    assert not is_fused(function, *operands(queries=KEYS))


@pytest.mark.parametrize("rows", [slice(None), slice(5)])
def test_temporaries_that_hide_no_attention_stay(rows):
    def scaled_in_place(q, k, v):
        scores = q @ k.T
        scores[rows] *= 2
        return scores @ v

    on_cpu = tenfold.compile(scaled_in_place).lower(*operands())
    assert lowered(scaled_in_place, *operands()).ir("fused") == on_cpu.ir("fused")


def test_what_would_not_gain_is_not_fused():
    assert not is_fused(attention, *operands(queries=1))
    assert not is_fused(attention, *operands(keys=5000))
    assert not is_fused(attention, *operands(depth=512))
    assert not is_fused(attention, *operands(), arch="sm_75")


def test_gradients_keep_their_weights():
    assert not is_fused(tenfold.grad(lambda *qkv: attention(*qkv).sum()), *operands(np.float32))


def test_two_attentions_that_meet_are_both_fused():
    def both(q, k, v):
        return attention(q, k, v) - attention(q, v, k)

    assert lowered(both, *operands()).kernel_count == 2


def test_one_launch_with_no_matrix_of_scores():
    low = lowered(attention, *operands(batch=(8,), queries=1024, keys=1024, depth=64, width=64))
    target, ptx = low.ir("target"), low.ir("ptx")
    assert (target.count("tenfold.gpu.launch"), target.count("memref.alloc")) == (1, 1)
    counts = [len(re.findall(name, ptx)) for name in ("mma.sync", "ldmatrix", "ex2.approx")]
    assert counts == [128, 40, 68]
    assert "cp.async.cg" in ptx and ".minnctapersm 3" in ptx


def test_new_lengths_need_no_new_code():
    compiled = compile_for_device(attention)
    for queries, keys, depth in ((40, 33, 32), (33, 65, 24)):
        compiled(*operands(queries=queries, keys=keys, depth=depth))
    assert compiled.cache_info().compiles == 1


def causal_with_a_residual(q, k, v):
    visible = np.arange(KEYS) <= np.arange(QUERIES)[:, None]
    return softmax(np.where(visible, q @ k.mT, -np.inf)) @ v + q


@pytest.mark.parametrize(
    ("stage", "on_cpu"), [("fused", True), ("loops", False), ("target", False)]
)
def test_stages_go_on_from_text(stage, on_cpu, gpu):
    arguments = operands(np.float16, (2,))
    module = parse_module(lowered(causal_with_a_residual, *arguments).ir(stage))
    (got,) = run_module(module, list(zip("qkv", arguments, strict=True)), "cpu" if on_cpu else gpu)
    np.testing.assert_allclose(got, causal_with_a_residual(*arguments), atol=0.03)


def test_tiles_shrink_to_fit_shared_memory_and_then_give_up(monkeypatch):
    for limit, is_tiled in ((12_000, True), (1000, False)):
        monkeypatch.setattr(kernel, "MAX_SHARED_BYTES", limit)
        arguments = operands(queries=32, keys=33, depth=8, width=8)
        check(lambda *qkv: attention(*qkv), *arguments, slack=1.1)
        assert ("tenfold.gpu.mma" in lowered(attention, *arguments).ir("target")) == is_tiled


def test_arguments_that_start_at_an_odd_address(gpu):
    """The work is large enough for its kernel to be compiled for the alignment."""
    arguments = operands(queries=130, keys=130)
    q, k, v = (tenfold.tensor(np.append(np.float16(0), x), device=gpu)[1:] for x in arguments)
    got = tenfold.compile(attention)(*(x.reshape(130, 32) for x in (q, k, v)))
    np.testing.assert_array_equal(got.numpy(), compile_for_device(attention)(*arguments))


def test_the_prompt_of_gpt2():
    gpt2 = runpy.run_path(Path(__file__).parents[2] / "examples/gpt2.py")
    layers = (
        gpt2["Affine"](normal((32, n), np.float32) / 6, np.zeros(n, np.float32)) for n in (96, 32)
    )
    block = SimpleNamespace(attention_in=next(layers), attention_out=next(layers))

    def layer(x, keys, values):
        return gpt2["attention"](x, block, keys, values, 0, 5)

    check(layer, normal((40, 32), np.float32), *normal((2, 1, 2, 64, 16), np.float32))


def test_a_loop_over_heads_with_concatenated_keys():
    def by_head(q, k, v):
        out = np.empty_like(q)
        for head in range(len(q)):
            out[head] = attention(q[head], np.concatenate([k[head], k[0]]), np.roll(v[head], 1, 0))
        return out

    q, k, v = operands(np.float16, (17,), queries=32, keys=32, depth=8, width=8)
    check(by_head, q, k[:, :16], v)
