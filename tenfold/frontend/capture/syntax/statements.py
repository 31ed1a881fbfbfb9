"""Rewrites a function's statements: bodies become closures, and jumps become flags.

A flag is false for as long as control goes on normally. A jump sets the flags of the loops and
guards that it passes, and each flag belongs to the outermost of them that can use it.
"""

from __future__ import annotations

import ast
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial

from tenfold.frontend.capture.syntax.building import SyntaxBuilder, assign, at, load
from tenfold.frontend.capture.syntax.expressions import Expressions
from tenfold.frontend.capture.syntax.generators import with_inlined_form
from tenfold.frontend.capture.syntax.liveness import (
    Block,
    Exit,
    Exits,
    Liveness,
    arms,
    blocks,
    statements_in,
)
from tenfold.frontend.capture.syntax.scopes import Function, FunctionScope, Names, names_in

Code = list[ast.stmt]

# An `elif`, or what follows a jump, nests in the arm before it, where no variable needs merging.
# Past this depth they are laid out one after another, so that nothing recurses without limit.
_DEEPEST = 12

_MOVABLE = (ast.If, ast.For, ast.While, ast.Try, ast.With)
_PLAIN_CLASSES = (ast.Name, ast.Attribute, ast.Tuple, ast.Load)


@dataclass(frozen=True)
class _Context:
    """What surrounds a statement."""

    flags: Mapping[Exit, tuple[str, ...]] = field(default_factory=dict)
    """What each kind of jump must set. A kind that is missing stays a real jump."""
    depth: int = 0

    @property
    def live(self) -> set[str]:
        return {flag for flags in self.flags.values() for flag in flags}

    def deeper(self) -> _Context:
        return replace(self, depth=self.depth + 1)


def rewrite_function(
    function: Function, builder: SyntaxBuilder, class_name: str | None, free: Iterable[str] = ()
) -> None:
    """Rewrite it in place. The variables in `free` stay free, even if only dead code uses them."""
    _Statements(function, builder, class_name).rewrite(free)


class _Statements:
    """Rewrites the statements of one function."""

    def __init__(self, function: Function, builder: SyntaxBuilder, class_name: str | None) -> None:
        self._function, self._builder = function, builder
        function.body = with_inlined_form(function, builder)
        self._scope = FunctionScope(function, builder, class_name)
        self._body = [*function.body, at(ast.Return(None), function.body[-1])]
        self._exits = Exits(self._body)
        self._liveness = Liveness(self._body, self._exits)
        self._expressions = Expressions(self._scope, function.args, self._nested_function)

    def rewrite(self, free: Iterable[str]) -> None:
        function, scope = self._function, self._scope
        start = int(ast.get_docstring(function, clean=False) is not None)
        statements = list(statements_in(function.body))
        movable = [s for s in statements if isinstance(s, _MOVABLE)]
        context, body, end = _Context(), self._body[start:-1], list[ast.stmt]()
        if not self._exits.pinned and any(ast.Return in self._exits.of([s]) for s in movable):
            context = _Context({ast.Return: ()})
            if any(map(_returns_value, statements)):
                scope.returned = self._builder.fresh("returned")
                body, end = self._body[start:], [ast.Return(load(scope.returned))]
        if scope.names.yields:  # its only `yield` may have been unreachable
            end = [ast.If(ast.Constant(False), [ast.Expr(ast.Yield(None))], [])]
        code = [*self._block(body, context), *(at(part, self._body[-1]) for part in end)]
        declarations = [at(part, function) for part in scope.declarations(free)]
        function.body = [*function.body[:start], *declarations, *code] or self._body[-1:]

    def _nested_function(self, function: Function) -> None:
        rewrite_function(function, self._builder, self._scope.class_name)

    def _nested_class(self, definition: ast.ClassDef) -> None:
        """Rewrite only its methods: a closure would not see the variables of the class's body."""
        for statement in statements_in(definition.body):
            if isinstance(statement, Function):
                rewrite_function(statement, self._builder, definition.name)
            elif isinstance(statement, ast.ClassDef):
                self._nested_class(statement)

    def _block(self, block: Block, context: _Context) -> Code:
        exits, code = self._exits, []
        block = exits.reachable(block)
        for number, statement in enumerate(block, 1):
            if number == len(block) or not exits.of([statement]) & context.flags.keys():
                code += self._statement(statement, context)
                continue
            rest = block[number:]
            if context.depth >= _DEEPEST:
                return code + self._guarded(self._split_at_jumps([statement, *rest]), context)
            if isinstance(statement, ast.If) and not all(
                map(exits.falls, (statement.body, statement.orelse))
            ):
                return code + self._statement(statement, context, rest)
            return code + self._guarded([[statement], rest], context)
        return code

    def _suite(self, block: Block, context: _Context) -> Code:
        """A block that stays where it is, and so must not become empty."""
        return self._block(block, context) or [at(ast.Pass(), first) for first in block[:1]]

    def _split_at_jumps(self, block: Block) -> list[Block]:
        ends = [end for end, part in enumerate(block[:-1], 1) if self._exits.of([part])]
        return [block[a:b] for a, b in zip([0, *ends], [*ends, len(block)], strict=True)]

    def _flag(
        self, role: str, kinds: Set[Exit], context: _Context, place: ast.stmt
    ) -> tuple[str, _Context, Code]:
        """A flag that all these jumps set, the context in which they do, and code to clear it."""
        common = set.intersection(*(set(context.flags[kind]) for kind in kinds))
        flag = min(common) if common else self._builder.fresh(role)
        if not common:
            added = {kind: (*context.flags[kind], flag) for kind in kinds}
            context = replace(context, flags={**context.flags, **added})
        # One that is reused is false here too, but the runtime may not know that.
        return flag, context, [self._scope.assign(flag, False, place)]

    def _guarded(self, parts: list[Block], context: _Context) -> Code:
        """Run each part unless an earlier one has jumped."""
        kinds = frozenset().union(*map(self._exits.of, parts[:-1]))
        flag, flagged, code = self._flag("skip", kinds, context, parts[0][0])
        code += self._block(parts[0], flagged)
        for earlier, part in itertools.pairwise(parts):
            inside = context if part is parts[-1] else flagged
            code += self._unless(flag, part, self._liveness.after(part, kinds), inside, earlier[-1])
        return code

    def _unless(
        self, flag: str, block: Block, live: Set[str], context: _Context, place: ast.stmt
    ) -> Code:
        test = self._builder.call("negate", load(flag))
        return self._branch(
            place, test, live | context.live, lambda: self._block(block, context.deeper())
        )

    def _branch(
        self,
        place: ast.stmt,
        test: ast.expr,
        live: Set[str],
        then: Callable[[], Code],
        otherwise: Callable[[], Code] = list,
    ) -> Code:
        scope = self._scope
        with scope.recording() as written:
            bodies = then(), otherwise()
        closures = [scope.closure("then", bodies[0], written)]
        if bodies[1]:
            closures.append(scope.closure("else", bodies[1], written))
        names = [*(load(closure.name) for closure in closures), ast.Constant(None)]
        call = self._builder.call(
            "branch", scope.site(place.lineno, written, live), test, *names[:2]
        )
        return [at(part, place) for part in (*closures, ast.Expr(call))]

    def _with_hoisted(self, rewrite: Callable[[], Code]) -> Code:
        expressions = self._expressions
        outer, expressions.hoisted = expressions.hoisted, []
        code = rewrite()
        hoisted, expressions.hoisted = expressions.hoisted, outer
        return hoisted + code

    def _statement(self, statement: ast.stmt, context: _Context, rest: Block = ()) -> Code:
        self._scope.note(self._exits.heads[statement])
        code = self._with_hoisted(lambda: self._dispatch(statement, context, rest))
        return [at(part, statement) for part in code]

    def _dispatch(self, statement: ast.stmt, context: _Context, rest: Block) -> Code:
        exits, expressions = self._exits, self._expressions
        visit = expressions.visit
        stays = statement in exits.pinned or not exits.of([statement]) <= context.flags.keys()
        match statement:
            case ast.If() if not stays:
                return self._if(statement, context, rest)
            case ast.For() | ast.While() if not stays:
                return self._loop(statement, context)
            case ast.Break() | ast.Continue() | ast.Return() if not stays:
                return self._jump(statement, context)
            case ast.If() | ast.While() | ast.For() | ast.AsyncFor():
                if isinstance(statement, ast.If | ast.While):
                    statement.test = expressions.test(statement.test)
                else:
                    statement.iter = visit(statement.iter)
                statement.body = self._suite(statement.body, context)
                statement.orelse = self._suite(statement.orelse, context)
            case ast.Assert():
                return [] if sys.flags.optimize else self._assert(statement, context)
            case ast.With() if not stays:
                return self._with(statement, statement.items, context)
            case ast.Try() if not stays:
                return (self._finally if statement.finalbody else self._except)(statement, context)
            case ast.With() | ast.AsyncWith():
                statement.items = [visit(item) for item in statement.items]
                statement.body = self._suite(statement.body, context)
            case ast.Try() | ast.TryStar():
                for part in (statement, *statement.handlers):
                    part.body = self._suite(part.body, context)
                statement.orelse = self._suite(statement.orelse, context)
                statement.finalbody = self._suite(statement.finalbody, context)
            case ast.Raise(error, cause):
                parts = [visit(part) for part in (error, cause) if part]
                return [ast.Raise(self._builder.call("raisable", *parts))]
            case ast.Match():
                statement.subject = visit(statement.subject)
                for case in statement.cases:
                    case.guard = case.guard and expressions.test(case.guard)
                    case.body = self._suite(case.body, context)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                statement.decorator_list = [visit(part) for part in statement.decorator_list]
                visit(statement.args)
                self._nested_function(statement)
            case ast.ClassDef():
                self._nested_class(statement)
            case ast.Global() | ast.Nonlocal() | ast.Pass() | ast.AnnAssign(ast.Name(), _, None):
                return []
            case ast.AnnAssign(target, _, ast.expr() as value):  # a nonlocal cannot be annotated
                return [ast.Assign(targets=[visit(target)], value=visit(value))]
            case _:
                visit(statement)
        return [statement]

    def _jump(self, jump: ast.Break | ast.Continue | ast.Return, context: _Context) -> Code:
        scope, code = self._scope, []
        if isinstance(jump, ast.Return) and scope.returned:
            value = self._expressions.visit(jump.value or ast.Constant(None))
            code.append(scope.assign(scope.returned, value, jump))
        return code + [scope.assign(flag, True, jump) for flag in context.flags[type(jump)]]

    def _assert(self, statement: ast.Assert, context: _Context) -> Code:
        if statement in self._exits.pinned:
            return [statement]
        expressions, message = self._expressions, statement.msg

        def fail() -> Code:
            self._scope.note(names_in(message))
            return [ast.Assert(ast.Constant(False), message and expressions.visit(message))]

        test = self._builder.call("negate", expressions.test(statement.test))
        return self._branch(statement, test, self._liveness.after([statement]) | context.live, fail)

    def _if(self, statement: ast.If, context: _Context, rest: Block) -> Code:
        """Rewrite an `if`. The `rest` of its block goes into the arm that does not always leave."""
        live = self._liveness.after([statement, *rest]) | context.live
        chain = arms(statement)
        if context.depth >= _DEEPEST and len(chain) > 2:
            return self._flat_chain(chain, live, context)
        body, orelse = statement.body, statement.orelse
        body_context = context.deeper() if rest and self._exits.falls(body) else context
        else_context = context.deeper() if rest or len(chain) > 1 else context
        return self._branch(
            statement,
            self._expressions.test(statement.test),
            live,
            lambda: self._block([*body, *rest], body_context),
            lambda: self._block([*orelse, *rest], else_context),
        )

    def _flat_chain(self, chain: list[ast.If], live: Set[str], context: _Context) -> Code:
        """Each `elif` on its own, guarded by a flag that says that all before it have failed."""
        scope, flag = self._scope, self._builder.fresh("pending")

        def attempt(arm: ast.If, following: ast.If | None) -> Code:
            scope.note(self._exits.heads[arm])
            return [
                scope.assign(flag, False, arm),
                *self._branch(
                    arm,
                    self._expressions.test(arm.test),
                    live_before(following),
                    lambda: self._block(arm.body, context),
                    lambda: (
                        [scope.assign(flag, True, arm)]
                        if following
                        else self._block(arm.orelse, context)
                    ),
                ),
            ]

        def live_before(arm: ast.If | None) -> Set[str]:
            return {*live, flag, *self._liveness.before[arm]} if arm else live

        code = attempt(chain[0], chain[1])
        for arm, following in zip(chain[1:], [*chain[2:], None], strict=True):
            then = partial(attempt, arm, following)
            code += self._branch(arm, load(flag), live_before(following), then)
        return code

    def _loop(self, loop: ast.For | ast.While, context: _Context) -> Code:
        scope, expressions, liveness = self._scope, self._expressions, self._liveness
        inside = replace(context, flags={**context.flags, ast.Break: (), ast.Continue: ()})
        stop, code = None, list[ast.stmt]()
        if kinds := self._exits.of(loop.body) - {ast.Continue}:
            stop, inside, code = self._flag("stop", kinds, inside, loop)

        with scope.recording() as written:
            if isinstance(loop, ast.For):
                item = self._builder.fresh("item")
                scope.note(names_in(loop.target))
                head: Code = [
                    ast.Assign(targets=[expressions.visit(loop.target)], value=load(item))
                ]
            else:
                scope.note(self._exits.heads[loop])
                head = self._with_hoisted(lambda: [ast.Return(expressions.test(loop.test))])
            body = self._block(loop.body, inside)
        live = liveness.at_head[loop] | context.live | inside.live
        site = scope.site(loop.lineno, written, live, liveness.in_iteration[loop], stop)

        if isinstance(loop, ast.For):
            each = scope.closure("body", head + body, written, item)
            source = expressions.visit(loop.iter)
            code += [each, ast.Expr(self._builder.call("loop_over", site, source, load(each.name)))]
        else:
            test, each = scope.closure("test", head, written), scope.closure("body", body, written)
            call = self._builder.call("loop_while", site, load(test.name), load(each.name))
            code += [test, each, ast.Expr(call)]
        if stop and loop.orelse:
            return code + self._unless(stop, loop.orelse, liveness.after([loop]), context, loop)
        return code + self._block(loop.orelse, context)

    def _closure(self, role: str, rewrite: Callable[[], Code], *names: str) -> ast.FunctionDef:
        with self._scope.recording() as written:
            body = self._with_hoisted(rewrite)
        return self._scope.closure(role, body, written, *names)

    def _protected(
        self, statement: ast.Try | ast.With, written: Names, context: _Context
    ) -> ast.expr:
        """The site of a statement that handles errors. Its body is to declare all `written`."""
        liveness, jumps = self._liveness, self._flags_of(statement, context)
        written.bound |= jumps
        lives = map(liveness.after, filter(None, [[statement], *blocks(statement)]))
        live, on_error = context.live.union(*lives), liveness.on_error(statement.body)
        return self._scope.site(
            statement.lineno, written, live, on_error=on_error, jumps=sorted(jumps)
        )

    def _flags_of(self, statement: ast.stmt, context: _Context) -> set[str]:
        return {flag for kind in self._exits.of([statement]) for flag in context.flags[kind]}

    def _with(self, statement: ast.With, items: list[ast.withitem], context: _Context) -> Code:
        scope, visit, (item, *rest) = self._scope, self._expressions.visit, items
        manager, value = visit(item.context_expr), self._builder.fresh("value")

        def enter() -> Code:
            scope.note(names_in(item.optional_vars, *rest))
            targets = [visit(item.optional_vars)] if item.optional_vars else []
            code: Code = [ast.Assign(targets=[target], value=load(value)) for target in targets]
            if rest:
                return code + self._with(statement, rest, context)
            return code + self._block(statement.body, context)

        with scope.recording() as written:
            code = self._with_hoisted(enter)
            site = self._protected(statement, written, context)
        body = scope.closure("body", code, written, value)
        return [body, ast.Expr(self._builder.call("within", site, manager, load(body.name)))]

    def _except(self, statement: ast.Try, context: _Context) -> Code:
        """Rewrite all of a `try` but its `finally`."""
        scope, orelse = self._scope, statement.orelse
        if not statement.handlers:
            return self._block(statement.body, context)
        inside, code, closures, clauses = context, list[ast.stmt](), list[ast.stmt](), []
        otherwise = partial(self._block, orelse, context)
        if orelse and (kinds := self._exits.of(statement.body)):
            flag, inside, code = self._flag("skip", kinds, context, statement)
            live = self._liveness.after(orelse, kinds)
            otherwise = partial(self._unless, flag, orelse, live, context, statement)
        with scope.recording() as written:
            protected = self._block(statement.body, inside)
            for handler in statement.handlers:
                parts, clause = self._clause(handler, written.assigned, context)
                closures += parts
                clauses.append(clause)
            last = [self._closure("else", otherwise)] if orelse else []
            site = self._protected(statement, written, inside)
        body = scope.closure("try", protected, written)
        names = load(body.name), ast.Tuple(clauses, ast.Load()), _name_or_none(last)
        return [*code, body, *closures, *last, ast.Expr(self._builder.call("handle", site, *names))]

    def _clause(
        self, handler: ast.ExceptHandler, assigned: Set[str], context: _Context
    ) -> tuple[Code, ast.expr]:
        """The closures of an `except`, and the tuple that the runtime gets for it."""
        error, name, classes = self._builder.fresh("error"), handler.name, handler.type
        is_plain = classes is None or (
            all(isinstance(node, _PLAIN_CLASSES) for node in ast.walk(classes))
            and names_in(classes).read.isdisjoint(assigned)
        )

        def evaluate() -> Code:
            self._scope.note(names_in(classes))
            return [ast.Return(self._expressions.visit(classes))]  # type: ignore[arg-type]

        def handle() -> Code:
            code = self._block(handler.body, context)
            if name is None:
                return code
            self._scope.note(Names(bound={name}))
            unbind = assign(name, ast.Constant(None)), ast.Delete([ast.Name(name, ast.Del())])
            return [assign(name, load(error)), *code, *unbind]

        tests = [self._closure("classes", evaluate)] if classes else []
        body = self._closure("except", handle, error)
        parts = [_name_or_none(tests), ast.Constant(is_plain), load(body.name)]
        return [at(part, handler) for part in (*tests, body)], ast.Tuple(parts, ast.Load())

    def _finally(self, statement: ast.Try, context: _Context) -> Code:
        scope, block = self._scope, statement.finalbody

        def finish() -> Code:
            scope.note(Names(bound=self._flags_of(statement, context)))
            if not (kinds := self._exits.of(block)):
                return self._block(block, context)
            flag, inside, code = self._flag("left", kinds, context, statement)
            return [*code, *self._block(block, inside), ast.Return(load(flag))]

        with scope.recording() as written:
            code = self._except(statement, context)
            final = self._closure("finally", finish)
            site = self._protected(statement, written, context)
        body = scope.closure("try", code, written)
        call = self._builder.call("finalize", site, load(body.name), load(final.name))
        return [body, final, ast.Expr(call)]


def _name_or_none(closures: list[ast.FunctionDef]) -> ast.expr:
    return load(closures[0].name) if closures else ast.Constant(None)


def _returns_value(statement: ast.stmt) -> bool:
    match statement:
        case ast.Return(None | ast.Constant(None)):
            return False
    return isinstance(statement, ast.Return)
