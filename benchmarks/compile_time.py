"""Time first calls beside jax.jit's, and print Markdown tables.

    compile_time.py [--systems tenfold,jax] [--lengths 100,1000,10000] [--cache FOLDER]

Each workload is called at its own size, and then with every extent a quarter smaller. A figure is
that first call less a later one, which leaves the time to compile. Then come generated functions of
growing length, under tenfold alone. With a disk cache, the second round loads the first's code.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from compare import collect, load_workloads, markdown_table, prepare

# A statement on `x` and `y`, and how many operations it has. No two get the same constant `c`.
STATEMENTS = {
    "arithmetic": ("x = x * {c} + y", 2),
    "math functions": ("x = np.tanh(x * {c} + y) + np.sin(x)", 5),
    "row reductions": ("x = x - x.max(axis=1, keepdims=True) * {c}", 3),
    "stencils in place": ("x[1:-1] = (x[2:] + x[:-2]) * {c}", 5),
    "single elements": ("x[{i} % 64, {i} % 63] = x[3 * {i} % 64, 7 * {i} % 63] * {c} + 1", 4),
}


def seconds(call: Callable, args: tuple) -> float:
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


def seconds_to_compile(call: Callable, args: tuple) -> float:
    return seconds(call, args) - seconds(call, args)


def smaller(array: np.ndarray) -> np.ndarray:
    part = array[tuple(slice(n if n <= 4 else n * 3 // 4) for n in array.shape)]
    return part.copy() if array.flags.c_contiguous else part


def measure(system: str) -> None:
    seconds(*prepare(system, lambda x: x + 1, (np.ones(8),)))  # loads the compiler
    for name, make in load_workloads(str(Path(__file__).with_name("workloads.py"))).items():
        function, args, *_ = make()
        resized = prepare(system, function, tuple(map(smaller, args)))[1]
        call, args = prepare(system, function, args)
        for kind, given in ("first call", args), ("new size", resized):
            row = {"name": f"{name}, {kind}", "run": seconds_to_compile(call, given)}
            print(json.dumps(row), flush=True)


def report_workloads(systems: list[str], rounds: int) -> None:
    rows, lines = collect(systems, rounds), []
    for kind in "first call", "new size":
        for summary in statistics.median, max:
            times = ([r["run"] for n, r in rows[s].items() if n.endswith(kind)] for s in systems)
            lines.append(
                [f"{kind}, {summary.__name__}", *(f"{summary(t) * 1e3:.0f}" for t in times)]
            )
    print(markdown_table(["Time to compile, ms", *systems], lines), end="\n\n")


def generated(statement: str, count: int) -> Callable:
    lines = [statement.format(i=i, c=0.5 + i * 1e-5) for i in range(count)]
    scope = {"np": np}
    exec("\n    ".join(["def function(x, y):", *lines, "return x"]), scope)
    return scope["function"]


def report_lengths(lengths: list[int]) -> None:
    args, lines = (np.ones((64, 100), np.float32), np.ones((64, 100), np.float32)), []
    seconds(*prepare("tenfold", lambda x, y: x + y, args))
    for name, (statement, operations) in STATEMENTS.items():
        lines.append([name])
        for length in lengths:
            function = generated(statement, length // operations)
            lines[-1].append(f"{seconds_to_compile(*prepare('tenfold', function, args)):.2f}")
            print(f"{name}, {length} operations: {lines[-1][-1]} s", file=sys.stderr)
    print(markdown_table(["Time to compile, s", *(f"{n:,} ops" for n in lengths)], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", default="tenfold,jax", help="empty to skip the workloads")
    parser.add_argument("--lengths", default="100,1000,10000", help="empty to skip these")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--cache", help="the folder of a disk cache; by default there is none")
    options = parser.parse_args()
    if options.cache:
        os.environ.update(TENFOLD_CACHE_DIR=options.cache, TENFOLD_CACHE_MB="")
    if options.worker:
        return measure(options.worker)
    if options.systems:
        report_workloads(options.systems.split(","), options.rounds)
    if options.lengths:
        report_lengths([int(length) for length in options.lengths.split(",")])


if __name__ == "__main__":
    main()
