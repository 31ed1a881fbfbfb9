"""Functions of NumPy and SciPy that Python runs, and the restarts that learn their results."""

import math
import statistics
import types

import numpy as np
import pytest
from comparing import compile_for_device, normal
from effects import agree
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, sparse, spatial, stats

import tenfold
from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module
from tenfold.frontend.capture.host import journal

BAND = sparse.diags_array([1.0, 4.0, 1.0], offsets=[-1, 0, 1], shape=(8, 8)).tocsr()
SPLINE = interpolate.CubicSpline(np.arange(-4.0, 5), np.arange(9.0) ** 2)


def written(x):
    y, out = x + 1, np.empty_like(x)
    np.negative.at(y, ([0, 1], [2, 2]))
    ndimage.sobel(y, output=out)
    np.putmask(out, x > 2.4, x)
    return y, out


def a_view(x):
    y = x[0].round()
    part = np.trim_zeros(y)
    part[:1] = 7
    return y


def labelled(x):
    labels, count = ndimage.label(x > 0.5)
    return np.array([x[labels == n].sum() for n in range(1, count + 1)])


def built(x):
    rows, columns = np.nonzero(x > 0)
    matrix = sparse.coo_matrix((x[rows, columns], (rows, columns)), shape=x.shape).tocsr()
    matrix.data *= 2
    return matrix.T @ x[0], np.asarray(matrix.sum(axis=1)).ravel(), matrix.nnz


def iterated(x):
    matrix = BAND
    for _ in range(5):
        matrix = matrix @ BAND if x[0, 0] > 0 else matrix * 0.5
        x = signal.lfilter([1, 0.5], [1], x)
    return matrix @ x


def by_rows(x):
    y = np.zeros(8)
    for i in range(8):
        for k in range(BAND.indptr[i], BAND.indptr[i + 1]):
            y[i] += BAND.data[k] * x[0, BAND.indices[k]]
    return y


def integrated(x):
    rate = abs(x[0, 0])
    solution = integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), x[1], t_eval=[0.5, 1])
    return solution.y * 2


def peaks(x):
    at, properties = signal.find_peaks(x.ravel(), height=0)
    return np.diff(at), properties["peak_heights"].sum()


CALLS = {
    **{f.__name__: f for f in (written, a_view, labelled, built, iterated, by_rows)},
    **{f.__name__: f for f in (integrated, peaks)},
    "sets": lambda x: np.union1d(x.round(), [0.5]) * 2,
    "pad": lambda x: np.pad(x, 2, "median") + 1,
    "roots": lambda x: np.roots(x[0, :3]) * 2,
    "bins": lambda x: np.histogram(x, "auto")[0].cumsum(),
    "vectorize": lambda x: np.vectorize(lambda v: math.fmod(v, 1) if v > 0 else 0.0)(x) + 1,
    "polynomial": lambda x: np.polynomial.Polynomial(x[0]).deriv()(x[1]),
    "poly1d": lambda x: np.poly1d([1, 2, 3])(x[0]),
    "lapack": lambda x: linalg.lapack.dgetrf(x)[:2],
    "spline": lambda x: SPLINE(x) + interpolate.interp1d(np.arange(8), x[0])(2.5),
    "tree": lambda x: spatial.KDTree(x).query(x + 0.1, k=2)[1][:, 1] + 1,
    "rotation": lambda x: spatial.transform.Rotation.from_rotvec(x[0, :3]).apply(x[:, :3]),
    "stats": lambda x: (
        stats.pearsonr(x[0], x[1]).pvalue,
        stats.norm(1, 2).cdf(x),
        stats.rankdata(x),
    ),
    "brentq": lambda x: optimize.brentq(lambda t: t**3 - x[0, 0], -9, 9),
    "python": lambda x: statistics.median(x[0]) + sorted(x[1], key=abs)[0] + math.ulp(x[2, 2]),
}


@pytest.mark.parametrize("function", CALLS.values(), ids=CALLS)
def test_values(function, device):
    if function is a_view and device != "cpu":
        pytest.skip("Python gets a copy of a GPU's array")

    def program(jit):
        f = jit(function)
        return [f(normal((8, 8), seed=seed % 5)) for seed in range(10)]

    (f,) = agree(program, ulps=1024)
    assert f.cache_info().hits >= 5


def test_a_restart_cannot_be_told():
    def program(jit):
        def f(state, x, rng):
            state.calls += 1
            for i in range(5):
                x[i] += rng.normal()
                state.history.append(x[0])
                print(i, state.calls, len(np.unique(x.round())))
                state.found = np.setdiff1d(x.round(), [0])
                tenfold.callback(state.seen.append, state.found.size)
            return np.emath.sqrt(x.min() + 2)

        state = types.SimpleNamespace(calls=0, history=[], seen=[])
        f, rng, x = jit(f), np.random.default_rng(0), normal(5)
        return [f(state, x, rng) for _ in range(6)], vars(state), x, rng.random()

    agree(program)


def test_a_function_of_the_user_s_runs_once_for_scipy():
    def program(jit):
        calls = []

        def cost(p, x):
            calls.append(1)
            return ((p - x) ** 2).sum()

        f = jit(lambda x: np.unwrap(optimize.minimize(cost, x * 0, (x,)).x * 9))
        return f(normal(3)), len(calls)

    agree(program)


def test_a_sparse_argument_that_the_function_changes():
    def program(jit):
        def f(matrix, x):
            before = matrix.data.sum()
            matrix *= 2
            matrix.data[0] = x[0]
            return np.unwrap(matrix @ x) + before + matrix.data.sum()

        f, matrix = jit(f), BAND.copy()
        return f(matrix, normal(8)), f(matrix, normal(8)), matrix.data

    agree(program)


def test_a_late_surprise_is_an_error_and_then_learnt(monkeypatch):
    def f(x):
        for _ in range(5):
            print(end="")
        return np.emath.sqrt(x)

    f = compile_for_device(f)
    f(np.ones(2))
    monkeypatch.setattr(journal, "ENTRY_BYTES", journal.MAX_JOURNAL_BYTES)
    with pytest.raises(tenfold.TraceError, match=r"too far along to start over.*sqrt"):
        f(-np.ones(2))
    monkeypatch.undo()
    np.testing.assert_array_equal(f(-np.ones(2)), [1j, 1j])


def test_a_result_is_not_copied():
    def f(x):
        y = np.unwrap(x)
        y[0] = 1
        return y

    text = tenfold.compile(f).lower(normal(100)).ir("tensor")
    assert 'host_call "numpy.unwrap"' in text and "alloc" not in text


def test_lower_has_no_effect(capsys):
    def f(x, rng):
        x += rng.random()
        print(x)
        return np.unwrap(x) * 2

    x, rng = np.zeros(3), np.random.default_rng(0)
    assert "multiply" in tenfold.compile(f).lower(x, rng).ir("tensor")
    assert (x.any(), capsys.readouterr().out) == (False, "")
    assert rng.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize("stage", ["tensor", "target"])
def test_saved_ir_cannot_call_python(stage):
    text = tenfold.compile(lambda x: np.save("never", x)).lower(normal(3)).ir(stage)
    with pytest.raises(tenfold.TenfoldError, match="only the Python function"):
        run_module(parse_module(text), [("x", normal(3)), ("sites", np.array(8))])


def test_a_gradient_does_not_pass_through_an_object_unseen():
    def f(w):
        return (sparse.diags_array(w) @ np.ones(3) * w).sum()

    with pytest.raises(tenfold.TraceError, match="a gradient cannot go through"):
        tenfold.grad(f)(normal(3))
    smooth = tenfold.grad(lambda w, x: (ndimage.uniform_filter(x, 3) * w).sum())
    np.testing.assert_allclose(smooth(normal(8), normal(8)), ndimage.uniform_filter(normal(8), 3))
