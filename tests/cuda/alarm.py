"""Ctrl-C at a set time, for tests of loops that would never end."""

import signal
from contextlib import contextmanager

import pytest


@contextmanager
def interrupted_after(seconds):
    """Requires that the block ends in a KeyboardInterrupt, which a signal handler raises."""

    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            # Again and again: Python drops what is raised in a finalizer or a callback of `gc`.
            signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
