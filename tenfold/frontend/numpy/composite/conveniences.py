"""Elementwise functions that are not ufuncs. Each rounds at the same steps as NumPy's."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy.byte_order import in_byte_order
from tenfold.frontend.numpy.elementwise.ufuncs import as_choice, call_ufunc
from tenfold.frontend.numpy.indexing.taking import copied_to, index_in_mode
from tenfold.frontend.numpy.operands import (
    Operand,
    as_array,
    as_operand,
    fitted,
    layout_like,
    result_type,
    shape_of,
)
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy_versions import INDEX_CASTING
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import check, common_shape, select
from tenfold.frontend.tracer.values import Method, dispatch


def _on_each_part(function: Callable[[Any], Any], array: Any) -> Any:
    if array.dtype.kind != "c":
        return function(array)[()]
    result = dispatch(np.empty_like, array)
    result.real[...], result.imag[...] = function(array.real), function(array.imag)
    return result[()]


@implements(np.round, np.around, Method("round"))
def around(a: Any, decimals: int = 0, out: Any = None) -> Any:
    array: Any = as_array(a)
    decimals, is_integer = operator.index(decimals), array.dtype.kind in "iu"
    if is_integer and decimals >= 0:
        return copied_to(array.copy("K")[()], out)
    if not decimals:
        return call_ufunc(np.rint, array, out=out)
    if array.dtype == BOOL:
        raise TypeError("a bool array cannot be rounded to decimals")
    scale = 1.0
    for _ in range(min(abs(decimals), 309)):  # beyond 1e22, this is not `10.0 ** decimals`
        scale *= 10
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    order: Any = "F" if array.is_contiguous("F") else "C"
    rounded = _on_each_part(lambda x: back(np.rint(there(x, scale)), scale, order=order), array)
    rounded = rounded.astype(array.dtype) if is_integer else in_byte_order(rounded, array.dtype)
    return copied_to(rounded, out)


@implements(round)
def round_scalar(number: Any, ndigits: Any = None) -> Any:
    """Without digits the answer is a Python int, and a Python float is rounded in decimal."""
    if isinstance(number, np.ndarray):
        raise TypeError("type numpy.ndarray doesn't define __round__ method")
    if ndigits is None or not isinstance(number, TracedArray):
        return NotImplemented
    return around(number, ndigits)


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return call_ufunc(np.trunc, x, out=out)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    def cleaned(part: TracedArray) -> Any:
        term, largest = part.term, float(ml_dtypes.finfo(part.term.dtype).max)
        for found, number in (
            (term != term, nan),
            (term == np.inf, largest if posinf is None else posinf),
            (term == -np.inf, -largest if neginf is None else neginf),
        ):
            term = select(found, fitted(number, part.shape, term.dtype), term)
        return TracedArray.of(term, layout_like(part, "K"))

    array = dispatch(np.asarray, x)
    if array.dtype.kind not in "fc":
        result = array.copy("K") if copy else array
    elif copy:
        result = _on_each_part(cleaned, array)
    else:
        result = copied_to(_on_each_part(cleaned, array), array)
    return result if result.ndim else result[()]


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x: Any = as_operand(a)
    y: Any = as_operand(b)
    rtol, atol = as_operand(rtol), as_operand(atol)
    if isinstance(y, TracedArray):
        y = dispatch(np.asarray, y, result_type(y, 1.0))
    elif type(y) is int:
        y = float(y)
    is_near = dispatch(np.less_equal, abs(x - y), atol + rtol * abs(y)) & np.isfinite(y)
    close = is_near | np.equal(x, y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


def _is_infinity(infinity: float, x: Any, out: Any = None) -> Any:
    if (array := as_array(x)).dtype.kind == "c":
        raise TypeError(f"This operation is not supported for {array.dtype} values")
    return call_ufunc(np.equal, array, infinity, out=out)


implements(np.isposinf)(partial(_is_infinity, np.inf))
implements(np.isneginf)(partial(_is_infinity, -np.inf))


def _first_that_holds(
    conditions: Sequence[TracedArray], choices: Sequence[Operand], dtype: np.dtype
) -> TracedArray:
    """There is one more choice than there are conditions: the last is for when none holds."""
    shape = common_shape(*map(shape_of, (*conditions, *choices)))
    *terms, chosen = (fitted(choice, shape, dtype) for choice in choices)
    for condition, term in reversed(list(zip(conditions, terms, strict=True))):
        chosen = select(condition.term, term, chosen)
    return TracedArray.of(chosen, Layout.dense(shape))


@implements(np.select)
def select_function(condlist: Any, choicelist: Any, default: Any = 0) -> TracedArray:
    conditions = [as_array(condition) for condition in condlist]
    if len(conditions) != len(choicelist) or not conditions:
        raise ValueError("select needs at least one condition, and a choice for each")
    if any(condition.dtype != BOOL for condition in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    choices = [as_operand(choice) for choice in (*choicelist, default)]
    dtype = result_type(*choices)
    if dtype.kind in "iu":
        choices[-1] = as_array(choices[-1])  # a Python int that does not fit wraps
    return _first_that_holds(conditions, choices, dtype)


@implements(np.choose, Method("choose"))
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    if not (options := [as_operand(choice) for choice in choices]):
        raise ValueError("0-length sequence.")
    index = index_in_mode(as_array(a)[...], len(options), mode, INDEX_CASTING)
    if mode == "raise":
        is_valid = as_array((index >= 0) & (index < len(options)))
        check(is_valid.term, ValueError, "invalid entry in choice array")
    conditions = [as_array(index == number) for number in range(len(options))]
    dtype = result_type(*options)
    options = [as_choice(option, dtype, lambda *pair: np.choose(0, pair)) for option in options]
    chosen = _first_that_holds(conditions, [*options, options[-1]], dtype)[()]
    if isinstance(choices, np.ndarray):
        chosen = in_byte_order(chosen, choices.dtype)
    return copied_to(chosen, out, TypeError)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    point = dispatch(np.asarray, x)
    total = dispatch(np.zeros_like, point)
    for coefficient in as_array(p):
        total = total * point + coefficient
    return total
