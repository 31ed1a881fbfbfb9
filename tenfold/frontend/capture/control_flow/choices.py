"""A variable whose very type depends on the way that the program has taken."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tenfold.dialect.types import BOOL
from tenfold.errors import TenfoldError
from tenfold.frontend.capture.control_flow.plan import current_flow
from tenfold.frontend.capture.syntax.sites import is_reserved
from tenfold.frontend.numpy.shapes.inspection import Flags
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.terms import Term, check, constant, select
from tenfold.frontend.tracer.trace import WrongType, current, refuse
from tenfold.frontend.tracer.values import ArrayLike, Traced, TracedBool, dispatch
from tenfold.pytree import leaves_of, map_leaves

# What a variable holds before it is first assigned.
UNBOUND: Any = object()
# Their members change no Python state, which a branch of ours would have to follow.
_WITHOUT_STATE = (np.ndarray, np.generic, np.dtype, Flags, type, int, float, complex)


class Foreseen(Exception):
    """Wraps what an arm of tenfold's own raises, which is no sign of a missing Python value."""


class TracedUnion(ArrayLike):
    """An operation on it is a branch, with an arm for each option."""

    __slots__ = ("options", "term")

    def __init__(self, term: Term, options: Sequence[Any]) -> None:
        """The int64 `term` says which option holds."""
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
        kept = [number for number, option in enumerate(self.options) if option is not absent]
        if len(kept) == 1:
            return self.options[kept[0]]
        gap = next(number for number in range(len(self.options)) if number not in kept)
        tag = select(self.term > gap, self.term - 1, self.term)
        return TracedUnion(tag, [self.options[number] for number in kept])

    def _require_not(self, absent: Any, error: type[Exception], message: str) -> None:
        number = next(n for n, option in enumerate(self.options) if option is absent)
        check(self.term != number, error, message)

    def bound(self, name: str) -> Any:
        """The value, as its variable is read."""
        if not any(option is UNBOUND for option in self.options):
            return self
        current().locate()
        if not is_reserved(name):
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
        """None unless all options are arrays of one length."""
        lengths = {option.shape[:1] for option in self.options} if self.holds_arrays else set()
        return next(iter(lengths.pop()), None) if len(lengths) == 1 else None

    def __iter__(self) -> Iterator[Any]:
        if self.common_length is None:
            return iter(self.narrowed())
        return (self[row] for row in range(len(self.options[0])))

    def each(self, use: Callable[[Any], Any], state: Any = None) -> Any:
        """What `use` gives for the option that holds. It may change the Python `state`."""
        if self.is_optional:
            return self._each_of_optional(use, state)
        flow = current_flow()

        def from_option(number: int) -> Any:
            if number == len(self.options) - 1:
                return use(self.options[number])
            holds = TracedBool(self.term == number)
            return flow.when(
                holds, lambda: use(self.options[number]), lambda: from_option(number + 1), state
            )

        return from_option(0)

    def _each_of_optional(self, use: Callable[[Any], Any], state: Any) -> Any:
        """Most uses come after a test for None, and would raise for it: they only cost a check."""
        flow = current_flow()
        if (key := flow.stack.key_for(TracedUnion)) in flow.plan.speculated:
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

        (suspects := flow.plan.notes.optionals).add(key)
        result = flow.when(self.answer(lambda option: option is None), use_none, use_other, state)
        if not any(type(leaf) is TracedUnion for leaf in leaves_of(result)):
            suspects.discard(key)
        return result

    def not_none(self) -> Any:
        """For a use that needs to know while tracing. A call in which it is None is refused."""
        if not self.may_be_none:
            return self
        current().locate()
        cause = "a value is None, where the function could only be compiled for its other type"
        way_out = "Test it with a plain `if`, or use a number in place of None."
        current_flow().require(
            ~self.answer(lambda option: option is None).term,
            WrongType(f"{current().location}: {cause}. {way_out}"),
        )
        return self.without(None)

    def into(self, function: Callable[..., Any], args: Any, kwargs: Any, state: Any = None) -> Any:
        """Call a function that has this among its arguments. It may change those, and `state`."""

        def call(option: Any) -> Any:
            def with_option(value: Any) -> Any:
                """Any other container stays itself, since the function may change it."""
                if not any(leaf is self for leaf in leaves_of(value)):
                    return value
                return map_leaves(lambda leaf: option if leaf is self else leaf, value)

            named = {name: with_option(value) for name, value in kwargs.items()}
            return function(*map(with_option, args), **named)

        operands = (*args, *kwargs.values(), state)
        return self.each(call, [v for v in operands if not isinstance(v, _WITHOUT_STATE)])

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
        current().wanted = [self.term.value]
        refuse(
            f"the type of this value ({self.description}) depends on the way that the function "
            "takes when it runs",
            "Use it inside each branch, or give it one type, dtype and number of axes.",
        )

    def answer(self, question: Callable[[Any], Any]) -> TracedBool:
        """`question` gives a bool, or a run-time one, for each option."""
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
    """A choice among numbers as a tagged scalar. `of_arrays` also reads those with no axes."""

    def is_number(option: Any) -> bool:
        is_scalar = scalar_kinds.kind_of_scalar(option) is not None and not scalar_kinds.is_huge(
            option
        )
        return is_scalar and (of_arrays or not isinstance(option, np.ndarray))

    if type(value) is not TracedUnion or not all(map(is_number, value.options)):
        return value
    return tags.last_of(value.options, [value.term == n for n in range(1, len(value.options))])


def narrowed(value: Any) -> Any:
    """A choice as one value, unless it can be walked as it is."""
    return value.narrowed() if type(value) is TracedUnion and not value.has_rows else value
