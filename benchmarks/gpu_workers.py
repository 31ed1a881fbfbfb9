"""What the GPU benchmarks share: the systems, and processes that take turns on one GPU.

Workers compile and check side by side. A lock gives the GPU to one alone while it is timed.
"""

import fcntl
import json
import os
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from compare import Rows


class System(NamedTuple):
    compile: Callable[[Callable], Callable]
    upload: Callable[[np.ndarray], Any]
    download: Callable[[Any], np.ndarray]
    wait: Callable[[Any], Any]


def using(module: types.ModuleType, function: Any) -> Callable:
    """The function, with `np` standing for another module, in the helpers of its file too."""
    scope = {**function.__globals__, "np": module}

    def rebound(old: Any) -> Callable:
        new = types.FunctionType(old.__code__, scope, None, old.__defaults__, old.__closure__)
        new.__kwdefaults__ = old.__kwdefaults__
        return new

    for name, found in function.__globals__.items():
        if isinstance(found, types.FunctionType) and found.__globals__ is function.__globals__:
            scope[name] = rebound(found)
    return rebound(function)


def load_system(name: str) -> System:
    if name == "tenfold":
        import tenfold
        from tenfold.runtime.cuda.device import gpu

        return System(
            lambda fn: tenfold.compile(fn, device="cuda"),
            lambda array: tenfold.tensor(array, device="cuda"),
            lambda tensor: tensor.numpy(),
            lambda _: gpu().synchronize(),
        )
    if name == "cupy":
        import cupy

        return System(
            lambda fn: using(cupy, fn),
            cupy.asarray,
            cupy.asnumpy,
            lambda _: cupy.cuda.get_current_stream().synchronize(),
        )
    if name == "torch":
        import torch

        def compiled(fn: Callable) -> Callable:
            torch.compiler.reset()
            return torch.compile(torch.compiler.wrap_numpy(fn), fullgraph=True, dynamic=False)

        return System(
            compiled,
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


@contextmanager
def holding_gpu(folder: Path, *, alone: bool) -> Iterator[None]:
    """The lock is a file's, so a worker that dies lets go of it."""
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def claim(folder: Path, names: Iterable[str]) -> Iterator[str]:
    """Those that no other worker has taken by the time this one asks."""
    for name in names:
        try:
            (folder / f"{name}.claimed").touch(exist_ok=False)
        except FileExistsError:
            continue
        yield name


def post(system: str, name: str, row: dict[str, Any]) -> None:
    """A worker's result. Progress goes to the terminal at once."""
    print(json.dumps({"name": name, "system": system, **row}), flush=True)
    outcome = f"{row['run'] * 1e3:.4g} ms" if "run" in row else row["error"]
    print(f"{system} {name}: {'over ' * ('is_cut_off' in row)}{outcome}", file=sys.stderr)


def run_workers(roles: Iterable[str], systems: Iterable[str]) -> Rows:
    """Run this same command with `--worker ROLE` for each role, all at once."""
    settings = {
        **os.environ,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    rows: Rows = {system: {} for system in systems}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        workers = []
        for role in roles:
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            command = [sys.executable, *sys.argv, "--folder", folder, "--worker", role]
            worker = stack.enter_context(subprocess.Popen(command, stdout=log, env=settings))
            stack.callback(worker.kill)
            workers.append((worker, log))
        for worker, log in workers:
            worker.wait()
            log.seek(0)
            for row in (json.loads(line) for line in log if line.startswith('{"name"')):
                rows[row["system"]][row["name"]] = row
    return rows
