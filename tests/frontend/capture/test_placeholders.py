"""The text of a run-time value is real wherever it counts, or else it is refused."""

import dataclasses
import re
import textwrap

import numpy as np
import pytest
from comparing import assert_same, check, compile_for_device, refusal
from effects import agree

import tenfold

X = np.arange(4.0)
WEIGHTS = {"3": 10.0, "k3": 20.0}

USES = {
    "key": lambda k: WEIGHTS.get(str(k), 1.0),
    "formatted key": lambda k: {"k3": 2}.get(f"k{k}", 1),
    "stored key": lambda k: len({f"k{k}": 1, "k3": 2}),
    "percent": lambda k: {"k3": 2}["k%s" % k],  # noqa: UP031
    "format": lambda k: "k{}".format(k) in WEIGHTS,  # noqa: UP032
    "joined": lambda k: "-".join(["a", str(k)]) == "a-3",
    "added": lambda k: "k" + repr(k) in ("k3", "k4"),
    "tuple": lambda k: (str(k), 1) == ("3", 1),
    "length": lambda k: len(str(k)),
    "list": lambda k: len(str([k])),
    "digits": lambda k: sum(int(digit) for digit in str(k)),
    "number": lambda k: float(f"{k:.1f}"),
    "method": lambda k: str(k).upper().startswith("3"),
    "slice": lambda k: str(k)[:1] == "3",
    "argument": lambda k: "34".find(str(k)),
    "substring": lambda k: str(k) in "34",
    "pattern": lambda k: re.match(r"\d", str(k)) is None,
    "array": lambda k: np.array([str(k)]).itemsize,
    "attribute": lambda k: hasattr(X, f"k{k}"),
    "truth": lambda k: bool(str(k)[1:]),
    "order": lambda k: sorted([k, 1], key=str)[0],
}


IN_PYTHON = ["key", "number", "method", "argument", "pattern", "array", "truth", "order"]


@pytest.mark.parametrize("name", [name for name in USES if name not in IN_PYTHON])
def test_the_text_of_an_element_is_not_a_value(name):
    use = USES[name]
    assert "needs the characters" in refusal(lambda x: x * use(x.argmax()), X)


@pytest.mark.parametrize("name", IN_PYTHON)
def test_a_host_call_sees_the_text_of_an_element(name):
    use, rows = USES[name], np.eye(12)[[3, 0, 11, 4, 3, 10, 0, 4]]
    (f,) = agree(lambda jit: list(map(jit(lambda x: x * use(x.argmax())), rows)))
    assert f.cache_info().hits >= 5


def test_a_loop_whose_counter_is_text_is_unrolled_although_it_prints():
    def f(x):
        for i in range(8):
            x = x * WEIGHTS.get(f"k{i}", 1.0) + len(str(i * 3))
            print("step")
        return x

    check(f, X)


def test_text_may_be_handed_on_and_printed():
    def f(x):
        lines = []
        lines.append(("sum " + f"{x.sum():.2f}").upper())
        if lines[0] and type(lines[0]) is str:
            print(textwrap.indent("max {}".format(x.max()), " "), *lines)  # noqa: UP032
        return x + 1

    agree(lambda jit: list(map(jit(f), (X, X * 2.5))))


@dataclasses.dataclass
class Progress:
    step: int
    values: list


class DivergedError(Exception):
    def __init__(self, message, **details):
        super().__init__(message)
        vars(self).update(details)


def raised_by(function, *arguments):
    with pytest.raises((DivergedError, KeyError, ValueError, AssertionError)) as caught:
        function(*arguments)
    return caught.value


ERRORS = {
    "number": lambda i, v, x: DivergedError("diverged", residual=v),
    "text": lambda i, v, x: DivergedError(f"step {i:03d}: {v:.2f}"),
    "narrow": lambda i, v, x: KeyError(np.float16(-v), np.uint8(200) + np.uint8(v)),
    "python": lambda i, v, x: DivergedError("%s" % (v > 0), value=-float(v)),
    "fields": lambda i, v, x: DivergedError("%.3s|%6.1f|%*d|%%|%8s" % (v, v, 4, i, [i])),  # noqa: UP031
    "named fields": lambda i, v, x: DivergedError("%(v)5.1f %(n)s" % {"v": v, "n": 1}),  # noqa: UP031
    "array": lambda i, v, x: DivergedError(f"{x[: i + 1]}".strip("["), state=x * 1j, step=i),
    "nested": lambda i, v, x: DivergedError("a", at=Progress(i, [v, {"x": x}]), shape=x[:i].shape),
    "choice": lambda i, v, x: DivergedError("a", kind="odd" if i % 2 else None),
}


@pytest.mark.parametrize("name", ERRORS)
def test_an_exception_holds_the_values_of_each_call(name):
    make = ERRORS[name]

    def f(x):
        for i in range(len(x)):
            x[i] *= 2
            if x[i] > 10:
                raise make(i, x[i], x)

    compiled = compile_for_device(f)
    for start in (0.25, 1.5):
        theirs = start + np.arange(8)
        mine = theirs.copy()
        got, want = raised_by(compiled, mine), raised_by(f, theirs)
        assert type(got) is type(want)
        del got.__notes__
        assert_same((got.args, vars(got), mine), (want.args, vars(want), theirs))


def test_a_message_shows_any_number_of_values():
    def f(x):
        assert x.sum() < 0, f"{x.min()} to {x.max():.1f}, {x.argmax()} {{}}"
        return x

    assert str(raised_by(tenfold.compile(f), X)) == "0.0 to 3.0, 3 {}"
    assert_same(tenfold.compile(f)(-X), -X)


def test_a_message_from_an_earlier_trip_and_one_with_a_list():
    def f(x):
        message, found = "none", []
        for i in range(len(x)):
            if x[i] > 1:
                message = f"large at {i}"
                found.append(int(x[i]))
        if x.sum() > 0:
            raise ValueError(f"{message}: {found} {x[x > 4]}")

    error = raised_by(tenfold.compile(f), np.arange(7.0)[::-1])
    assert str(error) == "large at 4: [6, 5, 4, 3, 2] [6. 5.]"
    assert error.__notes__ == [f"({__file__}:{f.__code__.co_firstlineno + 7}, in f)"]


def test_a_choice_of_strings_as_a_key():
    def f(x):
        return WEIGHTS["3" if x[1] > 0 else "k3"]

    agree(lambda jit: list(map(jit(f), (X, -X, X))))


def test_an_unconditional_error_shows_its_values():
    def f(x):
        raise ValueError(f"{x} has the mean {x.mean():.2f}")

    assert str(raised_by(tenfold.compile(f), X)) == "[0. 1. 2. 3.] has the mean 1.50"


def test_one_line_raises_with_the_attributes_of_each_trip():
    def f(x):
        for name, value in zip("abcd", x, strict=True):
            if value > 1:
                raise DivergedError("too large", name=name)

    assert raised_by(tenfold.compile(f), X).name == "c"


@pytest.mark.parametrize("holds_array", [False, True])
def test_a_gradient_passes_a_raise_that_holds_values(holds_array):
    def f(x):
        for _ in range(6):
            x = x * 1.5
            if x.sum() > 100:
                raise DivergedError("diverged", value=x if holds_array else x.sum())
        return x.sum()

    gradient = tenfold.grad(f)
    assert_same(gradient(X), np.full(4, 1.5**6))
    assert np.sum(raised_by(gradient, X * 20).value) == 180


def test_a_message_shows_an_array_as_it_was():
    def f(x):
        if x[1] > 0:
            message = f"got {x}"
            x[0] = 9
            raise ValueError(message)

    assert str(raised_by(tenfold.compile(f), X.copy())) == "got [0. 1. 2. 3.]"


def test_a_message_from_a_loop_that_has_ended():
    def f(x):
        message, total = "none", 0
        for value in x:
            if value > 5000:
                message = f"{value:.0f} after {total}".upper()
                break
            total += value
        if x[0] == 0:
            raise ValueError(message, total)

    compiled = tenfold.compile(f)
    for x in (np.arange(6000.0), np.zeros(6000)):
        assert_same(raised_by(compiled, x).args, raised_by(f, x).args)


def test_a_conditional_raise_keeps_its_cause():
    def f(x):
        if x[1] > 0:
            raise ValueError("bad input") from KeyError(x[2])

    compiled = tenfold.compile(f)
    assert [raised_by(compiled, X * n).__cause__.args for n in (1, 2)] == [(2.0,), (4.0,)]
