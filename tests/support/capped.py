"""Runs code under caps on its CPU time and its memory."""

import contextlib
import faulthandler
import os
import pickle
import resource
import signal
import traceback
from pathlib import Path


class Killed(AssertionError):
    """SIGXCPU is the cap on time."""


def _mapped_bytes():
    return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()


@contextlib.contextmanager
def memory_cap(more_bytes):
    """In this process, taking more raises a MemoryError."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (_mapped_bytes() + more_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def capped(function, *, seconds=20, more_bytes=1 << 30):
    """Gives what the function returns. What it raises becomes an AssertionError."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_AS, (_mapped_bytes() + more_bytes,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            try:
                outcome = function(), None
            except BaseException:
                outcome = None, traceback.format_exc(limit=-12)
            with open(writing, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe, contextlib.suppress(EOFError):
        value, failure = pickle.load(pipe)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise Killed(signal.Signals(-status).name if status < 0 else f"exit status {status}")
    assert failure is None, failure
    return value


def error_of(function, *arguments, **caps):
    """The type and the message of what a call raises under the caps."""

    def attempt():
        try:
            function(*arguments)
        except Exception as error:
            return type(error), str(error)
        raise AssertionError("nothing was raised")

    return capped(attempt, **caps)
