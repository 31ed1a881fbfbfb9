"""`is`, for values that the program holds as copies: it gives Python's answer, or refuses."""

import numpy as np
import pytest
from comparing import check, refusal

import tenfold

X = np.arange(1.0, 41)


def energy(x):
    points, total = [point for point in x.reshape(-1, 1)[:34]], 0.0
    for a in points[:3]:
        for b in points:
            if a is not b:
                total += 1 / abs(a - b)[0]
    return total


def first_item(x):
    states = [x]
    for _ in range(20):
        states.append(states[-1] * 0.5)
    return states[0] is x, states[3] is states[3], states[3] is states[4]


def carried_tuple(x):
    best = start = (x[0], 0)
    for i in range(8):
        if x[i] > best[0]:
            best = (x[i], i)
    return best is start


def test_the_arrays_of_a_list():
    check(energy, X)
    check(first_item, X)


def test_a_carried_tuple():
    assert "identity of a tuple" in refusal(carried_tuple, X)


def test_a_selection_that_a_function_hands_back():
    check(lambda x: np.ascontiguousarray(y := x[x > 2]) is y, X)


def test_numpys_two_bools():
    check(lambda x: ((x[0] > 0) is np.True_, (x[0] > 0) is (x[1] < 0), (x[0] > 0) is True), X)


@pytest.mark.parametrize("choose", [min, lambda a, b: a if a < b else b])
def test_a_chosen_number_is_told_apart_only_by_its_value(choose):
    def f(x):
        a, b = x[0], x[1]
        return choose(a, b) is a

    compiled = check(f, -X)
    with pytest.raises(tenfold.TraceError, match="`is` cannot tell equal numbers apart"):
        compiled(X)


def test_two_reads_give_two_numbers():
    check(lambda x: x[0] is x[0], X)
