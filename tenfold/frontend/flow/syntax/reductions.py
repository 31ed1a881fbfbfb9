"""Spells out `sum`, `min`, `max`, `any`, `all` and `math.prod` of a comprehension as loops.

An expression has no room for a loop, so the loop goes into a function of its own, which gets the
parts of the comprehension as lambdas. If the callee is not the built-in after all, that function
makes the comprehension from the same lambdas, so no part is ever copied.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenfold.frontend.flow.syntax.building import Builder, at, define
from tenfold.frontend.flow.syntax.names import callee_name, names_in

_BUILT_INS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (sum, min, max, any, all, math.prod)
}
_KEYWORDS = {"sum": "start", "prod": "start", "min": "default", "max": "default"}


@dataclass(frozen=True)
class Part:
    """An expression of the comprehension, and the comprehension's variables that it can see."""

    value: ast.expr
    variables: tuple[str, ...]
    is_test: bool


@dataclass(frozen=True)
class Reduction:
    function: ast.FunctionDef
    """Takes the callee, the first iterable, the start or default if any, and then the parts."""
    arguments: list[ast.expr]
    parts: list[Part]


def as_reduction(call: ast.Call, builder: Builder) -> Reduction | None:
    name = callee_name(call)
    if name not in _BUILT_INS or not (isinstance(call.func, ast.Name) or name == "prod"):
        return None
    match call.args, call.keywords:
        case [ast.GeneratorExp() | ast.ListComp() as items], []:
            extra, passed = [], ""
        case [ast.GeneratorExp() | ast.ListComp() as items, start], [] if name == "sum":
            extra, passed = [start], ", start"
        case [ast.GeneratorExp() | ast.ListComp() as items], [ast.keyword(str(key), start)]:
            if key != _KEYWORDS.get(name):
                return None
            extra, passed = [start], f", {key}=start"
        case _:
            return None
    is_list = isinstance(items, ast.ListComp)
    if not _can_take_apart(items) or any(isinstance(value, ast.Starred) for value in extra):
        return None
    if is_list and names_in(*extra).calls:  # it would have to run after the whole list is made
        return None

    clauses, parts = _clauses(items, is_test=name in ("any", "all"))
    variables = set(parts[-1].variables)
    if any(names_in(part.value).read & variables - set(part.variables) for part in parts):
        return None  # it reads what a later `for` has left from the round before
    element = clauses.pop()
    inside = " ".join([element, *clauses])
    before, step, after = _steps(name, bool(extra))
    lines = [
        "if callee is not BUILT_IN:",
        f" return callee({f'[{inside}]' if is_list else f'({inside})'}{passed})",
        before,
        *(f"{' ' * depth}{clause}:" for depth, clause in enumerate(clauses)),
        *(" " * len(clauses) + line for line in [f"item = {element}", *step]),
    ]
    if name in ("any", "all") and not is_list:
        loops = [depth for depth, clause in enumerate(clauses) if clause.startswith("for")]
        lines.append(" " * len(clauses) + " break")
        lines += [" " * (depth + 1) + "if found: break" for depth in reversed(loops[:-1])]
    parameters = ["callee", "items", *["start"] * len(extra)]
    parameters += [f"part{number}" for number in range(len(parts))]
    constants: dict[str, object] = {"BUILT_IN": _BUILT_INS[name], "ValueError": ValueError}
    body = _Template(builder, constants).visit(ast.parse("\n".join([*lines, *after]))).body
    function = at(define(builder.fresh(name), parameters, body), call)
    return Reduction(function, [call.func, items.generators[0].iter, *extra], parts)


def _can_take_apart(items: ast.GeneratorExp | ast.ListComp) -> bool:
    """Whether it makes no difference that each part gets its own copy of the variables."""
    targets = names_in(*(generator.target for generator in items.generators))
    names = names_in(ast.ListComp(items.elt, items.generators))
    parts = names_in(items.elt, *items.generators)
    is_special = names.walrus or names.pauses or names.looks_at_frame
    return not (is_special or targets.read or parts.captured & targets.bound)


def _clauses(items: ast.GeneratorExp | ast.ListComp, is_test: bool) -> tuple[list[str], list[Part]]:
    """The text of each `for` and `if`, and last that of the element, in terms of the parts."""
    variables: dict[str, str] = {}
    parts: list[Part] = []

    def part(value: ast.expr, is_test: bool) -> str:
        parts.append(Part(value, tuple(variables), is_test))
        return f"part{len(parts) - 1}({', '.join(variables.values())})"

    def target(node: ast.expr) -> str:
        if isinstance(node, ast.Name):
            return variables.setdefault(node.id, f"x{len(variables)}")
        if isinstance(node, ast.Starred):
            return f"*{target(node.value)}"
        assert isinstance(node, ast.Tuple | ast.List)
        return f"[{', '.join(map(target, node.elts))}]"

    clauses: list[str] = []
    for generator in items.generators:
        source = part(generator.iter, False) if clauses else "items"
        clauses.append(f"for {target(generator.target)} in {source}")
        clauses += [f"if {part(test, True)}" for test in generator.ifs]
    return [*clauses, part(items.elt, is_test)], parts


def _steps(name: str, has_start: bool) -> tuple[str, list[str], list[str]]:
    """The line before the loops, those for each item, and those after."""
    if name in ("sum", "prod"):
        empty, operator = ("0", "+") if name == "sum" else ("1", "*")
        before = f"total = {'start' if has_start else empty}"
        return before, [f"total = total {operator} item"], ["return total"]
    if name in ("any", "all"):
        negation = "not " if name == "all" else ""
        step = [f"if {negation}item:", " found = True"]
        return "found = False", step, [f"return {negation}found"]
    is_better = f"item {'<' if name == 'min' else '>'} best"
    step = ["if not seen: best = item", f"elif {is_better}: best = item", "seen = True"]
    if has_start:
        return "seen = False", step, ["return best if seen else start"]
    return "seen = False", step, [f"if not seen: raise {_empty_error(name)!r}", "return best"]


def _empty_error(name: str) -> ValueError:
    """Its wording depends on the version of Python."""
    try:
        _BUILT_INS[name](())
    except ValueError as error:
        return error
    raise AssertionError(name)


class _Template(ast.NodeTransformer):
    """Puts objects in place of names, and drops positions, so that the user's line is given."""

    def __init__(self, builder: Builder, constants: dict[str, object]) -> None:
        self._builder, self._constants = builder, constants

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id in self._constants:
            return self._builder.constant(self._constants[node.id])
        vars(node).pop("lineno", None)
        return self.generic_visit(node)
