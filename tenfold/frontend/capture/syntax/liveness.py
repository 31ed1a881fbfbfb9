"""Which variables may still be read, at each statement of a function as the user wrote it.

Once jumps have become flags, nothing shows that a guarded statement runs only on some paths, and
temporaries would seem to be live around their loop. So this runs first.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from functools import cache

from tenfold.frontend.capture.syntax.exits import (
    Block,
    Exit,
    Exits,
    Loop,
    arms,
    is_endless,
    may_suppress,
)
from tenfold.frontend.capture.syntax.names import names_in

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
            case ast.Assign(places, value) if head.walrus:
                return self._expression(value, after - head.bound | self._names(*places).read)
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
