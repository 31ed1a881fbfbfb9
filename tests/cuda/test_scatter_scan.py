"""Scatters and long scans on a GPU give NumPy's answers, and do run in parallel."""

import math

import numpy as np
import pytest
from comparing import BFLOAT16, assert_values, normal, sample

import tenfold
from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module
from tenfold.lowering.cuda.scatter import parallelize
from tenfold.lowering.cuda.thresholds import GPU


@pytest.fixture
def on_gpu(gpu):
    return lambda f: tenfold.compile(f, device=gpu)


@pytest.fixture
def in_steps(monkeypatch):
    """Short scatters take the way of long ones."""
    monkeypatch.setattr(parallelize, "_is_cheap", lambda scatter: False)


@pytest.fixture(params=["by pairs", "in steps"])
def either_way(request):
    if request.param == "in steps":
        request.getfixturevalue("in_steps")


def indices(shape, size, seed=1):
    return np.random.default_rng(seed).integers(-size, size, shape)


def assert_like_numpy(compiled, function, *arguments):
    """Both the result and the arguments, to the bit."""
    ours, theirs = ([a.copy("K") for a in arguments] for _ in range(2))
    got = compiled(*ours)
    with np.errstate(all="ignore"):
        want = function(*theirs)
    for one, other in zip((got, *ours), (want, *theirs), strict=True):
        if other is not None:
            assert_values(one, other)


def loops_of(function, *arguments):
    return tenfold.compile(function).lower(*arguments, target="cuda").ir("loops")


def at(ufunc):
    return lambda x, i, v: ufunc.at(x, i, v)


def assign(x, i, v):
    x[i] = v


def assign_columns(x, i, v):
    x[::-1, i] = 2 * v


def assign_pairs(x, i, v):
    x[i[:, :1], i[0]] = v


def assign_along_rows(x, i, v):
    np.put_along_axis(x, i, v, axis=1)


def assign_sums(x, i, v):
    x[0, i] = v.sum(axis=1) + x[1, 0]


def add_sums(x, i, v):
    np.add.at(x, i, v.sum(axis=1))


@pytest.mark.parametrize(
    ("function", "dtype", "target", "index", "values"),
    [
        (assign, np.float32, (90,), (300,), (300,)),
        (assign, bool, (90, 5), (100,), (100, 5)),
        (assign_columns, np.float16, (7, 90), (100,), (7, 100)),
        (assign_pairs, np.int64, (90, 90), (20, 30), (20, 30)),
        (assign_along_rows, np.uint8, (9, 90), (9, 70), (9, 70)),
        (assign_sums, np.float64, (2, 90), (100,), (100, 12)),
        (add_sums, np.int32, (90,), (100,), (100, 12)),
        (add_sums, np.float32, (90,), (100,), (100, 12)),
        (at(np.add), np.float32, (90, 6), (100,), (100, 6)),
        (at(np.subtract), np.float64, (90,), (10, 30), (10, 1)),
    ],
)
def test_scatters_of_every_shape(on_gpu, either_way, function, dtype, target, index, values):
    arguments = sample(target, dtype), indices(index, 90), sample(values, dtype, seed=2)
    assert "tenfold.atomic" in loops_of(function, *arguments)
    assert_like_numpy(on_gpu(function), function, *arguments)


@pytest.mark.parametrize(
    ("function", "dtype", "target", "index", "values"),
    [
        (at(np.add), np.float32, (900, 6), (100,), (100, 6)),
        (lambda x, i, v: np.add.at(x.T, i, v), np.float64, (5, 900), (10, 9), (10, 9, 5)),
        (at(np.maximum), np.float16, (900,), (100,), (100,)),
        (assign, np.float32, (900, 6), (100,), (100, 6)),
    ],
)
def test_few_updates_of_many_targets(on_gpu, in_steps, function, dtype, target, index, values):
    arguments = sample(target, dtype), 20 * indices(index, 45), sample(values, dtype, seed=2)
    assert ("%copies" in loops_of(function, *arguments)) == (function is not assign)
    assert_like_numpy(on_gpu(function), function, *arguments)


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [
        (np.add, np.int64),
        (np.add, np.int8),
        (np.minimum, np.int32),
        (np.minimum, np.uint16),
        (np.maximum, np.uint32),
        (np.bitwise_and, np.uint64),
        (np.bitwise_xor, np.int16),
        (np.logical_and, bool),
    ],
)
def test_integer_combiners(on_gpu, either_way, ufunc, dtype):
    x, v = ((29 * sample(n, np.int64, seed=n)).astype(dtype) for n in (90, 300))
    arguments = x, indices(300, 90), v
    assert "tenfold.atomic" in loops_of(at(ufunc), *arguments)
    assert_like_numpy(on_gpu(at(ufunc)), at(ufunc), *arguments)


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [
        (np.add, np.float32),
        (np.add, np.float64),
        (np.maximum, np.float32),
        (np.minimum, np.float64),
        (np.minimum, BFLOAT16),
    ],
)
def test_special_floats(on_gpu, either_way, ufunc, dtype):
    """Every target gets two terms, in every combination; as many again get none."""
    zeros = [0.0, -0.0] if ufunc is np.add else [0.0]
    numbers = np.array([*zeros, 1.5, -1.5, -3, np.inf, -np.inf, np.nan, -np.nan]).astype(dtype)
    x, *terms = (grid.ravel() for grid in np.meshgrid(numbers, numbers, numbers))
    arguments = np.tile(x, 2), np.tile(np.arange(x.size), 2), np.concatenate(terms)
    assert "tenfold.atomic" in loops_of(at(ufunc), *arguments)
    assert_like_numpy(on_gpu(at(ufunc)), at(ufunc), *arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_sums_are_accurate_at_every_scale_and_in_any_order(on_gpu, in_steps, dtype):
    limits, i = np.finfo(dtype), indices(2000, 40) % 40
    scales = np.linspace(limits.minexp - 10, limits.maxexp - 12, 40).astype(int)
    v = np.ldexp(abs(normal(2000, dtype)), scales[i] - i[::-1])
    exact = np.array([math.fsum(v[i == n]) for n in range(40)]).astype(dtype)
    compiled, forwards, backwards = on_gpu(at(np.add)), np.zeros(40, dtype), np.zeros(40, dtype)
    compiled(forwards, i, v)
    compiled(backwards, i[::-1].copy(), v[::-1].copy())
    assert_values(forwards, exact, ulps=1)
    assert_values(forwards, backwards)

    # A target's only term is kept whole, so such a sum is NumPy's to the bit.
    unique = np.random.default_rng(0).permutation(2000)
    assert_like_numpy(compiled, at(np.add), v[::-1], unique, v)


@pytest.mark.parametrize(
    ("function", "dtype", "targets", "updates"),
    [
        (at(np.multiply), np.float32, 90, 100),
        (at(np.add), np.float16, 90, 100),
        (at(np.add), np.float32, 90, 20),
    ],
)
def test_what_stays_in_order(on_gpu, function, dtype, targets, updates):
    arguments = normal(targets, dtype), indices(updates, 10), normal(updates, dtype, seed=2)
    assert "tenfold.atomic" not in loops_of(function, *arguments)
    assert_like_numpy(on_gpu(function), function, *arguments)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(assign, np.int8), (at(np.add), np.float32), (at(np.multiply), np.int32)],
)
def test_a_short_scatter_is_one_kernel_whatever_its_target(on_gpu, function, dtype):
    arguments = sample(1 << 21, dtype), indices(40, 10), sample(40, dtype, seed=2)
    low = tenfold.compile(function).lower(*arguments, target="cuda")
    assert "tenfold.atomic" in low.ir("loops")
    assert low.ir("target").count("gpu.launch") == 2  # after the check of the indices
    assert_like_numpy(on_gpu(function), function, *arguments)


def from_the_first_positive(function):
    def moved(x, i, v):
        function(x[int((x[:, 0] > 0).argmax()) :], i, v)

    return moved


def in_a_selection(x, i, v):
    y = x[:, x[0] > -5]
    np.add.at(y, i, v[:, :1])
    return y


@pytest.mark.parametrize(
    "function",
    [
        *map(from_the_first_positive, [assign, at(np.add), at(np.minimum)]),
        in_a_selection,
        lambda x, i, v: np.bincount(i + 40),
        lambda x, i, v: np.bincount(i + 40, v[:, 0]),
        lambda x, i, v: np.flatnonzero(x > 3),
        lambda x, i, v: x[x < -9],
        lambda x, i, v: x[x > -10],
    ],
)
def test_targets_of_run_time_shape(on_gpu, either_way, function):
    arguments = sample((90, 6), np.float32), indices(100, 40), sample((100, 6), np.float32, seed=2)
    assert "tenfold.atomic" in loops_of(function, *arguments)
    assert_like_numpy(on_gpu(function), function, *arguments)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_bad_index_writes_nothing(on_gpu, either_way, dtype):
    x, i = np.zeros(90, dtype), indices(100, 90)
    i[77] = 90
    with pytest.raises(IndexError, match="index 90 is out of bounds"):
        on_gpu(at(np.add))(x, i, np.ones(100, dtype))
    assert not x.any()


@pytest.mark.parametrize(("stage", "function"), [("loops", at(np.add)), ("target", assign_columns)])
def test_a_saved_stage_runs_on(gpu, either_way, stage, function):
    def updated(i, v):
        x = np.zeros((100, 100))
        function(x, i, v)
        return x

    i, v = indices(100, 90), sample((100, 100))
    text = tenfold.compile(updated).lower(i, v, target="cuda").ir(stage)
    (result,) = run_module(parse_module(text), [("i", i), ("v", v)], gpu)
    assert_values(result, updated(i, v))


@pytest.mark.parametrize("function", [assign, at(np.add), at(np.maximum)])
def test_a_new_size_needs_no_new_code(in_steps, function):
    def body(targets, updates):
        text = loops_of(function, normal((targets, 8)), indices(updates, 9), normal((updates, 8)))
        return text.partition("func.func private")[2]

    assert body(50, 100) == body(3000, 70000) != ""


@pytest.mark.parametrize(
    ("function", "dtype", "shapes"),
    [
        (lambda x: np.cumsum(x, axis=0), np.float64, [(300, 7), (64, 9)]),
        (lambda x: np.maximum.accumulate(x, axis=1), np.float32, [(2, 150, 6)]),
        (lambda x: np.cumsum(x.sum(axis=1)), np.float32, [(300, 40)]),
    ],
)
def test_scans_in_pieces(on_gpu, function, dtype, shapes):
    compiled = on_gpu(lambda x: function(x))
    assert "%piece" in loops_of(lambda x: function(x), sample(shapes[0], dtype))
    for shape in shapes:
        assert_like_numpy(compiled, function, sample(shape, dtype))


def target_of(function, *arguments):
    return tenfold.compile(function).lower(*arguments, target="cuda").ir("target")


@pytest.mark.parametrize(
    ("function", "dtype", "shapes"),
    [
        (np.cumsum, np.float32, [9000, 8192, 4097, 135_000]),
        (np.cumsum, np.int32, [9001]),
        (lambda x: np.cumsum(x[1:] * x[:-1]) / 4, np.float64, [9000]),
        (lambda x: np.cumsum(x[:, ::-1], axis=1), np.int8, [(2, 8200), (5, 2049)]),
        (lambda x: np.cumsum(x[::2, ::2], axis=2), np.float32, [(3, 5, 4099)]),
        (lambda x: np.minimum.accumulate(x - np.arange(9000) // 500), np.int16, [9000]),
        (lambda x: np.maximum.accumulate(x), np.float16, [5000]),
        (lambda x: np.cumprod(x | 1), np.int64, [5000]),
        (lambda x: np.logical_xor.accumulate(x > 0), np.int32, [9000]),
        (lambda x: np.cumsum(np.broadcast_to(x[0], x.shape)), np.int32, [5000]),
        (lambda x: np.cumsum(x[x[::-1]]), np.int32, [5000]),
        (lambda x: np.cumsum(x[x > 0]), np.float32, [20_000]),
    ],
)
def test_scans_in_one_pass(on_gpu, function, dtype, shapes):
    compiled = on_gpu(lambda x: function(x))
    assert "look_back" in target_of(lambda x: function(x), sample(shapes[0], dtype))
    for shape in shapes:
        assert_like_numpy(compiled, function, sample(shape, dtype))


def test_large_tiles_and_every_level_that_fits(on_gpu, gpu, monkeypatch):
    """The simulator has no tree, so there a few tiles show as much."""
    monkeypatch.setattr(GPU, "enough_scan_tiles", 1)
    x = sample(70_001, np.int32)
    assert_like_numpy(on_gpu(lambda x: np.cumsum(x)), np.cumsum, x)
    monkeypatch.setattr(GPU, "many_scan_items", 1)
    x = sample(70_001 if gpu != "cuda" else 1100 * 512, np.int64)
    assert_like_numpy(on_gpu(lambda x: np.cumsum(x)), np.cumsum, x)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_tiles_that_end_in_aligned_vectors(on_gpu, dtype, monkeypatch):
    monkeypatch.setattr(GPU, "min_specialized_work", 1)
    assert_like_numpy(
        on_gpu(lambda x: x.cumsum(1)), lambda x: x.cumsum(1), sample((2, 4104), dtype)
    )


def test_a_running_sum_is_accurate_and_repeats_to_the_bit(on_gpu):
    compiled, x = on_gpu(lambda x: np.cumsum(x)), np.abs(normal(150_000, np.float32))
    first = compiled(x)
    assert_values(first, np.cumsum(x, dtype=np.float64).astype(np.float32), ulps=8)
    assert_values(compiled(x), first)


def test_running_sums_keep_zeros_and_infinities_across_tiles(on_gpu):
    def function(x):
        return np.cumsum(x, axis=1)

    x = np.full((5, 9000), -0.0)
    x[1, 4100], x[2, 70], x[3, [5, 8500]], x[4, [5, 5000]] = 0, np.nan, (np.inf, -np.inf), (1, -1)
    assert_like_numpy(on_gpu(function), function, x)


def test_small_scans_take_no_tickets(on_gpu):
    def repeated(x):
        for _ in range(50):
            x = np.cumsum(x) % 7
        return x

    assert "ticket" not in target_of(repeated, sample(9000))
    assert_like_numpy(on_gpu(repeated), repeated, sample(9000))
    assert target_of(lambda x: np.cumsum(x), sample(4000)).count("gpu.launch") == 1
    assert_like_numpy(on_gpu(lambda x: np.cumsum(x)), np.cumsum, sample(4000))


def test_a_saved_scan_runs_on(gpu):
    x = sample((2, 5000), np.float32)
    low = tenfold.compile(lambda x: np.cumsum(x, axis=1)).lower(x, target="cuda")
    for stage in ("loops", "target"):
        (result,) = run_module(parse_module(low.ir(stage)), [("x", x)], gpu)
        assert_values(result, np.cumsum(x, axis=1))


def test_running_sums_keep_zeros_and_infinities_across_pieces(on_gpu):
    def function(x):
        return np.cumsum(x, axis=0)

    x = np.full((200, 6), -0.0)
    x[3, 1], x[70, 2], x[5, 3], x[[5, 100], 4], x[[1, 2], 5] = 0, np.nan, np.inf, (1, -1), (1, -1)
    x[140, 3] = -np.inf
    assert_like_numpy(on_gpu(function), function, x)
