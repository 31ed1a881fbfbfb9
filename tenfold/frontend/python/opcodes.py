"""Rewrites bytecode so that a function's calls, loads and stores go through hooks.

This is the only file that knows opcodes. A hook is reached as `hook @ value`, because a binary
operator has the same stack effect in every version of Python, and a call does not.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from bytecode import BinaryOp, Bytecode, Instr

_NULL_FOLLOWS_CALLABLE = sys.version_info >= (3, 13)


@dataclass(frozen=True)
class Hooks:
    load_global: Callable[[str], Any]
    store_global: Callable[[str, Any], None]
    """Gets the name and the value; for `del`, the name twice."""
    stored_nonlocal: Callable[[str], None]
    attribute: Callable[[Any, str], Any]
    attribute_target: Callable[[Any], Any]
    """Gives the object on which to set or delete an attribute."""
    callee: Callable[[Any], Any]
    operand: Callable[[Any], Any]
    """Gives the object to apply an operator, a subscript or `iter` to."""
    identical: Callable[[Any, Any], bool]


class _Apply:
    __slots__ = ("_function",)

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __matmul__(self, value: Any) -> Any:
        return self._function(value)


Step = tuple[Any, ...]


def _on_top(function: Callable[[Any], Any]) -> list[Step]:
    """Replace the top of the stack with `function` of it."""
    return [("LOAD_CONST", _Apply(function)), ("SWAP", 2), ("BINARY_OP", BinaryOp.MATRIX_MULTIPLY)]


def _at_depth(depth: int, function: Callable[[Any], Any]) -> list[Step]:
    return (
        [("SWAP", depth), *_on_top(function), ("SWAP", depth)] if depth > 1 else _on_top(function)
    )


def _as_callable(loaded: list[Step]) -> list[Step]:
    """Put the NULL that a call expects beside a value, in place of a method and its self."""
    return [*loaded, ("PUSH_NULL",), *([] if _NULL_FOLLOWS_CALLABLE else [("SWAP", 2)])]


class Rewriter:
    def __init__(self, hooks: Hooks) -> None:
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
            self._rewritten[id(code)] = hooked = bytecode.to_code()
            self._hooked[id(hooked)] = hooked
            weakref.finalize(code, self._rewritten.pop, id(code), None)
        return self._rewritten[id(code)]

    def _rewrite(self, items: list[Any], code: CodeType) -> Iterator[Any]:
        for number, item in enumerate(items):
            if not isinstance(item, Instr):
                yield item
                continue
            steps: list[Any] = self._replace(item, code)
            if (depth := _callable_depth(items, number)) is not None:
                steps = [*_at_depth(depth, self._hooks.callee), *steps]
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
            case "LOAD_GLOBAL":
                return prepared([("LOAD_CONST", name), *_on_top(hooks.load_global)])
            case "LOAD_ATTR" | "LOAD_METHOD":
                return prepared(_on_top(lambda owner: hooks.attribute(owner, name)))
            case "LOAD_SUPER_ATTR":
                load = _on_top(lambda parts: hooks.attribute(parts[0](*parts[1:]), name))
                return prepared([("BUILD_TUPLE", 3), *load])
            case "IMPORT_FROM":
                return [("COPY", 1), *_on_top(lambda module: hooks.attribute(module, name))]
            case "STORE_GLOBAL" | "DELETE_GLOBAL":
                value = [("LOAD_CONST", name)] if opcode == "DELETE_GLOBAL" else []
                return [*value, *_on_top(lambda v: hooks.store_global(name, v)), ("POP_TOP",)]
            case "STORE_DEREF" | "DELETE_DEREF" if arg.name in code.co_freevars:
                return [
                    instr,
                    ("LOAD_CONST", arg.name),
                    *_on_top(hooks.stored_nonlocal),
                    ("POP_TOP",),
                ]
            case "STORE_ATTR" | "DELETE_ATTR":
                return [*_on_top(hooks.attribute_target), instr]
            case "IS_OP":
                test = _on_top(lambda pair: hooks.identical(*pair) != bool(arg))
                return [("BUILD_TUPLE", 2), *test]
            case "BINARY_OP" if getattr(BinaryOp, "SUBSCR", None) != arg:
                return [*_on_top(hooks.operand), *_at_depth(2, hooks.operand), instr]
            case "BINARY_OP" | "BINARY_SUBSCR" | "STORE_SUBSCR" | "DELETE_SUBSCR":
                return [*_at_depth(2, hooks.operand), instr]
            case "GET_ITER" | "UNPACK_SEQUENCE" | "UNARY_NEGATIVE":
                return [*_on_top(hooks.operand), instr]
        return [instr]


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
    return int(above) + 1 + _NULL_FOLLOWS_CALLABLE
