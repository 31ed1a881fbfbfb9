"""Takes IR text as far as docs/reference/commands.md promises. Any other end raises."""

import builtins
import math
import re
import signal
import warnings
from unittest import mock

import numpy as np
from capped import Killed, capped
from fuzz.guard_pages import GuardedHeap, guarded_pages
from xdsl.utils.exceptions import DiagnosticException, ParseError

from tenfold import TenfoldError
from tenfold.cli import run
from tenfold.dialect.module import entry_of, parse_module, to_text
from tenfold.dialect.stages import is_tensor_stage, verify_program
from tenfold.dialect.types import dtype_of, shape_of
from tenfold.jit.cpu import CpuBackend
from tenfold.runtime.cpu.machine import host
from tenfold.runtime.cpu.native import runtime

MAX_INPUT_ELEMENTS = 1 << 20
SECONDS_TO_RUN = 0.5


def outcome_of(text):
    try:
        return capped(lambda: attempt(text))
    except Killed as end:
        may_be_long = re.search(r"scf\.(for|while)|\d{4}", text)
        if str(end) == "SIGPROF" and may_be_long:
            return "still running"
        raise


def attempt(text, seconds_to_run=SECONDS_TO_RUN):
    try:
        module = parse_module(text)
    except (ParseError, DiagnosticException) as error:
        assert str(error)
        return "not valid"
    try:
        verify_program(module)
    except DiagnosticException:
        return "not a program"
    printed = to_text(module, locations=True)
    assert to_text(parse_module(printed), locations=True) == printed
    if not is_tensor_stage(module):
        return "a later stage"
    types = [argument.type for argument in entry_of(module).args]
    if any(math.prod(shape_of(type)) > MAX_INPUT_ELEMENTS for type in types):
        return "too large to try"
    heap = GuardedHeap()
    calls_library = "tenfold.library" in text  # its exception would pass through the heap's Python
    backend = CpuBackend(host(), runtime().services | ({} if calls_library else heap.services))
    try:
        with mock.patch.multiple(run, backend_for=lambda device: backend, _new_buffer=_guarded):
            call = run.compile_module(module, [("", _sample(type)) for type in types])
    except (TenfoldError, DiagnosticException, MemoryError):
        return "refused"
    signal.setitimer(signal.ITIMER_PROF, seconds_to_run)
    try:
        with warnings.catch_warnings(action="ignore"):
            results = call()
        for result in results:
            result.copy()  # an array that lies outside its buffer meets a guard page here
    except (MemoryError, TenfoldError):
        return "raised"
    except Exception as error:
        named = tuple(getattr(builtins, name) for name in re.findall(r"\b[A-Z]\w*Error\b", printed))
        assert isinstance(error, (IndexError, *named)) or _is_from_library(error)
        return "raised"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    faults = heap.settle(results)
    assert not any("leak" not in fault for fault in faults), faults
    return "ran"


def _is_from_library(error):
    """A library function may raise anything. The call adds a note that names it."""
    notes = getattr(error, "__notes__", ())
    return any(re.match(r"in (numpy|scipy|tenfold)\.\w", note) for note in notes)


def _sample(type):
    count = math.prod(shape_of(type))
    return ((np.arange(count) + 1) % 3).reshape(shape_of(type)).astype(dtype_of(type))


def _guarded(size):
    try:
        pages = guarded_pages(size + 1)
    except OSError:
        raise MemoryError from None
    return pages[pages.size - size :]
