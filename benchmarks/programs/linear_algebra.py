"""Factorisations and solvers, by loops."""

import math

import numpy as np

from .catalogue import arguments_of
from .data import compressed_rows, normal, positive_definite, uniform


def elimination(a, b):
    n = len(b)
    for k in range(n - 1):
        factor = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factor, a[k, k:])
        b[k + 1 :] -= factor * b[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x


@arguments_of(elimination, small=(13,), realistic=(500,))
def dense_system(n):
    return positive_definite(n), normal(n)


def conjugate_gradient(a, b, tolerance):
    x, r = np.zeros_like(b), b.copy()
    p, size = r.copy(), r @ r
    while np.sqrt(size) > tolerance:
        ap = a @ p
        step = size / (p @ ap)
        x += step * p
        r -= step * ap
        size, previous = r @ r, size
        p = r + size / previous * p
    return x


@arguments_of(conjugate_gradient, small=(20, 1.0), realistic=(1000, 0.02))
def screened_laplacian(n, screening):
    a = (2 + screening) * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    return a, normal(n), 1e-12


def row_compressed_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        span = slice(starts[row], starts[row + 1])
        y[row] = values[span] @ x[columns[span]]
    return y


@arguments_of(row_compressed_product, small=(40, 25), realistic=(60_000, 10_000))
def sparse_matrix_and_vector(rows, width):
    starts, columns = compressed_rows(rows, width, 0, 19)
    return starts, columns, normal(len(columns)), normal(width)


def cholesky(a):
    n = a.shape[0]
    assert a.shape == (n, n), "the matrix must be square"
    lower = np.zeros_like(a)
    for i in range(n):
        for j in range(i + 1):
            s = a[i, j] - np.dot(lower[i, :j], lower[j, :j])
            if i == j:
                if s <= 0:
                    raise ValueError("the matrix is not positive definite")
                lower[i, i] = math.sqrt(s)
            else:
                lower[i, j] = s / lower[j, j]
    return lower


@arguments_of(cholesky, small=(11,), realistic=(400,))
def covariance(n):
    return (positive_definite(n),)


def lu_with_pivoting(a):
    n = len(a)
    order = np.arange(n)
    sign = 1
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        assert a[p, k] != 0, "the matrix is singular"
        if p != k:
            a[[k, p]] = a[[p, k]]
            order[k], order[p] = order[p], order[k]
            sign = -sign
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
    return order, sign, np.sum(np.log(np.abs(np.diag(a))))


@arguments_of(lu_with_pivoting, small=(12,), realistic=(500,))
def shuffled_rows(n):
    return (np.random.default_rng(0).permutation(normal(n, n) + 3 * n**0.5 * np.eye(n)),)


def gram_schmidt(a):
    m, n = a.shape
    q, r = np.zeros((m, n)), np.zeros((n, n))
    for j in range(n):
        v = a[:, j].copy()
        for i in range(j):
            r[i, j] = q[:, i] @ v
            v -= r[i, j] * q[:, i]
        r[j, j] = np.linalg.norm(v)
        q[:, j] = v / r[j, j]
    return q, r


@arguments_of(gram_schmidt, small=(20, 9), realistic=(500, 200))
def tall_matrix(m, n):
    return (normal(m, n),)


def householder_least_squares(a, b):
    r, y = a.copy(), b.copy()
    n = r.shape[1]
    for k in range(n):
        v = r[k:, k].copy()
        v[0] += math.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
        y[k:] -= 2 * v * (v @ y[k:])
    x = np.zeros(n)
    for i in reversed(range(n)):
        x[i] = (y[i] - sum(r[i, j] * x[j] for j in range(i + 1, n))) / r[i, i]
    return x, np.linalg.norm(y[n:])


@arguments_of(householder_least_squares, small=(21, 8), realistic=(800, 250))
def overdetermined_system(m, n):
    return normal(m, n), normal(m, seed=1)


def durbin(r):
    """Autoregressive coefficients from the autocorrelations `r`."""
    a = np.array([r[1] / r[0]])
    error = r[0] * (1 - a[0] ** 2)
    for k in range(2, len(r)):
        reflection = (r[k] - np.dot(a, r[k - 1 : 0 : -1])) / error
        a = np.append(a - reflection * a[::-1], reflection)
        error *= 1 - reflection**2
    return a, error


@arguments_of(durbin, small=(14,), realistic=(6000,))
def autocorrelations(n):
    return (1 / (1 + np.arange(n)) ** 1.5,)


def tridiagonal_solve(below, diagonal, above, rhs):
    n = len(rhs)
    c, d = np.empty(n), np.empty(n)
    c[0], d[0] = above[0] / diagonal[0], rhs[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - below[i] * c[i - 1]
        c[i] = above[i] / pivot
        d[i] = (rhs[i] - below[i] * d[i - 1]) / pivot
    x = np.empty(n)
    x[-1] = d[-1]
    for i in range(n - 2, -1, -1):
        x[i] = d[i] - c[i] * x[i + 1]
    return x


@arguments_of(tridiagonal_solve, small=(30,), realistic=(100_000,))
def dominant_diagonals(n):
    return -uniform(n), 3 + uniform(n, seed=1), -uniform(n, seed=2), normal(n)
