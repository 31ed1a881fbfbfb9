"""The Python around the arrays: what works, and what is refused with a clear error."""

import collections
import copy
import dataclasses
import functools
import heapq
import logging
import random
import subprocess
import sys
import time
import types

import numpy as np
import pytest
from comparing import assert_same, check, kernel_count, refusal, sample

import tenfold

X = sample(8)
COUNTER, HISTORY, WEIGHTS = 0, [], sample(8)
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class State:
    position: np.ndarray
    step: float = 0.5


def test_keywords_and_defaults():
    def function(x, y=2.0, *rest, scale=3, **named):
        return (x - y) * scale + sum(rest) + named.get("bias", 0)

    compiled = tenfold.compile(function)
    for args, kwargs in [
        ((X,), {}),
        ((X, X + 1), {}),
        ((), {"y": X, "x": X * 2}),
        ((X, 1.0, X, X), {"bias": X, "scale": 2}),
    ]:
        assert_same(compiled(*args, **kwargs), function(*args, **kwargs))
    with pytest.raises(TypeError, match="missing 1 required"):
        compiled()


def test_containers_in_and_out():
    def function(tree, pair, state):
        moved = dataclasses.replace(state, position=state.position + state.step)
        scaled = {name: value * 2 for name, value in tree["leaves"].items()}
        first, *others = tree["list"]
        return {**scaled, "pair": pair._replace(left=first + others[0])}, [moved, None, "text", 3]

    tree = {"leaves": {"a": X, "b": 1.5}, "list": [X, X + 1]}
    check(function, tree, Pair(X, X - 1), State(X))


def test_python_constructs():
    def terms(x):
        yield from (x**n for n in range(3))

    def function(x, mode):
        def local(y):
            return y + len(x)

        with np.errstate(all="ignore"):
            total = functools.reduce(np.add, map(local, terms(x)))
        try:
            total = total + x[:3]
        except ValueError:
            total = -total
        match mode:
            case "flip":
                return copy.deepcopy([total[::-1]]), f"{x.shape} {x.dtype}"

    check(function, X, "flip")


def test_traced_values_answer_as_the_real_ones():
    def function(x, s, n):
        kinds = isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(s, float), type(n)
        return kinds, np.isscalar(s), np.ndim(x), np.result_type(x, s), x.flags.c_contiguous

    check(function, X, 1.0, np.int8(1))


def test_compiled_functions_fuse_into_their_caller():
    inner = tenfold.compile(lambda x: np.exp(x))
    check(lambda x: inner(x) + inner(-x), X, ulps=4)
    assert kernel_count(lambda x: inner(x) + inner(-x), X) == 1


def test_print_and_logging_run_while_tracing(capsys, caplog):
    logger = logging.getLogger("model")

    @tenfold.compile
    def function(x, s):
        print("got", x, s)
        logger.warning("shape %s", x.shape)
        return x * s

    function(X, 1.5)
    function(X, 2.5)
    assert capsys.readouterr().out == "got <traced float64[8]> 1.5\n"
    assert caplog.messages == ["shape (8,)"]


def test_a_function_with_no_source():
    program = "import numpy, tenfold; W = 3; print(tenfold.compile(lambda x: x * W)(numpy.ones(2)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[3. 3.]\n"


def test_updating_outside_arrays_in_place():
    model, parameters = types.SimpleNamespace(w=np.zeros(8)), {"w": [np.zeros(8)]}

    @tenfold.compile
    def step(x):
        global WEIGHTS
        WEIGHTS += x
        model.w -= x
        parameters["w"][0] += x

    before = WEIGHTS.copy()
    step(X)
    step(X)
    assert_same([WEIGHTS, -model.w + 0, parameters["w"][0]], [before + 2 * X, 2 * X, 2 * X])


def test_error_gives_place_cause_and_way_out():
    def shrink(x):
        if x[0] > 1:
            return x / 2
        return x

    message = refusal(lambda x: shrink(x), X)
    assert f"{__file__}:{shrink.__code__.co_firstlineno + 1}, in shrink" in message
    assert "needs the values" in message and "np.where" in message and "if x[0] > 1:" in message


def store_global(x):
    global COUNTER
    COUNTER += 1


def store_nonlocal():
    calls = 0

    def count(x):
        nonlocal calls
        calls += 1

    return count


def swallow(x):
    try:
        return np.sort(x)
    except Exception:
        return x


class Ordered:
    def __lt__(self, other):
        HISTORY.append(1)


MODEL, RNG, STREAM = types.SimpleNamespace(w=X), np.random.default_rng(0), iter(range(9))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (store_global, "`COUNTER`"),
        (store_nonlocal(), "`calls`"),
        (lambda x: HISTORY.append(x), "`HISTORY`"),
        (lambda x: heapq.heappush(HISTORY, 1), "heappush"),
        (lambda x: setattr(MODEL, "w", x + 1), "`MODEL.w`"),
        (lambda x: object.__setattr__(MODEL, "w", x), "outside"),
        (lambda x: vars(MODEL).update(w=x), "`MODEL.__dict__`"),
        (lambda x: x + np.random.rand(), "np.random.rand"),
        (lambda x: x + np.random.default_rng().random(), "default_rng"),
        (lambda x: x + RNG.normal(), "`RNG`"),
        (lambda x: x + random.random(), "random"),
        (lambda x: x + time.time(), "time.time"),
        (lambda x: x + next(STREAM), "`STREAM`"),
        (lambda x: x + globals()["COUNTER"], "globals"),
        (lambda x: np.fft.fft(x), "numpy.fft.fft"),
        (swallow, "numpy.sort"),
        (lambda x: x.tolist(), "needs the values in `x`"),
        (lambda x: f"{x[0]:.2f}", "text of an array"),
        (lambda x: x.astype(np.longdouble), "not supported"),
        (lambda x: lambda: x, "cannot be returned"),
        (lambda x: Ordered() < Ordered(), "Ordered.__lt__"),
    ],
)
def test_refusals(function, cause):
    message = refusal(function, X)
    assert cause in message and __file__ in message
    assert (COUNTER, HISTORY) == (0, []) and MODEL.w is X


def test_devices():
    assert_same(tenfold.compile(device="cpu")(lambda x: -x)(X), -X)
    with pytest.raises(tenfold.DeviceError, match="tpu"):
        tenfold.compile(device="tpu")
