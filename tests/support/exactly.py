"""Compares a function with NumPy bit for bit, for the dtypes that `comparing.py` does not take."""

import copy

import numpy as np
from comparing import compile_for_device


def assert_identical(got, want):
    assert type(got) is type(want)
    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_identical(*pair)
    elif not isinstance(want, np.ndarray | np.generic):
        assert got == want
    elif want.dtype.names:
        assert (got.dtype, got.dtype.type) == (want.dtype, want.dtype.type)
        assert_identical(*([value[name] for name in want.dtype.names] for value in (got, want)))
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def check_exactly(function, *arguments, is_native=True):
    """Compare results and arguments, twice. If it `is_native`, it may make no host call."""
    compiled = compile_for_device(function)
    for _ in range(2):
        mine, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        with np.errstate(all="ignore"):
            assert_identical(compiled(*mine), function(*theirs))
        assert_identical(mine, theirs)
    if is_native:
        assert "host_call" not in compiled.lower(*arguments).ir("tensor")
    return compiled
