"""Reductions, running totals, statistics and norms, each compared with NumPy."""

import numpy as np
import pytest
from comparing import BFLOAT16, check, check_copies, compile_for_device, normal, sample

X = sample((3, 4, 5))
MATRIX = sample((5, 6), seed=1)
MASK = sample((5, 6), seed=2) > -4
HOLES = np.where(MASK, MATRIX, np.nan)
HOLES[1] = np.nan
WEIGHTS = np.arange(1.0, 7.0)
EMPTY = np.zeros((0, 3), np.float32)
SMALL = sample((5, 6), np.int8) * 13

CASES = {
    "axes": (lambda x: (x.sum(), np.sum(x, -1), x.sum((2, 0), keepdims=True), x.sum(())), X),
    "integers widen": (lambda x: (x.sum(0), x.prod(1), x.max(), np.cumsum(x), x.mean()), SMALL),
    "dtype": (lambda x: (x.sum(dtype=np.int8), x.sum(0, bool), x.mean(1, np.int32)), SMALL),
    "bools": (lambda m: (m.sum(), m.min(0), m.argmax(1), m.argmin(), m.std()), MASK),
    "truth": (lambda x: (x.any(0), np.all(x), np.count_nonzero(x), np.count_nonzero(x, 1)), HOLES),
    "extremes": (lambda x: (np.amin(x, 0), np.amax(x), np.ptp(x, 1, keepdims=True)), MATRIX),
    "initial": (lambda x, s: (x.sum(initial=s), x.max(0, initial=3), x.prod(0, initial=2)), X, 1.5),
    "where": (
        lambda x, m: (x.sum(0, where=m), x.min(where=m[0], initial=5), x.var(1, where=m)),
        *(MATRIX, MASK),
    ),
    "first of equals": (lambda x: (x.argmax(), np.argmin(x, -1, keepdims=True), x.T.argmax()), X),
    "first nan": (lambda x: (x.argmax(1), x.argmin(), x.max(0), x.min()), HOLES),
    "empty": (lambda x: (x.sum(0), x.prod(), x.all(), x.mean(0), x.max(1), x.cumsum(0)), EMPTY),
    "zero-d": (lambda x: (x.sum(), x.max(0), x.argmax(), x.var(), x.cumsum()), np.array(-0.0)),
    "variance": (
        lambda x: (x.var(0), x.std(ddof=1), np.var(x, 1, correction=7), x.std(1, np.float32)),
        MATRIX,
    ),
    "given mean": (lambda x: np.std(x, 1, mean=x.mean(1, keepdims=True)), MATRIX),
    "float16": (lambda x: (x.sum(), x.mean(0), x.cumsum(1)), MATRIX.astype(np.float16)),
    "swapped bytes": (lambda x: (x.sum(0), x.max(), x.mean()), MATRIX.astype(">f4")),
    "nan totals": (
        lambda x: (np.nansum(x, 1), np.nanprod(x, 0), np.nancumsum(x), np.nancumprod(x, 1)),
        HOLES,
    ),
    "nan extremes": (
        lambda x: (np.nanmin(x, 1), np.nanmax(x), np.nanargmin(x, 0), np.nanargmax(x)),
        HOLES,
    ),
    "nan moments": (lambda x: (np.nanmean(x, 1), np.nanvar(x, 0, ddof=3), np.nanstd(x)), HOLES),
    "running": (
        lambda x: (x.cumprod(0), np.cumulative_sum(x, axis=1, include_initial=True)),
        MATRIX,
    ),
    "ufunc reduce": (
        lambda x: (np.add.reduce(x), np.bitwise_xor.reduce(x, 1), np.logical_xor.reduce(x, None)),
        SMALL,
    ),
    "ufunc accumulate": (
        lambda x: (np.maximum.accumulate(x, 1), np.fmin.accumulate(x), np.logical_or.accumulate(x)),
        HOLES,
    ),
    "ufunc outer": (lambda x, w: (np.subtract.outer(x, w), np.less.outer(2, w)), SMALL, WEIGHTS),
    "logaddexp": (
        np.logaddexp.reduce,
        np.array([[0, -np.inf, 900, 1], [-50, -np.inf, 900, np.inf]]),
    ),
    "average": (
        lambda x, w: (np.average(x, 1, w, True), np.average(x, 0, returned=True, keepdims=True)),
        *(SMALL, WEIGHTS),
    ),
    "constant weights": (lambda x: np.average(x, (2, 0), np.arange(15).reshape(5, 3)), X),
    "trapezoid": (
        lambda y, x: (np.trapezoid(y, x), np.trapezoid(y, None, 0.5, 0)),
        MATRIX,
        WEIGHTS,
    ),
    "vector norms": (
        lambda x: [np.linalg.norm(x, ord, 1) for ord in (None, 0, 1, 3, np.inf, -np.inf)],
        SMALL,
    ),
    "matrix norms": (
        lambda x: (
            *(np.linalg.norm(x), np.linalg.norm(x, 1, (2, 0), True), np.linalg.norm(x[0], -np.inf)),
            *(np.linalg.matrix_norm(x), np.linalg.vector_norm(x, axis=(0, 1), ord=1)),
        ),
        X.astype(np.float32),
    ),
    "complex": (
        lambda z: (z.sum(), z.mean(0), z.var(1), np.linalg.norm(z), z.max(0), z.argmin(1)),
        MATRIX + 1j * MATRIX[::-1],
    ),
    "closeness": (lambda x: [np.True_ & np.allclose(x, x + d) for d in (1e-9, 1e-3)], MATRIX),
    "equality": (
        lambda x: (np.True_ & np.array_equal(x, x), np.True_ & np.array_equal(x, x, True)),
        HOLES,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_gives_numpys_result(name):
    check(*CASES[name], ulps=4)


def test_out():
    def fill(x, total, narrow, places, running):
        return (
            x.sum(0, out=total) is total,
            np.mean(x, 1, None, narrow) is narrow,
            x.argmax(1, places) is places,
            np.cumsum(x, 1, out=x) is x,
            np.cumulative_prod(x[0], out=running, include_initial=True) is running,
        )

    outs = np.zeros(6), np.zeros(5, np.float32), np.zeros(5, np.int32), np.zeros(7)
    check_copies(fill, MATRIX, *outs)


@pytest.mark.parametrize("rows", [0, 3])
def test_running_results_broadcast_to_out(rows):
    def fill(x, a, b, c):
        np.cumsum(x, 1, out=a)
        np.maximum.accumulate(x.T, out=b.T)
        np.cumulative_prod(x[:, 1:], axis=1, out=c, include_initial=True)

    check_copies(fill, MATRIX[:1], *np.zeros((3, rows, 6)), ulps=4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(2),
        lambda x: x.sum((0, -2)),
        lambda x: x.sum([0]),
        lambda x: x.sum(0, out=np.zeros(5)),
        lambda x: x[:1].sum(1, out=np.zeros(5)),
        lambda x: x[:2].cumsum(1, out=np.zeros((5, 6))),
        lambda x: x.sum(where=x),
        lambda x: x[0].sum(where=x > 0),
        lambda x: x[:0].max(0),
        lambda x: x.max(where=x > 0),
        lambda x: x[:0].argmin(),
        lambda x: x.argmax((0, 1)),
        lambda x: x.argmax(0, np.zeros(6)),
        lambda x: np.nanargmax(x, 1),
        lambda x: np.nanmean(x, dtype=int),
        lambda x: np.var(x, ddof=1, correction=1),
        lambda x: np.cumulative_sum(x),
        lambda x: np.bitwise_or.reduce(x),
        lambda x: np.add.accumulate(x, None),
        lambda x: np.average(x, weights=x[0]),
        lambda x: np.average(x, 0, x[0]),
        lambda x: np.average(x, weights=x > 99),
        lambda x: np.linalg.norm(x, 3),
        lambda x: np.linalg.norm(x[0], "fro"),
    ],
)
def test_raises_numpys_error(function):
    with pytest.raises(Exception):  # noqa: B017
        function(HOLES)
    check_copies(function, HOLES)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_narrow_floats_add_up_in_float32(dtype):
    x = (normal((5000, 2)) + 30).astype(dtype)
    mean, deviation = compile_for_device(lambda x: (x.mean(0), x.std(0)))(x)
    assert mean.dtype == deviation.dtype == dtype
    exact = x.astype(float)
    np.testing.assert_allclose(mean.astype(float), exact.mean(0), rtol=1e-2)
    np.testing.assert_allclose(deviation.astype(float), exact.std(0), rtol=1e-2)


def test_variance_survives_a_large_mean():
    check(np.var, normal(1000) + 1e9, ulps=1e6)


def test_new_sizes_need_no_new_code():
    compiled = compile_for_device(lambda x: (x.std(1, ddof=1), x.argmax(), np.nanmean(x, 0)))
    for shape in ((40, 50), (70, 70)):
        compiled(normal(shape))
    assert compiled.cache_info().compiles <= 1


def test_other_reductions_are_host_calls():
    check(lambda x: np.subtract.reduce(x), MATRIX)


def test_results_have_numpys_memory_order():
    def reduced(x):
        return x.sum(1), x.var(2, keepdims=True), x.cumsum(1), x.argmin(1)

    x = X.transpose(2, 0, 1)
    for got, want in zip(check(reduced, x, ulps=4)(x), reduced(x), strict=True):
        assert got.squeeze().strides == want.squeeze().strides


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_first_true_or_false_place(axis):
    def function(mask):
        return mask.argmax(axis), mask.argmin(axis, keepdims=True)

    sparse = np.eye(70, 90, 40, dtype=bool)
    for mask in (sparse, ~sparse, np.zeros_like(sparse), np.ones_like(sparse)):
        check(function, mask)
