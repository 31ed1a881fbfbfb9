"""At ties, zeros and -inf, random smooth functions have right first and second derivatives, or NaN.

`make test` runs the same few each time. `make fuzz` sets TENFOLD_FUZZ_EXAMPLES, and runs that many.
"""

import os
import random
from collections import Counter

import numpy as np
import pytest
from differences import on_device
from gradients.smooth_programs import loaded, random_point, random_source

import tenfold

pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLES = int(os.environ.get("TENFOLD_FUZZ_EXAMPLES", "3"))
BATCH, POINTS, TOLERANCE = 50, 8, 1e-4
STEPS = np.arange(6) * 5e-4
# A larger derivative changes too fast for those steps.
LARGEST = 1e3


def derivatives_along(function, x, direction):
    """The first two, from polynomials through the points on each side. NaN where those disagree."""
    up, down = (
        np.linalg.solve(
            np.vander(sign * STEPS, increasing=True),
            [function(x + sign * step * direction) for step in STEPS],
        )[1:3]
        * [1, 2]
        for sign in (1, -1)
    )
    agree = np.isclose(up, down, rtol=TOLERANCE / 10, atol=TOLERANCE / 10) & (abs(up) < LARGEST)
    return np.where(np.logical_and.accumulate(agree), (up + down) / 2, np.nan)


def check_seed(seed, folder):
    """Counts the derivatives that were right, that were NaN, and that do not exist."""
    rng, outcomes = random.Random(seed), Counter()
    function = loaded(source := random_source(rng), folder / f"program_{seed}.py")
    gradient = on_device(tenfold.grad(function))
    product = on_device(tenfold.grad(lambda x, v: tenfold.grad(function)(x) @ v))
    for _ in range(POINTS):
        x, v = random_point(rng), np.array([rng.uniform(-1, 1) for _ in range(4)])
        wanted = derivatives_along(function, x, v)
        for order, got, want in zip(
            (1, 2), (gradient(x) @ v, product(x, v) @ v), wanted, strict=True
        ):
            outcomes["kink" if np.isnan(want) else "nan" if np.isnan(got) else "right"] += 1
            is_wrong = abs(got - want) > TOLERANCE * (1 + abs(want))
            assert not is_wrong, f"seed {seed}, order {order}, {x}: {got} for {want}\n{source}"
    return outcomes


@pytest.mark.parametrize("start", range(0, EXAMPLES, BATCH))
def test_random_points(start, tmp_path):
    seeds = range(start, min(start + BATCH, EXAMPLES))
    outcomes = sum((check_seed(seed, tmp_path) for seed in seeds), Counter())
    assert outcomes["nan"] + outcomes["kink"] <= outcomes["right"] // 4, outcomes
