"""Rewrites `and`, `or`, `not`, conditionals, chained comparisons and reductions, in place."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tenfold.frontend.capture.syntax import scopes
from tenfold.frontend.capture.syntax.building import at, deferred, load
from tenfold.frontend.capture.syntax.reductions import Reduction, as_appending, as_reduction
from tenfold.frontend.capture.syntax.sites import RESERVED

_LONGEST_CHAIN = 8


def _first_parameter(arguments: ast.arguments) -> str | None:
    return next((parameter.arg for parameter in arguments.posonlyargs + arguments.args), None)


class Expressions(ast.NodeTransformer):
    """Rewrites the expressions of one function."""

    def __init__(
        self,
        scope: scopes.FunctionScope,
        arguments: ast.arguments,
        rewrite_function: Callable[[ast.FunctionDef], None],
    ) -> None:
        self.hoisted: list[ast.stmt] = []
        """Definitions that must come before the statement."""
        self._scope = scope
        self._call = scope.builder.call
        self._rewrite_function = rewrite_function
        self._instance = _first_parameter(arguments)
        self._is_nested = False

    def test(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression of which only the truth matters."""
        match node:
            case ast.BoolOp():
                return self.visit_BoolOp(node, is_test=True)
            case ast.IfExp():
                return self.visit_IfExp(node, is_test=True)
            case ast.Compare():
                return self.visit_Compare(node, is_test=True)
        result: ast.expr = self.visit(node)
        return result

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_List(self, node: ast.List) -> Any:
        self.generic_visit(node)
        is_made = isinstance(node.ctx, ast.Load)
        return at(self._call("new_list", node), node) if is_made else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return at(self._call("negate", self.test(node.operand)), node)
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp, is_test: bool = False) -> Any:
        operands = node.values
        # Only a long chain is halved, since the truth of the first half is then taken twice.
        split = len(operands) // 2 if len(operands) > _LONGEST_CHAIN else 1
        first, rest = (
            at(ast.BoolOp(node.op, half), half[0]) if len(half) > 1 else half[0]
            for half in (operands[:split], operands[split:])
        )
        method = "both" if isinstance(node.op, ast.And) else "either"
        return self._lazy(node, method, partial(self._operand, first, is_test), [rest], is_test)

    def visit_IfExp(self, node: ast.IfExp, is_test: bool = False) -> Any:
        test = partial(self.test, node.test)
        return self._lazy(node, "choose", test, [node.body, node.orelse], is_test)

    def visit_Compare(self, node: ast.Compare, is_test: bool = False) -> Any:
        (first, *others), (middle, *rest) = node.ops, node.comparators
        if not others:
            return self.generic_visit(node)

        def split(left: ast.expr, middle: ast.expr) -> Any:
            halves = ast.Compare(left, [first], [middle]), ast.Compare(middle, others, rest)
            return self.visit_BoolOp(at(ast.BoolOp(ast.And(), list(halves)), node), is_test)

        if isinstance(middle, ast.Name | ast.Constant):
            return split(node.left, middle)
        names = [self._scope.builder.fresh("operand") for _ in range(2)]
        with self._nested():
            both = split(*map(load, names)) if self._can_defer(scopes.names_in(*rest)) else None
        if both is None:
            return self.generic_visit(node)
        operands = [self.visit(node.left), self.visit(middle)]
        return at(ast.Call(deferred(names, both), operands, []), node)

    def visit_Call(self, node: ast.Call) -> Any:
        if scopes.lists_locals(node):
            return at(_without_reserved(node), node)
        match node:
            case ast.Call(ast.Name("super"), [], []) if self._scope.class_name and self._instance:
                # Without arguments, it would look for the instance in the closure's frame.
                node.args = [at(load(name), node) for name in ("__class__", self._instance)]
        reduction = as_reduction(node, self._scope.builder)
        return self.generic_visit(node) if reduction is None else self._as_loop(node, reduction)

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        reduction = as_appending(node, self._scope.builder)
        return self._visit_nested(node) if reduction is None else self._as_loop(node, reduction)

    def _as_loop(self, node: ast.expr, reduction: Reduction) -> ast.expr:
        self._rewrite_function(reduction.function)
        self.hoisted.append(reduction.function)
        arguments = [self.visit(argument) for argument in reduction.arguments]
        with self._nested():
            for part in reduction.parts:
                value = self.test(part.value) if part.is_test else self.visit(part.value)
                arguments.append(deferred(part.variables, value))
        return at(ast.Call(load(reduction.function.name), arguments, []), node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.visit(node.args)
        outer, self._instance = self._instance, _first_parameter(node.args)
        with self._nested():
            node.body = self.visit(node.body)
        self._instance = outer
        return node

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return node  # its annotation may be kept as text

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        node.iter, node.ifs = self.visit(node.iter), [self.test(test) for test in node.ifs]
        return node

    def _visit_nested(self, node: scopes.Comprehension) -> Any:
        # From 3.12, Python inlines a comprehension, and then confuses its variables with free
        # variables of the same name. In a closure, nearly all variables are free.
        if not scopes.names_in(node).looks_at_frame:
            for name in sorted(scopes.names_in(*(part.target for part in node.generators)).bound):
                _rename(node, name, self._scope.builder.fresh(name))
        with self._nested():
            return self.generic_visit(node)

    visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_nested

    @contextmanager
    def _nested(self) -> Iterator[None]:
        """In a lambda or a comprehension, whose variables a hoisted definition would not see."""
        outer, self._is_nested = self._is_nested, True
        yield
        self._is_nested = outer

    def _can_defer(self, names: scopes.Names) -> bool:
        return not (names.pauses or names.looks_at_frame or (names.walrus and self._is_nested))

    def _operand(self, node: ast.expr, is_test: bool) -> Any:
        if not is_test:
            return self.visit(node)
        if isinstance(node, ast.BoolOp) and self._can_defer(scopes.names_in(node)):
            return self.test(node)
        return at(self._call("truth", self.test(node)), node)

    def _lazy(
        self,
        node: ast.expr,
        method: str,
        first: Callable[[], ast.expr],
        later: Sequence[ast.expr],
        is_test: bool,
    ) -> Any:
        """A call of the runtime that evaluates the `later` operands only if it needs them."""
        scope, names = self._scope, scopes.names_in(*later)
        if not self._can_defer(names):
            return self.generic_visit(node)
        written = scopes.Names(bound=set() if self._is_nested else scope.rebound(names))
        arguments = [scope.site(node.lineno, written, written.bound), first()]
        for operand in later:
            value = self._operand(operand, is_test)
            if written.bound or names.walrus:  # a lambda cannot declare anything `nonlocal`
                closure = scope.closure("operand", [ast.Return(value)], written)
                self.hoisted.append(at(closure, operand))
                arguments.append(load(closure.name))
            else:
                arguments.append(deferred((), value))
        return at(self._call(method, *arguments), node)


def _rename(comprehension: scopes.Comprehension, old: str, new: str) -> None:
    outside = comprehension.generators[0].iter
    pending: list[ast.AST] = [comprehension]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and node.id == old:
            node.id = new
        elif isinstance(node, ast.Lambda) and old in (p.arg for p in scopes.parameters(node.args)):
            pending.append(node.args)
        else:
            pending += (part for part in ast.iter_child_nodes(node) if part is not outside)


def _without_reserved(variables: ast.expr) -> ast.expr:
    key, value = f"{RESERVED}key", f"{RESERVED}value"
    pair = ast.Tuple([ast.Name(key, ast.Store()), ast.Name(value, ast.Store())], ast.Store())
    items = ast.Call(ast.Attribute(variables, "items", ast.Load()), [], [])
    is_users = ast.Compare(ast.Constant(RESERVED), [ast.NotIn()], [load(key)])
    return ast.DictComp(load(key), load(value), [ast.comprehension(pair, items, [is_users], 0)])
