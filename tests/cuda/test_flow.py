"""Loops, branches and run-time extents on a GPU: their values, errors, launches and waits."""

import itertools
import math

import numpy as np
import pytest
import scipy.special
from alarm import interrupted_after
from comparing import REALS, assert_same, assert_values, check_copies, compile_for_device, sample
from xdsl.ir import Block

import tenfold
from tenfold.cli.run import run_module
from tenfold.codegen.cuda import host_arithmetic
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.module import parse_module, to_text
from tenfold.dialect.primitives import PRIMITIVES, SCIPY_UFUNCS
from tenfold.dialect.types import element_type
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.runtime.cpu import scalar_math
from tenfold.runtime.cuda import scalars
from tenfold.runtime.dtypes import kind_of

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture
def on_host(monkeypatch):
    """As if the statements were too large for a persistent kernel."""
    monkeypatch.setattr(GPU, "persistent_blocks", {-1: 1})


@pytest.fixture(params=["on_host", "in_one_block", "on_the_grid"])
def either_way(request):
    if request.param != "in_one_block":
        request.getfixturevalue(request.param)


def wave(now, source):
    before, probe, energy = now.copy(), np.zeros(len(source)), 0.0
    for t in range(len(source)):
        after = now - before + np.roll(now, 1)
        after[10] += source[t]
        before, now = now, after
        probe[t] = now[20]
        if t % 3 == 0:
            energy += np.abs(now).max()
    return now, probe, energy


def test_a_time_loop_on_the_host_never_waits(gpu, counts, on_host):
    arguments = sample(50), sample(9)
    tensors = [tenfold.tensor(x, device=gpu) for x in arguments]
    results = tenfold.compile(wave)(*tensors)
    assert counts["launches"] > 9 and counts["waits"] == 0
    for got, want in zip(results, wave(*arguments), strict=True):
        assert_values(got.numpy(), want)


@pytest.mark.parametrize("stage", ["loops", "target"])
def test_runs_from_the_text_of_a_stage(stage, gpu):
    arguments = sample(50), sample(9)
    text = tenfold.compile(wave).lower(*arguments, target="cuda").ir(stage)
    assert to_text(parse_module(text)) == text
    results = run_module(parse_module(text), [("", x) for x in arguments], gpu)
    for got, want in zip(results, wave(*arguments), strict=True):
        assert_values(got, want)


def test_data_steers_the_loop(either_way):
    def halve(x, limit):
        steps, total = 0, np.float32(0)
        while x.max() > limit:
            if x[steps] > 0:
                x = x / 2
            else:
                x = x - 1
                total -= 1
            total += x[0]
            steps += 1
        return x, steps, total

    compiled = check_copies(halve, sample(50, np.float32), 0.25)
    x = sample(50, np.float32)
    assert_same(compiled(x, 100.0), halve(x, 100.0))
    assert np.shares_memory(compiled(x, 100.0)[0], x)


def edit_distance(a, b, cost):
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            swap = 0 if a[i - 1] == b[j - 1] else 1
            cost[i, j] = min(cost[i - 1, j] + 1, cost[i, j - 1] + 1, cost[i - 1, j - 1] + swap)


def test_element_loops_are_one_launch(gpu, counts):
    a, b, cost = sample(9, np.int8) % 3, sample(8, np.int8, 1) % 3, np.indices((10, 9)).sum(0)
    tensors = [tenfold.tensor(x, device=gpu) for x in (a, b, cost)]
    tenfold.compile(edit_distance)(*tensors)
    assert counts["launches"] == 1 and counts["waits"] <= 1
    edit_distance(a, b, cost)
    assert_values(tensors[2].numpy(), cost)


def test_tiny_kernels_join_their_loop(counts):
    def orbit(path, velocity):
        for t in range(1, len(path)):
            path[t] = path[t - 1] + velocity
            velocity -= path[t] * (path[t] @ velocity > 0)

    check_copies(orbit, sample((20, 3)), sample(3, seed=1))
    assert counts["launches"] == 2  # one for each call


def test_long_loops_run_in_strips(monkeypatch, counts):
    def walk(x):
        total, n, steps = 0.0, int(x[0]), 0
        for i in range(len(x) - 1, 0, -2):
            total = total / 2 + x[i]
        while n != 1 and steps < len(x):
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            x[steps] = n
            steps += 1
        return total, n, steps

    monkeypatch.setattr(GPU, "trips_per_launch", 4)
    check_copies(walk, np.arange(27.0, 50))
    assert counts["launches"] > 2 * (11 // 4 + 23 // 5)


def test_a_signal_stops_an_endless_loop(monkeypatch):
    def endless(x):
        while x[0] > 0:
            x[1] += 1

    monkeypatch.setattr(GPU, "trips_per_launch", 16)
    compiled, x = compile_for_device(endless), np.array([1.0, 0.0])
    compiled(np.zeros(2))
    with interrupted_after(0.1):
        compiled(x)
    assert x[1] > 0


def test_an_error_stops_an_element_loop():
    def count(totals, labels):
        for i in range(len(labels)):
            totals[0] += 1
            totals[labels[i]] += 10
        totals[1] = -1

    compiled = check_copies(count, np.zeros(6), np.array([1, 2, 3, -1, 2, 10**12, 4, 5]))
    with pytest.raises(IndexError, match="index 7 "):
        compiled(np.zeros(6), np.array([1, 2, 3, -1, 2, 7, 8, 9]))


@pytest.mark.parametrize("bad", ["row", "gather"])
def test_an_error_stops_the_kernels_after_it(bad, either_way):
    def shuffle(table, rows, picks, steps):
        for t in range(steps):
            table[0] += 1
            table[rows[t % 6]] += table[1, picks[t % 6]]
            table[2] -= 1

    rows, picks = np.arange(3, 9), sample((6, 40), np.int64)
    (rows if bad == "row" else picks)[4] = 10**12
    check_copies(shuffle, sample((9, 40)), rows, picks, 10**12)


def test_the_first_error_wins_whoever_finds_it():
    def fail(x, k, scale):
        x[k[0]] = 1
        x[:] = x * math.sqrt(scale)

    compiled, x = compile_for_device(fail), np.zeros(40)
    with pytest.raises(IndexError):
        compiled(x, np.array([40]), -1.0)
    with pytest.raises(ValueError, match="domain"):
        compiled(x, np.array([3]), -1.0)
    assert_values(x, np.eye(40)[3])


def test_extents_that_change_down_to_nothing(either_way):
    def triangle(a):
        sums = np.zeros(len(a))
        for k in range(len(a)):
            a[k + 1 :, k:] -= a[k, k:]
            sums[k] = a[k + 1 :, k].sum() + a[k, :k] @ sums[:k] % 7
        return sums

    check_copies(triangle, sample((7, 7)), zero_signs=False)


@pytest.mark.parametrize("as_tensors", [False, True])
def test_results_with_run_time_layouts(as_tensors, gpu, either_way):
    def cut(x, k):
        doubled = x * 2
        return x[k[0] :, ::-1], doubled[: k[0]], doubled[1 : k[0], 2], x[: k[0]] + 1

    compiled, x = compile_for_device(cut), sample((6, 5))[::-1]
    for k in ([0], [4], [6]):
        given = tenfold.tensor(x, device=gpu) if as_tensors else x
        results = compiled(given, np.array(k))
        for got, want in zip(results, cut(x, k), strict=True):
            assert_values(got.numpy() if as_tensors else got, want)
        if k == [4]:
            results[0][0, 0], results[1][1, 2] = 50, 60
            assert (given[4, 4].item(), results[2][0].item()) == (50, 60)


def test_results_that_turn_out_to_be_one_array(either_way):
    def grow(x, k):
        first = last = x * 2
        for _ in range(k[0]):
            last = last + 1
        return first, last

    compiled = check_copies(grow, sample(40), np.array([2]))
    assert np.shares_memory(*compiled(sample(40), np.array([0])))


def test_scatters_of_a_run_time_length_are_parallel(either_way):
    def scatter(table, counts, targets, values):
        for t in range(len(counts)):
            some, terms = targets[: counts[t]], values[: counts[t]]
            np.add.at(table[t], some, terms)
            table[t + 1, some] = terms + t
            np.maximum.at(table[t + 2], some, terms)

    arguments = sample((7, 20)), np.array([3, 0, 150, 1, 80]), sample(150, int), sample(150, seed=1)
    compiled = check_copies(scatter, *arguments, zero_signs=False)
    assert compiled.lower(*arguments).ir("target").count("tenfold.atomic") > 5


def edge_values(dtype):
    if kind_of(dtype) == "f":
        return np.array([0.0, -0.0, 0.3, 0.5, -1.5, 7.0, np.inf, np.nan]).astype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([0, 1, 7, 65, -1 if limits.min else 2, limits.min, limits.max], dtype)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_host_computes_as_numpy_does(name):
    primitive, scope = PRIMITIVES[name], {"scalars": scalars, "scalar_math": scalar_math}

    def named(expression):
        scope["f"] = eval(expression, scope)
        return "f"

    oracle = {
        "select": np.where,
        "byteswap": lambda x: x.byteswap(),
        "frexp_mantissa": lambda x: np.frexp(x)[0],
        "frexp_exponent": lambda x: np.frexp(x)[1],
    }.get(name) or getattr(scipy.special if name in SCIPY_UFUNCS else np, name, None)
    for dtype in REALS:
        if kind_of(dtype) not in primitive.kinds or (kind_of(dtype), dtype.itemsize) == ("f", 2):
            continue
        dtypes = [dtype if code == "T" else np.dtype(code) for code in primitive.operand_codes]
        op = ELEMENTWISE_OPS[name].of(*Block(arg_types=map(element_type, dtypes)).args)
        operands = "abc"[: len(dtypes)]
        source = host_arithmetic.expression_of(op, operands, named)
        compute = eval(f"lambda {', '.join(operands)}: {source}", scope)
        rows = list(itertools.product(*map(edge_values, dtypes)))
        if name == "power" and dtype.kind == "i":
            rows = [row for row in rows if row[1] >= 0]
        with np.errstate(all="ignore"):
            want = np.array([oracle(*row) for row in rows], primitive.result_dtype(dtype))
        got = [compute(*map(scalars.on_host, row)) for row in rows]
        assert_values(np.array(got, want.dtype), want, ulps=16 if name in SCIPY_UFUNCS else 0)
