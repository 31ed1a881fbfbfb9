"""Tiled matrix products on a GPU.

A block of threads takes one square tile of the result, and walks the inner dimension a slab at a
time. Each slab of the two operands goes from global memory through registers to shared memory,
where all threads read it and add its products to sums in their own registers. The next slab is on
its way meanwhile. Last, the sums go through shared memory to the rest of the kernel's body.

    tilings.py       the sizes of tiles, and the choice among them
    factors.py       bringing a nest to the one form that is tiled
    kernel.py        the launch, and its loop over slabs
    slabs.py         from global memory to shared memory
    cores.py         from shared memory to sums: the interface of the next two
    plain_cores.py   by multiply-adds, in any type
    tensor_cores.py  by `mma.sync`, for 16-bit floats
    epilogue.py      from sums to results
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import memref, scf
from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.target.fragments import MMA_SM, is_mma_dtype
from tenfold.dialect.types import BOOL, dtype_of
from tenfold.lowering.analysis.products import Product, products_in
from tenfold.lowering.cuda.matmul.cores import Cores
from tenfold.lowering.cuda.matmul.factors import Factor, factor_of, store_first
from tenfold.lowering.cuda.matmul.kernel import launch_tiles
from tenfold.lowering.cuda.matmul.plain_cores import PlainCores
from tenfold.lowering.cuda.matmul.tensor_cores import TensorCores
from tenfold.lowering.cuda.matmul.tilings import share_out
from tenfold.lowering.cuda.threads.nests import unscheduled_nests
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops


@dataclass(frozen=True)
class CudaMatmulPass(FunctionPass):
    """A product whose loops have another form stays a plain fold."""

    name = "tenfold-cuda-matmul"

    sm: int = 80

    def rewrite(self, function: FuncOp) -> None:
        for nest in unscheduled_nests(function):
            if not any(isinstance(op, memref.AllocOp) for op in nest[0].walk()):
                self._rewrite_nest(nest)

    def _rewrite_nest(self, nest: list[scf.ForOp]) -> None:
        if not (products := [p for p in products_in(nest) if dtype_of(p.left.type) != BOOL]):
            return
        # One product's sums fill the registers, so the others get launches of their own.
        *others, last = products
        for product in others:
            (sums,) = product.fold.results
            load, own_nest = store_first(sums, nest, nest[0])
            sums.replace_all_uses_with(load.res)
            erase(product.fold)
            self._rewrite_nest(loops.parallel_nest(own_nest))
        self._tile(nest, last)

    def _tile(self, nest: list[scf.ForOp], product: Product) -> None:
        left = factor_of(product.left, product.rows, product.fold, nest)
        right = factor_of(product.right, product.columns, product.fold, nest)
        kind, host = self._cores_for(left, right), Cursor.before(nest[0])
        tilings = kind.tilings_for(left)
        for tiling, blocks in zip(tilings, share_out(host, tilings, nest, product), strict=True):
            launch_tiles(host, blocks, nest, product, kind(tiling, left, right))
        erase(nest[0])

    def _cores_for(self, left: Factor, right: Factor) -> type[Cores]:
        narrow = left.narrow_dtype
        if self.sm >= MMA_SM and is_mma_dtype(narrow) and right.narrow_dtype == narrow:
            return TensorCores
        return PlainCores
