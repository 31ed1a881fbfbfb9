"""The little that the frontend knows of the API above it. Importing this loads no compiler."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

INTRINSICS: set[int] = set()
"""By id, the functions of the API that know when they are traced. The hooks call them unchecked."""


def intrinsic(function: F) -> F:
    """Register a function or a transformation among the `INTRINSICS`."""
    INTRINSICS.add(id(function))
    return function


class Compiled:
    """The base of compiled functions. A trace that calls one inlines the function inside it."""

    __slots__ = ()
    __wrapped__: Callable[..., Any]


def is_compiled(value: Any) -> bool:
    return issubclass(type(value), Compiled)  # `isinstance` could run a `__class__` of the user's


def is_disabled() -> bool:
    """Whether `TENFOLD_DISABLE` asks for the plain Python to run."""
    return os.environ.get("TENFOLD_DISABLE", "").lower() not in ("", "0", "false", "no")


class PythonCall(NamedTuple):
    """A call to trace. With no `device`, it is for that of its Tensors, or else for the CPU."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    device: str | None = None
    feedback: Any = None
    """What earlier runs have found out about its host calls; None if it is to make none."""
    journal: Any = None
    """What those runs have done for good. `capture/host` has both classes."""


class Restart(BaseException):
    """A run has been undone, since a host call gave something new. It needs another trace."""

    def __init__(self, feedback: Any, journal: Any) -> None:
        self.feedback, self.journal = feedback, journal
