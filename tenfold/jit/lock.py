"""The one lock around tracing, LLVM and the runtime's start. Running compiled code needs none."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

COMPILING = threading.RLock()

# Holding it across a fork leaves it free in the child.
os.register_at_fork(
    before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release
)


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the lock, with the collector off.

    A collection could run anybody's finalisers in the middle of a trace, and those that a growing
    module sets off take up to a third of the time.
    """
    with COMPILING:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()
