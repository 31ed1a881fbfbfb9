"""The registry: tenfold's implementation of each of NumPy's functions and methods."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tenfold.dialect.primitives import SCIPY_UFUNCS

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)

IMPLEMENTATIONS: dict[object, Implementation] = {}
_EVEN_ON_CONSTANTS: set[object] = set()
# For functions that cannot be listed, since their package may not be imported.
FINDERS: list[Callable[[object], Implementation | None]] = []


def implements(*functions: object, even_on_constants: bool = False) -> Callable[[F], F]:
    """Register an implementation. It may return NotImplemented for operands that it cannot take.

    An operand's extents may be `Size`s, for which `!=` does not mean that they differ: compare
    them through `shapes.py`.

    NumPy itself runs a call whose operands are all constants, unless `even_on_constants`.
    """

    def register(implementation: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        if even_on_constants:
            _EVEN_ON_CONSTANTS.update(functions)
        return implementation

    return register


def find(function: object, *, on_constants: bool = False) -> Implementation | None:
    if type(function).__hash__ is None or (on_constants and function not in _EVEN_ON_CONSTANTS):
        return None
    if isinstance(function, type) and issubclass(function, np.generic):
        return partial(IMPLEMENTATIONS[np.generic], function)
    if isinstance(function, np.ufunc) and _is_scipy_s(function):
        return partial(IMPLEMENTATIONS[SCIPY_UFUNCS], function)
    return IMPLEMENTATIONS.get(function) or next(filter(None, (f(function) for f in FINDERS)), None)


def _is_scipy_s(ufunc: np.ufunc) -> bool:
    """SciPy is never imported here: whoever calls it has done that."""
    special = sys.modules.get("scipy.special")
    return any(getattr(special, name, None) is ufunc for name in SCIPY_UFUNCS)
