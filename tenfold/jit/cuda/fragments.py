"""The instructions for fragments of matrices: wide shared accesses, `ldmatrix` and `mma.sync`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Operation

from tenfold.dialect.fragments import (
    MMA_SM,
    ClaimRegistersOp,
    FragmentOp,
    LoadMatricesOp,
    LoadSharedOp,
    MmaOp,
    StoreSharedOp,
)
from tenfold.dialect.types import dtype_of, is_bfloat16
from tenfold.errors import TenfoldError
from tenfold.jit.builder import Cell, Function, advance
from tenfold.jit.cuda.machine import GpuMachine
from tenfold.jit.emitter import llvm_type
from tenfold.jit.values import F16, F32, U16, U32, Type, Value, vector_of


@dataclass(frozen=True)
class _Spelled(Type):
    """A type that only these intrinsics use, and that nothing computes with."""

    spelling: str = ""

    @cached_property
    def text(self) -> str:
        return self.spelling


_SHARED_POINTER = _Spelled("pointer", 64, spelling="ptr addrspace(3)")


def check_supported(body: Operation, machine: GpuMachine) -> None:
    """LLVM would end the process."""
    if machine.sm < MMA_SM and any(isinstance(op, MmaOp) for op in body.walk()):
        raise TenfoldError(f"{MmaOp.name} needs sm_{MMA_SM} or later, not {machine.arch}")


def emit(function: Function, op: FragmentOp, operands: Sequence[Value]) -> list[Value]:
    match op, operands:
        case LoadSharedOp(), [memory, offset]:
            return [_cell(memory, offset, llvm_type(op.results[0].type)).get()]
        case StoreSharedOp(), [value, memory, offset]:
            _cell(memory, offset, value.type).set(value)
            return []
        case LoadMatricesOp(transposed=transposed), [memory, offset]:
            return [_load_matrices(advance(memory, offset, U16), transposed is not None)]
        case MmaOp(), [left, right, sums]:
            return [_mma(left, right, sums, is_bfloat16(dtype_of(op.operands[0].type)))]
        case ClaimRegistersOp(), []:
            function.attributes += ' "nvvm.minctasm"="1"'
            return []
    raise TenfoldError(f"tenfold cannot generate code for {op.name}")


def _cell(memory: Value, offset: Value, type: Type) -> Cell:
    return Cell(advance(memory, offset, type.element), type, is_wholly_aligned=True)


def _load_matrices(row: Value, transposed: bool) -> Value:
    shared = row.function.instruction(_SHARED_POINTER, f"addrspacecast {row} to {_SHARED_POINTER}")
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.b16.p3"
    return _bitcast(_call_for_four(name, U32, [shared]), U16.with_lanes(8))


def _mma(left: Value, right: Value, sums: Value, is_bfloat: bool) -> Value:
    """The factors go in pairs, each in a 32-bit register."""
    suffix, pair = ("bf16", U32) if is_bfloat else ("f32.f32", F16.with_lanes(2))
    words = [_bitcast(left, U32.with_lanes(4)), _bitcast(right, U32.with_lanes(2))]
    pairs = [_bitcast(word, pair) for vector in words for word in vector.each_lane()]
    name = f"llvm.nvvm.mma.m16n8k16.row.col.{suffix}"
    return _call_for_four(name, F32, [*pairs, *sums.each_lane()])


def _call_for_four(name: str, element: Type, arguments: Sequence[Value]) -> Value:
    """Call an intrinsic that gives a structure of four registers, and make a vector of those."""
    function, fields = arguments[0].function, ", ".join([element.text] * 4)
    structure = _Spelled(element.kind, element.bits, spelling=f"{{{fields}}}")
    result = function.call(name, structure, *arguments)
    return vector_of(
        [function.instruction(element, f"extractvalue {result}, {n}") for n in range(4)]
    )


def _bitcast(value: Value, type: Type) -> Value:
    return value.function.instruction(type, f"bitcast {value} to {type}")
