"""A recursion that cannot fit is refused long before it reaches a limit, and no other is."""

import numpy as np
import pytest
from comparing import check, refusal, sample

from tenfold.frontend.capture import watchdog

X = sample(24, np.int64)


@pytest.fixture(autouse=True)
def _small_samples(monkeypatch):
    monkeypatch.setattr(watchdog, "_SAMPLE_WORK", 200)
    monkeypatch.setattr("tenfold.frontend.tracer.trace.MAX_OPERATIONS", 10_000)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def doubling(x, depth):
    return doubling(doubling(x, depth - 1), depth - 1) if depth else x + 1


def placements(board, row):
    if row == len(board):
        return 1
    count = 0
    for column in range(len(board)):
        if board[row] != column:
            count += placements(board, row + 1)
    return count


def total(tree):
    return sum(map(total, tree)) if isinstance(tree, list) else tree


@pytest.mark.parametrize("function", [lambda x: x * fibonacci(60), lambda x: doubling(x, 60)])
def test_exponential_calls(function):
    assert "branches at every level" in refusal(function, X)


def test_a_search_on_data(monkeypatch):
    refused, refuse = [], watchdog.Recursion._refuse
    monkeypatch.setattr(watchdog.Recursion, "_refuse", lambda r: refused.append(r) or refuse(r))
    assert "recursion" in refusal(lambda x: placements(x, 0), X) and refused


def test_trees_that_fit():
    def function(x):
        comb, bush = 1, [1] * 300
        for _ in "." * 40:
            comb, bush = [comb, [1, 2]], [bush]
        return x * fibonacci(14) + total(comb) + total(bush)

    check(function, X)
