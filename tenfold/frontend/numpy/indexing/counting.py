"""`np.bincount`: a maximum for the length, and a scatter that adds."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import INT64
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.shapes import larger
from tenfold.frontend.tracer.ir.terms import apply, assume, check, constant, require_equal, size_of
from tenfold.frontend.tracer.reductions import reduce
from tenfold.frontend.tracer.values import Traced

_MAX_LENGTH = 2**56


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    labels, amounts = as_array(x), None if weights is None else as_array(weights)
    # NumPy checks the ranks and the dtypes, and chooses the result's.
    samples = [
        None if a is None else np.zeros([int(n != 0) for n in a.layout.shape], a.dtype)
        for a in (labels, amounts)
    ]
    dtype = np.bincount(*samples).dtype  # type: ignore[arg-type]
    message = "The weights and list don't have the same length."
    if amounts is not None and not require_equal(
        labels.layout.shape, amounts.layout.shape, message
    ):
        raise ValueError(message)

    least = _least_length(minlength)
    indices = labels.term.astype(INT64)
    lowest, highest = (reduce(name, indices, [0]) for name in ("minimum", "maximum"))
    check(lowest >= 0, ValueError, "'list' argument must have no negative elements")
    check(highest < _MAX_LENGTH, ValueError, "array is too big")
    found = apply("maximum", highest + 1, 0).scalar()
    assume(found, 0, _MAX_LENGTH)
    shape = (larger(size_of(found), least),)
    counts = TracedArray.of(constant(0, dtype), Layout.dense(shape))
    counts.scatter([indices], constant(1, dtype) if amounts is None else amounts.term, "add")
    return counts


def _least_length(minlength: Any) -> Any:
    message = "'minlength' must not be negative"
    if isinstance(minlength, Traced) and not minlength.has_value:
        if (array := as_array(minlength)).ndim or array.dtype.kind not in "iu":
            raise TypeError("'minlength' must be an integer")
        check(array.term.astype(INT64) >= 0, ValueError, message)
        return size_of(array.term)
    if (number := operator.index(minlength)) < 0:
        raise ValueError(message)
    return number
