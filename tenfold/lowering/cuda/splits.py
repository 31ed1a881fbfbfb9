"""Cut into blocks the folds that have too few results to fill a GPU."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.kernels import MATMUL, KernelOp
from tenfold.dialect.layout import Index
from tenfold.lowering import loops
from tenfold.lowering.mark_splits import MarkSplitsPass, points_of, runs_down_columns
from tenfold.lowering.split_folds import GRANULE, SplitFoldsPass, split_fold

# A block of threads takes a row, or a piece of one. This many keep a large GPU busy.
ENOUGH_ROWS, MIN_ROW_PIECE = 2048, 4096
# Neighbouring threads take neighbouring columns, and several threads share each.
ENOUGH_COLUMNS, MIN_COLUMN_PIECE = 1 << 15, 64
# A second launch only pays where each result has at least this many pieces.
MIN_PIECES = 8
# A deep product with this few results is one tile, which would leave the rest of the GPU idle.
FEW_PRODUCT_RESULTS = 4096


@dataclass(frozen=True)
class CudaMarkSplitsPass(MarkSplitsPass):
    """Mark folds as `rows` or `columns`, or as `terms` if each term has a loop of its own.

    The terms are then computed first, so that each gets threads that read side by side.
    """

    name = "tenfold-cuda-mark-splits"

    def kind_of_split(self, fold: KernelOp, kernel: KernelOp) -> str | None:
        results, terms = points_of(kernel), points_of(fold)
        if MATMUL in fold.attributes:
            is_one_deep_tile = results <= FEW_PRODUCT_RESULTS and terms >= MIN_ROW_PIECE
            return "columns" if is_one_deep_tile else None
        if fold.inner_kernels and results * MIN_PIECES <= ENOUGH_ROWS:
            return "terms"
        if results <= 1:
            return "rows"
        kind, enough, piece = ("rows", ENOUGH_ROWS, MIN_ROW_PIECE)
        if runs_down_columns(fold, kernel):
            kind, enough, piece = ("columns", ENOUGH_COLUMNS, MIN_COLUMN_PIECE)
        return kind if 2 * results <= enough and terms >= MIN_PIECES * piece else None


@dataclass(frozen=True)
class CudaSplitFoldsPass(SplitFoldsPass):
    """The blocks depend on the sizes alone, so a result is the same on every run and GPU."""

    name = "tenfold-cuda-split-folds"

    def split(
        self, fold: scf.ForOp, kind: Attribute, nest: list[scf.ForOp], cursor: Cursor
    ) -> None:
        if kind == StringAttr("terms"):
            # The new nest goes before `nest`, or else before the fold over the terms.
            term, fold = split_fold(fold, nest, cursor, 1, by_columns=False)
            _inline_only_iteration(term)
            cursor = Cursor.before(nest[0] if nest else fold)
        by_columns = kind in (StringAttr("columns"), StringAttr("many columns"))
        size = piece_size(cursor, fold, nest, by_columns=by_columns)
        split_fold(fold, nest, cursor, size, by_columns=by_columns)


def piece_size(
    cursor: Cursor, loop: scf.ForOp, nest: list[scf.ForOp], *, by_columns: bool
) -> Index:
    """How many of the loop's iterations go into one block."""
    enough, least = (
        (ENOUGH_COLUMNS, MIN_COLUMN_PIECE) if by_columns else (ENOUGH_ROWS, MIN_ROW_PIECE)
    )
    one: Index = 1
    results = reduce(cursor.multiply, (axis.ub for axis in nest), one)
    inner = [op.ub for op in loop.body.walk() if isinstance(op, scf.ForOp)]
    size = cursor.larger(
        cursor.divide_up(loop.ub, cursor.times_within(enough, results)),
        cursor.times_within(least, reduce(cursor.multiply, inner, one)),
    )
    granule = 1 if inner or by_columns else GRANULE
    return cursor.multiply(cursor.divide_up(size, granule), granule)


def _inline_only_iteration(loop: scf.ForOp) -> None:
    for argument, start in zip(loop.body.block.args, (loop.lb, *loop.iter_args), strict=True):
        argument.replace_all_uses_with(start)
    loops.move(loops.body_of(loop), Cursor.before(loop))
    for result, value in zip(loop.results, loops.end_of(loop).operands, strict=True):
        result.replace_all_uses_with(value)
    unused = loop.ub.owner
    erase(loop)
    while isinstance(unused, arith.MinSIOp | arith.AddiOp) and unused.result.first_use is None:
        done, unused = unused, unused.lhs.owner
        erase(done)
