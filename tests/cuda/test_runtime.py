"""The CUDA runtime: what it says when there is no GPU, its pool, and its behaviour on a device."""

import gc
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from comparing import assert_values, sample

import tenfold
from tenfold.cli.run import run_module
from tenfold.codegen.cuda.machine import GpuMachine
from tenfold.dialect.module import parse_module
from tenfold.runtime.cuda.device import Gpu, gpu
from tenfold.runtime.cuda.pool import Pool, size_class

TRY_A_CALL = """
import numpy as np, tenfold
double = tenfold.compile(lambda x: x * 2, device="cuda")
assert ".entry" in double.lower(np.ones(3)).ir("ptx")
for use in (lambda: double(np.ones(3)), lambda: tenfold.tensor([1], device="cuda")):
    try:
        use()
    except tenfold.DeviceError as error:
        print(error)
"""


def python(source, **environment):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def real(device):
    if device != "cuda":
        pytest.skip("needs a device: pytest --device cuda")
    return gpu()


def test_without_pycuda():
    said = python("import sys; sys.modules['pycuda'] = None" + TRY_A_CALL).stdout
    assert said.count("pip install pycuda") == 2


def test_without_a_driver(tmp_path):
    (tmp_path / "pycuda").mkdir()
    (tmp_path / "pycuda" / "__init__.py").touch()
    (tmp_path / "pycuda" / "driver.py").write_text(
        "raise ImportError('no libcuda', name='_driver')"
    )
    said = python(f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + TRY_A_CALL).stdout
    assert said.count("(no libcuda): install the driver") == 2


def test_without_a_device(real):
    assert python(TRY_A_CALL, CUDA_VISIBLE_DEVICES="").stdout.count("CUDA_VISIBLE_DEVICES") == 2
    with pytest.raises(tenfold.DeviceError, match="no device cuda:99"):
        tenfold.tensor([1], device="cuda:99")


def test_architectures():
    lower = tenfold.compile(lambda x: -x).lower
    assert ".target sm_120" in lower(np.ones(2), target="cuda", arch="sm_120").ir("ptx")
    with pytest.raises(ValueError, match="sm_80"):
        lower(np.ones(2), target="cuda", arch="sm_1")
    with pytest.raises(ValueError, match="target='cuda'"):
        lower(np.ones(2)).ir("ptx")
    assert GpuMachine.for_capability(12, 0).arch == "sm_90"
    with pytest.raises(tenfold.DeviceError, match=r"7\.5 or later"):
        GpuMachine.for_capability(6, 1)


class FakeAllocation:
    def __init__(self, live, size):
        self.live, self.address = live, max(live, default=0) + 2**40
        live[self.address] = size

    def __int__(self):
        return self.address

    def free(self):
        del self.live[self.address]


def test_the_pool_reuses_memory_and_gives_back_what_is_idle():
    live = {}
    pool = Pool(lambda size: FakeAllocation(live, size), FakeAllocation.free, idle_limit=10_000)
    kept, dropped = pool.grow(4000), pool.grow(4000)
    assert pool.reuse(4000) is None
    address = dropped.address
    del dropped
    assert pool.reuse(3900).address == address and pool.reuse(8000) is None
    assert len(live) == 2
    pool.grow(20_000)
    assert list(live) == [kept.address]


def test_small_buffers_count_towards_the_limit():
    live = {}
    pool = Pool(lambda size: FakeAllocation(live, size), FakeAllocation.free, idle_limit=2**20)
    buffers = [pool.grow(512) for _ in range(5000)]
    buffers.clear()
    assert sum(live.values()) <= 2**20


@pytest.mark.parametrize("size", [0, 1, 513, 10**4, 2**20, 2**20 + 1, 3 * 10**9])
def test_size_classes_waste_little(size):
    assert size <= size_class(size) <= max(size * 1.125, size + 512)


def test_calls_reuse_memory_and_never_wait(real, monkeypatch):
    softmax = tenfold.compile(lambda x: (e := np.exp(x - x.max())) / e.sum())
    x = tenfold.tensor(np.zeros(1000), device="cuda")
    for _ in range(2):
        y = softmax(x)
    with monkeypatch.context() as patch:
        for slow in ("download", "upload", "synchronize", "_allocate_anew"):
            patch.setattr(Gpu, slow, lambda *_, slow=slow: pytest.fail(f"{slow} was called"))
        for _ in range(20):
            y = softmax(x)
    assert_values(y.numpy(), np.full(1000, 0.001), ulps=1)


def test_small_reads_move_little(real, monkeypatch):
    values = np.arange(8 << 18, dtype=np.float32).reshape(8, -1)
    x, moved, download = tenfold.tensor(values, device="cuda"), [], Gpu.download
    monkeypatch.setattr(Gpu, "download", lambda *a: moved.append(len(a[1])) or download(*a))
    element = x[3, 5]
    assert not moved
    assert (element.item(), x.item(-2), x.item(1, 2)) == (
        values[3, 5],
        values.item(-2),
        values[1, 2],
    )
    assert str(x[::-1].T) == str(values[::-1].T)
    assert sum(moved) < 1000


def test_memory_that_another_stream_uses_is_released_after_a_wait(real, monkeypatch):
    x, waits = tenfold.tensor([1.0], device="cuda"), []
    monkeypatch.setattr(Gpu, "synchronize", lambda _: waits.append(1))
    tenfold.from_dlpack(x)
    assert not waits
    capsule = x.__dlpack__(stream=7)
    assert len(waits) == 1
    del capsule
    assert len(waits) == 2
    borrowed = tenfold.from_dlpack(x.__dlpack__())  # a bare capsule may come from any stream
    assert len(waits) == 2
    del borrowed
    assert len(waits) == 3


def test_exhausted_memory_and_bad_indices_leave_the_device_usable(real):
    x = tenfold.tensor(sample(10), device="cuda")
    with pytest.raises(MemoryError, match="GPU"):
        tenfold.compile(lambda x: x[0] * np.ones(2**42))(x)
    take = tenfold.compile(lambda x, i: x[i])
    with pytest.raises(IndexError, match="index 10 "):
        take(x, np.array([1, 10]))
    assert_values(take(x, np.array([1, 9])).numpy(), sample(10)[[1, 9]])


def test_elements_beyond_two_to_the_31(real):
    like = tenfold.tensor([0], np.uint8, device="cuda")
    far = tenfold.compile(lambda like: np.empty_like(like, shape=2**31 + 4096))(like)
    far[2**31 - 100 :: 7] = 0
    far[2**31 + 5] = 3
    far[:: 2**30] = 1
    assert far[2**31 - 100 :: 7].sum().item() == 3
    assert far[:: 2**30].sum().item() == 3


def test_the_context_is_the_primary_one_and_is_left_as_it_was(real):
    from pycuda import driver

    x = tenfold.tensor(sample(5), device="cuda") + 1
    assert driver.Context.get_current() is None
    theirs, seen = driver.Device(0).retain_primary_context(), np.empty(5)
    theirs.push()
    try:
        driver.memcpy_dtoh(seen, (x * 2).__cuda_array_interface__["data"][0])
    finally:
        theirs.pop()
    assert_values(seen, (sample(5) + 1) * 2)


def test_ctrl_c_leaves_no_context_current(real, monkeypatch):
    from pycuda import driver

    def interrupted_push():
        context.push()
        raise KeyboardInterrupt

    checked = tenfold.compile(lambda x, i: x[i])
    arguments = tenfold.tensor(sample(5), device="cuda"), np.array([3])
    checked(*arguments)
    gc.collect()
    context = real._context
    monkeypatch.setattr(real, "_context", watched := Mock(wraps=context))
    checked(*arguments)
    assert watched.push.call_count == 1  # not again for each copy and wait, where Ctrl-C would come
    watched.push = interrupted_push
    with pytest.raises(KeyboardInterrupt):
        checked(*arguments)
    assert driver.Context.get_current() is None


def test_threads(real):
    function = tenfold.compile(lambda x, i: (x * x).sum(0)[i])

    def work(seed):
        x = sample((20, 30 + seed % 3), seed=seed)
        on_device = tenfold.tensor(x, device="cuda")
        with pytest.raises(IndexError, match=f"index {100 + seed} "):
            function(on_device, np.array([100 + seed]))
        assert_values(function(on_device, np.array([3])).numpy(), (x * x).sum(0)[[3]])
        return on_device  # so that it dies on another thread

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(40)))) == 40


def test_a_dropped_function_unloads_its_module(real):
    def use_and_drop():
        tenfold.compile(lambda x: x + 1, device="cuda")(np.ones(3))
        gc.collect()
        return len(real._modules)

    use_and_drop()
    assert use_and_drop() == use_and_drop()


def test_starting_on_a_thread_forking_and_exiting_are_quiet(real):
    done = python("""
        import os, sys, threading, numpy as np, tenfold
        kept = []
        def start():
            kept.append(tenfold.tensor(np.ones(3), device="cuda") + 1)
        thread = threading.Thread(target=start); thread.start(); thread.join()
        if os.fork() == 0:
            try:
                kept[0] + 1
            except tenfold.DeviceError as error:
                print(error)
            sys.exit()
        assert os.wait()[1] == 0
        print((kept[0] + 1).sum().item())
    """)
    assert "'spawn'" in done.stdout and done.stdout.endswith("9.0\n")
    assert "cuda" not in done.stderr.lower() and "cuemu" not in done.stderr


def test_handlers_of_atexit_can_use_the_gpu(real):
    done = python("""
        import atexit, numpy as np, tenfold
        atexit.register(lambda: print(t.numpy().sum(), f(np.ones(8)).sum()))
        f = tenfold.compile(lambda x: x + 1, device="cuda")
        t = tenfold.tensor(f(np.zeros(1 << 20)), device="cuda")
    """)
    assert (done.stdout, done.stderr) == ("1048576.0 16.0\n", "")


def test_arrays_of_another_context(real):
    done = python("""
        import numpy as np, pycuda.autoinit, pycuda.driver, pycuda.gpuarray, tenfold
        x, context = pycuda.gpuarray.to_gpu(np.ones(4)), pycuda.driver.Context.get_current()
        tenfold.compile(lambda x: np.add(x, 4, out=x))(x)
        print(x.get().sum(), pycuda.driver.Context.get_current() == context)
    """)
    assert done.stdout == "20.0 True\n"


def test_exiting_while_a_daemon_thread_calls(real):
    done = python("""
        import threading, numpy as np, tenfold
        f, x = tenfold.compile(lambda x: x * 2, device="cuda"), np.ones(1 << 20)
        f(x)
        has_run = threading.Event()
        def run():
            while True:
                f(x)
                has_run.set()
        threading.Thread(target=run, daemon=True).start()
        has_run.wait()
    """)
    assert (done.returncode, done.stderr) == (0, "")


def test_saved_ir_returns_an_argument_that_it_wrote(gpu):
    def bump(x):
        x += 1
        return x[1:]

    text = tenfold.compile(bump).lower(x := sample(5)).ir("tensor")
    assert_values(run_module(parse_module(text), [("x", x)], gpu), [x[1:] + 1])
