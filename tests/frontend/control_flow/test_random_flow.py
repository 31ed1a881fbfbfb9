"""Random programs with control flow give NumPy's values, errors and writes."""

import linecache

import numpy as np
import pytest
from comparing import compile_for_device, sample
from random_flow import LENGTH, program


def outcome(function, seed):
    shapes = [(LENGTH,), (LENGTH,), (LENGTH, LENGTH)]
    arguments = [sample(shape, np.int64, seed + n) for n, shape in enumerate(shapes)]
    try:
        results = function(*arguments)
    except (IndexError, ValueError) as error:
        results = [type(error).__name__]
    shared = [[np.shares_memory(r, a) for a in arguments] for r in results if np.ndim(r)]
    return [np.asarray(value).tolist() for value in (*results, *arguments)], shared


@pytest.mark.parametrize("seed", range(20))
def test_random_program(seed):
    text, name, scope = program(seed), f"<random flow {seed}>", {"np": np}
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), scope)
    compiled = compile_for_device(scope["f"])
    for data in range(0, 12, 3):
        assert outcome(compiled, data) == outcome(scope["f"], data), text
