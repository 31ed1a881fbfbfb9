"""The parts of the kernel that `tenfold-cuda-fuse-attention` makes, once it is a nest of loops."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import DenseArrayBase
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.kernel.kernels import ATTENTION
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of, kind_of
from tenfold.lowering.analysis.dataflow import computes
from tenfold.lowering.analysis.marks import combiners_of
from tenfold.lowering.analysis.nests import body_of, buffer_of, child_loops

_MISUSED = f"{ATTENTION} marks loops that do not have the form of a fused attention"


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

    @staticmethod
    def of(nest: list[scf.ForOp]) -> AttentionNest | None:
        if not (inner := child_loops(nest[-1])) or ATTENTION not in inner[0].attributes:
            return None
        match [(loop, *child_loops(loop)) for loop in inner]:
            case [(maximum, dot), (total,), (weights,), (columns, mixed)]:
                return AttentionNest(
                    nest[:-1], nest[-1], maximum, dot, total, weights, columns, mixed
                )
        raise VerifyException(_MISUSED)

    @property
    def outermost(self) -> scf.ForOp:
        return [*self.batch, self.rows][0]

    @property
    def heads(self) -> tuple[int, int]:
        """The padded sizes of a key and of a value."""
        mark = self.maximum.attributes[ATTENTION]
        if not isinstance(mark, DenseArrayBase) or len(mark) != 2:
            raise VerifyException(f"{ATTENTION} must hold two sizes, but is {mark}")
        depth, width = map(int, mark.get_values())
        return depth, width

    @property
    def score(self) -> SSAValue:
        return term_of(self.maximum)

    @property
    def weight(self) -> SSAValue:
        return body_of(self.weights)[-1].operands[0]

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


def term_of(reduction: scf.ForOp) -> SSAValue:
    if len(combiners_of(reduction)) != 1:
        raise VerifyException(_MISUSED)
    return body_of(reduction)[-1].operands[1]


def before_widening(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, ConvertOp):
        source = dtype_of(op.input.type)
        if kind_of(source) != "f" or source.itemsize >= dtype_of(value.type).itemsize:
            break
        value = op.input
    return value


def _factor_of(reduction: scf.ForOp, side: int) -> memref.LoadOp:
    product = term_of(reduction).owner
    if isinstance(product, Operation) and computes(product, "multiply"):
        load = before_widening(product.operands[side]).owner
        if isinstance(load, memref.LoadOp):
            return load
    raise VerifyException(_MISUSED)
