"""Rewritten bytecode gets a stack whose size is estimated. Too small a one would corrupt memory."""

import types

import numpy as np

import tenfold
from tenfold.frontend.python import opcodes

OFFSET = 1


def test_the_estimated_stack_is_deep_enough(monkeypatch):
    assemble, spare = opcodes._assembled, []

    def measured(bytecode, original):
        code = assemble(bytecode, original)
        spare.append(code.co_stacksize - bytecode.compute_stacksize())
        return code

    def add(a, b):
        return a + b

    def contains(a, b):
        return a in b

    def store(a, b, c):
        a[b] = c

    def call(f, a):
        return f(*a, **{})

    def program(x, options):
        y, names = x.copy(), {f"{OFFSET:03}": "%d" % OFFSET}  # noqa: UP031
        store(y, 0, -options.scale)
        y[1:] += call(add, (x[:-1], OFFSET))
        return y if contains("001", names) and not options.scale < 0 else x

    monkeypatch.setattr(opcodes, "_assembled", measured)
    arguments = np.arange(4.0), types.SimpleNamespace(scale=2)
    assert np.array_equal(tenfold.compile(program)(*arguments), program(*arguments))
    assert len(spare) >= 5 and min(spare) >= 0
