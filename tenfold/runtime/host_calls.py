"""What a `tenfold.library` op does, once a device has its arrays as ndarrays."""

from __future__ import annotations

import builtins
import importlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from typing import Any, NoReturn

import numpy as np

from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.library_functions import FUNCTIONS, PRODUCTS, RAISE, Arguments, Slot
from tenfold.errors import TenfoldError
from tenfold.runtime.library_shortcuts import shortcut_for

Arrays = Sequence[np.ndarray]

# These can write to their output, which saves a copy.
_TAKES_OUT = {f"numpy.fft.{name}" for name in ("fft", "ifft", "rfft", "irfft", "ihfft")}
_TAKES_OUT_UNLESS_RESIZED = {f"numpy.fft.{name}" for name in ("fft2", "fftn", "ifftn")}


def function_named(name: str) -> Callable[..., Any]:
    if name == RAISE:
        return _raise
    if name not in FUNCTIONS | PRODUCTS:
        raise TenfoldError(f"{name!r} is not a function that tenfold calls")
    module, _, member = name.rpartition(".")
    try:
        function = getattr(importlib.import_module(module), member)
    except (ImportError, AttributeError) as error:
        raise TenfoldError(f"the program calls {name}: install SciPy 1.15 or later") from error
    if name not in _SETTLED:
        return function
    settle = _SETTLED[name]
    return wraps(function)(lambda *args, **kwargs: settle(function(*args, **kwargs)))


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


# These choose a dtype or a rank by looking at the answer. The IR has one form that holds either.
_SETTLED = {
    **dict.fromkeys(("numpy.linalg.eig", "numpy.linalg.eigvals", "scipy.linalg.eig"), _as_complex),
    "scipy.linalg.lstsq": _with_row_of_residues,
}


def results_in(value: Any) -> Iterator[Any]:
    """The arrays and numbers that a function gave, in the order of the op's outputs."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from results_in(item)
    elif value is not None:
        yield value


def library_call(op: LibraryOp) -> Callable[..., None]:
    """Gives `call(*ins, *outs)`. It has no state, so any number of threads may be in it."""
    name, count = op.function.data, op.input_count.data
    run = _storing(name, _computing(op), count, [array.partial_axis for array in op.outs])
    note = f"in {name}, called at {op.place.data}" if op.place.data else f"in {name}"
    shortcut = shortcut_for(op)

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
    """The buffers are about to be freed, and a debugger must not find arrays over them."""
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


def _computing(op: LibraryOp) -> Callable[[Arrays], Any]:
    name, arguments, count = op.function.data, op.arguments, op.input_count.data
    function, named = function_named(name), arguments.named
    takes_out = name in _TAKES_OUT or (name in _TAKES_OUT_UNLESS_RESIZED and "s" not in named)

    if arguments.positional == tuple(arguments.slots) == tuple(map(Slot, range(count))):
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
        number, convert = value.number, value.conversion
        if convert is None:
            return lambda arrays: arrays[number]
        return lambda arrays: convert(arrays[number])
    if type(value) in (tuple, list):
        kind, parts = type(value), list(map(_builder, value))
        return lambda arrays: kind([build(arrays) for build in parts])
    return lambda arrays: value


def _storing(
    name: str, compute: Callable[[Arrays], Any], count: int, partial_axes: list[int | None]
) -> Callable[[Arrays], None]:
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
