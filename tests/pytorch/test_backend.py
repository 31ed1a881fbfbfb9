"""How PyTorch finds the back end, and its switches."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch_helpers import assert_close, check, compiled, values

from tenfold.frontend.torch import region
from tenfold.lock import compiling


def run_python(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def test_it_needs_no_import():
    source = "import torch; print(torch.compile(lambda x: x * 2, backend='tenfold')(torch.ones(2)))"
    done = run_python(source)
    assert done.stdout == "tensor([2., 2.])\n", done.stderr


def test_tenfold_does_not_import_pytorch():
    assert run_python("import sys, tenfold; print('torch' in sys.modules)").stdout == "False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_it_works_on_pytorch_s_threads_and_on_its_own_after_a_fork():
    done = run_python("""if True:
        import os, torch
        os.environ["TENFOLD_NUM_THREADS"] = "3"
        torch.set_num_threads(2)
        x = torch.arange(2.0**20)
        want = (x * 2 + 1).numpy()
        torch.compile(lambda x: -x, backend="tenfold")(x[:4])
        threads = len(os.listdir("/proc/self/task"))
        compiled = torch.compile(lambda x: x * 2 + 1, backend="tenfold")
        print((compiled(x).numpy() == want).all(), len(os.listdir("/proc/self/task")) - threads)
        if os.fork() == 0:
            os._exit(int((compiled(x).numpy() != want).any()))
        print(os.wait()[1])
    """)
    assert done.stdout == "True 0\n0\n", done.stderr


def test_inductor_s_settings_are_refused():
    with pytest.raises(Exception, match="tenfold has no modes or options: leave out mode"):
        compiled(lambda x: x + 1, mode="max-autotune")(values(3))


def test_disabling(monkeypatch, traces):
    monkeypatch.setenv("TENFOLD_DISABLE", "1")
    check(lambda x: x + 1, values(3))
    assert traces == []


def test_constants_and_inference_mode():
    with torch.inference_mode():
        check(lambda x: x * torch.tensor([1.0, 2.0, 3.0]) + torch.tensor(4), values(2, 3))


def test_threads_that_meet_a_new_size_together_trace_it_once(monkeypatch):
    run, x = compiled(lambda x: x.softmax(0), dynamic=True), values(21)
    run(values(20))
    both_missed, spy = threading.Barrier(2, timeout=120), mock.Mock(wraps=region.trace_region)

    def compiling_together():
        both_missed.wait()
        return compiling()

    monkeypatch.setattr(region, "compiling", compiling_together)
    monkeypatch.setattr(region, "trace_region", spy)
    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(run, [x, x])), [x.softmax(0)] * 2)
    assert spy.call_count == 1


def test_calls_from_several_threads():
    run = compiled(lambda x: x.softmax(0), dynamic=True)
    inputs = [values(n) for n in range(20, 28)] * 3
    run(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(run, inputs)), [x.softmax(0) for x in inputs])
