"""The tilings of a matrix product, and the choice among them when the program runs.

Large tiles load each element the fewest times, but a small product has too few of them to occupy
a GPU. So a product is compiled once for each tiling, and only one launch gets any blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from xdsl.dialects import scf

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.contractions import Contraction
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.transforms.indexing import product_of


@dataclass(frozen=True)
class Tiling:
    """The shape of one block's work."""

    side: int
    """The rows and columns of a block's tile."""
    depth: int
    """How much of the inner dimension is in one K-tile."""
    slices: int
    """The threads form this many groups, which each sum the whole tile over part of every K-tile.

    A small tile then still has work for all threads, and each thread a large share of it.
    """
    cost: int
    """Estimated time for each multiply-add, in tenths of the largest tile's."""
    claims_registers: bool = False
    """Whether a thread needs more than the 128 registers that would leave room for two blocks."""

    @property
    def slice_depth(self) -> int:
        return self.depth // self.slices


def tile_counts(
    builder: OpBuilder, side: int, nest: list[scf.ForOp], contraction: Contraction
) -> list[Index]:
    """The tiles along each axis of the nest. A tile lies within one matrix of a batch."""
    tiled = contraction.rows, contraction.columns
    return [builder.divide_up(axis.ub, side) if axis in tiled else axis.ub for axis in nest]


def share_out(
    host: OpBuilder, tilings: Sequence[Tiling], nest: list[scf.ForOp], contraction: Contraction
) -> list[Index]:
    """The blocks of each tiling: none, except where the busiest multiprocessor is done soonest."""
    counts, times = [], []
    for tiling in tilings:
        counts.append(product_of(host, tile_counts(host, tiling.side, nest, contraction)))
        rounds = host.divide_up(counts[-1], GPU.multiprocessors)
        times.append(host.multiply(rounds, tiling.side**2 * tiling.cost))
    least: Index = reduce(host.smaller, times)
    blocks: list[Index] = []
    for count, time in zip(counts, times, strict=True):
        is_chosen = host.compare(time, "eq", least, "is_chosen")
        blocks.append(host.choose(is_chosen, count, 0))
        least = host.choose(is_chosen, -1, least)  # a tie goes to the first
    return blocks
