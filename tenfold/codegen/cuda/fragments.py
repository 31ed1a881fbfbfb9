"""The instructions for fragments of matrices: copies, shared accesses, `ldmatrix`, `mma.sync`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Operation

from tenfold.codegen.cuda.machine import GpuMachine
from tenfold.codegen.emitter import llvm_type
from tenfold.codegen.math.exponential import exp_nonpositive
from tenfold.dialect.target import fragments as ops
from tenfold.dialect.target.gpu import ACCESS_BYTES
from tenfold.dialect.types import dtype_of
from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Function, LValue, Value
from tenfold.llvm.operations import advance, intrinsic, vector_of
from tenfold.llvm.types import F16, F32, I32, I64, U16, U32, Type
from tenfold.runtime.dtypes import is_bfloat16


@dataclass(frozen=True)
class _Spelled(Type):
    """A type that only these intrinsics use, and that nothing computes with."""

    spelling: str = ""

    @cached_property
    def text(self) -> str:
        return self.spelling


_GLOBAL_POINTER = _Spelled("pointer", 64, spelling="ptr addrspace(1)")
_SHARED_POINTER = _Spelled("pointer", 64, spelling="ptr addrspace(3)")
_BFLOAT_PAIR = _Spelled("float", 16, 2, spelling="<2 x bfloat>")


def check_supported(body: Operation, machine: GpuMachine) -> None:
    """Refuse ops that the architecture lacks, on which LLVM would end the process."""
    for op in body.walk() if machine.sm < ops.MMA_SM else ():
        if isinstance(op, ops.MmaOp | ops.CopyAsyncOp | ops.WaitCopiesOp | ops.PackOp):
            raise TenfoldError(f"{op.name} needs sm_{ops.MMA_SM} or later, not {machine.arch}")


def emit(function: Function, op: ops.FragmentOp, operands: Sequence[Value]) -> list[Value]:
    match op, operands:
        case ops.LoadSharedOp(), [memory, offset]:
            type = llvm_type(op.results[0].type)
            return [_shared_at(memory, offset, type).get().to(type.element)]
        case ops.StoreSharedOp(), [value, memory, offset]:
            target = _shared_at(memory, offset, value.type)
            target.set(value.to(target.type.element))
            return []
        case ops.IsAlignedOp(), [buffer, offset]:
            return [advance(buffer, offset, _element_of(op)).to(I64) & (ACCESS_BYTES - 1) == 0]
        case ops.CopyAsyncOp(), [buffer, source, memory, target, is_real]:
            element = _element_of(op)
            function.call_void(
                "llvm.nvvm.cp.async.cg.shared.global.16.s",
                _cast(advance(memory, target, element), _SHARED_POINTER),
                _cast(advance(buffer, source, element), _GLOBAL_POINTER),
                is_real.to(I32) * ACCESS_BYTES,
            )
            return []
        case ops.WaitCopiesOp(), []:
            function.call_void("llvm.nvvm.cp.async.wait.all")
            return []
        case ops.LoadMatricesOp(transposed=transposed), [memory, offset]:
            return [_load_matrices(advance(memory, offset, U16), transposed is not None)]
        case ops.MmaOp(), [left, right, sums]:
            return [_mma(left, right, sums, is_bfloat16(dtype_of(op.operands[0].type)))]
        case ops.PackOp(), [floats]:
            return [_pack(floats, is_bfloat16(dtype_of(op.results[0].type)))]
        case ops.FmaxOp(), [a, b]:
            pairs = zip(a.each_lane(), b.each_lane(), strict=True)
            return [vector_of([intrinsic("maxnum", *pair) for pair in pairs])]
        case ops.ExpNonpositiveOp(), [x]:
            return [vector_of(list(map(exp_nonpositive, x.each_lane())))]
        case ops.ApproximateExp2Op(), [x]:
            name = "llvm.nvvm.ex2.approx.ftz.f32"
            return [vector_of([function.call(name, F32, lane) for lane in x.each_lane()])]
        case ops.ClaimRegistersOp(blocks=blocks), []:
            function.attributes += f' "nvvm.minctasm"="{blocks.value.data}"'
            return []
    raise TenfoldError(f"tenfold cannot generate code for {op.name}")


def _element_of(op: Operation) -> Type:
    """An integer type as wide as an element of the op's buffer."""
    return Type("uint", 8 * dtype_of(op.operands[0].type).itemsize)


def _shared_at(memory: Value, offset: Value, type: Type) -> LValue:
    return LValue(advance(memory, offset, type.stored.element), type.stored, is_wholly_aligned=True)


def _cast(pointer: Value, space: Type) -> Value:
    return pointer.function.instruction(space, f"addrspacecast {pointer} to {space}")


def _pack(floats: Value, is_bfloat: bool) -> Value:
    """Round eight floats to 16 bits, in pairs. The intrinsics take the high half first."""
    kind, pair = ("bf16", _BFLOAT_PAIR) if is_bfloat else ("f16", F16.with_lanes(2))
    lanes, name = floats.each_lane(), f"llvm.nvvm.ff2{kind}x2.rn"
    pairs = (floats.function.call(name, pair, lanes[n + 1], lanes[n]) for n in range(0, 8, 2))
    return _bitcast(vector_of([_bitcast(both, U32) for both in pairs]), U16.with_lanes(8))


def _load_matrices(row: Value, transposed: bool) -> Value:
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.b16.p3"
    return _bitcast(_call_for_four(name, U32, [_cast(row, _SHARED_POINTER)]), U16.with_lanes(8))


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
