"""The ufuncs of `scipy.special`. tests/codegen/test_math.py measures their accuracy."""

import subprocess
import sys

import numpy as np
import scipy.special
from comparing import REALS, check, check_copies, kernel_count, normal, refusal
from scipy.special import erf, erfc, expit, log_softmax, logit, logsumexp, softmax


def test_dtypes_are_scipy_s():
    arrays = [np.array([0, 1, 0.25], dtype) for dtype in REALS]

    def dtypes(arrays):
        return [f(x).dtype for f in (erf, erfc, expit, logit) for x in (*arrays, arrays[-1][0], 1)]

    check(dtypes, arrays)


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


def test_the_rest_is_refused():
    assert "complex" in refusal(lambda z: erf(z), np.ones(3, complex))
    assert "gamma" in refusal(lambda x: scipy.special.gamma(x), np.ones(3))


def test_scipy_is_not_imported():
    code = "import sys, tenfold.frontend.capture.fixpoint; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
