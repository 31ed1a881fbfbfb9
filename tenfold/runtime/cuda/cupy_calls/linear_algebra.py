"""Linear algebra, by cuSOLVER.

Eigenvectors and singular vectors are left to the host, since cuSOLVER gives them other signs. So
are SciPy's `solve` and `inv`, which warn about a condition number that CuPy does not estimate.
"""

from typing import Any

import numpy as np

from tenfold.runtime.cuda.cupy_calls.table import counterpart, on_host, require

_FACTORING, _ITERATING = 160**2, 256**2


def _finite(cp: Any, *arrays: Any) -> list[Any]:
    """Require finite arrays. On others, LAPACK and cuSOLVER raise at different points."""
    require(all(cp.isfinite(array).all() for array in arrays))
    return list(arrays)


def _widened(cp: Any, *values: Any) -> list[Any]:
    """The values in double precision, in which NumPy computes whatever it is given."""
    arrays = list(map(cp.asarray, values))
    dtype = np.result_type(np.float64, *(array.dtype for array in arrays))
    return [array.astype(dtype, copy=False) for array in arrays]


def _doubles(cp: Any, *values: Any) -> list[Any]:
    return _finite(cp, *_widened(cp, *values))


def _raising(function: Any, *arguments: Any, **options: Any) -> Any:
    """Call a function so that CuPy looks at cuSOLVER's status, which it otherwise ignores."""
    from cupyx import errstate

    with errstate(linalg="raise"):
        return function(*arguments, **options)


def _adjoint(a: Any) -> Any:
    return a.swapaxes(-1, -2).conj()


@counterpart("numpy.linalg.solve", _FACTORING)
def solve(cp: Any, a: Any, b: Any) -> Any:
    """A zero pivot shows in the solution, so the host waits just once."""
    a, b = _widened(cp, a, b)
    if b.ndim > 1:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (cp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    return _finite(cp, cp.linalg.solve(a, b))


@counterpart("numpy.linalg.inv", _FACTORING)
def inv(cp: Any, a: Any) -> Any:
    return _finite(cp, cp.linalg.inv(*_widened(cp, a)))


@counterpart("numpy.linalg.det", _FACTORING)
def det(cp: Any, a: Any) -> Any:
    return cp.linalg.det(*_doubles(cp, a))


@counterpart("numpy.linalg.slogdet", _FACTORING)
def slogdet(cp: Any, a: Any) -> Any:
    return cp.linalg.slogdet(*_doubles(cp, a))


def _cholesky(cp: Any, a: Any, upper: bool) -> Any:
    lower = _raising(cp.linalg.cholesky, _adjoint(a) if upper else a)
    return _adjoint(lower) if upper else lower


@counterpart("numpy.linalg.cholesky", _FACTORING)
def cholesky(cp: Any, a: Any, upper: bool = False) -> Any:
    return _cholesky(cp, _doubles(cp, a)[0], upper)


@counterpart("numpy.linalg.qr", _FACTORING)
def qr(cp: Any, a: Any, mode: str = "reduced") -> Any:
    require(mode in ("reduced", "complete", "r") and a.ndim == 2)
    return _raising(cp.linalg.qr, *_doubles(cp, a), mode)


@counterpart("numpy.linalg.eigvalsh", _FACTORING)
def eigvalsh(cp: Any, a: Any, UPLO: str = "L") -> Any:
    return _raising(cp.linalg.eigvalsh, *_doubles(cp, a), UPLO.upper())


@counterpart("numpy.linalg.svdvals", _ITERATING)
def svdvals(cp: Any, x: Any) -> Any:
    require(x.ndim == 2)
    return _raising(cp.linalg.svd, *_doubles(cp, x), compute_uv=False)


@counterpart("numpy.linalg.svd", _ITERATING)
def svd(cp: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    require(not compute_uv)
    return svdvals(cp, a)


@counterpart("numpy.linalg.matrix_rank", _ITERATING)
def matrix_rank(cp: Any, A: Any, tol: Any = None) -> Any:
    values = svdvals(cp, A)
    if tol is None:
        precision = np.finfo(A.dtype if A.dtype.kind in "fc" else float).eps
        tol = values[0] * (max(A.shape) * float(precision))
    require(not np.ndim(on_host(cp, tol)))
    return (values > tol).sum()


@counterpart("numpy.linalg.pinv", _ITERATING)
def pinv(cp: Any, a: Any, rcond: Any = None) -> Any:
    require(a.ndim == 2)
    cutoff = 1e-15 if rcond is None else float(on_host(cp, rcond))
    return _raising(cp.linalg.pinv, *_doubles(cp, a), cutoff)


@counterpart("numpy.linalg.lstsq", _ITERATING)
def lstsq(cp: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    cutoff = None if rcond is None else float(on_host(cp, rcond))
    return _raising(cp.linalg.lstsq, *_doubles(cp, a, b), cutoff)


def _in_scipy(cp: Any, *values: Any) -> list[Any]:
    """One system, in the precision that it has."""
    require(all(isinstance(value, cp.ndarray) and value.dtype.char in "fdFD" for value in values))
    require(values[0].ndim == 2 and all(value.ndim <= 2 for value in values))
    dtype = np.result_type(*(value.dtype for value in values))
    return _finite(cp, *(value.astype(dtype, copy=False) for value in values))


@counterpart("scipy.linalg.cholesky", _FACTORING)
def scipy_cholesky(cp: Any, a: Any, lower: bool = False, check_finite: bool = True) -> Any:
    return _cholesky(cp, _in_scipy(cp, a)[0], not lower)


@counterpart("scipy.linalg.cho_factor", _FACTORING)
def cho_factor(cp: Any, a: Any, lower: bool = False, check_finite: bool = True) -> Any:
    """The other triangle keeps the matrix's elements."""
    rest = cp.triu(a, 1) if lower else cp.tril(a, -1)
    return scipy_cholesky(cp, a, lower) + rest, np.asarray(lower)


@counterpart("scipy.linalg.solve_triangular", _FACTORING)
def solve_triangular(
    cp: Any,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
) -> Any:
    from cupyx.scipy import linalg

    a, b = _in_scipy(cp, a, b)
    require(unit_diagonal or a.diagonal().all())
    return linalg.solve_triangular(a, b, trans, lower, unit_diagonal)


@counterpart("scipy.linalg.cho_solve", _FACTORING)
def cho_solve(cp: Any, c_and_lower: Any, b: Any, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower[0], bool(c_and_lower[1])
    for trans in "NC" if lower else "CN":
        b = solve_triangular(cp, factor, b, trans, lower)
    return b


@counterpart("scipy.linalg.lu_factor", _FACTORING)
def lu_factor(cp: Any, a: Any, check_finite: bool = True) -> Any:
    from cupyx.scipy import linalg

    factors, pivots = linalg.lu_factor(*_in_scipy(cp, a), check_finite=False)
    require(factors.diagonal().all())  # SciPy warns
    return factors, pivots


@counterpart("scipy.linalg.lu_solve", _FACTORING)
def lu_solve(cp: Any, lu_and_piv: Any, b: Any, trans: int = 0, check_finite: bool = True) -> Any:
    from cupyx.scipy import linalg

    (factors, b), pivots = _in_scipy(cp, lu_and_piv[0], b), cp.asarray(lu_and_piv[1])
    require(pivots.shape == (len(factors),) and ((pivots >= 0) & (pivots < len(factors))).all())
    return linalg.lu_solve((factors, pivots.astype(np.int32)), b, trans, check_finite=False)
