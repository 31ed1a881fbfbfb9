"""An int that has kept changing is an input, and must give what it gave as a constant."""

import numpy as np
from comparing import assert_same, normal

import tenfold


def after_other_ints(function, *arguments):
    compiled = tenfold.compile(function)
    for number in (5, 6, 7):
        compiled(number, *arguments)
    return compiled


def test_sums_and_powers_have_the_same_bits():
    def function(n, a):
        return a[:, :n].sum(1), a[:, :n] @ a[0, :n], a[1, :n].var(), (1 + a[2, :n]).prod(), a**n

    a = normal((40, 50))
    compiled = after_other_ints(function, a)
    for number in (3, 4, 30):
        assert_same(compiled(number, a), tenfold.compile(function)(number, a))


def test_results_have_numpys_memory_order():
    def function(n, a):
        removed = (np.delete(a, places, 1) for places in (n, slice(n), [0, n]))
        return np.tile(a, n), np.insert(a, n, 1.0, 0), *removed

    a = normal((8, 8)).T
    for compiled in (tenfold.compile(function), after_other_ints(function, a)):
        got, want = compiled(1, a), function(1, a)
        assert_same(got, want)
        assert [array.strides for array in got] == [array.strides for array in want]
