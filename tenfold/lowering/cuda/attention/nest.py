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
from tenfold.lowering.transforms import loops

_MISUSED = f"{ATTENTION} marks loops that do not have the form of a fused attention"


@dataclass(frozen=True)
class AttentionNest:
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
        if not (inner := _loops_in(nest[-1])) or ATTENTION not in inner[0].attributes:
            return None
        match [(loop, *_loops_in(loop)) for loop in inner]:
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
        return loops.body_of(self.weights)[-1].operands[0]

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
        """Such as a bias or a mask."""
        return [op for op in loops.body_of(self.maximum) if isinstance(op, memref.LoadOp)]

    @property
    def stored_scores(self) -> list[SSAValue]:
        """The loads by which `total` and `weights` get a score."""
        ops = (op for loop in (self.total, self.weights) for op in loops.body_of(loop))
        loads = (op for op in ops if isinstance(op, memref.LoadOp))
        return [op.res for op in loads if self.rows.is_ancestor(loops.buffer_of(op.memref).owner)]


def _loops_in(loop: scf.ForOp) -> list[scf.ForOp]:
    return [op for op in loops.body_of(loop) if isinstance(op, scf.ForOp)]


def term_of(fold: scf.ForOp) -> SSAValue:
    if len(loops.combiners_of(fold)) != 1:
        raise VerifyException(_MISUSED)
    return loops.body_of(fold)[-1].operands[1]


def before_widening(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, ConvertOp):
        source = dtype_of(op.input.type)
        if kind_of(source) != "f" or source.itemsize >= dtype_of(value.type).itemsize:
            break
        value = op.input
    return value


def _factor_of(fold: scf.ForOp, side: int) -> memref.LoadOp:
    product = term_of(fold).owner
    if isinstance(product, Operation) and loops.computes(product, "multiply"):
        load = before_widening(product.operands[side]).owner
        if isinstance(load, memref.LoadOp):
            return load
    raise VerifyException(_MISUSED)
