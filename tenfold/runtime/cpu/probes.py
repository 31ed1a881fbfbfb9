"""The native side of a profile: the probes that instrumented code calls, and a sampling thread.

Reading the clock takes as long as a small kernel, so there are two probes:

    lap     reads the clock. It starts each section outside the user's loops, and each such loop.
    mark    only stores the section's number, for the sampler to see. It is for those in a loop.

Calls to Python, and jobs that the thread pool shares out, are long enough to be timed anywhere. So
the module gets its own versions of those two services, which keep that time *apart*.
"""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from tenfold.llvm.builder import Function, LValue, Module, Value
from tenfold.llvm.operations import item, smaller
from tenfold.llvm.types import I32, I64, POINTER, Type
from tenfold.lock import COMPILING
from tenfold.runtime.cpu.host_calls import CALL
from tenfold.runtime.cpu.machine import LinkedObject, host
from tenfold.runtime.cpu.native import runtime
from tenfold.runtime.cpu.threads import RUN_TILES

LAP, MARK = "tenfold_lap", "tenfold_mark"
_STATE, _SWITCH, _SAMPLER, _UNTIMED = "probes", "switch_clock", "sampler", "untimed_{}"

# The state is rows of one cache line: a header, and a row for each section. Section 0 is no code.
_WIDTH = 8
_LAST_READING, _RUNNING_CLOCK, _SECTION, _IS_SAMPLING = range(4)
RUNS, CALLS, INLINE, APART, SAMPLED = range(5)
"""The columns. The last three are in nanoseconds."""

# The sampler's sleep grows, so that a short loop gets samples and a long one is hardly disturbed.
_FIRST_SLEEP, _LONGEST_SLEEP, _GROWTH = 50_000, 1_000_000, 32


def _word(section: Value, column: int) -> Value:
    return (section + 1) * _WIDTH + column


def _now(function: Function) -> Value:
    clock = function.stack_array(I64, 2)
    function.call("clock_gettime", I32, function.constant(I32, time.CLOCK_MONOTONIC), clock)
    return item(clock, 0).get() * 10**9 + item(clock, 1).get()


def _increase(word: LValue, amount: Value | int) -> None:
    word.set(word.get() + amount)


def _enter(section: Value) -> None:
    """A volatile store, since only another thread reads it."""
    address = item(section.function.symbol(_STATE), _SECTION).address
    section.function.statement(f"store volatile {section}, {address}, align 8")


def add_probes(module: Module) -> None:
    """Define the probes, and the timed services, in the module of an instrumented body."""
    module.add_global(_STATE, "external global i64")

    function = module.define(_SWITCH, None, [I64], attributes="noinline")
    state, now = function.symbol(_STATE), _now(function)
    last, running = item(state, _LAST_READING), item(state, _RUNNING_CLOCK)
    _increase(item(state, running.get()), now - last.get())
    last.set(now)
    running.set(function.parameters[0])

    function = module.define(MARK, None, [I64], attributes="alwaysinline")
    _enter(section := function.parameters[0])
    _increase(item(function.symbol(_STATE), _word(section, RUNS)), 1)

    function = module.define(LAP, None, [I64], attributes="noinline")
    function.call_void(_SWITCH, _word(function.parameters[0], INLINE))
    function.call_void(MARK, *function.parameters)

    function = _define_service(module, CALL, I32, POINTER)
    state = function.symbol(_STATE)
    _increase(item(state, _word(item(state, _SECTION).get(), CALLS)), 1)
    with _apart(function):
        status = function.call(_UNTIMED.format(CALL), I32, *function.parameters)
    function.ret(status)

    function = _define_service(module, RUN_TILES, None, I64)
    with function.when(function.parameters[-1] < 2):
        function.call_void(_UNTIMED.format(RUN_TILES), *function.parameters)
        function.ret()
    with _apart(function):
        function.call_void(_UNTIMED.format(RUN_TILES), *function.parameters)


def _define_service(module: Module, name: str, result: Type | None, last: Type) -> Function:
    return module.define(name, result, [POINTER, POINTER, last], attributes="noinline")


@contextmanager
def _apart(function: Function) -> Iterator[None]:
    state = function.symbol(_STATE)
    section, running = item(state, _SECTION).get(), item(state, _RUNNING_CLOCK).get()
    function.call_void(_SWITCH, _word(section, APART))
    _enter(section.like(0))
    yield
    _enter(section)
    function.call_void(_SWITCH, running)


@cache
def _sampler() -> LinkedObject:
    """`void sampler(ptr state)`. A thread in Python would compete with host calls for the GIL."""
    module = Module()
    function = module.define(_SAMPLER, None, [POINTER], exported=True)
    (state,), sleep = function.parameters, function.stack_array(I64, 2)
    last, nanoseconds = function.variable(_now(function)), item(sleep, 1)
    item(sleep, 0).set(0)
    nanoseconds.set(_FIRST_SLEEP)
    item(state, _IS_SAMPLING).atomic_set(1)
    with function.loop() as exit_if:
        function.call("nanosleep", I32, sleep, state.like(0))
        exit_if(item(state, _IS_SAMPLING).atomic_get() == 0)
        section, now = item(state, _SECTION).atomic_get(), _now(function)
        _increase(item(state, _word(section, SAMPLED)), now - last.get())
        last.set(now)
        nanoseconds.set(smaller(nanoseconds.get() + nanoseconds.get() / _GROWTH, _LONGEST_SLEEP))
    return LinkedObject(host().object_code(module), [_SAMPLER], {})


class Counters:
    """What the probes of one run write: `table` has a row for each section, from 0 on."""

    def __init__(self, sections: int) -> None:
        self._state = np.zeros((sections + 2, _WIDTH), np.int64)
        self._header, self.table = self._state[0], self._state[1:]
        self._header[_RUNNING_CLOCK] = _WIDTH + INLINE

    @property
    def services(self) -> dict[str, int]:
        """The symbols to link the instrumented body with. This object must outlive its run."""
        services = runtime().services
        untimed = {_UNTIMED.format(name): services[name] for name in (CALL, RUN_TILES)}
        return services | untimed | {_STATE: self._state.ctypes.data}

    @contextmanager
    def sampling(self) -> Iterator[None]:
        with COMPILING:
            sampler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_sampler()[_SAMPLER])
        thread = threading.Thread(target=lambda: sampler(self._state.ctypes.data), daemon=True)
        try:
            thread.start()
            while not self._header[_IS_SAMPLING]:  # until it has let go of the GIL
                time.sleep(0)
            yield
        finally:
            while thread.is_alive():
                self._header[_IS_SAMPLING] = 0
                thread.join(_LONGEST_SLEEP / 1e9)
