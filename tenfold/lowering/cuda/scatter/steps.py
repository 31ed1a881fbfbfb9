"""A scatter's parts, and the builder of the parallel kernels that replace it.

A scatter applies *updates* to the *targets* that its address can reach. Each new kernel, or
step, runs over the one or the other. Between steps, values wait in *slots*, one for each target.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.accesses import Address, ClampOp, LoadOp, PositionOp, StoreOp, extent_of
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.kernel.kernels import KernelOp, ScanStepOp, kernels_around
from tenfold.dialect.layout import Index, Layout
from tenfold.dialect.sizes import Size, SizeOp
from tenfold.dialect.tensor.references import AllocOp, CheckOp, root_of
from tenfold.dialect.tensor.values import BitcastOp, ConvertOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.dataflow import forward_slice
from tenfold.lowering.analysis.kernels import points_of, step_along
from tenfold.lowering.transforms.loops import as_operands
from tenfold.lowering.transforms.rewriting import clone_slice

# A number of updates that is only known at run time is below this: no GPU has room for as many.
MOST_UPDATES = (1 << 40) - 1


class ElementRef(NamedTuple):
    """An element in memory. The address is in terms of the original kernel's indices."""

    buffer: SSAValue
    address: Address


def sizes_of(indices: Sequence[SSAValue]) -> list[Index]:
    """The extents of indices, static or not."""
    return [n for n in map(extent_of, indices) if n is not None]


def count_of(indices: Sequence[SSAValue]) -> int | Size:
    """The number of combinations of the indices' values."""
    return math.prod(map(Size.of, sizes_of(indices)))


def _is_size(index: Index) -> bool:
    return isinstance(index, int) or isinstance(index.owner, SizeOp)


@dataclass(frozen=True)
class Scatter:
    """A sequential kernel with one store, perhaps inside a kernel over its free axes."""

    outermost: KernelOp
    ordered: KernelOp
    target: ElementRef
    combiner: str | None
    term: SSAValue
    """What an update stores, or combines with its target."""

    @staticmethod
    def of(store: StoreOp, aliasing: Aliasing) -> Scatter | None:
        """The scatter that makes this store, if nothing else in its kernels needs the order."""
        ordered, *around = kernels_around(store)
        outermost = around[-1] if around else ordered
        if not ordered.sequential or (around and not _only_repeats(outermost, ordered)):
            return None
        for op in ordered.walk():
            is_effect = (
                isinstance(op, StoreOp | AtomicOp | CheckOp | ScanStepOp) and op is not store
            )
            if is_effect or (isinstance(op, LoadOp) and _may_meet(op, store, aliasing)):
                return None
        target = ElementRef(store.buffer, store.address)
        scatter = Scatter(outermost, ordered, target, store.combiner, store.value)
        return scatter if scatter._is_plain() else None

    def _is_plain(self) -> bool:
        """Whether two updates meet only where all their indices are equal.

        Any size may be a run-time value, except where the updates have several axes.
        """
        terms = [term for term in self.target.address.terms if not self._is_offset(term[1])]
        numbers = [*(extent_of(index) for _, index in terms), *(stride for stride, _ in terms)]
        sizes = [Size.of(n) for n in numbers if n is not None and _is_size(n)]
        body = list(self.ordered.body.block.ops)
        from_data = {index for index in self.indices if isinstance(index.owner, ClampOp)}
        return (
            (len(self.ordered.axes) == 1 or not self.ordered.operands)
            and all(map(_is_size, (*self.outermost.operands, *self.ordered.operands)))
            and len(sizes) == len(numbers)
            and not Layout.from_numbers([*sizes, 0]).may_repeat_elements()
            and from_data.isdisjoint(forward_slice(body, *self.free_axes))
        )

    def _is_offset(self, index: SSAValue) -> bool:
        return extent_of(index) is None and not self.outermost.is_ancestor(index.owner)

    @property
    def is_static(self) -> bool:
        return not self.ordered.operands

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.term.type)

    @property
    def free_axes(self) -> Sequence[SSAValue]:
        return () if self.outermost is self.ordered else self.outermost.axes

    @property
    def trips(self) -> int:
        """How many updates may reach one target; a guess, unless it is static."""
        return points_of(self.ordered)

    @property
    def most_trips(self) -> int:
        return self.trips if self.is_static else MOST_UPDATES

    @property
    def indices(self) -> list[SSAValue]:
        """The indices that name a target, in memory order."""
        address = self.target.address
        indices = (index for _, index in address.terms if not self._is_offset(index))
        return sorted(indices, key=lambda index: -step_along(address, index))

    @property
    def update_axes(self) -> list[SSAValue]:
        """The axes that name an update. Free axes keep their order, so rows lie side by side."""
        indices = self.indices
        free = [index for index in indices if index in self.free_axes]
        outer = next((n for n, index in enumerate(indices) if index not in free), len(free))
        return [*free[:outer], *self.ordered.axes, *free[outer:]]

    def slots(self, dtype: np.dtype, indices: Sequence[SSAValue], name: str) -> ElementRef:
        builder = OpBuilder.before(self.outermost)
        layout = Layout.dense(tuple(map(Size.of, sizes_of(indices))))
        address = Address(tuple(zip(layout.strides, indices, strict=True))).with_size_ops(  # type: ignore[arg-type]
            builder.size
        )
        return ElementRef(builder.value(AllocOp.of(dtype, layout), name), address)

    def step(self, indices: Sequence[SSAValue]) -> Step:
        """A new kernel, with an axis for each of these indices."""
        kernel = OpBuilder.before(self.outermost).insert(KernelOp.of(sizes_of(indices)))
        builder = OpBuilder(kernel.body.block, location=self.outermost.location)
        return Step(self, builder, dict(zip(indices, kernel.axes, strict=True)))

    def each_target(self) -> Step:
        return self.step(self.indices)

    def each_update(self) -> Step:
        return self.step(self.update_axes)


def _only_repeats(kernel: KernelOp, inner: KernelOp) -> bool:
    """Whether it does nothing but run `inner` at each of its points, in any order."""
    return not kernel.sequential and list(kernel.body.ops) == [inner]


def _may_meet(load: LoadOp, store: StoreOp, aliasing: Aliasing) -> bool:
    read, written = load.address.layout, store.address.layout
    if load.buffer is store.buffer and read is not None and written is not None:
        return read.may_intersect(written)
    return root_of(load.buffer) in aliasing.roots_near(root_of(store.buffer))


@dataclass(frozen=True)
class Step:
    """The body of a new kernel. It copies from the scatter's body what it turns out to need."""

    scatter: Scatter
    builder: OpBuilder
    values: dict[SSAValue, SSAValue]

    def copy(self, value: SSAValue) -> SSAValue:
        ops = self.scatter.ordered.body.ops
        return clone_slice(value, ops, OpBuilder(self.builder.block), self.values)

    def address(self, address: Address) -> Address:
        return Address(tuple((s, self.copy(index)) for s, index in address.terms), address.constant)

    def load(self, element: ElementRef) -> SSAValue:
        return self.builder.value(LoadOp.of(element.buffer, self.address(element.address)))

    def store(self, value: SSAValue, element: ElementRef) -> None:
        self.builder.insert(StoreOp.of(value, element.buffer, self.address(element.address)))

    def atomic(
        self,
        combiner: str | None,
        value: SSAValue,
        element: ElementRef,
        only_if: SSAValue | None = None,
    ) -> None:
        address = self.address(element.address)
        self.builder.insert(AtomicOp.of(combiner, value, element.buffer, address, only_if))

    def position(self, address: Address) -> SSAValue:
        return self.builder.value(PositionOp.of(self.address(address)))

    def clear(self, element: ElementRef) -> None:
        self.store(self.builder.constant(dtype_of(element.buffer.type).type(0)), element)

    def compute(self, name: str, *operands: SSAValue | float) -> SSAValue:
        """An elementwise primitive. A Python number takes the dtype of the last value."""
        return self.builder.value(ELEMENTWISE_OPS[name].of(*as_operands(self.builder, operands)))

    def convert(self, value: SSAValue, dtype: np.dtype) -> SSAValue:
        return self.builder.folded(ConvertOp.of(value, dtype))

    def bitcast(self, value: SSAValue, kind: str) -> SSAValue:
        dtype = np.dtype(f"{kind}{dtype_of(value.type).itemsize}")
        return self.builder.value(BitcastOp.of(value, dtype))
