"""What an op's rule for gradients works with: forward values, and the cotangents so far."""

from __future__ import annotations

from collections.abc import Container, Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.formula import Formula, Masked
from tenfold.dialect.indexed import GatherOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.references import layout_of, root_of
from tenfold.dialect.shadow import Shadow, positions
from tenfold.dialect.types import Shape, shape_of
from tenfold.dialect.values import BroadcastOp


class Tape:
    """Tensors are pure values, so nothing needs saving: a rule simply uses the forward ones."""

    def __init__(self, cursor: Cursor, active: Container[SSAValue]) -> None:
        """`active` holds the values and the buffers that depend on a variable."""
        self._cursor, self._active = cursor, active
        self._shadows: dict[SSAValue, Shadow] = {}

    def wants(self, value: SSAValue) -> bool:
        return value in self._active

    def forward(self, value: SSAValue, *, as_tensor: bool = False) -> Formula:
        """A repeated scalar is given as the scalar, so that work on it is done once."""
        op = value.owner
        if isinstance(op, BroadcastOp) and not (as_tensor or isinstance(op.input.type, TensorType)):
            value = op.input
        return Formula(self._cursor, value)

    def shadow(self, reference: SSAValue) -> Shadow:
        root = root_of(reference)
        return self._shadow(root, layout_of(root))

    def _shadow(self, owner: SSAValue, layout: Layout) -> Shadow:
        if owner not in self._shadows:
            self._shadows[owner] = Shadow(Formula(self._cursor, owner).like(0), layout)
        return self._shadows[owner]

    def has_reached(self, owner: SSAValue) -> bool:
        return owner in self._shadows

    def add(self, value: SSAValue, part: Formula | Masked, through: Layout | None = None) -> None:
        """`through` is a view of the value, as if that lay in memory in C order."""
        if self.wants(value):
            whole = Layout.dense(shape_of(value.type))
            self._shadow(value, whole).add(through or whole, part)

    def cotangent(self, value: SSAValue) -> Masked | None:
        if value not in self._shadows:
            return None
        return self._shadows[value].get(Layout.dense(shape_of(value.type)))

    def gather(
        self, reference: SSAValue, indices: Sequence[SSAValue], before: Operation | None = None
    ) -> Formula:
        """Now, or at an earlier point of the program."""
        cursor = self._cursor if before is None else Cursor.before(before)
        return Formula(self._cursor, cursor.value(GatherOp.of(reference, indices)))

    def positions(self, shape: Shape) -> Formula:
        """Each element's number in C order."""
        return positions(self._cursor, Layout.dense(shape))
