"""Containers that Python keeps, and functions of installed packages that Python runs."""

import collections
import heapq
import importlib
import inspect
import re
import sys

import numpy as np
import pytest
from comparing import compile_for_device
from effects import agree

import tenfold

SAMPLES = np.random.default_rng(0).integers(0, 8, (2, 300)) / 8


def counts(x):
    found = {}
    for v in x:
        found[int(v * 5)] = found.get(int(v * 5), 0) + 1
    return found


def groups(x):
    found = collections.defaultdict(list)
    for i in range(len(x)):
        found[int(x[i] * 3)].append(i)
    return dict(found)


def distinct(x):
    seen, count = set(), 0
    for v in x:
        if float(v) not in seen:
            seen.add(float(v))
            count += 1
    return count, sorted(seen)


def smallest(x):
    heap = []
    for i, v in enumerate(x):
        heapq.heappush(heap, (v, i))
    return [heapq.heappop(heap) for _ in range(3)]


def events(x):
    found = []
    for i, v in enumerate(x):
        if v > 0.8:
            found.append({"at": i, "text": f"{v:.2f}"})
    return found


def shared(x):
    table = {}
    row, y = [], x * 2
    table[int(x[0] * 5)] = row, y
    row.append(x[1])
    y += 1
    table[int(x[0] * 5)][0].append(2)
    return row, {key: pair[1] for key, pair in table.items()}


@pytest.mark.parametrize("function", [counts, groups, distinct, smallest, events, shared])
def test_a_container_that_the_function_makes(function, device):
    if function is shared and device != "cpu":
        pytest.skip("on a GPU, Python keeps a copy of an array")
    agree(lambda jit: list(map(jit(function), SAMPLES)))


def test_an_object_from_python_keeps_its_identity():
    missing = object()

    def f(x, table):
        is_missing = table.get(int(x[0] * 8), missing) is missing
        return is_missing, inspect.getattr_static(x, "columns", missing) is missing

    agree(lambda jit: [jit(f)(SAMPLES[0], table) for table in ({}, dict.fromkeys(range(8), 1))])


def test_a_restart_gives_an_array_as_it_was_read(tmp_path):
    np.save(path := tmp_path / "start.npy", np.ones(3))

    def f(x):
        y = np.load(path)
        y += x[: len(y)]
        return y * len(np.trim_zeros(x))

    agree(lambda jit: list(map(jit(f), (np.ones(4), np.array([0, 1.0, 0, 0])))))


LIBRARY = """
import warnings
import numpy as np

def checked(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return np.array(x, float)

def ratio(v):
    return len({"big" if v > 0.5 else "small", "small"})

def depth(v):
    return id(v)

def scaled(x):
    return checked(x) * ratio(x[0])

class Counter:
    def fit(self, x):
        self.kinds = ratio(x[0])
        self.data = checked(x)
        return self
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    (path := tmp_path / "site-packages" / "library.py").parent.mkdir()
    path.write_text(LIBRARY)
    monkeypatch.syspath_prepend(path.parent)
    yield vars(importlib.import_module("library"))
    del sys.modules["library"]


def test_python_runs_what_cannot_be_traced_of_an_installed_package(library):
    def f(x):
        model = library["Counter"]().fit(x)
        return library["scaled"](x) + model.data * model.kinds

    inputs = [np.array([0.9, 2]), np.array([0.1, 3])]
    agree(lambda jit: [list(map(jit(g), inputs)) for g in (f, library["scaled"])])


def test_python_never_runs_the_compiled_function_itself(library):
    with pytest.raises(tenfold.TraceError, match="in depth"):
        compile_for_device(library["depth"])(SAMPLES[0, 0])


def test_an_unknown_call_in_a_handler_that_is_not_reached(library):
    def f(x):
        try:
            return library["checked"](x) * 2
        except ValueError as error:
            raise KeyError(re.sub("could", "can", str(error))) from error

    agree(lambda jit: list(map(jit(f), SAMPLES)))
