"""A scalar that leaves a loop or a branch has the type that Python gives it."""

import sys

import numpy as np
import pytest
from comparing import assert_same, check_copies, compile_for_device

import tenfold

NEVER, SOMETIMES = -np.ones(6), np.array([-1.0, 2, -3, 4, 0, 1])
IMAGE = np.float32([0.1, 0.2, 0.3])


def check_ways(function, *others, dtype=np.float64):
    """One trace serves a call that replaces the first value, and one that does not."""
    compiled = compile_for_device(function)
    for x in (NEVER.astype(dtype), SOMETIMES.astype(dtype)):
        with np.errstate(all="ignore"):
            assert_same(compiled(x, *others), function(x, *others))
    assert compiled.cache_info().traces == 1


def largest(x, best=0):
    for v in x:
        if v > best:
            best = v
    return best


def scale_of(x):
    scale = 1.0
    if x.max() > 1:
        scale = 1 / x.max()
    return scale


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64, np.complex128])
def test_a_result_has_its_own_type(dtype):
    def f(x):
        best = 0
        for v in x:
            if v.real > 0:
                best = v
        return best, best + 1, -best

    check_ways(f, dtype=dtype)


@pytest.mark.parametrize(
    "use",
    [
        lambda n: (n + 100_000) * 100_000,
        lambda n: (np.array([n, n + 1]), np.full(2, n), np.abs(n)),
        lambda n: (isinstance(n, int), type(n) is int, type(n).__name__),
        lambda n: np.uint8([200, 100]) + (n + 100),
    ],
)
def test_an_int_that_is_never_replaced(use):
    check_ways(lambda x: use(largest(x)), dtype=np.int32)


@pytest.mark.parametrize(
    "use",
    [
        lambda s, image: image * s,
        lambda s, image: (np.where(image > 0.15, image, s), np.minimum(image, s)),
        lambda s, image: (image > s / 10, image[0] * s),
        lambda s, image: ((y := image * s).max(), y.shape, len(y), y[1:].astype(y.dtype)),
        lambda s, image: (sum(v for v in np.tile(image, 2) * s), 0.5 in image * s),
        lambda s, image: round(s * 2.675, 2),
    ],
)
def test_a_float_that_is_left_alone_stays_weak(use):
    check_ways(lambda x, image: use(scale_of(x), image), IMAGE)


def test_an_int_beside_a_float_stays_exact():
    check_ways(lambda x: (largest(x) + 3) * 3**37 + 1)


def test_bools():
    def f(x):
        found = False
        for v in x:
            found = found or v > 3
            if v > 3:
                found = v > 0
        done = False if x[1] < 0 else x[0] > 0
        return done is False, ~done, done + done, found

    check_ways(f)


def test_pythons_own_numbers():
    def f(x):
        n = False if x[1] < 0 else int(x[1])
        step = 1 if x[1] < 0 else 0.5
        return n, n > -(2**63), round(n, 1), int(n), step, float(step), int(step * 3**37)

    check_ways(f)


def test_min_and_max_give_an_argument():
    check_ways(lambda x: (max(x[1], 0), min([x[1], 0, 0.5]), max(0, x[1], -7.0, key=abs)))


def test_a_loop_that_may_not_run():
    def f(x):
        total = 0
        for i in range(int(x[1]) * 3):
            total += x[i]
        return total, sum(x[x > 0])

    check_ways(f)


def test_python_raises_where_numpy_does_not():
    def mean_of_positives(x):
        total = count = 0
        for v in x:
            if v > 0:
                total, count = total + v, count + 1
        return total / count

    check_copies(mean_of_positives, SOMETIMES)
    with pytest.raises(ZeroDivisionError):
        compile_for_device(mean_of_positives)(NEVER)


def test_a_python_int_does_not_wrap_at_64_bits():
    compiled = compile_for_device(lambda x: min(sys.maxsize, x[0]) + 1)
    assert_same(compiled(np.array([4])), np.int64(5))
    with pytest.raises(OverflowError):
        compiled(np.array([sys.maxsize]))


def test_a_0d_array_stays_one():
    def f(total, x):
        t = total if x[1] > 0 else x[2]
        t += 1
        return t, t.item(), max([t, x[0]]) + 1

    for x in (NEVER, SOMETIMES):
        check_copies(f, np.array(0.0), x)


def test_gradients_pass_through():
    def f(x):
        total = np.zeros(())
        for v in x:
            if v > 0:
                total = total + v * v
        return total if x[0] < 0 else largest(x) * total

    assert_same(tenfold.grad(f)(SOMETIMES), 2 * SOMETIMES.clip(0))


def test_a_loop_carries_no_type_that_nothing_asks_for():
    def f(x, out):
        for i in range(len(x)):
            total, best = 0, 0.0
            for j in range(i):
                total += x[j]
                best = max(best, x[j])
            out[i] = total * 0.5 + best

    text = tenfold.compile(f).lower(SOMETIMES, np.zeros(6)).ir("loops")
    assert "i8" not in text
    assert "scf.if" not in text


def test_what_needs_one_type_compiles_for_the_usual_one():
    def f(x, image):
        y = image * scale_of(x)
        y.shape = (3, 1)
        return y

    compiled = compile_for_device(f)
    assert_same(compiled(SOMETIMES, IMAGE), f(SOMETIMES, IMAGE))
    with pytest.raises(tenfold.TraceError, match=r"test_scalar_types.py:\d+.*one type"):
        compiled(NEVER, IMAGE)


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_a_tight_loop_goes_on_without_tags_once_its_types_settle(dtype):
    def f(x):
        total = 0
        for i in range(len(x)):
            if x[i] > 0:
                total += x[i] * i
            else:
                total -= 1
        return total

    compiled = compile_for_device(f)
    for first in (0, 17, 39, 40):
        x = np.where(np.arange(40) < first, -1, np.arange(40) % 3 + 1).astype(dtype)
        assert_same(compiled(x), f(x))
    last_loop = compiled.lower(x).ir("tensor").rpartition("scf.for")[2]
    assert "i8" not in last_loop.partition("\n")[0]
