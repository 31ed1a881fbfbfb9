"""What a host call costs beyond the call itself, in a compiled loop.

    python benchmarks/host_calls.py

Each figure is the least of seven calls. The same call, in a plain Python loop, is taken off.
"""

import math
import time
import timeit
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import tenfold

TRIPS = 20_000
HISTORY: list[float] = []
SETTINGS = SimpleNamespace(rate=0.5)


def identity(value: Any) -> Any:
    return value


def first(values: np.ndarray) -> Any:
    return values[0]


def a_number(x: np.ndarray) -> None:
    for i in range(len(x)):
        x[i] = math.ulp(x[i])


def an_array(x: np.ndarray) -> None:
    for i in range(len(x) - 3):
        x[i] = np.subtract.reduce(x[i : i + 3])


def a_new_array(x: np.ndarray) -> None:
    for i in range(len(x) - 3):
        x[i] = np.subtract.accumulate(x[i : i + 3])[1]


def a_clock(x: np.ndarray) -> None:
    for i in range(len(x)):
        x[i] = time.perf_counter()


def an_append(x: np.ndarray) -> None:
    HISTORY.clear()
    for i in range(len(x)):
        HISTORY.append(x[i])


def a_callback(x: np.ndarray) -> None:
    for i in range(len(x)):
        x[i] = tenfold.callback(identity, x[i], returns=x[i])


def a_callback_beside_state(x: np.ndarray) -> None:
    for i in range(len(x)):
        x[i] = SETTINGS.rate * tenfold.callback(identity, x[i], returns=x[i])


def a_callback_on_an_array_beside_state(x: np.ndarray) -> None:
    for i in range(len(x) - 3):
        x[i] = SETTINGS.rate * tenfold.callback(first, x[i : i + 3], returns=x[i])


CASES: dict[Callable[..., None], str] = {
    a_number: "math.ulp(v)",
    an_array: "np.subtract.reduce(row)",
    a_new_array: "np.subtract.accumulate(row)",
    a_clock: "time.perf_counter()",
    an_append: "items.append(v)",
    a_callback: "identity(v)",
    a_callback_beside_state: "identity(v)",
    a_callback_on_an_array_beside_state: "first(row)",
}


def main() -> None:
    x = np.random.default_rng(0).random(TRIPS)
    scope = globals() | {"v": x[0], "row": x[:3], "items": []}
    for function, call in CASES.items():
        compiled = tenfold.compile(function)
        whole = min(timeit.repeat(lambda f=compiled: f(x.copy()), number=1, repeat=7))
        own = min(timeit.repeat(call, number=TRIPS, repeat=7, globals=scope))
        print(f"{function.__name__.replace('_', ' '):38}{(whole - own) / TRIPS * 1e9:6.0f} ns")


if __name__ == "__main__":
    main()
