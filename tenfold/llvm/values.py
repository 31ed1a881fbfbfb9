"""LLVM values with Python's operators, so that generated code reads like the formula it computes.

A `Value` is a scalar or a vector, and the same Python code serves both. Each operator appends
one instruction to the value's function. A Python number takes the type of the other operand.
No fast-math flag is ever set: `a * b + c` rounds twice, and only `fma` rounds once.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tenfold.llvm.builder import Function

Kind = Literal["float", "int", "uint", "bool", "pointer"]


@dataclass(frozen=True)
class Type:
    """An LLVM type, plus the signedness that LLVM leaves to instructions."""

    kind: Kind
    bits: int
    lanes: int | None = None

    def with_lanes(self, lanes: int | None) -> Type:
        return _type(self.kind, self.bits, lanes)

    @property
    def element(self) -> Type:
        return self.with_lanes(None)

    @cached_property
    def text(self) -> str:
        if self.lanes is not None:
            return f"<{self.lanes} x {self.element}>"
        if self.kind == "float":
            return {16: "half", 32: "float", 64: "double"}[self.bits]
        return "ptr" if self.kind == "pointer" else f"i{self.bits}"

    @property
    def suffix(self) -> str:
        """How the type is spelled in the name of an overloaded intrinsic."""
        element = f"{'f' if self.kind == 'float' else 'i'}{self.bits}"
        return element if self.lanes is None else f"v{self.lanes}{element}"

    def literal(self, number: float) -> str:
        if self.lanes is not None:
            return f"splat ({self.element} {self.element.literal(number)})"
        if self.kind == "pointer":
            return f"inttoptr (i64 {number} to ptr)" if number else "null"
        if self.kind == "float":
            # LLVM spells every float as the bits of a double, which must be exact in the type.
            code = {16: "e", 32: "f", 64: "d"}[self.bits]
            (rounded,) = struct.unpack(code, struct.pack(code, number))
            return f"0x{struct.pack('>d', rounded).hex()}"
        if isinstance(number, float):
            raise TypeError(f"{number} is not a constant of type {self}")
        half = 1 << (self.bits - 1)
        return str((number + half) % (2 * half) - half)

    def __str__(self) -> str:
        return self.text


_type = cache(Type)  # so that each one's text is made once

BOOL, POINTER = Type("bool", 1), Type("pointer", 64)
I8, I16, I32, I64 = (Type("int", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))


class Value:
    __slots__ = ("function", "name", "type")

    def __init__(self, function: Function, type: Type, name: str) -> None:
        self.function, self.type, self.name = function, type, name

    def __str__(self) -> str:
        return f"{self.type.text} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth yet: use select() or Function.when()")

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")

    def like(self, other: Operand) -> Value:
        """`other` as a value of this type. A scalar is repeated in every lane."""
        if not isinstance(other, Value):
            return self.function.constant(self.type, other)
        if other.type.lanes is None and self.type.lanes is not None:
            other = other.splat(self.type.lanes)
        if other.type is not self.type and other.type != self.type:
            raise TypeError(f"operands differ in type: {self.type!r} and {other.type!r}")
        return other

    def _pick(self, real: str, signed: str, unsigned: str) -> str:
        return {"float": real, "int": signed}.get(self.type.kind, unsigned)

    def _binary(self, opcode: str, other: Operand, result: Type | None = None) -> Value:
        text = f"{opcode} {self}, {self.like(other).name}"
        return self.function.instruction(result or self.type, text)

    def _compare(self, real: str, signed: str, unsigned: str, other: Operand) -> Value:
        opcode = self._pick(f"fcmp {real}", f"icmp {signed}", f"icmp {unsigned}")
        return self._binary(opcode, other, BOOL.with_lanes(self.type.lanes))

    def __add__(self, other: Operand) -> Value:
        return self._binary(self._pick("fadd", "add", "add"), other)

    def plus_without_overflow(self, other: Operand) -> Value:
        """For signed integers. The promise lets LLVM move constants into addresses."""
        return self._binary("add nsw", other)

    def __sub__(self, other: Operand) -> Value:
        return self._binary(self._pick("fsub", "sub", "sub"), other)

    def __mul__(self, other: Operand) -> Value:
        return self._binary(self._pick("fmul", "mul", "mul"), other)

    def __truediv__(self, other: Operand) -> Value:
        """Integers divide as in C: toward zero, and undefined for a zero divisor."""
        return self._binary(self._pick("fdiv", "sdiv", "udiv"), other)

    def __mod__(self, other: Operand) -> Value:
        """The remainder of `/`, for integers only."""
        return self._binary("srem" if self.type.kind == "int" else "urem", other)

    def __and__(self, other: Operand) -> Value:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self._binary("xor", other)

    def __lshift__(self, other: Operand) -> Value:
        return self._binary("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self._binary("ashr" if self.type.kind == "int" else "lshr", other)

    def __radd__(self, other: float) -> Value:
        return self + other

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        if self.type.kind == "float":
            return self.function.instruction(self.type, f"fneg {self}")
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.type.kind == "float":
            return intrinsic("fabs", self)
        return select(self < 0, -self, self) if self.type.kind == "int" else self

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare("oeq", "eq", "eq", other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare("une", "ne", "ne", other)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("olt", "slt", "ult", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("ole", "sle", "ule", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare("ogt", "sgt", "ugt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare("oge", "sge", "uge", other)

    def to(self, element: Type) -> Value:
        """Convert each lane, as a C cast does. A float that does not fit gives any integer."""
        source, target = self.type, element.with_lanes(self.type.lanes)
        if source == target:
            return self
        if target.kind == "bool":
            return self != 0
        if source.kind == "pointer" or target.kind == "pointer":
            return self._cast("ptrtoint" if source.kind == "pointer" else "inttoptr", target)
        if source.kind == "float" and target.kind != "float":
            converted = self._cast("fptosi" if target.kind == "int" else "fptoui", target)
            return self.function.instruction(target, f"freeze {converted}")
        if source.kind != "float" and target.kind == "float":
            return self._cast("sitofp" if source.kind == "int" else "uitofp", target)
        if source.bits == target.bits:
            return Value(self.function, target, self.name)
        if source.bits < target.bits:
            return self._cast(self._pick("fpext", "sext", "zext"), target)
        return self._cast(self._pick("fptrunc", "trunc", "trunc"), target)

    def reinterpret(self, element: Type) -> Value:
        """The same bits in each lane, as another type of the same width."""
        return self._cast("bitcast", element.with_lanes(self.type.lanes))

    def as_int(self) -> Value:
        return self.reinterpret(Type("int", self.type.bits))

    def as_uint(self) -> Value:
        return self.reinterpret(Type("uint", self.type.bits))

    def as_float(self) -> Value:
        return self.reinterpret(Type("float", self.type.bits))

    def _cast(self, opcode: str, target: Type) -> Value:
        return self.function.instruction(target, f"{opcode} {self} to {target}")

    def any(self) -> Value:
        """Whether any lane of a mask is set, as a scalar."""
        if self.type.lanes is None:
            return self
        return self.as_bits() != 0

    def as_bits(self) -> Value:
        """A mask as one integer, with the first lane in its lowest bit."""
        return self._cast("bitcast", Type("uint", self.type.lanes or 1))

    def lane(self, index: Value | int) -> Value:
        position = index if isinstance(index, Value) else f"i32 {index}"
        return self.function.instruction(self.type.element, f"extractelement {self}, {position}")

    def each_lane(self) -> list[Value]:
        """A scalar is its own one lane."""
        return [self] if self.type.lanes is None else list(map(self.lane, range(self.type.lanes)))

    def with_lane(self, index: Value | int, element: Value) -> Value:
        position = index if isinstance(index, Value) else f"i32 {index}"
        return self.function.instruction(self.type, f"insertelement {self}, {element}, {position}")

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes by number; those of `other` are numbered after this vector's."""
        second = f"{self.type} poison" if other is None else other
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        text = f"shufflevector {self}, {second}, {mask}"
        return self.function.instruction(self.type.with_lanes(len(lanes)), text)

    def splat(self, lanes: int | None) -> Value:
        if lanes is None:
            return self
        if self.is_constant:
            return Value(self.function, self.type.with_lanes(lanes), f"splat ({self})")
        single = Value(self.function, self.type.with_lanes(1), "poison").with_lane(0, self)
        return single.shuffle([0] * lanes)


Operand = Value | int | float


def vector_of(lanes: Sequence[Value]) -> Value:
    vector = Value(lanes[0].function, lanes[0].type.with_lanes(len(lanes)), "poison")
    for number, lane in enumerate(lanes):
        vector = vector.with_lane(number, lane)
    return vector


def _unify(*operands: Operand) -> list[Value]:
    values = [operand for operand in operands if isinstance(operand, Value)]
    widest = max(values, key=lambda value: value.type.lanes or 0)
    return [widest.like(operand) for operand in operands]


def intrinsic(name: str, *operands: Operand) -> Value:
    """Call `llvm.<name>`, whose operands and result all have one type."""
    values = _unify(*operands)
    type = values[0].type
    return values[0].function.call(f"llvm.{name}.{type.suffix}", type, *values)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """Choose lane by lane. At least one choice must be a `Value`, to give the type."""
    first, second = _unify(if_true, if_false)
    return first.function.instruction(first.type, f"select {condition}, {first}, {second}")


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return intrinsic("fma", a, b, c)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def copysign(magnitude: Operand, sign: Operand) -> Value:
    return intrinsic("copysign", magnitude, sign)


def smaller(a: Value, b: Operand) -> Value:
    """The minimum in one instruction; `b` if either is NaN."""
    return select(a < b, a, b)


def larger(a: Value, b: Operand) -> Value:
    """The maximum in one instruction; `b` if either is NaN."""
    return select(a > b, a, b)
