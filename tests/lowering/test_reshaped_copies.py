"""Chains of transposes and reshapes, whose copies may be skipped."""

import numpy as np
import pytest
from comparing import check_copies

import tenfold


def random_chain(rng, size):
    """A shape and an order of axes for each step. Most orders keep the last axis."""
    steps = []
    for _ in range(rng.integers(2, 5)):
        shape, rest = [], size
        for _ in range(rng.integers(1, 4)):
            shape.append(int(rng.choice([n for n in (1, 2, 3, 4, 6) if rest % n == 0])))
            rest //= shape[-1]
        order = [*map(int, rng.permutation(len(shape))), len(shape)]
        steps.append(((*shape, rest), order if rng.random() < 0.9 else order[::-1]))
    return steps


@pytest.mark.parametrize("seed", range(6))
def test_values(seed):
    rng = np.random.default_rng(seed)
    chains = [random_chain(rng, 144) for _ in range(6)]

    def function(x):
        results = []
        for steps in chains:
            y = x
            for shape, order in steps:
                y = y.reshape(shape).transpose(order)
            results.append(y.reshape(12, 12)[1:, ::-1] + 1)
        x[...] = y.reshape(-1)
        return results

    check_copies(function, np.arange(144.0))


def test_heads_that_are_joined_twice_are_not_copied():
    def function(x):
        return x.transpose(0, 2, 1, 3).reshape(12, 5, 8).transpose(1, 0, 2).reshape(5, 4, 24) * 2

    x = np.arange(480.0).reshape(4, 5, 3, 8)
    check_copies(function, x)
    assert tenfold.compile(function).lower(x).ir("fused").count("tenfold.alloc") == 1
