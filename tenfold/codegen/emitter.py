"""Translates the target stage to LLVM IR, one op at a time.

This file holds the ops that mean the same on any device. A subclass adds what differs:
allocation, vector loads and stores, and how work is spread over threads.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce, singledispatchmethod

import numpy as np
from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import IndexType, IntegerAttr, MemRefType, VectorType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tenfold.codegen.conversions import key_of, register_type
from tenfold.codegen.elementwise import Elementwise
from tenfold.codegen.memory import Count, Counts, VectorAccess, View, lanes_below, register_lanes
from tenfold.codegen.side_tables import FailureReporter, failure_of
from tenfold.dialect.builder import comparison_of, known_index
from tenfold.dialect.control_flow import is_user_control_flow, terminator, yielded_by
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.kernel.accesses import ClampOp
from tenfold.dialect.layout import Index
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.target.probe import ProbeOp
from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.keys import KeyOp
from tenfold.dialect.tensor.reductions import ReduceOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.reindexing import IotaOp
from tenfold.dialect.tensor.values import BitcastOp, ConstantOp, ConvertOp
from tenfold.dialect.types import StaticShape, attribute_number, dtype_of, shape_of
from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Function, Value
from tenfold.llvm.operations import fma, larger, select, smaller
from tenfold.llvm.types import I64, POINTER, U64, Type
from tenfold.lowering.analysis.cost import is_tiny
from tenfold.lowering.analysis.nests import layout_of_view
from tenfold.runtime.cpu.probes import LAP, MARK
from tenfold.runtime.dtypes import is_half

Results = Value | Sequence[Value] | None


def _unsigned(operation: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: operation(*(v.to(Type("uint", v.type.bits)) for v in (a, b))).to(a.type)


_INDEX_ARITHMETIC: dict[type[Operation], Callable[[Value, Value], Value]] = {
    arith.AddiOp: operator.add,
    arith.SubiOp: operator.sub,
    arith.MuliOp: operator.mul,
    arith.DivUIOp: _unsigned(operator.truediv),
    arith.RemUIOp: _unsigned(operator.mod),
    arith.AndIOp: operator.and_,
    arith.ShLIOp: operator.lshift,
    arith.ShRUIOp: _unsigned(operator.rshift),
    arith.MinSIOp: smaller,
    arith.MaxSIOp: larger,
}


def llvm_type(type: Attribute) -> Type:
    """A memref is the address of its buffer; a vector of any shape is one flat vector."""
    if isinstance(type, MemRefType):
        return POINTER
    if isinstance(type, IndexType):
        return I64
    lanes = len(register_lanes(type.get_shape())) if isinstance(type, VectorType) else None
    return register_type(dtype_of(type)).with_lanes(lanes)


def is_memref(value: SSAValue) -> bool:
    return isinstance(value.type, MemRefType)


class Phis:
    """Stack slots that take values from the end of one block to the start of another.

    LLVM promotes them to phi nodes.
    """

    def __init__(self, emitter: Emitter, like: Sequence[SSAValue]) -> None:
        self._emitter = emitter
        self._slots = [emitter.function.stack_slot(llvm_type(value.type)) for value in like]

    def store(self, values: Sequence[SSAValue]) -> None:
        for slot, value in zip(self._slots, values, strict=True):
            slot.set(self._emitter[value])

    def load(self, targets: Sequence[SSAValue]) -> list[Value]:
        values = [slot.get() for slot in self._slots]
        self._emitter.values.update(zip(targets, values, strict=True))
        return values


class Emitter(ABC):
    """Emits ops into one LLVM function. A failed check goes to `reporter`, and stops nothing."""

    reporter: FailureReporter

    def __init__(self, function: Function, elementwise: Elementwise) -> None:
        self.function, self.elementwise = function, elementwise
        self.values: dict[SSAValue, Value] = {}
        self._emit = self.emit  # each look-up of such a method builds it anew
        self._layout_of = cache(layout_of_view)

    @abstractmethod
    def access_at(
        self, first: Value, element: Type, shape: StaticShape, strides: Counts, rows: Value | None
    ) -> VectorAccess: ...

    def __getitem__(self, value: SSAValue) -> Value:
        if value not in self.values:
            raise TenfoldError(f"%{value.name_hint or 'a value'} is used before it is defined")
        return self.values[value]

    def all(self, values: Sequence[SSAValue]) -> list[Value]:
        return [self[value] for value in values]

    def emit_block(self, block: Block) -> list[Value]:
        """Emit all but the terminator, and give the terminator's operands."""
        *ops, terminator = block.ops
        for op in ops:
            self.emit_op(op)
        return self.all(terminator.operands)

    def emit_op(self, op: Operation) -> None:
        self.define(op, self._emit(op))

    def define(self, op: Operation, results: Results) -> None:
        results = [results] if isinstance(results, Value) else results or []
        self.values.update(zip(op.results, results, strict=True))

    @singledispatchmethod
    def emit(self, op: Operation) -> Results:
        operands = self.all(op.operands)
        if (primitive := primitive_of(op)) is not None:
            dtype = dtype_of(op.operands[primitive.signature.index("T")].type)
            return self.elementwise.emit(primitive, dtype, operands)
        if type(op) in _INDEX_ARITHMETIC and isinstance(op.results[0].type, IndexType):
            return self.index_arithmetic(op, *operands)
        raise TenfoldError(f"tenfold cannot generate code for {op.name}")

    def index_arithmetic(self, op: Operation, a: Value, b: Value) -> Value:
        return _INDEX_ARITHMETIC[type(op)](a, b)

    @emit.register
    def _constant(self, op: ConstantOp | arith.ConstantOp) -> Value:
        type = llvm_type(op.result.type)
        if isinstance(op.value, IntegerAttr):
            return self.function.constant(type, op.value.value.data)
        number = attribute_number(op.value)
        return self.function.constant(
            type, (number.view(np.uint16) if is_half(number.dtype) else number).item()
        )

    @emit.register
    def _convert(self, op: ConvertOp) -> Value:
        source, target = dtype_of(op.input.type), dtype_of(op.result.type)
        return self.elementwise.convert(self[op.input], source, target)

    @emit.register
    def _bitcast(self, op: BitcastOp) -> Value:
        return self[op.input].reinterpret(llvm_type(op.result.type))

    @emit.register
    def _key(self, op: KeyOp) -> Value:
        return key_of(self[op.input])

    @emit.register
    def _size(self, op: SizeOp) -> Value:
        total = self.function.constant(I64, 0)
        for product, factor in op.terms:
            total += reduce(operator.mul, self.all(product), total.like(factor))
        return total

    @emit.register
    def _compare(self, op: arith.CmpiOp) -> Value:
        return comparison_of(op)(self[op.lhs], self[op.rhs])

    @emit.register
    def _select(self, op: arith.SelectOp) -> Value:
        return select(*self.all(op.operands))

    @emit.register
    def _check(self, op: CheckOp) -> None:
        self.reporter.check(failure_of(op), self[op.condition], self.all(op.details))

    @emit.register
    def _probe(self, op: ProbeOp) -> None:
        self.function.call_void(MARK if op.timed is None else LAP, op.section.data)

    @emit.register
    def _reinterpret(self, op: memref.ReinterpretCastOp) -> Value:
        return self[op.source]

    def _count(self, index: Index) -> Count:
        return index if isinstance(index, int) else self[index]

    def _view(self, reference: SSAValue) -> View:
        op = reference.owner
        if not isinstance(op, memref.ReinterpretCastOp):
            raise TenfoldError("a load or store must go through a memref.reinterpret_cast")
        start, extents, steps = self._layout_of(op)
        (offset,), sizes, strides = (list(map(self._count, p)) for p in ([start], extents, steps))
        element = register_type(dtype_of(reference.type))
        return View(self[reference], element, offset, sizes, strides)

    @emit.register
    def _load(self, op: memref.LoadOp) -> Value:
        return self._view(op.memref).load(self.all(op.indices))

    @emit.register
    def _store(self, op: memref.StoreOp) -> None:
        self._view(op.memref).store(self.all(op.indices), self[op.value])

    def access_of(
        self, op: vector.TransferReadOp | vector.TransferWriteOp, type: Attribute
    ) -> VectorAccess:
        view, indices = self._view(op.source), self.all(op.indices)
        first_inside, *others_inside = (bool(flag.value.data) for flag in op.in_bounds)
        if op.mask is not None or not all(others_inside):
            raise TenfoldError(f"only the first dimension of a {op.name} may be partial")
        dimensions = [
            result.position if isinstance(result, AffineDimExpr) else None
            for result in op.permutation_map.data.results
        ]
        rows = None
        if not first_inside and (first := dimensions[0]) is not None:
            with self.function.hoisted(indices[first], view.sizes[first]):
                rows = indices[first].like(view.sizes[first]) - indices[first]
        strides = tuple(0 if d is None else view.strides[d] for d in dimensions)
        address = view.address(indices)
        return self.access_at(address, view.element.stored, shape_of(type), strides, rows)

    @emit.register
    def _transfer_read(self, op: vector.TransferReadOp) -> Value:
        access, padding = self.access_of(op, op.result.type), self[op.padding]
        return access.read(padding.to(access.element)).to(padding.type)

    @emit.register
    def _transfer_write(self, op: vector.TransferWriteOp) -> None:
        access = self.access_of(op, op.vector.type)
        access.write(self[op.vector].to(access.element))

    @emit.register
    def _gather(self, op: GatherOp) -> Value:
        return self._view(op.reference).gather(self.all(op.indices))

    @emit.register
    def _clamp(self, op: ClampOp) -> Value:
        last = self.function.constant(I64, -1) + self._count(op.extent)
        return smaller(self[op.input].to(U64), last.to(U64)).to(I64)

    @emit.register
    def _index_cast(self, op: arith.IndexCastOp) -> Value:
        return self[op.input].to(llvm_type(op.result.type))

    @emit.register
    def _iota(self, op: IotaOp) -> Value:
        shape = shape_of(op.result.type)
        steps = np.indices(shape)[op.axis.data].flat[register_lanes(shape)]
        return self.function.constants(I64, steps.tolist())

    @emit.register
    def _fma(self, op: vector.FMAOp) -> Value:
        if is_half(dtype_of(op.res.type)):
            raise TenfoldError("vector.fma needs float32 or float64")
        return fma(*self.all(op.operands))

    @emit.register
    def _reduce(self, op: ReduceOp) -> Value:
        """Combine the two halves until one lane is left."""
        value, (count, *others) = self[op.input], shape_of(op.input.type)
        if others or count != value.type.lanes:
            raise TenfoldError("only a vector whose length is a power of two can be reduced")
        primitive, dtype = PRIMITIVES[op.combiner.data], dtype_of(op.input.type)
        while count := count // 2:
            halves = [value.shuffle(range(start, start + count)) for start in (0, count)]
            value = self.elementwise.emit(primitive, dtype, halves)
        return value.lane(0)

    @emit.register
    def _shuffle(self, op: vector.ShuffleOp) -> Value:
        if any(shape_of(v.type) != (llvm_type(v.type).lanes,) for v in (*op.operands, op.result)):
            raise TenfoldError("only vectors whose length is a power of two can be shuffled")
        return self[op.v1].shuffle(op.mask.get_values(), self[op.v2])

    @emit.register
    def _splat(self, op: vector.BroadcastOp) -> Value:
        return self[op.source].splat(llvm_type(op.vector.type).lanes)

    @emit.register
    def _create_mask(self, op: vector.CreateMaskOp) -> Value:
        shape = shape_of(op.mask_vector.type)
        masks = [
            lanes_below(self[count], extent).shuffle(
                coordinates.flat[register_lanes(shape)].tolist()
            )
            for count, extent, coordinates in zip(
                op.operands, shape, np.indices(shape), strict=True
            )
        ]
        return reduce(operator.and_, masks)

    # Loops and branches. A device may add to each iteration, and to the end of each block.

    def phis(self, like: Sequence[SSAValue]) -> Phis:
        return Phis(self, like)

    def emit_region(self, block: Block, onward: Phis) -> None:
        self.emit_block(block)
        onward.store(yielded_by(block))

    @contextmanager
    def induction_variable(self, loop: scf.ForOp) -> Iterator[Value]:
        """Repeat the `with` block for each value of the loop's counter."""
        may_transform = is_user_control_flow(loop) or is_tiny(known_index(loop.ub))
        bounds = self.all([loop.lb, loop.ub, loop.step])
        with self.function.count(*bounds, may_transform=may_transform) as index:
            yield index

    def begin_iteration(self, loop: Operation) -> None:  # noqa: B027
        """A hook that is called once the loop's body has its arguments."""

    @emit.register
    def _for(self, loop: scf.ForOp) -> list[Value]:
        index, *arguments = loop.body.block.args
        carried = self.phis(loop.results)
        carried.store(loop.iter_args)
        with self.induction_variable(loop) as self.values[index]:
            carried.load(arguments)
            self.begin_iteration(loop)
            self.emit_region(loop.body.block, carried)
        return carried.load(loop.results)

    @emit.register
    def _while(self, loop: scf.WhileOp) -> list[Value]:
        test, body = loop.before_region.block, loop.after_region.block
        to_test, to_body = self.phis(test.args), self.phis(body.args)
        to_test.store(loop.operands)
        with self.function.loop(may_transform=True) as exit_if:
            to_test.load(test.args)
            self.emit_region(test, to_body)
            exit_if(~self[terminator(test).operands[0]])
            to_body.load(body.args)
            self.begin_iteration(loop)
            self.emit_region(body, to_test)
        return to_body.load(loop.results)

    @emit.register
    def _if(self, branch: scf.IfOp) -> list[Value]:
        results, condition = self.phis(branch.results), self[branch.cond]
        if not branch.false_region.blocks:
            with self.function.when(condition):
                self.emit_region(branch.true_region.block, results)
        else:
            self.function.branch(
                condition,
                lambda: self.emit_region(branch.true_region.block, results),
                lambda: self.emit_region(branch.false_region.block, results),
                likely=False,
            )
        return results.load(branch.results)
