"""A contraction as a library sees it: its factors, its epilogue, and where they lie in memory.

A `Size` may stand for any extent, stride or offset here.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.accesses import AccessOp, Address, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, Size, SizeOp
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.tensor.values import ConvertOp, constant_value
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.dataflow import backward_slice, used_by, users
from tenfold.lowering.analysis.kernels import allows_fission
from tenfold.runtime.dtypes import is_half


class Axis(NamedTuple):
    """An axis of a kernel."""

    index: SSAValue  # type: ignore[assignment]
    extent: Any


@dataclass(frozen=True)
class Operand:
    """Where a factor, a bias or a result lies in memory."""

    buffer: SSAValue | None
    """None for a temporary that is yet to be made."""
    strides: dict[Axis, Any]
    offset: Any = 0

    @staticmethod
    def of(access: Operation | Block, axes: Sequence[Axis]) -> Operand | None:
        """The operand of a load or a store whose address is linear in the axes; else None."""
        if not isinstance(access, AccessOp):
            return None
        by_index = {axis.index: axis for axis in axes}
        strides: dict[Axis, Any] = {}
        offset: Dim = access.address.constant
        for stride, index in access.address.terms:
            if (axis := by_index.get(index)) is not None:
                strides[axis] = strides.get(axis, 0) + Size.of(stride)
            elif isinstance(index.owner, SizeOp):
                offset += Size.of(stride) * Size.of(index)
            else:
                return None
        return Operand(access.buffer, strides, offset)

    @staticmethod
    def temporary(axes: Sequence[Axis]) -> Operand:
        strides = Layout.dense(tuple(axis.extent for axis in axes)).strides
        return Operand(None, dict(zip(axes, strides, strict=True)))

    def stride(self, axis: Axis) -> Any:
        return self.strides.get(axis, 0)

    def address(self, builder: OpBuilder) -> Address:
        terms = tuple((stride, axis.index) for axis, stride in self.strides.items())
        return Address(terms, self.offset).with_size_ops(builder.size)


@dataclass(frozen=True)
class Factor:
    """One operand of a contraction."""

    value: SSAValue
    axes: list[Axis]
    """Those that it depends on."""
    in_memory: Operand | None

    @staticmethod
    def narrowest(value: SSAValue) -> SSAValue:
        """A 16-bit float before it was widened, and any other value as it is."""
        op = value.owner
        if not isinstance(op, ConvertOp) or dtype_of(value.type) != np.float32:
            return value
        return op.input if is_half(dtype_of(op.input.type)) else value


@dataclass(frozen=True)
class Result:
    """A value of the kernel that a library could give."""

    value: SSAValue
    bias: Operand | None = None
    has_relu: bool = False

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.value.type)


@dataclass(frozen=True)
class KernelContraction:
    """A contraction at the fused stage: its reduction, and the kernel around that."""

    reduction: KernelOp
    kernel: KernelOp
    axes: list[Axis]
    """The kernel's."""
    depth: Axis
    factors: tuple[Factor, Factor]

    @staticmethod
    def of(reduction: KernelOp, kernel: KernelOp) -> KernelContraction | None:
        if (
            (contraction := contraction_in(reduction)) is None
            or len(reduction.axes) != 1
            or dtype_of(contraction.result.type) not in (np.float32, np.float64)
            or kernel.sequential
            or not allows_fission(reduction, kernel)
        ):
            return None
        axes, (depth,) = _axes_of(kernel), _axes_of(reduction)
        values = list(map(Factor.narrowest, contraction.operands))
        if values[0].type != values[1].type:
            values = list(contraction.operands)

        def factor(value: SSAValue) -> Factor:
            used = {v for op in backward_slice(value, reduction.body.ops) for v in used_by(op)}
            own = [axis for axis in (*axes, depth) if axis.index in used or axis is depth]
            return Factor(value, own, Operand.of(value.owner, own))

        return KernelContraction(
            reduction, kernel, axes, depth, (factor(values[0]), factor(values[1]))
        )

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.factors[0].value.type)

    def results(self) -> Iterator[Result]:
        """The sum, and then each step of an epilogue that the library has."""
        result: Result | None = Result(self.reduction.results[0])
        required = set()  # the library rounds just once, and takes a bias of the result's dtype
        while result is not None:
            if result.dtype == self.dtype:
                required.add(self.dtype)
            if result.bias is not None and result.bias.buffer is not None:
                required.add(dtype_of(result.bias.buffer.type))
            if required <= {result.dtype}:
                yield result
            user = result.value.get_user_of_unique_use()
            result = None if user is None else self._after(user, result)

    def _after(self, op: Operation, before: Result) -> Result | None:
        others = [value for value in op.operands if value is not before.value]
        if isinstance(op, ConvertOp):
            is_own = op.result.type in (self.factors[0].value.type, self.reduction.results[0].type)
            return replace(before, value=op.result) if is_own else None
        if isinstance(op, ELEMENTWISE_OPS["maximum"]) and constant_value(others[0]) == 0:
            return replace(before, value=op.result, has_relu=True)
        if isinstance(op, ELEMENTWISE_OPS["add"]) and not (before.bias or before.has_relu):
            bias = Operand.of(Factor.narrowest(others[0]).owner, self.axes)
            stored = {inner.buffer for inner in self.kernel.walk() if isinstance(inner, StoreOp)}
            if bias is not None and bias.buffer not in stored:
                return Result(op.result, bias)
        return None

    def store_of(self, result: Result) -> StoreOp | None:
        """A store of the result that the library may make, ahead of the rest of the kernel."""
        body = list(self.kernel.body.ops)
        rest = set(body).difference(backward_slice(result.value, body))
        for store in users(result.value):
            if isinstance(store, StoreOp) and store.parent_op() is self.kernel:
                if all(op is store or isinstance(op, LoadOp) for op in rest):
                    return store
                accesses = [op for op in users(store.buffer) if self.kernel.is_ancestor(op)]
                if accesses == [store] and isinstance(store.buffer.owner, AllocOp):
                    return store
        return None

    def memory_of(self, result: Result) -> Operand | None:
        store = self.store_of(result)
        return None if store is None else Operand.of(store, self.axes)


def _axes_of(kernel: KernelOp) -> list[Axis]:
    return [Axis(index, Size.of(n)) for index, n in zip(kernel.axes, kernel.extents, strict=True)]
