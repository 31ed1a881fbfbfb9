"""Seeded random programs over views, reductions, products and writes, compared with NumPy.

They compute on wrapping integers, so every order of evaluation must give the same bits.
"""

import os
import random

import numpy as np
import pytest
from comparing import check_copies, sample

import tenfold

PROGRAMS = int(os.environ.get("TENFOLD_TEST_PROGRAMS", "40"))
EXTENTS = (1, 2, 3, 5, 6, 17, 17, 40)


class Writer:
    """Writes one line at a time, and runs it, so that it always knows the shapes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        m, n, k = (self.random.choice(EXTENTS) for _ in range(3))
        shapes = [(m, n), self.random.choice([(m, n), (n, m), (n,), (k, m, n)]), (n, k)]
        self.arguments = [sample(shape, np.int64, seed + i) for i, shape in enumerate(shapes)]
        if seed % 3 == 0:
            self.arguments[0] = np.asfortranarray(self.arguments[0])
        self.scope = {"np": np} | {f"v{i}": a.copy("K") for i, a in enumerate(self.arguments)}
        self.names, self.lines = ["v0", "v1", "v2"], []

    def name(self):
        return self.random.choice(self.names[-3:] if self.random.random() < 0.6 else self.names)

    def view(self):
        name = self.name()
        parts = [":", ":", ":", ":", "1:", ":-1", "::-1", "::2", "0", "None, :"]
        key = ", ".join(self.random.choice(parts) for _ in range(np.ndim(self.scope[name])))
        return self.random.choice([name, name, f"{name}.T", f"{name}[{key or '...'}]"])

    def expression(self):
        a, b, choose = self.view(), self.view(), self.random.choice
        axis, keep = choose(["0", "-1", "-1", "1", "None"]), choose([True, False])
        return choose(
            [
                *(f"{a} {choose('+-*^')} {b}" for _ in range(4)),
                f"{a} // ({b} | 1)",
                f"{a} - {a}.{choose(['sum', 'max'])}(axis={axis}, keepdims=True)",
                f"{a}.{choose(['sum', 'min', 'argmax'])}(axis={axis}, keepdims={keep})",
                f"np.cumsum({a}, axis={axis})",
                f"{a} @ {b}",
                f"{a}[{b} % len({a})]",
                f"np.concatenate([{a}, {b}], axis={axis})",
                f"{a}.reshape(-1)",
                a,
            ]
        )

    def line(self):
        a, b = self.view(), self.view()
        return self.random.choice(
            [
                *[f"v{len(self.names)} = {self.expression()}"] * 6,
                f"{a}[...] += {self.expression()}",
                f"{a}[...] = {self.expression()}",
                f"np.add.at({a}, {b} % len({a}), 3)",
            ]
        )

    def function(self, length):
        while len(self.lines) < length:
            line, new = self.line(), f"v{len(self.names)}"
            try:
                exec(line, self.scope)
            except (ValueError, IndexError, TypeError, ZeroDivisionError):
                continue
            if new in self.scope and np.size(self.scope[new]) > 50_000:
                del self.scope[new]
                continue
            self.lines.append(line)
            self.names += [new] if new in self.scope else []
        results = ", ".join(self.names[-2:])
        self.source = "\n    ".join(["def f(v0, v1, v2):", *self.lines, f"return {results}"])
        exec(self.source, scope := {"np": np})
        return scope["f"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_program(seed):
    writer = Writer(seed)
    function = writer.function(length=3 + seed % 5)
    print(writer.source, [argument.shape for argument in writer.arguments])
    tenfold.compile(function).lower(*writer.arguments).ir("target")  # verifies after every pass
    check_copies(function, *writer.arguments)
