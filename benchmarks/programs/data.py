"""Seeded inputs."""

import numpy as np


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def integers(low, high, *shape, seed=0, dtype=np.int64):
    return np.random.default_rng(seed).integers(low, high, shape, dtype=dtype)


def positive_definite(n):
    root = normal(n, n)
    return root @ root.T + n * np.eye(n)


def compressed_rows(rows, columns, fewest, most):
    """The row starts and column indices of a sparse matrix, or of a directed graph."""
    starts = np.concatenate(([0], np.cumsum(integers(fewest, most + 1, rows))))
    return starts, integers(0, columns, starts[-1], seed=1)
