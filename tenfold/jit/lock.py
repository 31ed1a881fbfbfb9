"""The one lock around tracing, LLVM and the runtime's start. Running compiled code needs none."""

import os
import threading

COMPILING = threading.RLock()

# Holding it across a fork leaves it free in the child.
os.register_at_fork(
    before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release
)
