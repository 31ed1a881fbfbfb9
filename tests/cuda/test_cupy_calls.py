"""Library calls by CuPy: the real one if `--device cuda` has it, and otherwise a stand-in."""

import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
from comparing import BFLOAT16, assert_same, compile_for_device, normal, sample
from vendor_fakes import cupy_on

import tenfold
from tenfold.cli.main import info
from tenfold.runtime.cuda import host_calls, streams, vendor
from tenfold.runtime.cuda.cublas import CUBLAS
from tenfold.runtime.cuda.cupy_calls.table import COUNTERPARTS
from tenfold.runtime.cuda.device import gpu as gpu_numbered
from tenfold.runtime.devices import ordinal_of
from tenfold.runtime.library_calls import results_in

la, fft, sla = np.linalg, np.fft, scipy.linalg


@pytest.fixture
def cupy(gpu, monkeypatch):
    device = gpu_numbered(ordinal_of(gpu))
    if isinstance(host_calls.CUPY.outcome(device), str):
        monkeypatch.setitem(host_calls.CUPY.outcomes, device.ordinal, cupy_on(device, monkeypatch))
    return host_calls.CUPY.outcome(device)


@pytest.fixture
def by_host(cupy, monkeypatch):
    """The calls that have gone by way of the host. No array is too small for CuPy."""
    names, host_function = [], host_calls.host_function

    def noting(call):
        run, name = host_function(call), f"{call.callee}({call.argument_text})"
        return lambda *arrays: names.append(name) or run(*arrays)

    for name, counterpart in COUNTERPARTS.items():
        monkeypatch.setitem(COUNTERPARTS, name, counterpart._replace(least_size=1))
    monkeypatch.setattr(host_calls, "host_function", noting)
    return names


def assert_like_numpy(function, *arguments, ulps=0):
    """`ulps` are those of each result's largest element."""
    with warnings.catch_warnings(action="ignore"):
        got, want = compile_for_device(function)(*arguments), function(*arguments)
    for number, (mine, theirs) in enumerate(zip(*map(results_in, (got, want)), strict=True)):
        assert type(mine) is type(theirs)
        mine, theirs = np.asarray(mine), np.asarray(theirs)
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        if ulps and theirs.dtype.kind in "fc":
            error = (
                ulps * np.finfo(theirs.dtype).eps * abs(theirs[np.isfinite(theirs)]).max(initial=0)
            )
            np.testing.assert_allclose(mine, theirs, 0, error, err_msg=f"result {number}")
        else:
            np.testing.assert_array_equal(mine, theirs, f"result {number}")


SQUARE, TALL, VECTOR = normal((9, 9)) + 4 * np.eye(9), normal((13, 9), seed=1), normal(9, seed=2)
STACK, CUBE = normal((3, 9, 9), seed=3) + 4 * np.eye(9), normal((4, 6, 50), seed=4)
COMPLEX = SQUARE + 1j * STACK[0]
POSITIVE = COMPLEX @ COMPLEX.conj().T + np.eye(9)
WHOLE = sample((6, 200), np.int16)
ODD = np.resize([1, -np.nan, 0.0, -0.0, np.nan, -np.inf, 2.5, np.inf, -3, 1, 0.0], (50, 100))
HOLES = np.where(abs(CUBE) > 2.2, np.copysign(np.nan, CUBE), CUBE)


def sorting(x):
    return [
        *(np.sort(x), np.sort(x, None), np.sort(x.T, 0), np.sort(x[::-2, 1:], 0, kind="stable")),
        *(np.argsort(x, axis, stable=True) for axis in (0, 1, None)),
        *(np.lexsort(x[:3]), np.lexsort((x[0] > 0, x[1])), np.lexsort((x, x[::-1]), axis=0)),
        *(np.partition(x, 4)[:, 4], np.take_along_axis(x, np.argpartition(x, [0, -1]), 1)[:, -1]),
    ]


def searching(x, v):
    known = np.sort(x[0])
    return [
        *(np.searchsorted(known, x, side) for side in ("left", "right")),
        *(np.searchsorted(v, x.T, sorter=np.argsort(v)), np.searchsorted(known, 0.5)),
        *(np.digitize(x, np.sort(v)[::n], right) for n in (1, -1) for right in (False, True)),
        *(np.digitize(x, [0, 1]), np.isin(x, [1, 2, -3]), np.isin(x, x[1, :4], invert=True)),
        *(np.unique(x), np.unique(x, True, True, True), np.unique_counts(x[0])),
    ]


def statistics(x):
    methods = "linear", "lower", "higher", "nearest", "midpoint"
    return [
        *(np.median(x), np.median(x, -1), np.median(x[..., 1:], (0, -1), keepdims=True)),
        *(np.nanmedian(x), np.nanmedian(x, -1), np.nanpercentile(x, [0, 33, 100], -1)),
        *(np.quantile(x, [0.1, 0.5, 0.77], -1, method=method) for method in methods),
        *(np.percentile(x, 31.7, -1), np.nanquantile(x, 0.9), np.percentile(x, [5], keepdims=True)),
    ]


def histograms(x, v):
    flat = x.ravel()
    return [
        *(np.histogram(x), np.histogram(x, 7, (x.min(), 0)), np.histogram(x.T, np.sort(v))),
        *(np.histogram(x, [-2, 0, 1, 1]), np.histogram(x, [-np.inf, 0.5, np.inf])),
        *(np.histogram(x, 5, (-2, 3), True), np.histogram(x * 0), np.histogram_bin_edges(x, 3)),
        *(np.histogram2d(flat, flat[::-1], (3, 4)), np.histogram2d(flat, -flat, np.sort(v))),
        np.histogramdd(x.reshape(-1, 3), 2, [(-1, 1), None, (0, 2)], True),
    ]


def transforms(x):
    return [
        *(f(x) for f in (fft.fft, fft.ifft, fft.irfft, fft.hfft, fft.fft2, fft.ifftn, fft.irfftn)),
        *(f(x.real) for f in (fft.rfft, fft.ihfft, fft.rfft2, fft.rfftn, scipy.fft.rfft)),
        *(fft.fft(x, 9, 0), fft.rfft(x.real.T, 3, norm="ortho"), fft.rfft(x.real.ravel()[1:])),
        *(fft.irfft(x, n, 1, "forward") for n in (1, 7, 8, 64)),
        *(fft.rfftn(x.real, (8, 5), (2, 0)), fft.irfft2(x, (3, 9)), fft.hfft(x, 11, norm="ortho")),
        *(fft.ifft2(x.T, (2, 8), norm="forward"), scipy.fft.fftn(x, axes=(1, 0), workers=2)),
    ]


def solving(a, s, v):
    return [
        *(la.solve(a, v), la.solve(s, v), la.solve(a.T, s[..., :2]), la.solve(s, a), la.inv(s)),
        *(la.inv(a), la.inv(a.T), la.det(a), la.det(s), la.slogdet(s), la.slogdet(a * 0)[0]),
    ]


def factoring(p, t):
    return [
        *(la.cholesky(np.tril(p)), la.cholesky(np.triu(p), upper=True), la.cholesky(p[None])),
        *(la.eigvalsh(np.tril(p)), la.eigvalsh(np.triu(p)[None], "U"), la.pinv(t), la.svdvals(t)),
        *(la.qr(m, mode) for m in (t, t.T, p) for mode in ("reduced", "complete", "r")),
        *(la.svd(t.T, compute_uv=False), la.matrix_rank(t), la.matrix_rank(t, 3.0)),
        *(la.lstsq(t, t[:, 0] ** 2), la.lstsq(t.T, p, 0.3)),
    ]


def with_scipy(p, a, v):
    return [
        *(sla.cholesky(p, lower) for lower in (False, True)),
        *(sla.cho_solve(sla.cho_factor(p, lower), a) for lower in (False, True)),
        *(sla.solve_triangular(a, v, trans, trans == 1) for trans in (0, 1, "C")),
        *(sla.lu_factor(a[::-1]), sla.lu_solve(sla.lu_factor(a[::-1]), v, 1)),
        *(
            scipy.fft.dct(a.real),
            scipy.fft.idst(a.real, 3, axis=0),
            scipy.fft.dctn(a.real, norm="ortho"),
        ),
    ]


# The error that is allowed, the function and its arguments.
CASES = {
    **{f"sorting {t}": (0, sorting, ODD.astype(t)) for t in ("f2", "f4", "f8")},
    **{f"sorting {t}": (0, sorting, WHOLE.astype(t)) for t in ("?", "i2", "u8")},
    "sorting complex": (0, lambda z: (np.sort(z), np.argsort(z, 0)), COMPLEX),
    "searching floats": (0, searching, ODD.astype("f4"), VECTOR),
    "searching integers": (0, searching, WHOLE, VECTOR * 4),
    **{f"statistics {t}": (0, statistics, HOLES.astype(t)) for t in ("f2", "f4", "f8")},
    "statistics of integers": (0, statistics, WHOLE),
    **{f"histograms {t}": (2, histograms, CUBE.astype(t), VECTOR) for t in ("f4", "f8")},
    "histograms of integers": (2, histograms, WHOLE, VECTOR),
    "histograms with NaN": (
        0,
        lambda x: [
            np.histogram(x, 4, (0, 1)),
            np.histogram(x, [0, 1]),
            np.histogram(x * 1e20, 2, (0, 1e20)),
        ],
        ODD,
    ),
    "weights": (
        16,
        lambda x, n: [
            *(np.histogram(x, weights=w) for w in (x, x.astype("f4"), n.astype(int))),
            np.histogram2d(x[0, 0], x[0, 1], 3, weights=x[0, 2], density=True),
        ],
        *(CUBE, WHOLE.reshape(CUBE.shape)),
    ),
    **{f"transforms {t}": (32, transforms, CUBE.astype(t)) for t in ("f4", "f8", "i1")},
    "transforms of complex": (32, transforms, (CUBE + 1j * CUBE[::-1]).astype("c8")),
    "solving": (256, solving, SQUARE, STACK, VECTOR),
    "solving in single precision": (2, solving, *(x.astype("f4") for x in (SQUARE, STACK, VECTOR))),
    "solving mixed types": (256, solving, COMPLEX, STACK.astype(int), VECTOR.astype("f4")),
    "factoring": (256, factoring, POSITIVE.real, TALL),
    "factoring complex": (
        32,
        factoring,
        POSITIVE.astype("c8"),
        (TALL + 1j * TALL[::-1]).astype("c8"),
    ),
    "scipy": (256, with_scipy, POSITIVE, COMPLEX, VECTOR),
    "scipy in single precision": (
        256,
        with_scipy,
        *(x.real.astype("f4") for x in (POSITIVE, SQUARE, VECTOR)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_on_the_device(by_host, name):
    ulps, *case = CASES[name]
    assert_like_numpy(*case, ulps=ulps)
    assert by_host == []


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: np.sort(x), VECTOR.astype(BFLOAT16)),
        (lambda x: np.sort(x), np.zeros((0, 3))),
        (lambda x: np.sort(x), np.array([1j, np.nan, -1, complex(0, np.nan)])),
        (lambda x: np.quantile(x, 0.3, method="hazen"), VECTOR),
        (lambda x: np.nanmedian(x, 1), np.array([[np.nan, np.nan], [1, 2]])),
        (lambda x: np.unique(x, axis=0), WHOLE),
        (lambda x: np.isin(x.astype("u8"), x + 1), np.array([2**62, 5])),
        (lambda x: np.histogram(x[:, 0], weights=x[:, 1] / 0), TALL),
        (lambda x: la.eigh(x), POSITIVE),
        (lambda x: la.svd(x), TALL),
        (lambda x: la.inv(x), SQUARE * np.nan),
        (lambda x: scipy.fft.dct(x, 1), TALL),
    ],
)
def test_what_cupy_would_get_wrong_goes_by_the_host(by_host, function, argument):
    assert_like_numpy(function, argument)
    assert len(by_host) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda a: la.solve(a * 0, a),
        lambda a: la.solve(a[None] * 0, a),
        lambda a: la.solve(np.triu(a, 1), a[0] * 0),
        lambda a: la.solve(np.ones((2, 9, 9)) * a[0, 0] ** 0, a * 0),
        lambda a: la.inv(a * 0),
        lambda a: la.inv(a[None] * 0),
        lambda a: la.cholesky(-a),
        lambda a: la.svdvals(a * np.nan),
        lambda a: sla.solve_triangular(a * 0, a),
        lambda a: sla.cholesky(a / 0),
        lambda a: np.partition(a, 9),
        lambda a: np.percentile(a, a[0, 0] + 100),
        lambda a: np.digitize(a, a[0]),
        lambda a: np.searchsorted(a[0], a, sorter=np.argsort(a[0]) + 9),
        lambda a: np.histogram(a * np.nan),
        lambda a: np.histogram(a, a[0]),
    ],
)
def test_an_error_is_numpy_s_own(by_host, function):
    with pytest.raises(ValueError) as want, np.errstate(all="ignore"):
        function(SQUARE)
    with pytest.raises(want.type) as got:
        compile_for_device(function)(SQUARE)
    assert str(got.value) == str(want.value) and __file__ in got.value.__notes__[0]


def test_weights_add_up_exactly_and_so_repeat(by_host):
    x = np.repeat([0.0, 1, 2], 3000)
    weights = np.concatenate(
        [np.resize([1e9, 1.25, -1e9], 3000), np.full(3000, 2.0**-200), x[6000:]]
    )
    totals = compile_for_device(lambda x, w: np.histogram(x, 3, weights=w)[0])(x, weights)
    assert totals.tolist() == [1250, 3000 * 2.0**-200, 6000] and not by_host


def test_a_result_is_used_where_it_lies(by_host, gpu):
    x = tenfold.tensor(CUBE, device=gpu)
    function = tenfold.compile(
        lambda x: (np.sort(x), np.sort(x.T), fft.rfft(x), fft.rfft(x).real * 2)
    )
    results = function(x)
    owners = [isinstance(result._memory.owner, host_calls._Adopted) for result in results]
    assert owners == [True, False, True, False]
    function(x * 2)
    for got, want in zip(results, function.__wrapped__(CUBE), strict=True):
        np.testing.assert_allclose(got.numpy(), want, atol=1e-13)


def test_calls_in_a_loop(by_host):
    def function(x, trips):
        before = x
        for _ in range(trips[0]):
            x, before = np.sort(np.sin(x * 7) + before), x
        return x, before

    assert_like_numpy(function, VECTOR, np.array([3]), ulps=4096)
    assert not by_host


def test_tiny_arrays_do_not_load_cupy(gpu, monkeypatch):
    monkeypatch.setattr(host_calls.CUPY, "outcomes", {})
    assert_like_numpy(lambda x: np.sort(x), VECTOR)
    assert not host_calls.CUPY.outcomes


def test_a_part_of_cupy_that_does_not_work(by_host, cupy, monkeypatch, recwarn):
    def missing(*arguments):
        raise ImportError("libcufft.so.12: cannot open shared object file")

    monkeypatch.setattr(vendor, "_has_warned", False)
    monkeypatch.setattr(cupy.fft, "fftn", missing)
    function = compile_for_device(lambda x: fft.fftn(x))
    for _ in range(2):
        assert_same(function(CUBE), fft.fftn(CUBE))
    (warning,) = recwarn
    assert "faster with CuPy (ImportError: libcufft" in str(warning.message)


def test_without_the_libraries(gpu, monkeypatch, recwarn, capsys):
    monkeypatch.setattr(vendor, "_has_warned", False)
    monkeypatch.setattr("tenfold.cli.main.gpu", lambda: gpu_numbered(ordinal_of(gpu)))
    for absent, module in ((CUBLAS, "cuda.pathfinder"), (host_calls.CUPY, "cupy")):
        monkeypatch.setattr(absent, "outcomes", {})
        monkeypatch.setitem(sys.modules, module, None)
    assert_same(compile_for_device(lambda x: np.sort(np.sort(x), 0))(ODD), np.sort(np.sort(ODD), 0))
    (warning,) = recwarn
    info()
    said = capsys.readouterr().out
    assert "products would be faster with cuBLASLt" in said
    for text in (said, str(warning.message)):
        assert "faster with CuPy (the module cupy is not installed)" in text


def test_a_cupy_that_the_driver_refuses_has_no_stream(monkeypatch):
    def refuse(ordinal):
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setitem(sys.modules, "cupy.cuda", SimpleNamespace(get_current_stream=refuse))
    assert streams.current_streams(0) == []
