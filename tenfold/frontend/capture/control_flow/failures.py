"""Errors that a handler may catch, as control flow: each is an early exit from its body.

At a *point of failure* the Python state is recorded, and tracing goes on in a new scope, as if
nothing had failed. When the body ends, those scopes become branches. The slots then hold what they
do on success, and a `Failure` has what they hold otherwise:

    try:                        %ok = 0 <= %i < %n
        n = 1                   %v = scf.if %ok { load %a[%i] } else { 0.0 }
        v = a[i]
        n = 2                   on success: n = 2, v = %v
    except IndexError: ...      on failure, unless %ok: n = 1, and an IndexError that shows %i

The failure of a loop or a branch is a point of the body around it, until it reaches its handler.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from types import CellType
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from tenfold.dialect.types import BOOL
from tenfold.frontend.capture.control_flow import abstract_values, containers, counters
from tenfold.frontend.capture.control_flow.abstract_values import AbstractValue, Fixed
from tenfold.frontend.capture.control_flow.mutable_state import MutableState, StateSlot
from tenfold.frontend.capture.control_flow.predication import predicated
from tenfold.frontend.capture.inputs.kinds import is_immutable
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.terms import Term, constant, size_of
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.trace import Scope, Trace, current
from tenfold.frontend.tracer.unions import UNBOUND, TracedUnion
from tenfold.frontend.tracer.values import Traced

Heap = dict[Any, Any]
"""The value of each slot. Under the key None is the body's result, or its `Failure.error`."""


@dataclass
class Failure:
    """An error on its way to a handler, with the Python state in which it was raised."""

    ok: Term | None
    """True if there has been no error after all. None if there surely has."""
    heap: Heap
    torn: list[Any] = field(default_factory=list)
    """The objects whose state at that time is lost, such as lists that have grown since."""

    @property
    def error(self) -> tuple[Any, Any]:
        """The exception, or None if Python has it; and its line. Each may be a union."""
        exception, origin = self.heap[None]
        return exception, origin

    @property
    def held(self) -> list[Any]:
        """The values in the exception."""
        return _leaves(self.heap[None])

    @property
    def changes(self) -> Heap:
        """The slots that hold something else now."""
        return {s: value for s, value in self.heap.items() if s and s.get() is not value}

    @property
    def flag(self) -> SSAValue:
        return (constant(False, BOOL) if self.ok is None else self.ok).value

    def tearing(self, torn: Iterable[Any]) -> Failure:
        by_id = {id(value): value for value in (*self.torn, *torn)}
        heap = {s: v for s, v in self.heap.items() if s is None or id(s.container) not in by_id}
        return Failure(self.ok, heap, list(by_id.values()))


class _Same(Internal):
    """Hides an object from the lattice, which would carry a copy of it."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Join:
    """The join of the heaps of several paths. A slot that one lacks is of no use on that path.

    Objects keep their identity. What they hold is in slots of its own.
    """

    def __init__(self, heaps: Sequence[Heap], is_outside: Callable[[Any], bool]) -> None:
        """A value that `is_outside` is in scope after the paths have met."""
        self._boxes: dict[int, _Same] = {}
        self._kept: Heap = {}
        aliases: dict[tuple[int, ...], list[Any]] = {}
        for key in dict.fromkeys(itertools.chain(*heaps)):
            first, *others = (heap[key] for heap in heaps if key in heap)
            if all(other is first for other in others) and is_outside(first):
                self._kept[key] = first
            else:
                aliases.setdefault(tuple(id(h.get(key, self)) for h in heaps), []).append(key)
        self._joined: list[tuple[list[Any], AbstractValue]] = []
        for keys in aliases.values():
            key = keys[0]
            values: list[AbstractValue] = [Fixed(self._boxed(h[key])) for h in heaps if key in h]
            joined = reduce(abstract_values.join, values)
            self._joined.append((keys, abstract_values.exported(joined)))

    def flattened(self, heap: Heap) -> list[SSAValue]:
        """The SSA values that carry one of the heaps; for an empty one, any that fit."""
        values: list[SSAValue] = []
        for (key, *_), abstract in self._joined:
            if key in heap:
                values += abstract_values.flattened(abstract, self._boxed(heap[key]))
            else:
                values += abstract_values.undefined(abstract)
        return values

    def rebuilt(self, values: Iterator[SSAValue]) -> Heap:
        heap = dict(self._kept)
        for keys, abstract in self._joined:
            heap |= dict.fromkeys(keys, _unboxed(abstract_values.rebuilt(abstract, values)))
        return heap

    def _boxed(self, value: Any) -> Any:
        if (mapped := _map_parts(self._boxed, value)) is not None:
            return mapped
        is_traced = isinstance(value, Traced) and type(value) is not TracedObject
        if is_traced or type(value) is slice or is_immutable(value):
            return value
        return self._boxes.setdefault(id(value), _Same(value))


def _unboxed(value: Any) -> Any:
    if (mapped := _map_parts(_unboxed, value)) is None:
        return value.value if type(value) is _Same else value
    if isinstance(mapped, BaseException):  # a copy, of which `is` must not be asked
        current().notes.rebuilt[id(mapped)] = mapped
    return mapped


def _map_parts(function: Callable[[Any], Any], value: Any) -> Any:
    """A union, a tuple or an exception with its parts converted; None for any other value."""
    if type(value) is TracedUnion:
        return TracedUnion(value.term, list(map(function, value.options)))
    if issubclass(type(value), tuple | BaseException) and (node := containers.taken_apart(value)):
        return node[0].build(list(map(function, node[1])))
    return None


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []

    def visit(part: Any) -> Any:
        if _map_parts(visit, part) is None:
            found.append(part)
        return part

    visit(value)
    return found


@contextmanager
def _holding(heap: Mapping[StateSlot, Any]) -> Iterator[None]:
    before = {slot: slot.get() for slot in heap}
    try:
        for slot, value in heap.items():
            slot.set(value)
        yield
    finally:
        for slot, value in before.items():
            slot.set(value)


class _Point(NamedTuple):
    """A point of failure."""

    scope: Scope
    """That which ends here."""
    failure: Failure
    state: MutableState
    """What the function can reach if it fails here."""
    modes: Mapping[str, Any]


class Exits(Internal):
    """The points of failure of one body: that of a `try` or a `with`, an arm, or a trip."""

    def __init__(
        self,
        trace: Trace,
        search: Callable[[list[Any]], MutableState],
        tidy: Callable[[], None],
        unread: Collection[StateSlot],
        unfollowed: Callable[[], list[Any]],
    ) -> None:
        """`search` finds the state that outlasts the body, and what some more roots lead to.

        The `unread` variables are dead after an error, and `tidy` unbinds those that are without
        one. The body may change the `unfollowed` objects, and no slot would show it.
        """
        self._trace, self._search, self._tidy, self._unfollowed = trace, search, tidy, unfollowed
        self.unread, self.gradients = set(unread), len(trace.open_gradients)
        self.points: list[_Point] = []
        self.torn: list[Any] = []
        self._before: MutableState
        """The state at the first point, all of which stays in scope."""

    def add(self, failure: Failure) -> None:
        """Add a point. What is traced from now on runs only if that does not fail."""
        trace = self._trace
        trace.host.trap_if_probing()
        trace.host.checkpoint()
        if not self.points:
            self._before = self._search([])
        with _holding(failure.changes | dict.fromkeys(self.unread, UNBOUND)):
            state = self._state_with(failure.held)
            heap = {s: v for s, v in state.contents().items() if s not in self.unread}
        torn = list(filter(state.reaches, (*failure.torn, *self.torn)))
        recorded = Failure(failure.ok, heap | {None: failure.heap[None]}, torn)
        self.points.append(_Point(trace.scope, recorded, state, np.geterr()))
        trace.scope = Scope(trace.scope, is_nested=False)

    def _state_with(self, roots: list[Any]) -> MutableState:
        state = self._search(roots)
        # A dead variable may be all that leads to a closure, and that to a caller's variable.
        state.include(s for s in self._before.slots if type(s.container) is CellType)
        return state

    def close(self, result: Any, *, goes_on: bool) -> tuple[Any, Failure]:
        """End the scopes. Gives the body's result, if it `goes_on` to its end, and its failure."""
        trace, points = self._trace, self.points
        self._tidy()
        unfollowed = self._unfollowed()
        torn = [v for p in points for v in (*p.failure.torn, *p.state.torn(unfollowed))]
        failures = [point.failure.tearing(torn) for point in points]
        at_first = {id(value) for value in failures[0].heap.values()}
        failed = Join(
            [failure.heap for failure in failures],
            lambda value: id(value) in at_first or self._before.reaches(value),
        )
        ends = self._state_with([result]).contents() | {None: result} if goes_on else {}
        succeeded = Join([ends], self._before.reaches)

        # All of this comes before any scope ends, since it may put an array there into memory.
        given = []
        for point, failure in zip(points, failures, strict=True):
            with trace.within(point.scope):
                given.append(failed.flattened(failure.heap))
        last = succeeded.flattened(ends)
        for value in (*itertools.chain(*given), *last):
            if value.type == i64:
                size_of(Term(value))
        scopes, trace.scope = [*(point.scope for point in points[1:]), trace.scope], points[0].scope
        ok, values, results = self._emit(scopes, failures, given, last, succeeded)

        for value, *options in (
            *zip(values, *given, strict=True),
            *zip(results, last, strict=True),
        ):
            if value is not options[0]:
                counters.assume_either(value, options)
        heap, at_error = succeeded.rebuilt(iter(results)), failed.rebuilt(iter(values))
        result = heap.pop(None, None)
        _assign_in_place({slot: value for slot, value in at_error.items() if slot} | heap)
        return result, Failure(ok if goes_on else None, at_error, torn)

    def _emit(
        self,
        scopes: list[Scope],
        failures: list[Failure],
        given: list[list[SSAValue]],
        last: list[SSAValue],
        succeeded: Join,
    ) -> tuple[Term | None, Sequence[SSAValue], Sequence[SSAValue]]:
        """Emit a branch for each scope. Gives `ok`, and the values for failure and for success."""
        trace = self._trace
        if scopes[-1].block.first_op is None and not last:
            scopes = scopes[:-1]
        for number, scope in enumerate(scopes, 1):
            with trace.within(scope):
                own = [failures[number].flag, *given[number]] if number < len(given) else last
                trace.builder.insert(scf.YieldOp(*own))
        ok, values, results = failures[0].ok, given[0], list[SSAValue]()
        for number, scope in enumerate(scopes, 1):
            is_last = number == len(given)
            with trace.within(other := Scope(trace.scope)):
                if is_last:
                    trace.builder.insert(scf.YieldOp(*succeeded.flattened({})))
                else:
                    trace.builder.insert(scf.YieldOp(constant(False, BOOL).value, *values))
            condition = constant(False, BOOL) if ok is None else ok
            op = predicated(trace.builder, condition.value, scope.block, other.block)
            trace.builder.insert(op)
            trace.operations += 1
            trace.scope.reads.clear()
            if is_last:
                results = list(op.results[: len(last)])
            else:
                ok, values = Term(op.results[0]), list(op.results[1 : 1 + len(values)])
        return ok, values, results


def _assign_in_place(heap: Heap) -> None:
    """Give slots the names that their values have outside. To a frozen copy that is no change."""
    trace = current()
    changes = {slot: value for slot, value in heap.items() if slot.get() is not value}
    if has_items := any(type(slot.container) is not CellType for slot in changes):
        containers.refuse_changes_to_frozen()
    for slot, value in changes.items():
        slot.set(value)
    if has_items:
        trace.notes.frozen[:] = [
            (frozen, *(containers.taken_apart(frozen) or (structure, items)))
            for frozen, structure, items in trace.notes.frozen
        ]
    trace.host.assume_checkpoint()
