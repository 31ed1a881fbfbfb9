"""How each dtype is held in registers, and conversions between dtypes.

float16 and bfloat16 are held as their bits. Arithmetic widens them to float32 and rounds each
result back, as NumPy does.
"""

import numpy as np

from tenfold.llvm.builder import Value
from tenfold.llvm.machine import Machine
from tenfold.llvm.operations import select
from tenfold.llvm.types import BOOL, F16, F32, F64, I32, I64, U16, U32, U64, Kind, Type
from tenfold.runtime.dtypes import is_bfloat16, is_half

_KINDS: dict[str, Kind] = {"i": "int", "u": "uint", "f": "float"}


def register_type(dtype: np.dtype) -> Type:
    if dtype.kind == "b":
        return BOOL
    return U16 if is_half(dtype) else Type(_KINDS[dtype.kind], 8 * dtype.itemsize)


def widen(value: Value, dtype: np.dtype, machine: Machine) -> Value:
    """The value in the type that arithmetic on `dtype` is done in."""
    if not is_half(dtype):
        return value
    if is_bfloat16(dtype):
        return (value.to(U32) << 16).as_float()
    if machine.converts_halves:
        return value.as_float().to(F32)
    bits = value.to(U32)
    magnitude = (bits & 0x7FFF) << 13
    rebiased = (magnitude.as_float() * 2.0**112).as_uint()
    special = select(magnitude >= 0x7C00 << 13, magnitude | 0x7F80_0000, rebiased)
    return (special | (bits & 0x8000) << 16).as_float()


def narrow(value: Value, dtype: np.dtype, machine: Machine) -> Value:
    """Undo `widen`, rounding to nearest with ties to even."""
    if not is_half(dtype):
        return value
    if is_bfloat16(dtype) and machine.rounds_to_bfloat16 and value.type.lanes is None:
        rounded = value.function.instruction(U16, f"fptrunc {value} to bfloat")
        return value.function.instruction(U16, f"bitcast bfloat {rounded.name} to {U16}")
    if is_bfloat16(dtype):
        bits = value.as_uint()
        return select(value != value, (bits >> 16) | 0x40, _round_off(bits, 16)).to(U16)
    if machine.converts_halves:
        return value.to(F16).as_uint()
    size = abs(value)
    normal = _round_off(size.as_uint() - ((127 - 15) << 23), 13)
    # Next to 0.5 a float32's last bit is worth a float16's smallest subnormal.
    subnormal = (size + 0.5).as_uint() & 0x7FF
    bits = select(size < 2.0**-14, subnormal, select(size >= 65520.0, 0x7C00, normal))
    return (select(value != value, 0x7E00, bits) | (value.as_uint() >> 16) & 0x8000).to(U16)


def _round_off(bits: Value, count: int) -> Value:
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def convert(value: Value, source: np.dtype, target: np.dtype, machine: Machine) -> Value:
    value = widen(value, source, machine)
    if is_half(target) and _rounds_once(source, target):
        return narrow(_round_to_odd(_as_float64(value)), target, machine)
    if is_half(target):
        return narrow(value.to(F32), target, machine)
    if value.type.kind == "float" and target.kind in "iu":
        return _float_to_integer(value, register_type(target))
    return value.to(register_type(target))


def _rounds_once(source: np.dtype, target: np.dtype) -> bool:
    """Whether going through float32 would differ. Older versions of ml_dtypes do go through it."""
    if source.itemsize < 4 or not is_bfloat16(target):
        return source == np.float64
    past_a_tie = np.array([2**30 + 2**22 + 1]).astype(source)
    return bool(past_a_tie.astype(target)[0] != past_a_tie.astype(np.float32).astype(target)[0])


def _as_float64(value: Value) -> Value:
    """The value as a float64: exact, or else with a last bit that says that lower ones were set."""
    if value.type.kind == "float" or value.type.bits < 64:
        return value.to(F64)
    odd = (value | ((value & 0x7FF) + 0x7FF)) >> 11 << 11
    return select(abs(value.to(F64)) < 2.0**53, value, odd).to(F64)


def _round_to_odd(value: Value) -> Value:
    """A float32 that rounds to the same 16-bit float as this float64 does."""
    nearest = value.to(F32)
    back = nearest.to(value.type)
    toward_zero = nearest.as_uint() - (abs(back) > abs(value)).to(U32)
    return (toward_zero | (back != value).to(U32)).as_float()


def _float_to_integer(value: Value, target: Type) -> Value:
    """Go through a wider signed integer, so that -1.0 wraps to 255 as it does in NumPy."""
    if target.kind == "uint" and target.bits == 64:
        return select(value < 0, value.to(I64).to(target), value.to(target))
    return value.to(I32 if target.bits < 32 or target == I32 else I64).to(target)


_SIGN = -(1 << 31)


def key_of(value: Value) -> Value:
    """The code for `tenfold.key`: an unsigned integer whose high half sorts as the value does."""
    if value.type.kind == "float":
        bits = (value + 0.0).as_int()  # which turns -0.0 into 0.0
        word = select(value != value, -1, bits ^ (bits >> 31 | _SIGN))
    else:
        word = value ^ _SIGN if value.type.element == I32 else value
    return word.to(U32).to(U64) << 32
