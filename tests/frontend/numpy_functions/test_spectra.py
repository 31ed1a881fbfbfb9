"""The spectrum of a real matrix is real or complex, and one trace serves for both."""

import numpy as np
import pytest
from comparing import assert_same, compile_for_device

MATRICES = [np.array([[2.0, 1], [k, 3]]) for k in (1, -4, 2, -1)]


def rebuilt(a):
    w, v = np.linalg.eig(a)
    return v @ np.diag(w) @ np.linalg.inv(v) + 9


def picked(a):
    w, v = np.linalg.eig(a)
    i = np.argmax(w.real)
    return np.sqrt(w), w[np.argsort(w)] * 2, v[:, i] / v[:, i].sum(), w[w.real > 2]


def written(a):
    w, v = np.linalg.eig(a)
    column = v[:, 1]
    w[0] = 9
    column *= 3
    return w, v


@pytest.mark.parametrize("function", [rebuilt, picked, written])
def test_arithmetic_has_numpys_dtype(function):
    compiled = compile_for_device(function)
    for a in MATRICES:
        assert_same(compiled(a), function(a), ulps=64, zero_signs=False)
    assert compiled.cache_info().traces == 1
