"""The bases of each device's two passes for splitting reductions.

The first sees sizes, and leaves its choice as a mark. The second runs on code for any size. The
blocks depend on the sizes alone, so no result depends on the number of threads, or on the run.
"""

from abc import abstractmethod

from xdsl.dialects import scf
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import Cursor
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import StoreOp
from tenfold.dialect.kernel.kernels import MATMUL, SERIAL, SPLIT, KernelOp
from tenfold.lowering.analysis.dataflow import contains
from tenfold.lowering.analysis.kernels import allows_fission, host_kernels
from tenfold.lowering.analysis.nests import body_of, parallel_nest
from tenfold.lowering.function_pass import FunctionPass, SizedPass

# The size of a block is a multiple of this, and so of any vector's lanes.
BLOCK_GRANULE = 256


class MarkSplitsPass(SizedPass):
    """The base of the passes that choose which reductions to split, and how.

    A matrix product loses its mark if it is split, or if it cannot run ahead of its kernel.
    """

    def rewrite(self, function: FuncOp) -> None:
        for kernel in host_kernels(function):
            if SERIAL in kernel.attributes:
                continue
            works_by_rows = self.works_by_rows(kernel)
            for reduction in kernel.inner_kernels:
                if kernel.sequential or works_by_rows or not allows_fission(reduction, kernel):
                    reduction.attributes.pop(MATMUL, None)
                elif kind := self.kind_of_split(reduction, kernel):
                    reduction.attributes.pop(MATMUL, None)
                    reduction.attributes[SPLIT] = StringAttr(kind)

    def works_by_rows(self, kernel: KernelOp) -> bool:
        """Whether its reductions stay with it, so that a row is read from memory only once."""
        return any(contains(inner, StoreOp) for inner in kernel.inner_kernels)

    @abstractmethod
    def kind_of_split(self, reduction: KernelOp, kernel: KernelOp) -> str | None: ...


class SplitReductionsPass(FunctionPass):
    """The base of the passes that split each loop marked `tenfold.split`."""

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = parallel_nest(op)
            for reduction in body_of(nest[-1]) if nest else [op]:
                if isinstance(reduction, scf.ForOp) and SPLIT in reduction.attributes:
                    mark = reduction.attributes.pop(SPLIT)
                    kind = mark.data if isinstance(mark, StringAttr) else "rows"
                    self.split(reduction, kind, nest, Cursor.before(op))

    @abstractmethod
    def split(self, loop: scf.ForOp, kind: str, nest: list[scf.ForOp], cursor: Cursor) -> None:
        """Split a loop in the body of `nest`, which may be empty. The cursor is before both."""
