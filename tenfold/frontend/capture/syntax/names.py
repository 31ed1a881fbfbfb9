"""Which variables a piece of syntax reads and assigns, in the scope where it stands."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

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
