"""Library call matching: give the large matrix products to the device's BLAS.

    tenfold.kernel (%i, %j) in (m, n) {             tenfold.gemm ins(%a, %b) outs(%product)
      %p = tenfold.kernel add (%k) in (k) {         tenfold.kernel (%i, %j) in (m, n) {
        tenfold.contract a[i, k], b[k, j]     ->      c[i, j] = tanh(product[i, j])
      }                                             }
      c[i, j] = tanh(%p)
    }

A bias and a ReLU go into the call, which then needs no kernel after it. A factor that the library
cannot read where it lies is first stored by a kernel.

    operands.py  a contraction's factors and epilogue, and where they lie in memory
    choice.py    whether a call pays, and which operands go through temporaries
"""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.builder import OpBuilder, erase, erase_dead
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.accesses import Address, LoadOp, StoreOp
from tenfold.dialect.kernel.gemm import GemmOp
from tenfold.dialect.kernel.kernels import ContractOp, KernelOp, kernels_around
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.library import Array
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.dataflow import defining_op, is_arithmetic
from tenfold.lowering.analysis.kernels import host_kernels, points_of
from tenfold.lowering.analysis.tensors import View, likely_shape, likely_size
from tenfold.lowering.cuda.blas.choice import Call, best_call
from tenfold.lowering.cuda.blas.operands import Factor, KernelContraction, Operand
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.rewriting import clone_slice
from tenfold.runtime.dtypes import is_bfloat16


@dataclass(frozen=True)
class BlasPass(SizedPass):
    """Library call matching: replace large matrix products with calls of cuBLASLt.

    `sm` is the GPU's compute capability, times ten.
    """

    name = "tenfold-cuda-blas"

    sm: int = 80

    def rewrite(self, function: FuncOp) -> None:
        for kernel in host_kernels(function):
            for reduction in kernel.inner_kernels:
                contraction = KernelContraction.of(reduction, kernel)
                if contraction is None or (is_bfloat16(contraction.dtype) and self.sm < 80):
                    continue
                if (call := best_call(contraction)) is not None:
                    _replace(contraction, call)


def has_large_product(module: ModuleOp) -> bool:
    """Whether the pass may find something to do, in a module at the tensor or the fused stage."""
    for op in module.walk():
        if isinstance(op, MatmulOp):
            work = likely_size(op.result) * likely_shape(op.left)[-1]
            size = max(map(_itemsize_before_widening, op.operands))
            if work >= GPU.blas_work.get(size, math.inf) and dtype_of(op.result.type).kind == "f":
                return True
        elif isinstance(op, ContractOp):
            work = math.prod(map(points_of, kernels_around(op)))
            if work >= min(GPU.blas_work.values()):
                return True
    return False


def _itemsize_before_widening(value: SSAValue) -> int:
    while isinstance(value.owner, View):
        value = value.owner.input
    return dtype_of(Factor.narrowest(value).type).itemsize


def _replace(contraction: KernelContraction, call: Call) -> None:
    kernel, builder, result = contraction.kernel, OpBuilder.before(contraction.kernel), call.result
    builder.location = contraction.reduction.location
    buffers = [
        operand.buffer or _stored(factor, operand, contraction, builder)
        for factor, operand in zip(call.factors, call.operands[:2], strict=True)
    ]
    target = call.operands[2]
    out = target.buffer or _allocated(target, result.dtype, builder)
    arrays = [Array.of(*pair) for pair in zip((*buffers, out), call.layouts, strict=True)]
    ins = arrays[:2]
    if result.bias is not None and result.bias.buffer is not None:
        row = Layout(call.layouts[2].shape[-1:], (1,), result.bias.offset)
        ins.append(Array.of(result.bias.buffer, row))
    gemm = builder.insert(GemmOp.of(ins, arrays[2:], relu=result.has_relu))
    if gemm.skipped is not None:
        _apply_epilogue_if(gemm.skipped, call, out, builder)

    if target.buffer is not None and (store := contraction.store_of(result)) is not None:
        erase(store)
    load = OpBuilder.before(defining_op(result.value)).value(
        LoadOp.of(out, target.address(builder))
    )
    result.value.replace_all_uses_with(load)
    erase_dead(
        kernel.body.ops,
        lambda op: op is contraction.reduction or isinstance(op, LoadOp) or is_arithmetic(op),
    )
    if kernel.body.block.is_empty:
        erase(kernel)


def _allocated(operand: Operand, dtype: np.dtype, builder: OpBuilder) -> SSAValue:
    layout = Layout.dense(tuple(axis.extent for axis in operand.strides))
    return builder.value(AllocOp.of(dtype, layout), "tmp")


def _stored(
    factor: Factor, operand: Operand, contraction: KernelContraction, builder: OpBuilder
) -> SSAValue:
    buffer = _allocated(operand, contraction.dtype, builder)
    kernel = KernelOp.of([builder.size(axis.extent) for axis in operand.strides])
    values: dict[SSAValue, SSAValue] = {
        axis.index: new for axis, new in zip(operand.strides, kernel.axes, strict=True)
    }
    strides = map(builder.size, operand.strides.values())
    address = Address(tuple(zip(strides, kernel.axes, strict=True)))
    body = builder.inside(builder.insert(kernel).body.block)
    value = clone_slice(factor.value, contraction.reduction.body.ops, OpBuilder(body.block), values)
    body.insert(StoreOp.of(value, buffer, address))
    return buffer


def _apply_epilogue_if(condition: SSAValue, call: Call, out: SSAValue, builder: OpBuilder) -> None:
    layout, bias = call.layouts[2], call.result.bias
    outside = loops.new_if(builder, condition)
    kernel = KernelOp.of(list(map(outside.size, layout.shape)))
    body = outside.inside(kernel.body.block)
    terms = zip(layout.strides, kernel.axes, strict=True)
    address = Address(tuple(terms), layout.offset).with_size_ops(outside.size)  # type: ignore[arg-type]
    value = body.value(LoadOp.of(out, address))
    if bias is not None and bias.buffer is not None:
        in_row = Address(((1, kernel.axes[-1]),), bias.offset).with_size_ops(outside.size)
        addend = body.value(LoadOp.of(bias.buffer, in_row))
        value = body.value(ELEMENTWISE_OPS["add"].of(value, addend))
    if call.result.has_relu:
        zero = outside.constant(call.result.dtype.type(0))
        value = body.value(ELEMENTWISE_OPS["maximum"].of(value, zero))
    body.insert(StoreOp.of(value, out, address))
    outside.insert(kernel)
