"""NumPy's functions and Python's operators on tagged scalars (`tracer/tags.py`).

An operation that can tell their types apart is a branch on the tag. The others take the payload,
so `total += x[i]` costs the same after `total = 0` as after `total = np.float64(0)`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tenfold.dialect.types import BOOL
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.ir.terms import Term, constant, excusing, select
from tenfold.frontend.tracer.scalar_kinds import FLOAT, is_python_number
from tenfold.frontend.tracer.tags import Tag, tag_of, types_of, untagged
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import for_each_type, switch
from tenfold.frontend.tracer.values import (
    COMPARISONS,
    OPERATORS,
    Method,
    Property,
    Traced,
    dispatch,
)
from tenfold.pytree import leaves_of, map_leaves, substituted
from tenfold.runtime.dtypes import kind_of

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_COMPARISONS = {getattr(operator, name) for name in COMPARISONS}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_LOGICAL = (operator.and_, operator.or_, operator.xor)
# These promote as operators do. Other functions make an array of a number first.
_PROMOTE_WEAKLY = {np.where, np.clip, Method("clip"), np.result_type, np.isclose, np.allclose}
# These take an integer for its value, where others take it as a size or a position.
_MAKE_ARRAYS = {
    *(np.array, np.asarray, np.full, np.stack, np.hstack, np.concatenate, np.append),
    *(np.atleast_1d, np.dot),
}


def call_on_tagged(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    arguments = args, kwargs
    if type(function).__hash__ is None:
        return _on_payloads(function, arguments)
    is_elementwise = function in OPERATORS or isinstance(function, np.ufunc)
    if (is_elementwise or function in _PROMOTE_WEAKLY) and any(map(_lists_tagged, args)):
        arrays = (dispatch(np.array, arg) if _lists_tagged(arg) else arg for arg in args)
        return dispatch(function, *arrays, **kwargs)  # a list's items are not weak
    if function in OPERATORS and all(map(_is_numeric, args)):
        result = _operate(function, args)
    elif isinstance(function, np.ufunc) or function in _PROMOTE_WEAKLY:
        operands = args[: function.nin] if isinstance(function, np.ufunc) else arguments
        is_alike = _promote_alike(function, list(filter(_is_numeric, leaves_of(operands))))
        result = _on_payloads(function, arguments) if is_alike else NotImplemented
    elif function is operator.getitem or function is operator.setitem:
        result = NotImplemented if _needs_integer(*args) else _on_payloads(function, arguments)
    else:
        return _call_on_arrays(function, arguments)
    if result is not NotImplemented:
        return result
    number = next(filter(tag_of, leaves_of(arguments)))

    def call(option: Any) -> Any:
        given, named = substituted(arguments, number, option)
        return dispatch(_on_number(function, given), *given, **named)

    return for_each_type(number, call)


def _lists_tagged(value: Any) -> bool:
    return issubclass(type(value), list | tuple) and any(map(tag_of, leaves_of(value)))


def _on_number(function: Any, args: Sequence[Any]) -> Any:
    """The operator to apply. Python's numbers have no in-place ones."""
    return OPERATORS.get(function, function) if args and is_python_number(args[0]) else function


def _on_payloads(function: Any, arguments: Arguments) -> Any:
    args, kwargs = map_leaves(untagged, arguments)
    return dispatch(function, *args, **kwargs)


def _needs_integer(array: Any, key: Any, value: Any = None) -> bool:
    """Whether indexing takes as an integer a number whose payload is a float."""
    is_stored = (tag := tag_of(value)) and tag.whole is not None and array.dtype.kind in "iu"
    return bool(is_stored) or any(_is_inexact(n) for n in leaves_of(key) if tag_of(n))


def _is_inexact(number: Any) -> bool:
    return kind_of(number.term.dtype) in "fc"


# NumPy's promotion


def _is_numeric(value: Any) -> bool:
    return is_python_number(value) or isinstance(value, np.ndarray | np.generic)


def _possible_types(operand: Any) -> list[Any]:
    is_scalar = scalar_kinds.kind_of_scalar(operand) is not None
    return tags.in_order(types_of(operand)) if is_scalar else [operand.dtype]


def _own_type(operand: Any) -> Any:
    return tags.payload_type(operand) if tag_of(operand) else _possible_types(operand)[0]


def _promoted(function: Any, types: Iterable[Any]) -> Any:
    """The dtypes in which NumPy computes a function on operands of these types."""
    try:
        if isinstance(function, np.ufunc):
            given = (kind if kind in (int, float, complex) else np.dtype(kind) for kind in types)
            return function.resolve_dtypes((*given, *[None] * function.nout))
        return np.result_type(*(kind(0) if _is_python(kind) else kind for kind in types))
    except TypeError:
        return TypeError


def _is_python(kind: Any) -> bool:
    return isinstance(kind, type) and kind in scalar_kinds.DTYPES


def _promote_alike(function: Any, operands: Sequence[Any]) -> bool:
    own = _promoted(function, map(_own_type, operands))
    combinations = itertools.product(*map(_possible_types, operands))
    return all(_are_same(_promoted(function, types), own) for types in combinations)


def _are_same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and bool(a == b)


def _call_on_arrays(function: Any, arguments: Arguments) -> Any:
    """Branch on the dtype that an argument has as an array, however many numbers it holds."""
    args, kwargs = arguments
    is_member = isinstance(function, Method | Property)
    is_numpy = (getattr(function, "__module__", None) or "").startswith(("numpy", "scipy"))
    for argument in (*args[is_member:], *kwargs.values()) if is_member or is_numpy else ():
        operands = list(filter(_is_numeric, leaves_of(argument)))
        numbers = list(filter(tag_of, operands))
        if not numbers or not (function in _MAKE_ARRAYS or any(map(_is_inexact, numbers))):
            continue
        own = np.result_type(*map(_own_type, operands))
        if list(dtypes := _joint_dtypes(operands)) != [own]:
            return switch(dtypes, partial(_call_in_dtype, function, arguments, numbers), own)
    return _on_payloads(function, arguments)


def _joint_dtypes(operands: Sequence[Any]) -> dict[np.dtype, Term]:
    """Each dtype that an array of them may have, with its condition."""
    fixed = (_own_type(operand) for operand in operands if not tag_of(operand))
    dtypes = {np.result_type(BOOL, *fixed): constant(True, BOOL)}
    for tag in filter(None, map(tag_of, operands)):
        pairs = itertools.product(dtypes.items(), tags.in_order(tag.types))
        dtypes = tags.by_dtype(
            (np.result_type(d, t), holds & tag.holds(t)) for (d, holds), t in pairs
        )
    return dtypes


def _call_in_dtype(function: Any, arguments: Arguments, numbers: list[Any], dtype: np.dtype) -> Any:
    def converted(leaf: Any) -> Any:
        is_chosen = any(leaf is number for number in numbers)
        return tags.variant(leaf, tags.type_of_kind(dtype)) if is_chosen else leaf

    args, kwargs = map_leaves(converted, arguments)
    return dispatch(function, *args, **kwargs)


# Operators


def _operate(function: Any, operands: tuple[Any, ...]) -> Any:
    """On the payloads; NotImplemented unless that gives the right value for all types."""
    pure, own = OPERATORS[function], _promoted(None, map(_own_type, operands))
    is_rounded = any((tag := tag_of(o)) and tag.whole is not None for o in operands)
    in_python = []
    for types in itertools.product(*map(_possible_types, operands)):
        if all(map(_is_python, types)):
            in_python.append(types)
            is_alike = _computes_alike(pure, types, own, operands)
        else:
            is_alike = _are_same(dtype := _promoted(None, types), own)
            # Integers compare by value, whatever their dtypes.
            is_exact = dtype is not TypeError and dtype.kind in "biu" and not is_rounded
            is_alike |= pure in _COMPARISONS and is_exact and _holds_integers(own)
        if not is_alike:
            return NotImplemented
    if pure in _COMPARISONS:
        if is_rounded and in_python:
            return NotImplemented
        outcomes = [(types, False) for types in in_python]
    else:
        outcomes = [(types, _with_checks(pure, types, operands)) for types in in_python]
        is_float = kind_of(own) == "f"
        if any(
            n is None or (is_float and tags.is_wide(tags.stride_magnitude(n))) for _, n in outcomes
        ):
            return NotImplemented
    result = _on_payloads(function, (operands, {}))
    is_constant = not isinstance(result, Traced)  # as a comparison may be, by its operands' ranges
    return result if is_constant or not outcomes else _tagged_result(result, operands, outcomes)


def _holds_integers(dtype: Any) -> bool:
    return dtype is not TypeError and (dtype.kind in "biu" or dtype == FLOAT)


def _computes_alike(function: Any, types: Sequence[type], dtype: Any, operands: Any) -> bool:
    """Whether Python's numbers give the value that `dtype` gives, if they raise no error."""
    widest = tags.in_order(types)[-1]
    if (
        dtype is TypeError
        or function in (divmod, operator.matmul)
        or any(map(scalar_kinds.is_huge, operands))
    ):
        return False
    if function in _COMPARISONS:
        is_narrow = kind_of(dtype) == "f" and dtype != FLOAT
        return not is_narrow and (dtype.kind != "c" or function in (operator.eq, operator.ne))
    if widest is bool:
        return dtype == BOOL if function in _LOGICAL else False
    if widest is int and dtype == FLOAT:  # other operators could give -0.0
        return function in (operator.add, operator.sub, operator.truediv)
    is_typed_by_value = widest is int and function is operator.pow
    return scalar_kinds.DTYPES[widest] == dtype and not is_typed_by_value


def _with_checks(function: Any, types: Sequence[type], operands: Sequence[Any]) -> Any:
    """Python's result on these types, with errors only if they hold. None if it always raises."""
    trace = current()
    pairs = list(zip(operands, types, strict=True))
    divisor, operations = operands[-1], trace.operations
    is_known = function in _DIVISIONS and isinstance(divisor, Traced) and divisor.host is not None

    def excuse(error: type[Exception]) -> Term:
        if is_known and error is ZeroDivisionError and divisor != 0:  # that is guarded
            return constant(True, BOOL)
        return ~_all_hold(operands, types).scalar()

    try:
        with excusing(excuse):
            result = function(*(tags.variant(o, kind) if tag_of(o) else o for o, kind in pairs))
    except (ArithmeticError, TypeError, ValueError):
        result = None
    trace.operations = operations  # only the checks are used
    return result


def _all_hold(operands: Sequence[Any], types: Sequence[type]) -> Term:
    pairs = zip(operands, types, strict=True)
    return reduce(operator.and_, (o.tag.holds(kind) for o, kind in pairs if tag_of(o)))


def _tagged_result(
    payload: Traced, operands: Sequence[Any], outcomes: Sequence[tuple[Sequence[type], Any]]
) -> Any:
    """Tag a payload. `outcomes` has a result of the right type for each mix of Python's types."""
    has_numpy = not all(_is_python(kind) for o in operands for kind in _possible_types(o))
    types, code = {tags.payload_type(payload)} if has_numpy else set(), tags.code_of(payload)
    for given, outcome in outcomes:
        types.add(tags.payload_type(outcome))
        code = select(_all_hold(operands, given), tags.code_of(outcome), code)
    reach = max(tags.stride_magnitude(outcome) for _, outcome in outcomes)
    return tags.tagged(payload, Tag(frozenset(types), code, reach))
