"""Spells out as loops a list comprehension, and `sum`, `min`, `max`, `any`, `all` and `math.prod`
of any comprehension.

An expression has no room for a loop, so the loop goes into a function of its own, which gets the
parts of the comprehension as lambdas. If the callee is not the built-in after all, or the list is
short, that function makes the comprehension from the same lambdas, so no part is ever copied.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenfold.frontend.capture.syntax.building import SyntaxBuilder, at, define
from tenfold.frontend.capture.syntax.scopes import callee_name, names_in

_BUILT_INS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (sum, min, max, any, all, math.prod)
}
_FROM_TEMPLATE = "is_from_template"
_KEYWORDS = {"sum": "start", "prod": "start", "min": "default", "max": "default"}


@dataclass(frozen=True)
class Part:
    """An expression of the comprehension, and the comprehension's variables that it can see."""

    value: ast.expr
    variables: tuple[str, ...]
    is_test: bool


@dataclass(frozen=True)
class Reduction:
    """A comprehension, spelled out as a function with a loop."""

    function: ast.FunctionDef
    """Takes the arguments, and then the parts."""
    arguments: list[ast.expr]
    parts: list[Part]


def as_reduction(call: ast.Call, builder: SyntaxBuilder) -> Reduction | None:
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
    if any(isinstance(value, ast.Starred) for value in extra):
        return None
    if is_list and names_in(*extra).calls:  # it would have to run after the whole list is made
        return None
    if (apart := _taken_apart(items, is_test=name in ("any", "all"))) is None:
        return None
    clauses, element, parts = apart
    inside = " ".join([element, *clauses])
    before, step, after = _steps(name, bool(extra))
    lines = [
        "if callee is not BUILT_IN:",
        f" return callee({f'[{inside}]' if is_list else f'({inside})'}{passed})",
        before,
        *_nested(clauses, [f"item = {element}", *step]),
    ]
    if name in ("any", "all") and not is_list:
        loops = [depth for depth, clause in enumerate(clauses) if clause.startswith("for")]
        lines.append(" " * len(clauses) + " break")
        lines += [" " * (depth + 1) + "if found: break" for depth in reversed(loops[:-1])]
    parameters = ["callee", "items", *["start"] * len(extra)]
    constants: dict[str, object] = {"BUILT_IN": _BUILT_INS[name], "ValueError": ValueError}
    function = _define(name, parameters, parts, [*lines, *after], _Template(builder, constants))
    return Reduction(at(function, call), [call.func, items.generators[0].iter, *extra], parts)


def as_appending(items: ast.ListComp, builder: SyntaxBuilder) -> Reduction | None:
    if hasattr(items, _FROM_TEMPLATE) or (apart := _taken_apart(items, is_test=False)) is None:
        return None
    clauses, element, parts = apart
    kept = (re.sub("^if (.*)", r"if runtime.keeps(key, \1)", clause) for clause in clauses)
    lines = [
        "key = runtime.comprehension()",
        f"if runtime.is_short(key, items, {len(clauses) == 1}):",
        f" return runtime.new_list([{' '.join([element, *kept])}], key)",
    ]
    if len(clauses) == 1:
        target = clauses[0].removeprefix("for ").removesuffix(" in items")
        is_new_list = isinstance(items.elt, ast.List | ast.ListComp)
        lines += [
            "total = runtime.list_for(key, items)",
            f"for number, {target} in enumerate(items):",
        ]
        lines += [f" runtime.put(total, number, {element}, {is_new_list})"]
    else:
        lines += [
            "total = runtime.list_for(key, None)",
            *_nested(clauses, [f"total.append({element})"]),
        ]
    template = _Template(builder, {"enumerate": enumerate})
    function = _define("list", ["items"], parts, [*lines, "return total"], template)
    return Reduction(at(function, items), [items.generators[0].iter], parts)


def _nested(clauses: list[str], body: list[str]) -> list[str]:
    heads = [f"{' ' * depth}{clause}:" for depth, clause in enumerate(clauses)]
    return [*heads, *(" " * len(clauses) + line for line in body)]


def _define(
    name: str, parameters: list[str], parts: list[Part], lines: list[str], template: _Template
) -> ast.FunctionDef:
    parameters = [*parameters, *(f"part{number}" for number in range(len(parts)))]
    body = template.visit(ast.parse("\n".join(lines))).body
    return define(template.builder.fresh(name), parameters, body)


def _taken_apart(
    items: ast.GeneratorExp | ast.ListComp, is_test: bool
) -> tuple[list[str], str, list[Part]] | None:
    """The text of the clauses and of the element, and the parts that those call."""
    if not _can_take_apart(items):
        return None
    (*clauses, element), parts = _clauses(items, is_test)
    variables = set(parts[-1].variables)
    if any(names_in(part.value).read & variables - set(part.variables) for part in parts):
        return None  # it reads what a later `for` has left from the round before
    return clauses, element, parts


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
    """The error for an empty iterable, whose wording depends on the version of Python."""
    try:
        _BUILT_INS[name](())
    except ValueError as error:
        return error
    raise AssertionError(name)


class _Template(ast.NodeTransformer):
    """Puts objects in place of names, and drops positions, so that the user's line is given."""

    def __init__(self, builder: SyntaxBuilder, constants: dict[str, object]) -> None:
        self.builder, self._constants = builder, constants

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id in self._constants:
            return self.builder.constant(self._constants[node.id])
        match node:
            case ast.Call(ast.Attribute(ast.Name("runtime"), method), arguments):
                return self.builder.call(method, *map(self.visit, arguments))
        if isinstance(node, ast.ListComp):
            setattr(node, _FROM_TEMPLATE, True)
        vars(node).pop("lineno", None)
        return self.generic_visit(node)
