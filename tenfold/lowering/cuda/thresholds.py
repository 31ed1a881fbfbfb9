"""The sizes and costs at which the GPU's passes change their choice.

The shape of an algorithm, such as the tiles of a matrix product, stays beside that algorithm.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


def _table(entries: Mapping[int, int]) -> Mapping[int, int]:
    return field(default_factory=lambda: entries)


@dataclass
class Thresholds:
    """The GPU's thresholds. Work counts points, and a cost counts instructions."""

    # Launches
    max_serial_points: int = 32
    """One thread gets through this many points in about the time that a launch takes."""
    min_specialized_work: int = 1 << 20
    """A smaller kernel takes no longer than its launch, and does better to share its code."""
    trips_per_launch: int = 1 << 18
    """One thread takes about a tenth of a second for this many trips of an innermost loop."""
    resident_threads: int = 1 << 18
    """About what a large GPU runs at once."""
    multiprocessors: int = 128
    """Between an A100's 108 and an H100's 132. It is fixed, so only sizes decide a sum's order."""
    cheap_cost: int = 16
    """A loop with no more work than this mostly waits for its loads."""

    # Rows
    min_held_elements: int = 1 << 16
    """A kernel with fewer takes little longer than its launch, so holds no rows in registers."""
    max_recomputed_cost: int = 48
    """A GPU does about this many instructions in the time that it stores a float."""
    few_rows: int = 128
    """No more than one block for each multiprocessor."""
    few_streamed_rows: int = 512
    """Nor do so many blocks keep the memory busy, unless they hold their rows."""
    cache_bytes: int = 32 << 20
    """What rows may take of the L2 cache, which has 40 MB on an A100."""
    max_blocks_with_global_rows: int = 512
    """Rows that fit nowhere else go to global memory, where few blocks keep them few."""

    # Concatenations
    max_gathered_sources: int = 4
    """An element is loaded from every source and then selected, so many cost more than a copy."""
    max_gathered_pieces: int = 32
    """Each piece costs a comparison for each element."""
    max_reader_copies: int = 4
    """If the reader is split instead, each piece takes a copy of its code."""
    min_piece_length: int = 8
    """A shorter piece would not fill a vector."""

    # Split reductions
    enough_rows: int = 2048
    """A block of threads takes a row, or a piece of one. This many keep a large GPU busy."""
    min_row_piece: int = 4096
    most_pieces: int = 8192
    """With so many pieces of a whole array, little of the GPU idles while the last ones run."""
    enough_columns: int = 1 << 15
    """Neighbouring threads take neighbouring columns, and several threads share each."""
    min_column_piece: int = 64
    min_pieces: int = 8
    """A second launch only pays where each result has at least this many pieces."""
    long_row: int = 128
    """Threads that each walk a row of this length waste most of every access."""
    most_tiles: int = 256
    """In a persistent kernel, the most pieces of a whole array."""
    min_tile: int = 1024

    # Reductions by one thread
    enough_threads: int = 1 << 16
    """This many threads keep a large GPU's arithmetic busy."""
    points_per_thread: int = 8
    """Up to this many points share each load, if threads are still enough."""
    max_trip_cost: int = 256
    """With more instructions than this in an iteration, its loads no longer matter."""

    # Scans
    few_scan_items: int = 16
    """The elements that a thread takes in a small tile. A row must fill half of one."""
    many_scan_items: int = 64
    enough_scan_tiles: int = 256
    """Large tiles are quicker, once there are this many to fill a GPU with."""
    short_scan: int = 4096
    """One block scans this many elements in the time that a second launch would take."""
    small_repeated_scan: int = 1 << 20
    """In a loop over arrays up to this size, plain launches serve, and blocks take no tickets."""

    # Scatters
    slots_per_update: int = 1 << 14
    """While a thread waits for one update, the whole GPU could clear and read this many slots."""
    sparse_targets_per_update: int = 4
    """From here on, it is cheaper to visit only the targets that have updates."""
    max_pair_cost: int = 64
    """Of one update, if each other update is to compute it again."""

    # Matrix products
    enough_matmul_results: int = 1 << 21
    """This many give each multiprocessor one of the largest tiles, with no split-K."""
    min_matmul_piece: int = 512
    few_matmul_results: int = 64
    """So few would leave most of the smallest tile empty, and do better as a plain reduction."""
    blas_work: Mapping[int, int] = _table({2: 512**3, 4: 1024**3, 8: 512**3})
    """By the bytes in a factor's element: the multiply-adds that pay for a call of cuBLASLt."""
    blas_launches: Mapping[int, int] = _table({2: 1, 4: 1, 8: 4})
    """Likewise, the further launches that those pay for."""
    blas_work_per_byte: Mapping[int, int] = _table({2: 60, 4: 60, 8: 5})
    """Likewise, the multiply-adds that pay for one more byte of traffic."""
    blas_tiny_side: int = 16
    """A result no larger on both sides leaves the library's smallest tile nearly empty."""
    blas_few_results: int = 64 * 64
    """With no more results, the sums are long, and our own kernel splits them better."""

    # Attention
    min_attention_length: int = 32
    """With fewer queries or keys than this, most of each tile would be empty."""
    few_keys: int = 256
    """Each block walks all the keys. So unless those are few, there must be `many_queries`."""
    few_keys_on_tensor_cores: int = 1024
    many_queries: int = 4096

    # Persistent kernels
    persistent_blocks: Mapping[int, int] = _table({1 << 11: 1, 1 << 18: 132, 1 << 21: 264})
    """The blocks, by the work of the largest statement. With more, separate launches are as good.

    A barrier costs the same up to one block for each multiprocessor.
    """
    max_sequential_work: int = 1 << 14
    """One block runs a scan or a scatter by itself."""
    neighbour_factor: int = 8
    """A statement beside the loop runs only once, so it may have this many times the work."""
    min_specialized_persistent_work: int = 1 << 14
    """With no launch to hide behind, tests for a whole vector make each load wait for the last."""
    many_iterations: int = 64
    """Each independent one gets a block at most. With fewer, all blocks share each statement."""
    small_iteration: int = 1 << 12
    """Unless the statements are this small, and there are `min_iterations`."""
    min_iterations: int = 8
    max_deferred_cost: int = 100
    """What a trip may spend, for each element, on a statement deferred from the last one."""

    @property
    def max_persistent_work(self) -> int:
        return max(self.persistent_blocks)

    def pieces(self, kind: str) -> tuple[int, int]:
        """For a kind of split: the results that are enough, and the least size of a piece."""
        return {
            "columns": (self.enough_columns, self.min_column_piece),
            "whole": (self.most_pieces, self.min_row_piece),
            "tiles": (self.most_tiles, self.min_tile),
            "contraction": (self.enough_matmul_results, self.min_matmul_piece),
        }.get(kind, (self.enough_rows, self.min_row_piece))


GPU = Thresholds()
