"""The shapes that `numpy.linalg`, `scipy.linalg` and `polyfit` give."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.frontend.numpy.library.rules import Call, Extents, Samples, UpTo, rule, shape_of
from tenfold.frontend.numpy.sizing import as_axes
from tenfold.frontend.tracer.ir.shapes import smaller
from tenfold.frontend.tracer.ir.terms import common_shape
from tenfold.frontend.tracer.trace import refuse

NUMPY, SCIPY, BOTH = "numpy.linalg", "scipy.linalg", "numpy.linalg scipy.linalg"


@rule(BOTH, "inv cholesky")
@rule(SCIPY, "expm hessenberg")
def _like_the_matrix(call: Call) -> list[Extents]:
    return [call.shape()] * len(call.sampled)


@rule(BOTH, "det")
@rule(NUMPY, "slogdet cond matrix_rank")
def _one_for_each_matrix(call: Call) -> list[Extents] | None:
    if call.shape("tol") or call.shape("rtol"):
        return None
    return [call.shape()[:-2]] * len(call.sampled)


@rule(NUMPY, "solve")
@rule(SCIPY, "solve solve_triangular")
def _solution(call: Call) -> list[Extents] | None:
    a, b = call.shape(), call.shape("b")
    if len(a) < 2 or not b:
        return None
    shape = (*a[:-2], *b) if len(b) == 1 else (*common_shape(a[:-2], b[:-2]), *b[-2:])
    return [shape] if len(shape) == len(call.sampled[0]) else None


def _one_band(samples: Samples) -> Samples:
    """A diagonal matrix in place of a banded one, whose rows count the bands."""

    def diagonal(bands: Any) -> np.ndarray:
        return np.ones_like(np.asarray(bands)[..., :1, :])

    if "cb_and_lower" in samples:
        return {"cb_and_lower": (diagonal(samples["cb_and_lower"][0]), False)}
    return {"ab": diagonal(samples["ab"])} | ({"l_and_u": (0, 0)} if "l_and_u" in samples else {})


@rule(SCIPY, "solve_banded solveh_banded cho_solve_banded", _one_band)
@rule(SCIPY, "cho_solve lu_solve solve_toeplitz")
def _like_the_right_side(call: Call) -> list[Extents] | None:
    b = call.shape("b")
    return [b] if len(call.sampled[0]) == len(b) <= 2 else None


@rule(SCIPY, "cholesky_banded", _one_band)
def _like_the_bands(call: Call) -> list[Extents]:
    return [call.shape()]


@rule(SCIPY, "solve_sylvester solve_continuous_lyapunov")
def _like_q(call: Call) -> list[Extents] | None:
    return [call.shape("q")] if len(call.sampled[0]) == 2 else None


def _one_element(samples: Samples) -> Samples:
    arrays = {name: np.asarray(samples[name]) for name in ("a", "b") if name in samples}
    return {name: np.ones((1,) * array.ndim, array.dtype) for name, array in arrays.items()}


@rule(NUMPY, "tensorinv", _one_element)
def _inverse_tensor(call: Call) -> list[Extents]:
    return [call.shape()[call["ind"] :] + call.shape()[: call["ind"]]]


@rule(NUMPY, "tensorsolve", _one_element)
def _tensor_solution(call: Call) -> list[Extents]:
    shape, last = call.shape(), list(call["axes"] or ())
    axes = [axis for axis in range(len(shape)) if axis not in last] + last
    return [tuple(shape[axis] for axis in axes[len(axes) - len(call.sampled[0]) :])]


@rule(SCIPY, "cho_factor")
def _factor_and_flag(call: Call) -> list[Extents]:
    return [call.shape(), call.shape()[:-2]]


@rule(SCIPY, "lu_factor")
def _factors_and_pivots(call: Call) -> list[Extents]:
    *batch, m, n = call.shape()
    return [call.shape(), (*batch, smaller(m, n))]


@rule(BOTH, "pinv")
@rule(SCIPY, "pinvh")
def _transposed(call: Call) -> list[Extents]:
    *batch, m, n = call.shape()
    return [(*batch, n, m), tuple(batch)][: len(call.sampled)]


@rule(BOTH, "svd svdvals")
def _singular(call: Call) -> list[Extents]:
    *batch, m, n = call.shape()
    k = smaller(m, n)
    if len(call.sampled) == 1:
        return [(*batch, k)]
    columns, rows = (m, n) if call["full_matrices"] else (k, k)
    return [(*batch, m, columns), (*batch, k), (*batch, rows, n)]


@rule(BOTH, "qr")
def _orthogonal_and_triangular(call: Call) -> list[Extents] | None:
    *batch, m, n = call.shape()
    is_numpy = "pivoting" not in call.arguments
    if call["mode"] not in (("reduced", "complete", "r") if is_numpy else ("full", "economic")):
        return None
    k = m if call["mode"] in ("complete", "full") else smaller(m, n)
    shapes = [(*batch, m, k), (*batch, k, n), (*batch, n)]
    return shapes[1:2] if call["mode"] == "r" else shapes[: len(call.sampled)]


def _refuse_selection_by_value() -> None:
    refuse(
        "the number of eigenvalues in an interval depends on the data",
        "Select them by index, or compute them all and pick with a mask.",
    )


@rule(BOTH, "eigh eigvalsh eig eigvals")
def _spectrum(call: Call) -> list[Extents] | None:
    if call["subset_by_value"] is not None:
        _refuse_selection_by_value()
    if call["subset_by_index"] is not None or call["homogeneous_eigvals"] or call.shape("b")[:-2]:
        return None
    return [call.shape()[:-1], call.shape(), call.shape()][: len(call.sampled)]


@rule(SCIPY, "eigh_tridiagonal eigvalsh_tridiagonal", lambda s: {"e": np.asarray(s["d"])[..., 1:]})
def _tridiagonal_spectrum(call: Call) -> list[Extents] | None:
    selection = call["select"].lower() if isinstance(call["select"], str) else call["select"]
    if selection in ("v", "value", 1):
        _refuse_selection_by_value()
    if selection not in ("a", "all", 0) or len(shape := call.shape()) != 1:
        return None
    return [shape, shape * 2][: len(call.sampled)]


@rule(SCIPY, "norm")
def _norm(call: Call) -> list[Extents]:
    shape, kept = call.shape(), (1,) * bool(call["keepdims"])
    axes = as_axes(call["axis"], len(shape))
    return [tuple(e for axis, n in enumerate(shape) for e in (kept if axis in axes else (n,)))]


def _residuals(rows: Any, columns: Any, sides: Extents) -> Extents:
    """There is one for each right side if the matrix is tall and has full rank, or else none."""
    if type(rows) is type(columns) is int and rows <= columns:
        return (0,)
    return (UpTo(sides[0] if sides else 1),)


@rule(BOTH, "lstsq")
def _least_squares(call: Call) -> list[Extents]:
    if len(call.shape()) != 2 or len(call.shape("b")) > 2:
        refuse("`lstsq` is not supported on a batch of matrices", "Loop over them.")
    (m, n), sides = call.shape(), call.shape("b")[1:]
    if call["lapack_driver"] == "gelsy":
        return [(n, *sides), (0,), ()]
    return [(n, *sides), _residuals(m, n, sides), (), (smaller(m, n),)]


@rule("numpy", "polyfit", lambda samples: {"deg": min(samples["deg"], 0)})
def _fit(call: Call) -> list[Extents]:
    (points,), sides, terms = call.shape(), shape_of(call["y"])[1:], int(call["deg"]) + 1
    if call["full"]:
        residuals = _residuals(points, terms, sides)
        return [(terms, *sides), residuals, (), (smaller(points, terms),), call.shape("rcond")]
    return [(terms, *sides), (terms, terms, *sides)][: len(call.sampled)]
