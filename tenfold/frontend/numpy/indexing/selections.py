"""Calls on `x[mask]`. Those that do not need its length run on the full arrays behind it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfold.dialect.tensor.reductions import identity_of
from tenfold.dialect.types import kind_of
from tenfold.frontend.numpy.indexing.masks import Selection
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.numpy.sizing import as_numbers
from tenfold.frontend.tracer.bounds import is_at_most
from tenfold.frontend.tracer.terms import check
from tenfold.frontend.tracer.values import (
    ARITHMETIC,
    COMPARISONS,
    Method,
    Property,
    TracedArray,
    dispatch,
)
from tenfold.pytree import leaves_of

_OPERATORS = (
    *(f"{prefix}{name}" for name in ARITHMETIC if name != "matmul" for prefix in ("", "i")),
    *(*COMPARISONS, "neg", "pos", "abs", "invert"),
)
_MAKE_ALIKE = (np.zeros_like, np.ones_like, np.empty_like, np.full_like)
_ELEMENTWISE = {
    *(getattr(operator, f"__{name}__") for name in _OPERATORS),
    *(divmod, np.where, np.clip, np.round, np.around, np.fix, np.nan_to_num, np.isclose, np.sinc),
    *(np.real, np.imag, np.angle, np.isposinf, np.isneginf, np.astype, np.copy, np.asarray),
    *(*_MAKE_ALIKE, np.float32, np.float64),
    *map(Method, ("astype", "clip", "conj", "conjugate", "copy", "round")),
    *map(Property, ("real", "imag")),
}
_POWERS = (operator.pow, operator.ipow, np.power)
_REDUCTIONS = {
    form: name
    for name in ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all")
    for form in (getattr(np, name), Method(name))
} | {np.amin: "min", np.amax: "max", np.nansum: "nansum", np.nanmean: "nanmean"}


def call_on_selection(
    selection: Selection, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any
) -> Any:
    """`selection` is the first among the operands. NotImplemented if the length is needed."""
    if function in _ELEMENTWISE or (isinstance(function, np.ufunc) and not function.signature):
        return _elementwise(selection, function, args, kwargs)
    if function in _REDUCTIONS and args and args[0] is selection and len(args) <= 2:
        return _reduce(_REDUCTIONS[function], *args, **kwargs)
    if function is np.count_nonzero and args and args[0] is selection:
        return _reduce("sum", selection.astype(bool), *args[1:], **kwargs)
    if function in (np.shape, np.size) and len(args) == 1 and args[0] is selection and not kwargs:
        return as_numbers(getattr(selection, function.__name__))
    if function is operator.getitem:
        return (_index if args[0] is selection else _look_up)(*args)
    return NotImplemented


def _elementwise(
    model: Selection, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any
) -> Any:
    selections: dict[int, Selection] = {}

    def full(operand: Any) -> Any:
        if type(operand) is Selection:
            selections[id(operand.values)] = operand
        elif isinstance(operand, np.ndarray | list | tuple | range):
            operand = as_array(operand)
        else:
            return operand
        aligned = model.aligned(operand)
        return NotImplemented if aligned is None else aligned

    def selected(result: Any) -> Selection:
        if id(result) in selections:
            return selections[id(result)]
        axis = result.ndim - model.inner_axes - model.mask.ndim
        is_view = result.storage.memory is model.values.storage.memory  # as `.real` gives
        return Selection(result, model.mask, axis, (model, function) if is_view else None)

    is_reshaped = "shape" in kwargs or (function in _MAKE_ALIKE and len(args) > 4)
    is_reordered = model.ndim > 1 and _asks_for_order(function, args, kwargs)
    if is_reshaped or is_reordered or (function is np.where and len(args) == 1):
        return NotImplemented
    operands = [full(arg) for arg in args]
    options = {
        name: tuple(map(full, value)) if name == "out" and type(value) is tuple else full(value)
        for name, value in kwargs.items()
    }
    if any(leaf is NotImplemented for leaf in leaves_of((operands, options))):
        return NotImplemented
    exponent = operands[-1] if len(operands) < 2 else operands[1]
    if function in _POWERS and isinstance(exponent, TracedArray) and exponent.dtype.kind == "i":
        operands[1] = np.where(model.aligned_mask, exponent, 0)  # the others must not raise
    results = dispatch(function, *operands, **options)
    return tuple(map(selected, results)) if type(results) is tuple else selected(results)


def _asks_for_order(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> bool:
    """A selection has the one that indexing gives, with the picked axis outermost."""
    orders = [*(arg for arg in args if arg.__class__ is str), kwargs.get("order")]
    return function == Method("copy") or any(order in ("C", "F", "A") for order in orders)


def _reduce(name: str, selection: Selection, axis: Any = None, **options: Any) -> Any:
    if "where" in options or "mean" in options or options.get("out") is not None:
        return NotImplemented
    if options.get("initial", 0) is None:  # the first element starts it, which `where` cannot say
        return NotImplemented
    is_in_order = not selection.axis and selection.values.is_contiguous("C")
    if name == "prod" and kind_of(selection.dtype) in ("c" if is_in_order else "fc"):
        return NotImplemented  # the order matters, and an infinity times 1+0j has a NaN
    mask, masked, function = selection.mask, selection.axis, getattr(np, name)
    axes = range(selection.ndim) if axis is None else normalize_axis_tuple(axis, selection.ndim)
    others = tuple(a if a < masked else a + mask.ndim - 1 for a in axes if a != masked)
    if masked not in axes:
        dropped = 0 if options.get("keepdims") else sum(a < masked for a in axes)
        return Selection(function(selection.values, others, **options), mask, masked - dropped)

    if name in ("min", "max") and "initial" not in options:
        combiner = f"{name}imum"
        message = f"zero-size array to reduction operation {combiner} which has no identity"
        check(as_array(mask.any()).term, ValueError, message)
        is_bool = selection.dtype == bool
        options["initial"] = name == "min" if is_bool else identity_of(combiner, selection.dtype)
    mask_axes = tuple(range(masked, masked + mask.ndim))
    result = function(selection.values, others + mask_axes, where=selection.aligned_mask, **options)
    if options.get("keepdims"):
        return np.expand_dims(np.squeeze(result, mask_axes), masked)
    return result


def _index(selection: Selection, key: Any) -> Any:
    """A view, by a key that leaves the axis of unknown length whole."""
    parts = list(key) if type(key) is tuple else [key]
    if not all(leaf is None or leaf is ... or type(leaf) is int for leaf in leaves_of(parts)):
        return NotImplemented
    if any(type(part) in (list, tuple) for part in parts):
        return NotImplemented
    left = selection.ndim - sum(part is not None and part is not ... for part in parts)
    if left < 0 or parts.count(...) > 1:
        raise IndexError("too many indices for array")
    gap = parts.index(...) if ... in parts else len(parts)
    parts[gap : gap + 1] = [slice(None)] * left
    place = [n for n, part in enumerate(parts) if part is not None][selection.axis]
    if parts[place] != slice(None):
        return NotImplemented
    parts[place : place + 1] = [slice(None)] * selection.mask.ndim
    axis = sum(type(part) is not int for part in parts[:place])
    origin = selection, operator.itemgetter(key)
    return Selection(selection.values[(*parts, ...)], selection.mask, axis, origin)


def _look_up(table: Any, key: Any) -> Any:
    """`table[i[mask]]`. Where the mask is false, the index may be out of range, so 0 is used."""
    parts = key if type(key) is tuple else (key,)
    if not isinstance(table, TracedArray) or not is_at_most(1, table.size):
        return NotImplemented
    if not all(type(part) is Selection and part.dtype != bool for part in parts):
        return NotImplemented
    full = [parts[0].aligned(part) for part in parts]
    if any(index is None for index in full):
        return NotImplemented
    indices = [np.where(parts[0].aligned_mask, index, 0) for index in full]
    return Selection(table[tuple(indices)], parts[0].mask, max(part.axis for part in parts))
