"""`as_strided` gives a view inside an array's buffer, and an error outside it."""

import numpy as np
import pytest
from comparing import check_copies, refusal, sample
from exactly import check_exactly
from numpy.lib.stride_tricks import as_strided

import tenfold


def test_views_of_arguments_and_of_computed_arrays():
    def function(x):
        windows = as_strided(x, (5, 7), (16, 8)).sum(1), as_strided(x.T * 2, (4, 3), (8, 40))
        beyond = as_strided(x[1, 2:3], (3, 2), (-8, 48)), as_strided(x + 1j, (3,), (112,))
        return windows, beyond, as_strided(x, (2, 9)), as_strided(np.arange(6), (2, 2), (8, 16))

    check_exactly(function, sample((4, 6)))


def test_writes():
    def function(x):
        y = x * 2
        for a in (x, y):
            as_strided(a, (4,), (sum(a.strides),))[:] += 1
        return y

    check_exactly(function, sample((4, 4)))
    check_copies(lambda x: as_strided(x, writeable=False).fill(0), sample(3), raises=ValueError)


def test_a_view_outside_the_buffer_is_an_error():
    for shape, strides in (((5,), (8,)), ((2,), (-8,)), ((9,), (4,))):
        function = eval(f"lambda x: as_strided(x + 1, {shape}, {strides})")
        assert "outside" in refusal(function, sample(4))


def test_run_time_extents_are_checked():
    def function(x, width):
        kept = x[x > 0]
        return as_strided(kept, (len(kept) - 1, width), kept.strides * 2).sum(1)

    compiled = check_exactly(function, sample(20), 2)
    with pytest.raises(tenfold.TraceError, match="outside"):
        compiled(sample(20), 3)
