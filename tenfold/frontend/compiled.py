"""The `compile` decorator, and the cache of traces behind each compiled function."""

from __future__ import annotations

import functools
import os
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, overload

import numpy as np

from tenfold.errors import TraceError
from tenfold.frontend.guards import MISS
from tenfold.frontend.history import History
from tenfold.jit.devices import backend_for, backend_to_show, canonical_device
from tenfold.jit.lock import compiling

if TYPE_CHECKING:
    from tenfold.frontend.tracing import TracedCall
    from tenfold.jit.compiler import CodeCache
    from tenfold.jit.lowered import Lowered

# The traces that a function keeps, in all and for one set of shapes. Its machine code stays.
MAX_SIGNATURES = 1024
MAX_TRACES_PER_SIGNATURE = 32

Entry = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class CacheInfo(NamedTuple):
    hits: int
    """Calls that reused a trace."""
    traces: int
    compiles: int
    """Runs of LLVM."""


def _always_miss(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return MISS


def _signature(value: Any, with_ints: bool, depth: int = 3) -> Any:
    """A cheap key that narrows down the traces to try. Their own guards decide."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return value.shape, value.strides, value.dtype.num
    if kind in (bool, str) or (kind is int and with_ints):
        return value
    if depth and kind in (tuple, list, dict) and len(value) <= 16:
        items = value.values() if kind is dict else value
        return tuple(_signature(item, with_ints, depth - 1) for item in items)
    if kind is not float and hasattr(kind, "__dlpack__"):  # a Tensor, or another library's array
        return _tensor_signature(value)
    return kind


def _key(args: tuple[Any, ...], kwargs: dict[str, Any], *, with_ints: bool) -> Hashable:
    return tuple([_signature(value, with_ints) for value in (*args, *kwargs.values())])


def _tensor_signature(tensor: Any) -> Any:
    parts = (getattr(tensor, name, None) for name in ("shape", "strides", "dtype", "device"))
    return tuple(part if isinstance(part, Hashable) else None for part in parts)


def is_disabled() -> bool:
    return os.environ.get("TENFOLD_DISABLE", "").lower() not in ("", "0", "false", "no")


class CompiledFunction:
    """A function under `tenfold.compile`."""

    __wrapped__: Callable[..., Any]
    has_plain_python: ClassVar[bool] = True
    """Whether the function can also be called as it is, without the compiler."""
    can_be_disabled = True
    """Not if it means something only while it is traced, as a gradient does."""

    def __init__(self, function: Callable[..., Any], device: str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"tenfold.compile takes a function, not {type(function).__name__}")
        # The attributes of a callable object are its state, and must not be copied.
        is_function = type(function) is types.FunctionType
        functools.update_wrapper(self, function, updated=("__dict__",) if is_function else ())
        self._device = device
        self._latest: Entry = _always_miss
        self._entries: OrderedDict[Hashable, tuple[Entry, ...]] = OrderedDict()
        self._code_by_device: dict[str, CodeCache] = {}
        self._history = History()
        self._hits = self._traces = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._latest(args, kwargs)
        if result is MISS:
            return self._call_another(args, kwargs)
        self._hits += 1
        return result

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickled and copied by name, as a function is, or else made again with no traces."""
        name: str = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        attributes = {key: item for key, item in vars(self).items() if key not in _OWN_ATTRIBUTES}
        return CompiledFunction, (self.__wrapped__, self._device), attributes

    def __repr__(self) -> str:
        return f"tenfold.compile({self.__wrapped__!r})"

    def cache_info(self) -> CacheInfo:
        compiles = sum(code.compiles for code in list(self._code_by_device.values()))
        return CacheInfo(self._hits, self._traces, compiles)

    def lower(
        self, /, *args: Any, target: str | None = None, arch: str | None = None, **kwargs: Any
    ) -> Lowered:
        """Trace the function for these arguments, without running it, to look at its IR."""
        from tenfold.jit.lowered import Lowered

        device = None if target else self._device  # any Tensor can stand for a target's own
        with compiling():
            traced, _ = self._trace(args, kwargs, self._history.copy(), device)
        if traced.error is not None:
            raise traced.described_error()
        return Lowered(traced.module, backend_to_show(target or traced.device, arch))

    def _call_another(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tried: list[Entry] = [self._latest]
        while True:
            for entry in self._candidates(args, kwargs):
                if entry not in tried:
                    if (result := entry(args, kwargs)) is not MISS:
                        self._latest, self._hits = entry, self._hits + 1
                        return result
                    tried.append(entry)
            if self.has_plain_python and self.can_be_disabled and is_disabled():
                return self._call_plain_python(args, kwargs)
            with compiling():
                # Another thread may have compiled this signature while this one waited.
                if all(entry in tried for entry in self._candidates(args, kwargs)):
                    entry = self._compile(args, kwargs)
                    break
        return entry(args, kwargs)

    def _candidates(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Entry]:
        yield from self._entries.get(_key(args, kwargs, with_ints=True), ())
        yield from self._entries.get(_key(args, kwargs, with_ints=False), ())

    def _trace(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], history: History, device: str | None
    ) -> tuple[TracedCall, History]:
        """Numbers stay constants for good, if the function fails only when they are not."""
        from tenfold.frontend.tracing import trace_call

        try:
            traced = trace_call(self.__wrapped__, args, kwargs, history, device)
            if traced.error is None or not history.is_hopeful:
                return traced, history
        except (TraceError, RecursionError):
            if not history.is_hopeful:
                raise
        cautious = history.cautious()
        traced = trace_call(self.__wrapped__, args, kwargs, cautious, device)
        return traced, cautious if traced.error is None else history

    def _call_plain_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from tenfold.frontend.tensors.tensor import adopted  # it is built on this class

        named = {name: adopted(value) for name, value in kwargs.items()}
        return self.__wrapped__(*map(adopted, args), **named)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry:
        # Imported here, because xDSL and LLVM take most of a second to load.
        from tenfold.frontend.python.calls import active_callee
        from tenfold.frontend.trace import is_tracing
        from tenfold.jit.compiler import CodeCache

        if self.has_plain_python and is_tracing():  # called back by a library function
            return lambda args, kwargs: active_callee(self.__wrapped__)(*args, **kwargs)
        self._traces += 1
        traced, self._history = self._trace(args, kwargs, self._history, self._device)
        if (code := self._code_by_device.get(traced.device)) is None:
            code = self._code_by_device[traced.device] = CodeCache(backend_for(traced.device))
        if traced.error is not None:
            raise traced.run_until_error(code, args, kwargs)
        self._latest = entry = traced.compile(code)
        # A trace that asks for the value of a changing int is still found by that value.
        kinds = (True, False) if self._history.changing_ints else (True,)
        for key in {_key(args, kwargs, with_ints=with_ints) for with_ints in kinds}:
            self._entries[key] = (entry, *self._entries.pop(key, ()))[:MAX_TRACES_PER_SIGNATURE]
        while len(self._entries) > MAX_SIGNATURES:
            self._entries.popitem(last=False)
        return functools.partial(_first_call, entry, traced)


_OWN_ATTRIBUTES = frozenset(vars(CompiledFunction(_always_miss)))


def _compiled(function: Any, device: str | None) -> Any:
    if type(function) in (staticmethod, classmethod):
        return type(function)(CompiledFunction(function.__func__, device))
    return CompiledFunction(function, device)


def _first_call(
    entry: Entry, traced: TracedCall, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if (result := entry(args, kwargs)) is MISS:
        traced.trace.refuse(
            "a value that the function reads from outside changes each time that it is read",
            "Read it outside the compiled function, and pass it in as an argument.",
        )
    return result


@overload
def compile(function: Callable[..., Any], /, *, device: str | None = None) -> CompiledFunction: ...
@overload
def compile(*, device: str | None = None) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def compile(function: Callable[..., Any] | None = None, /, *, device: str | None = None) -> Any:
    """Compile a NumPy function to machine code, on its first call with each kind of argument."""
    decorate = functools.partial(
        _compiled, device=None if device is None else canonical_device(device)
    )
    return decorate if function is None else decorate(function)
