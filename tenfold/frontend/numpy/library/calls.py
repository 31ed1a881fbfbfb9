"""Traces a call of a library function into one `tenfold.library` op."""

from __future__ import annotations

import inspect
import sys
import types
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.syntax import printable
from tenfold.dialect.tensor.library import Array, LibraryOp
from tenfold.dialect.tensor.library_functions import FUNCTIONS, writes_operand
from tenfold.dialect.types import StaticShape, part_dtype
from tenfold.errors import TraceError
from tenfold.frontend.numpy.byte_order import in_byte_order
from tenfold.frontend.numpy.library.rules import RULES, Call, Extents, UpTo, replaced
from tenfold.frontend.numpy.operands import as_array, as_target, holds_traced, supported
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import raising
from tenfold.frontend.tracer.ir.terms import require_equal, size_up_to
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import (
    Traced,
    TracedFloat,
    TracedInt,
    TracedNumber,
    concrete_leaves,
)
from tenfold.pytree import leaves_of, map_leaves
from tenfold.runtime.call_arguments import ERRSTATE, Arguments, Slot
from tenfold.runtime.dtypes import kind_of
from tenfold.runtime.errstate import STATE
from tenfold.runtime.library_calls import CATCHING, function_named, results_in

# The parameters whose values may come with each call. All others are options, built into the IR.
_DATA = frozenset(
    """a A ab ar b c d e q v w x y keys sample element test_elements sorter kth bins range weights
    cond rcond tol atol rtol c_and_lower cb_and_lower lu_and_piv c_or_cr""".split()  # noqa: SIM905
)
# Ints here tend to follow the sizes of arrays, and so are kept out of the machine code's key.
_SIZES = ("n", "s", "kth", "bins")
# No data makes these raise, apart from floating-point errors.
_INFALLIBLE = frozenset(
    """sort argsort lexsort searchsorted isin unique prod cumprod det slogdet""".split()  # noqa: SIM905
)
_LITERALS = (type(None), bool, int, float, str)


def library_name(function: Any) -> str | None:
    """The name of a SciPy function that the op can call. SciPy is never imported here."""
    if type(function) is not types.FunctionType and type(function).__module__ != "uarray":
        return None
    for module in ("scipy.linalg", "scipy.fft"):
        name = f"{module}.{function.__name__}"
        members = vars(sys.modules[module]) if name in FUNCTIONS and module in sys.modules else {}
        if members.get(function.__name__) is function:
            return name
    return None


@cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(function_named(name))


def call_library(name: str, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(_signature(name).bind(*args, **kwargs).arguments)
    target = given.get("out")
    arguments = {
        key: _prepared(name, key, value) for key, value in given.items() if not writes_operand(key)
    }
    model, shapes = _foresee(name, arguments)
    trace = current()

    def call(callee: str, *first: Array) -> tuple[list[_Result], TracedArray]:
        results = [_Result(*pair) for pair in zip(results_in(model), shapes, strict=True)]
        length = TracedArray.empty(np.dtype(np.int64), Layout.dense(()))
        last = [_placed(length)] if any(result.bound is not None for result in results) else []
        _emit(name, callee, arguments, [*first, *(result.out for result in results), *last])
        return results, length

    if catcher := trace.hooks and trace.flow.catcher(*_errors_of(name, arguments)):
        ok = TracedArray.empty(np.dtype(bool), Layout.dense(()))
        results, length = call(CATCHING + name, _placed(ok))
        catcher(ok.term.scalar(), None)
    if not catcher or trace.open_gradients:  # a gradient needs a call that is sure to have results
        results, length = call(name)

    bounds = [result.bound for result in results if result.bound is not None]
    extent = size_up_to(length.term.scalar(), bounds[0]) if bounds else None
    values = iter([result.value(extent) for result in results])
    value = map_leaves(lambda leaf: None if leaf is None else next(values), model)
    if target is None:
        return value
    message, out = "output array has wrong shape.", as_target(target)
    if not require_equal(out.shape, value.shape, message):
        raise ValueError(message)
    np.empty(0, value.dtype).astype(out.dtype, casting="same_kind")  # raises as NumPy does
    out.assign(value.term)
    return target


def _errors_of(name: str, arguments: dict[str, Any]) -> list[type[Exception]]:
    """What a call may raise on some data, although it works on samples."""
    module, _, function = name.rpartition(".")
    errors: list[type[Exception]] = [FloatingPointError] if raising() else []
    is_sized = _are_static(arguments) and not any(holds_traced(arguments.get(k)) for k in _SIZES)
    if is_sized and (module.endswith("fft") or (function in _INFALLIBLE and "scipy" not in module)):
        return errors
    if module == "numpy.linalg" and is_sized:
        return [*errors, np.linalg.LinAlgError]
    return [*errors, ValueError, Warning, *[IndexError] * (module == "numpy" and not is_sized)]


def _prepared(function: str, name: str, value: Any) -> Any:
    """Literals, traced arrays and traced Python numbers, in tuples and lists."""
    purpose = f"passing it as `{name}` to `{function}`"

    def literal(leaf: Any) -> Any:
        leaf = concrete_leaves(leaf, purpose)
        if isinstance(leaf, np.ndarray | np.generic | range):
            leaf = np.asarray(leaf).tolist()
        if any(type(item) not in _LITERALS for item in leaves_of(leaf)):
            refuse(
                f"`{function}` cannot take a {type(leaf).__name__} as `{name}` here",
                "Pass arrays, numbers and strings, or make this call outside.",
            )
        return leaf

    def size(leaf: Any) -> Any:
        if isinstance(leaf, Traced) and not leaf.has_value:
            number = as_array(leaf)
            if not number.ndim and number.dtype.kind in "iu":
                return TracedInt(number.term.scalar().astype(np.int64))
        return literal(leaf)

    def data(leaf: Any) -> Any:
        if leaf.__class__ is bool or (name == "bins" and not _has_axes(leaf)):
            return literal(leaf)
        if leaf.__class__ in (int, float, complex):
            return leaf
        is_array = isinstance(leaf, Traced | np.ndarray | np.generic | range)
        return as_array(leaf) if is_array else literal(leaf)

    if name not in _DATA:
        return _in_plain_containers(map_leaves(size if name in _SIZES else literal, value))
    is_row = type(value) in (tuple, list) and not any(map(_has_axes, value))
    if name != "range" and holds_traced(value) and (is_row or name in ("a", "x")):
        return as_array(value)
    return _in_plain_containers(map_leaves(data, value))


def _has_axes(value: Any) -> bool:
    return isinstance(value, tuple | list | range) or bool(getattr(value, "ndim", 0))


def _in_plain_containers(value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return value
    return (list if isinstance(value, list) else tuple)(map(_in_plain_containers, value))


def _native(array: TracedArray) -> TracedArray:
    """A byte-swapped or misaligned array is in pieces for the IR, and so is copied."""
    is_whole = array.storage.memory.dtype == part_dtype(array.dtype)
    return array if is_whole else TracedArray.of(array.term)


def _split(name: str, arguments: Mapping[str, Any]) -> Arguments:
    """The leading arrays go by position, which some functions insist on."""
    named, positional = dict(arguments), []
    for key, parameter in _signature(name).parameters.items():
        value = named.get(key)
        is_array = isinstance(value, np.ndarray) or (type(value) is Slot and not value.conversion)
        if parameter.kind is parameter.KEYWORD_ONLY or not is_array:
            break
        positional.append(named.pop(key))
    return Arguments(tuple(positional), named)


def _foresee(name: str, arguments: dict[str, Any]) -> tuple[Any, list[Extents]]:
    """What the function gives for samples, and the shapes that it will give for the arguments."""
    function, signature = function_named(name), _signature(name)

    def attempt(values: dict[str, Any]) -> tuple[Any, list[Extents]]:
        split = _split(name, values)
        model = quietly(function, *split.positional, **split.named)
        return model, [np.shape(result) for result in results_in(model)]

    is_static = _are_static(arguments) and not any(
        holds_traced(arguments.get(key)) for key in ("n", "s")
    )
    defaults = {key: parameter.default for key, parameter in signature.parameters.items()}
    model = None
    if (rule := RULES.get(name)) is not None:
        try:
            small = small_samples(arguments)
            model, sampled = attempt(small | rule.fit(small))
        except TraceError:
            raise
        except Exception:
            if not is_static:
                raise
        if model is None:  # with the real sizes, it either works or gives the right message
            model, sampled = attempt(whole_samples(arguments))
            return model, list(rule.shapes(Call(defaults | arguments, sampled)) or sampled)
        if (shapes := rule.shapes(Call(defaults | arguments, sampled))) is not None:
            return model, list(shapes)
    if not is_static:
        refuse(
            f"`{name}`, called in this way, needs extents that are known while compiling",
            "Pass it arrays of a fixed shape, or make this call outside.",
        )
    return attempt(whole_samples(arguments))


class _Result:
    """The memory for one result, in the order in which the function lays it out."""

    def __init__(self, model: Any, shape: Extents) -> None:
        self._model, sample = model, np.asarray(model)
        axes = [axis for axis, extent in enumerate(shape) if isinstance(extent, UpTo)]
        self._axis = axes[0] if axes else None
        self.bound = shape[axes[0]].bound if axes else None
        room = replaced(shape, axes[0], self.bound) if axes else shape
        order = None if sample.flags.c_contiguous else Layout(sample.shape, sample.strides).order
        self._array = TracedArray.empty(supported(sample.dtype), Layout.dense(room, order))
        self.out = _placed(self._array, self._axis)

    def value(self, length: Any) -> Any:
        array, kind = self._array, type(self._model)
        if self._axis is not None:
            layout = array.layout
            shape = replaced(layout.shape, self._axis, length)
            filled = array.with_layout(Layout(shape, layout.strides, layout.offset))
            # A view would keep all the room alive, and have gaps between its rows.
            array = TracedArray.of(filled.term, Layout.dense(shape, layout.order))
        if kind is bool:  # an option that is handed back
            return self._model
        if kind in (int, float):
            return (TracedInt if kind is int else TracedFloat)(array.term.scalar())
        return in_byte_order(array, self._model.dtype) if kind is np.ndarray else array[()]


def _placed(array: TracedArray, partial_axis: int | None = None) -> Array:
    return Array.of(array.readable(), array.layout, array.dtype.kind == "c", partial_axis)


def _emit(name: str, callee: str, arguments: Mapping[str, Any], outs: list[Array]) -> None:
    trace, ins = current(), list[Array]()

    def slot(key: str, leaf: Any) -> Any:
        if isinstance(leaf, TracedArray):
            ins.append(_placed(_native(leaf)))
            return Slot(len(ins) - 1)
        is_size = key in _SIZES and type(leaf) is int and 0 <= leaf < 2**63
        if isinstance(leaf, Traced) or type(leaf) is complex or is_size:
            ins.append(_placed(as_array(leaf)))
            return Slot(len(ins) - 1, leaf.__class__)
        return leaf

    slots = {key: map_leaves(partial(slot, key), value) for key, value in arguments.items()}
    if raising() or STATE.get() is not trace.guards.errstate:  # or else the caller's state serves
        slots[ERRSTATE] = raising()
    trace.prepare_to_raise()
    place = printable(str(trace.location))
    trace.builder.insert(LibraryOp.of(callee, _split(name, slots), place, ins, outs))


# Calls of the real function on harmless samples, which show the dtypes and structure of its results


# The results' shapes follow from these, so their samples are never made smaller.
_WHOLE = ("bins",)
# Where the usual samples would be refused, all elements have this value.
_FILLS = {"weights": 1, "w": 1, "range": 0}
_FIRST_COLUMNS = ("c", "c_or_cr")


def _arrays_in(arguments: Mapping[str, Any]) -> list[TracedArray]:
    return [leaf for leaf in leaves_of(dict(arguments)) if isinstance(leaf, TracedArray)]


def _are_static(arguments: Mapping[str, Any]) -> bool:
    return all(type(n) is int for array in _arrays_in(arguments) for n in array.layout.shape)


def small_samples(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Extents keep their order, so that the function finds the same fault with the shapes."""
    extents = {n for array in _arrays_in(arguments) for n in array.layout.shape} - {0, 1}
    if _are_static(arguments):
        small = {extent: rank + 2 for rank, extent in enumerate(sorted(extents))}
    else:
        small = dict.fromkeys(extents, 2)
    return _samples(arguments, lambda extent: small.get(extent, extent))


def whole_samples(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return _samples(arguments, lambda extent: extent)


def _samples(arguments: Mapping[str, Any], resize: Callable[[Any], int]) -> dict[str, Any]:
    def sample(name: str, leaf: Any) -> Any:
        if isinstance(leaf, TracedArray):
            shape = tuple(
                n if name in _WHOLE and type(n) is int else resize(n) for n in leaf.layout.shape
            )
            order = leaf.layout.order
            array = np.empty([shape[axis] for axis in order], leaf.dtype)
            array = array.transpose(np.argsort(order))
            array[...] = _values(name, shape, kind_of(leaf.dtype))
            return array
        if isinstance(leaf, TracedNumber):
            return leaf.TYPE(_FILLS.get(name, 0.5))
        return type(leaf)(0) if name == "range" and type(leaf) in (int, float) else leaf

    return {
        name: map_leaves(lambda leaf, name=name: sample(name, leaf), value)  # type: ignore[misc]
        for name, value in arguments.items()
    }


def _values(name: str, shape: StaticShape, kind: str) -> Any:
    """Valid as a matrix to factorise, as quantiles, as the edges of bins or as indices."""
    if name in _FILLS:
        return _FILLS[name]
    if name in _FIRST_COLUMNS and shape:
        return np.eye(1, shape[-1])[0]
    if len(shape) >= 2 and name not in _WHOLE:
        return np.eye(*shape[-2:], dtype=bool)
    if kind not in "fc":
        return 0
    return np.linspace(0.25, 0.75, shape[-1]) if shape else 0.5


def quietly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return function(*args, **kwargs)
