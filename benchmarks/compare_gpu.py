"""Time tenfold on a GPU beside CuPy, torch.compile and JAX, whichever are installed.

    compare_gpu.py [--tables workloads,programs] [--peers cupy,torch,jax] [--only NAME,...]
                   [--limit SECONDS] [--jobs N] [--small]

The workloads are single formulas, at sizes that fill a GPU. Their arrays are on the device
beforehand, and a batch of calls is queued before the host waits, so a figure is the GPU's time
unless launching takes longer. NumPy would take hours over some, so each is checked against NumPy on
a corner of its arrays, and against CuPy on the whole. No system may use TF32. A figure is the
median time of a call in a batch of 8 ms.

The programs are those of compare_programs.py, beside the same source under CuPy, and are checked
against NumPy. `>` marks a call that reached the time limit, and a blank one that CuPy cannot run.
"""

import argparse
import importlib.util
import math
import os
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import gpu_programs
import gpu_workloads
import numpy as np
from compare import Rows, Workloads, agrees, describe, median_seconds, report
from gpu_workers import holding_gpu, load_system, post, run_workers
from programs import PROGRAMS

PEERS = ("cupy", "torch", "jax")
TABLES = ("workloads", "programs")
WORKLOADS: Workloads = {
    name.removeprefix("bench_"): make
    for name, make in vars(gpu_workloads).items()
    if name.startswith("bench_")
}


def shrunk(array: np.ndarray) -> np.ndarray:
    """Small enough for an emulator. Equal extents stay equal, and indices stay in range."""
    part = array[tuple(slice(n if n <= 128 else 100 + round(n**0.4)) for n in array.shape)]
    return part % 100 if part.dtype == np.int64 else part.copy()


def copy_bandwidth(size: int) -> float:
    """Bytes read and written in a second, by the driver's own copy."""
    from pycuda import driver

    from tenfold.runtime.cuda.device import gpu

    source, target = gpu().zeros(size), gpu().zeros(size)
    with gpu():
        arguments = target.address, source.address, size
        return (
            2 * size / median_seconds(driver.memcpy_dtod, arguments, lambda _: gpu().synchronize())
        )


def agrees_with_cupy(got: Any, fn: Any, arrays: tuple) -> bool:
    """Compared on the device, as `compare.agrees` does on the host."""
    import cupy

    got, want = cupy.from_dlpack(got), load_system("cupy").compile(fn)(*map(cupy.asarray, arrays))
    if got.shape != want.shape or want.dtype.kind != "f":
        return got.shape == want.shape and float((got != want).mean()) < 1e-4
    error, size = (cupy.linalg.norm(x.astype("f8").ravel()) for x in (got - want, want))
    return bool(error <= {2: 2e-2, 4: 1e-4, 8: 1e-11}[want.itemsize] * size)


def time_workload(name: str, make: Any, folder: Path, *, small: bool) -> dict[str, Any]:
    system, has_cupy = load_system(name), importlib.util.find_spec("cupy") is not None
    fn, arrays = make()
    corners = tuple(map(shrunk, arrays))
    arrays, want = corners if small else arrays, fn(*corners)
    with holding_gpu(folder, alone=False):
        call, args = system.compile(fn), tuple(map(system.upload, arrays))
        start = time.perf_counter()
        system.wait(got := call(*args))
        row = {"first": time.perf_counter() - start}
        row["bytes"] = sum(array.nbytes for array in arrays) + want.itemsize * math.prod(got.shape)
        if has_cupy and not agrees_with_cupy(got, fn, arrays):
            raise ValueError("result differs from CuPy's")
        # Through CuPy the others are checked already, and each new size would compile again.
        if name in ("tenfold", "cupy") or not has_cupy:
            got = system.download(call(*map(system.upload, corners)))
            if not agrees(got, want):
                raise ValueError("result differs from NumPy's")
        del got
        if has_cupy:
            sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    with holding_gpu(folder, alone=True):
        # A long batch, so that a system's way of waiting does not count against it.
        return {**row, "run": median_seconds(call, args, system.wait, 0.15, batch_seconds=8e-3)}


def measure(name: str, workloads: list[str], folder: Path, *, small: bool) -> None:
    for workload in workloads:
        try:
            row = time_workload(name, WORKLOADS[workload], folder, small=small)
        except Exception as error:
            row = {"error": describe(error)}
        post(name, workload, row)


def report_workloads(rows: Rows, names: list[str], *, small: bool) -> None:
    ratios = report(rows, names)
    if compared := [ratio for ratio in ratios.values() if ratio and not math.isnan(ratio)]:
        print(f"{statistics.geometric_mean(compared):.2f}x the fastest peer (geometric mean)")
    copy = copy_bandwidth(1 << (20 if small else 30))
    print(f"\nArguments and results moved once, as a share of a copy's {copy / 1e9:.0f} GB/s")
    for name, row in rows["tenfold"].items():
        if "run" in row:
            print(f"{name:22} {row['bytes'] / row['run'] / copy:6.0%}")
    print()


def failures(rows: Rows, names: list[str]) -> list[str]:
    found = {name: rows["tenfold"].get(name, {"error": "the process died"}) for name in names}
    return [f"tenfold failed on {name}: {r['error']}" for name, r in found.items() if "error" in r]


def parse_options() -> argparse.Namespace:
    def listed(text: str) -> list[str]:
        return [word for word in text.split(",") if word]

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    everything = [*WORKLOADS, *PROGRAMS]
    parser.add_argument("--tables", type=listed, default=TABLES)
    parser.add_argument("--peers", type=listed, default=PEERS)
    parser.add_argument("--only", type=listed, default=everything, metavar="NAME,...")
    parser.add_argument("--limit", type=float, default=1.5, help="seconds for a call under CuPy")
    parser.add_argument(
        "--jobs", type=int, default=min(os.cpu_count() or 1, 16), help="processes for the programs"
    )
    parser.add_argument("--small", action="store_true", help="cut the arrays down, to try it out")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for given, known in (
        (options.tables, TABLES),
        (options.peers, PEERS),
        (options.only, everything),
    ):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    if options.limit <= 0 or options.jobs <= 0:
        parser.error("--limit and --jobs must be positive")
    return options


def main() -> None:
    options = parse_options()
    workloads, programs = (
        [name for name in known if name in options.only and table in options.tables]
        for table, known in zip(TABLES, (WORKLOADS, PROGRAMS), strict=True)
    )
    peers = [peer for peer in options.peers if importlib.util.find_spec(peer)]
    if options.worker:
        warnings.simplefilter("ignore")
        if options.worker != "programs":
            return measure(options.worker, workloads, options.folder, small=options.small)
        return gpu_programs.measure(
            programs,
            options.folder,
            limit=options.limit,
            small=options.small,
            with_cupy="cupy" in peers,
        )

    import tenfold
    from tenfold.runtime.cuda.device import gpu

    try:
        print(f"Device: {gpu().name}\n")
    except tenfold.DeviceError as error:
        sys.exit(str(error))
    failed = []
    if workloads:
        rows = run_workers([*peers, "tenfold"], [*peers, "tenfold"])
        report_workloads(rows, workloads, small=options.small)
        failed += failures(rows, workloads)
    if programs:
        rows = run_workers(["programs"] * min(options.jobs, len(programs)), ["cupy", "tenfold"])
        gpu_programs.report(rows, programs)
        failed += failures(rows, programs)
    sys.exit("\n".join(failed) or 0)


if __name__ == "__main__":
    main()
