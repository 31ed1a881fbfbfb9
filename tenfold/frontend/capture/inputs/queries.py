"""Calls that ask about outside state, as a memoised function does. The guards repeat them.

Such a call runs for real, while tracing and before each later call, and its answer is captured
like a global.
"""

from collections.abc import Callable
from typing import Any

from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.kinds import is_immutable, is_unique
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import Traced
from tenfold.runtime.guards import Call, Expression, Keyword, Source, Tuple


def ask(inputs: InputCapture, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run the call for real, and capture its answer."""
    guards, name = inputs.guards, getattr(function, "__name__", "function")
    source = inputs.source_of(function) or guards.root(function, name)
    positional = [_argument(inputs, name, arg) for arg in args]
    named = {key: _argument(inputs, name, arg) for key, arg in kwargs.items()}
    operands = [operand for _, operand in positional]
    operands += [Keyword(key, operand) for key, (_, operand) in named.items()]
    try:
        with inputs.watchdog.paused():
            answer = function(
                *(value for value, _ in positional),
                **{key: value for key, (value, _) in named.items()},
            )
    except Exception as error:  # the function may catch it
        guards.require(Call(_raises, type(error), source, *operands))
        raise
    label = f"{name}({'...' if operands else ''})"
    return inputs.capture(answer, guards.evaluate(Call(source, *operands), label))


def _argument(inputs: InputCapture, name: str, value: Any) -> tuple[Any, Source | Expression]:
    """The real value, and how the guards get it."""
    kind = type(value)
    if isinstance(value, Traced) and type(value) is not TracedObject:
        if value.host is not None:
            value.host.keep_gradient(f"`{name}`")
            return value.host.value(), value.host.source()
    elif (source := inputs.source_of(value)) is not None:
        return inputs.original(value), source
    elif issubclass(kind, tuple):
        items = [_argument(inputs, name, item) for item in value]
        plain = Tuple(*(operand for _, operand in items))
        built = plain if kind is tuple else Call(tuple.__new__, kind, plain)
        return tuple.__new__(kind, (item for item, _ in items)), built
    elif is_immutable(value) or (is_unique(value) and not inputs.watchdog.is_local(value)):
        return value, inputs.guards.constant(value)
    refuse(
        f"`{name}` is called before the compiled code on each call, so it cannot take a "
        f"{value.__class__.__name__} that the function makes",
        f"Pass it only values from outside; if it is memoised, call `{name}.__wrapped__`.",
    )


def _raises(error: type, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    try:
        function(*args, **kwargs)
    except Exception as raised:
        return type(raised) is error
    return False
