"""Rewrites bytecode so that a function's calls, loads and stores go through hooks.

This is the only file that emits opcodes. A hook is reached as `hook[value]`. Unlike a call, that
has the same stack effect in every version of Python, and unlike `@`, it may give NotImplemented.
"""

from __future__ import annotations

import dis
import enum
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from types import CodeType
from typing import Any

from bytecode import BinaryOp, Bytecode, Instr
from bytecode.instr import InstrLocation

_NULL_FOLLOWS_CALLABLE = sys.version_info >= (3, 13)
# From Python 3.13 these compare with True and False by identity. The compiler converts their
# operand first, but not the answer of `is` or `in`, which our hooks may give as a traced bool.
_NEED_EXACT_BOOL = (
    ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE", "UNARY_NOT") if "TO_BOOL" in dis.opmap else ()
)


class Use(enum.Flag):
    """What is about to be done with a value, and so which special methods may run."""

    ARITHMETIC = enum.auto()
    REFLECTED = enum.auto()
    CONTAINER = enum.auto()
    COMPARISON = enum.auto()
    TRUTH = enum.auto()
    CONTEXT = enum.auto()
    NUMBER = enum.auto()
    TEXT = enum.auto()
    TEMPLATE = enum.auto()
    KEY = enum.auto()
    EXACT = enum.auto()
    """Python looks at its real class."""
    NONE_TEST = enum.auto()
    PATTERN = enum.auto()


# The uses of an instruction's operands, from the top of the stack down.
_USES: dict[str, tuple[Use | None, ...]] = {
    opcode: uses
    for opcodes, uses in {
        "BINARY_OP": (Use.REFLECTED, Use.ARITHMETIC),
        "UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT": (Use.ARITHMETIC,),
        "BINARY_SUBSCR STORE_SUBSCR DELETE_SUBSCR": (Use.KEY, Use.CONTAINER),
        "BINARY_SLICE STORE_SLICE": (None, None, Use.CONTAINER),
        "GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND": (Use.CONTAINER,),
        "COMPARE_OP": (Use.COMPARISON, Use.COMPARISON),
        "TO_BOOL UNARY_NOT POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE": (Use.TRUTH,),
        "POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE": (Use.TRUTH,),
        "POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE": (Use.TRUTH,),
        "POP_JUMP_IF_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_BACKWARD_IF_NONE": (Use.NONE_TEST,),
        "POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NOT_NONE": (Use.NONE_TEST,),
        "POP_JUMP_BACKWARD_IF_NOT_NONE": (Use.NONE_TEST,),
        "DICT_MERGE DICT_UPDATE": (Use.EXACT,),
        "BEFORE_WITH LOAD_SPECIAL": (Use.CONTEXT,),
        "FORMAT_VALUE FORMAT_SIMPLE CONVERT_VALUE": (Use.TEXT,),
        "FORMAT_WITH_SPEC": (None, Use.TEXT),
        "MATCH_SEQUENCE MATCH_MAPPING": (Use.PATTERN,),
    }.items()
    for opcode in opcodes.split()
}
_ON_LISTS = (BinaryOp.ADD, BinaryOp.INPLACE_ADD, BinaryOp.MULTIPLY)
_MAKE_CONTAINERS = frozenset(
    {"BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP"}
    | {"LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE"}
)
_HAS_FORMAT_SPEC = 4
# No replacement of an instruction pushes more than this beyond what the instruction itself does.
_MAX_EXTRA_DEPTH = 4
_MAX_COLUMN = 127


@dataclass(frozen=True)
class HookTable:
    """The function that rewritten bytecode calls for each kind of instruction."""

    load_global: Callable[[str], Any]
    store_global: Callable[..., None]
    """Gets the name, and the value unless this is a `del`."""
    stored_nonlocal: Callable[[str], None]
    loaded_cell: Callable[[Any, str], Any]
    """Gets a variable's value and name, and gives the value to use."""
    import_module: Callable[[str, tuple[str, ...] | None, int], Any]
    """Gets the module's name, the members that are asked for, and the number of leading dots."""
    attribute: Callable[[Any, str], Any]
    attribute_target: Callable[[Any], Any]
    """Gives the object on which to set or delete an attribute."""
    callee: Callable[[Any], Any]
    operand: Callable[[Any, Use], Any]
    """Gives the object to operate on."""
    match_class: Callable[[Any, Any, int, tuple[str, ...]], tuple[Any, ...] | None]
    identical: Callable[[Any, Any], Any]
    contains: Callable[[Any, Any], Any]
    """Gets the container and the item. Like `identical`, it may give a traced bool."""
    left_operand: Callable[[Any, Any], Any]
    """Gets the operands of what may be an operator on a list, and gives the left one to use."""
    text: Callable[[Any], Any]
    """Gets what a format has made, and gives the value to use."""
    made: Callable[[Any], Any]
    """The same for a list, a dict or a set that has just been made."""


class _Apply:
    """A function that is called by subscripting it."""

    __slots__ = ("_function",)

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, value: Any) -> Any:
        return self._function(value)


Step = tuple[Any, ...]
_SUBSCRIPT: Step = (
    ("BINARY_SUBSCR",) if "BINARY_SUBSCR" in dis.opmap else ("BINARY_OP", BinaryOp["SUBSCR"])
)


def _on_top(function: Callable[[Any], Any]) -> list[Step]:
    """Replace the top of the stack with `function` of it."""
    return [("LOAD_CONST", _Apply(function)), ("SWAP", 2), _SUBSCRIPT]


def _at_depth(depth: int, function: Callable[[Any], Any]) -> list[Step]:
    return (
        [("SWAP", depth), *_on_top(function), ("SWAP", depth)] if depth > 1 else _on_top(function)
    )


def _on_pair(function: Callable[[Any, Any], tuple[Any, Any]]) -> list[Step]:
    """Replace the top two values with `function` of them."""
    swapped = _on_top(lambda pair: function(*pair)[::-1])
    return [("BUILD_TUPLE", 2), *swapped, ("UNPACK_SEQUENCE", 2)]


def _as_callable(loaded: list[Step]) -> list[Step]:
    """Put the NULL that a call expects beside a value, in place of a method and its self."""
    return [*loaded, ("PUSH_NULL",), *([] if _NULL_FOLLOWS_CALLABLE else [("SWAP", 2)])]


class Rewriter:
    """Makes hooked copies of code objects, and remembers them."""

    def __init__(self, hooks: HookTable) -> None:
        self._hooks = hooks
        # By id, since code objects from different files can compare equal.
        self._rewritten: dict[int, CodeType] = {}
        self._hooked: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()

    def is_hooked(self, code: CodeType) -> bool:
        return id(code) in self._hooked

    def hooked(self, code: CodeType) -> CodeType:
        if id(code) not in self._rewritten:
            bytecode = Bytecode.from_code(code)
            bytecode[:] = self._rewrite(list(bytecode), code)
            self._rewritten[id(code)] = hooked = _assembled(bytecode, code)
            self._hooked[id(hooked)] = hooked
            weakref.finalize(code, self._rewritten.pop, id(code), None)
        return self._rewritten[id(code)]

    def _rewrite(self, items: list[Any], code: CodeType) -> Iterator[Any]:
        for number, item in enumerate(items):
            if not isinstance(item, Instr):
                yield item
                continue
            item.location = _encodable(item.location)
            steps: list[Any] = self._replace(item, code)
            if (depth := _callable_depth(items, number)) is not None:
                steps = [*_at_depth(depth, self._hooks.callee), *steps]
            if _completes_container(items, number):
                steps += _on_top(self._hooks.made)
            for step in steps:
                yield step if step is item else Instr(*step, location=item.location)

    def _replace(self, instr: Instr, code: CodeType) -> list[Any]:
        hooks, opcode = self._hooks, instr.name
        arg: Any = instr.arg
        # Some versions pack "and prepare to call it" into the argument, ahead of the name.
        for_call, name = (arg[0], arg[-1]) if type(arg) is tuple and arg else (False, arg)
        prepared = _as_callable if for_call or opcode == "LOAD_METHOD" else list
        match opcode:
            case "LOAD_CONST" if type(arg) is CodeType and arg.co_flags & inspect.CO_OPTIMIZED:
                return [(opcode, self.hooked(arg))]
            case "LOAD_COMMON_CONSTANT" if arg.name.startswith("BUILTIN_"):
                # Python 3.14 runs `any(v for v in x)` in line, with no call to hook, if the name
                # stands for this constant.
                return [("LOAD_CONST", object())]
            case "LOAD_GLOBAL":
                return prepared([("LOAD_CONST", name), *_on_top(hooks.load_global)])
            case "LOAD_ATTR" | "LOAD_METHOD":
                return prepared(_on_top(lambda owner: hooks.attribute(owner, name)))
            case "LOAD_SUPER_ATTR":
                load = _on_top(lambda parts: hooks.attribute(parts[0](*parts[1:]), name))
                return prepared([("BUILD_TUPLE", 3), *load])
            case "IMPORT_NAME":
                load = _on_top(lambda pair: hooks.import_module(name, pair[1], pair[0]))
                return [("BUILD_TUPLE", 2), *load]
            case "IMPORT_FROM":
                return [("COPY", 1), *_on_top(lambda module: hooks.attribute(module, name))]
            case "STORE_GLOBAL" | "DELETE_GLOBAL":
                value = [("BUILD_TUPLE", int(opcode == "STORE_GLOBAL"))]
                return [*value, *_on_top(lambda v: hooks.store_global(name, *v)), ("POP_TOP",)]
            case "STORE_DEREF" | "DELETE_DEREF" if arg.name in code.co_freevars:
                return [
                    instr,
                    ("LOAD_CONST", arg.name),
                    *_on_top(hooks.stored_nonlocal),
                    ("POP_TOP",),
                ]
            case "LOAD_DEREF":
                name = getattr(arg, "name", arg)  # from Python 3.14, a parameter has only its name
                return [instr, *_on_top(lambda value: hooks.loaded_cell(value, name))]
            case "STORE_ATTR" | "DELETE_ATTR":
                return [*_on_top(hooks.attribute_target), instr]
            case "IS_OP":
                test = _on_top(lambda pair: hooks.identical(*pair) != bool(arg))
                return [("BUILD_TUPLE", 2), *test]
            case "MATCH_CLASS":
                match = _on_top(lambda parts: hooks.match_class(parts[0], parts[1], arg, parts[2]))
                return [("BUILD_TUPLE", 3), *match]
            case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
                jump = (f"POP_JUMP_FORWARD_IF_{opcode.split('_')[2]}", arg)
                return [("COPY", 1), *self._operands(Use.TRUTH), jump, ("POP_TOP",)]
            case "CONTAINS_OP":
                test = _on_top(lambda pair: self._membership(*pair) != bool(arg))
                return [("BUILD_TUPLE", 2), *test]
            case _ if opcode in _NEED_EXACT_BOOL:
                return [*self._operands(Use.TRUTH), ("TO_BOOL",), instr]
            case "BINARY_OP" if arg in (BinaryOp.REMAINDER, BinaryOp.INPLACE_REMAINDER):
                return [*_on_pair(self._remainder), instr, *_on_top(hooks.text)]
            case "BINARY_OP" if arg == BinaryOp.INPLACE_ADD:
                return [*_on_pair(self._extension), *self._left_operand(opcode, arg), instr]
            case "MAP_ADD" | "SET_ADD":
                entry = ("BUILD_TUPLE", 1 + (opcode == "MAP_ADD"))
                add = _on_top(lambda pair: self._add(pair[1], *pair[0]))
                return [entry, ("COPY", arg + 1), ("BUILD_TUPLE", 2), *add, ("POP_TOP",)]
            case "BUILD_SET":
                return [*self._operands(*[Use.KEY] * arg), instr]
            case "BUILD_MAP":
                return [*self._operands(*(None, Use.KEY) * arg), instr]
            case "RAISE_VARARGS":
                return [*self._operands(*[None] * (arg - 1), *[Use.EXACT] * bool(arg)), instr]
            case "BUILD_STRING":
                return [instr, *_on_top(hooks.text)]
            case "BINARY_OP" if arg == getattr(BinaryOp, "SUBSCR", None):
                opcode = "BINARY_SUBSCR"
            case "FORMAT_VALUE" if arg & _HAS_FORMAT_SPEC:
                opcode = "FORMAT_WITH_SPEC"
            case "CALL_INTRINSIC_1" if arg.name == "INTRINSIC_UNARY_POSITIVE":
                opcode = "UNARY_POSITIVE"
        uses = _USES.get(opcode, ())
        operands = [*self._operands(*uses), *self._left_operand(opcode, arg)]
        return [*operands, instr, *(_on_top(hooks.text) if Use.TEXT in uses else ())]

    def _left_operand(self, opcode: str, arg: Any) -> list[Step]:
        hook = self._hooks.left_operand
        if opcode.endswith(("BINARY_SLICE", "STORE_SLICE")):
            return _at_depth(3, lambda items: hook(items, None))
        is_taken = (
            arg in _ON_LISTS if opcode == "BINARY_OP" else opcode.endswith(("SUBSCR", "COMPARE_OP"))
        )
        return _on_pair(lambda left, right: (hook(left, right), right)) if is_taken else []

    def _operands(self, *uses: Use | None) -> list[Step]:
        def prepare(use: Use) -> Callable[[Any], Any]:
            return lambda value: self._hooks.operand(value, use)

        operands = [(depth, use) for depth, use in enumerate(uses, 1) if use]
        return [step for depth, use in operands for step in _at_depth(depth, prepare(use))]

    def _membership(self, item: Any, container: Any) -> Any:
        operand = self._hooks.operand
        container = operand(container, Use.CONTAINER | Use.COMPARISON)
        is_searched = not isinstance(container, Mapping | Set | str)  # these use no `==`
        item = operand(item, Use.COMPARISON if is_searched else Use.KEY)
        return self._hooks.contains(container, item)

    def _add(self, container: Any, key: Any, *value: Any) -> None:
        """Add to the dict or the set that a comprehension makes, which may be a run-time object."""
        hooks = self._hooks
        key = hooks.operand(key, Use.KEY)
        if value:
            hooks.left_operand(container, key)[key] = value[0]
        else:
            hooks.callee(hooks.attribute(container, "add"))(key)

    def _extension(self, left: Any, right: Any) -> tuple[Any, Any]:
        """The operands of `+=`. A list extends itself only if the right side has no `__radd__`."""
        operand = self._hooks.operand
        right_use = Use.REFLECTED | Use.EXACT if isinstance(left, list) else Use.REFLECTED
        return operand(left, Use.ARITHMETIC), operand(right, right_use)

    def _remainder(self, left: Any, right: Any) -> tuple[Any, Any]:
        operand = self._hooks.operand
        if isinstance(left, str):
            return operand(left, Use.ARITHMETIC | Use.TEMPLATE), operand(right, Use.TEXT)
        return operand(left, Use.ARITHMETIC), operand(right, Use.REFLECTED)


def _encodable(place: InstrLocation | None) -> InstrLocation | None:
    """The location without columns that `bytecode` would encode wrongly.

    It puts columns up to 255 into one byte of the line table, where the top bit starts an entry.
    CPython then finds wrong lines, and 3.11 writes past the end of a buffer.
    """
    if place is None or max(place.col_offset or 0, place.end_col_offset or 0) <= _MAX_COLUMN:
        return place
    return InstrLocation(place.lineno, place.lineno, None, None)


def _assembled(bytecode: Bytecode, original: CodeType) -> CodeType:
    """Assemble it. Tracking the stack's depth takes half the time, and only handlers need that."""
    if original.co_exceptiontable:
        return bytecode.to_code()
    depth = original.co_stacksize + _MAX_EXTRA_DEPTH
    return bytecode.to_code(stacksize=depth, compute_exception_stack_depths=False)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of all that is defined in it."""
    yield code
    for inner in code.co_consts:
        yield from nested_code(inner) if type(inner) is CodeType else ()


def is_raise(code: CodeType, offset: int) -> bool:
    return dis.opname[code.co_code[offset]] in ("RAISE_VARARGS", "RERAISE")


def assigns_free_variables(code: CodeType) -> bool:
    stores = (i for i in dis.get_instructions(code) if i.opname in ("STORE_DEREF", "DELETE_DEREF"))
    return any(store.argval in code.co_freevars for store in stores)


def relocated(code: CodeType, file: str, line: int, name: str) -> CodeType:
    """The same code, as if all of it were on one line of another function."""
    # An entry of the line table for each instruction: it has no columns, and stays on the line.
    table = b"\xe8\x00" * (len(code.co_code) // 2)
    place = {"co_filename": file, "co_firstlineno": line, "co_linetable": table}
    return code.replace(co_name=name, co_qualname=name, **place)  # type: ignore[arg-type]


def _completes_container(items: list[Any], number: int) -> bool:
    """Whether this instruction leaves a new container, which no later one needs to be real."""
    if items[number].name not in _MAKE_CONTAINERS:
        return False
    first, second, *_ = (getattr(item, "name", "") for item in (*items[number + 1 : number + 3], 0))
    is_empty = items[number].name in ("BUILD_MAP", "BUILD_SET") and not items[number].arg
    if is_empty and (first == "SWAP" or (first == "LOAD_FAST" and items[number + 1].arg == ".0")):
        return True  # a comprehension is about to fill it
    if first.startswith(("STORE_FAST", "STORE_DEREF", "STORE_GLOBAL", "RETURN_VALUE")):
        return True
    return first.startswith(("LOAD_FAST", "LOAD_DEREF")) and second == "STORE_ATTR"


def _callable_depth(items: list[Any], number: int) -> int | None:
    """If a call starts at this instruction, how far down the stack its callable is."""
    prefixes = ("KW_NAMES", "PRECALL")
    if getattr(items[number - 1], "name", None) in prefixes:
        return None
    while items[number].name in prefixes:
        number += 1
    call = items[number]
    if call.name in ("CALL", "CALL_KW"):
        above = call.arg + (call.name == "CALL_KW")
    elif call.name == "CALL_FUNCTION_EX":
        above = 1 + (1 if sys.version_info >= (3, 14) else call.arg & 1)
    else:
        return None
    return int(above) + 1 + (_NULL_FOLLOWS_CALLABLE or _applies_decorator(items, number))


def _applies_decorator(items: list[Any], number: int) -> bool:
    """Whether a call applies a decorator: the function is then in the place of a method's self."""
    start = number
    while getattr(items[start], "name", None) in ("PRECALL", "CALL") and items[start].arg == 0:
        start -= 1
    is_definition = getattr(items[start], "name", None) == "MAKE_FUNCTION"
    return is_definition and items[start - 1].arg.co_name.isidentifier()
