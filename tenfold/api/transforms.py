"""`grad` and `value_and_grad`: compiled functions that also work inside other compiled ones."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from tenfold.api.compile import CompiledFunction
from tenfold.frontend.interface import intrinsic

Argnums = int | tuple[int, ...]


def grad(function: Callable[..., Any], argnums: Argnums = 0) -> CompiledFunction:
    """The gradient of a function's scalar result, with respect to some positional arguments.

    Each gradient has the structure, shapes and dtypes of its argument. With a tuple of `argnums`,
    there is a tuple of them.
    """
    return _compiled("grad", function, argnums)


def value_and_grad(function: Callable[..., Any], argnums: Argnums = 0) -> CompiledFunction:
    """Like `grad`, but gives the function's result too, as `(value, gradient)`."""
    return _compiled("value_and_grad", function, argnums)


def _compiled(name: str, function: Callable[..., Any], argnums: Any) -> CompiledFunction:
    if not callable(function):
        raise TypeError(f"tenfold.{name} takes a function, not {type(function).__name__}")
    try:
        is_several = isinstance(argnums, tuple | list)
        argnums = tuple(map(operator.index, argnums)) if is_several else operator.index(argnums)
    except TypeError:
        raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}") from None
    traced: Any = functools.partial(trace_gradient, name, function, argnums)
    traced.__name__ = f"{name}_{getattr(function, '__name__', type(function).__name__)}"
    traced.__wrapped__ = function  # so that messages have its line and its parameters' names
    device = function._device if isinstance(function, CompiledFunction) else None
    compiled = CompiledFunction(traced, device)
    compiled.can_be_disabled = False
    return compiled


@intrinsic
def trace_gradient(name: str, function: Any, argnums: Argnums, /, *args: Any, **kwargs: Any) -> Any:
    """The body of such a compiled function. It only ever runs in a trace."""
    from tenfold.frontend.capture.transforms import differentiate

    value, gradient = differentiate(function, argnums, args, kwargs)
    return gradient if name == "grad" else (value, gradient)
