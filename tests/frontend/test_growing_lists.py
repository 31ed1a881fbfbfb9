"""Lists that compiled loops append to."""

import numpy as np
import pytest
from comparing import check_copies, refusal, sample

X = sample(40)


def history_of_numbers(x):
    sums, signs = [x[0]], []
    for i in range(len(x)):
        sums.append(sums[-1] + x[i])
        if x[i] > 0:
            signs.append(i)
    return np.array(sums), np.mean(sums[-5:]), signs, len(signs), max(signs), sum(sums), sums


def history_of_arrays(x):
    frames, copies = [x], []
    for i in range(50):
        x = (x + np.roll(x, 1)) % 7
        frames.append(x)
        frame = x.copy()
        frame[0] = i
        copies += [frame]
    return np.stack(frames), np.vstack(copies), frames[3] + frames[-1], copies


def copies_of_an_updated_array(x):
    frames = []
    for _ in range(50):
        x += 1
        frames.append(x.copy())
    return np.asarray(frames).T


def a_queue_and_a_stack(x):
    queue, stack, order = [0], [], []
    while queue:
        node = queue.pop(0)
        stack.append(x[node])
        for child in (2 * node + 1, 2 * node + 2):
            if child < len(x):
                queue.append(child)
    while len(stack) > 3:
        order.append(stack.pop())
    order.reverse()
    total = 0
    for k, value in enumerate(order):
        total += k * value
    return order[::-1], total


def items_that_widen(x):
    values = [0]
    for i in range(len(x)):
        values.append(i)
        if x[i] > 0:
            values.append(x[i])
    return np.array(values)


@pytest.mark.parametrize(
    "function",
    [
        *(history_of_numbers, history_of_arrays, copies_of_an_updated_array),
        *(a_queue_and_a_stack, items_that_widen),
    ],
)
def test_the_loop_stays_compiled(function):
    ir = check_copies(function, X).lower(X).ir()
    assert "scf." in ir and ir.count("\n") < 700


def one_array_many_times(x):
    frames = []
    for _ in range(20):
        x += 1
        frames.append(x)
    return np.array(frames)


def written_in_the_next_iteration(x):
    frames = []
    for _ in range(20):
        x[0] = -1
        x = x + 1
        frames.append(x)
    return np.array(frames)


def an_item_is_written(x):
    frames = []
    for i in range(20):
        frames.append(x * i)
    frames[3][0] = 100
    return np.array(frames)


def used_as_a_python_list(x):
    values = []
    for i in range(20):
        values.append(x[i])
    return np.array(values + values), [2 * value for value in values]


def extended_while_it_is_walked(x):
    values = []
    for i in range(20):
        values.append(i)
        x[0] += 1
    for value in values:
        if value % 7 == 1:
            values.append(value + 1)
    return values


@pytest.mark.parametrize(
    "function",
    [
        *(one_array_many_times, written_in_the_next_iteration, an_item_is_written),
        *(used_as_a_python_list, extended_while_it_is_walked),
    ],
)
def test_where_a_copy_would_show_it_is_unrolled(function):
    check_copies(function, X[:20])


def test_popping_too_much():
    def drain(x):
        values = [x[0]]
        while x[0] == x[0]:
            values.pop()

    check_copies(drain, X)


def test_another_refusal_is_not_hidden():
    def partitioned(x):
        values = []
        for value in x:
            if value > 0:
                values.append(value)
        return np.roots(np.array(values))

    assert "numpy.roots" in refusal(partitioned, X)
