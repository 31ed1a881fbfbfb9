"""The parts of the kernel that `tenfold-cuda-fuse-attention` makes, once it is a nest of loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import memref, scf
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.attributes import Attention
from tenfold.dialect.kernel.kernels import contraction_in
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.nests import body_of, buffer_of, loops_in, term_of
from tenfold.runtime.dtypes import kind_of

_MISUSED = f"#{Attention.name} marks loops that do not make up a fused attention"
# For each role, that of the loop around it.
_PARENTS = {
    "maximum": "rows",
    "dot": "maximum",
    "total": "rows",
    "weights": "rows",
    "columns": "rows",
    "mixed": "columns",
}


@dataclass(frozen=True)
class AttentionNest:
    """The loops of a fused attention, by what they compute."""

    batch: list[scf.ForOp]
    rows: scf.ForOp
    maximum: scf.ForOp
    dot: scf.ForOp
    """In `maximum`."""
    total: scf.ForOp
    weights: scf.ForOp
    columns: scf.ForOp
    mixed: scf.ForOp
    """In `columns`."""
    heads: tuple[int, int]
    """The padded sizes of a key and of a value."""

    @staticmethod
    def of(nest: list[scf.ForOp]) -> AttentionNest | None:
        *batch, rows = nest
        if (mark := Attention.of(rows)) is None:
            return None
        inner = loops_in([rows])
        parts: dict[str, scf.ForOp] = {m.role: op for op in inner if (m := Attention.of(op))}
        if len(inner) != len(_PARENTS) + 1 or not all(
            role in parts and parts[role].parent_op() is parts.get(parent)
            for role, parent in _PARENTS.items()
        ):
            raise VerifyException(_MISUSED)
        return AttentionNest(batch, heads=(mark.depth, mark.width), **parts)

    @property
    def outermost(self) -> scf.ForOp:
        return [*self.batch, self.rows][0]

    @property
    def score(self) -> SSAValue:
        return _term_of(self.maximum)

    @property
    def exponential(self) -> SSAValue:
        return _term_of(self.total)

    @property
    def weight(self) -> SSAValue:
        stores = [op for op in body_of(self.weights) if isinstance(op, memref.StoreOp)]
        if len(stores) != 1:
            raise VerifyException(_MISUSED)
        return stores[0].value

    @property
    def stored_weight(self) -> SSAValue:
        """The load by which `mixed` gets a weight."""
        return _factor_of(self.mixed, 0).res

    @property
    def queries(self) -> memref.LoadOp:
        return _factor_of(self.dot, 0)

    @property
    def keys(self) -> memref.LoadOp:
        return _factor_of(self.dot, 1)

    @property
    def values(self) -> memref.LoadOp:
        return _factor_of(self.mixed, 1)

    @property
    def score_inputs(self) -> list[memref.LoadOp]:
        """The loads that a score needs besides its dot product, such as a bias or a mask."""
        return [op for op in body_of(self.maximum) if isinstance(op, memref.LoadOp)]

    @property
    def stored_scores(self) -> list[SSAValue]:
        """The loads by which `total` and `weights` get a score."""
        ops = (op for loop in (self.total, self.weights) for op in body_of(loop))
        loads = (op for op in ops if isinstance(op, memref.LoadOp))
        return [op.res for op in loads if self.rows.is_ancestor(buffer_of(op.memref).owner)]


def _term_of(reduction: scf.ForOp) -> SSAValue:
    if (term := term_of(reduction)) is None:
        raise VerifyException(_MISUSED)
    return term


def factors_of(reduction: scf.ForOp) -> Sequence[SSAValue]:
    if (contraction := contraction_in(reduction)) is None:
        raise VerifyException(_MISUSED)
    return contraction.operands


def before_widening(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, ConvertOp):
        source = dtype_of(op.input.type)
        if kind_of(source) != "f" or source.itemsize >= dtype_of(value.type).itemsize:
            break
        value = op.input
    return value


def _factor_of(reduction: scf.ForOp, side: int) -> memref.LoadOp:
    if not isinstance(load := before_widening(factors_of(reduction)[side]).owner, memref.LoadOp):
        raise VerifyException(_MISUSED)
    return load
