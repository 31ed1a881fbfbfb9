"""An IR builder that writes LLVM's text, with Python's operators and structured control flow.

    with function.count(0, n) as i:                       for (i = 0; i < n; i++)
        item(y, i, F32).set(item(x, i, F32).get() * 2.0)      y[i] = x[i] * 2.0f;

Mutable state lives in stack slots, which LLVM promotes to SSA values, so nothing builds a phi.
No fast-math flag is ever set: `a * b + c` rounds twice, and only `fma` rounds once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tenfold.llvm.types import BOOL, I64, POINTER, Type

_LIKELY, _UNLIKELY = (
    f', !prof !{{!"branch_weights", i32 {a}, i32 {b}}}' for a, b in ((2000, 1), (1, 2000))
)
_UNROLLED_LOOP = '!1 = distinct !{!1, !{!"llvm.loop.unroll.full"}}'
_FINAL_LOOP = '!0 = distinct !{!0, !{!"llvm.loop.disable_nonforced"}}'


class Value:
    """An SSA value or a constant, scalar or vector: the same Python code serves both.

    Each operator appends one instruction. A Python number takes the type of the other operand.
    """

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
        """A signed `add nsw`. The promise lets LLVM move constants into addresses."""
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

    __radd__, __rmul__ = __add__, __mul__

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
            return self.function.call(f"llvm.fabs.{self.type.suffix}", self.type, self)
        if self.type.kind != "int":
            return self
        return self.function.instruction(self.type, f"select {self < 0}, {-self}, {self}")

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


@dataclass(frozen=True)
class LValue:
    """A typed address, such as a stack slot. For atomic access it must be aligned in any module."""

    address: Value
    type: Type
    is_wholly_aligned: bool = False
    """Whether a vector lies at a multiple of its own size, and not only of its element's."""

    @property
    def _alignment(self) -> int:
        lanes = (self.type.lanes or 1) if self.is_wholly_aligned else 1
        return max(self.type.bits * lanes // 8, 1) if self.address.function.module.aligned else 1

    def _value(self, operand: Operand) -> Value:
        return self.address.function.constant(self.type, 0).like(operand)

    def get(self) -> Value:
        text = f"load {self.type}, {self.address}, align {self._alignment}"
        return self.address.function.instruction(self.type, text)

    def set(self, operand: Operand) -> None:
        text = f"store {self._value(operand)}, {self.address}, align {self._alignment}"
        self.address.function.statement(text)

    def atomic_get(self) -> Value:
        text = f"load atomic {self.type}, {self.address} seq_cst, align {self.type.bits // 8}"
        return self.address.function.instruction(self.type, text)

    def atomic_set(self, operand: Operand) -> None:
        """A release store: whoever sees it sees every earlier store too."""
        self.address.function.statement(
            f"store atomic {self._value(operand)}, {self.address} release, "
            f"align {self.type.bits // 8}"
        )

    def atomic_update(self, operation: str, operand: Operand) -> Value:
        """Apply an `atomicrmw` operation, such as add or xchg, and give the old value."""
        text = f"atomicrmw {operation} {self.address}, {self._value(operand)} seq_cst"
        return self.address.function.instruction(self.type, text)


class Function:
    """A function that is being written. Instructions go at its end, unless they are `hoisted`."""

    def __init__(self, module: Module, name: str, result: Type | None, types: list[Type]) -> None:
        self.module, self.name, self.result = module, name, result
        self.exported, self.attributes, self.convention = False, "", "ccc"
        self.parameters = [Value(self, type, f"%p{i}") for i, type in enumerate(types)]
        self._stack_slots: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        # For each loop that is being written, the line above it; and how many each value is in.
        self._above_loops: list[int] = []
        self._depths: dict[str, int] = {}

    def __str__(self) -> str:
        linkage = "" if self.exported else "internal "
        parameters = ", ".join(map(str, self.parameters))
        head = f"define {linkage}{self.convention} {self.result or 'void'} @{self.name}"
        end = "  unreachable" if self.result else "  ret void"
        start = f"{head}({parameters}) nounwind {self.attributes} {{"
        return "\n".join([start, *self._stack_slots, *self._lines, end, "}"])

    def _fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def statement(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def instruction(self, type: Type, text: str) -> Value:
        name = self._fresh("%v")
        self._lines.append(f"  {name} = {text}")
        self._depths[name] = len(self._above_loops)
        return Value(self, type, name)

    def depth_of(self, *values: Value | int) -> int:
        """The number of loops around the innermost of these values."""
        return max(self._depths.get(v.name, 0) if isinstance(v, Value) else 0 for v in values)

    @contextmanager
    def hoisted(self, *operands: Value | int) -> Iterator[None]:
        """Put the `with` block's arithmetic above the loops in which `operands` do not change."""
        lines, loops, depth = self._lines, self._above_loops, self.depth_of(*operands)
        if depth >= len(loops):
            yield
            return
        self._lines, self._above_loops = [lines[loops[depth]]], loops[:depth]
        yield
        lines[loops[depth]] = "\n".join(self._lines)
        self._lines, self._above_loops = lines, loops

    def constant(self, type: Type, number: float) -> Value:
        return Value(self, type, type.literal(number))

    def constants(self, element: Type, numbers: Sequence[float]) -> Value:
        lanes = ", ".join(f"{element} {element.literal(number)}" for number in numbers)
        return Value(self, element.with_lanes(len(numbers)), f"<{lanes}>")

    def symbol(self, name: str) -> Value:
        """The address of a global or a function."""
        return Value(self, POINTER, f"@{name}")

    def call(self, callee: str | Value, result: Type, *arguments: Value | int) -> Value:
        """Call a function by name or by address. Python ints are passed as 64-bit integers."""
        return self.instruction(result, self._call(callee, result, arguments))

    def call_void(self, callee: str | Value, *arguments: Value | int) -> None:
        self.statement(self._call(callee, None, arguments))

    def _call(
        self, callee: str | Value, result: Type | None, arguments: Sequence[Value | int]
    ) -> str:
        values = [a if isinstance(a, Value) else self.constant(I64, a) for a in arguments]
        if isinstance(callee, str):
            self.module.declare(callee, result, [value.type for value in values])
            callee = self.symbol(callee)
        return f"call {result or 'void'} {callee.name}({', '.join(map(str, values))})"

    def stack_array(self, element: Type, count: int, alignment: int | None = None) -> Value:
        name, align = self._fresh("%s"), f", align {alignment}" if alignment else ""
        self._stack_slots.append(f"  {name} = alloca [{count} x {element}]{align}")
        return Value(self, POINTER, name)

    def stack_slot(self, type: Type) -> LValue:
        return LValue(self.stack_array(type, 1), type)

    def variable(self, initial: Value) -> LValue:
        slot = self.stack_slot(initial.type)
        slot.set(initial)
        return slot

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def _jump(self, label: str) -> None:
        self.statement(f"br label %{label}")

    def ret(self, result: Operand | None = None) -> None:
        if self.result is None or result is None:
            self.statement("ret void")
        else:
            self.statement(f"ret {self.constant(self.result, 0).like(result)}")
        self._start(self._fresh("dead"))

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        """Run the `with` block if a scalar condition holds."""
        then, after = self._fresh("then"), self._fresh("after")
        self.statement(f"br {condition}, label %{then}, label %{after}{_UNLIKELY * rarely}")
        self._start(then)
        yield
        self._jump(after)
        self._start(after)

    def branch(
        self,
        condition: Value,
        if_true: Callable[[], None],
        if_false: Callable[[], None],
        *,
        likely: bool = True,
    ) -> None:
        """An `if` with an `else`, laid out for a condition that is `likely` to hold."""
        then, other, after = self._fresh("then"), self._fresh("else"), self._fresh("after")
        self.statement(f"br {condition}, label %{then}, label %{other}{_LIKELY * likely}")
        for label, emit in ((then, if_true), (other, if_false)):
            self._start(label)
            emit()
            self._jump(after)
        self._start(after)

    @contextmanager
    def loop(
        self, *, may_transform: bool = False, unroll: bool = False
    ) -> Iterator[Callable[[Value], None]]:
        """Repeat the `with` block. It gets a function that leaves the loop on a condition.

        LLVM may unroll or vectorise only a loop that it `may_transform`.
        """
        head, after = self._fresh("loop"), self._fresh("done")

        def exit_if(condition: Value) -> None:
            stay = self._fresh("stay")
            self.statement(f"br {condition}, label %{after}, label %{stay}")
            self._start(stay)

        self._above_loops.append(len(self._lines))
        self._lines.append("")
        self._jump(head)
        self._start(head)
        yield exit_if
        self._above_loops.pop()
        hint = _UNROLLED_LOOP if unroll else None
        if self.module.has_scalar_loops and not (may_transform or unroll):
            hint = _FINAL_LOOP
        self.statement(f"br label %{head}{f', !llvm.loop {hint[:2]}' if hint else ''}")
        if hint:
            self.module._globals[hint[:2]] = hint
        self._start(after)

    @contextmanager
    def count(
        self, start: Operand, stop: Operand, step: Operand = 1, **hints: bool
    ) -> Iterator[Value]:
        """`for index in range(start, stop, step)`, with a positive step and the hints of `loop`."""
        counter = self.variable(start if isinstance(start, Value) else self.constant(I64, start))
        with self.loop(**hints) as exit_if:
            index = counter.get()
            exit_if(index >= stop)
            yield index
            counter.set(index.plus_without_overflow(step))


class Module:
    """The functions and globals of one compilation. `str` gives its text."""

    def __init__(self, *, aligned: bool = False, reciprocal: str | None = None) -> None:
        """`aligned` promises that every element lies at a multiple of its size.

        A target that cannot divide in one instruction names its estimate of a float32 `reciprocal`.
        """
        self.aligned, self.reciprocal = aligned, reciprocal
        # What the module needs from LLVM's optimiser beyond tidying: to unroll and vectorise some
        # loops, or to hoist the part of a math function that depends on one argument.
        self.has_scalar_loops = self.has_work_to_hoist = False
        self.functions: dict[str, Function] = {}
        self._globals: dict[str, str] = {}
        self._names_by_text: dict[str, str] = {}

    def define(
        self,
        name: str,
        result: Type | None,
        parameters: Sequence[Type],
        *,
        exported: bool = False,
        attributes: str = "",
    ) -> Function:
        self.functions[name] = function = Function(self, name, result, list(parameters))
        function.exported, function.attributes = exported, attributes
        return function

    def unique(self, function: Function) -> str:
        """The name to call a finished function by. A twin of an earlier one is dropped."""
        text = str(function).replace(f"@{function.name}(", "@(")
        if (name := self._names_by_text.setdefault(text, function.name)) != function.name:
            del self.functions[function.name]
        return name

    def declare(self, name: str, result: Type | None, parameters: Sequence[Type]) -> None:
        if name not in self._globals:
            signature = ", ".join(map(str, parameters))
            self._globals[name] = f"declare {result or 'void'} @{name}({signature}) nounwind"

    def add_global(self, name: str, definition: str) -> None:
        self._globals[name] = f"@{name} = {definition}"

    def __str__(self) -> str:
        declarations = [text for name, text in self._globals.items() if name not in self.functions]
        return "\n".join([*declarations, *map(str, self.functions.values())])
