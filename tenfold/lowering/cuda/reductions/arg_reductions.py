"""Arg-reductions in one pass.

The tensor stage finds the extreme, and then searches for it. A value and its index fit in one
64-bit key, which threads combine as they do any maximum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects import scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tenfold.dialect.attributes import Reduction
from tenfold.dialect.builder import Cursor, erase_unused
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.expr import Formula
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.keys import KEY, KEYED, KeyOp
from tenfold.dialect.tensor.reductions import ReduceOp, identity_of
from tenfold.dialect.tensor.reindexing import IotaOp, ReindexOp
from tenfold.dialect.tensor.values import ConvertOp, ItemOp, constant_value
from tenfold.dialect.types import Shape, dtype_of, extents_of, kind_of, shape_of
from tenfold.lowering.analysis.dataflow import defining_op, operands_of
from tenfold.lowering.analysis.nests import carried_args, end_of
from tenfold.lowering.analysis.tensors import View, is_tensor
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.loops import compute
from tenfold.lowering.transforms.vectors import pick, splat_like

_POSITION, _WORD = np.dtype(np.int32), np.dtype(np.uint32)


class KeyArgReductionsPass(FunctionPass):
    """Idiom recognition: make `argmax` or `argmin` one maximum, of keys that hold the index too.

        min(select(x == max(x) | x != x, i, nowhere))  ->  ~low_word(max(key(x) | ~i))

    It serves values of up to 32 bits. A minimum is the maximum of the negated values.
    """

    name = "tenfold-cuda-key-arg-reductions"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, ReduceOp) and op.parent is not None and is_tensor(op.input):
                _use_keys(op)


def _use_keys(search: ReduceOp) -> None:
    is_least_position = (
        search.combiner.data == "minimum" and dtype_of(search.input.type) == _POSITION
    )
    if not (is_least_position and (choice := operands_of(search.input, "select"))):
        return
    (is_extreme, position, nowhere), axes = choice, search.axes.get_values()
    extreme = _extreme_sought(is_extreme, axes)
    if (
        extreme is None
        or constant_value(nowhere, through_broadcast=True) != identity_of("minimum", _POSITION)
        or not _counts_along(position, axes)
    ):
        return
    cursor = Cursor.before(search)
    x = Formula(cursor, extreme.input)
    x = x.astype(next(dtype for dtype in KEYED if dtype.kind == kind_of(x.dtype)))
    if extreme.combiner.data == "minimum":
        x = -x if x.dtype.kind == "f" else ~x
    high = Formula(cursor, cursor.value(KeyOp.of(x.value, KEY)))
    keys = high | (~Formula(cursor, position)).astype(_WORD).astype(KEY)
    first = ~keys.reduce("maximum", axes).astype(_POSITION)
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


def _counts_along(position: SSAValue, axes: Sequence[int]) -> bool:
    """Whether it is each element's position, in C order, among those that it is reduced with."""
    if not isinstance(conversion := position.owner, ConvertOp):
        return False
    source, layout = _beneath_views(conversion.input)
    if not isinstance(iota := source.owner, IotaOp):
        return False
    if source is conversion.input:
        layout = _counting(iota.shape, [iota.axis.data])
    elif len(iota.shape) > 1:
        return False
    return layout.same_elements(_counting(extents_of(position), axes))


def _counting(shape: Shape, axes: Sequence[int]) -> Layout:
    """Dense along these axes, and repeated along the others."""
    strides = iter(Layout.dense(tuple(shape[axis] for axis in axes)).strides)
    return Layout(shape, tuple(next(strides) if a in axes else 0 for a in range(len(shape))))


def _beneath_views(value: SSAValue) -> tuple[SSAValue, Layout]:
    """A value's source below one view and any reshapes, and its layout there in C order."""
    layout = Layout.dense(extents_of(value))
    if isinstance(view := value.owner, View):
        value, layout = view.input, view.layout
    while isinstance(op := value.owner, ItemOp) or (
        isinstance(op, ReindexOp) and op.layout.same_elements(Layout.dense(op.shape))
    ):
        value = op.operands[0]
    return value, layout


class CarryIndicesPass(FunctionPass):
    """Strength reduction: in one thread's part of an arg-reduction, compare values and not keys.

        for: top = max(top, key(x) | low)   ->   for: if x beats best: best, index = x, low
                                                 top = key(best) | index

    That takes half the instructions. It is right because a thread meets indices in rising order.
    It follows the mapping to threads, which combines the keys that the loops give.
    """

    name = "tenfold-cuda-carry-places"

    def rewrite(self, function: FuncOp) -> None:
        for loop in [op for op in function.walk() if isinstance(op, scf.ForOp)]:
            for number in range(len(loop.results)):
                loop = _carry_index(loop, number)


class _Candidate(NamedTuple):
    """A value, and the half of its key that holds its index."""

    value: SSAValue
    low_word: SSAValue


@dataclass(frozen=True)
class _Order:
    """The order in which values compete: rising, or for a minimum reversed."""

    is_reversed: bool

    def worst(self, cursor: Cursor, dtype: np.dtype) -> SSAValue:
        return cursor.constant(identity_of("minimum" if self.is_reversed else "maximum", dtype))

    def winner(self, cursor: Cursor, first: _Candidate, later: _Candidate) -> _Candidate:
        """The better of two candidates. The first stays in a tie, and if it is NaN."""
        comparison = "greater_equal" if self.is_reversed else "less_equal"
        stays = compute(cursor, comparison, later.value, first.value)
        if dtype_of(first.value.type).kind == "f":
            is_nan = compute(cursor, "not_equal", first.value, first.value)
            stays = compute(cursor, "bitwise_or", stays, is_nan)
        pairs = zip(first, later, strict=True)
        return _Candidate(*(compute(cursor, "select", stays, *pair) for pair in pairs))

    def best_lane(self, cursor: Cursor, lanes: _Candidate) -> _Candidate:
        """The best of a vector's lanes. Neighbours meet, so that the indices stay in order."""
        while (count := shape_of(lanes.value.type)[0]) > 1:
            even, odd = (
                _Candidate(*(pick(cursor, [part], range(start, count, 2)) for part in lanes))
                for start in (0, 1)
            )
            lanes = self.winner(cursor, even, odd)
        return lanes

    def masked(self, cursor: Cursor, x: SSAValue, is_used: SSAValue, loop: Operation) -> SSAValue:
        """`x` with the worst value in its unused lanes. A load can put it there for nothing."""
        loaded, dtype = x, dtype_of(x.type)
        if isinstance(op := x.owner, ConvertOp) and np.can_cast(dtype_of(op.input.type), dtype):
            loaded = op.input
        read = loaded.owner
        if (
            isinstance(read, vector.TransferReadOp)
            and not any(flag.value.data for flag in read.in_bounds)
            and x.has_one_use()
            and loaded.has_one_use()
            and dtype_of(loaded.type).kind != "b"
        ):
            padding = self.worst(Cursor.before(loop), dtype_of(loaded.type))
            read.operands[1 + len(read.indices)] = padding
            return x
        return compute(cursor, "select", is_used, x, self.worst(cursor, dtype))


def _carry_index(loop: scf.ForOp, number: int) -> scf.ForOp:
    """Give the loop as it is afterwards, with the candidate as its last two values."""
    top, end = carried_args(loop)[number], end_of(loop)
    yielded = end.operands[number]
    is_used, update, old = operands_of(yielded, "select") or (None, yielded, top)
    earlier, term = operands_of(update, "maximum") or (None, update)
    high, low = operands_of(term, "bitwise_or") or (term, term)
    if not (earlier is old is top and isinstance(key := high.owner, KeyOp)):
        return loop

    # A minimum compares the values as they were before they were negated.
    dtype = dtype_of(key.input.type)
    reversal = "negative" if dtype.kind == "f" else "invert"
    (x,) = operands_of(key.input, reversal) or (key.input,)
    order, cursor = _Order(x is not key.input), Cursor.before(end)
    x = x if is_used is None else order.masked(cursor, x, is_used, loop)
    new = _Candidate(x, cursor.value(ConvertOp.of(low, _WORD)))
    across_lanes = loop.results[number].get_user_of_unique_use()
    if isinstance(across_lanes, ReduceOp):
        new = order.best_lane(cursor, new)
    block = loop.body.block
    carried = _Candidate(*(block.insert_arg(part.type, len(block.args)) for part in new))
    end.operands = [*end.operands, *order.winner(cursor, carried, new)]
    end.operands[number] = top
    erase_unused(defining_op(yielded))

    # If no value anywhere beats the worst, then all are the worst, and index 0 is right.
    cursor = Cursor.before(loop)
    starts = order.worst(cursor, dtype), cursor.constant(~_WORD.type(0))
    wider = scf.ForOp.create(
        operands=[*loop.operands, *(splat_like(cursor, n, new.value.type) for n in starts)],
        result_types=[*loop.result_types, *(part.type for part in new)],
        attributes={name: mark for name, mark in loop.attributes.items() if name != Reduction.KEY},
        regions=[loop.detach_region(0)],
    )
    results: list[SSAValue] = list(cursor.insert(wider).results)
    *results, best, low = results
    best = compute(cursor, reversal, best) if order.is_reversed else best
    words = cursor.value(KeyOp.of(best, KEY)), cursor.value(ConvertOp.of(low, KEY))
    found = compute(cursor, "bitwise_or", *words)
    if isinstance(across_lanes, ReduceOp):
        across_lanes.operands[0] = found
    else:
        results[number] = found
    Rewriter.replace_op(loop, [], results)
    return wider
