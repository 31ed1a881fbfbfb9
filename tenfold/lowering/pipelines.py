"""The passes from one stage to the next, in order.

A pass leaves alone what is already past it, so a pipeline continues from any stage.
"""

from __future__ import annotations

from xdsl.passes import ModulePass

from tenfold.lowering.assign_buffers import AssignBuffersPass
from tenfold.lowering.block_sums import BlockSumsPass
from tenfold.lowering.contract_buffers import ContractBuffersPass
from tenfold.lowering.cpu.matmul import MatmulPass
from tenfold.lowering.cpu.tile import TilePass
from tenfold.lowering.cpu.vectorize import VectorizePass
from tenfold.lowering.form_kernels import FormKernelsPass
from tenfold.lowering.generalize import GeneralizePass
from tenfold.lowering.hoist import HoistPass
from tenfold.lowering.lower_kernels import LowerKernelsPass
from tenfold.lowering.mark_splits import MarkSplitsPass
from tenfold.lowering.merge_kernels import MergeKernelsPass
from tenfold.lowering.order_axes import OrderAxesPass
from tenfold.lowering.split_folds import SplitFoldsPass
from tenfold.lowering.store_values import StoreValuesPass

FUSE: list[ModulePass] = [
    StoreValuesPass(),
    FormKernelsPass(),
    MergeKernelsPass(),
    ContractBuffersPass(),
    OrderAxesPass(),
    MarkSplitsPass(),
]

# The code cache is looked up after this; the passes below only run for a body that is new.
GENERALIZE: list[ModulePass] = [GeneralizePass()]

LOWER: list[ModulePass] = [LowerKernelsPass(), SplitFoldsPass(), AssignBuffersPass()]


def cpu_passes(vector_bits: int = 256) -> list[ModulePass]:
    return [
        MatmulPass(vector_bits),
        TilePass(vector_bits),
        VectorizePass(),
        BlockSumsPass(),
        HoistPass(),
    ]
