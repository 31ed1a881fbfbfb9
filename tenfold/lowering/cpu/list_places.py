"""Idiom recognition: list the nonzero indices of a mask by walking its bits.

    counts = cumsum(x > 0)                  kernel (i) { mask[i] = x[i] > 0 }
    out[counts - (x > 0)] = arange(n)  ->   tenfold.list_places %mask, %out

Any other scan or scatter stays as it is.
"""

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.kernel.accesses import Address, ClampOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.kernel.listing import WORD, ListPlacesOp
from tenfold.dialect.layout import Index, Layout
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.references import root_of
from tenfold.dialect.types import BOOL, INT64
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.listings import listings_in
from tenfold.lowering.function_pass import SizedPass


class NonzeroPass(SizedPass):
    """Idiom recognition: replace the scan and the scatter of `flatnonzero` with one op."""

    name = "tenfold-cpu-list-places"

    def rewrite(self, function: FuncOp) -> None:
        for scan, scatter in listings_in(function):
            _replace(scan, scatter)


def _replace(scan: KernelOp, scatter: KernelOp) -> None:
    (*_, one, running, counts), (*_, clamp, store) = scan.body.ops, scatter.body.ops
    assert isinstance(counts, StoreOp) and isinstance(store, StoreOp) and isinstance(clamp, ClampOp)
    cursor, (length,) = Cursor.before(scan), scan.extents
    mask = root_of(cursor.allocate(BOOL, Layout.dense((Size.of(length) + WORD,)), "mask"))
    Cursor.before(one).insert(StoreOp.of(one.operands[0], mask, Address.along(scan.axes[0])))
    scan.sequential = None
    listing = ListPlacesOp.of(
        mask, _liftable(cursor, length), store.buffer, _liftable(cursor, clamp.extent)
    )
    Cursor.before(scatter).insert(listing)
    for op in (scatter, counts, running, one, defining_op(counts.buffer)):
        erase(op)


def _liftable(cursor: Cursor, index: Index) -> SSAValue:
    """An index as a value. A number becomes a constant, which `tenfold-generalize` will lift."""
    if isinstance(index, int):
        return cursor.index(cursor.size(Size.of(cursor.constant(INT64.type(index)))))
    return index
