"""Calls that ask about outside state, as a memoised function does. The guards repeat them.

Such a call runs for real, while tracing and before each later call, and its answer is brought in
like a global.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.kinds import is_immutable, is_unique
from tenfold.frontend.capture.inputs.watchdog import Watchdog
from tenfold.frontend.numpy.dispatch import keep_gradient
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import Traced
from tenfold.runtime.guards import Guards, Source


def _raises(error: type, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    try:
        function(*args, **kwargs)
    except Exception as raised:
        return type(raised) is error
    return False


class Queries:
    def __init__(self, guards: Guards, inputs: InputCapture, watchdog: Watchdog) -> None:
        self._guards, self._inputs, self._watchdog = guards, inputs, watchdog

    def ask(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        guards, name = self._guards, getattr(function, "__name__", "function")
        source = self._inputs.source_of(function) or guards.root(function, name)
        positional = [self._argument(name, arg) for arg in args]
        named = {key: self._argument(name, arg) for key, arg in kwargs.items()}
        texts = [text for _, text in positional]
        texts += [f"**{{{guards.constant(key)}: {text}}}" for key, (_, text) in named.items()]
        try:
            with self._watchdog.paused():
                answer = function(
                    *(value for value, _ in positional),
                    **{key: value for key, (value, _) in named.items()},
                )
        except Exception as error:  # the function may catch it
            texts = [guards.constant(type(error)), source.variable, *texts]
            guards.require(f"{guards.constant(_raises)}({', '.join(texts)})")
            raise
        variable = guards.evaluate(f"{source.variable}({', '.join(texts)})")
        return self._inputs.capture(answer, Source(variable, f"{name}({'...' if texts else ''})"))

    def _argument(self, name: str, value: Any) -> tuple[Any, str]:
        """The real value, and how the guards get it."""
        kind = type(value)
        if isinstance(value, Traced):
            if value.host is not None:
                keep_gradient(value.host, value.host.value(), f"`{name}`")
                return value.host.value(), value.host.variable()
        elif (source := self._inputs.source_of(value)) is not None:
            return self._inputs.original(value), source.variable
        elif issubclass(kind, tuple):
            items = [self._argument(name, item) for item in value]
            text = f"({''.join(f'{text}, ' for _, text in items)})"
            if kind is not tuple:
                text = f"tuple.__new__({self._guards.constant(kind)}, {text})"
            return tuple.__new__(kind, (item for item, _ in items)), text
        elif is_immutable(value) or (is_unique(value) and not self._watchdog.is_local(value)):
            return value, self._guards.constant(value)
        refuse(
            f"`{name}` is called before the compiled code on each call, so it cannot take a "
            f"{value.__class__.__name__} that the function makes",
            f"Pass it only values from outside; if it is memoised, call `{name}.__wrapped__`.",
        )
