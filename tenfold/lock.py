"""The one lock around tracing, LLVM and the runtime's start. Running compiled code needs none."""

import atexit
import gc

# Its fork handler takes a lock that a compiling thread needs. The first to register runs last.
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from tenfold.errors import TenfoldError

if os.name != "posix":
    raise ImportError("tenfold needs POSIX threads, which Windows lacks: install it inside WSL")

COMPILING = threading.RLock()
LLVM_LOCKS: list[AbstractContextManager[object]] = []
"""Those that a thread holds while it is inside LLVM, once that is loaded."""

_FORKING = threading.local()


def _before_fork() -> None:
    """Take the locks, so that they are free in the child once both sides release them."""
    _FORKING.held = held = ExitStack()
    held.enter_context(COMPILING)
    for lock in LLVM_LOCKS:
        held.enter_context(lock)


def _after_fork() -> None:
    _FORKING.held.close()


class _Exit:
    """Keeps daemon threads out of LLVM, which would crash as the process destroys its globals.

    An exit handler may still wait for such a thread. Python drops them once all of them have run.
    """

    has_begun = False

    def begin(self) -> None:
        self.has_begun = True

    def __del__(self) -> None:
        if self.has_begun:  # multiprocessing's children drop the handlers without running them
            for lock in LLVM_LOCKS:
                lock.__enter__()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
atexit.register(_Exit().begin)


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the lock, with the collector off.

    A collection could run anybody's finalisers in the middle of a trace, and those that a growing
    module sets off take up to a third of the time.
    """
    if sys.is_finalizing():  # nothing can be imported, and a stopped thread may hold the lock
        raise TenfoldError(
            "tenfold cannot compile while Python is taking its modules apart: make this call from "
            "an atexit handler, or call the function with arguments like these before the exit"
        )
    with COMPILING:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()
