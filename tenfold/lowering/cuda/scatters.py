"""Apply a scatter's updates all at once, in such a way that their order cannot show."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.accesses import ClampOp, PositionOp
from tenfold.dialect.atomic import combines_atomically
from tenfold.dialect.cursor import erase
from tenfold.dialect.kernels import KernelOp
from tenfold.dialect.structure import INT64, identity_of
from tenfold.dialect.types import dtype_of, kind_of
from tenfold.lowering.aliasing import Aliasing
from tenfold.lowering.cuda.fixed_point import add_in_fixed_point
from tenfold.lowering.cuda.scatter_steps import Scatter, Step, extents_of, numbering
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.order_axes import OrderAxesPass

# One thread gets through this many updates in the time that a few more launches take.
MIN_TRIPS = 64
# While a thread waits for one update, the whole GPU could clear and read this many slots.
SLOTS_PER_TRIP = 1 << 14

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)


@dataclass(frozen=True)
class ScattersPass(FunctionPass):
    """Replace sequential scatters with parallel kernels that use `tenfold.atomic`.

    Products stay in order, and so do sums of 16-bit floats, where NumPy's order decides when
    they stop growing. So does a scatter that is too short to pay for its slots.
    """

    name = "tenfold-cuda-scatters"

    def rewrite(self, function: FuncOp) -> None:
        aliasing, has_changed = Aliasing(function), False
        for op in list(function.body.block.ops):
            scatter = Scatter.find(op, aliasing) if isinstance(op, KernelOp) else None
            if scatter is not None and _replace(scatter):
                erase(op)
                has_changed = True
        if has_changed:
            OrderAxesPass().rewrite(function)


def _replace(scatter: Scatter) -> bool:
    combiner, dtype = scatter.combiner, scatter.dtype
    if combiner is not None and combines_atomically(combiner, dtype):
        step = scatter.each_update()
        step.atomic(combiner, step.copy(scatter.term), scatter.target)
        return True
    # In an assignment, the same update wins all along the free axes.
    indices = [i for i in scatter.indices if combiner is not None or i not in scatter.free_axes]
    is_float_sum = combiner == "add" and kind_of(dtype) == "f"
    if (
        scatter.trips < max(MIN_TRIPS, math.prod(extents_of(indices)) // SLOTS_PER_TRIP)
        or combiner == "multiply"
        or (is_float_sum and dtype.itemsize < 4)
    ):
        return False
    if combiner is None:
        _assign(scatter, indices)
    elif is_float_sum:
        add_in_fixed_point(scatter)
    else:
        _combine_as_words(scatter, combiner)
    return True


def _assign(scatter: Scatter, indices: list[SSAValue]) -> None:
    """Find the last update of each target. Then every update stores that one's value."""
    axes, dtype = scatter.ordered.axes, _INT32 if scatter.trips <= 2**31 else INT64
    last = scatter.slots(dtype, indices, "last")
    scatter.step(indices).clear(last)

    step = scatter.step(axes)
    position = step.cursor.value(PositionOp.of(step.address(numbering(axes))))
    step.atomic("maximum", step.convert(position, dtype), last)

    step = scatter.each_update()
    position = step.convert(step.load(last), INT64)
    winner = Step(scatter, step.cursor, {axis: step.copy(axis) for axis in scatter.free_axes})
    for axis, extent in reversed(list(zip(axes, extents_of(axes), strict=True))):
        along = position
        if axis is not axes[0]:
            along = step.compute("remainder", position, extent)
            position = step.compute("floor_divide", position, extent)
        winner.values[axis] = step.cursor.value(ClampOp.of(along, extent))
    step.atomic(None, winner.copy(scatter.term), scatter.target)


def _combine_as_words(scatter: Scatter, combiner: str) -> None:
    """Atomics take only wide integers. Narrow ones fit in those, and floats can sort as them."""
    dtype, is_float = scatter.dtype, kind_of(scatter.dtype) == "f"

    def encoded(step: Step, value: SSAValue) -> SSAValue:
        if not is_float:
            return step.convert(value, _INT32)
        value = step.convert(value, dtype if dtype.itemsize == 8 else _FLOAT32)
        # A NaN sorts beyond the infinity of its sign, so it gets the sign that wins.
        winning = step.compute("copysign", value, 1 if combiner == "maximum" else -1)
        value = step.compute("select", step.compute("equal", value, value), value, winning)
        return _flip_negatives(step, step.bitcast(value, "i"))

    words = scatter.slots(INT64 if dtype.itemsize == 8 else _INT32, scatter.indices, "words")
    step = scatter.each_target()
    step.store(encoded(step, step.cursor.constant(identity_of(combiner, dtype))), words)

    step = scatter.each_update()
    step.atomic(combiner, encoded(step, step.copy(scatter.term)), words)

    step = scatter.each_target()
    word = step.load(words)
    total = step.convert(
        step.bitcast(_flip_negatives(step, word), "f") if is_float else word, dtype
    )
    step.store(step.compute(combiner, step.load(scatter.target), total), scatter.target)


def _flip_negatives(step: Step, bits: SSAValue) -> SSAValue:
    """Turns a float's bits into an integer that sorts as the float does, and back again."""
    flipped = step.compute("bitwise_xor", bits, np.iinfo(dtype_of(bits.type)).max)
    return step.compute("select", step.compute("less", bits, 0), flipped, bits)
