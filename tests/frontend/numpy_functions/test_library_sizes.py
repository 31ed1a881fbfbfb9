"""Library calls in loops and branches, and with extents that are only known at run time."""

import numpy as np
import pytest
import scipy.linalg
from comparing import assert_same, check, check_copies, compile_for_device, normal, sample

from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module

la, fft = np.linalg, np.fft

MATRIX, VECTOR = normal((9, 9)) + 4 * np.eye(9), normal(9, seed=1)
LABELS = abs(sample(40, np.int32))


def leading_systems(a, b):
    x = np.zeros_like(a)
    for k in range(1, len(a) + 1):
        x[k - 1, :k] = la.solve(a[:k, :k], b[:k])
        x[k - 1, 0] += la.svdvals(a[:k, :4])[-1] + la.qr(a[:4, :k]).R[-1, -1]
    return x


def running_statistics(x):
    out = np.zeros((len(x), 4))
    for i in range(1, len(x)):
        out[i, 0] = np.sort(x[:i])[i // 2]
        out[i, 1] = np.percentile(x[i:], 10.0 * i)
        out[i, 2] = np.partition(x, i)[i] + np.searchsorted(np.sort(x[:i]), 0.0)
        out[i, 3] = fft.irfft(fft.rfft(x[:i], i + 3))[1] + abs(fft.fftshift(fft.fft(x[:i]))[0])
    return out


def newton(x):
    steps = 0
    while np.abs(residual := x**3 + x.sum() - 1).max() > 1e-12:
        x = x - la.solve(np.diag(3 * x**2) + 1, residual)
        steps += 1
    return x, steps


def either(a, b):
    if a[0, 0] > 0:
        b = scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b)
    else:
        b.sort()
    return b


def swapped(a, b):
    for _ in range(len(a) * 3):
        a, b = np.sort(b * a)[::-1] / np.median(abs(a)), np.sort(a)
    return a, b


def test_in_loops():
    check(leading_systems, MATRIX, VECTOR, ulps=4)
    check(running_statistics, VECTOR, ulps=4)
    check(newton, np.linspace(0.5, 1, 4), ulps=64)
    check(swapped, VECTOR[:3], VECTOR[3:6])


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, k: (la.solve(a[:k, :k], b[:k]), la.svd(a[:k, :4], False), la.qr(a[k:])),
        lambda a, b, k: la.eig(a[k:, k:]),
        lambda a, b, k: (np.sort(a[k:], None), np.median(a[:, :k], 0), np.histogram(b[k:], 3)),
        lambda a, b, k: (fft.irfft(fft.rfft(b[:k], k + 3)), fft.ifftshift(fft.fft2(a[k:, :k]))),
        lambda a, b, k: (np.partition(b, k), np.searchsorted(np.sort(b[:k]), b), a[k:].argsort()),
        lambda a, b, k: scipy.linalg.lu_solve(scipy.linalg.lu_factor(a[k:, k:]), b[k:]),
        lambda a, b, k: (la.lstsq(a[:, :k], b), np.unique(b[k:] > 0), np.bincount(b[:k] > 0)),
    ],
)
def test_run_time_extents(function):
    def at_index(a, b, index):
        return function(a, b, index[0])

    compiled = check(at_index, MATRIX, VECTOR, np.array([5]))
    for index in (np.array([1]), np.array([8])):
        assert_same(compiled(MATRIX, VECTOR, index), at_index(MATRIX, VECTOR, index))
    assert compiled.cache_info().traces == 1


def test_in_branches():
    compiled = compile_for_device(either)
    for sign in (1, -1):
        assert_same(compiled(sign * MATRIX, VECTOR.copy()), either(sign * MATRIX, VECTOR.copy()))
    assert compiled.cache_info().traces == 1


def test_an_error_stops_a_loop():
    def function(a, log):
        for k in range(len(a)):
            log[k] = la.cholesky(a[: k + 1, : k + 1])[k, k]

    check_copies(function, np.diag([4.0, 9, -1, 1, 1, 1, 1, 1, 1]), np.zeros(9))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.unique(x), np.unique(x, True, True, True), np.unique_values(x).sum()),
        lambda x: (np.unique_all(x), np.unique_counts(x), np.unique_inverse(x)),
        lambda x: np.unique(x.reshape(2, -1) % 2, return_counts=True, axis=1),
        lambda x: (np.bincount(x), np.bincount(x, x / 4), np.bincount(x[x[0] :] % 3, minlength=5)),
        lambda x: (np.bincount(x > 2, None, 1), np.bincount(x[:0]), np.bincount(x[x[0] + 99 :])),
        lambda x: [la.lstsq(m, x[:8]) for m in (x.reshape(8, 5), np.ones((8, 2)) * x[0])],
        lambda x: [scipy.linalg.lstsq(x.reshape(8, 5) * n, x[:8]) for n in (0, 1)],
        lambda x: np.polyfit(np.arange(8), x.reshape(8, 5), 2, full=True),
    ],
)
def test_lengths_that_depend_on_the_data(function):
    compiled = check(function, LABELS)
    assert_same(compiled(LABELS // 2), function(LABELS // 2))
    assert compiled.cache_info().traces == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.bincount(x - 1),
        lambda x: np.bincount(x / 2),
        lambda x: np.bincount(x, x[1:]),
        lambda x: np.bincount(x, minlength=-1),
        lambda x: np.bincount(x.astype(np.int64) + (2**63 - 11)),
        lambda x: la.solve(np.eye(3), x[x[0] :]),
        lambda x: fft.fft(x, -x[0]),
    ],
)
def test_errors(function):
    with pytest.raises((TypeError, ValueError)):
        function(LABELS)
    check_copies(function, LABELS)


PIVOTS = """
func.func @pivots(%a: memref<9x9xf64>, %out: memref<9xf64>) -> memref<9xf64> {
  %one = tenfold.constant 1 : i64
  %stop = tenfold.constant 10 : i64
  scf.for %k = %one to %stop step %one : i64 {
    %n = tenfold.size [%k]
    %last = tenfold.size [%k + -1]
    %corner = tenfold.size [%k * %k + -1]
    %room = tenfold.size [%k * %k]
    %factor = tenfold.alloc(%room) : memref<?xf64>
    tenfold.library "numpy.linalg.cholesky" "in0"
      ins(%a[0][%n, %n][9, 1] : memref<9x9xf64>) outs(%factor[0][%n, %n][%n, 1] : memref<?xf64>)
    %pivot = tenfold.load %factor[%corner] : memref<?xf64>
    tenfold.store %pivot, %out[%last] : memref<9xf64>
  }
  return %out : memref<9xf64>
}
"""


def test_a_loop_written_as_ir():
    def run(a):
        return run_module(parse_module(PIVOTS), [("a", a), ("out", np.zeros(9))])[0]

    positive = MATRIX @ MATRIX.T
    np.testing.assert_allclose(run(positive), la.cholesky(positive).diagonal(), rtol=1e-12)
    with pytest.raises(la.LinAlgError, match="not positive definite"):
        run(np.diag([1.0] * 5 + [-1.0] * 4))
