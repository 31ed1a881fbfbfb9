"""The default number of threads, on made-up /proc and cgroup files."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tenfold.runtime.cpu.cores import usable_cores

V2 = "30 20 0:26 / /groups rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = "31 20 0:27 {} /groups/cpu rw - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 20 0:28 / /groups/cpuset rw - cgroup cgroup rw,cpuset"


def v1_quota(folder, time):
    return {f"{folder}/cpu.cfs_quota_us": time, f"{folder}/cpu.cfs_period_us": "100000"}


CASES = {
    "no files": ("", "", {}, 16),
    "no limit": ("0::/a", V2, {"a/cpu.max": "max 100000"}, 16),
    "rounded up": ("0::/a", V2, {"a/cpu.max": "250000 100000"}, 3),
    "at least one": ("0::/", V2, {"cpu.max": "1000 100000"}, 1),
    "above the affinity": ("0::/", V2, {"cpu.max": "6400000 100000"}, 16),
    "parent": ("0::/a/b:c", V2, {"a/cpu.max": "100000 50000", "a/b:c/cpu.max": "9000 1000"}, 2),
    "sibling": ("0::/a", V2, {"b/cpu.max": "100000 100000"}, 16),
    "outside the namespace": ("0::/../b", V2, {"../b/cpu.max": "1 1"}, 16),
    "v1": ("3:cpu,cpuacct:/a\n2:cpuset:/b", V1.format("/"), v1_quota("cpu/a", "400000"), 4),
    "v1 with no limit": ("3:cpu,cpuacct:/", V1.format("/"), v1_quota("cpu", "-1"), 16),
    "v1 parent": ("3:cpu:/a/b\n0::/", f"{V2}\n{V1.format('/')}", v1_quota("cpu/a", "500000"), 5),
    "own group mounted": ("3:cpu:/pods/a", V1.format("/pods/a"), v1_quota("cpu", "200000"), 2),
    "other controller": ("2:cpuset:/", CPUSET, v1_quota("cpuset", "100000"), 16),
    "nonsense": ("?\n0::/", f"? - ?\n{V2}", {"cpu.max": "100000 0"}, 16),
}


@pytest.mark.parametrize(("membership", "mounts", "files", "want"), CASES.values(), ids=CASES)
def test_quota(tmp_path, monkeypatch, membership, mounts, files, want):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    texts = {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts}
    for name, text in (texts | {f"groups/{name}": text for name, text in files.items()}).items():
        if text:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == want


@pytest.mark.skipif(usable_cores() < 2 or sys.platform != "linux", reason="needs two cores")
@pytest.mark.parametrize("is_loaded_first", [True, False])
def test_openmp_binds_only_the_main_thread(is_loaded_first):
    if (torch := importlib.util.find_spec("torch")) is None:
        pytest.skip("could not import 'torch', for its OpenMP runtime")
    if not (runtimes := list(Path(torch.origin).parent.glob("lib/libgomp*"))):
        pytest.skip("this PyTorch has another OpenMP runtime")
    steps = [f"ctypes.CDLL({str(runtimes[0])!r})", "f(np.ones(2))"]
    program = f"""if True:
        import ctypes, os, time, numpy as np, tenfold
        f, cores = tenfold.compile(lambda x: x + 1), os.sched_getaffinity(0)
        {"; ".join(steps if is_loaded_first else steps[::-1])}
        before = set(os.listdir("/proc/self/task"))
        f(np.ones(1_000_000))
        workers = set(os.listdir("/proc/self/task")) - before
        assert workers and os.sched_getaffinity(0) < cores
        while any(os.sched_getaffinity(int(worker)) != cores for worker in workers):
            time.sleep(0.01)
    """
    settings = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "TENFOLD_NUM_THREADS": ""}
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | settings, check=True, timeout=60
    )
