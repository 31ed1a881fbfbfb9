"""Lists that compiled loops append to."""

import copy

import numpy as np
import pytest
from comparing import assert_same, check, check_copies, compile_for_device, refusal, sample
from effects import agree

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
        return globals()["X"] * np.array(values).sum()

    assert "globals" in refusal(partitioned, X).partition("\n")[0]


def test_a_list_that_the_program_fills_goes_to_a_host_call():
    def roots(x):
        values = []
        for value in x:
            if value > 0:
                values.append(value)
        return np.roots(np.array(values))

    agree(lambda jit: list(map(jit(roots), (X, -X, X + 3))))


def positives(x, first):
    kept = [first] if first is not None else []
    for value in x:
        if value > 0:
            kept.append(value)
        elif value == -9:
            kept.append(2**60 + 1)
    return kept


@pytest.mark.parametrize(
    ("dtype", "first"), [(np.float32, 0.1), (np.uint8, 0), (np.float64, None), (np.int32, True)]
)
def test_each_item_keeps_its_type(dtype, first):
    def f(x):
        kept = positives(x, first)
        last = kept[-1] if kept else None
        return kept, last, np.array(kept), max(kept, default=-1), sum(kept[:2]), copy.copy(kept)

    compiled = compile_for_device(f)
    for x in (X, X * 0, np.minimum(X, 0), abs(X)):
        assert_same(compiled(x.astype(dtype)), f(x.astype(dtype)))


def test_an_empty_list_is_an_empty_array_of_floats():
    def f(a):
        rows, places = [], []
        for number, row in enumerate(a):
            if row[0] > 0:
                rows.append(row * 2)
                places.append(number)
        return np.array(rows), np.array(places), a[places], np.delete(a, places, 0), sum(places)

    compiled = compile_for_device(f)
    for a in (X.reshape(20, 2), -abs(X).reshape(20, 2)):
        assert_same(compiled(a), f(a))


def test_a_list_that_is_surely_filled_needs_no_branch_for_that():
    def f(x):
        frames = []
        for i in range(50):
            frames.append(x * i)
        return np.array(frames).sum(axis=0)

    assert check_copies(f, X).lower(X).ir().count("scf.if") == 1  # the one that makes room


def test_items_keep_their_order_in_memory():
    def f(a):
        frames, points = [], []
        for i in range(20):
            frames.append(a * i)
            points.append(np.array(a[0, 0] + i))
        return frames[1].ravel("K"), points[0], points

    check_copies(f, X.reshape(8, 5).T)


def test_a_copy_of_the_list_is_another_list():
    def f(x):
        kept = positives(x, None)
        before = copy.copy(kept)
        kept.append(x[0])
        return len(kept) - len(before)

    check_copies(f, X)


def test_a_pattern_matches_a_long_comprehension():
    def f(x):
        match [value * 2 for value in x]:
            case [head, *_]:
                return head
        return None

    check_copies(f, X)


def test_a_loop_returns_the_list_that_it_fills():
    def f(x):
        kept = []
        for value in x:
            if value > 5000:
                return kept, value
            kept.append(value)
        return kept, None

    compiled = compile_for_device(f)
    for x in (np.arange(10_000.0), np.ones(10_000)):
        assert_same(compiled(x), f(x))


def plus_an_array(x):
    items = [value for value in x]
    others = items[:]
    items += x
    others += x[1]
    return items, others


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.block([np.eye(2) * value for value in x]),
        lambda x: np.stack([x[:6].reshape(2, 3).T + value for value in x]).ravel("K"),
        lambda x: np.concatenate([x[:6].reshape(2, 3).T + value for value in x]).ravel("K"),
        lambda x: np.array([x[:6].reshape(2, 3).T + value for value in x]).ravel("K"),
        plus_an_array,
    ],
)
def test_numpy_tells_a_list_from_an_array(function):
    check(function, np.arange(40.0))


def assigned(x):
    small = np.zeros(len(x), np.uint8)
    small[:] = [int(value) for value in x]
    return small


@pytest.mark.parametrize("length", [4, 40])
@pytest.mark.parametrize("function", [assigned, lambda x: np.array([int(v) for v in x], np.uint8)])
def test_pythons_ints_must_fit(function, length):
    compiled = check(function, x := np.full(length, 255.0))
    x[2:4] = 300, -1
    with pytest.raises(OverflowError, match="300 out of bounds for uint8"):
        compiled(x)
