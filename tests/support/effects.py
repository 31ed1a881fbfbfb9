"""Compares programs that have effects with plain Python."""

import contextlib
import io
import warnings

import comparing
import numpy as np


def observed(program, jit):
    """What `program(jit)` gives, prints and warns of."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as text,
        warnings.catch_warnings(record=True) as caught,
        np.errstate(all="ignore"),
    ):
        warnings.simplefilter("always")
        result = program(jit)
    return result, text.getvalue(), [(str(w.message), w.filename, w.lineno) for w in caught]


def agree(program, ulps=64):
    """Run `program(jit)` with and without the compiler. Gives the functions that it compiled."""
    compiled = []

    def jit(function):
        compiled.append(comparing.compile_for_device(function))
        return compiled[-1]

    def plain(function):
        return function

    got, want = [observed(program, decorator) for decorator in (jit, plain)]
    comparing.assert_same(got, want, ulps=ulps, zero_signs=False)
    return compiled


def raised(function, *arguments):
    """The type of the error that a call raises, or None."""
    try:
        function(*arguments)
    except Exception as error:
        return type(error)
    return None
