"""The table of whole programs in compare_gpu.py: tenfold beside the same source under CuPy.

Each call gets fresh copies of its arguments on the device, which are made outside the timing. CuPy
launches a kernel for each element of a loop over elements, so its calls have a time limit.
"""

import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from compare import Rows, describe, markdown_table
from compare_programs import call_on_copies, cell, figure, speedups
from gpu_workers import System, claim, holding_gpu, load_system, post
from programs import PROGRAMS, Program

# Seconds for a program's samples, and for CuPy to compile its kernels.
BUDGET, CUPY_COMPILES = 0.1, 8


class CutOff(BaseException):
    """No handler in a program or in CuPy should catch it."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """0 is no limit."""

    def cut_off(*_: Any) -> None:
        raise CutOff

    signal.signal(signal.SIGALRM, cut_off)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def each_array(function: Callable[[Any], Any], value: Any, *, on_device: bool) -> Any:
    again = partial(each_array, function, on_device=on_device)
    if isinstance(value, dict):
        return {key: again(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(map(again, value))
    is_array = hasattr(value, "__dlpack__") and isinstance(value, np.ndarray) != on_device
    return function(value) if is_array else value


class Contender:
    """One program under one system."""

    def __init__(self, system: System, program: Program, limit: float) -> None:
        self._system, self._program, self._limit = system, program, limit
        self._call, self._first = system.compile(program.function), 0.0

    def _run(self, arguments: tuple, limit: float) -> tuple[float, Any]:
        """The seconds taken, and the result with the arguments as the call left them."""
        arguments = each_array(self._system.upload, arguments, on_device=False)
        self._system.wait(None)
        with within(limit):
            start = time.perf_counter()
            self._system.wait(result := self._call(*arguments))
            return time.perf_counter() - start, (result, arguments)

    def warm_up(self, arguments: tuple) -> None:
        """A call that is cut off might not reach all its kernels, so a small one goes first."""
        if self._limit:
            with suppress(CutOff):
                self._run(self._program.arguments(small=True), CUPY_COMPILES)
        with suppress(CutOff):
            self._first, _ = self._run(arguments, self._limit)
        self._system.wait(None)

    def time(self, arguments: tuple) -> tuple[dict[str, Any], Any]:
        """Its row, and a result on the host unless the first call was cut off."""
        samples, got = [], None
        with suppress(CutOff):
            while sum(samples) < BUDGET and len(samples) < 9:
                seconds, got = self._run(arguments, self._limit)
                samples.append(seconds)
        self._system.wait(None)
        if not samples:
            return {"run": self._limit, "is_cut_off": True}, None
        row = {"first": self._first, "run": statistics.median(samples)}
        return row, each_array(self._system.download, got, on_device=True)


def measure(names: list[str], folder: Path, *, limit: float, small: bool, with_cupy: bool) -> None:
    """Timing begins once every worker has prepared all its programs."""
    prepared = []
    with holding_gpu(folder, alone=False):
        systems = {label: load_system(label) for label in ["tenfold", *["cupy"] * with_cupy]}
        for name in claim(folder, names):
            program = PROGRAMS[name]
            arguments = program.arguments(small)
            _, want = call_on_copies(program.function, arguments)
            for label, system in systems.items():
                try:
                    contender = Contender(system, program, limit if label == "cupy" else 0)
                    contender.warm_up(arguments)
                    prepared.append((label, name, contender, arguments, want))
                except Exception as error:
                    post(label, name, {"error": describe(error)})
    for label, name, contender, arguments, want in prepared:
        try:
            with holding_gpu(folder, alone=True):
                row, got = contender.time(arguments)
            if got is not None:
                PROGRAMS[name].assert_agrees(got, want)
        except Exception as error:
            row = {"error": describe(error)}
        post(label, name, row)


def report(rows: Rows, names: list[str]) -> None:
    ratios = speedups(rows, "cupy", names)
    cut_off = {name for name in names if figure(rows, "cupy", name, "is_cut_off")}
    header = ["Program", "CuPy, ms", "tenfold, ms", "CuPy / tenfold", "First call, s"]
    lines = (
        [
            name,
            "> " * (name in cut_off) + cell(figure(rows, "cupy", name), 1e3),
            cell(figure(rows, "tenfold", name), 1e3),
            "> " * (name in cut_off and name in ratios) + cell(ratios.get(name)),
            cell(figure(rows, "tenfold", name, "first")),
        ]
        for name in names
    )
    print(markdown_table(header, lines), end="\n\n")
    finished = {name: ratio for name, ratio in ratios.items() if name not in cut_off}
    if finished:
        worst = min(finished, key=finished.get)
        print(
            f"{statistics.geometric_mean(finished.values()):.2f}x CuPy (geometric mean of the"
            f" {len(finished)} programs that it finished); worst {worst} {finished[worst]:.2f}x"
        )
    if len(finished) < len(ratios):
        print(
            f"Over {statistics.geometric_mean(ratios.values()):.2f}x with the"
            f" {len(ratios) - len(finished)} that reached the time limit"
        )
