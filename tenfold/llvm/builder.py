"""LLVM modules and functions, written as text, with structured control flow.

Mutable state lives in `Cell`s on the stack, which LLVM turns into SSA values, so no code in
this package builds a phi node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tenfold.llvm.values import I8, I64, POINTER, Operand, Type, Value

# A module's first line says what it needs from LLVM's optimiser, beyond tidying: to hoist the part
# of a function that depends on one argument, or also to unroll and vectorise some loops.
HOISTING, SCALAR_LOOPS = "; with work to hoist", "; with scalar loops"
_USUALLY, _RARELY = (
    f', !prof !{{!"branch_weights", i32 {a}, i32 {b}}}' for a, b in ((2000, 1), (1, 2000))
)
_UNROLLED_LOOP = '!1 = distinct !{!1, !{!"llvm.loop.unroll.full"}}'
_FINAL_LOOP = '!0 = distinct !{!0, !{!"llvm.loop.disable_nonforced"}}'


class Module:
    def __init__(self, *, aligned: bool = False, reciprocal: str | None = None) -> None:
        """`aligned` promises that every element lies at a multiple of its size.

        A target that cannot divide in one instruction names its estimate of a float32 `reciprocal`.
        """
        self.aligned, self.reciprocal = aligned, reciprocal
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
        function = Function(self, name, result, parameters, exported, attributes)
        self.functions[name] = function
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
        self.add_text(name, f"@{name} = {definition}")

    def add_text(self, name: str, text: str) -> None:
        self._globals[name] = text

    def __str__(self) -> str:
        declarations = [text for name, text in self._globals.items() if name not in self.functions]
        return "\n".join(
            [
                *[SCALAR_LOOPS] * self.has_scalar_loops,
                *[HOISTING] * self.has_work_to_hoist,
                *declarations,
                *map(str, self.functions.values()),
            ]
        )


@dataclass(frozen=True)
class Cell:
    """A typed place in memory. If it is used atomically, it must be aligned in any module."""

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


def advance(pointer: Value, count: Value | int, element: Type = I8) -> Value:
    """The address `count` elements after `pointer`."""
    offset = count if isinstance(count, Value) else f"i64 {count}"
    return pointer.function.instruction(POINTER, f"getelementptr {element}, {pointer}, {offset}")


def item(pointer: Value, index: Value | int, element: Type = I64) -> Cell:
    """`pointer[index]`, as in C."""
    return Cell(advance(pointer, index, element), element)


class Function:
    def __init__(
        self,
        module: Module,
        name: str,
        result: Type | None,
        parameters: Sequence[Type],
        exported: bool,
        attributes: str,
    ) -> None:
        self.module, self.name, self.result = module, name, result
        self.exported, self.attributes = exported, attributes
        self.convention = "ccc"
        self.parameters = [Value(self, type, f"%p{i}") for i, type in enumerate(parameters)]
        self._stack_slots: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        # For each loop that is being written, the line above it; and how many each value is in.
        self._above_loops: list[int] = []
        self._depths: dict[str, int] = {}

    def __str__(self) -> str:
        linkage = "" if self.exported else "internal "
        parameters = ", ".join(map(str, self.parameters))
        head = (
            f"define {linkage}{self.convention} {self.result or 'void'} @{self.name}({parameters})"
        )
        end = "  unreachable" if self.result else "  ret void"
        lines = [f"{head} nounwind {self.attributes} {{", *self._stack_slots, *self._lines, end]
        return "\n".join([*lines, "}"])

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

    def table(self, name: str, element: Type, numbers: Sequence[float]) -> Value:
        """The address of a constant array, which the module holds once under `name`."""
        items = ", ".join(f"{element} {element.literal(number)}" for number in numbers)
        self.module.add_global(name, f"private constant [{len(numbers)} x {element}] [{items}]")
        return self.symbol(name)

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

    def variable(self, initial: Value) -> Cell:
        cell = Cell(self.stack_array(initial.type, 1), initial.type)
        cell.set(initial)
        return cell

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def _jump(self, label: str) -> None:
        self.statement(f"br label %{label}")

    def leave(self, result: Operand | None = None) -> None:
        """Return from the function."""
        if self.result is None or result is None:
            self.statement("ret void")
        else:
            self.statement(f"ret {self.constant(self.result, 0).like(result)}")
        self._start(self._fresh("dead"))

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        """Run the `with` block if a scalar condition holds."""
        then, after = self._fresh("then"), self._fresh("after")
        self.statement(f"br {condition}, label %{then}, label %{after}{_RARELY * rarely}")
        self._start(then)
        yield
        self._jump(after)
        self._start(after)

    def branch(
        self,
        condition: Value,
        usual: Callable[[], None],
        otherwise: Callable[[], None],
        *,
        is_usual: bool = True,
    ) -> None:
        """An `if` with an `else`, laid out for a condition that usually holds."""
        then, other, after = self._fresh("then"), self._fresh("else"), self._fresh("after")
        self.statement(f"br {condition}, label %{then}, label %{other}{_USUALLY * is_usual}")
        for label, emit in ((then, usual), (other, otherwise)):
            self._start(label)
            emit()
            self._jump(after)
        self._start(after)

    @contextmanager
    def loop(
        self, *, is_open: bool = False, unroll: bool = False
    ) -> Iterator[Callable[[Value], None]]:
        """Repeat the `with` block. It gets a function that leaves the loop on a condition.

        LLVM may unroll or vectorise only a loop that `is_open`.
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
        if self.module.has_scalar_loops and not (is_open or unroll):
            hint = _FINAL_LOOP
        self.statement(f"br label %{head}{f', !llvm.loop {hint[:2]}' if hint else ''}")
        if hint:
            self.module.add_text(hint[:2], hint)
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
