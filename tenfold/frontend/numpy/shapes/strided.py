"""`as_strided`: any view of an array's buffer, checked to stay inside it."""

import operator
from typing import Any

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, NotStatic, Size, is_static
from tenfold.errors import TraceError
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.numpy.shapes.view_rules import note_order_shown
from tenfold.frontend.numpy.sizing import as_shape, as_sizes
from tenfold.frontend.tracer.ir.shapes import divided_down, larger, smaller
from tenfold.frontend.tracer.ir.terms import term_of
from tenfold.frontend.tracer.trace import current


def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Any:
    array, trace = as_array(x), current()
    memory, unit = array.storage.memory, array.storage.dtype.itemsize
    note_order_shown()
    shape = array.shape if shape is None else as_shape(tuple(shape))
    if strides is not None:
        steps = as_sizes(tuple(strides))
    elif array.is_contiguous("C"):
        steps = tuple(stride * array.itemsize for stride in Layout.dense(shape).strides)
    else:
        steps = array.strides
    if len(steps) != len(shape):
        raise ValueError("mismatch in length of strides and shape")

    # All in bytes. A buffer that a loop carries is known only as far as the array's own ends.
    in_bytes = Layout(shape, steps, array.layout.offset * unit)
    own = _ends(Layout(array.shape, array.strides, in_bytes.offset), array.itemsize)
    is_whole = memory.layout.is_static and not memory.is_carried
    known = (0, larger(memory.layout.span.stop * unit, own[1])) if is_whole else own
    layout = Layout(shape, tuple(divided_down(step, unit) for step in steps), array.layout.offset)
    if is_static(steps) and any(step % unit for step in steps):
        # Python is lent only the array's own elements.
        _require_inside(in_bytes, array.itemsize, own if array.is_contiguous("C") else (0, 0))
        return NotImplemented
    _require_inside(in_bytes, array.itemsize, known)
    for step, whole in zip(steps, layout.strides, strict=True):
        _require(step, operator.eq, whole * unit, "has strides that split its elements")

    if not layout.is_rigid and trace.open_gradients:  # which must know the elements that repeat
        raise NotStatic(next(n for n in layout.numbers if type(n) is Size))
    has_gaps = array.input is not None and len(memory.layout.span) > memory.layout.size
    is_staged = has_gaps and trace.placement.device != "cpu"  # no gap is copied back
    is_unsafe = writeable and array.writeable and (is_staged or not layout.is_rigid)
    memory.may_be_writeable |= is_unsafe  # so a write is refused, where NumPy would not raise
    return array.with_layout(layout, writeable=writeable and not is_unsafe)


def _ends(layout: Layout, itemsize: int) -> tuple[Dim, Dim]:
    """The first byte of an array that is not empty, and the one after its last."""
    reach = [s * (n - 1) for n, s in zip(layout.shape, layout.strides, strict=True)]
    low, high = (sum(extreme(r, 0) for r in reach) for extreme in (smaller, larger))
    return layout.offset + low, layout.offset + high + itemsize * smaller(layout.size, 1)


def _require_inside(layout: Layout, itemsize: int, known: tuple[Dim, Dim]) -> None:
    low, high = _ends(layout, itemsize)
    excess = larger(known[0] - low, high - known[1]) * smaller(layout.size, 1)
    _require(excess, operator.le, 0, "reaches outside the memory that is known to be its array's")


def _require(a: Dim, relation: Any, b: Dim, fault: str) -> None:
    """No host call could make such a view either, so this is an error and not a refusal."""
    trace = current()
    way_out = "Make the view from the whole array that it covers, or outside the function."
    error = TraceError(f"{trace.location}: this view from `as_strided` {fault}. {way_out}")
    if not is_static((a, b)):
        trace.flow.require(relation(term_of(a), term_of(b)).value, error)
    elif not relation(a, b):
        raise error
