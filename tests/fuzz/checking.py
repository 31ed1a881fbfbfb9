"""Runs a program both ways, and compares results, errors, writes and what shares memory."""

import inspect
import linecache
import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np
from comparing import compile_for_device
from fuzz.arguments import build, resized
from fuzz.guard_pages import GuardedHeap
from fuzz.oracle import FOR_NUMPY, FOR_TENFOLD, Approximate
from fuzz.programs import ERRORS

import tenfold
from tenfold.dialect.module import parse_module, to_text
from tenfold.jit.compiler import PassRun
from tenfold.runtime.cpu.native import runtime


def _define(source, helpers):
    name, scope = f"<random program {hash(source):x}>", dict(helpers)
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


class _Call:
    def __init__(self, function, arguments):
        self.arguments, self.memories = build(arguments)
        inspect.unwrap(function).__globals__.update(self.arguments)
        self.results, self.error = [], None
        try:
            self.results = function(
                *map(self.arguments.get, inspect.signature(function).parameters)
            )
        except tenfold.TraceError:
            raise
        except ERRORS as error:
            self.error = error

    def gaps(self):
        """The memory around and between the arguments' elements."""
        for memory, array in zip(self.memories, self.arguments.values(), strict=False):
            offset, copy = array.ctypes.data - memory.ctypes.data, memory.copy()
            np.ndarray(array.shape, f"V{array.itemsize}", copy, offset, array.strides)[...] = b"\0"
            yield copy

    def sharing(self):
        arrays = {n: a for n, a in self.arguments.items() if isinstance(a, np.ndarray)}
        return [
            [name for name, array in arrays.items() if np.may_share_memory(result, array)]
            for result in self.results
        ]


def _assert_alike(got, want, what):
    assert type(got) is type(want), f"{what}: {type(got)}, not {type(want)}"
    got, want = np.asarray(got), np.asarray(want)
    kinds = [(a.dtype.newbyteorder("="), a.shape) for a in (got, want)]
    assert kinds[0] == kinds[1], f"{what}: {kinds[0]}, not {kinds[1]}"


def _assert_none(wrong, got, want, what):
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        raise AssertionError(
            f"{what}{list(at)} is {got[at]!r}, not {want[at]!r} ({wrong.sum()} wrong)"
        )


def _assert_equal(got, want, what):
    if isinstance(want, Approximate):
        _assert_alike(got, want.numpy, what)
        got, exact = np.asarray(got), np.asarray(want.exact)
        is_close = (abs(got - exact) <= want.tolerance) | (got == exact) | np.isnan(want.tolerance)
        _assert_none(~is_close & ~(np.isnan(got) & np.isnan(exact)), got, exact, what)
        return
    _assert_alike(got, want, what)
    got, want = np.asarray(got), np.asarray(want)
    for part in (np.real, np.imag) if want.dtype.kind == "c" else (np.asarray,):
        one, other = np.asarray(part(got)), np.asarray(part(want))
        wrong = one != other
        if want.dtype.kind not in "biu":
            wrong = (wrong | (np.signbit(one) != np.signbit(other))) & ~(
                np.isnan(one) & np.isnan(other)
            )
        _assert_none(wrong, got, want, what)


def _compare(got, want):
    if want.error is None and got.error is not None:
        raise AssertionError("NumPy raises nothing") from got.error
    if want.error is not None:
        kinds = tuple(kind for kind in ERRORS if isinstance(want.error, kind))
        assert isinstance(got.error, kinds), f"{got.error!r}, not {want.error!r}"
    for number, pair in enumerate(zip(got.results, want.results, strict=True)):
        _assert_equal(*pair, f"result {number}")
    for name, argument in want.arguments.items():
        _assert_equal(got.arguments[name], argument, f"argument {name}")
    assert all(map(np.array_equal, got.gaps(), want.gaps())), "a gap in an argument was written"
    assert got.sharing() == want.sharing(), f"results share {got.sharing()}, not {want.sharing()}"


def check_program(program, heap):
    plain = _define(program.source, FOR_NUMPY)
    compiled = compile_for_device(_define(program.source, FOR_TENFOLD))
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for arguments in (program.arguments, resized(program.arguments, program.growth)):
            want, got = _Call(plain, arguments), _Call(compiled, arguments)
            faults = heap.settle(got.results)
            _compare(got, want)
            assert not faults, faults


@contextmanager
def guarded_cpu():
    """Programs for the CPU take their temporaries and results from a `GuardedHeap`."""
    heap = GuardedHeap()
    with mock.patch.dict(runtime().services, heap.services):
        yield heap


def round_trips():
    """After each pass that changes it, the module must verify, and parse back to the same text."""
    apply = PassRun.apply

    def apply_and_check(run, passes):
        text = None
        for step in passes:
            apply(run, [step])
            before, text = text, to_text(run.module)
            if text != before:
                run.module.verify()
                assert to_text(parse_module(text)) == text, step.name

    return mock.patch.object(PassRun, "apply", apply_and_check)
