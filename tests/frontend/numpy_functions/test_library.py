"""Calls that NumPy or SciPy runs between kernels."""

import subprocess
import sys
import threading
import traceback

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
from comparing import BFLOAT16, assert_same, check, check_copies, normal, sample
from differences import check_gradients

import tenfold
from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module
from tenfold.dialect.tensor.library_functions import FUNCTIONS
from tenfold.runtime.cpu.native import runtime

la, fft, sla = np.linalg, np.fft, scipy.linalg

SQUARE, TALL, VECTOR = normal((5, 5)), normal((7, 4), seed=1), normal(5, seed=2)
STACK, CUBE = normal((3, 5, 5), seed=3), normal((3, 6, 5), seed=4)
POSITIVE = SQUARE @ SQUARE.T + np.eye(5)
COMPLEX = (SQUARE + 1j * STACK[0]).astype(np.complex64)
BANDS, WHOLE = np.array([[1.0] * 5, [4.0] * 5, [1.0] * 5]), sample((4, 6), np.int16)
HOLES = np.where(CUBE > 1, np.nan, CUBE)

CASES = {
    "solve": (
        lambda a, s, v: [la.solve(a, v), la.solve(s, v), la.solve(a.T, s[..., :2]), la.inv(s)],
        *(SQUARE, STACK, VECTOR),
    ),
    "numbers of a matrix": (
        lambda a, s, z: [
            *(la.det(a), la.det(s), la.slogdet(z), la.cond(s), la.cond(a, np.inf)),
            *(la.matrix_rank(a), la.matrix_rank(s, tol=1.0), la.matrix_rank(a[0])),
        ],
        *(SQUARE, STACK, COMPLEX),
    ),
    "factors": (
        lambda p, t: [
            *(la.cholesky(p, upper=True), la.eigh(p), la.eigvalsh(p, "U"), la.pinv(t)),
            *(la.qr(m, mode) for m in (t, t.T) for mode in ("reduced", "complete", "r", "raw")),
            *(la.svd(t), la.svd(t.T, False), la.svd(t, compute_uv=False), la.svdvals(t)),
        ],
        *(POSITIVE, TALL),
    ),
    "without options": (
        lambda p, z: [
            *(f(x) for f in (la.cholesky, la.eigh, la.eigvalsh) for x in (p, p + 0j)),
            *(f(x) for f in (la.inv, la.det, la.slogdet, la.svdvals) for x in (p, z)),
            *(la.solve(z, z[0]), la.solve(z, p)),
        ],
        *(POSITIVE, COMPLEX.astype(complex)),
    ),
    "complex": (lambda z: (la.eig(z), la.eigvals(z), la.svd(z[::-2]), np.sort(z)), COMPLEX),
    "tensors": (
        lambda t: (la.tensorinv(t.reshape(4, 2, 2), 1), la.tensorsolve(t.reshape(4, 2, 2), t[0])),
        TALL[:4],
    ),
    "least squares": (
        lambda t: [
            *(la.lstsq(t.T, t[0]), la.lstsq(t[:4], t[3:, :2], rcond=1e-3)),
            *(np.polyfit(t[:, 0], t[:, 1], 2), np.polyfit(t[:, 0], t, 3, w=t[:, 2], cov=True)),
        ],
        TALL,
    ),
    "transforms": (
        lambda x: [
            *(f(x) for f in (fft.fft, fft.ifft, fft.rfft, fft.irfft, fft.hfft, fft.ihfft)),
            *(f(x) for f in (fft.fft2, fft.ifft2, fft.rfft2, fft.irfft2)),
            *(f(x) for f in (fft.fftn, fft.ifftn, fft.rfftn, fft.irfftn)),
        ],
        CUBE,
    ),
    "resized transforms": (
        lambda x, z: [
            *(fft.fft(x, 9, 0), fft.rfft(x.T, n=3, norm="ortho"), fft.irfft(z, 7)),
            *(fft.rfftn(x, (8, -1), (2, 0)), fft.irfft2(z, (3, 9)), fft.fftn(z, axes=(0, 0))),
            *(fft.fft2(x, (2, 8)), fft.fft(z[0]), fft.rfft(z.real)),
        ],
        *(CUBE, COMPLEX),
    ),
    "around transforms": (
        lambda x, d: (fft.fftshift(x), fft.ifftshift(x, 2), fft.fftfreq(7, d), fft.rfftfreq(6, d)),
        *(CUBE, 0.3),
    ),
    "sorting": (
        lambda x: [
            *(np.sort(x), np.sort(x, None), np.sort(x.T, 0), np.argsort(x, 0, stable=True)),
            *(x.argsort(kind="stable"), np.partition(x, 4), x.argpartition([0, -1], axis=0)),
            *(np.lexsort(x), np.lexsort((x[0], x[1])), np.sort([x[0, 0], x[1, 1], 3])),
        ],
        WHOLE,
    ),
    "order statistics": (
        lambda x, q: [
            *(np.median(x), np.nanmedian(x, (0, 2), keepdims=True), np.median(x[0], axis=0)),
            *(np.nanpercentile(x, [25, 75], 1), np.nanquantile(x, q), np.quantile(x, [q, 1], -1)),
            np.percentile(x.astype(np.float32), q, method="nearest", overwrite_input=True),
        ],
        *(HOLES, 0.25),
    ),
    "searching": (
        lambda x, v: [
            *(np.searchsorted(v, x, sorter=np.argsort(v)), np.digitize(x, np.sort(v), True)),
            *(np.digitize(v[0], [0, 1]), np.isin(x, [1, 2, -3]), np.isin(x[0], x[1], invert=True)),
        ],
        *(WHOLE, VECTOR),
    ),
    "histograms": (
        lambda x, v: [
            *(np.histogram(x), np.histogram(x, 7, (x.min(), 0), True), np.histogram(x, np.sort(v))),
            *(np.histogram(x, [-1, 0, 2], weights=x), np.histogram_bin_edges(x, 3)),
            *(np.histogram2d(v, -v, (3, 4)), np.histogram2d(v, v, [np.sort(v), 2])),
            np.histogramdd(x[:, :3], 2),
        ],
        *(TALL, VECTOR),
    ),
    "dtypes": (
        lambda h, b, s: (np.sort(h), np.argsort(b), np.argsort(s), la.inv(s), np.median(b > 0)),
        *(VECTOR.astype(BFLOAT16), VECTOR.astype(np.float16), SQUARE.astype(">f8")),
    ),
    "empty": (
        lambda e: (np.sort(e), la.solve(e[:, :0], e), la.det(e[:, :0]), np.median(e, 1)),
        np.zeros((0, 3)),
    ),
    "scipy's solvers": (
        lambda p, b, v: [
            *(sla.solve(p, v, assume_a="pos"), sla.solve_triangular(p, p[:, :2], lower=True)),
            *(sla.cho_solve(sla.cho_factor(p, True), v), sla.lu_solve(sla.lu_factor(p), v, 1)),
            *(sla.solve_banded((1, 1), b, v), sla.solveh_banded(b[:2], p)),
            sla.cho_solve_banded((sla.cholesky_banded(b[:2]), False), v),
            *(sla.solve_toeplitz(p[0], v), sla.solve_circulant(v, p[0])),
            *(sla.solve_sylvester(p, p[:2, :2], p[:, :2]), sla.solve_continuous_lyapunov(p, p)),
        ],
        *(POSITIVE, BANDS, VECTOR),
    ),
    "scipy's factors": (
        lambda p, t: [
            *(sla.cholesky(p), sla.inv(p), sla.det(p), sla.expm(p), sla.pinv(t), sla.pinvh(p)),
            *(sla.eigh(p, p * p), sla.eigvalsh(p, subset_by_index=[1, 2]), sla.eigvals(t[:4])),
            *(sla.eigh_tridiagonal(p[0], t[0]), sla.eigvalsh_tridiagonal(p[0], t[0])),
            *(sla.qr(t), sla.qr(t, mode="economic", pivoting=True), sla.rq(t), sla.lu(t)),
            *(sla.svd(t), sla.svdvals(t), sla.polar(t), sla.hessenberg(p, True)),
            *(sla.norm(p[0]), sla.norm(t, 1, 0, True), sla.inv(np.eye(2) * 2)),
            *(sla.lstsq(t.T, t[0]), sla.lstsq(t, t[:, 0], lapack_driver="gelsy")),
        ],
        *(POSITIVE, TALL),
    ),
    "scipy's transforms": (
        lambda x: [
            *(scipy.fft.fft(x), scipy.fft.irfft(x, 9), scipy.fft.rfftn(x), scipy.fft.ifft2(x)),
            *(scipy.fft.dct(x, 1), scipy.fft.idstn(x, s=(4, 7), norm="ortho")),
            scipy.fft.fftshift(scipy.fft.fftfreq(5) * x),
        ],
        CUBE.astype(np.float32),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_like_the_library(name):
    check(*CASES[name])


def test_norms_and_powers_that_need_the_library():
    check(
        lambda s: [
            *(la.norm(s[0], 2), la.norm(s, -2, (2, 0), True), la.matrix_norm(s, ord="nuc")),
            la.matrix_power(s, -2),
        ],
        STACK,
        ulps=4096,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_median_s_shortcut(dtype):
    median = tenfold.compile(lambda x: np.median(x))
    for size in (1, 2, 7, 300, 301):
        for special in (0.5, -0.0, np.nan, np.inf, np.finfo(dtype).max):
            for share in (size // 9, size * 2 // 3, size):
                x = normal(size, dtype)
                x[:share] = special
                with np.errstate(all="ignore"):
                    assert_same(median(x), np.median(x))


def test_the_spectrum_of_a_real_matrix():
    def function(a):
        values, vectors = both = la.eig(a)
        order = np.argsort(values)
        largest = np.abs(la.eigvals(a)).max(), values.max(), np.all(values > 0)
        return both, vectors[:, order].real, np.sort(values), largest, sla.eig(a, left=True)

    compiled = check(function, SQUARE, ulps=4)
    assert_same(compiled(POSITIVE), function(POSITIVE))
    check(lambda a: la.eigvals(a) * 2, SQUARE)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (la.solve(a, b[0, 0]), la.solve(a.T, b), np.sort(b, 1), np.sort(a, None)),
        lambda a, b: (la.inv(a), la.det(a + b), la.slogdet(a)[1], la.cholesky(a + 9 * np.eye(3))),
    ],
)
def test_gradients(function):
    check_gradients(function, SQUARE[:3, :3] + 2 * np.eye(3), STACK[:2, :3, :3].copy())


def test_a_gradient_needs_a_rule_only_where_it_passes():
    def loss(x, log):
        log[()] = np.median(x)
        return (x[np.argsort(x)][:2] * la.svdvals(SQUARE + log.size)[:2]).sum()

    assert np.count_nonzero(tenfold.grad(loss)(VECTOR, np.zeros(()))) == 2
    with pytest.raises(tenfold.TraceError, match=r"test_library.py:\d+.* `numpy.median`"):
        tenfold.grad(lambda x: np.median(x))(VECTOR)


def test_writes_around_a_call():
    def function(x, y, out):
        x += 1
        before = np.sort(x, axis=0)
        x[0] = 0
        x[1].sort()
        y.partition(2)
        before[...] = before[::-1] * 2
        sla.solve(x, y, overwrite_a=False)
        return before, np.median(x, 0, out) is out

    check_copies(function, SQUARE, VECTOR, np.zeros(5))


def test_results_lie_in_memory_as_the_library_has_them():
    def function(x):
        return np.sort(x.T), fft.rfft(x.T), sla.cholesky(x)

    for got, want in zip(tenfold.compile(function)(POSITIVE), function(POSITIVE), strict=True):
        assert got.strides == want.strides


def test_a_new_size_needs_no_new_code():
    @tenfold.compile
    def function(x):
        n = len(x)
        return fft.irfft(fft.rfft(x, 2 * n), 3 * n), np.partition(x[1:], n // 2), la.svd(x[None])

    for size in (20, 33):
        assert_same(function(normal(size)), function.__wrapped__(normal(size)))
    assert function.cache_info().compiles == 1


def inverse_after_a_write(a, log):
    log[0] = 1
    doubled = la.inv(a * 2)
    log[1] = 1
    return doubled


def test_an_error_is_the_library_s_own(device):
    compiled = tenfold.compile(inverse_after_a_write, device=device)
    with pytest.raises(la.LinAlgError, match="Singular") as caught:
        compiled(np.zeros((3, 3)), log := np.zeros(2))
    line = inverse_after_a_write.__code__.co_firstlineno + 2
    assert caught.value.__notes__ == [
        f"in numpy.linalg.inv, called at {__file__}:{line}, in inverse_after_a_write"
    ]
    assert log.tolist() == [1, 0]
    # The frames inside the call have held arrays over buffers that are gone.
    frames = [frame for frame, _ in traceback.walk_tb(caught.tb)]
    first = next(
        n for n, f in enumerate(frames) if f.f_code.co_filename.endswith("runtime/library_calls.py")
    )
    assert not [v for f in frames[first:] for v in f.f_locals.values() if type(v) is np.ndarray]
    assert_same(compiled(np.eye(3), log), np.eye(3) / 2)


def test_an_interrupt_frees_the_buffers(monkeypatch):
    compiled, a = tenfold.compile(inverse_after_a_write), np.eye(200)
    compiled(a, np.zeros(2))
    idle = runtime().idle_bytes

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(np.linalg._linalg, "_commonType", interrupt)
    with pytest.raises(KeyboardInterrupt):
        compiled(a * 0, np.zeros(2))
    assert runtime().idle_bytes == idle


def test_threads_each_get_their_own_outcome():
    compiled, wrong = tenfold.compile(inverse_after_a_write), []

    def work(scale):
        for _ in range(50):
            try:
                is_right = compiled(np.eye(30) * scale, np.zeros(2))[0, 0] == 0.5 / (scale or 1)
            except la.LinAlgError:
                is_right = scale == 0
            wrong.extend([scale] * (not is_right))

    threads = [threading.Thread(target=work, args=(scale,)) for scale in (0, 1, 2, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


@pytest.mark.parametrize(
    "function",
    [
        lambda t: la.solve(t, t),
        lambda t: la.solve(t[:4], t[:, 0]),
        lambda t: la.inv(t[:4].astype(np.float16)),
        lambda t: np.sort(t, 2),
        lambda t: np.partition(t, 4),
        lambda t: np.percentile(t, 101),
        lambda t: fft.fft(t, 0),
        lambda t: np.histogram(t / 0),
        lambda t: t.sort(None),
    ],
)
def test_errors_have_the_library_s_words(function):
    with np.errstate(all="ignore"), pytest.raises((TypeError, ValueError)) as wanted:
        function(TALL)
    with pytest.raises(wanted.type) as caught:
        tenfold.compile(function)(TALL)
    assert str(caught.value) == str(wanted.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.histogram(a, "auto"),
        lambda a: sla.eigh(a, subset_by_value=(0, 9)),
        lambda a: np.sort(a, a.argmin() % 2),
        lambda a: np.isin(a, {1.0}),
    ],
)
def test_other_forms_are_host_calls(function):
    check(function, POSITIVE)


def ridge(x, y, z):
    weights = la.solve(x.T @ x + np.eye(4), x.T @ y)
    return weights, np.percentile(y - x @ weights, [10, 90], method="lower"), abs(fft.ifft(z, 3))


@pytest.mark.parametrize("stage", ["tensor", "fused", "loops", "target"])
def test_each_stage_runs_from_its_text(stage):
    arguments = TALL, TALL[:, 0] ** 2, COMPLEX
    compiled = tenfold.compile(ridge)
    text = compiled.lower(*arguments).ir(stage)
    assert text.count("tenfold.library") == 3
    results = run_module(parse_module(text), [("", argument) for argument in arguments])
    assert_same(tuple(results), compiled(*arguments))


def test_ir_that_does_not_suit_its_function_is_an_error():
    text = tenfold.compile(lambda a: la.inv(a)).lower(SQUARE).ir().replace(".inv", ".det")
    with pytest.raises(tenfold.TenfoldError, match=r"gave float64\[\], where .* float64\[5, 5\]"):
        run_module(parse_module(text), [("a", SQUARE)])


def test_on_a_gpu(gpu):
    check(ridge, sample((7, 4)), sample(7), COMPLEX[::-1, ::2], ulps=256)
    check_copies(lambda x: x[::-1].sort(0), WHOLE)
    check(lambda t: la.lstsq(t, t[:, 0])[0], TALL)
    test_an_error_is_the_library_s_own(gpu)


def test_scipy_is_not_imported_for_numpy():
    program = "import sys, numpy, tenfold; tenfold.compile(numpy.sort).lower(numpy.ones(3)); "
    subprocess.run(
        [sys.executable, "-c", program + "assert 'scipy' not in sys.modules"], check=True
    )


def test_every_function_exists():
    for name in FUNCTIONS:
        module, _, member = name.rpartition(".")
        assert callable(getattr(sys.modules[module], member))
