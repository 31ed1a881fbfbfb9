"""`np.add.at` and its like: a scatter that combines, so that repeated indices all count."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tenfold.dialect.types import BOOL, kind_of
from tenfold.frontend.numpy.indexing.index_arrays import Places
from tenfold.frontend.numpy.indexing.keys import Key
from tenfold.frontend.numpy.operands import as_array, as_operand, as_target, fitted, supported
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.tracer.trace import refuse

# What each ufunc's `at` combines by: on numbers, and on bools.
_COMBINERS = {
    np.add: ("add", "bitwise_or"),
    np.subtract: ("add", None),
    np.multiply: ("multiply", "bitwise_and"),
    np.minimum: ("minimum", "bitwise_and"),
    np.maximum: ("maximum", "bitwise_or"),
    **{getattr(np, f"bitwise_{name}"): (f"bitwise_{name}",) * 2 for name in ("and", "or", "xor")},
    **{getattr(np, f"logical_{name}"): (None, f"bitwise_{name}") for name in ("and", "or", "xor")},
}


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> Any:
    target, values = as_target(a), as_array(b)
    ufunc.resolve_dtypes((target.dtype, values.dtype, None))  # raises if NumPy has no such loop
    dtype, key = supported(target.dtype), Key(target, indices)
    combiner = _COMBINERS[ufunc][dtype == BOOL]
    if key.mask is not None:  # no element repeats
        target[indices] = ufunc(target[indices], values)
        return None
    if combiner is None:
        return NotImplemented
    # NumPy converts after each step. Converting first is the same, but for a float's last bit.
    is_extreme = combiner in ("minimum", "maximum") and kind_of(dtype) != "f"
    is_narrowing = not np.can_cast(values.dtype, dtype, "safe" if is_extreme else "same_kind")
    are_integers = {values.dtype.kind, dtype.kind} <= {"i", "u"}
    if is_narrowing and not (are_integers and (type(b) is int or not is_extreme)):
        refuse(
            f"`numpy.{ufunc.__name__}.at` would combine {values.dtype} values with {dtype} ones",
            f"Convert the values with astype(np.{dtype}).",
        )
    if not key.view.ndim:
        ufunc(key.view, values, out=key.view, casting="unsafe")
        return None
    places = Places(key)
    term = fitted(as_operand(b) if is_extreme else values, places.shape, dtype)
    places.write(-term if ufunc is np.subtract else term, combiner)
    return None


for _ufunc in _COMBINERS:
    implements(_ufunc.at)(partial(_at, _ufunc))
