"""Non-temporal stores, which bypass the cache, in loops that `tenfold-cpu-mark-streams` marked."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import reduce

from xdsl.dialects import vector
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineDimExpr

from tenfold.codegen.cpu.vector_memory import CpuVectorAccess, prefetch
from tenfold.codegen.memory import VectorAccess, View, times
from tenfold.dialect.types import shape_of
from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import advance
from tenfold.llvm.types import I64
from tenfold.lowering.cpu.nontemporal import STREAMS_FROM
from tenfold.runtime.cpu.buffers import MAX_IDLE_BYTES

# Such a store must be aligned to its size. NumPy's arrays are aligned to this.
_PIECE_BYTES = 16
# A line that is also written in the ordinary way, as at the end of a row, costs far more.
_MIN_ROW_BYTES = 2048
_AHEAD_BYTES, _MAX_PREFETCHES = 2048, 8


def mark_of(op: vector.TransferWriteOp) -> Attribute | None:
    loop = op.parent_op()
    return None if loop is None else loop.attributes.get(STREAMS_FROM)


class NontemporalStore:
    """A vector store that is non-temporal if, at run time, its array is large and aligned.

    The sizes are tested at the top of a task, so the loop is left with one test of each address.
    """

    def __init__(self, op: vector.TransferWriteOp, view: View) -> None:
        fewest, along = mark_of(op), op.permutation_map.data.results[0]
        if not isinstance(fewest, IntegerAttr) or not isinstance(along, AffineDimExpr):
            raise TenfoldError(f"{STREAMS_FROM} must be an integer, for writes along a dimension")
        step_bytes = math.prod(shape_of(op.vector.type)[1:]) * view.stored.bits // 8
        zero = view.buffer.function.constant(I64, 0)
        size = zero.like(reduce(times, view.sizes))
        # What is too large for the pool has fresh pages, which the system clears in the cache.
        is_large = (size >= fewest.value.data) & (size <= 8 * MAX_IDLE_BYTES // view.stored.bits)
        is_long = zero.like(view.sizes[along.position]) >= _MIN_ROW_BYTES // step_bytes
        # An address with any of these bits takes the ordinary store.
        self._refused = ((is_large & is_long).to(I64) - 1) | (_PIECE_BYTES - 1)

    def write(
        self, access: CpuVectorAccess, register: Value, reads: Iterable[VectorAccess]
    ) -> None:
        """`reads` are the loop's own. Memory is kept busiest if they are fetched well ahead."""

        def bypass() -> None:
            if access.rows is None:
                for read in itertools.islice(reads, _MAX_PREFETCHES):
                    prefetch(advance(read.first, _AHEAD_BYTES))
            access.write_nontemporal(register, _PIECE_BYTES)

        is_refused = (access.first.to(I64) & self._refused) != 0
        register.function.branch(is_refused, lambda: access.write(register), bypass)


def reads_before(write: vector.TransferWriteOp) -> Iterator[vector.TransferReadOp]:
    """The reads earlier in the write's block whose arrays may be as large as its own."""
    op = write.prev_op
    while op is not None:
        if isinstance(op, vector.TransferReadOp) and len(op.indices) >= len(write.indices):
            yield op
        op = op.prev_op
