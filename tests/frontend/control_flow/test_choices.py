"""Values that a loop or a branch chooses: None or another, one of some objects, or a function."""

import copy
import functools
import math
import operator
import types

import numpy as np
import pytest
from comparing import assert_same, check, check_copies, compile_for_device, refusal

import tenfold

MIXED, NEGATIVE = np.array([-1.0, 2, 3, -4, 5, 1]), -np.arange(1.0, 7)


def check_both(function):
    compiled = compile_for_device(function)
    for x in (MIXED, NEGATIVE):
        assert_same(compiled(x.copy()), function(x.copy()))


def first_positive(x):
    for number, value in enumerate(x):
        if value > 0:
            return number
    return None


@functools.singledispatch
def kind_of(value):
    return "other"


kind_of.register(int, lambda value: "int")

USES_OF_NONE = {
    "equality": lambda x, found: (x[0] == found, found != 1),
    "truth": lambda x, found: bool(found),
    "slice": lambda x, found: x[:found],
    "bound": lambda x, found: np.clip(x, -2, found),
    "attribute": lambda x, found: (hasattr(found, "real"), getattr(found, "real", -1)),
    "type": lambda x, found: (type(found) is int, kind_of(found), callable(found)),
    "default": lambda x, found: [next(items, found) for items in [iter([7])] * 2],
    "array": lambda x, found: x if found is None else x * np.asarray(found),
}


@pytest.mark.parametrize("name", USES_OF_NONE)
def test_none_is_used_as_in_python(name):
    use = USES_OF_NONE[name]
    check_both(lambda x: use(x, first_positive(x)))


def test_none_raises_as_in_python():
    check_copies(lambda x: x + first_positive(x), NEGATIVE, raises=TypeError)
    check_copies(lambda x: first_positive(x).real, NEGATIVE, raises=AttributeError)


def test_a_filter_that_tests_for_none_refuses_only_that_case():
    def f(x):
        return {key: 1 for key in ["found"] if first_positive(x) is not None}

    compiled = compile_for_device(f)
    assert compiled(MIXED) == {"found": 1}
    with pytest.raises(tenfold.TraceError, match="a value is None"):
        compiled(NEGATIVE)


class Body:
    def __init__(self, mass):
        self.mass, self.hits = mass, 0

    def __rmul__(self, factor):
        return factor * self.mass


def heaviest(bodies):
    best = bodies[0]
    for body in bodies:
        if body.mass > best.mass:
            best = body
    return best


def others(x):
    bodies = [Body(value) for value in x[:4]]
    best = heaviest(bodies)
    return sum(b.mass for b in bodies if b is not best), [b == best for b in bodies]


def changed_through_the_choice(x):
    bodies = [Body(value) for value in x[:4]]
    heaviest(bodies).hits += 1
    low, high = [0, 0], [1, 1]
    (high if x[1] > 0 else low)[0] = x[2]
    return [body.hits for body in bodies], low, high


def called(x):
    calls = [0]

    def counting(v):
        calls[0] += 1
        return v * 2

    return (counting if x[1] > 0 else np.negative)(x), calls


def swapped_in_a_long_loop(x):
    one, other = Body(1.0), Body(2.0)
    turn, step = one, lambda v: v + 1
    twice = lambda v: v * 2  # noqa: E731
    for value in np.tile(x, 5000):
        if value > 2:
            turn, step = other if turn is one else one, twice
        turn.hits += step(1)
    return one.hits, other.hits


def given_to_the_library(x):
    word, pair = "up" if x[1] > 0 else "down", types.SimpleNamespace(up=1, down=2)
    return "upper".startswith(word), word in "upper", word in ("up", None), getattr(pair, word)


def sentinels(x):
    best, least = np.nan, math.inf
    for value in x:
        if value > 0:
            best, least = value, float(value)
    return best is np.nan, least is math.inf, float(x[0] * np.nan) is np.nan


def asked_for_its_type(x):
    total = 0
    for value in x:
        if value > 0:
            total += value
    return kind_of(total), total.real, total.__class__ is int, hasattr(total, "dtype")


def many_in_an_array(x):
    return np.array([v if v > 0 else 0.0 for v in np.tile(x, 4).astype(np.float32)])


@pytest.mark.parametrize(
    "function",
    [
        swapped_in_a_long_loop,
        others,
        changed_through_the_choice,
        called,
        given_to_the_library,
        sentinels,
        asked_for_its_type,
        many_in_an_array,
    ],
)
def test_the_chosen_value_is_the_one_that_python_has(function):
    check_both(function)


def test_a_chosen_argument_is_returned_itself():
    bodies = [Body(np.float64(mass)) for mass in (1, 3, 2)]
    choose = compile_for_device(lambda x, bodies: bodies[1] if x[1] > 0 else bodies[2])
    assert choose(MIXED, bodies) is bodies[1] and choose(NEGATIVE, bodies) is bodies[2]


def test_a_chosen_object_is_no_key():
    def f(x):
        a, b = Body(1.0), Body(2.0)
        return {a: 1, b: 2}.get(a if x[0] > 0 else b, 0)

    def g(x):
        a, b = Body(1.0), Body(2.0)
        return len({(a, 0), (a if x[0] > 0 else b, 0)})

    assert "Body" in refusal(f, MIXED) and "Body" in refusal(g, MIXED)


def test_the_shape_of_a_chosen_array_is_not_set_apart_from_it():
    def f(x):
        y, w = x + 1, x + 2
        z = y if x[0] > 0 else w
        z.shape = (2, 3)
        return y, w

    assert "another variable may hold" in refusal(f, MIXED)


def test_a_numpy_scalar_leaves_a_product_to_sequences_and_objects():
    check(lambda x, n: ([1.0] * n, n * (2,), x[0] * Body(2.0), x[0] * range(3)), MIXED, np.int64(3))
    check(lambda x: x[0] == None, MIXED)  # noqa: E711
    check_both(lambda x: [0] * x.argmax())


def test_a_decorator_inside_the_function_is_followed():
    factor = [2]

    def scaled(function):
        scale = factor[0]
        return lambda v: function(v) * scale

    def f(x):
        @scaled
        @scaled
        def shifted(v):
            return v + 1

        return shifted(x)

    compiled = check(f, MIXED)
    factor[0] = 3
    assert_same(compiled(MIXED), f(MIXED))


def test_what_a_format_or_a_getter_reaches_is_guarded():
    config, places = types.SimpleNamespace(inner=types.SimpleNamespace(size=1)), [0]
    get = operator.itemgetter(places)

    def f(x):
        return "{c.inner.size}".format(c=config), get(x)  # noqa: UP032

    compiled = check(f, MIXED)
    config.inner.size = 2
    assert_same(compiled(MIXED), f(MIXED))
    places[0] = 1
    assert_same(compiled(MIXED), f(MIXED))


def mapped(x):
    function = np.abs if x[1] > 0 else np.negative
    return sum(map(function, x)), max(x, key=function)


def joined(x):
    return " ".join(["too", "high" if x[1] > 0 else "low"])


class Ball(Body):
    pass


def of_two_classes(x):
    one, other = Body(1.0), Ball(2.0)
    chosen = one if x[1] > 0 else other
    return chosen == one, chosen != other


def promoted_as_one_array(x):
    clipped = [max(value, 0) for value in np.tile(x, 2)]
    return np.abs(clipped), np.subtract(clipped[1:], clipped[:-1]), np.arange(12) * clipped


@pytest.mark.parametrize("function", [mapped, joined, of_two_classes, promoted_as_one_array])
def test_the_library_gets_the_chosen_value(function):
    check_both(function)


def test_an_exception_that_a_loop_has_kept_is_raised():
    def f(x):
        problem = None
        for value in np.tile(x, 2000):
            if value > 2:
                problem = KeyError(f"{value} is too large", value)
        if problem is not None:
            raise problem
        return x

    compiled = check(f, NEGATIVE)
    with pytest.raises(KeyError) as caught:
        compiled(MIXED)
    assert_same(caught.value.args, ("5.0 is too large", np.float64(5)))


def copied_beside_a_loop_that_needs_python(x):
    found, total = copy.copy(first_positive(x)), 0
    for i in range(6):
        total += [1, 2, 3, 4, 5, 6][i] * x[i]
    return found, total


def a_method_of_the_later_type(x):
    value = 0 if x[1] < 0 else x
    return value.sum() if x[1] >= 0 else value, issubclass(type(value), int)


def a_set_that_a_loop_replaces(x):
    seen = {1}
    for value in np.tile(x, 2000):
        if value > 0:
            seen = seen | {2}
    return seen


@pytest.mark.parametrize(
    "function",
    [
        copied_beside_a_loop_that_needs_python,
        a_method_of_the_later_type,
        a_set_that_a_loop_replaces,
    ],
)
def test_a_choice_beside_other_things(function):
    check_both(function)


def test_a_class_that_each_pass_makes_anew():
    def f(x):
        kind = type("Point", (), {})
        a, b = kind(), kind()
        a.value = b.value = 0
        (a if x[1] > 0 else b).value = 7
        return a.value, b.value

    check_both(f)


def one_of_two_exceptions(x):
    a, b = ValueError("a"), ValueError("b")
    chosen = a if x[1] > 0 else b
    return chosen is a, chosen == a, chosen in [b]


def a_changed_exception(x):
    a, b = ValueError(1), ValueError(2)
    a.count = b.count = 0
    chosen = a if x[1] > 0 else b
    chosen.count += 1
    a.args = (5,)
    return a.count, b.count, chosen.args[0]


def equal_keys_of_two_types(x):
    return {1: 2} if x[1] > 0 else {1.0: 2}, {(0, 1)} if x[1] > 0 else {(0, True)}


@pytest.mark.parametrize("function", [one_of_two_exceptions, a_changed_exception])
def test_a_chosen_exception_is_no_copy(function):
    check_both(function)


def test_keys_keep_their_types():
    compiled = tenfold.compile(equal_keys_of_two_types)
    for x in (MIXED, NEGATIVE):
        assert repr(compiled(x)) == repr(equal_keys_of_two_types(x))


def test_a_format_that_shows_nothing_is_false():
    check(lambda x: bool("%.0s" % x[0]), MIXED)  # noqa: UP031


def test_an_array_or_none_is_compared_with_none_by_element():
    check_both(lambda x: (x * 2 if x[1] > 0 else None) == None)  # noqa: E711
