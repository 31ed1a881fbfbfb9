"""Tiled matrix products on a GPU, in the manner of CUTLASS.

Each `tenfold.contract`, as in `c[i, j] = f(sum(a[i, k] * b[k, j]))`, becomes:

    store any factor that is not a plain load                       factors.py
    launch a block of threads for each square tile of the result    tilings.py
      for each K-tile of the inner dimension:                       kernel.py
        fetch the next K-tile of both factors into registers
        multiply this one, from shared memory, into registers       atoms.py
        put the next one in shared memory; barrier
      pass the sums through shared memory to the epilogue f         kernel.py

A contraction whose loops have another shape is demoted to a plain reduction.
"""

from dataclasses import dataclass

from xdsl.dialects import memref, scf
from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.target.fragments import MMA_SM
from tenfold.lowering.analysis.contractions import Contraction, contractions_in
from tenfold.lowering.analysis.dataflow import contains
from tenfold.lowering.analysis.nests import parallel_nest
from tenfold.lowering.cuda.matmul.atoms import FmaAtom, MmaAtom, TensorCoreAtom
from tenfold.lowering.cuda.matmul.factors import Factor, factor_of, store_first
from tenfold.lowering.cuda.matmul.kernel import launch_tiles
from tenfold.lowering.cuda.matmul.tilings import share_out
from tenfold.lowering.cuda.threads.launches import unscheduled_nests
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.reductions import demote_contractions
from tenfold.lowering.transforms.rewriting import replace_op
from tenfold.runtime.dtypes import is_half


@dataclass(frozen=True)
class CudaMatmulPass(FunctionPass):
    """Tiled matrix products: stage K-tiles in shared memory, and keep the sums in registers."""

    name = "tenfold-cuda-matmul"

    sm: int = 80

    def rewrite(self, function: FuncOp) -> None:
        for nest in unscheduled_nests(function):
            if not contains(nest[0], memref.AllocOp):
                self._rewrite_nest(nest)
        demote_contractions(function)

    def _rewrite_nest(self, nest: list[scf.ForOp]) -> None:
        if not (contractions := contractions_in(nest)):
            return
        # One contraction's sums fill the registers, so the others get launches of their own.
        *others, last = contractions
        for contraction in others:
            (sums,) = contraction.reduction.results
            load, own_nest = store_first(sums, nest, nest[0])
            replace_op(contraction.reduction, load.res)
            self._rewrite_nest(parallel_nest(own_nest))
        self._tile(nest, last)

    def _tile(self, nest: list[scf.ForOp], contraction: Contraction) -> None:
        left = factor_of(contraction.left, contraction.rows, contraction.reduction, nest)
        right = factor_of(contraction.right, contraction.columns, contraction.reduction, nest)
        kind, host = self._atom_for(left, right), OpBuilder.before(nest[0])
        tilings = kind.tilings_for(left)
        for tiling, blocks in zip(
            tilings, share_out(host, tilings, nest, contraction), strict=True
        ):
            launch_tiles(host, blocks, nest, contraction, kind(tiling, left, right))
        erase(nest[0])

    def _atom_for(self, left: Factor, right: Factor) -> type[MmaAtom]:
        narrow = left.narrow_dtype
        if self.sm >= MMA_SM and is_half(narrow) and right.narrow_dtype == narrow:
            return TensorCoreAtom
        return FmaAtom
