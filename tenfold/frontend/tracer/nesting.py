"""Whether this thread is inside a trace. It can be asked without loading the compiler."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenfold.frontend.capture.hooks.calls import PythonHooks


class _Active(threading.local):
    hooks: PythonHooks | None = None


ACTIVE = _Active()


def following_hooks() -> PythonHooks | None:
    """The hooks of the running trace, unless it is running a memoised function for real."""
    hooks = ACTIVE.hooks
    return None if hooks is None or hooks.watchdog.is_paused else hooks
