"""Containers and objects that are *kept in Python*, since the trace cannot follow their changes.

From the next attempt on, such a one is a run-time object, and each use of it is a host call. One
from outside is found again by its id. One that the function makes is found by the arrival at the
expression that makes it, where nothing else can hold it yet.
"""

import operator
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

from tenfold.frontend.capture.inputs.kinds import attributes_of, is_record
from tenfold.frontend.tracer.plan import Decision, When
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import Traced
from tenfold.pytree import leaves_of


def is_kept(arrival: Hashable) -> bool:
    return bool(current().plan[Decision.KEEP_IN_PYTHON].get(arrival))


def note_made(value: Any, arrival: Hashable) -> Any:
    current().notes.made[id(value)] = arrival, value
    return value


def made(container: Any, arrival: Hashable = None) -> Any:
    """What the function gets for a container that it has just made."""
    trace = current()
    arrival = arrival or trace.flow.key_for(type(container).__name__)
    if is_kept(arrival):
        return trace.host.copy_of(container)
    return container if id(container) in trace.notes.made else note_made(container, arrival)


def _key_of(value: Any) -> Hashable:
    """That of the decision to keep it, or None if there can be none."""
    if hasattr(type(value), "tenfold_places"):
        return id(value.tenfold_original)
    return current().notes.made.get(id(value), (None,))[0]


def can_keep(value: Any) -> bool:
    return _key_of(value) is not None


def keep(value: Any, deed: str) -> NoReturn:
    """End the attempt, so that the next one leaves this value to Python."""
    trace = current()
    trace.host.leave_library()
    if (key := _key_of(value)) is None or not trace.plan.take(Decision.KEEP_IN_PYTHON, [key]):
        refuse(
            f"{deed} a {type(value).__name__} that the compiled function has made",
            "Use an array, or make it outside the function.",
        )
    trace.retry()


@contextmanager
def or_kept(container: Any, when: When = When.SECOND) -> Iterator[None]:
    """A context whose refusal can be avoided by keeping the container in Python."""
    key = _key_of(container)
    falling_back = current().falling_back(lambda: (Decision.KEEP_IN_PYTHON, key), when)
    with nullcontext() if key is None else falling_back:
        yield


def require_plain_key(container: Any, key: Any) -> None:
    """Leave a dict or a set to Python if it is given a key that only the program has."""
    is_hashed = issubclass(type(container), dict | set)
    if is_hashed and any(isinstance(v, Traced) and not v.has_value for v in leaves_of(key)):
        with or_kept(container):
            hash(key)


def lend(value: Any) -> None:
    """Note that Python holds a copy of it, which its later changes would not reach."""
    current().notes.lent.append((value, _contents_of(value)))


def refuse_changes_to_lent() -> None:
    for value, then in current().notes.lent:
        now = _contents_of(value)
        if len(now) != len(then) or not all(map(operator.is_, now, then)):
            keep(value, "after passing it to Python, this changes")


def _contents_of(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return [item for _, item in attributes_of(value)] if is_record(value) else list(value)
