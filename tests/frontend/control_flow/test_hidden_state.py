"""State that a compiled loop or branch changes, although no variable of its body shows it."""

import collections
import contextlib
import decimal
import functools
import itertools

import numpy as np
import pytest
from comparing import check_copies, refusal

import tenfold

MARKED = np.array([1.0, -1, 2, 3, -4, 5])
UNMARKED = np.abs(MARKED)


def agree(function, *calls):
    for arguments in calls:
        check_copies(function, *(arguments if type(arguments) is tuple else (arguments,)))


# Lists that change while they are walked


def test_a_loop_sees_items_appended_to_its_list():
    def distances(adjacent):
        distance = np.full(len(adjacent), -1)
        distance[0] = 0
        queue = [0]
        for u in queue:
            for v in range(len(adjacent)):
                if adjacent[u, v] and distance[v] < 0:
                    distance[v] = distance[u] + 1
                    queue.append(v)
        return distance, queue

    agree(distances, np.eye(10, k=1, dtype=bool), np.eye(10, k=3, dtype=bool))


@pytest.mark.parametrize(
    "walk", [enumerate, lambda work: zip(range(5), work, strict=False)], ids=["enumerate", "zip"]
)
def test_iterators_over_a_list_see_it_grow(walk):
    def halve(x):
        work, total = [x[0]], 0.0
        for number, value in walk(work):
            total += number * value
            if value > 1:
                work.append(value / 2)
            if total > 1000:
                break
        return total, work

    agree(halve, np.array([300.0]), np.array([4000.0]))


@pytest.mark.parametrize("walk", [iter, reversed])
def test_a_loop_sees_its_list_shrink(walk):
    def drain(x):
        items = [v for v in x if v > 0]
        total = 0.0
        for v in items if walk is iter else reversed(items):
            total = total * 2 + v
            items.pop(0)
        return total, items

    agree(drain, np.arange(-3.0, 37))


@pytest.mark.parametrize("first", [0, 0.1, np.inf])
def test_the_constant_that_starts_a_list_keeps_its_type(first):
    def f(x):
        history = [first]
        for v in x:
            history.append(v * 2)
        return history, history[0], np.array(history)

    agree(f, np.arange(20, dtype=np.float32))


# Iterators that a run-time condition stops


def halvings(u, count):
    for step in range(count):
        u *= 0.5
        yield step, u.max()


@pytest.mark.parametrize("count", [3, 45])
def test_break_stops_a_generator_that_writes(count):
    def solve(u):
        for step, error in halvings(u, count):  # noqa: B007
            if error < 1:
                break
        return u, step

    agree(solve, np.array([3.0, 1]))


def test_a_generator_keeps_its_own_values_between_steps():
    def steps(u, log):
        v, weights = u + 1, [1, 2, 3, 4, 5]
        for k in range(5):
            v = v * 0.5 + u[0] * weights[k] / 100
            log["steps"] += 1
            yield v, [1.0, 2, 3, 4, 5, 6][log["steps"]]

    def solve(u):
        log = {"steps": 0}
        for v, weight in steps(u, log):  # noqa: B007
            if v.sum() < 5:
                break
        return v, weight, log

    agree(solve, np.array([8.0, 9]), np.array([800.0, 9]))


def test_break_stops_writes_to_a_constant_and_to_a_list():
    def f(x):
        counts, history = np.zeros(2), []

        def steps():
            for v in x:
                counts[0] += 1
                history.append(v)
                yield v

        for v in steps():
            if v < 0:
                break
        return counts, history

    agree(f, MARKED, UNMARKED)


def test_a_step_after_the_break_raises_nothing():
    def steps(x, places):
        for place in places:
            yield x[place]
        raise RuntimeError("no marker")

    def f(x, places):
        for v in steps(x, places):
            if v < 0:
                return v
        return None

    agree(f, *((MARKED, np.array(places)) for places in ([0, 1, 99], [0, 99, 1], [0, 0, 0])))


class Countdown:
    def __init__(self, x):
        self.x, self.position = x, 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.position == len(self.x):
            raise StopIteration
        self.position += 1
        return self.x[self.position - 1]


def test_an_iterator_of_the_users_stays_where_it_was_left():
    def f(x):
        items = Countdown(x)
        for v in items:
            if v < 0:
                break
        return items.position

    agree(f, MARKED, UNMARKED)


def test_an_iterator_may_change_containers_that_nothing_else_holds():
    def walk(stack, seen):
        while stack:
            seen.add(node := stack.pop())
            stack += [child for child in (2 * node + 1, 2 * node + 2) if child < 6]
            yield node

    def f(x):
        for node in walk([0], set()):
            if x[node] < 0:
                break
        for v in Countdown(x):
            if v < 0:
                break
        return node, v

    agree(f, MARKED, UNMARKED)


def test_map_calls_nothing_after_the_break():
    def f(x):
        def visit(i):
            x[i] *= 2
            return x[i]

        for v in map(visit, range(len(x))):
            if v < 0:
                break

    agree(f, MARKED)


@pytest.mark.parametrize(
    "make", [iter, lambda x: iter(list(x)), lambda x: itertools.chain(x[:3], x[3:])]
)
def test_an_iterator_resumes_where_break_left_it(make):
    def f(x):
        items = make(x)
        for v in items:
            if v < 0:
                break
        following, between = next(items, -7.0), 0.0
        for v in items:
            if v < 0:
                break
            between += v
        return float(following), float(between), float(sum(v for v in items))

    agree(f, MARKED, UNMARKED)


def test_enumerate_resumes_after_a_loop_that_would_compile():
    def f(x):
        pairs = enumerate(x)
        for _, v in pairs:
            if v < 0:
                break
        return any(v > 4 for _, v in pairs), next(pairs, (-1, 0.0))[0]

    agree(f, MARKED, MARKED[::-1].copy(), UNMARKED)


@pytest.mark.parametrize(
    "use", [list, sorted, lambda rest: [*rest], lambda rest: np.fromiter(rest, float), enumerate]
)
def test_other_uses_of_a_stopped_iterator_are_refused(use):
    def f(x):
        items = iter(x)
        for v in items:
            if v < 0:
                break
        return list(use(items))

    assert "was left at an item" in refusal(f, MARKED)


def test_an_inner_loop_may_not_stop_the_outer_loops_iterator():
    def f(x):
        items, total = iter(x), 0.0
        for _ in items:
            for v in items:
                total += v
                if v < 0:
                    break
        return total

    assert "was left at an item" in refusal(f, MARKED)


def test_a_stopped_iterator_does_not_give_old_values():
    def f(x):
        items = iter(x)
        for v in items:
            if v < 0:
                break
        x += 1
        return sum(v for v in items)

    assert "was left at an item" in refusal(f, MARKED)


def test_a_walrus_in_any_or_all_keeps_the_deciding_item():
    def f(x):
        large = found if any((found := v) > 1 for v in x) else -1.0
        return float(large), all((last := v) > 0 for v in x), last

    agree(f, MARKED, UNMARKED / 10)


def test_all_stops_before_a_division_by_zero():
    agree(lambda x: all(map(lambda n: 1 // int(n), x)), np.array([2, 0]), np.array([1, 0]))


def test_any_stops_before_an_item_that_would_raise():
    def f(x, places):
        return any(map(lambda place: x[place] < 0, places))

    agree(f, (MARKED, np.array([0, 1, 99])), (MARKED, np.array([0, 99, 1])))


# State behind a library's objects


@contextlib.contextmanager
def nothing():
    yield


DECORATORS = {
    "errstate": lambda f: np.errstate(divide="ignore")(f),
    "singledispatch": lambda f: functools.singledispatch(f),
    "contextmanager": lambda f: nothing()(f),
    "partial": lambda f: functools.partial(np.errstate(divide="ignore")(f)),
}


@pytest.mark.parametrize("name", DECORATORS)
def test_a_loop_carries_what_a_decorated_closure_changes(name):
    decorate = DECORATORS[name]

    def count(x):
        state, total = {"n": 0}, 0.0

        def add(v):
            nonlocal total
            state["n"] += 1
            total += v

        add = decorate(add)
        for v in x:
            if v > 3:
                add(v)
        return state["n"], total

    agree(count, np.arange(40.0))
    assert "scf.for" in tenfold.compile(count).lower(np.arange(40.0)).ir("tensor")


def test_a_loop_carries_what_a_local_context_manager_changes():
    def count(x):
        entered = 0

        @contextlib.contextmanager
        def counted():
            nonlocal entered
            entered += 1
            yield

        for i in range(len(x)):
            with counted():
                x[i] += 1
        return entered

    agree(count, np.arange(40.0))


def test_a_loop_carries_the_attributes_of_a_librarys_object():
    def count(x):
        table = collections.UserDict()
        table.hits = 0
        for v in x:
            if v > 3:
                table.hits += 1
        return table.hits

    agree(count, np.arange(40.0))


def test_a_default_factory_is_reached():
    def count(x):
        calls = [0]

        def factory():
            calls[0] += 1

        table = collections.defaultdict(factory)
        for _ in x:
            table.default_factory()
        return calls

    agree(count, np.arange(40.0))


def test_state_that_no_place_holds_unrolls_its_loop():
    def f(x):
        context, double = decimal.Context(prec=2), functools.cache(lambda k: 2 * k)
        double(1)
        for _ in x:
            context.prec += 1
        for _ in x:
            double(1)
        return context.prec, double.cache_info().hits

    agree(f, MARKED)


# An array's shape and flags


def test_a_shape_that_a_branch_sets():
    def f(x):
        y = x.reshape(2, 3).copy()
        held = [y]
        if x[0] > 0:
            y.shape = (3, 2)
        return y[0].sum(), held[0].shape

    agree(f, MARKED, -MARKED)


def test_an_array_that_is_reshaped_and_returned_in_a_branch():
    def f(x):
        y = x + 1
        y.shape = (2, 3)
        if x[0] > 0:
            y.shape = (3, 2)
            return y, 1
        return y * 2, 2

    agree(f, MARKED, -MARKED)


def test_a_shape_that_a_loop_sets():
    def f(x):
        y, total = x.reshape(2, 3) + 0, 0.0
        for _ in range(7):
            y.shape = y.shape[::-1]
            total += y[0].sum()
        return total, y

    agree(f, MARKED, -MARKED)


def test_a_flag_that_a_branch_sets_is_not_guessed():
    def f(x):
        y = x + 1
        if x[0] > 0:
            y.flags.writeable = False
        y[0] = 1
        return y

    assert "read-only or not" in refusal(f, -MARKED)


# Lists of views


def test_a_list_of_large_views_holds_no_copies():
    def f(x):
        windows = [x[i : i + 5000] for i in range(100)]
        windows[3][0] = 1e6
        return sum(w.max() for w in windows), windows[-1][:3] + 0

    agree(f, np.arange(6000.0))
    text = tenfold.compile(f).lower(np.arange(6000.0)).ir("tensor")
    assert "scf.for" in text and "100x5000" not in text


def test_a_list_of_large_views_can_become_an_array():
    def f(x):
        windows = []
        for i in range(50):
            windows.append(x[i : i + 5000])
        return np.array(windows), np.stack([x[i : i + 5000] * 2 for i in range(40)])

    agree(f, np.arange(6000.0))


@pytest.mark.parametrize("start", [0.1, 8.0])
def test_a_result_is_read_only_just_if_it_is_the_argument(start):
    def halve(x):
        while x.sum() > 1:
            x = x / 2
        return x

    x = np.full(3, start)
    x.flags.writeable = False
    assert tenfold.compile(halve)(x).flags.writeable == halve(x).flags.writeable
