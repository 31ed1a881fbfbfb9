"""Run-time objects: Python values that only the running program has, such as a sparse matrix.

Each lives in a variable of the generated entry, and never enters the IR. Every operation on one is
a host call (`capture/host`).
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from tenfold.frontend.tracer.context import Internal, following_hooks
from tenfold.frontend.tracer.placeholders import placeholder
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import ArrayLike, Method, Priority, dispatch


class Reach(enum.IntEnum):
    """Who else can tell what is done to an object, which decides how a restart treats it."""

    OWN = 0
    """The call has made it, so a restart makes it again."""
    OUTSIDE = 1
    """It outlives the call, so a restart must put its state back."""
    VOLATILE = 2
    """It cannot be put back, as a file cannot. Nothing is ever done to it twice."""


class TracedObject(ArrayLike):
    """A Python object of which the trace knows at most the class."""

    __slots__ = ("cls", "key", "name", "reach", "stand_in", "values", "views")
    PRIORITY = Priority.OBJECT

    def __init__(self, name: str, cls: type | None, reach: Reach, key: Hashable = None) -> None:
        """`cls` is None until a run has seen what the call with this `key` gives."""
        super().__init__()
        self.name, self.cls, self.reach, self.key = name, cls, reach, key
        self.views: Sequence[Any] = ()
        """The traced arrays whose memory it shares."""
        self.values: Sequence[SSAValue] = ()
        """What it was made from."""
        self.stand_in: Any = None
        """What a loop is to run over in its place, as for a progress bar."""

    @property
    def known_class(self) -> type:
        return self.cls or current().host.find_class(self)

    @property
    def description(self) -> str:
        return "object" if self.cls is None else self.cls.__name__

    @property
    def ssa_values(self) -> list[SSAValue]:
        return list(self.values)

    def intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return current().host.operate(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)  # the function's own loads go through the hooks

    def text(self, function: Callable[..., str], *options: Any) -> str:
        """A placeholder for text that is made now, since the object may change."""
        if following_hooks() is None:
            return f"<traced {self.description}>"
        return placeholder(str, current().host.text(function, self, *options))

    def __len__(self) -> int:
        return operator.index(current().host.length(self))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.stand_in or current().host.items(self))

    def __hash__(self) -> Any:  # type: ignore[override]
        return dispatch(hash, self)

    def __delitem__(self, key: Any) -> None:
        dispatch(operator.delitem, self, key)

    def __enter__(self) -> Any:
        entered = current().host.enter(self)
        return self if self.stand_in else entered

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        return current().host.exit(self, error)


@dataclass(frozen=True, eq=False)
class BoundMethod(Internal):
    """A method of a run-time object."""

    owner: TracedObject
    name: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return current().host.operate(Method(self.name), (self.owner, *args), kwargs)
