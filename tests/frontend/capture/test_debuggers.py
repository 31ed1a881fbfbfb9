"""tenfold borrows Python's trace function, which debuggers and coverage tools use too."""

import sys
from contextlib import contextmanager

import numpy as np
import pytest
from comparing import assert_same

import tenfold


@contextmanager
def traced_by(function):
    before = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(before)


def test_another_tool_sees_as_many_returns_as_calls():
    """coverage.py keeps a stack of them, and would count later lines for the wrong file."""
    compiled, events = tenfold.compile(lambda x: x + 1), []

    def note(frame, event, arg):
        events.append(event)
        return note

    with traced_by(note):
        events.clear()
        compiled(np.ones(2))
        depth, is_restored = events.count("call") - events.count("return"), sys.gettrace() is note
    assert events and depth == 0 and is_restored


def test_nothing_goes_stale_at_a_debuggers_prompt():
    class Choice:
        number = 0

        def __index__(self):
            return Choice.number

    compiled, x, results = tenfold.compile(lambda x: x * [1, 2][Choice()]), np.ones(2), []

    def prompt(frame, event, arg):
        for Choice.number in (0, 1):
            results.append(compiled(x))

    with traced_by(prompt):
        (lambda: None)()
    assert_same(results[:2], [x, x * 2])
    with pytest.raises(tenfold.TraceError, match="cannot follow"):
        compiled(x)
