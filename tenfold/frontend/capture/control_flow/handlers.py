"""`try`, `with` and `raise`: takes a body's `Failure` to the user's handlers.

An error that tracing itself meets is handled at once, as Python would. Otherwise the statement
ends in a branch on whether its body has failed. That arm gets the state as it was at the error, and
has a branch of its own for each class of exception:

    scf.if %failed { ...the handler... } else { ...the `else` clause... }

A `finally` or an `__exit__` is traced in both arms. If those branches lead to a refusal, the plan's
last resort is to speculate that the body does not fail, and to refuse only the calls where it does.
"""

from __future__ import annotations

import contextlib
import decimal
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tenfold.errors import TraceError
from tenfold.frontend.capture.control_flow.branches import Branches
from tenfold.frontend.capture.control_flow.catching import Handler
from tenfold.frontend.capture.control_flow.failures import Exits
from tenfold.frontend.capture.control_flow.mutable_state import StateSlot, variables_of
from tenfold.frontend.capture.control_flow.raising import as_in_python, is_users, raise_again
from tenfold.frontend.capture.control_flow.regions import Body, nothing
from tenfold.frontend.capture.syntax.exception_tables import never_suppresses
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.capture.syntax.sites import INLINED, Site
from tenfold.frontend.tracer.context import hooked
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.plan import Decision, Trap
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.pytree import leaves_of

# These act only on tracing, so leaving them while tracing is all that an error needs.
_TRANSPARENT = (np.errstate, contextlib.nullcontext, type(decimal.localcontext()))
_FROM_GENERATOR = contextlib._GeneratorContextManager

Recover = Callable[[Any], None]


class Clause(NamedTuple):
    """An `except` clause."""

    classes: Body | None
    """None if it is bare."""
    is_plain: bool
    """Whether its classes may be evaluated before there is an error."""
    body: Recover


class _Elsewhere(TraceError):
    """What Python is handling while the handler of a run-time object is traced."""


class Handlers(Branches):
    """Runs the `try`, `with` and `raise` statements of one attempt."""

    _is_inlining = False

    def handle(
        self, site: Site, body: Body, clauses: Sequence[Any], otherwise: Body | None
    ) -> None:
        """`try: ... except ...: ... else: ...`"""
        self._handle(site, body, (), [Clause(*clause) for clause in clauses], otherwise or nothing)

    def _handle(
        self, site: Site, body: Body, args: Any, clauses: list[Clause], otherwise: Body
    ) -> None:
        handler = Handler(cache(lambda: tuple(leaves_of(list(map(_foreseen, clauses))))))
        recover = partial(self._match, clauses)
        self._protect(site, body, args, handler, recover, otherwise, [clauses, otherwise])

    def _match(self, clauses: list[Clause], error: Any) -> None:
        if not clauses:
            self._throw(error)
        first, *rest = clauses
        if first.classes is None:
            return first.body(error)
        if type(error) is TracedObject:
            holds = self.trace.host.is_error_of(error, first.classes())
        else:
            holds = issubclass(type(error), first.classes())
        self.when(holds, partial(first.body, error), partial(self._match, rest, error), clauses)

    def finalize(self, site: Site, body: Body, final: Body) -> None:
        """`try: ... finally: ...`. `final` says whether it has jumped, which ends the error."""

        def recover(error: Any) -> None:
            self.when(final(), nothing, partial(self._throw, error))

        def proceed() -> None:
            jump = _suspend(site, body)
            self.when(final(), nothing, partial(_resume, site, body, jump), final)

        self._protect(site, body, (), Handler(), recover, proceed, [final])

    def within(self, site: Site, manager: Any, body: Body) -> None:
        """`with manager as value: body(value)`"""
        manager = self.prepare(manager, Use.CONTEXT)
        kind = type(manager)
        is_hooked = all(hasattr(kind, name) for name in ("tenfold_instance", "__exit__"))
        if kind is contextlib.suppress:
            clause = Clause(lambda: manager._exceptions, True, lambda error: None)
            self._handle(site, body, (None,), [clause], nothing)
        elif kind is TracedObject or is_hooked:
            self._follow(site, manager, body)
        elif kind is _FROM_GENERATOR and INLINED in manager.gen.gi_code.co_varnames:
            self._inline(site, manager.gen, body)
        else:
            jump = [False] * len(site.jumps)
            with manager as value, self.handling(self._handlers_of(manager)):
                body(value)
                jump = _suspend(site, body)
            _resume(site, body, jump)

    def _handlers_of(self, manager: Any) -> list[Handler]:
        """What a manager that is left only while tracing would do about an error."""
        if (kind := type(manager)) is _FROM_GENERATOR:
            return self.native_handlers(manager.gen.gi_frame)
        return [] if issubclass(kind, _TRANSPARENT) else [Handler(native=self.trace.location)]

    def _follow(self, site: Site, manager: Any, body: Body) -> None:
        host, is_object = self.trace.host, type(manager) is TracedObject

        def is_passive() -> bool:
            return is_object and never_suppresses(manager.known_class)

        def recover(error: Any) -> None:
            if is_object:
                suppresses = host.exit(manager, error, may_suppress=not is_passive())
            elif type(error) is TracedObject:
                suppresses = manager.__exit__(host.class_of_error(error), error, None)
            else:
                suppresses = manager.__exit__(type(error), error, error.__traceback__)
            self.when(suppresses, nothing, partial(self._throw, error))

        def proceed() -> None:
            jump = _suspend(site, body)
            manager.__exit__(None, None, None)
            _resume(site, body, jump)

        value, handler = manager.__enter__(), Handler(is_passive=is_passive)
        self._protect(site, body, (value,), handler, recover, proceed, [manager], manager)

    # A generator cannot be resumed once for each way in which the body ends. So the function of a
    # `contextmanager` has a second form, which calls the body in place of its `yield`.

    def is_inlining(self) -> bool:
        """Whether the generator that is starting is to give that form, and its arguments."""
        is_inlining, self._is_inlining = self._is_inlining, False
        return is_inlining

    def resume(self, inlined: Body, value: Any) -> None:
        """`yield value`, in that form."""
        inlined(value)

    def _inline(self, site: Site, generator: Any, body: Body) -> None:
        has_run, jump = [False], [False] * len(site.jumps)

        def run(value: Any) -> None:
            self.when(
                has_run[0], partial(self._throw, RuntimeError("generator didn't stop")), nothing
            )
            has_run[0] = True
            if self.trace.exits is not outer:
                self.trace.exits.unread.update(_unread(site, body))
            body(value)
            jump[:] = _suspend(site, body)

        outer, self._is_inlining = self.trace.exits, True
        function, *args = next(generator)
        with self.stack.holding(run):
            function(*args, run)
        self.when(has_run[0], nothing, partial(self._throw, RuntimeError("generator didn't yield")))
        _resume(site, body, jump)

    # What they share

    def _protect(
        self,
        site: Site,
        body: Body,
        args: Any,
        handler: Handler,
        recover: Recover,
        proceed: Body,
        roots: list[Any],
        manager: Any = None,
    ) -> None:
        """Trace a body, and then `recover` from its error or else `proceed`, which see `roots`."""
        stack, tidy = self.stack, self.tidier(site, body)
        search = partial(stack.seen_from, sys._getframe(), [body, args])
        unfollowed = partial(stack.unfollowed_in, [body, args])
        exits = Exits(self.trace, search, tidy, _unread(site, body), unfollowed)
        if self.plan[Decision.SPECULATE].get(site):  # that nothing fails, behind a check
            handler = handler._replace(native=self.trace.location)
        try:
            with self.handling([handler]), stack.holding(manager):
                ending = self.run_body(partial(body, *args), exits, is_region=False)
        except BaseException as raised:
            self.trace.notes.splits += [site] * bool(exits.points)
            if not is_users(raised):
                raise
            error = as_in_python(raised)
        else:
            if ending.failure is None:
                return proceed()
            self.trace.notes.splits.append(site)
            failed = partial(self._recover_from_any, recover, roots)
            flags = list(_flags(site, body))
            return self.branch_on_failure(ending.failure, failed, proceed, roots, tidy, flags)
        self._recover(recover, error)

    def _recover_from_any(self, recover: Recover, roots: Any, error: Any, origin: Any) -> None:
        if type(error) is TracedUnion:
            error.each(lambda one: self._recover_from_any(recover, roots, one, origin), roots)
        elif error is None:
            self._recover(recover, self.trace.host.caught())
        else:
            self.origins[id(error)] = error, origin
            self._recover(recover, error)

    def _recover(self, recover: Recover, error: Any) -> None:
        """Call it while Python is handling the error, for a bare `raise` and for `__context__`."""
        try:
            raise_again(_Elsewhere(_NO_SOURCE) if type(error) is TracedObject else error)
        except BaseException:
            outer, self.handled = self.handled, error
            try:
                with self.stack.holding(error):
                    recover(error)
            finally:
                self.handled = outer

    # Raising

    def raisable(self, *parts: Any) -> Any:
        """What Python is to raise for `raise`, `raise error`, or `raise error from cause`."""
        if not parts:
            error = sys.exception()
            if type(error) is _Elsewhere:
                self._throw(self.handled)
            return RuntimeError("No active exception to reraise") if error is None else error
        for number, part in enumerate(parts):
            if type(part) is TracedUnion:

                def throw(option: Any, number: int = number) -> NoReturn:
                    raise_again(self.raisable(*parts[:number], option, *parts[number + 1 :]))

                part.each(throw, parts)
        error, *cause = (hooked(part)() if _is_error_class(part) else part for part in parts)
        if cause and TracedObject in (type(error), type(cause[0])):
            error = self.trace.host.with_cause(error, cause[0])
        elif cause and issubclass(type(error), BaseException):
            error.__cause__ = cause[0]
        return self._throw(error) if type(error) is TracedObject else error

    def _throw(self, error: Any) -> NoReturn:
        if type(error) is not TracedObject:
            raise_again(error)
        catcher = self.catcher(BaseException)
        self.trace.host.throw(error, is_caught=catcher is not None)
        if catcher is not None:
            catcher(None, None)
        raise Trap


_NO_SOURCE = "a bare `raise` in code with no source cannot raise this error again. Name the error."


def _is_error_class(value: Any) -> bool:
    return issubclass(type(value), type) and issubclass(value, BaseException)


def _foreseen(clause: Clause) -> Any:
    """The classes that a clause may catch."""
    if clause.classes is not None and clause.is_plain:
        with contextlib.suppress(NameError, AttributeError):  # Python needs them only on an error
            if all(map(_is_error_class, classes := leaves_of(clause.classes()))):
                return classes
    return BaseException


def _unread(site: Site, body: Body) -> list[StateSlot]:
    return [StateSlot((), cell) for name, cell in variables_of(body).items() if name in site.lost]


def _flags(site: Site, body: Body) -> list[StateSlot]:
    return [StateSlot((), variables_of(body)[name]) for name in site.jumps]


def _suspend(site: Site, body: Body) -> list[Any]:
    """Put off the jump that has left a body. An error in the meantime cancels it."""
    jump = [flag.get() for flag in _flags(site, body)]
    _resume(site, body, [False] * len(jump))
    return jump


def _resume(site: Site, body: Body, jump: list[Any]) -> None:
    for flag, value in zip(_flags(site, body), jump, strict=True):
        flag.set(value)
