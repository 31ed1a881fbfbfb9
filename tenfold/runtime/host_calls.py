"""Host calls: how a running program calls Python, in program order, on either device.

A device wraps the operands of a `HostCall` as ndarrays, and calls its `host_function`. That builds
the arguments from the inputs, calls the callee, checks its results and stores them in the outputs.
An exception stops the program, which frees its buffers, and then reaches the program's caller.

Any function may be named here. What IR may name is for the dialect's verifier to say.
"""

from __future__ import annotations

import builtins
import importlib
import operator
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from typing import Any, NoReturn

import numpy as np

from tenfold.errors import TenfoldError
from tenfold.runtime.call_arguments import Arguments, Slot
from tenfold.runtime.library_shortcuts import shortcut_for
from tenfold.runtime.program import HostCall

RAISE = "tenfold.raise"
"""Raises the built-in `error` with the `message`, and with copies of its inputs as its `values`."""

Arrays = Sequence[np.ndarray]

# These can write to their output, which saves a copy.
_TAKES_OUT = {f"numpy.fft.{name}" for name in ("fft", "ifft", "rfft", "irfft", "ihfft")}
_TAKES_OUT_UNLESS_RESIZED = {f"numpy.fft.{name}" for name in ("fft2", "fftn", "ifftn")}


def function_named(name: str) -> Callable[..., Any]:
    """The callee with this dotted name, adapted where its results' types depend on their values."""
    if name == RAISE:
        return _raise
    module, _, member = name.rpartition(".")
    try:
        function = getattr(importlib.import_module(module), member)
    except (ImportError, AttributeError) as error:
        raise TenfoldError(f"the program calls {name}: install SciPy 1.15 or later") from error
    if name not in _ADAPTERS:
        return function
    adapt = _ADAPTERS[name]
    return wraps(function)(lambda *args, **kwargs: adapt(function(*args, **kwargs)))


def _raise(*values: np.ndarray, error: str, message: str) -> NoReturn:
    kind = getattr(builtins, error, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        raise TenfoldError(f"{error} is not a built-in exception")
    raised: Any = kind(message)
    raised.values = [value.copy() for value in values]
    raise raised


def _as_complex(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), map(_as_complex, result))
    return result.astype(np.result_type(result, 1j), copy=False)


def _with_row_of_residues(result: Any) -> Any:
    solution, residues, *rest = result
    return solution, np.atleast_1d(residues.real), *rest


# These choose a dtype or a rank by looking at the answer. A program has one type that holds either.
_ADAPTERS = {
    **dict.fromkeys(("numpy.linalg.eig", "numpy.linalg.eigvals", "scipy.linalg.eig"), _as_complex),
    "scipy.linalg.lstsq": _with_row_of_residues,
}


def results_in(value: Any) -> Iterator[Any]:
    """The arrays and numbers that a function gave, in the order of the call's outputs."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from results_in(item)
    elif value is not None:
        yield value


def host_function(host_call: HostCall) -> Callable[..., None]:
    """Gives `call(*inputs, *outputs)`. It has no state, so any number of threads may be in it."""
    name, location = host_call.callee or "a callback", host_call.location
    run = _storing(name, host_call)
    note = f"in {name}, called at {location}" if location else f"in {name}"
    shortcut = shortcut_for(host_call)

    def call(*arrays: np.ndarray) -> None:
        try:
            if shortcut is not None:
                try:
                    shortcut(*arrays)
                    return
                except (ArithmeticError, LookupError, TypeError, ValueError):
                    pass
            run(arrays)
        except BaseException as error:
            del arrays
            _forget_locals(error)
            error.add_note(note)
            raise

    return call


def _forget_locals(error: BaseException | None) -> None:
    """Clear the frames of an error: a debugger must not find arrays over freed buffers."""
    seen = set()
    ours = error and error.__traceback__ and error.__traceback__.tb_frame
    while error is not None and id(error) not in seen and error.__traceback__ is not None:
        seen.add(id(error))
        frame: Any = error.__traceback__.tb_frame
        while frame is not None and frame is not ours:
            frame = frame.f_back
        if frame is None:  # the caller was handling this one already
            return
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _call_object(arguments: Arguments, arrays: Arrays) -> Any:
    """The callee gets copies, since it may keep them after the program has freed its buffers."""
    filled = arguments.filled(lambda slot: slot.value_of(arrays[slot.number].copy()))
    return operator.call(*filled.positional, **filled.named)


def _computing(call: HostCall) -> Callable[[Arrays], Any]:
    name, arguments, count = call.callee, call.arguments, len(call.inputs)
    if name is None:
        return partial(_call_object, arguments)
    function, named = function_named(name), arguments.named
    takes_out = name in _TAKES_OUT or (name in _TAKES_OUT_UNLESS_RESIZED and "s" not in named)

    if call.is_plain:
        bound = partial(function, **named) if named else function
        if takes_out:
            return lambda arrays: bound(*arrays[:count], out=arrays[count])
        return lambda arrays: bound(*arrays[:count])

    positional = _builder(arguments.positional)
    varying = [(key, _builder(v)) for key, v in named.items() if Arguments((v,), {}).slots]
    if takes_out:
        varying.append(("out", _builder(Slot(count))))

    def compute(arrays: Arrays) -> Any:
        keywords = named.copy()
        for key, build in varying:
            keywords[key] = build(arrays)
        return function(*positional(arrays), **keywords)

    return compute


def _builder(value: Any) -> Callable[[Arrays], Any]:
    if type(value) is Slot:
        number, convert = value.number, value.value_of
        if value.conversion is None:
            return lambda arrays: arrays[number]
        return lambda arrays: convert(arrays[number])
    if type(value) in (tuple, list):
        kind, parts = type(value), list(map(_builder, value))
        return lambda arrays: kind([build(arrays) for build in parts])
    return lambda arrays: value


def _storing(name: str, call: HostCall) -> Callable[[Arrays], None]:
    compute = _computing(call)
    count, partial_axes = len(call.inputs), [output.partial_axis for output in call.outputs]

    def store(result: Any, out: np.ndarray) -> None:
        if result is out:
            return
        result = np.asarray(result)
        # NumPy gives some empty results a dtype of their own.
        if result.shape != out.shape or (result.dtype != out.dtype and out.size):
            raise TenfoldError(
                f"{name} gave {result.dtype}{list(result.shape)}, where the program has room "
                f"for {out.dtype}{list(out.shape)}"
            )
        out[...] = result

    has_length = any(axis is not None for axis in partial_axes)
    axes = partial_axes[: len(partial_axes) - has_length]

    def run(arrays: Arrays) -> None:
        value = compute(arrays)
        if len(axes) == 1 and not has_length and not isinstance(value, tuple | list):
            return store(value, arrays[count])
        results = list(results_in(value))
        if len(results) != len(axes):
            raise TenfoldError(f"{name} gave {len(results)} results, and not {len(axes)}")
        length = None
        for result, out, axis in zip(results, arrays[count:], axes, strict=False):
            if axis is not None and np.ndim(result) == out.ndim:
                arrays[-1][()] = length = result.shape[axis] if length is None else length
                out = out[(*[slice(None)] * axis, slice(length))]
            store(result, out)

    return run
