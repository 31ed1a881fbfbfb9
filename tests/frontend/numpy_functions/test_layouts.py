"""Shapes, strides, byte orders, views and the layout of results."""

import itertools

import numpy as np
import pytest
from comparing import (
    assert_same,
    check,
    check_copies,
    check_with,
    compile_for_device,
    kernel_count,
    normal,
    refusal,
    sample,
)

LAYOUTS = {
    "c": lambda a: a,
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "stepped": lambda a: a.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": lambda a: np.frombuffer(bytearray(b"-" + a.tobytes()), a.dtype, offset=1).reshape(
        a.shape
    ),
    "field": lambda a: np.rec.fromarrays([a.astype("u1"), a], names="a,b").view(np.ndarray)["b"],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_any_layout_is_read_and_written(layout, dtype):
    def function(x, row):
        doubled = x * 2 + row
        x[1:] += 3
        return doubled, x.T[::2]

    check_with(function, lambda: (layout(sample((19, 37), dtype)), sample(37, dtype)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("formula", [lambda x: x + x * x, np.sqrt], ids=["light", "heavy"])
def test_every_length_writes_just_its_own_elements(dtype, formula):
    def function(x, out):
        out[...] = (
            formula(x) * formula(x + 1) / formula(x + 2) if formula is np.sqrt else formula(x)
        )

    compiled = compile_for_device(function)
    for length in (*range(70), 129, 257):
        x = np.arange(length).astype(dtype)
        got, want = np.ones(length + 140, dtype), np.ones(length + 140, dtype)
        compiled(x, got[3 : length + 3])
        with np.errstate(all="ignore"):
            function(x, want[3 : length + 3])
        if formula is not np.sqrt or dtype is not np.uint8:
            assert_same(got, want)
        assert (got[length + 3 :] == 1).all()


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 1), (1, 70)],
        [(3, 1, 40), (1, 21, 40)],
        [(1000, 3), (3,)],
        [(999, 2), (999, 1)],
        [(7, 33, 4), (7, 1, 4)],
        [(2, 3, 1, 5, 1, 2), (3, 4, 1, 6, 2)],
        [(), (4,)],
        [(0, 3), (3,)],
        [(4, 0), (1, 1)],
        [(2, 70_000), (70_000,)],
        [(70_000, 5), (5,)],
    ],
    ids=str,
)
def test_broadcasting(shapes):
    a, b = (normal(shape, np.float32, seed) for seed, shape in enumerate(shapes))
    check(lambda a, b: (a - b, a > b), a, b)
    check(lambda a, b: np.exp(b) * np.exp(a), a, b, ulps=8)
    assert kernel_count(lambda a, b: np.exp(b) * np.exp(a) + b, a, b) == 1


def test_transposed_operand():
    check(lambda a, b: a + b.T, sample((301, 1003)), sample((1003, 301)))
    check(lambda a, b: a + b.T, sample((500, 3)), sample((3, 500)))


def test_results_follow_the_memory_order_of_inputs():
    def function(a, b):
        return a + b, np.where(a > 0, b, 0), b.astype(np.float32), np.zeros_like(a), a.copy()

    compiled = compile_for_device(function)
    arrays = [
        np.ones([(2, 3, 4)[axis] for axis in order]).transpose(np.argsort(order))
        for order in itertools.permutations(range(3))
    ]
    for a, b in [*zip(arrays, arrays, strict=True), (arrays[5], arrays[0]), (arrays[3], arrays[4])]:
        for got, want in zip(compiled(a, b), function(a, b), strict=True):
            assert got.strides == want.strides
    assert compiled(arrays[5], np.ones(4))[0].flags.f_contiguous


def test_results_are_ordinary_arrays():
    result = compile_for_device(lambda x: x + 1)(np.arange(5.0))
    assert result.flags.owndata and result.flags.writeable and result.base is None
    result.resize(100_000, refcheck=False)
    assert result[:6].tolist() == [1, 2, 3, 4, 5, 0]


def test_returned_views_share_memory():
    @compile_for_device
    def views(x):
        y = x * 2
        return x, x[::-1, 1], y, y.T, y, np.broadcast_to(y, (2, 3, 4))

    x = sample((3, 4))[::-1]
    same, column, y, transposed, again, repeated = views(x)
    assert same is x and again is y
    assert np.shares_memory(column, x) and np.shares_memory(transposed, y)
    assert_same(column, x[::-1, 1])
    assert not repeated.flags.writeable


def test_views():
    def function(x):
        y = x + 1
        flat = y.T.reshape(-1)
        return (
            y[1, ::-2, None],
            y[..., 2] * x.swapaxes(0, 2)[0].T,
            flat[5:] - flat[:-5],
            np.expand_dims(y, 1).squeeze().reshape(6, 4, order="F"),
            [row * 2 for row in x[0]],
            y[1, 2, 3],
        )

    check(function, sample((2, 3, 4)))


def test_constructors_and_constants():
    def function(x, s):
        table = np.linspace(0, 1, 4) ** 2
        before = x * table
        table[1:3] = 5
        out = np.zeros((2, 4), np.float32)
        out[0] = before + x * table
        table += x
        return out, table, np.full(3, s), np.ones_like(x, int), np.array([x, -x]), x + [1, 2, 3, 4]  # noqa: RUF005

    check(function, sample(4), 2.5)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize("fill", [(1,), (1, 1, 1), (1, 1, 3), (2, 1, 3), (4,)])
def test_a_fill_value_broadcasts_as_in_an_assignment(shape, fill):
    for function in (lambda a, x: np.full(a.shape, x), lambda a, x: np.full_like(a, x)):
        check_copies(function, np.zeros(shape, np.float32), sample(fill))


def test_a_returned_constant_is_new_on_each_call():
    compiled = compile_for_device(lambda: np.arange(4.0))
    compiled()[:] = -1
    assert compiled().tolist() == [0, 1, 2, 3]


def test_subclasses(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(4,))
    compile_for_device(lambda x: np.add(x, 2, out=x))(mapped)
    assert mapped.tolist() == [2] * 4
    assert "MaskedArray" in refusal(lambda x: x + 1, np.ma.array([1.0, 2.0], mask=[0, 1]))
    assert "matrix" in refusal(lambda x: x * x, np.eye(2).view(np.matrix))


def test_none_fills_floats_with_nan():
    check(lambda x: (np.full(3, None, float) + x[0], np.full_like(x, None)), np.ones(3))
