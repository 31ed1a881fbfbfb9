"""`except`, `else`, `finally` and `with` see errors that depend on data, as plain Python's do."""

import contextlib
import io
import logging
import math
import re
import warnings

import numpy as np
import pytest
from comparing import assert_same, compile_for_device, normal, refusal
from plain_runtime import cell

import tenfold

X = np.array([4.0, 0.0, -1.0, 2.0, np.nan, 1000.0])
GOOD, BAD = np.eye(2) * 2 + 0.5, -np.ones((2, 2))
INSIDE, OUTSIDE = np.array([0, 3]), np.array([3, 9])


def outcome(function, arguments):
    """What a call gives or raises, what it prints, and what it leaves in its arguments."""
    arguments = [a.copy() if hasattr(a, "copy") else a for a in arguments]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result = function(*arguments)
        except tenfold.TenfoldError:
            raise
        except Exception as error:
            result = type(error), type(error.__cause__), re.split(r" \(\S+:\d+, in", str(error))[0]
    return result, printed.getvalue(), arguments


def agree(function, *calls):
    compiled = compile_for_device(function)
    for arguments in calls:
        assert_same(outcome(compiled, arguments), outcome(function, arguments), ulps=16)
    return compiled


def tensor_ir(function, *arguments):
    return tenfold.compile(function).lower(*arguments).ir("tensor")


class Diverged(ArithmeticError):
    def __init__(self, step, value):
        super().__init__(f"step {step} has {value:.1f}")
        self.step = step


def test_scalar_errors_in_a_loop():
    def function(x, out):
        total, good = 0.0, 0
        for i in range(100_000):
            try:
                v = float(x[i])
                out[0] += 1
                total += 1 / v + math.sqrt(v) * math.exp(v) + int(v)
                out[1] += 1
            except ZeroDivisionError:
                continue
            except (ValueError, OverflowError) as error:
                total -= len(error.args)
            except:  # noqa: E722
                break
            else:
                good += 1
            finally:
                out[2] += 1
        return total, good, i

    agree(function, (X, np.zeros(3)))
    assert "host_call" not in tensor_ir(function, X, np.zeros(3))


def test_state_is_as_it_was_at_the_error():
    def function(x, at, seen):
        stage, table, parts = "start", np.zeros(2), [0.0, 0.0]
        try:
            table[0] = 1
            parts[0] = x[at[0]]
            stage, seen["n"] = "middle", 1
            parts[1] = x[at[1]]
            table[1], stage, seen["n"] = 2, "end", 2
        except IndexError as error:
            print(error, stage)
        return stage, table, parts

    agree(function, *((X, at, {"n": 0}) for at in (INSIDE, OUTSIDE, OUTSIDE[::-1].copy())))


def test_tensor_checks():
    def function(x, at):
        try:
            with np.errstate(divide="raise"):
                return np.log(x[at]) * 2
        except IndexError as error:
            return str(error)
        except FloatingPointError as error:
            return error.args

    agree(function, (X, INSIDE), (X, OUTSIDE), (X, np.array([0, 1])), (X, np.array([-7, 8])))


def test_raises_in_helpers_and_nested_loops():
    def step(x, i, j):
        assert x[j] != 7, f"seven at {j}"
        if x[j] * i > 50:
            raise Diverged(i, x[j])
        return x[j]

    def function(x):
        total = 0.0
        try:
            for i in range(30):
                for j in range(len(x)):
                    total += step(x, i, j)
        except Diverged as error:
            if error.step > 20:
                raise
            print(error)
            return total + error.step
        except AssertionError as error:
            raise KeyError("bad") from error
        return total

    agree(function, *((np.full(6, v),) for v in (1.0, 2.0, 5.0, 7.0)))


def test_library_calls():
    def function(a, tries):
        for power in range(-3, 100_000):
            try:
                return np.linalg.cholesky(a + 10.0**power * np.eye(2))
            except np.linalg.LinAlgError as error:
                print(type(error).__name__, error)
            finally:
                tries[0] += 1

    agree(function, (GOOD, np.zeros(1)), (BAD, np.zeros(1)))


def parse(v):
    if v < 0:
        raise KeyError(float(v))
    return 1 / float(v)


def test_host_calls():
    def function(x):
        total = 0.0
        for v in x:
            try:
                try:
                    total += tenfold.callback(parse, v, returns=0.0)
                except KeyError as error:
                    print(error.args)
                    if total > 1:
                        raise Diverged(0, total) from error
            except ZeroDivisionError:
                total += 1
        return total

    agree(function, (X,), (abs(X),), (X[::-1].copy(),))


def test_logging_sees_the_error(caplog):
    def function(x, at):
        try:
            return x[at[1]]
        except IndexError:
            logging.getLogger("handlers").exception("failed")

    assert compile_for_device(function)(X, OUTSIDE) is None
    assert "IndexError: index 9 is out of bounds" in caplog.text


def test_jumps_in_finally():
    def function(x):
        total = 0.0
        for i in range(len(x)):
            try:
                total += 1 / float(x[i])
                if total > 5:
                    return -total
            finally:
                if x[i] < 1:
                    continue  # noqa: B012
                total += 1
        return total

    agree(function, (X,), (X / 100,), (X + 1,))


class Guard:
    def __init__(self, kind):
        self.kind = kind

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.failed = kind is not None
        print("left", self.failed)
        return False


@contextlib.contextmanager
def forgiving(counts, kind):
    counts[0] += 1
    try:
        yield counts
    except kind:
        counts[1] += 1
    finally:
        counts[2] += 1


def test_managers():
    def function(x, at, counts):
        y = -1.0
        with contextlib.suppress(IndexError), forgiving(counts, ZeroDivisionError) as c, Guard(0):
            y = 1 / float(x[at[0]])
            c[3] = 1
            return math.sqrt(x[at[1]])
        return y

    agree(function, *((X, np.array(at), np.zeros(4)) for at in ([0, 0], [1, 0], [0, 9], [0, 2])))


def test_run_time_managers_are_left(tmp_path):
    def function(x, at, path):
        try:
            with open(path, "w") as file, warnings.catch_warnings():
                warnings.simplefilter("error")
                file.write("a")
                print(x[at[1]], file=file)
                warnings.warn("stop", stacklevel=1)
        except (IndexError, UserWarning) as error:
            return file.closed, str(error)

    filters = list(warnings.filters)
    agree(function, *((X, at, str(tmp_path / "log")) for at in (OUTSIDE, INSIDE)))
    assert warnings.filters == filters


def test_objects_that_no_handler_sees_may_change_freely():
    def function(x, at):
        try:
            found = {}
            for name, i in zip("ab", at, strict=True):
                found[name] = [x[i]]
        except IndexError:
            return None
        found["a"].append(1)
        return found["a"][0] + found["b"][0]

    agree(function, (X, INSIDE), (X, OUTSIDE))


def test_a_handler_never_sees_a_later_change():
    def function(x, at):
        found = {}
        with contextlib.suppress(IndexError):
            found["a"] = x[at[1]]
        return len(found)

    compiled = agree(function, (X, INSIDE))
    with pytest.raises(tenfold.TraceError, match="cannot reach"):
        compiled(X, OUTSIDE)


def test_many_checks_do_not_nest():
    steps = "".join(f"\n  y = y[at[{n % 2}]] + x[: at[0] + 6].sum() + x" for n in range(3))
    text = f"def f(x, at):\n y = x\n try:{steps}\n except IndexError:\n  y = -y\n return y"
    function = cell(text)["f"]
    agree(function, (np.arange(6.0), INSIDE), (np.arange(6.0), OUTSIDE))
    assert not any(line.startswith(" " * 10) for line in tensor_ir(function, X, INSIDE).split("\n"))


def test_gradient():
    def loss(a):
        try:
            return np.log(np.diag(np.linalg.cholesky(a))).sum()
        except np.linalg.LinAlgError:
            return (a * a).sum()

    gradient = compile_for_device(tenfold.grad(loss))
    plain = tenfold.grad(lambda a: np.log(np.diag(np.linalg.cholesky(a))).sum())
    assert_same(gradient(GOOD), plain(GOOD), ulps=4)
    assert_same(gradient(BAD), 2 * BAD)


def test_an_error_leaves_a_gradient():
    def function(a):
        try:
            return tenfold.grad(lambda m: np.linalg.inv(m).sum())(a)
        except np.linalg.LinAlgError as error:
            return a * isinstance(error, ValueError)

    agree(function, (GOOD,), (BAD,))


def test_overflows_that_python_has_too():
    def function(x):
        try:
            return int(x[0]), math.exp(x[0])
        except OverflowError as error:
            return str(error)

    agree(function, (X,), (X * 200,), (X + np.inf,))


def test_on_a_gpu(gpu):
    def function(a, at):
        try:
            return np.linalg.inv(a)[at % 4].sum()
        except (IndexError, np.linalg.LinAlgError):
            return a.sum()

    agree(function, (GOOD, INSIDE * 0), (GOOD, OUTSIDE), (BAD, INSIDE))


def test_limits_are_not_caught():
    def function(n):
        try:
            return int(n[0]) * int(n[0])
        except Exception:
            return 0

    with pytest.raises(OverflowError, match="64-bit"):
        compile_for_device(function)(np.array([2**40]))

    def hiding(x):
        try:
            return eval("x")
        except BaseException:
            return 0

    assert "eval" in refusal(hiding, X)


def test_handlers_that_cannot_catch_cost_nothing():
    def traced(head, tail=""):
        text = f"def f(x, at):\n {head}\n  return np.linalg.inv(x)[at] * np.ones(2)\n {tail}"
        ir = tensor_ir(cell(text, np=np, warnings=warnings)["f"], GOOD, INSIDE)
        return [line.partition('"')[0] for line in ir.split("\n")]

    plain = traced("if True:")
    assert traced("try:", "except (KeyError, ZeroDivisionError): pass") == plain
    assert traced("with np.errstate(all='ignore'):") == plain
    assert not any("scf.if" in line for line in traced("with warnings.catch_warnings():"))


def test_without_source_only_an_error_that_would_be_caught_is_refused():
    text = """def f(x, at):
        try:
            with np.errstate(all="ignore"):
                return 1 / float(x[at[1]])
        except (np.linalg.LinAlgError, IndexError):
            return 0"""
    exec(text, scope := {"np": np})
    compiled = agree(scope["f"], (X, INSIDE), (X * 0, INSIDE))
    with pytest.raises(tenfold.TraceError, match=r"IndexError .* cannot reach the `try`"):
        compiled(X, OUTSIDE)


def test_a_handler_around_a_yield_is_refused():
    def items(x, at):
        for i in at:
            try:
                yield x[i]
            except IndexError:
                yield 0.0

    compiled = agree(lambda x, at: sum(items(x, at)), (X, INSIDE))
    with pytest.raises(tenfold.TraceError, match="cannot reach"):
        compiled(X, OUTSIDE)


def test_an_error_that_goes_on_names_its_line():
    def function(x, at, counts):
        try:
            return x[at[1]]
        finally:
            counts[0] = 1

    with pytest.raises(IndexError, match="index 9") as caught:
        compile_for_device(function)(X, OUTSIDE, normal(1))
    assert f":{function.__code__.co_firstlineno + 2}, in" in caught.value.__notes__[0]
