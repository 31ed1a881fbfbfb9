"""Random sequences of views, writes and scatters, which drive the shadow of a buffer."""

import random

import numpy as np
import pytest
from comparing import normal
from differences import check_gradients

# Each gives a 2x2 view of a 4x4 array.
CORNERS = [
    lambda a: a[:2, :2],
    lambda a: a[1:3, 1:3].T,
    lambda a: a[::-2, ::2],
    lambda a: a.reshape(2, 8)[:, 3:5],
    lambda a: a.T[2:, :1:-1],
]
ROWS = np.array([1, 1])


def assign(target, source):
    target[...] = np.sin(source)


def scale(target, source):
    target *= source


def scatter(target, source):
    target[ROWS] = source * source


def accumulate(target, source):
    np.add.at(target, ROWS, np.cos(source))


def mask(target, source):
    target[source > 0.123] = 0.4


@pytest.mark.parametrize("seed", range(8))
def test_random_writes(seed):
    choose = random.Random(seed).choice
    writes = assign, assign, scale, scatter, accumulate, mask
    steps = [
        (choose(writes), choose(range(3)), choose(CORNERS), choose(range(3)), choose(CORNERS))
        for _ in range(6)
    ]

    def function(x, y):
        arrays, seen = [x, x * y, np.zeros((4, 4))], []
        for write, target, there, source, here in steps:
            write(there(arrays[target]), here(arrays[source]))
            seen.append(arrays[target] ** 2)
        return seen[2], *arrays

    check_gradients(function, normal((4, 4)), normal((4, 4), seed=1), second_order=False)
