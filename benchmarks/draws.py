"""Time loops of random draws, and print a Markdown table of nanoseconds per trip.

    draws.py [--systems python,numba,tenfold] [--trips 1000000]

Each system runs in a process of its own. A figure is the least of seven calls, after one that
compiles. Plain Python makes a twentieth of the trips.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import timeit
from collections.abc import Callable

import numpy as np


def metropolis(rng: np.random.Generator, trips: int) -> float:
    x = total = 0.0
    for _ in range(trips):
        proposal = x + rng.normal(0.0, 0.7)
        if rng.random() < math.exp(0.5 * (x * x - proposal * proposal)):
            x = proposal
        total += x
    return total


def metropolis_global(_: np.random.Generator, trips: int) -> float:
    x = total = 0.0
    for _trip in range(trips):
        proposal = x + np.random.normal(0.0, 0.7)
        if np.random.rand() < math.exp(0.5 * (x * x - proposal * proposal)):
            x = proposal
        total += x
    return total


def metropolis_random(_: np.random.Generator, trips: int) -> float:
    x = total = 0.0
    for _trip in range(trips):
        proposal = x + random.gauss(0.0, 0.7)
        if random.random() < math.exp(0.5 * (x * x - proposal * proposal)):
            x = proposal
        total += x
    return total


def walk(rng: np.random.Generator, trips: int) -> int:
    position = farthest = 0
    for _ in range(trips):
        position += rng.integers(-1, 2)
        farthest = max(farthest, abs(position))
    return farthest


def walk_global(_: np.random.Generator, trips: int) -> int:
    position = farthest = 0
    for _trip in range(trips):
        position += np.random.randint(-1, 2)
        farthest = max(farthest, abs(position))
    return farthest


def walk_in_space(rng: np.random.Generator, trips: int) -> np.ndarray:
    position = np.zeros(3)
    for _ in range(trips):
        position += rng.normal(size=3)
    return position


LOOPS = metropolis, metropolis_global, metropolis_random, walk, walk_global, walk_in_space


def compiler_of(system: str) -> Callable:
    if system == "python":
        return lambda function: function
    module = __import__(system)
    return module.njit if system == "numba" else module.compile


def nanoseconds(loop: Callable, trips: int) -> float:
    rng = np.random.default_rng(0)
    return min(timeit.repeat(lambda: loop(rng, trips), number=1, repeat=8)[1:]) / trips * 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", default="python,numba,tenfold")
    parser.add_argument("--trips", type=int, default=1_000_000)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if system := options.worker:
        trips = options.trips // (20 if system == "python" else 1)
        print(json.dumps([nanoseconds(compiler_of(system)(loop), trips) for loop in LOOPS]))
        return
    systems, command = options.systems.split(","), [sys.executable, *sys.argv, "--worker"]
    columns = [json.loads(subprocess.check_output([*command, system])) for system in systems]
    print(f"| Loop | {' | '.join(systems)} |\n|---|{'--:|' * len(systems)}")
    for loop, *figures in zip(LOOPS, *columns, strict=True):
        print(f"| `{loop.__name__}` | {' | '.join(f'{figure:.1f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
