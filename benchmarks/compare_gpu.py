"""Time tenfold on a GPU beside CuPy, torch.compile and JAX, whichever are installed.

    compare_gpu.py [--peers cupy,torch,jax] [--only NAME,...] [--rounds N] [--small]

The method is that of compare.py. Arrays are on the device beforehand, and a batch of calls is
queued before the host waits, so a figure is the GPU's time unless launching takes longer.
"""

import argparse
import json
import math
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from compare import Rows, Workloads, agrees, collect, load_workloads, median_seconds, report, using

PEERS = ("cupy", "torch", "jax")


class System(NamedTuple):
    compile: Callable[[Callable], Callable]
    upload: Callable[[np.ndarray], Any]
    download: Callable[[Any], np.ndarray]
    wait: Callable[[Any], Any]


def load_system(name: str) -> System:
    if name == "tenfold":
        import tenfold
        from tenfold.jit.cuda.device import gpu

        def upload(array: np.ndarray) -> Any:
            return tenfold.tensor(array, device="cuda")

        return System(tenfold.compile, upload, lambda t: t.numpy(), lambda _: gpu().synchronize())
    if name == "cupy":
        import cupy

        stream = cupy.cuda.get_current_stream()
        return System(
            lambda fn: using(cupy, fn), cupy.asarray, cupy.asnumpy, lambda _: stream.synchronize()
        )
    if name == "torch":
        import torch

        return System(
            lambda fn: torch.compile(torch.compiler.wrap_numpy(fn), fullgraph=True, dynamic=False),
            lambda array: torch.from_numpy(array).cuda(),
            lambda tensor: tensor.cpu().numpy(),
            lambda _: torch.cuda.synchronize(),
        )
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # and not TF32
    device = jax.devices("gpu")[0]
    return System(
        lambda fn: jax.jit(using(jax.numpy, fn)),
        lambda array: jax.device_put(array, device),
        np.asarray,
        jax.block_until_ready,
    )


def on_device(system: System, array: np.ndarray) -> Any:
    """A slice from the corner of a larger array stays one."""
    if array.base is None or array.base.ndim != array.ndim:
        return system.upload(array)
    return system.upload(array.base)[tuple(map(slice, array.shape))]


def shrunk(array: np.ndarray) -> np.ndarray:
    """Small enough for an emulator. Equal extents stay equal."""
    part = array[tuple(slice(n if n <= 128 else 100 + round(n**0.5)) for n in array.shape)]
    return part.copy() if array.flags.c_contiguous else part


def copy_bandwidth(size: int) -> float:
    """Bytes read and written in a second, by the driver's own copy."""
    from pycuda import driver

    from tenfold.jit.cuda.device import gpu

    source, target = gpu().zeros(size), gpu().zeros(size)
    with gpu():
        arguments = target.address, source.address, size
        return (
            2 * size / median_seconds(driver.memcpy_dtod, arguments, lambda _: gpu().synchronize())
        )


def measure(name: str, workloads: Workloads, small: bool) -> None:
    warnings.simplefilter("ignore")
    system = load_system(name)
    for workload, make in workloads.items():
        fn, arrays, *_ = make()
        arrays = [shrunk(array) if small else array for array in arrays]
        want = fn(*arrays)
        try:
            call, args = system.compile(fn), tuple(on_device(system, array) for array in arrays)
            start = time.perf_counter()
            system.wait(got := call(*args))
            first = time.perf_counter() - start
            if not agrees(system.download(got), want):
                raise ValueError("result differs from NumPy's")
            row = {"first": first, "run": median_seconds(call, args, system.wait)}
            row["bytes"] = sum(array.nbytes for array in (*arrays, want))
        except Exception as error:
            row = {"error": f"{type(error).__name__}: {error}"[:160]}
        print(json.dumps({"name": workload, **row}), flush=True)


def report_bandwidth(rows: Rows, copy: float) -> None:
    print(f"\nArguments and results moved once, as a share of a copy's {copy / 1e9:.0f} GB/s")
    for name, row in rows["tenfold"].items():
        print(f"{name:22} {row['bytes'] / row['run'] / copy:6.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--only", default="")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--small", action="store_true", help="cut the arrays down, to try it out")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    workloads = load_workloads(str(Path(__file__).with_name("workloads.py")))
    if options.only:
        workloads = {name: workloads[name] for name in options.only.split(",")}
    if options.worker:
        return measure(options.worker, workloads, options.small)

    import tenfold
    from tenfold.jit.cuda.device import gpu

    try:
        print(f"Device: {gpu().name}")
    except tenfold.DeviceError as error:
        sys.exit(str(error))
    rows = collect([*filter(None, options.peers.split(",")), "tenfold"], options.rounds)
    ratios = report(rows, workloads)
    if failed := [name for name, ratio in ratios.items() if not ratio]:
        errors = (rows["tenfold"].get(name, {}).get("error", "the process died") for name in failed)
        sys.exit("\n".join(map("{}: {}".format, failed, errors)))
    if compared := [ratio for ratio in ratios.values() if not math.isnan(ratio)]:
        print(f"{statistics.geometric_mean(compared):.2f}x the fastest peer (geometric mean)")
    report_bandwidth(rows, copy_bandwidth(1 << (20 if options.small else 28)))


if __name__ == "__main__":
    main()
