"""How control can leave each statement of a function."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tenfold.frontend.capture.syntax.names import Names, callee_name, names_in

Exit = type[ast.stmt]
"""`ast.Break`, `ast.Continue` or `ast.Return`."""
Block = Sequence[ast.stmt]
Loop = ast.For | ast.AsyncFor | ast.While

_NEVER_SUPPRESS = frozenset({"errstate", "printoptions", "catch_warnings", "no_grad"})


def is_endless(loop: Loop) -> bool:
    match loop:
        case ast.While(ast.Constant(value)):
            return bool(value)
    return False


def may_suppress(statement: ast.With | ast.AsyncWith) -> bool:
    """Whether an exception in the body may lead to the next statement."""
    return any(callee_name(item.context_expr) not in _NEVER_SUPPRESS for item in statement.items)


def arms(statement: ast.If) -> list[ast.If]:
    """An `if` and its `elif`s."""
    chain = [statement]
    while len(rest := chain[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        chain.append(rest[0])
    return chain


def blocks(statement: ast.stmt) -> list[Block]:
    """The statement's blocks that belong to the same function."""
    match statement:
        case ast.If() | ast.For() | ast.AsyncFor() | ast.While():
            return [statement.body, statement.orelse]
        case ast.With() | ast.AsyncWith():
            return [statement.body]
        case ast.Try() | ast.TryStar():
            handlers = [handler.body for handler in statement.handlers]
            return [statement.body, *handlers, statement.orelse, statement.finalbody]
        case ast.Match():
            return [case.body for case in statement.cases]
    return []


def statements_in(block: Block) -> Iterator[ast.stmt]:
    """At any depth, each before those inside it."""
    pending = list(block)
    while pending:
        yield (statement := pending.pop())
        pending += (inner for part in blocks(statement) for inner in part)


def _head(statement: ast.stmt) -> Names:
    match statement:
        case ast.If(test) | ast.While(test):
            return names_in(test)
        case ast.For(target, source) | ast.AsyncFor(target, source):
            names = names_in(target, source)
        case ast.With(items) | ast.AsyncWith(items):
            names = names_in(*items)
        case ast.Try(_, handlers) | ast.TryStar(_, handlers):
            names = names_in(*(handler.type for handler in handlers))
            names.bound.update(handler.name for handler in handlers if handler.name)
        case ast.Match(subject, cases):
            names = names_in(subject, *(c.pattern for c in cases), *(c.guard for c in cases))
        case _:
            return names_in(statement)
    names.pauses |= isinstance(statement, ast.AsyncFor | ast.AsyncWith)
    return names


class Exits:
    """The jumps that leave each statement of a function, and whether it can reach its end."""

    def __init__(self, body: Block) -> None:
        self.heads: dict[ast.stmt, Names] = {}
        """The names in each statement, outside its blocks."""
        self.pinned: set[ast.stmt] = set()
        """Statements that cannot move into a closure: they pause, or jump out of a `finally`."""
        self._exits: dict[ast.stmt, frozenset[Exit]] = {}
        self._falls: dict[ast.stmt, bool] = {}
        for statement in reversed(list(statements_in(body))):
            self.heads[statement] = _head(statement)
            self._exits[statement] = self._find_exits(statement)
            self._falls[statement] = self._may_fall(statement)
            if (
                self.heads[statement].pauses
                or self.of(getattr(statement, "finalbody", ()))
                or any(not self.pinned.isdisjoint(block) for block in blocks(statement))
            ):
                self.pinned.add(statement)

    def reachable(self, block: Block) -> Block:
        ends = (count for count, statement in enumerate(block, 1) if not self._falls[statement])
        return block[: next(ends, len(block))]

    def of(self, block: Block) -> frozenset[Exit]:
        """The jumps that leave the block."""
        return frozenset().union(*(self._exits[part] for part in self.reachable(block)))

    def falls(self, block: Block) -> bool:
        """Whether control may reach the end of the block."""
        return all(self._falls[statement] for statement in block)

    def _find_exits(self, statement: ast.stmt) -> frozenset[Exit]:
        if isinstance(statement, ast.Break | ast.Continue | ast.Return):
            return frozenset({type(statement)})
        if isinstance(statement, Loop):
            return self.of(statement.body) & {ast.Return} | self.of(statement.orelse)
        return frozenset().union(*map(self.of, blocks(statement)))

    def _may_fall(self, statement: ast.stmt) -> bool:
        falls = self.falls
        match statement:
            case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                return False
            case ast.If(_, body, orelse):
                return falls(body) or falls(orelse)
            case ast.For() | ast.AsyncFor() | ast.While():
                ends = not is_endless(statement) and falls(statement.orelse)
                return ends or ast.Break in self.of(statement.body)
            case ast.With() | ast.AsyncWith():
                return falls(statement.body) or may_suppress(statement)
            case ast.Try() | ast.TryStar():
                recovers = any(falls(handler.body) for handler in statement.handlers)
                succeeds = falls(statement.body) and falls(statement.orelse)
                return (succeeds or recovers) and falls(statement.finalbody)
            case ast.Match(_, [*_, ast.match_case(ast.MatchAs(None), None)]):
                return any(map(falls, blocks(statement)))
        return True
