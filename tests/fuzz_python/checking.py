"""Calls a random Python program plainly and compiled, and compares all that a caller can see."""

import collections
import contextlib
import copy
import dataclasses
import functools
import io
import itertools
import linecache
import random
import warnings

import numpy as np
from comparing import compile_for_device, is_mistake
from fuzz_python import prelude
from fuzz_python.prelude import Mode, Settings

import tenfold

CALLS = 6
_MODULES = (collections, contextlib, copy, dataclasses, functools, itertools, random)


def _scope_of(source, seed):
    name = f"<random Python {seed}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {n: value for n, value in vars(prelude).items() if not n.startswith("__")}
    scope |= {module.__name__: module for module in _MODULES}
    exec(compile(source, name, "exec"), scope)
    return scope


def _arguments(seed, call):
    """Each call has other data, and the last ones have other settings."""
    rng = np.random.default_rng([seed, call])
    x = rng.integers(-8, 9, 8).astype([np.int64, np.int32][seed % 4 == 0])
    y = (rng.integers(-16, 17, 8) / 2).astype([np.float64, np.float32][seed % 3 == 0])
    late = max(call - 2, 0)
    weights = {"a": 1.5} if late == 3 else {"a": 0.5 * call, "b": 2}
    return x, y, Settings(5 + late, 0.5 * (1 + late), list(Mode)[late // 2], weights, rng)


def described(value, arrays):
    """With every type, and which of the `arrays` each array shares memory with."""
    kind = type(value)
    if isinstance(value, np.ndarray):
        shared = [np.shares_memory(value, array) for array in arrays]
        return kind, value.dtype, value.tolist(), shared
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, tuple | list):
        return kind, [described(item, arrays) for item in value]
    if isinstance(value, dict):
        return kind, described(list(value.items()), arrays)
    if dataclasses.is_dataclass(value):
        return kind, described(vars(value), arrays)
    if isinstance(value, IndexError | ArithmeticError | UnboundLocalError):
        return kind  # their messages are not the program's own
    if isinstance(value, Exception):
        return kind, described([value.args, getattr(value, "value", None), value.__cause__], arrays)
    return kind, value


def _outcome(function, arguments):
    prelude.NOTED, screen = 0, io.StringIO()
    np.random.seed(1)
    random.seed(1)
    try:
        with contextlib.redirect_stdout(screen):
            result = function(*arguments)
    except tenfold.TraceError:
        raise
    except Exception as error:
        result = error
    effects = [prelude.NOTED, screen.getvalue(), np.random.rand(), random.random()]
    return result, described([result, arguments, effects], arguments[:2])


def _has_a_huge_int(result):
    """A compiled program raises where an int leaves 64 bits."""
    values = result if isinstance(result, tuple) else ()
    return any(type(value) is int and value.bit_length() > 63 for value in values)


def check_program(source, seed):
    """Raises a TraceError if it is refused."""
    scope = _scope_of(source, seed)
    compiled = compile_for_device(scope["f"])
    for call in range(CALLS):
        scope["OFFSET"] = 1 + call // 4
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result, want = _outcome(scope["f"], _arguments(seed, call))
        assert not is_mistake(result), f"{result!r} in plain Python:\n{source}"
        other, got = _outcome(compiled, _arguments(seed, call))
        if isinstance(other, OverflowError) and _has_a_huge_int(result):
            continue
        assert got == want, f"seed {seed}, call {call}:\n{source}\n{other!r}\n{result!r}"
