"""Views, copies and memory order are NumPy's, whatever is only known when the function runs."""

import itertools

import numpy as np
import pytest
from comparing import assert_same, check_copies, compile_for_device, sample

import tenfold


def flags(array):
    return array.flags.c_contiguous, array.flags.f_contiguous, array.flags.writeable


def check_calls(function, array, selectors):
    """Values, writes, sharing and order, for each run-time array that selects a case."""
    compiled = compile_for_device(function)
    for selector in map(np.array, selectors):
        mine, theirs = array.copy("K"), array.copy("K")
        got, want = compiled(mine, selector), function(theirs, selector)
        assert_same(got, want)
        assert_same(mine, theirs)
        if isinstance(want, np.ndarray):
            assert np.shares_memory(got, mine) == np.shares_memory(want, theirs)
            assert flags(got) == flags(want)


@pytest.mark.parametrize("flatten", [np.ravel, np.ascontiguousarray, lambda a: a.reshape(-1)])
@pytest.mark.parametrize("tell", ["source", "copy", "result"])
def test_a_slice_of_run_time_width(flatten, tell):
    def f(a, k):
        flat = flatten(a[:, : k[0]])
        if tell == "result":
            return flat
        (a if tell == "source" else flat)[...] += 1
        return flat.sum()

    check_calls(f, sample((3, 4)), [[4], [2], [1], [0]])


@pytest.mark.parametrize("order", "CFA")
def test_reshape_follows_numpys_rule(order):
    def f(a, k):
        return a[: k[0], : k[1], :: k[2]].reshape((k[3], -1), order=order)

    cases = itertools.product((1, 2, 4), (1, 2, 3), (1, 2), (1, 2, 4))
    valid = [k for k in cases if k[0] * k[1] * (4 // k[2]) % k[3] == 0]
    check_calls(f, sample((4, 3, 4)).copy("C" if order == "C" else "F"), valid)


def test_reshape_without_a_copy():
    compiled = compile_for_device(lambda a, k: a[:, : k[0]].reshape(-1, copy=False) + 1)
    assert_same(compiled(np.ones((3, 4)), np.array([4])), np.full(12, 2.0))
    with pytest.raises(ValueError, match="copy"):
        compiled(np.ones((3, 4)), np.array([2]))


def test_ravel_after_a_branch():
    def f(m, k):
        if k[0]:
            m = m[::-1]
        flat = m.ravel()
        m += 1
        return flat.sum()

    check_calls(f, sample((4, 10)), [[0], [1]])


def test_a_write_on_a_later_trip():
    def f(a, k):
        flat, total = a[:, : k[0]].ravel(), 0.0
        for i in range(6):
            total += flat[0]
            a[0, 0] += i
        return total

    check_calls(f, sample((3, 4)), [[4], [2]])


def test_a_write_to_a_constant():
    def f(a, k):
        table = np.arange(12.0).reshape(3, 4)
        flat = table[:, : k[0]].ravel()
        table += 1
        return flat.sum()

    check_calls(f, sample(2), [[4], [2]])


def test_a_write_through_another_argument():
    def f(a, b, k):
        flat = a[:, : k[0]].ravel()
        b += 1
        return flat.sum()

    a = np.zeros((3, 4))
    assert compile_for_device(f)(a, a[0], np.array([4])) == 4


def test_earlier_calls_change_no_answer():
    def f(a, k):
        flat = a[:, :k].reshape(-1)
        a += 1
        return flat.sum(), (a[:, ::k] + 1).ravel("K")

    compiled = compile_for_device(f)
    for k in (4, 1, 2, 3, 4):
        assert_same(compiled(sample((2, 4)), k), f(sample((2, 4)), k))


def test_a_copy_that_nothing_can_tell_needs_no_branch():
    def f(a):
        for k in range(1, 8):
            a[k, k] = a[:k, :k].ravel().sum()

    assert "scf.if" not in tenfold.compile(f).lower(np.ones((8, 8))).ir()


@pytest.mark.parametrize(
    "other", [lambda m: m.T, lambda m: m[:, ::-1], lambda m: m[::-1, ::-1]], ids=["T", "1", "01"]
)
@pytest.mark.parametrize("order", "CF")
def test_memory_order_after_a_branch(other, order):
    def f(m, k):
        m = other(m) if k[0] else m
        return m * 2

    def g(m, k):
        for _ in range(k[0]):
            m = other(m)
        return np.stack([m.ravel("K"), m.flatten("A"), (m + 1).reshape(-1, order="A")])

    check_calls(f, sample((3, 3)).copy(order), [[0], [1]])
    check_calls(g, sample((3, 3)).copy(order), [[0], [1], [2], [5]])


def test_flags_at_run_time_extents():
    check_calls(lambda a, k: a[:, : k[0]].flags.c_contiguous, sample((3, 4)), [[4], [2], [0]])


def test_a_selection_may_leave_a_branch():
    def survivors(x):
        for _ in range(12):
            if not len(x):
                break
            x = x[x > 1] / 2
        return x, ((x[x > 0], 1) if x.sum() > 3 else (x, 2))

    for size in (9000, 50):
        check_copies(survivors, np.arange(float(size)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.broadcast_to([7], (2**40, 3)),
        lambda: np.broadcast_to(1j, (2**40, 3)),
        lambda: np.broadcast_to([[1.5, 2], [3, 4]], (2**40, 2, 2)).T,
        lambda: np.lib.stride_tricks.sliding_window_view(range(10**5), 50_000)[::-1],
    ],
)
def test_a_constant_view_is_not_written_out(make):
    got, want = tenfold.compile(lambda x: make())(np.ones(2)), make()
    assert (got.shape, got.strides) == (want.shape, want.strides)
    corner = (slice(-3, None),) * want.ndim
    assert_same(got[corner], want[corner])


def test_a_result_has_the_order_that_the_trips_have_left_it_in():
    def f(z, other):
        for _ in range(7):
            z = z.T * 2 if z[0, 1] > 0 else z + other
        return z

    compiled = compile_for_device(f)
    for seed in range(6):
        z, other = sample((4, 4), seed=seed), sample((4, 4), seed=seed + 1).T
        assert compiled(z, other).strides == f(z, other).strides


@pytest.mark.parametrize(
    "copy", [lambda a: a.copy(), lambda a: np.asarray(a, order="C"), lambda a: a.astype(int, "C")]
)
def test_a_copy_of_picked_columns_has_the_order_that_is_asked_for(copy):
    def f(a):
        columns = copy(a[:, a[0] > 0])
        columns.ravel()[0] = 9
        return columns

    check_copies(f, np.arange(6.0).reshape(2, 3))


def test_any_order_means_contiguous_only_for_astype():
    def f(x):
        x[::2].astype(x.dtype, order="A", copy=False)[0] = 7
        np.asarray(x[::2], order="A")[1] = 8

    check_copies(f, sample(6))
