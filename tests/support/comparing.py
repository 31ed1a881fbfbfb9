"""NumPy is the oracle: these helpers run a function both ways and compare everything."""

import dataclasses
import re
import warnings

import ml_dtypes
import numpy as np
import pytest

import tenfold

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(np.float16), BFLOAT16, np.dtype(np.float32), np.dtype(np.float64)]
REALS = [np.dtype(bool), *INTEGERS, *FLOATS]

_WRONG_CALL = re.compile(
    r"unexpected keyword argument|missing \d+ required|positional arguments? but|is not callable"
)

# The fixtures in conftest.py set this for each test.
device = "cpu"


def compile_for_device(function):
    return tenfold.compile(function, device=None if device == "cpu" else device)


def sample(shape, dtype=np.float64, seed=0):
    """Small whole numbers, which add and multiply exactly in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def normal(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_values(got, want, ulps=0, zero_signs=True):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
        return
    limits = ml_dtypes.finfo(want.dtype.newbyteorder("="))
    rtol, atol = ulps * float(limits.eps), ulps * float(limits.smallest_subnormal)
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        got, want = got.astype(wide), want.astype(wide)
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    if zero_signs and wide is np.float64:
        zeros = (got == 0) & (want == 0)
        np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(want[zeros]))


def assert_same(got, want, **tolerance):
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        assert_same(list(got.values()), list(want.values()), **tolerance)
    elif isinstance(want, (tuple, list)):
        assert len(got) == len(want)
        for one, other in zip(got, want, strict=True):
            assert_same(one, other, **tolerance)
    elif dataclasses.is_dataclass(want):
        assert_same(dataclasses.astuple(got), dataclasses.astuple(want), **tolerance)
    elif isinstance(want, (np.ndarray, np.generic, float, complex)):
        assert_values(got, want, **tolerance)
    else:
        assert got == want


def is_mistake(error):
    """Whether the error points to a slip in the test, which both sides would make alike."""
    if isinstance(error, AttributeError):
        return error.name is not None  # a store that fails has none
    if isinstance(error, NameError):
        return "is not defined" in str(error)  # and not merely unbound
    if isinstance(error, TypeError):
        return bool(_WRONG_CALL.search(str(error)))
    return isinstance(error, ImportError | SyntaxError)


def check_with(function, make_arguments, *, raises=None, **tolerance):
    """Compare results and arguments, on the first call and on a cached one.

    Both sides may raise the same type of error, but not for a misspelt name or a call that does
    not fit its signature. With `raises`, they must both raise that, and it may be any type.
    """
    compiled = compile_for_device(function)
    for _ in range(2):
        arguments, expected_arguments = make_arguments(), make_arguments()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                want = function(*expected_arguments)
            except Exception as error:
                if not isinstance(error, raises) if raises else is_mistake(error):
                    raise
                kind = next(t for t in type(error).__mro__ if t.__module__ == "builtins")
                with pytest.raises(kind):
                    compiled(*arguments)
            else:
                assert raises is None, f"the plain function did not raise {raises}"
                assert_same(compiled(*arguments), want, **tolerance)
        for got, expected in zip(arguments, expected_arguments, strict=True):
            if isinstance(expected, np.ndarray):
                assert_values(got, expected, **tolerance)
    return compiled


def check(function, *arguments, **tolerance):
    """`check_with`, for a function that does not write to its arguments and does not raise."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        function(*arguments)
    return check_with(function, lambda: arguments, **tolerance)


def check_copies(function, *arguments, **tolerance):
    """`check_with`, on fresh copies of the arrays."""

    def copies():
        return [a.copy("K") if isinstance(a, np.ndarray) else a for a in arguments]

    return check_with(function, copies, **tolerance)


def refusal(function, *arguments):
    """The message with which the function is refused."""
    with pytest.raises(tenfold.TraceError) as caught:
        tenfold.compile(function)(*arguments)
    return str(caught.value)


def kernel_count(function, *arguments):
    return tenfold.compile(function).lower(*arguments).kernel_count
