"""A program's record: its function, its arguments at two sizes, and how closely results agree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Program:
    function: Callable
    make_arguments: Callable[..., tuple]
    small: tuple
    """Sizes at which NumPy takes milliseconds, and loops still run more than 4 times."""
    realistic: tuple
    """Sizes at which NumPy takes 0.05 to 1 s."""
    tolerance: float
    """Relative and absolute, for floats. It allows for sums in another order."""

    def arguments(self, small: bool = False) -> tuple:
        return self.make_arguments(*(self.small if small else self.realistic))

    def assert_agrees(self, got: Any, want: Any) -> None:
        if isinstance(want, dict):
            assert list(got) == list(want), "the keys differ"
            got, want = list(got.values()), list(want.values())
        if isinstance(want, (tuple, list)):
            for one, other in zip(got, want, strict=True):
                self.assert_agrees(one, other)
        elif np.asarray(want).dtype.kind in "fc":
            assert np.shape(got) == np.shape(want), "the shapes differ"
            np.testing.assert_allclose(got, want, self.tolerance, self.tolerance, equal_nan=True)
        else:
            assert np.array_equal(got, want), "exact values differ"


def arguments_of(
    function: Callable, small: tuple, realistic: tuple, tolerance: float = 1e-9
) -> Callable[[Callable[..., tuple]], Program]:
    """Decorate the maker of `function`'s arguments, which takes `small` or `realistic`."""
    return lambda make: Program(function, make, small, realistic, tolerance)
