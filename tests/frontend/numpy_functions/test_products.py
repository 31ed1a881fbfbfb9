"""Matrix products, einsum, covariances and convolutions, each compared with NumPy."""

import numpy as np
import pytest
from comparing import BFLOAT16, check, check_copies, sample

A, B, SQUARE = sample((5, 6)), sample((6, 7), seed=1), sample((6, 6), seed=2)
V, W = sample(6, seed=3), sample(4, seed=4)
STACK, BLOCK = sample((2, 5, 6), seed=5), sample((6, 5, 7), seed=6)
POINTS = sample((4, 3), seed=7)

CASES = {
    "matrices and vectors": (lambda a, b, v: (a @ b, a @ v, v @ b, v @ v), A, B, V),
    "batches": (lambda s, b: (s @ b, s[:, None] @ s.mT, s @ b[:, 0], b.T @ s.mT), STACK, B),
    "thin": (lambda a, b: (a[:1] @ b, a[:, :1] @ b[:1], a[:, :0] @ b[:0], a[:0] @ b), A, B),
    "integers wrap": (lambda a, v: (a @ a.T, a @ v), A.astype("i1") * 9, V.astype("i1")),
    "bools": (lambda a, b: (a @ b, a @ b[:, 0], np.dot(a[0], a[1])), A > 3, B > 3),
    "promotion": (
        lambda a, b: (a @ b, np.matmul(a, a.T, dtype="f8")),
        A.astype("i2"),
        B.astype("f4"),
    ),
    "float16": (lambda a: (a @ a.T, a @ a[0]), A.astype(np.float16)),
    "bfloat16": (lambda a: (a @ a.T, np.dot(a, a[0])), A.astype(BFLOAT16)),
    "constants": (lambda a: (a @ np.ones((6, 2)), [1, 2, 3, 4, 5] @ a), A),
    "vector ufuncs": (
        lambda s, v: (np.matvec(s, v), np.vecmat(v, s.mT), np.vecdot(s, s[:1], axis=1)),
        *(STACK, V),
    ),
    "dot": (lambda s, v: (np.dot(s, s.mT), s.dot(v), np.dot(2, v), v.dot(v)), STACK, V),
    "inner": (lambda a, v: (np.inner(a, a), np.inner(a, v), np.vdot(a, a), np.vdot(a, a.T)), A, V),
    "outer": (lambda a, w: (np.outer(a, w), np.kron(a, w), np.kron(a.T, a[:2])), A, W),
    "tensordot": (
        lambda s, b: (
            *(np.tensordot(s, b, ([1, 2], [1, 0])), np.tensordot(b.T, b, ([1, 2], [1, 0]))),
            *(np.tensordot(s, b, 1), np.tensordot(s, s, 3), np.tensordot(s[0, 0], s[1], 0)),
        ),
        *(STACK, BLOCK),
    ),
    "trace": (
        lambda s: (s[0].trace(), np.trace(s, 1, 2, 1), np.linalg.trace(s)),
        STACK.astype("i1"),
    ),
    "cross": (lambda p: (np.cross(p, p[0]), np.cross(p.T, p[::-1].T, axis=0)), POINTS),
    "chains": (
        lambda v, q, b: (np.linalg.multi_dot([v, q, q, b]), np.linalg.multi_dot([v, q, v])),
        *(V, SQUARE, B),
    ),
    "powers": (lambda q: [np.linalg.matrix_power(q, n) for n in (0, 1, 5)], SQUARE),
    "convolve": (
        lambda v, w: [np.convolve(w, v, mode) for mode in ("full", "same", "valid")],
        V,
        W,
    ),
    "correlate": (
        lambda v, w: (np.correlate(v, w), np.correlate(v, w, "same"), np.correlate(w, v, "same")),
        *(V.astype(int), W.astype("i1")),
    ),
    "complex": (
        lambda z: (z @ z.T, np.vdot(z, z), np.vecmat(z[0], z.T), np.correlate(z[0], z[1, :3])),
        A + 1j * A[::-1],
    ),
    "infinite kernel": (np.convolve, V, np.array([1, np.inf, 2])),
}


@pytest.mark.parametrize("name", CASES)
def test_gives_numpys_result(name):
    check(*CASES[name], zero_signs=False)


@pytest.mark.parametrize(
    ("subscripts", "operands"),
    [
        ("ij,jk", (A, B)),
        ("kj, jI", (A, B)),
        ("...j,j", (STACK, V)),
        ("b...,b...->...", (STACK, STACK[:, 0])),
        ("bij,bkj->bik", (STACK, STACK)),
        ("bij,jik->kb", (STACK, BLOCK)),
        ("ij,jk->k", (A, B)),
        ("ij,ij->i", (A, A[:, :1])),
        ("ij,j->ji", (A.astype("f4"), V.astype("i1"))),
        ("ii", (SQUARE,)),
        ("ii,ij->ij", (SQUARE, B)),
        ("ijk->ki", (BLOCK.astype("i1"),)),
        ("ai,ij,aj->a", (A, SQUARE, A)),
        (",i,i", (2.0, V, V)),
    ],
)
def test_einsum(subscripts, operands):
    check(lambda *operands: np.einsum(subscripts, *operands), *operands)


def test_einsum_options():
    def options(a, b, q):
        np.einsum("ii->i", q)[:] = 0
        return (
            np.einsum(a, [0, 1], b, [1, ...], [..., 0], optimize=True),
            np.einsum("ij->i", a, dtype=np.int8, casting="unsafe"),
            np.einsum("ij,ij->j", a, a, out=b[:, 0]),
        )

    check_copies(options, A, B, SQUARE)


def test_out():
    def update(a, q, out):
        a @= q
        return np.matmul(q, q, out=q) is q, np.dot(a, q[0], out) is out

    check_copies(update, A, SQUARE, np.zeros(5), zero_signs=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, out: np.einsum("ij,ij->i", a[:1], a[:1], out=out[:, 0]),
        lambda a, out: np.einsum("ij->ji", a[:1, :4], out=out[:4]),
        lambda a, out: np.matmul(a[:1], a.T, out=out[0]),
        lambda a, out: np.matmul(a[None], a.T, out=out),
        lambda a, out: np.matmul(a[:1], a.T, out=out[:, None]),
        lambda a, out: np.vecdot(a[:1], a[0], out=out[0, 0, ...]),
    ],
)
def test_axes_of_one_adapt_to_out(function):
    check_copies(function, A, np.zeros((5, 5)), zero_signs=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, v: (np.cov(a), np.cov(v), np.cov(a, rowvar=False, bias=True)),
        lambda a, v: np.cov(a, v, fweights=np.arange(6), aweights=abs(v), ddof=2),
        lambda a, v: np.cov(a + 1j * v),
        lambda a, v: (np.corrcoef(a), np.corrcoef(a[0], v), np.corrcoef(v)),
    ],
)
def test_covariance(function):
    check(function, A, V, ulps=1000)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a @ a,
        lambda a: a @ a[:1],
        lambda a: a @ 2,
        lambda a: a[:2, None] @ a[:3, :, None],
        lambda a: a.__imatmul__(a.T),
        lambda a: np.matmul(a, a.T, out=np.zeros((5, 5), int)),
        lambda a: np.matmul(a, a[:1].T, out=np.zeros(5)),
        lambda a: np.matmul(a[:1], a.T, out=np.zeros((5, 5))),
        lambda a: np.einsum("ij->i", a[:2], out=np.zeros(5)),
        lambda a: np.matvec(a[:1], a[0], out=np.zeros(())),
        lambda a: np.matvec(a[0], a[0]),
        lambda a: np.dot(a, a),
        lambda a: np.dot(a, a[0], out=np.zeros(5, np.float32)),
        lambda a: np.vdot(a, a[0]),
        lambda a: np.tensordot(a, a.T),
        lambda a: np.cross(a, a),
        lambda a: np.einsum("ij,jk", a, a),
        lambda a: np.einsum("ii", a),
        lambda a: np.einsum("i", a),
        lambda a: np.einsum("ij->k", a),
        lambda a: np.einsum("...j->j", a),
        lambda a: np.einsum("ij,jk", a),
        lambda a: np.einsum("ij->", a, dtype=int),
        lambda a: np.linalg.matrix_power(a, 2),
        lambda a: np.linalg.multi_dot([a, a, a]),
        lambda a: np.convolve(a, a),
        lambda a: np.convolve(a[0], a[1], "most"),
        lambda a: np.cov(a, aweights=a[0] - 99),
    ],
)
def test_raises_numpys_error(function):
    with pytest.raises((TypeError, ValueError)):
        function(A.copy())
    check_copies(function, A)


def test_results_have_numpys_memory_order():
    def products(a, s):
        return a.T @ a, np.einsum("ij,ij->ji", a, a), s[..., None, :] @ s[..., None], np.outer(a, a)

    arguments = np.asfortranarray(A), np.asfortranarray(STACK)
    results = check(products, *arguments, zero_signs=False)(*arguments)
    for got, want in zip(results, products(*arguments), strict=True):
        assert got.squeeze().strides == want.squeeze().strides
