"""Calls that have records or times among their operands."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from tenfold.frontend.numpy.encoded import records, times
from tenfold.frontend.numpy.registry import IMPLEMENTATIONS
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import Encoded, TracedRecords, encoded
from tenfold.frontend.tracer.values import PLAIN, Traced, TracedNumber, compacted, dispatch
from tenfold.pytree import leaves_of, map_leaves

_MAKE_ALIKE = (np.empty_like, np.zeros_like, np.ones_like, np.full_like)


def call_on_encoded(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result, or NotImplemented for a call that Python must make."""
    args, kwargs = map_leaves(compacted, (args, kwargs))
    if not (args and isinstance(function, Hashable) and all(map(_is_plain, leaves_of(args)))):
        return NotImplemented
    first, *rest = args
    if function is np.full:
        return IMPLEMENTATIONS[function](*args, **kwargs)
    if isinstance(first, Encoded) and function in (np.shape, np.ndim, np.size):
        return dispatch(function, first.outline, *rest, **kwargs)
    if isinstance(first, Encoded) and function in _MAKE_ALIKE:
        return _alike(function, *args, **kwargs)
    if type(first) is TracedRecords:
        return records.call(function, *args, **kwargs)
    return times.call(function, args, kwargs)


def _is_plain(value: Any) -> bool:
    """Whether it has one type, and no subclass to hand on."""
    if not isinstance(value, Traced):
        return True
    is_simple = isinstance(value, TracedArray | TracedNumber | Encoded)
    return is_simple and not value.tag and value.classes == PLAIN


def _alike(function: Any, model: Encoded, *args: Any, **options: Any) -> Any:
    is_recarray = model.cls is np.recarray
    if len(args) != (function is np.full_like) or (is_recarray and options):
        return NotImplemented
    if options.get("dtype") is None:
        options["dtype"] = model.dtype
    made = IMPLEMENTATIONS[function](model.outline, *args, **options)
    is_done = made is NotImplemented or not is_recarray
    return made if is_done else encoded(made.raw, made.dtype, np.recarray)
