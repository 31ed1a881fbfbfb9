"""Flow analyses of a function: how control leaves each statement, and what is live there."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from tenfold.frontend.capture.syntax.scopes import Names, callee_name, names_in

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
        """Statements that cannot move into a closure: they pause, or have an `except*`."""
        self._exits: dict[ast.stmt, frozenset[Exit]] = {}
        self._falls: dict[ast.stmt, bool] = {}
        for statement in reversed(list(statements_in(body))):
            self.heads[statement] = _head(statement)
            self._exits[statement] = self._find_exits(statement)
            self._falls[statement] = self._may_fall(statement)
            if (
                self.heads[statement].pauses
                or isinstance(statement, ast.TryStar)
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


# Which variables may still be read, at each statement of a function as the user wrote it.
# Once jumps have become flags, nothing shows that a guarded statement runs only on some paths, and
# temporaries would seem to be live around their loop. So this runs first.


Live = frozenset[str]
Targets = Mapping[Exit, Live]
"""What is live where each kind of jump, and `ast.Raise`, leads."""

_NONE: Live = frozenset()
_NOWHERE: Targets = dict.fromkeys((ast.Break, ast.Continue, ast.Return, ast.Raise), _NONE)


class Liveness:
    """A backward liveness analysis of one function."""

    def __init__(self, body: Block, exits: Exits) -> None:
        self.before: dict[ast.stmt, Live] = {}
        self.at_head: dict[ast.stmt, Live] = {}
        """For a loop, with what is live after it."""
        self.in_iteration: dict[ast.stmt, Live] = {}
        self._after: dict[ast.stmt, tuple[Live, Targets]] = {}
        self._exits = exits
        self._names = cache(names_in)
        self._block(body, _NONE, _NOWHERE, record=True)

    def after(self, block: Block, taken: Iterable[Exit] = ()) -> Live:
        """What is live where all paths out of the block meet, and the jumps `taken` before it."""
        after, targets = self._after[block[-1]]
        kinds: list[Exit] = [ast.Raise, *taken, *self._exits.of(block)]
        return (after if self._exits.falls(block) else _NONE).union(*(targets[k] for k in kinds))

    def on_error(self, block: Block) -> Live:
        """What is live where an exception in the block leads."""
        return self._after[block[-1]][1][ast.Raise]

    def _block(self, block: Block, live: Live, targets: Targets, record: bool) -> Live:
        for statement in reversed(block):
            after, live = live, self._statement(statement, live, targets, record)
            live |= targets[ast.Raise]
            if record:
                self.before[statement], self._after[statement] = live, (after, targets)
        return live

    def _statement(self, statement: ast.stmt, after: Live, targets: Targets, record: bool) -> Live:
        head = self._exits.heads[statement]
        match statement:
            case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                return targets[type(statement)] | head.read
            case ast.If():
                chain = arms(statement)
                live = self._block(chain[-1].orelse, after, targets, record)
                for arm in reversed(chain):
                    live |= self._block(arm.body, after, targets, record)
                    live = self._expression(arm.test, live) | targets[ast.Raise]
                    if record:
                        self.before[arm], self._after[arm] = live, (after, targets)
                return live
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(statement, after, targets, record)
            case ast.With() | ast.AsyncWith():
                if may_suppress(statement):
                    targets = {**targets, ast.Raise: targets[ast.Raise] | after}
                live = self._block(statement.body, after, targets, record)
                return live - head.bound | head.read | targets[ast.Raise]
            case ast.Try() | ast.TryStar():
                return self._try(statement, after, targets, record)
            case ast.Match(_, cases):
                live = after | head.read
                for case in cases:
                    inside = self._block(case.body, after, targets, record)
                    live |= inside - self._names(case.pattern).bound
                return live
            case ast.Assign(assigned, value) if head.walrus:
                return self._expression(value, after - head.bound | self._names(*assigned).read)
        return after - head.bound | head.read

    def _loop(self, loop: Loop, after: Live, targets: Targets, record: bool) -> Live:
        ended = self._block(loop.orelse, after, targets, record)
        if is_endless(loop):
            ended = _NONE
        inside = {**targets, ast.Break: after}
        # A path that goes round again adds nothing at the head, so one pass finds it: there is no
        # fixed point to iterate to, which would take time exponential in the nesting.
        head = self._iteration(loop, _NONE, ended, inside, record=False)
        if record:
            self._iteration(loop, head, ended, inside, record=True)
            left = (inside[kind] for kind in self._exits.of(loop.body) - {ast.Continue})
            self.at_head[loop] = head.union(ended, *left)
            self.in_iteration[loop] = self._iteration(loop, _NONE, _NONE, _NOWHERE, record=False)
        return head if isinstance(loop, ast.While) else self._expression(loop.iter, head)

    def _iteration(
        self, loop: Loop, head: Live, ended: Live, targets: Targets, record: bool
    ) -> Live:
        live = self._block(loop.body, head, {**targets, ast.Continue: head}, record)
        if isinstance(loop, ast.While):
            return self._expression(loop.test, live | ended) | targets[ast.Raise]
        target = self._names(loop.target)
        return live - target.bound | target.read | ended | targets[ast.Raise]

    def _try(
        self, statement: ast.Try | ast.TryStar, after: Live, targets: Targets, record: bool
    ) -> Live:
        if statement.finalbody:
            read = self._block(statement.finalbody, _NONE, targets, record=False)
            if record:
                self._block(statement.finalbody, after.union(*targets.values()), targets, record)
            after, targets = after | read, {kind: live | read for kind, live in targets.items()}
        caught = targets[ast.Raise] | self._exits.heads[statement].read
        for handler in reversed(statement.handlers):
            if isinstance(statement, ast.TryStar):  # the later handlers may run too
                handling = {**targets, ast.Raise: caught}
                caught |= self._block(handler.body, after | caught, handling, record)
            else:
                caught |= self._block(handler.body, after, targets, record) - {handler.name}
        live = self._block(statement.orelse, after, targets, record)
        return self._block(statement.body, live, {**targets, ast.Raise: caught}, record)

    def _expression(self, node: ast.expr, live: Live) -> Live:
        names = self._names(node)
        if not names.walrus:
            return live | names.read
        match node:
            case ast.NamedExpr(target, value):
                return self._expression(value, live - {target.id})
            case ast.UnaryOp(_, operand):
                return self._expression(operand, live)
            case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
                return self._expression(left, self._expression(right, live))
            case ast.BoolOp(_, operands):
                rest = live
                for operand in reversed(operands):
                    rest = self._expression(operand, rest | live)
                return rest
        return live | names.read
