"""List the true places of a mask by walking its bits.

The scan and the scatter that `lowering/listings.py` finds become a parallel kernel that writes the
mask, and a `tenfold.list_places`.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.kernel.accesses import Address, ClampOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.kernel.listing import WORD, ListPlacesOp
from tenfold.dialect.layout import Index, Layout
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.references import root_of
from tenfold.dialect.types import BOOL, INT64
from tenfold.lowering.analysis.listings import listings_in
from tenfold.lowering.function_pass import SizedPass


@dataclass(frozen=True)
class ListPlacesPass(SizedPass):
    """Any other scan or scatter stays as it is."""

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
    unused = counts.buffer.owner
    assert isinstance(unused, Operation)
    for op in (scatter, counts, running, one, unused):
        erase(op)


def _liftable(cursor: Cursor, index: Index) -> SSAValue:
    """A number goes by way of a constant, which `tenfold-generalize` makes a parameter."""
    if isinstance(index, int):
        return cursor.index(cursor.size(Size.of(cursor.constant(INT64.type(index)))))
    return index
