"""`np.errstate(...="raise")`: the same errors as NumPy's, in its words, and no others."""

import itertools
import linecache
import re
from contextlib import nullcontext

import numpy as np
import pytest
from comparing import assert_same, compile_for_device

import tenfold

INF, NAN = np.inf, np.nan
KINDS = ("divide", "over", "under", "invalid")
ONES = np.ones(3)


def outcome(function, *arguments, **modes):
    """The error's words or None, and the arguments afterwards."""
    arguments = [a.copy() if type(a) is np.ndarray else a for a in arguments]
    try:
        with np.errstate(**{"all": "ignore"} | modes):
            function(*arguments)
    except FloatingPointError as error:
        return str(error).partition(" (")[0], arguments
    return None, arguments


def agree(function, *calls, **modes):
    """Compare with NumPy on each tuple of arguments. Gives the errors."""
    compiled, errors = compile_for_device(function), []
    for arguments in calls:
        want, got = (
            outcome(f, *arguments, **modes or {"all": "raise"}) for f in (function, compiled)
        )
        assert got[0] == want[0], arguments
        assert_same(got[1], want[1], ulps=4)
        errors.append(want[0])
    return errors


def awkward(dtype):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([0, 1, 2, limits.max, limits.min, -1 if limits.min else 3], dtype)
    if np.dtype(dtype).kind == "c":
        return np.array([0, 1, 1j, -2.5 + 1j, NAN, complex(1, NAN)], dtype)
    limits = np.finfo(dtype)
    return np.array(
        [0, 1, -1, 0.5, -2.5, 1e3, -1e3, INF, -INF, NAN, limits.max, limits.tiny], dtype
    )


@pytest.mark.parametrize(
    "case",
    """add-f8 multiply-f8 multiply-f2 divide-f4 floor_divide-f8 remainder-f4 square-f4 sqrt-f8
    log-f8 log1p-f4 exp-f8 arctanh-f8 sinh-f8 maximum-f8 divmod-i1 fmod-u8 multiply-i8 divide-c16
    log-c16""".split(),  # noqa: SIM905
)
def test_each_kind_of_error_in_a_ufunc(case):
    name, dtype = case.split("-")
    ufunc = getattr(np, name)

    def under_one_kind(chosen, *operands):
        for number, kind in enumerate(KINDS):
            if chosen[0] == number:
                with np.errstate(**{kind: "raise"}):
                    ufunc(*operands)

    values = awkward(dtype)[:4] if case == "divide-c16" else awkward(dtype)
    calls = itertools.product(np.arange(4)[:, None], *[values[:, None]] * ufunc.nin)
    errors = agree(under_one_kind, *calls, all="ignore")
    assert any(errors) == (case not in ("maximum-f8", "multiply-i8"))


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_operators_on_integer_scalars(dtype):
    def operate(which, x):
        a, b = x[0], x[1]
        if which[0] == 0:
            return a + b
        if which[0] == 1:
            return a - b
        if which[0] == 2:
            return a * b
        if which[0] == 3:
            return a // b
        if which[0] == 4:
            return dtype(100) * a
        return -abs(a)

    pairs = map(np.array, itertools.product(awkward(dtype), repeat=2))
    assert len(set(agree(operate, *itertools.product(np.arange(6)[:, None], pairs)))) >= 6


ROWS = [[1, 2], [0, 0], [NAN, 1], [INF, 1], [INF, -INF], [0, INF], [1e308, 1e308], [1e200, -1e200]]
ROWS += [[1e-200, 1e-200]]
FUNCTIONS = {
    "sum": np.sum,
    "masked sum": lambda x: x.sum(where=x < INF),
    "prod": np.prod,
    "cumprod": np.cumprod,
    "empty mean": lambda x: x[x > 1].mean(),
    "std": np.std,
    "nanvar": lambda x: np.nanvar(x, ddof=1),
    "norm": np.linalg.norm,
    "matmul": lambda x: x[:, None] @ x[None],
    "isclose": lambda x: np.isclose(x, x[::-1]),
    "linspace": lambda x: np.linspace(0, x[0], 5),
    "scalars": lambda x: x[0] / x[1],
    "cast": lambda x: x.astype(np.float32),
    "cast to int": lambda x: x.astype(np.int32),
    "weak operand": lambda x: np.ones(2, np.float32) * float(x[0]),
    "at": lambda x: np.add.at(x, [0], x[1]),
    "where": lambda x: np.square(x, out=x, where=x < 1e300),
    "selection": lambda x: np.log(x[x != 0]),
    "in place": lambda x: x.__itruediv__(x[::-1] - 1),
}


@pytest.mark.filterwarnings("ignore:Mean of empty", "ignore:Degrees of freedom")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    errors = agree(FUNCTIONS[name], *[(np.array(row, float),) for row in ROWS])
    assert any(errors) or name == "isclose"


def test_an_exact_subnormal_product_does_not_underflow():
    errors = agree(np.prod, (np.full(310, 0.1),), (np.r_[np.full(309, 0.125), 2.0**-140],))
    assert errors == ["underflow encountered in reduce", None]


def test_no_elements_raise_nothing():
    assert agree(lambda x: (x // 0, x.sum() / 1), (np.zeros(0, int),)) == [None]


def stores(x, narrow):
    narrow[0] = float(x[0])
    narrow[1:] = x[1:]
    x += 1
    x /= x - 3
    x *= 2


STORED = [
    (np.array(x), np.ones(3, np.float32)) for x in ([1e300, 1, 1], [1, 1e300, 5], [1.0, 2, 5])
]


def test_writes_stay_as_in_numpy():
    assert all(agree(stores, *STORED))


def test_on_a_gpu(gpu):
    assert all(agree(stores, *STORED))
    assert all(agree(lambda x: np.log(x).sum(), (np.array([-1.0, 0]),), (np.array([-1.0, 1]),)))


def test_the_error_has_the_line():
    def function(x):
        y = np.sqrt(x)
        return np.log(y - 2)

    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError) as caught:
        compile_for_device(function)(ONES)
    file, line = re.search(r"in log \((.*):(\d+), in function\)", str(caught.value)).groups()
    assert "np.log" in linecache.getline(file, int(line))


def test_states_that_do_not_raise_share_a_trace_with_no_checks():
    compiled = compile_for_device(lambda x: np.log(x).var())
    for mode in ("ignore", "warn", "raise", "print", "raise"):
        with np.errstate(all=mode):
            compiled(ONES)
            assert ("tenfold.check" in compiled.lower(ONES).ir("tensor")) == (mode == "raise")
    assert compiled.cache_info().traces == 2


def test_python_s_numbers_do_not_consult_it():
    def grow(x, start):
        for value in x:
            if value > 0:
                start = value
        return start * 1e300

    errors = agree(grow, (-ONES, 1e300), (ONES * 1e300, 1.0))
    assert errors == [None, "overflow encountered in scalar multiply"]


def test_constants_and_host_scalars():
    def constants(x):
        if x[0] > 0:
            x += np.log(np.zeros(3))

    def branches(x, rate):
        with np.errstate(divide="ignore"):
            x += 1 if np.log(rate) > 0 else 2
        return np.i0(rate)

    assert agree(constants, (-ONES,), (ONES,)) == [None, "divide by zero encountered in log"]
    errors = agree(branches, *[(ONES, rate) for rate in (2.0, 0.0, -1.0, 1e3, 2.0)])
    assert list(map(bool, errors)) == [False, False, True, True, False]


def with_seterr(x):
    old = np.seterr(divide="raise")
    try:
        if x[0] > 5:
            return x
        x[1] = np.geterr()["divide"] == "raise"
        return np.log(x)
    finally:
        np.seterr(**old)


@pytest.mark.parametrize("function", [with_seterr, np.errstate(divide="raise")(lambda x: 1 / x)])
def test_a_state_that_is_restored(function):
    errors = agree(function, (ONES,), (np.arange(3.0),), (ONES * 9,), all="ignore")
    assert list(map(bool, errors)) == [False, True, False]
    compiled, before = compile_for_device(function), np.geterr()
    for _ in range(2):
        compiled(ONES.copy())
        assert np.geterr() == before


def test_every_call_leaves_the_state_changed():
    @compile_for_device
    def strict(x):
        np.seterr(divide="raise", over="ignore")
        return np.log(x)

    for under, x in itertools.product(["ignore", "warn"], [ONES, ONES, 0 * ONES]):
        with np.errstate(all="warn", under=under):
            strict.lower(x)
            assert np.geterr()["divide"] == "warn"
            with nullcontext() if x.all() else pytest.raises(FloatingPointError):
                strict(x)
            assert np.geterr() == dict(divide="raise", over="ignore", under=under, invalid="warn")


def test_a_change_that_outlasts_its_branch_is_refused():
    def function(x):
        if x[0] > 0:
            np.seterr(all="raise")
        return x

    before = np.geterr()
    with pytest.raises(tenfold.TraceError, match="outlast"):
        compile_for_device(function)(ONES)
    assert np.geterr() == before


def test_gradients():
    gradient = tenfold.grad(lambda x: np.log(x[x != 0]).sum() + np.linalg.norm(x * 0))
    with np.errstate(all="raise"):
        assert_same(gradient(np.array([0.0, 2])), np.array([0, 0.5]))
        with pytest.raises(FloatingPointError, match="invalid value encountered in log"):
            gradient(np.array([-1.0, 2]))


def test_tensors():
    zeros = tenfold.tensor(np.zeros(3))
    with np.errstate(divide="raise"):
        1 / (zeros + 1)
        with pytest.raises(FloatingPointError, match="divide by zero") as caught:
            1 / zeros
    assert f":{caught.tb.tb_lineno}," in str(caught.value)
    assert np.isinf((1 / zeros).numpy()).all()


def test_a_store_into_a_tensor():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        tenfold.tensor(np.ones(2, np.float16))[0] = 1e9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("outer", ["raise", "warn"])
def test_library_calls_see_the_state_of_their_line(outer):
    def function(x):
        with np.errstate(all="ignore"):
            x[0, 1] = np.isinf(np.fft.fft(x.diagonal() * INF)).any()
        with np.errstate(over="raise"):
            return np.linalg.det(x)

    errors = agree(function, (np.eye(2),), (np.eye(2) * 1e200,), all=outer)
    assert errors == [None, "overflow encountered in det"]


def test_a_gradient_through_a_library_call():
    with np.errstate(all="raise"):
        assert_same(tenfold.grad(np.linalg.det)(np.eye(2)), np.eye(2), zero_signs=False)
