"""The passes from one stage to the next, in order.

A pass leaves alone what is already past it, so a pipeline continues from any stage.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.passes import ModulePass

from tenfold.lowering.assign_buffers import AssignBuffersPass
from tenfold.lowering.block_sums import BlockSumsPass
from tenfold.lowering.contract_buffers import ContractBuffersPass
from tenfold.lowering.cpu.jam_rows import JamRowsPass
from tenfold.lowering.cpu.list_places import ListPlacesPass
from tenfold.lowering.cpu.mark_empty import MarkEmptyPass
from tenfold.lowering.cpu.mark_products import MarkProductsPass
from tenfold.lowering.cpu.mark_serial import MarkSerialPass
from tenfold.lowering.cpu.mark_short_folds import MarkShortFoldsPass
from tenfold.lowering.cpu.mark_streams import MarkStreamsPass
from tenfold.lowering.cpu.matmul import MatmulPass
from tenfold.lowering.cpu.narrow_counts import NarrowCountsPass
from tenfold.lowering.cpu.tile import TilePass
from tenfold.lowering.cuda.arg_reductions import KeyArgReductionsPass
from tenfold.lowering.cuda.attention import FuseAttentionPass, TileAttentionPass
from tenfold.lowering.cuda.blas import BlasPass
from tenfold.lowering.cuda.carry_places import CarryPlacesPass
from tenfold.lowering.cuda.chain_scans import ChainScansPass
from tenfold.lowering.cuda.forward_pieces import ForwardPiecesPass
from tenfold.lowering.cuda.hoist_loads import HoistLoadsPass
from tenfold.lowering.cuda.hold_rows import HoldRowsPass
from tenfold.lowering.cuda.lone_folds import MarkLoneFoldsPass
from tenfold.lowering.cuda.map_threads import MapThreadsPass
from tenfold.lowering.cuda.mark_scans import MarkScansPass
from tenfold.lowering.cuda.mark_serial import CudaMarkSerialPass
from tenfold.lowering.cuda.matmul import CudaMatmulPass
from tenfold.lowering.cuda.persistent.defer import DeferPass
from tenfold.lowering.cuda.persistent.fuse_reductions import FuseReductionsPass
from tenfold.lowering.cuda.persistent.independence import MarkIndependentPass
from tenfold.lowering.cuda.persistent.outline import OutlinePersistentPass
from tenfold.lowering.cuda.persistent.regions import MarkPersistentPass
from tenfold.lowering.cuda.recompute_rows import RecomputeRowsPass
from tenfold.lowering.cuda.scan_products import ScanProductsPass
from tenfold.lowering.cuda.scatters import ScattersPass
from tenfold.lowering.cuda.schedule import SchedulePass
from tenfold.lowering.cuda.specialize import SpecializePass
from tenfold.lowering.cuda.split_readers import SplitReadersPass
from tenfold.lowering.cuda.split_scans import SplitScansPass
from tenfold.lowering.cuda.splits import CudaMarkSplitsPass, CudaSplitFoldsPass
from tenfold.lowering.cuda.stage_transposes import StageTransposesPass
from tenfold.lowering.cuda.stretch_loops import StretchLoopsPass
from tenfold.lowering.cuda.unmerge_rows import UnmergeRowsPass
from tenfold.lowering.cuda.unroll_components import UnrollComponentsPass
from tenfold.lowering.cuda.wrap_scalars import WrapScalarsPass
from tenfold.lowering.form_kernels import FormKernelsPass
from tenfold.lowering.forward_copies import ForwardCopiesPass
from tenfold.lowering.generalize import GeneralizePass
from tenfold.lowering.grad import GradPass
from tenfold.lowering.hoist import HoistPass
from tenfold.lowering.hoist_buffers import HoistBuffersPass
from tenfold.lowering.localize import LocalizePass
from tenfold.lowering.lower_kernels import LowerKernelsPass
from tenfold.lowering.mark_splits import MarkSplitsPass
from tenfold.lowering.merge_kernels import MergeKernelsPass
from tenfold.lowering.order_axes import OrderAxesPass
from tenfold.lowering.split_folds import SplitFoldsPass
from tenfold.lowering.store_values import StoreValuesPass
from tenfold.lowering.vectorize import CpuVectorizePass, CudaVectorizePass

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
