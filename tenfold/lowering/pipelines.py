"""The passes from one stage to the next, in order.

A pass leaves alone what is already past it, so a pipeline continues from any stage.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.passes import ModulePass

from tenfold.lowering.autodiff import GradPass
from tenfold.lowering.cpu.list_places import ListPlacesPass
from tenfold.lowering.cpu.mark_empty import MarkEmptyPass
from tenfold.lowering.cpu.mark_products import MarkProductsPass
from tenfold.lowering.cpu.mark_serial import MarkSerialPass
from tenfold.lowering.cpu.mark_short_folds import MarkShortFoldsPass
from tenfold.lowering.cpu.matmul import MatmulPass
from tenfold.lowering.cpu.narrow_counts import NarrowCountsPass
from tenfold.lowering.cpu.nontemporal import MarkStreamsPass
from tenfold.lowering.cpu.tile import TilePass
from tenfold.lowering.cpu.unroll_and_jam import JamRowsPass
from tenfold.lowering.cuda.attention import FuseAttentionPass, TileAttentionPass
from tenfold.lowering.cuda.blas import BlasPass
from tenfold.lowering.cuda.fusion.forward_pieces import ForwardPiecesPass
from tenfold.lowering.cuda.fusion.hold_rows import HoldRowsPass
from tenfold.lowering.cuda.fusion.recompute_rows import RecomputeRowsPass
from tenfold.lowering.cuda.fusion.split_readers import SplitReadersPass
from tenfold.lowering.cuda.fusion.unmerge_rows import UnmergeRowsPass
from tenfold.lowering.cuda.fusion.unroll_components import UnrollComponentsPass
from tenfold.lowering.cuda.mark_serial import CudaMarkSerialPass
from tenfold.lowering.cuda.matmul import CudaMatmulPass
from tenfold.lowering.cuda.persistent.defer import DeferPass
from tenfold.lowering.cuda.persistent.fuse_reductions import FuseReductionsPass
from tenfold.lowering.cuda.persistent.independence import MarkIndependentPass
from tenfold.lowering.cuda.persistent.outline import OutlinePersistentPass
from tenfold.lowering.cuda.persistent.regions import MarkPersistentPass
from tenfold.lowering.cuda.reductions.arg_reductions import KeyArgReductionsPass
from tenfold.lowering.cuda.reductions.carry_places import CarryPlacesPass
from tenfold.lowering.cuda.reductions.lone_folds import MarkLoneFoldsPass
from tenfold.lowering.cuda.reductions.splits import CudaMarkSplitsPass, CudaSplitFoldsPass
from tenfold.lowering.cuda.scan.chain_scans import ChainScansPass
from tenfold.lowering.cuda.scan.mark_scans import MarkScansPass
from tenfold.lowering.cuda.scan.scan_products import ScanProductsPass
from tenfold.lowering.cuda.scan.split_scans import SplitScansPass
from tenfold.lowering.cuda.scatter.parallelize import ScattersPass
from tenfold.lowering.cuda.specialize import SpecializePass
from tenfold.lowering.cuda.threads.hoist_loads import HoistLoadsPass
from tenfold.lowering.cuda.threads.map_threads import MapThreadsPass
from tenfold.lowering.cuda.threads.schedule import SchedulePass
from tenfold.lowering.cuda.threads.stage_transposes import StageTransposesPass
from tenfold.lowering.cuda.threads.strip_mine_loops import StretchLoopsPass
from tenfold.lowering.cuda.threads.wrap_scalars import WrapScalarsPass
from tenfold.lowering.fusion.contract_buffers import ContractBuffersPass
from tenfold.lowering.fusion.form_kernels import FormKernelsPass
from tenfold.lowering.fusion.hoist_buffers import HoistBuffersPass
from tenfold.lowering.fusion.merge_kernels import MergeKernelsPass
from tenfold.lowering.fusion.order_axes import OrderAxesPass
from tenfold.lowering.loops.assign_buffers import AssignBuffersPass
from tenfold.lowering.loops.compensated_sums import BlockSumsPass
from tenfold.lowering.loops.generalize import GeneralizePass
from tenfold.lowering.loops.hoist import HoistPass
from tenfold.lowering.loops.lower_kernels import LowerKernelsPass
from tenfold.lowering.loops.mark_splits import MarkSplitsPass
from tenfold.lowering.loops.split_reductions import SplitFoldsPass
from tenfold.lowering.loops.vectorize import CpuVectorizePass, CudaVectorizePass
from tenfold.lowering.tensor.forward_copies import ForwardCopiesPass
from tenfold.lowering.tensor.localize import LocalizePass
from tenfold.lowering.tensor.materialize import StoreValuesPass

# The steps to the fused stage that all devices take, in the runs that a device may come between.
_SIMPLIFY: list[ModulePass] = [
    LocalizePass(),
    ForwardCopiesPass(),
]
_TIDY_KERNELS: list[ModulePass] = [ContractBuffersPass(), OrderAxesPass()]


@dataclass(frozen=True)
class Pipeline:
    """One device's passes, by stage."""

    fuse: list[ModulePass]
    """Any device can go on from the fused stage that these give."""
    generalize: list[ModulePass]
    """These still see sizes. The code cache is looked up next, and the rest runs on a miss."""
    lower: list[ModulePass]
    target: list[ModulePass]


def cpu_pipeline(vector_bits: int = 256) -> Pipeline:
    return Pipeline(
        fuse=[
            GradPass(),
            *_SIMPLIFY,
            StoreValuesPass(),
            FormKernelsPass(),
            MergeKernelsPass(),
            *_TIDY_KERNELS,
            HoistBuffersPass(),
        ],
        generalize=[
            ListPlacesPass(),
            MarkSerialPass(),
            MarkShortFoldsPass(),
            MarkProductsPass(),
            MarkSplitsPass(),
            MarkEmptyPass(),
            GeneralizePass(),
        ],
        lower=[LowerKernelsPass(), SplitFoldsPass(), AssignBuffersPass()],
        target=[
            MatmulPass(vector_bits),
            JamRowsPass(),
            TilePass(vector_bits),
            CpuVectorizePass(),
            NarrowCountsPass(),
            BlockSumsPass(),
            HoistPass(),
            MarkStreamsPass(),
        ],
    )


def cuda_pipeline(
    sm: int = 80, unaligned: tuple[int, ...] = (), *, has_blas: bool = False
) -> Pipeline:
    """`sm` is the GPU's compute capability, times ten. `unaligned` numbers some arguments."""
    return Pipeline(
        fuse=[
            GradPass(),
            KeyArgReductionsPass(),
            ScanProductsPass(),
            *_SIMPLIFY,
            FuseAttentionPass(sm),
            StoreValuesPass(),
            ForwardPiecesPass(),
            FormKernelsPass(),
            SplitReadersPass(),
            MergeKernelsPass(),
            UnrollComponentsPass(),
            FuseReductionsPass(),
            *_TIDY_KERNELS,
            DeferPass(),
            MarkIndependentPass(),  # while each iteration still has buffers of its own
            HoistBuffersPass(),
        ],
        generalize=[
            # What was a product's epilogue may now join the kernel that follows.
            *[BlasPass(sm), MergeKernelsPass(), *_TIDY_KERNELS] * has_blas,
            RecomputeRowsPass(),
            UnmergeRowsPass(),
            ScattersPass(),
            CudaMarkSerialPass(),
            MarkPersistentPass(),  # before the other marks, which would keep a kernel out
            MarkScansPass(),
            MarkLoneFoldsPass(),
            CudaMarkSplitsPass(),
            SpecializePass(unaligned),
            HoldRowsPass(),
            GeneralizePass(),
        ],
        lower=[LowerKernelsPass(), CudaSplitFoldsPass(), SplitScansPass(), AssignBuffersPass()],
        target=[
            StretchLoopsPass(),
            WrapScalarsPass(),
            TileAttentionPass(sm),
            ChainScansPass(),
            CudaMatmulPass(sm),
            StageTransposesPass(),
            SchedulePass(),
            CudaVectorizePass(),
            MapThreadsPass(),
            OutlinePersistentPass(),
            BlockSumsPass(),
            CarryPlacesPass(),
            HoistLoadsPass(),
            AssignBuffersPass(),
        ],
    )
