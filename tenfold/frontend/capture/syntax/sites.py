"""What the runtime is told about each loop, branch, handler and conditional expression."""

from dataclasses import dataclass
from functools import cached_property

RESERVED = "$"
INLINED = f"{RESERVED}inlined"
"""The variable for the form of a `contextmanager` that calls the body of its `with`."""


def is_reserved(name: str) -> bool:
    """Whether the rewriter made this variable up, so that it means nothing to the user."""
    return name.startswith(RESERVED)


@dataclass(frozen=True, eq=False)
class Site:
    """A loop, a branch, a handler or a conditional expression, and the variables that it uses.

    Names are spelled as in `co_freevars`. Globals are in none of the sets that are assigned.
    """

    line: int
    live: frozenset[str] = frozenset()
    """What may be read after a branch; for a loop, from its head on, or after it."""
    live_in: frozenset[str] = frozenset()
    """What an iteration of a loop may read before it assigns it."""
    rebound: frozenset[str] = frozenset()
    """What is assigned or deleted by anything but an augmented assignment."""
    updated: frozenset[str] = frozenset()
    """The targets of augmented assignments."""
    stop: str | None = None
    """The flag that ends a loop, if it is true after an iteration."""
    returned: str | None = None
    """The variable for the function's result. It is unbound until a `return` is reached."""
    lost: frozenset[str] = frozenset()
    """The variables that nothing reads after an error in the body of a `try` or a `with`."""
    jumps: tuple[str, ...] = ()
    """The flags of the jumps that leave that statement."""

    @cached_property
    def assigned(self) -> frozenset[str]:
        return self.rebound | self.updated
