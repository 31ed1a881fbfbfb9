"""Threads, `fork`, `spawn`, signals and the interpreter's exit."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from comparing import assert_same, sample

import tenfold
from tenfold.api import compile
from tenfold.frontend.tracer.ir import terms
from tenfold.lock import COMPILING

needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="reads /proc")


def run_scenario(name):
    command = [sys.executable, Path(__file__).with_name("scenarios.py"), name]
    environment = os.environ | {"TENFOLD_NUM_THREADS": "3"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_threads_compile_and_call_at_once():
    shared = tenfold.compile(lambda x: (x * 3).max(axis=-1))
    dtypes, start = [np.float32, np.float64, np.int32] * 2, threading.Barrier(6)

    def work(number):
        x = sample((300, 1000), dtypes[number], seed=number)
        own = tenfold.compile(lambda x: x[::-1] + number)
        start.wait()
        for _ in range(10):
            assert_same(shared(x), (x * 3).max(axis=-1))
            assert_same(own(x), x[::-1] + number)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert shared.cache_info()[1:] == (3, 3)


def call_overtaken(function, x, others_x, step):
    """Make a whole other call before one line of the dispatch. False if there are fewer lines."""
    lines, results = itertools.count(), []

    def before_line(frame, event, _):
        if frame.f_code.co_filename != compile.__file__:
            return None
        if event == "line" and not COMPILING._is_owned() and next(lines) == step:
            with ThreadPoolExecutor(1) as other:
                results.append(other.submit(function, others_x).result())
        return before_line

    tracer = sys.gettrace()
    sys.settrace(before_line)
    try:
        result = function(x)
    finally:
        sys.settrace(tracer)
    assert_same(result, -x)
    if results:
        assert_same(results[0], -others_x)
    return bool(results)


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("others_size", [3, 4, 5])
def test_a_call_that_another_thread_overtakes_does_not_trace_again(is_known, others_size):
    sizes = [4, 3] if is_known else [3]
    for step in itertools.count():
        function = tenfold.compile(lambda x: -x)
        for size in sizes:
            function(sample(size))
        if not call_overtaken(function, sample(4), sample(others_size), step):
            break
        traces = len({3, 4, others_size})
        assert function.cache_info()[:2] == (len(sizes) + 2 - traces, traces), step
    assert step > 5


def test_fork_while_other_threads_import_compile_and_run():
    assert run_scenario("fork") == ["forked"]


def test_spawn():
    assert run_scenario("spawn") == ["True"]


def test_exit_while_daemon_threads_compile_and_run():
    joined, late, refusal = run_scenario("exit_while_busy")
    assert (joined, late) == ("joined", "late 4")
    assert "cannot compile while Python is taking its modules apart" in refusal


def test_a_first_call_from_an_exit_handler():
    assert run_scenario("first_call_at_exit") == ["2.0"]


@needs_proc
def test_idle_workers_sleep_until_the_next_call():
    assert run_scenario("idle") == ["2 workers", "never scheduled", "woken"]


@pytest.fixture
def on_signal():
    before = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, handler)
    signal.signal(signal.SIGUSR1, before)


@pytest.fixture
def signal_in_trace(monkeypatch):
    """The signal arrives once, when a function that is being traced first broadcasts."""
    # A function of this file would count as the user's code, so iterators do the work.
    sending = filter(None, map(signal.raise_signal, [signal.SIGUSR1]))
    effects = itertools.chain(sending, itertools.repeat(mock.DEFAULT))
    spy = mock.Mock(wraps=terms.broadcast_shape, side_effect=effects)
    monkeypatch.setattr(terms, "broadcast_shape", spy)


def test_a_signal_handler_is_no_part_of_a_trace(on_signal, signal_in_trace):
    seen, negated = [], tenfold.compile(lambda x: -x)
    on_signal(lambda *_: seen.append(negated(np.ones(2))))
    outer, x = tenfold.compile(lambda x: x[:, None] * x), sample(5)
    for _ in range(2):
        assert_same(outer(x), x[:, None] * x)
    assert len(seen) == 1
    assert_same(seen[0], -np.ones(2))


def test_a_timeout_in_a_trace_is_raised_and_forgotten(on_signal, signal_in_trace):
    def time_out(number, frame):
        raise TimeoutError

    on_signal(time_out)
    outer, x = tenfold.compile(lambda x, s: x[:, None] * x * s), sample(5)
    with pytest.raises(TimeoutError):
        outer(x, 1.5)
    for scale in (1.5, 2.5):
        assert_same(outer(x, scale), x[:, None] * x * scale)
    assert outer.cache_info().traces == 2
