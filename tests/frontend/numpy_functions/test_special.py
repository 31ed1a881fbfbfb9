"""The ufuncs of `scipy.special`. tests/codegen/test_math.py measures their accuracy."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from comparing import REALS, check, check_copies, compile_for_device, kernel_count, normal
from mpmath import mp
from scipy.special import erf, erfc, expit, log_softmax, logit, logsumexp, softmax

from tenfold.dialect.primitives import SCIPY_UFUNCS


def test_dtypes_are_scipy_s():
    arrays = [np.array([0, 1, 0.25], dtype) for dtype in REALS]

    def dtypes(arrays):
        return [f(x).dtype for f in (erf, erfc, expit, logit) for x in (*arrays, arrays[-1][0], 1)]

    check(dtypes, arrays)


@pytest.mark.parametrize("name", SCIPY_UFUNCS[4:])
def test_ints_and_python_numbers_promote_as_in_scipy(name):
    ufunc = getattr(scipy.special, name)
    arrays = [np.ones(2, dtype) for dtype in ("?", "i1", "u2", "i4", "f2", "f4", "f8")]

    def dtypes(arrays):
        others = (0.5, 2, arrays[1], arrays[5])
        rest = list(itertools.product(others, repeat=ufunc.nin - 1))
        return [ufunc(x, *more).dtype for x in arrays for more in rest]

    check(dtypes, arrays)


def test_numpy_s_i0():
    def function(x, k, half):
        return np.i0(x), np.i0(x.T), np.i0(k), np.i0(x[0, 0]), np.i0([1, k[0]]), np.i0(half).dtype

    check(function, 5 * normal((3, 4)), np.arange(-2, 3, dtype="i1"), np.ones(2, "f2"), ulps=8)
    with pytest.raises(TypeError, match="complex"):
        compile_for_device(lambda z: np.i0(z))(np.ones(2, complex))


def test_a_log_likelihood_is_one_kernel():
    def likelihood(k, n, p):
        ways = (
            scipy.special.gammaln(n + 1)
            - scipy.special.gammaln(k + 1)
            - scipy.special.gammaln(n - k + 1)
        )
        return (
            ways
            + scipy.special.xlogy(k, p)
            + scipy.special.xlog1py(n - k, -p)
            - scipy.special.betaln(p, 9) * 99
        )

    arguments = np.arange(21), 20, np.linspace(0.001, 0.2, 21)
    np.testing.assert_allclose(
        compile_for_device(likelihood)(*arguments), likelihood(*arguments), rtol=1e-13
    )
    assert kernel_count(likelihood, *arguments) == 1


@pytest.mark.parametrize("function", [math.lgamma, math.gamma], ids=["lgamma", "gamma"])
def test_python_s_gamma_functions_and_their_errors(function):
    compiled = compile_for_device(lambda x: function(x[0]))
    sizes = [0.0, 5e-324, 1e-300, 0.5, 1.0, 2.0, 4.25, 171.5, 172.0, 200.5, 1e300, 1e308, math.inf]
    for x in (*sizes, *(-size for size in sizes), math.nan):
        try:
            want = function(x)
        except (ValueError, OverflowError) as error:
            with pytest.raises(type(error)):
                compiled(np.array([x]))
        else:
            got = compiled(np.array([x]))
            assert type(got) is float
            assert got == pytest.approx(want, rel=1e-14, abs=0, nan_ok=True)


def test_a_gpu_s_host_keeps_the_accuracy_beside_a_zero(gpu):
    """Its loop has kernels, so the host computes `size`. SciPy has only 9 digits of it."""

    def function(x, a):
        size = 0.0
        while size >= 0:
            x, a = x @ x, a - 1
            size = math.lgamma(a)
        return x, size

    _, size = compile_for_device(function)(np.eye(130), 3 + 2.0**-30)
    assert size == pytest.approx(float(mp.loggamma(1 + 2.0**-30)), rel=5e-16, abs=0)


def test_keywords_and_scalars():
    def function(x, out, p):
        scipy.special.erf(x, out=out)
        expit(x, x)
        return erfc(out), logit(p), erf(x.astype(np.float16))

    check_copies(function, normal(37), np.zeros(37), 0.25, ulps=8)


def test_gelu_is_one_kernel():
    def gelu(x):
        return 0.5 * x * (1 + erf(x / 2**0.5))

    x = abs(normal(100, np.float32))
    check(gelu, x, ulps=4)
    assert kernel_count(gelu, x) == 1


def test_log_space_functions_at_their_edges():
    def function(x):
        return logsumexp(x, 1, return_sign=True), softmax(x, 1), log_softmax(x, 1)

    edges = [-np.inf, -800, -40, 0, 1, 800, np.inf, np.nan]
    check(function, np.array([(a, b) for a in edges for b in edges]), ulps=8)


def test_the_options_of_logsumexp():
    def function(x, b):
        signed = logsumexp(x, (0, 1), b, keepdims=True, return_sign=True)
        return signed, logsumexp(x, 1, b), logsumexp([1, x[0, 0]]), logsumexp(x[:, :0], 1)

    x = np.array([[3, 1, np.nan], [5, 2, 2]], np.float32)
    check(function, x, np.array([[1, 2, 0], [-1, 1, 1]], np.float32), ulps=8)


def test_the_rest_is_left_to_scipy():
    check(lambda z: erf(z), np.ones(3, complex))
    check(lambda x: scipy.special.j0(x), np.ones(3))


def test_scipy_is_not_imported():
    code = "import sys, tenfold.frontend.capture.fixpoint; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
