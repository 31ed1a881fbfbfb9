"""The sizes and costs at which the CPU's passes change their choice.

The shape of an algorithm, such as the panels of a matrix product, stays beside that algorithm.
"""

from dataclasses import dataclass


@dataclass
class Thresholds:
    """The CPU's thresholds. A cost counts instructions, as `analysis/cost.py` does."""

    # Threads
    max_serial_points: int = 4096
    """With no more points than this, a kernel would be one tile anyway."""
    tile_cost: int = 16_000
    """Vector instructions in a tile: a few microseconds, so claiming it costs next to nothing."""

    # Short reductions
    max_short_terms: int = 12
    """Loading this many terms lane by lane takes as long as combining the lanes of one vector."""
    min_short_reductions: int = 8192
    """Fewer reductions would not repay machine code of their own."""
    min_outer_lanes: int = 16
    """The axis around the reductions must fill a few vectors."""

    # Split reductions
    enough_rows: int = 64
    """This many long rows keep the threads busy as they are."""
    few_rows: int = 16
    """A prefetcher can follow this many rows at once."""
    min_interleaved_rows: int = 64
    """In a batch, shorter columns would spend their time combining lanes."""
    row_block_work: int = 1 << 16
    """Scalar instructions in a block of a row: enough to hide the cost of finishing it."""

    # Matrix products
    thin_columns: tuple[int, ...] = (4, 8, 16)
    """The widths that get a micro-kernel of their own."""
    min_thin_work: int = 1 << 20
    """Fewer multiplications do not repay one."""
    few_matmul_results: int = 1 << 14
    """Tiles of so small a result would each read most of both factors."""
    deep_matmul: int = 1 << 13
    """From this depth those factors are large, and split-K pays."""
    max_k_splits: int = 16
    max_jammed_cost: int = 8
    """A costlier term does not wait for its loads, and its copies would only slow compilation."""
    max_epilogue_tail_cost: int = 12
    """A costlier epilogue is not compiled again for the last few columns."""

    # Vectors
    latency_bound_cost: int = 12
    """Beside a costlier op, a vector spans four registers and not two, to hide its latency."""
    max_tail_cost: int = 24
    """A costlier body over one axis is not compiled again for its tail, which runs once."""
    worth_sharing: int = 12
    """The least work that is worth blocking rows for, to do it once for all of them."""


CPU = Thresholds()
