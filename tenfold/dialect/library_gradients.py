"""The rules for gradients through `tenfold.library`. They make library calls in turn."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Operation

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.formula import Formula
from tenfold.dialect.layout import Layout
from tenfold.dialect.library import Array, LibraryOp
from tenfold.dialect.library_functions import Arguments, Slot
from tenfold.dialect.references import ReadOp, ViewOp, root_of
from tenfold.dialect.structure import INT64, IotaOp
from tenfold.dialect.tape import Tape
from tenfold.dialect.types import kind_of, tensor_type
from tenfold.errors import TraceError


class _Backwards:
    """One call, as its rule sees it."""

    def __init__(self, op: LibraryOp, tape: Tape, cursor: Cursor) -> None:
        self._op, self._tape, self.cursor = op, tape, cursor

    def input(self, number: int) -> Formula:
        return self._read(self._op.ins[number], self._op)

    def output(self, number: int) -> Formula:
        assert self._op.next_op is not None
        return self._read(self._op.outs[number], self._op.next_op)

    def _read(self, array: Array, before: Operation) -> Formula:
        """At the call, since later writes may change the array."""
        earlier = Cursor.before(before)
        view = earlier.folded(ViewOp.of(array.buffer, array.layout))
        return Formula(self.cursor, earlier.value(ReadOp.of(view)))

    def call(self, name: str, *operands: Formula) -> Formula:
        """A function whose result is like its last operand."""
        layouts = [Layout.dense(operand.shape) for operand in operands]
        ins = [
            Array.of(o.stored(layout), layout) for o, layout in zip(operands, layouts, strict=True)
        ]
        out = self.cursor.allocate(operands[-1].dtype, layouts[-1])
        arguments = Arguments(tuple(map(Slot, range(len(ins)))), {})
        place, outs = self._op.place.data, [Array.of(out, layouts[-1])]
        self.cursor.insert(LibraryOp.of(name, arguments, place, ins, outs))
        return operands[-1].read(out)

    def add(self, number: int, part: Callable[[], Formula]) -> None:
        array = self._op.ins[number]
        if self._tape.wants(root_of(array.buffer)):
            self._tape.shadow(array.buffer).add(array.layout, part())


def _solve(call: _Backwards, g: Formula) -> None:
    solved = call.call("numpy.linalg.solve", call.input(0).transposed(), g)
    call.add(0, lambda: -(solved @ call.output(0).transposed()))
    call.add(1, lambda: solved)


def _inverse(call: _Backwards, g: Formula) -> None:
    inverse = call.output(0).transposed()
    call.add(0, lambda: -(inverse @ g @ inverse))


def _log_determinant(call: _Backwards, g: Formula) -> None:
    inverse = call.call("numpy.linalg.inv", call.input(0)).transposed()
    rank = len(inverse.shape)
    call.add(0, lambda: inverse * g.repeated(inverse.shape, [rank - 2, rank - 1]))


def _determinant(call: _Backwards, g: Formula) -> None:
    _log_determinant(call, g * call.output(0))


def _cholesky(call: _Backwards, g: Formula) -> None:
    """NumPy reads only the lower triangle, so the upper one has no gradient."""
    factor, type = call.output(0), tensor_type(INT64, g.shape)
    rank = len(g.shape)
    row, column = (
        Formula(call.cursor, call.cursor.value(IotaOp.of(type, rank - n))) for n in (2, 1)
    )

    def lower(matrix: Formula) -> Formula:
        return (row == column).select(matrix * 0.5, (row > column).select(matrix, 0))

    inverse = call.call("numpy.linalg.inv", factor)
    half = inverse.transposed() @ lower(factor.transposed() @ (row < column).select(0, g)) @ inverse
    call.add(0, lambda: lower(half + half.transposed()))


# Each takes the cotangent of the last output.
_RULES = {
    "numpy.linalg.solve": _solve,
    "numpy.linalg.inv": _inverse,
    "numpy.linalg.det": _determinant,
    "numpy.linalg.slogdet": _log_determinant,
    "numpy.linalg.cholesky": _cholesky,
}


def float_outputs(op: LibraryOp) -> list[Array]:
    return [array for array in op.outs if kind_of(array.dtype) in "fc"]


def needs_static_extents(op: LibraryOp) -> bool:
    return op.function.data in _RULES


def _has_rule(op: LibraryOp) -> bool:
    """Only on floats of one dtype and of static shapes, with no options and no broadcasting."""
    arguments, (first, *others) = op.arguments, op.ins
    return (
        op.function.data in _RULES
        and arguments == Arguments(tuple(map(Slot, range(len(op.ins)))), {})
        and all(array.dtype == first.dtype and not array.is_complex for array in op.arrays)
        and all(array.layout.is_rigid for array in op.arrays)
        and all(len(array.shape) == len(first.shape) for array in others)
        and all(array.layout.shape[:-2] == first.layout.shape[:-2] for array in others)
    )


def pull_back(op: LibraryOp, tape: Tape, cursor: Cursor) -> None:
    reached = [array for array in float_outputs(op) if tape.has_reached(root_of(array.buffer))]
    if not reached:
        return
    if not _has_rule(op):
        raise TraceError(
            f"{op.place.data}: a gradient cannot go through this call of `{op.function.data}`. "
            "It goes through sort, and through solve, inv, det, slogdet and cholesky of "
            "numpy.linalg on real matrices; make other calls outside, and pass their results in."
        )
    last = op.outs[-1]
    if last in reached and (cotangent := tape.shadow(last.buffer).get(last.layout)) is not None:
        g = cotangent.filled().broadcast(last.layout.shape)
        _RULES[op.function.data](_Backwards(op, tape, cursor), g)
