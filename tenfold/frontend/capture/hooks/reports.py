"""`print`, logging, warnings and clocks: host calls that only read their operands."""

import itertools
import logging
import time
import warnings
from typing import Any

from tenfold.frontend.capture.host.calls import Options
from tenfold.frontend.capture.host.effects import Effect
from tenfold.frontend.capture.host.predictions import Constant, Number, Object, Prediction
from tenfold.frontend.capture.host.runs import LevelOutside
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.queries import ask
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.locations import Location
from tenfold.frontend.tracer.trace import current

# From Python 3.14, much of `warnings` is defined in `_py_warnings`.
REPORTING_MODULES = frozenset({"logging", "warnings", "py_warnings", "pprint", "time"})

_LEVELS = {name.lower(): level for name, level in logging.getLevelNamesMapping().items()}
_GIVE_NONE = {*_LEVELS, "print", "pprint", "log", "exception", "simplefilter", "filterwarnings"}
_CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time, time.thread_time)


def report(inputs: InputCapture, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace, name = current(), getattr(function, "__name__", "")
    result: Prediction | None = Constant(None) if name in _GIVE_NONE else None
    logger: Any = getattr(function, "__self__", None)
    location = None
    trace.notes.sets_levels |= name in ("setLevel", "basicConfig", "disable")
    is_logged = isinstance(logger, logging.Logger) and name in _LEVELS
    if is_logged and not (
        trace.notes.sets_levels or ask(inputs, logger.isEnabledFor, _LEVELS[name])
    ):
        trace.notes.shown.clear()
        trace.notes.formatted.clear()
        return None  # so that it costs a loop nothing
    if function is warnings.warn and len(args) > 2:
        args, kwargs = (
            args[:2],
            {**dict(zip(("stacklevel", "source"), args[2:], strict=False)), **kwargs},
        )
    if type(level := kwargs.get("stacklevel")) is int and level > 1:
        location, kwargs["stacklevel"] = _caller(level)
    if name.removesuffix("_ns") in (clock.__name__ for clock in _CLOCKS):
        result = Number(int if name.endswith("_ns") else float)
        _compute_live_arrays()
    if isinstance(function, type):
        result = Object(function)
    return trace.host.call(function, args, kwargs, Options(Effect.REPORT, result, name, location))


def _caller(level: int) -> tuple[Location | None, Any]:
    """The line that a `stacklevel` names, if that is traced, and the level to give instead."""
    frames = current().flow.stack.hooked_frames()
    # The bodies of a function's loops and branches are frames of their own.
    calls = [next(group) for _, group in itertools.groupby(frames, lambda f: f.f_code.co_qualname)]
    if level > len(calls):
        return None, LevelOutside(level - len(calls))
    return Location.of(calls[level - 1].f_code, calls[level - 1].f_lineno), 1


def _compute_live_arrays() -> None:
    """Fusion would put off the work that a clock is there to time."""
    trace = current()
    for value in trace.flow.stack.seen_without([]).traced:
        is_array = type(value) is TracedArray and not value.is_constant
        if is_array and value.storage.memory.scope is trace.scope:
            value.storage.memory.shared_buffer()
