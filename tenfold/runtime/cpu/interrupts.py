"""Lets Python's signal handlers run during a long loop, so that Ctrl-C stops it."""

from __future__ import annotations

import time

from tenfold.llvm.builder import Module, item
from tenfold.llvm.values import I32, I64, POINTER
from tenfold.runtime.cpu import python_api

POLL = "tenfold_poll"

# Getting the GIL from a busy thread takes 5 ms, so this is not done more often.
NANOSECONDS_BETWEEN_POLLS = 100_000_000


def add_poll(module: Module) -> None:
    """`i32 poll(ptr time_of_last_poll)`, which is not 0 if a handler has raised."""
    function = module.define(POLL, I32, [POINTER], exported=True)
    last, clock = item(function.parameters[0], 0), function.stack_array(I64, 2)
    function.call("clock_gettime", I32, function.constant(I32, time.CLOCK_MONOTONIC), clock)
    now = item(clock, 0).get() * 10**9 + item(clock, 1).get()
    with function.when(last.get() == 0):
        last.set(now)
    with function.when(now - last.get() < NANOSECONDS_BETWEEN_POLLS):
        function.leave(0)
    last.set(now)
    state = python_api.ensure_gil(function)
    status = python_api.run_signal_handlers(function)
    python_api.restore_gil(state)
    function.leave(status)
