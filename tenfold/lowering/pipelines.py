"""The passes from one stage to the next, in order, for each device.

    tensor --fuse--> fused --generalize, lower--> loops --target--> target

A pass leaves alone what is already past it, so a pipeline continues from any stage.
"""

from dataclasses import dataclass

from xdsl.passes import ModulePass

from tenfold.lowering.autodiff import GradPass
from tenfold.lowering.cpu.matmul import CpuMatmulPass
from tenfold.lowering.cpu.narrow_counts import NarrowCountsPass
from tenfold.lowering.cpu.nontemporal import MarkNontemporalPass
from tenfold.lowering.cpu.split_reductions import CpuSplitReductionsPass
from tenfold.lowering.cpu.strategy import (
    CpuMarkSerialPass,
    CpuMarkSplitsPass,
    MarkContractionsPass,
    MarkEmptyPass,
    MarkShortReductionsPass,
)
from tenfold.lowering.cpu.tile import TilePass
from tenfold.lowering.cpu.unroll_and_jam import UnrollAndJamPass
from tenfold.lowering.cuda.attention.fuse import FuseAttentionPass
from tenfold.lowering.cuda.attention.kernel import TileAttentionPass
from tenfold.lowering.cuda.blas import BlasPass
from tenfold.lowering.cuda.fusion.concatenations import ForwardPiecesPass, SplitReadersPass
from tenfold.lowering.cuda.fusion.rows import HoldRowsPass, RecomputeRowsPass
from tenfold.lowering.cuda.fusion.unroll_components import UnrollComponentsPass
from tenfold.lowering.cuda.matmul import CudaMatmulPass
from tenfold.lowering.cuda.persistent.defer import DeferPass
from tenfold.lowering.cuda.persistent.fuse_reductions import FuseReductionsPass
from tenfold.lowering.cuda.persistent.independence import MarkIndependentPass
from tenfold.lowering.cuda.persistent.outline import OutlinePersistentPass
from tenfold.lowering.cuda.persistent.regions import MarkPersistentPass
from tenfold.lowering.cuda.reductions.arg_reductions import CarryIndicesPass, KeyArgReductionsPass
from tenfold.lowering.cuda.reductions.split_reductions import CudaSplitReductionsPass
from tenfold.lowering.cuda.scan.compaction import CompactionPass
from tenfold.lowering.cuda.scan.look_back import LookBackScanPass
from tenfold.lowering.cuda.scan.scan_products import ScanProductsPass
from tenfold.lowering.cuda.scan.split_scans import SplitScansPass
from tenfold.lowering.cuda.scatter.parallelize import ScattersPass
from tenfold.lowering.cuda.specialize import SpecializePass
from tenfold.lowering.cuda.strategy import (
    CudaMarkSerialPass,
    CudaMarkSplitsPass,
    MarkScansPass,
    MarkThreadReductionsPass,
)
from tenfold.lowering.cuda.threads.hoist_loads import HoistLoadsPass
from tenfold.lowering.cuda.threads.map_threads import MapThreadsPass
from tenfold.lowering.cuda.threads.outline_kernels import OutlineKernelsPass
from tenfold.lowering.cuda.threads.scalar_code import StripMineLoopsPass, WrapScalarsPass
from tenfold.lowering.cuda.threads.schedule import SchedulePass
from tenfold.lowering.cuda.threads.stage_transposes import StageTransposesPass
from tenfold.lowering.cuda.unmerge_rows import UnmergeRowsPass
from tenfold.lowering.fusion.form_kernels import FormKernelsPass
from tenfold.lowering.fusion.merge_kernels import MergeKernelsPass
from tenfold.lowering.fusion.order_axes import OrderAxesPass
from tenfold.lowering.fusion.temporaries import ContractBuffersPass, HoistBuffersPass
from tenfold.lowering.loops.assign_buffers import AssignBuffersPass
from tenfold.lowering.loops.compensated_sums import CompensatedSumsPass
from tenfold.lowering.loops.generalize import GeneralizePass
from tenfold.lowering.loops.licm import LicmPass
from tenfold.lowering.loops.lower_kernels import LowerKernelsPass
from tenfold.lowering.loops.vectorize import CpuVectorizePass, CudaVectorizePass
from tenfold.lowering.tensor.forward_copies import ForwardCopiesPass
from tenfold.lowering.tensor.localize import LocalizePass
from tenfold.lowering.tensor.materialize import MaterializePass


@dataclass(frozen=True)
class Pipeline:
    """One device's passes, by the stage that they lead to."""

    fuse: list[ModulePass]
    """From tensors to kernels. Any device can go on from the fused stage that these give."""
    generalize: list[ModulePass]
    """The last to see sizes. The code cache is looked up next, and the rest runs on a miss."""
    lower: list[ModulePass]
    """From kernels to loop nests and buffers."""
    target: list[ModulePass]
    """From loop nests to what the device's emitter takes."""


def cpu_pipeline(vector_bits: int = 256) -> Pipeline:
    """The passes for a CPU whose vector registers have this many bits."""
    return Pipeline(
        fuse=[
            GradPass(),  # reverse-mode differentiation
            LocalizePass(),  # no tensor crosses from one block to another
            ForwardCopiesPass(),  # copy propagation
            MaterializePass(),  # which tensors go through memory
            FormKernelsPass(),  # one kernel for each write
            MergeKernelsPass(),  # loop fusion
            ContractBuffersPass(),  # a temporary of one kernel shrinks to a row
            OrderAxesPass(),  # interchange and coalescing, into memory order
            HoistBuffersPass(),  # allocations leave the user's loops
        ],
        generalize=[
            CpuMarkSerialPass(),  # too small for threads
            MarkShortReductionsPass(),  # too short for a vector
            MarkContractionsPass(),  # thin or symmetric matrix products
            CpuMarkSplitsPass(),  # reductions that threads should share
            MarkEmptyPass(),  # loops that may not run
            GeneralizePass(),  # sizes become parameters
        ],
        lower=[LowerKernelsPass(), CpuSplitReductionsPass(), AssignBuffersPass()],
        target=[
            CpuMatmulPass(vector_bits),  # as BLIS does
            UnrollAndJamPass(),  # matrix-vector products, four rows at a time
            TilePass(vector_bits),  # tiles for threads, and the choice of vectors
            CpuVectorizePass(),
            NarrowCountsPass(),  # counts in 8- and 16-bit lanes
            CompensatedSumsPass(),  # after vectorization, so that each lane has its own blocks
            LicmPass(),
            MarkNontemporalPass(),  # large results bypass the cache
        ],
    )


def cuda_pipeline(sm: int = 80, *, has_blas: bool = False) -> Pipeline:
    """The passes for a GPU whose compute capability, times ten, is `sm`."""
    tidy = [ContractBuffersPass(), OrderAxesPass()]
    # What was a matrix product's epilogue may then join the kernel that follows.
    blas = [BlasPass(sm), MergeKernelsPass(), *tidy]
    return Pipeline(
        fuse=[
            GradPass(),
            KeyArgReductionsPass(),  # an `argmax` becomes a maximum of keys
            ScanProductsPass(),  # an ordered product becomes a scan
            LocalizePass(),
            ForwardCopiesPass(),
            FuseAttentionPass(sm),  # before its scores are materialized
            MaterializePass(),
            ForwardPiecesPass(),  # rolls and concatenations become gathers
            FormKernelsPass(),
            SplitReadersPass(),  # or else their readers are split
            MergeKernelsPass(),
            UnrollComponentsPass(),  # reductions over x, y and z become one
            FuseReductionsPass(),  # in a loop, to save a barrier
            ContractBuffersPass(),
            OrderAxesPass(),
            DeferPass(),  # in a loop, to save another
            MarkIndependentPass(),  # while each iteration still has buffers of its own
            HoistBuffersPass(),
        ],
        generalize=[
            *blas * has_blas,  # large products go to cuBLASLt
            RecomputeRowsPass(),  # rows too long to keep
            UnmergeRowsPass(),  # rows too few or too long for a block each
            *tidy,
            CompactionPass(),  # `nonzero` becomes a scan
            ScattersPass(),  # scatters become atomics
            CudaMarkSerialPass(),  # too small to launch
            MarkPersistentPass(),  # before the other marks, which would keep a kernel out
            MarkScansPass(),
            MarkThreadReductionsPass(),  # reductions for one thread
            CudaMarkSplitsPass(),  # reductions for many blocks
            SpecializePass(),  # alignment, and 32-bit indices
            HoldRowsPass(),  # rows in registers
            GeneralizePass(),
        ],
        lower=[
            LowerKernelsPass(),
            CudaSplitReductionsPass(),
            SplitScansPass(),
            AssignBuffersPass(),
        ],
        target=[
            StripMineLoopsPass(),  # long scalar loops return to the host at times
            WrapScalarsPass(),  # scalar code becomes launches of one thread
            TileAttentionPass(sm),  # these four take the nests that have a special algorithm
            LookBackScanPass(),
            CudaMatmulPass(sm),
            StageTransposesPass(),
            SchedulePass(),  # these three make a launch of every other nest
            CudaVectorizePass(),
            MapThreadsPass(),
            OutlinePersistentPass(),  # the launches of a marked loop become one
            CompensatedSumsPass(),  # these three tune the code of one thread
            CarryIndicesPass(),
            HoistLoadsPass(),
            AssignBuffersPass(),  # for the buffers that this stage has added
            OutlineKernelsPass(),
        ],
    )
