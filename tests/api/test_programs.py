"""The benchmark's whole programs, at their small sizes, against NumPy."""

import numpy as np
import pytest
from comparing import compile_for_device

from benchmarks.programs import PROGRAMS


def kinds(value):
    """The containers, types and dtypes in a result, without its numbers."""
    if isinstance(value, dict):
        return {key: kinds(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return type(value), [kinds(item) for item in value]
    return type(value), value.dtype if isinstance(value, np.ndarray) else None


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    program = PROGRAMS[name]
    expected_arguments = program.arguments(small=True)
    want = program.function(*expected_arguments)
    compiled = compile_for_device(program.function)
    for _ in range(2):
        arguments = program.arguments(small=True)
        got = compiled(*arguments)
        program.assert_agrees((got, arguments), (want, expected_arguments))
        assert kinds(got) == kinds(want)
