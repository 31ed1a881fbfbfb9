"""Random nests of loops and branches, over arrays that are rebound, swapped and written."""

import importlib.util
import random

import pytest
from comparing import normal
from differences import check_gradients

# Capitals are arrays, `p` and `q` are numbers, and `i` is a counter below 5.
STATEMENTS = [
    "{A} = np.sin({B}) * {p} + 0.5 * {C}",
    "{A} = {B}",
    "{A}, {B} = {B}, {A}",
    "{A} *= np.cos({B})",
    "{A}[...] = np.sin({B} + {p})",
    "{A}[1:] += 0.3 * np.sin({B}[:-1])",
    "{A}[{i}] = np.sin({B}[{j}] + {p}) * {C}[{i} + 1]",
    "{A}[{i}] = 0.7",
    "{A}[: {i}] = np.tanh({B}[1 : {i} + 1] * {p})",
    "{A}[{i} :] -= 0.2 * np.cos({B}[{j}])",
    "{A} = np.tanh(m @ {B})",
    "{A} = m[{i}]",
    "m[{i}] = np.sin(m[:, {j}] + {A})",
    "{p} = np.sin({q} + {A}[{i}])",
    "{p} = np.cos(np.sum({A}[: {i}] * {B}[: {i}]))",
    "{p} += 0.1 * np.max({A})",
    "{p}, {q} = {q}, {p}",
]
HEADS = [
    "for {new} in range(5):",
    "for {new} in range(5):",
    "for {new} in range({i}):",
    "for {new} in range(4, {i}, -1):",
    "if {A}[{i}] > 0.1234:",
    "if {i} % 2:",
]


def random_block(rng, counters, depth):
    for _ in range(rng.randint(2, 3)):
        names = dict(zip("ABC", rng.sample("abc", 3), strict=True))
        names |= dict(zip("pq", rng.sample("st", 2), strict=True))
        names |= {"i": rng.choice(counters), "j": rng.choice(counters), "new": f"k{depth}"}
        if depth == 3 or rng.random() < 0.65:
            yield rng.choice(STATEMENTS).format(**names)
            continue
        yield (head := rng.choice(HEADS).format(**names))
        is_loop = head.startswith("for")
        lines = list(random_block(rng, counters + [names["new"]] * is_loop, depth + 1))
        if is_loop and rng.random() < 0.25:
            lines += ["if {A}[{new}] > 0.4321:".format(**names), "    break"]
        yield from (f"    {line}" for line in lines)
        if not is_loop and rng.random() < 0.5:
            yield "else:"
            yield from (f"    {line}" for line in random_block(rng, counters, depth + 1))


def random_function(seed, folder):
    """In a file, since loops are captured from the source."""
    body = "\n        ".join(random_block(random.Random(seed), ["k0"], 1))
    path = folder / f"program_{seed}.py"
    path.write_text(
        "import numpy as np\n"
        "def function(x, y, m, s):\n"
        "    a, b, c, t = x, y, np.zeros(6), x[0]\n"
        "    for k0 in range(5):\n"
        f"        {body}\n"
        "    return a, b, c, x, m, s, t\n"
    )
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.function


@pytest.mark.parametrize("seed", [4, 8, 10])
def test_random_flow(seed, tmp_path):
    arguments = normal(6), normal(6, seed=1), 0.4 * normal((6, 6), seed=2), 0.3
    check_gradients(random_function(seed, tmp_path), *arguments, second_order=False)
