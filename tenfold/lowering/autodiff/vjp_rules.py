"""The vector-Jacobian product (VJP) of each op, as two tables at the end of this file.

A rule takes the cotangent of an op's result, builds the cotangent of each operand from it, and
adds those to the sweep. It uses primal values freely, wherever they are defined: `tape.py` brings
them into reach afterwards. For `y = a * b`:

    sweep.add(a, g * sweep.primal(b))
    sweep.add(b, g * sweep.primal(a))

An op that writes has no result. Its rule finds the cotangent in the shadow of what it wrote.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import ELEMENTWISE_OPS, ElementwiseOp
from tenfold.dialect.expr import Expr
from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.operand import Where
from tenfold.dialect.sizes import is_static
from tenfold.dialect.tensor.gradients import IdentityOp, SurrogateOp, VariableOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.indexed import GatherOp, ScatterOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import ReduceOp, ScanOp, identity_of
from tenfold.dialect.tensor.references import ReadOp, WriteOp, layout_of
from tenfold.dialect.tensor.reindexing import ReindexOp
from tenfold.dialect.tensor.values import BroadcastOp, ConvertOp, ItemOp
from tenfold.dialect.types import INT64, Shape, dtype_of
from tenfold.lowering.autodiff.activity import accessed_by, refuse_host_call, written_by
from tenfold.lowering.autodiff.cotangent import UNREACHED, Cotangent
from tenfold.lowering.autodiff.library_rules import library_vjp
from tenfold.lowering.autodiff.shadow import positions
from tenfold.lowering.autodiff.sweep import Sweep


def apply_vjp(op: Operation, sweep: Sweep) -> None:
    """Propagate cotangents back through one op, if any has reached it."""
    if type(op) in EFFECT_RULES:
        if any(map(sweep.has_reached, (*written_by(op), *op.results))):
            EFFECT_RULES[type(op)](op, sweep)
    elif (cotangent := sweep.cotangent(op.results[0])) is not None:
        if type(op) not in VALUE_RULES:
            raise VerifyException(f"{op.name} has no rule for gradients")
        VALUE_RULES[type(op)](op, cotangent, sweep)


# Elementwise ops and views.


def partials(op: ElementwiseOp, g: Expr, *primals: Expr) -> list[Expr | Cotangent | None]:
    """`g` times the derivative by each operand. The primals are the operands, then the result."""
    assert op.PRIMITIVE.rule is not None
    given = op.PRIMITIVE.rule(g, *primals)
    parts: Sequence[Any] = given if len(op.operands) > 1 else [given]
    return [Cotangent(*part) if isinstance(part, Where) else part for part in parts]


def _elementwise(op: ElementwiseOp, cotangent: Cotangent, sweep: Sweep) -> None:
    values = (cotangent.value, *map(sweep.primal, (*op.operands, op.result)))
    g, *inputs, y = (value.widened() for value in values)
    for operand, x, part in zip(op.operands, inputs, partials(op, g, *inputs, y), strict=True):
        if part is None:
            continue
        if op.PRIMITIVE.has_kink_at_zero and sweep.request.order > 1:
            slope = Cotangent.of(part).filled()
            part = g.emit(KinkOp.of(slope.value, g.value, (y == 0).select(x, 0).value))
        sweep.add(operand, cotangent.restrict(part))


@irdl_op_definition
class KinkOp(IdentityOp):
    """Marks a cotangent `%part` that a rule made from `%g` by a convention, where `%x` has a slope.

    A convention such as `abs'(0) = 0` loses the curvature of what follows, as in `cos(abs(x))`. So
    the next derivative is NaN there, unless `%g` is constant or `%x` does not move. The op exists
    only while the pass runs, and is not in the dialect.
    """

    name = "tenfold.kink"
    INPUT_COUNT: ClassVar[int] = 3
    traits = traits_def(Pure())


def _kink(op: KinkOp, cotangent: Cotangent, sweep: Sweep) -> None:
    part, g, x = op.inputs
    sweep.add(part, cotangent)
    if sweep.is_active(g):
        unknown = cotangent.value * sweep.primal(x) * math.nan  # so is each later derivative
        sweep.add(x, cotangent.restrict(unknown).only_where(cotangent.value != 0))


def _identity(op: Operation, cotangent: Cotangent, sweep: Sweep) -> None:
    sweep.add(op.operands[-1], cotangent)


def _view(op: BroadcastOp | ReindexOp, cotangent: Cotangent, sweep: Sweep) -> None:
    sweep.add(op.input, cotangent, through=op.layout)


# Reductions and scans.


def _reduce(op: ReduceOp, cotangent: Cotangent, sweep: Sweep) -> None:
    x, axes = sweep.primal(op.input, as_tensor=True), op.axes.get_values()
    spread = cotangent.map(lambda part: part.repeated(x.shape, axes))
    g, order = spread.value, sweep.request.order
    if op.combiner.data == "multiply" and order > 1 and not is_static(x.shape[a] for a in axes):
        # The next gradient could not pass a scan of run-time length.
        def combined(elements: Expr, combiner: str) -> Expr:
            return elements.reduce(combiner, axes).repeated(x.shape, axes)

        g = g * _product_of_others(x, combined(x, "multiply"), combined, order)
    elif op.combiner.data == "multiply":
        # Each element meets the product of all others. A division would fail at a zero.
        part = x
        for done, axis in enumerate(axes):
            before = _shifted(part, axis, 1, fill=1).scan("multiply", axis)
            after = _shifted(part, axis, -1, fill=1).scan("multiply", axis, backwards=True)
            g = g * before * after
            if done + 1 < len(axes):
                part = part.reduce("multiply", [axis]).repeated(x.shape, [axis])
    elif op.combiner.data != "add":  # the elements that tie for the extreme share evenly
        wins = (x == sweep.primal(op.result).repeated(x.shape, axes)) | (x != x)
        share = cotangent.value.widened() / wins.astype(g.widened().dtype).reduce("add", axes)
        sweep.add(op.input, spread.restrict(Cotangent(share.repeated(x.shape, axes), wins)))
        return
    sweep.add(op.input, spread.restrict(g))


def _product_of_others(
    x: Expr, product: Expr, combined: Callable[[Expr, str], Expr], order: int
) -> Expr:
    """The product of the other factors, for each factor, also where some are zero.

    `combined` reduces over each factor's group, and gives the result at each factor.
    """
    is_zero = x == 0
    count, zeros = combined(is_zero.astype(INT64), "add"), x.like(0)
    nonzero = combined(is_zero.select(1, x), "multiply")
    if order > 1:  # one other zero is their sum, and has a slope; more have none until later
        other = combined(is_zero.select(x, 0), "add") - x
        several = other.with_slope_of(other * math.nan) if order > 2 else zeros
        zeros = (count == 2).select(other, several) * nonzero
    others = is_zero.select((count == 1).select(nonzero, zeros), product / x)
    if order == 1:
        return others
    # The slope of the quotient would cancel badly for a factor far below the rest.
    size = x.absolute().with_slope_of(0)
    is_least = size == combined(size, "minimum")
    is_apart = is_least & (combined(is_least.astype(INT64), "add") == 1)
    return is_apart.select(combined(is_apart.select(1, x), "multiply"), others)


def _scan(op: ScanOp, cotangent: Cotangent, sweep: Sweep) -> None:
    (axis,), x = op.axes.get_values(), sweep.primal(op.input, as_tensor=True)
    g, y = cotangent.filled().broadcast(x.shape).widened(), sweep.primal(op.result)
    mask = cotangent.mask
    if op.combiner.data in ("add", "multiply"):
        if mask is not None and mask.is_tensor:
            mask = mask.scan("bitwise_or", axis, backwards=True)
        if op.combiner.data == "add":
            part = g.scan("add", axis, backwards=True)
        else:
            part = _times(_recurrence(g, x.widened(), axis), _shifted(y, axis, 1, 1).widened())
    else:
        is_new = (x == y) | (x != x)
        kept = (~is_new).astype(g.dtype)
        part = _recurrence(g, kept, axis)
        if mask is not None and mask.is_tensor:
            mask = _recurrence(mask.astype(g.dtype), kept, axis) > 0
        mask = is_new if mask is None else is_new & mask
    sweep.add(op.input, Cotangent(part, mask, cotangent.is_strict))


def _recurrence(g: Expr, kept: Expr, axis: int) -> Expr:
    """Solve `g[i] += kept[i + 1] * g[i + 1]` from the end back, by recursive doubling."""
    kept, distance = _shifted(kept, axis, -1, fill=0), 1
    while distance < g.shape[axis]:
        g = g + _times(kept, _shifted(g, axis, -distance, fill=0))
        kept, distance = _times(kept, _shifted(kept, axis, -distance, fill=0)), 2 * distance
    return g


def _times(a: Expr, b: Expr) -> Expr:
    """A product in which `0 * inf` is 0: that of a window may overflow, and not be used."""
    product = a * b
    return ((product != product) & ((a == 0) | (b == 0))).select(0, product)


def _shifted(x: Expr, axis: int, distance: int, fill: float) -> Expr:
    """`x` with element `i` moved to `i + distance`, and `fill` in the gap. This needs memory."""
    padded = Layout.dense(tuple(n + abs(distance) * (a == axis) for a, n in enumerate(x.shape)))
    reference, step = x.like(fill).stored(padded), padded.strides[axis]
    window = Layout(x.shape, padded.strides)
    x.write(x.view(reference, window.moved(max(distance, 0) * step)))
    return x.read(x.view(reference, window.moved(max(-distance, 0) * step)))


# Matrix products.


def _matmul(op: MatmulOp, cotangent: Cotangent, sweep: Sweep) -> None:
    g, rank = cotangent.filled().broadcast(op.shape), len(op.shape)
    left, right = (sweep.primal(operand, as_tensor=True) for operand in op.operands)
    rows = columns = cotangent.mask
    if cotangent.mask is not None and cotangent.mask.is_tensor:
        rows = columns = None
        if cotangent.is_strict:  # a left row or a right column counts if any product does
            rows = cotangent.mask.reduce("bitwise_or", [rank - 1]).repeated(left.shape, [rank - 1])
            columns = cotangent.mask.reduce("bitwise_or", [rank - 2])
            columns = columns.repeated(right.shape, [rank - 2])
            left, right = rows.select(left, 0), columns.select(right, 0)
    if sweep.is_active(op.left):
        _add_product(sweep, op.left, g.transposed(), right.transposed(), rows)
    if sweep.is_active(op.right):
        _add_product(sweep, op.right, left, g, columns)


def _add_product(sweep: Sweep, operand: SSAValue, a: Expr, b: Expr, mask: Expr | None) -> None:
    """Add `a.T @ b`. Where a batch repeats one matrix, the batch joins the contracted axis."""
    view, rank = operand.owner, len(a.shape)
    is_strict = mask is not None and mask.is_tensor
    if (
        isinstance(view, BroadcastOp | ReindexOp)
        and math.prod(a.shape[:-2]) not in (0, 1)
        and all(stride == 0 for stride in view.layout.canonical.strides[:-2])
    ):
        product = _stacked(a).transposed() @ _stacked(b)
        if mask is not None and is_strict:
            mask = mask.reduce("bitwise_or", range(rank - 2))
        through = view.layout.keeping([rank - 2, rank - 1])
        sweep.add(view.input, Cotangent(product, mask, is_strict), through=through)
    else:
        sweep.add(operand, Cotangent(a.transposed() @ b, mask, is_strict))


def _stacked(x: Expr) -> Expr:
    """The matrices of a batch as one, each below the last. This needs memory."""
    tall = Layout.dense((math.prod(x.shape[:-1]), x.shape[-1]))
    return x.read(x.view(x.stored(Layout.dense(x.shape)), tall))


# Memory.


def _read(op: ReadOp | LoadOp, cotangent: Cotangent, sweep: Sweep) -> None:
    shadow, layout = sweep.shadow(*accessed_by(op))
    shadow.add(layout, cotangent)


def _write(op: WriteOp | StoreOp, sweep: Sweep) -> None:
    """The value takes the shadow's contents, which become 0: what it replaced had no effect."""
    shadow, layout = sweep.shadow(*accessed_by(op))
    if sweep.is_active(op.value) and (cotangent := shadow.get(layout)) is not None:
        sweep.add(op.value, cotangent)
    shadow.clear(layout)


def _gather(op: GatherOp, cotangent: Cotangent, sweep: Sweep) -> None:
    shadow, layout = sweep.shadow(op.reference, layout_of(op.reference))
    g = replace(cotangent, value=cotangent.value.widened()).packed()
    if g.dtype == dtype_of(op.result.type) and not layout.may_repeat_elements():
        g.scatter(shadow.in_memory(layout), op.indices, "add")
    else:
        shadow.add(layout, Cotangent.unpack(g.read(_scattered(g, layout.shape, op.indices, "add"))))


def _scatter(op: ScatterOp, sweep: Sweep) -> None:
    shadow, layout = sweep.shadow(op.reference, layout_of(op.reference))
    memory, x, at = shadow.in_memory(layout), sweep.primal(op.value), op.indices

    def gathered(reference: SSAValue, before: Operation | None = None) -> Expr:
        builder = sweep.builder if before is None else OpBuilder.before(before)
        return x.wrap(builder.value(GatherOp.of(reference, at)))

    def at_own_target(elements: Expr, combiner: str | None) -> Expr:
        return gathered(_scattered(elements, layout.shape, at, combiner))

    cotangent = Cotangent.unpack(gathered(memory))
    g = cotangent.value
    if op.combiner is None:  # of the elements that go to one target, only the last stays
        order = positions(sweep.builder, Layout.dense(g.shape))
        sweep.add(op.value, cotangent.only_where(order == at_own_target(order, None)))
        g.like(UNREACHED).scatter(memory, at)
    elif op.combiner.data == "add":
        sweep.add(op.value, cotangent)
    elif op.combiner.data == "multiply":
        old, x = gathered(op.reference, before=op), x.broadcast(g.shape)
        product = at_own_target(x, "multiply")
        rest = _product_of_others(x, product, at_own_target, sweep.request.order)
        sweep.add(op.value, cotangent.restrict(g * old * rest))
        cotangent.restrict(g * product).packed().scatter(memory, at)
    else:  # the elements that tie for the extreme share evenly, the old one among them
        old, x = gathered(op.reference, before=op), x.broadcast(g.shape)
        new = gathered(op.reference, before=op.next_op)
        wins, stays = ((value == new) | (value != value) for value in (x, old))
        wide = g.widened()
        share = wide / (at_own_target(wins.astype(wide.dtype), "add") + stays.astype(wide.dtype))
        sweep.add(op.value, cotangent.restrict(share).only_where(wins))
        cotangent.restrict(share.astype(g.dtype)).only_where(stays).packed().scatter(memory, at)


def _scattered(x: Expr, shape: Shape, at: Sequence[SSAValue], combiner: str | None) -> SSAValue:
    """A new buffer that `x` is scattered into. With no combiner, the rest is uninitialised."""
    if combiner is None:
        reference = x.builder.allocate(x.dtype, Layout.dense(shape))
    else:
        start = UNREACHED if combiner == "add" else identity_of(combiner, x.dtype)
        reference = x.like(start).stored(Layout.dense(shape))
    x.scatter(reference, at, combiner)
    return reference


VALUE_RULES: dict[type[Operation], Callable[[Any, Cotangent, Sweep], None]] = {
    **dict.fromkeys(ELEMENTWISE_OPS.values(), _elementwise),
    **dict.fromkeys((ConvertOp, ItemOp, VariableOp, SurrogateOp), _identity),
    **dict.fromkeys((BroadcastOp, ReindexOp), _view),
    **dict.fromkeys((ReadOp, LoadOp), _read),
    GatherOp: _gather,
    KinkOp: _kink,
    MatmulOp: _matmul,
    ReduceOp: _reduce,
    ScanOp: _scan,
}
EFFECT_RULES: dict[type[Operation], Callable[[Any, Sweep], None]] = {
    **dict.fromkeys((WriteOp, StoreOp), _write),
    ScatterOp: _scatter,
    LibraryOp: library_vjp,
    HostCallOp: refuse_host_call,
}
