"""The thread pool, the buffer pool and the native entry."""

import gc
import os
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from comparing import assert_same, sample

import tenfold
from tenfold.runtime.cpu.buffers import MAX_IDLE_BYTES
from tenfold.runtime.cpu.native import runtime


def run_python(program, **environment):
    command = [sys.executable, "-c", "import os, numpy as np, tenfold\n" + textwrap.dedent(program)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_thread_count_changes_the_threads_and_not_the_result():
    program = """
        import hashlib
        x = np.linspace(0, 9, 1_000_003)
        threads = lambda: len(os.listdir("/proc/self/task"))
        f, before = tenfold.compile(lambda x: np.sin(x) * x), threads()
        f(x[:100])
        assert threads() == before
        print(hashlib.sha256(f(x)).hexdigest(), threads() - before)
    """
    one, five = (run_python(program, TENFOLD_NUM_THREADS=n).stdout.split() for n in "15")
    assert (one[1], five[1]) == ("0", "4")
    assert one[0] == five[0]


@pytest.mark.parametrize("threads", ["2", "3", "64"])
def test_every_tile_runs_once(threads):
    program = """
        import ctypes
        from tenfold.runtime.cpu.native import runtime
        from tenfold.runtime.cpu.threads import RUN_TILES

        Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        RunTiles = ctypes.CFUNCTYPE(None, Task, ctypes.c_void_p, ctypes.c_int64)
        run_tiles = RunTiles(runtime().services[RUN_TILES])
        for tiles in (*range(140), 5003):
            ran = []
            run_tiles(Task(lambda _, tile: ran.append(tile)), None, tiles)
            assert sorted(ran) == list(range(tiles)), tiles
    """
    done = run_python(program, TENFOLD_NUM_THREADS=threads)
    assert (done.returncode, done.stderr) == (0, "")


def test_bad_thread_count():
    done = run_python("tenfold.compile(lambda x: -x)(np.ones(2))", TENFOLD_NUM_THREADS="many")
    assert "TENFOLD_NUM_THREADS must be a positive integer" in done.stderr


def test_fork_after_the_workers_have_started():
    program = """
        f, x = tenfold.compile(lambda x: x + 1), np.zeros(1_000_000)
        kept = f(x)
        if os.fork() == 0:
            os._exit(0 if (f(kept) == 2).all() and tenfold.compile(lambda x: -x)(kept)[0] else 1)
        print(os.wait()[1], f(kept).sum())
    """
    assert run_python(program, TENFOLD_NUM_THREADS="3").stdout == "0 2000000.0\n"


def test_a_forked_child_that_pins_itself_starts_no_workers():
    program = """
        f, x = tenfold.compile(lambda x: x + 1), np.zeros(1_000_000)
        f(x)
        if os.fork() == 0:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            os._exit(len(os.listdir("/proc/self/task")) if (f(x) == 1).all() else 0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(program, TENFOLD_NUM_THREADS="").stdout == "1\n"


def test_many_callers_at_once():
    function = tenfold.compile(lambda x, s: x * s + 1)

    def work(number):
        x = sample(200_000 + number % 3, seed=number)
        return all(np.array_equal(function(x, float(n)), x * n + 1) for n in range(20))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(12)))
    assert function.cache_info()[1:] == (3, 1)


def test_memory_returns_to_the_pool_when_the_last_view_dies():
    function, x = tenfold.compile(lambda x: x + 1), np.zeros(1 << 20)
    view = function(x)[5:]
    address = view.base.ctypes.data
    assert function(x + 1).ctypes.data != address
    assert (view == 1).all()
    del view
    assert function(x).ctypes.data == address


def test_the_pool_is_bounded():
    function, x = tenfold.compile(lambda x: x + 1), np.broadcast_to(0.0, 5 << 20)
    results = [function(x) for _ in range(8)]
    del results
    assert MAX_IDLE_BYTES // 2 < runtime().idle_bytes <= MAX_IDLE_BYTES


def test_calls_leak_no_references():
    function, x = tenfold.compile(lambda x: (x + 1, x[1:])), sample(9)
    function(x)
    before = sys.getrefcount(x), sys.getrefcount(x.dtype)
    for _ in range(100):
        function(x)
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == before


def test_the_first_call_keeps_no_argument_alive():
    function, x, w = tenfold.compile(lambda x, named: x + named["w"]), sample(9), sample(9)
    references = [weakref.ref(x), weakref.ref(w)]
    gc.disable()
    try:
        function(x, {"w": w})
        del x, w
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_any_nonzero_byte_is_true():
    mask = np.array([0, 1, 2, 255] * 20, np.uint8).view(bool)
    assert_same(tenfold.compile(lambda m: m + 0)(mask), np.array([0, 1, 1, 1] * 20))
