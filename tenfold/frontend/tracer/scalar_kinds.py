"""Which kind of number a scalar is, and the kind that can stand for several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold.dialect.types import BOOL
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.shapes import interval
from tenfold.frontend.tracer.ir.terms import Term, assume, constant
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT
from tenfold.frontend.tracer.values import (
    TracedBool,
    TracedComplex,
    TracedFloat,
    TracedInt,
    TracedNumber,
)
from tenfold.runtime.dtypes import kind_of

# One of Python's four types of number, or the dtype of a NumPy scalar.
Kind = type | np.dtype

INT, FLOAT, COMPLEX = np.dtype(np.int64), np.dtype(np.float64), np.dtype(np.complex128)
EXACT_IN_FLOAT = 2**53
# From the narrowest to the widest.
DTYPES: dict[type, np.dtype] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
_CLASSES = {"b": TracedBool, "i": TracedInt, "f": TracedFloat, "c": TracedComplex}


def is_python_number(value: Any) -> bool:
    return type(value) in DTYPES or isinstance(value, TracedNumber)


def is_huge(value: Any) -> bool:
    return type(value) is int and not MIN_INT <= value <= MAX_INT


def python_number(term: Term) -> TracedNumber:
    """The Python number that a bool, int64, float64 or complex128 term holds."""
    return _CLASSES[term.kind](term)


def kind_of_scalar(value: Any) -> Kind | None:
    """The kind of a number or of an array with no axes; otherwise None."""
    if is_python_number(value):
        return value.__class__
    is_numpy = isinstance(value, TracedArray | np.generic | np.ndarray)
    is_number = is_numpy and not value.ndim and kind_of(value.dtype) in "biufc"
    return value.dtype.newbyteorder("=") if is_number else None


def fits_a_register(value: Any) -> bool:
    """Whether it is a number, or an array with no axes, that the program can hold."""
    return kind_of_scalar(value) is not None and not is_huge(value)


def dtype_of_kind(kind: Kind) -> np.dtype:
    return kind if isinstance(kind, np.dtype) else DTYPES[kind]


def common_kind(values: Sequence[Any]) -> Kind:
    """The kind of a variable that holds any one of these scalars.

    Among Python's numbers it is the widest. With a NumPy scalar it is the dtype that NumPy's
    promotion gives, or a wide one if a Python number might not fit in that.
    """
    kinds = [kind_of_scalar(value) for value in values]
    dtypes = [kind for kind in kinds if isinstance(kind, np.dtype)]
    if not dtypes:
        return next(kind for kind in reversed(DTYPES) if kind in kinds)
    numbers = [value for value in values if is_python_number(value)]
    dtype: np.dtype = np.result_type(*dtypes, *(number.__class__(0) for number in numbers))
    wide = [dtype_of_kind(number.__class__) for number in numbers if not fits(number, dtype)]
    return np.result_type(dtype, *wide)


def fits(number: Any, dtype: np.dtype) -> bool:
    """Whether a Python number is sure to be in the range of a dtype of its kind or a wider one."""
    if isinstance(number, bool):
        return True
    if dtype.kind in "iu":
        (low, high), limits = range_of(number), np.iinfo(dtype)
        return limits.min <= low and high <= limits.max
    if isinstance(number, TracedNumber):
        return np.can_cast(number.term.dtype, dtype)
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.array(number, dtype)) or not np.isfinite(complex(number)))


def range_of(number: Any) -> tuple[int, int]:
    """The least and the greatest value of a Python int or bool."""
    if isinstance(number, TracedBool):
        return 0, 1
    return interval(number.term) if isinstance(number, TracedNumber) else (number, number)


def scalar_term(value: Any, dtype: np.dtype) -> Term:
    """A scalar of any kind in a dtype that can hold it."""
    if not isinstance(value, TracedNumber | TracedArray):
        return constant(value, dtype)
    source = value.term
    term = source.astype(dtype)
    if source.kind == "b" and term.kind in "iu":
        assume(term, 0, 1)
    return term


def scalar_of(term: Term, kind: Kind) -> TracedNumber | TracedArray:
    """A term that has the kind's dtype, as a value of that kind."""
    is_numpy = isinstance(kind, np.dtype)
    return TracedArray.of(term, is_scalar=True) if is_numpy else python_number(term)


def converted(value: Any, kind: Kind) -> TracedNumber | TracedArray:
    """A scalar as a run-time value of the kind that `common_kind` chose."""
    return scalar_of(scalar_term(value, dtype_of_kind(kind)), kind)
