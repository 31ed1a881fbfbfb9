"""Lowering to loops: turn kernels into loop nests in the upstream dialects.

    tenfold.kernel (%i) in (%n) {        %view = memref.reinterpret_cast %x, strides: [2]
      tenfold.load %x[2 * %i]      ->    scf.for %i = 0 to %n {
    }                                      memref.load %view[%i]
                                         } {iterator = #tenfold.parallel}

Each address becomes a strided view with one dimension for each index that it uses, so later
passes read an access's strides from its type.
"""

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.attributes import (
    Across,
    Granule,
    Mark,
    MayBeEmpty,
    Parallel,
    Pinned,
    Reduction,
    Scan,
)
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.kernel.accesses import (
    AccessOp,
    Address,
    LoadOp,
    PositionOp,
    StoreOp,
    extent_of,
)
from tenfold.dialect.kernel.kernels import KernelOp, ScanStepOp, YieldOp, kernels_around
from tenfold.dialect.layout import Index
from tenfold.dialect.types import INT64, dtype_of
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.nests import carried_args, end_of, index_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.combiners import finish_reduction
from tenfold.lowering.transforms.rewriting import replace_op


class LowerKernelsPass(FunctionPass):
    """Lowering to loops: make an `scf.for` of each axis, marked as parallel, reduction or scan."""

    name = "tenfold-lower-kernels"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, KernelOp):
                builder = OpBuilder.before(op)
                replace_op(op, *_Nest(op, builder).lower(op, builder))
            elif isinstance(op, LoadOp | StoreOp):
                _lower_element(op)


def _lower_element(access: LoadOp | StoreOp) -> None:
    builder = OpBuilder.before(access)
    view = _view(builder, access.buffer, access.address)
    indices = list(_dimensions(access.address))
    if isinstance(access, StoreOp):
        loops.store(builder, access.value, view, indices)
    else:
        access.result.replace_all_uses_with(loops.load(builder, view, indices))
    erase(access)


class _Nest:
    """Lowers one outermost kernel."""

    def __init__(self, kernel: KernelOp, outside: OpBuilder) -> None:
        self._kernel, self._outside = kernel, outside
        self._values: dict[SSAValue, SSAValue] = {}
        self._views: dict[AccessOp, SSAValue] = {}
        # Views and bounds go above the loops, so that the nest holds nothing but its work.
        for op in kernel.walk():
            if isinstance(op, KernelOp):
                for number in (0, 1, *op.extents):
                    outside.index(self._fixed(number))
            elif isinstance(op, AccessOp) and not kernel.is_ancestor(op.buffer.owner):
                self._views[op] = self._view(outside, op)

    def _fixed(self, index: Index) -> Index:
        if not isinstance(index, int) and self._kernel.is_ancestor(index.owner):
            raise VerifyException("extents, strides and offsets must come from outside the kernel")
        return index

    def _mapped(self, values: Sequence[SSAValue]) -> list[SSAValue]:
        return [self._values.get(value, value) for value in values]

    def lower(self, kernel: KernelOp, builder: OpBuilder, axis: int = 0) -> Sequence[SSAValue]:
        """Emit the loops from `axis` inwards, and give the kernel's results over them."""
        if axis == len(kernel.axes):
            return self._lower_body(kernel, builder)
        index, extent = kernel.axes[axis], self._outside.index(kernel.extents[axis])
        running = [op for op in kernel.body.block.ops if isinstance(op, ScanStepOp)]
        if kernel.results:
            loop, inside = loops.new_reduction(
                builder, extent, index.name_hint, kernel.combiners, kernel.results
            )
        else:
            firsts = (
                loops.running_start(op.combiner.data, dtype_of(op.result.type)) for op in running
            )
            starts = list(map(builder.constant, firsts))
            loop, inside = loops.new_loop(builder, 0, extent, 1, index.name_hint, starts)
            if running:
                Scan(tuple(op.combiner.data for op in running)).mark(loop)
            elif not kernel.sequential:
                Parallel().mark(loop)
        for mark in kernel.attributes.values():
            own_axis = len(kernel.axes) - 1 if isinstance(mark, Across) else 0
            is_for_views = isinstance(mark, Granule | MayBeEmpty)
            if isinstance(mark, Mark) and axis == own_axis and not is_for_views:
                mark.mark(loop)
        self._values[index] = index_of(loop)
        self._values.update(zip((op.result for op in running), carried_args(loop), strict=False))

        terms = self.lower(kernel, inside, axis + 1)
        if not kernel.results:
            end_of(loop).operands = self._mapped([op.result for op in running])
            return ()
        finish_reduction(loop, terms, in_order=index is kernel.axes[-1])
        if kernel.sequential:
            Reduction.take_from(loop)
        return loop.results

    def _lower_body(self, kernel: KernelOp, builder: OpBuilder) -> Sequence[SSAValue]:
        for op in kernel.body.block.ops:
            if isinstance(op, YieldOp):
                return self._mapped(op.operands)
            builder.location = op.location
            self._values.update(zip(op.results, self._lower_op(op, builder), strict=True))
        return ()

    def _lower_op(self, op: Operation, builder: OpBuilder) -> Sequence[SSAValue]:
        if isinstance(op, KernelOp):
            return self.lower(op, builder)
        if isinstance(op, AccessOp):
            view = self._views[op] if op in self._views else self._view(builder, op)
            indices = self._mapped(list(_dimensions(op.address)))
            if not isinstance(op, StoreOp):
                return [loops.load(builder, view, indices)]
            value = self._values.get(op.value, op.value)
            if op.combiner is not None:
                value = loops.compute(
                    builder, op.combiner, loops.load(builder, view, indices), value
                )
            loops.store(builder, value, view, indices)
            return ()
        if isinstance(op, ElementwiseOp):
            return [loops.compute(builder, op.PRIMITIVE.name, *self._mapped(op.operands))]
        if isinstance(op, ScanStepOp):  # its result stands for the carried total up to here
            return [loops.compute(builder, op.combiner.data, *self._mapped([op.result, op.input]))]
        if isinstance(op, PositionOp):
            return [self._position(op.address, builder)]
        return builder.insert(op.clone(self._values)).results

    def _view(self, builder: OpBuilder, access: AccessOp) -> SSAValue:
        dimensions = _dimensions(access.address)
        for stride, index in access.address.terms:
            self._fixed(stride)
            self._fixed(dimensions.get(index, index))
        view = _view(builder, self._values.get(access.buffer, access.buffer), access.address)
        unsure = (kernel for kernel in kernels_around(access) if MayBeEmpty.is_on(kernel))
        if isinstance(access, LoadOp) and any(a not in dimensions for k in unsure for a in k.axes):
            Pinned().mark(defining_op(view))
        for kernel in kernels_around(access):
            if (granule := Granule.of(kernel)) and access.address.stride_of(kernel.axes[-1]) == 1:
                granule.mark(defining_op(view))
        return view

    def _position(self, address: Address, builder: OpBuilder) -> SSAValue:
        """The value of an address as an i64, which vectors can hold."""

        def number(index: Index) -> SSAValue:
            if isinstance(index, int):
                return builder.constant(INT64.type(index))
            return loops.to_integer(builder, self._values.get(index, index))

        total = number(address.constant)
        for stride, index in address.terms:
            term = loops.compute(builder, "multiply", number(index), number(stride))
            total = loops.compute(builder, "add", total, term)
        return total


def _view(builder: OpBuilder, buffer: SSAValue, address: Address) -> SSAValue:
    dimensions = _dimensions(address)
    strides: dict[SSAValue, Index] = dict.fromkeys(dimensions, 0)
    offset: Index = address.constant
    for stride, index in address.terms:
        if index in strides:
            strides[index] = builder.add(strides[index], stride)
        else:
            offset = builder.add(offset, builder.multiply(stride, index))
    return loops.new_view(
        builder, buffer, list(dimensions.values()), list(strides.values()), offset
    )


def _dimensions(address: Address) -> dict[SSAValue, Index]:
    """The indices that vary inside the kernel, with their extents."""
    extents = ((index, extent_of(index)) for _, index in address.terms)
    return {index: extent for index, extent in extents if extent is not None}
