"""Library calls: how a running program calls a function by its name, on either device.

A device wraps the operands of a `HostCall` as ndarrays, and calls its `host_function`. That builds
the arguments from the inputs, calls the callee, checks its results and stores them in the outputs.
An exception stops the program, which frees its buffers, and then reaches the program's caller.
Under a handler it is kept instead, for the host call that comes to fetch it.

Any function may be named here. What IR may name is for the dialect's verifier to say.
"""

from __future__ import annotations

import contextvars
import importlib
import re
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial, wraps
from typing import Any, Literal

import numpy as np

from tenfold.errors import TenfoldError
from tenfold.runtime.call_arguments import Arguments, Slot
from tenfold.runtime.errstate import under
from tenfold.runtime.program import HostCall

CATCHING = "try "
"""Starts the name of a call that raises nothing. A first output says whether it has succeeded."""

Arrays = Sequence[np.ndarray]

# These can write to their output, which saves a copy.
_TAKES_OUT = {f"numpy.fft.{name}" for name in ("fft", "ifft", "rfft", "irfft", "ihfft")}
_TAKES_OUT_UNLESS_RESIZED = {f"numpy.fft.{name}" for name in ("fft2", "fftn", "ifftn")}


def function_named(name: str) -> Callable[..., Any]:
    """The callee with this dotted name, adapted where its results' types depend on their values."""
    module, _, member = name.rpartition(".")
    try:
        function = getattr(importlib.import_module(module), member)
    except (ImportError, AttributeError) as error:
        raise TenfoldError(f"the program calls {name}: install SciPy 1.15 or later") from error
    if name not in _ADAPTERS:
        return function
    adapt = _ADAPTERS[name]
    return wraps(function)(lambda *args, **kwargs: adapt(function(*args, **kwargs)))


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


_CAUGHT = threading.local()


def keep_error(error: BaseException) -> None:
    """Keep an error for its handler, which is the next Python that the program calls."""
    _CAUGHT.error = error


def take_error() -> BaseException:
    error: BaseException = vars(_CAUGHT).pop("error")
    return error


def _catching(host_call: HostCall) -> Callable[..., None]:
    name, count = host_call.callee.removeprefix(CATCHING), len(host_call.inputs)
    plain = host_function(replace(host_call, callee=name, outputs=host_call.outputs[1:]))

    def call(*arrays: np.ndarray) -> None:
        arrays[count][()] = False
        try:
            plain(*arrays[:count], *arrays[count + 1 :])
            arrays[count][()] = True
        except TenfoldError:
            raise
        except Exception as error:
            keep_error(error)
        finally:
            del arrays  # the error leads to this frame

    return call


def host_function(host_call: HostCall) -> Callable[..., None]:
    """The function `call(*inputs, *outputs)`. Threads may share it."""
    name, location = host_call.callee, host_call.location
    if name.startswith(CATCHING):
        return _catching(host_call)
    run = _storing(name, host_call)
    note = f"in {name}, called at {location}" if location else f"in {name}"
    shortcut = None if host_call.errstate else _shortcut_for(host_call)
    if host_call.errstate is not None:
        run = under(host_call.errstate, run)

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


def _computing(call: HostCall) -> Callable[[Arrays], Any]:
    name, arguments, count = call.callee, call.arguments, len(call.inputs)
    function, named = function_named(name), arguments.named
    takes_out = name in _TAKES_OUT or (name in _TAKES_OUT_UNLESS_RESIZED and "s" not in named)
    if name == "numpy.partition":
        function, takes_out = _partition, True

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


def _partition(a: np.ndarray, kth: Any, axis: Any = -1, *rest: Any, out: Any, **named: Any) -> Any:
    """`np.partition`, with the output as its copy."""
    if axis is None or (a.shape, a.dtype) != (out.shape, out.dtype):
        return np.partition(a, kth, axis, *rest, **named)
    out[...] = a
    out.partition(kth, axis, *rest, **named)
    return out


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


# Fast paths with the same bits, for the library calls that loops make on small arrays. Most of
# such a call's time goes to checking its arguments in Python, which the trace has done.

Shortcut = Callable[..., Any]
"""Takes the call's arrays and fills its outputs. If it raises, the function itself runs."""

# The generalised ufunc that each function calls, if it has no options.
_GUFUNCS = {
    **{f"numpy.linalg.{name}": name for name in ("solve", "inv", "det", "slogdet")},
    **{f"numpy.linalg.{name}": f"{name}_lo" for name in ("cholesky", "eigh", "eigvalsh")},
    "numpy.linalg.svdvals": "svd",
}
_PRODUCTS = {"numpy.prod": "reduce", "numpy.cumprod": "accumulate"}
# Up to here, sorting is quicker than selecting.
_SHORT = 256


def _shortcut_for(call: HostCall) -> Shortcut | None:
    if not call.is_plain:
        return None
    name, named = call.callee, call.arguments.named
    if name in _GUFUNCS and not named:
        return _gufunc(_GUFUNCS[name], call)
    if len(call.inputs) != 1 or len(call.outputs) != 1:
        return None
    (first,), (out,) = call.inputs, call.outputs
    if name in _PRODUCTS and set(named) == {"axis"} and out.dtype == first.dtype:
        method = getattr(np.multiply, _PRODUCTS[name])
        return _under_errstate(lambda a, out: method(a, named["axis"], None, out), "ignore")
    is_along_axis = first.rank == out.rank and named.get("axis", -1) is not None
    if name == "numpy.sort" and is_along_axis and out.dtype == first.dtype:
        return _sort(named)
    if name == "numpy.argsort" and is_along_axis and out.dtype == np.intp:
        return _argsort(named)
    is_plain = not named and not out.rank and out.dtype == first.dtype
    if name == "numpy.median" and is_plain and first.dtype in (np.float32, np.float64):
        return _under_errstate(_median, "raise")
    return None


@cache
def _context(invalid: Literal["raise", "ignore"]) -> contextvars.Context:
    """A copy of this is entered much sooner than `np.errstate`. LAPACK's failures are "invalid"."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore", invalid=invalid)
    return context


def _under_errstate(function: Shortcut, invalid: Literal["raise", "ignore"]) -> Shortcut:
    copy = _context(invalid).copy
    return lambda *arrays: copy().run(function, *arrays)


def _gufunc(name: str, call: HostCall) -> Shortcut | None:
    arrays = *call.inputs, *call.outputs
    if name == "solve" and len(call.inputs) == 2 and call.inputs[1].rank == 1:
        name = "solve1"
    gufunc = getattr(getattr(np.linalg, "_umath_linalg", None), name, None)
    if gufunc is None or any(array.dtype.char not in "dD" for array in arrays):
        return None
    ins, outs = (
        "".join(array.dtype.char for array in part) for part in (call.inputs, call.outputs)
    )
    if f"{ins}->{outs}" not in gufunc.types:
        return None
    # A ufunc would broadcast into an output with too many axes, which is an error to report.
    cores = [len(re.findall(r"\w+", core)) for core in re.findall(r"\(.*?\)", gufunc.signature)]
    batches = [array.rank - core for array, core in zip(arrays, cores, strict=True)]
    fits = set(batches[len(ins) :]) == {max(batches[: len(ins)])}
    return _under_errstate(gufunc, "raise") if fits else None


def _sort(options: dict[str, Any]) -> Shortcut:
    def sort(a: np.ndarray, out: np.ndarray) -> None:
        _require(a.shape == out.shape)
        out[...] = a
        out.sort(**options)

    return sort


def _argsort(options: dict[str, Any]) -> Shortcut:
    def argsort(a: np.ndarray, out: np.ndarray) -> None:
        _require(a.shape == out.shape)
        out[...] = a.argsort(**options)

    return argsort


def _median(a: np.ndarray, out: np.ndarray) -> None:
    """The median by selecting one element. NumPy selects three, and has no vector code for that."""
    values, middle = a.flatten(), a.size // 2
    if a.size <= _SHORT:
        values.sort()
        below, largest = values[middle - 1], values[-1]
    else:
        values.partition(middle)
        below, largest = values[:middle].max(), values[middle:].max()
    _require(largest == largest)
    out[()] = (0 + values[middle]) if a.size % 2 else (0 + below + values[middle]) / 2


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError
