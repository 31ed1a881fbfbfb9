"""`f.profile`: which lines get time and marks, and that the call is a real one, made once."""

import json
import re
import runpy
import threading
import time
import warnings

import numpy as np
import pytest

import tenfold
from tenfold.api import profile as charging
from tenfold.runtime.cpu import probes
from tenfold.runtime.cpu.native import runtime

X = np.linspace(1.0, 2.0, 8)
ONE_THREAD = "ran on one thread"


def row(profile, text):
    (found,) = (row for row in profile.rows if text in row.source)
    return found


def marked(profile, mark):
    return [row.source.strip() for row in profile.rows if any(mark in m for m in row.marks)]


@pytest.fixture
def any_time_matters(monkeypatch):
    for name in ("MIN_SERIAL_SECONDS", "MIN_SERIAL_SHARE", "MIN_KERNEL_SECONDS"):
        monkeypatch.setattr(charging, name, 0)
    monkeypatch.setattr(runtime(), "threads", 2)


def middle(x):
    y = np.exp(x)
    y = y / (1 + y)
    y = np.sort(y)  # <b>sorted</b> & "$x$"
    return y[len(y) // 2] * 2


@pytest.fixture(scope="module")
def profile():
    return tenfold.compile(middle).profile(X)


def test_rows_are_plain_data_that_add_up(profile):
    first = middle.__code__.co_firstlineno
    assert profile.result == pytest.approx(middle(X))
    assert [(r.file, r.line - first, r.function) for r in profile.rows] == [
        (__file__, n, "middle") for n in (1, 2, 3, 4)
    ]
    assert all(r.seconds > 0 for r in profile.rows) and profile.seconds_around > 0
    total = sum(r.seconds for r in profile.rows) + profile.seconds_around
    assert total == pytest.approx(profile.seconds)
    assert json.loads(json.dumps(profile.rows))[0][3] == "    y = np.exp(x)"


def test_fused_lines_share_their_kernel_by_cost(profile):
    exp, ratio, sort = (row(profile, text) for text in ("exp", "1 + y", "sort"))
    assert exp.shared_with == ((__file__, ratio.line),) and exp.is_estimate
    assert exp.seconds > ratio.seconds  # by the cost model, and not by the clock
    assert (sort.shared_with, sort.is_estimate) == ((), False)
    assert sort.marks == ("ran in Python: numpy.sort (once)",)


def test_text(profile):
    text = str(profile)
    assert text == repr(profile) and text.startswith("middle: ")
    line = row(profile, "exp").line
    assert re.search(rf"~[\d.]+ \w+ +\d+% +{line}  y = np.exp\(x\) +<- .*line {line + 1}\n", text)
    assert "ran in Python: numpy.sort (once)" in text


def test_html_escapes_the_source_and_needs_no_script(profile):
    html = profile._repr_html_()
    assert "&lt;b&gt;sorted&lt;/b&gt; &amp;" in html and "numpy.sort (once)" in html
    assert "<b>sorted" not in html and "<script" not in html


def test_html_escapes_names():
    def callee(x):
        pass

    scope = {"tenfold": tenfold, "callee": callee}
    exec(compile("f = lambda x: tenfold.callback(callee, x)", "<i>file", "exec"), scope)
    callee.__name__, scope["f"].__name__ = "<i>callee", "<i>name"
    html = tenfold.compile(scope["f"]).profile(X)._repr_html_()
    assert "<i>" not in html and html.count("&lt;i&gt;") == 3


def test_the_cache_is_left_alone(tmp_path, monkeypatch):
    f = tenfold.compile(lambda x, n: x * n)
    f(X, 3)
    before, text = f.cache_info(), f.lower(X, 4).ir("llvm")
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TENFOLD_CACHE_MB", "10")
    for n in (5, 6):  # calls with these would make `n` a run-time value
        np.testing.assert_array_equal(f.profile(X, n=n).result, X * n)
    assert f.cache_info() == before and not [p for p in tmp_path.rglob("*") if p.is_file()]
    assert f.lower(X, 4).ir("llvm") == text and "probe" not in text
    f(X, 3)
    assert f.cache_info() == before._replace(hits=1)


def test_effects_happen_once_across_restarts(capsys):
    def step(x, rng, log, state):
        print("start", x[0])
        x += rng.normal(size=8)
        for i in range(6):
            log.append(x[i])
        state["total"] += np.trim_zeros(x).sum()
        return np.unwrap(x) * 2

    def arguments():
        return X.copy(), np.random.default_rng(0), [], {"total": 1.0}

    expected, given = arguments(), arguments()
    profile = tenfold.compile(step).profile(*given)
    assert capsys.readouterr().out == "start 1.0\n"
    np.testing.assert_allclose(profile.result, step(*expected))
    np.testing.assert_array_equal(given[0], expected[0])
    assert given[1].random() == expected[1].random() and given[2] == expected[2]
    assert given[3] == pytest.approx(expected[3])
    assert row(profile, "print").marks == ("ran in Python: print (once)",)
    assert row(profile, "append").marks == ("ran in Python: append (6 times)",)
    assert row(profile, "unwrap").marks == ("ran in Python: numpy.unwrap (once)",)


def test_a_call_that_a_restart_skips_keeps_its_time():
    inside = []

    def wait():
        start = time.monotonic()
        time.sleep(0.01)
        inside.append(time.monotonic() - start)

    def f(x):
        tenfold.callback(wait)
        return np.unwrap(x) + 1

    profile, (seconds,) = tenfold.compile(f).profile(X), inside
    assert profile.seconds > row(profile, "callback").seconds >= seconds
    assert row(profile, "callback").marks == ("ran in Python: wait (once)",)


def test_errors_and_warnings_reach_the_caller():
    def f(x, indices):
        warnings.warn("careful", stacklevel=2)
        for i in indices:
            x[i] = x.sum()

    x, threads = np.ones(8), threading.active_count()
    with pytest.warns(UserWarning) as caught, pytest.raises(IndexError):
        tenfold.compile(f).profile(x, np.array([0, 8, 1, 2, 3]))
    assert [warning.filename for warning in caught] == [__file__]
    assert x[:2].tolist() == [8, 1] and threading.active_count() == threads


def test_one_thread_is_marked_where_no_others_worked(any_time_matters):
    def f(x, n):
        y = np.exp(x)
        y = np.cumsum(y)
        y = np.sort(y)
        t = y[0]
        for _ in range(n):
            t = np.sqrt(t + 1)
        return np.sin(x) * t

    profile = tenfold.compile(f).profile(np.zeros(1 << 18), 100)
    assert marked(profile, ONE_THREAD) == ["y = np.cumsum(y)", "for _ in range(n):"]
    assert row(profile, "exp").shared_with == ((__file__, row(profile, "cumsum").line),)


def test_a_loop_is_marked_if_its_kernels_turn_out_too_small(any_time_matters):
    def f(x):
        for i in range(len(x)):
            x[i:] += 1

    assert marked(tenfold.compile(f).profile(X.copy()), ONE_THREAD) == ["for i in range(len(x)):"]


def test_nothing_is_marked_if_there_is_only_one_thread(any_time_matters, monkeypatch):
    f = tenfold.compile(lambda x: np.cumsum(x))
    assert len(marked(f.profile(X), ONE_THREAD)) == 1
    monkeypatch.setattr(runtime(), "threads", 1)
    assert marked(f.profile(X), ONE_THREAD) == []


def stepping(u, a, n):
    for t in range(n):
        u[1:] = u[:-1] * 0.5
        for i in range(len(a)):
            a[i] += t
        if u[0] > 100:
            u[:] = np.exp(u)


def test_no_clock_is_read_in_a_loop_and_a_tight_one_has_no_probe(monkeypatch):
    modules, add = [], probes.add_probes
    monkeypatch.setattr(probes, "add_probes", lambda m: (modules.append(str(m)), add(m)))
    profile = tenfold.compile(stepping).profile(np.ones(50), np.ones(50), 10)
    # Before the loop, and at the end; the first kernel, the tight loop, the test and its arm.
    assert modules[0].count(f"call void @{probes.LAP}") == 2
    assert modules[0].count(f"call void @{probes.MARK}") in (4, 5)
    assert row(profile, "a[i]").shared_with == ((__file__, row(profile, "for i").line),)
    assert row(profile, "0.5").is_estimate and not row(profile, "0.5").shared_with
    assert not any("exp" in r.source for r in profile.rows)


def test_the_sampler_charges_the_section_that_is_running():
    counters = probes.Counters(2)
    counters._header[probes._SECTION], deadline = 2, time.monotonic() + 60
    with counters.sampling():
        while not counters.table.any() and time.monotonic() < deadline:
            time.sleep(0.001)
    assert np.argwhere(counters.table).tolist() == [[2, probes.SAMPLED]]


def test_gradients_tensors_and_helpers_in_other_files(tmp_path):
    (path := tmp_path / "layers.py").write_text("def cube(x):\n    return x * x * x\n")
    cube = runpy.run_path(str(path))["cube"]

    def loss(x):
        return np.sin(cube(x)).sum()

    profile = tenfold.grad(loss).profile(tenfold.tensor(X))
    np.testing.assert_allclose(profile.result.numpy(), 3 * X**2 * np.cos(X**3))
    assert row(profile, "x * x * x")[:3] == (str(path), 2, "cube")
    assert row(profile, "sin").function == "loss" and "timed with layers.py:2" in str(profile)


def test_unrolled_loops_are_marked_with_their_trips_and_a_reason():
    def f(x, layers):
        for _ in range(3):
            x = x + 1
        for name, w in layers.items():
            x = x * w
            if name == "f":
                break
        for k in range(7):
            x = x + np.ones((1,) * k).ndim
        for _ in range(100):
            x = x * 0.5
        return np.stack([x * n for n in range(9)])

    profile = tenfold.compile(f).profile(X, dict.fromkeys("abcdefgh", X))
    marks = [m for r in profile.rows for m in r.marks if m.startswith("unrolled")]
    assert len(marks) == 4 and marks[0] == "unrolled (3 trips): it is short"
    assert marks[1] == "unrolled (6 trips): it runs over Python objects"
    assert marks[2].startswith(f"unrolled (7 trips): on line {row(profile, 'range(7)').line + 1}, ")
    assert marks[3] == "unrolled (9 trips): it is short"
    assert marks[3] in row(profile, "stack").marks


def test_a_function_with_no_source():
    text = "def f(x):\n    for _ in range(9):\n        x = x * 2\n    return x"
    exec(compile(text, "<typed>", "exec"), scope := {})
    profile = tenfold.compile(scope["f"]).profile(X)
    loop, body = profile.rows
    assert "unrolled" in loop.marks[0] and (loop.line, body.line, body.source) == (2, 3, "")
    assert body.seconds > 0 and "<typed>, in f (no source)" in str(profile)


def test_a_function_with_no_code_and_a_disabled_one(monkeypatch):
    profile = tenfold.compile(lambda x: x).profile(X)
    assert profile.result is X and profile.seconds_around == profile.seconds
    monkeypatch.setenv("TENFOLD_DISABLE", "1")
    profile = tenfold.compile(lambda x: type(x[0].item)).profile(X)
    assert profile.rows == [] and "plain Python" in profile._repr_html_()


def test_it_is_refused_inside_a_compiled_function():
    inner = tenfold.compile(lambda x: x + 1)
    with pytest.raises(tenfold.TraceError, match="Profile the outermost function"):
        tenfold.compile(lambda x: inner.profile(x).result)(X)


def test_on_a_gpu(gpu, any_time_matters, capsys):
    def f(x, n):
        y = np.exp(x)
        for i in range(n):
            y = y * 0.5
            print(i)
        t = y[0]
        for _ in range(n):
            t = t * y[1] + 1
        return y + t

    profile = tenfold.compile(f, device=gpu).profile(X, 5)
    assert capsys.readouterr().out.split() == list("01234") and gpu in str(profile)
    np.testing.assert_allclose(profile.result, f(X, 5))
    assert row(profile, "print").marks == ("ran in Python: print (5 times)",)
    assert all(row(profile, text).seconds > 0 for text in ("exp", "0.5", "y[1]", "y + t"))
    assert "for _ in range(n):" in marked(profile, ONE_THREAD) and not row(profile, "exp").marks


class Model:
    def __init__(self, scale):
        self.scale = scale

    @tenfold.compile
    def step(self, x):
        """Scale it."""
        return x * self.scale


def test_a_method_takes_its_instance_first():
    assert Model.step.profile(Model(3.0), x=X).result[0] == 3
