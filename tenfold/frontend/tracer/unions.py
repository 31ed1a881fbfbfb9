"""Values whose very type depends on the path that the program takes, and branches on their types.

After `best = None` and a loop that may assign it an array, `best` is a `TracedUnion`: a run-time
int says which of its options holds. Numbers that can share one register are tagged scalars
instead (`tags.py`). Whatever can tell the types apart becomes a branch, with an arm for each.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tenfold.dialect.types import BOOL
from tenfold.errors import TenfoldError, TraceError
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.ir.terms import Term, check, constant, select
from tenfold.frontend.tracer.plan import Decision, NeedsConcreteValue, WrongType
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import (
    ASKS_FOR_VALUES,
    ArrayLike,
    Priority,
    Traced,
    TracedBool,
    dispatch,
)
from tenfold.pytree import leaves_of, map_leaves, substituted

# What a variable holds before it is first assigned.
UNBOUND: Any = object()


class Stateless:
    """A value whose members change no Python state, which a branch would have to follow."""

    __slots__ = ()


_WITHOUT_STATE = (np.ndarray, np.generic, np.dtype, Stateless, type, int, float, complex)


class Foreseen(Exception):
    """An error from an arm of tenfold's own, wrapped: it is no sign of a missing Python value."""


class TracedUnion(ArrayLike):
    """A tagged union of values of different types. An operation on it branches on the tag."""

    __slots__ = ("options", "term")
    PRIORITY = Priority.NOT_AN_ARRAY

    def __init__(self, term: Term, options: Sequence[Any]) -> None:
        """`term` is the position, as an int64, of the option that holds."""
        super().__init__()
        self.term, self.options = term, options

    @property
    def description(self) -> str:
        return " or ".join(map(_described, self.options))

    def __hash__(self) -> Any:  # type: ignore[override]
        return dispatch(hash, self)

    def __delitem__(self, key: Any) -> None:
        self.each(lambda option: option.__delitem__(key), self)

    def snapshot(self) -> TracedUnion:
        return TracedUnion(
            self.term, [o.snapshot() if isinstance(o, Traced) else o for o in self.options]
        )

    def without(self, absent: Any) -> Any:
        """The union of the other options, where this one is known not to hold."""
        kept = [number for number, option in enumerate(self.options) if option is not absent]
        if len(kept) == 1:
            return self.options[kept[0]]
        gap = next(number for number in range(len(self.options)) if number not in kept)
        tag = select(self.term > gap, self.term - 1, self.term)
        return TracedUnion(tag, [self.options[number] for number in kept])

    def _require_not(self, absent: Any, error: type[Exception], message: str) -> None:
        number = next(n for n, option in enumerate(self.options) if option is absent)
        check(self.term != number, error, message)

    def bound(self, name: str | None) -> Any:
        """The value, as its variable is read. A variable of tenfold's own has no name to report."""
        if not any(option is UNBOUND for option in self.options):
            return self
        current().locate()
        if name is not None:
            message = (
                f"cannot access local variable '{name}' where it is not associated with a value"
            )
            self._require_not(UNBOUND, UnboundLocalError, message)
        return self.without(UNBOUND)

    @property
    def is_optional(self) -> bool:
        return sum(option is not None for option in self.options) == 1

    @property
    def may_be_none(self) -> bool:
        return any(option is None for option in self.options)

    @property
    def holds_arrays(self) -> bool:
        return all(isinstance(option, np.ndarray) for option in self.options)

    @property
    def has_rows(self) -> bool:
        return self.holds_arrays and all(option.ndim for option in self.options)

    @property
    def common_length(self) -> Any:
        """The length of its options, if they are all arrays of one length."""
        lengths = {option.shape[:1] for option in self.options} if self.holds_arrays else set()
        return next(iter(lengths.pop()), None) if len(lengths) == 1 else None

    def __iter__(self) -> Iterator[Any]:
        if self.common_length is None:
            return iter(self.narrowed())
        return (self[row] for row in range(len(self.options[0])))

    def each(self, use: Callable[[Any], Any], roots: Any = None) -> Any:
        """What `use` gives for the option that holds. It may change what `roots` lead to."""
        if self.is_optional:
            return self._each_of_optional(use, roots)
        return self.branch(use, roots)

    def branch(self, use: Callable[[Any], Any], roots: Any = None) -> Any:
        """`each` for a use that can take None, so that the plan never speculates on it."""
        flow = current().flow

        def from_option(number: int) -> Any:
            if number == len(self.options) - 1:
                return use(self.options[number])
            holds = TracedBool(self.term == number)
            return flow.when(
                holds, lambda: use(self.options[number]), lambda: from_option(number + 1), roots
            )

        return from_option(0)

    def _each_of_optional(self, use: Callable[[Any], Any], roots: Any) -> Any:
        """`each` for a value or None. Most uses follow a test for None, whose arm only raises."""
        trace = current()
        flow = trace.flow
        if trace.plan[Decision.SPECULATE].get(key := flow.key_for(TracedUnion)):
            return use(self.not_none())

        def use_none() -> Any:
            try:
                return use(None)
            except TenfoldError:
                raise
            except (TypeError, AttributeError, ValueError) as error:
                raise Foreseen from error

        def use_other() -> Any:
            suspects.remove(key)
            result = use(self.without(None))
            suspects.add(key)
            return result

        (suspects := trace.notes.optionals).add(key)
        result = flow.when(self.answer(lambda option: option is None), use_none, use_other, roots)
        if union_in(result) is None:
            suspects.discard(key)
        return result

    def not_none(self) -> Any:
        """The value, for a use that cannot branch. A call in which it is None is refused."""
        if not self.may_be_none:
            return self
        current().locate()
        cause = "a value is None, where the function could only be compiled for its other type"
        way_out = "Test it with a plain `if`, or use a number in place of None."
        current().flow.require(
            (~self.answer(lambda option: option is None).term).value,
            WrongType(f"{current().location}: {cause}. {way_out}"),
        )
        return self.without(None)

    def into(self, function: Callable[..., Any], args: Any, kwargs: Any, roots: Any = None) -> Any:
        """Call a function that has this among its arguments. It may change those, and `roots`."""

        def call(option: Any) -> Any:
            def with_option(value: Any) -> Any:
                """A container without the union stays itself, since the function may change it."""
                return substituted(value, self, option) if self._is_in(value) else value

            named = {name: with_option(value) for name, value in kwargs.items()}
            return function(*map(with_option, args), **named)

        operands = (*args, *kwargs.values(), roots)
        return self.each(call, [v for v in operands if not isinstance(v, _WITHOUT_STATE)])

    def intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_none_test = function in (operator.eq, operator.ne) and any(arg is None for arg in args)
        if is_none_test and not any(isinstance(option, np.ndarray) for option in self.options):
            return self.answer(lambda option: function(option is None, True))
        if function in ASKS_FOR_VALUES and function is not operator.contains:
            return function(self.not_none(), *args[1:]) if self.is_optional else self.refuse()
        if any(self._is_in(arg) for arg in args if type(arg) in (list, tuple)):
            # Tagged, a list of numbers takes an arm for each dtype, not for each combination.
            tagged = map_leaves(as_one_number, args)
            if not self._is_in(tagged):
                return dispatch(function, *tagged, **kwargs)
        if getattr(function, "__module__", None) != "_operator":
            function = partial(dispatch, function)
        return self.into(function, args, kwargs)

    def _is_in(self, value: Any) -> bool:
        return any(leaf is self for leaf in leaves_of(value))

    def attribute(self, name: str, load: Callable[[Any, str], Any]) -> Any:
        """What `load` gives for the option that holds. A method branches when it is called."""

        def read(option: Any) -> Any:
            return load(option, name)

        if not all(isinstance(option, _WITHOUT_STATE) for option in self.options):
            return self.each(read, self)
        members = (getattr(option.__class__, name, None) for option in self.options)
        if name.startswith("__") or not any(map(callable, members)):
            return self.each(read)
        return lambda *args, **kwargs: self.each(lambda option: read(option)(*args, **kwargs))

    def narrowed(self) -> Any:
        """As one value, for a use that does not write to it, and that raises for None."""
        if (number := as_one_number(self, of_arrays=True)) is not self:
            return number
        if not self.is_optional:
            self.refuse()
        current().locate()
        self._require_not(None, TypeError, "the value is None, which cannot be used like this")
        return self.without(None)

    def refuse(self) -> NoReturn:
        refuse(
            f"the type of this value ({self.description}) depends on the way that the function "
            "takes when it runs",
            "Use it inside each branch, or give it one type, dtype and number of axes.",
            NeedsConcreteValue,
            [self.term.value],
        )

    def answer(self, question: Callable[[Any], Any]) -> TracedBool:
        """The truth that `question` gives for the option that holds. This needs no branch."""
        truth = constant(False, BOOL)
        for number, option in enumerate(self.options):
            if (holds := question(option)) is not False:
                is_chosen = self.term == number
                truth |= is_chosen if holds is True else is_chosen & holds.term
        return TracedBool(truth)


def _described(option: Any) -> str:
    if isinstance(option, Traced):
        return option.description
    return "None" if option is None else type(option).__name__


def as_one_number(value: Any, *, of_arrays: bool = False) -> Any:
    """A union of numbers as a tagged scalar. `of_arrays` also reads arrays with no axes."""

    def is_number(option: Any) -> bool:
        return scalar_kinds.fits_a_register(option) and (
            of_arrays or not isinstance(option, np.ndarray)
        )

    if type(value) is not TracedUnion or not all(map(is_number, value.options)):
        return value
    return tags.last_of(value.options, [value.term == n for n in range(1, len(value.options))])


def narrowed(value: Any) -> Any:
    """A union as one value, unless a loop can run over it as it is."""
    return value.narrowed() if type(value) is TracedUnion and not value.has_rows else value


def union_in(value: Any) -> TracedUnion | None:
    """The first among the leaves."""
    return next((leaf for leaf in leaves_of(value) if type(leaf) is TracedUnion), None)


def has_several_types(value: Any) -> bool:
    return type(value) is TracedUnion or tags.tag_of(value) is not None


def for_each_option(value: Any, use: Callable[[Any], Any]) -> Any:
    """What `use` gives for a union or a tagged scalar. It may change nothing but the value."""
    return value.each(use, value) if type(value) is TracedUnion else for_each_type(value, use)


def for_each_type(number: Any, use: Callable[[Any], Any]) -> Any:
    """What `use` gives for the variant of a tagged scalar that holds."""
    arms = {kind: number.tag.holds(kind) for kind in tags.in_order(number.tag.types)}
    return switch(arms, lambda kind: use(tags.variant(number, kind)), tags.payload_type(number))


def switch(cases: Mapping[Any, Term], arm: Callable[[Any], Any], usual: Any = object) -> Any:
    """What `arm` gives for the first case whose condition holds, or else for the last.

    Where results of several types have led to a refusal, the plan's last resort is to compile only
    the `usual` case, or the last, behind a check.
    """
    trace = current()
    if trace.plan[Decision.SPECULATE].get(key := trace.flow.key_for(switch)):
        case = usual if usual in cases else [*cases][-1]
        cause = "a number or a list still has the type that it had before a loop or a branch"
        way_out = "Give it one type, as in `total = np.float64(0)` or `np.array(items, int)`."
        message = f"{trace.location}: {cause}, and what follows needs one type. {way_out}"
        trace.flow.require(cases[case].value, TraceError(message))
        return arm(case)

    def from_case(case: Any, *others: Any) -> Any:
        if not others:
            return arm(case)
        holds = TracedBool(cases[case])
        return trace.flow.when(holds, partial(arm, case), partial(from_case, *others))

    result = map_leaves(as_one_number, from_case(*cases))
    if union_in(result) is not None:
        trace.notes.splits.append(key)
    return result
