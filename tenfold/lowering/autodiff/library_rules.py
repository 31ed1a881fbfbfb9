"""The VJP rules of `tenfold.library`: the functions of `numpy.linalg` that have a gradient.

The rules make library calls in turn, so they can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Block, Operation, Region

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.expr import Expr
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.library import Array, LibraryOp
from tenfold.dialect.tensor.references import ReadOp, ViewOp
from tenfold.dialect.tensor.reindexing import IotaOp
from tenfold.dialect.types import Shape
from tenfold.errors import TraceError
from tenfold.lowering.autodiff.activity import float_outputs
from tenfold.lowering.autodiff.cotangent import Cotangent
from tenfold.lowering.autodiff.sweep import Sweep
from tenfold.runtime.call_arguments import Arguments, Slot


class _Call:
    """A forward library call, as its rule sees it."""

    def __init__(self, op: LibraryOp, sweep: Sweep) -> None:
        self._op, self._sweep, self.builder = op, sweep, sweep.builder
        self.order = sweep.request.order

    def input(self, number: int) -> Expr:
        return self._read(self._op.ins[number], self._op)

    def output(self, number: int) -> Expr:
        assert self._op.next_op is not None
        return self._read(self._op.outs[number], self._op.next_op)

    def _read(self, array: Array, before: Operation) -> Expr:
        """An array as it is at the call, since later writes may change it."""
        earlier = OpBuilder.before(before)
        view = earlier.folded(ViewOp.of(array.buffer, array.layout))
        return Expr(self.builder, earlier.value(ReadOp.of(view)))

    def call(self, name: str, *operands: Expr) -> Expr:
        """Call a function whose result is like its last operand."""
        return self.results(name, operands, [operands[-1].shape])[0]

    def results(self, name: str, operands: Sequence[Expr], shapes: Sequence[Shape]) -> list[Expr]:
        model = operands[-1]
        ins = [Array.of(o.stored(Layout.dense(o.shape)), Layout.dense(o.shape)) for o in operands]
        layouts = list(map(Layout.dense, shapes))
        buffers = [model.builder.allocate(model.dtype, layout) for layout in layouts]
        outs = list(map(Array.of, buffers, layouts))
        arguments = Arguments(tuple(map(Slot, range(len(ins)))), {})
        model.builder.insert(LibraryOp.of(name, arguments, self._op.place.data, ins, outs))
        return list(map(model.read, buffers))

    def add(self, number: int, part: Callable[[], Expr | Cotangent]) -> None:
        """Add to an input's cotangent. `part` is only built if the input is active."""
        array = self._op.ins[number]
        if self._sweep.is_active(array.buffer):
            shadow, layout = self._sweep.shadow(array.buffer, array.layout)
            shadow.add(layout, part())


def _index(builder: OpBuilder, shape: Shape, axis: int) -> Expr:
    return Expr(builder, builder.value(IotaOp.over(shape, len(shape) + axis)))


def _matrix_axes(matrices: Expr) -> list[int]:
    return [len(matrices.shape) - 2, len(matrices.shape) - 1]


def _for_each(numbers: Expr, matrices: Expr) -> Expr:
    """One number for each matrix, repeated over its elements."""
    return numbers.repeated(matrices.shape, _matrix_axes(matrices))


def _spread(g: Cotangent, axes: Sequence[int], shape: Shape) -> Expr | None:
    """Where an input of this shape reaches the result, if the function mixes along these axes."""
    return None if g.mask is None else g.mask.reduce("bitwise_or", axes).repeated(shape, axes)


def _solve(call: _Call, g: Cotangent) -> None:
    a, x = call.input(0), call.output(0)
    solved = call.call("numpy.linalg.solve", a.transposed(), g.filled())
    matrices = _spread(g, _matrix_axes(a), a.shape)
    columns = _spread(g, _matrix_axes(a)[:1], x.shape)
    used = Cotangent(x, columns)
    call.add(0, lambda: Cotangent(-(solved @ used.filled().transposed()), matrices, is_strict=True))
    call.add(1, lambda: Cotangent(solved, columns, is_strict=True))


def _inverse(call: _Call, g: Cotangent) -> None:
    inverse = call.output(0).transposed()
    mask = _spread(g, _matrix_axes(inverse), inverse.shape)
    call.add(0, lambda: Cotangent(-(inverse @ g.filled() @ inverse), mask, is_strict=True))


def _inverse_unless(call: _Call, a: Expr, is_singular: Expr) -> Expr:
    """The transposed inverse. The identity replaces a singular matrix, which NumPy refuses."""
    row, column = (_index(a.builder, a.shape, axis) for axis in (-2, -1))
    regular = _for_each(is_singular, a).select((row == column).astype(a.dtype), a)
    return call.call("numpy.linalg.inv", regular).transposed()


def _log_determinant(call: _Call, g: Cotangent) -> None:
    a, is_singular = call.input(0), call.output(0) == 0
    inverse = _inverse_unless(call, a, is_singular)
    scale = g.restrict(is_singular.select(np.nan, g.value)).map(lambda f: _for_each(f, a))
    call.add(0, lambda: scale.restrict(inverse * scale.value))


def _determinant(call: _Call, g: Cotangent) -> None:
    """The cofactors: from the inverse if that is accurate enough, and else from the SVD."""
    a, determinant = call.input(0), call.output(0)
    if 0 in a.shape:
        return
    limits = np.finfo(a.dtype)
    is_singular = ~(determinant.absolute() > limits.tiny)
    inverse = _inverse_unless(call, a, is_singular)
    size, reach = (m.absolute().reduce("maximum", _matrix_axes(a)) for m in (a, inverse))
    # An inverse's errors cancel against the determinant's, but not in their derivatives.
    worst = np.inf if call.order == 1 else limits.eps ** (-0.5 / (call.order - 1))
    is_poor = (is_singular | ~(size * reach < worst)) & (size < np.inf)
    regular = inverse * _for_each(determinant, a)
    cofactors = regular.stored(Layout.dense(a.shape))

    inner = call.builder.detached()
    matrices, others = Expr(inner, a.value), Expr(inner, regular.value)
    chosen = _for_each(Expr(inner, is_poor.value), a)
    chosen.select(_cofactors(call, chosen.select(matrices, 0)), others).write(cofactors)
    inner.insert(scf.YieldOp())
    batch = range(len(is_poor.shape))
    is_needed = is_poor.reduce("bitwise_or", batch) if batch else is_poor
    regions = Region(inner.block), Region(Block([scf.YieldOp()]))
    call.builder.insert(scf.IfOp(is_needed.item().value, [], *regions))

    scale = g.map(lambda part: _for_each(part, a))
    call.add(0, lambda: scale.restrict(a.read(cofactors) * scale.value))


def _cofactors(call: _Call, a: Expr) -> Expr:
    """The cofactors, with no division. Their first derivatives are right, and higher ones NaN."""
    fixed, shape, last = a.with_slope_of(0), a.shape, len(a.shape) - 1
    u, s, vt = call.results("numpy.linalg.svd", [fixed], [shape, shape[:-1], shape])
    (sign,) = call.results("numpy.linalg.det", [u @ vt], [shape[:-2]])
    is_diagonal = _index(a.builder, shape, -2) == _index(a.builder, shape, -1)

    def diagonal(terms: Expr, combiner: str) -> Expr:
        return is_diagonal.select(terms.reduce(combiner, [last]).repeated(shape, [last]), 0)

    # Those of `diag(s)` are the products of all values but one.
    core = diagonal(is_diagonal.select(1, s.repeated(shape, [last - 1])), "multiply")
    if call.order > 1:  # and their slopes are the products of all but two
        cube = (*shape, shape[-1])
        i, j, k = (_index(a.builder, cube, axis) for axis in (-3, -2, -1))
        factors = ((k == i) | (k == j)).select(1, s.repeated(cube, [last - 1, last]))
        pairs = is_diagonal.select(0, factors.reduce("multiply", [last + 1]))
        change = u.transposed() @ (a - fixed) @ vt.transposed()
        of_values = is_diagonal.select(change, 0).reduce("add", [last]).repeated(shape, [last - 1])
        linear = core + diagonal(pairs * of_values, "add") - pairs * change.transposed()
        core = core.with_slope_of(linear if call.order == 2 else linear * change * np.nan)
    return u @ core @ vt * _for_each(sign.sign(), a)


def _cholesky(call: _Call, g: Cotangent) -> None:
    """NumPy reads only the lower triangle, so the upper one has no gradient."""
    factor = call.output(0)
    row, column = (_index(call.builder, factor.shape, axis) for axis in (-2, -1))

    def lower(matrix: Expr) -> Expr:
        return (row == column).select(matrix * 0.5, (row > column).select(matrix, 0))

    inverse = call.call("numpy.linalg.inv", factor)
    given = (row < column).select(0, g.filled())
    half = inverse.transposed() @ lower(factor.transposed() @ given) @ inverse
    part = Cotangent(lower(half + half.transposed()), ~(row < column))
    mask = _spread(g, _matrix_axes(factor), factor.shape)
    call.add(0, lambda: part.only_where(mask, is_strict=True))


# Each takes the cotangent of the last output.
_RULES = {
    "numpy.linalg.solve": _solve,
    "numpy.linalg.inv": _inverse,
    "numpy.linalg.det": _determinant,
    "numpy.linalg.slogdet": _log_determinant,
    "numpy.linalg.cholesky": _cholesky,
}


def needs_static_extents(op: LibraryOp) -> bool:
    return op.function.data in _RULES


def _has_rule(op: LibraryOp) -> bool:
    """Whether the call is on floats of one dtype and static shapes, with no option or broadcast."""
    first, *others = op.ins
    return (
        op.function.data in _RULES
        and op.host_call().arguments == Arguments(tuple(map(Slot, range(len(op.ins)))), {})
        and all(array.dtype == first.dtype and not array.is_complex for array in op.arrays)
        and all(array.layout.is_rigid for array in op.arrays)
        and all(len(array.shape) == len(first.shape) for array in others)
        and all(array.layout.shape[:-2] == first.layout.shape[:-2] for array in others)
    )


def library_vjp(op: LibraryOp, sweep: Sweep) -> None:
    reached = [array for array in float_outputs(op) if sweep.has_reached(array.buffer)]
    if not reached:
        return
    if not _has_rule(op):
        raise TraceError(
            f"{op.place.data}: a gradient cannot go through this call of `{op.function.data}`. "
            "It goes through sort, and through solve, inv, det, slogdet and cholesky of "
            "numpy.linalg on real matrices; make other calls outside, and pass their results in."
        )
    if (last := op.outs[-1]) in reached:
        shadow, layout = sweep.shadow(last.buffer, last.layout)
        if (g := shadow.get(layout)) is not None:
            _RULES[op.function.data](_Call(op, sweep), g.map(lambda x: x.broadcast(layout.shape)))
