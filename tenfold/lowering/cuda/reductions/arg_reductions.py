"""Find the place of a maximum or a minimum in one pass.

The tensor stage finds the extreme, and then searches for it. A value and its place fit in one
64-bit key, which threads combine as they do any maximum.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase_unused
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.expr import Formula
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.keys import KEY, KEYED, KeyOp
from tenfold.dialect.tensor.reductions import ReduceOp, identity_of
from tenfold.dialect.tensor.reindexing import IotaOp, ReindexOp
from tenfold.dialect.tensor.values import ConvertOp, ItemOp, constant_value
from tenfold.dialect.types import Shape, dtype_of, extents_of, kind_of
from tenfold.lowering.analysis.tensors import View, is_tensor
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops

_PLACE, WORD = np.dtype(np.int32), np.dtype(np.uint32)


@dataclass(frozen=True)
class KeyArgReductionsPass(FunctionPass):
    """min(select(x == max(x) | x != x, i, nowhere))  ->  ~low_word(max(key(x) | ~i))

    It serves values of up to 32 bits. A minimum is the maximum of the negated values.
    """

    name = "tenfold-cuda-key-arg-reductions"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, ReduceOp) and op.parent is not None and is_tensor(op.input):
                _use_keys(op)


def operands_of(value: SSAValue, primitive: str) -> Sequence[SSAValue]:
    """Empty unless this primitive computes the value."""
    op = value.owner
    return op.operands if isinstance(op, Operation) and loops.computes(op, primitive) else ()


def _use_keys(search: ReduceOp) -> None:
    is_least_place = search.combiner.data == "minimum" and dtype_of(search.input.type) == _PLACE
    if not (is_least_place and (choice := operands_of(search.input, "select"))):
        return
    (is_extreme, place, nowhere), axes = choice, search.axes.get_values()
    extreme = _extreme_sought(is_extreme, axes)
    if (
        extreme is None
        or constant_value(nowhere, through_broadcast=True) != identity_of("minimum", _PLACE)
        or not _counts_along(place, axes)
    ):
        return
    cursor = Cursor.before(search)
    x = Formula(cursor, extreme.input)
    x = x.astype(next(dtype for dtype in KEYED if dtype.kind == kind_of(x.dtype)))
    if extreme.combiner.data == "minimum":
        x = -x if x.dtype.kind == "f" else ~x
    high = Formula(cursor, cursor.value(KeyOp.of(x.value, KEY)))
    keys = high | (~Formula(cursor, place)).astype(WORD).astype(KEY)
    first = ~keys.reduce("maximum", axes).astype(_PLACE)
    search.result.replace_all_uses_with(first.value)
    erase_unused(search)


def _extreme_sought(test: SSAValue, axes: Sequence[int]) -> ReduceOp | None:
    """The `max(x)` in `x == max(x)`, where a float is also tested for NaN."""
    test, is_nan = operands_of(test, "bitwise_or") or (test, None)
    if not (compared := operands_of(test, "equal")):
        return None
    x, spread = compared
    dtype, shape = dtype_of(x.type), extents_of(x)
    is_float = kind_of(dtype) == "f"
    if is_float != (is_nan is not None) or dtype.itemsize > 4:
        return None
    if is_nan is not None and tuple(operands_of(is_nan, "not_equal")) != (x, x):
        return None
    source, layout = _beneath_views(spread)
    extreme = source.owner
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    is_own = (
        isinstance(extreme, ReduceOp)
        and extreme.combiner.data in ("maximum", "minimum")
        and (extreme.input, extreme.axes.get_values()) == (x, axes)
        and layout.same_elements(_counting(shape, kept))
    )
    return extreme if is_own and isinstance(extreme, ReduceOp) else None


def _counts_along(place: SSAValue, axes: Sequence[int]) -> bool:
    """Whether it is each element's position, in C order, among those that it is reduced with."""
    if not isinstance(conversion := place.owner, ConvertOp):
        return False
    source, layout = _beneath_views(conversion.input)
    if not isinstance(iota := source.owner, IotaOp):
        return False
    if source is conversion.input:
        layout = _counting(iota.shape, [iota.axis.data])
    elif len(iota.shape) > 1:
        return False
    return layout.same_elements(_counting(extents_of(place), axes))


def _counting(shape: Shape, axes: Sequence[int]) -> Layout:
    """Dense along these axes, and repeated along the others."""
    strides = iter(Layout.dense(tuple(shape[axis] for axis in axes)).strides)
    return Layout(shape, tuple(next(strides) if a in axes else 0 for a in range(len(shape))))


def _beneath_views(value: SSAValue) -> tuple[SSAValue, Layout]:
    """Through one view, and the reshapes below it. The layout is over the source in C order."""
    layout = Layout.dense(extents_of(value))
    if isinstance(view := value.owner, View):
        value, layout = view.input, view.layout
    while isinstance(op := value.owner, ItemOp) or (
        isinstance(op, ReindexOp) and op.layout.same_elements(Layout.dense(op.shape))
    ):
        value = op.operands[0]
    return value, layout
