"""Turning what users pass into traced arrays and terms, and choosing the layout of a result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout, spacing_of
from tenfold.dialect.types import Shape, is_supported
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import constant_array
from tenfold.frontend.tracer.encoded import Encoded
from tenfold.frontend.tracer.inputs import packed
from tenfold.frontend.tracer.ir.bounds import may_broadcast
from tenfold.frontend.tracer.ir.terms import Term, check, constant, require_equal
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.plan import WrongType
from tenfold.frontend.tracer.scalar_kinds import fits
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import (
    Traced,
    TracedComplex,
    TracedFloat,
    TracedInt,
    TracedNumber,
    dispatch,
)
from tenfold.pytree import leaves_of

# A Python scalar is weak: it takes the dtype of the arrays that it meets.
Weak = int | float | complex | TracedNumber
Operand = TracedArray | Weak


def supported(dtype: Any) -> np.dtype:
    """The dtype in native byte order, if tenfold can compute in it."""
    native: np.dtype = np.dtype(dtype)
    native = native if native.isnative else native.newbyteorder("=")
    if not is_supported(native):
        refuse(
            f"the dtype {native} is not supported",
            "Use bool, an integer type, float16, bfloat16, float32, float64, complex64 or "
            "complex128.",
        )
    return native


def is_weak(value: Any) -> bool:
    return type(value) in (int, float, complex, TracedInt, TracedFloat, TracedComplex)


def as_operand(value: Any) -> Operand:
    return value if is_weak(value) else as_array(value)


def as_array(value: Any) -> TracedArray:
    """What `np.asarray` would give, except that a NumPy scalar stays one."""
    if isinstance(value, TracedArray):
        return value
    if isinstance(value, TracedNumber):
        return TracedArray.of(value.term)
    if isinstance(value, Encoded):
        supported(value.dtype)
    if isinstance(value, list | tuple) and holds_traced(value):
        whole = packed(value)
        return _from_sequence([as_array(item) for item in value]) if whole is None else whole
    if (
        isinstance(value, np.ndarray)
        and type(value) is not np.ndarray
        and not isinstance(value, Traced)
    ):
        refuse(f"a {type(value).__name__} is not supported", "Use a plain ndarray.")
    if not isinstance(value, np.ndarray | np.generic | Traced) and _overrides_numpy(type(value)):
        refuse(
            f"a {type(value).__name__} has its own meaning for NumPy's functions",
            "Pass the ndarray inside it, or use it outside the compiled function.",
        )
    array = np.asarray(value)
    if array.dtype.kind in "OSU" and array.ndim == 0 and type(value) is not int:
        current().refuse(
            f"an operand of type '{type(value).__name__}' is not supported",
            "Use numbers, such as np.nan for None.",
            WrongType,
        )
    supported(array.dtype)
    return constant_array(array)


def _overrides_numpy(kind: type) -> bool:
    """Whether a user's class does. A Tensor converts, and a proxy has a refusal of its own."""
    hooks = (getattr(kind, f"__array_{name}__", None) for name in ("ufunc", "function", "priority"))
    return any(hook is not None for hook in hooks) and is_user_class(kind)


def holds_traced(value: Any) -> bool:
    if isinstance(value, Traced):
        return True
    return isinstance(value, list | tuple) and any(map(holds_traced, value))


def _from_sequence(items: list[TracedArray]) -> TracedArray:
    message, shape = "setting an array element with a sequence of unequal shapes", items[0].shape
    if not all(require_equal(item.shape, shape, message) for item in items):
        raise ValueError(message)
    dtype = supported(np.result_type(*(item.dtype for item in items)))
    whole = TracedArray.empty(dtype, Layout.dense((len(items), *shape)))
    step, *strides = whole.layout.strides
    for row, item in enumerate(items):
        whole.with_layout(Layout(shape, tuple(strides), row * step)).assign(item.term)
    return whole


def shape_of(operand: Operand) -> Shape:
    return operand.shape if isinstance(operand, TracedArray) else ()


def promotion_type(operand: Operand) -> Any:
    """What NumPy's promotion should see: a dtype, or the Python type of a weak scalar."""
    return operand.dtype if isinstance(operand, TracedArray) else operand.__class__


def specimens(*operands: Operand) -> tuple[Any, ...]:
    """Zeros that promote as the operands do.

    Dtypes would not: NumPy moves them to the front, and bfloat16's promotion depends on the order.
    """
    kinds = (promotion_type(operand) for operand in operands)
    return tuple(kind(0) if isinstance(kind, type) else np.zeros(1, kind) for kind in kinds)


def result_type(*operands: Operand) -> np.dtype:
    return supported(np.result_type(*specimens(*operands)))


def term_in(operand: Operand, dtype: np.dtype) -> Term:
    if isinstance(operand, TracedComplex):
        np.array(1j, dtype)  # raises, as NumPy does, where the imaginary part would be lost
    if isinstance(operand, TracedInt) and dtype.kind != "b":
        return _int_in(operand, dtype)
    if isinstance(operand, TracedArray | TracedNumber):
        return operand.term.astype(dtype)
    return constant(operand, dtype)


def fitted(value: Any, shape: Shape, dtype: np.dtype) -> Term:
    """The term that assigning `value` to an array of this shape and dtype stores."""
    if isinstance(value, list | tuple):
        check_ints_fit(value, dtype)
    operand = as_operand(value)
    given = shape_of(operand)
    extra = len(given) - len(shape)
    message = "could not broadcast an input array that has more axes than its target"
    if extra > 0 and require_equal(given[:extra], (1,) * extra, message):
        operand = as_array(dispatch(np.squeeze, operand, tuple(range(extra))))
    if not may_broadcast(shape_of(operand), shape):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    return term_in(operand, dtype)


def check_ints_fit(value: Any, dtype: Any) -> None:
    """NumPy casts an array, but a Python int, even in a list, must fit."""
    if dtype is not None and np.dtype(dtype).kind in "iu":
        for leaf in leaves_of(value):
            if type(leaf) is TracedInt:
                _int_in(leaf, supported(dtype))


def _int_in(number: Any, dtype: np.dtype) -> Term:
    if dtype.kind not in "iu":
        return number.term.astype(float).astype(dtype)
    if not fits(number, dtype):
        limits = np.iinfo(dtype)
        inside = (number >= limits.min) & (number <= limits.max)
        if isinstance(inside, TracedNumber):
            message = f"Python integer {{}} out of bounds for {dtype}"
            check(inside.term, OverflowError, message, number.term)
        elif not inside:
            raise OverflowError(f"Python integer {number} out of bounds for {dtype}")
    return number.term.astype(dtype)


def layout_like(array: TracedArray, order: str | None, shape: Shape | None = None) -> Layout:
    """The layout of a copy of `array`, for one of NumPy's orders C, F, A and K."""
    shape = array.shape if shape is None else shape
    order = _order(order, "K")
    is_c = array.is_contiguous("C")
    if order == "K" and not is_c and len(shape) == array.ndim:
        return Layout.dense(shape, array.layout.order)
    return ordered_layout(
        shape, "F" if order == "A" and not is_c and array.is_contiguous("F") else order
    )


def ordered_layout(shape: Shape, order: str | None) -> Layout:
    return Layout.dense(shape, range(len(shape))[::-1] if _order(order, "C") == "F" else None)


def _order(order: str | None, default: str) -> str:
    if order is not None and str(order).upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return (order or default).upper()


def result_layout(operands: Sequence[Operand], shape: Shape, order: str | None = "K") -> Layout:
    """The layout that NumPy's iterator gives the result of an elementwise function."""
    arrays = [operand for operand in operands if isinstance(operand, TracedArray)]
    order = _order(order, "K")
    if order == "A" and all(array.is_contiguous("F") for array in arrays):
        order = "F"
    if order != "K" or len(shape) < 2:
        return ordered_layout(shape, order)

    steps = [
        (0,) * (len(shape) - array.ndim)
        + tuple(
            spacing_of(s) * (n not in (0, 1))
            for n, s in zip(array.shape, array.layout.strides, strict=True)
        )
        for array in arrays
    ]
    # An axis moves inside another only if every operand that steps along both agrees.
    inner_first: list[int] = []
    for axis in reversed(range(len(shape))):
        place = len(inner_first)
        for position, other in reversed(list(enumerate(inner_first))):
            votes = [step[axis] < step[other] for step in steps if step[axis] and step[other]]
            if not all(votes):
                break
            place = position if votes else place
        inner_first.insert(place, axis)
    return Layout.dense(shape, inner_first[::-1])


def as_target(out: Any) -> TracedArray:
    if not isinstance(out, np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    if not isinstance(out, TracedArray):
        refuse(
            "this writes a traced value into an array that tenfold does not track",
            "Make that array with np.array(...), np.zeros(...) or np.empty(...).",
        )
    out.require_writeable("output array")
    return out
