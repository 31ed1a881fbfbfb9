"""The variables of a function: which ones its syntax uses, and how closures declare them."""

import ast
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field

from tenfold.frontend.capture.syntax.building import SyntaxBuilder, assign, at, define
from tenfold.frontend.capture.syntax.sites import Site

Function = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

# A generator expression that is passed to one of these is used up by the time it returns.
_CONSUMERS = frozenset("sum min max any all prod fsum list tuple set sorted fromiter".split())  # noqa: SIM905


@dataclass
class Names:
    """The variables that some syntax uses, and what else it does that keeps it in its frame."""

    read: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)
    """Assigned or deleted by statements, other than augmented assignments."""
    updated: set[str] = field(default_factory=set)
    walrus: set[str] = field(default_factory=set)
    annotated: set[str] = field(default_factory=set)
    captured: set[str] = field(default_factory=set)
    """Used by nested functions and generators, which may run at any later time."""
    shared: set[str] = field(default_factory=set)
    """Assigned by those."""
    globals: set[str] = field(default_factory=set)
    nonlocals: set[str] = field(default_factory=set)
    calls: bool = False
    yields: bool = False
    pauses: bool = False
    """It yields or awaits."""
    looks_at_frame: bool = False

    @property
    def assigned(self) -> set[str]:
        return self.bound | self.updated | self.walrus

    @property
    def locals(self) -> set[str]:
        return (self.assigned | self.annotated) - self.globals - self.nonlocals


def parameters(arguments: ast.arguments) -> list[ast.arg]:
    rest = filter(None, [arguments.vararg, arguments.kwarg])
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *rest]


def callee_name(node: ast.AST) -> str | None:
    """`f`, for a call of `f` or of `a.f`."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name
    return None


def lists_locals(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("locals" | "vars"), [], []):
            return True
    return False


def names_in(*nodes: ast.AST | None) -> Names:
    names = Names()
    # No recursion within a scope: a chain of `elif`s is as deep as it is long.
    pending = [node for node in nodes if node is not None]
    while pending:
        pending += filter(None, _note(pending.pop(), names))
    return names


def _note(node: ast.AST, names: Names) -> Iterable[ast.AST | None]:
    """Record what the node itself does, and give the parts that run in the same scope."""
    match node:
        case ast.Name(name, context):
            if not isinstance(context, ast.Store):
                names.read.add(name)
            if not isinstance(context, ast.Load):
                names.bound.add(name)
            return ()
        case ast.Constant():
            return ()
        case ast.Call(callee, arguments, keywords):
            names.calls = True
            runs_text = isinstance(callee, ast.Name) and callee.id in ("eval", "exec")
            names.looks_at_frame |= runs_text or lists_locals(node)
            first = arguments[0] if arguments else None
            if isinstance(first, ast.GeneratorExp) and callee_name(node) in _CONSUMERS:
                source = _note_comprehension(first, names, is_lazy=False)
                return [callee, source, *arguments[1:], *keywords]
        case ast.AugAssign(ast.Name(name), _, value):
            names.read.add(name)
            names.updated.add(name)
            return [value]
        case ast.AnnAssign(ast.Name(name) as target, _, value):
            names.annotated.add(name)
            return [target, value] if value else ()
        case ast.NamedExpr(ast.Name(name), value):
            names.walrus.add(name)
            return [value]
        case ast.alias(name, other):
            names.bound.add(other or name.partition(".")[0])
        case ast.ExceptHandler(name=str(name)) | ast.MatchMapping(rest=str(name)):
            names.bound.add(name)
        case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)):
            names.bound.add(name)
        case ast.Global(declared):
            names.globals.update(declared)
        case ast.Nonlocal(declared):
            names.nonlocals.update(declared)
        case ast.Yield() | ast.YieldFrom():
            names.yields = names.pauses = True
        case ast.Await() | ast.AsyncFor() | ast.AsyncWith():
            names.pauses = True
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            return _note_function(node, names)
        case ast.ClassDef(name, bases, keywords, body, decorators):
            inner = names_in(*body)
            names.bound.add(name)
            names.calls = True
            names.captured |= inner.read | inner.captured | inner.nonlocals
            names.shared |= inner.shared | inner.nonlocals
            return [*bases, *keywords, *decorators]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return [_note_comprehension(node, names, isinstance(node, ast.GeneratorExp))]
    return ast.iter_child_nodes(node)


def _note_function(node: Function | ast.Lambda, names: Names) -> list[ast.AST | None]:
    inner = names_in(node.body) if isinstance(node, ast.Lambda) else names_in(*node.body)
    declared = parameters(node.args)
    own = inner.locals | inner.globals | {parameter.arg for parameter in declared}
    names.captured |= (inner.read | inner.captured | inner.nonlocals) - own
    names.shared |= (inner.shared - own) | (inner.nonlocals & inner.assigned)
    now: list[ast.AST | None] = [*node.args.defaults, *node.args.kw_defaults]
    if isinstance(node, ast.Lambda):
        return now
    names.bound.add(node.name)
    return [*now, *node.decorator_list, node.returns, *(p.annotation for p in declared)]


def _note_comprehension(node: Comprehension, names: Names, is_lazy: bool) -> ast.expr:
    """Gives the first iterable, which is evaluated outside it."""
    first = node.generators[0]
    parts = [part for part in ast.iter_child_nodes(node) if part is not first]
    inner = names_in(first.target, *first.ifs, *parts)
    names.read |= inner.read - inner.bound
    names.captured |= inner.captured - inner.bound
    names.walrus |= inner.walrus
    names.shared |= inner.shared
    if is_lazy:
        names.captured |= (inner.read - inner.bound) | inner.walrus
        names.shared |= inner.walrus
    names.calls |= inner.calls
    names.pauses |= inner.pauses or any(generator.is_async for generator in node.generators)
    names.looks_at_frame |= inner.looks_at_frame
    return first.iter


# The variables of one user function, as its closures and sites must declare them.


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
        *,
        on_error: Set[str] | None = None,
        jumps: Iterable[str] = (),
    ) -> ast.expr:
        result = written.bound & {self.returned}
        lost = () if on_error is None else self._variables - on_error - self._always_live
        site = Site(
            line,
            live=self._mangled({*live, *self._always_live, *result}),
            live_in=self._mangled(() if live_in is None else live_in | self._always_live),
            rebound=self._mangled(written.bound),
            updated=self._mangled(written.updated),
            stop=stop,
            returned=self.returned,
            lost=self._mangled(lost),
            jumps=tuple(jumps),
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
