"""Attention fusion: one kernel for `softmax(f(q @ k.T)) @ v`, with a row of scores at a time.

    %scores = matmul %q, %keys;  %top = reduce maximum ...;  %out = matmul %weights, %v
    ->
    kernel (%batch) { kernel (%query) {
      %top = kernel maximum (%key) { scores[%key] = f(kernel add (%depth) { q * k }) }
      %total = kernel add (%key) { exp(scores[%key] - %top) }
      kernel (%key) { weights[%key] = exp(scores[%key] - %top) / %total }
      kernel (%column) { out[...] = epilogue(kernel add (%key) { weights[%key] * v }) }
    } }

It has every rounding of the tensor ops. `tenfold-cuda-tile-attention` makes it fast.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.attributes import Attention, AttentionRole
from tenfold.dialect.builder import OpBuilder, erase, erase_dead
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import Address, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import ContractOp, KernelOp, YieldOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.dialect.target.fragments import FLOAT32, MMA_SM
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.references import AllocOp, ReadOp, WriteOp, layout_of, root_of
from tenfold.dialect.tensor.reindexing import IotaOp
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import INDEX, dtype_of, extents_of
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.tensors import gives_tensor, is_tensor, likely_extent, users_of
from tenfold.lowering.cuda.attention import patterns
from tenfold.lowering.cuda.attention.tiles import padded_head
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.fusion.scalarize import Body
from tenfold.lowering.transforms.staging import materialize, store_tensor
from tenfold.runtime.dtypes import is_half

# An input that takes more instructions than this, such as a mask, is computed beforehand.
MAX_INPUT_COST = 16


@dataclass(frozen=True)
class FuseAttentionPass(FunctionPass):
    """Attention fusion: make one kernel of two matrix products and the softmax between them.

    Nothing changes if the scores, their maxima or the weights are also used elsewhere.
    """

    name = "tenfold-cuda-fuse-attention"

    sm: int = 80

    def rewrite(self, function: FuncOp) -> None:
        matmuls = [op for op in host_ops(function) if isinstance(op, MatmulOp)]
        if self.sm < MMA_SM or len(matmuls) < 2:
            return
        erase_dead(host_ops(function), gives_tensor)
        aliasing = Aliasing(function)
        for matmul in matmuls:
            if matmul.parent is not None and (found := _fusible_at(matmul)):
                _fuse(found, aliasing)
                erase_dead(host_ops(function), gives_tensor)


def _fusible_at(matmul: MatmulOp) -> patterns.Attention | None:
    """The attention that ends in this product. Temporaries are bypassed only if that shows one."""
    if (found := patterns.attention_at(matmul)) and _is_fusible(found):
        return found
    if not (forwarding := patterns.Forwarding(matmul)):
        return None
    if (found := patterns.attention_at(matmul)) and _is_fusible(found):
        forwarding.keep()
        return found
    forwarding.undo()
    return None


def _fuse(found: patterns.Attention, aliasing: Aliasing) -> None:
    """Replace a match with its kernel. Storing an operand changes the ops, so it matches anew."""
    while (operands := _Operands(found, aliasing)).store_one():
        again = patterns.attention_at(found.weights.matmul)
        assert again is not None
        found = again
    write = operands.last if isinstance(operands.last, WriteOp) else None
    _Former(found, operands.last).form(write.reference if write else None)
    if write:
        erase(write)


def _is_fusible(found: patterns.Attention) -> bool:
    """Whether to fuse. The softmax is computed in the sums' dtype, and must not need more bits."""
    dot, mixed = found.dot.dtype.itemsize, found.mixed.dtype.itemsize
    is_precise = all(dtype.itemsize <= mixed for dtype in found.weight_dtypes)
    is_wide = min(dot, mixed) >= FLOAT32.itemsize
    return is_precise and is_wide and all(_heads(found)) and _is_worthwhile(found)


def _heads(found: patterns.Attention) -> list[int]:
    sizes = found.extents[found.axes.depth], found.extents[found.axes.column]
    return list(map(padded_head, sizes, _tile_dtypes(found)))


def _is_worthwhile(found: patterns.Attention) -> bool:
    axes = found.axes
    queries, keys, *batch = (
        likely_extent(found.extents[axis]) for axis in (axes.query, axes.key, *axes.batch)
    )
    rows = queries * math.prod(batch)
    few = GPU.few_keys_on_tensor_cores if is_half(_tile_dtypes(found)[0]) else GPU.few_keys
    is_parallel = keys <= few or rows >= GPU.many_queries
    return rows > 0 and min(queries, keys) >= GPU.min_attention_length and is_parallel


def _widened_from(factor: patterns.Factor) -> patterns.Element:
    """The factor, before the conversions that change no value."""
    first, *earlier = factor.element.conversions
    for element in earlier:
        if element.dtype.itemsize >= first.dtype.itemsize:
            break
        first = element
    return first


def _tile_dtypes(found: patterns.Attention) -> tuple[np.dtype, np.dtype]:
    """The dtypes in which keys and values are staged.

    Tensor cores round the weights to 16 bits, so they serve only a program that does that too.
    """
    first, second = found.dot.dtype, found.mixed.dtype
    narrow, *others = {_widened_from(f).dtype for f in (found.queries, found.keys, found.values)}
    is_narrow = not others and is_half(narrow) and narrow in found.weight_dtypes
    return (narrow, narrow) if is_narrow and first == second == FLOAT32 else (first, second)


class _Operands:
    """Brings all that the kernel reads into memory, where it stays until the kernel has run."""

    def __init__(self, found: patterns.Attention, aliasing: Aliasing) -> None:
        self._found, self._aliasing = found, aliasing
        self.last = last = defining_op(found.result)
        """Where the kernel goes: at the result, or at a write of it that the kernel can do."""
        user, *others = users_of(last)
        if isinstance(user, WriteOp) and not others and self._is_apart(user.reference):
            self.last = user

    def _is_apart(self, target: SSAValue) -> bool:
        found, near = self._found, self._aliasing.roots_near(root_of(target))
        factors = (factor.element for factor in (found.queries, found.keys, found.values))
        sources = (e.value.owner for input in (*found.inputs, *factors) for e in input.walk())
        return not layout_of(target).may_repeat_elements() and not any(
            isinstance(op, ReadOp) and root_of(op.reference) in near for op in sources
        )

    def _is_in_memory(self, element: patterns.Element) -> bool:
        if not isinstance(read := element.value.owner, ReadOp):
            return False
        return self._aliasing.stays_unchanged([root_of(read.reference)], read, self.last)

    def _is_cheap(self, input: patterns.Element) -> bool:
        elements = [element for element in input.walk() if is_tensor(element.value)]
        ops = (element.value.owner for element in elements)
        cost = sum(cost_of(op) for op in ops if isinstance(op, Operation))
        return cost <= MAX_INPUT_COST and all(
            e.operands or isinstance(e.value.owner, IotaOp) or self._is_in_memory(e)
            for e in elements
        )

    def store_one(self) -> bool:
        """Store one operand that needs it. False once there is none."""
        found, axes = self._found, self._found.axes
        for input in found.inputs:
            if not self._is_cheap(input):
                materialize(defining_op(input.value))
                return True
        of_keys, of_values = _tile_dtypes(found)
        for factor, head, dtype in (
            (found.queries, axes.depth, of_keys),
            (found.keys, axes.depth, of_keys),
            (found.values, axes.column, of_values),
        ):
            source = _widened_from(factor)
            if source.dtype == dtype and not self._is_in_memory(source):
                materialize(defining_op(source.value))
                return True
            if source.dtype != dtype or _stride_of(source, head) != 1:
                _repack(factor, head, dtype)
                return True
        return False


def _stride_of(element: patterns.Element, axis: SSAValue) -> Dim:
    read = element.value.owner
    assert isinstance(read, ReadOp)
    steps = zip(layout_of(read.reference).strides, element.point, strict=True)
    return sum(stride * at.stride_of(axis) for stride, at in steps)


def _repack(factor: patterns.Factor, head: SSAValue, dtype: np.dtype) -> None:
    """Give the product a copy in this dtype, in which each head is contiguous."""
    value, builder = factor.matmul.operands[factor.side], OpBuilder.before(factor.matmul)
    order = sorted(
        range(len(factor.point)), key=lambda axis: factor.point[axis] == Address.along(head)
    )
    reference = store_tensor(builder, builder.folded(ConvertOp.of(value, dtype)), order, "packed")
    read = builder.value(ReadOp.of(reference))
    factor.matmul.operands[factor.side] = builder.folded(ConvertOp.of(read, dtype_of(value.type)))


class _Scope(Body):
    """The body of one of the kernels."""

    def __init__(self, constants: OpBuilder, given: Mapping[patterns.Element, SSAValue]) -> None:
        super().__init__(Block(arg_types=[INDEX]), constants)
        self.builder.location = constants.location
        self.give(given)

    def give(self, given: Mapping[patterns.Element, SSAValue]) -> None:
        self._elements.update(given.items())

    def load(self, row: SSAValue, key: SSAValue) -> SSAValue:
        return self.builder.value(LoadOp.of(row, Address.along(key)))


class _Former:
    """Builds the kernel of one attention."""

    def __init__(self, found: patterns.Attention, last: Operation) -> None:
        self._found, self._heads = found, _heads(found)
        self._outside = OpBuilder.before(last)
        self._outside.location = found.weights.matmul.location

    def form(self, target: SSAValue | None) -> None:
        """Build the kernel, which writes to `target`, or else to a new temporary."""
        found, outside, axes = self._found, self._outside, self._found.axes
        layout = Layout.dense(extents_of(found.result))
        reference = target or outside.allocate(dtype_of(found.result.type), layout, "tmp")
        batch = OpBuilder(Block(arg_types=[INDEX] * len(axes.batch))) if axes.batch else outside
        row = OpBuilder(Block(arg_types=[INDEX]))
        batch.location = row.location = outside.location
        self._fill(row, reference)
        self._close("rows", batch, row.block, [axes.query])
        if axes.batch:
            self._close("batch", outside, batch.block, axes.batch)
        if target is None:
            found.result.replace_all_uses_with(outside.value(ReadOp.of(reference)))

    def _fill(self, row: OpBuilder, target: SSAValue) -> None:
        found, axes, outside = self._found, self._found.axes, self._outside
        key, layout = axes.key, Layout.dense((found.extents[axes.key],))
        outside.size(found.extents[key])
        row = outside.inside(row.block)
        scores = row.value(AllocOp.of(found.score.dtype, layout), "scores")
        weights = row.value(AllocOp.of(found.mixed.dtype, layout), "weights")

        body, inner = _Scope(outside, {}), _Scope(outside, {})
        query, other = (inner.element(*f.element) for f in (found.queries, found.keys))
        body.give({found.dot: self._dot("dot", body, inner, axes.depth, query, other)})
        score = body.element(*found.score)
        body.builder.insert(StoreOp.of(score, scores, Address.along(key)))
        known = {found.top: self._reduction("maximum", row, body, key, score)}

        body = _Scope(outside, known)
        body.give({found.score: body.load(scores, key)})
        known[found.total] = self._reduction("total", row, body, key, body.element(*found.term))

        body = _Scope(outside, known)
        body.give({found.score: body.load(scores, key)})
        body.builder.insert(
            StoreOp.of(body.element(*found.weights.element), weights, Address.along(key))
        )
        self._close("weights", row, body.builder.block, [key])

        body, inner = _Scope(outside, known), _Scope(outside, {})
        pair = inner.load(weights, key), inner.element(*found.values.element)
        body.give({found.mixed: self._dot("mixed", body, inner, key, *pair)})
        result, address = (
            body.element(found.result, found.point),
            body.address_in(target, found.point),
        )
        body.builder.insert(StoreOp.of(result, root_of(target), address))
        self._close("columns", row, body.builder.block, [axes.column])

    def _dot(
        self, role: AttentionRole, around: _Scope, body: _Scope, axis: SSAValue, *factors: SSAValue
    ) -> SSAValue:
        term = body.builder.value(ContractOp.of(*factors))
        return self._reduction(role, around.builder, body, axis, term)

    def _reduction(
        self, role: AttentionRole, builder: OpBuilder, body: _Scope, axis: SSAValue, term: SSAValue
    ) -> SSAValue:
        body.builder.insert(YieldOp(term))
        combiner = "maximum" if role == "maximum" else "add"
        return self._close(role, builder, body.builder.block, [axis], [combiner]).results[0]

    def _close(
        self,
        role: AttentionRole,
        builder: OpBuilder,
        block: Block,
        axes: Sequence[SSAValue],
        combiners: Sequence[str] = (),
    ) -> KernelOp:
        """Make a kernel of a block, whose ops have used the axes of the match so far."""
        for axis, own in zip(axes, block.args, strict=True):
            axis.replace_all_uses_with(own)
        extents = [self._outside.size(self._found.extents[axis]) for axis in axes]
        kernel = builder.insert(KernelOp.of(extents, block, combiners))
        Attention(role, *self._heads).mark(kernel)
        return kernel
