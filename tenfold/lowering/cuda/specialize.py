"""Specialization: note the few facts about sizes and addresses that make a GPU's kernels lean.

    tenfold.kernel (%i, %j) in (512, 1000) {       tenfold.kernel (%i, %j) in (512, 1000) {
      %a = tenfold.load %x[1024 * %i + %j]    =>     %a = tenfold.load %x[1024 * %i + %j]
      ...                                            ...
    }                                              } {#tenfold.granule<8>}

The sizes themselves stay out of the code, so all that share these facts share it.
"""

import math
from collections.abc import Iterator

from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, SSAValue

from tenfold.dialect.arguments import Flag, overlaps_of
from tenfold.dialect.attributes import Granule, Narrow, Serial, Split, blocks_for
from tenfold.dialect.control_flow import origins_of
from tenfold.dialect.kernel.accesses import AccessOp
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.target.gpu import ACCESS_BYTES
from tenfold.dialect.tensor.references import AllocOp, DataOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.kernels import host_kernels, kernels_in
from tenfold.lowering.analysis.value_ranges import Ranges
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import SizedPass

# Twice this still fits in 32 bits, as a sum of two indices must.
MAX_NARROW_INDEX = 1 << 29


class SpecializePass(SizedPass):
    """Specialization: mark kernels with whole, aligned vectors, and functions with small indices.

    Arguments start at a multiple of 16 bytes, unless they are `tenfold.unaligned`. Those for
    which the marks rely on that become `tenfold.aligned`, and a call checks them.
    """

    name = "tenfold-cuda-specialize"

    def rewrite(self, function: FuncOp) -> None:
        ranges, relied_on = Ranges(), set[int]()
        # Arrays that overlap keep their distance when they are copied to the GPU.
        doubtful: set[SSAValue] = {function.args[n] for n in Flag.UNALIGNED.of(function)}
        doubtful.update(overlaps_of(function))
        for outermost in host_kernels(function):
            if Serial.is_on(outermost):
                continue
            is_tiled = any(
                contraction_in(k) and not Split.is_on(k) for k in outermost.inner_kernels
            )
            least = (
                GPU.min_specialized_persistent_work
                if blocks_for(outermost)
                else GPU.min_specialized_work
            )
            if is_tiled or ranges.work(outermost) < least:
                continue
            for kernel in kernels_in(outermost):
                accesses = _along_last_axis(kernel)
                origins = {origin for op in accesses for origin in origins_of(op.buffer)}
                if doubtful.isdisjoint(origins) and (granule := _granule(kernel, accesses)) > 1:
                    Granule(granule).mark(kernel)
                    relied_on.update(o.index for o in origins if isinstance(o, BlockArgument))
        Flag.ALIGNED.set(function, relied_on)
        if max(_index_bounds(function, ranges), default=0) < MAX_NARROW_INDEX:
            Narrow().mark(function)


def _along_last_axis(kernel: KernelOp) -> list[AccessOp]:
    accesses = (op for op in kernel.walk() if kernel.axes and isinstance(op, AccessOp))
    return [op for op in accesses if op.address.stride_of(kernel.axes[-1]) == 1]


def _granule(kernel: KernelOp, accesses: list[AccessOp]) -> int:
    if not accesses or not isinstance(extent := kernel.extents[-1], int):
        return 1
    sizes = [dtype_of(op.buffer.type).itemsize for op in accesses]
    granule = math.gcd(extent, min(2 * ACCESS_BYTES // min(sizes), ACCESS_BYTES))
    for op, size in zip(accesses, sizes, strict=True):
        address = op.address
        steps = (_factor(s, i) for s, i in address.terms if i is not kernel.axes[-1])
        start = math.gcd(address.constant, *steps, ACCESS_BYTES // size)
        if start * size < ACCESS_BYTES:
            granule = min(granule, start)
    return granule


def _factor(*indices: int | SSAValue) -> int:
    """A number that divides their product."""
    return math.prod(
        index
        if isinstance(index, int)
        else math.gcd(*(factor for _, factor in index.owner.terms))
        if isinstance(index.owner, SizeOp)
        else 1
        for index in indices
    )


def _index_bounds(function: FuncOp, ranges: Ranges) -> Iterator[int]:
    """The sizes of all buffers and iteration spaces, and of buffers that later passes may add."""
    yield from (ranges.elements(a) for a in function.args if isinstance(a.type, MemRefType))
    for op in function.walk():
        if isinstance(op, AllocOp | DataOp):
            yield ranges.elements(op.result)
        elif isinstance(op, KernelOp):
            extents = ranges.extents(op)
            yield from (*extents, points := math.prod(extents))
            for inner in op.inner_kernels:
                if contraction_in(inner):  # a factor may be stored first
                    yield points * ranges.points(inner) // max(min(extents, default=1), 1)
                elif inner.inner_kernels:  # and so may each term
                    yield points * ranges.points(inner)
