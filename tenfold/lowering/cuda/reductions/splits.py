"""Cut into blocks the folds that have too few results to fill a GPU."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import Attribute

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.kernel.accesses import LoadOp
from tenfold.dialect.kernel.kernels import MATMUL, KernelOp
from tenfold.dialect.layout import Index
from tenfold.dialect.target.persistent import blocks_for
from tenfold.dialect.tensor.references import AllocOp
from tenfold.lowering.analysis.kernel_facts import is_streamed, points_of, runs_down_columns
from tenfold.lowering.analysis.value_ranges import Ranges
from tenfold.lowering.loops.mark_splits import MarkSplitsPass
from tenfold.lowering.loops.split_reductions import GRANULE, SplitFoldsPass, split_fold
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.partials import OVER_BLOCKS

# A block of threads takes a row, or a piece of one. This many keep a large GPU busy.
ENOUGH_ROWS, MIN_ROW_PIECE = 2048, 4096
# With so many pieces of a whole array, little of the GPU idles while the last ones run.
MOST_PIECES = 8192
# Neighbouring threads take neighbouring columns, and several threads share each.
ENOUGH_COLUMNS, MIN_COLUMN_PIECE = 1 << 15, 64
# A second launch only pays where each result has at least this many pieces.
MIN_PIECES = 8
# This many results of a product give each multiprocessor one of the largest tiles.
ENOUGH_PRODUCT_RESULTS, MIN_PRODUCT_PIECE = 1 << 21, 512
# So few would leave most of the smallest tile empty, and do better as a plain fold.
FEW_PRODUCT_RESULTS = 64
# Threads that each walk a row of this length waste most of every access.
LONG_ROW = 128
# In a persistent kernel: the most pieces of a whole array, and so many terms are not worth two.
MOST_TILES, MIN_TILE = 256, 1024

# For each kind of split: the results that are enough, and the least size of a piece.
_SIZES = {
    "rows": (ENOUGH_ROWS, MIN_ROW_PIECE),
    "columns": (ENOUGH_COLUMNS, MIN_COLUMN_PIECE),
    "whole": (MOST_PIECES, MIN_ROW_PIECE),
    "tiles": (MOST_TILES, MIN_TILE),
    "product": (ENOUGH_PRODUCT_RESULTS, MIN_PRODUCT_PIECE),
}


@dataclass(frozen=True)
class CudaMarkSplitsPass(MarkSplitsPass):
    """Mark folds as `rows`, `columns`, `product`, `terms` or `tiles`.

    The pieces of a `product` are a batch of products, which are still tiled. `terms` each have a
    loop of their own, and are computed first, so that each gets threads that read side by side.
    `tiles` are the pieces of a whole array in a persistent kernel.
    """

    name = "tenfold-cuda-mark-splits"

    def works_by_rows(self, kernel: KernelOp) -> bool:
        """A lone fold at the start can take its stores along: they overtake nothing."""
        is_lone = kernel.inner_kernels == [kernel.body.block.first_op]
        return not (is_lone and kernel.inner_kernels[0].results) and super().works_by_rows(kernel)

    def kind_of_split(self, fold: KernelOp, kernel: KernelOp) -> str | None:
        if fold.sequential:
            return None
        results, terms = points_of(kernel), points_of(fold)
        if (blocks := blocks_for(kernel)) is not None:
            if blocks > 1 and not kernel.axes and not fold.inner_kernels:
                return "tiles" if Ranges().points(fold) > 2 * MIN_TILE else None
            if blocks == 1 or any(op.operands for op in kernel.walk() if isinstance(op, KernelOp)):
                return None  # the partial results would need memory of a run-time size
        if MATMUL in fold.attributes:
            is_deep = terms >= MIN_PIECES * MIN_PRODUCT_PIECE
            if not is_deep or results * MIN_PIECES > ENOUGH_PRODUCT_RESULTS:
                return None
            return "columns" if results <= FEW_PRODUCT_RESULTS else "product"
        if fold.inner_kernels and (
            results * MIN_PIECES <= ENOUGH_ROWS or _has_a_row_for_each_term(fold, kernel)
        ):
            return "terms"
        if results <= 1:
            return "rows"
        kind = "columns" if runs_down_columns(fold, kernel) else "rows"
        enough, piece = _SIZES[kind]
        return kind if 2 * results <= enough and terms >= MIN_PIECES * piece else None


def _has_a_row_for_each_term(fold: KernelOp, kernel: KernelOp) -> bool:
    """A long, contiguous one that no other term reads. So the terms take little room beside it."""
    return any(
        abs(op.address.stride_of(inner.axes[-1])) == 1 and is_streamed(op.address, fold, kernel)
        for inner in fold.inner_kernels
        if points_of(inner) >= LONG_ROW
        for op in inner.walk()
        if isinstance(op, LoadOp)
    )


@dataclass(frozen=True)
class CudaSplitFoldsPass(SplitFoldsPass):
    """The blocks depend on the sizes alone, so a result is the same on every run and GPU."""

    name = "tenfold-cuda-split-folds"

    def split(
        self, fold: scf.ForOp, kind: Attribute, nest: list[scf.ForOp], cursor: Cursor
    ) -> None:
        if kind == StringAttr("terms"):
            # The new nest goes before `nest`, or else before the fold over the terms.
            term, fold = split_fold(fold, nest, cursor, 1, len(nest))
            _inline_only_iteration(term)
            cursor = Cursor.before(nest[0] if nest else fold)
            fold.operands[2] = cursor.index(1)  # its copy cannot reach a step inside `nest`
        name = next((name for name in _SIZES if kind == StringAttr(name)), "rows")
        size = piece_size(cursor, fold, nest, "whole" if name == "rows" and not nest else name)
        piece, total = split_fold(fold, nest, cursor, size, len(nest) if name == "rows" else 0)
        if name == "tiles":
            total.attributes[OVER_BLOCKS] = UnitAttr()
            for partials in loops.buffers_touched(total)[0]:
                alloc = partials.owner
                assert isinstance(alloc, AllocOp)
                alloc.operands = [Cursor.before(alloc).index(MOST_TILES)]
        if name == "product":
            piece.attributes[MATMUL] = UnitAttr()


def piece_size(cursor: Cursor, loop: scf.ForOp, nest: list[scf.ForOp], kind: str) -> Index:
    """How many of the loop's iterations go into one block."""
    enough, least = _SIZES[kind]
    one: Index = 1
    results = reduce(cursor.multiply, (axis.ub for axis in nest), one)
    inner = [op.ub for op in loop.body.walk() if isinstance(op, scf.ForOp)]
    size = cursor.larger(
        cursor.divide_up(loop.ub, cursor.times_within(enough, results)),
        cursor.times_within(least, reduce(cursor.multiply, inner, one)),
    )
    # A piece is whole vectors of a row, or whole slabs of a product.
    granule = 1 if inner or kind == "columns" else GRANULE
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
