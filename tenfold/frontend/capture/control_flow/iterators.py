"""Steps through a Python iterator for a consumer that may stop on a run-time condition.

Tracing needs every item, but the program must act as if none were drawn after the stop. A step
with no effect is simply taken early. Once one shows an effect, the next attempt traces each step
in a branch. Afterwards the iterator's position is a run-time value, so Python must not use it.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.errors import TenfoldError
from tenfold.frontend.capture.control_flow.branches import Branches
from tenfold.frontend.capture.control_flow.iterables import IndexedIterator
from tenfold.frontend.capture.control_flow.mutable_state import (
    MutableState,
    StateSlot,
    become,
    referents_of,
)
from tenfold.frontend.capture.control_flow.regions import nothing, term_of_truth
from tenfold.frontend.capture.inputs.kinds import is_immutable
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import Traced, Truth, both, either
from tenfold.lowering.analysis.aliasing import roots_written_by

_END: Any = object()


class _Snapshot:
    """The contents of some slots, and how often some arrays had been written."""

    def __init__(self, state: MutableState, values: list[Traced]) -> None:
        self._state, self._before = state, state.values()
        arrays = (v for v in values if isinstance(v, TracedArray) and not v.is_scalar)
        self._memories = list({array.storage.memory: None for array in arrays})
        self._versions = [memory.version for memory in self._memories]

    @property
    def is_stale(self) -> bool:
        return (
            self._state.resized() is not None
            or not all(map(operator.is_, self._state.values(), self._before))
            or [memory.version for memory in self._memories] != self._versions
        )


@dataclass
class _Rest:
    """What a stop may have left in an iterator."""

    items: list[tuple[Any, Truth]]
    """Each with whether it is still there."""
    source: _Snapshot
    """Of what the items were read from."""


class Iterators:
    """Steps through Python iterators, and tracks those whose position only the program knows."""

    def __init__(self, flow: Branches) -> None:
        self._flow = flow
        self._spent: dict[int, tuple[Any, _Rest | None]] = {}
        """By id. One with no rest cannot be resumed."""

    def can_resume(self, iterator: Any) -> bool:
        return self._spent.get(id(iterator), (None, None))[1] is not None

    def iterate(self, iterable: Any) -> Iterator[Any]:
        """`iter(iterable)`"""
        if self.can_resume(iterable):
            return iterable
        return iter(self._flow.prepare(iterable, Use.CONTAINER))

    def items(
        self, iterator: Iterator[Any], goes_on: Callable[[], Truth], roots: Any = None
    ) -> Iterator[tuple[Any, Truth]]:
        """Each item, and whether the iterator has it. `roots` are what the consumer can see."""
        _, rest = self._spent.pop(id(iterator), (None, None))
        waiting = collections.deque(rest.items if rest else ())
        steps, left, spent_before = _Steps(self._flow, iterator, roots), [], set(self._spent)
        while (is_wanted := goes_on()) is not False:
            newly_spent = self._spent.keys() - spent_before  # by a loop inside this one
            if newly_spent and not newly_spent.isdisjoint(map(id, steps.iterators)):
                self._refuse()
            if rest and waiting and rest.source.is_stale:
                self._refuse()
            item, is_there = waiting.popleft() if waiting else (steps.take(is_wanted), True)
            if item is _END:
                break
            if is_wanted is not True:
                left.append((item, both(is_there, self._flow.negate(is_wanted))))
            yield item, is_there
        if left or waiting:
            self._leave(iterator, steps, [*left, *waiting], rest)

    def _leave(
        self, iterator: Any, steps: _Steps, items: list[tuple[Any, Truth]], rest: _Rest | None
    ) -> None:
        for inner in steps.iterators:
            self._spent[id(inner)] = inner, None
            if type(inner) is IndexedIterator and inner is not iterator:
                inner.mark_consumed()
        if not steps.runs_code:  # or else its items could depend on what is still to come
            state = self._flow.stack.reach(steps.shared)
            source = rest.source if rest else _Snapshot(state, state.traced)
            self._spent[id(iterator)] = iterator, _Rest(items, source)

    def refuse_if_spent(self, value: Any) -> None:
        """Refuse such an iterator, one that draws from it, or a method of either."""
        if not self._spent:
            return
        if callable(value) and not isinstance(value, Traced | type):
            value = getattr(value, "__self__", None)
        if hasattr(type(value), "__next__"):
            reached = self._flow.stack.reach([value], enters_iterators=True).iterators
            if not self._spent.keys().isdisjoint(map(id, reached)):
                self._refuse()

    def _refuse(self) -> NoReturn:
        self._flow.trace.refuse(
            "this iterator was left at an item that is only known when the function runs",
            "Keep the position in an int, and index or slice with that.",
        )

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`any`, `all` or `next`; NotImplemented where the real function should run."""
        if (function is any or function is all) and len(args) == 1 and not kwargs:
            if not isinstance(args[0], Traced | Sequence):
                return self._quantify(self.iterate(args[0]), function is any)
        elif function is next and len(args) in (1, 2) and self.can_resume(args[0]):
            return self._next(*args)
        for value in (function, *args, *kwargs.values()):
            self.refuse_if_spent(value)
        return NotImplemented

    def _quantify(self, iterator: Iterator[Any], is_any: bool) -> Truth:
        flow = self._flow
        is_decided: Truth = False
        for item, is_there in self.items(iterator, lambda: flow.negate(is_decided)):  # noqa: B023
            decides = both(is_there, flow.truth(item) if is_any else flow.negate(item))
            is_decided = either(is_decided, decides)
        return is_decided if is_any else flow.negate(is_decided)

    def _next(self, iterator: Iterator[Any], *default: Any) -> Any:
        flow, value = self._flow, _END
        is_found: Truth = False
        for item, is_there in self.items(iterator, lambda: flow.negate(is_found)):  # noqa: B023
            value = (
                item if value is _END else flow.when(is_found, lambda v=value: v, lambda v=item: v)
            )
            is_found = either(is_found, is_there)
        return flow.when(is_found, lambda: value, lambda: next(iter(()), *default))


class _Steps:
    """Advances one iterator."""

    def __init__(self, flow: Branches, iterator: Iterator[Any], roots: Any) -> None:
        self._flow, self._iterator, self._roots = flow, iterator, roots
        reached = flow.stack.reach([iterator], enters_iterators=True)
        self.iterators, self.runs_code = reached.iterators, reached.has_code
        self.shared = [iterator, *(part for it in self.iterators for part in referents_of(it))]
        """What it holds at first. What it makes later is its own, until it hands that out."""
        self._constants: list[tuple[StateSlot, Any, Any]] = []
        """What the last step left in a slot, and what the branch around it made of that."""

    def take(self, is_wanted: Truth) -> Any:
        if is_wanted is True or not self.runs_code:
            return next(self._iterator, _END)
        if (key := self._flow.stack.call_path(next)) in self._flow.plan[Decision.STEP_IN_BRANCH]:
            return self._take_in_branch(is_wanted)
        trace = self._flow.trace
        state = self.state_of()
        before = _Snapshot(state, state.traced + self._held())
        scope = trace.scope
        last = scope.block.last_op
        try:
            item = next(self._iterator, _END)
        except TenfoldError:
            raise
        except Exception:
            self._retry_in_branches(key)
        added = scope.ops_since(last)
        made = {inner for op in added for inner in op.walk()}
        may_raise = any(isinstance(op, CheckOp | LibraryOp | HostCallOp) for op in made)
        may_raise |= trace.scope is not scope  # for a handler
        writes = any(root.owner not in made for op in added for root in roots_written_by(op))
        if may_raise or writes or before.is_stale:
            self._retry_in_branches(key)
        return item

    def _retry_in_branches(self, key: Hashable) -> NoReturn:
        self._flow.plan.take(Decision.STEP_IN_BRANCH, [key])
        self._flow.trace.retry()

    def state_of(self) -> MutableState:
        return self._flow.stack.reach([*self.shared, self._roots])

    def _held(self, *more: Any) -> list[Traced]:
        return self._flow.stack.reach([self._iterator, *more], enters_iterators=True).traced

    def _take_in_branch(self, is_wanted: Truth) -> Any:
        """Step in a branch. If this step is taken, so were all before it, so their results hold."""
        trace, state = self._flow.trace, self.state_of()
        seen = self._flow.stack.seen_without([self._iterator, *self.iterators])
        state.leave_out(lambda container: not seen.reaches(container))
        item, made, ends = _END, list[Traced](), list[Any]()

        def step() -> Any:
            nonlocal item
            for slot, constant, merged in self._constants:
                if slot.get() is merged:
                    slot.set(constant)
            item = next(self._iterator, _END)
            ends.extend(state.values())
            made.extend(value for value in self._held(item) if _belongs_to(value, trace.scope))
            return tuple(made) or None

        trace.locate()
        yielded = self._flow.stage_branch(term_of_truth(is_wanted), (step, nothing), state)
        if (
            type(yielded) is TracedUnion
        ):  # a frame cannot be given new objects, so the old ones change
            for old, new in zip(made, yielded.without(None), strict=True):
                if type(old) is type(new):
                    become(old, new)
        self._constants = [
            (slot, end, slot.get())
            for slot, end in zip(state.slots, ends, strict=False)
            if is_immutable(end)
        ]
        return item


def _belongs_to(value: Traced, scope: Any) -> bool:
    if isinstance(value, TracedArray):
        symbols = [s for number in value.layout.numbers for s in getattr(number, "symbols", ())]
        return value.storage.memory.scope is scope or scope in map(scope.home_of, symbols)
    return scope in map(scope.home_of, value.ssa_values)
