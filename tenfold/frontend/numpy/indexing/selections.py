"""Indexing by a mask whose values are only known when the function runs.

Picking the elements out takes a scan and a scatter, and ends a kernel. So at first a `Selection`
keeps every element, beside the mask, and storing it under the same mask is a `select`. It is
compacted into a real array when some use needs that.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from xdsl.ir import Operation, SSAValue
from xdsl.traits import Pure

from tenfold.dialect.kernel.accesses import LoadOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import is_static
from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.reductions import identity_of
from tenfold.dialect.tensor.references import ReadOp, root_of
from tenfold.dialect.types import INT64, Shape
from tenfold.frontend.numpy.byte_order import in_byte_order
from tenfold.frontend.numpy.indexing.keys import Key
from tenfold.frontend.numpy.indexing.nonzero import count_of, flatnonzero, nonzero
from tenfold.frontend.numpy.operands import as_array, as_operand, fitted, shape_of, supported
from tenfold.frontend.numpy.shapes.creation import copy_method
from tenfold.frontend.numpy.shapes.views import ravel, reshape, view_by
from tenfold.frontend.numpy.sizing import as_numbers
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.storage import is_carried
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import check, constant, select
from tenfold.frontend.tracer.reductions import reduce, scan
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import (
    OPERATORS,
    Method,
    Priority,
    Property,
    ShapedArray,
    compacted,
    dispatch,
)
from tenfold.lowering.analysis.aliasing import roots_written_by
from tenfold.pytree import leaves_of, map_leaves
from tenfold.runtime.arrays.memory import may_overlap
from tenfold.runtime.dtypes import kind_of


class Selection(ShapedArray):
    """`x[mask]`, held as all of `x` and the mask for as long as nothing needs its length.

    Its axis number `axis` has no known length. In `values`, the mask's axes are in its place.
    """

    __slots__ = ("_array", "_origin", "_scope", "axis", "mask", "values")
    PRIORITY = Priority.SELECTION

    def __init__(
        self,
        values: TracedArray,
        mask: TracedArray,
        axis: int,
        origin: tuple[Selection, Callable[[TracedArray], TracedArray]] | None = None,
    ) -> None:
        """A view has an `origin`: its base, and how to take the same view of that as an array."""
        super().__init__()
        self.values, self.mask, self.axis, self._origin = values, mask, axis, origin
        self._scope = current().scope
        self._array: TracedArray | None = None

    @property
    def is_lazy(self) -> bool:
        """Whether `values` may be used here. In a loop or a branch they could not be compacted."""
        is_own = self._array is None and self._scope is current().scope
        return is_own and (self._origin is None or self._origin[0].is_lazy)

    def compacted(self) -> TracedArray:
        """The array that it stands for from now on."""
        if self._array is None:
            # An arm of a branch takes ops until both arms are traced, and become regions.
            with current().within(self._scope if self._scope.block.parent is None else None):
                origin = self._origin
                self._array = origin[1](origin[0].compacted()) if origin else self._picked()
            self._array.classes = self.classes
        return self._array

    def intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        selections = [leaf for leaf in leaves_of((args, kwargs)) if type(leaf) is Selection]
        if all(selection.is_lazy for selection in selections):
            if function is operator.setitem and self is args[-1] and len(selections) == 1:
                return NotImplemented  # `write_masked` takes it as it is
            if (result := _call_lazily(self, function, args, kwargs)) is not NotImplemented:
                return result
        args, kwargs = map_leaves(compacted, (args, kwargs))
        return dispatch(function, *args, **kwargs)

    def _picked(self) -> TracedArray:
        picked, axis = flatnonzero(self.mask).term, self.axis
        shape = self.shape_with(picked.shape[0])
        source = reshape(self.values, self.shape_with(self.mask.size))
        # As with index arrays, the picked axis is outermost in memory.
        layout = Layout.dense(shape, [axis, *(n for n in source.layout.order if n != axis)])
        if 0 in source.shape:
            return in_byte_order(TracedArray.empty(supported(self.dtype), layout), self.dtype)
        index = TracedArray.of(picked)[(..., *[None] * self.inner_axes)].term
        indices = [index if n == axis else iota(shape, n) for n in range(self.ndim)]
        return in_byte_order(TracedArray.of(source.gather(indices), layout), self.dtype)

    def shape_with(self, length: Any) -> Shape:
        shape = self.values.shape
        return (*shape[: self.axis], length, *shape[self.axis + self.mask.ndim :])

    @property
    def shape(self) -> Shape:
        return self.shape_with(count_of(self.mask)) if self.is_lazy else self.compacted().shape

    @property
    def strides(self) -> Shape:
        return self.compacted().strides

    @property
    def ssa_values(self) -> list[SSAValue]:
        return self.compacted().ssa_values

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.values.ndim - self.mask.ndim + 1

    @property
    def inner_axes(self) -> int:
        """How many axes follow the one of unknown length."""
        return self.ndim - self.axis - 1

    @property
    def description(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape_with('?')))}]"

    @property
    def aligned_mask(self) -> Any:
        """The mask, shaped to broadcast against `values`."""
        return self.mask[(..., *[None] * self.inner_axes)]

    def aligned(self, operand: Any) -> Any:
        """What stands for `operand` beside `values`; None if that depends on the length."""
        if type(operand) is Selection:
            is_alike = (
                operand.inner_axes == self.inner_axes and operand.mask.shape == self.mask.shape
            )
            is_alike = is_alike and _are_same(operand.mask.term.value, self.mask.term.value)
            return operand.values if is_alike else None
        shape = shape_of(operand)
        if (axis := len(shape) - self.inner_axes - 1) < 0:
            return operand
        if shape[axis] != 1:
            return None
        return reshape(operand, (*shape[:axis], *[1] * self.mask.ndim, *shape[axis + 1 :]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.compacted().__array__(dtype, copy)

    def __len__(self) -> int:
        return len(self.values if self.axis else self.compacted())

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))


def _in_place(key: Key) -> Selection:
    """A selection whose values are a view of the indexed array."""
    assert key.mask is not None
    moved = range(key.position, key.position + key.mask.ndim)
    values = view_by(np.moveaxis, key.view, key.mask_axes, moved)
    return Selection(values, copy_method(key.mask, "K"), key.position)


def read_masked(key: Key) -> Selection:
    selection = _in_place(key)
    selection.values = copy_method(selection.values, "K")
    return selection


def write_masked(key: Key, value: Any) -> None:
    target = _in_place(key)
    view = target.values
    operand = value if type(value) is Selection else as_operand(value)
    if target.ndim == 1 and not key.has_ellipsis and getattr(operand, "ndim", 0) > 1:
        raise TypeError("NumPy boolean array indexing assignment requires a 0 or 1-d input")
    if (source := target.aligned(operand)) is None:
        values = operand.compacted() if type(operand) is Selection else as_array(operand)
        if not is_static(values.shape):
            mask = target.mask if target.mask.ndim else target.mask[None]
            view = view if target.mask.ndim else view_by(np.expand_dims, view, target.axis)
            view[(*[slice(None)] * target.axis, *nonzero(mask))] = values
            return
        source = _expanded(values, target)
    stored = fitted(source, view.shape, supported(view.dtype))
    view.assign(select(target.aligned_mask.term, stored, view.term))


def ranks(mask: TracedArray) -> TracedArray:
    """For each true element, how many come before it."""
    counts = scan("add", ravel(mask).term.astype(INT64), 0)
    return reshape(TracedArray.of(counts - 1), mask.shape)


def _expanded(values: TracedArray, target: Selection) -> Any:
    """Put each of the values, in turn, at the next place that the mask selects."""
    axis, mask = values.ndim - target.inner_axes - 1, target.mask
    count = reduce("add", mask.term.astype(INT64), range(mask.ndim))
    given = constant(values.shape[axis], INT64)
    message = "cannot assign {} input values to the {} output values where the mask is true"
    check(count == given, ValueError, message, given, count)
    return dispatch(np.take, values, ranks(mask), axis, mode="clip") if values.size else 0


def _are_same(first: SSAValue, second: SSAValue) -> bool:
    """Whether two values are computed in the same way, from memory that has not changed."""

    @cache
    def same(a: SSAValue, b: SSAValue) -> bool:
        one, other = a.owner, b.owner
        if a is b or not (isinstance(one, Operation) and isinstance(other, Operation)):
            return a is b
        if (one.name, one.properties, a.type) != (other.name, other.properties, b.type):
            return False
        if isinstance(one, ReadOp | GatherOp | LoadOp):
            root = root_of(one.operands[0])
            if root is not root_of(other.operands[0]) or _is_written_between(root, one, other):
                return False
        elif one.regions or len(one.results) > 1 or not one.has_trait(Pure):
            return False
        return len(one.operands) == len(other.operands) and all(
            map(same, one.operands, other.operands)
        )

    return same(first, second)


def _is_written_between(root: SSAValue, one: Operation, other: Operation) -> bool:
    block = current().builder.block
    if one.parent is not block or other.parent is not block:
        return True
    ops = list(block.ops)
    start, stop = sorted((ops.index(one), ops.index(other)))
    written = itertools.chain.from_iterable(map(roots_written_by, ops[start:stop]))
    return any(_may_overlap(root, target) for target in written)


def _may_overlap(a: SSAValue, b: SSAValue) -> bool:
    """Which inputs a written one overlaps is part of the signature."""
    inputs = {input.value: input.sample for input in current().inputs}
    if a is not b and a in inputs and b in inputs:
        return may_overlap(inputs[a], inputs[b])
    return a is b or is_carried(a) or is_carried(b)


# Calls on a selection. Those that do not need its length run on the full arrays behind it.


_MAKE_ALIKE = (np.zeros_like, np.ones_like, np.empty_like, np.full_like)
_ELEMENTWISE = {
    *(function for function, pure in OPERATORS.items() if pure is not operator.matmul),
    *(np.where, np.clip, np.round, np.around, np.fix, np.nan_to_num, np.isclose, np.sinc),
    *(np.real, np.imag, np.angle, np.isposinf, np.isneginf, np.astype, np.copy, np.asarray),
    *(*_MAKE_ALIKE, np.float32, np.float64),
    *map(Method, ("astype", "clip", "conj", "conjugate", "copy", "round")),
    *map(Property, ("real", "imag")),
}
_POWERS = (operator.pow, operator.ipow, np.power)
_REDUCTIONS = {
    function: name
    for name in ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all")
    for function in (getattr(np, name), Method(name))
} | {np.amin: "min", np.amax: "max", np.nansum: "nansum", np.nanmean: "nanmean"}


def _call_lazily(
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
