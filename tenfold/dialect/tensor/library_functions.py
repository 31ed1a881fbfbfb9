"""The functions that `tenfold.library` may name, and the text of their arguments.

IR may come from anywhere, so the text is only ever read as data: nothing in it is evaluated.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from xdsl.utils.exceptions import VerifyException

_FOURIER = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
_NAMES = {
    "numpy": """
        sort argsort partition argpartition lexsort searchsorted digitize isin unique
        median nanmedian percentile nanpercentile quantile nanquantile
        histogram histogram2d histogramdd histogram_bin_edges polyfit""",
    "numpy.linalg": """
        solve inv det slogdet cholesky qr svd svdvals eig eigvals eigh eigvalsh pinv lstsq
        matrix_rank cond tensorsolve tensorinv""",
    "numpy.fft": _FOURIER,
    "scipy.linalg": """
        solve solve_triangular solve_banded solveh_banded solve_toeplitz solve_circulant
        cholesky cho_factor cho_solve cholesky_banded cho_solve_banded lu lu_factor lu_solve
        inv pinv pinvh det norm qr rq svd svdvals polar hessenberg expm
        lstsq eig eigvals eigh eigvalsh eigh_tridiagonal eigvalsh_tridiagonal
        solve_sylvester solve_continuous_lyapunov solve_discrete_lyapunov""",
    "scipy.fft": f"{_FOURIER} dct idct dst idst dctn idctn dstn idstn",
}
FUNCTIONS = frozenset(f"{m}.{name}" for m, names in _NAMES.items() for name in names.split())
# These are compiled, and only called on complex numbers, which must be multiplied in order.
PRODUCTS = frozenset({"numpy.prod", "numpy.cumprod"})
# Raises the built-in `error` with the `message`, and with copies of its inputs as its `values`.
RAISE = "tenfold.raise"

_CONVERSIONS: dict[str, type] = {"int": int, "float": float, "complex": complex}
_SPECIAL_FLOATS = {"inf": math.inf, "nan": math.nan}


@dataclass(frozen=True)
class Slot:
    """Where an input goes among the arguments: as an ndarray, or else as a Python number."""

    number: int
    conversion: type | None = None

    def __repr__(self) -> str:
        name = f"in{self.number}"
        return name if self.conversion is None else f"{self.conversion.__name__}({name})"


def writes_operand(parameter: str) -> bool:
    return parameter == "out" or parameter.startswith("overwrite")


@dataclass(frozen=True)
class Arguments:
    """Slots, None, bools, ints, floats and strings, in tuples and lists."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def __str__(self) -> str:
        named = (f"{name}={value!a}" for name, value in self.named.items())
        return ", ".join([*map(ascii, self.positional), *named])

    def filled(self, value_of: Callable[[Slot], Any]) -> Arguments:
        def fill(value: Any) -> Any:
            if type(value) in (tuple, list):
                return type(value)(map(fill, value))
            return value_of(value) if type(value) is Slot else value

        named = {name: fill(value) for name, value in self.named.items()}
        return Arguments(fill(self.positional), named)

    @property
    def slots(self) -> list[Slot]:
        found: list[Slot] = []
        self.filled(found.append)
        return found


@lru_cache(maxsize=1024)
def parse_arguments(text: str) -> Arguments:
    try:
        call = ast.parse(f"f({text})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise VerifyException(f"{text!r} is not a list of arguments")
    named = {}
    for keyword in call.keywords:
        if keyword.arg is None or writes_operand(keyword.arg):
            raise VerifyException(f"a library call cannot take `{keyword.arg or '**'}`")
        named[keyword.arg] = _value_of(keyword.value)
    positional = tuple(map(_value_of, call.args))
    if any(type(value) is not Slot or value.conversion for value in positional):
        raise VerifyException("a library call takes only arrays by position; name the others")
    return Arguments(positional, named)


def _value_of(node: ast.expr) -> Any:
    match node:
        case ast.Constant(None | bool() | int() | float() | str() as value):
            return value
        case ast.Name(name) if name in _SPECIAL_FLOATS:
            return _SPECIAL_FLOATS[name]
        case ast.Name(name) if name[:2] == "in" and name[2:].isdecimal() and len(name) < 9:
            return Slot(int(name[2:]))
        case ast.Tuple(items):
            return tuple(map(_value_of, items))
        case ast.List(items):
            return list(map(_value_of, items))
        case ast.UnaryOp(ast.USub(), ast.Constant() | ast.Name() as inner):
            if type(number := _value_of(inner)) in (int, float):
                return -number
        case ast.Call(ast.Name(name), [ast.Name() as inner], []) if name in _CONVERSIONS:
            if type(slot := _value_of(inner)) is Slot:
                return Slot(slot.number, _CONVERSIONS[name])
    raise VerifyException("the arguments of a library call must be literals and its inputs")
