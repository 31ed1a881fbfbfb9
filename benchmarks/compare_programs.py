"""Time whole programs, unmodified, under NumPy, Numba and tenfold, and print a Markdown table.

    compare_programs.py [--systems numpy,numba,tenfold] [--only NAME,...] [--rounds N]

The method is that of compare.py, but each call gets fresh copies of its arguments, which are made
outside the timing. Numba gets `njit` on the function and on its helpers; a blank means that it does
not compile them, or gives another result than NumPy. The name `element_updates` selects the second
table: the cost per step of a loop that updates the same few elements of a small and a large array.
"""

import argparse
import copy
import json
import statistics
import sys
import time
import types
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from compare import Rows, collect, describe, markdown_table
from programs import PROGRAMS, Program

LABELS = {"numpy": "NumPy", "numba": "Numba", "tenfold": "tenfold"}
UPDATES = "element_updates"
UPDATED_SIZES = {f"{UPDATES}_1e{power}": 10**power for power in (3, 7)}
UPDATE_STEPS = 500_000


def element_updates(a: np.ndarray, steps: int) -> None:
    for step in range(steps):
        i = step % 8
        a[i] = 0.5 * a[i + 8] + step


def update_program(size: int) -> Program:
    return Program(element_updates, lambda: (np.ones(size), UPDATE_STEPS), (), (), tolerance=0)


def with_numba(function: Any) -> Callable:
    """`njit` on every function of the module, so that the helpers are compiled too."""
    import numba

    scope = dict(function.__globals__)
    for name, found in function.__globals__.items():
        if isinstance(found, types.FunctionType) and found.__module__ == function.__module__:
            scope[name] = numba.njit(
                types.FunctionType(found.__code__, scope, argdefs=found.__defaults__)
            )
    return scope[function.__name__]


def prepare(system: str, function: Callable) -> Callable:
    if system == "tenfold":
        import tenfold

        return tenfold.compile(function)
    return with_numba(function) if system == "numba" else function


def call_on_copies(call: Callable, arguments: tuple) -> tuple[float, tuple]:
    """The seconds taken, and the result with the arguments as the call left them."""
    arguments = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, (result, arguments)


def time_program(system: str, program: Program, budget: float = 0.3) -> dict[str, float]:
    arguments = program.arguments()
    run = partial(call_on_copies, prepare(system, program.function), arguments)
    first, got = run()
    if system != "numpy":
        program.assert_agrees(got, call_on_copies(program.function, arguments)[1])
        time.sleep(0.15)  # lets the BLAS threads of the reference run go to sleep
    del got
    samples, stop = [], time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < stop:
        samples.append(run()[0])
    return {"first": first, "run": statistics.median(samples)}


def measure(system: str, programs: dict[str, Program]) -> None:
    warnings.simplefilter("ignore")
    # Imports and the compiler's start-up belong to no one program's first call.
    prepare(system, element_updates)(np.ones(16), 1)
    for name, program in programs.items():
        try:
            row = time_program(system, program)
        except Exception as error:
            row = {"error": describe(error)}
        print(json.dumps({"name": name, **row}), flush=True)


def figure(rows: Rows, system: str, name: str, key: str = "run") -> float | None:
    return rows.get(system, {}).get(name, {}).get(key)


def cell(value: float | None, scale: float = 1) -> str:
    return "" if value is None else np.format_float_positional(value * scale, 3, False, False, "-")


def speedups(rows: Rows, peer: str, names: list[str]) -> dict[str, float]:
    pairs = {name: (figure(rows, peer, name), figure(rows, "tenfold", name)) for name in names}
    return {name: theirs / ours for name, (theirs, ours) in pairs.items() if theirs and ours}


def report_programs(rows: Rows, names: list[str]) -> None:
    ratios = {peer: speedups(rows, peer, names) for peer in rows if peer != "tenfold"}
    columns = {"Program": names}
    for system in rows:
        columns[f"{LABELS[system]}, ms"] = [cell(figure(rows, system, n), 1e3) for n in names]
    if "tenfold" in rows:
        for peer, found in ratios.items():
            columns[f"{LABELS[peer]} / tenfold"] = [cell(found.get(name)) for name in names]
        columns["First call, s"] = [cell(figure(rows, "tenfold", n, "first")) for n in names]
    print(markdown_table(list(columns), map(list, zip(*columns.values(), strict=True))), end="\n\n")
    for peer, found in ratios.items():
        if found:
            worst = min(found, key=found.get)
            print(
                f"{statistics.geometric_mean(found.values()):.2f}x {LABELS[peer]} (geometric mean"
                f" of {len(found)} programs); worst {worst} {found[worst]:.2f}x",
                end="\n\n",
            )


def report_updates(rows: Rows) -> None:
    header = ["Elements", *(f"{LABELS[system]}, ns per step" for system in rows)]
    lines = (
        [f"{size:,}", *(cell(figure(rows, system, name), 1e9 / UPDATE_STEPS) for system in rows)]
        for name, size in UPDATED_SIZES.items()
    )
    print(markdown_table(header, lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", default=",".join(LABELS))
    parser.add_argument("--only", default=",".join([*PROGRAMS, UPDATES]), metavar="NAME,...")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    systems, chosen = options.systems.split(","), options.only.split(",")
    for given, known in (systems, [*LABELS]), (chosen, [*PROGRAMS, UPDATES]):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    names = [name for name in chosen if name != UPDATES]
    programs = {name: PROGRAMS[name] for name in names}
    if UPDATES in chosen:
        programs |= {name: update_program(size) for name, size in UPDATED_SIZES.items()}
    if options.worker:
        return measure(options.worker, programs)

    rows = collect(systems, options.rounds)
    if names:
        report_programs(rows, names)
    if UPDATES in chosen:
        report_updates(rows)
    failures = [
        f"{system} failed on {name}: {rows[system].get(name, {}).get('error', 'the process died')}"
        for system in systems
        for name in programs
        if system != "numba" and not figure(rows, system, name)
    ]
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
