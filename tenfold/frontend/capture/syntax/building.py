"""Makes syntax nodes, and puts objects into the code that is compiled from them."""

from __future__ import annotations

import ast
import inspect
import itertools
from collections.abc import Iterable
from types import CodeType
from typing import Any, TypeVar

from tenfold.frontend.capture.syntax.sites import RESERVED, is_reserved

Node = TypeVar("Node", bound=ast.AST)

# The hooks and the runtime recurse once for each level of closures.
_DEEPEST = 64


def at(node: Node, place: Any) -> Node:
    """Give the new parts of a tree the point where `place` starts."""
    pending: list[Any] = [node]
    while pending:
        part = pending.pop()
        if not hasattr(part, "lineno"):
            if part._attributes:
                part.lineno = part.end_lineno = place.lineno
                part.col_offset = part.end_col_offset = place.col_offset
            pending += ast.iter_child_nodes(part)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign(targets=[ast.Name(name, ast.Store())], value=value)


def _signature(names: Iterable[str], rest: ast.arg | None = None) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], rest, [], [], None, [])


def define(name: str, parameters: Iterable[str], body: list[ast.stmt]) -> ast.FunctionDef:
    return ast.FunctionDef(name=name, args=_signature(parameters), body=body, decorator_list=[])


def deferred(parameters: Iterable[str], value: ast.expr) -> ast.Lambda:
    """A lambda with an unused `*$`, which tells its code from that of the user's lambdas."""
    return ast.Lambda(_signature(parameters, ast.arg(RESERVED)), value)


def as_definition(function: ast.Lambda) -> ast.FunctionDef:
    definition = define("<lambda>", [], [ast.Return(function.body)])
    definition.args = function.args
    return at(definition, function)


class SyntaxBuilder:
    """Holds the names and constants of one function and of all that is nested in it."""

    def __init__(self, runtime: object) -> None:
        self.calls_runtime = False
        self._numbers = itertools.count(1)
        self._objects: dict[str, object] = {}
        self._runtime = self.constant(runtime).value

    def fresh(self, role: str) -> str:
        return f"{RESERVED}{role}_{next(self._numbers)}"

    def constant(self, value: object) -> ast.Constant:
        """A string that holds the place of an object until `link`, since only literals compile."""
        placeholder = f"\0tenfold {id(value)}"
        self._objects[placeholder] = value
        return ast.Constant(placeholder)

    def call(self, method: str, *arguments: ast.expr) -> ast.Call:
        self.calls_runtime = True
        callee = ast.Attribute(ast.Constant(self._runtime), method, ast.Load())
        return ast.Call(callee, list(arguments), [])

    def link(self, code: CodeType, name: str, qualname: str, depth: int = 0) -> CodeType:
        """Put the objects in, and name each closure after the user's function that it is in."""
        if depth > _DEEPEST:
            raise RecursionError("control flow is nested too deeply")

        def linked(constant: Any) -> Any:
            if type(constant) is str:
                is_class = not code.co_flags & inspect.CO_OPTIMIZED
                if is_class and constant == code.co_qualname:
                    return qualname
                return self._objects.get(constant, constant)
            if type(constant) is not CodeType:
                return constant
            if is_reserved(constant.co_name) or RESERVED in constant.co_varnames:
                return self.link(constant, name, qualname, depth + 1)
            own = constant.co_qualname.replace(f"{code.co_qualname}.", f"{qualname}.", 1)
            return self.link(constant, constant.co_name, own, depth + 1)

        constants = tuple(map(linked, code.co_consts))
        return code.replace(co_consts=constants, co_name=name, co_qualname=qualname)
