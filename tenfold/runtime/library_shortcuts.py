"""Fast paths with the same bits, for the library calls that loops make on small arrays.

Most of such a call's time goes to checking its arguments in Python, which the trace has done.
A shortcut takes the call's arrays and fills its outputs. If it raises, the function itself runs.
"""

from __future__ import annotations

import contextvars
import re
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np

from tenfold.runtime.program import HostCall

Shortcut = Callable[..., Any]

# The generalised ufunc that each function calls, if it has no options.
_GUFUNCS = {
    **{f"numpy.linalg.{name}": name for name in ("solve", "inv", "det", "slogdet")},
    **{f"numpy.linalg.{name}": f"{name}_lo" for name in ("cholesky", "eigh", "eigvalsh")},
    "numpy.linalg.svdvals": "svd",
}
_PRODUCTS = {"numpy.prod": "reduce", "numpy.cumprod": "accumulate"}
# Up to here, sorting is quicker than selecting.
_SHORT = 256


def shortcut_for(call: HostCall) -> Shortcut | None:
    if not call.is_plain:
        return None
    name, named = call.callee, call.arguments.named
    if name in _GUFUNCS and not named:
        return _gufunc(_GUFUNCS[name], call)
    if len(call.inputs) != 1 or len(call.outputs) != 1:
        return None
    (first,), (out,) = call.inputs, call.outputs
    if name in _PRODUCTS and set(named) == {"axis"} and out.dtype == first.dtype:
        method = getattr(np.multiply, _PRODUCTS[name])
        return _under_errstate(lambda a, out: method(a, named["axis"], None, out), "ignore")
    is_along_axis = first.rank == out.rank and named.get("axis", -1) is not None
    if name == "numpy.sort" and is_along_axis and out.dtype == first.dtype:
        return _sort(named)
    if name == "numpy.argsort" and is_along_axis and out.dtype == np.intp:
        return _argsort(named)
    is_plain = not named and not out.rank and out.dtype == first.dtype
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


def _gufunc(name: str, call: HostCall) -> Shortcut | None:
    arrays = *call.inputs, *call.outputs
    if name == "solve" and len(call.inputs) == 2 and call.inputs[1].rank == 1:
        name = "solve1"
    gufunc = getattr(getattr(np.linalg, "_umath_linalg", None), name, None)
    if gufunc is None or any(array.dtype.char not in "dD" for array in arrays):
        return None
    ins, outs = (
        "".join(array.dtype.char for array in part) for part in (call.inputs, call.outputs)
    )
    if f"{ins}->{outs}" not in gufunc.types:
        return None
    # A ufunc would broadcast into an output with too many axes, which is an error to report.
    cores = [len(re.findall(r"\w+", core)) for core in re.findall(r"\(.*?\)", gufunc.signature)]
    batches = [array.rank - core for array, core in zip(arrays, cores, strict=True)]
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
