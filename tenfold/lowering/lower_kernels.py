"""Turn kernels into loop nests in the upstream dialects.

Each address becomes a strided view with one dimension for each axis that it uses, so later
passes read an access's strides from its type.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith, memref
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.kernels import AccessOp, KernelOp, StoreOp
from tenfold.dialect.layout import Index, memref_type, split_indices
from tenfold.dialect.types import dtype_of, kind_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.loops import index_of, is_inside, mark_parallel, new_loop


@dataclass(frozen=True)
class LowerKernelsPass(FunctionPass):
    """Replace each kernel with one `scf.for` for each axis, marked as parallel."""

    name = "tenfold-lower-kernels"

    def rewrite(self, function: FuncOp) -> None:
        for op in list(function.body.block.ops):
            if isinstance(op, KernelOp):
                _lower(op)
                erase(op)


def _lower(kernel: KernelOp) -> None:
    outside = Cursor.before(kernel)
    views = {access: _view(outside, kernel, access) for access in kernel.accesses()}
    bounds = [[outside.index(n) for n in (0, extent, 1)] for extent in kernel.extents]

    cursor = outside
    values: dict[SSAValue, SSAValue] = {}
    for axis, (start, stop, step) in zip(kernel.axes, bounds, strict=True):
        loop, cursor = new_loop(cursor, start, stop, step, axis.name_hint)
        mark_parallel(loop)
        values[axis] = index_of(loop)

    for op in kernel.body.block.ops:
        operands = [values.get(operand, operand) for operand in op.operands]
        lowered: Operation
        if isinstance(op, AccessOp):
            view, axes = views[op]
            place = [view, *(values[axis] for axis in axes)]
            if isinstance(op, StoreOp):
                lowered = memref.StoreOp.create(operands=[operands[0], *place])
            else:
                lowered = memref.LoadOp.create(operands=place, result_types=op.result_types)
        elif isinstance(op, ElementwiseOp):
            lowered = _spelling(op).create(operands=operands, result_types=op.result_types)
        else:
            lowered = op.clone(values)
        cursor.location = op.location
        values.update(zip(op.results, cursor.insert(lowered).results, strict=True))


def _spelling(op: ElementwiseOp) -> type[Operation]:
    is_float = kind_of(dtype_of(op.result.type)) == "f"
    return op.PRIMITIVE.upstream if is_float and op.PRIMITIVE.upstream else type(op)


def _view(cursor: Cursor, kernel: KernelOp, access: AccessOp) -> tuple[SSAValue, list[SSAValue]]:
    address = access.address
    extent_of: dict[SSAValue, Index] = dict(zip(kernel.axes, kernel.extents, strict=True))
    strides: dict[SSAValue, Index] = {}
    offset: Index = address.constant
    for stride, index in address.terms:
        if not isinstance(stride, int) and is_inside(stride, kernel):
            raise VerifyException("a stride cannot be computed inside its kernel")
        if index in strides:
            strides[index] = cursor.compute(arith.AddiOp, strides[index], stride)
        elif index in extent_of:
            strides[index] = stride
        elif is_inside(index, kernel):
            raise VerifyException("an index must be an axis, or be computed outside the kernel")
        else:
            step = index if stride == 1 else cursor.compute(arith.MuliOp, stride, index)
            offset = step if offset == 0 else cursor.compute(arith.AddiOp, offset, step)

    sizes = [extent_of[axis] for axis in strides]
    shape, steps, (start,) = (split_indices(p)[0] for p in (sizes, strides.values(), [offset]))
    type = memref_type(dtype_of(access.buffer.type), tuple(shape), tuple(steps), start)
    cast = memref.ReinterpretCastOp.from_dynamic(
        access.buffer, [offset], sizes, list(strides.values()), type
    )
    return cursor.value(cast, f"{access.buffer.name_hint or 'buffer'}_view"), list(strides)
