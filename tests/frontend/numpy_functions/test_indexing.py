"""Index arrays, run-time indices and masks, read and written."""

import operator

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

CUBE = np.arange(60.0).reshape(3, 4, 5)
I = np.array([[2, -1, 0], [1, 1, -3]])  # noqa: E741
J = np.array([0, -2, 2], np.int8)
X = sample((6, 5))
V = normal(9)

KEYS = {
    "first axis": lambda i, j: i,
    "middle axis": lambda i, j: np.s_[::-1, i],
    "last axis": lambda i, j: np.s_[..., j],
    "side by side": lambda i, j: np.s_[1:, i, j],
    "apart": lambda i, j: np.s_[i, 1:3, j],
    "apart from an int": lambda i, j: np.s_[1, :, j],
    "apart by None": lambda i, j: np.s_[:, j, None, j],
    "apart by an empty ellipsis": lambda i, j: np.s_[:, j, ..., j],
    "lists": lambda i, j: ([0, 2], slice(None), [[-1], [j[0]]]),
    "a range": lambda i, j: (np.arange(3), j),
    "a constant mask": lambda i, j: (slice(None), np.array([True, False, True, True]), j),
    "a bool": lambda i, j: (j, True),
    "no elements": lambda i, j: (slice(None), []),
    "a run-time row": lambda i, j: (slice(None), j[1]),
    "a run-time element": lambda i, j: (j[0], 1, i[0, 1]),
    "a 0-d array": lambda i, j: j[1, ...],
    "ix_": lambda i, j: np.ix_(j, [0, 3], i[0]),
}


@pytest.mark.parametrize("name", KEYS)
def test_keys(name):
    def read_then_write(x, i, j):
        key = KEYS[name](i, j)
        read = x[key].copy("K")
        x[key] = -np.arange(read.size).reshape(read.shape)
        return read, read.strides if read.size else None

    check_copies(read_then_write, CUBE, I, J)


def test_updates_apply_once_to_repeated_indices():
    def update(x, i):
        x[i] += 1
        x[0, i] = x[0, 1:4]
        x[:, i[0]] *= 2

    check_copies(update, X, I)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_bounds_are_checked_before_anything_is_written(dtype):
    def store(x, i):
        x[0] = 100
        x[i] = 7
        x[1] = 100

    compiled = check_copies(store, V, np.array([3, 9, 4], dtype))
    with pytest.raises(IndexError, match="index 11 is out of bounds for axis 0 with size 9"):
        compiled(V.copy(), np.array([3, 11, 4], dtype))
    for last in (-9, -10):
        x, want, index = V.copy(), V.copy(), np.array([3, 4, last]).astype(dtype)
        try:
            store(want, index)
        except IndexError:
            with pytest.raises(IndexError):
                compiled(x, index)
        else:
            compiled(x, index)
        assert_same(x, want)


def test_an_integer_argument_needs_no_new_trace():
    def swap(x, i, j):
        x[i], x[j] = x[j], x[i]
        return x[i]

    compiled = check_copies(swap, V, np.int64(1), np.int32(-1))
    assert compiled(V.copy(), np.int64(4), np.int32(2)) == V[2]
    assert compiled.cache_info().traces == 1
    assert np.shares_memory(compile_for_device(lambda x, i: x[i])(X, np.int64(2)), X[2])


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("write", [np.add.at, operator.setitem])
def test_a_lone_write_at_a_computed_index(rows, write):
    def function(x, a):
        y = np.sort(x)  # no kernel makes it, so the write joins the check of its index
        write(y, a.astype(int) % rows, a[0, 0])
        return y

    check(function, np.ones((rows, 1)), np.full((1, 1), 5.0))


def test_a_row_at_a_run_time_index_is_a_view():
    def function(x, j):
        row = x[j[1]]
        row[1:] += 1
        x[:, 0] = 5
        row[j[2]] = 8
        return row[::-1]

    check_copies(function, X, J)
    check_copies(lambda z, j: (function(z, j), z[j[0]].imag, z[j]), X * (1 + 2j), J)


def test_foreign_layouts():
    def function(x, i):
        x[i, 0] = x[i, 1]
        np.add.at(x, i, 1)
        return x[i[0, 0]] + 1

    check_copies(function, X.astype(">f8"), I.astype(">i2"))


def test_new_sizes_need_no_new_code():
    compiled = check(lambda x, i: x[np.arange(len(i)), i] + x.take(i, mode="clip"), X, np.arange(5))
    compiled(sample((9, 7)), np.arange(7))
    assert compiled.cache_info().compiles == 1


FUNCTIONS = {
    "take": lambda x, i: (np.take(x, i), x.take(i, 1), x.take(i[0, 0], 0), x.take([], 0)),
    "take modes": lambda x, i: (x.take(i * 9, 0, mode="wrap"), x.take(i * 9, 1, mode="clip")),
    "take out": lambda x, i: np.take(x[0], i[0], out=x[1, :3]),
    "take_along_axis": lambda x, i: (
        np.take_along_axis(x[:2], i, 1),
        np.take_along_axis(x, i[0], None),
    ),
    "put_along_axis": lambda x, i: np.put_along_axis(x[:, :3], i, [1, 2, 3], 0),
    "put": lambda x, i: (np.put(x, i, [1, 2]), x.T.put(i * 20, 3, mode="wrap")),
    "add.at": lambda x, i: (np.add.at(x, i, x[0] + 1), np.subtract.at(x, (i, i), 1)),
    "other at": lambda x, i: (np.multiply.at(x[0], i, 2), np.maximum.at(x, (1, i), i * 9.0)),
    "at on a constant": lambda x, i: (h := np.zeros(4, np.uint8), np.add.at(h, i, 1)),
    "at under a mask": lambda x, i: np.add.at(x, x > 0, 2),
    "unravel_index": lambda x, i: (
        np.unravel_index(x.argmax(), x.shape),
        np.unravel_index(i + 3, (2, 3), "F"),
    ),
    "constant indices": lambda x, i: (x[np.triu_indices_from(x, 1)], np.delete(x, [0, -2], 1)),
    "putmask": lambda x, i: (np.putmask(x, x > 0, x * 2), np.putmask(x, x < -5, [1, 2])),
    "place": lambda x, i: (np.place(x, x > 0, [1, 2, 3]), np.place(x, x < 0, 9)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    check_copies(FUNCTIONS[name], X, I)


MASKED = [
    "x[x > 0] = 0",
    "x[m] *= 2",
    "x[m] = x[m] * x[m] + y[m]",
    "x[y > 5] = np.sqrt(y[y > 5]).astype(np.float32)",
    "picked = y[m]; x[~m] = 1; y += 1; x[m] = picked",
    "x[m[:, 0], :] = y[0]",
    "x[:, m[0]] = y[:, :1]",
    "r = m[:, 0]; x[r] = y[r] / (1 + abs(y[r][:, :1])) + x[r, 1][:, None] + y[0]",
    "r = m[:, 0]; x[r, 0] -= y[r].sum(axis=1)",
    "x[x[0, 0] > 0] = 3",
    "x[m] = np.arange(14)",
    "x[m] = np.arange(3)",
    "x[np.tri(6, 5, dtype=bool)] = -np.inf; y[np.arange(6) > 3] = x[0, 1]",
    "x[0, 0] = np.count_nonzero(y[m])",
    "n = y.astype(int); x[n >= 0] = 2 ** n[n >= 0]",
    "n = y.astype(int); ok = abs(n) < 5; x[ok] = y[0][n[ok]]",
    "n = y.astype(int); n[m] += 0.5",
    "x[m[:2]] = 0",
]


@pytest.mark.parametrize("statement", MASKED)
def test_updates_under_a_mask(statement):
    scope = {"np": np, "__name__": __name__}
    exec(f"def update(x, y, m): {statement}", scope)
    check_copies(
        scope["update"], X, sample((6, 5), seed=1), np.arange(30).reshape(6, 5) % 7 % 2 > 0
    )


def test_a_masked_update_is_one_kernel():
    def update(z, c):
        alive = abs(z) < 2
        z[alive] = z[alive] * z[alive] + c[alive]

    assert kernel_count(update, V, V.copy()) == 1


def test_reductions_of_a_selection():
    def function(x):
        s = x[x > 0]
        rows = x[x[:, 0] > 0]
        wholes = s.sum(), np.mean(s), s.min(), s.max(), s.var(), s.std(ddof=1), (s > 8).any()
        return wholes, rows.mean(axis=0), rows.max(0, keepdims=True), rows.sum(1).prod()

    check(function, X, ulps=4)
    check_copies(lambda x: x[x > 99].max(), X)


def changed_mask(x, m):
    picked = x[m]
    m[0] = True
    x[m] = picked


@pytest.mark.parametrize(
    "function",
    [
        lambda x, m: (x[m], len(x[m]), x[m].shape, x[m][0], np.where(m), x[None][[0], m]),
        lambda x, m: x[m] + x,
        lambda x, m: x[m] * list(range(9)),
        lambda x, m: x[m] + x[~m],
        lambda x, m: x.__setitem__(slice(None), x[m]),
        changed_mask,
    ],
)
def test_uses_of_a_selection_that_need_its_length(function):
    check_copies(function, V, V > 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i * 0.5],
        lambda x, i: x[1.5],
        lambda x, i: np.unravel_index(i, (2, 2)),
        lambda x, i: x[i, i, i],
        lambda x, i: x[i, i.T],
        lambda x, i: x[..., i, ...],
        lambda x, i: x[[0, 6]],
        lambda x, i: x[:0][i],
        lambda x, i: x[i + 9, :0],
        lambda x, i: x[np.ones(3, bool)],
        lambda x, i: x.take(i * 0.5),
        lambda x, i: x.__setitem__(i, np.ones(4)),
        lambda x, i: np.broadcast_to(x, (6, 5)).__setitem__(i, 0),
        lambda x, i: i.astype(np.int8).__setitem__([0], 300),
    ],
)
def test_errors(function):
    check_copies(function, X, I)


@pytest.mark.parametrize("name", ["min", "sum"])
@pytest.mark.parametrize("limit", [2, 99])
def test_a_selection_reduced_from_its_first_element(name, limit):
    check_copies(lambda x: getattr(x[x > limit], name)(initial=None), np.arange(9))
