"""`tenfold.callback`, by which a compiled function calls any Python of the user's."""

from collections.abc import Callable
from typing import Any

from tenfold.frontend.interface import intrinsic
from tenfold.frontend.tracer.context import following_hooks
from tenfold.pytree import map_leaves
from tenfold.runtime.callbacks import Model, conformed


@intrinsic
def callback(fn: Callable[..., Any], /, *args: Any, returns: Any = None, **kwargs: Any) -> Any:
    """Call `fn(*args, **kwargs)` in Python, on real values, each time that this is reached.

    `returns` is an array or a number with the result's dtype and shape, or a tuple, a list or a
    dict of those. Their values do not matter. Without it, the result is dropped.
    """
    if following_hooks() is not None:
        from tenfold.frontend.capture.host.callbacks import trace_callback

        return trace_callback(fn, args, kwargs, returns)
    result = fn(*args, **kwargs)
    return None if returns is None else conformed(result, map_leaves(Model.of, returns))
