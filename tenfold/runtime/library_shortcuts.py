"""Quicker ways to the same bits, for the library calls that loops make on small arrays.

Most of such a call's time goes to checking its arguments in Python, which the trace has done.
A shortcut takes the op's arrays and fills its outputs. If it raises, the function itself runs.
"""

from __future__ import annotations

import contextvars
import re
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np

from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.library_functions import PRODUCTS, Slot

Shortcut = Callable[..., Any]

# The generalised ufunc that each function calls, if it has no options.
_GUFUNCS = {
    **{f"numpy.linalg.{name}": name for name in ("solve", "inv", "det", "slogdet")},
    **{f"numpy.linalg.{name}": f"{name}_lo" for name in ("cholesky", "eigh", "eigvalsh")},
    "numpy.linalg.svdvals": "svd",
}
# Up to here, sorting is quicker than selecting.
_SHORT = 256


def shortcut_for(op: LibraryOp) -> Shortcut | None:
    name, named, (first, *_) = op.function.data, op.arguments.named, op.arrays
    slots = tuple(map(Slot, range(len(op.ins))))
    if not op.arguments.positional == tuple(op.arguments.slots) == slots:
        return None
    if name in _GUFUNCS and not named:
        return _gufunc(op)
    if len(op.ins) != 1 or len(op.outs) != 1:
        return None
    out = op.outs[0]
    if name in PRODUCTS and set(named) == {"axis"} and out.dtype == first.dtype:
        method = np.multiply.reduce if name == "numpy.prod" else np.multiply.accumulate
        return _under_errstate(lambda a, out: method(a, named["axis"], None, out), "ignore")
    is_along_axis = len(first.shape) == len(out.shape) and named.get("axis", -1) is not None
    if name == "numpy.sort" and is_along_axis and out.dtype == first.dtype:
        return _sort(named)
    if name == "numpy.argsort" and is_along_axis and out.dtype == np.intp:
        return _argsort(named)
    is_plain = not named and not out.shape and out.dtype == first.dtype
    if name == "numpy.median" and is_plain and first.dtype in (np.float32, np.float64):
        return _under_errstate(_median, "raise")
    return None


@cache
def _context(invalid: Literal["raise", "ignore"]) -> contextvars.Context:
    """A copy of this is entered much sooner than `np.errstate`. LAPACK's failures are "invalid"."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore", invalid=invalid)
    return context


def _under_errstate(function: Shortcut, invalid: Literal["raise", "ignore"]) -> Shortcut:
    copy = _context(invalid).copy
    return lambda *arrays: copy().run(function, *arrays)


def _gufunc(op: LibraryOp) -> Shortcut | None:
    name, arrays = _GUFUNCS[op.function.data], op.arrays
    if name == "solve" and len(op.ins) == 2 and len(op.ins[1].shape) == 1:
        name = "solve1"
    gufunc = getattr(getattr(np.linalg, "_umath_linalg", None), name, None)
    if gufunc is None or any(array.dtype.char not in "dD" for array in arrays):
        return None
    ins, outs = ("".join(array.dtype.char for array in part) for part in (op.ins, op.outs))
    if f"{ins}->{outs}" not in gufunc.types:
        return None
    # A ufunc would broadcast into an output with too many axes, which is an error to report.
    cores = [len(re.findall(r"\w+", core)) for core in re.findall(r"\(.*?\)", gufunc.signature)]
    batches = [len(array.shape) - core for array, core in zip(arrays, cores, strict=True)]
    fits = set(batches[len(ins) :]) == {max(batches[: len(ins)])}
    return _under_errstate(gufunc, "raise") if fits else None


def _sort(options: dict[str, Any]) -> Shortcut:
    def sort(a: np.ndarray, out: np.ndarray) -> None:
        _require(a.shape == out.shape)
        out[...] = a
        out.sort(**options)

    return sort


def _argsort(options: dict[str, Any]) -> Shortcut:
    def argsort(a: np.ndarray, out: np.ndarray) -> None:
        _require(a.shape == out.shape)
        out[...] = a.argsort(**options)

    return argsort


def _median(a: np.ndarray, out: np.ndarray) -> None:
    """NumPy selects three elements at once, and has vector code only for selecting one."""
    values, middle = a.flatten(), a.size // 2
    if a.size <= _SHORT:
        values.sort()
        below, largest = values[middle - 1], values[-1]
    else:
        values.partition(middle)
        below, largest = values[:middle].max(), values[middle:].max()
    _require(largest == largest)
    out[()] = (0 + values[middle]) if a.size % 2 else (0 + below + values[middle]) / 2


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError
