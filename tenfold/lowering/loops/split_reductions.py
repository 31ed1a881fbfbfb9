"""The bases of each device's two passes for splitting reductions.

The first sees sizes, and leaves its choice as a mark. The second runs on code for any size. The
blocks depend on the sizes alone, so no result depends on the number of threads, or on the run.
"""

from abc import abstractmethod

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp

from tenfold.dialect.attributes import Serial, Split, SplitKind
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.lowering.analysis.kernels import allows_fission, has_inner_stores, host_kernels
from tenfold.lowering.analysis.nests import body_of, parallel_nest
from tenfold.lowering.function_pass import FunctionPass, SizedPass
from tenfold.lowering.transforms.reductions import demote_contractions

# The size of a block is a multiple of this, and so of any vector's lanes.
BLOCK_GRANULE = 256


class MarkSplitsPass(SizedPass):
    """The base of the passes that choose which reductions to split, and how.

    A contraction is demoted if it cannot run ahead of its kernel, or is split as any other sum.
    """

    def rewrite(self, function: FuncOp) -> None:
        for kernel in host_kernels(function):
            if Serial.is_on(kernel):
                continue
            stays_whole = kernel.sequential or self.works_by_rows(kernel)
            for reduction in (op for op in kernel.inner_kernels if op.results):
                may_leave = not stays_whole and allows_fission(reduction, kernel)
                if kind := may_leave and self.kind_of_split(reduction, kernel):
                    Split(kind).mark(reduction)
                is_tiled = may_leave and kind in (None, "contraction")
                if not is_tiled and (contraction := contraction_in(reduction)):
                    demote_contractions(contraction)

    def works_by_rows(self, kernel: KernelOp) -> bool:
        """Whether its reductions stay with it, so that a row is read from memory only once."""
        return has_inner_stores(kernel)

    @abstractmethod
    def kind_of_split(self, reduction: KernelOp, kernel: KernelOp) -> SplitKind | None: ...


class SplitReductionsPass(FunctionPass):
    """The base of the passes that split each loop marked `#tenfold.split`."""

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = parallel_nest(op)
            for reduction in body_of(nest[-1]) if nest else [op]:
                if isinstance(reduction, scf.ForOp) and (split := Split.take_from(reduction)):
                    self.split(reduction, split.kind, nest, OpBuilder.before(op))

    @abstractmethod
    def split(self, loop: scf.ForOp, kind: str, nest: list[scf.ForOp], builder: OpBuilder) -> None:
        """Split a loop in the body of `nest`, which may be empty. The builder is before both."""
