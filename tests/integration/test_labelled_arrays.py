"""The arrays of pandas, xarray, Dask and SciPy are refused, and the advice that they get works."""

import types

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from comparing import assert_same, check, refusal, sample

import tenfold

X = sample((5, 3))
X[1, 1] = np.nan  # which pandas and xarray skip, and NumPy does not
FRAME = pd.DataFrame(X, columns=list("abc"))
GRID = xr.DataArray(X, dims=("time", "place"), coords={"place": list("abc")})
OUTSIDE = None


class Prices(pd.Series):
    pass


FOREIGN = [
    *((value, "raw=True") for value in (FRAME, FRAME["b"], FRAME.index, Prices(X[0]))),
    (pd.array([1, None]), ".to_numpy()"),
    *((value, "xr.apply_ufunc") for value in (GRID, GRID.variable, GRID.to_dataset(name="v"))),
    (da.from_array(X), "map_blocks"),
]
USES = [
    lambda a: a * 2,
    lambda a: X + a,
    lambda a: a.sum(),
    lambda a: np.mean(a),
    lambda a: np.asarray(a),
    lambda a: np.concatenate([X, a]),
    lambda a: a[0],
    lambda a: len(a),
]


def centred(x):
    return x - x.mean(axis=-1, keepdims=True)


@pytest.mark.parametrize(("value", "advice"), FOREIGN, ids=lambda v: type(v).__name__)
def test_each_use_is_refused_with_a_way_out(value, advice, monkeypatch):
    monkeypatch.setitem(globals(), "OUTSIDE", value)
    holder = types.SimpleNamespace(data=value)
    messages = [("a", refusal(use, value)) for use in USES]
    messages += [("OUTSIDE", refusal(lambda: OUTSIDE + 1))]
    messages += [("holder.data", refusal(lambda: holder.data + 1))]
    messages += [("a[0]", refusal(lambda a: np.stack(a), [value]))]
    for name, message in messages:
        assert f"`{name}` is a " in message and f".{type(value).__name__}, not a NumPy" in message
        assert advice in message and __file__ in message


def test_one_that_is_only_passed_along_is_no_obstacle():
    doubled, frame = tenfold.compile(lambda x, frame: (x * 2, frame))(X, FRAME)
    assert_same(doubled, X * 2)
    assert frame is FRAME


def test_a_trace_for_an_ndarray_does_not_serve_a_series():
    total = tenfold.compile(lambda a: a.sum())
    assert np.isnan(total(X[:, 1].copy()))
    with pytest.raises(tenfold.TraceError, match=r"pandas\.Series"):
        total(FRAME["b"])


def test_making_one_inside():
    check(lambda x: pd.Series(x).sum(), X[:, 1])
    assert __file__ in refusal(lambda x: xr.DataArray(x).sum(), X[:, 1])


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.dok_array])
def test_a_sparse_matrix_is_an_operand(kind):
    matrix = kind(np.eye(3))
    check(lambda x: matrix @ x + matrix.sum(), np.arange(3.0))


def test_to_numpy():
    function = tenfold.compile(centred)
    for labelled in (FRAME, FRAME["a"], FRAME[["c", "a"]], GRID, GRID.T):
        assert_same(function(labelled.to_numpy()), centred(labelled.to_numpy()), ulps=8)


def test_the_read_only_arrays_of_pandas_stay_unwritten():
    frame, clear = FRAME.copy(), tenfold.compile(lambda x: x.fill(0))
    clear(frame.to_numpy().copy("K"))
    with pytest.raises(ValueError, match="read-only"):
        clear(frame.to_numpy())
    pd.testing.assert_frame_equal(frame, FRAME)


def test_a_column_that_is_not_numbers_gives_numpys_error():
    with pytest.raises(TypeError, match="'float' and 'str'"):
        tenfold.compile(centred)(FRAME.assign(name="x").to_numpy())


@pytest.mark.parametrize("axis", [0, 1])
def test_apply(axis):
    function = tenfold.compile(centred)
    got = FRAME.apply(function, axis=axis, raw=True)
    pd.testing.assert_frame_equal(got, FRAME.apply(centred, axis=axis, raw=True))
    assert function.cache_info().traces == 1


def test_rolling_apply():
    def spread(window):
        return window.max() - window.min()

    windows = FRAME.rolling(2)
    got = windows.apply(tenfold.compile(spread), raw=True)
    pd.testing.assert_frame_equal(got, windows.apply(spread, raw=True))


@pytest.mark.parametrize("grid", [GRID, GRID.chunk(place=2)], ids=["in memory", "chunked"])
def test_apply_ufunc(grid):
    core = {"input_core_dims": [["time"]], "output_core_dims": [["time"]]}
    got = xr.apply_ufunc(tenfold.compile(centred), grid, dask="parallelized", **core)
    xr.testing.assert_allclose(got.compute(), xr.apply_ufunc(centred, GRID, **core))


def test_the_parts_of_a_sparse_matrix():
    @tenfold.compile
    def row_sums(data, indptr):
        sums = np.zeros(len(indptr) - 1)
        for row in range(len(sums)):
            sums[row] = data[indptr[row] : indptr[row + 1]].sum()
        return sums

    matrix = scipy.sparse.csr_array(X)
    assert_same(row_sums(matrix.data, matrix.indptr), X.sum(axis=1))
