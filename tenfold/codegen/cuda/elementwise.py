"""The elementwise primitives for which a GPU has an instruction with NumPy's meaning."""

from collections.abc import Sequence

import numpy as np

from tenfold.codegen.cuda.machine import GpuMachine
from tenfold.codegen.elementwise import MAX_INLINED_CALLS, Elementwise
from tenfold.dialect.primitives import Primitive
from tenfold.dialect.target.fragments import MMA_SM
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import intrinsic
from tenfold.runtime.dtypes import is_bfloat16, is_half

# A thread computes several lanes, and each makes its own call.
_CALLS_PER_VECTOR = 8
# In float32, these round twice to what they round to once in 16 bits.
_PAIRED = {"add": "fadd", "subtract": "fsub", "multiply": "fmul"}
_BFLOAT16_ARITHMETIC_SM = 90


class GpuElementwise(Elementwise):
    """Emits the primitives of one module, with the GPU's own instructions where they fit."""

    def __init__(self, machine: GpuMachine) -> None:
        super().__init__(machine, _CALLS_PER_VECTOR * MAX_INLINED_CALLS)
        self._sm = machine.sm

    def has_extreme(self, primitive: Primitive, dtype: np.dtype) -> bool:
        """Whether it is a minimum or maximum that is one instruction, for a pair or for a warp."""
        is_extreme = primitive.name in ("minimum", "maximum")
        return is_extreme and dtype == np.float32 and self._sm >= MMA_SM

    def emit(self, primitive: Primitive, dtype: np.dtype, operands: Sequence[Value]) -> Value:
        has_pairs = not is_bfloat16(dtype) or self._sm >= _BFLOAT16_ARITHMETIC_SM
        if primitive.name in _PAIRED and is_half(dtype) and has_pairs:
            return _on_halves(_PAIRED[primitive.name], dtype, *operands)
        if self.has_extreme(primitive, dtype):
            return intrinsic(primitive.name, *operands)
        return super().emit(primitive, dtype, operands)


def _on_halves(opcode: str, dtype: np.dtype, a: Value, b: Value) -> Value:
    """Arithmetic on 16-bit floats as they are. One instruction takes two lanes."""
    function, type = a.function, "bfloat" if is_bfloat16(dtype) else "half"
    type = type if a.type.lanes is None else f"<{a.type.lanes} x {type}>"
    left, right = (function.instruction(a.type, f"bitcast {v} to {type}").name for v in (a, b))
    result = function.instruction(a.type, f"{opcode} {type} {left}, {right}")
    return function.instruction(a.type, f"bitcast {type} {result.name} to {a.type}")
