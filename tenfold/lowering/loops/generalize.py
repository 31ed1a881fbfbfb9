"""Size generalization: split a function into a wrapper that holds its sizes and a body for any.

    func @f(%x: memref<100xf32>) {          func @f(%x: memref<100xf32>) { call @f.body(%x, 100) }
      kernel (i) in (100) { ... }     ->    func private @f.body(%x: memref<?xf32>, %n: index) {
    }                                         kernel (i) in (%n) { ... }
                                            }

The wrapper keeps the name, the concrete types and the numbers, and only calls the body. The
body's text is the key of the code cache, so a new size needs no new machine code. Each number
gets a parameter of its own: two extents that happen to be equal must not share one.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.arguments import overlaps_of, set_overlaps
from tenfold.dialect.attributes import Narrow, Persistent, Serial
from tenfold.dialect.builder import OpBuilder, index_constant
from tenfold.dialect.control_flow import (
    escapes,
    host_ops,
    is_carried_buffer,
    is_user_control_flow,
    origins_of,
)
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.kernel.accesses import AccessOp, Address, AddressedOp, ClampOp
from tenfold.dialect.kernel.kernels import KernelOp, kernels_around
from tenfold.dialect.layout import Index, buffer_type, memref_type
from tenfold.dialect.module import functions_of
from tenfold.dialect.sizes import Dim, SizeOp
from tenfold.dialect.tensor.library import ArrayCallOp
from tenfold.dialect.tensor.references import AllocOp, DataOp, ViewOp, is_buffer, layout_of, root_of
from tenfold.dialect.tensor.values import ConstantOp, constant_value
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.cost import TINY_EXTENT, is_tiny
from tenfold.lowering.transforms.rewriting import replace_op
from tenfold.runtime.dtypes import kind_of

_BY_CONSTANTS = ("floor_divide", "remainder", "fmod", "left_shift", "right_shift")

Terms = list[tuple[Index, SSAValue]]


class GeneralizePass(ModulePass):
    """Size generalization: make parameters of a function's extents, strides and constants."""

    name = "tenfold-generalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions_of(op):
            is_wrapper = any(isinstance(inner, CallOp) for inner in function.body.block.ops)
            if function.sym_visibility is None and not is_wrapper:
                op.body.block.insert_op_after(_Split(function).body, function)


class _Result(NamedTuple):
    """One result. The body returns its root, unless the wrapper has it, and the type's `?`s."""

    root: SSAValue
    type: Attribute
    sizes: Sequence[Index]

    @staticmethod
    def of(reference: SSAValue) -> _Result:
        root, layout, view = root_of(reference), layout_of(reference), reference.owner
        if not layout.is_static:
            assert isinstance(view, ViewOp | AllocOp)
            return _Result(root, layout.memref(dtype_of(root.type)), list(view.sizes))
        if is_carried_buffer(root) and any(isinstance(o, BlockArgument) for o in origins_of(root)):
            # It may be an argument. A run-time offset has the runtime find out.
            type = memref_type(dtype_of(root.type), layout.shape, layout.strides, DYNAMIC_INDEX)
            return _Result(root, type, [layout.offset])
        return _Result(root, reference.type, [])


class _Split:
    """Splits one function. The function itself becomes the wrapper."""

    def __init__(self, function: FuncOp) -> None:
        self._block = block = function.body.detach_block(0)
        function.body.add_block(Block(arg_types=block.arg_types))
        self._wrapper = OpBuilder(function.body.block)
        self._operands: list[SSAValue] = []
        # For each root that the wrapper knows, its name there.
        self._outside: dict[SSAValue, SSAValue] = {}

        returned = block.last_op
        if not isinstance(returned, ReturnOp):
            raise VerifyException(f"@{function.sym_name.data} must end in func.return")
        if any(not isinstance(value.type, MemRefType) for value in returned.operands):
            raise VerifyException(f"@{function.sym_name.data} must return tensors or memrefs")
        results = [_Result.of(value) for value in returned.operands]
        builder = OpBuilder.before(returned)
        returned.operands = [builder.index(n) for result in results for n in result.sizes]
        for op in reversed(list(block.walk())):
            if isinstance(op, ViewOp):
                replace_op(op, op.source)

        self._has_flow = any(map(is_user_control_flow, block.ops))
        self._returned = {result.root for result in results}
        self._starts: dict[SSAValue, dict[int, Terms]] = {}
        self._factors: dict[int, SSAValue] = {}
        self._pass_arguments(function)
        flattened = self._lift_all()
        roots = (result.root for result in results if result.root not in self._outside)
        allocations = list(dict.fromkeys(roots))
        returned.operands = [*(flattened.get(r, r) for r in allocations), *returned.operands]

        name, types = f"{function.sym_name.data}.body", list(returned.operand_types)
        self.body = FuncOp(name, (block.arg_types, types), Region(block), "private")
        if any(Persistent.is_on(op) for op in host_ops(self.body)):  # for its barriers
            set_overlaps(self.body, self._overlapping_parameters(function))
        if narrow := Narrow.take_from(function):
            narrow.mark(self.body)
        call = self._wrapper.insert(CallOp(name, self._operands, types))
        self._outside.update(zip(allocations, call.results, strict=False))
        sizes = iter(call.results[len(allocations) :])
        views = [
            self._view(self._outside[r.root], r.type, [next(sizes) for _ in r.sizes])
            for r in results
        ]
        self._wrapper.insert(ReturnOp(*views))
        function.update_function_type()

    def _overlapping_parameters(self, wrapper: FuncOp) -> list[tuple[int, int]]:
        overlaps, roots = overlaps_of(wrapper), enumerate(map(root_of, self._operands))
        pairs = combinations([(n, root) for n, root in roots if root in overlaps], 2)
        return [(m, n) for (m, first), (n, second) in pairs if second in overlaps[first]]

    def _view(self, source: SSAValue, type: Attribute, sizes: Sequence[SSAValue] = ()) -> SSAValue:
        return self._wrapper.folded(ViewOp.create(operands=[source, *sizes], result_types=[type]))

    def _parameter(self, value: SSAValue, name: str | None) -> BlockArgument:
        """Pass a value of the wrapper to the body; a reference goes as its whole buffer."""
        if isinstance(value.type, MemRefType):
            value = self._view(value, buffer_type(dtype_of(value.type)))
        self._operands.append(value)
        parameter = self._block.insert_arg(value.type, len(self._block.args))
        parameter.name_hint = name
        return parameter

    def _pass_arguments(self, function: FuncOp) -> None:
        for inner, outer in zip(tuple(self._block.args), function.args, strict=True):
            outer.name_hint, self._outside[inner] = inner.name_hint, outer
            if inner.first_use is not None:
                inner.replace_all_uses_with(self._parameter(outer, inner.name_hint))
        for argument in reversed(self._block.args[: len(function.args)]):  # fewer are renumbered
            self._block.erase_arg(argument)

    def _lift_all(self) -> dict[SSAValue, SSAValue]:
        """Give, for each allocation, the flat buffer that replaces it."""
        buffers: dict[SSAValue, SSAValue] = {}
        layouts = (layout_of(v) for v in self._references() if not is_buffer(v))
        sizes = {n for layout in layouts for n in (*layout.shape, layout.size)}
        for op in list(self._block.walk()):
            if isinstance(op, KernelOp):
                self._lift_extents(op)
            elif isinstance(op, AddressedOp):
                self._lift_address(op)
            elif isinstance(op, ArrayCallOp):
                op.lift_numbers(self._number)
            elif isinstance(op, ClampOp) and isinstance(op.extent, int):
                op.extent = self._number(op.extent, "n")
            elif isinstance(op, SizeOp):
                self._lift_factors(op)
            elif isinstance(op, AllocOp) and not op.sizes and not self._fits_registers(op):
                size = self._number(layout_of(op.result).size, "size")  # type: ignore[arg-type]
                type = buffer_type(dtype_of(op.result.type))
                flat = AllocOp.create(operands=[size], result_types=[type], location=op.location)
                flat.result.name_hint, buffers[op.result] = op.result.name_hint, flat.result
                Rewriter.replace_op(op, flat)
            elif isinstance(op, DataOp) or (
                isinstance(op, ConstantOp) and not _is_built_in(op, sizes)
            ):
                self._lift_op(op)
        return buffers

    def _fits_registers(self, alloc: AllocOp) -> bool:
        """Whether it is a tiny temporary in a program with loops, which goes on the stack."""
        is_kept = alloc.result in self._returned or escapes(alloc.result)
        return self._has_flow and not is_kept and is_tiny(layout_of(alloc.result).size)

    def _lift_factors(self, op: SizeOp) -> None:
        """Lift a size's factors. Equal ones do share a parameter, so LLVM shares the arithmetic."""
        terms = []
        for monomial, factor in op.terms:
            if not is_tiny(abs(factor)):
                if factor not in self._factors:
                    number = self._wrapper.constant(np.int64(factor), "factor")
                    self._factors[factor] = self._parameter(number, "factor")
                monomial, factor = (self._factors[factor], *monomial), 1
            terms.append((monomial, factor))
        lifted = SizeOp.of_terms(terms)
        lifted.location = op.location
        Rewriter.replace_op(op, lifted)

    def _references(self) -> list[SSAValue]:
        allocations = (op.result for op in self._block.ops if isinstance(op, AllocOp))
        return [v for v in (*self._outside, *allocations) if isinstance(v.type, MemRefType)]

    def _lift_op(self, op: Operation) -> None:
        (inner,) = op.results
        self._outside[inner] = outer = self._wrapper.value(op.clone_without_regions())
        replace_op(op, self._parameter(outer, op.name.partition(".")[2]))

    def _number(self, number: int, name: str) -> SSAValue:
        return self._parameter(self._wrapper.value(index_constant(number), name), name)

    def _lift_extents(self, kernel: KernelOp) -> None:
        extents = varying = kernel.extents
        # Tiny innermost extents stay, where there is an axis around them to vectorise instead.
        is_serial = any(map(Serial.is_on, (kernel, *kernels_around(kernel))))
        fewest = 0 if is_serial or kernels_around(kernel) else 1
        may_stay = is_serial or not kernel.inner_kernels
        while len(varying) > fewest and is_tiny(varying[-1]) and may_stay:
            varying = varying[:-1]
        lifted = [self._number(n, "n") if isinstance(n, int) else n for n in varying]
        kernel.extents = [*lifted, *extents[len(varying) :]]

    def _lift_address(self, op: AddressedOp) -> None:
        address = op.address
        terms = [
            (self._number(s, "stride") if isinstance(s, int) and not is_tiny(abs(s)) else s, index)
            for s, index in address.terms
        ]
        constant = address.constant
        if self._has_flow and isinstance(op, AccessOp):
            terms, constant = self._from_neighbour(op, terms)
        elif constant:
            terms, constant = [*terms, (1, self._number(constant, "offset"))], 0
        op.address = Address(tuple(terms), constant)

    def _from_neighbour(self, access: AccessOp, terms: Terms) -> tuple[Terms, int]:
        """Address an element from a near one's offset: in a loop, LLVM gains from knowing that."""
        constant = access.address.constant
        starts = self._starts.setdefault(access.buffer, {0: []})
        near = (start for start in starts if abs(constant - start) <= TINY_EXTENT)
        if (start := next(near, constant)) not in starts:
            starts[start] = [(1, self._number(start, "offset"))]
        return [*terms, *starts[start]], constant - start


def _is_built_in(op: ConstantOp, sizes: set[Dim]) -> bool:
    """Whether knowing the constant gives better code: LLVM simplifies around these."""
    number = constant_value(op.result)
    assert number is not None
    if number in (0, 1, -1, 2):
        return True
    # A divisor that equals a size probably is that size, as in `(i + 1) % len(x)`.
    return (
        kind_of(number.dtype) != "f"
        and number.item() not in sizes
        and any(
            use.index == 1
            and (primitive := primitive_of(use.operation)) is not None
            and primitive.name in _BY_CONSTANTS
            for use in op.result.uses
        )
    )
