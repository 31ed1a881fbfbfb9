"""`print`, logging, warnings, clocks, files, progress bars and `tenfold.callback`."""

import io
import logging
import time
import warnings

import numpy as np
import pytest
from comparing import compile_for_device, normal, refusal
from effects import agree

import tenfold

X = normal(6)
LOGGER = logging.getLogger("model")


def test_print_shows_real_values_in_any_format():
    def program(jit):
        def f(x, step, rate):
            print(x, x[0], int(x[1]), [x[:2], {"a": x[2]}], x > 0, sep=" | ")
            for i in range(100):
                if i % 40 == 0:
                    print(f"{step:>4} {rate:.1e} {i:03d} {x[i % 6]!r} {x.round(1)}", end="!\n")
            print("%5.2f and %d" % (x.sum(), step), "{0:+.2f}".format(x[0]), str(x[1])[:4])  # noqa

        f = jit(f)
        for step in range(8):
            f(X + step, step, 0.1 / (step + 1))

    (f,) = agree(program)
    assert f.cache_info().traces <= 3


def test_a_branch_prints_only_when_it_is_taken():
    def program(jit):
        def f(x):
            if np.isnan(x).any():
                print("NaN")

        f = jit(f)
        f(X), f(X * np.nan), f(X)

    agree(program)


def test_text_as_a_key_and_as_a_result():
    def program(jit):
        f = jit(lambda x, table, name, rate: (x * table[f"{name}{rate}"], f"{x[0]:.2f}"))
        return [f(X, {"w0.5": 2, "w1.5": 3}, "w", rate) for rate in (0.5, 1.5)]

    agree(program)


def test_a_warning_names_the_line_that_python_would():
    def helper(x, level):
        if x[0] > 0:
            warnings.warn(f"{x[0]:.2f} is positive", stacklevel=level)

    def program(jit):
        def f(x):
            for level in (1, 2, 3):
                helper(x, level)

        f = jit(f)
        for x in (X, -X, X):
            f(x)

    agree(program)


def test_logging(caplog):
    def f(x):
        for v in x:
            LOGGER.debug("at %.3f", v)
        LOGGER.warning("sum %s of %d", x.sum().round(3), len(x))

    records = []
    for function in (compile_for_device(f), f):
        caplog.clear()
        for level in (logging.WARNING, logging.DEBUG, logging.ERROR):
            with caplog.at_level(level, "model"):
                function(X)
        records.append([(r.getMessage(), r.pathname, r.lineno, r.funcName) for r in caplog.records])
    assert records[0] == records[1] and len(records[0]) == 8


def test_a_logger_that_is_off_costs_nothing():
    def f(x):
        LOGGER.debug("sum %s", x.sum())
        return x * 2

    assert "host_call" not in tenfold.compile(f).lower(X).ir("tensor")


def test_a_clock_is_read_on_every_call_and_after_the_work():
    def f(x):
        start = time.perf_counter()
        y = np.exp(x)
        return y, start, time.perf_counter()

    f = compile_for_device(f)
    for _ in range(2):
        before = time.perf_counter()
        _, start, end = f(X)
        assert before <= start <= end <= time.perf_counter()
    text = f.lower(X).ir("tensor")
    assert text.index("host_call") < text.index("tenfold.write") < text.rindex("host_call")


def test_files_are_written_once(tmp_path):
    def program(jit):
        def f(x, path):
            with open(path, "a") as file:
                print(x[0], file=file)
                file.write(f"{x.sum():.4f}\n")
            np.save(f"{path}.npy", x * 2)
            return np.load(f"{path}.npy") + np.roots(x).size

        path, f = tmp_path / jit.__name__, jit(f)
        return f(X, str(path)), f(X + 1, str(path)), path.read_text()

    agree(program)


def test_a_context_is_left_after_an_error():
    def f(x, file):
        with file:
            return x[int(x[0] * 100)]

    file = io.StringIO()
    with pytest.raises(IndexError):
        compile_for_device(f)(X, file)
    assert file.closed


def test_a_progress_bar_does_not_unroll_its_loop():
    tqdm = pytest.importorskip("tqdm")
    screen = io.StringIO()

    def f(x, layers):
        for _ in tqdm.trange(100_000, file=screen):
            x = x * 0.5 + 1
        with tqdm.tqdm(enumerate(x), total=len(x), file=screen) as bar:
            for i, v in bar:
                bar.set_postfix(last=f"{i}:{float(v):.1f}")
        for i, v in enumerate(tqdm.tqdm(x[:3], file=screen)):
            x = x + i * v
        for layer in tqdm.tqdm(layers, file=screen):
            x = x * layer
        return x

    result, shown = compile_for_device(f)(X, [X, X]), screen.getvalue()
    np.testing.assert_allclose(result, f(X, [X, X]))
    assert all(text in shown for text in ("100000/100000", "6/6", "5:2.0", "3/3", "2/2"))


def test_a_callback_runs_each_time_that_it_is_reached():
    def program(jit):
        seen = []

        def measure(x, scale):
            seen.append(x.copy())
            x[0] = 0
            return {"norm": float(abs(x).sum() * scale), "pair": (x > 0, np.float32(len(seen)))}

        def f(x):
            x, model = x + 1, {"norm": 0.0, "pair": (x > 0, np.float32(0))}
            for _ in range(6):
                found = tenfold.callback(measure, x, scale=2, returns=model)
                x = np.where(found["pair"][0], x / found["norm"], found["pair"][1])
                x += np.roots(x).real.sum()  # the first call restarts here
            positive = x[x > 0]
            return tenfold.callback(np.sqrt, positive, returns=positive), tenfold.callback(len, x)

        f = jit(f)
        return f(X), f(-X), seen

    agree(program, ulps=2**20)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (np.ones(5), r"float64\[5\], but `returns` has float64\[6\]"),
        (np.ones(6, int), r"int64\[6\], but"),
        (None, "NoneType, but"),
    ],
)
def test_a_callback_with_the_wrong_result(result, words):
    def f(x):
        return tenfold.callback(lambda: result, returns=x)

    for function in (f, compile_for_device(f)):
        with pytest.raises(tenfold.TenfoldError, match=words):
            function(X)


def test_an_error_in_a_callback_has_the_user_s_line():
    def f(x):
        return tenfold.callback(lambda v: [][int(v)], x[0] * 0)

    with pytest.raises(IndexError) as caught:
        compile_for_device(f)(X)
    lines = [(entry.name, entry.lineno + 1) for entry in caught.traceback]
    assert ("f", f.__code__.co_firstlineno + 1) in lines


def test_a_callback_cannot_be_given_a_generator():
    assert "a generator cannot be passed" in refusal(
        lambda x: tenfold.callback(list, (v for v in x)), X
    )


def test_a_gradient_goes_past_reports_but_not_through_python():
    def logged(x):
        for i in range(6):
            print(x[i].round(2))
            x = x * 2
        return x.sum() * tenfold.callback(lambda: 3.0, returns=0.0)

    np.testing.assert_array_equal(tenfold.grad(logged)(X), np.full(6, 192.0))
    with pytest.raises(tenfold.TraceError, match="cannot go through `sin`, which runs in Python"):
        tenfold.grad(lambda x: tenfold.callback(np.sin, x, returns=x).sum())(X)


def test_text_that_looks_like_a_placeholder_stays_text():
    def f(x, label):
        print(f"{x.sum():.1f}", label, label + "!", len(label))

    agree(lambda jit: jit(f)(np.ones(2), "<traced #0>"))
