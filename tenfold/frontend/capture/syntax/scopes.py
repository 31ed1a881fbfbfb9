"""The variables of one user function, as its closures and sites must declare them."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager

from tenfold.frontend.capture.syntax.building import SyntaxBuilder, assign, at, define
from tenfold.frontend.capture.syntax.names import Function, Names, names_in, parameters
from tenfold.frontend.capture.syntax.sites import Site


class FunctionScope:
    """The variables of one function, and those that its rewritten parts assign."""

    def __init__(self, function: Function, builder: SyntaxBuilder, class_name: str | None) -> None:
        self.builder = builder
        self.class_name = class_name
        self.names = names = names_in(*function.body)
        self.returned: str | None = None
        self._parameters = {parameter.arg for parameter in parameters(function.args)}
        self._variables = names.locals | names.nonlocals | self._parameters
        # `locals()` and `eval` must find in a closure what they would in the function.
        self._exposed = self._variables if names.looks_at_frame else set()
        self._always_live = (names.captured & self._variables) | names.nonlocals | self._exposed
        self._written = Names()

    @contextmanager
    def recording(self) -> Iterator[Names]:
        """Collects what the code that is rewritten meanwhile assigns."""
        outer, self._written = self._written, Names()
        yield self._written
        inner, self._written = self._written, outer
        self.note(inner)

    def note(self, names: Names) -> None:
        self._written.bound |= self.rebound(names)
        self._written.updated |= names.updated - self.names.globals

    def rebound(self, names: Names) -> set[str]:
        # Any call may lead to a nested function that assigns this function's variables.
        shared = self.names.shared & self._variables if names.calls else set()
        return (names.bound | names.walrus | shared) - self.names.globals

    def assign(self, name: str, value: ast.expr | bool, place: ast.AST) -> ast.stmt:
        self._written.bound.add(name)
        return at(assign(name, ast.Constant(value) if isinstance(value, bool) else value), place)

    def site(
        self,
        line: int,
        written: Names,
        live: Set[str],
        live_in: Set[str] | None = None,
        stop: str | None = None,
    ) -> ast.expr:
        result = written.bound & {self.returned}
        site = Site(
            line,
            live=self._mangled({*live, *self._always_live, *result}),
            live_in=self._mangled(() if live_in is None else live_in | self._always_live),
            rebound=self._mangled(written.bound),
            updated=self._mangled(written.updated),
            stop=stop,
            returned=self.returned,
        )
        return self.builder.constant(site)

    def closure(
        self, role: str, body: list[ast.stmt], written: Names, *parameters: str
    ) -> ast.FunctionDef:
        declared = self._declare(written.assigned | self._exposed)
        return define(self.builder.fresh(role), parameters, [*declared, *body] or [ast.Pass()])

    def declarations(self, free: Iterable[str]) -> list[ast.stmt]:
        """The declarations for the function's top. An annotation makes an unbound name local."""
        outer = {*self.names.nonlocals, *free}
        own = (self.names.locals | self._written.assigned) - outer - self._parameters
        annotations = [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1)
            for name in sorted(own)
        ]
        return [*self._declare(outer), *annotations]

    def _declare(self, nonlocals: Set[str]) -> list[ast.stmt]:
        both = ast.Global(sorted(self.names.globals)), ast.Nonlocal(sorted(nonlocals))
        return [declaration for declaration in both if declaration.names]

    def _mangled(self, names: Iterable[str]) -> frozenset[str]:
        prefix = (self.class_name or "").lstrip("_")
        return frozenset(
            f"_{prefix}{name}" if prefix and name[:2] == "__" and name[-2:] != "__" else name
            for name in names
        )
