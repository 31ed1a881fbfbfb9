"""Loops that run as persistent kernels: their values, launches, barriers and errors."""

import math
import re

import numpy as np
import pytest
from alarm import interrupted_after
from comparing import assert_values, check, check_copies, compile_for_device, normal, sample

import tenfold
from tenfold.dialect.module import parse_module, to_text
from tenfold.runtime.cuda.device import gpu as started

pytestmark = pytest.mark.usefixtures("gpu")


def stage(name, function, *arguments):
    return tenfold.compile(function).lower(*arguments, target="cuda").ir(name)


def diffuse(u, steps):
    for _ in range(steps):
        u = u + 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) - 2 * u)
        u = u / np.max(np.abs(u))
    return u


def settle(u, tolerance):
    change = np.abs(u).max()
    while change > tolerance:
        new = 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 0))
        u, change = new, np.abs(new - u).max()
    return u


def relax(f, tolerance):
    u, new, change, steps = np.zeros_like(f), np.zeros_like(f), np.abs(f).max(), 0
    while change > tolerance:
        new[1:-1] = 0.25 * (u[2:] + u[:-2]) + f[1:-1]
        change = np.abs(new - u).max()
        u, new, steps = new, u, steps + 1
    return u, steps, change


@pytest.mark.parametrize("shape", [(9, 20), (70, 90)])
@pytest.mark.parametrize(
    ("loop", "limits"), [(diffuse, (5, 11)), (relax, (1.0, 0.01)), (settle, (1.0, 0.01))]
)
def test_a_loop_is_one_launch_whatever_its_trips(loop, limits, shape, gpu, counts):
    x = normal(shape, np.float32)
    for limit in limits:
        counts.clear()
        got = tenfold.compile(loop)(tenfold.tensor(x, device=gpu), limit)
        assert counts["launches"] == 1 and counts["waits"] <= (loop is relax)  # for `steps`
        want = loop(x, limit)
        assert_values(
            (got[0] if loop is relax else got).numpy(), want[0] if loop is relax else want
        )


@pytest.mark.parametrize(
    ("loop", "limit", "barriers"), [(diffuse, 50, 1), (settle, 0.01, 1), (relax, 0.01, 2)]
)
def test_the_barriers_in_a_trip(loop, limit, barriers):
    text = stage("target", loop, np.empty((256, 256), np.float32), limit)
    assert to_text(parse_module(text)) == text
    trip = re.search(r"scf\.for %trip.*|\} do \{.*", text, re.DOTALL)[0].partition("gpu.poll")[0]
    assert trip.count("tenfold.gpu.sync grid") == barriers


def test_each_warp_adds_up_the_partial_results():
    ptx = stage("ptx", diffuse, np.empty((256, 256), np.float32), 50)
    after_barrier = ptx.split("red.release")[1].split("bar.sync")[1]
    assert "ld.global" in after_barrier and "redux" in after_barrier
    assert ".shared" not in after_barrier


def test_the_barrier_releases_and_acquires():
    """No emulator shows it if these are missing, but on a GPU most loads would be stale."""
    ptx = stage("ptx", diffuse, np.empty((256, 256), np.float32), 50)
    words = re.findall(r"bar\.sync|\bred\.[\w.]+|ld\.acquire[\w.]+|ld\.global\.nc|trap", ptx)
    arrivals = [number for number, word in enumerate(words) if word.startswith("red.")]
    barrier = [
        "bar.sync",
        "red.release.gpu.global.add.u32",
        "ld.acquire.gpu.global.u32",
        "bar.sync",
    ]
    assert arrivals and all(words[number - 1 : number + 3] == barrier for number in arrivals)
    assert "ld.global.nc" not in words and "trap" not in words


def test_one_block_needs_no_barrier_of_the_grid():
    assert "acquire" not in stage("ptx", diffuse, np.empty((16, 16), np.float32), 50)


def test_large_statements_get_launches_of_their_own():
    assert "gpu.join" not in stage("target", diffuse, np.empty((4096, 4096), np.float32), 50)


def normalised(u, steps):
    first = u
    for step in range(steps):
        v = u + 0.5 * u[::-1] + u[3] * first
        top, bottom = v.max(), v.min()
        u = (v - bottom) / (top - bottom + step) * 2
    return u


def normalised_twice_over(u, steps):
    for _ in range(steps):
        for _ in range(steps - 2):
            u = np.roll(u, 5) - 0.5 * u
            u = u / np.abs(u).max()
        if u[0] > 0:
            u = u - u.min()
    return u


@pytest.mark.parametrize("blocks", ["one", "many"])
@pytest.mark.parametrize("function", [normalised, normalised_twice_over])
def test_a_last_statement_that_is_left_to_the_next_trip(function, blocks, request):
    if blocks == "many":
        request.getfixturevalue("on_the_grid")
    u, compiled = normal(1500), compile_for_device(function)
    for steps in (7, 6, 0, 1, 2, 3):
        assert_values(compiled(u, steps), function(u, steps))
    assert "tenfold.select" in stage("fused", function, u, 7)
    assert np.shares_memory(compiled(u, 0), u)


def history(x, picks):
    """Three buffers take turns, and a branch decides which."""
    a, b, c = x + 1, x + 2, x + 3
    for pick in picks:
        new = a + np.roll(b, 1) - c[::-1]
        if pick > 0:
            a, b, c = new, a, b
        else:
            c = new % 7
    return a, b, c


def nested(x, steps):
    counts = np.zeros(steps, np.int64)
    for t in range(steps):
        x = x * 16 + t
        while np.abs(x).max() > 9:
            x = np.trunc(x[::-1] / 2)
            counts[t] += 1
    return x, counts


def rows_and_scans(x, steps):
    for t in range(steps):
        shifted = (x * x + t) % 5 - ((x * x + t) % 5).max(1, keepdims=True)
        x = (shifted + shifted.sum(1, keepdims=True) + np.cumsum(x[0]) + x.T[:, 0]) % 11
    return x


def with_scalar_loops(x, steps):
    total = 0.0
    for _ in range(steps):
        x += x.sum() % 3
        for i in range(1, 20):
            x[i] = (x[i - 1] + x[i]) % 5
            total += x[i]
        x[20:] = (x[20:] + total) % 7
    return total


@pytest.mark.parametrize("blocks", ["one", "many"])
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (history, (sample(700), sample(9))),
        (nested, (sample(600), 5)),
        (rows_and_scans, (sample((40, 40)), 5)),
        (with_scalar_loops, (sample(600), 5)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_values(function, arguments, blocks, request):
    if blocks == "many":
        request.getfixturevalue("on_the_grid")
    compiled = check_copies(function, *arguments, zero_signs=False)
    assert compiled.lower(*arguments).ir("target").count("tenfold.gpu.launch") == 1


def test_arguments_that_overlap(on_the_grid):
    def chase(a, b):
        for _ in range(6):
            a[...] = a % 5 + 1
            b[...] = b * 2

    got, want = sample(1500), sample(1500)
    for function, x in ((compile_for_device(chase), got), (chase, want)):
        function(x[:1000], x[:499:-1])
    assert_values(got, want)


@pytest.mark.parametrize("blocks", ["one", "many"])
@pytest.mark.parametrize("place", ["a scalar", "a kernel", "one thread"])
def test_a_failed_check_keeps_earlier_writes_only(place, blocks, request):
    def fill(table, picks, order):
        for t in range(10**12):
            table[0] += 1
            if place == "a scalar":
                table[1] += math.sqrt(3 - t)
            elif place == "a kernel":
                table[1] += table[0, picks + t]
            else:
                for k in range(1, 9):
                    table[1, order[k] + t] += table[1, order[k - 1]]
            table[2] -= 1

    if blocks == "many":
        request.getfixturevalue("on_the_grid")
    check_copies(fill, sample((3, 600)), np.arange(600) % 597, np.arange(589, 598))


def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        span = slice(starts[row], starts[row + 1])
        y[row] = values[span] @ x[columns[span]]
    return y


def escape_times(c):
    times = np.zeros(c.shape, np.int32)
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            z, n = 0.0, 0
            while abs(z) < 40 and n < 9:
                z, n = z * z + c[i, j], n + 1
            times[i, j] = n
    return times


def with_scratch(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        squares = x[i] * x[i]
        y[i] = squares[::-1] + np.roll(squares, 3)
    return y


def with_scratch_for_scalars(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        scratch = np.empty(30_000)  # far too much for every thread to have
        scratch[0] = x[i]
        for j in range(1, 9):
            scratch[j] = scratch[j - 1] * 0.5 + j
        y[i] = scratch[8]
    return y


def small_vectors(x, y):
    for i in range(len(x)):
        v = x[i] * 2
        y[:, i] = v[::-1] * v.sum()


RAGGED = np.cumsum(np.abs(sample(41, int)))
SPARSE = RAGGED, sample(RAGGED[-1], int), sample(RAGGED[-1], seed=1), sample(10)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (sparse_product, SPARSE),
        (escape_times, (sample((23, 50)) / 4,)),
        (with_scratch, (sample((11, 300)),)),
        (with_scratch_for_scalars, (sample(20),)),
        (small_vectors, (sample((900, 3)), sample((3, 900)))),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_independent_iterations_run_at_once(function, arguments):
    lowered = check_copies(function, *arguments, zero_signs=False).lower(*arguments)
    assert "tenfold.independent" in lowered.ir("fused")
    assert to_text(parse_module(text := lowered.ir("target"))) == text


def test_an_error_in_an_independent_iteration():
    starts, columns, *rest = SPARSE
    with pytest.raises(IndexError, match="index 10 "):
        compile_for_device(sparse_product)(starts, np.where(columns == 9, 10, columns), *rest)


def endless_after_the_error(u):
    bits = np.zeros(len(u), np.int64)
    for i in range(len(u)):
        if u[i] == 0:
            raise ValueError("the first")
        v = u[i]
        while v != 0:
            v //= 2
            bits[i] += 1
    return bits


def long_after_the_error(u):
    sums = np.zeros(len(u))
    for i in range(len(u)):
        if u[i] == 0:
            raise ValueError("the first")
        for _ in range(abs(u[i])):
            sums[i] = np.sin(sums[i]) + 1
    return sums


def two_errors(u):
    copied = np.zeros(len(u), np.int64)
    for i in range(len(u)):
        if u[i] < 0:
            raise ValueError("a later one")
        if u[i] == 0:
            raise ValueError("the first")
        copied[i] = u[i]
    return copied


@pytest.mark.parametrize("function", [endless_after_the_error, long_after_the_error, two_errors])
def test_nothing_after_the_first_error_shows(function):
    with pytest.raises(ValueError, match="the first"):
        compile_for_device(function)(np.array([5, 4, 3, 0] + [-(1 << 60)] * 60))


def shifted(x):
    for i in range(1, len(x)):
        x[i] = x[i - 1] + 1


def overlapping_windows(x):
    for i in range(len(x) // 2 - 2):
        x[2 * i : 2 * i + 3] += i


def transposing(x):
    square = x.reshape(10, 10)
    for i in range(10):
        square[i] = square[:, i] + 1


def by_data(x):
    for i in range(len(x)):
        x[int(abs(x[i])) % 5] = i


def error_after_writes(x):
    for i in range(len(x)):
        x[i] = math.sqrt(x[i] + 8)


def long_rows(x):
    for i in range(12):
        for j in range(8):
            x[10 * j + i] += i * j


@pytest.mark.parametrize(
    "function",
    [shifted, overlapping_windows, transposing, by_data, error_after_writes, long_rows],
)
def test_dependent_iterations_keep_their_order(function):
    text = check_copies(function, sample(100), zero_signs=False).lower(sample(100)).ir("fused")
    assert "\n    } {iterator = #tenfold.independent}" not in text


@pytest.mark.parametrize("size", [100, 3000])
def test_a_signal_stops_an_endless_loop(size, gpu):
    if gpu == "cuda" and "emulated" in started().name:
        pytest.skip("an emulated launch returns only when it is done")

    def endless(x):
        while x[0] > 0:
            x[1:] += 1

    compiled, x = compile_for_device(endless), np.ones(size)
    compiled(np.zeros(size))
    with interrupted_after(0.2):
        compiled(x)
    assert x[1] > 1
    compiled(np.zeros(size))


def test_one_thread_stores_the_result_of_a_block_s_reduction(gpu):
    def extremes(z):
        total = 0.0
        for i in range(7):
            total += z[i:].max() + z[: i + 1].min()
        return total

    check(extremes, sample(4099) * (1 + 2j), ulps=8)
