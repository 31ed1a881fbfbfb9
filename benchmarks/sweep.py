"""Look for cliffs: time tenfold beside NumPy over sizes, layouts and axes, in a Markdown table.

    sweep.py [GROUP ...] [--only TEXT] [--busy]

The groups are the modules in benchmarks/sweeps. Both systems run in this process, one right after
the other, so that they meet the same noise. A result that differs from NumPy's ends the run.

The cases cover sizes from 1 to 10^8, odd extents, Fortran order, strides, every reduction axis, and
small, thin, batched and transposed products. With --busy, another process spins on one core.
"""

import argparse
import contextlib
import copy
import importlib
import pkgutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sweeps
from compare import markdown_table, median_seconds

import tenfold

GROUPS = [module.name for module in pkgutil.iter_modules(sweeps.__path__)]
BUDGET_SECONDS, SAMPLED_ELEMENTS = 0.06, 100_003


def agrees(got: Any, want: Any) -> bool:
    """Loosely, and on a sample: NumPy's own long sums are inexact, and the tests are strict."""
    if isinstance(want, tuple | list):
        return all(map(agrees, got, want))
    got, want = np.asarray(got), np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    places = np.linspace(0, want.size - 1, min(want.size, SAMPLED_ELEMENTS), dtype=np.intp)
    got, want = got.flat[places], want.flat[places]
    if want.dtype.kind not in "fc":
        return np.array_equal(got, want)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    return np.allclose(got, want, rtol=0, atol=0.01 * scale, equal_nan=True)


def times_of(function: Callable, args: tuple) -> tuple[float, float]:
    compiled, want = tenfold.compile(function), function(*copy.deepcopy(args))
    if not agrees(compiled(*args), want):
        sys.exit("tenfold's result differs from NumPy's")
    del want
    time.sleep(0.1)  # lets the BLAS's threads go to sleep
    ours = median_seconds(compiled, args, budget=BUDGET_SECONDS)
    return median_seconds(function, args, budget=BUDGET_SECONDS), ours


@contextlib.contextmanager
def one_core_busy() -> Iterator[None]:
    """The rival ends by itself if this process is killed."""
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as rival:
        try:
            yield
        finally:
            rival.kill()


def sweep(group: str, only: str) -> None:
    ratios, lines = {}, []
    for label, function, args in importlib.import_module(f"sweeps.{group}").cases():
        if only in label:
            print(f"{label}:", end=" ", file=sys.stderr, flush=True)
            theirs, ours = times_of(function, args)
            ratios[label] = theirs / ours
            times = f"{theirs * 1e6:,.1f}", f"{ours * 1e6:,.1f}"
            lines.append([label, *times, f"{theirs / ours:.2f}"])
            print(f"{times[1]} µs, {theirs / ours:.2f}x NumPy", file=sys.stderr)
    if ratios:
        print(markdown_table([group, "NumPy, µs", "tenfold, µs", "NumPy / tenfold"], lines))
        slower = [f"{label} {ratio:.2f}" for label, ratio in ratios.items() if ratio < 1]
        print(
            f"\n{len(ratios)} cases, {statistics.geometric_mean(ratios.values()):.2f}x NumPy"
            f" (geometric mean); slower on {len(slower)}: {'; '.join(slower) or 'none'}\n"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--only", default="", metavar="TEXT", help="cases with this in their label")
    parser.add_argument("--busy", action="store_true", help="keep one core busy meanwhile")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(GROUPS)}")
    with one_core_busy() if options.busy else contextlib.nullcontext(), np.errstate(all="ignore"):
        for group in options.groups or GROUPS:
            sweep(group, options.only)


if __name__ == "__main__":
    main()
