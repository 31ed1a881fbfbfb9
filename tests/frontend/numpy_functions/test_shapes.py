"""Views, joins and rearrangements: NumPy's values, memory order, sharing and errors."""

from collections import abc

import numpy as np
import pytest
from comparing import assert_same, check, check_copies, compile_for_device, sample
from numpy.lib.stride_tricks import sliding_window_view

X = sample((4, 6))
CUBE = sample((3, 4, 5), np.int32)


def arrays_in(result):
    return (
        [a for item in result for a in arrays_in(item)]
        if type(result) in (tuple, list)
        else [result]
    )


def check_layout(function, *arguments):
    """Also compare what each result shares, and the order of its elements in memory."""
    got, want = compile_for_device(function)(*arguments), function(*arguments)
    assert_same(got, want)
    for one, other in zip(arrays_in(got), arrays_in(want), strict=True):
        for flag in ("c_contiguous", "f_contiguous", "writeable"):
            assert getattr(one.flags, flag) == getattr(other.flags, flag), flag
        assert np.shares_memory(one, arguments[0]) == np.shares_memory(other, arguments[0])


VIEWS = {
    "flips": lambda x: (np.flip(x), np.flip(x, 1), np.fliplr(x), np.flipud(x), np.rot90(x, 3)),
    "transposes": lambda x: (np.permute_dims(x), np.linalg.matrix_transpose(x)),
    "diagonals": lambda x: (x.diagonal(1), np.diagonal(x, -1), np.diag(x), np.linalg.diagonal(x)),
    "windows": lambda x: (sliding_window_view(x, (2, 3)), sliding_window_view(x, 2, axis=0)),
    "splits": lambda x: (np.split(x, [1, 3], 1), np.array_split(x, 3), np.hsplit(x, 2)),
    "more splits": lambda x: (np.vsplit(x, 2), np.dsplit(x[None], 2), np.unstack(x, axis=1)),
    "atleast": lambda x: (np.atleast_1d(x), np.atleast_2d(x[0], x), np.atleast_3d(x)),
    "ravel": lambda x: (x.ravel(), np.ravel(x, "F"), x.ravel("K"), x.ravel("A"), x.flatten()),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(name):
    for x in (X, X.T, sample((8, 6))[::-2]):
        check_layout(VIEWS[name], x)


COPIES = {
    "concatenate": lambda x: (np.concatenate([x, x[:1] * 2]), np.concatenate((x, x), axis=-1)),
    "concatenate flat": lambda x: np.concatenate([x, x[0].astype("i1"), 2], None, dtype="f4"),
    "stack": lambda x: (np.stack([x, -x], 1), np.stack([x[0, 0], 1])),
    "stacks": lambda x: (np.vstack([x, x[0]]), np.hstack([x[0], 1]), np.dstack([x, x])),
    "columns": lambda x: (np.column_stack([x[:, 0], x]), np.append(x, [1, 2])),
    "block": lambda x: np.block([[x, x[:, :1]], [x[0], 1]]),
    "roll": lambda x: (np.roll(x, 7), np.roll(x, (1, -2), (0, 1)), np.roll(x, 0, 0)),
    "tile": lambda x: (np.tile(x, 2), np.tile(x[0], (2, 1, 3)), np.tile(x, 1), np.resize(x, 31)),
    "repeat": lambda x: (np.repeat(x, 2), x.repeat(3, axis=0), x.repeat(0, 1)),
    "diff": lambda x: (np.diff(x), np.diff(x > 0, 2, axis=0), np.diff(x, prepend=0, append=x)),
    "triangles": lambda x: (np.tril(x), np.triu(x, 1), np.tril(x[0] > 0, -1)),
    "diag": lambda x: (np.diag(x[0]), np.diag(x[0], -2), np.diagflat(x[:2, :2], 1)),
    "meshgrid": lambda x: (np.meshgrid(x[0], x[:, 0]), np.meshgrid(x, [1, 2], sparse=True)),
    "pad": lambda x: (np.pad(x, 1), np.pad(x, ((0, 2), (1, 0)), constant_values=[(1, 2), (3, 4)])),
}


@pytest.mark.parametrize("name", COPIES)
def test_copies(name):
    for x in (X, X.T):
        check_layout(COPIES[name], x)


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
def test_pad_modes(mode):
    check_layout(lambda x: (np.pad(x, ((1, 3), (2, 0)), mode), np.pad(x[0, :1], 2, mode)), X)
    check(lambda x: np.pad(x, (9, 13), mode), X[0, :3])


def test_other_ranks_and_scalars():
    check_layout(lambda x: (np.diagonal(x, 1, 2, 0), np.rot90(x, 1, (2, 0)), np.triu(x)), CUBE)
    check(lambda x: (np.unstack(x), np.flip(x[0]), np.ravel(x[0]), np.tile(x[0], 2)), X[0, :2])
    check(lambda x, s: (np.pad(x, 1, constant_values=s), np.atleast_1d(s)), X[0], 0.5)
    check(lambda x: (x[0].T, x[0].reshape(()), np.split(ary=x, indices_or_sections=2)), X[0])
    check(lambda x: np.broadcast_arrays(x[:, :1], x[0], 2.0), X)
    check(lambda x: (np.concatenate([x[:0], x]), np.roll(x[:0], 1), np.tile(x[:0], 2)), X)


def test_amounts_from_arrays():
    check(lambda x: (x.repeat([1, 0, 2, 1], axis=0), np.roll(x, x[0, 0], 1)), X.astype(int))


def test_concatenate_into_out():
    check_copies(lambda x, out: np.concatenate([x, x], out=out) is out, X, np.zeros((8, 6), "f4"))


def fill_diagonals(tall, square, cube):
    np.fill_diagonal(tall, [1, 2, 3, 4], wrap=True)
    np.fill_diagonal(square, square[0, 1])
    np.fill_diagonal(square[1:].T, [7, 8])
    np.fill_diagonal(cube, 0.5)


def write_through_views(x):
    np.split(x, 2)[1][0] = 1
    np.rot90(x)[0] += 2
    x.ravel()[::5] = 3
    x.T.ravel()[0] = 4  # a copy
    x.flat[1::7] = [5, 6]
    x.T.flat[2] = 7
    x.view(np.uint64)[3] ^= 1 << 63
    return x.T.flat[3:9], x.flat[4]


def test_writes():
    check_copies(fill_diagonals, sample((7, 3)), sample((4, 4)), sample((2, 2, 2)))
    check_copies(write_through_views, X)


def test_view_as_another_dtype():
    check_layout(lambda x: (x.view(np.int64), x.T.view("u8") >> 52, (x > 0).view(np.uint8)), X)
    check(lambda x: (x[0, 0].view(np.int64), x.view()), X)
    check(lambda x: x.view(np.uint8), X)


ERRORS = [
    lambda x: np.concatenate([x, x.T]),
    lambda x: np.concatenate([x, x[0]]),
    lambda x: np.concatenate([x[0, 0], x[0, 1]]),
    lambda x: np.concatenate([x, x], axis=2),
    lambda x: np.concatenate([x, x], dtype=int),
    lambda x: np.stack([x, x[1:]]),
    lambda x: np.vstack(row for row in x),
    lambda x: np.split(x, 3),
    lambda x: np.pad(x, -1),
    lambda x: np.pad(x, 1.5),
    lambda x: np.pad(x, 1, "none"),
    lambda x: np.pad(x, 1, "edge", constant_values=1),
    lambda x: np.pad(x[:0], 1, "wrap"),
    lambda x: np.repeat(x, -1),
    lambda x: np.repeat(x, [1, 2], 0),
    lambda x: np.diff(x, -1),
    lambda x: np.diff(x, prepend=None),
    lambda x: np.diag(x[None]),
    lambda x: sliding_window_view(x, 9, 0),
    lambda x: np.diagonal(x).fill(0),
]


@pytest.mark.parametrize("function", ERRORS)
def test_errors(function):
    check_copies(function, X)


def constructors(x):
    n = len(x)
    grid = np.indices((n, 2))[0] + np.mgrid[:n, :2][1] + np.ogrid[:n, :2][0]
    table = (
        np.fromfunction(lambda i, j: i * x[0] + j, (n, 2)) + np.eye(n, 2) + np.identity(n)[:, :2]
    )
    scratch = np.ndarray((n,), np.float32)
    scratch[:] = x
    return (x * np.arange(n, like=x) + np.linspace(0, 1, n))[:, None] + grid + table, scratch


def test_constructors_need_no_new_code_for_a_new_size():
    compiled = check(constructors, sample(20))
    assert_same(compiled(sample(33)), constructors(sample(33)))
    assert compiled.cache_info().compiles == 1


def written_constants(x):
    a = np.arange(6.0)
    before, early = a[::2], a * x
    a[0] = 9  # NumPy's own write
    middle = a + x
    before[1] = x[0]
    a[5] = 7
    return early, middle, before, a[::-1], a.reshape(2, 3).T


def test_views_of_constants_see_every_write():
    check(written_constants, X[0])


def test_new_sizes_need_no_new_code():
    def function(x):
        return np.concatenate([np.pad(x, 3, "reflect"), np.roll(x, 5), np.tile(x, 7)])

    compiled = check(function, sample(20))
    assert_same(compiled(sample(33)), function(sample(33)))
    assert compiled.cache_info().compiles == 1


def test_a_scalar_is_not_a_sequence():
    def traits(value):
        kinds = (abc.Iterable, abc.Sized, abc.Container, abc.Hashable)
        return [isinstance(value, kind) for kind in kinds], hasattr(value, "__len__")

    check(lambda x, s: (traits(x), traits(x[0, 0]), traits(s), traits(x[0, 0, ...])), X, X[0, 0])
    check_copies(lambda x: list(x[0, 0]), X)
    check_copies(lambda x: len(x[0, 0]), X)


def test_r_and_c():
    check(lambda x: (np.r_[0, x[0], 2:4, x[1, 1]], np.c_[x, x[:, 0]]), X.astype(np.float32))


def test_array_namespace():
    check(lambda x: x.__array_namespace__().concat([x, x]), X)


@pytest.mark.parametrize("shift", [np.uint64(2**64 - 3), np.int8(-100), np.int64(2 - 2**63)])
def test_roll_by_an_element_of_any_integer_dtype(shift):
    check(lambda x, shifts: np.roll(x, shifts[0]), np.arange(300), np.array([shift]))


def test_a_scatter_through_a_view_of_bools_leaves_other_bytes_alone():
    def mark(x, places):
        x.view(bool)[places] = True
        np.logical_xor.at(x.view(bool), places + 1, True)

    check_copies(mark, np.arange(9, dtype=np.uint8), np.array([0, 4, 4]))


def test_filling_a_scalar_changes_nothing():
    check_copies(lambda x: x[0].fill(7), np.arange(3))
