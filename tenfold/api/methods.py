"""A compiled function as a method: `model.step.profile(x)` passes `model` as `self`.

A bound method hands such attributes to its `__func__`, which does not know the instance. So each
instance gets a `__func__` of its own. The method stays Python's own type, which the tracer,
`inspect`, `pickle` and `weakref` all know.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from tenfold.frontend.interface import Compiled


class InstanceFunction(functools.partial[Any], Compiled):
    """A compiled function, as one instance has it. A call goes straight on, with no frame."""

    __slots__ = ("_instance",)
    _instance: Callable[[], Any]

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._own("lower")(self._instance(), *args, **kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._own("profile")(self._instance(), *args, **kwargs)

    def _own(self, name: str) -> Any:
        return getattr(self.func, name)

    __getattr__ = _own

    def __eq__(self, other: object) -> bool:
        return self.func is (other.func if type(other) is InstanceFunction else other)

    def __hash__(self) -> int:
        return hash(self.func)

    def __reduce__(self) -> tuple[Any, ...]:
        return function_for, (self.func, self._instance(), {})


def function_for(
    compiled: Any, instance: Any, kept: dict[int, InstanceFunction]
) -> InstanceFunction:
    """A new one. If the instance has weak references, it is `kept` by id while that lives."""
    function, key = InstanceFunction(compiled), id(instance)
    function.__dict__ = vars(compiled)
    if not type(instance).__weakrefoffset__:
        function._instance = lambda: instance
        return function
    function._instance = weakref.ref(instance, lambda _: kept.pop(key, None))
    return kept.setdefault(key, function)
